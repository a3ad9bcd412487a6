"""`onnxruntime.quantization`, carried out by Bitwright. Change the import, and keep the script.

An option that is not honoured raises `bitwright.UnsupportedError`, which names it.
"""

from ._types import CalibrationDataReader, CalibrationMethod, QuantFormat, QuantType
from .quantize import quantize_dynamic, quantize_static
from .shape_inference import quant_pre_process

__all__ = [
    "CalibrationDataReader",
    "CalibrationMethod",
    "QuantFormat",
    "QuantType",
    "quant_pre_process",
    "quantize_dynamic",
    "quantize_static",
]
