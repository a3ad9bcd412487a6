"""The keywords that follow from the table of options: their checks, and their place in `help`."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from . import _arguments, _core
from ._core import Kind
from ._messages import OPTIONS, in_python_terms, is_negated
from .errors import InputTypeError

F = TypeVar("F", bound=Callable[..., Any])

_PROGRESS = "Whether to draw a bar, as terminals and notebooks get by default; or a function of (stage, done, total)"


def options_of(job: str) -> list[_core.Option]:
    return [option for option in OPTIONS if job in option.jobs and option.keyword and not option.is_parameter]


def keywords_of(job: str) -> list[str]:
    return [*(option.keyword for option in options_of(job)), "progress"]


def takes_options_of(job: str) -> Callable[[F], F]:
    """Shows the job's keywords in the function's signature and docstring, in place of `**options`."""

    def describe(function: F) -> F:
        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()
        lines = []
        for option in options_of(job):
            default = is_negated(option) if option.kind == Kind.flag else None
            parameters.append(_keyword(option.keyword, default).replace(annotation=option.annotation))
            lines.append(f"{option.keyword}{'=False' if default else ''}: {in_python_terms(option.help)}.")
        function.__dict__["__signature__"] = signature.replace(parameters=[*parameters, _keyword("progress", None)])
        function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", *lines, f"progress: {_PROGRESS}."])
        return function

    return describe


def _keyword(name: str, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)


def check_keywords(function: Callable[..., object], given: Iterable[str]) -> None:
    known = inspect.signature(function).parameters
    for keyword in given:
        if keyword not in known:
            names_a_file = keyword in ("o", "out", "output", "output_path", "model_output")
            remedy = "call .save(path) on what it returns" if names_a_file else _arguments.suggestion(keyword, known)
            raise InputTypeError(f"{function.__name__}() has no option '{keyword}'; {remedy}")


def native_settings(given: Mapping[str, Any]) -> tuple[_core.Settings, list[Path]]:
    """Returns the settings, and the files that they name."""
    settings, files = _core.Settings(), []
    for keyword, option in {option.keyword: option for option in OPTIONS}.items():
        if keyword not in given or (given[keyword] is None and option.kind != Kind.flag):
            continue
        for word in _words(option, given[keyword]):
            settings.set(keyword, os.fsencode(word) if isinstance(word, Path) else str(word).encode())
            files += [word] if isinstance(word, Path) else []
    return settings, files


def _words(option: _core.Option, value: Any) -> list[str] | list[float] | list[Path]:
    """Checks the value's type, and spells it as the command line would."""
    name = option.keyword
    several = value if isinstance(value, list | tuple) else [value]
    match option.kind:
        case Kind.flag:
            return [""] if _arguments.flag(name, value) != is_negated(option) else []
        case Kind.integer:
            return [str(_arguments.whole_number(name, value))]
        case Kind.image_size if not isinstance(value, str):
            return ["x".join(str(_arguments.whole_number(name, side)) for side in several)]
        case Kind.number | Kind.quantity if option.kind == Kind.number or not isinstance(value, str):
            return [_arguments.number(name, value)]
        case Kind.path | Kind.paths:
            return [_arguments.path(name, each) for each in (several if option.kind == Kind.paths else [value])]
        case Kind.numbers:
            if hasattr(value, "tolist"):
                return _words(option, value.tolist())
            return [_arguments.number(name, each) for each in several]
        case Kind.words:
            return _arguments.names(name, value)
        case Kind.bounds if isinstance(value, str) and "=" in value:
            return [value]
        case Kind.bounds:
            bounds = (value if isinstance(value, Mapping) else {"": value}).items()
            return [
                f"{_arguments.text(f'a key of {name}', key)}={_arguments.number(name, bound)}"
                for key, bound in bounds
                if bound is not None
            ]
        case Kind.pairs:
            pairs = (value if isinstance(value, Mapping) else {"": value}).items()
            return [f"{_arguments.text(f'a key of {name}', key)}={_arguments.text(name, word)}" for key, word in pairs]
        case Kind.lists:
            if isinstance(value, str) or not isinstance(value, Iterable):
                _arguments.refuse_type(name, value, "a list of sets of names")
            return [",".join(_arguments.texts(f"an item of {name}", each)) for each in value]
    return [_arguments.text(name, value)]
