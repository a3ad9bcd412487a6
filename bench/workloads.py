"""Measures Bitwright on real models beside its peers.

The workloads, the judge and the peers' recipes come from a folder outside the project.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
from measure import BITWRIGHT, ROOT, Cost, cost_of, output_of, print_table

CNNS = "resnet18 resnet8 kws_dscnn vww_mobilenet fastestdet ultraface yunet superres ppocr_cls"
OTHERS = "mnist magika silero_vad gtcrn basic_pitch minilm distilbert_sst2 vit_base"
TARGETS = "ort-cpu ort-cpu-vnni ort-cpu-arm tensorrt qnn embedded-scaled embedded-pow2"
IMPORTED_RECIPES = "ort-default ort-tuned ort-dynamic nncf aimet"
MODULE_COMMAND = (sys.executable, "-m", "bitwright")

ORT_CASES = [
    *((name, "static") for name in CNNS.split()),
    ("resnet18", "per-channel"),
    ("ultraface", "qoperator"),
    ("resnet8", "percentile"),
    ("resnet8", "entropy"),
    ("minilm", "dynamic"),
    ("distilbert_sst2", "dynamic"),
]

Row = list[str]


def side_by_side(scores: list[dict[str, Any]], seconds: list[float]) -> Row:
    return [
        *(f"{score['sqnr_db']:.1f}" for score in scores),
        *(f"{score['speedup']:.2f}" for score in scores),
        *(f"{each:.1f}" for each in seconds),
    ]


def census(report: dict[str, Any]) -> str:
    counts = Counter(layer["precision"] for layer in report["layers"])
    return ", ".join(f"{count} `{precision}`" for precision, count in counts.most_common())


def node_count(graph: onnx.GraphProto) -> int:
    nested = (attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g"))
    return len(graph.node) + sum(map(node_count, nested))


class Bench:
    def __init__(self, scripts: Path, scratch: Path) -> None:
        self.scripts = scripts
        self.scratch = scratch

    def script(self, name: str, *arguments: object) -> list[str]:
        if not (self.scripts / name).is_file():
            raise SystemExit(f"{self.scripts} holds no {name}; name the workloads' folder with --scripts")
        command = [sys.executable, "-B", self.scripts / name, *arguments]
        return output_of(*command).splitlines()

    def workload(self, name: str) -> Path:
        return Path(name if "/" in name else self.script("prepare.py", name)[-1])

    def judge(self, workload: Path, *models: Path, limit: int | None = None) -> list[dict[str, Any]]:
        """Each model's score, with the median of three speeds."""

        def scores(samples: int | None) -> list[dict[str, Any]]:
            lines = self.script("judge.py", workload, *models, *(["--limit", samples] if samples else []))
            return [json.loads(line) for line in lines]

        runs = zip(scores(limit), scores(4), scores(4), strict=True)
        return [run[0] | {"speedup": statistics.median(score["speedup"] for score in run)} for run in runs]

    def quantize(
        self, workload: Path, *options: str, command: Sequence[object] = (BITWRIGHT,)
    ) -> tuple[Path, Cost, dict[str, Any]]:
        out, report = self.scratch / "ours.onnx", self.scratch / "ours.json"
        job = [*command, "quantize", workload / "model.onnx", "--data", workload / "calib"]
        cost = cost_of(*job, "-o", out, "--json", report, *options)
        return out, cost, json.loads(report.read_text())

    def repeated(self, workload: Path, copies: int, most: int | None = None) -> Path:
        """A folder with that many links to each calibration sample, or to the first of them."""
        samples = Path(tempfile.mkdtemp(dir=self.scratch))
        for copy in range(copies):
            for file in sorted((workload / "calib").iterdir())[:most]:
                (samples / f"{copy}-{file.name}").symlink_to(file)
        return samples

    def inference(self, model: Path, samples: Path) -> float:
        return float(output_of(sys.executable, ROOT / "bench/inference.py", model, samples).split()[0])

    def default(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "Layers", "SQNR, dB", "Speed", "Times smaller", "Job, s"]
        for name in names or f"{CNNS} {OTHERS}".split():
            workload = self.workload(name)
            model, cost, report = self.quantize(workload)
            (score,) = self.judge(workload, model)
            figures = [f"{score['sqnr_db']:.1f}", f"{score['speedup']:.2f}", f"{score['size_ratio']:.2f}"]
            yield [name, census(report), *figures, f"{cost.seconds:.1f}"]

    def python(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "Command, s", "Call", "Script", "On a generator", "Same file", "Peak MB", "At 10 times"]
        for name in names or ["resnet8", "ultraface", "resnet18"]:
            workload, from_path, generated = self.workload(name), self.scratch / "path", self.scratch / "generated"
            job = [sys.executable, ROOT / "bench/python_job.py", workload]
            rounds = []
            for _ in range(7):
                native = self.quantize(workload, "--precision", "w8a8")[1].seconds
                as_module = self.quantize(workload, "--precision", "w8a8", command=MODULE_COMMAND)[1].seconds
                script, generator = cost_of(*job, from_path), cost_of(*job, generated, 1)
                call, generator_call = (float(cost.printed.split()[-1]) for cost in (script, generator))
                rounds.append((native, call / native, script.seconds / as_module, generator_call / native))
            figures = (f"{statistics.median(column):.2f}" for column in zip(*rounds, strict=True))
            same = len({file.read_bytes() for file in (self.scratch / "ours.onnx", from_path, generated)}) == 1
            peaks = (f"{cost_of(*job, generated, copies).peak_mb:.0f}" for copies in (1, 10))
            yield [name, *figures, "yes" if same else "no", *peaks]

    def ort(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "Recipe", "SQNR, dB", "Theirs", "Speed", "Theirs", "Script, s", "Theirs"]
        for name, recipe in ORT_CASES:
            if names and name not in names:
                continue
            workload = self.workload(name)
            models = {
                module: self.scratch / f"{module}.onnx" for module in ("bitwright.ort", "onnxruntime.quantization")
            }
            script = [sys.executable, ROOT / "bench/ort_script.py"]
            costs = [cost_of(*script, module, recipe, workload, model) for module, model in models.items()]
            yield [
                name,
                recipe,
                *side_by_side(self.judge(workload, *models.values()), [cost.seconds for cost in costs]),
            ]

    def optimize(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "Nodes before", "After", "onnxslim's", "SQNR, dB", "Speed", "Job, s", "onnxslim's"]
        for name in names or f"{CNNS} {OTHERS} smollm2".split():
            workload, ours, theirs = self.workload(name), self.scratch / "ours.onnx", self.scratch / "slim.onnx"
            model = workload / "model.onnx"
            costs = [
                cost_of(BITWRIGHT, "optimize", model, "-o", ours),
                cost_of(sys.executable, "-m", "onnxslim", model, theirs),
            ]
            counts = (node_count(onnx.load(file, load_external_data=False).graph) for file in (model, ours, theirs))
            (score,) = self.judge(workload, ours, limit=16)
            figures = [f"{score['sqnr_db']:.0f}", f"{score['speedup']:.2f}", *(f"{cost.seconds:.2f}" for cost in costs)]
            yield [name, *map(str, counts), *figures]

    def targets(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "Target", "Broken rules", "Simulated", "SQNR, dB", "Agreement", "On this CPU"]
        for name in names or ["resnet8", "resnet18"]:
            workload, model, stats = self.workload(name), self.scratch / "ours.onnx", self.scratch / "stats"
            output_of(BITWRIGHT, "calibrate", workload / "model.onnx", "--data", workload / "calib", "-o", stats)
            for target in TARGETS.split():
                job = [
                    BITWRIGHT,
                    "quantize",
                    workload / "model.onnx",
                    "--stats",
                    stats,
                    "--eval-data",
                    workload / "eval",
                ]
                options = ["--target", target, "--precision", "w8a8", "-o", model, "--json", "-"]
                report = json.loads(output_of(*job, *options))
                verdict, score = report["verdict"], json.loads(self.script("judge.py", workload, model)[-1])
                figures = [f"{verdict['sqnr_db']:.1f}", f"{verdict['agreement']:.1%}", f"{score['agreement']:.1%}"]
                yield [name, target, str(len(report["violations"])), "yes" if verdict["simulated"] else "no", *figures]

    def numeric(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", "Job", "Plain inference, s", "Job, s", "Ratio", "Peak MB", "At 10 times"]
        config = self.scratch / "candidates.yaml"
        config.write_text("global: [w8a8, {precision: w8a8, calibrator: mse}, w8]")
        for name in names or ["resnet18"]:
            workload = self.workload(name)
            model, quantized = workload / "model.onnx", self.quantize(workload, "--precision", "w8a8")[0]
            plain = [self.inference(each, workload / "calib") for each in (model, quantized)]
            jobs = {
                "compare": (["compare", model, quantized], sum(plain)),
                "compare --no-diagnosis": (["compare", model, quantized, "--no-diagnosis"], sum(plain)),
                "shadow": (["shadow", model, "--config", config], plain[0]),
            }
            folders = [workload / "calib", *(self.repeated(workload, copies, most=32) for copies in (1, 10))]
            for title, (job, seconds) in jobs.items():
                whole, *sized = (cost_of(BITWRIGHT, *job, "--data", each, "--threads", 1) for each in folders)
                figures = [f"{seconds:.1f}", f"{whole.seconds:.1f}", f"{whole.seconds / seconds:.2f}"]
                yield [name, f"`{title}`", *figures, *(f"{cost.peak_mb:.0f}" for cost in sized)]

    def imports(self, names: list[str]) -> Iterator[Row]:
        yield ["Workload", *IMPORTED_RECIPES.split()]
        for name in names or ["resnet8", "kws_dscnn", "ultraface", "ppocr_cls"]:
            yield [name, *(self.round_trip(self.workload(name), recipe) for recipe in IMPORTED_RECIPES.split())]

    def round_trip(self, workload: Path, recipe: str) -> str:
        """The SQNR of a peer's model once it is imported and lowered, against that model."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as scratch:
            folder = Path(scratch)
            (folder / "eval").symlink_to(workload / "eval")
            self.script("peer.py", recipe, workload, folder / "model.onnx", "--limit", 16)
            output_of(
                BITWRIGHT, "import", folder / "model.onnx", "-o", folder / "float", "--save-plan", folder / "plan"
            )
            output_of(BITWRIGHT, "lower", folder / "float", "--plan", folder / "plan", "-o", folder / "again.onnx")
            score = json.loads(self.script("judge.py", folder, folder / "again.onnx", "--limit", 32)[-1])
        return f"{score['sqnr_db']:.0f}"


def print_tables(bench: Callable[..., Bench], titles: str, parser: argparse.ArgumentParser) -> None:
    """Each title is a method of the bench. The parser's own options go to its constructor."""
    parser.add_argument("--scripts", type=Path, default=ROOT.parent / "shared" / "workloads", help="the judge's folder")
    parser.add_argument("--table", choices=titles.split(), action="append", help="only this table")
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="only these; each a name, or a prepared folder")
    options = vars(parser.parse_args())
    chosen, names = options.pop("table"), options.pop("names")
    with tempfile.TemporaryDirectory() as scratch:
        made = bench(scratch=Path(scratch), **options)
        for title in chosen or titles.split():
            print_table(title, getattr(made, title)(names))


def main() -> None:
    print_tables(
        Bench,
        "default python ort optimize targets imports numeric",
        argparse.ArgumentParser(description=__doc__),
    )


if __name__ == "__main__":
    main()
