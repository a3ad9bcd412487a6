"""The commands, as functions. `bitwright.options` lists the keywords that they share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from . import _arguments, _core
from ._job import Job
from ._recipe import native_recipe, set_refining
from ._samples import Data, SampleSource
from .comparisons import CompareResult
from .errors import InputError
from .exchange import Encodings
from .mapping import MappingLike, TargetLike, native_mapping, native_target
from .model import ModelLike, Shapes, native_model, with_shapes
from .options import JobOptions, PathLike, RewriteOptions, RunOptions, SampleOptions
from .page import Report
from .results import CheckResult, Inspection, OptimizeResult, QuantizeResult, RewriteInfo, rewrite_infos
from .rewriting import native_rewrites
from .statistics import Statistics, StatisticsLike, native_statistics

if TYPE_CHECKING:
    from typing_extensions import Unpack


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
    steps: Mapping[str, bool] | None = None,
    memory_budget: int | None = None,
    verify: bool = True,
    encodings: Encodings | PathLike | None = None,
    fix_shape: Shapes | None = None,
    report: PathLike | bool = False,
    **options: Unpack[JobOptions],
) -> QuantizeResult:
    """Quantizes a model, and proves the result on the runtime. Nothing is written until you call `.save(path)`.

    model: a path, bytes, an `onnx.ModelProto` or a `Model`.
    data: a path; an iterable of dicts, tuples or arrays; arrays stacked along axis 0; or a `CalibrationDataReader`.
    precision: "w8a8", "w8a16", "w4a8", "w8-dynamic", "w8", "w4", "fp16" or "float"; by default, as measured best.
    calibrator: "minmax" (the default), "moving-average", "percentile", "mse" or "entropy".
    config: rules per layer, as a `Mapping`, a dict or a path.
    target: a built-in target's name, a dict or a path; by default "ort-cpu".
    format: "qdq", "qoperator" or "fake-quant"; by default, the target's.
    eval_data: samples for the verdict; by default a fifth of `data`, which calibration then does not see.
    stats: what `calibrate` gave, in place of `data`.
    effort: "low" is calibration alone, "normal" adds the cheap steps that win accuracy back, and "high" all of them.
    steps: switches that override the effort, as in {"sparing": True, "rescaling": False}.
    memory_budget: in MB, for the sums that one pass gathers; by default 1024.
    verify: if false, a precision that is given is neither checked, run nor timed.
    encodings: AIMET's, or a TensorRT calibration cache. They override calibration.
    fix_shape: sizes for symbolic dimensions, as in {"batch": 1}, or shapes for inputs.
    report: also compares each layer with float, for `.explanation` and `.report`. A path gets the page at once.
    """
    _arguments.check_keywords(quantize, options, JobOptions)
    job = Job(options, data, config, target, stats, encodings)
    verify = _arguments.flag("verify", verify)
    if isinstance(data, Statistics) and stats is None:
        data, stats = None, data
    recipe = native_recipe(
        native_mapping("config", config), target, precision, calibrator, format, encodings, options, job
    )
    set_refining(recipe, effort, steps, memory_budget)
    page = None if isinstance(report, bool) else _arguments.output("report", report, "html", model, *job.inputs)
    calibration = None if data is None else SampleSource("data", data, options)
    evaluation = None if eval_data is None or eval_data is data else SampleSource("eval_data", eval_data, options)

    def work() -> QuantizeResult:
        context = job.context()
        source = with_shapes(native_model(model, job), fix_shape)
        statistics = None if stats is None else native_statistics("stats", stats)
        samples = calibration.open(source, job) if calibration else None
        eval_samples = evaluation.open(source, job) if evaluation else samples if eval_data is not None else None
        arguments = (source, samples, eval_samples, statistics, recipe, verify, context)
        if not report:
            return QuantizeResult._of(_core.quantize(*arguments))
        parts, explanation, html = _core.quantize_and_explain(*arguments)
        return replace(QuantizeResult._of(parts), explanation=CompareResult._of(explanation), report=Report(html))

    result = job.run(work)
    if page and result.report:
        result.report.save(page)
    return result


def optimize(
    model: ModelLike,
    data: Data | None = None,
    *,
    target: TargetLike | None = None,
    format: str | None = None,
    stop_after: int | None = None,
    fix_shape: Shapes | None = None,
    **options: Unpack[JobOptions],
) -> OptimizeResult:
    """Rewrites a model's graph for a target. A quantized model keeps its encodings.

    data: samples on which to compare the result with the model.
    format: for a quantized model, as for `quantize`; by default it keeps its own.
    stop_after: makes only this many changes, to find the one that causes a fault.
    """
    _arguments.check_keywords(optimize, options, JobOptions)
    job = Job(options, target)
    recipe = native_recipe(native_mapping("config", None), target, None, None, format, None, options, job)
    most = None if stop_after is None else _arguments.integer("stop_after", stop_after, 0, 2**31)
    samples = None if data is None else SampleSource("data", data, options)

    def work() -> OptimizeResult:
        context = job.context()
        source = with_shapes(native_model(model, job), fix_shape)
        opened = samples.open(source, job) if samples else None
        return OptimizeResult._of(_core.optimize(source, opened, recipe, most, context))

    return job.run(work)


def rewrites(target: TargetLike | None = None, **options: Unpack[RewriteOptions]) -> list[RewriteInfo]:
    """Every rewrite, in running order, and whether it is on for the target."""
    _arguments.check_keywords(rewrites, options, RewriteOptions)
    return rewrite_infos(_core.rewrites(native_target(target), native_rewrites(options, Job())))


def check(model: ModelLike, *, target: TargetLike | None = None, **options: Unpack[RunOptions]) -> CheckResult:
    """Names each node of a quantized model that breaks one of the target's rules."""
    _arguments.check_keywords(check, options, RunOptions)
    job = Job(options, target)
    return job.run(lambda: CheckResult._of(_core.check(native_model(model, job), native_target(target), job.context())))


