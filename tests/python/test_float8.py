"""Weights and activations in E4M3, against ONNX's reference implementation and ml_dtypes."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support import (
    build,
    decibels,
    draw,
    lay_out,
    outputs,
    perceptron,
    precisions,
    quantize,
    refuses,
    report_of,
    residual_net,
    run,
    save_samples,
)

TARGET = ["--target", "tensorrt"]
JOB = "quantize model.onnx --data samples -o new.onnx --target tensorrt --precision w8a8-fp8"


def test_weights_get_the_nearest_codes_of_every_size():
    grid = np.arange(127, dtype="u1").view(ml_dtypes.float8_e4m3fn).astype("f4")
    values = np.concatenate([grid, (grid[1:] + grid[:-1]) / 2, np.geomspace(1e-4, 448, 259)]).astype("f4")
    weights = np.stack([values, -values / 4], 1)
    lay_out(build("(float[1,512] x) => (float[1,2] y) { y = MatMul(x, w) }", w=weights))
    quantize(*TARGET, precision="w8a8-fp8")
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load("out.onnx").graph.initializer}
    assert stored["w_scale"].tolist() == [1, 0.25] and stored["w_q"].dtype == ml_dtypes.float8_e4m3fn
    assert np.array_equal(stored["w_q"], (weights / [1, 0.25]).astype(ml_dtypes.float8_e4m3fn))


def test_the_simulation_computes_what_the_graph_says():
    """ONNX Runtime's own session would drop the Relu before such a Q."""
    model = lay_out(residual_net())
    held = draw(model, 6, seed=4)
    report = quantize(*TARGET, "--eval-data", save_samples(held, "held"), "--save-plan", "plan", precision="w8a8-fp8")
    reference = ReferenceEvaluator("out.onnx")
    real = decibels(outputs(model, held)[0], np.concatenate([reference.run(None, each)[0].ravel() for each in held]))
    assert report["verdict"]["sqnr_db"] == pytest.approx(real, abs=0.2) and real > 20 and not report["violations"]
    assert set(precisions(report).values()) == {"w8a8-fp8"}

    run("lower", "model.onnx", "--plan", "plan", "-o", "again.onnx")
    assert Path("again.onnx").read_bytes() == Path("out.onnx").read_bytes()
    assert "float8e4m3fn" in run("check", "out.onnx", "--target", "qnn", status=3).stdout
    compared = report_of("compare", "model.onnx", "out.onnx", "--data", "held", *TARGET)
    assert compared["verdict"]["sqnr_db"] == pytest.approx(real, abs=0.2)
    assert [layer["precision"] for layer in compared["layers"] if layer["op"] == "Conv"] == ["w8a8-fp8"] * 3


def test_a_search_mixes_it_with_others_and_a_result_can_be_quantized_again():
    lay_out(residual_net())
    plain = quantize(*TARGET, precision="w8a8-fp8")["verdict"]["sqnr_db"]
    again = report_of("quantize", "out.onnx", "--data", "samples", "-o", "again.onnx", *TARGET)
    assert again["verdict"]["sqnr_db"] > 40 and set(precisions(again).values()) == {"w8a8-fp8"}
    assert report_of("quantize", "out.onnx", "--data", "samples", "-o", "int.onnx")["verdict"]["sqnr_db"] > 20
    goal = ["--min-sqnr", plain + 2, "--candidates", "w8a8-fp8,fp16"]
    tuned = report_of("tune", "model.onnx", "--data", "samples", "-o", "out.onnx", *TARGET, *goal)
    assert tuned["goal_met"] and set(precisions(tuned).values()) == {"w8a8-fp8", "fp16"}


def test_forms_without_8_bit_floats_are_refused():
    lay_out(perceptron())
    refuses(f"{JOB} --format qoperator", "only the standard Q and DQ")
    refuses(f"{JOB} --integer-io", "--integer-io needs integer codes")
    quantize(*TARGET, precision="w8a8-fp8")
    refuses("import out.onnx --save-encodings encodings.json", "no form for the 8-bit floats")
    refuses(JOB.replace("tensorrt", "ort-cpu"), "w8a8-fp8")
