"""Prints the seconds that ONNX Runtime spends running a folder of samples; then those with the loading of both."""

from __future__ import annotations

import argparse
import os
import time
from pathlib import Path

import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("samples", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    began = time.perf_counter()
    session = onnxruntime.InferenceSession(arguments.model, options)
    seconds = 0.0
    for file in arguments.samples.iterdir():
        with np.load(file) as arrays:
            feeds = {port.name: arrays[port.name] for port in session.get_inputs()}
        start = time.perf_counter()
        session.run(None, feeds)
        seconds += time.perf_counter() - start
    print(seconds, time.perf_counter() - began)


if __name__ == "__main__":
    main()
