"""The verdict says what an outside judge finds, and the default acts on it."""

import re
from pathlib import Path

import numpy as np
import pytest
from searching import matmul_chain, with_samples
from support import (
    build,
    draw,
    lay_out,
    outputs,
    perceptron,
    precisions,
    quantize,
    report_of,
    residual_net,
    run,
    save_samples,
    sqnr,
)


def outcomes(report):
    return {trial["precision"]: trial["outcome"] for trial in report["trials"]}


def test_figures_are_those_of_numpy():
    model = lay_out(residual_net())
    rng = np.random.default_rng(5)
    samples = draw(model, 60, seed=2)
    for sample, classes in zip(samples, outputs(model, samples)[0].reshape(60, 2, 10).argmax(2), strict=True):
        sample["labels"] = np.where(rng.random(2) < 0.7, classes, rng.integers(0, 10, 2))
    verdict = quantize("--eval-data", save_samples(samples, "eval"))["verdict"]
    want, got = (outputs(path, samples)[0].reshape(-1, 10) for path in ("model.onnx", "out.onnx"))
    labels = np.concatenate([sample["labels"] for sample in samples])
    assert verdict["sqnr_db"] == pytest.approx(sqnr(samples), abs=1e-3)
    assert verdict["cosine"] == pytest.approx(np.sum(want * got) / np.linalg.norm(want) / np.linalg.norm(got))
    assert verdict["agreement"] == pytest.approx(np.mean(want.argmax(1) == got.argmax(1)))
    accuracies = [np.mean(y.argmax(1) == labels) for y in (want, got)]
    assert [verdict["float_accuracy"], verdict["accuracy"]] == pytest.approx(accuracies)
    listed = {each["metric"]: each["value"] for each in verdict["metrics"]}
    p, q = (np.exp(y) / np.exp(y).sum(1, keepdims=True) for y in (want, got))
    assert listed.pop("kl") == pytest.approx(np.mean(np.sum(p * np.log(p / q), 1)), rel=0.01)
    assert listed == pytest.approx({name: verdict[name] for name in ("sqnr_db", "cosine", "agreement", "accuracy")})
    assert all(each["low"] <= each["value"] <= each["high"] > each["low"] for each in verdict["metrics"])
    assert verdict["size_ratio"] == Path("model.onnx").stat().st_size / Path("out.onnx").stat().st_size
    assert verdict["speedup"] == pytest.approx(verdict["float_ms"] / verdict["ms"])
    assert (verdict["samples"], verdict["held_out"]) == (120, True)


def test_samples_are_held_out_where_there_are_enough():
    model = lay_out(perceptron())
    verdict = quantize()["verdict"]
    assert verdict["held_out"] and 6 <= verdict["samples"] <= 12
    for report in (quantize(data=save_samples(draw(model, 2), "few")), quantize("--eval-data", "samples")):
        assert not report["verdict"]["held_out"]
        assert any("may flatter" in warning for warning in report["warnings"])


def test_lucky_held_out_samples_widen_the_interval():
    # Whole numbers from 0 to 255 are rounded exactly, so each sample's noise is that of its offset.
    codes = np.linspace(0, 255, 16, dtype="f4")[None]
    offsets = [0.45, *np.random.default_rng(0).permutation(np.geomspace(0.001, 0.03, 23))]
    samples = [{"x": np.clip(codes + offset, 0, 255).astype("f4")} for offset in offsets]
    lay_out(build("(float[n,16] x) => (float[n,16] y) { y = MatMul(x, w) }", w=np.eye(16)), samples)
    report = quantize("--effort", "low")
    figure = report["verdict"]["metrics"][0]
    assert report["verdict"]["held_out"] and figure["value"] > sqnr(samples) + 10
    assert figure["low"] == pytest.approx(sqnr(samples), abs=0.1)
    assert any(f"on all samples its SQNR is {sqnr(samples):.1f} dB" in warning for warning in report["warnings"])


