"""For scripts that import this from where ONNX Runtime defines it."""

from ._quantizers import ONNXQuantizer

__all__ = ["ONNXQuantizer"]
