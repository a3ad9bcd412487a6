"""The verdict's samples are unseen, its labels make sense, and it says what it cannot know."""

import html.parser
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from searching import matmul_chain, tune, with_samples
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
    residual_net,
    run,
    save_samples,
    sqnr,
)

import bitwright

RNG = np.random.default_rng()


@pytest.fixture(autouse=True)
def seeded():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def test_neither_the_split_nor_the_scales_depend_on_the_batches():
    onnx.save(perceptron(), "model.onnx")
    rows = RNG.normal(size=(600, 32)).astype("f4")
    np.savez("stacked.npz", x=rows)
    save_samples([{"x": part} for part in np.split(rows, 4)], "four")
    save_samples([{"x": part} for part in np.split(rows, 100)], "many")
    results = set()
    for data, *options in (["stacked.npz"], ["stacked.npz", "--batch-size", 64], ["four"], ["many"]):
        verdict = quantize(*options, data=data)["verdict"]
        results.add((Path("out.onnx").read_bytes(), verdict["samples"], verdict["sqnr_db"]))
    assert len(results) == 1


def test_a_few_sorted_batches_of_a_fixed_size_all_count():
    graph = "(float[64,32] x) => (float[64,16] y) { z = MatMul(x, w)  y = LayerNormalization<epsilon=1e-12>(z, gain) }"
    samples = [{"x": level * RNG.normal(size=(64, 32)).astype("f4")} for level in (1, 1, 1, 0.01)]
    lay_out(build(graph, w=(32, 16), gain=np.ones(16)), samples)
    assert any("inaccurate" in warning for warning in quantize()["warnings"]) and sqnr(samples) < 20
    quantize("--target", "ort-cpu-arm", precision=None)
    assert sqnr(samples, optimize=False) > 20


def test_rows_that_depend_on_each_other_stay_in_their_batch():
    graph = "(float[t,32] x) => (float[t,16] y) { s = CumSum(x, first)  y = MatMul(s, w) }"
    samples = [{"x": RNG.normal(size=(50, 32)).astype("f4")} for _ in range(10)]
    lay_out(build(graph, first=np.array(0), w=(32, 16)), samples)
    assert quantize("--effort", "low", precision="w8")["verdict"]["sqnr_db"] == pytest.approx(sqnr(samples), abs=1e-3)


def test_the_samples_of_the_verdict_change_nothing_about_the_model():
    model = lay_out(residual_net(), draw(residual_net(), 30))
    files = set()
    for scale in (1, 30):
        others = save_samples([{"image": scale * each["image"]} for each in draw(model, 10, seed=scale + 1)], "eval")
        assert quantize("--eval-data", others, "--target", "qnn", precision=None)["verdict"]["held_out"]
        files.add(Path("out.onnx").read_bytes())
    assert len(files) == 1


def test_copies_of_a_sample_stay_on_one_side_of_the_split():
    onnx.save(perceptron(), "model.onnx")
    np.savez("d.npz", x=np.tile(RNG.normal(size=(20, 32)).astype("f4"), (10, 1)))
    assert quantize(data="d.npz")["verdict"]["samples"] == 4


def test_shuffled_labels_are_refused_where_the_classes_are_uneven():
    onnx.save(build("(float[n,2] x) => (float[n,2] y) { z = MatMul(x, w)  y = Softmax(z) }", w=np.eye(2)), "model.onnx")
    labels = (RNG.random(400) < 0.25).astype(int)
    np.savez("d.npz", x=np.eye(2, dtype="f4")[labels] + RNG.random((400, 2), "f4") / 9, labels=RNG.permutation(labels))
    refuses("quantize model.onnx --data d.npz -o out.onnx", "no better than chance")


def test_a_split_takes_from_every_class():
    """Only the rare class is misclassified, so the accuracy counts how many of it were held out."""
    model = build("(float[n,8] x) => (float[n,8] y) { z = MatMul(x, w)  y = Softmax(z) }", w=5 * np.eye(8))
    onnx.save(model, "model.onnx")
    for period in (8, 11, 13):
        labels = (np.arange(10 * period) % period == 0).astype(int)
        np.savez(
            "d.npz", x=np.eye(8, dtype="f4")[0] + RNG.uniform(0, 0.1, (len(labels), 8)).astype("f4"), labels=labels
        )
        verdict = quantize(data="d.npz")["verdict"]
        assert 1 <= round((1 - verdict["float_accuracy"]) * verdict["samples"]) <= 3


def test_samples_that_also_calibrate_are_known_by_their_content():
    model = lay_out(perceptron())
    np.savez("mixed.npz", x=np.concatenate([each["x"] for each in draw(model, 5) + draw(model, 15, seed=7)]))
    shutil.copytree("samples", "copy")
    for others in ("copy", "mixed.npz"):
        report = quantize("--eval-data", others)
        assert report["verdict"]["held_out"] is False and any("not held out" in each for each in report["warnings"])
    assert tune("--min-sqnr", 10, "--eval-data", "copy")["verdict"]["held_out"] is False


