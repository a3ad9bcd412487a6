"""Fuzzes the readers with libFuzzer, from seeds that the tests' own models give. 'make fuzz' builds and runs this."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "tests" / "python")]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np  # noqa: E402
from random_graphs import RandomGraph  # noqa: E402
from support import build, draw  # noqa: E402

import bitwright  # noqa: E402

BUILD = ROOT / "build-fuzz"
STORED = ROOT / "tests" / "stored"
READERS = ["model", "tflite", "plan", "statistics", "encodings", "npy", "npz", "checkpoint"]


def seed_models(folder):
    graph = """(float[n,16] x, bool go) => (float[n,16] y) {
        h = mine.Block(x, w)
        y = If(go) <then_branch = a () => (float[n,16] t) { t = Gemm(h, w, b) },
                    else_branch = e () => (float[n,16] f) { f = Relu(h) }> }
        <domain: "mine", opset_import: ["": 17]> Block (a, k) => (out) { out = MatMul(a, k) }"""
    models = [build(graph, domains=["mine"], w=(16, 16), b=(16,)), *(RandomGraph(seed).model() for seed in range(6))]
    forms = [{"precision": each} for each in ("w8a8", "w8a16", "w4a8", "w8-dynamic", "w8", "w4", "fp16")]
    forms += [{"precision": "w8a8", "format": each} for each in ("qoperator", "fake-quant")]
    for index, model in enumerate(models):
        (folder / f"{index}").write_bytes(model.SerializeToString())
        for number, form in enumerate(forms):
            bitwright.quantize(model, draw(model, 2), verify=False, **form).save(folder / f"{index}-{number}")


def seed_tflite(folder):
    """Google's runtimes must be installed, as these come from the tests that use them."""
    from test_tflite_operators import FORMS, READ_ONLY, model_of, one_operator, store

    for name in FORMS:
        for precision in ("float", "w8a8"):
            model = model_of(name)
            result = bitwright.quantize(model, draw(model, 2), target="tflite-micro", precision=precision, verify=False)
            result.save(folder / f"{name}-{precision}.tflite")
    for name, parts in READ_ONLY.items():
        store(one_operator(name, *parts), folder / name)
    bitwright.load(STORED / "tflite-1.onnx").save(folder / "lstm.tflite")


def seed(reader, folder):
    folder.mkdir(parents=True, exist_ok=True)
    model = bitwright.load(STORED / "model.onnx")
    samples = draw(model.to_proto(), 8)
    arrays = [np.ones((2, 3), "f4"), np.asfortranarray(np.ones((2, 3, 2), ">f8")), np.int64(3), np.ones(2, bool)]
    for stored in STORED.glob(f"*{reader}-*.json"):
        (folder / stored.name).write_bytes(stored.read_bytes())
    if reader == "model":
        seed_models(folder)
    elif reader == "tflite":
        seed_tflite(folder)
    elif reader == "plan":
        for precision in ("w8a8", "w4a8", "w8-dynamic", "w4"):
            bitwright.quantize(model, samples, precision=precision, verify=False).plan.save(folder / precision)
    elif reader == "encodings":
        bitwright.encodings_of(bitwright.quantize(model, samples, precision="w8a8").model).save(folder / "aimet")
        old = (
            '{"bitwidth": 8, "dtype": "int", "is_symmetric": "False", "max": 1, "min": 0, "offset": 0, "scale": 0.004}'
        )
        (folder / "old").write_text(
            f'{{"version": "0.6.1", "activation_encodings": {{"x": [{old}]}}, "param_encodings": {{}}}}'
        )
        new = '{"name": "w", "output_dtype": "int8", "y_scale": [0.1, 0.2], "y_zero_point": [0, 0], "axis": 0}'
        (folder / "new").write_text(f'{{"version": "2.0.0", "encodings": [{new}]}}')
        (folder / "cache").write_text("TRT-8601-EntropyCalibration2\nx: 3c010a14\ny: 3d8f4e2b\n")
    elif reader == "npy":
        for index, array in enumerate(arrays):
            np.save(folder / f"{index}.npy", array)
    elif reader == "npz":
        np.savez(folder / "plain.npz", *arrays)
        np.savez_compressed(folder / "compressed.npz", *arrays)


def fuzz(reader, seconds):
    """Whether it found nothing."""
    options = [f"-max_total_time={seconds}", "-timeout=10", "-malloc_limit_mb=512", "-max_len=20000"]
    options += [f"-artifact_prefix={BUILD / 'findings' / reader}-", "-print_final_stats=1"]
    log = BUILD / f"{reader}.log"
    with log.open("w") as file:
        command = [BUILD / "bin" / "bitwright_fuzz", *options, BUILD / "seeds" / reader]
        status = subprocess.run(
            command, env=os.environ | {"BITWRIGHT_READER": reader}, stderr=file, check=False
        ).returncode
    print(f"{reader}: {'nothing found' if status == 0 else 'a finding'}; see {log.relative_to(ROOT)}", flush=True)
    return status == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="for each reader")
    parser.add_argument("readers", nargs="*", help=f"only these, of {', '.join(READERS)}")
    arguments = parser.parse_args()
    readers = arguments.readers or READERS
    (BUILD / "findings").mkdir(exist_ok=True)
    for reader in readers:
        seed(reader, BUILD / "seeds" / reader)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all(list(pool.map(lambda reader: fuzz(reader, arguments.seconds), readers))) else 1


if __name__ == "__main__":
    sys.exit(main())
