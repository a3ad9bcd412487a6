"""The built-in targets, their checker, simulation, and the forms in which a result can be written."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import (
    ROOT,
    build,
    draw,
    input_quantizer,
    kernels,
    lay_out,
    operators,
    outputs,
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

# Those with integer ports are tested on their own runtime, in test_tflite.py.
TARGETS = sorted(path.stem for path in (ROOT / "targets").iterdir() if "make-ports-integer" not in path.read_text())
ACCELERATORS = ["tensorrt", "qnn", "embedded-scaled", "embedded-pow2"]


@pytest.fixture
def samples():
    return draw(lay_out(residual_net()), 24)


class Written:
    """A Q/DQ model, read with ONNX alone."""

    def __init__(self, path="out.onnx"):
        self.graph = onnx.load(path).graph
        self.constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in self.graph.initializer}
        self.producers = {output: node for node in self.graph.node for output in node.output}

    def nodes(self, op):
        return [node for node in self.graph.node if node.op_type == op]

    def parameters(self, op="QuantizeLinear"):
        return [
            (self.constants[node.input[1]], self.constants[node.input[2]])
            for node in self.nodes(op)
            if len(node.input) > 2
        ]

    def sources(self, node):
        return [self.producers[name].op_type if name in self.producers else None for name in node.input]


@pytest.mark.parametrize("target", TARGETS)
def test_one_statistics_file_serves_every_target(samples, target):
    run("calibrate", "model.onnx", "--data", "samples", "-o", "stats")
    report = quantize("--target", target, "--stats", "stats", "--eval-data", "samples", data=None)
    assert {layer["precision"] for layer in report["layers"]} == {"w8a8"}
    assert set(operators()) & {"QLinearConv", "ConvInteger"} == set()
    assert sqnr(samples, optimize=False) > 25
    assert report["verdict"]["sqnr_db"] == pytest.approx(sqnr(samples, optimize=False), abs=0.5)
    assert report["violations"] == []
    assert report_of("check", "out.onnx", "--target", target)["passed"]


@pytest.mark.parametrize("target", ACCELERATORS)
def test_hardware_that_is_not_here_is_simulated_and_not_timed(samples, target):
    report = quantize("--target", target, precision=None)
    assert report["precision"] == "w8a8"
    assert (report["verdict"]["simulated"], report["verdict"]["speedup"]) == (True, None)
    assert {layer["runs_as_integer"] for layer in report["layers"]} == {None}
    assert (
        "Simulated verdict"
        in run("quantize", "model.onnx", "--data", "samples", "--target", target, "-o", "out.onnx").stdout
    )
    assert not quantize()["verdict"]["simulated"]


@pytest.mark.parametrize(
    "options",
    [("--precision", "w8a8"), ("--precision", "w8-dynamic"), ("--precision", "w8a8", "--format", "qoperator")],
)
def test_simulation_does_not_saturate(options):
    model = build("(float[batch,64] x) => (float[batch,8] y) { y = MatMul(x, w) }", w=np.ones((64, 8)))
    lay_out(model, [{"x": np.random.default_rng(seed).uniform(0.9, 1, (2, 64)).astype("f4")} for seed in range(8)])
    Path("full.yaml").write_text(
        (ROOT / "targets" / "ort-cpu-vnni.yaml").read_text().replace("x86-vnni", "accelerator")
    )
    assert quantize("--target", "full.yaml", *options, precision=None)["verdict"]["sqnr_db"] > 40


def test_tensorrt_quantizes_inputs_and_the_skip_connection(samples):
    quantize("--target", "tensorrt")
    written = Written()
    assert all(zero.dtype == np.int8 and not zero.any() for _, zero in written.parameters("DequantizeLinear"))
    assert written.sources(written.nodes("Add")[0]) == ["Conv", "DequantizeLinear"]
    assert written.sources(written.nodes("Conv")[0]) == ["DequantizeLinear", "DequantizeLinear", None]
    assert written.sources(written.nodes("Relu")[0]) == ["Conv"]


def test_qnn_fixes_the_ranges_of_sigmoid_and_tanh_at_16_bits():
    graph = "(float[2,8] x) => (float[2,8] y) { m = MatMul(x, w)  s = Sigmoid(m)  y = Tanh(s) }"
    samples = draw(lay_out(build(graph, w=(8, 8))), 24)
    quantize("--target", "qnn", precision="w8a16")
    written = Written()
    assert [(scale.item(), zero.item()) for scale, zero in written.parameters()[2:]] == [(2**-16, 0), (2**-15, 32768)]
    assert {node.domain for node in written.nodes("QuantizeLinear")} == {"com.microsoft"}
    assert all(scale.size == 1 for scale, _ in written.parameters("DequantizeLinear"))
    assert sqnr(samples) > 45


def test_sixteen_bits_for_some_layers_convert_at_the_boundary(samples):
    report = quantize("--target", "qnn", config="names: {body: w8a16}")
    assert [layer["precision"] for layer in report["layers"] if layer["op"] == "Conv"] == ["w8a8", "w8a16", "w8a16"]
    assert report["violations"] == []
    written = Written()
    assert sum(written.sources(node)[0] == "DequantizeLinear" for node in written.nodes("QuantizeLinear")) == 2
    assert sqnr(samples, optimize=False) > 30


@pytest.mark.parametrize("target", ["embedded-scaled", "embedded-pow2"])
def test_the_saved_plan_has_each_layers_multipliers_and_shifts(target):
    lay_out(perceptron())
    quantize("--target", target, "--save-plan", "plan.json")
    written = Written()
    plan = json.loads(Path("plan.json").read_text())
    (x, _), (hidden, _), (y, _) = written.parameters()
    weights = [written.constants[written.producers[node.input[1]].input[1]] for node in written.nodes("MatMul")]
    layers = [kernel for kernel in plan["kernels"] if kernel["is_layer"]]
    for layer, factor in zip(layers, [x * weights[0] / hidden, hidden * weights[1] / y], strict=True):
        assert max(layer["multipliers"]) <= (255 if target == "embedded-scaled" else 1)
        assert np.ldexp(layer["multipliers"], np.negative(layer["shifts"])) == pytest.approx(factor, rel=2**-8)
    assert [fusion["nodes"] for fusion in plan["fusions"]] == [["h", "r"]]
    assert written.sources(written.nodes("Relu")[0]) == ["MatMul"]
    run("lower", "model.onnx", "--plan", "plan.json", "-o", "again.onnx")
    assert Path("again.onnx").read_bytes() == Path("out.onnx").read_bytes()


def test_symbolic_dimensions_stay_until_they_are_fixed(samples):
    assert "--fix-shape, as in batch=1" in quantize("--target", "qnn")["warnings"][0]
    assert bitwright.load("out.onnx").inputs[0].shape[0] == "batch"
    assert quantize("--target", "qnn", "--fix-shape", "batch=1")["warnings"] == []
    assert bitwright.load("out.onnx").inputs[0].shape[0] == 1


@pytest.mark.parametrize(
    ("made_for", "options", "target", "node", "rule"),
    [
        ("ort-cpu-vnni", (), "ort-cpu", "/stem/Conv", "can saturate"),
        ("ort-cpu", (), "tensorrt", "/stem/Conv", "is uint8, not int8"),
        ("ort-cpu", (), "tensorrt", "/stem/Conv", "bias is quantized"),
        ("ort-cpu", (), "tensorrt", "/body/Add", "cannot join the layer"),
        ("ort-cpu-arm", (), "tensorrt", "/head/Gemm", "must be symmetric"),
        ("ort-cpu-arm", (), "embedded-scaled", "/body/conv1/Conv", "must be symmetric"),
        ("ort-cpu", ("--format", "qoperator"), "qnn", "/stem/Conv", "does not run this operator"),
        ("ort-cpu", (), "qnn", "/head/Gemm", "scale per channel"),
        ("tensorrt", (), "ort-cpu", "/body/conv2/Conv", "output is not quantized"),
        ("tensorrt", (), "embedded-scaled", "/pool/MaxPool", "computes in float"),
        ("embedded-scaled", (), "embedded-pow2", "/stem/Conv", "no power of two"),
    ],
)
def test_the_checker_names_the_node_and_the_rule(samples, made_for, options, target, node, rule):
    quantize("--target", made_for, "--no-verify", *options)
    assert re.search(f"{node} .*{rule}", run("check", "out.onnx", "--target", target, status=3).stdout)


def test_qnn_gives_a_softmax_codes_that_count_from_zero():
    graph = """(float[1,8,4,4] x) => (float[1,16,4,4] y) {
        a = Conv(x, w)  [scores] s = Softmax(a)  y = Concat<axis=1>(a, s) }"""
    lay_out(build(graph, w=(8, 8, 1, 1)))
    assert quantize("--target", "qnn")["violations"] == []
    assert input_quantizer(Written().nodes("Softmax")[0].output[0])[1] == 0

    Path("lax.yaml").write_text((ROOT / "targets/qnn.yaml").read_text().replace(", output_min: 0", ""))
    quantize("--target", "lax.yaml")
    assert re.search("scores .*must start at 0", run("check", "out.onnx", "--target", "qnn", status=3).stdout)


def test_qnn_reads_each_constant_with_one_scale():
    graph = """(float[1,8,4,4] x) => (float[1,8,4,4] y) {
        a = Conv(x, w)  m = Mul(a, half)  t = Tanh(m)  [triple] y = Mul(t, three) }"""
    lay_out(build(graph, w=(8, 8, 1, 1), half=0.5, three=3.0))
    assert quantize("--target", "qnn", "--disable", "fold-output-scale")["violations"] == []
    written = Written()
    first, second = (written.producers[node.input[1]] for node in written.nodes("Mul"))
    assert first.input[0] != second.input[0]
    assert written.constants[first.input[0]] == written.constants[second.input[0]]

    second.input[0] = first.input[0]
    onnx.save(
        onnx.helper.make_model(written.graph, ir_version=8, opset_imports=onnx.load("out.onnx").opset_import),
        "out.onnx",
    )
    assert re.search("triple .*second scale", run("check", "out.onnx", "--target", "qnn", status=3).stdout)


def test_the_checker_finds_a_bias_at_the_wrong_scale(samples):
    quantize()
    model, written = onnx.load("out.onnx"), Written()
    name = written.producers[written.nodes("Conv")[1].input[2]].input[1]
    next(tensor for tensor in model.graph.initializer if tensor.name == name).CopyFrom(
        onnx.numpy_helper.from_array(2 * written.constants[name], name)
    )
    assert [violation.name for violation in bitwright.check(model).violations] == ["/body/conv1/Conv"]


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("hardwear: cpu", "line 3, hardwear.*'hardware'"),
        ("activations: {type: int4}", "line 3, activations.type.*int8"),
        ("wide_activations: {type: int8}", "line 3, wide_activations.*int16"),
        ("activations: {scaling: power-of-two}", "line 3, activations.*symmetric"),
        ("operators: {Cnov: {precisions: [w8a8]}}", "line 3, operators.Cnov.*'Conv'"),
        ("rewrites: {enable: [fold-pads]}", r"line 3, rewrites.enable\[0\].*'fold-pad'"),
        ("rewrites: {enable: [absorb-transposes, make-transposes-explicit]}", "line 3, rewrites.enable.*undo each"),
        ("rewrites:\n  before: {crop-kernels: [fold-pad]}", "line 4, rewrites.before.crop-kernels.*cycle"),
        ("rewrites:\n  after: {fold-pad: [fuse-gelu], fuse-gelu: [fold-pad]}", "line 4, rewrites.after.*cycle"),
    ],
)
def test_a_bad_target_is_refused_with_its_place(samples, addition, message):
    Path("mine.yaml").write_text(f"name: mine\nprecisions: [w8a8]\n{addition}\n")
    for command in (
        "quantize model.onnx --data samples -o out.onnx",
        "optimize model.onnx -o out.onnx",
        "inspect model.onnx",
    ):
        refuses(f"{command} --target mine.yaml", f"'mine.yaml': {message}")


def aimet_config(**changes):
    config = {
        "defaults": {
            "ops": {"is_output_quantized": "True"},
            "params": {"is_quantized": "True", "is_symmetric": "True"},
        },
        "params": {"bias": {"is_quantized": "False"}},
        "op_type": {"Conv": {"per_channel_quantization": "True"}},
        "supergroups": [{"op_list": ["Conv", "Relu"]}],
        "model_input": {"is_input_quantized": "True"},
        "model_output": {},
    }
    Path("aimet.json").write_text(
        json.dumps({key: value for key, value in (config | changes).items() if value is not None}, indent=1)
    )
    return "aimet.json"


def test_aimets_config_is_a_target(samples):
    assert quantize("--target", aimet_config())["violations"] == []
    written = Written()
    assert [written.sources(node) for node in written.nodes("Relu")] == [["Conv"]] * 2
    assert written.sources(written.nodes("Conv")[0]) == ["DequantizeLinear", "DequantizeLinear", None]
    assert [
        written.constants[written.producers[written.nodes(op)[0].input[1]].input[1]].size for op in ("Conv", "Gemm")
    ] == [32, 1]
    assert sqnr(samples, optimize=False) > 30

    constrained = {"Relu": {"encoding_constraints": {"min": 0, "max": 25.5}}}
    quantize("--target", aimet_config(supergroups=[], model_input={}, op_type=constrained))
    written = Written()
    assert written.sources(written.nodes("Conv")[0])[0] is None
    assert [written.sources(node) for node in written.nodes("Relu")] == [["DequantizeLinear"]] * 2
    assert written.parameters()[0][0] == pytest.approx(0.1)


def test_a_constraint_without_a_max_leaves_that_end_to_calibration(samples):
    def relu_range(**constraint):
        limits = {"Relu": {"encoding_constraints": constraint}} if constraint else {}
        quantize("--effort", "low", "--target", aimet_config(supergroups=[], model_input={}, op_type=limits))
        scale, zero_point = Written().parameters()[0]
        return -int(zero_point) * scale, (255 - int(zero_point)) * scale

    _, measured = relu_range()
    demanding = aimet_config(supergroups=[], model_input={}, op_type={"Relu": {"encoding_constraints": {"min": -3}}})
    assert "must reach down to -3" in run("check", "out.onnx", "--target", demanding, status=3).stdout
    assert relu_range(min=0) == pytest.approx((0, measured))
    assert relu_range(min=-3) == pytest.approx((-3, measured), abs=float(measured) / 100)


def test_an_average_pool_has_one_quantizer_as_in_aimet():
    graph = """(float[n, 2, 4, 4] x) => (float[n, 2, 1, 1] y) {
        c = Conv(x, w)
        p = AveragePool<kernel_shape = [4, 4]>(c)
        y = Conv(p, w)
    }"""
    samples = draw(lay_out(build(graph, w=(2, 2, 1, 1))), 8)
    quantize("--target", aimet_config())
    assert input_quantizer("p_exact") == input_quantizer("c_exact")
    assert sqnr(samples, optimize=False) > 20


def kernel_of(activation, kind="int"):
    return {"supported_kernels": [{"activation": {"bitwidth": activation, "dtype": kind}}]}


def test_aimets_kernels_decide_the_precisions(samples):
    report = quantize("--target", aimet_config(op_type={"Gemm": kernel_of(16)}), precision="w8a8")
    assert [layer["precision"] for layer in report["layers"]] == ["w8a8"] * 3 + ["float"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_output": None}, "'model_output' is missing"),
        ({"model_input": {"is_input_quantized": True}}, 'model_input.is_input_quantized.*"True"'),
        ({"op_type": {"Add": {"is_input_quantized": "False"}}}, 'op_type.Add.is_input_quantized.*only be "True"'),
        ({"defaults": {"ops": {"is_output_quantized": "False"}, "params": {}}}, "defaults.ops.is_output_quantized"),
        ({"defaults": {"ops": {"is_input_quantized": "True"}, "params": {}}}, "no such field"),
        ({"supergroups": [{"op_list": ["Conv"]}]}, r"supergroups\[0\].*two types"),
        ({"op_type": {"Add": kernel_of(8, "float")}}, "float of 16 or 32"),
        ({"op_type": {"Add": {"supported_kernels": []}}}, "one kernel or more"),
    ],
)
def test_a_bad_aimet_config_is_refused(samples, changes, message):
    refuses(f"inspect model.onnx --target {aimet_config(**changes)}", r"'aimet.json': line \d+", message)


@pytest.mark.parametrize("precision", ["w8a8", "w8a16"])
def test_fake_quantization_runs_anywhere_and_expands_to_pairs(samples, precision):
    quantize("--no-verify", precision=precision)
    expected = outputs("out.onnx", samples, optimize=False)
    quantize("--no-verify", "--format", "fake-quant", precision=precision)
    assert operators()["QuantizeLinear"] == 0
    assert operators()["FakeQuantize"] >= 4
    assert np.array_equal(outputs("out.onnx", samples, optimize=False), expected)
    in_memory = bitwright.quantize("model.onnx", "samples", precision=precision, format="fake-quant", verify=False)
    for fake in ("out.onnx", in_memory.model):
        expanded = bitwright.expand_fake_quant(fake).to_proto()
        assert not expanded.functions
        assert np.array_equal(outputs(expanded, samples, optimize=False), expected)


def test_the_lint_names_a_pair_that_survives_fusion(samples):
    assert quantize()["surviving_pairs"] == []
    onnx.save(
        build(
            """(float[2,8] x) => (float[2,8] y) { [first] t = Tanh(x)  q = QuantizeLinear(t, s, z)
        d = DequantizeLinear(q, s, z)  [second] y = Erf(d) }""",
            s=0.01,
            z=np.uint8(128),
        ),
        "paired.onnx",
    )
    assert report_of("check", "paired.onnx")["surviving_pairs"] == [
        {"tensor": "t", "producer": "Tanh 'first'", "consumers": ["Erf 'second'"]}
    ]
    assert kernels("paired.onnx")["QuantizeLinear"] == 1


@pytest.mark.parametrize("options", [(), ("--format", "qoperator"), ("--target", "embedded-scaled")])
def test_integer_inputs_and_outputs_publish_their_parameters(samples, options):
    report = quantize("--integer-io", "--eval-data", "samples", *options)
    table = json.loads(
        {entry.key: entry.value for entry in onnx.load("out.onnx").metadata_props}["bitwright.quantization"]
    )
    image, logits = table["image"], table["logits"]
    running, limits = session("out.onnx", optimize=not options or "--format" in options), np.iinfo(image["type"])
    results = []
    for sample in samples:
        codes = np.clip(
            np.rint(sample["image"] / np.float32(image["scale"])) + image["zero_point"], limits.min, limits.max
        )
        (result,) = running.run(None, {"image": codes.astype(image["type"])})
        assert result.dtype == logits["type"]
        results.append((result.astype("f8") - logits["zero_point"]) * logits["scale"])
    (expected,) = outputs("model.onnx", samples)
    measured = 10 * np.log10(np.sum(expected**2) / np.sum((expected - np.ravel(results)) ** 2))
    assert measured > 28
    assert report["verdict"]["sqnr_db"] == pytest.approx(measured, abs=0.1)


def test_integer_io_says_which_port_stays_in_float():
    graph = "(float[2,8] x) => (float[2,8] y) { m = MatMul(x, w)  [skip] y = Sub(m, x) }"
    lay_out(build(graph, w=(8, 8)))
    assert "the input 'x' stays in float, as 'skip' needs it as floats" in quantize("--integer-io")["warnings"]
    refuses("quantize model.onnx --precision w8 --integer-io -o new.onnx", "no input or output can be made of integers")


def test_layers_that_share_signed_codes_are_simulated():
    model = lay_out(build("(float[n,64] x) => (float[n,64] y) { h = MatMul(x, w)  y = MatMul(h, w) }", w=(64, 64)))
    verdict = quantize("--target", "ort-cpu-arm", "--effort", "low", precision="w8-dynamic")["verdict"]
    assert verdict["simulated"] and verdict["sqnr_db"] == pytest.approx(sqnr(draw(model, 24), optimize=False), abs=1)
