"""Each cause is planted in one layer, and must be found there and named."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as peer
from peers import UNSIGNED, Reader, edit_constant
from support import BITWRIGHT, build, draw, lay_out, quantize, report_of, run, sqnr

import bitwright

RNG = np.random.default_rng(0)
WEIGHTS = {name: RNG.normal(size=(32, 32, 1, 1)) / 32**0.5 for name in ("w1", "w2", "w3")}


def three_layers(factors=1):
    """The factors scale the middle layer's channels, and the last layer undoes them."""
    graph = """(float[1,32,6,6] x) => (float[1,32,6,6] y) {
        [first] a = Conv(x, w1)  [middle] b = Conv(a, w2, b2)  [last] y = Conv(b, w3) }"""
    factors = np.broadcast_to(factors, 32).reshape(32, 1, 1, 1)
    return build(graph, w1=WEIGHTS["w1"], w2=WEIGHTS["w2"] * factors, b2=np.zeros(32), w3=WEIGHTS["w3"] / factors[:, 0])


def diagnosis():
    return report_of("compare", "model.onnx", "out.onnx", "--data", "samples")["diagnosis"]


def worst():
    finding = diagnosis()["findings"][0]
    return finding["name"], finding["cause"]


def test_clipping():
    lay_out(three_layers())
    quantize(config="names: {middle: {output: {scale: 0.004, zero_point: 128}}}")
    assert worst() == ("middle", "clipping")
    assert diagnosis()["baseline"]["gain_db"] > 15


def test_rounding():
    lay_out(three_layers())
    quantize(config="names: {middle: {output: {scale: 0.12, zero_point: 128}}}")
    assert worst() == ("middle", "rounding")


def test_outlier_channels_although_the_layers_own_sqnr_is_good():
    lay_out(three_layers([200] + [1] * 31))
    quantize("--effort", "low", "--no-verify", config="names: {last: w8a8}")
    assert worst() == ("middle", "outlier channels")
    remedies = diagnosis()["findings"][0]["remedies"]
    assert max(remedy["gain_db"] for remedy in remedies if "rescaling" in json.dumps(remedy["config"])) > 10


def test_mixed_ranges():
    graph = """(float[1,32,6,6] x) => (float[1,32,6,6] y) {
        [boxes] a = Conv(x, w1)  [scores] b = Conv(x, w2)  c = Concat<axis=1>(a, b)  [last] y = Conv(c, w3) }"""
    last = np.concatenate([WEIGHTS["w3"] / 100, WEIGHTS["w1"]], axis=1)
    lay_out(build(graph, w1=WEIGHTS["w1"] * 100, w2=WEIGHTS["w2"], w3=last))
    quantize("--effort", "low")
    assert worst() == ("scores", "mixed ranges")


def test_weight_error_and_its_cure_by_channel():
    graph = "(float[1,32] x) => (float[1,32] y) { [first] a = MatMul(x, w1)  s = Tanh(a)  [last] y = MatMul(s, w2) }"
    factors = np.array([100] + [1] * 31)
    samples = draw(lay_out(build(graph, w1=WEIGHTS["w1"][:, :, 0, 0] * factors, w2=(32, 32))), 24)
    quantize(precision="w8", config="global: {per_channel: false}")
    found = diagnosis()
    finding = found["findings"][0]
    assert (finding["name"], finding["cause"]) == ("first", "weight error")
    assert "one scale for all channels" in finding["evidence"]
    (remedy,) = (each for each in finding["remedies"] if "per_channel: true" in each["config"])
    before = sqnr(samples)
    quantize(precision=None, config=found["config"] + remedy["config"])
    assert 15 < sqnr(samples) - before == pytest.approx(remedy["gain_db"], abs=1.5)


def test_bias_drift():
    lay_out(three_layers())
    quantize(precision="w8")
    onnx.save(edit_constant(onnx.load("out.onnx"), "b2", lambda bias: bias + 0.1), "out.onnx")
    assert worst() == ("middle", "bias drift")


@pytest.mark.slow
def test_saturation():
    graph = "(float[1,32,6,6] x) => (float[1,32,6,6] y) { [only] y = Conv(x, w) }"
    samples = draw(lay_out(build(graph, w=np.sign(WEIGHTS["w1"]))), 24)
    peer.quantize_static("model.onnx", "out.onnx", Reader(samples), activation_type=UNSIGNED)
    command = [BITWRIGHT, "compare", "model.onnx", "out.onnx", "--data", "samples", "--json", "-"]
    if sqnr(samples) > sqnr(samples, optimize=False) - 1:
        assert worst() == ("only", "rounding")
        if not shutil.which("valgrind"):
            pytest.skip("this CPU's products do not saturate, and there is no Valgrind to emulate one whose do")
        command = ["valgrind", "--quiet", "--tool=none", *command]
    found = json.loads(subprocess.check_output(command))["diagnosis"]
    assert (found["findings"][0]["name"], found["findings"][0]["cause"]) == ("only", "saturation")
    assert found["baseline"]["gain_db"] > 10


