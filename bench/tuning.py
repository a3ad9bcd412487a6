"""Measures what `tune` reaches, how long it takes beside AIMET's search, and how its time grows with the layers."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from measure import BITWRIGHT, Cost, cost_of, output_of
from workloads import Bench, Row, census, print_tables

GOALS_DB = {"resnet18": 32, "superres": 40, "ultraface": 48, "distilbert_sst2": 30, "fastestdet": 30}


def chain_with_outliers(layers: int, outliers: tuple[int, ...], width: int, rows: int) -> onnx.ModelProto:
    """One row of the input of each of `outliers` is a thousand times the others, which no step can cure."""
    rng = np.random.default_rng(0)
    loud = np.where(np.arange(rows) == 0, 1000, 1).reshape(-1, 1)
    constants = {"loud": loud, "quiet": 1 / loud}
    lines = []
    for i in range(layers):
        constants[f"w{i}"] = np.linalg.qr(rng.normal(size=(width, width)))[0]
        plain = f"[fc{i}] h{i + 1} = MatMul(h{i}, w{i})"
        scaled = f"a{i} = Mul(h{i}, loud)  [fc{i}] b{i} = MatMul(a{i}, w{i})  h{i + 1} = Mul(b{i}, quiet)"
        lines.append(scaled if i in outliers else plain)
    ports = f"(float[{rows},{width}] h0) => (float[{rows},{width}] h{layers})"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> chain {ports} {{ {" ".join(lines)} }}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a.astype("f4"), name) for name, a in constants.items())
    return model


class Tuning(Bench):
    def __init__(self, scripts: Path, scratch: Path, aimet_python: Path) -> None:
        super().__init__(scripts, scratch)
        self.aimet_python = aimet_python

    def tune(self, model: Path, samples: Path, goal_db: float) -> tuple[Path, Cost, dict[str, Any]]:
        out, report = self.scratch / "ours.onnx", self.scratch / "ours.json"
        cost = cost_of(BITWRIGHT, "tune", model, "--data", samples, "--min-sqnr", goal_db, "-o", out, "--json", report)
        return out, cost, json.loads(report.read_text())

    def goals(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "Goal, dB", "SQNR, dB", "Speed", "Times smaller", "Layers", "Job, s"]
        for name in names or [f"{name}={goal}" for name, goal in GOALS_DB.items()]:
            workload, goal = self.workload(name.rpartition("=")[0]), name.rpartition("=")[2]
            model, cost, report = self.tune(workload / "model.onnx", workload / "calib", float(goal))
            (score,) = self.judge(workload, model)
            figures = [f"{score['sqnr_db']:.1f}", f"{score['speedup']:.2f}", f"{score['size_ratio']:.2f}"]
            yield [workload.name, goal, *figures, census(report), f"{cost.seconds:.1f}"]

    def aimet(self, _: list[str]) -> Iterator[Row]:
        yield ["Search", "SQNR, dB", "Speed", "Job, s", "Peak MB"]
        workload, theirs = self.workload("resnet18"), self.scratch / "aimet.onnx"
        ours, cost, _report = self.tune(workload / "model.onnx", self.repeated(workload, 1, 32), 32)
        job = ["aimet-search", workload, theirs, "--limit", 32, "--min-sqnr", 32]
        peer = json.loads(output_of(self.aimet_python, "-B", self.scripts / "peer.py", *job).splitlines()[-1])
        costs = {"Bitwright": (cost.seconds, cost.peak_mb), "AIMET": (peer["seconds"], peer["peak_mb"])}
        for (maker, (seconds, peak_mb)), score in zip(costs.items(), self.judge(workload, ours, theirs), strict=True):
            yield [maker, f"{score['sqnr_db']:.1f}", f"{score['speedup']:.2f}", f"{seconds:.1f}", f"{peak_mb:.0f}"]

    def layers(self, _: list[str]) -> Iterator[Row]:
        yield ["Layers", "Goal, dB", "With outliers", "Not in integers", "Job, s"]
        width, rows = 256, 32
        samples = self.scratch / "chain.npz"
        np.savez(samples, h0=np.random.default_rng(1).uniform(-1, 1, (40 * rows, width)).astype("f4"))
        # Ten times the layers have ten times the noise.
        for count, goal_db in ((50, 18), (500, 8)):
            outliers = (count // 5, 3 * count // 4)
            onnx.save(chain_with_outliers(count, outliers, width, rows), self.scratch / "chain.onnx")
            _model, cost, report = self.tune(self.scratch / "chain.onnx", samples, goal_db)
            spared = [layer["name"][2:] for layer in report["layers"] if not layer["runs_as_integer"]]
            yield [str(count), str(goal_db), ", ".join(map(str, outliers)), ", ".join(spared), f"{cost.seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Give each workload its goal, as in resnet18=30.")
    parser.add_argument("--aimet-python", type=Path, default=sys.executable, help="a Python that has aimet-onnx")
    print_tables(Tuning, "goals aimet layers", parser)


if __name__ == "__main__":
    main()
