"""The stages beneath `quantize`: load, calibrate, plan, lower, verify."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _arguments, _core
from ._arguments import PathLike
from ._job import Job
from ._options import takes_options_of
from ._recipe import set_recipe
from ._samples import Data, SampleSource
from .exchange import Encodings
from .mapping import MappingLike, TargetLike, native_mapping, native_target
from .model import Model, ModelLike, native_model
from .plans import Plan
from .results import Verdict
from .rewriting import Rewrites
from .statistics import StatisticsLike, native_statistics

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _keywords


@takes_options_of("simplify")
def simplify(model: ModelLike, **options: Unpack[_keywords.SimplifyKeywords]) -> Model:
    """The exact rewrites that every job starts with, whatever its target."""
    job = Job(options, of=simplify)
    return job.run(lambda: Model(_core.simplify(native_model(model, job), job.context())))


@takes_options_of("plan")
def plan(
    model: ModelLike,
    mapping: MappingLike | None = None,
    target: TargetLike | None = None,
    stats: StatisticsLike | None = None,
    *,
    encodings: Encodings | PathLike | None = None,
    rewrites: Rewrites | None = None,
    **options: Unpack[_keywords.PlanKeywords],
) -> Plan:
    """Decides how each node is quantized, by fixed rules: nothing is run or timed.

    `precision` and `calibrator` override the mapping's global rule. If nothing names a precision, it is "w8a8" with
    `stats` and "w8" without.
    """
    job = Job(options, mapping, target, stats, encodings, of=plan)
    job.settings.set_mapping(native_mapping("mapping", mapping))
    set_recipe(job, target, rewrites, encodings=encodings)

    def work() -> Plan:
        statistics = None if stats is None else native_statistics("stats", stats)
        return Plan(_core.plan(native_model(model, job), statistics, job.settings, job.context()))

    return job.run(work)


@takes_options_of("lower")
def lower(model: ModelLike, plan: Plan | PathLike, **options: Unpack[_keywords.LowerKeywords]) -> Model:
    """Writes a plan into the float model that it was made for, and returns standard ONNX."""
    job = Job(options, plan, of=lower)
    if not isinstance(plan, Plan) and not _arguments.is_path(plan):
        _arguments.refuse_type("plan", plan, "what bitwright.plan() returns, or the path of a plan file")
    native = (plan if isinstance(plan, Plan) else Plan.load(plan))._native
    return job.run(lambda: Model(_core.lower(native_model(model, job), native, job.context())))


@takes_options_of("verify")
def verify(
    model: ModelLike,
    quantized: ModelLike,
    data: Data | None = None,
    *,
    target: TargetLike | None = None,
    **options: Unpack[_keywords.VerifyKeywords],
) -> Verdict:
    """Checks, loads, runs and times `quantized` against the float `model`. Without `data`, it is only loaded.

    A `target` that is not this machine is simulated, and not timed.
    """
    job = Job(options, target, of=verify)
    samples = None if data is None else SampleSource("data", data)

    def work() -> Verdict:
        context = job.context()
        source, result = native_model(model, job), native_model(quantized, job, "quantized")
        opened = samples.open(source, job) if samples else None
        return Verdict._of(_core.verify(source, result, opened, native_target(target), job.settings, context))

    return job.run(work)
