"""Real models and a stress suite, from a folder beside the project. Skipped where that is absent."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import BITWRIGHT, ROOT, SHARED, decibels, needs, refuses, report_of, run, session, streamed

import bitwright

pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="there is no corpus beside the project")

# The SQNR in dB of ONNX Runtime's quantizer, per channel and with 7-bit weights.
PEER_DB = {"resnet8": 17.1, "kws_dscnn": 27.0, "vww_mobilenet": 25.4, "fastestdet": 8.8, "ppocr_cls": 16.9}
# The nodes that onnxslim leaves.
SLIM_NODES = {"basic_pitch": 241, "gtcrn": 379, "magika": 93, "ppocr_cls": 126, "silero_vad": 152, "yunet": 163}


def python(*arguments):
    environment = os.environ | {"BITWRIGHT": str(BITWRIGHT), "PYTHONPATH": f"{ROOT / 'python'}:{SHARED / 'cases'}"}
    result = subprocess.run(
        [sys.executable, "-B", *arguments], env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()


def script(path, *arguments):
    return python(SHARED / path, *arguments)


def prepared(name):
    return Path(script("workloads/prepare.py", "--into", Path.cwd(), name)[-1])


def judge(workload, *options):
    return json.loads(script("workloads/judge.py", workload, "out.onnx", *options)[-1])


def judged(name, *options):
    workload = prepared(name)
    run("quantize", workload / "model.onnx", "--data", workload / "calib", "-o", "out.onnx", *options)
    return judge(workload)


@pytest.mark.parametrize("name", PEER_DB)
@pytest.mark.thinned(5)
def test_w8a8_is_as_accurate_as_the_peer_and_wholly_integer(name):
    score = judged(name, "--precision", "w8a8", "--effort", "low")
    assert score["sqnr_db"] >= PEER_DB[name]
    assert score["float_kernels"] == 0


@pytest.mark.parametrize("name", PEER_DB)
@pytest.mark.thinned(5)
def test_high_effort_leads_the_peer_and_keeps_the_rules(name):
    assert judged(name, "--precision", "w8a8", "--effort", "high")["sqnr_db"] >= PEER_DB[name] + 4
    assert report_of("check", "out.onnx")["passed"]


@pytest.mark.parametrize("name", ["mnist", "magika", "silero_vad", "gtcrn", "basic_pitch"])
@pytest.mark.thinned(5)
def test_default_is_accurate_and_smaller_on_odd_graphs(name):
    score = judged(name)
    assert score["sqnr_db"] >= 20
    assert score["size_ratio"] > 1


@pytest.mark.parametrize(("name", "goal_db"), [("superres", 40), ("ultraface", 48), ("fastestdet", 30)])
@pytest.mark.slow
def test_a_goal_holds_on_the_judges_samples(name, goal_db):
    workload = prepared(name)
    run("tune", workload / "model.onnx", "--data", workload / "calib", "--min-sqnr", goal_db, "-o", "out.onnx")
    assert judge(workload)["sqnr_db"] >= goal_db - 1


@pytest.mark.parametrize("name", SLIM_NODES)
@pytest.mark.thinned(6)
def test_optimize_keeps_the_values_and_leaves_no_more_nodes_than_the_peer(name):
    workload = prepared(name)
    assert report_of("optimize", workload / "model.onnx", "-o", "out.onnx")["nodes"] <= SLIM_NODES[name]
    assert judge(workload, "--limit", "8")["sqnr_db"] >= 80


@pytest.mark.slow
def test_resnet8_suits_each_target():
    workload = prepared("resnet8")
    run("calibrate", workload / "model.onnx", "--data", workload / "calib", "-o", "stats")
    job = ["quantize", workload / "model.onnx", "--stats", "stats", "--eval-data", workload / "eval", "-o", "out.onnx"]
    agreements = {}
    for target in (file.stem for file in (ROOT / "targets").iterdir()):
        agreements[target] = report_of(*job, "--target", target, "--precision", "w8a8")["verdict"]["agreement"]
        assert report_of("check", "out.onnx", "--target", target)["passed"]
    assert len(agreements) > 10
    assert min(agreements.values()) >= 0.85, agreements


@pytest.mark.parametrize(
    ("name", "task"),
    [("resnet8", "classes"), ("silero_vad", "binary"), ("ultraface", "detections"), ("superres", "signal")],
)
@pytest.mark.thinned(2)
def test_the_task_is_inferred(name, task):
    workload = prepared(name)
    job = ["quantize", workload / "model.onnx", "--data", workload / "calib", "--precision", "w8", "--effort", "low"]
    assert report_of(*job, "-o", "out.onnx")["verdict"]["tasks"][0]["task"] == task


@pytest.mark.parametrize("name", ["silero_vad", "gtcrn"])
@pytest.mark.thinned(2)
def test_a_stream_is_judged_as_a_plain_loop_runs_it(name):
    workload = prepared(name)
    job = ["quantize", workload / "model.onnx", "--data", workload / "calib", "--eval-data", workload / "eval"]
    verdict = report_of(*job, "--precision", "w8a8", "--effort", "low", "-o", "out.onnx")["verdict"]
    states = {task["feeds"]: task["output"] for task in verdict["tasks"] if task["feeds"]}
    frames = [dict(np.load(path)) for path in sorted((workload / "eval").iterdir())]
    want, got = (streamed(str(model), frames, states) for model in (workload / "model.onnx", "out.onnx"))
    assert states and verdict["outputs"][0]["sqnr_db"] == pytest.approx(decibels(want, got), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fastestdet", "yunet", "ppocr_cls"])
def test_the_cure_gains_three_decibels(name):
    before = judged(name, "--precision", "w8a8", "--save-cure", "cure.yaml")
    assert judged(name, "--config", "cure.yaml")["sqnr_db"] > before["sqnr_db"] + 3


@pytest.mark.slow
def test_stress_suite():
    cases = {line.split(":")[0] for line in script("faults/run.py", "--list")}
    assert script("faults/run.py", "--tool", BITWRIGHT, *cases) == [f"{len(cases)} passed, 0 failed"]


# Their kit looks for two of their variables among its own, so `cases/run.py` fails them whatever is written.
RUN_INSIDE_THEIR_KIT = ["files/link_external_data", "files/two_jobs_external_data"]


@pytest.mark.parametrize("group", ["graphs", "files", "verdict", "targets"])
@pytest.mark.thinned(4)
def test_cases(group):
    cases = {f"{group}/{path.stem}" for path in (SHARED / "cases" / group).glob("*.py")} - set(RUN_INSIDE_THEIR_KIT)
    assert script("cases/run.py", *cases) == [f"{len(cases)} passed, 0 failed"]


@pytest.mark.parametrize("case", RUN_INSIDE_THEIR_KIT)
@pytest.mark.slow
def test_a_case_inside_its_kit(case):
    source = (SHARED / "cases" / f"{case}.py").read_text()
    assert python("-c", f"import kits.jobs; exec({source!r}, vars(kits.jobs))")[-1].startswith("ok")


@needs("onnxruntime_qnn")
@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet8", "kws_dscnn", "vww_mobilenet", "ultraface", "fastestdet", "yunet"])
def test_qualcomms_emulator_bears_out_the_verdict(name):
    workload = prepared(name)
    job = ["quantize", workload / "model.onnx", "--data", workload / "calib", "-o", "out.onnx"]
    # The emulator is slow, and so few samples compare only with the very same ones.
    files = sorted((workload / "eval").iterdir())
    Path("eval").mkdir()
    for file in [workload / "model.onnx", *files[:: len(files) // 16][:16]]:
        Path(file.relative_to(workload)).symlink_to(file)
    verdict = report_of(*job, "--eval-data", "eval", "--target", "qnn", "--provider", "qnn", "--precision", "w8a8")[
        "verdict"
    ]
    score = json.loads(script("workloads/runtimes.py", "htp", Path.cwd(), "out.onnx")[-1])
    assert (
        score["sqnr_db"] == pytest.approx(verdict["sqnr_db"], abs=0.5) and verdict["fallbacks"] == score["on_cpu"] == []
    )


@needs("ai_edge_litert")
@pytest.mark.parametrize("path", sorted(SHARED.glob("corpus/tflite/*/*.tflite")), ids=lambda path: path.stem)
@pytest.mark.thinned(3)
def test_a_public_tflite_file_is_read_and_written_again(path):
    from tflite_files import interpreter, raw_outputs

    if path.stem == "selfie_segmentation":
        return refuses(["inspect", path], "custom operator 'Convolution2DTransposeBias'")
    model = bitwright.load(path)
    run("quantize" if model.inputs[0].type == "int8" else "optimize", path, "-o", "out.tflite")
    # LiteRT itself refuses this one, for the axis of its biases' scales.
    if path.stem == "person_detect":
        return interpreter("out.tflite").invoke()
    [port], rng = model.inputs, np.random.default_rng(0)
    values = (rng.uniform(-128, 128, port.shape) if port.type == "int8" else rng.uniform(0, 1, port.shape)).astype(
        port.type
    )
    want = raw_outputs(path, [values])
    assert all(
        np.allclose(*pair, rtol=0, atol=1e-4) for pair in zip(want, raw_outputs("out.tflite", [values]), strict=True)
    )
    # This one has int8 weights despite its name, and rounds its inputs as it runs.
    if port.type != "int8" and path.stem != "kws_ref_model_float32":
        assert min(map(decibels, want, session(model.to_proto()).run(None, {port.name: values}))) > 70
    return None


@needs("ethosu")
@pytest.mark.parametrize(
    ("name", "least_db", "googles_cycles"),
    [("resnet8", 23, 201_795), pytest.param("vww_mobilenet", 33, 220_870, marks=pytest.mark.slow)],
)
@pytest.mark.slow
def test_the_default_for_an_ethos_u(name, least_db, googles_cycles):
    workload = prepared(name)
    run("quantize", workload / "model.onnx", "--data", workload / "calib", "--target", "ethos-u", "-o", "out.tflite")
    micro, vela = (
        json.loads(script("workloads/runtimes.py", each, workload, "out.tflite")[-1]) for each in ("micro", "vela")
    )
    assert micro["sqnr_db"] > least_db and vela["cpu_operators"] == 0 and vela["cycles"] < 1.03 * googles_cycles


BUILD_WITH_TENSORRT = """
import pathlib, sys
sys.path.append(sys.argv[1])
import tensorrt_rtx_libs, tensorrt_rtx_bindings as tensorrt
logger = tensorrt.Logger(tensorrt.Logger.ERROR)
for file in sys.argv[2:]:
    builder = tensorrt.Builder(logger)
    network = builder.create_network(0)
    parser = tensorrt.OnnxParser(network, logger)
    is_parsed = parser.parse(pathlib.Path(file).read_bytes())
    print(file, is_parsed and builder.build_serialized_network(network, builder.create_builder_config()) is not None)
