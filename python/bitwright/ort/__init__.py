"""`onnxruntime.quantization`, carried out by Bitwright. Change the import, and keep the script.

An option that is not honoured raises `bitwright.UnsupportedError`, which names it.
"""

from ._configs import DynamicQuantConfig, QuantConfig, StaticQuantConfig, get_qdq_config
from ._quantizers import QDQQuantizer
from ._types import CalibrationDataReader, CalibrationMethod, QuantFormat, QuantizationMode, QuantType
from .calibrate import CalibraterBase, TensorsData, create_calibrator
from .quantize import quantize, quantize_dynamic, quantize_static
from .shape_inference import quant_pre_process

__all__ = [
    "CalibraterBase",
    "CalibrationDataReader",
    "CalibrationMethod",
    "DynamicQuantConfig",
    "QDQQuantizer",
    "QuantConfig",
    "QuantFormat",
    "QuantType",
    "QuantizationMode",
    "StaticQuantConfig",
    "TensorsData",
    "create_calibrator",
    "get_qdq_config",
    "quant_pre_process",
    "quantize",
    "quantize_dynamic",
    "quantize_static",
]