def test_with_too_few_samples_it_cannot_tell_and_leaves_activations_alone():
    lay_out(residual_net(), draw(residual_net(), 3))
    report = quantize("--target", "ort-cpu-arm", precision=None)
    assert report["precision"] == "w8" and any("cannot tell" in warning for warning in report["warnings"])
    assert {(each["low"], each["high"]) for each in report["verdict"]["metrics"]} == {(None, None)}


def labelled(relabel):
    model = perceptron()
    samples = draw(model, 60)
    classes = outputs(model, samples)[0].reshape(60, 2, 16).argmax(2)
    lay_out(model, [sample | {"labels": relabel(own)} for sample, own in zip(samples, classes, strict=True)])


@pytest.mark.parametrize(
    ("relabel", "message"),
    [
        (lambda own: np.where(own == 3, 16, own), r"\.npz' has the label 16, and the classes of 'y' run from 0 to 15"),
        (lambda own: np.where(own == 3, -1, own), "has the label -1"),
        (lambda own: (own + 1) % 16, "gets 0% of the labels right.*no better than chance"),
        (lambda own: RNG.integers(0, 16, 2), "no better than chance"),
    ],
)
def test_labels_that_cannot_be_right_are_refused(relabel, message):
    labelled(relabel)
    refuses("quantize model.onnx --data samples -o out.onnx", message)


def test_a_weak_model_and_ignored_labels_are_not_refused():
    labelled(lambda own: np.where(RNG.random(2) < 0.3, own, RNG.choice([-100, 0, 1, 2], 2)))
    assert 0.25 < quantize("--effort", "low", precision="w8")["verdict"]["float_accuracy"] < 0.6


