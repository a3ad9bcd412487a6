"""Scores models against a workload's float one, with ONNX Runtime and NumPy alone. Prints a JSON line for each."""

from __future__ import annotations

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

MOST_SAMPLES = 200
TIMED_SAMPLES = 4
SECONDS_OF_TIMING = 2


class Runner:
    """One model, on one thread."""

    def __init__(self, model: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(model, options)
        self.bytes = sum(file.stat().st_size for file in model.parent.glob(f"{model.name}*"))

    def __call__(self, sample: dict[str, Any]) -> Any:
        return self.session.run(None, {port.name: sample[port.name] for port in self.session.get_inputs()})

    def seconds(self, sample: dict[str, Any]) -> float:
        start = time.perf_counter()
        self(sample)
        return time.perf_counter() - start


def speedup(original: Runner, result: Runner, samples: list[dict[str, Any]]) -> float:
    """The two take turns, and each sample's best time counts."""
    rounds: list[list[list[float]]] = []
    while len(rounds) < 3 or np.sum(rounds) < SECONDS_OF_TIMING:
        rounds.append([[runner.seconds(sample) for sample in samples[:TIMED_SAMPLES]] for runner in (original, result)])
    before, after = np.min(rounds, axis=0).sum(axis=1)
    return float(before / after)


def accuracy(expected: list[Any], actual: list[Any], samples: list[dict[str, Any]]) -> dict[str, float]:
    energies = np.array(
        [
            [
                (np.sum(np.square(x, dtype="f8")), np.sum(np.square(x - y, dtype="f8")))
                for x, y in zip(*pair, strict=True)
            ]
            for pair in zip(expected, actual, strict=True)
        ]
    )
    signal, noise = energies.sum(axis=0).T
    figures = {"sqnr_db": float(10 * np.log10(np.min(signal / np.maximum(noise, 1e-15 * signal))))}
    if "labels" in samples[0]:
        labels = np.concatenate([sample["labels"].ravel() for sample in samples])
        classes = np.concatenate([outputs[0].argmax(-1).ravel() for outputs in actual])
        figures["top1"] = float(np.mean(classes == labels))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path, help="a folder with model.onnx and eval/")
    parser.add_argument("models", type=Path, nargs="+")
    arguments = parser.parse_args()
    files = sorted((arguments.workload / "eval").glob("*.npz"))
    samples = [dict(np.load(file)) for file in files[:: -(-len(files) // MOST_SAMPLES)]]
    original = Runner(arguments.workload / "model.onnx")
    expected = [original(sample) for sample in samples]
    for model in arguments.models:
        try:
            result = Runner(model)
            figures: dict[str, Any] = accuracy(expected, [result(sample) for sample in samples], samples)
            figures |= {"speedup": speedup(original, result, samples), "size_ratio": original.bytes / result.bytes}
        except Exception as error:  # The runtime's errors have no common base.
            figures = {"failure": f"it does not run: {error}"}
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
