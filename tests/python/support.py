"""Builds small jobs in the current folder, and judges results with ONNX Runtime, the ONNX checker and NumPy alone."""

import copy
import importlib.util
import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
BITWRIGHT = ROOT / "build" / "bin" / "bitwright"
NATIVE = ROOT / "build" / "tests"
COMPILER = ROOT / ".toolchain/prefix/bin/x86_64-conda-linux-gnu-g++"
RUNTIME_RELEASE = int(onnxruntime.__version__.split(".")[1])
RUNTIME_ERRORS = (RuntimeError, *onnxruntime.capi.onnxruntime_pybind11_state.__dict__.values())
RUNTIME_ERRORS = tuple(each for each in RUNTIME_ERRORS if isinstance(each, type) and issubclass(each, Exception))
onnxruntime.set_default_logger_severity(3)


def needs_runtime(release):
    return pytest.mark.skipif(release > RUNTIME_RELEASE, reason=f"needs ONNX Runtime 1.{release}")


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


def build(graph, opset=17, domains=(), **constants):
    """From ONNX's text form. A constant given as a tuple is a seeded weight of that shape."""
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    model = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{imports}]> main {graph}")
    rng = np.random.default_rng(0)
    for name, value in constants.items():
        if isinstance(value, tuple):
            value = rng.normal(size=value) * (np.prod(value) / max(value)) ** -0.5 * (0.2 if len(value) == 1 else 1)
        array = np.asarray(value)
        array = array.astype("f4") if array.dtype == "f8" else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def residual_net():
    return build(
        """(float[batch,3,12,12] image) => (float[batch,10] logits) {
            ["/stem/Conv"] a = Conv<pads=[1,1,1,1]>(image, w1)
            ["/stem/norm/BatchNormalization"] n = BatchNormalization(a, gain, shift, shift, gain)
            ["/stem/Relu"] r = Relu(n)
            ["/body/conv1/Conv"] b = Conv<pads=[1,1,1,1]>(r, w2, b2)
            ["/body/Relu"] s = Relu(b)
            ["/body/conv2/Conv"] c = Conv<pads=[1,1,1,1]>(s, w3)
            ["/body/Add"] joined = Add(c, r)
            ["/pool/MaxPool"] p = MaxPool<kernel_shape=[4,4], strides=[4,4]>(joined)
            ["/Flatten"] f = Flatten(p)
            ["/head/Gemm"] logits = Gemm<transB=1>(f, w4, b4) }""",
        w1=(32, 3, 3, 3),
        gain=np.linspace(0.5, 2, 32),
        shift=(32,),
        w2=(32, 32, 3, 3),
        b2=(32,),
        w3=(32, 32, 3, 3),
        w4=(10, 288),
        b4=(10,),
    )


def perceptron(batch="batch"):
    graph = f"""(float[{batch},32] x) => (float[{batch},16] y) {{
        ["/fc1/MatMul"] h = MatMul(x, w1)  ["/act/Relu"] r = Relu(h)  ["/fc2/MatMul"] y = MatMul(r, w2) }}"""
    return build(graph, w1=(32, 64), w2=(64, 16))


def draw(model, count, seed=1):
    """Uniform samples, with 2 for every symbolic dimension."""
    rng = np.random.default_rng(seed)
    stored = {tensor.name for tensor in model.graph.initializer}
    types = {port.name: port.type.tensor_type for port in model.graph.input if port.name not in stored}

    def values(tensor):
        shape = [dim.dim_value or 2 for dim in tensor.shape.dim]
        return rng.uniform(-1, 1, shape).astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))

    return [{name: values(tensor) for name, tensor in types.items()} for _ in range(count)]


