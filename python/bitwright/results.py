"""What the jobs return. Fields are those of the command line's JSON, and None where they do not apply."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from . import _arguments, _core
from ._arguments import PathLike
from ._job import Job
from ._messages import in_python_terms
from ._saving import Saveable
from .groups import QuantizerGroup
from .mapping import Mapping
from .model import Model, Port
from .page import Report
from .plans import Layer, Plan

if TYPE_CHECKING:
    from .comparisons import CompareResult, Diagnosis


@dataclass(frozen=True)
class _Printable:
    _text: str = field(repr=False, compare=False)
    _json: str = field(repr=False, compare=False)

    def to_json(self) -> str:
        """What the command line's `--json` writes."""
        return self._json

    def __str__(self) -> str:
        return self._text.rstrip()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


@dataclass(frozen=True)
class _Document(_Printable, Saveable):
    def save(self, path: PathLike) -> None:
        """Writes `to_json()`."""
        self._write(path, self._json.encode(), "json")


def _fields(report: _core.Report) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(report.json)
    del fields["version"]
    return fields


@dataclass(frozen=True)
class OutputQuality:
    """How close one float output is to the float model's."""

    name: str
    sqnr_db: float
    cosine: float


@dataclass(frozen=True)
class MetricValue:
    """One metric of one output. `low` and `high` bound it with 95% confidence, and the default keeps to its `floor`."""

    output: str
    task: str
    metric: str
    value: float
    low: float | None
    high: float | None
    float_value: float | None
    floor: float | None


@dataclass(frozen=True)
class OutputTask:
    """What an output is taken for, the tensors that are judged for it, and the input that it `feeds` as a state."""

    output: str
    task: str
    stand_ins: list[str]
    feeds: str | None


@dataclass(frozen=True)
class Generation:
    """What the float language model and the other one wrote, from one prompt or recording."""

    prompt: str
    float_text: str
    text: str


@dataclass(frozen=True)
class Fallback:
    """A node that the execution provider left to the CPU."""

    name: str
    op: str


@dataclass(frozen=True)
class Arena:
    """The memory that a TFLite file's activations take. Its live tensors peak while `node` runs."""

    bytes: int
    measured: bool
    peak_bytes: int
    node: str
    op: str


@dataclass(frozen=True)
class Verdict(_Document):
    """What quantizing cost and gained, on the real runtime. `sqnr_db` is the worst output's, and stops at 300."""

    sqnr_db: float | None
    cosine: float | None
    agreement: float | None
    accuracy: float | None
    float_accuracy: float | None
    speedup: float | None
    ms: float | None
    float_ms: float | None
    prefill_speedup: float | None
    size_ratio: float
    bytes: int
    float_bytes: int
    memory_mb: float | None
    float_memory_mb: float | None
    outputs: list[OutputQuality]
    tasks: list[OutputTask]
    metrics: list[MetricValue]
    generations: list[Generation]
    samples: int
    held_out: bool | None
    state_kept: bool
    loaded: bool
    runtime: str
    provider: str
    cpu: str
    simulated: bool
    emulated: bool
    backend: str
    machine: str
    fallbacks: list[Fallback] | None
    cycles: float | None
    arena: Arena | None

    @staticmethod
    def _of(report: _core.Report) -> Verdict:
        fields = _fields(report)["verdict"]
        fields["outputs"] = [OutputQuality(**output) for output in fields["outputs"]]
        fields["tasks"] = [OutputTask(**task) for task in fields["tasks"]]
        fields["metrics"] = [MetricValue(**metric) for metric in fields["metrics"]]
        fields["generations"] = [Generation(**generation) for generation in fields["generations"]]
        fields["fallbacks"] = fields["fallbacks"] and [Fallback(**node) for node in fields["fallbacks"]]
        fields["arena"] = fields["arena"] and Arena(**fields["arena"])
        return Verdict(report.text, report.json, **fields)


@dataclass(frozen=True)
class Trial:
    """One mix that a search tried: how many `layers` have each precision, and which most do.

    `outcome` is "chosen", or why not.
    """

    precision: str
    outcome: str
    sqnr_db: float | None
    speedup: float | None
    size_ratio: float | None
    layers: dict[str, int] = field(default_factory=dict, hash=False)
    kl: float | None = None


@dataclass(frozen=True)
class Step:
    """One way of winning accuracy back that was tried, and what it gained on held-out samples if that was measured."""

    step: str
    kept: bool
    gain_db: float | None
    layers: int


@dataclass(frozen=True)
class Violation:
    """A node that breaks one of its target's rules."""

    name: str
    op: str
    rule: str


@dataclass(frozen=True)
class SurvivingPair:
    """A Q and its DQ that the runtime did not fuse into a kernel. `producer` is None for an input."""

    tensor: str
    producer: str | None
    consumers: list[str]


