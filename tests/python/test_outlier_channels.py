"""Smoothing multiplies a channel in float if it is too large for both the input's range and the weights'."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import (
    ROOT,
    build,
    draw,
    lay_out,
    operators,
    outputs,
    precisions,
    quantize,
    refuses,
    report_of,
    run,
    sqnr,
)

STORED = ROOT / "tests" / "stored"
WIDTH = 512
LAYERS = {
    "MatMul": "[fc] y = MatMul(x, w)",
    "Gemm": "[fc] y = Gemm<transB=1>(x, t, bias)",
    "two readers": "[fc] a = MatMul(x, w)  [other] b = MatMul(x, v)  y = Add(a, b)",
    "after a layer": "[first] h = MatMul(x, same)  r = Relu(h)  [fc] p = MatMul(r, w)  y = Add(p, bias)",
}


def tokens(count, seed=1, outliers=(7, 300), size=2000):
    """The first token of each text has a huge value in some channels, as a separator has in BERT."""
    texts = np.random.default_rng(seed).normal(size=(count, 16, WIDTH)).astype("f4")
    texts[:, 0, outliers] = size
    return [{"x": text} for text in texts]


def lay_out_layers(kind="MatMul", samples=None):
    graph = f"(float[16,{WIDTH}] x) => (float[16,64] y) {{ {LAYERS[kind]} }}"
    weights = {"w": (WIDTH, 64), "v": (WIDTH, 64), "t": (64, WIDTH), "bias": (64,), "same": np.eye(WIDTH)}
    used = {name: value for name, value in weights.items() if f" {name})" in graph or f" {name}," in graph}
    lay_out(build(graph, **used), samples or tokens(24))


def other_tokens_db(size=2000):
    """The first token's size would hide the error of the others."""
    unseen = tokens(8, seed=2, size=size)
    want, got = (np.reshape(outputs(path, unseen)[0], (8, 16, -1))[:, 1:] for path in ("model.onnx", "out.onnx"))
    return 10 * np.log10(np.sum(want**2) / np.sum((want - got) ** 2))


@pytest.mark.parametrize("kind", ["MatMul", "Gemm", "two readers"])
def test_outlier_channels_cost_the_other_tokens_nothing(kind):
    lay_out_layers(kind)
    quantize("--without", "smoothing", precision="w8-dynamic")
    assert other_tokens_db() < 10
    report = quantize(precision="w8-dynamic")
    onnx.checker.check_model("out.onnx", full_check=True)
    assert set(precisions(report).values()) == {"w8-dynamic"} and operators()["MatMulInteger"] == len(report["layers"])
    assert other_tokens_db() > 33 and sqnr(tokens(8, seed=2)) > 55


def test_ordinary_channels_stay_in_the_kernel():
    lay_out_layers(samples=tokens(24, outliers=[]))
    quantize(precision="w8-dynamic")
    assert operators()["Gather"] == 0


@pytest.mark.parametrize("kind", LAYERS)
def test_the_result_lowers_again_compares_and_imports(kind):
    lay_out_layers(kind)
    quantize("--save-plan", "plan.json", precision="w8-dynamic")
    assert operators()["Gather"] >= 2
    run("lower", "model.onnx", "--plan", "plan.json", "-o", "lowered.onnx")
    assert Path("lowered.onnx").read_bytes() == Path("out.onnx").read_bytes()
    compared = report_of("compare", "model.onnx", "out.onnx", "--data", "samples")
    assert not compared["warnings"]
    assert next(layer for layer in compared["layers"] if layer["name"] == "fc")["local_sqnr_db"] > 30
    run("quantize", "out.onnx", "--data", "samples", "-o", "again.onnx")
    assert sqnr(tokens(4, seed=2), "again.onnx", "out.onnx") > 55


