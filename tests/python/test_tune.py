"""The quick search: what it finds, and what it says of that."""

import itertools
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from browser import evaluate
from searching import matmul_chain, tune, with_samples
from support import (
    build,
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

# Hardware that is not here is not timed, so bit-ops decide and no clock does.
UNTIMED = ("--target", "ort-cpu-arm")
BY_BIT_OPS = (*UNTIMED, "--candidates", "w8a8,w8,float")


def sqnr_on_arm(samples, model="out.onnx"):
    """The fused kernels of an x86 without VNNI would saturate on weights that were made for Arm."""
    return sqnr(samples, model, optimize=False)


@pytest.mark.parametrize("effort", ["low", "normal"])
@pytest.mark.parametrize("integers", ["w8a8", "w8-dynamic"])
def test_it_finds_exactly_the_two_layers_with_outlier_inputs(integers, effort):
    unseen = with_samples(matmul_chain([64] * 51, outliers=(11, 37)))
    report = tune("--min-sqnr", 18, *UNTIMED, "--candidates", f"{integers},w8", "--effort", effort)
    assert {name for name, precision in precisions(report).items() if precision != integers} == {"fc11", "fc37"}
    assert report["goal_met"] and sqnr_on_arm(unseen) > 18
    assert len(report["trials"]) < 10
    assert "too much accuracy" in next(layer["reason"] for layer in report["layers"] if layer["name"] == "fc11")


@pytest.mark.parametrize(
    ("aim", "target", "candidates"),
    [
        ("size", "ort-cpu", ["w4", "w8", "fp16"]),
        ("bitops", "qnn", ["w8a8", "w8a16"]),
        ("bitops", "ort-cpu-arm", ["w8a8", "w8", "float"]),
    ],
)
def test_it_comes_within_five_percent_of_the_best_mix(aim, target, candidates):
    widths = [64, 192, 96, 256, 128]
    model = matmul_chain(widths, rows=32)
    unseen = with_samples(model)
    statistics = bitwright.calibrate(model, "samples")
    product_bits = {"w8a8": 8 * 8, "w8a16": 16 * 8, "w8": 32 * 8 * 1.5**0.5, "float": 32 * 32 * 1.5}

    def cost_of(mix):
        if aim == "size":
            return Path("out.onnx").stat().st_size
        return sum(product_bits[each] * a * b for each, a, b in zip(mix, widths, widths[1:], strict=False))

    measured = []
    for mix in itertools.product(candidates, repeat=4):
        rules = {"global": candidates[0], "names": {f"fc{i}": each for i, each in enumerate(mix)}}
        bitwright.lower(model, bitwright.plan(model, rules, target, statistics)).save("out.onnx")
        measured.append((sqnr(unseen[:10], optimize=target == "ort-cpu"), cost_of(mix)))
    # Goals that lie clear of every mix, so that which of them pass does not hang on the samples.
    scores = sorted(score for score, _ in measured if score < 100)
    goals = [(low + high) / 2 for low, high in itertools.pairwise(scores) if high - low > 0.7]
    assert len(goals) >= 2
    for goal in goals[:: len(goals) // 4 + 1]:
        options = ("--minimize", aim, "--target", target, "--candidates", ",".join(candidates), "--effort", "low")
        report = tune("--min-sqnr", goal, *options)
        assert sqnr(unseen, optimize=target == "ort-cpu") > goal - 0.2
        assert cost_of(precisions(report).values()) <= 1.05 * min(cost for score, cost in measured if score >= goal)


def test_the_default_aim_meets_its_goal():
    unseen = with_samples(residual_net())
    for goal, *options in ([25], [45], [60], [25, "--minimize", "bitops", "--candidates", "w8a8,float"]):
        report = tune("--min-sqnr", goal, *options)
        assert report["goal_met"] and sqnr(unseen) > goal - 1
    assert not Path("out.onnx.checkpoint").exists()


def test_refinements_come_before_giving_up_integers():
    weights = np.random.default_rng(0).normal(size=(64, 64))
    weights[0] /= 500
    model = build("(float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=weights)
    lay_out(
        model, [{"x": sample["x"] * np.where(np.arange(64) == 0, 500, 1).astype("f4")} for sample in draw(model, 60)]
    )
    job = ("--min-sqnr", 28, *UNTIMED, "--candidates", "w8-dynamic,fp16")
    assert (tune(*job, "--effort", "low")["precision"], tune(*job)["precision"]) == ("fp16", "w8-dynamic")


def test_a_list_gives_a_layers_candidates_and_one_config_pins_it():
    with_samples(matmul_chain([64] * 6, outliers=(1,)))
    config = """
        global: [w8a8, w8]
        names: {fc0: fp16, fc1: [w8a8, null, fp16], fc4: null}
        order: [{scope: '', op_type: MatMul, index: 3, config: [float, w8-dynamic]}]"""
    report = tune("--min-sqnr", 25, *UNTIMED, config=config)
    assert list(precisions(report).values()) == ["fp16", "fp16", "w8a8", "w8-dynamic", "float"]


def test_candidates_may_differ_in_their_settings_alone():
    model = build("(float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=(64, 64))
    lay_out(model, draw(model, 40))
    config = "global: [{precision: w8a8, reduce_range: true}, w8a8, float]"
    report = tune("--min-sqnr", 41, *UNTIMED, config=config)
    assert report["precision"] == "w8a8" and "reduce_range" not in report["config"]


def test_a_name_that_starts_other_paths_changes_only_its_own_layer():
    model = matmul_chain([64] * 5, outliers=(1,))
    for node in model.graph.node:
        node.name = {"fc1": "block", "fc2": "block.inner"}.get(node.name, node.name)
    with_samples(model)
    assert list(precisions(tune("--min-sqnr", 25, *BY_BIT_OPS)).values()) == ["w8a8", "w8", "w8a8", "w8a8"]


def test_layers_that_share_a_name_are_chosen_one_by_one():
    model = matmul_chain([64] * 5, outliers=(1,))
    for node in model.graph.node:
        node.name = "fc" if node.op_type == "MatMul" else node.name
    with_samples(model)
    assert list(precisions(tune("--min-sqnr", 25, *BY_BIT_OPS)).values()) == ["w8a8", "w8", "w8a8", "w8a8"]


def test_an_input_that_is_also_an_output_stays_exact():
    model = build("(float[8,64] x) => (float[8,64] y, float[8,64] x) { y = MatMul(x, w) }", w=(64, 64))
    unseen = with_samples(model)
    assert tune("--min-sqnr", 25, *BY_BIT_OPS)["precision"] == "w8a8"
    assert np.array_equal(outputs("out.onnx", unseen)[1], outputs(model, unseen)[1])


def two_heads():
    graph = (
        """(float[8,64] x) => (float[8,64] a, float[8,64] b) { [left] a = MatMul(x, w1)  [right] b = MatMul(x, w2) }"""
    )
    return build(graph, w1=(64, 64), w2=(64, 64))


def test_each_output_may_have_its_own_goal():
    with_samples(two_heads())
    report = tune("--min-sqnr", 25, "--min-sqnr", "b=60", *BY_BIT_OPS)
    assert precisions(report) == {"left": "w8a8", "right": "float"}
    assert [(goal["output"], goal["bound"]) for goal in report["goals"]] == [("a", 25), ("b", 60)]
    assert precisions(tune("--min-cosine", "a=0.9999999", *BY_BIT_OPS)) == {"left": "float", "right": "w8a8"}


def classifier(count):
    model = matmul_chain([64, 64, 64, 10], rows=16, outliers=(1,))
    samples = draw(model, count)
    classes = outputs(model, samples)[0].reshape(count, 16, 10).argmax(-1)
    lay_out(model, [sample | {"labels": labels} for sample, labels in zip(samples, classes, strict=True)])
    return model


@pytest.mark.parametrize("goal", [("--min-agreement", 0.95), ("--max-drop", 0.05)])
def test_goals_on_classes_hold_on_unseen_samples(goal):
    unseen = draw(classifier(60), 100, seed=7)
    report = tune(*goal, *BY_BIT_OPS)
    assert list(precisions(report).values()) == ["w8a8", "w8", "w8a8"]
    want, got = (outputs(path, unseen, False)[0].reshape(-1, 10).argmax(1) for path in ("model.onnx", "out.onnx"))
    assert np.mean(want == got) > 0.95
    (reading,) = report["goals"]
    true_value = np.mean(want == got) if goal[0] == "--min-agreement" else np.mean(want != got)
    assert reading["low"] <= true_value <= reading["high"] < reading["low"] + 0.1


def test_a_model_that_gives_only_classes_is_tuned_by_agreement():
    model = matmul_chain([64, 64, 64, 10], outliers=(1,))
    model.graph.node.append(onnx.helper.make_node("ArgMax", ["h2"], ["class"], axis=1, keepdims=0))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("class", onnx.TensorProto.INT64, [16]))
    with_samples(model)
    assert list(precisions(tune("--min-agreement", 0.9, *BY_BIT_OPS)).values()) == ["w8a8", "w8", "w8a8"]
    refuses("tune model.onnx --data samples -o other.onnx --min-sqnr 30", "needs a float output.*--min-agreement")


def test_the_final_check_is_on_samples_that_the_search_never_saw():
    model = perceptron()
    unseen = with_samples(model)
    report = tune("--min-sqnr", 25, *BY_BIT_OPS, "--eval-data", save_samples(unseen, "eval"))
    chosen = Path("out.onnx").read_bytes()
    (reading,) = report["goals"]
    assert reading["value"] == report["verdict"]["sqnr_db"] == pytest.approx(sqnr_on_arm(unseen), abs=1e-3)
    assert reading["sure"] and reading["low"] < reading["value"] < reading["high"] and report["verdict"]["held_out"]

    louder = save_samples([{"x": 4 * sample["x"]} for sample in unseen], "louder")
    report = tune("--min-sqnr", 25, *BY_BIT_OPS, "--eval-data", louder, status=3)
    assert Path("out.onnx").read_bytes() == chosen
    assert "although the samples of the search met it" in report["shortfalls"][0]


def test_too_few_samples_to_be_sure_is_a_warning():
    classifier(10)
    report = tune("--min-agreement", 0.999, *BY_BIT_OPS)
    assert report["goal_met"] and not report["goals"][0]["sure"]
    assert any("too few samples to be sure" in warning for warning in report["warnings"])
    lay_out(perceptron(), draw(perceptron(), 10))
    for path in sorted(Path("samples").iterdir())[3:]:
        path.unlink()
    report = tune("--min-sqnr", 20, *BY_BIT_OPS)
    assert report["goal_met"] and report["verdict"]["held_out"] is False
    assert any("none is kept for the final check" in warning for warning in report["warnings"])


def test_a_goal_that_cannot_be_met_still_writes_the_best_model():
    unseen = with_samples(matmul_chain([64] * 4))
    report = tune("--min-sqnr", 90, "--candidates", "w8a8,w8,fp16", "--minimize", "size", status=3)
    assert not report["goal_met"] and set(precisions(report).values()) == {"fp16"}
    assert (
        f"is {report['verdict']['sqnr_db']:.1f} dB" in report["shortfalls"][0]
        and "goal of 90" in report["shortfalls"][0]
    )
    assert sqnr(unseen) > 60


def test_limits_stand_beside_the_goal():
    unseen = with_samples(matmul_chain([128] * 5))
    fastest = tune("--min-sqnr", 10)["verdict"]["bytes"]
    report = tune("--min-sqnr", 10, "--max-size", f"{0.9 * fastest / 1000:.1f}kB")
    assert Path("out.onnx").stat().st_size <= 0.9 * fastest + 50 and report["goal_met"] and sqnr(unseen) > 10

    report = tune("--min-sqnr", 60, "--max-size", 1000, status=3)
    assert report["shortfalls"] == [f"it takes {Path('out.onnx').stat().st_size} bytes, for a limit of 1000"]
    assert sqnr(unseen) > 59
    assert "for a limit of 1000" in tune("--min-sqnr", 10, "--min-speedup", 1000, status=3)["shortfalls"][0]


def test_any_point_of_the_frontier_can_be_written_without_searching():
    unseen = with_samples(matmul_chain([64] * 9, outliers=(3,)))
    saving = ("--save-frontier", "points", "--save-config", "mix.yaml")
    report = tune("--min-sqnr", 30, *BY_BIT_OPS, *saving)
    frontier = report["frontier"]
    assert len(frontier) >= 4 and [point["chosen"] for point in frontier].count(True) == 1
    assert all(a["cost"] <= b["cost"] and a["score"] < b["score"] for a, b in itertools.pairwise(frontier))
    for number, point in enumerate(frontier, 1):
        run("lower", "model.onnx", "--plan", f"points/{number}.plan", "-o", "point.onnx")
        assert min(sqnr_on_arm(unseen, "point.onnx"), 100) == pytest.approx(min(point["score"], 100), abs=1)
        assert (Path("point.onnx").read_bytes() == Path("out.onnx").read_bytes()) == point["chosen"]
        assert Path(f"points/{number}.yaml").read_text() == point["config"]
    again = quantize(*UNTIMED, precision=None, config=Path("mix.yaml").read_text())
    assert precisions(again) == precisions(report) and sqnr_on_arm(unseen) > 29


def test_the_report_plots_the_frontier():
    with_samples(matmul_chain([64] * 5, outliers=(1,)))
    frontier = tune("--min-sqnr", 30, *BY_BIT_OPS, "--report", "page.html")["frontier"]
    seen = evaluate(
        Path("page.html").read_text(),
        """const seen = { title: texts("#frontier h2")[0], dots: all("#frontier svg .dots").length };
        seen.configs = all("#frontier tbody tr").map((row) => (row.click(), texts("#frontier pre")[0]));
        return seen;""",
    )
    assert seen == {"title": "Goal met", "dots": len(frontier), "configs": [point["config"] for point in frontier]}


def test_python_gives_what_the_command_does():
    model = matmul_chain([64] * 5, outliers=(1,))
    with_samples(model)
    report = tune("--min-sqnr", 30, *BY_BIT_OPS)
    result = bitwright.tune(
        model, iter(draw(model, 40)), min_sqnr=30, target="ort-cpu-arm", candidates=["w8a8", "w8", "float"]
    )
    assert result.goal_met and str(result.config) == report["config"] and "Goal met" in str(result)
    assert json.loads(result.to_json()).keys() == report.keys()
    (chosen,) = (point for point in result.frontier if point.chosen)
    chosen.save("point.onnx")
    result.save("python.onnx")
    assert Path("point.onnx").read_bytes() == Path("python.onnx").read_bytes() == Path("out.onnx").read_bytes()


def test_sub_graphs_old_opsets_and_half_precision_are_searched():
    branches = """(float[16,64] x, bool go) => (float[16,64] y) {
        y = If(go) <then_branch = a () => (float[16,64] t) {
                        up = Mul(x, loud)  [inner] h = MatMul(up, w1)  d = Div(h, loud)  [next] t = MatMul(d, w2) },
                    else_branch = b () => (float[16,64] e) { e = Neg(x) }> }"""
    model = build(branches, w1=(64, 64), w2=(64, 64), loud=np.where(np.arange(16) == 0, 1000.0, 1).reshape(-1, 1))
    lay_out(model, [sample | {"go": np.array(True)} for sample in draw(model, 30)])
    assert precisions(tune("--min-sqnr", 30, *BY_BIT_OPS)) == {"inner": "w8", "next": "w8a8"}

    old = matmul_chain([64] * 4, outliers=(1,))
    old.opset_import[0].version = 9
    half = matmul_chain([64] * 4, outliers=(1,))
    for tensor in half.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype("f2"), tensor.name))
    for port in (*half.graph.input, *half.graph.output):
        port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for model in (old, half):
        with_samples(model)
        assert list(precisions(tune("--min-sqnr", 30, *BY_BIT_OPS)).values()) == ["w8a8", "w8", "w8a8"]


@pytest.mark.parametrize("target", ["qnn", "embedded-scaled", "embedded-pow2", "tensorrt", "ort-cpu-arm"])
def test_mixes_for_other_hardware_keep_its_rules(target):
    model = residual_net()
    unseen = with_samples(model, 400)
    common = ("--target", target, "--fix-shape", "batch=2")
    narrow = quantize(*common)["verdict"]["sqnr_db"]
    report = tune("--min-sqnr", narrow + 2, *common)
    assert report["minimize"] == "bitops" and report["violations"] == [] and report["verdict"]["speedup"] is None
    assert sqnr(unseen, optimize=False) > narrow + 1 and len(report["frontier"]) > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "there is no goal; give --min-sqnr"),
        ("--min-sqnr high", "--min-sqnr: 'high' is not a number"),
        ("--min-sqnr nan", "finite"),
        ("--min-sqnr z=30", "no float output 'z'.*'y'"),
        ("--min-sqnr 30 --min-sqnr 31", "twice"),
        ("--min-agreement 99", "fraction from 0 to 1"),
        ("--max-drop 0.01", r"0\.npz.*needs labels"),
        ("--min-score 1", "--metric-command"),
        ("--min-sqnr 30 --metric-command true", "no goal is about your metric"),
        ("--min-sqnr 30 --minimize speed", "latency, size, bitops"),
        ("--min-sqnr 30 --max-size 3parsecs", "--max-size.*12MB"),
        ("--min-sqnr 30 --time-limit 0", "above 0"),
        ("--min-sqnr 30 --target qnn --minimize latency", "cannot be timed"),
        ("--min-sqnr 30 --target qnn --candidates w8", "does not offer"),
        ("--min-sqnr 30 --candidates A16W16", "no A16W16 kernel"),
        ("--min-sqnr 30 --converts 0.5", "search by group"),
        ("--min-sqnr 30 --search binary --minimize size", "minimizes bitops"),
        ("--min-sqnr 30 --checkpoint model.onnx", "would replace the input"),
        ("--min-sqnr 30 --save-frontier no/such", "does not exist"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, message):
    lay_out(perceptron())
    refuses(f"tune model.onnx --data samples -o out.onnx {options}", message)


def test_a_quantized_model_is_refused():
    lay_out(perceptron())
    quantize()
    refuses("tune out.onnx --data samples -o again.onnx --min-sqnr 30", "quantized already; tune the float model")
