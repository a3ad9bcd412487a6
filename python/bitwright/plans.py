"""Plans, and what they say of each layer."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from . import _arguments, _core
from ._arguments import PathLike
from ._saving import Saveable


@dataclass(frozen=True)
class Layer:
    """One node, as the float model names it: its precision, why, and whether the runtime really uses integers."""

    name: str
    op: str
    precision: str
    reason: str
    runs_as_integer: bool | None = None


class Plan(Saveable):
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
        self._write(path, self._native.serialize(), "json")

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
