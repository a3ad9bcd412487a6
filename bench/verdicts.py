"""Measures how true the verdict is, whether the default repeats, and what a cure gains."""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import output_of
from refining import ENCODERS, precision_for
from workloads import CNNS, Bench, Row, print_tables

FRESH_PROCESS = """
import os, sys, numpy, onnxruntime
def resident(): return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
feeds = {name: array for name, array in numpy.load(sys.argv[2]).items() if name != "labels"}
options, before = onnxruntime.SessionOptions(), resident()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
for _ in range(3): session.run(None, feeds)
print(resident() - before)
"""
ODD_GRAPHS = "mnist magika silero_vad gtcrn basic_pitch"


class Verdicts(Bench):
    def part_of(self, workload: Path, files: list[Path]) -> Path:
        """Returns a workload that has only these samples to judge on."""
        part = Path(tempfile.mkdtemp(dir=self.scratch))
        (part / "eval").mkdir()
        (part / "model.onnx").symlink_to(workload / "model.onnx")
        for file in files:
            (part / "eval" / file.name).symlink_to(file)
        return part

    def intervals(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "Task", "Verdict, dB", "Its low", "The judge's", "Memory, MB", "A fresh process's"]
        for name in names or f"{CNNS} {ODD_GRAPHS} {ENCODERS}".split():
            workload = self.workload(name)
            files = sorted((workload / "eval").iterdir())
            if len(files) < 100:
                continue
            given, other = (
                self.part_of(workload, half) for half in (files[: len(files) // 2], files[len(files) // 2 :])
            )
            job = ["--precision", precision_for(workload), "--eval-data", str(given / "eval")]
            model, _, report = self.quantize(workload, *job)
            verdict = report["verdict"]
            worst = min(
                (each for each in verdict["metrics"] if each["metric"] == "sqnr_db"), key=lambda each: each["value"]
            )
            judged = json.loads(self.script("judge.py", other, model)[-1])["sqnr_db"]
            fresh = float(output_of(sys.executable, "-c", FRESH_PROCESS, model, files[0]))
            figures = (worst["value"], worst["low"], judged, verdict["memory_mb"], fresh)
            yield [name, verdict["tasks"][0]["task"], *(f"{figure:.1f}" for figure in figures)]

    def repeats(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "Different files in three runs", "First job, s", "Last job, s"]
        for name in names or f"{CNNS} {ODD_GRAPHS} {ENCODERS}".split():
            os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=self.scratch)
            files, seconds = set(), []
            for _ in range(3):
                model, cost, _ = self.quantize(self.workload(name))
                files.add(model.read_bytes())
                seconds.append(cost.seconds)
            yield [name, str(len(files)), f"{seconds[0]:.1f}", f"{seconds[-1]:.1f}"]

    def cures(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "`w8a8`, dB", "Cured", "Speed", "Cured", "Times smaller", "Cured", "Job, s"]
        for name in names or ["fastestdet", "yunet", "ppocr_cls"]:
            workload, cure = self.workload(name), str(self.scratch / f"{name}.yaml")
            model, cost, _ = self.quantize(workload, "--precision", "w8a8", "--save-cure", cure)
            before = model.rename(self.scratch / "before.onnx")
            scores = self.judge(workload, before, self.quantize(workload, "--config", cure)[0])
            shown = {"sqnr_db": "{:.1f}", "speedup": "{:.2f}", "size_ratio": "{:.2f}"}
            yield [
                name,
                *(form.format(score[key]) for key, form in shown.items() for score in scores),
                f"{cost.seconds:.0f}",
            ]


def main() -> None:
    print_tables(Verdicts, "intervals repeats cures", argparse.ArgumentParser(description=__doc__))


if __name__ == "__main__":
    main()
