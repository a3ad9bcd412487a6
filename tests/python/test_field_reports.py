"""Faults that users of other quantizers have reported, where no other file of tests has the case."""

import os
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from searching import tune, with_samples
from support import (
    BITWRIGHT,
    NATIVE,
    all_nodes,
    build,
    draw,
    input_quantizer,
    kernels,
    lay_out,
    operators,
    outputs,
    perceptron,
    precisions,
    quantize,
    refuses,
    report_of,
    residual_net,
    run,
    save_samples,
    session,
    session_settings,
    sqnr,
)

import bitwright

IMAGE = "float[n,8,6,6]"


def image_graph(body, output=IMAGE, opset=17, **constants):
    return build(f"({IMAGE} x) => ({output} y) {{ {body} }}", opset, **constants)


def is_sound(model, *options, least_db=28, samples=None, **settings):
    """Quantizes it. With and without the runtime's optimization, the result is close to float."""
    lay_out(model, samples)
    report = quantize(*options, **settings)
    judged = samples or draw(model, 8, seed=5)
    settings = session_settings(report["target"])
    assert min(sqnr(judged, optimize=optimize, settings=settings) for optimize in (True, False)) > least_db
    return report


def constants_of(path="out.onnx"):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}


def scales_of(path="out.onnx"):
    constants = constants_of(path)
    return np.concatenate(
        [constants[node.input[1]].ravel() for node in onnx.load(path).graph.node if "uantizeLinear" in node.op_type]
    )


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize("size", [0, 1e-8])
def test_a_dead_channel_still_gives_its_bias(groups, size):
    weights = np.random.default_rng(0).normal(size=(8, 8 // groups, 1, 1))
    weights[3] *= size
    model = image_graph(f"c = Conv<group={groups}>(x, w, b)  y = Relu(c)", w=weights, b=np.full(8, 3.0))
    report = is_sound(model)
    assert outputs("out.onnx", draw(model, 1))[0].reshape(2, 8, 36)[:, 3] == pytest.approx(3, abs=0.06)
    assert kernels()["QLinearConv"] == 1 and np.all(np.isfinite(scales_of()) & (scales_of() > 0))
    assert ("widened" if size else "all zeros") in report["layers"][0]["reason"]


def test_a_tensor_that_is_always_zero_is_named():
    model = image_graph(
        "c = Conv(x, w, b)  silent = Relu(c)  y = Conv(silent, w, k)", w=(8, 8, 1, 1), b=np.full(8, -50.0), k=(8,)
    )
    report = is_sound(model)
    assert np.all(scales_of() > 0) and any(
        "'silent'" in warning and "zero" in warning for warning in report["warnings"]
    )


@pytest.mark.parametrize("precision", ["w8a8", "w8-dynamic", "w8"])
def test_layers_that_share_weights_and_a_bias_each_get_their_own(precision):
    graph = """(float[n,32] x, float[n,32] z) => (float[n,32] a, float[n,32] k0, float[n,32] c) {
        a = Gemm(x, w, k)  k0 = Gemm<transB=1>(z, w, k)  c = Gemm<alpha=2.0, beta=0.5>(k0, w, k) }"""
    rng = np.random.default_rng(0)
    model = build(graph, w=rng.normal(size=(32, 32)) * np.geomspace(0.05, 0.4, 32), k=(32,))
    samples = [sample | {"z": 10 * sample["z"]} for sample in draw(model, 24)]
    assert set(precisions(is_sound(model, samples=samples, precision=precision)).values()) == {precision}
    names = [node.name for node in all_nodes(onnx.load("out.onnx").graph) if node.name]
    assert len(names) == len(set(names))


def test_a_weight_that_is_stored_twice_is_reported():
    graph = "(float[n,64] x) => (float[n,64] y) { [first] h = MatMul(x, w)  [second] y = MatMul(h, w) }"
    lay_out(build(graph, w=(64, 64)))
    assert not any("stored" in warning for warning in quantize()["warnings"])
    assert re.search(r"'w'.*more than once", " ".join(quantize(config="names: {second: null}")["warnings"]))


def test_a_relu_stays_where_the_codes_could_be_negative():
    model = build(
        "(float[n,32] x) => (float[n,32] y) { g = Gemm(x, w)  r = Relu(g)  h = Gemm(r, w)  y = Relu(h) }", w=(32, 32)
    )
    is_sound(model, config="global: {symmetric: true}")
    assert outputs("out.onnx", draw(model, 8))[0].min() == 0


def test_percentiles_clip_both_tails_and_approach_the_extremes():
    model = lay_out(perceptron())
    ranges = []
    for settings in (
        "calibrator: percentile, percentile: 90",
        "calibrator: percentile, percentile: 100",
        "calibrator: minmax",
    ):
        quantize("--effort", "low", config=f"global: {{{settings}}}")
        scale, zero = input_quantizer("x")
        ranges.append((-zero * scale, (255 - zero) * scale))
    assert ranges[0] == pytest.approx((-0.8, 0.8), abs=0.05) and ranges[1] == pytest.approx(ranges[2], abs=0.01)
    assert sqnr(draw(model, 8)) > 30


def test_the_time_of_conversions_is_shown():
    lay_out(image_graph("a = Conv(x, w)  y = Conv(a, w)", w=(8, 8, 1, 1)))
    quantize()
    times = report_of("compare", "model.onnx", "out.onnx", "--data", "samples", "--report", "page.html")["times_b"]
    calls = {each["kernel"]: each["calls"] for each in times}
    for kernel in ("QuantizeLinear", "QLinearConv", "DequantizeLinear"):
        assert calls[kernel] == kernels()[kernel] != 0


def test_convolutions_are_never_dynamic():
    model = build("(float[1,8,64] x) => (float[1,8,62] y) { y = Conv(x, w) }", w=(8, 8, 3))
    (layer,) = is_sound(model, precision="w8-dynamic")["layers"]
    assert layer["precision"] == "w8" and "no w8-dynamic kernel" in layer["reason"] and "ConvInteger" not in operators()


def test_integer_operators_get_the_fast_pair_of_types():
    is_sound(image_graph("y = Conv(x, w)", w=(8, 8, 1, 1)), "--format", "qoperator")
    (node,) = (node for node in onnx.load("out.onnx").graph.node if node.op_type == "QLinearConv")
    assert [constants_of()[node.input[slot]].dtype for slot in (2, 3)] == [np.uint8, np.int8]


@pytest.mark.parametrize("precision", ["w8a8", "w8-dynamic", "w8", "w4"])
def test_a_stack_of_weight_matrices(precision):
    model = build("(float[2,5,32] x) => (float[2,5,16] y) { y = MatMul(x, w) }", w=(2, 32, 16))
    (layer,) = is_sound(model, precision=precision)["layers"]
    assert precision not in ("w8a8", "w8-dynamic") or "one scale" in layer["reason"]


def test_an_opset_is_never_lowered_by_its_number_alone():
    graph = "(float[2,32] x) => (float[2,16] y) { r = Reshape<allowzero=1>(x, shape)  y = MatMul(r, w) }"
    lay_out(build(graph, 14, shape=np.array([2, 32]), w=(32, 16)))
    refuses("quantize model.onnx --precision w8 --opset 11 -o out.onnx", "13 to 21")
    quantize("--opset", 13)
    assert onnx.load("out.onnx").opset_import[0].version == 14


def test_an_old_depthwise_layer_gets_a_scale_per_channel():
    body = "c = Conv<group=8, pads=[1,1,1,1]>(x, w)  p = GlobalAveragePool(c)  y = Squeeze<axes=[2,3]>(p)"
    is_sound(image_graph(body, "float[n,8]", 11, w=(8, 1, 3, 3)), least_db=18)
    assert onnx.load("out.onnx").opset_import[0].version == 13 and len(scales_of()) > 8


def test_repeated_node_names_are_mended_and_reported():
    model = perceptron()
    for node in model.graph.node:
        node.name = "same"
    lay_out(model)
    assert "share a name" in run("inspect", "model.onnx").stderr
    assert precisions(quantize(config="names: {same_2: w8}")) == {"same": "w8a8", "same_2": "w8"}


def test_an_empty_input_is_an_absent_one():
    body = 'p = Pad<mode="edge">(x, pads, "")  a = Conv(p, w)  q = Pad<mode="edge">(a, pads, "")  y = Conv(q, w)'
    is_sound(image_graph(body, pads=np.array([0, 0, 1, 1] * 2), w=(8, 8, 3, 3)))
    graph = onnx.load("out.onnx").graph
    read = {name for node in graph.node for name in node.input} | {"y"}
    assert all(node.output[0] in read for node in graph.node)


def test_unnamed_nodes_can_be_selected_and_integers_are_untouched():
    body = "a = Conv(x, w)  s = Shape(a)  g = Gather(s, order)  r = Reshape(a, g)  y = Conv(r, w)"
    model = image_graph(body, w=(8, 8, 1, 1), order=np.array([0, 1, 3, 2]))
    assert precisions(is_sound(model, config="names: {a: w8}")) == {"a": "w8", "y": "w8a8"}


def test_memory_does_not_grow_with_the_samples():
    model = build("(float[256,1024] x) => (float[256,1024] y) { a = Tanh(x)  b = Neg(a)  y = Mul(a, b) }")
    onnx.save(model, "model.onnx")
    np.save("x.npy", np.ones((256, 1024), "f4"))
    peaks = []
    for count in (10, 200):
        Path(str(count)).mkdir()
        for index in range(count):
            Path(str(count), f"{index}.npy").symlink_to("../x.npy")
        job = [BITWRIGHT, "calibrate", "model.onnx", "--data", str(count), "--threads", "1", "-o", "stats"]
        with subprocess.Popen(job, stdout=subprocess.DEVNULL) as process:
            peak = 0
            while process.poll() is None:
                found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                peak = int(found[1]) if found else peak
                time.sleep(0.002)
        peaks.append(peak / 1024)
    # Keeping only the inputs would take 190 MB more.
    assert process.returncode == 0 and 0 < peaks[1] < peaks[0] + 100


@pytest.mark.parametrize("calibrator", ["minmax", "percentile", "mse", "entropy"])
def test_scales_are_the_same_for_any_batching_or_order(calibrator):
    model = image_graph("y = Conv(x, w)", w=(8, 8, 1, 1))
    rows = np.random.default_rng(0).normal(size=(6, 8, 6, 6)).astype("f4") * np.arange(1, 7, dtype="f4").reshape(
        6, 1, 1, 1
    )
    plans = set()
    for ordered, size in ((rows, 1), (rows, 2), (rows, 3), (rows, 6), (rows[::-1], 1)):
        plan = bitwright.plan(model, stats=bitwright.calibrate(model, ordered, batch_size=size), calibrator=calibrator)
        bitwright.lower(model, plan).save("out.onnx")
        plans.add(tuple(scales_of().round(6)))
    assert len(plans) == 1


@pytest.mark.parametrize("calibrator", ["minmax", "moving-average", "percentile", "mse", "entropy"])
def test_every_calibrator_takes_mixed_lengths_and_empty_tensors(calibrator):
    graph = """(float[n,32] x, bool[n] keep) => (float[m,16] y) {
        found = NonZero(keep)  rows = Squeeze(found, first)  picked = Gather(x, rows)  y = MatMul(picked, w) }"""
    rng = np.random.default_rng(0)
    samples = [
        {"x": rng.normal(size=(n, 32)).astype("f4"), "keep": np.full(n, n != 5)} for n in (5, 30, 70, 5, 30, 70, 20, 9)
    ]
    is_sound(build(graph, first=np.array([0]), w=(32, 16)), "--calibrator", calibrator, samples=samples, least_db=20)


def test_nans_that_never_reach_the_output_are_counted_and_left_out():
    graph = """(float[4,32] x) => (float[3,16] y) {
        masked = Add(x, mask)  p = Softmax(masked)  h = MatMul(p, w)  y = Slice(h, start, end) }"""
    mask = np.where(np.arange(4) == 3, -np.inf, 0).reshape(4, 1)
    is_sound(build(graph, mask=mask, w=(32, 16), start=np.array([0]), end=np.array([3])))
    assert np.all(np.isfinite(scales_of()))
    tensors = report_of("calibrate", "model.onnx", "--data", "samples", "-o", "stats")["tensors"]
    assert {each["name"]: each["non_finite"] for each in tensors}["p"] == 24 * 32


def test_the_first_infinity_is_named_with_its_sample():
    model = build("(float[n,32] x, float[n,32] d) => (float[n,16] y) { q = Div(x, d)  y = MatMul(q, w) }", w=(32, 16))
    samples = draw(model, 12)
    samples[7]["d"][0, 0] = 0
    lay_out(model, samples)
    assert re.search(
        r"'q'.*7\.npz|7\.npz.*'q'", run("calibrate", "model.onnx", "--data", "samples", "-o", "stats").stderr
    )


def test_shapes_that_depend_on_the_data_block_nothing():
    graph = """(float[1,8,6,6] x) => (float[1,5,6,6] y, int64[k,3] kept) {
        y = Conv(x, w)  flat = Reshape(y, shape)  corners, scores = Split<axis=1>(flat, parts)
        boxes = Transpose<perm=[0,2,1]>(corners)  found = NonMaxSuppression(boxes, scores, most)
        kept = Add(found, offsets) }"""
    constants = {
        "shape": np.array([1, 5, 36]),
        "parts": np.array([4, 1]),
        "most": np.array([3]),
        "offsets": np.arange(3),
    }
    lay_out(build(graph, w=(5, 8, 1, 1), **constants))
    assert quantize()["verdict"]["sqnr_db"] > 30 and kernels()["QLinearConv"] == 1


def test_a_library_of_custom_operators_serves_every_job():
    body = "a = Conv(x, w)  h = test.Halve(a)  y = Conv(h, w)"
    model = lay_out(build(f"({IMAGE} x) => ({IMAGE} y) {{ {body} }}", domains=["test"], w=(8, 8, 1, 1)))
    library = ("--custom-ops", NATIVE / "libcustom_operator.so")
    assert precisions(quantize(*library)) == {"a": "w8a8", "h": "float", "y": "w8a8"}
    (kept,) = (node for node in onnx.load("out.onnx").graph.node if node.op_type == "Halve")
    assert kept.domain == "test"
    sample = draw(model, 1)[0]
    want, got = (session(path, library=library[1]).run(None, sample)[0] for path in ("model.onnx", "out.onnx"))
    assert np.linalg.norm(want - got) < 0.03 * np.linalg.norm(want)
    assert len(report_of("compare", "model.onnx", "out.onnx", "--data", "samples", *library)["layers"]) >= 2
    assert tune("--min-sqnr", 60, "--minimize", "size", *library)["goal_met"]
    refuses(
        "quantize model.onnx --data samples -o other.onnx --custom-ops model.onnx", "custom operators in 'model.onnx'"
    )


def test_a_weight_that_both_branches_read_is_stored_once():
    graph = """(float[n,64] x, bool flag) => (float[n,64] y) {
        y = If(flag) <then_branch = a () => (float[n,64] t) { t = MatMul(x, w) },
                      else_branch = b () => (float[n,64] e) { s = Neg(x)  e = MatMul(s, w) }> }"""
    model = build(graph, w=(64, 64))
    samples = [sample | {"flag": np.array(index % 2 == 0)} for index, sample in enumerate(draw(model, 24))]
    assert is_sound(model, samples=samples)["verdict"]["bytes"] < 2 * 64 * 64


@pytest.mark.parametrize(("inputs", "outputs_each", "groups"), [(3, 8, 1), (4, 4, 1), (4, 3, 2)])
@pytest.mark.parametrize("target", ["ort-cpu", "qnn", "tensorrt"])
def test_transposed_convolutions_have_their_channels_on_the_second_axis(inputs, outputs_each, groups, target):
    graph = f"""(float[2,{inputs},5,5] x) => (float[2,{outputs_each * groups},6,6] y) {{
        y = ConvTranspose<group={groups}>(x, w, b) }}"""
    gains = np.geomspace(0.3, 1, outputs_each).reshape(-1, 1, 1)
    weights = np.random.default_rng(0).normal(size=(inputs, outputs_each, 2, 2)) * gains
    is_sound(build(graph, w=weights, b=(outputs_each * groups,)), "--target", target)


def test_a_transposed_weight_with_a_declared_shape():
    model = build("(float[n,50] x) => (float[n,30] y) <float[30,50] w> { y = Gemm<transB=1>(x, w) }", w=(30, 50))
    assert precisions(is_sound(model, precision="w8-dynamic")) == {"y": "w8-dynamic"}


def test_half_precision_values_near_their_limit():
    weights = (np.random.default_rng(0).normal(size=(32, 16)) / 50).astype("f2")
    model = build("(float16[n,32] x) => (float16[n,16] y) { y = MatMul(x, w) }", w=weights)
    is_sound(
        model, "--calibrator", "entropy", samples=[{"x": sample["x"] * np.float16(54000)} for sample in draw(model, 24)]
    )


@pytest.mark.parametrize(("passing", "dtype"), [("Cast<to=1>", "f2"), ("Identity", "f4")])
def test_weights_behind_other_nodes(passing, dtype):
    rng = np.random.default_rng(0)
    body = f"w = {passing}(k)  b = {passing}(c)  y = Conv(x, w, b)"
    model = image_graph(body, k=rng.normal(size=(8, 8, 1, 1)).astype(dtype), c=rng.normal(size=8).astype(dtype))
    assert precisions(is_sound(model)) == {"y": "w8a8"}


def test_a_layer_that_is_slower_in_integers_stays_out_of_them():
    graph = "(float[64,512] x, float[1,2] z) => (float[64,512] y, float[1,2] t) { y = MatMul(x, w)  t = MatMul(z, v) }"
    with_samples(build(graph, w=(512, 512), v=(2, 2)), 12)
    assert precisions(tune("--min-sqnr", 10))["t"] == "float"


def test_a_deep_model_with_one_sample_takes_few_trials():
    body = "  ".join(f"h{index + 1} = Conv(h{index}, w{index})" for index in range(100))
    rng = np.random.default_rng(0)
    weights = {f"w{index}": np.linalg.qr(rng.normal(size=(16, 16)))[0].reshape(16, 16, 1, 1) for index in range(100)}
    with_samples(build(f"(float[1,16,4,4] h0) => (float[1,16,4,4] h100) {{ {body} }}", **weights), 1)
    report = tune("--min-sqnr", 24, "--target", "qnn")
    assert report["goal_met"] and len(report["trials"]) <= 20 and len(set(precisions(report).values())) == 2


def test_a_slow_stage_shows_the_time_that_is_left():
    body = """(float[2] x) => (float[2] y) { y = Loop(turns, "", x) <body = b (int64 i, bool go, float[2] v)
        => (bool on, float[2] next) { on = Identity(go)  next = Neg(v) }> }"""
    lay_out(build(body, turns=np.int64(20_000)))
    np.save("many.npy", np.ones((100_000, 2), "f4"))
    with subprocess.Popen(
        [BITWRIGHT, "calibrate", "model.onnx", "--data", "many.npy", "-o", "stats"], stderr=subprocess.PIPE, text=True
    ) as job:
        line = next((line for line in job.stderr if "left" in line), "")
        job.terminate()
    assert re.fullmatch(r"\[#* *\] +\d+% calibrating \d+/\d+, about \d+ s left\n", line)


def test_the_verdict_is_of_the_file_that_is_written():
    body = "a = Conv(x, w)  c = Clip(a, low, high)  d = Conv<group=8, pads=[1,1,1,1]>(c, v)  y = Add(d, x)"
    model = lay_out(image_graph(body, w=(8, 8, 1, 1), v=(8, 1, 3, 3), low=0.0, high=6.0))
    unseen = draw(model, 8, seed=3)
    verdict = quantize("--eval-data", save_samples(unseen, "eval"))["verdict"]
    assert verdict["sqnr_db"] == pytest.approx(sqnr(unseen), abs=1e-3) and verdict["provider"] == "cpu"


@pytest.mark.parametrize("opset", [17, 21])
def test_sixteen_bit_activations_keep_eight_bit_weights_and_can_be_compared(opset):
    is_sound(
        image_graph("a = Conv(x, w)  y = Conv(a, v)", opset=opset, w=(8, 8, 1, 1), v=(8, 8, 1, 1)), precision="w8a16"
    )
    assert {array.dtype for array in constants_of().values() if array.ndim == 4} == {np.dtype("i1")}
    layers = report_of("compare", "model.onnx", "out.onnx", "--data", "samples")["layers"]
    assert [layer["precision"] for layer in layers] == ["w8a16"] * 2 and all(
        35 < layer["sqnr_db"] < 60 for layer in layers
    )


def test_a_rewritten_gemm_keeps_its_rule():
    graph = "(float[n,32] x) => (float[n,32] y) { [head] h = Gemm<alpha=2.0, transB=1>(x, w)  y = Add(h, b) }"
    assert precisions(is_sound(build(graph, w=(32, 32), b=(32,)), config="names: {head: fp16}"))["head"] == "fp16"


def test_large_constant_nodes_go_to_external_data():
    model = build("(float[2048] x) => (float[2048] y) { y = Add(x, k) }")
    model.graph.node.insert(
        0, onnx.helper.make_node("Constant", [], ["k"], value=onnx.numpy_helper.from_array(np.ones(2048, "f4")))
    )
    Path("elsewhere").mkdir()
    onnx.save(model, "elsewhere/model.onnx", save_as_external_data=True, convert_attribute=True, location="weights")
    run("optimize", "elsewhere/model.onnx", "--external-data", "-o", "out.onnx")
    assert Path("out.onnx").stat().st_size < 1000 and sqnr(draw(model, 1), reference="elsewhere/model.onnx") > 100


@pytest.mark.parametrize("locale", ["C", "en_US.ISO-8859-1", "ja_JP.SJIS"])
def test_no_locale_and_no_compiler_is_needed(locale):
    onnx.save(residual_net(), "mod\u00e8le.onnx")
    job = [BITWRIGHT, "quantize", "mod\u00e8le.onnx", "-o", os.fsdecode(b"r\xe9sultat.onnx"), "--json", "-"]
    assert subprocess.run(job, env={"LC_ALL": locale, "PATH": ""}, capture_output=True, check=False).returncode == 0


@pytest.mark.parametrize("target", ["ort-cpu", "qnn"])
def test_a_dilated_pool_between_integer_layers(target):
    body = "a = Conv(x, w)  p = AveragePool<kernel_shape=[2,2], dilations=[2,2]>(a)  y = Conv(p, w)"
    is_sound(image_graph(body, "float[n,8,4,4]", 19, w=(8, 8, 1, 1)), "--target", target)


@pytest.mark.parametrize("precision", ["w8a8", "w8-dynamic", "w8", None])
@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_recurrent_layer_that_gives_only_its_last_state(op, gates, precision):
    graph = f"""(float[5,2,32] x) => (float[1,2,16] y) {{
        "", last = {op}<hidden_size=64>(x, w, r)  y = MatMul(last, v) }}"""
    is_sound(build(graph, w=(1, gates * 64, 32), r=(1, gates * 64, 64), v=(64, 16)), precision=precision, least_db=20)
