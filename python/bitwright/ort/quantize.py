"""Static and dynamic quantization, with ONNX Runtime's signatures."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import _arguments
from .._samples import Data
from ..commands import calibrate
from ..errors import InputError, UnsupportedError
from ..mapping import native_mapping, native_target
from ..model import Model, ModelLike, load
from ..options import PathLike
from ..stages import lower, plan
from ..statistics import Statistics
from ._selection import Selection
from ._settings import Settings
from ._types import ACTIVATION_TYPES, WEIGHT_TYPES, CalibrationMethod, QuantFormat, QuantType, translate

_FORMATS = {QuantFormat.QDQ: "qdq", QuantFormat.QOperator: "qoperator"}
_CALIBRATORS = {
    CalibrationMethod.MinMax: "minmax",
    # ONNX Runtime's search for the least divergence has one candidate, the extremes. A real one costs accuracy.
    CalibrationMethod.Entropy: "mse",
    CalibrationMethod.Percentile: "percentile",
}


def quantize_static(
    model_input: ModelLike,
    model_output: PathLike,
    calibration_data_reader: Data | None = None,
    quant_format: enum.Enum = QuantFormat.QDQ,
    op_types_to_quantize: Iterable[str] | None = None,
    per_channel: bool = False,
    reduce_range: bool = False,
    activation_type: enum.Enum = QuantType.QInt8,
    weight_type: enum.Enum = QuantType.QInt8,
    nodes_to_quantize: Iterable[str] | None = None,
    nodes_to_exclude: Iterable[str] | None = None,
    use_external_data_format: bool = False,
    calibrate_method: enum.Enum = CalibrationMethod.MinMax,
    calibration_providers: Iterable[str] | None = None,
    extra_options: Mapping[str, Any] | None = None,
    calibration_cache_path: PathLike | None = None,
) -> None:
    """Calibrates on all of the reader's samples, quantizes weights and activations, and writes `model_output`.

    The arguments mean what they do in `onnxruntime.quantization`, whose enumerations are accepted too. The cache
    is a Bitwright statistics file: read if it exists, and written if not.
    """
    settings = Settings("w8a8", translate("weight_type", weight_type, WEIGHT_TYPES), per_channel, reduce_range)
    _set_format_and_activations(settings.target, quant_format, activation_type)
    settings.config["calibrator"] = translate("calibrate_method", calibrate_method, _CALIBRATORS)
    settings.read_extra_options(extra_options)
    provider = _first_provider(calibration_providers)
    cache = (
        None if calibration_cache_path is None else _arguments.path("calibration_cache_path", calibration_cache_path)
    )
    job = _Quantization(
        model_input,
        model_output,
        use_external_data_format,
        Selection(op_types_to_quantize, nodes_to_quantize, nodes_to_exclude),
        settings,
        cache,
    )

    if cache and cache.exists():
        statistics = _load_cache(cache)
    elif calibration_data_reader is None:
        raise InputError(
            "there is nothing to calibrate on; give calibration_data_reader, or an existing calibration_cache_path"
        )
    else:
        data = _in_strides(calibration_data_reader, settings.stride) if settings.stride else calibration_data_reader
        statistics = calibrate(job.model, data, calibrator=settings.config["calibrator"], provider=provider)
        if cache:
            statistics.save(cache)
    job.finish(statistics)


def quantize_dynamic(
    model_input: ModelLike,
    model_output: PathLike,
    op_types_to_quantize: Iterable[str] | None = None,
    per_channel: bool = False,
    reduce_range: bool = False,
    weight_type: enum.Enum = QuantType.QInt8,
    nodes_to_quantize: Iterable[str] | None = None,
    nodes_to_exclude: Iterable[str] | None = None,
    use_external_data_format: bool = False,
    extra_options: Mapping[str, Any] | None = None,
) -> None:
    """Quantizes weights, leaves the ranges of activations to run time, and writes `model_output`.

    The arguments mean what they do in `onnxruntime.quantization`, whose enumerations are accepted too. Matrix
    products run as integers. Other weights are stored in 8 bits, and run in float.
    """
    settings = Settings("w8-dynamic", translate("weight_type", weight_type, WEIGHT_TYPES), per_channel, reduce_range)
    settings.read_extra_options(extra_options)
    selection = Selection(op_types_to_quantize, nodes_to_quantize, nodes_to_exclude)
    _Quantization(model_input, model_output, use_external_data_format, selection, settings).finish(None)


class _Quantization:
    """Checks all that it can before the samples are read."""

    def __init__(
        self,
        model: ModelLike,
        output: PathLike,
        external_data: bool,
        selection: Selection,
        settings: Settings,
        cache: Path | None = None,
    ) -> None:
        self._output = _arguments.path("model_output", output)
        self._external_data = _arguments.flag("use_external_data_format", external_data)
        self.model: Model = load(model)
        self.model._native.check_outputs([self._output, *([cache] if cache and not cache.exists() else [])])
        self._selection = selection
        self._rules = selection.apply(self.model, settings)
        self._target = settings.target
        self.model._native.check_rules(native_mapping("config", self._rules), native_target(self._target))

    def finish(self, statistics: Statistics | None) -> None:
        planned = plan(self.model, self._rules, self._target, statistics)
        if idle := planned._native.idle_tensor_rules():
            raise UnsupportedError(
                f"extra_options['TensorQuantOverrides'] is not honoured for {', '.join(map(repr, idle))}, "
                "since no quantized node reads or writes them as data; leave them out"
            )
        self._selection.report(planned)
        lower(self.model, planned).save(self._output, external_data=self._external_data)


def _set_format_and_activations(target: dict[str, Any], quant_format: enum.Enum, activation_type: enum.Enum) -> None:
    target["format"] = translate("quant_format", quant_format, _FORMATS)
    activations = target["activations"]["type"] = translate("activation_type", activation_type, ACTIVATION_TYPES)
    is_wide = activations not in WEIGHT_TYPES.values()
    if is_wide and target["format"] != "qdq":
        raise UnsupportedError(f"activation_type={activation_type.name} has no integer operators; use QuantFormat.QDQ")
    if (activations, target["weights"]["type"]) == ("int8", "uint8"):
        raise UnsupportedError("no kernel takes activation_type=QInt8 with weight_type=QUInt8; change one of the two")
    if is_wide:
        target["weights"]["pair_sum_limit"] = None


def _first_provider(providers: Any) -> str | None:
    names = [] if providers is None else _arguments.texts("calibration_providers", providers)
    return names[0] if names else None


def _load_cache(cache: Path) -> Statistics:
    try:
        return Statistics.load(cache)
    except InputError as error:
        raise InputError(
            f"calibration_cache_path: {error}, or name a new file: ONNX Runtime's caches are not read"
        ) from None


def _in_strides(reader: Any, stride: int) -> Iterator[Any]:
    if not hasattr(reader, "set_range"):
        _arguments.refuse_type("calibration_data_reader", reader, "one with set_range(), or no CalibStridedMinMax")
    count = len(reader)
    for start in range(0, count, stride):
        reader.set_range(start_index=start, end_index=min(start + stride, count))
        while batch := reader.get_next():
            yield batch
