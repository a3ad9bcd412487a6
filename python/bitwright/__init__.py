"""Post-training quantization for ONNX models.

result = bitwright.quantize("model.onnx", samples)
print(result)
result.save("small.onnx")
"""

from . import _core, ort
from .commands import calibrate, demo, inspect, merge, quantize
from .errors import Error, InputError, InputTypeError, InternalError, MissingRuntimeError, UnsupportedError
from .mapping import Mapping
from .model import Model, Port, load
from .observers import insert_observers, observe
from .results import InspectedNode, Inspection, Layer, OutputQuality, QuantizeResult, Trial, Verdict
from .stages import Plan, lower, plan, simplify, verify
from .statistics import Statistics, TensorStatistics

__version__ = _core.version()

__all__ = [
    "Error",
    "InputError",
    "InputTypeError",
    "InspectedNode",
    "Inspection",
    "InternalError",
    "Layer",
    "Mapping",
    "MissingRuntimeError",
    "Model",
    "OutputQuality",
    "Plan",
    "Port",
    "QuantizeResult",
    "Statistics",
    "TensorStatistics",
    "Trial",
    "UnsupportedError",
    "Verdict",
    "calibrate",
    "demo",
    "insert_observers",
    "inspect",
    "load",
    "lower",
    "merge",
    "observe",
    "ort",
    "plan",
    "quantize",
    "simplify",
    "verify",
]
