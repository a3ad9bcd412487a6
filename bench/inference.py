"""Prints the seconds that ONNX Runtime spends running a folder of samples; then those with the loading of both."""

from __future__ import annotations

import argparse
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("samples", type=Path)
    parser.add_argument("--threads", type=int, default=1, help="batches at once, which uses cores best")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    began = time.perf_counter()
    session = onnxruntime.InferenceSession(arguments.model, options)

    def run(file: Path) -> float:
        with np.load(file) as arrays:
            feeds = {port.name: arrays[port.name] for port in session.get_inputs()}
        start = time.perf_counter()
        session.run(None, feeds)
        return time.perf_counter() - start

    with ThreadPoolExecutor(arguments.threads) as pool:
        seconds = sum(pool.map(run, arguments.samples.iterdir())) / arguments.threads
    print(seconds, time.perf_counter() - began)


if __name__ == "__main__":
    main()
