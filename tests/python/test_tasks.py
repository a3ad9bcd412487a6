"""Each output's task is inferred, and its metrics are those that NumPy finds."""

import numpy as np
import onnx
import pytest
from searching import tune
from support import (
    build,
    decibels,
    draw,
    lay_out,
    metrics_of,
    operators,
    outputs,
    quantize,
    refuses,
    report_of,
    run,
    session,
    tasks_of,
)

import bitwright

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def seeded():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def judged(model, samples=None, *options, precision="w8"):
    """With no steps, stored weights see no sample, so the verdict is on all of them."""
    samples = samples or draw(model, 12)
    lay_out(model, samples)
    return quantize("--effort", "low", *options, precision=precision), samples


def both(samples, output=0):
    return [[each.run(None, sample)[output] for sample in samples] for each in map(session, ("model.onnx", "out.onnx"))]


def head(tail, result="float[n,10] y", width=10, **constants):
    return build(
        f"(float[n,32] x) => ({result}) {{ z = MatMul(x, w)  {tail} }}", w=3 * RNG.normal(size=(32, width)), **constants
    )


def picture_head(tail, channels, result=None):
    graph = f"(float[1,3,16,16] x) => ({result or f'float[1,{channels},16,16]'} y) {{ z = Conv(x, w)  {tail} }}"
    return build(graph, w=4 * RNG.normal(size=(channels, 3, 1, 1)))


@pytest.mark.parametrize(
    ("model", "task"),
    [
        (head("y = Identity(z)"), "classes"),
        (head("y = LogSoftmax(z)"), "classes"),
        (head("y = Sigmoid(z)"), "binary"),
        (head("s = Sigmoid(z)  y = Squeeze(s, one)", "float[n] y", 1, one=np.array([1])), "binary"),
        (head("y = Identity(z)", "float[n,1] y", 1), "signal"),
        (head("y = Tanh(z)"), "signal"),
        (head("y = Identity(z)", "float[n,32] y", 32), "signal"),
        (head("y = LpNormalization(z)", "float[n,48] y", 48), "embedding"),
        (head("y = Identity(z)", "float[n,256] y", 256), "classes"),
        (head("y = Mul(z, small)", "float[n,256] y", 256, small=0.05), "embedding"),
        (head("y = ArgMax<axis=1>(z)", "int64[n,1] y"), "classes"),
        (head("a = ArgMax<axis=1>(z)  y = Cast<to=1>(a)", "float[n,1] y"), "classes"),
        (head("y = Greater(z, zero)", "bool[n,10] y", zero=0.0), "binary"),
        (picture_head("y = Sigmoid(z)", 1), "mask"),
        (picture_head("y = Softmax<axis=1>(z)", 5), "mask"),
        (picture_head("y = ArgMax<axis=1, keepdims=0>(z)", 5, "int64[1,16,16]"), "mask"),
        (picture_head("y = Identity(z)", 3), "signal"),
    ],
    ids=lambda each: each if isinstance(each, str) else each.graph.node[-1].op_type,
)
def test_inference(model, task):
    assert tasks_of(judged(model)[0]) == {"y": task}


def test_classes_lie_on_whichever_axis_has_them():
    model = build("(float[1,8,20] x) => (float[1,6,20] y) { z = Conv(x, w)  y = Softmax<axis=1>(z) }", w=(6, 8, 1))
    report, samples = judged(model, precision="w8")
    p, q = map(np.concatenate, both(samples))
    assert tasks_of(report) == {"y": "classes"}
    assert report["verdict"]["agreement"] == pytest.approx(np.mean(p.argmax(1) == q.argmax(1)))
    assert metrics_of(report)["kl"] == pytest.approx(
        np.mean(np.sum(p * np.log(p / q.astype("f8")) - p + q, 1)), rel=0.02
    )


def test_a_score_is_judged_by_its_decision():
    model = head("y = Sigmoid(z)", "float[n,1] y", 1)
    samples = draw(model, 150)
    for sample, scores in zip(samples, outputs(model, samples)[0].reshape(-1, 2), strict=True):
        sample["labels"] = (scores > 0.5).astype(int)
    report, _ = judged(model, samples, precision="w4")
    p, q = (outputs(path, samples)[0] for path in ("model.onnx", "out.onnx"))
    verdict = report["verdict"]
    assert verdict["agreement"] == verdict["accuracy"] == pytest.approx(np.mean((p > 0.5) == (q > 0.5)))
    assert verdict["agreement"] < verdict["float_accuracy"] == 1


