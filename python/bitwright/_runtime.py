"""Finding ONNX Runtime's library."""

import importlib.util
import os
import sys
from pathlib import Path

from bitwright_command import PACKAGES_VARIABLE, RUNTIME_VARIABLE

from .errors import MissingRuntimeError


def installed_runtime() -> Path | None:
    """The library's folder in whichever distribution provides `onnxruntime`, which is not imported."""
    try:
        spec = importlib.util.find_spec("onnxruntime")
    except (ImportError, ValueError):
        return None
    folders = spec.submodule_search_locations if spec else None
    return Path(next(iter(folders)), "capi") if folders else None


def package_folders() -> list[Path]:
    """Other runtimes and the providers' plug-ins are looked for in these."""
    named = os.environ.get(PACKAGES_VARIABLE)
    return [Path(folder) for folder in (sys.path if named is None else named.split(":")) if folder]


def runtime_library(named: Path | None) -> Path:
    found = named or os.environ.get(RUNTIME_VARIABLE) or installed_runtime()
    if not found:
        raise MissingRuntimeError(
            "ONNX Runtime is not installed; run 'pip install onnxruntime', or name its library with `runtime`"
        )
    return Path(found)
