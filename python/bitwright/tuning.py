"""Finding the cheapest mix of precisions that meets an accuracy goal."""

from __future__ import annotations

import numbers
import os
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _arguments, _core
from ._arguments import PathLike
from ._job import Job
from ._language import completed, in_its_folder, text_for
from ._options import keywords_of, takes_options_of
from ._recipe import set_recipe
from ._samples import Data, SampleSource
from .errors import InputError
from .mapping import TargetLike
from .model import Model, ModelLike, Shapes, native_model, with_shapes
from .multi_mapping import MultiMappingLike, native_multi_mapping
from .plans import Plan
from .rewriting import Rewrites
from .stages import lower
from .tuned import TuneResult, tune_result

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _keywords

Metric: TypeAlias = Callable[[str], float]


@takes_options_of("tune")
def tune(
    model: ModelLike,
    data: Data,
    *,
    metric: Metric | None = None,
    final_metric: Metric | None = None,
    eval_data: Data | None = None,
    target: TargetLike | None = None,
    config: MultiMappingLike | None = None,
    sensitivity_metric: Metric | None = None,
    checkpoint: PathLike | None = None,
    steps: Mapping[str, bool] | None = None,
    fix_shape: Shapes | None = None,
    rewrites: Rewrites | None = None,
    report: PathLike | bool = False,
    engine: str | None = None,
    address: str | None = None,
    **options: Unpack[_keywords.TuneKeywords],
) -> TuneResult:
    """Finds the fastest model that meets the goals. One that is missed is no error: look at `.goal_met`.

    metric: gets the path of a model, and returns a score for which higher is better.
    final_metric: the same on other data, for the final check.
    eval_data: samples for the final check; by default a fifth of `data`, which the search then does not see.
    config: rules, in which a list gives a layer's candidates and a single config pins it.
    sensitivity_metric: the same for each group alone, in a search by group.
    checkpoint: a file that keeps the measurements, and that a later call resumes from unless `clean_start`.
    engine, address: as for `calibrate`. Ray also runs the sensitivity trials; speed is measured here only.

    A dict for `min_sqnr` or `min_cosine` goes by output, and "" stands for the others. `goal` is a dict such as
    {"kl": 0.01, "boxes:recall": 0.98}. A time limit waits for a metric that is running. The other parameters are
    those of `quantize`.
    """
    job = Job(options, config, target, of=tune)
    set_recipe(job, target, rewrites, steps)
    failures: list[BaseException] = []
    metrics = {"metric": metric, "final_metric": final_metric, "sensitivity_metric": sensitivity_metric}
    for role, function in metrics.items():
        if function is not None:
            _set_metric(role, function, job, failures)
    if config is not None:
        job.settings.set_multi_mapping(native_multi_mapping("config", config))
    if kept := _arguments.output("checkpoint", checkpoint, "json", model, *job.inputs):
        job.settings.set("checkpoint", os.fsencode(kept))
        job.reads(kept)
    page = None if isinstance(report, bool) else _arguments.output("report", report, "html", model, *job.inputs)
    searched = SampleSource("data", data)
    checked = None if eval_data is None or eval_data is data else SampleSource("eval_data", eval_data)
    running: Any = {key: value for key, value in options.items() if key in keywords_of("lower")}
    job.use_engine(engine, address)

    def work() -> TuneResult:
        context = job.context()
        source = with_shapes(native_model(model, job), fix_shape)
        if text := text_for(job, "model", searched, checked, fix_shape=fix_shape):
            parts, folder, explained = job.folders["model"].tune(text, job.settings, bool(report), context)
            return completed(tune_result(parts, None, _refuse_lowering), folder, explained)
        samples = searched.open(source, job), checked.open(source, job) if checked else None
        parts, plans, explained = _core.tune(source, *samples, job.settings, bool(report), context)

        def lower_point(plan: Plan) -> Model:
            return lower(Model(source), plan, **running)

        return completed(tune_result(parts, plans, lower_point), in_its_folder(job, parts[0]), explained)

    try:
        result = job.run(work)
    except InputError as error:
        if failures:
            raise error from failures[0]
        raise
    if page and result.report:
        result.report.save(page)
    return result


def _refuse_lowering(plan: Plan) -> Model:
    raise InputError("a language model has no plan; give the point's `config` to quantize()")


def _set_metric(role: str, function: object, job: Job, failures: list[BaseException]) -> None:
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
    job.settings.set_metric(role, on_caller, _arguments.text(role, name))
