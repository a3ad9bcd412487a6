"""For scripts that import this from where ONNX Runtime defines it."""

from ._quantizers import QDQQuantizer

__all__ = ["QDQQuantizer"]
