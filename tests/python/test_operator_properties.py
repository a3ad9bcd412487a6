"""Whatever an operator's attributes, the runtime gives the same result after each stage that touches it."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper
from random_operators import INTRICATE, OPERATORS, RandomOperator
from support import RUNTIME_ERRORS, session, session_settings

import bitwright

DRAWS = int(os.environ.get("BITWRIGHT_SEEDS", "12"))
# An integer kernel is a matter of the target, and the others stay in float.
IN_INTEGERS = [
    "Conv",
    "MaxPool",
    "AveragePool",
    "GlobalAveragePool",
    "Resize",
    "Upsample",
    "Slice",
    "Split",
    "Transpose",
    "Tile",
    "Gather",
    "Concat",
    "DepthToSpace",
    "ReduceMax",
    "ReduceMin",
    "LeakyRelu",
    "Sigmoid",
    "Relu",
    "Clip",
    "Add",
    "Mul",
    "Pad",
    "LpPool",
    "ConvTranspose",
]


def results(model, x, optimize=False, settings=None):
    running = session(model, optimize, settings=settings)
    return running.run(None, {running.get_inputs()[0].name: x})


def accepted(model, x, optimize=False):
    """None if the runtime refuses it."""
    try:
        return results(model, x, optimize)
    except RUNTIME_ERRORS:
        return None


def drawn(op, **options):
    operators = (RandomOperator(seed, op, **options) for seed in range(DRAWS * (12 if op in INTRICATE else 1)))
    return [operator for operator in operators if operator.node]


def inputs_of(operator, shape=None):
    return operator.rng.uniform(0.1, 2, shape or operator.shape).astype("f4")


def difference(model, x, wanted, **options):
    """What is wrong with the optimized model; nothing if it gives the `wanted` results."""
    try:
        found = results(bitwright.optimize(model, **options).model.to_bytes(), x)
    except RUNTIME_ERRORS as error:
        return str(error)
    for want, got in zip(wanted, found, strict=True):
        if want.shape != got.shape or not np.allclose(want, got, 1e-4, 1e-5, equal_nan=True):
            return f"{got.ravel()[:4]} of shape {got.shape}, for {want.ravel()[:4]} of shape {want.shape}"
    return None


def describe(operator):
    constants = {
        tensor.name: onnx.numpy_helper.to_array(tensor).tolist()
        for tensor in operator.constants
        if len(tensor.dims) < 2
    }
    return f"opset {operator.opset} {operator.shape} {onnx.printer.to_text(operator.node).strip()} {constants}"


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.thinned(3)
def test_rewrites_trust_only_the_extents_that_the_runtime_computes(op):
    faults, judged = {}, 0
    for operator in drawn(op):
        model = operator.model(after=[helper.make_node("Shape", ["y0"], ["shape_of_y"])], outputs=["y0", "shape_of_y"])
        x = inputs_of(operator)
        if wanted := accepted(model, x):
            judged += 1
            faults[describe(operator)] = difference(model, x, wanted)
    assert {case: fault for case, fault in faults.items() if fault} == {} and judged > 0


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.thinned(6)
def test_raising_the_opset_keeps_the_results(op):
    """Also with an empty input, and with parameters that are computed."""
    faults, judged = {}, 0
    for operator in drawn(op, opsets=range(7, 21)):
        model = operator.model(shape=[None] * len(operator.shape))
        if op == "Dropout" and operator.opset < 12:
            # The mask has changed its meaning since, so a model that reads it is refused.
            del model.graph.output[1:]
        if operator.rng.random() < 0.5:
            for tensor in model.graph.initializer:
                model.graph.node.insert(0, helper.make_node("Identity", [f"{tensor.name}_stored"], [tensor.name]))
                tensor.name += "_stored"
        empty = operator.rng.integers(len(operator.shape))
        for shape in (operator.shape, [0 if axis == empty else size for axis, size in enumerate(operator.shape)]):
            x = inputs_of(operator, shape)
            if op == "AveragePool" and operator.kernel_exceeds(shape) or not (wanted := accepted(model, x)):
                continue
            for opset in {max(13, operator.opset + 1), 21}:
                judged += 1
                faults[f"{describe(operator)} on {shape} to {opset}"] = difference(
                    model, x, wanted, opset=opset, disable="all"
                )
    assert {case: fault for case, fault in faults.items() if fault} == {} and judged > 0


def between_layers(operator, channels):
    before = [helper.make_node("Conv", ["image", "first", "shift"], ["x"])]
    after = [helper.make_node("Conv", ["y0", "last"], ["z"])]
    weights = {"first": operator.noise(4, 4, 1, 1), "shift": np.ones(4), "last": operator.noise(4, channels, 1, 1)}
    return operator.model(before, after, ["z"], **{name: value.astype("f4") for name, value in weights.items()})


@pytest.mark.parametrize("op", IN_INTEGERS)
@pytest.mark.thinned(5)
def test_between_integer_layers_a_default_session_computes_what_the_graph_says(op):
    faults, judged = {}, 0
    for operator in drawn(op):
        x = inputs_of(operator) - 1
        alone = accepted(operator.model(), x)
        if not alone or alone[0].ndim != 4 or alone[0].size == 0:
            continue
        model = between_layers(operator, alone[0].shape[1])
        exact, optimized = accepted(model, x), accepted(model, x, optimize=True)
        # The runtime's own float kernels must agree with each other.
        if (
            not exact
            or not optimized
            or exact[0].shape != optimized[0].shape
            or not np.allclose(exact, optimized, atol=1e-4)
        ):
            continue
        judged += 1
        options = operator.pick({}, {}, {"format": "qoperator"}, {"target": "ort-cpu-arm"})
        result = bitwright.quantize(model, [{"image": x}], precision="w8a8", effort="low", verify=False, **options)
        try:
            (found,) = results(result.model.to_bytes(), x, True, session_settings(result.target))
        except RUNTIME_ERRORS as error:
            faults[f"{describe(operator)} {options}"] = str(error)
            continue
        if found.shape != exact[0].shape or np.abs(found - exact[0]).max() > 0.04 * max(np.abs(exact[0]).max(), 1):
            faults[f"{describe(operator)} {options}"] = "its results differ"
    assert faults == {} and judged > 0
