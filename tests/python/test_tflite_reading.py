"""TFLite files into the commands: old, unusual and damaged ones, against Google's runtimes and schema."""

import io
import re
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import (
    ROOT,
    build,
    decibels,
    draw,
    lay_out,
    outputs,
    perceptron,
    refuses,
    report_of,
    residual_net,
    run,
    save_samples,
    session,
)
from test_tflite import JOB, QUICK, quantized_file
from tflite_files import (
    file_operators,
    file_outputs,
    interpreter,
    one_operator,
    raw_outputs,
    schema,
    store,
    tables,
)

import bitwright

STORED = ROOT / "tests" / "stored"


def test_every_command_reads_it():
    model = lay_out(residual_net(), [{"image": each["image"][:1]} for each in draw(residual_net(), 12)])
    run("optimize", "model.onnx", "-o", "float.tflite")
    run("quantize", *JOB, "--target", "tflite-micro", *QUICK)
    assert report_of("inspect", "out.tflite")["operators"]["Conv"] == 3
    compared = report_of(
        "compare", "model.onnx", "out.tflite", "--data", "samples", "--no-diagnosis", "--target", "tflite-micro"
    )
    rows = [dict(np.load(file)) for file in Path("samples").iterdir()]
    real = decibels(outputs(model, rows)[0], file_outputs(rows, [(1, 10)], engine="micro")[0])
    assert compared["verdict"]["sqnr_db"] == pytest.approx(real, abs=0.05)
    assert compared["verdict"]["bytes"] == Path("out.tflite").stat().st_size
    assert [layer["op"] for layer in compared["layers"] if layer["precision"] == "w8a8"].count("Conv") == 3
    assert bitwright.verify("model.onnx", "out.tflite", "samples", target="tflite-micro").sqnr_db == pytest.approx(
        real, abs=0.05
    )

    save_samples([{"image": np.moveaxis(row["image"], 1, 3)} for row in rows], "last")
    assert (
        report_of("quantize", "float.tflite", "--data", "last", "-o", "q.onnx", "--precision", "w8a8")["verdict"][
            "sqnr_db"
        ]
        > 25
    )
    assert report_of("compare", "float.tflite", "out.tflite", "--data", "last")["verdict"]["sqnr_db"] > 25
    run("import", "out.tflite", "-o", "plain.onnx", "--save-plan", "plan.json")
    run("lower", "plain.onnx", "--plan", "plan.json", "-o", "again.tflite")
    codes = [np.random.default_rng(0).integers(-128, 128, (1, 12, 12, 3), "i1")]
    assert np.array_equal(raw_outputs("again.tflite", codes), raw_outputs("out.tflite", codes))
    refuses("optimize out.tflite -o out.tflite", "input")


def test_an_image_whose_sides_equal_its_channels_compares():
    graph = "(float[1,6,6,6] x) => (float[1,6,6,6] y) { c = Conv<pads=[1,1,1,1]>(x, w)  y = Relu(c) }"
    lay_out(build(graph, w=(6, 6, 3, 3)))
    run("optimize", "model.onnx", "-o", "out.tflite")
    for pair in (["model.onnx", "out.tflite"], ["out.tflite", "model.onnx"]):
        assert report_of("compare", *pair, "--data", "samples", "--no-diagnosis")["verdict"]["sqnr_db"] > 100


