"""What `tune` returns. But for `timed_on`, fields are those of the command line's JSON."""

from __future__ import annotations

import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import _core
from ._arguments import PathLike
from ._messages import in_python_terms
from .groups import QuantizerGroup
from .mapping import Mapping
from .model import Model
from .plans import Plan
from .results import QuantizeResult, _quantize_fields


@dataclass(frozen=True)
class Reading:
    """One goal at the final check: its `bound`, the `value` found, and that value's 95% interval."""

    goal: str
    output: str | None
    bound: float
    value: float
    low: float | None
    high: float | None
    sure: bool


@dataclass(frozen=True)
class FrontierPoint:
    """A model that no other of the search beats in both score and cost. The cost is a share of the float model's."""

    score: float
    cost: float
    meets_goal: bool
    chosen: bool
    sqnr_db: float | None
    speedup: float | None
    size_ratio: float
    layers: dict[str, int]
    config: Mapping = field(repr=False)
    plan: Plan = field(repr=False)
    _lower: Callable[[Plan], Model] = field(repr=False, compare=False)

    def model(self) -> Model:
        """The very model that was measured."""
        return self._lower(self.plan)

    def save(self, path: PathLike, *, external_data: bool = False) -> None:
        """Writes that model."""
        self.model().save(path, external_data=external_data)


@dataclass(frozen=True)
class GroupEntry:
    """A candidate for the group at that position, with the score that it gave and the bit-ops over the baseline's."""

    group: int
    candidate: str
    score: float
    bitops: float


@dataclass(frozen=True)
class ConvertTrial:
    """What is left when the converts may cost `share` of what they did."""

    share: float
    convert_cost: float
    bitops: float
    score: float
    config: Mapping = field(repr=False)


@dataclass(frozen=True)
class GroupSearch:
    """The three phases of a search by group. `candidates` and `chosen` have an entry for each group."""

    groups: list[QuantizerGroup]
    candidates: list[list[str]]
    baseline: str | None
    chosen: list[str]
    sensitivity: list[GroupEntry]
    pareto: list[GroupEntry]
    converts: list[ConvertTrial]

    @staticmethod
    def _of(fields: dict[str, Any]) -> GroupSearch:
        fields |= {key: [GroupEntry(**entry) for entry in fields[key]] for key in ("sensitivity", "pareto")}
        fields["groups"] = [QuantizerGroup._of(group) for group in fields["groups"]]
        fields["converts"] = [ConvertTrial(**_with_config(trial)) for trial in fields["converts"]]
        return GroupSearch(**fields)


def _with_config(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"config": Mapping._of(fields["config"])}


@dataclass(frozen=True, repr=False, kw_only=True)
class TuneResult(QuantizeResult):
    """The best model of a search. Its verdict is on the samples of the final check.

    timed_on: the name of the one machine that measured speeds, which is the caller's; None if none were measured.
    """

    goal_met: bool
    goals: list[Reading]
    shortfalls: list[str]
    minimize: str
    search: str
    stopped_by: str | None
    resumed: int
    frontier: list[FrontierPoint]
    frontier_cost: str
    by_group: GroupSearch | None
    timed_on: str | None

    def __repr__(self) -> str:
        return f"<TuneResult\n{self}>"


def tune_result(
    native: tuple[_core.Model, _core.Report, _core.Report, _core.Plan],
    plans: list[_core.Plan] | None,
    lower: Callable[[Plan], Model],
) -> TuneResult:
    fields = _quantize_fields(native)
    fields["goals"] = [Reading(**reading) for reading in fields["goals"]]
    fields["shortfalls"] = [in_python_terms(shortfall) for shortfall in fields["shortfalls"]]
    fields["frontier"] = [
        FrontierPoint(**_with_config(point), plan=Plan(plan), _lower=lower)
        for point, plan in zip(fields["frontier"], plans or [native[3]] * len(fields["frontier"]), strict=True)
    ]
    fields["by_group"] = fields["by_group"] and GroupSearch._of(fields["by_group"])
    return TuneResult(**fields, timed_on=None if fields["verdict"].speedup is None else socket.gethostname())
