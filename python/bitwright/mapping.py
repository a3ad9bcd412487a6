"""Rules that give each layer its precision."""

from __future__ import annotations

import collections.abc
import re
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from . import _arguments, _core
from ._arguments import PathLike
from ._saving import Saveable
from .errors import InputError

T = TypeVar("T")

Table: TypeAlias = collections.abc.Mapping[str, Any]
# A precision such as "w8a8"; None for float; or a table such as {"precision": "w8a8", "calibrator": "mse"}.
Config: TypeAlias = str | Table | None


def _parse(name: str, parser: Callable[[str], T], table: Table) -> T:
    try:
        return parser(_arguments.as_json(name, dict(table)))
    except InputError as error:
        # There is no file whose lines could be counted.
        error.args = (re.sub(r"^line \d+(, |: )", "", str(error)),)
        raise


class Mapping(Saveable):
    """Rules per layer: a config file's contents, built in code.

        Mapping().set_global("w8a8").set_op_type("Gemm", "w8-dynamic").set_name("head.fc", None)

    `rules` is a dict with a config file's fields. Each setter changes this mapping and returns it. An order rule
    beats a name rule, then come regexes, op types and the global rule.
    """

    def __init__(self, rules: Table | None = None) -> None:
        if rules is not None and not isinstance(rules, collections.abc.Mapping):
            _arguments.refuse_type("rules", rules, "a dict; Mapping.load() reads a file")
        self._native = _parse("the config", _core.Mapping.parse, rules or {})

    @staticmethod
    def load(path: PathLike) -> Mapping:
        """Reads a config file, in YAML or JSON."""
        return Mapping._holding(_core.Mapping.load(_arguments.path("path", path)))

    def save(self, path: PathLike) -> None:
        """Writes a config file, which `--config` also reads."""
        self._write(path, str(self).encode(), "yaml")

    def set_global(self, config: Config) -> Mapping:
        """The rule for whatever no other rule selects."""
        return self._add({"global": config})

    def set_op_type(self, op_type: str, config: Config) -> Mapping:
        """Selects the nodes of one type."""
        return self._add({"op_types": {_arguments.text("op_type", op_type): config}})

    def set_regex(self, pattern: str, config: Config) -> Mapping:
        """Selects the paths that match from their start, in RE2's syntax. The first to be set wins."""
        return self._add({"regexes": {_arguments.text("pattern", pattern): config}})

    def set_name(self, name: str, config: Config) -> Mapping:
        """Selects a node by its full name or its path, or all the nodes under a path."""
        return self._add({"names": {_arguments.text("name", name): config}})

    def set_order(self, scope: str, op_type: str, index: int, config: Config) -> Mapping:
        """Selects the `index`-th node of that type, from 0, in `scope` and its direct children."""
        return self._add({"order": [{"scope": scope, "op_type": op_type, "index": index, "config": config}]})

    def set_tensor(self, name: str, **fields: Any) -> Mapping:
        """Overrides how one activation or weight is encoded.

        The fields are `type`, `symmetric`, `reduce_range`, `min` and `max`; or `scale` and `zero_point`. A weight
        takes an `axis` too, and then a list of scales.
        """
        return self._add({"tensors": {_arguments.text("name", name): fields}})

    @staticmethod
    def _holding(native: _core.Mapping) -> Mapping:
        mapping = Mapping()
        mapping._native = native
        return mapping

    @staticmethod
    def _of(text: str) -> Mapping:
        return Mapping._holding(_core.Mapping.parse(text))

    def _add(self, rules: Table) -> Mapping:
        self._native = self._native.with_rules(Mapping(rules)._native)
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and str(self) == str(other)

    def __getstate__(self) -> str:
        return str(self)

    def __setstate__(self, state: str) -> None:
        self._native = _core.Mapping.parse(state)

    def __str__(self) -> str:
        return self._native.text()

    def __repr__(self) -> str:
        return f"<Mapping\n{self}>"


MappingLike: TypeAlias = Mapping | Table | PathLike
TargetLike: TypeAlias = Table | PathLike


def native_mapping(name: str, mapping: Any) -> _core.Mapping:
    if _arguments.is_path(mapping):
        return _core.Mapping.load(_arguments.path(name, mapping))
    if mapping is not None and not isinstance(mapping, Mapping | collections.abc.Mapping):
        _arguments.refuse_type(name, mapping, "a bitwright.Mapping, a dict or the path of a config file")
    return (mapping if isinstance(mapping, Mapping) else Mapping(mapping))._native


def native_target(target: Any) -> _core.Target:
    if isinstance(target, collections.abc.Mapping):
        return _parse("the target", _core.Target.parse, target)
    if target is not None and not _arguments.is_path(target):
        _arguments.refuse_type("target", target, "a built-in target's name, a dict or the path of a target file")
    return _core.Target.load(None if target is None else _arguments.path("target", target))
