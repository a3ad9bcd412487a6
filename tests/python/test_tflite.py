"""TFLite files in and out of the commands, against Google's runtimes and schema, and Arm's compiler."""

import io
import json
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from support import (
    COMPILER,
    ROOT,
    build,
    decibels,
    draw,
    lay_out,
    outputs,
    perceptron,
    precisions,
    refuses,
    report_of,
    residual_net,
    run,
    save_samples,
    session,
    without_preload,
)
from tflite_files import (
    file_operators,
    file_outputs,
    interpreter,
    micro,
    named_operators,
    one_operator,
    raw_outputs,
    schema,
    store,
    tables,
    vela,
)

import bitwright

JOB = ["model.onnx", "--data", "samples", "-o", "out.tflite"]
QUICK = ["--precision", "w8a8", "--effort", "low", "--no-verify"]
STORED = ROOT / "tests" / "stored"


def real_sqnr(model, samples, engine="reference"):
    rows = [{name: array[i : i + 1] for name, array in sample.items()} for sample in samples for i in range(2)]
    shapes = [each.shape for each in session(model).run(None, rows[0])]
    return min(map(decibels, outputs(model, rows), file_outputs(rows, shapes, engine=engine)))


def quantized_file(model=None, name="in.tflite"):
    model = model or residual_net()
    bitwright.quantize(model, draw(model, 8), target="tflite-micro", precision="w8a8", verify=False).save(name)
    return name


