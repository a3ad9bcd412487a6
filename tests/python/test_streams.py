"""A model with state runs through each stream on its own state."""

import numpy as np
import onnx
import pytest
import soundfile
from support import (
    build,
    decibels,
    draw,
    input_quantizer,
    lay_out,
    metrics_of,
    quantize,
    refuses,
    run,
    save_samples,
    session,
    sqnr,
    streamed,
    tasks_of,
)

import bitwright


def leaky_cell(state="h", result="h_out", decay=0.95):
    """It remembers for long, so the error of its weights adds up."""
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(32, 32)))[0]
    graph = f"""(float[1,16] x, float[1,32] {state}) => (float[1,8] y, float[1,32] {result}) {{
        a = MatMul(x, w1)  b = MatMul({state}, w2)  {result} = Add(a, b)  m = MatMul({result}, w3)  y = Tanh(m) }}"""
    return build(graph, w1=(16, 32), w2=decay * turn, w3=(32, 8))


def frames_of(count, seed=1):
    return [{"x": sample["x"]} for sample in draw(leaky_cell(), count, seed)]


def recorded(model, frames):
    state, result = model.graph.input[1].name, np.zeros((1, 32), "f4")
    samples = []
    for frame in frames:
        samples.append(frame | {state: result})
        result = session(model).run(None, samples[-1])[1]
    return samples


def loop_db(*streams, state="h", result="h_out"):
    zeros = {state: np.zeros((1, 32), "f4")}
    runs = (
        [streamed(path, [frames[0] | zeros, *frames[1:]], {state: result}) for frames in streams]
        for path in ("model.onnx", "out.onnx")
    )
    return decibels(*map(np.concatenate, runs))


def stored_weights(*options):
    return quantize("--effort", "low", *options, precision="w8")


@pytest.mark.parametrize("form", ["recorded", "zeros", "left out"])
@pytest.mark.parametrize("names", [("h", "h_out"), ("input_2", "Identity_1")])
def test_the_state_is_fed_back_whether_it_is_recorded_or_not(form, names):
    model, frames = leaky_cell(*names), frames_of(60)
    with_zeros = [frame | {names[0]: np.zeros((1, 32), "f4")} for frame in frames]
    lay_out(model, {"recorded": recorded(model, frames), "zeros": with_zeros, "left out": frames}[form])
    report = stored_weights()
    assert tasks_of(report) == {"y": "signal", names[1]: "state"} and report["verdict"]["tasks"][1]["feeds"] == names[0]
    assert metrics_of(report, "y")["sqnr_db"] == pytest.approx(
        loop_db(frames, state=names[0], result=names[1]), abs=0.01
    )


def test_each_sub_folder_is_a_stream_and_each_recording():
    onnx.save(leaky_cell(), "model.onnx")
    streams = [frames_of(20, seed) for seed in (1, 2)]
    for index, frames in enumerate(streams):
        save_samples(frames, f"samples/take{index}")
        sound = np.concatenate([frame["x"][0] for frame in frames])
        soundfile.write(f"{save_samples([], 'sounds')}/{index}.wav", sound, 8000, "FLOAT")
    from_arrays = metrics_of(stored_weights(), "y")["sqnr_db"]
    assert from_arrays == pytest.approx(loop_db(*streams), abs=0.01)
    from_sounds = quantize("--effort", "low", "--sample-rate", 8000, precision="w8", data="sounds")
    assert metrics_of(from_sounds, "y")["sqnr_db"] == pytest.approx(from_arrays, abs=0.01)


def test_ranges_are_those_of_the_states_that_float_reaches():
    model, frames = leaky_cell(), frames_of(40)
    lay_out(model, frames)
    quantize("--effort", "low", "--no-verify")
    states = np.array([sample["h"] for sample in recorded(model, frames)])
    assert input_quantizer("h")[0] == pytest.approx(np.ptp(states) / 255, rel=1e-4)
    planned = bitwright.plan(model, {"global": "w8a8"}, None, bitwright.calibrate(model, iter(frames)))
    bitwright.lower(model, planned).save("again.onnx")
    assert input_quantizer("h", "again.onnx") == input_quantizer("h")


def test_held_out_stretches_are_reached_through_the_whole_stream():
    frames = frames_of(200)
    lay_out(leaky_cell(decay=0.995), frames)
    report = quantize(precision="w8")
    assert report["verdict"]["held_out"] and report["verdict"]["samples"] == 40
    figure = report["verdict"]["metrics"][0]
    assert figure["low"] < loop_db(frames) < figure["value"] + 1 < sqnr(recorded(onnx.load("model.onnx"), frames)) - 10


def test_states_that_do_not_follow_on_are_fed_back_only_on_request():
    model = leaky_cell()
    samples = draw(lay_out(model), 24)
    said = run("quantize", "model.onnx", "--data", "samples", "--precision", "w8", "-o", "out.onnx").stderr
    assert "--state h=h_out feeds it back" in said
    verdict = bitwright.verify(model, "out.onnx", samples, state={"h": "h_out"})
    want, got = (streamed(path, samples, {"h": "h_out"}) for path in ("model.onnx", "out.onnx"))
    assert verdict.outputs[0].sqnr_db == pytest.approx(decibels(want, got), abs=0.01)


def test_a_misnamed_array_is_not_taken_for_a_missing_state():
    lay_out(leaky_cell(), [frame | {"hidden": np.ones((1, 32), "f4")} for frame in frames_of(4)])
    refuses("quantize model.onnx --data samples -o out.onnx", "no array for the input 'h'")
