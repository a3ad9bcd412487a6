from pathlib import Path

import numpy as np
import onnx
import pytest
from decoders import VOCABULARY, WIDTH, decoder, texts
from support import (
    build,
    draw,
    kernels,
    lay_out,
    needs_runtime,
    operators,
    precisions,
    quantize,
    refuses,
    residual_net,
    run,
    sqnr,
)


def product(node="MatMul(x, w)", depth=96, transposed=False):
    shape = (40, depth) if transposed else (depth, 40)
    return build(f'(float[batch,{depth}] x) => (float[batch,40] y) {{ ["fc"] y = {node} }}', w=shape, b=(40,))


def rounded_in_blocks(rows, block):
    """NumPy's plain rounding: each run of a row covers its extremes and zero with 16 levels."""
    parts = []
    for part in np.array_split(rows, range(block, rows.shape[1], block), axis=1):
        low, high = np.minimum(part.min(1, keepdims=True), 0), np.maximum(part.max(1, keepdims=True), 0)
        scale = (high - low) / 15
        zero = np.round(-low / scale)
        parts.append((np.clip(np.round(part / scale) + zero, 0, 15) - zero) * scale)
    return np.hstack(parts)


@pytest.mark.parametrize("block", [16, 32, 128])
@pytest.mark.parametrize("depth", [96, 75])
@pytest.mark.parametrize("node", ["MatMul(x, w)", "Gemm(x, w, b)", "Gemm<transB=1>(x, w, b)"])
def test_blocks_are_those_of_numpy(node, depth, block):
    transposed = "transB" in node
    model = lay_out(product(node, depth, transposed))
    quantize(precision="w4", data=None, config=f"global: {{block_size: {block}}}")
    assert kernels()["MatMulNBits"] == 1
    weights = onnx.numpy_helper.to_array(model.graph.initializer[0])
    expected = rounded_in_blocks(weights, block) if transposed else rounded_in_blocks(weights.T, block).T
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(expected, "w"))
    # What remains is the kernel's rounding of its input to 8 bits.
    assert sqnr(draw(model, 8, seed=2), reference=model) > 42


def test_steps_lift_4_bits():
    lay_out(decoder(outlier=8), texts(32))
    unseen = texts(8, seed=2)
    quantize("--effort", "low", precision="w4")
    plain, size = sqnr(unseen), Path("out.onnx").stat().st_size
    report = quantize(precision="w4")
    assert {"rounding", "smoothing"} <= {step["step"] for step in report["steps"] if step["kept"]}
    assert sqnr(unseen) > plain + 5
    assert Path("out.onnx").stat().st_size < 1.05 * size


@needs_runtime(23)
def test_vocabulary_takes_4_bits_only_by_rule_or_measurement():
    lay_out(decoder(), texts(16))
    found = precisions(quantize(precision="w4"))
    assert (found["embed"], found["head"], found["up"]) == ("w8", "w8", "w4")

    quantize(precision="w4", config="names: {embed: w4, head: w4}")
    assert (kernels()["GatherBlockQuantized"], kernels()["MatMulNBits"]) == (1, 6)
    sizes = [len(tensor.raw_data) for tensor in onnx.load("out.onnx").graph.initializer]
    assert sizes.count(VOCABULARY * WIDTH // 2) == 1
    assert sqnr(texts(8, seed=2)) > 14


def test_w4_stores_convolutions_in_8_bits():
    lay_out(residual_net())
    found = precisions(quantize(precision="w4"))
    assert (found["/stem/Conv"], found["/head/Gemm"]) == ("w8", "w4")


@needs_runtime(23)
def test_w4a8_runs_as_integers_at_half_the_size():
    model = lay_out(residual_net())
    quantize()
    size = Path("out.onnx").stat().st_size
    assert set(precisions(quantize("--save-plan", "plan.json", precision="w4a8")).values()) == {"w4a8"}
    assert Path("out.onnx").stat().st_size < 0.7 * size
    assert kernels()["QLinearConv"] == 3
    assert operators()["Cast"] == 4
    assert sqnr(draw(model, 8, seed=2)) > 17
    run("lower", "model.onnx", "--plan", "plan.json", "-o", "again.onnx")
    assert Path("again.onnx").read_bytes() == Path("out.onnx").read_bytes()


@pytest.mark.parametrize("size", [8, 48, 512])
def test_block_size_that_no_kernel_takes_is_refused(size):
    lay_out(product())
    Path("config.yaml").write_text(f"global: {{precision: w4, block_size: {size}}}")
    refuses("quantize model.onnx --config config.yaml -o out.onnx", "config.yaml", "block_size", "16")
