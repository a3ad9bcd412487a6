"""The arguments of `quantize_static` and `quantize_dynamic`, as objects."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .. import _arguments
from .._samples import Data
from ..model import ModelLike, is_proto, load
from ._providers import Providers
from ._settings import calibration_options
from ._types import CalibrationMethod, QuantFormat, QuantType

# ONNX Runtime leaves these out of the operators that it lists for a model.
_NEVER_LISTED = {"Cast", "DequantizeLinear", "QuantizeLinear"}


class QuantConfig:
    """What `quantize` takes: a `StaticQuantConfig` or a `DynamicQuantConfig`. Scripts may change its fields."""

    def __post_init__(self) -> None:
        for name in ("op_types_to_quantize", "nodes_to_quantize", "nodes_to_exclude"):
            setattr(self, name, getattr(self, name) or [])
        self.extra_options: dict[str, Any] | None = self.extra_options or {}


@dataclass
class StaticQuantConfig(QuantConfig):
    """Each field is the argument of `quantize_static` with its name."""

    calibration_data_reader: Data
    calibrate_method: enum.Enum = CalibrationMethod.MinMax
    quant_format: enum.Enum = QuantFormat.QDQ
    activation_type: enum.Enum = QuantType.QInt8
    weight_type: enum.Enum = QuantType.QInt8
    op_types_to_quantize: Iterable[str] | None = None
    nodes_to_quantize: Iterable[str] | None = None
    nodes_to_exclude: Iterable[str] | None = None
    per_channel: bool = False
    reduce_range: bool = False
    use_external_data_format: bool = False
    calibration_providers: Providers | None = None
    extra_options: dict[str, Any] | None = None


@dataclass
class DynamicQuantConfig(QuantConfig):
    """Each field is the argument of `quantize_dynamic` with its name."""

    weight_type: enum.Enum = QuantType.QInt8
    op_types_to_quantize: Iterable[str] | None = None
    nodes_to_quantize: Iterable[str] | None = None
    nodes_to_exclude: Iterable[str] | None = None
    per_channel: bool = False
    reduce_range: bool = False
    use_external_data_format: bool = False
    extra_options: dict[str, Any] | None = None


def get_qdq_config(
    model_input: ModelLike,
    calibration_data_reader: Data,
    calibrate_method: enum.Enum = CalibrationMethod.MinMax,
    calibrate_args: Mapping[str, Any] | None = None,
    activation_type: enum.Enum = QuantType.QUInt8,
    weight_type: enum.Enum = QuantType.QInt8,
    activation_symmetric: bool = False,
    weight_symmetric: bool | None = None,
    per_channel: bool = False,
    reduce_range: bool = False,
    keep_removable_activations: bool = False,
    min_real_range: float | None = None,
    tensor_quant_overrides: Mapping[str, Any] | None = None,
    calibration_providers: Providers | None = None,
    op_types_to_quantize: Iterable[str] | None = None,
    nodes_to_exclude: Iterable[str] | Callable[[Any, Any], bool] | None = None,
    extra_options: Mapping[str, Any] | None = None,
) -> StaticQuantConfig:
    """A config that quantizes every operator of the model that can be, in the QDQ format.

    `nodes_to_exclude` may be a function of an `onnx.ModelProto` and one of its nodes.
    """
    model = load(model_input)
    if callable(nodes_to_exclude):
        proto: Any = model_input if is_proto(model_input, "ModelProto") else model.to_proto()
        nodes_to_exclude = [node.name or node.output[0] for node in proto.graph.node if nodes_to_exclude(proto, node)]
    for name, table in {"extra_options": extra_options, "tensor_quant_overrides": tensor_quant_overrides}.items():
        if table is not None and not isinstance(table, Mapping):
            _arguments.refuse_type(name, table, "a dict")
    op_types = [] if op_types_to_quantize is None else _arguments.texts("op_types_to_quantize", op_types_to_quantize)
    return StaticQuantConfig(
        calibration_data_reader,
        calibrate_method=calibrate_method,
        activation_type=activation_type,
        weight_type=weight_type,
        op_types_to_quantize=op_types or sorted({op for _, op, _ in model._native.nodes()} - _NEVER_LISTED),
        nodes_to_exclude=None if nodes_to_exclude is None else _arguments.texts("nodes_to_exclude", nodes_to_exclude),
        per_channel=per_channel,
        reduce_range=reduce_range,
        use_external_data_format=len(model._native.files()) > 1,
        calibration_providers=calibration_providers,
        extra_options={
            "ActivationSymmetric": activation_symmetric,
            "ForceQuantizeNoInputCheck": True,
            "MinimumRealRange": min_real_range,
            "QDQKeepRemovableActivations": keep_removable_activations,
            "TensorQuantOverrides": dict(tensor_quant_overrides or {}),
            "WeightSymmetric": weight_symmetric,
            **calibration_options("calibrate_args", calibrate_args),
            **(extra_options or {}),
        },
    )
