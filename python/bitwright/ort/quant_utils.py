"""For scripts that import these from where ONNX Runtime defines them."""

from ._types import QuantFormat, QuantizationMode, QuantType

__all__ = ["QuantFormat", "QuantType", "QuantizationMode"]
