"""The other tests run on the newest ONNX Runtime. These repeat some of them on the oldest that is supported."""

import os
import re
import sys

from conftest import ROOT, call

REPEATED = ["precisions", "quantize_properties", "models", "verdict", "compare", "four_bits", "transformers"]


def test_the_oldest_runtime(tmp_path):
    oldest = re.search(r"onnxruntime>=([\d.]+)", (ROOT / "pyproject.toml").read_text())[1]
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, f"onnxruntime=={oldest}")
    environment = os.environ | {
        "PYTHONPATH": str(tmp_path),
        "BITWRIGHT_RUNTIME": str(tmp_path / "onnxruntime" / "capi"),
    }
    assert f"ONNX Runtime {oldest}" in call(ROOT / "build" / "bin" / "bitwright", "demo", env=environment)
    files = [f"tests/python/test_{name}.py" for name in REPEATED]
    call(sys.executable, "-m", "pytest", "--basetemp", tmp_path / "jobs", *files, cwd=ROOT, env=environment)
