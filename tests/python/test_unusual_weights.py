"""Weights shrink wherever a model keeps them, and what stays in float is named."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import all_nodes, build, draw, kernels, lay_out, operators, quantize, run, sqnr

MS = ["com.microsoft"]
STORED = ["w8", "w8-dynamic", "w8a8"]


def shrinkage():
    return Path("model.onnx").stat().st_size / Path("out.onnx").stat().st_size


def shrinks(model, precision, samples=None, times=3.2, db=25):
    samples = samples or draw(model, 24)
    lay_out(model, samples)
    report = quantize("--effort", "low", precision=precision)
    assert shrinkage() > times
    assert sqnr(samples) > db
    return report


def tokens(words, count=24, **more):
    return [{"ids": row} | more for row in np.random.default_rng(0).integers(0, words, (count, 1, 8))]


@pytest.mark.parametrize("precision", STORED)
@pytest.mark.parametrize(
    ("equation", "operands", "shape", "weight", "rank"),
    [
        ("bsd,df->bsf", "x, w", "2,5,128", (128, 96), 3),
        ("fd,bsd->bsf", "w, x", "2,5,128", (96, 128), 3),
        ("...d,df", "x, w", "2,5,128", (128, 96), 3),
        ("bsd,dhk->bshk", "x, w", "2,5,128", (128, 4, 24), 4),
        ("bshk,hkd->bsd", "x, w", "2,5,4,32", (4, 32, 96), 3),
        ("bsd,hdk->bhsk", "x, w", "2,5,128", (4, 128, 24), 4),
        ("bhd,hdk->bhk", "x, w", "2,4,128", (4, 128, 24), 3),
    ],
)
def test_a_constant_operand_of_einsum(precision, equation, operands, shape, weight, rank):
    graph = (
        f'(float[{shape}] x) => (float[{",".join("?" * rank)}] y) {{ y = Einsum<equation="{equation}">({operands}) }}'
    )
    shrinks(build(graph, w=weight), precision, times=2.9)


@pytest.mark.parametrize("precision", STORED)
@pytest.mark.parametrize("place", ["initializer", "attribute"])
@pytest.mark.parametrize("coordinates", [False, True])
def test_a_sparse_weight(precision, place, coordinates):
    model = build("(float[n,128] x) => (float[n,96] y) { y = MatMul(x, w) }")
    rng = np.random.default_rng(0)
    dense = (rng.normal(size=(128, 96)) * (rng.random((128, 96)) < 0.5)).astype("f4")
    indices = np.argwhere(dense) if coordinates else np.flatnonzero(dense)
    parts = numpy_helper.from_array(dense[dense != 0], "w"), numpy_helper.from_array(indices)
    sparse = helper.make_sparse_tensor(*parts, dense.shape)
    if place == "initializer":
        model.graph.sparse_initializer.append(sparse)
    else:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    shrinks(model, precision, times=5)


@pytest.mark.parametrize("precision", STORED)
@pytest.mark.parametrize(
    ("shape", "node", "weight"),
    [
        ("1,32,6,6", 'FusedConv<activation="Relu", pads=[1,1,1,1]>(x, w, b)', (32, 32, 3, 3)),
        ("1,32,6,6", 'FusedConv<activation="Clip", activation_params=[0.0,0.5], pads=[1,1,1,1]>(x, w, b, x)', None),
        ("4,256", 'FusedGemm<activation="LeakyRelu", activation_alpha=0.2, transB=1>(x, w, b)', (32, 256)),
        ("2,4,256", "FusedMatMul<alpha=0.5, transB=1>(x, w)", (32, 256)),
    ],
)
def test_a_layer_that_the_runtime_has_fused(precision, shape, node, weight):
    output = ",".join("?" * len(shape.split(",")))
    graph = f"(float[{shape}] x) => (float[{output}] y) {{ y = com.microsoft.{node} }}"
    shrinks(build(graph, domains=MS, w=weight or (32, 32, 3, 3), b=(32,)), precision, times=3)


@pytest.mark.parametrize("precision", [*STORED, None])
def test_a_transformer_as_the_runtimes_optimizer_leaves_it(precision):
    model = build(
        """(int32[b,s] ids, int32[b,s] mask) => (float[b,s,64] y) {
            e, index = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", gain, shift, mask)
            a = com.microsoft.Attention<num_heads=4>(e, qkv, bias, index)
            y = com.microsoft.SkipLayerNormalization(a, e, gain, shift) }""",
        domains=MS,
        words=(500, 64),
        places=(64, 64),
        gain=np.ones(64),
        shift=(64,),
        qkv=(64, 192),
        bias=(192,),
    )
    samples = [{"ids": each["ids"].astype("i4"), "mask": np.ones((1, 8), "i4")} for each in tokens(500)]
    shrinks(model, precision, samples)
    if precision == "w8-dynamic":
        assert kernels()["QAttention"] == 1


@pytest.mark.parametrize("precision", ["w8", None])
def test_the_float_rest_of_a_half_quantized_model(precision):
    model = build(
        """(int64[1,8] ids) => (float[1,8,64] y) {
            e = Gather(table, ids)
            w = DequantizeLinear(codes, scale)
            y = MatMul(e, w) }""",
        table=(1000, 64),
        codes=np.random.default_rng(0).integers(-60, 60, (64, 64)).astype("i1"),
        scale=0.01,
    )
    shrinks(model, precision, tokens(1000), db=35)


def tables_in(path, size):
    graphs = [onnx.load(path).graph]
    graphs += [attribute.g for node in all_nodes(graphs[0]) for attribute in node.attribute]
    return sum(np.prod(tensor.dims) >= size for graph in graphs for tensor in graph.initializer)


HEADS = {
    "transposed": "t{n} = Transpose(table)  y{n} = MatMul(h{n}, t{n})",
    "gemm": "y{n} = Gemm<transB=1>(h{n}, table)",
    "einsum": 'y{n} = Einsum<equation="sd,vd->sv">(h{n}, table)',
}


@pytest.mark.parametrize("precision", [*STORED, "fp16", "float"])
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("branches", [False, True])
def test_a_tied_table_is_stored_once(precision, head, branches):
    def body(n, activation):
        layers = f"e{n} = Gather(table, row)  m{n} = MatMul(e{n}, w)  h{n} = {activation}(m{n})"
        return f"{layers}  {HEADS[head].format(n=n)}"

    nodes = body("", "Tanh")
    if branches:
        nodes = f"""y = If<then_branch = a () => (float[8,600] y1) {{ {body(1, "Tanh")} }},
                           else_branch = b () => (float[8,600] y2) {{ {body(2, "Relu")} }}>(cached)"""
    graph = f"(int64[1,8] ids, bool[1] cached) => (float[8,600] y) {{ row = Squeeze(ids)  {nodes} }}"
    samples = [each | {"cached": np.array([index % 2 == 0])} for index, each in enumerate(tokens(600))]
    times = {"float": 0.95, "fp16": 1.9}.get(precision, 3.2)
    shrinks(build(graph, table=(600, 64), w=(64, 64)), precision, samples, times)
    assert tables_in("out.onnx", 600 * 64) == 1


@pytest.mark.parametrize("shape", [(1, 128, 96), (1, 1, 128, 96)])
def test_a_matrix_with_unit_axes_takes_four_bits(shape):
    output = ",".join("?" * len(shape))
    model = build(f"(float[2,3,128] x) => (float[{output}] y) {{ y = MatMul(x, w) }}", w=shape)
    shrinks(model, "w4", times=5, db=15)
    assert operators()["MatMulNBits"] == 1


def warnings_of(model, *options):
    lay_out(model)
    job = ["quantize", "model.onnx", "--data", "samples", "--precision", "w8", "-o", "out.onnx", *options]
    return [line for line in run(*job).stderr.splitlines() if line.startswith("warning") and "of the result" in line]


def test_what_stays_in_float_is_named_with_its_reason():
    graph = "(float[n,128] x) => (float[n,?,128] y) { [fc] h = MatMul(x, w)  [gate] y = Mul(h, grid) }"
    (warning,) = warnings_of(build(graph, w=(128, 128), grid=(40, 1, 128)))
    assert "'gate'" in warning and "Mul" in warning
    assert warnings_of(build(graph, w=(128, 128), grid=(1, 1, 128))) == []


def test_a_tree_ensemble_is_named():
    count = 400
    trees = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        "forest",
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=np.repeat(np.arange(count), 3).tolist(),
        nodes_nodeids=[0, 1, 2] * count,
        nodes_featureids=[0] * 3 * count,
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"] * count,
        nodes_values=np.linspace(-1, 1, 3 * count).tolist(),
        nodes_truenodeids=[1, 0, 0] * count,
        nodes_falsenodeids=[2, 0, 0] * count,
        target_treeids=np.repeat(np.arange(count), 2).tolist(),
        target_nodeids=[1, 2] * count,
        target_ids=[0] * 2 * count,
        target_weights=np.linspace(0, 1, 2 * count).tolist(),
    )
    model = build("(float[n,4] x) => (float[n,1] y) { y = Identity(x) }", domains=["ai.onnx.ml"])
    model.graph.node[0].CopyFrom(trees)
    (warning,) = warnings_of(model)
    assert "TreeEnsembleRegressor" in warning
