"""What one item of the caller's samples may look like."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._arguments import is_path, refuse_type, text
from ._arrays import Packed, is_array, pack, to_numpy
from .errors import InputError, InputTypeError

_LABELS = "labels"
# Stands for an entry that no input takes, so that it is reported without being converted.
_UNREAD: Packed = ("uint8", [0], bytearray())


def _are_classes(value: object) -> bool:
    try:
        return to_numpy(_LABELS, value).dtype.kind in "iu"
    except InputTypeError:
        return False


def _by_name(place: str, item: Any, inputs: Sequence[str]) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return {text(f"a key of {place}", key): value for key, value in item.items()}
    if is_path(item):
        raise InputTypeError(
            f"{place} is a path; give the folder of such files as the data, or load each into an array"
        )
    parts = [item] if is_array(item) else item
    if not isinstance(parts, tuple | list) or not parts:
        refuse_type(place, item, "a dict of arrays by input name, a tuple of arrays, or one array")
    if isinstance(parts[0], Mapping):
        named, rest = _by_name(place, parts[0], inputs), parts[1:]
    elif not is_array(parts[0]):
        refuse_type(f"the first part of {place}", parts[0], "a NumPy array or a CPU tensor")
    elif len(parts) < len(inputs):
        raise InputError(
            f"{place} has {len(parts)} of the model's {len(inputs)} inputs ({', '.join(map(repr, inputs))}); "
            "give them all, in that order or in a dict"
        )
    else:
        named, rest = dict(zip(inputs, parts, strict=False)), parts[len(inputs) :]
    if len(rest) == 1 and _LABELS not in named and _are_classes(rest[0]):
        return {**named, _LABELS: rest[0]}
    return named | {f"part {position}": None for position in range(len(parts) - len(rest), len(parts))}


def pack_item(place: str, item: object, inputs: Sequence[str], *, copy: bool) -> list[tuple[str, Packed]]:
    return [
        (name, pack(f"'{name}' of {place}", value, copy=copy) if name in inputs or name == _LABELS else _UNREAD)
        for name, value in _by_name(place, item, inputs).items()
    ]
