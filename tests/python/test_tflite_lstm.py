"""TFLite's own LSTM, which clips its cell and keeps its state from one run to the next."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import decibels, needs, report_of, run, save_samples, session
from test_openvino import JUDGE
from tflite_files import file_operators, interpreter, one_operator, raw_outputs, schema, store, tables

import bitwright

FUSED = "UNIDIRECTIONAL_SEQUENCE_LSTM"
JOB = ["in.tflite", "--data", "samples.npz", "--effort", "low"]


def lstm_file(clip, steps=6, batch=1):
    """Its gates stay open for long, so both the clip and the state show in its output."""
    rng = np.random.default_rng(0)
    gates = [rng.normal(size=shape).astype("f4") / 2 for shape in [(3, 2)] * 4 + [(3, 3)] * 4]
    biases = [np.full(3, bias, "f4") for bias in (-1, 2, 0.5, 1)]
    options = schema.UnidirectionalSequenceLSTMOptionsT(schema.ActivationFunctionType.TANH, clip)
    file = one_operator(FUSED, [(batch, steps, 2), *gates, *biases, (batch, 3), (batch, 3)], (batch, steps, 3), options)
    graph = file.subgraphs[0]
    graph.inputs, graph.operators[0].inputs = [0], [*range(9), -1, -1, -1, *range(9, 13), -1, -1, 13, 14, *[-1] * 4]
    graph.tensors[13].isVariable = graph.tensors[14].isVariable = True
    samples = rng.normal(size=(40, steps, 2)).astype("f4")
    np.savez("samples.npz", samples)
    store(file, "in.tflite")
    return samples[:4, None]


def append_operator(name, inputs, shape, options, result):
    """Each input is the index of a tensor, or an array. The result becomes the file's first output."""
    file = tables("in.tflite")
    graph, given = file.subgraphs[0], [each for each in inputs if not isinstance(each, int)]
    own = one_operator(name, given, shape, options)
    [op], first = own.subgraphs[0].operators, len(graph.tensors)
    for index, tensor in enumerate(own.subgraphs[0].tensors):
        tensor.name = result if index == len(given) else f"{result}_{index}"
        tensor.buffer = tensor.buffer and tensor.buffer + len(file.buffers)
        graph.tensors.append(tensor)
    added = iter(range(first, len(graph.tensors)))
    op.inputs = [each if isinstance(each, int) else next(added) for each in inputs]
    op.opcodeIndex, op.outputs = len(file.operatorCodes), [next(added)]
    graph.operators, graph.outputs = [*graph.operators, op], op.outputs
    graph.inputs = [*graph.inputs, *(first + index for index in own.subgraphs[0].inputs)]
    file.buffers += own.buffers
    file.operatorCodes += own.operatorCodes
    store(file, "in.tflite")
    return op.outputs[0]


def classifier(clip=0, steps=1, batch=1):
    """A layer follows the LSTM, and sees far larger values in a stream than in one step. Returns all samples."""
    lstm_file(clip, steps, batch)
    weights = np.random.default_rng(1).normal(size=(4, 3)).astype("f4")
    append_operator("FULLY_CONNECTED", [15, weights, -1], (steps * batch, 4), schema.FullyConnectedOptionsT(), "scores")
    return np.load("samples.npz")["arr_0"].reshape(-1, batch, steps, 2)


def quantize_for_resets(pieces):
    """Each sample is a stream of its own, so no state is ever kept."""
    for index, piece in enumerate(pieces):
        save_samples([{"t0": piece}], f"apart/{index}")
    run(
        "quantize",
        "in.tflite",
        "--data",
        "apart",
        "--target",
        "tflite-micro",
        "--precision",
        "w8a8",
        "-o",
        "out.tflite",
    )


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


def test_a_stream_may_outgrow_what_its_samples_showed():
    lstm_file(0, steps=1)
    pieces = np.load("samples.npz")["arr_0"][:, None]
    quantize_for_resets(pieces)
    assert decibels(stream("in.tflite", pieces), stream("out.tflite", pieces)) > 35


@pytest.mark.parametrize("way", ["default", "statistics", "python"])
def test_later_layers_are_calibrated_with_and_without_resets(way):
    pieces = classifier()
    if way == "default":
        run("quantize", *JOB[:3], "-o", "out.tflite", "--target", "tflite-micro")
    elif way == "statistics":
        run("calibrate", *JOB[:3], "-o", "all.stats")
        run("quantize", "in.tflite", "--stats", "all.stats", "--precision", "w8a8", "-o", "out.tflite")
    else:
        bitwright.quantize("in.tflite", iter(pieces), target="litert", precision="w8a8").save("out.tflite")
    for resets, least in [(False, 32), (True, 24)]:
        assert decibels(stream("in.tflite", pieces, resets), stream("out.tflite", pieces, resets)) > least


