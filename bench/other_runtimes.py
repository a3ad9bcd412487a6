"""Measures results on Qualcomm's emulator and on OpenVINO, beside each vendor's usual quantizer."""

from __future__ import annotations

import argparse
import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workloads import Bench, Row, census, print_tables


class OtherRuntimes(Bench):
    def peer(self, recipe: str, workload: Path) -> Path:
        model = self.scratch / f"{recipe}.onnx"
        self.script("peer.py", recipe, workload, model)
        return model

    def scores(self, runtime: str, workload: Path, *arguments: object) -> list[dict[str, Any]]:
        lines = self.script("runtimes.py", runtime, workload, *arguments)
        return [json.loads(line) for line in lines if line.startswith("{")]

    def with_few_samples(self, workload: Path) -> Path:
        """The emulator is slow, and figures on so few samples compare only if they are the very same."""
        small, files = self.scratch / workload.name, sorted((workload / "eval").iterdir())
        (small / "eval").mkdir(parents=True)
        count = min(max(16_000_000 // files[0].stat().st_size, 16), 200, len(files))
        for file in [workload / "model.onnx", *(files[i * len(files) // count] for i in range(count))]:
            (small / file.relative_to(workload)).symlink_to(file)
        return small

    def emulator(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "Verdict, dB", "Judge's", "ort-qnn", "Lead", "Left to the CPU"]
        leads = []
        for name in names or ["resnet8", "kws_dscnn", "vww_mobilenet", "ultraface", "fastestdet", "yunet", "resnet18"]:
            workload = self.workload(name)
            small = self.with_few_samples(workload)
            job = ["--target", "qnn", "--provider", "qnn", "--precision", "w8a8", "--eval-data", str(small / "eval")]
            model, _, report = self.quantize(workload, *job)
            ours, theirs = self.scores("htp", small, model, self.peer("ort-qnn", workload))
            leads.append(ours["sqnr_db"] - theirs["sqnr_db"])
            figures = [each["sqnr_db"] for each in (report["verdict"], ours, theirs)]
            yield [
                workload.name,
                *(f"{each:.1f}" for each in [*figures, leads[-1]]),
                ", ".join(ours["on_cpu"]) or "none",
            ]
        yield ["Median", "", "", "", f"{statistics.median(leads):.1f}", ""]

    def openvino(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "Layers", "SQNR, dB", "NNCF's", "Speed", "NNCF's", "Verdict's speed"]
        for name in names or ["resnet8", "vww_mobilenet", "ultraface", "resnet18", "minilm"]:
            workload = self.workload(name)
            model, _, report = self.quantize(workload, "--target", "openvino")
            peer = self.peer("nncf-transformer" if workload.name == "minilm" else "nncf", workload)
            scores = self.scores("openvino", workload, model, peer, "--limit", 200)
            yield [
                workload.name,
                census(report),
                *(f"{score['sqnr_db']:.1f}" for score in scores),
                *(f"{score['speedup']:.2f}" for score in [*scores, report["verdict"]]),
            ]


def main() -> None:
    print_tables(OtherRuntimes, "emulator openvino", argparse.ArgumentParser(description=__doc__))


if __name__ == "__main__":
    main()
