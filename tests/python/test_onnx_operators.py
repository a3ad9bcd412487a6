"""ONNX's own operator tests, as far as the runtime passes them."""

import functools
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from support import RUNTIME_ERRORS, session

import bitwright

SHARDS = 2


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def is_close(want, got, case):
    if isinstance(want, list):
        return len(want) == len(got) and all(is_close(*pair, case) for pair in zip(want, got, strict=True))
    if want is None or got is None:
        return want is got
    if want.shape != got.shape or want.dtype.kind != got.dtype.kind:
        return False
    if want.dtype.kind != "f":
        return np.array_equal(want, got)
    return np.allclose(got, want, rtol=case.rtol, atol=case.atol, equal_nan=True)


def feeds_of(case, model):
    arrays = dict(zip((port.name for port in case.model.graph.input), case.data_sets[0][0], strict=True))
    return {port.name: as_array(arrays[port.name]) for port in model.graph.input}


def passes(case, model):
    try:
        results = session(model).run(None, feeds_of(case, model))
    except (*RUNTIME_ERRORS, ValueError, TypeError):
        return False
    return is_close([as_array(each) for each in case.data_sets[0][1]], results, case)


def with_constants(case):
    """All inputs but the first as weights, which gives rewrites and quantizers something to work on."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port in list(model.graph.input[1:]):
        array = feeds_of(case, case.model)[port.name]
        if port.type.HasField("tensor_type"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, port.name))
            model.graph.input.remove(port)
    model.ir_version = max(model.ir_version, 4)
    return model


@functools.cache
def all_cases():
    # Some of them overflow on purpose.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


@functools.cache
def cases_in(shard):
    found = []
    for case in all_cases()[shard::SHARDS]:
        forms = [case.model, with_constants(case)] if len(case.model.graph.input) > 1 else [case.model]
        found += [(case, model) for model in forms if passes(case, model)]
    assert len(found) > 1500 / SHARDS
    return found


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.slow
def test_each_still_passes_after_optimize(shard):
    failed = {}
    for case, model in cases_in(shard):
        try:
            if not passes(case, bitwright.optimize(model).model.to_proto()):
                failed[case.name] = "its results differ"
        except bitwright.Error as error:
            failed[case.name] = str(error)
    assert failed == {}


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(SHARDS))
def test_the_shape_of_each_result_is_folded_to_the_one_that_the_runtime_gives(shard):
    failed, folded = {}, 0
    for case, original in cases_in(shard):
        model = onnx.ModelProto.FromString(original.SerializeToString())
        results = [port.name for port in model.graph.output if port.type.HasField("tensor_type")]
        if not results or not any(opset.domain == "" for opset in model.opset_import):
            continue
        del model.graph.output[:]
        for name in results:
            model.graph.node.append(onnx.helper.make_node("Shape", [name], [f"shape of {name}"]))
            model.graph.output.append(
                onnx.helper.make_tensor_value_info(f"shape of {name}", onnx.TensorProto.INT64, [None])
            )
        try:
            wanted = session(model, optimize=False).run(None, feeds_of(case, model))
        except RUNTIME_ERRORS:
            continue
        optimized = bitwright.optimize(model).model.to_proto()
        folded += all(node.op_type != "Shape" for node in optimized.graph.node)
        if not is_close(wanted, session(optimized, optimize=False).run(None, feeds_of(case, model)), case):
            failed[case.name] = wanted
    assert failed == {} and folded > 300


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(SHARDS))
def test_quantize_writes_a_model_that_runs_or_refuses_clearly(shard):
    failed, quantized = {}, 0
    for case, model in cases_in(shard):
        feeds = feeds_of(case, model)
        for options in ({"precision": "w8a8"}, {"precision": "w8a8", "target": "qnn"}, {"precision": "w8-dynamic"}):
            try:
                result = bitwright.quantize(model, [feeds], verify=False, threads=1, **options)
                session(result.model.to_bytes()).run(None, feeds)
                quantized += any(layer.precision != "float" for layer in result.layers + result.operators)
            except bitwright.InputError as error:
                if "; " not in str(error):
                    failed[case.name] = f"no remedy: {error}"
            except (bitwright.InternalError, *RUNTIME_ERRORS) as error:
                failed[case.name] = f"{options}: {error}"
    assert failed == {} and quantized > 100
