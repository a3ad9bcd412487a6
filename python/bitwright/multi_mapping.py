"""Rules that give each layer several candidate configs."""

from __future__ import annotations

import collections.abc
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from . import _arguments, _core
from ._arguments import PathLike
from ._saving import Saveable
from .mapping import Config, Mapping, MappingLike, Table, _parse, native_mapping

Candidates: TypeAlias = Sequence[Config] | Config


class MultiMapping(Saveable):
    """A list of mappings, the slots, which all have the same keys.

        MultiMapping().set_global(["w8a8", "w8"]).set_name("head.fc", ["w8a16"])

    Each setter drops None and repeats, gives the rest to the first slots and None to the others, and returns this
    multi-mapping. So a specific rule with fewer candidates never lets a general one show through.
    """

    def __init__(self, rules: Table | None = None) -> None:
        if rules is not None and not isinstance(rules, collections.abc.Mapping):
            _arguments.refuse_type("rules", rules, "a dict; MultiMapping.load() reads a file")
        self._native = _parse("the config", _core.MultiMapping.parse, rules or {})

    @staticmethod
    def load(path: PathLike) -> MultiMapping:
        """Reads a config file, in which each config may be a list."""
        return MultiMapping._holding(_core.MultiMapping.load(_arguments.path("path", path)))

    @staticmethod
    def from_list(mappings: Iterable[MappingLike]) -> MultiMapping:
        """Each global config stays in its slot. The configs of every other key move to the first slots."""
        if not isinstance(mappings, Iterable) or isinstance(mappings, str | bytes | collections.abc.Mapping):
            _arguments.refuse_type("mappings", mappings, "a list of bitwright.Mapping")
        slots = [native_mapping("a mapping", each) for each in mappings]
        return MultiMapping._holding(_core.MultiMapping.from_list(slots))

    def save(self, path: PathLike) -> None:
        """Writes a config file, which `shadow --config` also reads."""
        self._write(path, str(self).encode(), "yaml")

    @property
    def slots(self) -> list[Mapping]:
        """Copies."""
        return [Mapping._holding(slot) for slot in self._native.slots()]

    def set_global(self, configs: Candidates) -> MultiMapping:
        """The candidates of whatever no other rule selects."""
        return self._add({"global": configs})

    def set_op_type(self, op_type: str, configs: Candidates) -> MultiMapping:
        """Selects as `Mapping.set_op_type` does."""
        return self._add({"op_types": {_arguments.text("op_type", op_type): configs}})

    def set_regex(self, pattern: str, configs: Candidates) -> MultiMapping:
        """Selects as `Mapping.set_regex` does."""
        return self._add({"regexes": {_arguments.text("pattern", pattern): configs}})

    def set_name(self, name: str, configs: Candidates) -> MultiMapping:
        """Selects as `Mapping.set_name` does."""
        return self._add({"names": {_arguments.text("name", name): configs}})

    def set_order(self, scope: str, op_type: str, index: int, configs: Candidates) -> MultiMapping:
        """Selects as `Mapping.set_order` does."""
        return self._add({"order": [{"scope": scope, "op_type": op_type, "index": index, "config": configs}]})

    @staticmethod
    def _holding(native: _core.MultiMapping) -> MultiMapping:
        mapping = MultiMapping()
        mapping._native = native
        return mapping

    def _add(self, rules: Table) -> MultiMapping:
        self._native = self._native.with_rules(MultiMapping(rules)._native)
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MultiMapping) and str(self) == str(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return MultiMapping.from_list, (self.slots,)

    def __str__(self) -> str:
        return self._native.text()

    def __repr__(self) -> str:
        return f"<MultiMapping\n{self}>"


MultiMappingLike: TypeAlias = MultiMapping | MappingLike


def native_multi_mapping(name: str, mapping: Any) -> _core.MultiMapping:
    if _arguments.is_path(mapping):
        return _core.MultiMapping.load(_arguments.path(name, mapping))
    if isinstance(mapping, Mapping):
        return MultiMapping.from_list([mapping])._native
    if not isinstance(mapping, MultiMapping | collections.abc.Mapping):
        _arguments.refuse_type(name, mapping, "a bitwright.MultiMapping, a dict or the path of a config file")
    return (mapping if isinstance(mapping, MultiMapping) else MultiMapping(mapping))._native
