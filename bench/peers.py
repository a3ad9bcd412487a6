"""Runs Bitwright beside ONNX Runtime's quantizer, NNCF and AIMET, and writes peers.md, peers.png and peers.json.

A workload is a folder of your own, with model.onnx and .npz samples in calib/ and eval/; or hub:NAME, as bench/hub.py
takes it; or the name of one in the folder "shared", if that lies beside the checkout.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from importlib import metadata
from operator import itemgetter
from pathlib import Path
from typing import Any

import plots
from measure import BITWRIGHT, ROOT, cost_of, markdown, output_of
from recipes import RECIPES

PREPARE = ROOT.parent / "shared" / "workloads" / "prepare.py"
SHARED_WORKLOADS = ["resnet18", "fastestdet", "vww_mobilenet", "ultraface", "minilm", "distilbert_sst2"]
HUB_WORKLOADS = ["hub:timm/resnet18.a1_in1k", "hub:Xenova/all-MiniLM-L6-v2"]
DEFAULT, QUICK = "bitwright", "bitwright-quick"
TOOLS = [DEFAULT, QUICK, *RECIPES]
PACKAGES = {"ONNX Runtime": "onnxruntime", "NNCF": "nncf", "AIMET": "aimet-onnx"}
# For each figure: its heading, its format, whether more is better, and by what share a lead must exceed the noise.
FIGURES = {
    "sqnr_db": ("SQNR, dB", ".1f", True, 0.01),
    "top1": ("Top-1", ".1%", True, 0.0),
    "speedup": ("Speed", ".2f", True, 0.05),
    "size_ratio": ("Times smaller", ".2f", True, 0.02),
    "seconds": ("Job, s", ".1f", False, 0.05),
    "peak_mb": ("Peak MB", ".0f", False, 0.05),
}

Result = dict[str, Any]


def folder_of(workload: str) -> Path:
    if workload.startswith("hub:"):
        made = output_of(sys.executable, ROOT / "bench/hub.py", workload.removeprefix("hub:"), ROOT / "build/workloads")
    elif Path(workload).is_dir() or not PREPARE.is_file():
        made = workload
    else:
        made = output_of(sys.executable, "-B", PREPARE, workload)
    folder = Path(made.splitlines()[-1]).absolute()
    for needed in ("model.onnx", "calib/*.npz", "eval/*.npz"):
        if not any(folder.glob(needed)):
            raise SystemExit(f"'{workload}' has no {needed}; see --help for what a workload is")
    return folder


def command_of(tool: str, folder: Path, out: Path, is_text: bool) -> list[object]:
    if tool in RECIPES:
        return [sys.executable, ROOT / "bench/recipes.py", tool, folder, out]
    precision = ["--precision", "w8-dynamic"] if is_text else ["--precision", "w8a8", "--calibrator", "percentile"]
    options = [*precision, "--effort", "low", "--no-verify"] if tool == QUICK else []
    # Timings that were kept would spare our job some of its work.
    ours = ["env", f"XDG_CACHE_HOME={out.parent}", BITWRIGHT]
    return [*ours, "quantize", folder / "model.onnx", "--data", folder / "calib", "-o", out, *options]


def run_workload(folder: Path, tools: list[str]) -> list[Result]:
    with zipfile.ZipFile(next(folder.glob("calib/*.npz"))) as sample:
        is_text = "input_ids.npy" in sample.namelist()
    # Dynamic ranges are for transformers, and the percentile recipe needs all of its samples to have one shape.
    unfit = "ort-percentile-7bit" if is_text else "ort-dynamic-7bit"
    results: dict[Path, Result] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for tool in (tool for tool in tools if tool != unfit):
            print(f"{folder.name}: {tool}", file=sys.stderr, flush=True)
            out = Path(scratch, f"{tool}.onnx")
            results[out] = {"workload": folder.name, "tool": tool}
            try:
                cost = cost_of(*command_of(tool, folder, out, is_text))
                results[out] |= {"seconds": cost.seconds, "peak_mb": cost.peak_mb}
            except SystemExit as failure:
                results[out]["failure"] = str(failure).strip().splitlines()[-1]
        written = [out for out, result in results.items() if "failure" not in result]
        scored = output_of(sys.executable, ROOT / "bench/scoring.py", folder, folder / "model.onnx", *written)
    of_float, *scores = map(json.loads, scored.splitlines())
    for out, score in zip(written, scores, strict=True):
        results[out] |= score | {"float_top1": of_float.get("top1")}
    return list(results.values())


def table(results: list[Result]) -> Iterator[list[str]]:
    yield ["Workload", "Tool", *(heading for heading, *_ in FIGURES.values())]
    for result in results:
        cells = [format(result[key], form) if key in result else "" for key, (_, form, *_) in FIGURES.items()]
        if result.get("float_top1") and result["tool"] == DEFAULT:
            cells[1] += f" (float {result['float_top1']:.1%})"
        if "failure" in result:
            cells[0] = f"failed: {result['failure'][:120]}"
        yield [result["workload"], result["tool"], *cells]


def losses(results: list[Result]) -> Iterator[list[str]]:
    """Each figure in which the best peer beats one of our jobs."""
    yield ["Workload", "Job", "Figure", "Ours", "Theirs", "Peer"]
    for ours in (result for result in results if result["tool"] in (DEFAULT, QUICK)):
        peers = [result for result in results if result["workload"] == ours["workload"] and result["tool"] in RECIPES]
        for key, (heading, form, is_gain, noise) in FIGURES.items():
            best = (max if is_gain else min)((p for p in peers if key in p), key=itemgetter(key), default=None)
            if best and key in ours and (1 if is_gain else -1) * (best[key] - ours[key]) > noise * abs(ours[key]):
                figures = format(ours[key], form), format(best[key], form)
                yield [ours["workload"], ours["tool"], heading, *figures, best["tool"]]


def machine() -> str:
    facts = Path("/proc/cpuinfo").read_text()
    name = next(line for line in facts.splitlines() if line.startswith("model name")).partition(": ")[2]
    vectors = "AVX-512 VNNI" if "avx512_vnni" in facts else "AVX-512" if "avx512f" in facts else "AVX2"
    installed = {each.name.replace("_", "-").lower(): each.version for each in metadata.distributions()}
    versions = [f"{title} {installed.get(package, 'is not installed')}" for title, package in PACKAGES.items()]
    ours = f"Bitwright {output_of(BITWRIGHT, '--version').split()[-1]}"
    return f"{len(os.sched_getaffinity(0))} cores of {name}, {vectors}; {', '.join([ours, *versions])}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="by default six shared ones, or two hub ones")
    parser.add_argument("--tool", choices=TOOLS, action="append", help="only this one; may be repeated")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "results", help="the folder to write to")
    arguments = parser.parse_args()
    names = arguments.workloads or (SHARED_WORKLOADS if PREPARE.is_file() else HUB_WORKLOADS)
    folders = [folder_of(name) for name in names]
    arguments.out.mkdir(parents=True, exist_ok=True)
    results = [result for folder in folders for result in run_workload(folder, arguments.tool or TOOLS)]
    caption = machine()
    parts = [f"{caption}.", markdown(table(results)), "Where a peer is ahead:", markdown(losses(results))]
    print(text := "\n\n".join(parts))
    (arguments.out / "peers.md").write_text(text + "\n")
    (arguments.out / "peers.json").write_text(json.dumps({"machine": caption, "results": results}, indent=1) + "\n")
    plots.draw(results, TOOLS, caption, arguments.out / "peers.png")


if __name__ == "__main__":
    main()
