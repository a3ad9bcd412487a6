"""Each operator that is written or read, against LiteRT and TensorFlow Lite Micro."""

import re

import numpy as np
import onnx
import pytest
from random_graphs import RandomGraph
from support import build, decibels, draw, outputs, session
from test_operator_properties import DRAWS, accepted, drawn
from tflite_files import file_operators, file_outputs, one_operator, raw_outputs, schema, store, vela

import bitwright

WRITTEN = [
    "Conv",
    "ConvTranspose",
    "MaxPool",
    "AveragePool",
    "ReduceMax",
    "ReduceMean",
    "ReduceSum",
    "Resize",
    "Upsample",
    "Pad",
    "Slice",
    "Split",
    "Squeeze",
    "Unsqueeze",
    "Flatten",
    "Transpose",
    "Tile",
    "Gather",
    "Concat",
    "Softmax",
    "LogSoftmax",
    "ArgMax",
    "Clip",
    "HardSigmoid",
    "DepthToSpace",
    "SpaceToDepth",
    "BatchNormalization",
    "GlobalAveragePool",
    "Add",
    "Gemm",
]
IMAGE, ROWS = "1,4,8,6", "1,5,12"


def ints(*numbers):
    return np.array(numbers, "i8")


def form(body, shape=IMAGE, **constants):
    return shape, body, constants


def resize(attributes, factor=2.0):
    return form(f'y = Resize<{attributes}>(x, "", s)', s=[1.0, 1, factor, factor])


def lstm(result, direction="forward", count=1):
    body = f'all, last, cell = LSTM<hidden_size=6, direction="{direction}">(x, w, r, b) y = Identity({result})'
    return form(body, "5,1,4", w=(count, 24, 4), r=(count, 24, 6), b=(count, 48))