@pytest.mark.parametrize("low", [-1e4, -1e9, -np.inf, -100.0])
@pytest.mark.parametrize("masking", ["y = Where(mask, low, z)", "y = Add(z, bias)"])
def test_masked_logits_do_not_count(low, masking):
    mask = np.arange(10) < 3
    model = head(masking, mask=mask, low=low, bias=np.where(mask, low, 0))
    report, samples = judged(model, [{"x": sample["x"] / 3} for sample in draw(model, 12)])
    want, got = (np.concatenate(each)[:, 3:] for each in both(samples))
    assert tasks_of(report) == {"y": "classes"} and metrics_of(report)["kl"] < 0.01
    assert report["verdict"]["sqnr_db"] == pytest.approx(decibels(want, got), abs=0.01)


def test_a_mask_is_judged_by_the_overlap_of_its_foreground():
    report, samples = judged(picture_head("y = Sigmoid(z)", 1), None, "--eval-data", "samples", precision="w8a8")
    want, got = (np.array(each) > 0.5 for each in both(samples))
    assert 1 > metrics_of(report)["iou"] == pytest.approx((want & got).sum() / (want | got).sum())


def test_embeddings_are_judged_row_by_row_and_by_their_neighbours():
    model = head("y = Mul(z, small)", "float[n,256] y", 256, small=0.05)
    report, samples = judged(model, draw(model, 50), precision="w4")
    want, got = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in map(np.concatenate, both(samples)))
    nearest = [(rows @ rows.T - 2 * np.eye(100)).argmax(1) for rows in (want, got)]
    assert metrics_of(report)["cosine"] == pytest.approx(np.mean(np.sum(want * got, 1)), abs=1e-6)
    assert 1 > metrics_of(report)["agreement"] == pytest.approx(np.mean(nearest[0] == nearest[1]))


def edit_distance(a, b):
    costs = list(range(len(b) + 1))
    for i, own in enumerate(a, 1):
        before, costs = costs, [i]
        for j, other in enumerate(b):
            costs.append(min(before[j + 1] + 1, costs[j] + 1, before[j] + (own != other)))
    return costs[-1]


@pytest.mark.parametrize("is_time_major", [False, True])
def test_ctc_is_judged_by_the_decoded_text(is_time_major):
    shape, order = ("30,1,20", "1,0,2") if is_time_major else ("1,30,20", "0,1,2")
    graph = f"""(float[1,30,32] x) => (float[{shape}] y) {{
        z = MatMul(x, w)  b = Add(z, blank)  p = Softmax(b)  y = Transpose<perm=[{order}]>(p) }}"""
    report, samples = judged(
        build(graph, w=RNG.normal(size=(32, 20)), blank=6.0 * (np.arange(20) == 0)), precision="w4"
    )
    frames = ([each.reshape(30, 20).argmax(1) for each in side] for side in both(samples))
    want, got = (
        [[c for t, c in enumerate(each) if c and (t == 0 or c != each[t - 1])] for each in side] for side in frames
    )
    assert tasks_of(report) == {"y": "ctc"}
    assert (
        0 < metrics_of(report)["error_rate"] == pytest.approx(sum(map(edit_distance, want, got)) / sum(map(len, want)))
    )


def test_tokens_have_a_perplexity_in_which_padding_does_not_count():
    graph = """(int64[n,t] input_ids, int64[n,t] attention_mask) => (float[n,t,50] y) {
        e = Gather(table, input_ids)  y = MatMul(e, w) }"""
    mask = (np.arange(12) < 9).astype(int)[None]
    samples = [{"input_ids": RNG.integers(0, 50, (1, 12)), "attention_mask": mask} for _ in range(10)]
    report, _ = judged(build(graph, table=RNG.normal(size=(50, 32)), w=(32, 50)), samples, precision="w4")
    targets = np.concatenate([sample["input_ids"] for sample in samples])[:, 1:9, None]
    logits = (np.concatenate(each)[:, :8].astype("f8") for each in both(samples))
    want, got = (
        np.exp(np.mean(np.log(np.exp(y).sum(2, keepdims=True)) - np.take_along_axis(y, targets, 2))) for y in logits
    )
    (figure,) = (each for each in report["verdict"]["metrics"] if each["metric"] == "perplexity")
    assert (figure["task"], figure["value"], figure["float_value"]) == (
        "tokens",
        pytest.approx(got),
        pytest.approx(want),
    )


@pytest.mark.parametrize("ending", ["y = Identity(i)", "y = Gather(ids, i)"])
def test_top_classes_are_judged_by_the_first(ending):
    model = head(
        f"v, i = TopK(z, k)  {ending}", "float[n,10] v, int64[n,10] y", k=np.array([10]), ids=np.arange(10) + 50
    )
    samples = draw(model, 60)
    for sample, classes in zip(samples, outputs(model, samples)[1].reshape(60, 2, 10), strict=True):
        sample["labels"] = classes[:, 0].astype(int)
    report, _ = judged(model, samples, precision="w4")
    want, got = (outputs(path, samples)[1].reshape(-1, 10)[:, 0] for path in ("model.onnx", "out.onnx"))
    assert tasks_of(report) == {"v": "signal", "y": "classes"}
    assert 1 > report["verdict"]["agreement"] == report["verdict"]["accuracy"] == pytest.approx(np.mean(want == got))


