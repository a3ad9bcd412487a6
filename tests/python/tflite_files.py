"""Runs TFLite files on Google's runtimes, and reads and edits them by Google's schema."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
micro = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
litert = pytest.importorskip("ai_edge_litert.interpreter")
flatbuffers = pytest.importorskip("flatbuffers")

NAMES = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}


def tables(path="out.tflite"):
    return schema.ModelT.InitFromPackedBuf(bytearray(Path(path).read_bytes()), 0)


def store(model, path):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    Path(path).write_bytes(builder.Output())
    return path


def named_operators(model):
    codes = [NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)] for code in model.operatorCodes]
    return [(codes[op.opcodeIndex], op) for op in model.subgraphs[0].operators]


def file_operators(path="out.tflite"):
    return Counter(name for name, _ in named_operators(tables(path)))


def one_operator(name, inputs, result, options=None):
    """Each input is a shape, which makes a float input of the file, or an array, which makes a constant."""
    graph, buffers = schema.SubGraphT(tensors=[], inputs=[]), [schema.BufferT()]
    results = result if isinstance(result, list) else [result]
    for index, given in enumerate([*inputs, *results]):
        tensor = schema.TensorT(shape=list(given if isinstance(given, tuple) else given.shape), name=f"t{index}")
        if not isinstance(given, tuple):
            tensor.type, tensor.buffer = getattr(schema.TensorType, given.dtype.name.upper()), len(buffers)
            buffers.append(schema.BufferT(data=np.frombuffer(given.tobytes(), "u1")))
        elif index < len(inputs):
            graph.inputs.append(index)
        graph.tensors.append(tensor)
    graph.outputs = list(range(len(inputs), len(graph.tensors)))
    op = schema.OperatorT(inputs=list(range(len(inputs))), outputs=graph.outputs, builtinOptions=options)
    op.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
    graph.operators, number = [op], getattr(schema.BuiltinOperator, name)
    code = schema.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), builtinCode=number, version=1 + (number == 130))
    return schema.ModelT(version=3, operatorCodes=[code], subgraphs=[graph], buffers=buffers)


def interpreter(path, engine="reference"):
    kinds = litert.OpResolverType
    made = litert.Interpreter(
        str(path), experimental_op_resolver_type=kinds.AUTO if engine == "litert" else kinds.BUILTIN_REF
    )
    made.allocate_tensors()
    return made


def raw_outputs(path, inputs, engine="reference", running=None):
    """Of one run, on arrays in the file's own types and layouts."""
    running = running or interpreter(path, engine)
    if engine == "micro":
        small = micro.Interpreter.from_file(str(path), arena_size=1 << 22)
        for position, array in enumerate(inputs):
            small.set_input(array, position)
        small.invoke()
        return [small.get_output(position) for position in range(len(running.get_output_details()))]
    for port, array in zip(running.get_input_details(), inputs, strict=True):
        running.set_tensor(port["index"], array)
    running.invoke()
    return [running.get_tensor(port["index"]) for port in running.get_output_details()]


def file_outputs(samples, shapes, path="out.tflite", engine="reference"):
    """As `support.outputs` gives them for the ONNX model, whose outputs have those shapes."""
    running = interpreter(path, engine)

    def encoded(array, port):
        array = array if array.shape == tuple(port["shape"]) else np.moveaxis(array, 1, 3)
        scale, zero = port["quantization"]
        if scale:
            limits = np.iinfo(port["dtype"])
            array = np.clip(np.rint(array / scale) + zero, limits.min, limits.max)
        return np.ascontiguousarray(array, port["dtype"]).reshape(port["shape"])

    def decoded(array, port, shape):
        scale, zero = port["quantization"]
        array = array if array.shape == tuple(shape) else np.moveaxis(array, 3, 1)
        assert array.shape == tuple(shape)
        return (array.astype("f8").ravel() - zero) * (scale or 1)

    runs = []
    for sample in samples:
        inputs = [encoded(*pair) for pair in zip(sample.values(), running.get_input_details(), strict=True)]
        results = raw_outputs(path, inputs, engine, running)
        runs.append([decoded(*each) for each in zip(results, running.get_output_details(), shapes, strict=True)])
    return [np.concatenate(output) for output in zip(*runs, strict=True)]


def vela(path="out.tflite"):
    """Returns what Vela prints."""
    command = [
        sys.executable,
        "-m",
        "ethosu.vela",
        path,
        "--accelerator-config",
        "ethos-u55-128",
        "--verbose-cycle-estimate",
    ]
    return subprocess.check_output(command, text=True)