def _findings(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {
        "violations": [Violation(**violation) for violation in fields["violations"]],
        "surviving_pairs": [SurvivingPair(**pair) for pair in fields["surviving_pairs"]],
        "warnings": [in_python_terms(warning) for warning in fields["warnings"]],
    }


@dataclass(frozen=True, repr=False)
class QuantizeResult(_Printable):
    """A quantized model, its verdict, and what became of each layer."""

    model: Model
    precision: str | None
    target: str
    verdict: Verdict
    layers: list[Layer]
    operators: list[Layer]
    trials: list[Trial]
    steps: list[Step]
    warnings: list[str]
    violations: list[Violation]
    surviving_pairs: list[SurvivingPair]
    rewrites: dict[str, int]
    plan: Plan
    explanation: CompareResult | None = None
    report: Report | None = None
    config: Mapping = field(default_factory=Mapping)
    _folder: _core.Folder | None = field(default=None, repr=False, compare=False)

    def save(self, path: PathLike, *, external_data: bool = False) -> None:
        """Writes the quantized model, as `Model.save` does. One that came as a folder is written as one."""
        if self._folder is None:
            return self.model.save(path, external_data=external_data)
        job, save = Job(), self._folder.save
        arguments = _arguments.path("path", path), self.model._inputs, _arguments.flag("external_data", external_data)
        return job.run(lambda: save(job.monitor, *arguments))

    @property
    def diagnosis(self) -> Diagnosis | None:
        """Causes, remedies and the cure, if a report was asked for."""
        return self.explanation.diagnosis if self.explanation else None

    def _repr_html_(self) -> str | None:
        return self.report._repr_html_() if self.report else None

    def __repr__(self) -> str:
        return f"<QuantizeResult\n{self}>"

    @staticmethod
    def _of(native: tuple[_core.Model, _core.Report, _core.Report, _core.Plan]) -> QuantizeResult:
        return QuantizeResult(**_quantize_fields(native))


def _quantize_fields(native: tuple[_core.Model, _core.Report, _core.Report, _core.Plan]) -> dict[str, Any]:
    model, report, verdict, plan = native
    fields = _findings(_fields(report))
    del fields["diagnosis"]
    fields |= {key: [Layer(**node) for node in fields[key]] for key in ("layers", "operators")}
    return fields | {
        "_text": report.text,
        "_json": report.json,
        "model": Model(model),
        "plan": Plan(plan),
        "verdict": Verdict._of(verdict),
        "trials": [Trial(**trial) for trial in fields["trials"]],
        "steps": [Step(**step) for step in fields["steps"]],
        "config": Mapping._of(fields["config"]),
    }


@dataclass(frozen=True)
class RewriteEvent:
    """A change at a node, or a refusal: then `remark` is the reason."""

    rewrite: str
    name: str
    op: str | None
    remark: str | None


@dataclass(frozen=True, repr=False)
class OptimizeResult(_Printable):
    """A rewritten model. `rewrites` counts the `changes` by name, and `verdict` is None without samples."""

    model: Model
    target: str
    nodes_before: int
    nodes: int
    rewrites: dict[str, int]
    changes: list[RewriteEvent]
    declined: list[RewriteEvent]
    stopped: bool
    verdict: Verdict | None
    warnings: list[str]

    def save(self, path: PathLike, *, external_data: bool = False) -> None:
        """Writes the rewritten model, as `Model.save` does."""
        self.model.save(path, external_data=external_data)

    def __repr__(self) -> str:
        return f"<OptimizeResult\n{self}>"

    @staticmethod
    def _of(native: tuple[_core.Model, _core.Report, _core.Report | None]) -> OptimizeResult:
        model, report, verdict = native
        fields = _fields(report)
        for key in ("changes", "declined"):
            for event in fields[key]:
                event["remark"] = event["remark"] and in_python_terms(event["remark"])
            fields[key] = [RewriteEvent(**event) for event in fields[key]]
        fields["verdict"] = verdict and Verdict._of(verdict)
        fields["warnings"] = [in_python_terms(warning) for warning in fields["warnings"]]
        return OptimizeResult(report.text, report.json, Model(model), **fields)


@dataclass(frozen=True)
class RewriteInfo:
    """One rewrite, and how it is scheduled."""

    name: str
    description: str
    enabled: bool
    groups: list[str]
    before: list[str]
    after: list[str]
    excludes: list[str]
    records_only: bool


@dataclass(frozen=True)
class BackendInfo:
    """A runtime that results can be judged on. It has no `version` if it is not installed."""

    name: str
    use: str
    version: str | None
    providers: list[str]
    install: str


def backend_infos(report: _core.Report) -> list[BackendInfo]:
    return [BackendInfo(**backend) for backend in _fields(report)["backends"]]


def rewrite_infos(report: _core.Report) -> list[RewriteInfo]:
    return [RewriteInfo(**rewrite) for rewrite in _fields(report)["rewrites"]]


@dataclass(frozen=True)
class CheckResult(_Document):
    """Whether a quantized model keeps a target's rules."""

    target: str
    passed: bool
    violations: list[Violation]
    surviving_pairs: list[SurvivingPair]
    warnings: list[str]

    @staticmethod
    def _of(report: _core.Report) -> CheckResult:
        return CheckResult(report.text, report.json, **_findings(_fields(report)))


@dataclass(frozen=True)
class InspectedNode:
    """The `paths` by which rules name a node, and the `precisions` that it can have; or a `note` on why it has none."""

    name: str
    op: str
    paths: list[str]
    parameters: int
    precisions: list[str]
    note: str | None
    quantized: str | None


@dataclass(frozen=True, repr=False)
class Inspection(_Document):
    """What a model is, and what a target can make of it. `operators` counts nodes by type."""

    target: str
    bytes: int
    ir_version: int
    opsets: dict[str, int]
    inputs: list[Port]
    outputs: list[Port]
    parameters: int
    operators: dict[str, int]
    nodes: list[InspectedNode]
    groups: list[QuantizerGroup] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Inspection of {len(self.nodes)} nodes and {self.parameters} parameters, for {self.target!r}>"

    @staticmethod
    def _of(report: _core.Report) -> Inspection:
        fields = _fields(report)
        fields |= {key: [Port(**port) for port in fields[key]] for key in ("inputs", "outputs")}
        fields["nodes"] = [InspectedNode(**node) for node in fields["nodes"]]
        fields["groups"] = [QuantizerGroup._of(group) for group in fields["groups"]]
        return Inspection(report.text, report.json, **fields)
