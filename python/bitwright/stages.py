"""The stages beneath `quantize`: load, calibrate, plan, lower, verify."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from . import _arguments, _core
from ._job import Job
from ._samples import Data, SampleSource
from .mapping import MappingLike, TargetLike, native_mapping, native_recipe
from .model import Model, ModelLike, native_model
from .options import PathLike, RunOptions, SampleOptions
from .results import Layer, Verdict
from .statistics import StatisticsLike, native_statistics

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Plan:
    """Every decision about quantizing one model: each node's precision with its reason, and every scale."""

    def __init__(self, native: _core.Plan) -> None:
        if not isinstance(native, _core.Plan):
            _arguments.refuse_type("the argument of Plan()", native, "its path to Plan.load() instead")
        self._native = native

    @staticmethod
    def load(path: PathLike) -> Plan:
        """Reads a plan file."""
        return Plan(_core.Plan.load(_arguments.path("path", path)))

    def save(self, path: PathLike) -> None:
        """Writes a plan file. With the float model, it is all that `lower` needs."""
        _core.write_file(_arguments.path("path", path), self._native.serialize())

    @property
    def layers(self) -> list[Layer]:
        """Nodes with weights, matrix products, unknown operators, and nodes that a rule singles out."""
        kernels = json.loads(self._native.serialize())["kernels"]
        return [Layer(k["name"], k["op"], k["precision"], k["reason"]) for k in kernels if k["is_layer"]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and self._native.serialize() == other._native.serialize()

    def __reduce__(self) -> tuple[Any, ...]:
        return _parse, (self._native.serialize(),)

    def __str__(self) -> str:
        return self._native.text().rstrip()

    def __repr__(self) -> str:
        return f"<{self}>"


def _parse(content: bytes) -> Plan:
    return Plan(_core.Plan.parse(content))


def simplify(model: ModelLike, **options: Unpack[RunOptions]) -> Model:
    """The exact float rewrites that every job starts with: constants, BatchNormalization and bias Adds are folded."""
    _arguments.check_keywords(simplify, options, RunOptions)
    job = Job(options)
    return Model(job.run(lambda: _core.simplify(native_model(model, job), job.context())))


def plan(
    model: ModelLike,
    mapping: MappingLike | None = None,
    target: TargetLike | None = None,
    stats: StatisticsLike | None = None,
    *,
    precision: str | None = None,
    calibrator: str | None = None,
    format: str | None = None,
    **options: Unpack[RunOptions],
) -> Plan:
    """Decides how each node is quantized, by fixed rules: nothing is run or timed.

    `precision` and `calibrator` override the mapping's global rule. If nothing names a precision, it is "w8a8" with
    `stats` and "w8" without.
    """
    _arguments.check_keywords(plan, options, RunOptions)
    job = Job(options)
    recipe = native_recipe(native_mapping("mapping", mapping), target, precision, calibrator, format)

    def work() -> _core.Plan:
        statistics = None if stats is None else native_statistics("stats", stats)
        return _core.plan(native_model(model, job), statistics, recipe, job.context())

    return Plan(job.run(work))


def lower(model: ModelLike, plan: Plan | PathLike, **options: Unpack[RunOptions]) -> Model:
    """Writes a plan into the float model that it was made for, and returns standard ONNX."""
    _arguments.check_keywords(lower, options, RunOptions)
    job = Job(options)
    if not isinstance(plan, Plan) and not _arguments.is_path(plan):
        _arguments.refuse_type("plan", plan, "what bitwright.plan() returns, or the path of a plan file")
    native = (plan if isinstance(plan, Plan) else Plan.load(plan))._native
    return Model(job.run(lambda: _core.lower(native_model(model, job), native, job.context())))


def verify(
    model: ModelLike, quantized: ModelLike, data: Data | None = None, **options: Unpack[SampleOptions]
) -> Verdict:
    """Checks, loads, runs and times `quantized` against the float `model`. Without `data`, it is only loaded."""
    _arguments.check_keywords(verify, options, SampleOptions)
    job = Job(options)
    samples = None if data is None else SampleSource("data", data, options)

    def work() -> _core.Report:
        context = job.context()
        source, result = native_model(model, job), native_model(quantized, job, "quantized")
        return _core.verify(source, result, samples.open(source, job) if samples else None, context)

    return Verdict._of(job.run(work))
