"""Measures language models beside llama.cpp, and what each of their steps gains."""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from measure import BITWRIGHT, ROOT, Cost, cost_of, output_of
from workloads import Bench, Row, census, print_tables

DECODER = "smollm2_genai"
STEPS = ["smoothing", "rotation", "propagation", "clipping", "rounding"]
GENERATE = """
import sys, onnxruntime_genai as genai
model = genai.Model(sys.argv[1])
tokenizer, settings = genai.Tokenizer(model), genai.GeneratorParams(model)
settings.set_search_options(max_length=16)
generator = genai.Generator(model, settings)
generator.append_tokens(tokenizer.encode("The capital of France is"))
while not generator.is_done(): generator.generate_next_token()
print(repr(tokenizer.decode(generator.get_sequence(0))))
"""


def write_large_decoder(folder: Path, like: Path) -> int:
    """It is `like` with three times the heads and the widths, and random weights. Returns their bytes."""
    rng, factor = np.random.default_rng(0), 3
    model, config = onnx.load(like / "model.onnx"), json.loads((like / "genai_config.json").read_bytes())
    graph, vocabulary = model.graph, config["model"]["vocab_size"]
    del graph.value_info[:]
    for attribute in (each for node in graph.node for each in node.attribute if each.name.endswith("num_heads")):
        attribute.i *= factor
    for port in (each for each in [*graph.input, *graph.output] if each.name.endswith((".key", ".value"))):
        port.type.tensor_type.shape.dim[1].dim_value *= factor
    for field in ("hidden_size", "num_attention_heads", "num_key_value_heads"):
        config["model"]["decoder"][field] *= factor
    folder.mkdir()
    with (folder / "model.onnx.data").open("wb") as data:
        for tensor in graph.initializer:
            if tensor.name.endswith("weight"):
                tensor.dims[:] = [size if size == vocabulary else factor * size for size in tensor.dims]
                tensor.raw_data = (
                    rng.standard_normal(tensor.dims, np.float32) / 50 + (len(tensor.dims) == 1)
                ).tobytes()
            if len(tensor.raw_data) > 4096:
                onnx.external_data_helper.set_external_data(
                    tensor, "model.onnx.data", data.tell(), len(tensor.raw_data)
                )
                data.write(tensor.raw_data)
                tensor.ClearField("raw_data")
    onnx.save(model, folder / "model.onnx")
    (folder / "genai_config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").symlink_to(like / "tokenizer.json")
    return (folder / "model.onnx.data").stat().st_size


def figure_of(verdict: dict[str, Any], metric: str) -> float:
    return float(next(each["value"] for each in verdict["metrics"] if each["metric"] == metric))