CONV = "c = Conv<pads=[1,1,1,1]>(x, k)"
K = {"k": (4, 4, 3, 3)}
FORMS = {
    "conv": form("c = Conv<pads=[1,1,1,1]>(x, w, b) y = Relu(c)", w=(5, 4, 3, 3), b=(5,)),
    "conv-stride": form("y = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)", w=(5, 4, 3, 3)),
    "conv-long-stride": form("y = Conv<pads=[1,1,1,1], strides=[4,4], group=4>(x, w)", w=(4, 1, 5, 5)),
    "conv-lower": form('y = Conv<auto_pad="SAME_LOWER", strides=[2,1]>(x, w)', w=(5, 4, 3, 2)),
    "conv-dilated": form("y = Conv<pads=[2,2,2,2], dilations=[2,2]>(x, w)", w=(5, 4, 3, 3)),
    "conv-groups": form("y = Conv<group=2>(x, w, b)", w=(6, 2, 3, 3), b=(6,)),
    "conv-1d": form("c = Conv<pads=[2,0]>(x, w) y = MaxPool<kernel_shape=[2], strides=[2]>(c)", ROWS, w=(7, 5, 3)),
    "depthwise": form("c = Conv<group=4, pads=[1,1,1,1]>(x, w) y = Clip(c, l, h)", w=(8, 1, 3, 3), l=0.0, h=6.0),
    "transposed": form("c = ConvTranspose<strides=[2,2]>(x, w, b) y = Relu(c)", w=(4, 3, 2, 2), b=(3,)),
    "transposed-cut": form(
        "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(x, w)", w=(4, 3, 3, 3)
    ),
    "flatten": form(f"{CONV} f = Flatten(c) y = Gemm<transB=1>(f, w, b)", w=(7, 192), b=(7,), **K),
    "matmul": form("m = MatMul(x, w) a = Add(m, b) y = Tanh(a)", ROWS, w=(12, 7), b=(7,)),
    "attention": form("t = Transpose<perm=[0,2,1]>(x) m = MatMul(x, t) y = Softmax(m)", ROWS),
    "max-pool": form("y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)"),
    "max-pool-ceil": form("y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)"),
    "average": form("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
    "average-counted": form("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)"),
    "average-uneven": form("y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)"),
    "average-ceil": form("y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, count_include_pad=1>(x)"),
    "average-wide": form("y = AveragePool<kernel_shape=[9,9], pads=[4,4,4,4]>(x)", "1,2,10,12"),
    "excitation": form(f"{CONV} g = GlobalAveragePool(c) h = HardSigmoid(g) y = Mul(c, h)", **K),
    "global-max": form("y = GlobalMaxPool(x)"),
    "batch-norm": form("r = Relu(x) y = BatchNormalization(r, g, b, b, g)", g=[1.0, 2, 3, 4], b=(4,)),
    "arithmetic": form(f"{CONV} s = Sub(p, c) r = Relu(s) d = Div(r, q) y = Add(d, x)", p=(4, 1, 1), q=3.0, **K),
    "division": form("s = Sigmoid(x) y = Div(x, s)"),
    "clip": form(f"{CONV} y = Clip(c, l, h)", l=-0.3, h=0.5, **K),
    "clip-alone": form("y = Clip(x, l, h)", l=0.2, h=0.5),
    "extremes": form("a = Max(x, l) s = Sigmoid(x) y = Min(a, s)", l=-0.5),
    "prelu": form(f"{CONV} y = PRelu(c, p)", p=(4, 1, 1), **K),
    **{
        op.lower(): form(f"y = {op}(x)")
        for op in ["Abs", "Elu", "Exp", "HardSwish", "LeakyRelu", "Neg", "Relu", "Sin", "LogSoftmax"]
    },
    "root": form("e = Exp(x) s = Sqrt(e) r = Reciprocal(s) y = Log(r)"),
    "layer-norm": form("y = LayerNormalization(x, g, b)", ROWS, g=(12,), b=(12,)),
    "where": form("g = Greater(x, z) y = Where(g, x, z)", z=0.0),
    "softmax-channels": form(f"{CONV} y = Softmax<axis=1>(c)", **K),
    **{op.lower(): form(f"{CONV} y = Reduce{op}<axes=[2], keepdims=0>(c)", **K) for op in ("Mean", "Max", "Min")},
    "sum": form(f"{CONV} y = ReduceSum(c, a)", a=ints(1), **K),
    "concat": form(f"{CONV} s = Sigmoid(x) y = Concat<axis=1>(c, s, p)", p=(1, 1, 8, 6), **K),
    "concat-many": form(f"y = Concat<axis=2>({', '.join(['x'] * 12)})"),
    "split": form(f"{CONV} a, b = Split<axis=1>(c, s) y = Mul(a, b)", s=ints(1, 3), **K),
    "slice": form(f"{CONV} y = Slice(c, b, e, a, s)", b=ints(1, 0), e=ints(3, 9), a=ints(1, 3), s=ints(1, 2), **K),
    "reverse": form("y = Slice(x, b, e, a, b)", b=ints(-1), e=ints(-99), a=ints(2)),
    "gather": form(f"{CONV} y = Gather<axis=1>(c, i)", i=ints(3, 0, -2), **K),
    "gather-one": form(f"{CONV} y = Gather<axis=2>(c, i)", i=np.int64(5), **K),
    "pad": form(f"{CONV} y = Pad(c, p, v)", p=ints(0, 1, 0, 2, 0, 0, 1, 0), v=0.25, **K),
    **{mode: form(f'y = Pad<mode="{mode}">(x, p)', p=ints(0, 0, 2, 1, 0, 0, 1, 0)) for mode in ("reflect", "edge")},
    "nearest": resize('coordinate_transformation_mode="asymmetric", nearest_mode="floor"'),
    "nearest-thrice": resize('mode="nearest"', 3.0),
    "nearest-odd": resize('nearest_mode="ceil"', 1.7),
    "linear": resize('mode="linear"'),
    "linear-corners": resize('mode="linear", coordinate_transformation_mode="align_corners"'),
    "pixel-shuffle": form('y = DepthToSpace<blocksize=2, mode="CRD">(x)', "1,8,3,5"),
    "depth": form("d = SpaceToDepth<blocksize=2>(x) r = Relu(d) y = DepthToSpace<blocksize=2>(r)"),
    "expand": form(
        "m = ReduceMax<axes=[2]>(x) e = Expand(m, s) y = Tile(e, t)", s=ints(1, 4, 3, 6), t=ints(1, 2, 1, 2)
    ),
    "shuffle": form(
        f"{CONV} a = Reshape(c, s) t = Transpose<perm=[0,2,1,3,4]>(a) b = Reshape(t, u) y = Conv<group=4>(b, w)",
        s=ints(1, 2, 2, 8, 6),
        u=ints(1, 4, 8, 6),
        w=(4, 1, 3, 3),
        **K,
    ),
    "head": form(
        f"{CONV} a = Reshape(c, s) t = Transpose<perm=[0,1,3,4,2]>(a) y = Sigmoid(t)", s=ints(1, 2, 2, 8, 6), **K
    ),
    "regroup": form(f"{CONV} y = Reshape(c, s)", s=ints(1, 3, 64), **K),
    "lstm": lstm("all"),
    "lstm-cell": lstm("cell", "reverse"),
    "lstm-both-ways": lstm("all", "bidirectional", 2),
}
LEAST_DB = {"float": 90, "w8a8": 22, "w8a16": 28}


def written(model, target, precision):
    """Returns the result, and the samples with what ONNX Runtime makes of them in float."""
    samples = draw(model, 6)
    result = bitwright.quantize(model, samples, target=target, precision=precision, effort="low", verify=False)
    result.save("out.tflite")
    return result, samples, outputs(model, samples), [each.shape for each in session(model).run(None, samples[0])]


def model_of(name):
    shape, body, constants = FORMS[name]
    return build(f"(float[{shape}] x) => (float[] y) {{ {body} }}", **constants)


@pytest.mark.parametrize("precision", LEAST_DB)
@pytest.mark.parametrize("name", FORMS)
@pytest.mark.thinned(5)
def test_each_runtime_computes_the_form_and_it_reads_back(name, precision):
    _, samples, [want], shapes = written(model_of(name), "tflite-micro", precision)
    for engine in ("reference", "litert", "micro"):
        assert decibels(want, file_outputs(samples, shapes, engine=engine)[0]) > LEAST_DB[precision], engine
    back = bitwright.load("out.tflite")
    [port] = back.inputs
    values = (np.random.default_rng(0).uniform(-1, 1, port.shape) * (1 if "float" in port.type else 100)).astype(
        port.type
    )
    [real], [translated] = (
        raw_outputs("out.tflite", [values]),
        session(back.to_proto(), optimize=False).run(None, {port.name: values}),
    )
    assert translated.shape == real.shape
    assert np.allclose(
        translated, real, atol={"int8": 3, "int16": 400}.get(real.dtype.name, 1e-4 if precision == "float" else 0.1)
    )


@pytest.mark.parametrize(
    "name", ["conv", "transposed", "flatten", "excitation", "softmax-channels", "sum", "slice", "concat", "prelu"]
)
def test_nothing_moves_or_pads_that_need_not(name):
    written(model_of(name), "ethos-u", "w8a8")
    assert not {"TRANSPOSE", "PAD", "RELU", "DEQUANTIZE"} & set(file_operators())


def test_a_hard_swish_keeps_16_bits():
    _, samples, [want], shapes = written(model_of("hardswish"), "ethos-u", "w8a16")
    assert (
        decibels(want, file_outputs(samples, shapes, engine="micro")[0]) > 70 and "DEQUANTIZE" not in file_operators()
    )


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["w8a8", "w8a16"])
@pytest.mark.parametrize("name", FORMS)
def test_check_names_what_vela_leaves_to_the_cpu(name, precision):
    result, *_ = written(model_of(name), "ethos-u", precision)
    assert ("CPU operators = 0 " in vela()) == (bitwright.check(result.model, target="ethos-u").violations == [])


