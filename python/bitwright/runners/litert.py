#!/usr/bin/env python3
"""Runs a .tflite file on each N.npz of INPUTS, and saves its outputs as N.npz in OUTPUTS.

This is a runner for Bitwright. Copy it to a device that has Python, NumPy and ai-edge-litert.
"""

from __future__ import annotations

import argparse
import contextlib
import csv
import importlib.metadata
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

PACKAGES = {"litert": "ai-edge-litert", "tflite-micro": "tflite-micro", "vela": "ethos-u-vela"}
LEAST_RUNS, ENOUGH_SECONDS = 3, 0.2
LARGEST_ARENA = 1 << 28
STREAM_START = "__starts_stream"
Arrays = dict[str, Any]


@contextlib.contextmanager
def native_messages() -> Iterator[Callable[[], str]]:
    """Keeps what the runtimes write to standard error, and shows it only if they fail."""
    with tempfile.TemporaryFile() as kept:

        def read() -> str:
            kept.seek(0)
            return kept.read().decode(errors="replace")

        before = os.dup(2)
        os.dup2(kept.fileno(), 2)
        try:
            yield read
        except (RuntimeError, ValueError) as error:
            sys.exit(f"{read()[-2000:]}{error}")
        finally:
            os.dup2(before, 2)


def run_all(run: Callable[[Arrays], Arrays], inputs: Path, outputs: Path) -> None:
    import numpy as np

    outputs.mkdir(parents=True, exist_ok=True)
    for file in sorted(inputs.glob("*.npz"), key=lambda file: (len(file.name), file.name)):
        # `numpy.savez` would take an output named "file" for its own parameter.
        with np.load(file) as feeds, zipfile.ZipFile(outputs / file.name, "w") as archive:
            for name, array in run(dict(feeds)).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array)


def on_litert(model: Path, inputs: Path, outputs: Path, threads: int, is_stream: bool) -> dict[str, Any]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=str(model), num_threads=threads)
    interpreter.allocate_tensors()
    seconds: list[float] = []

    def timed(resets: bool = True) -> None:
        if resets:
            interpreter.reset_all_variables()
        start = time.perf_counter()
        interpreter.invoke()
        seconds.append(time.perf_counter() - start)

    def run(feeds: Arrays) -> Arrays:
        for port in interpreter.get_input_details():
            interpreter.set_tensor(port["index"], feeds[port["name"]])
        timed(not is_stream or STREAM_START in feeds)
        return {port["name"]: interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()}

    run_all(run, inputs, outputs)
    if is_stream:
        return {}
    # The first run also prepares the kernels, so it does not count.
    end = time.perf_counter() + ENOUGH_SECONDS - sum(seconds[1:])
    while len(seconds) <= LEAST_RUNS or time.perf_counter() < end:
        timed()
    return {"ms": 1000 * statistics.median(seconds[1:])}


def on_micro(model: Path, inputs: Path, outputs: Path, messages: Callable[[], str], is_stream: bool) -> dict[str, Any]:
    from tflite_micro.python.tflite_micro import runtime

    content = model.read_bytes()
    graph = runtime.convert_bytearray_to_object(content).subgraphs[0]
    names = [tensor.name.decode() for tensor in graph.tensors]
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=LARGEST_ARENA)

    def run(feeds: Arrays) -> Arrays:
        if (not is_stream or STREAM_START in feeds) and any(tensor.isVariable for tensor in graph.tensors):
            interpreter.reset()
        for position, index in enumerate(graph.inputs):
            interpreter.set_input(feeds[names[index]], position)
        interpreter.invoke()
        return {names[index]: interpreter.get_output(position) for position, index in enumerate(graph.outputs)}

    run_all(run, inputs, outputs)
    if is_stream:
        return {}
    interpreter.print_allocations()
    arena = int(re.findall(r"Arena allocation total (\d+)", messages())[-1])

    def fits(size: int) -> bool:
        """Some kernels crash in an arena that is too small, so a child process tries it."""
        if (child := os.fork()) == 0:
            try:
                runtime.Interpreter.from_bytes(content, arena_size=size)
                os._exit(0)
            finally:
                os._exit(1)
        return os.waitpid(child, 0)[1] == 0

    # The total leaves out what the planner needs while it works.
    while arena < LARGEST_ARENA and not fits(arena):
        arena += max(arena // 1024, 4) * 16
    return {"memory_mb": arena / 1e6}


def on_vela(model: Path, npu: str) -> dict[str, Any]:
    """Vela computes no outputs."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ethosu.vela", str(model), "--accelerator-config", npu, "--output-dir", folder]
        options = ["--verbose-cycle-estimate", "--show-cpu-operations"]
        printed = subprocess.run([*command, *options], stdout=subprocess.PIPE, text=True, check=False)
        if printed.returncode != 0:
            raise RuntimeError(printed.stdout[-2000:])
        [row] = csv.DictReader(next(Path(folder).glob("*summary*.csv")).read_text().splitlines())
    left = re.findall(r"^ +CPU: (\w+) = (.*) \(outputs ", printed.stdout, re.MULTILINE)
    figures = {"cycles": float(row["cycles_total"]), "memory_mb": float(row["sram_memory_used"]) * 1024 / 1e6}
    return {name: value for name, value in figures.items() if value > 0} | {
        "fallbacks": [{"op": op, "name": name} for op, name in left]
    }


def versions() -> dict[str, str]:
    found = {}
    for name, package in PACKAGES.items():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(package)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--micro", action="store_true", help="run on TensorFlow Lite Micro, and tell its arena")
    parser.add_argument("--stream", action="store_true", help=f"keep the state until a sample has {STREAM_START}")
    parser.add_argument("--vela", metavar="NPU", help="only compile for this Ethos-U, and tell Vela's estimates")
    parser.add_argument("--versions", type=Path, metavar="FILE", help="only write which runtimes are installed")
    parser.add_argument("paths", type=Path, nargs="*", metavar="MODEL INPUTS OUTPUTS")
    arguments = parser.parse_args()
    if arguments.versions:
        arguments.versions.write_text(json.dumps(versions()))
        return
    if len(arguments.paths) != 3:
        parser.error("give MODEL, INPUTS and OUTPUTS")
    model, inputs, outputs = arguments.paths
    with native_messages() as messages:
        if arguments.vela:
            figures = on_vela(model, arguments.vela)
        elif arguments.micro:
            figures = on_micro(model, inputs, outputs, messages, arguments.stream)
        else:
            figures = on_litert(model, inputs, outputs, arguments.threads, arguments.stream)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
