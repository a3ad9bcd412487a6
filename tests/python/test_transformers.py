import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from decoders import SCORES, VOCABULARY, WIDTH, decoder, texts
from support import (
    build,
    draw,
    kernels,
    lay_out,
    operators,
    precisions,
    quantize,
    refuses,
    report_of,
    run,
    save_samples,
    sqnr,
)


def steps(report):
    return {step["step"]: step for step in report["steps"]}


def stored_bytes(path="out.onnx"):
    return [len(tensor.raw_data) for tensor in onnx.load(path).graph.initializer]


def test_a_quantized_model_compares_exactly_with_itself():
    graph = """(float[1,256,256] x) => (float[1,256,256] y) {
        p = MatMul(x, w)  q = Add(p, bias)  a = Add(q, x)
        mean = ReduceMean<axes=[-1]>(a)  c = Sub(a, mean)  s = Pow(c, two)
        variance = ReduceMean<axes=[-1]>(s)  safe = Add(variance, epsilon)  root = Sqrt(safe)  n = Div(c, root)
        g = Mul(n, gain)  h = Add(g, bias)  k = MatMul(h, v)
        half = Div(k, two)  e = Erf(half)  f = Add(e, two)  m = Mul(k, f)  y = MatMul(m, u) }"""
    weights = {"w": (256, 256), "u": (256, 256), "v": (256, 256), "bias": (256,), "gain": (256,)}
    lay_out(build(graph, opset=14, two=2.0, epsilon=1e-5, **weights))
    quantize("--effort", "low")
    report = report_of("compare", "out.onnx", "out.onnx", "--data", "samples", "--no-diagnosis")
    assert report["verdict"]["sqnr_db"] == 300


def test_only_weighted_products_are_dynamic_and_three_share_an_input():
    lay_out(decoder(), texts(16))
    quantize("--effort", "low", precision="w8-dynamic")
    found = operators()
    assert (found["MatMulInteger"], found["MatMul"], found["DynamicQuantizeLinear"]) == (6, 2, 4)
    assert sqnr(texts(8, seed=2)) > 30


@pytest.mark.parametrize("precision", ["w8", "w8-dynamic", "w4"])
def test_tied_table_is_stored_once(precision):
    lay_out(decoder(), texts(16))
    quantize(precision=precision)
    assert stored_bytes().count(VOCABULARY * WIDTH) == 1
    assert max(stored_bytes()) == VOCABULARY * WIDTH
    assert sqnr(texts(8, seed=2)) > 18


def test_smoothing_cures_outlier_channels_without_a_node():
    lay_out(decoder(outlier=60), texts(24))
    unseen = texts(8, seed=2)
    quantize("--effort", "low", precision="w8-dynamic")
    plain, nodes = sqnr(unseen), kernels()
    report = quantize("--effort", "low", "--with", "smoothing", precision="w8-dynamic")
    assert steps(report)["smoothing"]["kept"]
    assert sqnr(unseen) > plain + 12
    assert kernels()["Mul"] <= nodes["Mul"] + 2


def test_layer_with_outlier_inputs_is_spared():
    layers = "  ".join(f'["fc{i}"] h{i + 1} = MatMul(h{i}, w{i})' for i in range(16))
    rng = np.random.default_rng(0)
    weights = {f"w{i}": np.linalg.qr(rng.normal(size=(64, 64)))[0] for i in range(16)}
    weights["w4"][:, 0] *= 30
    weights["w5"][0] /= 30
    model = lay_out(build(f"(float[batch,8,64] h0) => (float[batch,8,64] h16) {{ {layers} }}", **weights))
    quantize("--effort", "low", precision="w8-dynamic")
    plain = sqnr(draw(model, 8, seed=2))
    report = quantize("--effort", "low", "--with", "sparing", precision="w8-dynamic")
    assert [name for name, precision in precisions(report).items() if precision == "w8"] == ["fc5"]
    assert sqnr(draw(model, 8, seed=2)) > plain + 3


