"""The commands, as functions."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _arguments, _core
from ._arguments import PathLike
from ._job import Job
from ._language import completed, in_its_folder, text_for
from ._options import takes_options_of
from ._recipe import set_recipe
from ._runtime import package_folders, runtime_library
from ._samples import Data, SampleSource
from .errors import InputError
from .exchange import Encodings
from .mapping import MappingLike, TargetLike, native_mapping, native_target
from .model import ModelLike, Shapes, native_model, with_shapes
from .results import (
    BackendInfo,
    CheckResult,
    Inspection,
    OptimizeResult,
    QuantizeResult,
    RewriteInfo,
    backend_infos,
    rewrite_infos,
)
from .rewriting import Rewrites
from .statistics import Statistics, StatisticsLike, native_statistics

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _keywords


@takes_options_of("quantize")
def quantize(
    model: ModelLike,
    data: Data | Statistics | None = None,
    *,
    config: MappingLike | None = None,
    target: TargetLike | None = None,
    eval_data: Data | None = None,
    stats: StatisticsLike | None = None,
    steps: Mapping[str, bool] | None = None,
    encodings: Encodings | PathLike | None = None,
    fix_shape: Shapes | None = None,
    rewrites: Rewrites | None = None,
    report: PathLike | bool = False,
    **options: Unpack[_keywords.QuantizeKeywords],
) -> QuantizeResult:
    """Quantizes a model, and proves the result on the runtime. Nothing is written until you call `.save(path)`.

    model: the path of a file or a folder, bytes, an `onnx.ModelProto` or a `Model`.
    data: a path; a list of texts; an iterable of dicts, tuples or arrays; arrays stacked along axis 0; or a
        `CalibrationDataReader`.
    config: rules per layer, as a `Mapping`, a dict or a path.
    target: a built-in target's name, a dict or a path; by default "ort-cpu".
    eval_data: samples for the verdict; by default a fifth of `data`, which calibration then does not see.
    stats: what `calibrate` gave, in place of `data`.
    steps: switches that override the effort, as in {"sparing": True, "rescaling": False}.
    encodings: AIMET's, or a TensorRT calibration cache. They override calibration.
    fix_shape: sizes for symbolic dimensions, as in {"batch": 1}, or shapes for inputs.
    rewrites: your own.
    report: also compares each layer with float, for `.explanation` and `.report`. A path gets the page at once.
    """
    job = Job(options, data, config, target, stats, encodings, of=quantize)
    if isinstance(data, Statistics) and stats is None:
        data, stats = None, data
    job.settings.set_mapping(native_mapping("config", config))
    set_recipe(job, target, rewrites, steps, encodings)
    page = None if isinstance(report, bool) else _arguments.output("report", report, "html", model, *job.inputs)
    calibration = None if data is None else SampleSource("data", data)
    evaluation = None if eval_data is None or eval_data is data else SampleSource("eval_data", eval_data)

    def work() -> QuantizeResult:
        context = job.context()
        source = with_shapes(native_model(model, job), fix_shape)
        if text := text_for(job, "model", calibration, evaluation, stats=stats, fix_shape=fix_shape):
            parts, folder, explained = job.folders["model"].quantize(text, job.settings, bool(report), context)
            return completed(QuantizeResult._of(parts), folder, explained)
        statistics = None if stats is None else native_statistics("stats", stats)
        samples = calibration.open(source, job) if calibration else None
        eval_samples = evaluation.open(source, job) if evaluation else samples if eval_data is not None else None
        parts, explained = _core.quantize(
            source, samples, eval_samples, statistics, job.settings, bool(report), context
        )
        return completed(QuantizeResult._of(parts), in_its_folder(job, parts[0]), explained)

    result = job.run(work)
    if page and result.report:
        result.report.save(page)
    return result


@takes_options_of("optimize")
def optimize(
    model: ModelLike,
    data: Data | None = None,
    *,
    target: TargetLike | None = None,
    fix_shape: Shapes | None = None,
    rewrites: Rewrites | None = None,
    **options: Unpack[_keywords.OptimizeKeywords],
) -> OptimizeResult:
    """Rewrites a model's graph for a target. A quantized model keeps its encodings.

    data: samples on which to compare the result with the model.
    """
    job = Job(options, target, of=optimize)
    set_recipe(job, target, rewrites)
    samples = None if data is None else SampleSource("data", data)

    def work() -> OptimizeResult:
        context = job.context()
        source = with_shapes(native_model(model, job), fix_shape)
        opened = samples.open(source, job) if samples else None
        return OptimizeResult._of(_core.optimize(source, opened, job.settings, context))

    return job.run(work)


@takes_options_of("rewrites")
def rewrites(
    target: TargetLike | None = None, *, rewrites: Rewrites | None = None, **options: Unpack[_keywords.RewritesKeywords]
) -> list[RewriteInfo]:
    """Every rewrite, in running order, and whether it is on for the target."""
    # The parameter hides this function's name.
    job = Job(options, of=globals()["rewrites"])
    set_recipe(job, target, rewrites)
    return rewrite_infos(_core.rewrites(job.settings))


def backends(*, runtime: PathLike | None = None) -> list[BackendInfo]:
    """The runtimes that results can be judged on, and whether each is installed."""
    library = runtime_library(None if runtime is None else _arguments.path("runtime", runtime))
    return backend_infos(_core.backends(library, package_folders(), Path(sys.executable or "")))


@takes_options_of("check")
def check(
    model: ModelLike, *, target: TargetLike | None = None, **options: Unpack[_keywords.CheckKeywords]
) -> CheckResult:
    """Names each node of a quantized model that breaks one of the target's rules."""
    job = Job(options, target, of=check)
    return job.run(lambda: CheckResult._of(_core.check(native_model(model, job), native_target(target), job.context())))


@takes_options_of("calibrate")
def calibrate(
    model: ModelLike,
    data: Data,
    *,
    engine: str | None = None,
    address: str | None = None,
    **options: Unpack[_keywords.CalibrateKeywords],
) -> Statistics:
    """Observes a model in one streaming pass over `data`.

    The result serves every calibrator but "moving-average", which must be named here.

    engine: "ray" runs shards of the samples on Ray, for the same statistics.
    address: of the Ray cluster to join; by default the one that this process is in, or else a new local one.
    """
    job = Job(options, of=calibrate)
    samples = SampleSource("data", data)
    job.use_engine(engine, address)

    def work() -> Statistics:
        context = job.context()
        source = native_model(model, job)
        return Statistics(_core.calibrate(source, samples.open(source, job), job.settings, context))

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


@takes_options_of("inspect")
def inspect(
    model: ModelLike, *, target: TargetLike | None = None, **options: Unpack[_keywords.InspectKeywords]
) -> Inspection:
    """Lists a model's inputs, outputs and operators, the paths that rules can name, and what can be quantized."""
    job = Job(options, target, of=inspect)
    return job.run(
        lambda: Inspection._of(_core.inspect(native_model(model, job), native_target(target), job.context()))
    )


@takes_options_of("demo")
def demo(**options: Unpack[_keywords.DemoKeywords]) -> QuantizeResult:
    """Quantizes a built-in classifier on built-in samples."""
    job = Job(options, of=demo)
    return QuantizeResult._of(job.run(lambda: _core.demo(job.context())))
