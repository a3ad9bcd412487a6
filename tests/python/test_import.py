"""Models and encodings from other tools. ONNX Runtime's own quantizer makes the models."""

import json
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as peer
from peers import STATIC, UNSIGNED, Reader, network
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
    report_of,
    residual_net,
    run,
    sqnr,
)

import bitwright


def by_peer(recipe):
    samples = draw(lay_out(network()), 24)
    if recipe in STATIC:
        peer.quantize_static("model.onnx", "peer.onnx", Reader(samples), **STATIC[recipe])
    else:
        peer.quantize_dynamic(
            "model.onnx", "peer.onnx", weight_type=UNSIGNED, per_channel=recipe == "dynamic per channel"
        )
    return samples


def same_outputs(samples, model, reference, optimize=False):
    return np.array_equal(outputs(model, samples, optimize), outputs(reference, samples, optimize))


@pytest.mark.parametrize("recipe", [*STATIC, "dynamic", "dynamic per channel"])
def test_lowering_an_import_gives_the_same_outputs(recipe):
    samples = by_peer(recipe)
    report = report_of("import", "peer.onnx", "-o", "float.onnx", "--save-plan", "plan.json")
    assert {layer["precision"] for layer in report["layers"]} == {
        "w8a16" if "sixteen" in recipe else "w8a8" if recipe in STATIC else "w8-dynamic"
    }
    assert not any("Linear" in op or "Integer" in op or op == "QGemm" for op in operators("float.onnx"))
    assert sqnr(samples, "float.onnx") > 30, "the float graph lacks a Relu, or its weights are wrong"
    run("lower", "float.onnx", "--plan", "plan.json", "-o", "again.onnx")
    onnx.checker.check_model("again.onnx", full_check=True)
    assert same_outputs(samples, "again.onnx", "peer.onnx")


