"""`bitwright.ort` beside `onnxruntime.quantization`."""

import inspect
from pathlib import Path

import numpy as np
import onnx
import pytest
from bitwright.ort import CalibrationMethod, QuantFormat, QuantType
from onnxruntime import quantization as theirs
from support import build, draw, input_quantizer, kernels, operators, perceptron, residual_net, sqnr

import bitwright
from bitwright import ort as ours

UNSIGNED = {"activation_type": QuantType.QUInt8}


class Reader(ours.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = samples
        self.left = iter(samples)

    def get_next(self):
        return next(self.left, None)

    def __len__(self):
        return len(self.samples)

    def set_range(self, start_index, end_index):
        self.left = iter(self.samples[start_index:end_index])


def static(model=None, extra=None, **options):
    """From model.onnx to out.onnx, which must pass the checker. Returns the samples."""
    model = model or residual_net()
    onnx.save(model, "model.onnx")
    samples = draw(model, 16)
    ours.quantize_static("model.onnx", "out.onnx", Reader(samples), extra_options=extra, **options)
    onnx.checker.check_model("out.onnx", full_check=True)
    return samples


def graph_parts():
    graph = onnx.load("out.onnx").graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return graph, constants, {output: node for node in graph.node for output in node.output}


def operand(node_name, slot=1):
    """The inputs of the DQ before an input of a node, as arrays where they are constant; None without a DQ."""
    graph, constants, producers = graph_parts()
    producer = producers.get(next(node for node in graph.node if node.name == node_name).input[slot])
    if producer is None or producer.op_type != "DequantizeLinear":
        return None
    return [constants.get(name, name) for name in producer.input]


def quantized_layers():
    names = [node.name for node in graph_parts()[0].node if node.op_type in ("Conv", "Gemm", "MatMul")]
    return [name for name in names if operand(name)]


@pytest.mark.parametrize("name", ["quantize_static", "quantize_dynamic", "quant_pre_process"])
def test_signatures_are_the_runtimes(name):
    def positional(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [
            (each.name, getattr(each.default, "name", each.default))
            for each in parameters
            if each.kind == each.POSITIONAL_OR_KEYWORD
        ]

    assert positional(ours)[: len(positional(theirs))] == positional(theirs)


@pytest.mark.parametrize("name", ["QuantType", "QuantFormat", "QuantizationMode", "CalibrationMethod"])
def test_enumerations_are_the_runtimes(name):
    assert {(each.name, each.value) for each in getattr(ours, name)} >= {
        (each.name, each.value) for each in getattr(theirs, name)
    }


@pytest.mark.parametrize("quant_format", ["QDQ", "QOperator"])
@pytest.mark.parametrize(("activations", "weights"), [("QInt8", "QInt8"), ("QUInt8", "QInt8"), ("QUInt8", "QUInt8")])
@pytest.mark.parametrize("reduce_range", [False, True])
def test_one_script_gives_no_worse_a_model_with_the_runtimes_own_enumerations(
    quant_format, activations, weights, reduce_range
):
    options = {
        "quant_format": theirs.QuantFormat[quant_format],
        "activation_type": theirs.QuantType[activations],
        "weight_type": theirs.QuantType[weights],
        "reduce_range": reduce_range,
    }
    samples = static(**options)
    theirs.quant_pre_process("model.onnx", "prepared.onnx", skip_symbolic_shape=True)
    theirs.quantize_static("prepared.onnx", "theirs.onnx", Reader(samples), **options)
    assert sqnr(samples) >= sqnr(samples, "theirs.onnx")
    _, constants, _ = graph_parts()
    codes = constants["w2_q"].astype(int)
    assert constants["w2_q"].dtype == weights[1:].lower()
    assert (np.ptp(codes) <= 128) == reduce_range
    assert input_quantizer("image")[1] in ((-1, 0) if activations == "QInt8" else (127, 128))
    assert operators()["QLinearConv" if quant_format == "QOperator" else "Conv"] == 3


@pytest.mark.parametrize("weight_type", [QuantType.QInt8, QuantType.QUInt8])
@pytest.mark.parametrize(("per_channel", "scales"), [(False, 1), (True, 32)])
def test_per_channel_weights_run_as_integers(weight_type, per_channel, scales):
    samples = static(per_channel=per_channel, weight_type=weight_type, **UNSIGNED)
    assert operand("/body/conv1/Conv")[1].size == scales
    assert kernels()["QLinearConv"] == 3
    assert sqnr(samples) > 30


@pytest.mark.parametrize("activation_type", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize("opset", [11, 19])
def test_integer_operators_compute_what_q_and_dq_do(activation_type, opset):
    model = build(
        """(float[n,4,8,8] x) => (float[n,5] y, float[n,4,6] z) {
            c = Conv(x, w, b)  l = LeakyRelu(c)  s = Sigmoid(c)  m = Mul(l, s)  a = Add(m, b0)
            left, right = Split<axis=1 %s>(a)  joined = Concat<axis=1>(right, left, s)
            d = DepthToSpace<blocksize=2>(joined)  p = AveragePool<kernel_shape=[2,2], strides=[2,2]>(d)
            q = MaxPool<kernel_shape=[2,2], strides=[2,2]>(p)  t = Transpose<perm=[0,1,3,2]>(q)
            g = GlobalAveragePool(t)  f = Flatten(g)  h = Gemm(f, w2, b2)  y = Gemm(h, w3)
            r = Reshape(t, shape)  z = MatMul(r, w4) }"""
        % (", num_outputs=2" if opset > 17 else ""),
        opset,
        w=(8, 4, 1, 1),
        b=(8,),
        b0=(8, 1, 1),
        w2=(4, 7),
        b2=(7,),
        w3=(7, 5),
        w4=(16, 6),
        shape=[0, 4, 16],
    )
    static(model, activation_type=activation_type, per_channel=True)
    Path("out.onnx").rename("qdq.onnx")
    samples = static(model, activation_type=activation_type, per_channel=True, quant_format=QuantFormat.QOperator)
    fused = "Conv LeakyRelu Sigmoid Mul Add AveragePool GlobalAveragePool MatMul"
    assert {"QGemm", *(f"QLinear{op}" for op in fused.split())} <= operators().keys()
    assert operators()["QuantizeLinear"] == (1 if activation_type == QuantType.QUInt8 else 2)
    assert sqnr(samples, reference="qdq.onnx") > 35


@pytest.mark.parametrize("activation_type", [QuantType.QUInt16, QuantType.QInt16])
def test_sixteen_bit_activations_are_finer(activation_type):
    samples = static(per_channel=True)
    coarse = sqnr(samples)
    static(per_channel=True, activation_type=activation_type)
    assert operand("/stem/Conv", 0)[2].dtype == activation_type.name[1:].lower()
    assert sqnr(samples) > coarse + 2


CONVS = ["/stem/Conv", "/body/conv1/Conv", "/body/conv2/Conv"]


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"op_types_to_quantize": []}, [*CONVS, "/head/Gemm"]),
        ({"op_types_to_quantize": ["Conv", "LSTM"]}, CONVS),
        ({"nodes_to_quantize": [CONVS[1], "/head/Gemm"]}, [CONVS[1], "/head/Gemm"]),
        ({"nodes_to_exclude": [CONVS[1]]}, [CONVS[0], CONVS[2], "/head/Gemm"]),
        (
            {
                "op_types_to_quantize": ["Conv"],
                "nodes_to_quantize": [*CONVS[1:], "/head/Gemm"],
                "nodes_to_exclude": [CONVS[2]],
            },
            [CONVS[1]],
        ),
    ],
)
def test_a_node_must_pass_every_list(lists, expected):
    samples = static(**lists, **UNSIGNED)
    assert quantized_layers() == expected
    assert kernels()["QLinearConv"] + kernels()["QGemm"] == len(expected)
    assert sqnr(samples) > 25


