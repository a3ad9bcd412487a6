#!/usr/bin/env python3
"""Runs a model with ONNX Runtime on each N.npz of INPUTS, and saves its outputs as N.npz in OUTPUTS.

This is a runner for Bitwright. Copy it to a device that has Python, NumPy and onnxruntime.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

LEAST_RUNS, ENOUGH_SECONDS = 3, 0.3


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def save(path: Path, arrays: dict[str, Any]) -> None:
    """`numpy.savez` would take an output named "file" for its own parameter."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            if isinstance(array, np.ndarray):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array.astype(str) if array.dtype == object else array)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--provider", default="CPUExecutionProvider", help="as ONNX Runtime spells it")
    parser.add_argument("--threads", type=int, default=1)
    for name in ("model", "inputs", "outputs"):
        parser.add_argument(name, type=Path, metavar=name.upper())
    arguments = parser.parse_args()

    # The runtime reports usage unless this is set before it loads.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    if arguments.provider not in onnxruntime.get_available_providers():
        parser.error(f"this ONNX Runtime has only {', '.join(onnxruntime.get_available_providers())}")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    options.log_severity_level = 3
    before = resident_bytes()
    session = onnxruntime.InferenceSession(str(arguments.model), options, providers=[arguments.provider])
    names = [port.name for port in session.get_outputs()]
    seconds: list[float] = []

    def timed(feeds: dict[str, Any]) -> Any:
        start = time.perf_counter()
        results = session.run(None, feeds)
        seconds.append(time.perf_counter() - start)
        return results

    arguments.outputs.mkdir(parents=True, exist_ok=True)
    feeds = None
    for file in sorted(arguments.inputs.glob("*.npz")):
        with np.load(file) as stored:
            feeds = dict(stored)
        save(arguments.outputs / file.name, {names[i]: value for i, value in enumerate(timed(feeds))})
    if feeds is None:
        parser.error(f"{arguments.inputs} holds no .npz file")
    # The first run also prepares the kernels, so it does not count.
    while len(seconds) <= LEAST_RUNS or sum(seconds[1:]) < ENOUGH_SECONDS:
        timed(feeds)
    memory = max(resident_bytes() - before, 1)
    print(json.dumps({"ms": 1000 * statistics.median(seconds[1:]), "memory_mb": memory / 1e6}))


if __name__ == "__main__":
    main()
