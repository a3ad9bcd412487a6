"""For scripts that import these from where ONNX Runtime defines them."""

from ._types import QuantFormat, QuantType

__all__ = ["QuantFormat", "QuantType"]
