"""Prints the seconds that ONNX Runtime spends running a folder of samples on one thread, loading not counted."""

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
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(arguments.model, options)
    seconds = 0.0
    for file in arguments.samples.iterdir():
        with np.load(file) as arrays:
            feeds = {port.name: arrays[port.name] for port in session.get_inputs()}
        start = time.perf_counter()
        session.run(None, feeds)
        seconds += time.perf_counter() - start
    print(seconds)


if __name__ == "__main__":
    main()