@pytest.mark.parametrize(("target", "engine"), [("litert", "litert"), ("tflite-micro", "micro"), ("ethos-u", "micro")])
def test_the_verdict_is_of_the_file_on_its_runtime(target, engine):
    model = lay_out(residual_net())
    held = draw(model, 6, seed=5)
    job = [*JOB, "--eval-data", save_samples(held, "held"), "--precision", "w8a8", "--target", target]
    report = report_of("quantize", *job)
    verdict, [port] = report["verdict"], interpreter("out.tflite").get_input_details()
    assert verdict["sqnr_db"] == pytest.approx(real_sqnr(model, held, engine), abs=0.05) and verdict["sqnr_db"] > 25
    assert verdict["bytes"] == Path("out.tflite").stat().st_size and not verdict["simulated"]
    assert not report["violations"] and (verdict["speedup"] is None) == (target != "litert")
    assert port["shape"].tolist() == [1, 12, 12, 3] and port["dtype"] == (np.float32 if target == "litert" else np.int8)
    assert interpreter("out.tflite").get_signature_list() == {
        "serving_default": {"inputs": ["image"], "outputs": ["logits"]}
    }
    assert not {"TRANSPOSE", "RELU", "PAD", "RESHAPE"} & set(file_operators())
    # The residual and both sides of the second convolution are live at once.
    arena = verdict["arena"]
    assert (arena["peak_bytes"], arena["node"], arena["op"]) == (3 * 32 * 12 * 12, "/body/conv2/Conv", "CONV_2D")
    if target == "tflite-micro":
        micro.Interpreter.from_file("out.tflite", arena_size=arena["bytes"]).invoke()
        with pytest.raises(RuntimeError):
            micro.Interpreter.from_file("out.tflite", arena_size=arena["bytes"] * 9 // 10)
    if target == "ethos-u":
        assert verdict["fallbacks"] == [] and f" {verdict['cycles']:.0f} cycles" in vela()


def test_the_default_for_a_small_device_has_8_bits_where_those_do():
    lay_out(build("(float[1,32] x) => (float[1,4] y) { h = MatMul(x, w) y = Softmax(h) }", w=(32, 4)))
    run("quantize", *JOB, "--target", "tflite-micro")
    assert file_operators() == {"FULLY_CONNECTED": 1, "SOFTMAX": 1}


def test_the_verdict_names_what_vela_leaves_to_the_cpu():
    lay_out(build('(float[1,32] x) => (float[1,4] y) { h = MatMul(x, w) ["last"] y = LogSoftmax(h) }', w=(32, 4)))
    result = run("quantize", *JOB, "--target", "ethos-u", "--precision", "w8a8", "--json", "report.json")
    report = json.loads(Path("report.json").read_text())
    assert [node["op"] for node in report["verdict"]["fallbacks"]] == ["LOG_SOFTMAX"] and "to the CPU" in result.stderr
    assert [each["name"] for each in report["violations"]] == ["last"]


@pytest.mark.parametrize(
    ("precision", "kind", "least"), [("w8-dynamic", "INT8", 35), ("w8", "INT8", 38), ("fp16", "FLOAT16", 60)]
)
def test_layers_with_float_activations(precision, kind, least):
    model = lay_out(perceptron())
    run("quantize", "model.onnx", "-o", "out.tflite", "--precision", precision)
    weights = [tensor for tensor in tables().subgraphs[0].tensors if tensor.buffer and len(tensor.shape) == 2]
    assert {tensor.type for tensor in weights} == {getattr(schema.TensorType, kind)}
    assert ("DEQUANTIZE" in file_operators()) == (precision != "w8-dynamic")
    assert min(real_sqnr(model, draw(model, 4), engine) for engine in ("reference", "litert")) > least
    run("optimize", "out.tflite", "-o", "again.tflite")
    assert file_operators("again.tflite") == file_operators()


def test_the_default_for_litert_is_timed_there():
    model = lay_out(residual_net())
    report = report_of("quantize", *JOB, "--effort", "low")
    assert report["target"] == "litert" and all(trial["speedup"] is not None for trial in report["trials"])
    assert real_sqnr(model, draw(model, 4, seed=2)) > 20


def test_without_the_runtimes_it_is_simulated(monkeypatch):
    model = lay_out(residual_net())
    monkeypatch.setenv("BITWRIGHT_PYTHON", "/bin/false")
    held = draw(model, 6, seed=5)
    result = run("quantize", *JOB, "--eval-data", save_samples(held, "held"), "--target", "ethos-u", "--json", "-")
    verdict = json.loads(result.stdout)["verdict"]
    assert verdict["simulated"] and "bitwright[litert]" in result.stderr and not verdict["arena"]["measured"]
    assert verdict["sqnr_db"] == pytest.approx(real_sqnr(model, held, "micro"), abs=1)
    assert verdict["bytes"] == Path("out.tflite").stat().st_size and "bitwright[litert]" in run("backends").stdout


def test_a_runner_gets_the_tflite_file():
    model = lay_out(residual_net())
    held = draw(model, 2, seed=5)
    runner = shlex.join([sys.executable, str(ROOT / "python/bitwright/runners/litert.py"), "--micro"])
    job = [*JOB, "--eval-data", save_samples(held, "held"), "--precision", "w8a8", "--target", "ethos-u"]
    verdict = report_of("quantize", *job, "--runner", runner)["verdict"]
    assert verdict["backend"] == "runner" and verdict["arena"]["bytes"] > verdict["arena"]["peak_bytes"]
    assert verdict["sqnr_db"] == pytest.approx(real_sqnr(model, held, "micro"), abs=0.05)


def test_tune_keeps_to_flash_and_arena():
    lay_out(residual_net())
    job = ["tune", *JOB, "--target", "tflite-micro", "--effort", "low", "--minimize", "error"]
    narrow, wide = (
        report_of("quantize", *JOB, "--target", "tflite-micro", "--precision", each, "--effort", "low")["verdict"]
        for each in ("w8a8", "w8a16")
    )
    limit = narrow["arena"]["bytes"] + 2000
    assert limit < wide["arena"]["bytes"]
    report = report_of(*job, "--max-memory", limit)
    assert report["goal_met"] and set(precisions(report).values()) == {"w8a8", "w8a16"}
    micro.Interpreter.from_file("out.tflite", arena_size=limit).invoke()
    assert report_of(*job, "--max-size", wide["bytes"] - 100)["goal_met"]
    assert Path("out.tflite").stat().st_size <= wide["bytes"] - 100
    assert "of memory" in run(*job, "--max-memory", "8kB", status=3).stderr


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
def test_another_tools_scales_are_kept_without_samples(form):
    model = residual_net()
    bitwright.optimize(model).save("model.onnx")
    samples = draw(model, 8)
    feeds = iter(samples)
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})()
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static("model.onnx", "theirs.onnx", reader, form, per_channel=True, activation_type=unsigned)
    verdict = report_of("quantize", "theirs.onnx", "--target", "tflite-micro", "-o", "out.tflite")["verdict"]
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load("theirs.onnx").graph.initializer}
    theirs = {tuple(value.ravel()) for name, value in stored.items() if name.endswith("_scale")}
    tensors = [tensor for tensor in tables().subgraphs[0].tensors if tensor.type == schema.TensorType.INT8]
    assert len(tensors) > 10 and {tuple(tensor.quantization.scale) for tensor in tensors} <= theirs
    assert real_sqnr(model, samples, "micro") > 25 and verdict["arena"]["measured"]


