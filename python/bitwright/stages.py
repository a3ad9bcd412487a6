"""The stages beneath `quantize`: load, calibrate, plan, lower, verify."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _arguments, _core
from ._job import Job
from ._recipe import native_recipe
from ._samples import Data, SampleSource
from .exchange import Encodings
from .mapping import MappingLike, TargetLike, native_mapping, native_target
from .model import Model, ModelLike, native_model
from .options import PathLike, PlanOptions, RunOptions, SampleOptions
from .plans import Plan
from .results import Verdict
from .statistics import StatisticsLike, native_statistics

if TYPE_CHECKING:
    from typing_extensions import Unpack


def simplify(model: ModelLike, **options: Unpack[RunOptions]) -> Model:
    """The exact rewrites that every job starts with, whatever its target."""
    _arguments.check_keywords(simplify, options, RunOptions)
    job = Job(options)
    return job.run(lambda: Model(_core.simplify(native_model(model, job), job.context())))


def plan(
    model: ModelLike,
    mapping: MappingLike | None = None,
    target: TargetLike | None = None,
    stats: StatisticsLike | None = None,
    *,
    precision: str | None = None,
    calibrator: str | None = None,
    format: str | None = None,
    encodings: Encodings | PathLike | None = None,
    **options: Unpack[PlanOptions],
) -> Plan:
    """Decides how each node is quantized, by fixed rules: nothing is run or timed.

    `precision` and `calibrator` override the mapping's global rule. If nothing names a precision, it is "w8a8" with
    `stats` and "w8" without.
    """
    _arguments.check_keywords(plan, options, PlanOptions)
    job = Job(options, mapping, target, stats, encodings)
    recipe = native_recipe(
        native_mapping("mapping", mapping), target, precision, calibrator, format, encodings, options, job
    )

    def work() -> Plan:
        statistics = None if stats is None else native_statistics("stats", stats)
        return Plan(_core.plan(native_model(model, job), statistics, recipe, job.context()))

    return job.run(work)


def lower(model: ModelLike, plan: Plan | PathLike, **options: Unpack[RunOptions]) -> Model:
    """Writes a plan into the float model that it was made for, and returns standard ONNX."""
    _arguments.check_keywords(lower, options, RunOptions)
    job = Job(options, plan)
    if not isinstance(plan, Plan) and not _arguments.is_path(plan):
        _arguments.refuse_type("plan", plan, "what bitwright.plan() returns, or the path of a plan file")
    native = (plan if isinstance(plan, Plan) else Plan.load(plan))._native
    return job.run(lambda: Model(_core.lower(native_model(model, job), native, job.context())))


def verify(
    model: ModelLike,
    quantized: ModelLike,
    data: Data | None = None,
    *,
    target: TargetLike | None = None,
    **options: Unpack[SampleOptions],
) -> Verdict:
    """Checks, loads, runs and times `quantized` against the float `model`. Without `data`, it is only loaded.

    A `target` that is not this machine is simulated, and not timed.
    """
    _arguments.check_keywords(verify, options, SampleOptions)
    job = Job(options, target)
    samples = None if data is None else SampleSource("data", data, options)

    def work() -> Verdict:
        context = job.context()
        source, result = native_model(model, job), native_model(quantized, job, "quantized")
        opened = samples.open(source, job) if samples else None
        return Verdict._of(_core.verify(source, result, opened, native_target(target), context))

    return job.run(work)