def test_a_plan_whose_outlier_channels_do_not_fit_is_refused():
    lay_out_layers()
    quantize("--save-plan", "plan.json", precision="w8-dynamic")
    plan = json.loads(Path("plan.json").read_text())
    next(factor for factor in plan["factors"] if factor[1] == -2)[2] = [2, WIDTH // 2]
    Path("plan.json").write_text(json.dumps(plan))
    refuses("lower model.onnx --plan plan.json -o new.onnx", "outlier channels do not fit 'fc'")


def test_static_layers_beside_them_stay_static():
    graph = f"""(float[16,{WIDTH}] x) => (float[16,64] y) {{
        [fc] a = MatMul(x, w)  b = Tanh(a)  [after] c = MatMul(b, u)  [beside] d = MatMul(b, v)  y = Add(c, d) }}"""
    lay_out(build(graph, w=(WIDTH, 64), u=(64, 64), v=(64, 64)), tokens(24))
    Path("config.yaml").write_text("version: 1\nglobal: w8a8\nnames: {fc: w8-dynamic}\n")
    report = quantize("--config", "config.yaml", precision=None)
    assert operators()["Gather"] == 2 and other_tokens_db() > 25
    assert precisions(report) == {"fc": "w8-dynamic", "after": "w8a8", "beside": "w8a8"}


def test_a_huge_outlier_does_not_widen_the_kernels_range():
    lay_out_layers(samples=tokens(24, size=3e4))
    quantize(precision="w8-dynamic")
    assert other_tokens_db(size=3e4) > 33


def test_the_bias_is_still_corrected():
    graph = f"(float[2,8,{WIDTH}] x) => (float[2,8,64] y) {{ [fc] p = MatMul(x, w)  y = Add(p, bias) }}"
    lay_out(build(graph, w=(WIDTH, 64), bias=(64,)), [{"x": each["x"].reshape(2, 8, -1)} for each in tokens(24)])
    steps = {each["step"] for each in quantize(precision="w8-dynamic")["steps"]}
    assert operators()["Gather"] == 2 and "bias-correction" in steps


@pytest.mark.parametrize(("other", "gathers", "least_db"), [("Neg(a)", 2, 33), ("MatMul(q, v)", 0, 12)])
def test_channels_are_taken_out_only_if_no_other_layer_must_round_their_factors(other, gathers, least_db):
    graph = f"""(float[n,{WIDTH}] x) => (float[n,64] y, int64[2] shape) {{
        h = Mul(x, gain)  r = Relu(h)  shape = Shape(r)  a = MatMul(r, w)
        q = LeakyRelu(h)  z = {other}  y = Sub(a, z) }}"""
    lay_out(build(graph, w=(WIDTH, 64), v=(WIDTH, 64), gain=np.linspace(1, 2, WIDTH)), tokens(24))
    quantize(precision="w8-dynamic")
    assert operators()["Gather"] == gathers and other_tokens_db() > least_db


def test_a_static_layer_keeps_its_range_when_a_dynamic_one_scales_the_same_input():
    graph = f"""(float[16,{WIDTH}] x) => (float[16,64] y) {{
        [fc] a = MatMul(x, w)  b = Tanh(a)  [side] c = MatMul(x, v)  d = Tanh(c)  y = Add(b, d) }}"""
    lay_out(build(graph, w=(WIDTH, 64), v=(WIDTH, 64)), tokens(24, size=50))
    Path("config.yaml").write_text("version: 1\nglobal: w8a8\nnames: {fc: w8-dynamic}\n")
    report = quantize("--config", "config.yaml", precision=None)
    assert {"rescaling", "smoothing"} <= {each["step"] for each in report["steps"] if each["kept"]}
    assert precisions(report) == {"fc": "w8-dynamic", "side": "w8a8"}


def test_stored_files_with_outlier_channels_still_serve():
    model, result = STORED / "outliers.onnx", STORED / "outliers-lowered-1.onnx"
    run("lower", model, "--plan", STORED / "outliers-plan-1.json", "-o", "out.onnx")
    assert operators()["Gather"] == 1 and sqnr(draw(onnx.load(model), 4), reference=str(result)) > 100
    compared = report_of("compare", model, result)
    assert next(layer for layer in compared["layers"] if layer["name"] == "fc")["weight_sqnr_db"] > 25