def test_unsigned_weights_with_a_zero_point_keep_the_older_kernels():
    model = lay_out(perceptron(1))
    Path("old.yaml").write_text(
        "{version: 1, name: old, precisions: [w8a8], weights: {type: uint8, per_channel: false, symmetric: false}, "
        "operators: {MatMul: {precisions: [w8a8], absorbs: [Relu]}}}"
    )
    bitwright.quantize(model, "samples", target="old.yaml", precision="w8a8", integer_io=True).save("in.tflite")
    run("quantize", "in.tflite", "-o", "out.tflite")
    codes = [np.random.default_rng(0).integers(0, 256, (1, 32), "u1")]
    assert np.array_equal(raw_outputs("in.tflite", codes), raw_outputs("out.tflite", codes))
    assert file_operators() == {"FULLY_CONNECTED": 2}
    samples = draw(model, 4)
    assert decibels(outputs(model, samples)[0], file_outputs(samples, [(1, 16)])[0]) > 25
    run("quantize", "in.tflite", "--target", "tflite-micro", "-o", "out.tflite")
    assert decibels(outputs(model, samples)[0], file_outputs(samples, [(1, 16)], engine="micro")[0]) > 25


def test_a_result_for_another_target_is_written_by_tflites_rules():
    graph = """(float[2,3,8,6] x) => (float[2,8,4,3] y) {
        c = Conv<pads=[1,1,1,1]>(x, w)  s = Sigmoid(c)  j = Concat<axis=1>(c, s)
        y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(j) }"""
    model = build(graph, w=(4, 3, 3, 3))
    samples = draw(model, 6)
    bitwright.quantize(model, samples, target="qnn", precision="w8a8", verify=False).save("out.tflite")
    assert decibels(outputs(model, samples)[0], file_outputs(samples, [(2, 8, 4, 3)], engine="micro")[0]) > 25
    run("check", "out.tflite", "--target", "tflite-micro")


@pytest.mark.parametrize(
    ("op", "slot", "rule"),
    [
        ("LOGISTIC", -1, "must have the scale 0.0039"),
        ("MAX_POOL_2D", -1, "encoded differently"),
        ("CONCATENATION", -1, "encoded differently"),
        ("CONV_2D", 2, "its bias is not"),
    ],
)
def test_check_finds_the_rules_that_the_runtimes_let_pass(op, slot, rule):
    graph = """(float[1,3,8,6] x) => (float[1,8,4,3] y) {
        c = Conv<pads=[1,1,1,1]>(x, w, b)  s = Sigmoid(c)  j = Concat<axis=1>(c, s)
        y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(j) }"""
    file = tables(quantized_file(build(graph, w=(4, 3, 3, 3), b=(4,))))
    run("check", "in.tflite", "--target", "ethos-u")
    spoilt = dict(named_operators(file))[op]
    file.subgraphs[0].tensors[[*spoilt.inputs, *spoilt.outputs][slot]].quantization.scale *= 2
    assert rule in run("check", store(file, "spoilt.tflite"), status=3).stdout


def test_no_weight_is_the_lowest_code():
    file = tables(quantized_file())
    weights = [
        file.buffers[file.subgraphs[0].tensors[op.inputs[1]].buffer]
        for name, op in named_operators(file)
        if name == "CONV_2D"
    ]
    assert min(each.data.view("i1").min() for each in weights) == -127
    weights[0].data[0] = 128
    assert "codes beyond -127 to 127" in run("check", store(file, "spoilt.tflite"), status=3).stdout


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


