"""The `bitwright` command: the native program, pointed at this environment's ONNX Runtime and Python.

It lies outside the package and imports little, so that it starts at once.
"""

import os
import sys
from importlib.machinery import PathFinder

RUNTIME_VARIABLE = "BITWRIGHT_RUNTIME"
PACKAGES_VARIABLE = "BITWRIGHT_PACKAGES"


def main() -> None:
    """Replaces this process with the native program."""
    runtime = PathFinder.find_spec("onnxruntime")
    if runtime and runtime.submodule_search_locations and not os.environ.get(RUNTIME_VARIABLE):
        os.environ[RUNTIME_VARIABLE] = f"{runtime.submodule_search_locations[0]}/capi"
    os.environ.setdefault("BITWRIGHT_PYTHON", sys.executable)
    os.environ.setdefault(PACKAGES_VARIABLE, ":".join(sys.path))
    os.execv(f"{__path__[0]}/../bitwright/bin/bitwright", ["bitwright", *sys.argv[1:]])
