"""The `bitwright` command: the native program, pointed at this environment's ONNX Runtime."""

import os
import signal
import sys
from pathlib import Path

from ._runtime import RUNTIME_VARIABLE, installed_runtime


def main() -> None:
    """Replaces this process with the native program."""
    folder = installed_runtime()
    if folder and not os.environ.get(RUNTIME_VARIABLE):
        os.environ[RUNTIME_VARIABLE] = str(folder)
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "bitwright", ["bitwright", *sys.argv[1:]])


if __name__ == "__main__":
    main()