def test_a_name_means_one_node_and_a_stranger_is_reported(caplog):
    model = build(
        '(float[n,8] x) => (float[n,8] y) { [fc] h = MatMul(x, w) ["fc.next"] y = MatMul(h, v) }', w=(8, 8), v=(8, 8)
    )
    static(model, nodes_to_exclude=["fc", "gone"])
    assert quantized_layers() == ["fc.next"]
    assert "nodes_to_exclude has names that no node has: 'gone'" in caplog.text
    static(model, nodes_to_quantize=["fc"])
    assert quantized_layers() == ["fc"]


def test_a_listed_operator_without_weights_is_quantized_wherever_it_is():
    static(op_types_to_quantize=["Add"], **UNSIGNED)
    assert (kernels()["QLinearAdd"], quantized_layers()) == (1, [])


def test_options_that_shape_the_graph():
    static(
        extra={"ActivationSymmetric": True, "AddQDQPairToWeight": True, "DedicatedQDQPair": True, "QuantizeBias": False}
    )
    graph, constants, _ = graph_parts()
    reads = [name for node in graph.node for name in node.input]
    converters = [node for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert all(reads.count(node.output[0]) == 1 and not constants[node.input[2]].any() for node in converters)
    assert {array.dtype.name for array in constants.values() if array.size > 1} == {"float32"}
    assert sqnr(draw(residual_net(), 16)) > 25

    static(extra={"QDQKeepRemovableActivations": True, "UseQDQContribOps": True})
    assert operators()["Relu"] == 2
    assert {node.domain for node in graph_parts()[0].node if node.op_type == "QuantizeLinear"} == {"com.microsoft"}


def test_an_operators_output_can_stay_float_and_moving_ones_can_be_forced():
    model = build(
        "(float[n,2,4,4] x) => (float[n,2,4,4] y) { [flip] t = Transpose<perm=[0,1,3,2]>(x) y = Conv(t, w) }",
        w=(2, 2, 1, 1),
    )
    static(model)
    assert (graph_parts()[2]["y"].op_type, operand("flip", 0)) == ("DequantizeLinear", None)
    static(model, {"OpTypesToExcludeOutputQuantization": ["Conv"], "ForceQuantizeNoInputCheck": True})
    assert graph_parts()[2]["y"].op_type == "Conv"
    assert operand("flip", 0)


@pytest.mark.parametrize(("enabled", "count"), [(True, 1), (False, 0)])
def test_sub_graphs_can_be_left_alone(enabled, count):
    body = "b (int64 i, bool go, float[2,8] a) => (bool on, float[2,8] m) { on = Identity(go) m = MatMul(a, w) }"
    model = build(f"(float[2,8] x) => (float[2,8] y) {{ y = Loop(two, , x) <body = {body}> }}", two=2, w=(8, 8))
    static(model, {"EnableSubgraph": enabled})
    assert operators()["QuantizeLinear"] == count


def test_options_that_shape_ranges():
    def scale(extra=None, **options):
        static(perceptron(), extra, **UNSIGNED, **options)
        return input_quantizer("x")[0]

    assert (
        scale()
        == pytest.approx(2 / 255, rel=0.01)
        == scale({"CalibStridedMinMax": 5, "CalibMaxIntermediateOutputs": 2})
    )
    assert scale({"MinimumRealRange": 51}) == pytest.approx(0.2)
    assert scale({"CalibPercentile": 75}, calibrate_method=CalibrationMethod.Percentile) == pytest.approx(
        1 / 255, rel=0.1
    )
    first = draw(perceptron(), 1)[0]["x"]
    assert scale({"CalibMovingAverage": True}) == pytest.approx(np.ptp(first) / 255, rel=0.01) != scale()


def test_asymmetric_signed_weights_keep_their_pairs_bounded():
    weights = np.random.default_rng(0).uniform(-1, 1.2, (32, 16))
    samples = static(
        build("(float[n,32] x) => (float[n,16] y) { [fc] y = MatMul(x, w) }", w=weights), {"WeightSymmetric": False}
    )
    codes, _, zero_point = operand("fc")
    assert zero_point < 0
    assert np.abs(codes[::2].astype(int) + codes[1::2]).max() <= 128
    assert sqnr(samples) > 35


def test_tensor_overrides_reach_activations_and_weights():
    scales = np.linspace(0.004, 0.006, 32, dtype="f4")
    overrides = {
        "image": [{"scale": np.array(0.01, "f4"), "zero_point": np.array(100, "u1")}],
        "b": [{"rmin": np.float32(0), "rmax": 5.1}],
        "joined": [{"symmetric": True, "quant_type": theirs.QuantType.QUInt16}],
        "logits": [{"scale": 0.25, "zero_point": 128}],
        "w2": [{"axis": 0, "scale": scale, "zero_point": 0} for scale in scales],
        "w3": [{"quant_type": QuantType.QUInt8, "symmetric": True, "axis": 0}],
        "w4": [{"rmin": -1.27, "rmax": 1.27}],
    }
    samples = static(extra={"TensorQuantOverrides": overrides}, **UNSIGNED)
    assert input_quantizer("image") == (np.float32(0.01), 100)
    assert operand(CONVS[2], 0)[1:] == [pytest.approx(0.02), 0]
    assert operand("/pool/MaxPool", 0)[2] == 32768
    assert input_quantizer("logits_exact") == (0.25, 128)
    assert np.array_equal(operand(CONVS[1])[1], scales)
    assert operand(CONVS[2])[2].tolist() == [128] * 32
    assert operand("/head/Gemm")[1] == pytest.approx(0.01)
    assert sqnr(samples) > 20


def override(name, *fields):
    return {"extra": {"TensorQuantOverrides": {name: list(fields)}}}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"extra": {"SmoothQuant": True}}, "SmoothQuant"),
        ({"extra": {"ActivationSymetric": True}}, "'ActivationSymetric'.*did you mean 'ActivationSymmetric'"),
        ({"extra": {"CalibMovingAverageConstant": 0.1}}, "CalibMovingAverageConstant"),
        ({"extra": {"QDQOpTypePerChannelSupportToAxis": {"MatMul": 0}}}, "QDQOpTypePerChannelSupportToAxis"),
        ({"extra": {"DedicatedQDQPair": True}, "quant_format": QuantFormat.QOperator}, "DedicatedQDQPair"),
        ({"weight_type": theirs.QuantType.QInt4}, "weight_type=QInt4"),
        ({"weight_type": QuantType.QUInt8}, "activation_type=QInt8 with weight_type=QUInt8"),
        ({"activation_type": QuantType.QFLOAT8E4M3FN}, "activation_type=QFLOAT8E4M3FN"),
        ({"activation_type": QuantType.QInt16, "quant_format": QuantFormat.QOperator}, "activation_type=QInt16"),
        ({"activation_type": "QInt8"}, "activation_type is of type str"),
        ({"calibrate_method": CalibrationMethod.Distribution}, "calibrate_method=Distribution"),
        ({"nodes_to_exclude": "/stem/Conv"}, "nodes_to_exclude is of type str"),
        (override("r", {"convert": {}}), "'convert'"),
        (override("b2", {"symmetric": True}), "TensorQuantOverrides.* 'b2'"),
        (override("imag", {"rmax": 1}), "no tensor 'imag'; the nearest are 'image'"),
        (override("image", {"scale": 1, "zero_point": 200}), "'image': zero_point is 200; give a code of int8"),
        (override("image", {"scale": 1, "rmax": 2}), "image: a scale leaves nothing"),
        (override("w2", {"axis": 1}), "'w2': the axis is 1"),
        (override("w2", {"axis": 0, "scale": 1}, {"scale": 2}), "one for each of the 32 channels"),
        (override("w2", {"axis": 0, "rmax": 1}, {"rmax": 2}), "only the scale may differ"),
    ],
)
def test_what_is_not_honoured_is_named_and_nothing_is_written(options, named):
    with pytest.raises(bitwright.InputError, match=named):
        static(**options)
    assert not Path("out.onnx").exists()