def test_many_hot_labels_make_logits_binary():
    model = head("y = Identity(z)")
    samples = draw(model, 12)
    for sample, logits in zip(samples, outputs(model, samples)[0].reshape(12, 2, 10), strict=True):
        sample["labels"] = (logits > 0).astype(int)
    report, _ = judged(model, samples)
    assert tasks_of(report) == {"y": "binary"} and report["verdict"]["float_accuracy"] == 1


@pytest.mark.parametrize(("ending", "result"), [("y = Sigmoid(b)", "float"), ("y = Greater(b, zero)", "bool")])
def test_an_alarm_that_never_fires_proves_nothing(ending, result):
    lay_out(head(f"b = Sub(z, far)  {ending}", f"{result}[n,1] y", 1, far=40.0, zero=0.0))
    report = quantize("--target", "ort-cpu-arm", precision=None)
    assert any("finds nothing" in warning for warning in report["warnings"])
    assert report["precision"] != "w8a8" and report["verdict"]["sqnr_db"] > 20


def test_rounding_noise_is_judged_by_what_it_is_made_from():
    tail = "y = Softmax(z)  s = ReduceSum(y, last)  drift = Sub(s, one)"
    report, _ = judged(head(tail, "float[n,10] y, float[n,1] drift", last=np.array([1]), one=1.0))
    assert report["verdict"]["tasks"][1]["stand_ins"] == ["s"] and report["verdict"]["sqnr_db"] > 20


def test_the_tensors_of_a_sequence_are_judged():
    report, samples = judged(head("t = Tanh(z)  y = SequenceConstruct(t, z)", "seq(float[n,10]) y"))
    want, got = map(np.array, both(samples))
    assert report["verdict"]["tasks"][0]["stand_ins"] == ["t", "z"]
    assert report["verdict"]["sqnr_db"] == pytest.approx(min(decibels(want[:, i], got[:, i]) for i in (0, 1)), abs=0.01)


def test_an_output_that_is_all_zeros_proves_nothing():
    lay_out(head("b = Sub(z, far)  y = Relu(b)", far=1000.0))
    done = run("quantize", "model.onnx", "--data", "samples", "--precision", "w8", "-o", "out.onnx")
    assert "note: 'y' is empty or zero" in done.stderr and "'b', from which 'y' is made" in done.stdout
    assert "exact" not in done.stdout


def test_a_faint_signal_is_no_rounding_noise():
    report, _ = judged(head("t = Tanh(z)  y = Mul(t, tiny)", tiny=1e-12))
    assert report["verdict"]["tasks"][0]["stand_ins"] == []


RANDOM = {
    "normal": "r = RandomNormalLike<scale=2.0>(z)",
    "uniform": "r = RandomUniform<shape=[2,10]>()",
    "bernoulli": "h = ConstantOfShape<value=float[1]{0.5}>(size)  r = Bernoulli(h)",
    "multinomial": "h = ConstantOfShape(size)  m = Multinomial<sample_size=10>(h)  r = Cast<to=1>(m)",
    "dropout": "r = Dropout(z, ratio, trains)",
}


@pytest.mark.parametrize("drawing", RANDOM)
def test_random_operators_draw_alike_while_measured_and_stay_random(drawing):
    constants = {"size": np.array([2, 10]), "ratio": 0.5, "trains": np.array(True)}
    report, samples = judged(head(RANDOM[drawing] + "  y = Mul(z, r)", **constants))
    assert 35 < report["verdict"]["sqnr_db"] < 70
    # The runtime's optimizer drops even a Dropout that trains.
    running = session("out.onnx", optimize=False)
    assert not np.array_equal(running.run(None, samples[0])[0], running.run(None, samples[0])[0])
    assert "Range" not in operators()


def test_layers_that_decide_a_length_stay_exact_and_the_rest_shrink():
    graph = """(float[1,64] x) => (float[t,512] y) {
        [timing] d = MatMul(x, w1)  a = Abs(d)  c = Ceil(a)  s = ReduceSum<keepdims=0>(c)  r = Range(zero, s, one)
        u = Unsqueeze(r, last)  e = Mul(u, x)  n = Sin(e)  [voice] v = MatMul(n, w2)  y = Tanh(v) }"""
    model = build(graph, w1=RNG.normal(size=(64, 4)) / 2, w2=(64, 512), zero=0.0, one=1.0, last=np.array([1]))
    lay_out(model, draw(model, 200))
    report = report_of(
        "tune", "model.onnx", "--data", "samples", "--min-sqnr", 30, "--minimize", "size", "-o", "out.onnx"
    )
    assert {layer["name"]: layer["precision"] for layer in report["layers"]} == {"timing": "float", "voice": "w8"}


