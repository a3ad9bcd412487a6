"""TFLite's own LSTM, which clips its cell and keeps its state from one run to the next."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import decibels, needs, report_of, run, save_samples, session
from test_openvino import JUDGE
from tflite_files import file_operators, interpreter, one_operator, raw_outputs, schema, store

import bitwright

FUSED = "UNIDIRECTIONAL_SEQUENCE_LSTM"
JOB = ["in.tflite", "--data", "samples.npz", "--effort", "low"]


def lstm_file(clip, steps=6):
    """Its gates stay open for long, so both the clip and the state show in its output."""
    rng = np.random.default_rng(0)
    gates = [rng.normal(size=shape).astype("f4") / 2 for shape in [(3, 2)] * 4 + [(3, 3)] * 4]
    biases = [np.full(3, bias, "f4") for bias in (-1, 2, 0.5, 1)]
    options = schema.UnidirectionalSequenceLSTMOptionsT(schema.ActivationFunctionType.TANH, clip)
    file = one_operator(FUSED, [(1, steps, 2), *gates, *biases, (1, 3), (1, 3)], (1, steps, 3), options)
    graph = file.subgraphs[0]
    graph.inputs, graph.operators[0].inputs = [0], [*range(9), -1, -1, -1, *range(9, 13), -1, -1, 13, 14, *[-1] * 4]
    graph.tensors[13].isVariable = graph.tensors[14].isVariable = True
    samples = rng.normal(size=(40, steps, 2)).astype("f4")
    np.savez("samples.npz", samples)
    store(file, "in.tflite")
    return samples[:4, None]


def stream(path, pieces, resets=False):
    running, results = interpreter(path), []
    [port], [result] = running.get_input_details(), running.get_output_details()
    (scale, zero), (result_scale, result_zero) = port["quantization"], result["quantization"]
    for piece in pieces:
        if resets:
            running.reset_all_variables()
        given = np.clip(np.rint(piece / scale + zero), -128, 127).astype("i1") if scale else piece
        [got] = raw_outputs(path, [given], running=running)
        results.append((got.astype("f4") - result_zero) * result_scale if result_scale else got)
    return np.concatenate(results)


@pytest.mark.parametrize("clip", [0, 0.5, 10])
def test_it_keeps_its_clip_and_its_state_also_by_way_of_onnx(clip):
    pieces = lstm_file(clip)
    assert "starts from zeros" in run("optimize", "in.tflite", "-o", "between.onnx").stderr
    run("optimize", "between.onnx", "-o", "out.tflite")
    onnx.checker.check_model("between.onnx", full_check=True)
    want, from_zeros = stream("in.tflite", pieces), stream("in.tflite", pieces, resets=True)
    assert decibels(want, from_zeros) < 20
    assert np.array_equal(want, stream("out.tflite", pieces))
    running = session("between.onnx")
    assert decibels(from_zeros, np.concatenate([running.run(None, {"t0": x})[0] for x in pieces])) > 90


def test_it_may_have_more_steps_than_could_be_unrolled():
    pieces = lstm_file(0.5, steps=1100)
    run("optimize", "in.tflite", "-o", "out.tflite")
    assert np.array_equal(stream("in.tflite", pieces), stream("out.tflite", pieces))


@pytest.mark.parametrize(
    ("target", "precision", "clip", "least"),
    [
        ("tflite-micro", "w8a8", 0.5, 33),
        ("litert", "w8a8", 0, 25),
        ("litert", "w8", 0.5, 40),
        ("litert", "fp16", 0.5, 65),
    ],
)
def test_quantized_it_still_follows_a_stream(target, precision, clip, least):
    pieces = lstm_file(clip)
    report = report_of("quantize", *JOB, "--target", target, "--precision", precision, "-o", "out.tflite")
    assert file_operators()[FUSED] == 1
    assert least < decibels(stream("in.tflite", pieces), stream("out.tflite", pieces)) < least + 25
    assert report["verdict"]["sqnr_db"] > least


def test_a_stream_may_outgrow_what_single_steps_showed():
    lstm_file(0, steps=1)
    run("quantize", *JOB, "--target", "tflite-micro", "--precision", "w8a8", "-o", "out.tflite")
    pieces = np.load("samples.npz")["arr_0"][:, None]
    assert decibels(stream("in.tflite", pieces), stream("out.tflite", pieces)) > 35


def test_the_default_times_it_whole():
    lstm_file(0.5)
    assert run("quantize", *JOB[:3], "--target", "litert", "-o", "out.tflite") and file_operators()[FUSED] == 1


def on_openvino(x):
    save_samples([{"t0": x}], "held")
    return json.loads(subprocess.check_output([sys.executable, "-c", JUDGE]))[0]


@pytest.mark.parametrize("target", ["ort-cpu", pytest.param("openvino", marks=needs("openvino"))])
@pytest.mark.parametrize("source", ["float", "int8"])
def test_other_runtimes_clip_its_cell(target, source):
    pieces = lstm_file(0.5)
    if source == "int8":
        run("quantize", *JOB, "--target", "tflite-micro", "--precision", "w8a8", "-o", "out.tflite")
    path = "in.tflite" if source == "float" else "out.tflite"
    run("quantize", path, "--target", target, "--precision", "w8", "-o", "out.onnx")
    scale, zero = interpreter(path).get_input_details()[0]["quantization"]
    x = np.rint(pieces[0] / scale + zero).astype("i1") if scale else pieces[0]
    [want] = raw_outputs(path, [x])
    [got] = session("out.onnx").run(None, {"t0": x}) if target == "ort-cpu" else [on_openvino(x)]
    assert np.abs(want.astype("f4").ravel() - np.ravel(got)).max() <= (4 if scale else 0.01)
    assert bitwright.inspect("out.onnx").operators["LSTM"] == 1
