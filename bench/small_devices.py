"""Measures TFLite results on LiteRT, TensorFlow Lite Micro and Vela, beside Google's quantizer."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measure import BITWRIGHT, cost_of
from other_runtimes import OtherRuntimes
from workloads import Row, census, print_tables


class SmallDevices(OtherRuntimes):
    def tflite(self, model: Path, *options: object) -> tuple[Path, dict[str, Any]]:
        out, report = self.scratch / "ours.tflite", self.scratch / "ours.json"
        cost_of(BITWRIGHT, "quantize", model, "-o", out, "--json", report, *options)
        return out, json.loads(report.read_text())

    def ethos(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "Made by", "SQNR, dB", "Verdict's", "Cycles", "SRAM, KiB", "Bytes", "Left to the CPU"]
        for name in names or ["resnet8", "vww_mobilenet"]:
            workload, peer = self.workload(name), self.scratch / "peer.tflite"
            job = ["--data", workload / "calib", "--eval-data", workload / "eval", "--target", "ethos-u"]
            ours, report = self.tflite(workload / "model.onnx", *job)
            self.script("peer.py", "ai-edge", workload, peer)
            figures = zip(
                self.scores("micro", workload, ours, peer), self.scores("vela", workload, ours, peer), strict=True
            )
            makers = [("Bitwright", f"{report['verdict']['sqnr_db']:.1f}"), ("ai-edge", "")]
            for (maker, verdict), (run, vela) in zip(makers, figures, strict=True):
                costs = [
                    f"{vela['cycles']:,.0f}",
                    f"{vela['sram_kib']:.1f}",
                    f"{run['bytes']:,}",
                    str(vela["cpu_operators"]),
                ]
                yield [workload.name, maker, f"{run['sqnr_db']:.1f}", verdict, *costs]

    def litert(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "Layers", "Verdict, dB", "Judge's", "Speed"]
        for name in names or ["kws_dscnn", "mnist", "ultraface", "yunet", "fastestdet", "resnet18"]:
            workload = self.workload(name)
            small = self.with_few_samples(workload)
            job = ["--data", workload / "calib", "--eval-data", small / "eval", "--precision", "w8a8"]
            ours, report = self.tflite(workload / "model.onnx", *job)
            figures = [report["verdict"]["sqnr_db"], self.scores("litert", small, ours)[0]["sqnr_db"]]
            yield [
                workload.name,
                census(report),
                *(f"{each:.1f}" for each in figures),
                f"{report['verdict']['speedup']:.2f}",
            ]

    def kept(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "ort-tuned-7bit, dB", "Converted"]
        for name in names or ["resnet8"]:
            workload = self.workload(name)
            peer = self.peer("ort-tuned-7bit", workload)
            before = json.loads(self.script("judge.py", workload, peer)[-1])
            after = self.scores("litert", workload, self.tflite(peer)[0])[0]
            yield [workload.name, f"{before['sqnr_db']:.1f}", f"{after['sqnr_db']:.1f}"]


def main() -> None:
    print_tables(SmallDevices, "ethos litert kept", argparse.ArgumentParser(description=__doc__))


if __name__ == "__main__":
    main()
