"""Finding ONNX Runtime's library."""

import importlib.util
from pathlib import Path

RUNTIME_VARIABLE = "BITWRIGHT_RUNTIME"


def installed_runtime() -> Path | None:
    """The library's folder in whichever distribution provides `onnxruntime`, which is not imported."""
    try:
        spec = importlib.util.find_spec("onnxruntime")
    except (ImportError, ValueError):
        return None
    folders = spec.submodule_search_locations if spec else None
    return Path(next(iter(folders)), "capi") if folders else None
