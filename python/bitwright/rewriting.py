"""Choosing among the rewrites, and writing your own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from . import _arguments, _core
from ._job import Job
from .errors import InputError

_NONE = -1


class Value:
    """A tensor, as a rewrite sees it. It lasts for one call."""

    def __init__(self, site: _core.Site, id: int, *, is_new: bool = False) -> None:
        self._site, self._id, self._is_new = site, id, is_new

    def _facts(self) -> tuple[str, list[int | None] | None, int, int]:
        if self._is_new:
            raise InputError("a value that a rewrite is adding is not in the graph yet; only pass it on or return it")
        return self._site.value(self._id)

    @property
    def name(self) -> str:
        return self._facts()[0]

    @property
    def shape(self) -> list[int | None] | None:
        """None for an extent that is not fixed, and for the whole where the rank is unknown."""
        return self._facts()[1]

    @property
    def producer(self) -> Node | None:
        """None for an input or a constant."""
        id = self._facts()[2]
        return None if id == _NONE else Node(self._site, id)

    @property
    def readers(self) -> int:
        """How many inputs of nodes, and outputs of graphs, it is."""
        return self._facts()[3]

    @property
    def constant(self) -> Any:
        """Its array, or None if it is computed."""
        from ._arrays import unpack

        self._facts()
        packed = self._site.constant(self._id)
        return None if packed is None else unpack(packed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and (self._site, self._id) == (other._site, other._id)

    def __hash__(self) -> int:
        return self._id


class Node:
    """A node, as a rewrite sees it. An input that is left out is None. It lasts for one call."""

    def __init__(self, site: _core.Site, id: int) -> None:
        from ._arrays import unpack

        self._site = site
        self.op, self.name, inputs, outputs, attributes = site.node(id)
        self.inputs = [None if value == _NONE else Value(site, value) for value in inputs]
        self.outputs = [None if value == _NONE else Value(site, value) for value in outputs]
        self.attributes = {key: unpack(each) if isinstance(each, tuple) else each for key, each in attributes.items()}

    def add(self, op: str, *inputs: Any, **attributes: Any) -> Value:
        """Describes a new standard node with one output, and returns that. An array as input becomes a constant.

        Nothing is added unless the rewrite returns a value. The first new node takes the name of the one that matched.
        """
        operands = [self._operand(f"input {slot} of {op}", value) for slot, value in enumerate(inputs)]
        plain = {key: _attribute(f"the attribute '{key}'", value) for key, value in attributes.items()}
        return Value(self._site, self._site.add(_arguments.text("op", op), operands, plain), is_new=True)

    def _operand(self, place: str, value: object) -> int:
        from ._arrays import pack

        if isinstance(value, Value):
            return _id_in(self._site, value)
        return _NONE if value is None else self._site.add_constant(pack(place, value, copy=False))


def _id_in(site: _core.Site, value: Value) -> int:
    if value._site is not site:
        raise InputError("this value belongs to another call of the rewrite; keep none")
    return value._id


def _attribute(place: str, value: Any) -> object:
    import numpy as np

    from ._arrays import pack

    if isinstance(value, np.ndarray):
        return pack(place, value, copy=False)
    plain = np.asarray(value)
    if plain.ndim > 1 or plain.dtype.kind not in "biufU":
        _arguments.refuse_type(place, value, "a number, a string, a list of those, or an array")
    return (plain.astype(int) if plain.dtype.kind == "b" or plain.size == 0 else plain).tolist()


@dataclass(frozen=True)
class Rewrite:
    """A rewrite of your own, which runs among the built-in ones.

    `function` gets each `Node` of the types `ops`. It returns None to pass, a string that says why it declines, or the
    `Value` that replaces the node's first output: one of the graph's, or what `Node.add` gave. `before` and `after`
    name other rewrites, or "*" for all.
    """

    name: str
    ops: Sequence[str]
    function: Callable[[Node], Value | str | None]
    description: str = ""
    before: Sequence[str] = ()
    after: Sequence[str] = ()

    def _call(self, site: _core.Site, id: int) -> int | str | None:
        node = Node(site, id)
        answer = self.function(node)
        if answer is not None and not isinstance(answer, Value | str):
            _arguments.refuse_type(f"what the rewrite '{self.name}' returned", answer, "None, a string or a Value")
        if answer in node.outputs and answer is not None:
            raise InputError(f"the rewrite '{self.name}' returned the output of '{node.name}' itself; return None")
        return _id_in(site, answer) if isinstance(answer, Value) else answer


Rewrites: TypeAlias = Rewrite | Sequence[Rewrite]


def _add_custom(rewrite: object, job: Job) -> None:
    if not isinstance(rewrite, Rewrite) or not callable(rewrite.function):
        _arguments.refuse_type("an item of rewrites", rewrite, "a bitwright.Rewrite with a function")
    function = partial(job.on_caller, rewrite._call)
    job.kept.append(function)
    job.settings.add_rewrite(
        _arguments.text("name", rewrite.name),
        _arguments.text("description", rewrite.description),
        _arguments.names("ops", rewrite.ops or ()),
        _arguments.names("before", rewrite.before or ()),
        _arguments.names("after", rewrite.after or ()),
        function,
    )


def add_rewrites(job: Job, rewrites: object) -> None:
    for rewrite in [] if rewrites is None else rewrites if isinstance(rewrites, list | tuple) else [rewrites]:
        _add_custom(rewrite, job)
