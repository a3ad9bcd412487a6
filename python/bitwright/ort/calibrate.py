"""For scripts that import these from where ONNX Runtime defines them."""

from ._types import CalibrationDataReader, CalibrationMethod

__all__ = ["CalibrationDataReader", "CalibrationMethod"]