def test_free_sides_come_from_the_samples():
    graph = "(float[n,3,h,w] x) => (float[n,4,h,w] y) { y = Conv<pads=[1,1,1,1]>(x, k) }"
    rng = np.random.default_rng(0)
    model = lay_out(build(graph, k=(4, 3, 3, 3)), [{"x": rng.normal(size=(2, 3, 6, 5)).astype("f4")} for _ in range(8)])
    assert "fixed to float32[n,3,6,5]" in run("quantize", *JOB, *QUICK).stderr
    assert real_sqnr(model, [dict(np.load("samples/0.npz"))]) > 30
    refuses("optimize model.onnx -o new.tflite", "--fix-shape x=")


def test_a_stream_feeds_its_state_back_on_micro():
    graph = """(float[1,1,4] x, float[1,1,8] h, float[1,1,8] c)
        => (float[1,1,1,8] y, float[1,1,8] hn, float[1,1,8] cn) {
        y, hn, cn = LSTM<hidden_size=8>(x, w, r, b, "", h, c) }"""
    model = build(graph, w=(1, 32, 4), r=(1, 32, 8), b=(1, 64))
    lay_out(model, [{"x": each["x"]} for each in draw(model, 12)])
    states = ["--state", "h=hn", "--state", "c=cn"]
    report = report_of("quantize", *JOB, "--target", "tflite-micro", "--precision", "w8a16", "--effort", "low", *states)
    assert report["verdict"]["sqnr_db"] > 20 and file_operators()["FULLY_CONNECTED"] == 2


def test_an_unrolled_lstm_stores_its_weights_once():
    graph = "(float[12,1,16] x) => (float[1,1,32] y) { all, y = LSTM<hidden_size=32>(x, w, r) }"
    lay_out(build(graph, w=(1, 128, 16), r=(1, 128, 32)))
    assert report_of("quantize", *JOB, "--target", "tflite-micro", "--precision", "w8a8")["verdict"]["sqnr_db"] > 22
    assert sum(len(each.data) >= 128 * 32 for each in tables().buffers if each.data is not None) == 1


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


def lstm_file(steps, clip):
    rng = np.random.default_rng(0)
    gates = [rng.normal(size=shape).astype("f4") for shape in [(3, 2)] * 4 + [(3, 3)] * 4]
    biases = [np.full(3, bias, "f4") for bias in (3, 1, 3, 0)]
    options = schema.UnidirectionalSequenceLSTMOptionsT(schema.ActivationFunctionType.TANH, clip)
    file = one_operator(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", [(1, steps, 2), *gates, *biases, (1, 3), (1, 3)], (1, steps, 3), options
    )
    graph = file.subgraphs[0]
    graph.inputs, graph.operators[0].inputs = [0], [*range(9), -1, -1, -1, *range(9, 13), -1, -1, 13, 14, *[-1] * 4]
    graph.tensors[13].isVariable = graph.tensors[14].isVariable = True
    return store(file, "in.tflite")


@pytest.mark.parametrize(("clip", "stays_fused"), [(0, True), (0.5, False)])
def test_googles_lstm(clip, stays_fused):
    assert "starts from zeros" in run("optimize", lstm_file(6, clip), "-o", "out.onnx").stderr
    run("optimize", "in.tflite", "-o", "out.tflite")
    x = np.random.default_rng(1).normal(size=(1, 6, 2)).astype("f4")
    [want] = raw_outputs("in.tflite", [x])
    assert (
        decibels(want, session("out.onnx").run(None, {"t0": x})[0])
        > 90
        < decibels(want, raw_outputs("out.tflite", [x])[0])
    )
    assert ("UNIDIRECTIONAL_SEQUENCE_LSTM" in file_operators()) == stays_fused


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