def is_right_or_refused_by_name(model):
    """Returns true if it was written, and its ports show by their shapes where their channels are."""
    try:
        _, samples, want, shapes = written(model, "litert", "float")
    except bitwright.InputError as error:
        assert re.search(r"the \w+ '.*' cannot be written to a TFLite file: .*; export", str(error))
        return False
    if any(
        len(shape) == 4 and len(set(shape[1:])) == 1
        for shape in [*shapes, *(each.shape for each in samples[0].values())]
    ):
        return False
    for engine in ("reference", "litert"):
        for wanted, got in zip(want, file_outputs(samples, shapes, engine=engine), strict=True):
            assert np.allclose(got, wanted, rtol=1e-3, atol=1e-4 * max(np.abs(wanted).max(), 1), equal_nan=True), (
                onnx.printer.to_text(model.graph)
            )
    return True


def test_random_graphs():
    models = [RandomGraph(seed).model() for seed in range(3 * DRAWS)]
    for model in models:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 2
    assert sum(map(is_right_or_refused_by_name, models)) >= DRAWS / 2


def fixed_draws(op):
    for operator in drawn(op)[: 4 * DRAWS]:
        model = operator.model()
        results = accepted(model, draw(model, 1)[0]["x"])
        if results and all(each.size > 0 and np.abs(each).max() < 1e30 for each in results):
            yield model


