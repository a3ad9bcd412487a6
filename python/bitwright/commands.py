"""The commands, as functions. `bitwright.options` lists the keywords that they share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import _arguments, _core
from ._job import Job
from ._samples import Data, SampleSource
from .errors import InputError
from .mapping import MappingLike, TargetLike, native_mapping, native_recipe, native_target
from .model import ModelLike, native_model
from .options import RunOptions, SampleOptions
from .results import Inspection, QuantizeResult
from .statistics import Statistics, StatisticsLike, native_statistics

if TYPE_CHECKING:
    from typing_extensions import Unpack

_EFFORTS = ("low", "normal", "high")


def quantize(
    model: ModelLike,
    data: Data | Statistics | None = None,
    *,
    precision: str | None = None,
    calibrator: str | None = None,
    config: MappingLike | None = None,
    target: TargetLike | None = None,
    format: str | None = None,
    eval_data: Data | None = None,
    stats: StatisticsLike | None = None,
    effort: str = "normal",
    verify: bool = True,
    **options: Unpack[SampleOptions],
) -> QuantizeResult:
    """Quantizes a model, and proves the result on the runtime. Nothing is written until you call `.save(path)`.

    model: a path, bytes, an `onnx.ModelProto` or a `Model`.
    data: a path; an iterable of dicts, tuples or arrays; arrays stacked along axis 0; or a `CalibrationDataReader`.
    precision: "w8a8", "w8-dynamic", "w8", "fp16" or "float"; by default, chosen by measurement.
    calibrator: "minmax" (the default), "moving-average", "percentile", "mse" or "entropy".
    config: rules per layer, as a `Mapping`, a dict or a path.
    target: a built-in target's name, a dict or a path; by default "ort-cpu".
    format: "qdq" or "qoperator"; by default, the target's.
    eval_data: samples for the verdict; by default a fifth of `data`, which calibration then does not see.
    stats: what `calibrate` gave, in place of `data`.
    effort: "low", "normal" or "high"; each is calibration alone.
    verify: if false, a precision that is given is neither checked, run nor timed.
    """
    _arguments.check_keywords(quantize, options, SampleOptions)
    job = Job(options)
    if _arguments.text("effort", effort) not in _EFFORTS:
        raise InputError(f"effort is '{effort}'; use one of {', '.join(_EFFORTS)}")
    verify = _arguments.flag("verify", verify)
    if isinstance(data, Statistics) and stats is None:
        data, stats = None, data
    recipe = native_recipe(native_mapping("config", config), target, precision, calibrator, format)
    calibration = None if data is None else SampleSource("data", data, options)
    evaluation = None if eval_data is None or eval_data is data else SampleSource("eval_data", eval_data, options)

    def work() -> QuantizeResult:
        context = job.context()
        source = native_model(model, job)
        statistics = None if stats is None else native_statistics("stats", stats)
        samples = calibration.open(source, job) if calibration else None
        eval_samples = evaluation.open(source, job) if evaluation else samples if eval_data is not None else None
        return QuantizeResult._of(_core.quantize(source, samples, eval_samples, statistics, recipe, verify, context))

    return job.run(work)


def calibrate(
    model: ModelLike, data: Data, *, calibrator: str | None = None, **options: Unpack[SampleOptions]
) -> Statistics:
    """Observes a model in one streaming pass over `data`.

    The result serves every calibrator but "moving-average", which must be named here.
    """
    _arguments.check_keywords(calibrate, options, SampleOptions)
    job = Job(options)
    calibrator = _arguments.optional_text("calibrator", calibrator)
    samples = SampleSource("data", data, options)

    def work() -> _core.Statistics:
        context = job.context()
        source = native_model(model, job)
        return _core.calibrate(source, samples.open(source, job), calibrator, context)

    return Statistics(job.run(work))


def merge(*shards: StatisticsLike | Iterable[StatisticsLike]) -> Statistics:
    """Joins the statistics of several shards of samples, or their files, into exactly those of one pass."""
    listed: list[Any] = []
    for shard in shards:
        listed += shard if isinstance(shard, Iterable) and not isinstance(shard, str | bytes) else [shard]
    if not listed:
        raise InputError("there is nothing to merge; give the statistics of one shard or more")

    def work() -> _core.Statistics:
        merged = native_statistics("shard 0", listed[0])
        for index, shard in enumerate(listed[1:], 1):
            name = f"'{shard}'" if _arguments.is_path(shard) else f"shard {index}"
            merged = merged.merged(native_statistics(name, shard), _arguments.text("name", name))
        return merged

    return Statistics(Job().run(work))


def inspect(model: ModelLike, *, target: TargetLike | None = None, **options: Unpack[RunOptions]) -> Inspection:
    """Lists a model's inputs, outputs and operators, the paths that rules can name, and what can be quantized."""
    _arguments.check_keywords(inspect, options, RunOptions)
    job = Job(options)
    return Inspection._of(
        job.run(lambda: _core.inspect(native_model(model, job), native_target(target), job.context()))
    )


def demo(**options: Unpack[RunOptions]) -> QuantizeResult:
    """Quantizes a built-in classifier on built-in samples."""
    _arguments.check_keywords(demo, options, RunOptions)
    job = Job(options)
    return QuantizeResult._of(job.run(lambda: _core.demo(job.context())))
