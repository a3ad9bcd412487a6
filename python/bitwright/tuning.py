"""Finding the cheapest mix of precisions that meets an accuracy goal."""

from __future__ import annotations

import numbers
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _arguments, _core
from ._job import Job
from ._recipe import native_recipe, set_refining
from ._samples import Data, SampleSource
from .comparisons import CompareResult
from .errors import InputError
from .mapping import TargetLike, native_mapping
from .model import Model, ModelLike, Shapes, native_model, with_shapes
from .multi_mapping import MultiMappingLike, native_multi_mapping
from .options import JobOptions, PathLike, RunOptions
from .page import Report
from .plans import Plan
from .stages import lower
from .tuned import TuneResult, tune_result

if TYPE_CHECKING:
    from typing_extensions import Unpack

Metric: TypeAlias = Callable[[str], float]
Bounds: TypeAlias = float | Mapping[str, float]

_POINTS_TO_SHOW = 6


def tune(
    model: ModelLike,
    data: Data,
    *,
    min_sqnr: Bounds | None = None,
    min_cosine: Bounds | None = None,
    min_agreement: float | None = None,
    max_drop: float | None = None,
    min_score: float | None = None,
    metric: Metric | None = None,
    final_metric: Metric | None = None,
    minimize: str | None = None,
    min_speedup: float | None = None,
    max_size: int | str | None = None,
    eval_data: Data | None = None,
    target: TargetLike | None = None,
    config: MultiMappingLike | None = None,
    candidates: Sequence[str] | None = None,
    search: str = "quick",
    sensitivity_metric: Metric | None = None,
    all_candidates: bool = False,
    converts: float | None = None,
    count_converts: bool = False,
    time_limit: float | None = None,
    max_trials: int | None = None,
    checkpoint: PathLike | None = None,
    clean_start: bool = False,
    points: int | None = None,
    calibrator: str | None = None,
    format: str | None = None,
    effort: str = "normal",
    steps: Mapping[str, bool] | None = None,
    memory_budget: int | None = None,
    fix_shape: Shapes | None = None,
    report: PathLike | bool = False,
    engine: str | None = None,
    address: str | None = None,
    **options: Unpack[JobOptions],
) -> TuneResult:
    """Finds the fastest model that meets the goals. One that is missed is no error: look at `.goal_met`.

    min_sqnr, min_cosine: for each float output; or a dict by output, in which "" stands for the others.
    min_agreement: the share of rows with the float model's top-1.
    max_drop: the top-1 accuracy that may be lost, as in 0.005; or, with `metric`, its score.
    min_score: of `metric`.
    metric: gets the path of a model, and returns a score for which higher is better.
    final_metric: the same on other data, for the final check.
    minimize: "latency", "size" or "bitops"; by default latency, where this machine can time the target.
    min_speedup, max_size: limits beside the goals. A size is in bytes, or as in "12MB".
    eval_data: samples for the final check; by default a fifth of `data`, which the search then does not see.
    config: rules, in which a list gives a layer's candidates and a single config pins it.
    candidates: for the layers that no rule selects: precisions, or widths such as "A16W8".
    search: "quick"; or by quantizer group: "binary", "brute-force", "interpolation" or "reverse".
    sensitivity_metric, all_candidates, converts, count_converts: for a search by group.
    time_limit, max_trials: end the search early, with the best model so far. A metric that is running is waited for.
    checkpoint: a file that keeps the measurements, and that a later call resumes from unless `clean_start`.
    points: about how many models to measure for the frontier; by default 2, or 6 for a report.
    engine, address: as for `calibrate`. Ray also runs the sensitivity trials; speed is measured here only.

    The other keywords are those of `quantize`.
    """
    _arguments.check_keywords(tune, options, JobOptions)
    job = Job(options, config, target)
    tuning = _core.Tuning()
    recipe = native_recipe(native_mapping("config", None), target, None, calibrator, format, None, options, job)
    set_refining(recipe, effort, steps, memory_budget)
    tuning.recipe = recipe
    goals = {"min_sqnr": min_sqnr, "min_cosine": min_cosine, "min_agreement": min_agreement, "max_drop": max_drop}
    for kind, bounds in (goals | {"min_score": min_score}).items():
        for output, bound in (bounds if isinstance(bounds, Mapping) else {"": bounds}).items():
            if bound is not None:
                tuning.add_goal(kind, _arguments.number(kind, bound), _arguments.text(f"a key of {kind}", output))
    failures: list[BaseException] = []
    metrics = {"metric": metric, "final_metric": final_metric, "sensitivity_metric": sensitivity_metric}
    for role, function in metrics.items():
        if function is not None:
            _set_metric(tuning, role, function, job, failures)
    if config is not None:
        tuning.mapping = native_multi_mapping("config", config)
    if minimize is not None:
        tuning.set_minimize(_arguments.text("minimize", minimize))
    if max_size is not None:
        size = max_size if isinstance(max_size, str) else str(_arguments.number("max_size", max_size))
        tuning.set_max_size(_arguments.text("max_size", size))
    if checkpoint is not None:
        tuning.checkpoint = _arguments.output("checkpoint", checkpoint, "json", model, *job.inputs) or Path()
        job.reads(checkpoint)
    for name, value in {"min_speedup": min_speedup, "converts": converts, "time_limit": time_limit}.items():
        if value is not None:
            setattr(tuning, name, _arguments.number(name, value))
    flags = {"all_candidates": all_candidates, "count_converts": count_converts, "clean_start": clean_start}
    for name, flag in flags.items():
        setattr(tuning, name, _arguments.flag(name, flag))
    if max_trials is not None:
        tuning.max_trials = _arguments.integer("max_trials", max_trials, 1, 2**30)
    page = None if isinstance(report, bool) else _arguments.output("report", report, "html", model, *job.inputs)
    if points is not None or report:
        tuning.points = _arguments.integer("points", _POINTS_TO_SHOW if points is None else points, 1, 100)
    tuning.candidates = [] if candidates is None else _arguments.texts("candidates", candidates)
    tuning.set_search(_arguments.text("search", search))
    tuning.keep_plans = True
    searched = SampleSource("data", data, options)
    checked = None if eval_data is None or eval_data is data else SampleSource("eval_data", eval_data, options)
    running: Any = {key: value for key, value in options.items() if key in RunOptions.__optional_keys__}
    job.use_engine(engine, address)

    def work() -> TuneResult:
        context = job.context()
        source = with_shapes(native_model(model, job), fix_shape)
        samples = searched.open(source, job), checked.open(source, job) if checked else None
        parts, plans, explained = _core.tune(source, *samples, tuning, bool(report), context)

        def lower_point(plan: Plan) -> Model:
            return lower(Model(source), plan, **running)

        result = tune_result(parts, plans, lower_point)
        if not explained:
            return result
        return replace(result, explanation=CompareResult._of(explained[0]), report=Report(explained[1]))

    try:
        result = job.run(work)
    except InputError as error:
        if failures:
            raise error from failures[0]
        raise
    if page and result.report:
        result.report.save(page)
    return result


def _set_metric(tuning: _core.Tuning, role: str, function: object, job: Job, failures: list[BaseException]) -> None:
    if not callable(function):
        _arguments.refuse_type(role, function, "a function of a model's path")

    def score_or_complaint(path: Path) -> float | str:
        try:
            score: Any = function(str(path))
            # A tensor or an array of one number is as good as a number.
            score = score.item() if hasattr(score, "item") else score
        except (Exception, SystemExit) as failure:
            failures.append(failure)
            return _arguments.text("message", f"it raised {failure!r}")
        return float(score) if isinstance(score, numbers.Real) else f"it gave a {type(score).__name__}, and no number"

    def on_caller(path: Path) -> float | str:
        return job.on_caller(score_or_complaint, path)

    job.kept.append(on_caller)
    name = getattr(function, "__qualname__", type(function).__qualname__)
    if name.endswith("<lambda>") and isinstance(function, FunctionType):
        code = function.__code__
        plain = [each for each in code.co_consts if not isinstance(each, CodeType | frozenset)]
        name += f" {zlib.crc32(code.co_code + ascii((plain, code.co_names)).encode()):08x}"
    tuning.set_metric(role, on_caller, _arguments.text(role, name))