@pytest.mark.parametrize(("target", "clip"), [("litert", 0), ("tflite-micro", 2), ("simulated", 2)])
def test_the_verdict_shows_what_a_stream_loses(target, clip, monkeypatch):
    pieces = classifier(clip)
    quantize_for_resets(pieces)
    if target == "simulated":
        monkeypatch.setenv("BITWRIGHT_PYTHON", "/bin/false")
    save_samples([{"t0": piece} for piece in pieces[:25]], "streams/first")
    save_samples([{"t0": piece} for piece in pieces[25:]], "streams/second")
    want, got = ([stream(path, part) for part in (pieces[:25], pieces[25:])] for path in ("in.tflite", "out.tflite"))
    real = decibels(np.concatenate(want), np.concatenate(got))
    job = ["in.tflite", "out.tflite", "--data", "streams", "--target", target.replace("simulated", "litert")]
    printed = run("compare", *job, "--json", "result.json")
    assert "with the state kept" in printed.stdout and "a stream loses more" in printed.stderr
    assert json.loads(Path("result.json").read_text())["verdict"]["sqnr_db"] == pytest.approx(real, abs=0.2)
    assert real < 15


@pytest.mark.parametrize(("resets", "are_mixed"), [(True, False), (False, False), (False, True)])
def test_labels_show_whether_a_model_is_meant_to_be_reset(resets, are_mixed):
    pieces = classifier()
    quantize_for_resets(pieces)
    want, other = stream("in.tflite", pieces, resets), stream("in.tflite", pieces, not resets)
    labels = want.argmax(1)
    if are_mixed:
        # Labels that favour resets by a few samples prove nothing.
        differ = np.flatnonzero(labels != other.argmax(1))
        chosen = differ[: len(differ) // 2 + 1]
        labels[chosen] = other.argmax(1)[chosen]
        assert np.mean(labels == other.argmax(1)) > np.mean(labels == want.argmax(1))
    verdict = bitwright.verify(
        "in.tflite", "out.tflite", list(zip(pieces, labels[:, None], strict=True)), target="litert"
    )
    assert (verdict.state_kept, verdict.float_accuracy) == (not resets, np.mean(labels == want.argmax(1)))
    assert verdict.sqnr_db == pytest.approx(decibels(want, stream("out.tflite", pieces, resets)), abs=0.2)


def test_a_stream_may_have_a_batch():
    pieces = classifier(batch=2)
    bitwright.quantize("in.tflite", list(pieces), target="litert", precision="w8a8").save("out.tflite")
    assert decibels(stream("in.tflite", pieces), stream("out.tflite", pieces)) > 30


def test_other_state_may_come_back_through_its_ports():
    pieces = classifier()
    total = append_operator("ADD", [17, (1, 4)], (1, 4), schema.AddOptionsT(), "total")
    append_operator("NEG", [total], (1, 4), schema.NegOptionsT(), "result")
    file = tables("in.tflite")
    file.subgraphs[0].outputs = [*file.subgraphs[0].outputs, total]
    store(file, "in.tflite")
    save_samples([{"t0": piece} for piece in pieces])
    job = ["--data", "samples", "--state", "total_0=total"]
    run("quantize", "in.tflite", *job, "--precision", "w8a8", "--effort", "low", "-o", "out.tflite")

    def results(path):
        running, state, found = interpreter(path), np.zeros((1, 4), "f4"), []
        for piece in pieces:
            result, state = raw_outputs(path, [piece, state], running=running)
            found.append(result)
        return np.concatenate(found)

    real = decibels(results("in.tflite"), results("out.tflite"))
    verdict = report_of("compare", "in.tflite", "out.tflite", *job, "--no-diagnosis")["verdict"]
    assert real > 20 and verdict["sqnr_db"] == pytest.approx(real, abs=3)


def test_whole_sequences_are_split_like_any_samples():
    copies = list(classifier(steps=6)[:10]) * 8
    result = bitwright.quantize("in.tflite", copies, target="litert", precision="w8a8", effort="low")
    assert result.verdict.samples < 5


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