"""


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".toolchain/tensorrt").is_dir(), reason="make test-all installs TensorRT-RTX")
@pytest.mark.parametrize("name", sorted({*PEER_DB, *SLIM_NODES, "mnist", "superres", "ultraface"} - {"silero_vad"}))
def test_tensorrt_builds_each_result(name):
    """It does not build the float model of silero_vad."""
    workload = prepared(name)
    sample = np.load(next((workload / "calib").iterdir()))
    inputs = [each for each in sample if each != "labels" and sample[each].ndim > 0]
    shapes = [f"--fix-shape={each}={','.join(map(str, sample[each].shape))}" for each in inputs]
    job = ["quantize", workload / "model.onnx", "--data", workload / "calib", "--effort", "low", "--no-verify", *shapes]
    models = [f"{precision}.onnx" for precision in ("float", "w8a8", "w8a8-fp8", "fp16")]
    for model in models:
        run(*job, "--target", "tensorrt", "--precision", Path(model).stem, "-o", model)
    built = python("-c", BUILD_WITH_TENSORRT, ROOT / ".toolchain/tensorrt", *models)
    assert built == [f"{model} True" for model in models]


@needs("openvino")
@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*PEER_DB, *SLIM_NODES, "mnist", "superres", "ultraface"} - {"silero_vad"}))
def test_openvino_loads_each_result(name):
    """It does not load the float model of silero_vad."""
    workload = prepared(name)
    precisions = ["w8a8", "w8a16", "w4a8", "w8-dynamic", "w8", "w4", "fp16", "float"]
    for precision in precisions:
        job = ["quantize", workload / "model.onnx", "--data", workload / "calib", "--effort", "low", "--no-verify"]
        run(*job, "--precision", precision, "-o", f"{precision}.onnx")
    models = [f"{precision}.onnx" for precision in precisions]
    scores = script("workloads/runtimes.py", "openvino", workload, *models, "--limit", "2")
    assert [json.loads(line)["model"] for line in scores] == models