@pytest.mark.parametrize("is_measured", [True, False])
def test_the_header_compiles_and_its_figures_serve(is_measured, monkeypatch):
    model = residual_net()
    model.graph.input[0].name = model.graph.node[0].input[0] = 'in*/\\\n#error "??/'
    onnx.save(model, "model.onnx")
    np.save("samples.npy", np.random.default_rng(0).uniform(-1, 1, (8, 3, 12, 12)).astype("f4"))
    if not is_measured:
        monkeypatch.setenv("BITWRIGHT_PYTHON", "/bin/false")
    result = run("quantize", "model.onnx", "--data", "samples.npy", "-o", "2-cats.h", *QUICK)
    Path("main.cpp").write_text(r"""
        #include <cstdint>
        #include <cstdio>
        #include "2-cats.h"
        struct Resolver {
          int count = 0;
          void AddConv2D() { ++count; }
          void AddAdd() { ++count; }
          void AddMaxPool2D() { ++count; }
          void AddFullyConnected() { ++count; }
        };
        int main() {
          Resolver resolver;
          MODEL_2_CATS_ADD_OPERATORS(resolver);
          std::fwrite(model_2_cats_data, 1, sizeof(model_2_cats_data), std::fopen("out.tflite", "wb"));
          std::printf("%d %.9g %d", MODEL_2_CATS_ARENA_SIZE,
                      MODEL_2_CATS_OUTPUT_0_SCALE, MODEL_2_CATS_OUTPUT_0_ZERO_POINT);
          return resolver.count != MODEL_2_CATS_OPERATOR_COUNT ||
                 reinterpret_cast<std::uintptr_t>(model_2_cats_data) % 16;
        }""")
    subprocess.run(
        [COMPILER, "-std=c++11", "-Wall", "-Werror", "-static-libstdc++", "main.cpp"], check=True, env=without_preload()
    )
    subprocess.run([COMPILER, "-x", "c", "-std=c11", "-fsyntax-only", "2-cats.h"], check=True, env=without_preload())
    arena, scale, zero = subprocess.check_output(["./a.out"], text=True).split()
    assert interpreter("out.tflite").get_output_details()[0]["quantization"] == (np.float32(scale), int(zero))
    micro.Interpreter.from_file("out.tflite", arena_size=int(arena)).invoke()
    assert ("estimate" in result.stderr) != is_measured


def test_what_cannot_be_written_is_named_before_calibration():
    graph = '(float[1,8] x) => (float[1,8] y) {{ h = MatMul(x, w) ["odd"] y = {}(h) }}'
    lay_out(build(graph.format("Softsign"), w=(8, 8)), [{"x": np.full((1, 8), np.nan, "f4")}])
    refuses(["quantize", *JOB], "the Softsign 'odd' cannot be written")
    refuses(["tune", *JOB, "--min-sqnr=20"], "the Softsign 'odd' cannot be written")
    lay_out(build(graph.format("Gelu"), 20, w=(8, 8)))
    refuses(["quantize", *JOB, "--target", "tflite-micro"], "does not run the Gelu 'odd'")
    refuses(["quantize", *JOB, "--target", "qnn"], "named for TFLite.*--target litert")
    refuses(["quantize", *JOB, "--external-data", *QUICK], "leave out --external-data")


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


def test_an_embedding_and_an_exp_run_on_micro():
    graph = "(int64[1,3] i) => (float[1,3,4] y) { g = Gather(t, i)  h = MatMul(g, v)  e = Exp(h)  y = MatMul(e, w) }"
    samples = [{"i": row} for row in np.random.default_rng(0).integers(0, 10, (16, 1, 3))]
    model = lay_out(build(graph, t=(10, 8), v=(8, 8), w=(8, 4)), samples)
    run("quantize", *JOB, *QUICK, "--target", "tflite-micro")
    assert decibels(outputs(model, samples)[0], file_outputs(samples, [(1, 3, 4)], engine="micro")[0]) > 25


def test_codes_that_a_clip_narrows_are_not_dropped():
    graph = """(float[1,8] x) => (float[1,4] y) {
        q = QuantizeLinear(x, s, z)  c = Clip(q, low, high)  d = DequantizeLinear(c, s, z)
        v = DequantizeLinear(w, s, z)  m = MatMul(d, v)  r = QuantizeLinear(m, s, z)  y = DequantizeLinear(r, s, z) }"""
    constants = {"s": np.float32(0.1), "z": np.int8(0), "low": np.int8(-8), "high": np.int8(7)}
    onnx.save(build(graph, w=np.ones((8, 4), "i1"), **constants), "model.onnx")
    refuses("optimize model.onnx -o out.tflite", "other than 8 or 16 bits.*--target litert")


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
