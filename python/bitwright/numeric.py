"""Finding where the error comes from: `compare`, and `shadow` with its stages."""

from __future__ import annotations

import collections.abc
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from . import _arguments, _core
from ._arguments import PathLike
from ._job import Job
from ._language import text_for
from ._options import takes_options_of
from ._samples import Data, SampleSource
from ._saving import remember_inputs
from .comparisons import CompareResult, ShadowResult
from .mapping import TargetLike, native_target
from .metrics import Metric
from .model import ModelLike, native_model
from .multi_mapping import MultiMappingLike, native_multi_mapping
from .statistics import Statistics, StatisticsLike, native_statistics

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _keywords
    from ._arrays import Packed

UNMATCHABLE = frozenset(_core.unmatchable())


def _measure(name: str, metric: Metric, reference: Packed, other: Packed) -> float:
    # Imported late: a job on files alone need not wait for NumPy.
    from ._arrays import unpack

    return _arguments.number(f"what the metric '{name}' returned", metric(unpack(reference), unpack(other)))


def _extract(op: str, extractor: Callable[..., Any], inputs: list[Packed | None]) -> list[Packed]:
    from ._arrays import pack, unpack

    weights = extractor([each and unpack(each) for each in inputs])
    place = f"what the extractor for {op} returned"
    if not isinstance(weights, list | tuple):
        _arguments.refuse_type(place, weights, "a list of arrays")
    return [pack(place, each, copy=True) for each in weights]


def _callbacks(name: str, functions: object, call: Callable[..., object], job: Job) -> dict[str, Any]:
    """Each runs on the caller's thread."""
    if functions is None:
        return {}
    if not isinstance(functions, collections.abc.Mapping) or not all(map(callable, functions.values())):
        _arguments.refuse_type(name, functions, "a dict of functions")
    callbacks = {
        _arguments.text(f"a key of {name}", key): partial(job.on_caller, call, key, function)
        for key, function in functions.items()
    }
    job.kept.append(callbacks)
    return callbacks


@takes_options_of("compare")
def compare(
    a: ModelLike,
    b: ModelLike,
    data: Data | None = None,
    *,
    metrics: collections.abc.Mapping[str, Metric] | None = None,
    keep_tensors: bool = False,
    unmatchable: Iterable[str] | None = None,
    extractors: collections.abc.Mapping[str, Callable[[list[Any]], Any]] | None = None,
    target: TargetLike | None = None,
    report: PathLike | None = None,
    **options: Unpack[_keywords.CompareKeywords],
) -> CompareResult:
    """Compares each layer of `b` with its counterpart in `a`: the weights and, with `data`, the activations.

    metrics: your own, as {"name": function(reference, other)}. Each is averaged over the runs.
    keep_tensors: keeps all that is compared, so memory grows with the samples.
    unmatchable: the operators to walk through, in place of `bitwright.UNMATCHABLE`.
    extractors: by operator, a function from its inputs (arrays, or None where not constant) to a list of weights.
    target: the one to try remedies for. If it is not this machine, the models are simulated.
    report: where to write the page.
    """
    job = Job(options, target, of=compare)
    if unmatchable is not None:
        job.settings.set_unmatchable(set(_arguments.texts("unmatchable", unmatchable)))
    job.settings.keep_tensors(_arguments.flag("keep_tensors", keep_tensors))
    job.settings.set_target(native_target(target))
    job.settings.set_callbacks(
        _callbacks("metrics", metrics, _measure, job), _callbacks("extractors", extractors, _extract, job)
    )
    page = _arguments.output("report", report, "html", a, b)
    samples = None if data is None else SampleSource("data", data)

    def work() -> CompareResult:
        context = job.context()
        first, second = native_model(a, job, "a"), native_model(b, job, "b")
        if "b" in job.folders and (text := text_for(job, "a", samples, keep_tensors=keep_tensors, metrics=metrics)):
            return CompareResult._of(job.folders["a"].compare(job.folders["b"], text, job.settings, context))
        opened = samples.open(first, job) if samples else None
        return CompareResult._of(_core.compare(first, second, opened, job.settings, context))

    result = job.run(work)
    if page:
        result.report.save(page)
    return result