def test_a_fused_kernel_that_disagrees_with_its_graph():
    """The runtime quantizes a float Conv between a DQ and a Q by itself, with one scale."""
    weights = WEIGHTS["w2"].copy()
    weights[:, 0] *= 300
    model = edit_constant(three_layers(), "w2", lambda _: weights)
    samples = draw(
        lay_out(edit_constant(model, "w1", lambda first: first * (np.arange(32) > 0).reshape(32, 1, 1, 1))), 24
    )
    peer.quantize_static(
        "model.onnx",
        "out.onnx",
        Reader(samples),
        activation_type=UNSIGNED,
        reduce_range=True,
        nodes_to_exclude=["middle"],
    )
    assert sqnr(samples) < sqnr(samples, optimize=False) - 10
    assert worst() == ("middle", "kernel mismatch")


def test_a_small_error_that_does_much_harm_is_found_among_larger_ones():
    steps = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(16))
    graph = f"""(float[1,32] v0) => (float[1,32] y) {{
        {steps}  [touchy] t = MatMul(v0, w16)  d = Sub(t, v0)  faint = Mul(v16, tiny)  y = Add(d, faint) }}"""
    model = build(
        graph, tiny=1e-6, w16=np.eye(32) + RNG.normal(size=(32, 32)) / 1000, **{f"w{i}": (32, 32) for i in range(16)}
    )
    quantized = bitwright.quantize(model, config={"global": "w8", "names": {"touchy": "fp16"}}, verify=False).model
    result = bitwright.compare(model, quantized, draw(model, 8))
    assert (
        max((layer for layer in result.layers if layer.op == "MatMul"), key=lambda layer: layer.local_sqnr_db).name
        == "touchy"
    )
    assert [finding.name for finding in result.diagnosis.findings] == ["touchy"]


def test_a_few_samples_that_hold_most_of_the_noise_are_named():
    model = three_layers()
    samples = draw(model, 24)
    quantized = bitwright.quantize(model, samples, precision="w8a8", verify=False).model
    assert bitwright.compare(model, quantized, samples).diagnosis.noisy_batches is None
    samples[13]["x"] *= 5
    result = bitwright.compare(model, quantized, samples)
    assert (result.diagnosis.noisy_batches, result.diagnosis.worst_samples[0].index) == (1, 13)
    assert result.diagnosis.worst_samples[0].sqnr_db == pytest.approx(
        sqnr(samples[13:14], quantized.to_proto(), model), abs=0.01
    )
    assert result.diagnosis.findings[0].cause == "clipping"
    assert "most of the noise is in 1 of the batches" in str(result)


def test_the_cure_is_a_config_and_a_command_that_gain_what_they_say():
    model = lay_out(three_layers(), draw(three_layers(), 40))
    Path("samples").rename("it's $HOME")
    rules = "names: {middle: {calibrator: percentile, percentile: 90}}"
    report = quantize("--save-cure", "mine.yaml", "--target", "ort-cpu-arm", data="it's $HOME", config=rules)
    found = report["diagnosis"]
    assert Path("mine.yaml").read_text() == found["cure"] and found["cure_speed"] is None
    assert all(remedy["gain_db"] > 0.4 for finding in found["findings"] for remedy in finding["remedies"])
    subprocess.run(f"{BITWRIGHT.parent}/{found['cure_command']}", shell=True, check=True, capture_output=True)
    unseen = draw(model, 24, seed=5)
    gain_db = sqnr(unseen, "cured.onnx", optimize=False) - sqnr(unseen, optimize=False)
    assert 10 < gain_db == pytest.approx(found["cure_gain_db"], abs=2)


def test_there_is_no_cure_where_nothing_gains():
    lay_out(build("(float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }", w=(32, 32)))
    assert quantize()["diagnosis"] is None
    said = run("compare", "model.onnx", "model.onnx", "--data", "samples", "--save-cure", "cure.yaml").stderr
    assert "no cure was found" in said and not Path("cure.yaml").exists()


def test_equal_models_have_nothing_to_explain():
    model = three_layers()
    found = bitwright.compare(model, model, draw(model, 4)).diagnosis
    assert (found.findings, found.worst_samples, found.baseline) == ([], [], None)


def test_the_report_of_quantize_starts_from_the_users_own_rules():
    model = three_layers()
    config = {"global": "w8a8", "names": {"middle": {"calibrator": "percentile", "percentile": 90}}}
    result = bitwright.quantize(model, iter(draw(model, 40)), config=config, report="page.html")
    found = result.explanation.diagnosis
    assert abs(found.baseline.gain_db) < 1
    assert found.findings[0].cause == "clipping"
    assert any("calibrator: minmax" in each.config and each.gain_db > 10 for each in found.findings[0].remedies)
    assert Path("page.html").read_text() == result.report.html
