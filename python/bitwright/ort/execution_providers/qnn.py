"""For Qualcomm's HTP, with ONNX Runtime's signatures."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from typing import Any

from ..._arguments import PathLike
from ..._samples import Data
from ...errors import InputError, UnsupportedError
from ...model import ModelLike, fix_shapes
from .._configs import StaticQuantConfig, get_qdq_config
from .._providers import Providers
from .._types import CalibrationMethod, QuantType
from ..shape_inference import quant_pre_process


def get_qnn_qdq_config(
    model_input: ModelLike,
    calibration_data_reader: Data,
    calibrate_method: enum.Enum = CalibrationMethod.MinMax,
    activation_type: enum.Enum = QuantType.QUInt8,
    weight_type: enum.Enum = QuantType.QUInt8,
    per_channel: bool = False,
    init_overrides: Mapping[str, Any] | None = None,
    add_qtype_converts: bool = True,
    activation_symmetric: bool = False,
    weight_symmetric: bool | None = None,
    keep_removable_activations: bool = False,
    stride: int | None = None,
    calibration_providers: Providers | None = None,
    op_types_to_quantize: Iterable[str] | None = None,
    nodes_to_exclude: Iterable[str] | None = None,
) -> StaticQuantConfig:
    """A config that quantizes by the rules of the `qnn` target. `add_qtype_converts` changes nothing."""
    return get_qdq_config(
        model_input,
        calibration_data_reader,
        calibrate_method=calibrate_method,
        activation_type=activation_type,
        weight_type=weight_type,
        activation_symmetric=activation_symmetric,
        weight_symmetric=weight_symmetric,
        per_channel=per_channel,
        keep_removable_activations=keep_removable_activations,
        tensor_quant_overrides=init_overrides,
        calibration_providers=calibration_providers,
        op_types_to_quantize=op_types_to_quantize,
        nodes_to_exclude=nodes_to_exclude,
        extra_options={"Target": "qnn", "CalibStridedMinMax": stride},
    )


def qnn_preprocess_model(
    model_input: ModelLike,
    model_output: PathLike,
    exclude_initializer_from_input: bool = False,
    fuse_layernorm: bool = False,
    save_as_external_data: bool = False,
    all_tensors_to_one_file: bool = False,
    external_data_location: str | None = None,
    external_data_size_threshold: int = 1024,
    external_data_convert_attribute: bool = False,
    inputs_to_make_channel_last: Iterable[str] | None = None,
    outputs_to_make_channel_last: Iterable[str] | None = None,
    dynamic_input_shapes: Iterable[tuple[str, str]] | None = None,
) -> bool:
    """Fixes `dynamic_input_shapes`, and then does what `quant_pre_process` does. It always writes, and returns True."""
    if inputs_to_make_channel_last or outputs_to_make_channel_last:
        raise UnsupportedError(
            "inputs_to_make_channel_last and outputs_to_make_channel_last are not honoured; "
            "export the model in that layout, and leave them out"
        )
    if dynamic_input_shapes:
        model_input = fix_shapes(model_input, _shapes(dynamic_input_shapes))
    quant_pre_process(
        model_input,
        model_output,
        save_as_external_data=save_as_external_data,
        external_data_location=external_data_location,
        external_data_size_threshold=external_data_size_threshold,
    )
    return True


def _shapes(pairs: Iterable[tuple[str, str]]) -> dict[str, list[int]]:
    try:
        return {name: [int(size) for size in shape.split(",")] for name, shape in pairs}
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"dynamic_input_shapes is {pairs!r}; give pairs such as ('image', '1,3,224,224')") from None