@pytest.mark.parametrize("scores", SCORES)
@pytest.mark.parametrize("cache", [False, True])
def test_fused_attention_keeps_the_values(scores, cache):
    lay_out(decoder(scores, cache), texts(8))
    report = quantize("--save-plan", "plan.json", "--with", "attention", precision="float")
    assert steps(report)["attention"]["layers"] == 1
    assert operators()["MultiHeadAttention"] == steps(report)["attention"]["kept"]

    plan = json.loads(Path("plan.json").read_text())
    plan["notation"]["fused_attention"] = True
    Path("plan.json").write_text(json.dumps(plan))
    run("lower", "model.onnx", "--plan", "plan.json", "-o", "out.onnx")
    assert (operators()["MultiHeadAttention"], operators()["Softmax"]) == (1, 0)
    assert sqnr(continued(texts(4, seed=2, length=9)) if cache else texts(4, seed=2, length=9)) > 100


def continued(samples, past=5):
    """As a decoder sees them in the middle of a text."""
    rng = np.random.default_rng(0)
    return [
        {
            "input_ids": sample["input_ids"],
            "attention_mask": np.pad(sample["attention_mask"], ((0, 0), (past, 0)), constant_values=1),
            "position_ids": np.tile(past + np.arange(sample["input_ids"].shape[1]), (2, 1)),
            **{name: rng.normal(size=(2, 4, past, 16)).astype("f4") for name in ("past_keys", "past_values")},
        }
        for sample in samples
    ]


@pytest.mark.parametrize("precision", ["w8-dynamic", "w4"])
def test_decoder_with_a_cache_is_calibrated_from_token_ids(precision):
    ids = [sample["input_ids"] for sample in texts(16)]
    lay_out(decoder(cache=True), [{"input_ids": each} for each in ids])
    assert steps(quantize(precision=precision))["rounding"]["kept"]
    from_ids = Path("out.onnx").read_bytes()
    assert sqnr(continued(texts(8, seed=2))) > 18

    whole = continued([{"input_ids": each, "attention_mask": np.ones_like(each)} for each in ids], past=0)
    quantize(precision=precision, data=save_samples(whole, "whole"))
    assert Path("out.onnx").read_bytes() == from_ids


def test_nothing_is_made_up_for_a_model_without_a_cache():
    lay_out(decoder(), [{"input_ids": sample["input_ids"]} for sample in texts(8)])
    refuses("quantize model.onnx --data samples -o out.onnx", "attention_mask")


def test_cache_without_its_mask_is_refused():
    samples = continued(texts(8))
    for sample in samples:
        del sample["attention_mask"]
    lay_out(decoder(cache=True), samples)
    refuses("quantize model.onnx --data samples -o out.onnx", "attention_mask")


def recurrent(op, hidden, directions):
    gates = {"LSTM": 4, "GRU": 3}[op] * hidden
    rng = np.random.default_rng(0)
    direction = ["forward", "bidirectional"][directions - 1]
    return build(
        f"""(float[6,batch,32] x) => (float[6,{directions},batch,{hidden}] y) {{
            ["cell"] y = {op}<hidden_size={hidden}, direction="{direction}">(x, w, r, b) }}""",
        w=rng.normal(size=(directions, gates, 32)) / 6,
        r=rng.normal(size=(directions, gates, hidden)) / hidden**0.5,
        b=rng.normal(size=(directions, 2 * gates)) / 10,
    )


@pytest.mark.parametrize(
    ("op", "hidden", "directions", "kernel"),
    [
        ("LSTM", 128, 1, "DynamicQuantizeLSTM"),
        ("LSTM", 128, 2, "DynamicQuantizeLSTM"),
        ("LSTM", 16, 1, "LSTM"),
        ("GRU", 128, 2, "GRU"),
    ],
)
def test_recurrent_weights_take_8_bits(op, hidden, directions, kernel):
    model = lay_out(recurrent(op, hidden, directions))
    report = quantize(precision="w8-dynamic")
    assert precisions(report) == {"cell": "w8" if kernel == op else "w8-dynamic"}
    assert kernels()[kernel] == 1
    assert Path("out.onnx").stat().st_size < 0.45 * Path("model.onnx").stat().st_size
    assert sqnr(draw(model, 8, seed=2)) > 33