def test_a_task_can_be_given_for_all_outputs_or_for_one():
    model = head("y = Tanh(z)", "float[n,10] y, float[n,10] z")
    assert tasks_of(judged(model, None, "--task", "Signal", "--task", "y=embedding")[0]) == {
        "y": "embedding",
        "z": "signal",
    }
    verdict = bitwright.verify(model, "out.onnx", "samples", task={"y": "ignore"})
    assert {each.output for each in verdict.metrics} == {"z"} and verdict.tasks[0].task == "ignore"
    compared = report_of("compare", "model.onnx", "out.onnx", "--data", "samples", "--task", "binary", "--no-diagnosis")
    assert set(tasks_of(compared).values()) == {"binary"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--task boxes", "'boxes' is not a task; use one of classes, binary"),
        ("--task z=classes", "no output 'z'.*'y'"),
        ("--task y=signal --task y=mask", "second task"),
        ("--task detections", "no decoded boxes.*'y'"),
        ("--state x", "no pair"),
        ("--state h=y", "no input 'h'"),
        ("--state x=y", r"'y' is float32\[n,10\], and the input 'x' takes float32\[n,32\]"),
        ("--goal 0.5", "names no metric"),
        ("--goal map=0.5", "'map' is not a metric; use one of sqnr_db"),
        ("--goal recall=0.9", "--goal recall cannot be measured.*'y:kl'"),
        ("--goal z:kl=0.1", "cannot be measured for 'z'"),
        ("--goal agreement=99", "fraction from 0 to 1"),
        ("--goal kl=-1", "0 or more"),
        ("--goal sqnr_db=30 --goal sqnr=31", "twice"),
    ],
)
def test_bad_tasks_and_goals_are_refused(options, message):
    lay_out(head("y = Identity(z)"))
    refuses(f"tune model.onnx --data samples -o out.onnx --min-cosine 0.9 {options}", message)


def test_a_goal_knows_the_direction_of_its_metric():
    model = build(
        "(float[n,64] x) => (float[n,10] y) { h = MatMul(x, w1)  y = MatMul(h, w2) }",
        w1=(64, 64),
        w2=RNG.normal(size=(64, 10)),
    )
    lay_out(model, draw(model, 100))
    unseen = draw(model, 200, seed=4)
    sizes = []
    for bound in (0.2, 1e-3, 1e-6):
        report = tune("--goal", f"y:kl={bound}", "--minimize", "size")
        p, q = (
            np.exp(y) / np.exp(y).sum(1, keepdims=True)
            for y in (outputs(path, unseen)[0].reshape(-1, 10) for path in (model, "out.onnx"))
        )
        assert np.mean(np.sum(p * np.log(p / q), 1)) < bound and report["goals"][0]["goal"] == "kl"
        scores = [point["score"] for point in report["frontier"]]
        assert scores == sorted(scores, reverse=True)
        sizes.append(report["verdict"]["bytes"])
    assert sizes == sorted(set(sizes))
    assert bitwright.tune(model, "samples", goal={"kl": 1e-3}, minimize="size").verdict.bytes == sizes[1]


def test_the_default_keeps_the_floor_of_the_task_where_twenty_decibels_would_not():
    """The logits share a large part, which is most of the signal and says nothing."""
    weights = RNG.normal(size=(32, 10)) + 100 * RNG.normal(size=(32, 1))
    model = build("(float[n,32] x) => (float[n,10] y) { y = MatMul(x, w) }", w=weights)
    lay_out(model, draw(model, 100))
    narrow = quantize("--effort", "low", precision="w8")
    assert narrow["verdict"]["sqnr_db"] > 40 and any("inaccurate: the KL of 'y'" in each for each in narrow["warnings"])
    chosen = quantize("--effort", "low", precision=None)
    assert chosen["verdict"]["sqnr_db"] > 60 and metrics_of(chosen)["kl"] < 0.02


def test_a_wrongly_declared_rank_is_corrected():
    graph = """(float[1,32] x) => (float[1,n] y) {
        z = MatMul(x, w)  s = Shape(z)  t = Concat<axis=0>(one, s)  y = Reshape(z, t) }"""
    judged(build(graph, opset=11, w=(32, 10), one=np.array([1])))
    assert len(onnx.load("out.onnx").graph.output[0].type.tensor_type.shape.dim) == 3
