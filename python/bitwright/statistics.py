"""What calibration learns."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from . import _arguments, _core
from ._arguments import PathLike
from ._saving import Saveable


@dataclass(frozen=True)
class TensorStatistics:
    """The finite values of one tensor. `min`, `max` and `mean` are None if there were none."""

    name: str
    min: float | None
    max: float | None
    mean: float | None
    count: int
    non_finite: int


class Statistics(Saveable):
    """Ranges and histograms of a model's activations, from `calibrate`. They serve every calibrator and target."""

    def __init__(self, native: _core.Statistics) -> None:
        if not isinstance(native, _core.Statistics):
            _arguments.refuse_type("the argument of Statistics()", native, "its path to Statistics.load() instead")
        self._native = native

    @staticmethod
    def load(path: PathLike) -> Statistics:
        """Reads a statistics file."""
        return Statistics(_core.Statistics.load(_arguments.path("path", path)))

    def save(self, path: PathLike) -> None:
        """Writes a statistics file, which `--stats` also reads."""
        self._write(path, self._native.serialize(), "json")

    def to_json(self) -> str:
        """The summary that `bitwright calibrate --json` writes."""
        return self._native.report().json

    @property
    def samples(self) -> int:
        """How many samples were observed."""
        return int(self._summary["samples"])

    @property
    def batches(self) -> int:
        """In how many batches they ran."""
        return int(self._summary["batches"])

    @property
    def tensors(self) -> dict[str, TensorStatistics]:
        """By name. A value in a sub-graph is named "owner/branch/value"."""
        return {tensor["name"]: TensorStatistics(**tensor) for tensor in self._summary["tensors"]}

    @cached_property
    def _summary(self) -> Any:
        return json.loads(self.to_json())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Statistics) and self._native.serialize() == other._native.serialize()

    def __reduce__(self) -> tuple[Any, ...]:
        return _parse, (self._native.serialize(),)

    def __repr__(self) -> str:
        return f"<{self._native.report().text.strip()}>"


StatisticsLike: TypeAlias = Statistics | PathLike


def _parse(content: bytes) -> Statistics:
    return Statistics(_core.Statistics.parse(content))


def native_statistics(name: str, statistics: Any) -> _core.Statistics:
    if _arguments.is_path(statistics):
        return _core.Statistics.load(_arguments.path(name, statistics))
    if not isinstance(statistics, Statistics):
        _arguments.refuse_type(name, statistics, "what bitwright.calibrate() returns, or the path of a statistics file")
    return statistics._native