def test_metadata_and_label_files_survive_onnx():
    file = tables(quantized_file())
    file.buffers += [schema.BufferT(data=np.arange(256, dtype="u1")), schema.BufferT(data=np.ones(4, "u1"))]
    names = ["TFLITE_METADATA", "OfflineMemoryAllocation"]
    file.metadata = [schema.MetadataT(name, len(file.buffers) - 2 + i) for i, name in enumerate(names)]
    file.signatureDefs[0].signatureKey, file.signatureDefs[0].inputs[0].name = "classify", "picture"
    file.description = "long" * 1000
    with zipfile.ZipFile(store(file, "in.tflite"), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    run("optimize", "in.tflite", "-o", "between.onnx")
    run("optimize", "between.onnx", "-o", "out.tflite")
    [entry], written = tables().metadata, Path("out.tflite").read_bytes()
    assert entry.name == b"TFLITE_METADATA" and bytes(tables().buffers[entry.buffer].data) == bytes(range(256))
    assert zipfile.ZipFile(io.BytesIO(written)).read("labels.txt") == b"cat\ndog\n"
    # Some readers count the directory's offset from the start of the file.
    assert written[int.from_bytes(written[-6:-2], "little") :].startswith(b"PK\1\2")
    assert interpreter("out.tflite").get_signature_list()["classify"]["inputs"] == ["picture"]


def test_a_stored_translation_is_written_whole():
    run("optimize", STORED / "tflite-1.onnx", "-o", "out.tflite")
    assert file_operators()["UNIDIRECTIONAL_SEQUENCE_LSTM"] == 1 and tables().metadata[0].name == b"TFLITE_METADATA"
    assert zipfile.ZipFile("out.tflite").read("labels.txt") == b"cat\ndog\n"


def test_sparse_weights():
    values, columns, starts = np.arange(1, 7, dtype="f4"), [1, 0, 1], [0, 1, 1, 3]
    file = one_operator("DENSIFY", [values], (3, 4))
    rows, blocks, inner = (schema.DimensionMetadataT(denseSize=size) for size in (3, 0, 2))
    blocks.format, blocks.arraySegmentsType, blocks.arrayIndicesType = 1, 1, 3
    blocks.arraySegments, blocks.arrayIndices = schema.Int32VectorT(starts), schema.Uint8VectorT(columns)
    sparse = file.subgraphs[0].tensors[0]
    sparse.shape, sparse.sparsity = [3, 4], schema.SparsityParametersT([0, 1, 2], [1], [rows, blocks, inner])
    [dense] = session(bitwright.load(store(file, "in.tflite")).to_proto()).run(None, {})
    assert np.array_equal(dense, raw_outputs("in.tflite", [])[0]) and dense.sum() == 21


def test_what_cannot_be_read_is_named():
    file = one_operator("CUSTOM", [(1, 4)], (1, 4))
    file.operatorCodes[0].customCode = "MyOwnLayer"
    refuses(["inspect", store(file, "custom.tflite")], "'custom.tflite'.*'t1'.*custom operator 'MyOwnLayer'")
    refuses(["inspect", store(one_operator("SVDF", [(1, 4)], (1, 4)), "rare.tflite")], "SVDF")
    refuses(["inspect", store(one_operator("TANH", [(1, 4)], (1, 5)), "shapes.tflite")], "do not fit")
    Path("cut.tflite").write_bytes(Path(quantized_file()).read_bytes()[:-2000])
    refuses("inspect cut.tflite", "'cut.tflite'.*damaged")
    file = one_operator("DENSIFY", [np.ones(1, "f4")], (1 << 15, 1 << 15))
    file.subgraphs[0].tensors[0].shape = [1 << 15, 1 << 15]
    refuses(["inspect", store(file, "bomb.tflite")], "32 times its size")


def test_a_placeholder_is_not_taken_for_a_shape():
    file = one_operator("RESIZE_BILINEAR", [(1, 4, 4, 2), np.array([8, 8], "i4")], (1, 1, 1, 2))
    file.subgraphs[0].tensors[2].shapeSignature = [-1, -1, -1, 2]
    refuses(["inspect", store(file, "free.tflite")], "RESIZE_BILINEAR.*free dimensions")


def test_hostile_shapes_are_refused():
    file = one_operator("ADD", [(4,), np.ones(4, "f4")], (4,))
    axes = [schema.DimensionMetadataT(0, 2**31 - 1), schema.DimensionMetadataT(0, 1)]
    file.subgraphs[0].tensors[1].sparsity = schema.SparsityParametersT([1, 0], [0], axes)
    refuses(["inspect", store(file, "block.tflite")], "no such block")

    # A scalar is padded, with an image for its fill.
    file = one_operator("MAX_POOL_2D", [(1, 4, 4, 2)], (1, 4, 4, 2), schema.Pool2DOptionsT(0, 1, 1, 1, 1))
    graph = file.subgraphs[0]
    file.buffers += [schema.BufferT(data=np.zeros(4, "u1")), schema.BufferT()]
    graph.tensors += [schema.TensorT([], buffer=1), schema.TensorT([0, 2], 2, 2), schema.TensorT([1, 4, 4, 2])]
    file.operatorCodes.append(schema.OperatorCodeT(60, builtinCode=60))
    graph.operators, graph.outputs = [*graph.operators, schema.OperatorT(1, [2, 3, 1], [4])], [4]
    refuses(["inspect", store(file, "pad.tflite")], "PADV2")


def first_converters_layer():
    weights = np.arange(-120, 120, 10, "i1").reshape(3, 8).view("u1")
    file = one_operator("FULLY_CONNECTED", [(1, 8), weights, np.zeros(3, "f4")], (1, 3))
    file.subgraphs[0].tensors[1].quantization = schema.QuantizationParametersT(scale=[0.01], zeroPoint=[0])
    return file


@pytest.mark.parametrize(
    "make", [first_converters_layer, lambda: one_operator("SELECT", [np.array([True, False]), (2, 2), (2, 2)], (2, 2))]
)
def test_older_forms_are_read_as_litert_runs_them(make):
    run("optimize", store(make(), "in.tflite"), "-o", "out.onnx")
    [sample] = draw(onnx.load("out.onnx"), 1)
    want = raw_outputs("in.tflite", list(sample.values()), "litert")[0]
    assert decibels(want, session("out.onnx").run(None, sample)[0]) > 35


@pytest.mark.parametrize(("kind", "engine"), [("INT32", "micro"), ("INT64", "litert")])
def test_an_index_keeps_its_type(kind, engine):
    number = getattr(schema.TensorType, kind)
    file = one_operator("ARG_MAX", [(1, 5), np.array([1], "i4")], (1,), schema.ArgMaxOptionsT(number))
    file.subgraphs[0].tensors[2].type = number
    run("optimize", store(file, "in.tflite"), "-o", "out.tflite")
    [index] = raw_outputs("out.tflite", [np.array([[0, 1, 5, 2, 3]], "f4")], engine)
    assert (index.dtype, index.tolist()) == (kind.lower(), [2])


def test_a_file_without_names_is_judged():
    file = one_operator("BATCH_MATMUL", [(1, 3, 3), (1, 3, 3)], (1, 3, 3), schema.BatchMatMulOptionsT())
    for tensor in file.subgraphs[0].tensors:
        tensor.name = None
    lay_out(build("(float[1,3,3] a, float[1,3,3] b) => (float[1,3,3] y) { y = MatMul(a, b) }"))
    report = report_of("compare", "model.onnx", store(file, "in.tflite"), "--data", "samples", "--no-diagnosis")
    assert report["verdict"]["sqnr_db"] > 100


def test_a_table_with_a_scale_for_each_column():
    table, scales = np.arange(16, dtype="i1").reshape(4, 4), np.array([0.01, 0.1, 1, 10], "f4")
    graph = "(int64[2] i) => (float[2,4] y) { d = DequantizeLinear<axis=1>(t, s, z)  y = Gather(d, i) }"
    onnx.save(build(graph, t=table, s=scales, z=np.zeros(4, "i1")), "model.onnx")
    run("optimize", "model.onnx", "-o", "out.tflite")
    assert np.allclose(raw_outputs("out.tflite", [np.array([0, 3], "i4")])[0], table[[0, 3]] * scales)


def test_a_damaged_file_is_read_or_refused():
    whole, rng, refused = (
        np.frombuffer(Path(quantized_file(perceptron(1))).read_bytes(), "u1"),
        np.random.default_rng(0),
        0,
    )
    for _ in range(300):
        damaged = whole.copy()
        damaged[rng.integers(-1500, 300, 3)] = rng.choice([0, 1, 127, 255], 3)
        try:
            bitwright.load(damaged.tobytes())
        except bitwright.InputError:
            refused += 1
    assert 50 < refused < 300


def test_our_schema_agrees_with_googles():
    ours = re.sub(r"//.*", "", (ROOT / "src/bitwright/tflite/schema.fbs").read_text())
    theirs = Path(schema.__file__).read_text()
    official = {
        "Type": "TensorType",
        "Op": "BuiltinOperator",
        "Activation": "ActivationFunctionType",
        "Options": "BuiltinOptions",
    }
    sizes = {
        "byte": "Int8",
        "ubyte": "Uint8",
        "int": "Int32",
        "uint": "Uint32",
        "ulong": "Uint64",
        "float": "Float32",
        "bool": "Bool",
    }
    for kind, name, body in re.findall(r"(enum|union) (\w+)[^{]*\{(.*?)\}", ours, re.S):
        for number, (member, given) in enumerate(re.findall(r"(\w+)(?: = (\d+))?", body), start=kind == "union"):
            assert getattr(getattr(schema, official.get(name, name)), member) == int(given or number)
    listed = re.findall(r"table (\w+) \{(.*?)\}", ours, re.S)
    for table, body in listed:
        slot = 0
        for field, kind, default, rest in re.findall(r"(\w+): (\S+?)(?: = (\w+))?( \(.*?\))?;", body):
            slot += kind in ("Options", "SparseIndexVector")
            if "deprecated" not in rest:
                adder = f"def {table}Add{field.title().replace('_', '')}"
                adder += r"\(.*\s+builder.Prepend(\w+)Slot\((\d+), .*, (\S+)\)"
                size, place, usual = re.search(adder, theirs).groups()
                assert (int(place), float(usual)) == (slot, bool(default)) and size == sizes.get(kind, size), (
                    table,
                    field,
                )
            slot += 1
    assert len(listed) > 35