def test_the_cache_stands_in_for_the_reader():
    static(calibration_cache_path="ranges.json", calibration_providers=["CPUExecutionProvider"])
    ours.quantize_static(residual_net(), Path("again.onnx"), calibration_cache_path="ranges.json")
    assert Path("again.onnx").read_bytes() == Path("out.onnx").read_bytes()


def test_external_data_goes_in_and_out():
    samples = static(use_external_data_format=True)
    assert Path("out.onnx").stat().st_size < Path("out.onnx.data").stat().st_size / 4
    ours.quant_pre_process("model.onnx", "prepared.onnx", save_as_external_data=True, external_data_location="weights")
    assert Path("weights").stat().st_size > 80_000
    ours.quantize_static("prepared.onnx", "again.onnx", Reader(samples))
    assert sqnr(samples, "again.onnx") == sqnr(samples) > 25


@pytest.mark.parametrize(("skip", "norms"), [(False, 0), (True, 1)])
def test_pre_processing_keeps_results_and_declares_shapes(skip, norms):
    onnx.save(residual_net(), "model.onnx")
    ours.quant_pre_process("model.onnx", "out.onnx", skip_optimization=skip)
    onnx.checker.check_model("out.onnx", full_check=True)
    assert operators()["BatchNormalization"] == norms
    assert sqnr(draw(residual_net(), 2)) > 100
    declared = {value.name: value.type.tensor_type.shape for value in graph_parts()[0].value_info}
    assert [dim.dim_param or dim.dim_value for dim in declared["p"].dim] == ["batch", 32, 3, 3]


@pytest.mark.parametrize("weight_type", [QuantType.QInt8, QuantType.QUInt8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_products_run_as_integers_and_other_weights_are_stored(weight_type, per_channel):
    onnx.save(residual_net(), "model.onnx")
    ours.quantize_dynamic("model.onnx", "out.onnx", per_channel=per_channel, weight_type=weight_type)
    onnx.checker.check_model("out.onnx", full_check=True)
    assert {array.dtype.name for array in graph_parts()[1].values() if array.size > 500} == {
        weight_type.name[1:].lower()
    }
    assert kernels()["DynamicQuantizeMatMul"] == 1
    assert sqnr(draw(residual_net(), 8)) > 30


def test_dynamic_lists_and_options():
    ours.quantize_dynamic(
        perceptron(), "out.onnx", ["MatMul"], nodes_to_exclude=["/fc2/MatMul"], extra_options={"MatMulConstBOnly": True}
    )
    assert (operators()["MatMulInteger"], operators()["MatMul"]) == (1, 1)
    with pytest.raises(bitwright.UnsupportedError, match="'MatMulConstBOnly'.=False"):
        ours.quantize_dynamic(perceptron(), "out.onnx", extra_options={"MatMulConstBOnly": False})
