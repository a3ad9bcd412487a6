"""Quantizes a workload with a peer, as that peer's manual says to. Each recipe imports only its own tool."""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ.update(ORT_DISABLE_TELEMETRY="1", NNCF_CI="1")

PER_CHANNEL_OPSET = 13


class Job:
    def __init__(self, workload: Path, scratch: Path) -> None:
        import onnx

        self.files = sorted((workload / "calib").glob("*.npz"))
        self.scratch = scratch
        self.model = onnx.load(workload / "model.onnx")
        if min(entry.version for entry in self.model.opset_import if not entry.domain) < PER_CHANNEL_OPSET:
            self.model = onnx.version_converter.convert_version(self.model, PER_CHANNEL_OPSET)
            self.model.ir_version = max(self.model.ir_version, 7)
        weights = {tensor.name for tensor in self.model.graph.initializer}
        for port in [port for port in self.model.graph.input if port.name in weights]:
            self.model.graph.input.remove(port)
        self.inputs = [port.name for port in self.model.graph.input]

    def feeds(self, file: Path) -> dict[str, Any]:
        import numpy as np

        with np.load(file) as arrays:
            return {name: arrays[name] for name in self.inputs}

    def all_feeds(self) -> Iterator[dict[str, Any]]:
        return map(self.feeds, self.files)

    def preprocessed(self) -> Path:
        """As ONNX Runtime wants it. The model in memory is dropped, so that it does not count against that tool."""
        from onnxruntime.quantization import quant_pre_process

        given, ready = self.scratch / "given.onnx", self.scratch / "ready.onnx"
        given.write_bytes(self.model.SerializeToString())
        del self.model
        quant_pre_process(given, ready, skip_symbolic_shape=True)
        return ready


def ort_static(method: str, seven_bits: bool) -> Callable[[Job, Path], None]:
    def recipe(job: Job, out: Path) -> None:
        from types import SimpleNamespace

        from onnxruntime.quantization import CalibrationMethod, QuantType, quantize_static

        feeds = job.all_feeds()
        quantize_static(
            job.preprocessed(),
            out,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            calibrate_method=CalibrationMethod[method],
            activation_type=QuantType.QUInt8,
            per_channel=True,
            reduce_range=seven_bits,
        )

    return recipe


def ort_dynamic(job: Job, out: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(job.preprocessed(), out, per_channel=True, reduce_range=True)


def with_nncf(job: Job, out: Path) -> None:
    import nncf

    kind = nncf.ModelType.TRANSFORMER if "input_ids" in job.inputs else None
    result = nncf.quantize(job.model, nncf.Dataset(job.files, job.feeds), subset_size=len(job.files), model_type=kind)
    out.write_bytes(result.SerializeToString())


def with_aimet(job: Job, out: Path) -> None:
    from aimet_onnx import QuantizationSimModel
    from aimet_onnx.batch_norm_fold import fold_all_batch_norms_to_weight

    fold_all_batch_norms_to_weight(job.model)
    simulation = QuantizationSimModel(job.model, dummy_input=job.feeds(job.files[0]))
    simulation.compute_encodings(job.all_feeds())
    out.write_bytes(simulation.to_onnx_qdq(prequantize_constants=True).SerializeToString())


RECIPES = {
    "ort-tuned": ort_static("MinMax", seven_bits=False),
    "ort-tuned-7bit": ort_static("MinMax", seven_bits=True),
    "ort-percentile-7bit": ort_static("Percentile", seven_bits=True),
    "ort-dynamic-7bit": ort_dynamic,
    "nncf": with_nncf,
    "aimet": with_aimet,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("workload", type=Path, help="a folder with model.onnx and calib/")
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        RECIPES[arguments.recipe](Job(arguments.workload, Path(scratch)), arguments.out)


if __name__ == "__main__":
    main()