def test_folders_that_are_no_classes_are_dropped_with_a_note():
    graph = "(float[1,3,8,8] x) => (float[1,2] y) { f = Flatten(x)  z = MatMul(f, w)  y = Softmax(z) }"
    onnx.save(build(graph, w=np.tile([1.0, 0.9], (192, 1))), "model.onnx")
    for index in range(120):
        folder = Path("photos", ("monday", "tuesday")[index % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(RNG.integers(0, 255, (8, 8, 3), "u1")).save(folder / f"{index}.png")
    done = run(
        "quantize", "model.onnx", "--data", "photos", "--pixel-range", 1, "--precision", "w8a8", "-o", "out.onnx"
    )
    assert "note: the sub-folders are not taken for labels after all" in done.stderr and "Accuracy" not in done.stdout


def uneven_rows(count):
    return (RNG.normal(size=(count, 32)) * np.exp(RNG.normal(size=(count, 1)))).astype("f4")


def test_dynamic_ranges_are_judged_in_batches_too():
    onnx.save(perceptron(), "model.onnx")
    rows = uneven_rows(200)
    np.savez("rows.npz", x=rows)
    report = quantize("--effort", "low", precision="w8-dynamic", data="rows.npz")
    assert report["verdict"]["sqnr_db"] == pytest.approx(sqnr([{"x": rows}]), abs=0.01)
    assert any("batches of 200 lose" in warning for warning in report["warnings"])
    # The held-out rows are too few for such a batch, so the others join them.
    held_out = quantize(precision="w8-dynamic", data="rows.npz")
    assert held_out["verdict"]["samples"] < 50 and any("batches of 200 lose" in each for each in held_out["warnings"])


def test_the_interval_of_dynamic_ranges_holds_for_other_batches():
    onnx.save(perceptron(), "model.onnx")
    unseen = [{"x": uneven_rows(256)} for _ in range(16)]
    for _ in range(10):
        np.savez("rows.npz", x=uneven_rows(300))
        verdict = quantize("--effort", "low", precision="w8-dynamic", data="rows.npz")["verdict"]
        figure = next(each for each in verdict["metrics"] if each["metric"] == "sqnr_db")
        assert figure["low"] < sqnr(unseen) < figure["high"]


@pytest.mark.parametrize("sources", [3, 5, 6, 10])
def test_rescaling_loses_nothing_on_new_sources(sources):
    graph = """(float[n,24,6,6] x) => (float[n,24,6,6] y) {
        a = Conv(x, w1)  b = Relu(a)  c = Conv(b, w2)  d = Relu(c)  y = Conv(d, w3) }"""
    model = build(graph, **dict.fromkeys(["w1", "w2", "w3"], (24, 24, 1, 1)))

    def windows(sources, each):
        levels = np.repeat(RNG.uniform(-1, 1, (sources, 24, 1, 1)), each, 0)
        return (levels + RNG.normal(size=(sources * each, 24, 6, 6)) / 20).astype("f4")

    onnx.save(model, "model.onnx")
    np.savez("few.npz", x=RNG.permutation(windows(sources, 20)))
    unseen, figures = [{"x": windows(200, 1)}], []
    for steps in ("--without", "--with"):
        quantize(steps, "rescaling", data="few.npz")
        figures.append(decibels(outputs(model, unseen)[0], outputs("out.onnx", unseen)[0]))
    assert figures[1] > figures[0] - 1


FRESH_PROCESS = """
import os, sys, numpy, onnxruntime
def resident(): return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
options, before = onnxruntime.SessionOptions(), resident()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
for _ in range(3): session.run(None, {"x": numpy.ones((1, 1500), "f4")})
print(resident() - before)
"""


def wide_chain():
    nodes = " ".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(6)).replace("h0", "x")
    model = build(f"(float[1,1500] x) => (float[1,1500] h6) {{ {nodes} }}", **{f"w{i}": (1500, 1500) for i in range(6)})
    return lay_out(model, draw(model, 12))


def fresh_mb(path):
    return float(subprocess.check_output([sys.executable, "-c", FRESH_PROCESS, path]))


def test_memory_is_that_of_a_fresh_process():
    wide_chain()
    verdict = quantize("--effort", "low", precision="w8-dynamic")["verdict"]
    assert verdict["memory_mb"] == pytest.approx(fresh_mb("out.onnx"), rel=0.3)
    assert verdict["float_memory_mb"] == pytest.approx(fresh_mb("model.onnx"), rel=0.3)
    assert verdict["memory_mb"] < 0.7 * verdict["float_memory_mb"]


@pytest.mark.slow
def test_a_limit_on_memory_rules_out_weights_that_are_only_stored_smaller():
    wide_chain()
    job = ("--min-sqnr", 20, "--minimize", "size", "--candidates", "w8,w8-dynamic", "--effort", "low")
    assert tune(*job, "--max-memory", "50MB")["precision"] == "w8-dynamic"
    assert "of memory, for a limit of 1.0 MB" in tune(*job, "--max-memory", "1MB", status=3)["shortfalls"][0]


def test_the_least_error_within_a_size_spends_it_on_the_layer_that_needs_it():
    model = matmul_chain([64] * 5)
    weights = onnx.numpy_helper.to_array(model.graph.initializer[2]).copy()
    before = onnx.numpy_helper.to_array(model.graph.initializer[1]).copy()
    weights[0] *= 100
    before[:, 0] /= 100
    for index, values in ((1, before), (2, weights)):
        model.graph.initializer[index].CopyFrom(onnx.numpy_helper.from_array(values, f"w{index}"))
    unseen = with_samples(model)
    job = ("--minimize", "error", "--candidates", "w8,fp16,float", "--effort", "low")
    figures = []
    for limit in (23_500, 36_000, 70_000):
        report = tune(*job, "--max-size", limit)
        assert report["goal_met"] and report["minimize"] == "error" and Path("out.onnx").stat().st_size <= limit
        figures.append((list(precisions(report).values()), sqnr(unseen)))
    assert [mix for mix, _ in figures] == [["w8", "w8", "fp16", "w8"], ["fp16"] * 4, ["float"] * 4]
    assert not tune(*job, "--max-size", 1000, status=3)["goal_met"]
    refuses("tune model.onnx --data samples -o other.onnx --minimize error", "needs a limit")


def test_the_default_goes_by_timings_that_are_kept(monkeypatch):
    lay_out(residual_net())
    first = quantize(precision=None)
    written = Path("out.onnx").read_bytes()
    kept = sorted(Path(os.environ["XDG_CACHE_HOME"]).rglob("*.json"))
    assert kept and quantize(precision=None)["trials"] == first["trials"] and Path("out.onnx").read_bytes() == written
    for file in kept:
        file.write_text(file.read_text()[:-3])
    assert quantize(precision=None)["verdict"]["sqnr_db"] > 20
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("model.onnx").resolve()))
    assert "timings cannot be kept" in run("quantize", "model.onnx", "--data", "samples", "-o", "out.onnx").stderr


def test_the_reports_tables_read_without_scripts():
    model = perceptron()
    model.graph.node[0].name = "<b>fc1</b> & co"
    result = bitwright.quantize(model, draw(model, 24), precision="w8a8", report=True)
    cells = []

    class Cells(html.parser.HTMLParser):
        def handle_data(self, data):
            cells.extend([data] if self.lasttag == "td" else [])

    Cells().feed(result.report.html)
    assert {"<b>fc1</b> & co", "classes", "kl", f"{result.verdict.sqnr_db:.4g}", "w8a8"} <= set(cells)
    assert result.diagnosis.worst_samples and "class " in result.report.html.partition("<figure")[2]


def test_a_long_list_of_exceptions_is_grouped():
    with_samples(matmul_chain([16] * 31))
    Path("rules.yaml").write_text("global: w8\nregexes: {'fc1.': fp16}")
    text = run("quantize", "model.onnx", "--config", "rules.yaml", "-o", "out.onnx").stdout
    assert [line.split()[:6] for line in text.splitlines() if "fc1" in line] == [
        ["fc10", "and", "9", "more", "10", "MatMul"]
    ]
