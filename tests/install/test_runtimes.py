"""The other tests run on the newest ONNX Runtime. These repeat some of them on the oldest that is supported."""

import os
import re
import subprocess
import sys

from conftest import ROOT, call

DEMO = ROOT / "examples" / "demo"
REPEATED = ["precisions", "quantize_properties", "models", "verdict", "compare", "four_bits", "transformers"]


def test_the_oldest_runtime(tmp_path):
    oldest = re.search(r"onnxruntime>=([\d.]+)", (ROOT / "pyproject.toml").read_text())[1]
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-compile",
        "--target",
        tmp_path,
        f"onnxruntime=={oldest}",
        "sympy",
        "mpmath<1.4",
        "coloredlogs",
        "humanfriendly",
    )
    environment = os.environ | {
        "PYTHONPATH": str(tmp_path),
        "BITWRIGHT_RUNTIME": str(tmp_path / "onnxruntime" / "capi"),
    }
    assert f"ONNX Runtime {oldest}" in call(ROOT / "build" / "bin" / "bitwright", "demo", env=environment)
    job = [ROOT / "build" / "bin" / "bitwright", "quantize", DEMO / "model.onnx", "--data", DEMO / "samples.npz"]
    refused = subprocess.run(
        [*job, "--precision", "w4a8", "--effort", "low", "-o", "out.onnx"],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert refused.returncode == 2 and "need ONNX Runtime 1.23" in refused.stderr
    files = [f"tests/python/test_{name}.py" for name in REPEATED]
    call(sys.executable, "-m", "pytest", "--basetemp", tmp_path / "jobs", *files, cwd=ROOT, env=environment)