class LanguageModels(Bench):
    def __init__(self, scripts: Path, scratch: Path, llama: Path | None) -> None:
        super().__init__(scripts, scratch)
        self.llama = llama

    def workload(self, name: str) -> Path:
        if "/" in name:
            return Path(name)
        exporter = [] if name == DECODER else ["env", f"PYTHONPATH={ROOT / '.toolchain/optimum'}"]
        printed = output_of(*exporter, sys.executable, "-B", self.scripts / "decoders.py", "prepare", name)
        return Path(printed.splitlines()[-1])

    def made(self, command: str, model: Path, data: Path, *options: str) -> tuple[Path, Cost, dict[str, Any]]:
        out, report = self.scratch / f"out{len(list(self.scratch.iterdir()))}", self.scratch / "ours.json"
        cost = cost_of(BITWRIGHT, command, model, "--data", data, "-o", out, "--json", report, *options)
        return out, cost, json.loads(report.read_text())

    def judged(self, name: str, command: str, *options: str) -> tuple[Any, Any, Cost, dict[str, Any]]:
        """Returns the judge's scores of float and of the result, and the job's cost and report."""
        workload = self.workload(name)
        out, cost, report = self.made(command, workload / "model", workload / "calib.txt", *options)
        plain, ours = map(json.loads, self.script("decoders.py", "judge", workload, out))
        if (out / "genai_config.json").exists():
            print("onnxruntime-genai writes", output_of(sys.executable, "-c", GENERATE, out).strip(), file=sys.stderr)
        return plain, ours, cost, report

    def default(self, names: list[str]) -> Iterator[Row]:
        yield [
            "Workload",
            "KL",
            "While decoding",
            "Same texts",
            "Speed",
            "Size",
            "Memory",
            "Verdict's KL",
            "Its speed",
            "Job, s",
        ]
        for name in names or [DECODER, "smollm2_optimum", "t5_small"]:
            plain, ours, cost, report = self.judged(name, "quantize")
            own = (f"{ours[key]:.2g}" if key in ours else "" for key in ("kl", "kl_decoding", "same"))
            shares = (f"{ours[key] / plain[key]:.2f}" if key in ours else "" for key in ("decode", "mb", "resident_mb"))
            verdict = report["verdict"]
            yield [
                name,
                *own,
                *shares,
                f"{figure_of(verdict, 'kl'):.2g}",
                f"{verdict['speedup']:.2f}",
                f"{cost.seconds:.0f}",
            ]

    def sizes(self, names: list[str]) -> Iterator[Row]:
        yield ["Limit", "Layers", "MB", "Resident MB", "KL", "While decoding", "Speed", "Job, s", "Peak MB"]
        for limit in ("105MB", "92MB"):
            job = ["--minimize", "error", "--effort", "high", "--max-size", limit]
            plain, ours, cost, report = self.judged((names or [DECODER])[0], "tune", *job)
            figures = [
                f"{ours['mb']:.1f}",
                f"{ours['resident_mb']:.0f}",
                f"{ours['kl']:.4f}",
                f"{ours['kl_decoding']:.4f}",
            ]
            yield [
                limit,
                census(report),
                *figures,
                f"{ours['decode'] / plain['decode']:.2f}",
                f"{cost.seconds:.0f}",
                f"{cost.peak_mb:.0f}",
            ]

    def steps(self, names: list[str]) -> Iterator[Row]:
        yield ["Without", "KL", "MB"]
        for count in range(len(STEPS) + 1):
            left_out = [word for step in STEPS[:count] for word in ("--without", step)]
            _, ours, _, _ = self.judged(
                (names or [DECODER])[0], "quantize", "--precision", "w4", "--no-verify", *left_out
            )
            title = f"{'Also ' * (count > 1)}`{STEPS[count - 1]}`" if count else "Nothing"
            yield [title, f"{ours['kl']:.4f}", f"{ours['mb']:.1f}"]

    def large(self, names: list[str]) -> Iterator[Row]:
        yield ["Model, MB", "Job, s", "Peak MB", "Over the model's size"]
        workload, text = self.workload(DECODER), self.scratch / "text.txt"
        size_mb = write_large_decoder(self.scratch / "large", workload / "model") / 2**20
        text.write_text((workload / "calib.txt").read_text()[:16000])
        _, cost, _ = self.made("quantize", self.scratch / "large", text, "--precision", "w4", "--no-verify")
        yield [f"{size_mb:.0f}", f"{cost.seconds:.0f}", f"{cost.peak_mb:.0f}", f"{cost.peak_mb / size_mb:.2f}"]

    def peer(self, names: list[str]) -> Iterator[Row]:
        from gguf_export import write_gguf

        def tool(name: str, *arguments: object) -> str:
            return cost_of((self.llama or Path()) / f"llama-{name}", *arguments).printed

        yield ["llama.cpp", "MB", "KL"]
        plain, importance, logits, text = (
            self.scratch / name for name in ("f32.gguf", "importance.gguf", "logits", "test.txt")
        )
        write_gguf("HuggingFaceTB/SmolLM2-135M-Instruct", plain)
        text.write_text((ROOT.parent / "shared/corpus/text/wikitext2_test_raw.txt").read_text()[:60_000])
        tool(
            "imatrix",
            "-m",
            plain,
            "-f",
            self.workload(DECODER) / "calib.txt",
            "-c",
            256,
            "--chunks",
            160,
            "-o",
            importance,
        )
        scoring = ["-f", text, "-c", 256, "--chunks", 8, "--kl-divergence-base", logits]
        tool("perplexity", "-m", plain, *scoring)
        for kind in ("Q4_K_M", "IQ4_NL"):
            model = self.scratch / f"{kind}.gguf"
            tool("quantize", "--imatrix", importance, plain, model, kind)
            kl = re.findall(r"Mean +KLD: +([\d.]+)", tool("perplexity", "-m", model, *scoring, "--kl-divergence"))[0]
            yield [kind, f"{model.stat().st_size / 1e6:.1f}", f"{float(kl):.4f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=Path, help="the folder of llama.cpp's programs, if they are not on the PATH")
    print_tables(LanguageModels, "default sizes peer steps large", parser)


if __name__ == "__main__":
    main()
