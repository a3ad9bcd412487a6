"""Measures the default job, calibration, how costs grow with samples and layers, and start-up."""

from __future__ import annotations

import argparse
import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from measure import BITWRIGHT, ROOT, Cost, cost_of, output_of
from workloads import Bench, Row, print_tables

ROUNDS = 3
QUICK = ["--precision", "w8a8", "--calibrator", "percentile", "--effort", "low", "--no-verify"]
JOBS = {
    "calibrate": ["calibrate"],
    "quick quantize": ["quantize", *QUICK],
    "`w8a8`, refined and verified": ["quantize", "--precision", "w8a8"],
    "the default": ["quantize"],
}


def write_residual_net(folder: Path, layers: int) -> None:
    rng = np.random.default_rng(0)
    blocks = "".join(
        f"c{i} = Conv<pads=[1,1,1,1]>(x{i}, w{i}) r{i} = Relu(c{i}) x{i + 1} = Sub(x{i}, r{i}) " for i in range(layers)
    )
    ports = f"(float[1,32,14,14] x0) => (float[1,32,14,14] x{layers})"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> net {ports} {{ {blocks} }}')
    for index in range(layers):
        weights = rng.normal(size=(32, 32, 3, 3)) / (17 * layers)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype("f4"), f"w{index}"))
    (folder / "calib").mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    for index in range(200):
        np.savez(folder / "calib" / f"{index}.npz", x0=rng.normal(size=(1, 32, 14, 14)).astype("f4"))


class Costs(Bench):
    def cost(self, job: list[str], model: Path, samples: Path) -> Cost:
        return cost_of(BITWRIGHT, job[0], model, "--data", samples, "-o", self.scratch / "out", *job[1:])

    def job(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "Job, s", "The peer's", "Ratio", "Peak MB", "The peer's", "Ratio"]
        for name in names or ["resnet18", "fastestdet", "vww_mobilenet", "ultraface", "minilm", "distilbert_sst2"]:
            workload = self.workload(name)
            # Timings that were kept would spare the job some of its work.
            os.environ["XDG_CACHE_HOME"] = str(self.scratch / name)
            ours = self.quantize(workload)[1]
            peer = cost_of(
                sys.executable, "-B", self.scripts / "peer.py", "ort-tuned-7bit", workload, self.scratch / "peer.onnx"
            )
            times = [f"{ours.seconds:.1f}", f"{peer.seconds:.1f}", f"{ours.seconds / peer.seconds:.2f}"]
            yield [name, *times, f"{ours.peak_mb:.0f}", f"{peer.peak_mb:.0f}", f"{ours.peak_mb / peer.peak_mb:.2f}"]

    def calibration(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "`calibrate`, s", "Over a plain job", "Over its runs alone", "Over one thread's"]
        for name in names or ["resnet18", "fastestdet", "distilbert_sst2"]:
            files = self.workload(name) / "model.onnx", self.workload(name) / "calib"
            plain = [sys.executable, ROOT / "bench/inference.py", *files, "--threads", len(os.sched_getaffinity(0))]
            rounds = []
            for _ in range(ROUNDS):
                runs, whole = map(float, output_of(*plain).split())
                ours = self.cost(JOBS["calibrate"], *files).seconds
                rounds.append((ours, ours / whole, ours / runs, ours / self.inference(*files)))
            yield [name, *(f"{statistics.median(column):.2f}" for column in zip(*rounds, strict=True))]

    def growth(self, names: list[str]) -> Iterator[Row]:
        yield ["Ten times the", "Job", "Usual, s", "Ten times, s", "Ratio", "Peak MB", "Ten times"]
        workload, small, deep = (
            self.workload(names[0] if names else "fastestdet"),
            self.scratch / "a",
            self.scratch / "b",
        )
        write_residual_net(small, 50)
        write_residual_net(deep, 500)
        pairs = {
            "samples": [(workload / "model.onnx", self.repeated(workload, copies)) for copies in (1, 10)],
            "layers": [(folder / "model.onnx", folder / "calib") for folder in (small, deep)],
        }
        for grown, pair in pairs.items():
            for title, job in JOBS.items():
                usual, larger = (self.cost(job, *files) for files in pair)
                times = [f"{usual.seconds:.2f}", f"{larger.seconds:.2f}", f"{larger.seconds / usual.seconds:.1f}"]
                yield [grown, title, *times, f"{usual.peak_mb:.0f}", f"{larger.peak_mb:.0f}"]

    def start(self, _: list[str]) -> Iterator[Row]:
        yield ["`--help` of", "ms"]
        # As the script that pip writes does it.
        installed = [sys.executable, "-c", "import bitwright_command; bitwright_command.main()"]
        commands = {"the native program": [str(BITWRIGHT)], "the command that pip installs": installed}
        for title, command in commands.items():
            seconds = statistics.median(cost_of(*command, "--help").seconds for _ in range(21))
            yield [title, f"{1000 * seconds:.0f}"]


def main() -> None:
    print_tables(Costs, "job calibration growth start", argparse.ArgumentParser(description=__doc__))


if __name__ == "__main__":
    main()
