"""Checks of argument types, so that a mistake is named before it reaches native code."""

import difflib
import json
import numbers
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from . import _core
from .errors import InputError, InputTypeError

PathLike: TypeAlias = str | os.PathLike[str]


def refuse_type(name: str, value: object, wanted: str) -> NoReturn:
    given = "None" if value is None else f"of type {type(value).__name__}"
    raise InputTypeError(f"{name} is {given}; give {wanted}")


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def path(name: str, value: Any) -> Path:
    if not is_path(value):
        refuse_type(name, value, "a path")
    spelled = os.fsdecode(value)
    if not spelled or "\0" in spelled:
        raise InputError(f"{name} is {spelled!r}; give a path")
    return Path(spelled)


def output(name: str, value: object, format: str, *inputs: object) -> Path | None:
    """Refuses, before any work, a path that cannot be written, is named for another format, or is one of `inputs`."""
    if value is None:
        return None
    checked = path(name, value)
    _core.check_output(checked, format, [path("an input", each) for each in inputs if is_path(each)])
    return checked


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        refuse_type(name, value, "a string")
    return value.encode(errors="backslashreplace").decode()


def optional_text(name: str, value: object) -> str | None:
    return None if value is None else text(name, value)


def texts(name: str, values: object) -> list[str]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        refuse_type(name, values, "a list of strings")
    return [text(f"an item of {name}", value) for value in values]


def names(name: str, values: object) -> list[str]:
    """A string has commas between the names."""
    return texts(name, values.split(",") if isinstance(values, str) else values)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, numbers.Integral) and type(value).__name__ not in ("bool", "bool_"):
        refuse_type(name, value, "True or False")
    return bool(value)


def whole_number(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        refuse_type(name, value, "a whole number")
    return int(value)


def integer(name: str, value: object, least: int, most: int) -> int:
    whole = whole_number(name, value)
    if not least <= whole <= most:
        raise InputError(f"{name} is {value}; give a number from {least} to {most}")
    return whole


def number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        refuse_type(name, value, "a number")
    return float(value)


def as_json(name: str, value: object) -> str:
    def plain(item: Any) -> Any:
        if not hasattr(item, "tolist"):
            raise TypeError(f"it holds a {type(item).__name__}")
        return item.tolist()

    try:
        return text(name, json.dumps(value, ensure_ascii=False, default=plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputTypeError(f"{name} is not plain data ({error}); use dicts, lists, strings and numbers") from None


def suggestion(word: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(word, known, 1)
    return f"did you mean '{near[0]}'?" if near else f"use one of {', '.join(sorted(known))}"
