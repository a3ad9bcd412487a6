from collections import defaultdict

import numpy as np
import onnx
import pytest
from support import all_nodes, build, draw, operators, residual_net, session, sqnr

import bitwright

ARITHMETIC = "(float[2] x, float[2] y) => (float[2] out) { p = Add(x, y) z = Sub(x, y) out = Mul(p, z) }"
CONTROL = """(float[2] x, bool flag, float[3,2] rows) => (float[2] picked, float[2] grown, float[2] total) {
    [pick] picked = If(flag) <then_branch = a () => (float[2] t) { t = Neg(x) },
                              else_branch = b () => (float[2] t) { magnitude = Abs(x) t = Sqrt(magnitude) }>
    grown = Loop(three, , x) <body = c (int64 i, bool go, float[2] carried) => (bool on, float[2] doubled) {
        on = Identity(go) doubled = Add(carried, carried) }>
    total = Scan(x, rows) <num_scan_inputs = 1, body = d (float[2] sum, float[2] row) => (float[2] added) {
        added = Add(sum, row) }> }"""
FEED = {"x": np.array([1, -4], "f4"), "flag": np.array(False), "rows": np.ones((3, 2), "f4")}


def control():
    return build(CONTROL, three=np.int64(3))


def watch(model, data, change=lambda name, array: None):
    seen, outputs = defaultdict(list), []

    def callback(name, array):
        seen[name].append(array)
        return change(name, array)

    bitwright.observe(model, data, callback, on_outputs=outputs.append)
    return seen, outputs


def test_kept_arrays_accumulate_across_runs():
    seen, _ = watch(build(ARITHMETIC), [{"x": [0.4, 0.3], "y": [0.7, 0.5]}, {"x": [0.1, 0.9], "y": [1.1, 1.9]}])
    assert seen.keys() == {"x", "y", "p", "z", "out"}
    assert np.allclose(seen["p"], [[1.1, 0.8], [1.2, 2.8]])
    assert np.allclose(seen["z"], [[-0.3, -0.2], [-1, -1]])


def test_every_value_is_what_the_runtime_computes_before_any_rewrite():
    model = residual_net()
    (sample,) = draw(model, 1)
    seen, _ = watch(model, [sample])
    names = [node.output[0] for node in model.graph.node]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names[:-1])
    assert seen.keys() == {"image", *names}
    for name, expected in zip(names, session(model, optimize=False).run(names, sample), strict=True):
        assert np.array_equal(seen[name][0], expected)


def test_sub_graphs_call_back_once_per_execution():
    seen, _ = watch(control(), [FEED])
    assert np.array_equal(seen["doubled"], [[2, -8], [4, -16], [8, -32]])
    assert np.array_equal(seen["added"], [[2, -3], [3, -2], [4, -1]])
    assert np.array_equal(seen["magnitude"], [[1, 4]])
    assert np.array_equal(seen["pick/else_branch/t"], [[1, 2]])
    assert not {"pick/then_branch/t", "flag", "i", "three"} & seen.keys()


def test_a_replacement_flows_on():
    _, (outputs,) = watch(control(), [FEED], lambda name, array: array + 1 if name == "doubled" else None)
    assert outputs["grown"].tolist() == [15, -25]
    assert outputs["total"].tolist() == [4, -1]


def test_neither_a_replacement_nor_an_edit_reaches_what_shares_the_memory():
    model = build(
        "(float[2] x) => (float[2] y) { a = Neg(x) view = Flatten<axis=0>(a) s = Squeeze(view) y = Add(a, s) }"
    )
    given = np.array([1, 2], "f4")

    def change(name, array):
        array *= 0
        return array if name == "view" else None

    _, (outputs,) = watch(model, [given], change)
    assert (outputs["y"].tolist(), given.tolist()) == ([-1, -2], [1, 2])


