"""What the benchmarks share."""

from __future__ import annotations

import html
import os
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", NNCF_CI="1")

ROOT = Path(__file__).resolve().parent.parent
BITWRIGHT = ROOT / "build" / "bin" / "bitwright"
os.environ["PYTHONPATH"] = str(ROOT / "python")


@dataclass
class Cost:
    seconds: float
    peak_mb: float
    printed: str


def output_of(*command: object) -> str:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"{result.args!r} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def cost_of(*command: object) -> Cost:
    """The wall time and peak resident memory of a whole process."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        printed = log.read()
    if status != 0:
        raise SystemExit(f"{process.args!r} failed:\n{printed}")
    return Cost(seconds, usage.ru_maxrss / 1024, printed)


def markdown_lines(rows: Iterable[list[str]]) -> Iterator[str]:
    for index, row in enumerate(rows):
        cells = (html.escape(cell, quote=False).replace("|", "&#124;") for cell in row)
        yield f"| {' | '.join(cells)} |"
        if index == 0:
            yield "|---" * len(row) + "|"


def markdown(rows: Iterable[list[str]]) -> str:
    return "\n".join(markdown_lines(rows))


def print_table(title: str, rows: Iterable[list[str]]) -> None:
    """Each row as soon as it is measured."""
    print(f"\n{title}\n")
    for line in markdown_lines(rows):
        print(line, flush=True)