def _shadowing(job: Job, config: object, target: object, keep_tensors: object) -> _core.Settings:
    job.settings.set_multi_mapping(native_multi_mapping("config", config))
    job.settings.set_target(native_target(target))
    job.settings.keep_tensors(_arguments.flag("keep_tensors", keep_tensors))
    return job.settings


@takes_options_of("shadow")
def shadow(
    model: ModelLike,
    data: Data | None = None,
    config: MultiMappingLike | None = None,
    *,
    eval_data: Data | None = None,
    stats: StatisticsLike | None = None,
    target: TargetLike | None = None,
    keep_tensors: bool = False,
    save_config: PathLike | None = None,
    report: PathLike | None = None,
    **options: Unpack[_keywords.ShadowKeywords],
) -> ShadowResult:
    """Tries every candidate config of every layer, from one calibration and one evaluation.

    config: a `MultiMapping`, a dict such as {"global": ["w8a8", "w8"]}, or a path.
    eval_data: samples to score on; by default `data`.
    stats: what `calibrate` gave, in place of calibrating on `data`.
    save_config, report: where to write the winners and the page.
    """
    job = Job(options, config, target, stats, of=shadow)
    settings = _shadowing(job, config, target, keep_tensors)
    winners = _arguments.output("save_config", save_config, "yaml", model, *job.inputs)
    page = _arguments.output("report", report, "html", model, winners, *job.inputs)
    calibration = None if data is None else SampleSource("data", data)
    evaluation = None if eval_data is None or eval_data is data else SampleSource("eval_data", eval_data)

    def work() -> ShadowResult:
        context = job.context()
        source = native_model(model, job)
        samples, scored = (each.open(source, job) if each else None for each in (calibration, evaluation))
        statistics = None if stats is None else native_statistics("stats", stats)
        return ShadowResult._of(_core.shadow(source, samples, scored, statistics, settings, context))

    result = job.run(work)
    if winners:
        result.config.save(winners)
    if page:
        result.report.save(page)
    return result


class Shadows:
    """The stages of `shadow`, one by one.

    Shadows(model, config).calibrate(samples).convert().run(more_samples).extract()
    """

    @takes_options_of("shadow")
    def __init__(
        self,
        model: ModelLike,
        config: MultiMappingLike,
        *,
        target: TargetLike | None = None,
        keep_tensors: bool = False,
        **options: Unpack[_keywords.ShadowKeywords],
    ) -> None:
        job = Job(options, config, target, of=Shadows)
        settings = _shadowing(job, config, target, keep_tensors)
        self._options = options
        # An interrupted stage may still be winding down when the next is called.
        self._lock = threading.Lock()
        self._model = job.run(lambda: native_model(model, job))
        self._inputs = job.inputs
        job = Job(options)
        self._native = job.run(lambda: _core.Shadows(self._model, settings, job.context()))

    def calibrate(self, data: Data | Statistics) -> Shadows:
        """Observes the float model, or takes its statistics. No score is logged."""
        if isinstance(data, Statistics):
            return self._stage(lambda job: self._native.use_statistics(native_statistics("data", data)))
        samples = SampleSource("data", data)
        return self._stage(lambda job: self._native.calibrate(samples.open(self._model, job), job.context()))

    def convert(self) -> Shadows:
        """Quantizes each candidate."""
        return self._stage(lambda job: self._native.convert(job.context()))

    def run(self, data: Data) -> Shadows:
        """Logs one score for each batch. It may be called again."""
        samples = SampleSource("data", data)
        return self._stage(lambda job: self._native.run(samples.open(self._model, job), job.context()))

    def extract(self) -> ShadowResult:
        """What has been logged so far."""
        with self._lock:
            result = ShadowResult._of(self._native.extract())
        remember_inputs(result, self._inputs)
        return result

    def _stage(self, work: Callable[[Job], None]) -> Shadows:
        job = Job(self._options)

        def locked() -> None:
            with self._lock:
                work(job)

        job.run(locked)
        self._inputs += job.inputs
        return self
