"""The classes behind ONNX Runtime's functions, which optimum calls directly."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from typing import Any

from .. import _arguments
from .._arguments import PathLike
from ..errors import InputError, UnsupportedError
from ..model import Model, ModelLike
from ._quantization import Quantization
from ._selection import Selection
from ._settings import Settings
from ._types import QuantFormat, QuantizationMode, QuantType, member
from .calibrate import TensorsData


class ONNXModel:
    """A quantizer's `model`: the float one at first, and the result after `quantize_model()`."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def model(self) -> Any:
        """As an `onnx.ModelProto`."""
        return self._model.to_proto()

    def save_model_to_file(self, output_path: PathLike, use_external_data_format: bool = False) -> None:
        """Writes the model."""
        self._model.save(output_path, external_data=use_external_data_format)


class _Quantizer:
    def __init__(self, model: ModelLike, selection: Selection, settings: Settings, ranges: TensorsData | None) -> None:
        self._quantization = Quantization(model, selection, settings)
        self._statistics = ranges.statistics if ranges else None
        self.model = ONNXModel(self._quantization.model)

    def quantize_model(self) -> Any:
        """Quantizes `self.model`, and returns it as an `onnx.ModelProto`."""
        self.model = ONNXModel(self._quantization.finish(self._statistics))
        return self.model.model


class QDQQuantizer(_Quantizer):
    """Static quantization in the QDQ format."""

    def __init__(
        self,
        model: ModelLike,
        per_channel: bool,
        reduce_range: bool,
        weight_qType: enum.Enum,
        activation_qType: enum.Enum,
        tensors_range: TensorsData,
        nodes_to_quantize: Iterable[str] | None,
        nodes_to_exclude: Iterable[str] | None,
        op_types_to_quantize: Iterable[str] | None,
        extra_options: Mapping[str, Any] | None = None,
    ) -> None:
        settings = _static_settings(
            QuantFormat.QDQ, activation_qType, weight_qType, per_channel, reduce_range, tensors_range, extra_options
        )
        selection = Selection(op_types_to_quantize, nodes_to_quantize, nodes_to_exclude)
        super().__init__(model, selection, settings, tensors_range)


class ONNXQuantizer(_Quantizer):
    """Static quantization in the QOperator format, or dynamic quantization."""

    def __init__(
        self,
        model: ModelLike,
        per_channel: bool,
        reduce_range: bool,
        mode: enum.Enum,
        static: bool,
        weight_qType: enum.Enum,
        activation_qType: enum.Enum,
        tensors_range: TensorsData | None,
        nodes_to_quantize: Iterable[str] | None,
        nodes_to_exclude: Iterable[str] | None,
        op_types_to_quantize: Iterable[str] | None,
        extra_options: Mapping[str, Any] | None = None,
    ) -> None:
        wanted = QuantizationMode.QLinearOps if _arguments.flag("static", static) else QuantizationMode.IntegerOps
        if member("mode", mode, QuantizationMode) != wanted:
            raise UnsupportedError(f"mode={mode.name} is not honoured with static={static}; use {wanted}")
        if static:
            types = (activation_qType, weight_qType)
            settings = _static_settings(
                QuantFormat.QOperator, *types, per_channel, reduce_range, tensors_range, extra_options
            )
        elif member("activation_qType", activation_qType, QuantType) != QuantType.QUInt8:
            raise UnsupportedError(f"activation_qType={activation_qType.name} needs static=True; use QUInt8")
        else:
            settings = Settings.dynamic(weight_qType, per_channel, reduce_range, extra_options)
        selection = Selection(op_types_to_quantize, nodes_to_quantize, nodes_to_exclude)
        super().__init__(model, selection, settings, tensors_range if static else None)


def _static_settings(
    quant_format: QuantFormat,
    activation_type: enum.Enum,
    weight_type: enum.Enum,
    per_channel: bool,
    reduce_range: bool,
    ranges: object,
    extra_options: Mapping[str, Any] | None,
) -> Settings:
    if not isinstance(ranges, TensorsData):
        raise InputError("tensors_range is not from bitwright.ort; give what its calibrator's compute_data() returns")
    method = ranges.calibration_method
    settings = Settings.static(
        quant_format, activation_type, weight_type, per_channel, reduce_range, method, extra_options
    )
    settings.read_extra_options(ranges.extra_options)
    return settings
