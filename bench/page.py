"""Measures every table of docs/benchmarks.md again, and writes the page with the new figures to build/results/.

A paragraph that starts with `python bench/SCRIPT ...` is followed by that command's tables.
"""

from __future__ import annotations

import re
import shlex
import sys

from measure import ROOT, output_of

COMMAND = re.compile(r"`python (bench/[^`]+)`")
# The first script also prints the machine.
MEASURED = re.compile(r"\||\d+ cores of ")


def measured_by(command: str) -> list[str]:
    print(command, file=sys.stderr, flush=True)
    script, *arguments = shlex.split(command)
    printed = output_of(sys.executable, "-B", ROOT / script, *arguments)
    return [part for part in printed.strip().split("\n\n") if MEASURED.match(part)]


def main() -> None:
    paragraphs = (ROOT / "docs/benchmarks.md").read_text().strip().split("\n\n")
    page = ROOT / "build/results/benchmarks.md"
    page.parent.mkdir(parents=True, exist_ok=True)
    waiting: list[str] = []
    with page.open("w") as out:
        for index, paragraph in enumerate(paragraphs):
            if command := COMMAND.match(paragraph):
                waiting = measured_by(command[1])
            elif waiting and MEASURED.match(paragraph):
                paragraph = waiting.pop(0)
            print("\n" * bool(index) + paragraph, file=out, flush=True)
    print(page)


if __name__ == "__main__":
    main()
