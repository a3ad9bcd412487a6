"""What a job returns knows the files that the job read, so that saving it never replaces one of them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from . import _arguments, _core


class Saveable:
    _inputs: Sequence[Path] = ()

    def _write(self, path: object, content: bytes, format: str) -> None:
        _core.write_file(_arguments.path("path", path), content, format, self._inputs)


def files_behind(argument: object) -> Sequence[Path]:
    """The argument itself if it is a path, or else the inputs of the job that made it."""
    if _arguments.is_path(argument):
        return [_arguments.path("an input", argument).absolute()]
    return argument._inputs if isinstance(argument, Saveable) else ()


def remember_inputs(result: object, inputs: Sequence[Path]) -> None:
    """For a result and all its parts."""
    if isinstance(result, Saveable):
        object.__setattr__(result, "_inputs", inputs)
    if dataclasses.is_dataclass(result):
        remember_inputs([getattr(result, field.name) for field in dataclasses.fields(result)], inputs)
    elif isinstance(result, list | tuple):
        for part in result:
            remember_inputs(part, inputs)
