"""TensorQuantOverrides, as the `tensors` of a config."""

from collections.abc import Mapping
from typing import Any

from .. import _arguments
from ..errors import InputError, UnsupportedError
from ._types import ACTIVATION_TYPES, translate

_FIELDS = {
    "quant_type": "type",
    "symmetric": "symmetric",
    "reduce_range": "reduce_range",
    "rmin": "min",
    "rmax": "max",
    "scale": "scale",
    "zero_point": "zero_point",
    "axis": "axis",
}


def _fields(place: str, override: object) -> dict[str, Any]:
    if not isinstance(override, Mapping):
        _arguments.refuse_type(place, override, "a dict")
    fields = {}
    for key, value in override.items():
        if key not in _FIELDS:
            raise UnsupportedError(f"{place}[{key!r}] is not honoured; {_arguments.suggestion(str(key), _FIELDS)}")
        if key == "quant_type":
            value = translate(f"{place}[{key!r}]", value, ACTIVATION_TYPES)
        elif key in ("symmetric", "reduce_range"):
            value = _arguments.flag(f"{place}[{key!r}]", value)
        fields[_FIELDS[key]] = value.item() if getattr(value, "size", None) == 1 else value
    return fields


def _rule(place: str, overrides: object) -> dict[str, Any]:
    if not isinstance(overrides, list | tuple) or not overrides:
        _arguments.refuse_type(place, overrides, "a list of one dict, or of one per channel")
    first, *others = channels = [_fields(f"{place}[{i}]", override) for i, override in enumerate(overrides)]
    if not others:
        return first
    for channel in others:
        if ("scale" in channel) != ("scale" in first):
            raise InputError(f"{place} gives only some channels a scale; give one to each")
        if any(value != first.get(key) for key, value in channel.items() if key != "scale"):
            raise UnsupportedError(
                f"{place} is not honoured: only the scale may differ between channels, as in the runtime's kernels"
            )
    if "axis" not in first:
        raise InputError(f"{place} has a dict per channel; give the 'axis' in the first")
    return first | ({"scale": [channel["scale"] for channel in channels]} if "scale" in first else {})


def tensor_rules(place: str, overrides: object) -> dict[str, Any]:
    if not isinstance(overrides, Mapping):
        _arguments.refuse_type(place, overrides, "a dict by tensor name")
    return {
        _arguments.text(f"a key of {place}", name): _rule(f"{place}[{name!r}]", each)
        for name, each in overrides.items()
    }
