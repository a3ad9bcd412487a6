"""The steps of high effort that fit 4-bit layers: propagation, coordinate descent and wider weights."""

from pathlib import Path

import numpy as np
import pytest
from support import build, lay_out, precisions, quantize, sqnr
from test_refining import correlated, only

CHAINS = {
    "MatMul": ("MatMul({}, {})", (2, 40, 32), (32, 32)),
    "Conv": ("Conv<pads=[1,1,1,1]>({}, {})", (2, 16, 9, 9), (16, 16, 3, 3)),
    "grouped": ("Conv<group=2>({}, {})", (2, 32, 9, 9), (32, 16, 1, 1)),
}


def residual_block(layer, shape, weights):
    """The last layer sees the block's input, and so could undo what the first one adds to it."""
    dims = ",".join(map(str, shape))
    nodes = f"a = {layer.format('x', 'u')}  b = {layer.format('x', 'v')}  y = Add(a, b)"
    rng = np.random.default_rng(0)
    loud, quiet = (rng.normal(size=weights).astype("f4") * gain for gain in (1, 0.3))
    return build(f"(float[{dims}] x) => (float[{dims}] y) {{ {nodes} }}", u=loud, v=quiet)


@pytest.mark.parametrize("name", CHAINS)
def test_a_later_layer_repairs_the_error_of_an_earlier_one(name):
    layer, shape, weights = CHAINS[name]
    lay_out(residual_block(layer, shape, weights), correlated(shape, 40))
    unseen = correlated(shape, 8, seed=2)
    quantize(*only("rounding"), precision="w4a8")
    plain = sqnr(unseen)
    report = quantize(*only("rounding", "propagation"), "--threads", "1", precision="w4a8")
    assert [(step["step"], step["kept"]) for step in report["steps"]] == [("rounding", True), ("propagation", True)]
    assert sqnr(unseen) > plain + 2
    alone = Path("out.onnx").read_bytes()
    quantize(*only("rounding", "propagation"), "--threads", "3", precision="w4a8")
    assert Path("out.onnx").read_bytes() == alone


def test_coordinate_descent_gains_on_gptq():
    shape = (2, 200, 96)
    lay_out(
        build("(float[2,200,96] x) => (float[2,200,256] y) { y = MatMul(x, w) }", w=(96, 256)), correlated(shape, 24)
    )
    found = []
    for effort in ("normal", "high"):
        quantize("--effort", effort, "--without", "rescaling,clipping,smoothing", precision="w4a8")
        found.append(sqnr(correlated(shape, 8, seed=2)))
    assert found[1] > found[0] + 0.05


def test_the_small_layer_that_hurts_most_gets_8_bits():
    graph = """(float[8,16] x) => (float[8,16] y) {
        ["noisy"] a = MatMul(x, u)  ["quiet"] b = MatMul(x, v)  ["large"] c = MatMul(b, w)
        ["last"] d = MatMul(c, z)  y = Add(a, d) }"""
    rng = np.random.default_rng(0)
    faint = (rng.normal(size=(64, 16)) / 100).astype("f4")
    samples = [{"x": rng.normal(size=(8, 16)).astype("f4")} for _ in range(48)]
    lay_out(build(graph, u=(16, 16), v=(16, 16), w=(16, 64), z=faint), samples[:40])
    quantize("--effort", "low", precision="w4a8")
    plain = sqnr(samples[40:])
    report = quantize(*only("sparing"), precision="w4a8")
    assert precisions(report) == {"noisy": "w8a8", "quiet": "w4a8", "large": "w4a8", "last": "w4a8"}
    assert sqnr(samples[40:]) > plain + 10
