"""Config files, from the command line to the written graph."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from searching import matmul_chain, tune, with_samples
from support import (
    build,
    draw,
    input_quantizer,
    lay_out,
    operators,
    outputs,
    perceptron,
    precisions,
    quantize,
    refuses,
    residual_net,
    sqnr,
)

STEM, CONV1, CONV2, HEAD = "/stem/Conv", "/body/conv1/Conv", "/body/conv2/Conv", "/head/Gemm"


def test_all_five_kinds_of_rule_in_one_model():
    model = lay_out(residual_net())
    config = r"""
        global: w8a8
        op_types: {Gemm: w8-dynamic}
        regexes: {'body\.conv': w8}
        names: {body.conv2: fp16}
        order: [{scope: body, op_type: Conv, index: 0, config: null}]"""
    report = quantize(config=config, precision=None)
    assert precisions(report) == {STEM: "w8a8", CONV1: "float", CONV2: "fp16", HEAD: "w8-dynamic"}
    assert "order rule" in report["layers"][1]["reason"]
    assert sqnr(draw(model, 4)) > 30


def test_name_follows_its_node_into_a_fusion():
    lay_out(residual_net())
    assert precisions(quantize(config="names: {stem.norm: null}"))[STEM] == "float"


def test_without_a_global_rule_the_rest_stays_float():
    lay_out(residual_net())
    report = quantize(config="names: {head: w8}", precision=None)
    assert precisions(report) == {STEM: "float", CONV1: "float", CONV2: "float", HEAD: "w8"}


def test_paths_come_from_torch_metadata():
    model = perceptron()
    model.graph.node[0].name = "node_MatMul_88"
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'enc', 'enc.fc', 'linear']")
    lay_out(model)
    assert precisions(quantize(config="names: {enc.fc: null}")) == {"node_MatMul_88": "float", "/fc2/MatMul": "w8a8"}


def test_fixed_observer():
    lay_out(perceptron())
    quantize(config="names: {fc1: {input: {scale: 0.125, zero_point: 7}}}")
    assert input_quantizer("x") == (0.125, 7)


def test_symmetric_activations():
    lay_out(perceptron())
    quantize(config="global: {symmetric: true}")
    assert input_quantizer("x") == (pytest.approx(1 / 127.5, rel=0.01), 128)


def test_reduced_range_is_enforced_by_a_clip():
    model = lay_out(perceptron())
    quantize(config="global: {reduce_range: true}")
    assert input_quantizer("x")[0] == pytest.approx(2 / 127, rel=0.01)
    assert operators()["Clip"] == 2
    assert sqnr(draw(model, 8)) > 27


def test_one_scale_per_tensor():
    lay_out(residual_net())
    quantize(config="global: {per_channel: false}")
    stored = onnx.load("out.onnx").graph.initializer
    assert {len(tensor.dims) for tensor in stored if tensor.data_type == onnx.TensorProto.FLOAT} == {0}


@pytest.mark.parametrize(
    ("config", "pattern"),
    [
        ("names: {body.conv3: null}", "selects nothing.*'body.conv1'"),
        ("regexes: {conv1: null}", "from the start"),
        ("op_types: {conv: null}", "'Conv'"),
        ("op_types: {Conv: w8a8, Relu: null}", "disagree"),
        ("globl: w8a8", "line 1.*'global'"),
        ("global: [w8a8, w8]", "one config"),
        ("names: {stem: {input: {scale: 1, zero_point: 300}}}", "zero_point"),
    ],
)
def test_bad_config_is_refused(config, pattern):
    lay_out(residual_net())
    Path("rules.yaml").write_text(config)
    refuses("quantize model.onnx --data samples --precision w8a8 --config rules.yaml -o out.onnx", pattern)


@pytest.mark.parametrize(
    ("operator", "shape", "weights"),
    [
        ("Conv<pads=[1,1,1,1]>", "6,2,2", (4, 6, 3, 3)),
        ("Conv<group=2, strides=[2,2], dilations=[2,1], pads=[2,0,1,1]>", "6,5,5", (4, 3, 3, 3)),
        ('Conv<auto_pad="SAME_UPPER", strides=[2]>', "6,4", (4, 6, 3)),
        ("Gemm", "40", (40, 4)),
        ("Gemm<transB=1>", "40", (4, 40)),
    ],
)
def test_bias_correction_takes_out_the_mean_error(operator, shape, weights):
    free = ",".join("?" * (len(weights) - 2) + "4")[::-1]
    model = build(f"(float[1,{shape}] x) => (float[1,{free}] y) {{ y = {operator}(x, w, b) }}", w=weights, b=(4,))
    samples = [{"x": 4 + sample["x"]} for sample in draw(model, 64)]
    lay_out(model, samples)

    def mean_error(corrected):
        rules = f"global: {{bias_correction: {corrected}}}\ntensors: {{w: {{scale: 0.05}}, y: {{type: uint16}}}}"
        quantize("--no-verify", "--effort", "low", config=rules)
        (difference,) = np.subtract(outputs("out.onnx", samples, optimize=False), outputs("model.onnx", samples))
        return np.abs(difference.reshape(64, 4, -1).mean(axis=(0, 2))).max()

    assert mean_error(True) < mean_error(False) / 10


def test_a_rule_for_a_tensor_that_stays_float_is_reported():
    lay_out(perceptron())
    warnings = quantize(precision="w8", config="tensors: {r: {max: 2}, w1: {type: uint8}}")["warnings"]
    assert "the rules for 'r' have no effect, as no quantized node reads or writes them" in warnings


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("global:\n#  calibrator: mse\nnames:\n  fc1: w8\n", "line 1, global"),
        ("global: w8\nnames:\n  fc1:\n  fc2: null", "line 3, names.fc1"),
        ("global: w8\nnames:\n  fc1:\n  null: w8", "line 3, names.fc1"),
        ("global:\n  precision:  # null\n", "line 2, global.precision"),
        ("global: {precision: , calibrator: mse}", "line 1, global.precision"),
        ("global: w8\nnames:\n#  fc1: null\n", "line 2, names"),
        ("global: w8\norder:\n  -\n  - null", r"line 2, order\[0\]"),
        ("global:", "line 1, global"),
    ],
)
def test_a_blank_setting_is_an_error(text, place):
    lay_out(perceptron())
    Path("config.yaml").write_text(text)
    refuses("quantize model.onnx --config config.yaml -o out.onnx", f"{place}: this is left blank")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("null", ["null", "~", "NULL  # in float", "&nothing null", "\r\n    null"])
def test_a_written_null_keeps_its_meaning(null, encoding):
    lay_out(perceptron())
    text = f"# R\u00e8gles\r\nglobal: w8\r\norder: []\r\nregexes: null\r\nnames:\r\n  fc1: {null}"
    Path("config.yaml").write_bytes(text.encode(encoding))
    assert list(precisions(quantize("--config", "config.yaml", precision=None)).values()) == ["float", "w8"]


@pytest.mark.parametrize("saved", ["mix.yaml", "mix.json"])
@pytest.mark.parametrize("name", ["a;b" * 500, "it's \"\\", "two\nlines\r\t\x04", " null", "1", "\u00e9\U0001f600"])
def test_a_saved_config_loads_again_whatever_the_layers_are_called(name, saved):
    model = matmul_chain([64] * 4, outliers=(1,))
    next(node for node in model.graph.node if node.name == "fc1").name = name
    with_samples(model)
    job = ("--target", "ort-cpu-arm", "--save-config", saved)
    chosen = precisions(tune("--min-sqnr", 25, "--candidates", "w8a8,w8", *job))
    assert chosen[name] == "w8" and precisions(quantize(*job[:2], "--config", saved, precision=None)) == chosen
    text = Path(saved).read_text()
    assert name in (json.loads(text) if saved.endswith("json") else yaml.safe_load(text))["names"]
