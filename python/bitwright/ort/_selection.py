"""The lists of operators and nodes, as rules."""

from typing import Any

from .. import _arguments
from .._messages import logger
from ..model import Model
from ..plans import Plan
from ._settings import Settings

_MOST_NAMED = 5


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


class Selection:
    """As in ONNX Runtime, a node must pass each list that is not empty, and a name means that one node."""

    def __init__(self, op_types: object, included: object, excluded: object) -> None:
        lists = {"op_types_to_quantize": op_types, "nodes_to_quantize": included, "nodes_to_exclude": excluded}
        self._op_types, self._included, self._excluded = (
            set() if names is None else set(_arguments.texts(option, names)) for option, names in lists.items()
        )

    def apply(self, model: Model, settings: Settings) -> dict[str, Any]:
        """Returns the config. What is asked for by name runs as integers wherever it is."""
        nodes = model._native.nodes()
        present = {name for name, _, _ in nodes}
        for option, listed in {"nodes_to_quantize": self._included, "nodes_to_exclude": self._excluded}.items():
            if absent := sorted(listed - present):
                logger.warning("%s has names that no node has: %s", option, _some(list(map(repr, absent))))
        if not settings.is_static and "MatMul" in self._op_types:
            self._op_types.add("Gemm")  # ONNX Runtime first makes a MatMul of each Gemm.
        settings.set_operators(settings.target["operators"] if self._included else self._op_types, anywhere=True)

        config = settings.config
        return {
            "global": None if self._op_types or self._included else config,
            "op_types": {op: config for _, op, _ in nodes if op in self._op_types and not self._included},
            # Each node has a rule, so that a layer is decided by its own name and not by one that is folded into it.
            "names": {
                name: config if self._selects(name, op) else None
                for name, op, _ in nodes
                if self._included or self._excluded
            },
            "tensors": settings.tensors,
        }

    def report(self, plan: Plan) -> None:
        """Warns of what was asked for by name or type, and stays in float."""
        left = [
            f"{layer.name!r} ({layer.reason})"
            for layer in plan.layers
            if layer.precision == "float" and self._selects(layer.name, layer.op)
        ]
        if left:
            log = logger.warning if self._op_types or self._included else logger.info
            log("these nodes stay in float: %s", _some(left))
        if all(layer.precision == "float" for layer in plan.layers):
            logger.warning("nothing was quantized; bitwright.inspect() shows what can be")

    def _selects(self, name: str, op: str) -> bool:
        listed = (not self._op_types or op in self._op_types) and (not self._included or name in self._included)
        return listed and name not in self._excluded
