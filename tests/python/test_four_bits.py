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


def rounded_in_blocks(rows, block, bits):
    """NumPy's plain rounding: each run of a row covers its extremes and zero, with a scale rounded up to float16."""
    parts, last = [], 2**bits - 1
    for part in np.array_split(rows, range(block, rows.shape[1], block), axis=1):
        low, high = np.minimum(part.min(1, keepdims=True), 0), np.maximum(part.max(1, keepdims=True), 0)
        exact = np.maximum(-low, high) / 127 if bits == 8 else high / last - low / last
        half = exact.astype("f2")
        scale = np.where(half < exact, np.nextafter(half, np.float16(np.inf)), half).astype("f4")
        zero = 128 if bits == 8 else np.round(-low / scale)
        parts.append((np.clip(np.round(part / scale) + zero, 0, last) - zero) * scale)
    return np.hstack(parts)


@pytest.mark.parametrize(
    ("bits", "block"),
    [(4, 16), (4, 32), (4, 128), *(pytest.param(*each, marks=needs_runtime(23)) for each in [(2, 32), (8, 16)])],
)
@pytest.mark.parametrize("depth", [96, 75])
@pytest.mark.parametrize("node", ["MatMul(x, w)", "Gemm(x, w, b)", "Gemm<transB=1>(x, w, b)"])
def test_blocks_are_those_of_numpy(node, depth, bits, block):
    transposed = "transB" in node
    model = lay_out(product(node, depth, transposed))
    quantize(precision="w8-blocks" if bits == 8 else f"w{bits}", data=None, config=f"global: {{block_size: {block}}}")
    assert kernels()["MatMulNBits"] == 1
    weights = onnx.numpy_helper.to_array(model.graph.initializer[0])
    expected = rounded_in_blocks(weights, block, bits) if transposed else rounded_in_blocks(weights.T, block, bits).T
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(expected, "w"))
    # What remains is the kernel's rounding of its input to 8 bits.
    assert sqnr(draw(model, 8, seed=2), reference=model) > 42


@needs_runtime(23)
@pytest.mark.parametrize("precision", ["w2", "w4", "w8-blocks"])
def test_blocks_import_and_lower_again(precision):
    lay_out(decoder(), texts(8))
    report = quantize("--without", "smoothing", precision=precision)
    run("import", "out.onnx", "-o", "floats.onnx", "--save-plan", "plan.json")
    run("lower", "floats.onnx", "--plan", "plan.json", "-o", "again.onnx")
    assert "MatMulNBits" not in operators("floats.onnx") and sqnr(texts(4), "floats.onnx", "out.onnx") > 30
    assert sqnr(texts(4), "again.onnx", "out.onnx") > 100
    assert operators("again.onnx")["MatMulNBits"] == list(precisions(report).values()).count(precision) + (
        -1 if precision == "w8-blocks" else 1
    )


@needs_runtime(23)
@pytest.mark.parametrize("zeros", ["", ", packed", ", whole"])
def test_other_tools_blocks_import(zeros):
    """ONNX Runtime's symmetric blocks have scales of either sign, and its tables have signed codes."""
    rng = np.random.default_rng(0)
    model = build(
        f"""(int64[n] ids) => (float[n,6] y) {{
            x = com.microsoft.GatherBlockQuantized<block_size=16>(table, ids, rows)
            y = com.microsoft.MatMulNBits<K=48, N=6, bits=4, block_size=16>(x, codes, scales{zeros}) }}""",
        opset=21,
        domains=["com.microsoft"],
        rows=rng.normal(size=(9, 3)),
        codes=rng.integers(0, 256, (6, 3, 8), "u1"),
        scales=rng.normal(size=18) * (np.arange(18) > 0),
        packed=rng.integers(0, 256, 12, "u1"),
        whole=rng.integers(0, 16, 18).astype("f4"),
    )
    model.ir_version = 10
    model.graph.initializer.append(
        onnx.helper.make_tensor("table", onnx.TensorProto.INT4, (9, 48), rng.integers(-8, 8, 432))
    )
    onnx.save(model, "model.onnx")
    run("import", "model.onnx", "-o", "out.onnx")
    assert set(operators()) == {"Gather", "MatMul"} and sqnr([{"ids": np.arange(9)}]) > 100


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
    assert (found["embed"], found["head"], found["up"]) == ("w8-blocks", "w8-blocks", "w4")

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