def save_samples(samples, folder="samples"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for index, sample in enumerate(samples):
        np.savez(Path(folder, f"{index}.npz"), **sample)
    return folder


def lay_out(model, samples=None):
    """Writes model.onnx and samples/."""
    onnx.save(model, "model.onnx")
    save_samples(samples or draw(model, 24))
    return model


def without_preload():
    """The compiler takes over the signal by which VNNI is hidden, and would crash."""
    return os.environ | {"LD_PRELOAD": ""}


def run(*arguments, status=0):
    result = subprocess.run([BITWRIGHT, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result


def report_of(*arguments):
    return json.loads(run(*arguments, "--json", "-").stdout)


def quantize(*options, precision="w8a8", data="samples", config=None):
    """From model.onnx to out.onnx, which must pass the checker. Returns the JSON result."""
    if config is not None:
        Path("config.yaml").write_text(config)
    given = {"--precision": precision, "--data": data, "--config": config is not None and "config.yaml"}
    words = [word for option, value in given.items() if value for word in (option, value)]
    report = report_of("quantize", "model.onnx", "-o", "out.onnx", *words, *options)
    onnx.checker.check_model("out.onnx", full_check=True)
    return report


def precisions(report):
    return {layer["name"]: layer["precision"] for layer in report["layers"]}


def files_here():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refuses(arguments, *patterns):
    """Exit status 2, a message that matches each pattern, and no file made or changed."""
    before = files_here()
    message = run(*(arguments.split() if isinstance(arguments, str) else arguments), status=2).stderr
    for pattern in patterns:
        assert re.search(pattern, message), message
    assert files_here() == before


def with_exact_sums(model):
    """Without VNNI, even a MatMulInteger that stands alone saturates. A MatMul of int32 computes what it should."""
    model = onnx.load(model) if isinstance(model, str | Path) else copy.deepcopy(model)

    def widened(node):
        for side in (0, 1):
            codes, zero = node.input[side], node.input[side + 2] if len(node.input) > side + 2 else ""
            name = f"{node.output[0]}/{side}"
            yield onnx.helper.make_node("Cast", [codes], [f"{name}/codes" if zero else name], to=onnx.TensorProto.INT32)
            if zero:
                yield onnx.helper.make_node("Cast", [zero], [f"{name}/zero"], to=onnx.TensorProto.INT32)
                yield onnx.helper.make_node("Sub", [f"{name}/codes", f"{name}/zero"], [name])
        yield onnx.helper.make_node("MatMul", [f"{node.output[0]}/0", f"{node.output[0]}/1"], node.output)

    def widen(graph):
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    widen(attribute.g)
        nodes = [new for node in graph.node for new in (widened(node) if node.op_type == "MatMulInteger" else [node])]
        graph.ClearField("node")
        graph.node.extend(nodes)

    widen(model.graph)
    return model


def session(model, optimize=True, optimized_file=None, library=None, settings=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for key, value in (settings or {}).items():
        options.add_session_config_entry(key, value)
    if library:
        options.register_custom_ops_library(str(library))
    if optimized_file:
        options.optimized_model_filepath = optimized_file
    return onnxruntime.InferenceSession(model.SerializeToString() if hasattr(model, "graph") else model, options)


def outputs(model, samples, optimize=True, settings=None):
    """Each output over all samples, flat. Without optimization, they are what the graph says, on any CPU."""
    running = session(model if optimize else with_exact_sums(model), optimize, settings=settings)
    runs = [running.run(None, {port.name: sample[port.name] for port in running.get_inputs()}) for sample in samples]
    return [np.concatenate([part.ravel() for part in output]).astype("f8") for output in zip(*runs, strict=True)]


def session_settings(target):
    """Those of a session that computes what the target does. The default target needs none."""
    if target == "ort-cpu":
        return {}
    # Without VNNI, full 8-bit weights saturate. The fusions of the CPU are not those of an accelerator.
    return {"session.x64quantprecision": "1", "session.disable_quant_qdq": str(int(not target.startswith("ort-cpu")))}


def decibels(want, got):
    return 10 * np.log10(float(np.sum(np.square(want))) / max(float(np.sum(np.square(want - got))), 1e-300))


def streamed(model, frames, states):
    """The first output over a stream, in which each input of `states` takes the named output of the frame before."""
    running, state, results = session(model), {}, []
    for frame in frames:
        first, *rest = running.run([running.get_outputs()[0].name, *states.values()], frame | state)
        state = dict(zip(states, rest, strict=True))
        results.append(first)
    return np.array(results, "f8")


def metrics_of(report, output=None):
    """The verdict's values by metric, on that output or else the first that has each."""
    listed = [each for each in report["verdict"]["metrics"] if output in (None, each["output"])]
    return {each["metric"]: each["value"] for each in reversed(listed)}


def tasks_of(report):
    return {task["output"]: task["task"] for task in report["verdict"]["tasks"]}


def sqnr(samples, model="out.onnx", reference="model.onnx", optimize=True, settings=None):
    """Of the worst output, in dB."""
    pairs = zip(outputs(reference, samples), outputs(model, samples, optimize, settings), strict=True)
    return min(decibels(want, got) for want, got in pairs)


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def operators(path="out.onnx"):
    return Counter(node.op_type for node in all_nodes(onnx.load(path, load_external_data=False).graph))


def kernels(path="out.onnx"):
    """The operators that the runtime really runs."""
    session(path, optimized_file="optimized.onnx")
    return operators("optimized.onnx")


def input_quantizer(name, path="out.onnx"):
    """The scale and zero point with which a value is quantized."""
    graph = onnx.load(path).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    node = next(node for node in graph.node if node.op_type == "QuantizeLinear" and node.input[0] == name)
    return constants[node.input[1]].item(), constants[node.input[2]].item()
