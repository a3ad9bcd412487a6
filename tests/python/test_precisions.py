"""What each precision writes, and what the runtime makes of it."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import (
    build,
    draw,
    kernels,
    lay_out,
    operators,
    outputs,
    perceptron,
    precisions,
    quantize,
    refuses,
    residual_net,
    run,
    sqnr,
)

FLOAT_KERNELS = {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"}


def test_w8a8_runs_wholly_in_integers():
    model = lay_out(residual_net())
    report = quantize()
    ran = kernels()
    assert (ran["QLinearConv"], ran["QLinearAdd"], ran["QGemm"], ran["QuantizeLinear"]) == (3, 1, 1, 1)
    assert not ran.keys() & {*FLOAT_KERNELS, "DequantizeLinear", "Relu"}
    assert all(layer["runs_as_integer"] for layer in report["layers"])
    assert min(sqnr(draw(model, 8, seed=2), optimize=optimize) for optimize in (True, False)) > 30


def test_dynamic_layers_fuse_and_share_their_input():
    graph = """(float[1,length,64] x) => (float[1,length,64] y) {
        q = MatMul(x, wq)  biased = Add(q, b)  k = MatMul(x, wk)  y = Mul(biased, k) }"""
    model = lay_out(build(graph, wq=(64, 64), wk=(64, 64), b=(64,)))
    quantize(precision="w8-dynamic", data=None)
    ran = kernels()
    assert (ran["DynamicQuantizeLinear"], ran["MatMulIntegerToFloat"]) == (1, 2)
    assert sqnr(draw(model, 8)) > 33


@pytest.mark.parametrize(("precision", "least_db", "least_ratio"), [("w8", 38, 3.4), ("fp16", 65, 1.9)])
def test_stored_weights_leave_the_float_kernels(precision, least_db, least_ratio):
    model = lay_out(residual_net())
    quantize(precision=precision, data=None)
    assert kernels() == kernels("model.onnx")
    assert sqnr(draw(model, 8)) > least_db
    assert Path("model.onnx").stat().st_size / Path("out.onnx").stat().st_size > least_ratio


def test_float_only_simplifies():
    model = lay_out(residual_net())
    quantize(precision="float")
    assert "BatchNormalization" not in operators()
    assert sqnr(draw(model, 4)) > 100


@pytest.mark.parametrize("precision", ["w8a8", "w8-dynamic", "w8"])
def test_half_precision_model(precision):
    rng = np.random.default_rng(0)
    graph = "(float16[n,32] x) => (float16[n,16] y) { h = Gemm(x, w1, b)  r = Relu(h)  y = MatMul(r, w2) }"
    shapes = {"w1": (32, 32), "b": (32,), "w2": (32, 16)}
    model = lay_out(build(graph, **{name: rng.normal(size=shape).astype("f2") / 4 for name, shape in shapes.items()}))
    assert set(precisions(quantize(precision=precision)).values()) == {precision}
    assert sqnr(draw(model, 8)) > 30


def test_recurrent_weights_and_tables_are_stored_in_eight_bits():
    graph = """(int64[5,1] ids) => (float[5,1,1,16] y) { e = Gather(table, ids)  y = LSTM<hidden_size=16>(e, w, r) }"""
    samples = [{"ids": np.arange(start, start + 5).reshape(5, 1)} for start in range(8)]
    lay_out(build(graph, table=(40, 16), w=(1, 64, 16), r=(1, 64, 16)), samples)
    assert precisions(quantize()) == {"e": "w8", "y": "w8"}
    assert sqnr(samples) > 35


@pytest.mark.parametrize("precision", ["w8", "w8-dynamic"])
def test_a_tiny_table_stays_exact_unless_a_rule_selects_it(precision):
    graph = """(int64[4] ids, int64[4] kinds) => (float[4,8] word, float[4,8] kind) {
        word = Gather(words, ids)  kind = Gather(types, kinds) }"""
    samples = [{"ids": np.arange(start, start + 4), "kinds": np.arange(4) % 2} for start in range(8)]
    lay_out(build(graph, words=(25_000, 8), types=(2, 8)), samples)
    assert precisions(quantize(precision=precision)) == {"word": "w8", "kind": "float"}
    assert np.array_equal(outputs("out.onnx", samples)[1], outputs("model.onnx", samples)[1])
    assert precisions(quantize(precision=precision, config="names: {kind: w8}")) == {"word": "w8", "kind": "w8"}


def test_recurrent_weights_beside_static_layers_are_cast_through_int32_and_import_again():
    """OpenVINO needs that."""
    graph = "(float[5,1,16] x) => (float[5,1,1,16] y) { e = MatMul(x, m)  y = GRU<hidden_size=16>(e, w, r) }"
    samples = draw(lay_out(build(graph, m=(16, 16), w=(1, 48, 16), r=(1, 48, 16))), 8)
    assert precisions(quantize()) == {"e": "w8a8", "y": "w8"}
    casts = [node.attribute[0].i for node in onnx.load("out.onnx").graph.node if node.op_type == "Cast"]
    assert casts.count(onnx.TensorProto.INT32) == 2 and sqnr(samples) > 30
    run("optimize", "out.onnx", "-o", "again.onnx")
    assert sqnr(samples, "again.onnx", "out.onnx") > 100
    assert Path("again.onnx").stat().st_size < 1.2 * Path("out.onnx").stat().st_size


def test_a_file_starts_with_fields_that_do_not_repeat():
    """OpenVINO knows the format by three of them."""
    lay_out(perceptron())
    quantize("--effort", "low", precision="w8a16")
    model = onnx.load("out.onnx")
    assert len(model.opset_import) == 2
    assert Path("out.onnx").read_bytes()[:3] == model.SerializeToString()[:3]


def test_stored_pairs_cannot_saturate_without_vnni():
    lay_out(residual_net())
    quantize()
    stored = [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load("out.onnx").graph.initializer]
    filters = [codes.astype(int).transpose(0, 2, 3, 1).reshape(len(codes), -1) for codes in stored if codes.ndim == 4]
    assert len(filters) == 3
    for rows in filters:
        assert np.abs(rows[:, :-1:2] + rows[:, 1::2]).max() <= 128
        assert np.abs(rows).max() > 100


def test_matmul_with_a_bias_and_fixed_shapes_stays_integer():
    lay_out(build("(float[1,8,64] x) => (float[1,8,64] y) { m = MatMul(x, w)  y = Add(m, b) }", w=(64, 64), b=(64,)))
    quantize()
    assert not kernels().keys() & FLOAT_KERNELS


@pytest.mark.parametrize("layer", ["conv1", "conv2"])
def test_runtime_does_not_quantize_a_layer_that_was_left_float(layer):
    lay_out(residual_net())
    quantize(config=f"names: {{body.{layer}: null}}")
    assert kernels()["QLinearConv"] == 2


@pytest.mark.parametrize("layer", ["MatMul(x, w)", "Gemm<transB=1>(x, w, b)"])
@pytest.mark.parametrize("again", [False, True])
def test_a_default_session_keeps_sixteen_bit_activations(layer, again):
    """One large input leaves 8 bits no codes for the others, which alone have weights."""
    weights = np.random.default_rng(0).normal(size=(64, 64))
    weights[0] = weights[:, 0] = 0
    model = build(
        f"(float[n,64] x) => (float[n,64] y) {{ h = {layer}  y = MatMul(h, v) }}", w=weights, b=(64,), v=(64, 64)
    )
    samples = [{"x": sample["x"] * np.array([200] + [1] * 63, "f4")} for sample in draw(model, 24)]
    lay_out(model, samples)
    quantize("--effort", "low", precision="w8a16")
    if again:
        Path("out.onnx").replace("first.onnx")
        run("optimize", "first.onnx", "-o", "out.onnx")
    assert sqnr(samples) > 30


def test_values_that_only_move_keep_their_scale():
    graph = """(float[n,4,8,8] x) => (float[n,4,4,4] y) {
        a = Conv(x, w1)  b = Conv(x, w2)  joined = Concat<axis=1>(a, b)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(joined)  left, right = Split<axis=1>(p)
        swapped = Concat<axis=1>(right, left)  y = Conv(swapped, w3) }"""
    lay_out(build(graph, w1=(8, 4, 1, 1), w2=(8, 4, 1, 1), w3=(4, 16, 1, 1)))
    quantize()
    scales = {node.input[1] for node in onnx.load("out.onnx").graph.node if node.op_type == "QuantizeLinear"}
    assert len(scales) == 3
    assert kernels()["DequantizeLinear"] == 1


def test_decoding_tail_stays_out_of_eight_bits():
    graph = """(float[n,8,4,4] x) => (float[n,8,4,4] y) {
        c = Conv(x, w)  s = Sigmoid(c)  place, score = Split<axis=1>(s)  pixels = Mul(place, side)
        y = Concat<axis=1>(pixels, score) }"""
    model = lay_out(build(graph, w=(8, 8, 1, 1), side=1000.0))
    quantize()
    want, got = (outputs(path, draw(model, 4))[0].reshape(-1, 8, 16)[:, 4:] for path in ("model.onnx", "out.onnx"))
    assert np.abs(want - got).max() < 0.02


@pytest.mark.parametrize("hidden", [-1e4, -np.inf])
def test_mask_between_integer_layers_stays_float(hidden):
    graph = """(float[n,32] x, float[n,32] mask) => (float[n,16] y) {
        scores = MatMul(x, w1)  masked = Add(scores, mask)  s = Sigmoid(masked)  y = MatMul(s, w2) }"""
    model = build(graph, w1=(32, 32), w2=(32, 16))
    samples = [sample | {"mask": np.where(sample["mask"] > 0.5, hidden, 0).astype("f4")} for sample in draw(model, 24)]
    lay_out(model, samples)
    quantize()
    assert sqnr(samples) > 35


def test_clip_that_saturation_cannot_replace_is_kept():
    graph = "(float[n,4,4,4] x) => (float[n,4,4,4] y) { c = Conv(x, w)  k = Clip(c, low, high)  y = Conv(k, w) }"
    model = lay_out(build(graph, w=(4, 4, 1, 1), low=0.25, high=0.75))
    quantize()
    assert sqnr(draw(model, 8)) > 33


def test_own_target_file_decides_types_and_kernels():
    model = lay_out(residual_net())
    Path("mine.yaml").write_text(
        "name: mine\nprecisions: [w8a8]\nactivations: {type: int8, symmetric: true}\nweights: {pair_sum_limit: 128}\n"
        "operators: {Gemm: {precisions: [w8a8], float_output: true}}"
    )
    report = quantize("--target", "mine.yaml")
    assert [name for name, precision in precisions(report).items() if precision != "float"] == ["/head/Gemm"]
    assert onnx.TensorProto.UINT8 not in {tensor.data_type for tensor in onnx.load("out.onnx").graph.initializer}
    assert sqnr(draw(model, 4)) > 30


def test_given_precision_reproduces_on_any_thread_count():
    lay_out(residual_net())
    written = set()
    for threads in (1, 3):
        quantize("--threads", threads, "--calibrator", "mse")
        written.add(Path("out.onnx").read_bytes())
    assert len(written) == 1


def test_precision_that_cannot_be_had_is_refused():
    lay_out(perceptron())
    refuses("quantize model.onnx -o out.onnx --precision w8a8", "--data", "--stats")
    refuses("quantize model.onnx -o out.onnx --precision int8", "--precision", "w8a8")
    refuses("quantize model.onnx -o out.onnx --precision w4 --target tensorrt", "tensorrt", "fp16")
