"""Matching, weights and activations. NumPy and ONNX Runtime's own debugger judge the figures."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as peer
from onnxruntime.quantization import qdq_loss_debug
from peers import OPERATORS, STATIC, UNSIGNED, Reader, edit_constant, network, scrambled
from support import (
    build,
    draw,
    kernels,
    lay_out,
    perceptron,
    quantize,
    refuses,
    report_of,
    residual_net,
    run,
    session,
    sqnr,
)

import bitwright


def compared(*options, data="samples"):
    return report_of(
        "compare", "model.onnx", "out.onnx", "--no-diagnosis", *(["--data", data] if data else []), *options
    )


def by_peer(model, count=8, **options):
    samples = draw(lay_out(model), count)
    peer.quantize_static("model.onnx", "out.onnx", Reader(samples), **options)
    return samples


def numpy_sqnr(x, y):
    x, y = np.float64(x), np.float64(y)
    return 20 * np.log10(np.linalg.norm(x) / np.linalg.norm(x - y))


def constants_of(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


@pytest.mark.parametrize(
    "tail",
    ["y = Identity(c)", "y = BatchNormalization(c, g, s, s, g)", "n = BatchNormalization(c, g, s, s, g) y = Relu(n)"],
)
@pytest.mark.parametrize("maker", ["ours", "peer"])
def test_a_convolution_with_what_fuses_into_it_is_one_layer(tail, maker):
    graph = f"(float[1,3,6,6] x) => (float[1,4,4,4] y) {{ [conv] c = Conv(x, w) {tail} }}"
    by_peer(build(graph, w=(4, 3, 3, 3), g=np.linspace(0.5, 4, 4), s=(4,)), reduce_range=True)
    if maker == "ours":
        quantize()
    (layer,) = compared("--strict")["layers"]
    assert (layer["name"], layer["op"], layer["precision"]) == ("conv", "Conv", "w8a8")
    assert 20 < layer["local_sqnr_db"] < 60
    assert 30 < layer["weight_sqnr_db"] < 60


@pytest.mark.parametrize("form", STATIC)
def test_a_spoilt_layer_comes_first_with_every_name_scrambled(form):
    by_peer(network(), **STATIC[form] | {"reduce_range": True})
    model = onnx.load("out.onnx")
    name = next(name for name in ("w2_quantized", "w2") if name in constants_of(model))
    edit_constant(model, name, lambda codes: np.random.default_rng(0).permutation(codes.ravel()).reshape(codes.shape))
    onnx.save(scrambled(model), "out.onnx")
    report = compared("--strict")
    layers = [layer for layer in report["layers"] if layer["weight_sqnr_db"] is not None]
    assert [layer["name"] for layer in layers] == ["conv1", "conv2", "fc", "head"]
    assert min(layers, key=lambda layer: layer["weight_sqnr_db"])["name"] == "conv2"
    assert [layer["name"] for layer in report["layers"] if layer["local_sqnr_db"] < 15] == ["conv2"]
    assert report["warnings"] == []


@pytest.mark.parametrize(
    "options",
    [
        ["--format", "qoperator"],
        ["--format", "fake-quant"],
        ["--integer-io"],
        ["--target", "tensorrt"],
        ["--target", "embedded-scaled"],
    ],
)
def test_each_form_of_ours_ends_at_the_error_of_its_verdict(options):
    lay_out(residual_net())
    verdict = quantize("--eval-data", "samples", *options)["verdict"]
    report = compared("--strict", *(options if "--target" in options else []))
    assert [layer["op"] for layer in report["layers"]] == ["Conv", "Conv", "Conv", "Add", "MaxPool", "Gemm"]
    assert report["layers"][-1]["sqnr_db"] == pytest.approx(verdict["sqnr_db"], abs=0.05)
    assert report["verdict"]["sqnr_db"] == pytest.approx(verdict["sqnr_db"], abs=0.05)


def test_the_figures_agree_with_the_runtimes_own_debugger():
    # Without VNNI, larger codes would saturate in the kernels and not in the debugger. Version 1.20 ignores
    # `reduce_range` here, so the weights get twice their range instead.
    peaks = {name: 2 * np.abs(weights).max() for name, weights in constants_of(perceptron()).items()}
    ranges = {name: [{"rmin": -peak, "rmax": peak}] for name, peak in peaks.items()}
    samples = by_peer(perceptron(), 24, activation_type=UNSIGNED, extra_options={"TensorQuantOverrides": ranges})
    assert np.abs(constants_of(onnx.load("out.onnx"))["w1_quantized"]).max() <= 64
    layers = bitwright.compare("model.onnx", "out.onnx", samples, diagnose=False).layers
    weights = qdq_loss_debug.compute_weight_error(qdq_loss_debug.create_weight_matching("model.onnx", "out.onnx"))
    assert [layer.weight_sqnr_db for layer in layers] == pytest.approx([weights["w1"], weights["w2"]], abs=0.01)
    activations = []
    for name in ("out.onnx", "model.onnx"):
        qdq_loss_debug.modify_model_output_intermediate_tensors(name, "tapped.onnx")
        activations.append(qdq_loss_debug.collect_activations("tapped.onnx", Reader(samples)))
    errors = qdq_loss_debug.compute_activation_error(qdq_loss_debug.create_activation_matching(*activations))
    assert [layer.sqnr_db for layer in layers] == pytest.approx([errors[name]["xmodel_err"] for name in "ry"], abs=0.05)


def test_local_error_is_against_the_float_layer_on_the_quantized_models_input():
    samples = by_peer(perceptron(), activation_type=UNSIGNED, reduce_range=True)
    metrics = {"peak": lambda x, y: np.abs(x - y).max()}
    result = bitwright.compare("model.onnx", "out.onnx", samples, keep_tensors=True, log_inputs=True, metrics=metrics)
    records = result.records()["/fc2/MatMul"]
    inputs, outputs = (np.array(records[kind]["b"][0]["values"]) for kind in ("node_input", "node_output"))
    ideal = inputs @ constants_of(perceptron())["w2"]
    row = result.rows()[1]
    assert row["local_sqnr_db"] == pytest.approx(numpy_sqnr(ideal, outputs), abs=0.01)
    assert row["local_peak"] == pytest.approx(np.abs(ideal - outputs).max(axis=(1, 2)).mean(), rel=1e-3)
    assert row["sqnr_db"] == pytest.approx(sqnr(samples), abs=0.01)
    assert row["sqnr_db"] < row["local_sqnr_db"]
    assert all(isinstance(value, str | float | None) for value in row.values())
    record = records["node_input"]["a"][0]
    assert (record["ref_node_type"], record["prev_node_name"], record["path"]) == ("MatMul", "/act/Relu", "fc2")


def test_a_comparison_is_added_to_the_second_models_records():
    samples = by_peer(perceptron())
    result = bitwright.compare("model.onnx", "out.onnx", samples, keep_tensors=True, diagnose=False)
    records = result.records()
    bitwright.add_comparison(records, "a", "b", bitwright.metrics.sqnr, "each")
    first, second = (records["/fc1/MatMul"]["node_output"][side][0] for side in "ab")
    assert second["each"] == pytest.approx(list(map(numpy_sqnr, first["values"], second["values"])))
    assert len(second["each"]) == 8
    assert "each" not in first
    assert "node_input" not in records["/fc1/MatMul"]
    with pytest.raises(bitwright.InputError, match="no records of a model 'c'"):
        bitwright.add_comparison(records, "a", "c", min, "each")
    first["values"].pop()
    with pytest.raises(bitwright.InputError, match="7 runs of 'a' and 8 of 'b'"):
        bitwright.add_comparison(records, "a", "b", bitwright.metrics.sqnr, "each")
    streamed = bitwright.compare("model.onnx", "out.onnx", samples, diagnose=False)
    assert streamed.tensors == {}
    with pytest.raises(bitwright.InputError, match="keep_tensors"):
        bitwright.add_comparison(streamed.records(), "a", "b", min, "each")


def test_inputs_are_logged_for_each_operand_and_saved_for_numpy():
    lay_out(network(), draw(network(), 3))
    quantize()
    layers = {
        layer["op"]: (index, layer)
        for index, layer in enumerate(compared("--log-inputs", "--save-tensors", "kept.npz")["layers"])
    }
    indices = {
        op: [(t["index_of_arg"], t["index_within_arg"]) for t in layer["tracks"] if t["kind"] == "node_input"]
        for op, (_, layer) in layers.items()
    }
    assert (indices["Conv"], indices["Add"], indices["Concat"]) == ([(0, 0)], [(0, 0), (1, 0)], [(0, 0), (0, 1)])
    index, layer = layers["Concat"]
    with np.load("kept.npz") as kept:
        a, b = ([kept[f"{index}/node_output.0.0/{side}/{run}"] for run in range(3)] for side in "ab")
        assert np.array_equal(kept["0/node_input.0.0/a/2"], draw(network(), 3)[2]["x"])
    assert layer["sqnr_db"] == pytest.approx(numpy_sqnr(a, b))


LAYERS = {
    "Conv in 1-D": ("[1,4,6]", "y = Conv(x, w)", {"w": (8, 4, 3)}, [lambda k: k["w"]]),
    "Conv in 3-D": ("[1,4,3,3,3]", "y = Conv<group=2>(x, w)", {"w": (8, 2, 2, 2, 2)}, [lambda k: k["w"]]),
    "ConvTranspose": ("[1,4,3,3]", "y = ConvTranspose(x, w)", {"w": (4, 6, 2, 2)}, [lambda k: k["w"]]),
    "Gemm": ("[1,4]", "y = Gemm(x, w, b)", {"w": (4, 6), "b": (6,)}, [lambda k: k["w"].T]),
    "Gemm with transB": ("[1,4]", "y = Gemm<transB=1>(x, w)", {"w": (6, 4)}, [lambda k: k["w"]]),
    "MatMul from the left": ("[4,3]", "y = MatMul(w, x)", {"w": (6, 4)}, [lambda k: k["w"]]),
    "LSTM": (
        "[3,1,4]",
        "y = LSTM<hidden_size=5>(x, w, r)",
        {"w": (1, 20, 4), "r": (1, 20, 5)},
        [lambda k: k["w"], lambda k: k["r"]],
    ),
    "GRU": (
        "[3,1,4]",
        "y = GRU<hidden_size=5>(x, w, r)",
        {"w": (1, 15, 4), "r": (1, 15, 5)},
        [lambda k: k["w"], lambda k: k["r"]],
    ),
    "embedding": ("[3,4]", "i = ArgMax(x) y = Gather(w, i)", {"w": (3, 16)}, [lambda k: k["w"]]),
}


def single_layer(name):
    shape, body, shapes, _ = LAYERS[name]
    model = build(f"(float{shape} x) => (float[] y) {{ {body} }}", **shapes)
    return onnx.shape_inference.infer_shapes(model)


@pytest.mark.parametrize("name", LAYERS)
def test_weights_need_no_samples(name):
    model = single_layer(name)
    stored = bitwright.quantize(model, precision="w8", verify=False).model
    result = bitwright.compare(model, stored, keep_tensors=True)
    (records,) = result.records().values()
    expected = [extract(constants_of(model)) for extract in LAYERS[name][3]]
    first, second = ([record["values"][0] for record in records["weight"][side]] for side in "ab")
    assert list(records) == ["weight"]
    assert all(map(np.array_equal, first, expected)) and len(first) == len(expected)
    flat = [np.concatenate([each.ravel() for each in side]) for side in (first, second)]
    assert 35 < result.layers[0].weight_sqnr_db == pytest.approx(numpy_sqnr(*flat))
    assert result.layers[0].sqnr_db is None


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamic_lstm_has_its_weights_transposed_back(per_channel):
    lay_out(single_layer("LSTM"))
    peer.quantize_dynamic("model.onnx", "out.onnx", per_channel=per_channel, reduce_range=True)
    (layer,) = compared()["layers"]
    assert layer["b"]["op"] == "DynamicQuantizeLSTM"
    assert 30 < layer["weight_sqnr_db"] < 60
    assert 25 < layer["local_sqnr_db"] < 60


@pytest.mark.parametrize("with_zero_points", [False, True])
def test_blocks_of_four_bits_are_unpacked_as_the_runtime_does(with_zero_points):
    rng = np.random.default_rng(0)
    graph = """(float[n,48] x) => (float[n,5] y) {
        y = com.microsoft.MatMulNBits<K=48, N=5, bits=4, block_size=16>(x, q, s, z)
    }"""
    constants = {
        "q": rng.integers(256, size=(5, 3, 8), dtype="u1"),
        "s": rng.uniform(1, 2, 15),
        "z": rng.integers(256, size=10, dtype="u1"),
    }
    packed = build(graph if with_zero_points else graph.replace(", z", ""), domains=["com.microsoft"], **constants)
    weights = session(packed).run(None, {"x": np.eye(48, dtype="f4")})[0]
    model = build("(float[n,48] x) => (float[n,5] y) { y = MatMul(x, w) }", w=weights)
    assert bitwright.compare(model, packed).layers[0].weight_sqnr_db > 120


def test_a_dynamic_model_and_two_quantized_ones():
    samples = by_peer(perceptron(), **OPERATORS)
    peer.quantize_dynamic("model.onnx", "dynamic.onnx", reduce_range=True)
    for first, second in [("model.onnx", "dynamic.onnx"), ("out.onnx", "dynamic.onnx"), ("dynamic.onnx", "model.onnx")]:
        layers = bitwright.compare(first, second, samples, strict=True).layers
        assert layers[1].sqnr_db == pytest.approx(sqnr(samples, second, first), abs=0.01)
        assert layers[0].local_sqnr_db == pytest.approx(layers[0].sqnr_db, abs=0.01)
    assert {layer.local_sqnr_db for layer in bitwright.compare("out.onnx", "out.onnx", samples).layers} == {300}


def test_layers_inside_sub_graphs_are_matched_and_run_for_each_iteration():
    graph = """(float[1,16] x) => (float[1,16] y) {
        total = ReduceSum<keepdims=0>(x)  positive = Greater(total, zero)
        c = If(positive) <then_branch = t () => (float[1,16] p) { [up] p = MatMul(x, w1) },
                          else_branch = e () => (float[1,16] m) { [down] m = MatMul(x, w2) }>
        y = Loop(three, , c) <body = b (int64 i, bool go, float[1,16] a) => (bool on, float[1,16] n) {
            on = Identity(go)  [step] h = MatMul(a, w3)  [join] n = Add(h, x) }> }"""
    model = build(graph, zero=0.0, three=np.int64(3), w1=(16, 16), w2=(16, 16), w3=(16, 16))
    samples = draw(model, 8)
    quantized = scrambled(bitwright.quantize(model, samples, precision="w8a8", verify=False).model.to_proto())
    result = bitwright.compare(model, quantized, samples, strict=True, keep_tensors=True)
    runs = {name: len(kinds["local_output"]["b"][0]["values"]) for name, kinds in result.records().items()}
    assert (runs["up"] + runs["down"], runs["step"], runs["join"]) == (8, 24, 24)
    assert all(layer.local_sqnr_db > 30 for layer in result.layers)
    assert result.diagnosis.findings


def test_twin_branches_are_told_apart_by_their_neighbours():
    body = {"left": "[left] l = MatMul(s, w)", "right": "[right] r = MatMul(t, w)"}
    models = [
        build(
            f"(float[1,8] x) => (float[1,8] y) {{ s = Sigmoid(x) t = Tanh(x) {first} {second} y = Add({operands}) }}",
            w=(8, 8),
        )
        for first, second, operands in [(*body.values(), "l, r"), (*reversed(body.values()), "r, l")]
    ]
    layers = bitwright.compare(*models, draw(models[0], 2), log_inputs=True).layers
    assert [(layer.name, layer.b.name) for layer in layers[2:4]] == [("left", "left"), ("right", "right")]
    assert {track.sqnr_db for layer in layers for track in layer.tracks} == {300}


def test_twins_without_weights_are_told_apart_by_their_constants_and_axes():
    steps = [
        "a = Slice(x, zero, four, one) [low] p = Mul(a, k1)",
        "b = Slice(x, four, eight, one) [high] q = Mul(b, k2)",
    ]
    constants = {"zero": [0], "one": [1], "last": [-1], "four": [4], "eight": [8], "k1": 0.1, "k2": 0.2}
    models = [
        build(f"(float[1,8] x) => (float[1,4] y) {{ {first} {second} y = Add(p, q) }}", **constants)
        for first, second in (steps, [step.replace("one)", "last)") for step in steps[::-1]])
    ]
    layers = bitwright.compare(*models, draw(models[0], 2), strict=True).layers
    assert [(layer.b.name, layer.sqnr_db) for layer in layers[:2]] == [("low", 300), ("high", 300)]


def test_a_transpose_that_has_moved_across_an_operator_is_no_error():
    bodies = ["t = Transpose(x) y = Softmax<axis=1>(t)", "s = Softmax<axis=0>(x) y = Transpose(s)"]
    models = [build(f"(float[3,5] x) => (float[5,3] y) {{ {body} }}") for body in bodies]
    (layer,) = bitwright.compare(*models, draw(models[0], 2)).layers
    assert (layer.local_sqnr_db, layer.sqnr_db) == (300, None)
    assert "differ in shape" in layer.notice


def test_a_range_that_merely_starts_at_zero_leaves_nothing_unmatched():
    graph = "(float[1,8] x) => (float[1,8] y) { s = Sigmoid(x) d = LeakyRelu(s) y = MatMul(d, w) }"
    by_peer(build(graph, w=(8, 8)), **OPERATORS)
    assert [layer["op"] for layer in compared("--strict")["layers"]] == ["Sigmoid", "LeakyRelu", "MatMul"]


def chain(*steps, **constants):
    nodes = " ".join(step.replace("$", f"v{index}").replace("@", f"v{index + 1} =") for index, step in enumerate(steps))
    graph = f"(float[1,8] v0) => (float[1,8] v{len(steps)}) {{ {nodes} }}"
    return build(graph, domains=["mine"], w1=(8, 8), w2=(8, 8), **constants)


def test_matching_goes_on_after_a_difference_unless_it_is_strict():
    first, last = "[first] @ MatMul($, w1)", "[last] @ MatMul($, w2)"
    lay_out(chain(first, "[gate] @ Sigmoid($)", last, "[end] @ Softmax($)"))
    onnx.save(chain(first, "[squash] @ Tanh($)", last, "@ Softmax($)"), "out.onnx")
    report = compared()
    assert [layer["name"] for layer in report["layers"]] == ["first", "last", "end"]
    assert [[node["name"] for node in report[key]] for key in ("unmatched_a", "unmatched_b")] == [["gate"], ["squash"]]
    assert min(layer["local_sqnr_db"] for layer in report["layers"]) > 100
    refuses("compare model.onnx out.onnx --strict", "Sigmoid 'gate' where 'out.onnx' has Tanh 'squash'")
    assert len(compared("--strict", "--related", "Sigmoid,Tanh")["layers"]) == 4
    assert len(compared("--strict", "--unmatchable", "Sigmoid,Tanh")["layers"]) == 3
    onnx.save(chain(first, "@ Sigmoid($)", last), "out.onnx")
    refuses("compare model.onnx out.onnx --strict", "Softmax 'end' where 'out.onnx' has nothing")


def test_an_extractor_gives_another_operator_weights():
    models = [chain("@ MatMul($, w1)", "[mine] @ mine.Dense($, k)", k=np.full((2, 2), value)) for value in (2.0, 2.2)]
    assert len(bitwright.compare(*models).layers) == 1
    result = bitwright.compare(*models, extractors={"Dense": lambda inputs: [inputs[1]]})
    assert (result.layers[1].name, result.layers[1].weight_sqnr_db) == ("mine", pytest.approx(20))
    with pytest.raises(bitwright.InputTypeError, match="extractor for Dense.*list of arrays"):
        bitwright.compare(*models, extractors={"Dense": lambda inputs: None})
    with pytest.raises(ZeroDivisionError):
        bitwright.compare(*models, metrics={"broken": lambda x, y: 1 / 0})


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (
            "(float[batch,30] x) => (float[batch,16] y) { y = MatMul(x, w) }",
            r"input 'x' of 'model.onnx' is float32\[batch,32\].*30",
        ),
        (
            "(float[1,32] x, float[1] z) => (float[1,16] y) { y = MatMul(x, w) }",
            "has 1 input .'x'., and 'out.onnx' has 2",
        ),
        ("(float[1,32] x) => (float[1,32] y) { y = Relu(x) }", "output 'y'"),
        (
            "(float[1,32] x) => (float[1,16] y) { [other] y = MatMul(x, w) }",
            r"not related.*'/fc1/MatMul' with weights \[64, ?32\].*'other'",
        ),
    ],
)
def test_unrelated_models_are_refused_with_their_first_difference(graph, message):
    lay_out(perceptron())
    onnx.save(build(graph, w=(30 if "30" in graph else 32, 16)), "out.onnx")
    refuses("compare model.onnx out.onnx --data samples --report page.html", message)


def test_the_terminal_lists_the_worst_layers_first():
    by_peer(network())
    worst = min(compared()["layers"], key=lambda layer: layer["local_sqnr_db"])
    lines = run("compare", "model.onnx", "out.onnx", "--data", "samples").stdout.splitlines()
    assert lines[0].startswith("Verdict")
    assert lines[next(i for i, line in enumerate(lines) if "accumulated" in line) + 1].split()[0] == worst["name"]
    refuses("compare model.onnx out.onnx --report out.onnx", "out.onnx")


@pytest.mark.parametrize(
    ("precision", "fused"), [("w8a8", "MatMulIntegerToFloat"), ("w8-dynamic", "DynamicQuantizeMatMul")]
)
def test_a_graph_that_the_runtime_has_fused_gives_the_same_figures(precision, fused):
    graph = "(float[n,32] x) => (float[n,16] y) { h = MatMul(x, w1)  t = Tanh(h)  y = MatMul(t, w2) }"
    lay_out(build(graph, w1=(32, 64), w2=(64, 16)))
    quantize(precision=precision)
    plain = compared()["layers"]
    assert kernels()[fused] == 2
    Path("optimized.onnx").replace("out.onnx")
    for layer, expected in zip(compared()["layers"], plain, strict=True):
        for figure in ("weight_sqnr_db", "sqnr_db", "local_sqnr_db"):
            assert layer[figure] == pytest.approx(expected[figure], abs=0.01)
