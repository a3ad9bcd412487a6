"""Post-training quantization for ONNX models.

result = bitwright.quantize("model.onnx", samples)
print(result)
result.save("small.onnx")
"""

from . import _core, metrics, ort
from .commands import backends, calibrate, check, demo, inspect, merge, optimize, quantize, rewrites
from .comparisons import (
    Candidate,
    ComparedLayer,
    CompareResult,
    Diagnosis,
    Finding,
    KernelTime,
    NodeName,
    Remedy,
    ShadowedLayer,
    ShadowResult,
    Track,
    WorstSample,
)
from .errors import EngineError, Error, InputError, InputTypeError, InternalError, MissingRuntimeError, UnsupportedError
from .exchange import Encodings, Imported, encodings_of, expand_fake_quant, import_plan
from .groups import KernelOp, QuantizerGroup, quantizer_groups
from .mapping import Mapping
from .metrics import add_comparison
from .model import Model, Port, fix_shapes, load
from .multi_mapping import MultiMapping
from .numeric import UNMATCHABLE, Shadows, compare, shadow
from .observers import insert_observers, observe
from .page import Report
from .plans import Layer, Plan
from .results import (
    Arena,
    BackendInfo,
    CheckResult,
    Fallback,
    Generation,
    InspectedNode,
    Inspection,
    MetricValue,
    OptimizeResult,
    OutputQuality,
    OutputTask,
    QuantizeResult,
    RewriteEvent,
    RewriteInfo,
    Step,
    SurvivingPair,
    Trial,
    Verdict,
    Violation,
)
from .rewriting import Node, Rewrite, Value
from .stages import lower, plan, simplify, verify
from .statistics import Statistics, TensorStatistics
from .tuned import ConvertTrial, FrontierPoint, GroupEntry, GroupSearch, Reading, TuneResult
from .tuning import tune

__version__ = _core.version()

__all__ = [
    "Arena",
    "UNMATCHABLE",
    "BackendInfo",
    "Candidate",
    "CheckResult",
    "CompareResult",
    "ComparedLayer",
    "Diagnosis",
    "Encodings",
    "EngineError",
    "Error",
    "Fallback",
    "Finding",
    "Generation",
    "Imported",
    "InputError",
    "InputTypeError",
    "InspectedNode",
    "Inspection",
    "InternalError",
    "KernelTime",
    "Layer",
    "Mapping",
    "MetricValue",
    "MissingRuntimeError",
    "Model",
    "MultiMapping",
    "Node",
    "NodeName",
    "OptimizeResult",
    "OutputQuality",
    "OutputTask",
    "Plan",
    "Port",
    "QuantizeResult",
    "Remedy",
    "Report",
    "Rewrite",
    "RewriteEvent",
    "RewriteInfo",
    "ShadowResult",
    "ShadowedLayer",
    "Shadows",
    "Statistics",
    "Step",
    "SurvivingPair",
    "TensorStatistics",
    "Track",
    "Trial",
    "UnsupportedError",
    "Value",
    "Verdict",
    "Violation",
    "WorstSample",
    "add_comparison",
    "backends",
    "calibrate",
    "check",
    "compare",
    "demo",
    "encodings_of",
    "expand_fake_quant",
    "fix_shapes",
    "import_plan",
    "insert_observers",
    "inspect",
    "load",
    "lower",
    "merge",
    "metrics",
    "observe",
    "optimize",
    "ort",
    "plan",
    "quantize",
    "rewrites",
    "shadow",
    "simplify",
    "verify",
    "KernelOp",
    "QuantizerGroup",
    "quantizer_groups",
    "ConvertTrial",
    "FrontierPoint",
    "GroupEntry",
    "GroupSearch",
    "Reading",
    "TuneResult",
    "tune",
]
