"""The openvino target, judged by OpenVINO's own Python package."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import (
    build,
    decibels,
    draw,
    lay_out,
    needs,
    outputs,
    perceptron,
    quantize,
    refuses,
    report_of,
    residual_net,
    run,
    save_samples,
)

TARGET = ["--target", "openvino"]
JUDGE = """
import json, pathlib, sys
sys.modules["openvino_telemetry"] = None
import numpy as np, openvino
model = openvino.Core().compile_model("out.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
files = sorted(pathlib.Path("held").iterdir(), key=lambda file: int(file.stem))
values = np.concatenate([model(dict(np.load(file)))[0].ravel() for file in files])
kernels = [op.get_rt_info() for op in model.get_runtime_model().get_ops()]
layers = [k for k in kernels if k["layerType"].astype(str) in ("Convolution", "FullyConnected", "MatMul")]
print(json.dumps([values.tolist(), sum(k["primitiveType"].astype(str).endswith("f32") for k in layers)]))
"""


def judged(model, held):
    """Returns the SQNR of out.onnx on the samples in held/, and how many of its layers compute in float."""
    values, float_layers = json.loads(subprocess.check_output([sys.executable, "-c", JUDGE]))
    return decibels(outputs(model, held)[0], np.array(values)), float_layers


@needs("openvino")
@pytest.mark.parametrize("instructions", ["ALL", "AVX2"])
def test_the_verdict_is_openvinos_and_nothing_saturates(instructions, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", instructions)
    model = lay_out(residual_net())
    held = draw(model, 8, seed=3)
    job = [*TARGET, "--eval-data", save_samples(held, "held"), "--without", "sparing"]
    report = quantize(*job)
    verdict, (real, float_layers) = report["verdict"], judged(model, held)
    assert verdict["sqnr_db"] == pytest.approx(real, abs=0.1) and verdict["speedup"] is not None
    assert (verdict["backend"], verdict["simulated"], report["violations"], float_layers) == ("openvino", False, [], 0)
    assert [layer["runs_as_integer"] for layer in report["layers"]] == [True] * 4
    monkeypatch.setenv("BITWRIGHT_PACKAGES", "")
    assert quantize(*job)["verdict"]["sqnr_db"] == pytest.approx(real, abs=1)


@needs("openvino")
@pytest.mark.parametrize("precision", ["w4", "w8-blocks"])
def test_it_loads_blocks_that_were_made_for_onnx_runtime(precision):
    model = lay_out(build("(float[2,256] x) => (float[2,64] y) { y = MatMul(x, w) }", w=(256, 64)))
    held = draw(model, 4, seed=1)
    save_samples(held, "held")
    quantize("--effort", "low", precision=precision)
    assert judged(model, held)[0] > 18


@needs("openvino")
def test_the_audit_names_the_layers_that_run_in_float():
    """OpenVINO has no kernels for activations of 16 bits."""
    model = lay_out(residual_net())
    Path("wide.yaml").write_text(
        "{version: 1, name: wide, backend: openvino, precisions: [w8a8, w8a16, float], float_bias: true, operators: "
        "{Conv: &both {precisions: [w8a8, w8a16], float_output: true}, Gemm: *both}}"
    )
    held = draw(model, 2)
    save_samples(held, "held")
    config = "names: {/body/conv2/Conv: w8a16, /head/Gemm: w8a16}"
    report = quantize("--target", "wide.yaml", "--effort", "low", config=config)
    assert [layer["runs_as_integer"] for layer in report["layers"]] == [True, True, False, False]
    assert judged(model, held)[1] == 2


@needs("openvino")
def test_searches_time_on_it_with_samples_of_many_shapes():
    model = perceptron()
    rng = np.random.default_rng(0)
    lay_out(model, [{"x": rng.normal(size=(1 + i % 7, 32)).astype("f4")} for i in range(28)])
    report = report_of("tune", "model.onnx", "--data", "samples", "-o", "out.onnx", *TARGET, "--min-sqnr", "25")
    assert report["goal_met"] and report["verdict"]["machine"].startswith("OpenVINO 20")
    assert all(trial["speedup"] is not None for trial in report["trials"])
    run("compare", "model.onnx", "out.onnx", "--data", "samples", *TARGET, "--report", "report.html")
    assert "FullyConnected" in Path("report.html").read_text()


@needs("openvino")
def test_a_model_that_it_cannot_run_is_named():
    lay_out(build("(float[2,8,8] x) => (float[2] y) { h = MatMul(x, w)  y = Det(h) }", w=(8, 8)))
    refuses("quantize model.onnx --data samples -o out.onnx --target openvino", "model.onnx.*OpenVINO cannot run.*Det")


def test_it_is_simulated_where_it_is_not_installed(monkeypatch):
    monkeypatch.setenv("BITWRIGHT_PACKAGES", "")
    lay_out(residual_net())
    result = run("quantize", "model.onnx", "--data", "samples", "-o", "out.onnx", *TARGET)
    assert "Simulated verdict" in result.stdout and "pip install 'bitwright[openvino]'" in result.stderr
    run("check", "out.onnx", *TARGET)
    quantize("--effort", "low")
    assert "can saturate" in run("check", "out.onnx", *TARGET, status=3).stdout