@pytest.mark.parametrize("precision", ["w8a8", "w8-dynamic", "w8", "fp16"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_our_own_models_come_back_and_stay_small(precision, dtype):
    weights = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(dtype) / dtype(8)
    kind = "float" if dtype == np.float32 else "float16"
    graph = f"({kind}[2,64] x) => ({kind}[2,64] y) {{ h = MatMul(x, a)  r = Relu(h)  y = MatMul(r, b) }}"
    samples = draw(lay_out(build(graph, a=weights[0], b=weights[1])), 4)
    quantize(precision=precision)
    run("optimize", "out.onnx", "-o", "again.onnx")
    assert same_outputs(samples, "again.onnx", "out.onnx")
    assert Path("again.onnx").stat().st_size < 1.05 * Path("out.onnx").stat().st_size


def test_static_integer_products_are_imported():
    model = build(
        """(float[2,4] x) => (float[2,3] y) { q = QuantizeLinear(x, s, z)  i = MatMulInteger(q, w, z)
            f = Cast<to=1>(i)  y = Mul(f, both) }""",
        s=2.0**-7,
        z=np.uint8(128),
        w=np.arange(12, dtype="i1").reshape(4, 3),
        both=[2.0**-9, 2.0**-8, 2.0**-7],
    )
    imported = bitwright.import_plan(model)
    assert [(layer.op, layer.precision) for layer in imported.plan.layers] == [("MatMul", "w8a8")]
    assert same_outputs(draw(model, 4), bitwright.lower(*imported).to_proto(), model)


def test_what_a_plan_cannot_hold_stays_in_the_graph():
    model = build(
        """(float[2,3] x) => (float[2,3] y) { q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
            f = DequantizeLinear(w, one)  y = MatMul(d, f) }""",
        s=[0.1, 0.2, 0.3],
        z=np.zeros(3, "i1"),
        w=np.arange(9, dtype="i1").reshape(3, 3),
        one=0.5,
    )
    lay_out(model)
    assert "stay in the graph" in run("import", "model.onnx").stderr
    assert same_outputs(draw(model, 4), bitwright.lower(*bitwright.import_plan(model)).to_proto(), model)
    lay_out(perceptron())
    refuses("import model.onnx -o float.onnx", "not quantized")


def test_integer_inputs_and_outputs_survive_optimizing():
    lay_out(perceptron())
    quantize()
    run("optimize", "out.onnx", "--integer-io", "-o", "half.onnx")
    assert bitwright.load("half.onnx").inputs[0].type == "uint8"
    quantize("--integer-io")
    run("optimize", "out.onnx", "-o", "again.onnx")
    assert operators("again.onnx") == operators()
    assert same_outputs([{"x": np.arange(64, dtype="u1").reshape(2, 32)}], "again.onnx", "out.onnx")


def test_stored_weights_behind_codes_are_no_integer_layer():
    lay_out(residual_net())
    report = quantize(config="global: w8a8\nnames: {body.conv1: w8}")
    nodes = report_of("inspect", "out.onnx")["nodes"]
    assert [node["quantized"] for node in nodes if node["op"] == "Conv"] == ["w8a8", "w8", "w8a8"]
    assert report["violations"] == []


def test_inspect_shows_what_is_quantized():
    by_peer("default")
    nodes = {node["name"]: node["quantized"] for node in report_of("inspect", "peer.onnx")["nodes"]}
    assert (nodes["conv1"], nodes["x_QuantizeLinear"]) == ("w8a8", None)


def weight_codes(path):
    tensors = [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer]
    return sorted(tensor.tobytes() for tensor in tensors if tensor.ndim == 4)


@pytest.mark.parametrize("target", ["ort-cpu-arm", "tensorrt", "qnn"])
def test_retargeting_needs_no_samples_and_keeps_the_weights_codes(target):
    samples = by_peer("per channel")
    report = report_of("quantize", "peer.onnx", "--target", target, "-o", "out.onnx")
    assert set(precisions(report).values()) == {"w8a8"}
    assert weight_codes("out.onnx") == weight_codes("peer.onnx")
    assert sqnr(samples, optimize=False) > 30
    assert report_of("check", "out.onnx", "--target", target)["passed"]


def test_quantizing_our_own_result_again_changes_no_value():
    samples = draw(lay_out(network()), 24)
    quantize(config="names: {conv2: null}")
    report = report_of("quantize", "out.onnx", "--data", "samples", "--config", "config.yaml", "-o", "again.onnx")
    assert precisions(report)["conv2"] == "float"
    assert operators("again.onnx") == operators()
    assert same_outputs(samples, "again.onnx", "out.onnx")


def test_rounding_weights_again_is_a_warning():
    by_peer("per channel")
    assert "chosen anew" in run("quantize", "peer.onnx", "--target", "embedded-pow2", "-o", "out.onnx").stderr


def test_aimet_encodings_go_out_and_come_back():
    samples = by_peer("per channel")
    run("import", "peer.onnx", "-o", "float.onnx", "--save-encodings", "aimet.encodings")
    written = json.loads(Path("aimet.encodings").read_text())
    entries = {entry["name"]: entry for entry in written["activation_encodings"] + written["param_encodings"]}
    scale, zero = input_quantizer("x", "peer.onnx")
    assert (entries["x"]["scale"], entries["x"]["offset"], entries["x"]["is_sym"]) == ([scale], [-zero], False)
    assert (entries["w1"]["enc_type"], entries["w1"]["offset"], entries["w1"]["is_sym"]) == (
        "PER_CHANNEL",
        [-128] * 8,
        True,
    )
    run("quantize", "float.onnx", "--encodings", "aimet.encodings", "--target", "ort-cpu-vnni", "-o", "out.onnx")
    assert input_quantizer("x") == (scale, zero)
    assert weight_codes("out.onnx") == weight_codes("peer.onnx")
    assert sqnr(samples, optimize=False) > 30


BIAS = {"name": "b", "output_dtype": "int32", "y_scale": 0.001}


def old(offset, scale):
    return [{"bitwidth": 8, "dtype": "int", "is_symmetric": "False", "offset": offset, "scale": scale}]


def new(name, offset, scale):
    return {
        "name": name,
        "enc_type": "PER_TENSOR",
        "dtype": "INT",
        "bw": 8,
        "is_sym": False,
        "offset": [offset],
        "scale": [scale],
    }


def newest(name, zero, scale):
    return {"name": name, "output_dtype": "uint8", "y_scale": scale, "y_zero_point": zero}


@pytest.mark.parametrize(
    "content",
    [
        {
            "version": "0.6.1",
            "activation_encodings": {"x": old(-100, 0.0125), "r": old(0, 0.02)},
            "param_encodings": {},
        },
        {
            "version": "1.0.0",
            "activation_encodings": [new("x", -100, 0.0125), new("r", 0, 0.02)],
            "param_encodings": [],
        },
        {"version": "2.0.0", "encodings": [newest("x", 100, 0.0125), newest("r", None, 0.02), BIAS]},
    ],
)
def test_each_version_of_aimets_encodings_is_read(content):
    samples = draw(lay_out(perceptron()), 8)
    Path("given.json").write_text(json.dumps(content))
    report = quantize("--encodings", "given.json", data=None, precision=None)
    assert not [warning for warning in report["warnings"] if "not used" in warning]
    assert input_quantizer("x") == (pytest.approx(0.0125), 100)
    assert sqnr(samples) > 30


def cache_of(**scales):
    return "TRT-8601-EntropyCalibration2\n" + "".join(
        f"{name}: {struct.pack('>f', scale).hex()}\n" for name, scale in scales.items()
    )


def test_a_tensorrt_cache_becomes_explicit_quantization():
    samples = draw(lay_out(perceptron()), 8)
    Path("calibration.cache").write_text(cache_of(x=1 / 127, h=0.03, r=0.02, y=0.03, gone=1))
    report = quantize("--encodings", "calibration.cache", "--target", "tensorrt", data=None, precision=None)
    assert set(precisions(report).values()) == {"w8a8"}
    assert input_quantizer("x") == (pytest.approx(1 / 127), 0)
    assert sqnr(samples, optimize=False) > 30
    assert (
        "'gone' are not used"
        in run("quantize", "model.onnx", "--encodings", "calibration.cache", "-o", "out.onnx").stderr
    )
    assert sqnr(samples) > 30


def test_samples_fill_what_the_encodings_lack():
    lay_out(perceptron())
    Path("calibration.cache").write_text(cache_of(x=1 / 127))
    options = ("--encodings", "calibration.cache", "--target", "tensorrt")
    report = quantize(*options, data=None)
    assert list(precisions(report).values()) == ["w8a8", "float"]
    assert "the ranges of 1 layer are not known; give samples with --data" in report["warnings"]
    assert list(precisions(quantize(*options)).values()) == ["w8a8", "w8a8"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (cache_of(x=1) + "r 0.5\n", "line 3.*hexadecimal"),
        (cache_of(x=-1), "line 2.*positive"),
        (cache_of(x=1).replace("\n", "\r"), "bare carriage return"),
        (cache_of(other=1), "names no tensor"),
        ("x 0.5\n", "neither AIMET's encodings nor"),
        (json.dumps({"version": "3.0.0"}), "version is 3.0.0"),
        (json.dumps({"version": "1.0.0", "activation_encodings": [new("x", 5, 1)]}), "'x'.*zero point would be -5"),
        (json.dumps({"version": "1.0.0", "activation_encodings": [{"name": "x"}]}), "'x'.*missing"),
        (json.dumps({"version": "2.0.0", "encodings": [newest("w1", None, [1, 2])]}), "'w1' has 2 scales"),
    ],
)
def test_bad_encodings_are_refused(content, message):
    lay_out(perceptron())
    Path("given").write_text(content)
    refuses("quantize model.onnx --encodings given -o out.onnx", f"'given'.*{message}")


@pytest.mark.parametrize("offset", [-128, -127])
def test_aimets_symmetric_encodings_keep_their_scales(offset):
    """The second offset is that of a strictly symmetric grid."""
    samples = draw(lay_out(perceptron()), 4)
    content = {
        "version": "1.0.0",
        "activation_encodings": [new(name, offset, 0.03125) | {"is_sym": True} for name in "xr"],
        "param_encodings": [new(name, offset, 0.0078125) | {"is_sym": True} for name in ("w1", "w2")],
    }
    Path("aimet.encodings").write_text(json.dumps(content))
    report = quantize("--encodings", "aimet.encodings", "--target", "tensorrt", data=None)
    assert input_quantizer("x") == input_quantizer("r") == (0.03125, 0)
    assert not any("anew" in warning for warning in report["warnings"]) and sqnr(samples, optimize=False) > 25
    stored = [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load("out.onnx").graph.initializer]
    assert {float(scale) for each in stored if each.dtype == "f4" for scale in each.flat} == {0.03125, 0.0078125}


@pytest.mark.parametrize("scale", ["7f800000", "7fc00000", "ff800000", "0", "1"])
def test_an_unusable_scale_does_not_void_a_tensorrt_cache(scale):
    lay_out(perceptron())
    Path("cache").write_text(f"TRT-8601-EntropyCalibration2\nx: 3c000000\n(Unnamed Layer* 3): {scale}\nr: {scale}\n")
    job = run(
        "quantize", "model.onnx", "--encodings", "cache", "--data", "samples", "--target", "tensorrt", "-o", "out.onnx"
    )
    assert input_quantizer("x") == (2**-7, 0) and 0 < input_quantizer("r")[0] < 0.1
    assert "'r'" in job.stderr and "finite scale" in job.stderr


def test_half_precision_weights_count_as_float():
    model = lay_out(residual_net())
    bitwright.quantize(model, precision="fp16").save("half.onnx")
    result = run("quantize", "half.onnx", "--data", "samples", "--target", "qnn", "-o", "out.onnx", "--json", "-")
    report = json.loads(result.stdout)
    assert report["trials"] and report["steps"] and "quantized already" not in result.stderr
