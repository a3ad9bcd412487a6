"""ONNX Runtime's options, as changes to a target and a config."""

from __future__ import annotations

import enum
import json
from collections.abc import Callable, Mapping
from typing import Any

from .. import _arguments
from ..errors import InputError, UnsupportedError
from ..mapping import native_target
from ._overrides import tensor_rules
from ._types import ACTIVATION_TYPES, WEIGHT_TYPES, CalibrationMethod, QuantFormat, QuantType, translate

_FORMATS = {QuantFormat.QDQ: "qdq", QuantFormat.QOperator: "qoperator"}
_CALIBRATORS = {
    CalibrationMethod.MinMax: "minmax",
    # ONNX Runtime's search for the least divergence has one candidate, the extremes. A real one costs accuracy.
    CalibrationMethod.Entropy: "mse",
    CalibrationMethod.Percentile: "percentile",
}
# A calibrator's options, by their names in `extra_options`. Bitwright's histograms need no sizes.
_CALIBRATION_OPTIONS = {
    "averaging_constant": "CalibMovingAverageConstant",
    "max_intermediate_outputs": "CalibMaxIntermediateOutputs",
    "moving_average": "CalibMovingAverage",
    "num_bins": None,
    "num_quantized_bins": None,
    "percentile": "CalibPercentile",
    "symmetric": "CalibTensorRangeSymmetric",
}
# Options that are accepted only with the value that describes what Bitwright does anyway.
_FIXED = {
    "ActivationRestrictedAsymmetric": False,
    "BlockSize": 0,
    "CalibMovingAverageConstant": 0.01,
    "DefaultTensorType": 1,
    "extra.Sigmoid.nnapi": False,
    "QDQDisableWeightAdjustForInt32Bias": False,
    "SmoothQuant": False,
}
# These bound the memory of a calibration that here keeps nothing, or tune SmoothQuant, which is off.
# optimum passes ForceSymmetric, which ONNX Runtime does not read either.
_WITHOUT_EFFECT = ("CalibMaxIntermediateOutputs", "ForceSymmetric", "SmoothQuantAlpha", "SmoothQuantFolding")
_CHANNEL_AXES = {"Conv": (0,), "ConvTranspose": (1,), "MatMul": (1, -1)}
_MOST_SAMPLES = 2**31


