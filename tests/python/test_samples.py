"""Every form of samples gives what the plain one does; NumPy and Pillow say what that is."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import build, draw, lay_out, perceptron, quantize, refuses, report_of, run, save_samples

import bitwright

JOB = "calibrate model.onnx -o stats --data"
ROWS = np.random.default_rng(3).integers(-99, 99, (12, 32)).astype("f4")


def seen(data, *options, name="x"):
    report = report_of(*JOB.split(), data, *options)
    return next(tensor for tensor in report["tensors"] if tensor["name"] == name)


def summary(values, name="x", tolerance=1e-6):
    figures = {"min": values.min(), "max": values.max(), "mean": values.mean(dtype="f8")}
    near = {key: pytest.approx(float(figure), abs=tolerance) for key, figure in figures.items()}
    return {"name": name, "count": values.size, "non_finite": 0, **near}


def test_numbered_test_data_sets():
    lay_out(perceptron())
    for index, row in enumerate(ROWS):
        Path(f"zoo/test_data_set_{index}").mkdir(parents=True)
        onnx.save_tensor(onnx.numpy_helper.from_array(row[None]), f"zoo/test_data_set_{index}/input_0.pb")
    assert seen("zoo") == summary(ROWS)


@pytest.mark.parametrize("batch", ["batch", 1, 4])
@pytest.mark.parametrize(
    ("path", "save"),
    [
        ("all.npy", lambda path: np.save(path, ROWS)),
        ("all.npy", lambda path: np.save(path, np.asfortranarray(ROWS, ">f8"))),
        ("all.npz", lambda path: np.savez(path, ROWS.astype("i2"))),
        ("all.npz", lambda path: np.savez_compressed(path, x=ROWS.astype("f2"), note=np.array("text"))),
        ("rows", lambda path: save_samples([{"x": row} for row in ROWS], path)),
        ("uneven", lambda path: save_samples([{"x": part} for part in np.split(ROWS, [1, 6])], path)),
    ],
)
def test_arrays_are_fitted_to_the_model(batch, path, save):
    lay_out(perceptron(batch))
    save(path)
    assert seen(path) == summary(ROWS)


def test_column_order_is_undone():
    lay_out(perceptron())
    np.save("rows.npy", ROWS)
    np.save("columns.npy", np.asfortranarray(ROWS))
    assert seen("rows.npy", name="y") == seen("columns.npy", name="y")


def test_short_last_batch_is_filled_and_said_so():
    lay_out(perceptron(5))
    np.save("all.npy", ROWS)
    assert "repeats" in run(*JOB.split(), "all.npy").stderr
    assert (seen("all.npy")["count"], seen("all.npy")["max"]) == (15 * 32, ROWS.max())


def test_batch_size_cuts_a_stack():
    lay_out(perceptron())
    np.save("all.npy", ROWS)
    report = report_of(*JOB.split(), "all.npy", "--batch-size", 5)
    assert (report["batches"], report["samples"]) == (3, 12)


def test_shapes_may_vary():
    model = build("(float[1,length,32] x) => (float[1,length,8] y) { y = MatMul(x, w) }", w=(32, 8))
    lay_out(model, [{"x": part[None]} for part in np.split(ROWS, [1, 3, 3, 7])])
    assert seen("samples") == summary(ROWS)
    assert quantize()["verdict"]["sqnr_db"] > 25


def test_litter_is_passed_over_and_strays_are_named():
    lay_out(perceptron(), [{"x": ROWS}])
    for name in (".DS_Store", "._0.npz", "Thumbs.db", "notes.txt"):
        Path("samples", name).write_text("?")
    message = run(*JOB.split(), "samples").stderr
    assert "'notes.txt'" in message and "Thumbs" not in message
    assert seen("samples") == summary(ROWS)


@pytest.mark.parametrize(
    ("arrays", "patterns"),
    [
        ({"input": ROWS, "other": ROWS}, ["'x'", "'input'"]),
        ({"x": ROWS.T}, ["'x'", r"\[32, ?12\]"]),
        ({"x": np.where(ROWS > 90, np.nan, ROWS)}, ["'x'", "NaN"]),
        ({"x": ROWS.astype(object)}, ["'x'", "unpickled"]),
        ({"x": ROWS.astype("f8") * 1e300}, ["'x'", "float32"]),
        ({"x": ROWS, "labels": ROWS[:, 0] / 1000}, ["'labels'", "whole"]),
    ],
)
def test_bad_sample_is_named(arrays, patterns):
    lay_out(perceptron())
    np.savez("samples/7.npz", **arrays)
    refuses(f"{JOB} samples", "7.npz", *patterns)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-40], lambda data: b"", lambda data: data[:300] + b"\1\2" + data[302:]]
)
def test_damaged_file_is_named(damage):
    lay_out(perceptron())
    Path("samples/7.npz").write_bytes(damage(Path("samples/7.npz").read_bytes()))
    refuses(f"{JOB} samples", "7.npz", "again")


def test_missing_or_empty_samples():
    lay_out(perceptron())
    Path("empty").mkdir()
    refuses(f"{JOB} empty", "'empty' holds no samples")
    refuses(f"{JOB} lost", "'lost'")


def test_sample_on_which_the_model_fails_is_named():
    model = build("(int64[2] ids) => (float[2,8] y) { y = Gather(table, ids) }", table=(4, 8))
    lay_out(model, [{"ids": np.array([0, 1])}, {"ids": np.array([0, 9])}])
    refuses(f"{JOB} samples", "1.npz", "fails on this sample")


def test_infinity_inside_the_model_is_a_warning():
    model = build("(float[n,32] x) => (float[n,32] y) { r = Relu(x)  logs = Log(r)  y = Exp(logs) }")
    lay_out(model, draw(model, 2))
    assert "'logs' is the first tensor with infinities" in run(*JOB.split(), "samples").stderr
    assert seen("samples", name="logs")["non_finite"] > 0


@pytest.mark.parametrize("form", ["<U", ">U", "S", "column order"])
def test_text_arrays_feed_a_string_input(form):
    words = ["", "a", "caf\u00e9 \U0001f600", "two words"]
    graph = "(string[n,2] text) => (float[n,2] y) { y = ai.onnx.ml.LabelEncoder(text) }"
    model = build(graph)
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 2))
    attributes = {"keys_strings": words, "values_floats": [1.0, 2.0, 3.0, 4.0]}
    model.graph.node[0].attribute.extend(onnx.helper.make_attribute(*each) for each in attributes.items())
    text = np.array([words[:2], words[2:], words[1:3]])
    stored = (
        np.asfortranarray(text)
        if form == "column order"
        else np.char.encode(text)
        if form == "S"
        else text.astype(form)
    )
    np.savez("text.npz", text=stored)
    seen = []
    bitwright.observe(model, "text.npz", lambda *_: None, on_outputs=lambda found: seen.append(found["y"]))
    assert np.concatenate(seen).tolist() == [[1, 2], [3, 4], [2, 3]]