def calibrate(
    model: ModelLike,
    data: Data,
    *,
    calibrator: str | None = None,
    engine: str | None = None,
    address: str | None = None,
    **options: Unpack[SampleOptions],
) -> Statistics:
    """Observes a model in one streaming pass over `data`.

    The result serves every calibrator but "moving-average", which must be named here.

    engine: "ray" runs shards of the samples on Ray, for the same statistics.
    address: of the Ray cluster to join; by default the one that this process is in, or else a new local one.
    """
    _arguments.check_keywords(calibrate, options, SampleOptions)
    job = Job(options)
    calibrator = _arguments.optional_text("calibrator", calibrator)
    samples = SampleSource("data", data, options)
    job.use_engine(engine, address)

    def work() -> Statistics:
        context = job.context()
        source = native_model(model, job)
        return Statistics(_core.calibrate(source, samples.open(source, job), calibrator, context))

    return job.run(work)


def merge(*shards: StatisticsLike | Iterable[StatisticsLike]) -> Statistics:
    """Joins the statistics of several shards of samples, or their files, into exactly those of one pass."""
    listed: list[Any] = []
    for shard in shards:
        listed += shard if isinstance(shard, Iterable) and not isinstance(shard, str | bytes) else [shard]
    if not listed:
        raise InputError("there is nothing to merge; give the statistics of one shard or more")

    def work() -> Statistics:
        merged = native_statistics("shard 0", listed[0])
        for index, shard in enumerate(listed[1:], 1):
            name = f"'{shard}'" if _arguments.is_path(shard) else f"shard {index}"
            merged = merged.merged(native_statistics(name, shard), _arguments.text("name", name))
        return Statistics(merged)

    return Job(None, *listed).run(work)


def inspect(model: ModelLike, *, target: TargetLike | None = None, **options: Unpack[RunOptions]) -> Inspection:
    """Lists a model's inputs, outputs and operators, the paths that rules can name, and what can be quantized."""
    _arguments.check_keywords(inspect, options, RunOptions)
    job = Job(options, target)
    return job.run(
        lambda: Inspection._of(_core.inspect(native_model(model, job), native_target(target), job.context()))
    )


def demo(**options: Unpack[RunOptions]) -> QuantizeResult:
    """Quantizes a built-in classifier on built-in samples."""
    _arguments.check_keywords(demo, options, RunOptions)
    job = Job(options)
    return QuantizeResult._of(job.run(lambda: _core.demo(job.context())))