def one_loud_feature():
    """The output ignores it, yet it takes the whole range of any quantizer on the input."""
    weights = np.random.default_rng(0).normal(size=(64, 64))
    weights[0] = 0
    model = build("(float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=weights)
    samples = draw(model, 24)
    for sample in samples:
        sample["x"][:, 0] *= 500
    lay_out(model, samples)
    return samples


def test_inaccurate_result_is_written_with_a_warning():
    one_loud_feature()
    job = ["quantize", "model.onnx", "--data", "samples", "--precision", "w8a8", "-o", "out.onnx"]
    assert "warning: the result is inaccurate" in run(*job, "--effort", "low").stderr
    assert "inaccurate" not in run(*job).stderr


def test_default_falls_back_to_storage():
    samples = one_loud_feature()
    report = quantize("--effort", "low", precision=None)
    assert outcomes(report).keys() == {"w8a8", "w8-dynamic", "w8"} and outcomes(report)["w8"] == "chosen"
    assert sqnr(samples) > 40


def test_a_mix_that_misses_a_floor_is_listed_with_the_figure():
    # What all logits share counts for the SQNR, and not for the probabilities.
    rng = np.random.default_rng(0)
    weights = 10 * rng.normal(size=(64, 1)) + 0.2 * rng.normal(size=(64, 10))
    model = build("(float[n,64] x) => (float[n,10] y) { y = MatMul(x, w) }", w=weights)
    lay_out(model, draw(model, 60))
    job = ["--data", "samples", "--target", "qnn", "--task", "classes", "-o", "out.onnx"]
    printed = run("quantize", "model.onnx", *job).stdout
    tried = re.search(r"1 w8a8 +([\d.]+) dB .* not accurate enough: KL ([\d.]+)", printed)
    assert float(tried[1]) > 30 and float(tried[2]) > 0.02


def test_default_takes_half_precision_where_eight_bits_lose_too_much():
    weights = np.random.default_rng(0).normal(size=(64, 64))
    weights[0] = 1000
    model = build("(float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=weights)
    samples = [{"x": sample["x"] * (np.arange(64) > 0).astype("f4")} for sample in draw(model, 24)]
    lay_out(model, samples)
    assert quantize(precision=None)["precision"] == "fp16"
    assert sqnr(samples) > 60


def test_default_mixes_precisions():
    unseen = with_samples(matmul_chain([64] * 5, outliers=(2,)))
    report = quantize("--target", "qnn", "--save-config", "mix.yaml", precision=None)
    assert list(precisions(report).values()) == ["w8a8", "w8a8", "w8a16", "w8a8"]
    assert sqnr(unseen, optimize=False) > 20 and Path("mix.yaml").read_text() == report["config"]


def test_without_samples_weights_are_stored_and_nothing_is_claimed():
    lay_out(residual_net())
    report = quantize(precision=None, data=None)
    assert report["precision"] == "w8"
    assert report["verdict"]["sqnr_db"] is None and report["verdict"]["speedup"] is None
    assert any("accuracy was not measured" in warning for warning in report["warnings"])


def test_model_with_nothing_to_quantize_says_so():
    lay_out(build("(float[n,4] x) => (float[n,4] y) { y = Tanh(x) }"))
    report = quantize(precision=None)
    assert (report["precision"], report["verdict"]["sqnr_db"]) == ("float", 300)
    assert any("nothing was quantized" in warning for warning in quantize()["warnings"])


def test_text_names_each_float_layer_and_why():
    lay_out(residual_net())
    Path("rules.yaml").write_text("global: w8a8\nnames: {head: null}")
    text = run("quantize", "model.onnx", "--data", "samples", "--config", "rules.yaml", "-o", "out.onnx").stdout
    (line,) = (line for line in text.splitlines() if "/head/Gemm" in line)
    assert "the name rule 'head' leaves it in float" in line
    for word in ("SQNR", "cosine", "Agreement", "Speed", "Size", "3 Conv", "held-out"):
        assert word in text


def test_demo_is_accurate():
    report = report_of("demo")
    verdict = report["verdict"]
    assert outcomes(report)[report["precision"]] == "chosen"
    assert verdict["sqnr_db"] > 30 and verdict["size_ratio"] > 3
    assert verdict["accuracy"] > verdict["float_accuracy"] - 0.02 > 0.8
