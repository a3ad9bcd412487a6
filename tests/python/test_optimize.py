"""The optimize and rewrites commands, and rewrites written in Python."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ROOT, build, draw, lay_out, operators, quantize, refuses, report_of, residual_net, run, sqnr

import bitwright


def cluttered():
    return build(
        """(float[batch,4,6,6] x) => (float[batch,8,6,6] y) {
            [copy] i = Identity(x)  [pad] p = Pad(i, pads)  [conv] c = Conv(p, w)  [shift] a = Add(c, by_channel)
            [columns] y = Add(a, by_column) }""",
        pads=[0, 0, 1, 1, 0, 0, 1, 1],
        w=(8, 4, 3, 3),
        by_channel=(8, 1, 1),
        by_column=(6,),
    )


def optimize(*options, source="model.onnx", out="out.onnx"):
    report = report_of("optimize", source, "-o", out, *options)
    onnx.checker.check_model(out, full_check=True)
    return report


def log_of(path="out.onnx"):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}["bitwright.rewrites"]


def test_reports_each_change_and_why_one_declined():
    samples = draw(lay_out(cluttered()), 4)
    report = optimize("--data", "samples")
    assert operators() == {"Conv": 1, "Add": 1}
    assert sqnr(samples) > 100
    assert report["verdict"]["sqnr_db"] > 100
    assert (report["nodes_before"], report["nodes"]) == (5, 2)
    assert [change["rewrite"] for change in report["changes"]] == ["remove-no-ops", "fold-pad", "fold-bias-add"]
    text = run("optimize", "model.onnx", "-o", "out.onnx", "--explain").stdout
    assert re.search(r"Declined\n +fold-bias-add +columns +Add +the constant does not run along", text)


def test_stopping_after_each_change_gives_a_sound_model():
    samples = draw(lay_out(cluttered()), 4)
    for count in range(4):
        report = optimize("--stop-after", count)
        assert (len(report["changes"]), report["nodes"], report["stopped"]) == (count, 5 - count, count < 3)
        assert sqnr(samples) > 100


def test_switches_and_the_log():
    lay_out(cluttered())
    optimize("--disable", "fold-pad", out="first.onnx")
    assert operators("first.onnx")["Pad"] == 1
    optimize("--disable", "all", "--enable", "fold-pad", source="first.onnx")
    assert operators()["Pad"] == 0
    assert log_of() == "all -fold-pad absorb-transposes; fold-pad"
    refuses("optimize model.onnx -o new.onnx --disable fold-pads", "--disable.*'fold-pad'")
    refuses("optimize model.onnx -o new.onnx --integer-io", "not quantized")


def test_quantize_heeds_the_switches():
    lay_out(cluttered())
    assert quantize()["rewrites"]["fold-pad"] == 1
    quantize("--disable", "fold-pad")
    assert operators()["Pad"] == 1


def test_the_manual_lists_every_rewrite():
    listed = report_of("rewrites", "--target", "embedded-scaled")["rewrites"]
    manual = (ROOT / "docs" / "rewrites.md").read_text()
    assert re.findall(r"^\| `([a-z][a-z-]+)` \|", manual, re.MULTILINE) == [rewrite["name"] for rewrite in listed]
    enabled = {rewrite["name"] for rewrite in listed if rewrite["enabled"]}
    assert "make-asymmetric" in enabled
    assert "widen-gate-inputs" not in enabled


def test_raising_the_opset_lets_newer_operators_be_made():
    graph = """(float[2,8] x) => (float[2,8] y) {
        d = Div(x, root)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  y = Mul(m, half) }"""
    samples = draw(lay_out(build(graph, opset=11, root=2**0.5, one=1.0, half=0.5)), 4)
    assert "--opset" in optimize()["declined"][0]["remark"]
    optimize("--opset", 20)
    assert operators() == {"Gelu": 1}
    assert sqnr(samples) > 100
    refuses("optimize model.onnx -o new.onnx --opset 99", "13 to 21")


def test_a_cropped_kernel_is_mentioned():
    lay_out(build("(float[1,2,1] x) => (float[1,2,1] y) { [wide] y = Conv<pads=[1,1]>(x, w) }", w=(2, 2, 3)))
    assert "'wide': 8 of its 12 weights" in run("optimize", "model.onnx", "-o", "out.onnx").stderr


@pytest.mark.parametrize(
    "body",
    [
        "a = Mul(x, small)  y = Conv(a, w)",
        "a = Div(x, large)  y = Conv(a, w)",
        "a = Conv(x, w)  y = Mul(a, small)",
        "a = Conv(x, w)  y = BatchNormalization(a, gain, zero, zero, one)",
    ],
)
def test_no_fold_underflows_half_precision_weights(body):
    constants = {"small": 2**-15, "large": 2**15, "gain": np.full(8, 2**-15), "zero": np.zeros(8), "one": np.ones(8)}
    constants["w"] = np.random.default_rng(0).normal(0, 0.02, (8, 8, 1, 1))
    graph = f"(float16[1,8,4,4] x) => (float16[1,8,4,4] y) {{ {body} }}"
    model = lay_out(build(graph, **{name: np.asarray(value, "f2") for name, value in constants.items()}))
    run("optimize", "model.onnx", "-o", "out.onnx")
    assert sqnr([{"x": sample["x"] * 8000} for sample in draw(model, 4)]) > 55


def test_stale_declared_shapes_are_not_folded():
    model = build("(float[batch,4] x) => (int64[2] y) { t = Tanh(x)  y = Shape(t) }")
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("t", onnx.TensorProto.FLOAT, [1, 4]))
    lay_out(model)
    assert optimize()["changes"] == []


def test_fixing_shapes_reaches_the_outputs():
    lay_out(residual_net())
    for spelled in ("batch=3", "image=3,3,12,12", "image=3x3x12x12"):
        optimize("--fix-shape", spelled)
        assert [port.shape for port in bitwright.load("out.onnx").outputs] == [[3, 10]]
    refuses("optimize model.onnx -o new.onnx --fix-shape N=1", "'N' is neither", "'batch'")
    refuses("optimize model.onnx -o new.onnx --fix-shape image=1,4,12,12", r"float32\[batch,3,12,12\]")
    refuses("optimize model.onnx -o new.onnx --fix-shape batch", "batch=1")
    refuses("optimize model.onnx -o new.onnx --fix-shape batch=0", "positive")


def test_python_gives_the_commands_file():
    lay_out(cluttered())
    optimize("--disable", "fold-pad", "--fix-shape", "batch=1")
    result = bitwright.optimize("model.onnx", disable="fold-pad", fix_shape={"batch": 1})
    assert result.model.to_bytes() == Path("out.onnx").read_bytes()
    assert result.rewrites == {"remove-no-ops": 1, "fold-bias-add": 1}


def square_as_product(node):
    x, exponent = node.inputs
    if exponent.constant is None or exponent.constant != 2:
        return "its exponent is not 2"
    return node.add("LeakyRelu", node.add("Mul", node.add("Mul", x, x), np.float32(1)), alpha=0.5)


def powers():
    return build("(float[4] x) => (float[4] y) { [two] s = Pow(x, a)  [three] y = Pow(s, b) }", a=2.0, b=3.0)


def test_a_rewrite_in_python_runs_among_the_others():
    own = bitwright.Rewrite("square-as-product", ["Pow"], square_as_product, before=["remove-neutral-operators"])
    result = bitwright.optimize(powers(), rewrites=[own])
    assert [node.op_type for node in result.model.to_proto().graph.node] == ["Mul", "LeakyRelu", "Pow"]
    assert sqnr(draw(powers(), 4), result.model.to_proto(), powers()) > 100
    assert [(event.name, event.remark) for event in result.declined] == [("three", "its exponent is not 2")]
    assert "square-as-product" in [rewrite.name for rewrite in bitwright.rewrites(rewrites=[own])]


def test_a_faulty_rewrite_in_python_is_an_error():
    def rewriting(function):
        return bitwright.optimize(powers(), rewrites=bitwright.Rewrite("mine", ["Pow"], function))

    kept = []
    rewriting(kept.append)
    with pytest.raises(bitwright.InputError, match="after its rewrite has returned"):
        _ = kept[0].inputs[0].name
    with pytest.raises(ZeroDivisionError):
        rewriting(lambda node: 1 / 0)
    with pytest.raises(bitwright.InputTypeError, match="'mine' returned"):
        rewriting(lambda node: 1)
    with pytest.raises(bitwright.InputError, match="'mine' still change"):
        rewriting(lambda node: node.add("Pow", *node.inputs))
    with pytest.raises(bitwright.InputError, match="'mine' makes a Relu at 'two' that is not valid"):
        rewriting(lambda node: node.add("Relu", *node.inputs))
    with pytest.raises(bitwright.InputError, match="(?s)checker refuses.*your own rewrites"):
        rewriting(lambda node: node.add("Not", node.inputs[0]))


def test_tied_weights_stay_stored_once_unless_they_are_to_be_quantized():
    graph = """(int64[n] ids, float[n, 32] x) => (float[n, 64] y) {
        rows = Gather(table, ids)
        head = Transpose(table)
        sum = Add(rows, x)
        y = MatMul(sum, head)
    }"""
    onnx.save(build(graph, table=(64, 32)), "model.onnx")
    report = report_of("optimize", "model.onnx", "-o", "out.onnx", "--disable", "absorb-transposes")
    assert [each["rewrite"] for each in report["declined"] if "stored twice" in each["remark"]] == ["fold-constants"]
    assert len(onnx.load("out.onnx").graph.initializer) == 1
    report = report_of("quantize", "model.onnx", "-o", "out.onnx", "--precision", "w8-dynamic")
    assert "w8-dynamic" in [layer["precision"] for layer in report["layers"]]
