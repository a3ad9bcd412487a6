"""Whole scripts, run with `onnxruntime.quantization` and again with `bitwright.ort` in its place."""

import importlib
import inspect
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import ROOT, build, draw, operators, perceptron, residual_net, run, session, sqnr

import bitwright
from bitwright import ort as ours

THEIRS, OURS = "onnxruntime.quantization", "bitwright.ort"


def find(package, path):
    module, _, name = path.rpartition(".")
    found = importlib.import_module(f"{package}.{module}".rstrip("."))
    if package == THEIRS and not hasattr(found, name):
        pytest.skip(f"this ONNX Runtime has no {name}")
    return getattr(found, name)


class Reader:
    def __init__(self, samples):
        self.left = iter(samples)

    def get_next(self):
        return next(self.left, None)


def detector():
    """Each layer has a neighbour that is folded into it. Boxes and scores meet in one output."""
    return build(
        """(float[1,3,16,16] image) => (float[1,12,64] found) {
            [scale] scaled = Div(image, two)
            [stem] a = Conv<pads=[1,1,1,1]>(scaled, w1)
            [norm] n = BatchNormalization(a, gain, shift, shift, gain)
            [gate] g = Sigmoid(n)  [silu] s = Mul(n, g)
            [pad] p = Pad(s, pads)
            [down] d = Conv<strides=[2,2]>(p, w2)  [act] r = Relu(d)
            [box] b = Conv(r, w3)  [stride] pixels = Mul(b, strides)
            [cls] c = Conv(r, w4)  [score] scores = Sigmoid(c)
            [join] j = Concat<axis=1>(pixels, scores)  [flat] found = Reshape(j, shape) }""",
        two=2.0,
        w1=(16, 3, 3, 3),
        gain=np.linspace(0.5, 2, 16),
        shift=(16,),
        pads=[0, 0, 1, 1, 0, 0, 1, 1],
        w2=(24, 16, 3, 3),
        w3=(4, 24, 1, 1),
        strides=np.array([640.0, 640, 1, 1]).reshape(4, 1, 1),
        w4=(8, 24, 1, 1),
        shape=[1, 12, 64],
    )


def encoder():
    return build(
        """(int64[batch,6] ids) => (float[batch,5] logits) {
            [embed] e = Gather(table, ids)
            [norm] n = LayerNormalization(e, gain, shift)
            [up] u = MatMul(n, w1)  [up_bias] v = Add(u, b1)  [act] r = Relu(v)
            [down] d = MatMul(r, w2)  [skip] s = Add(d, n)
            [pool] p = ReduceMean<axes=[1], keepdims=0>(s)
            [head] logits = Gemm<transB=1>(p, w3, b3) }""",
        table=(50, 32),
        gain=np.linspace(0.5, 2, 32),
        shift=(32,),
        w1=(32, 48),
        b1=(48,),
        w2=(48, 32),
        w3=(5, 32),
        b3=(5,),
    )


def quantized_weights(path):
    """The sizes of the weights that are stored in 8 bits. In these models no two are alike."""
    codes = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
    sizes = {np.prod(each.dims) for each in onnx.load(path).graph.initializer if each.data_type in codes}
    return {int(size) for size in sizes if size > 64}


def compare(script, model, samples):
    """Runs a script with both packages. Ours quantizes every weight that theirs does, about as well or better."""
    onnx.save(model, "model.onnx")
    script(THEIRS, "theirs.onnx")
    script(OURS, "out.onnx")
    onnx.checker.check_model("out.onnx", full_check=True)
    assert quantized_weights("out.onnx") >= quantized_weights("theirs.onnx") != set()
    assert sqnr(samples, optimize=False) > sqnr(samples, "theirs.onnx", optimize=False) - 6