class Settings:
    """Each `_read_...` method takes the place of its option, for messages, and the option's value."""

    def __init__(
        self, precision: str, weight_type: enum.Enum, per_channel: object, reduce_range: object, options: object
    ) -> None:
        if options is not None and not isinstance(options, Mapping):
            _arguments.refuse_type("extra_options", options, "a dict")
        self.config: dict[str, Any] = {"precision": precision, "bias_correction": True}
        self.tensors: dict[str, Any] = {}
        self.stride: int | None = None
        self.target: dict[str, Any] = json.loads(native_target((options or {}).get("Target")).serialize())
        weights = translate("weight_type", weight_type, WEIGHT_TYPES)
        self.target["weights"] |= {
            "type": weights,
            "symmetric": weights == "int8",
            "reduce_range": _arguments.flag("reduce_range", reduce_range),
        }
        # Scales per channel go only where the target has them.
        if not _arguments.flag("per_channel", per_channel):
            self.target["weights"]["per_channel"] = False
            self.set_operators(self.target["operators"], per_channel=False)

    @staticmethod
    def static(
        quant_format: enum.Enum = QuantFormat.QDQ,
        activation_type: enum.Enum = QuantType.QInt8,
        weight_type: enum.Enum = QuantType.QInt8,
        per_channel: object = False,
        reduce_range: object = False,
        calibrate_method: enum.Enum = CalibrationMethod.MinMax,
        extra_options: Mapping[str, Any] | None = None,
    ) -> Settings:
        settings = Settings("w8a8", weight_type, per_channel, reduce_range, extra_options)
        settings.target["format"] = translate("quant_format", quant_format, _FORMATS)
        settings._set_activations(activation_type)
        settings.config["calibrator"] = translate("calibrate_method", calibrate_method, _CALIBRATORS)
        settings.read_extra_options(extra_options)
        return settings

    @staticmethod
    def dynamic(
        weight_type: enum.Enum, per_channel: object, reduce_range: object, extra_options: Mapping[str, Any] | None
    ) -> Settings:
        settings = Settings("w8-dynamic", weight_type, per_channel, reduce_range, extra_options)
        settings.read_extra_options(extra_options)
        return settings

    @property
    def is_static(self) -> bool:
        return bool(self.config["precision"] != "w8-dynamic")

    def _set_activations(self, activation_type: enum.Enum) -> None:
        target = self.target
        codes = target["activations"]["type"] = translate("activation_type", activation_type, ACTIVATION_TYPES)
        if (codes, target["weights"]["type"]) == ("int8", "uint8"):
            raise UnsupportedError(
                "no kernel takes activation_type=QInt8 with weight_type=QUInt8; change one of the two"
            )
        if codes in WEIGHT_TYPES.values():
            return
        if target["format"] != "qdq":
            raise UnsupportedError(
                f"activation_type={activation_type.name} has no integer operators; use QuantFormat.QDQ"
            )
        target["weights"]["pair_sum_limit"] = None
        if target["hardware"] == "accelerator":
            # An accelerator has rules of its own for 16 bits, such as the scale of a Sigmoid.
            self.config["precision"] = "w8a16"
            target["wide_activations"] = target["activations"]

    def set_operators(self, op_types: Any, **fields: object) -> None:
        for op_type in self.target["operators"].keys() & op_types:
            self.target["operators"][op_type] |= fields

    def read_extra_options(self, options: Mapping[str, Any] | None) -> None:
        readers = self._readers()
        for key, value in (options or {}).items():
            place = f"extra_options[{key!r}]"
            if key not in (known := [*readers, *_FIXED, *_WITHOUT_EFFECT]):
                function = "quantize_static" if self.is_static else "quantize_dynamic"
                raise UnsupportedError(
                    f"{place} is not honoured by {function}; {_arguments.suggestion(str(key), known)}"
                )
            if value is None or key in _WITHOUT_EFFECT:
                continue
            if key in readers:
                readers[key](place, value)
            else:
                _require(place, value, _FIXED[key])

    def _readers(self) -> dict[str, Callable[[str, Any], object]]:
        target = self.target
        either = {
            "EnableSubgraph": _flag_into(target, "subgraphs"),
            "ForceQuantizeNoInputCheck": self._read_force_quantize,
            "MinimumRealRange": self._read_minimum_range,
            "QDQOpTypePerChannelSupportToAxis": self._read_channel_axes,
            "Target": lambda place, value: None,  # It was read first, since the others change it.
            "WeightSymmetric": _flag_into(target["weights"], "symmetric"),
        }
        if not self.is_static:
            return either | {
                "ActivationSymmetric": lambda place, value: _require(place, value, False),
                "AddQDQPairToWeight": lambda place, value: _require(place, value, False),
                "DedicatedQDQPair": lambda place, value: _require(place, value, False),
                "MatMulConstBOnly": lambda place, value: _require(place, value, True),
            }
        return either | {
            "ActivationSymmetric": self._read_symmetric,
            "AddQDQPairToWeight": self._only_qdq(_flag_into(target["weights"], "stay_float")),
            "CalibMovingAverage": self._read_moving_average,
            "CalibPercentile": lambda place, value: self.config.update(percentile=_arguments.number(place, value)),
            "CalibStridedMinMax": self._read_stride,
            "CalibTensorRangeSymmetric": self._read_symmetric,
            "DedicatedQDQPair": self._only_qdq(_flag_into(target, "dedicated_pairs")),
            "MatMulConstBOnly": self._read_constant_weights,
            "OpTypesToExcludeOutputQuantization": self._only_qdq(self._read_float_outputs),
            "QDQKeepRemovableActivations": self._read_keep_activations,
            "QuantizeBias": self._read_quantize_bias,
            "TensorQuantOverrides": lambda place, value: self.tensors.update(tensor_rules(place, value)),
            "UseQDQContribOps": self._only_qdq(_flag_into(target, "contrib_qdq")),
        }

    def _only_qdq(self, reader: Callable[[str, Any], object]) -> Callable[[str, Any], object]:
        def read(place: str, value: Any) -> None:
            reader(place, value)
            if value and self.target["format"] != "qdq":
                raise UnsupportedError(f"{place} is honoured only with QuantFormat.QDQ; use that, or leave it out")

        return read

    def _read_symmetric(self, place: str, value: object) -> None:
        self.target["activations"]["symmetric"] |= _arguments.flag(place, value)

    def _read_minimum_range(self, place: str, value: object) -> None:
        for part in ("activations", "weights"):
            self.target[part]["least_range"] = _arguments.number(place, value)

    def _read_moving_average(self, place: str, value: object) -> None:
        if _arguments.flag(place, value) and self.config["calibrator"] == "minmax":
            self.config["calibrator"] = "moving-average"

    def _read_stride(self, place: str, value: object) -> None:
        self.stride = _arguments.integer(place, value, 0, _MOST_SAMPLES)

    def _read_force_quantize(self, place: str, value: object) -> None:
        if _arguments.flag(place, value):
            moving = [op for op, support in self.target["operators"].items() if support["same_scale"]]
            self.set_operators(moving, anywhere=True)

    def _read_constant_weights(self, place: str, value: object) -> None:
        # Either way: a product of two computed operands stays in float.
        _arguments.flag(place, value)

    def _read_float_outputs(self, place: str, value: object) -> None:
        self.set_operators(_arguments.texts(place, value), float_output=True)

    def _read_keep_activations(self, place: str, value: object) -> None:
        if _arguments.flag(place, value):
            self.set_operators(self.target["operators"], absorbs=[])

    def _read_quantize_bias(self, place: str, value: object) -> None:
        self._only_qdq(_flag_into(self.target, "float_bias"))(place, not _arguments.flag(place, value))

    def _read_channel_axes(self, place: str, value: object) -> None:
        if not isinstance(value, Mapping):
            _arguments.refuse_type(place, value, "a dict of axes by operator type")
        for op_type, axis in value.items():
            if axis not in _CHANNEL_AXES.get(op_type, ()):
                raise UnsupportedError(
                    f"{place}[{op_type!r}]={axis!r} is not honoured; scales follow the output channels, so leave it out"
                )


def calibration_options(name: str, options: object) -> dict[str, Any]:
    """A calibrator's options as `extra_options`."""
    if options is not None and not isinstance(options, Mapping):
        _arguments.refuse_type(name, options, "a dict")
    extra = {}
    for key, value in (options or {}).items():
        if key not in _CALIBRATION_OPTIONS:
            raise UnsupportedError(
                f"{name}[{key!r}] is not honoured; {_arguments.suggestion(str(key), _CALIBRATION_OPTIONS)}"
            )
        if option := _CALIBRATION_OPTIONS[key]:
            extra[option] = value
    return extra


def _flag_into(table: dict[str, Any], field: str) -> Callable[[str, Any], None]:
    return lambda place, value: table.update({field: _arguments.flag(place, value)})


def _require(place: str, value: Any, wanted: object) -> None:
    if not isinstance(value, int | float):
        raise InputError(f"{place} is {value!r}; give {wanted!r}, or leave it out")
    if value != wanted:
        raise UnsupportedError(f"{place}={value!r} is not honoured; give {wanted!r}, or leave it out")