@pytest.mark.parametrize("op", WRITTEN)
@pytest.mark.thinned(5)
def test_any_attributes_of_an_operator(op):
    assert sum(is_right_or_refused_by_name(model) for model in fixed_draws(op)) > 0


def list32(*numbers):
    return np.array(numbers, "i4")


def weights(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("f4")


X = (1, 6, 4, 3)
READ_ONLY = {
    "PACK": ([X, X], (1, 6, 2, 4, 3), schema.PackOptionsT(2, 2)),
    "UNPACK": ([X], [(1, 6, 4)] * 3, schema.UnpackOptionsT(3, -1)),
    "SPLIT": ([np.array(1, "i4"), X], [(1, 3, 4, 3)] * 2, schema.SplitOptionsT(2)),
    "SLICE": ([X, list32(0, 1, 0, 1), list32(1, 3, -1, 2)], (1, 3, 4, 2)),
    "STRIDED_SLICE": (
        [X, list32(0, 0, 0, -1), list32(0, 0, 3, 0), list32(1, 1, 2, 1)],
        (1, 6, 1, 2),
        schema.StridedSliceOptionsT(0, 0, 1, 2, 8),
    ),
    "SQUEEZE": ([X], (6, 4, 3), schema.SqueezeOptionsT([0])),
    "EXPAND_DIMS": ([X, list32(1)], (1, 1, 6, 4, 3)),
    "SQUARE": ([X], X),
    "SQUARED_DIFFERENCE": ([X, weights(3)], X),
    "ADD_N": ([X, X, X], X),
    "RELU6": ([X], X),
    "RELU_0_TO_1": ([X], X),
    "RELU_N1_TO_1": ([X], X),
    "GELU": ([X], X, schema.GeluOptionsT(True)),
    "SOFTMAX": ([X], X, schema.SoftmaxOptionsT(0.5)),
    "L2_NORMALIZATION": ([X], X, schema.L2NormOptionsT()),
    "TILE": ([X, list32(1, 2, 1, 2)], (1, 12, 4, 6)),
    "REDUCE_PROD": ([X, list32(-1)], (1, 6, 4), schema.ReducerOptionsT(False)),
    "EMBEDDING_LOOKUP": ([list32(2, 0), (4, 3)], (2, 3)),
    "BATCH_MATMUL": ([X, weights(1, 1, 5, 3)], (1, 6, 4, 5), schema.BatchMatMulOptionsT(False, True)),
    "SPACE_TO_BATCH_ND": ([X, list32(2, 3), list32([1, 1], [0, 2])], (6, 4, 2, 3)),
    "BATCH_TO_SPACE_ND": ([(6, 4, 2, 3), list32(2, 3), list32([1, 1], [0, 2])], X),
    "RESIZE_NEAREST_NEIGHBOR": ([X, list32(9, 7)], (1, 9, 7, 3), schema.ResizeNearestNeighborOptionsT(False, True)),
    "TRANSPOSE_CONV": (
        [list32(1, 12, 8, 2), weights(2, 3, 3, 3), X],
        (1, 12, 8, 2),
        schema.TransposeConvOptionsT(0, 2, 2),
    ),
}


@pytest.mark.parametrize("name", READ_ONLY)
def test_an_operator_of_googles_converter_reads_and_is_written_again(name):
    model = bitwright.load(store(one_operator(name, *READ_ONLY[name]), "in.tflite"))
    rng = np.random.default_rng(1)
    feeds = {port.name: rng.normal(0, 3, port.shape).astype("f4") for port in model.inputs}
    want = raw_outputs("in.tflite", feeds.values(), "litert")
    bitwright.optimize(model, target="litert").save("out.tflite")
    for got in (session(model.to_proto()).run(None, feeds), raw_outputs("out.tflite", feeds.values(), "litert")):
        assert [each.shape for each in got] == [each.shape for each in want] and min(map(decibels, want, got)) > 90