def test_excluding_all_but_the_layers_as_ultralytics_does():
    samples = draw(detector(), 16)
    others = [node.name for node in detector().graph.node if node.op_type != "Conv"]

    def script(package, output):
        find(package, "quantize_static")("model.onnx", output, Reader(samples), nodes_to_exclude=others)

    compare(script, detector(), samples)
    assert len(quantized_weights("out.onnx")) == 4
    # The small channels must not share a scale with those that the excluded Mul enlarges.
    want, got = (
        np.concatenate([session(path, optimize=False).run(None, sample)[0] for sample in samples])
        for path in ("model.onnx", "out.onnx")
    )
    assert np.all(np.abs(want - got).max((0, 2)) < 0.15 * np.abs(want).max((0, 2)))


@pytest.mark.parametrize(("activations", "weights"), [("QUInt16", "QUInt8"), ("QUInt16", "QInt8"), ("QUInt8", "QInt8")])
def test_a_config_for_qnn_as_ultralytics_makes_it(activations, weights):
    samples = draw(detector(), 16)

    def script(package, output):
        types = find(package, "QuantType")
        find(package, "shape_inference.quant_pre_process")("model.onnx", "pre.onnx", skip_symbolic_shape=True)
        config = find(package, "execution_providers.qnn.get_qnn_qdq_config")(
            "pre.onnx", Reader(samples), activation_type=types[activations], weight_type=types[weights]
        )
        find(package, "quantize")("pre.onnx", output, config)

    compare(script, detector(), samples)
    if weights == "QInt8":
        run("check", "out.onnx", "--target", "qnn")


def test_a_qdq_config_can_be_changed_and_takes_a_function():
    samples = draw(residual_net(), 16)

    def script(package, output):
        config = find(package, "get_qdq_config")(
            "model.onnx",
            Reader(samples),
            calibrate_args={"moving_average": False},
            nodes_to_exclude=lambda model, node: node.op_type == "Gemm",
        )
        config.per_channel = True
        config.nodes_to_exclude.append("/stem/Conv")
        find(package, "quantize")("model.onnx", output, config)

    compare(script, residual_net(), samples)
    assert quantized_weights("out.onnx") == quantized_weights("theirs.onnx")


def test_a_dynamic_config():
    def script(package, output):
        config = find(package, "DynamicQuantConfig")(per_channel=True, nodes_to_exclude=["/fc2/MatMul"])
        find(package, "quantize")("model.onnx", output, config)

    compare(script, perceptron(), draw(perceptron(), 8))
    assert quantized_weights("out.onnx") == {32 * 64}


@pytest.mark.parametrize(
    ("kind", "method"), [("dynamic", None), ("QDQ", "MinMax"), ("QDQ", "Percentile"), ("QOperator", "Entropy")]
)
def test_the_quantizer_classes_as_optimum_drives_them(kind, method):
    ids = np.random.default_rng(0).integers(0, 50, (64, 1, 6))
    registry = {"dynamic": "IntegerOpsRegistry", "QDQ": "QDQRegistry", "QOperator": "QLinearOpsRegistry"}[kind]

    def ranges(package):
        unset = dict.fromkeys(["num_bins", "num_quantized_bins", "percentile", "moving_average", "averaging_constant"])
        options = {
            "MinMax": {"moving_average": False, "averaging_constant": 0.01},
            "Entropy": {"num_bins": 128, "num_quantized_bins": 128},
            "Percentile": {"num_bins": 2048, "percentile": 99.999},
        }[method]
        calibrator = find(package, "calibrate.create_calibrator")(
            model="model.onnx",
            op_types_to_calibrate=[],
            calibrate_method=find(package, "CalibrationMethod")[method],
            augmented_model_path="augmented.onnx",
            use_external_data_format=False,
            extra_options={"symmetric": False} | unset | options,
        )
        assert isinstance(calibrator, find(package, "CalibraterBase"))
        for part in (ids[:32], ids[32:]):
            calibrator.collect_data(Reader({"ids": row.tolist()} for row in part))
        return calibrator.compute_data()

    def script(package, output):
        types, modes = find(package, "QuantType"), find(package, "QuantizationMode")
        arguments = {
            "model": onnx.load("model.onnx"),
            "per_channel": True,
            "weight_qType": types.QInt8,
            "activation_qType": types.QUInt8,
            "tensors_range": method and ranges(package),
            "reduce_range": False,
            "nodes_to_quantize": [],
            "nodes_to_exclude": [],
            "op_types_to_quantize": [
                op for op in find(package, f"registry.{registry}") if package == OURS or op != "LayerNormalization"
            ],
            "extra_options": {
                "WeightSymmetric": True,
                "ActivationSymmetric": False,
                "EnableSubgraph": False,
                "ForceSymmetric": False,
                "AddQDQPairToWeight": False,
                "DedicatedQDQPair": False,
                "QDQOpTypePerChannelSupportToAxis": {"MatMul": 1},
            },
        }
        if kind == "QDQ":
            quantizer = find(package, "qdq_quantizer.QDQQuantizer")(**arguments)
        else:
            mode = modes.QLinearOps if method else modes.IntegerOps
            quantizer = find(package, "onnx_quantizer.ONNXQuantizer")(static=bool(method), mode=mode, **arguments)
        quantizer.quantize_model()
        quantizer.model.save_model_to_file(output, False)

    compare(script, encoder(), [{"ids": row} for row in ids[:16]])
    assert {"dynamic": "MatMulInteger", "QDQ": "QuantizeLinear", "QOperator": "QLinearMatMul"}[kind] in operators()


