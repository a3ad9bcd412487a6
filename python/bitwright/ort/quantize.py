"""Static and dynamic quantization, with ONNX Runtime's signatures."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import _arguments
from .._arguments import PathLike
from .._samples import Data
from ..commands import calibrate
from ..errors import InputError
from ..model import ModelLike
from ..statistics import Statistics
from ._configs import DynamicQuantConfig, QuantConfig, StaticQuantConfig, get_qdq_config
from ._providers import Providers, first_available
from ._quantization import Quantization
from ._selection import Selection
from ._settings import Settings
from ._types import CalibrationMethod, QuantFormat, QuantType

__all__ = [
    "DynamicQuantConfig",
    "QuantConfig",
    "StaticQuantConfig",
    "get_qdq_config",
    "quantize",
    "quantize_dynamic",
    "quantize_static",
]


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
    calibration_providers: Providers | None = None,
    extra_options: Mapping[str, Any] | None = None,
    calibration_cache_path: PathLike | None = None,
) -> None:
    """Calibrates on all of the reader's samples, quantizes weights and activations, and writes `model_output`.

    The arguments mean what they do in `onnxruntime.quantization`, whose enumerations are accepted too. The cache
    is a Bitwright statistics file: read if it exists, and written if not.
    """
    settings = Settings.static(
        quant_format, activation_type, weight_type, per_channel, reduce_range, calibrate_method, extra_options
    )
    provider = first_available("calibration_providers", calibration_providers)
    cache = (
        None if calibration_cache_path is None else _arguments.path("calibration_cache_path", calibration_cache_path)
    )
    job = Quantization(model_input, Selection(op_types_to_quantize, nodes_to_quantize, nodes_to_exclude), settings)
    _check_output(job, model_output, use_external_data_format)
    if cache and not cache.exists():
        _arguments.output("calibration_cache_path", cache, "json", *job.model._inputs)

    if cache and cache.exists():
        statistics = _load_cache(cache)
    elif calibration_data_reader is None:
        raise InputError(
            "there is nothing to calibrate on; give calibration_data_reader, or an existing calibration_cache_path"
        )
    else:
        data = _in_strides(calibration_data_reader, settings.stride) if settings.stride else calibration_data_reader
        statistics = calibrate(job.model, data, calibrator=settings.config["calibrator"], **provider)
        if cache:
            statistics.save(cache)
    job.finish(statistics).save(model_output, external_data=use_external_data_format)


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
    settings = Settings.dynamic(weight_type, per_channel, reduce_range, extra_options)
    job = Quantization(model_input, Selection(op_types_to_quantize, nodes_to_quantize, nodes_to_exclude), settings)
    _check_output(job, model_output, use_external_data_format)
    job.finish(None).save(model_output, external_data=use_external_data_format)


def quantize(model_input: ModelLike, model_output: PathLike, quant_config: QuantConfig) -> None:
    """Calls `quantize_static` or `quantize_dynamic` with the config's fields."""
    if not isinstance(quant_config, StaticQuantConfig | DynamicQuantConfig):
        _arguments.refuse_type("quant_config", quant_config, "bitwright.ort's StaticQuantConfig or DynamicQuantConfig")
    arguments = {field.name: getattr(quant_config, field.name) for field in dataclasses.fields(quant_config)}
    function = quantize_static if isinstance(quant_config, StaticQuantConfig) else quantize_dynamic
    function(model_input, model_output, **arguments)


def _check_output(job: Quantization, output: PathLike, external_data: bool) -> None:
    _arguments.flag("use_external_data_format", external_data)
    _arguments.output("model_output", _arguments.path("model_output", output), "onnx", *job.model._inputs)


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
