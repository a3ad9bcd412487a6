"""Calibrators, and statistics as files."""

import itertools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import (
    ROOT,
    build,
    draw,
    input_quantizer,
    lay_out,
    perceptron,
    quantize,
    refuses,
    residual_net,
    run,
    save_samples,
    sqnr,
)

STORED = ROOT / "tests" / "stored"


def calibrate(data, out, *options):
    run("calibrate", "model.onnx", "--data", data, "-o", out, *options)
    return Path(out).read_bytes()


def heavy_tailed_batches():
    batches = np.random.default_rng(4).laplace(0.5, 1, (20, 100, 32)).astype("f4")
    lay_out(perceptron(), [{"x": batch} for batch in batches])
    return batches


def moving_average(extremes):
    return list(itertools.accumulate(extremes, lambda mean, extreme: mean + 0.01 * (extreme - mean)))[-1]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("calibrator: minmax", lambda x: (x.min(), x.max())),
        ("calibrator: percentile, percentile: 99.5", lambda x: np.percentile(x, [0.5, 99.5])),
        ("calibrator: moving-average", lambda x: (moving_average(x.min((1, 2))), moving_average(x.max((1, 2))))),
    ],
)
def test_range_is_what_numpy_finds(config, expected):
    low, high = expected(heavy_tailed_batches())
    quantize("--no-verify", config=f"global: {{{config}}}")
    scale, zero_point = input_quantizer("x")
    assert scale == pytest.approx((high - low) / 255, rel=0.003)
    assert zero_point == pytest.approx(-low / scale, abs=0.8)


def test_values_that_are_only_moved_have_the_statistics_that_numpy_finds():
    graph = """(float[1,2,3,4] a, float[1,2,3,4] b) => (float[6,4] y) {
        joined = Concat<axis=1>(a, b, a)  turned = Transpose<perm=[0,1,3,2]>(joined)  flat = Reshape(turned, shape)
        y = MatMul(flat, w) }"""
    samples = [{"a": each["a"] * 1e3, "b": each["b"]} for each in draw(build(graph), 3)]
    lay_out(build(graph, shape=np.array([6, 12]), w=(12, 4)), samples)
    stored = json.loads(calibrate("samples", "stats"))["tensors"]
    values = np.concatenate([each[name].ravel() for each in samples for name in "aba"])
    for name in ("joined", "turned", "flat"):
        assert (stored[name]["count"], stored[name]["range"]) == (values.size, [values.min(), values.max()])
        for side, magnitudes in {"positive": values[values > 0], "negative": -values[values < 0]}.items():
            keys = magnitudes.view("u4") >> 15
            assert stored[name]["histogram"][side] == {
                "first_key": keys.min(),
                "counts": np.bincount(keys - keys.min()).tolist(),
            }


@pytest.mark.parametrize("calibrator", ["mse", "entropy", "percentile"])
def test_histogram_calibrators_clip_tails_and_stay_accurate(calibrator):
    batches = heavy_tailed_batches()
    quantize("--no-verify", "--calibrator", calibrator)
    assert input_quantizer("x")[0] <= np.ptp(batches) / 255
    assert sqnr([{"x": batch} for batch in batches]) > 25


def test_shards_in_any_order_give_the_very_same_model():
    model = residual_net()
    samples = [{"image": sample["image"] * 3 ** (index % 5)} for index, sample in enumerate(draw(model, 12))]
    lay_out(model, samples)
    whole = calibrate("samples", "whole", "--threads", 1)
    for shard in range(3):
        calibrate(save_samples(samples[shard::3], f"shard{shard}"), f"{shard}.stats")
    for order in itertools.permutations(["0.stats", "1.stats", "2.stats"]):
        run("merge", *order, "-o", "merged")
        assert Path("merged").read_bytes() == whole
    for calibrator in ("minmax", "percentile", "mse", "entropy"):
        quantize("--calibrator", calibrator, "--no-verify", "--effort", "low")
        one_pass = Path("out.onnx").read_bytes()
        quantize("--calibrator", calibrator, "--stats", "merged", data=None)
        assert Path("out.onnx").read_bytes() == one_pass


def test_statistics_of_another_model_are_refused():
    model = lay_out(perceptron())
    calibrate("samples", "old.stats")
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[4:] + bytes(4)
    onnx.save(model, "model.onnx")
    calibrate("samples", "new.stats")
    refuses("quantize model.onnx --stats old.stats --precision w8a8 -o out.onnx", "old.stats", "another model")
    refuses("merge old.stats new.stats -o merged", "new.stats", "another model")


def test_damaged_statistics_are_named():
    lay_out(perceptron())
    Path("cut.stats").write_bytes(calibrate("samples", "stats")[:999])
    refuses("merge stats cut.stats -o merged", "cut.stats", "cut short")
    refuses("merge stats lost.stats -o merged", "lost.stats")
    refuses("merge stats -o stats", "stats")


def test_files_from_before_a_rewrite_existed_get_the_graph_without_it():
    model = STORED / "einsum.onnx"
    run("lower", model, "--plan", STORED / "einsum-plan-1.json", "-o", "planned.onnx")
    run("quantize", model, "--stats", STORED / "einsum-statistics-1.json", "--precision", "w8a8", "-o", "observed.onnx")
    samples = draw(onnx.load(model), 3)
    assert sqnr(samples, "planned.onnx", reference=str(STORED / "einsum-lowered-1.onnx")) > 100
    # The Einsum's weights are now stored in 8 bits too.
    assert sqnr(samples, "observed.onnx", reference=str(STORED / "einsum-lowered-1.onnx")) > 45


def test_files_stored_by_version_one_still_serve():
    shutil.copy(STORED / "model.onnx", "model.onnx")
    files = ["--stats", STORED / "statistics-1.json", "--config", STORED / "config-1.yaml"]
    report = quantize(*files, "--target", STORED / "target-1.yaml", precision=None, data=None)
    assert [layer["precision"] for layer in report["layers"]] == ["w8a8", "w8"]
    assert input_quantizer("x") == (pytest.approx(4 / 255), 64)


@pytest.mark.parametrize("count", ["1e20", "-1", "2.5"])
def test_a_stored_count_that_is_no_count_is_refused(count):
    stored = (STORED / "statistics-1.json").read_text()
    Path("bad.stats").write_text(re.sub(r'"batches": ?\d+', f'"batches": {count}', stored))
    refuses("merge bad.stats bad.stats -o all.stats", "bad.stats", "not a whole number")