@pytest.mark.parametrize(("declared", "dtype"), [("float16", "f2"), ("double", "f8")])
def test_other_floats_keep_their_type(declared, dtype):
    seen, _ = watch(build(f"({declared}[2] x) => ({declared}[2] y) {{ y = Add(x, x) }}"), [np.ones(2, dtype)])
    assert seen["y"][0].dtype == dtype
    assert seen["y"][0].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (np.zeros(3, "f4"), r"returned float32\[3\] for '.', which is float32\[2\]; return nothing"),
        (np.zeros(2), r"returned float64\[2\]"),
        (1.5, "what the callback returned for '.' is of type float; give None"),
    ],
)
def test_a_replacement_that_does_not_fit_is_refused(replacement, message):
    with pytest.raises(bitwright.InputError, match=message):
        watch(build(ARITHMETIC), [(FEED["x"], FEED["x"])], lambda name, array: replacement)


@pytest.mark.parametrize("error", [KeyError("mine"), StopIteration(), SystemExit(3), bitwright.InputError("--data")])
def test_a_callbacks_exception_comes_through_unchanged_from_inside_a_loop(error):
    def change(name, array):
        if name == "doubled":
            raise error

    def forever():
        while True:
            yield FEED

    with pytest.raises(type(error)) as raised:
        watch(control(), forever(), change)
    assert raised.value is error
    assert raised.traceback[-1].name == "change"


def test_a_callback_may_start_a_job():
    counts = []
    model = build(ARITHMETIC)
    bitwright.observe(model, [(FEED["x"], FEED["x"])], lambda *_: counts.append(len(bitwright.inspect(model).nodes)))
    assert counts == [3] * 5


def test_the_observed_model_saves_runs_and_is_not_observed_twice():
    onnx.save(control(), "model.onnx")
    bitwright.insert_observers("model.onnx").save("out.onnx")
    onnx.checker.check_model("out.onnx", full_check=True)
    assert sqnr([FEED]) > 200
    assert [port.name for port in session("out.onnx").get_outputs()] == ["picked", "grown", "total"]
    assert {"x.observed", "doubled.observed"} <= {node.output[0] for node in all_nodes(onnx.load("out.onnx").graph)}
    bitwright.insert_observers("out.onnx").save("twice.onnx")
    assert operators("twice.onnx") == operators()


def test_a_prototype_is_cloned_with_each_values_name():
    prototype = onnx.helper.make_node("Record", ["ignored"], ["ignored"], domain="my.ops", bins=16)
    model = bitwright.insert_observers(build(ARITHMETIC), prototype, name_attribute="tag", opset=3).to_proto()
    onnx.checker.check_model(model)
    records = [node for node in model.graph.node if (node.domain, node.op_type) == ("my.ops", "Record")]
    attributes = [{each.name: onnx.helper.get_attribute_value(each) for each in node.attribute} for node in records]
    assert sorted(each["tag"] for each in attributes) == [b"out", b"p", b"x", b"y", b"z"]
    assert {each["bins"] for each in attributes} == {16}
    assert {entry.domain: entry.version for entry in model.opset_import}["my.ops"] == 3
    assert next(node for node in model.graph.node if node.op_type == "Mul").input == ["p.observed", "z.observed"]


def test_a_standard_prototype_runs_and_values_can_become_outputs():
    model = bitwright.insert_observers(build(ARITHMETIC), onnx.helper.make_node("Abs", [], []), as_outputs=True)
    onnx.checker.check_model(model.to_proto(), full_check=True)
    z, out = session(model.to_bytes()).run(["z", "out"], {"x": np.array([-1, 2], "f4"), "y": np.array([3, 1], "f4")})
    assert (z.tolist(), out.tolist()) == ([-2, 1], [8, 3])
    with pytest.raises(bitwright.InputError, match="'Record' is not in opset 17; give a custom one its domain"):
        bitwright.insert_observers(model, onnx.helper.make_node("Record", [], []))
