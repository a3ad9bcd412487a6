"""Input past a limit is refused, without the memory or the time that it asks for."""

import io
import re
import resource
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image
from support import BITWRIGHT, build, lay_out, operators, perceptron, quantize, residual_net


def frugally(arguments, status=2):
    """Standard error of a job that may take a gigabyte, and a few seconds of the CPU."""

    def confine():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    job = subprocess.run(
        [BITWRIGHT, *arguments.split()], preexec_fn=confine, capture_output=True, text=True, check=False
    )
    assert job.returncode == status and "out of memory" not in job.stderr, job.stderr
    return job.stderr


def field(number, content):
    """One field of a message. Python's protobuf builds no deep ones."""
    length, header = len(content), bytearray([number << 3 | 2])
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length]) + content


def with_graph(graph):
    Path("model.onnx").write_bytes(
        onnx.ModelProto(ir_version=8, opset_import=[helper.make_opsetid("", 17)]).SerializeToString() + field(7, graph)
    )


@pytest.mark.parametrize("depth", [65, 500])
def test_nesting_of_sub_graphs(depth):
    port = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1])
    graph = b""
    for _ in range(depth + 1):
        attribute = onnx.AttributeProto(name="body", type=onnx.AttributeProto.GRAPH).SerializeToString()
        node = helper.make_node("Wrap", [], ["y"], domain="mine").SerializeToString()
        graph = (
            field(1, node + field(5, attribute + field(6, graph))) + onnx.GraphProto(output=[port]).SerializeToString()
        )
    with_graph(graph)
    assert "nest more than 64 deep" in frugally("inspect model.onnx")


def test_nodes():
    node = field(1, helper.make_node("Neg", ["x"], ["y"]).SerializeToString())
    with_graph(
        node * 1_000_001 + onnx.GraphProto(output=[helper.make_empty_tensor_value_info("y")]).SerializeToString()
    )
    assert "limit of 1000000 nodes" in frugally("inspect model.onnx")


@pytest.mark.parametrize(("last", "message"), [("Neg", "limit of 1000000 nodes"), ("mine.f0", "calls itself")])
def test_functions_that_expand_without_end(last, message):
    header = '<domain: "mine", opset_import: ["": 17, "mine": 1]>'
    calls = [f"mine.f{level}" for level in range(1, 50)] + [last]
    functions = [f"{header} f{level} (a) => (c) {{ b = {call}(a)  c = {call}(b) }}" for level, call in enumerate(calls)]
    onnx.save(
        build(f"(float[2] x) => (float[2] y) {{ y = mine.f0(x) }} {' '.join(functions)}", domains=["mine"]),
        "model.onnx",
    )
    assert message in frugally("inspect model.onnx")


@pytest.mark.parametrize(
    ("dims", "message"),
    [([2**21, 2**21], "limit"), ([2**62, 4], "limit"), ([2**18, 2**18], "bytes"), ([-3, 4], "negative")],
)
@pytest.mark.parametrize("is_external", [False, True])
def test_a_weight_that_declares_more_than_it_holds(dims, message, is_external):
    onnx.save(perceptron(), "model.onnx", save_as_external_data=is_external, location="weights")
    model = onnx.load("model.onnx", load_external_data=False)
    model.graph.initializer[0].dims[:] = dims
    Path("model.onnx").write_bytes(model.SerializeToString())
    assert re.search(f"model.onnx.*'w1'.*{message}", frugally("inspect model.onnx"))


@pytest.mark.parametrize(
    "making",
    [
        "huge = ConstantOfShape(sizes)",
        "huge = Expand(one, sizes)",
        "huge = Tile(one, sizes)",
        "huge = Add(row, column)",
        "huge = MatMul(column, row)",
        "huge = Range(zero, far, unit)",
        "huge = Pad(one, pads)",
    ],
)
def test_a_huge_constant_is_not_computed_in_advance(making):
    side = 2**16
    constants = {"sizes": np.array([side, side]), "one": np.ones((1, 1)), "pads": np.array([0, 0, side, side])}
    constants |= {"row": np.ones((1, side)), "column": np.ones((side, 1)), "zero": 0.0, "far": 4e9, "unit": 1.0}
    onnx.save(build(f"(float[1,1] x) => (float[m,n] y) {{ {making}  y = Mul(x, huge) }}", **constants), "model.onnx")
    frugally("optimize model.onnx -o out.onnx", status=0)
    assert making.split()[2].split("(")[0] in operators()


def npy(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue() + bytes(128)


@pytest.mark.parametrize("shape", [(2**30, 32), (2**62, 32)])
def test_samples_that_declare_more_than_they_hold(shape):
    onnx.save(perceptron(), "model.onnx")
    Path("x.npy").write_bytes(npy(shape))
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy(shape))
    for name in ("x.npy", "x.npz"):
        assert re.search(f"{name}.*(cut short|limit)", frugally(f"calibrate model.onnx --data {name} -o stats"))


@pytest.mark.parametrize("name", ["wide.png", "wide.jpg"])
def test_the_side_of_an_image(name):
    onnx.save(residual_net(), "model.onnx")
    Path("photos").mkdir()
    Image.new("RGB", (16385, 1)).save(Path("photos", name))
    assert re.search(f"{name}.*16384", frugally("calibrate model.onnx --data photos --pixel-range 1 -o stats"))


def test_a_fixed_batch_far_beyond_the_samples_is_not_filled():
    onnx.save(perceptron(2**30), "model.onnx")
    np.save("x.npy", np.ones((4, 32), "f4"))
    assert re.search("x.npy.*1073741824", frugally("calibrate model.onnx --data x.npy -o stats"))


@pytest.mark.parametrize("text", ["global: " + "[" * 100_000, "#" * (2**24 + 1)], ids=["deep", "long"])
def test_configs(text):
    lay_out(perceptron())
    Path("config.yaml").write_text(text)
    assert "config.yaml" in frugally("quantize model.onnx --config config.yaml -o out.onnx")


@pytest.mark.parametrize("location", ["../secret", "{outer}/secret", "link", "sub/../../secret"])
def test_external_data_stays_in_the_models_folder(location):
    Path("inner/sub").mkdir(parents=True)
    onnx.save(perceptron(), "model.onnx", save_as_external_data=True, location="secret")
    Path("inner/link").symlink_to("../secret")
    model = onnx.load("model.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.format(outer=Path.cwd())
    Path("inner/model.onnx").write_bytes(model.SerializeToString())
    assert "outside the model's folder" in frugally("inspect inner/model.onnx")


def test_external_data_in_a_place_that_is_only_carried_stays_in_the_folder_too():
    values = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[4], data_location=TensorProto.EXTERNAL)
    values.external_data.add(key="location", value="../secret")
    model = build("(float[4] x) => (float[4] y) { y = Add(x, w) }")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(np.arange(4)), [4])
    )
    Path("model.onnx").write_bytes(model.SerializeToString())
    assert re.search("sparse.*another file", frugally("optimize model.onnx -o out.onnx"))


class Tripwire:
    def __reduce__(self):
        return Path("unpickled").touch, ()


def test_nothing_is_unpickled():
    lay_out(perceptron())
    np.savez("samples/3.npz", x=np.array([[Tripwire()] * 32], object))
    assert re.search("3.npz.*never unpickled", frugally("calibrate model.onnx --data samples -o stats"))
    np.savez("samples/3.npz", x=np.ones((2, 32), "f4"), notes=np.array([Tripwire()], object))
    quantize("--no-verify")
    assert not Path("unpickled").exists()