@pytest.mark.parametrize("name", ["IntegerOpsRegistry", "QLinearOpsRegistry", "QDQRegistry"])
def test_registries_list_what_the_runtimes_do(name):
    assert find(OURS, f"registry.{name}").keys() >= find(THEIRS, f"registry.{name}").keys()


@pytest.mark.parametrize(
    "path",
    [
        "quantize",
        "StaticQuantConfig",
        "DynamicQuantConfig",
        "QDQQuantizer",
        "onnx_quantizer.ONNXQuantizer",
        "get_qdq_config",
        "execution_providers.qnn.get_qnn_qdq_config",
        "execution_providers.qnn.qnn_preprocess_model",
    ],
)
def test_every_argument_of_the_runtimes_is_taken_with_its_default(path):
    def defaults(package):
        parameters = inspect.signature(find(package, path)).parameters.values()
        return {each.name: getattr(each.default, "name", each.default) for each in parameters}

    assert defaults(OURS).items() >= defaults(THEIRS).items()


def test_preprocessing_as_a_command_and_for_qnn(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"), prepend=":")
    onnx.save(residual_net(), "model.onnx")
    command = [sys.executable, "-m", "bitwright.ort.preprocess", "--output", "out.onnx", "--input"]
    for skip, norms in (("True", 1), ("False", 0)):
        subprocess.run([*command, "model.onnx", "--skip_optimization", skip], check=True)
        assert operators()["BatchNormalization"] == norms
    refused = subprocess.run([*command, "gone.onnx"], capture_output=True, text=True, check=False)
    assert (refused.returncode, "gone.onnx" in refused.stderr, "Traceback" in refused.stderr) == (1, True, False)

    prepare = find(OURS, "execution_providers.qnn.qnn_preprocess_model")
    assert prepare("model.onnx", "out.onnx", dynamic_input_shapes=[("image", "2,3,12,12")])
    assert bitwright.load("out.onnx").outputs[0].shape == [2, 10]
    assert sqnr(draw(residual_net(), 2)) > 100


def test_what_the_classes_do_not_honour_is_named():
    with pytest.raises(bitwright.InputError, match="collect_data"):
        ours.create_calibrator(perceptron()).compute_data()
    with pytest.raises(bitwright.UnsupportedError, match="'percentil'.*'percentile'"):
        ours.create_calibrator(perceptron(), extra_options={"percentil": 99})
    with pytest.raises(bitwright.InputError, match="tensors_range"):
        ours.QDQQuantizer(perceptron(), False, False, ours.QuantType.QInt8, ours.QuantType.QUInt8, {}, [], [], [])
    with pytest.raises(bitwright.InputError, match="quant_config"):
        ours.quantize(perceptron(), "out.onnx", {})
