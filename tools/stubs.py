"""Writes the type stubs beside the native module: its own, and those of the keywords in the table of options."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

from nanobind.stubgen import StubGen

KEYWORDS_HEADER = """\
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import TypedDict
"""


def keywords_stub(core: ModuleType) -> str:
    """Each job gets a TypedDict, such as `QuantizeKeywords`, for the `**options` of its function."""
    lines = [KEYWORDS_HEADER]
    options = [option for option in core.options() if option.keyword and not option.is_parameter]
    for job in sorted({job for option in options for job in option.jobs}):
        lines.append(f"class {job.title().replace('_', '')}Keywords(TypedDict, total=False):")
        lines += [f"    {option.keyword}: {option.annotation}" for option in options if job in option.jobs]
        lines.append("    progress: bool | Callable[[str, int, int], object] | None\n")
    return "\n".join(lines)


def main() -> None:
    folder = Path(sys.argv[1]).parent
    sys.path.insert(0, str(folder))
    core = importlib.import_module("_core")
    generator = StubGen(core)
    generator.put(core)
    (folder / "_core.pyi").write_text(generator.get())
    (folder / "_keywords.pyi").write_text(keywords_stub(core))


if __name__ == "__main__":
    main()
