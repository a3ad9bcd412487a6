"""A script as users write it for ONNX Runtime's quantizer, with the module to import as an argument."""

from __future__ import annotations

import argparse
import importlib
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

RECIPES = ("static", "per-channel", "qoperator", "percentile", "entropy", "dynamic")
# ONNX Runtime's histograms keep every activation of every sample in memory.
HISTOGRAM_SAMPLES = 64


def options_of(recipe: str, quantization: Any) -> dict[str, Any]:
    unsigned = {"activation_type": quantization.QuantType.QUInt8}
    return {
        "static": {},
        "per-channel": {**unsigned, "per_channel": True},
        "qoperator": {**unsigned, "quant_format": quantization.QuantFormat.QOperator},
        "percentile": {"calibrate_method": quantization.CalibrationMethod.Percentile},
        "entropy": {"calibrate_method": quantization.CalibrationMethod.Entropy},
    }[recipe]


class Reader:
    def __init__(self, files: list[Path]) -> None:
        self.files = iter(files)

    def get_next(self) -> dict[str, Any] | None:
        file = next(self.files, None)
        return {name: array for name, array in np.load(file).items() if name != "labels"} if file else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", choices=["onnxruntime.quantization", "bitwright.ort"])
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("workload", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    quantization = importlib.import_module(arguments.module)
    files = sorted((arguments.workload / "calib").iterdir())
    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder, "prepared.onnx")
        quantization.quant_pre_process(arguments.workload / "model.onnx", prepared, skip_symbolic_shape=True)
        if arguments.recipe == "dynamic":
            quantization.quantize_dynamic(prepared, arguments.out)
        else:
            reader = Reader(files[:HISTOGRAM_SAMPLES] if arguments.recipe in ("percentile", "entropy") else files)
            quantization.quantize_static(prepared, arguments.out, reader, **options_of(arguments.recipe, quantization))


if __name__ == "__main__":
    main()
