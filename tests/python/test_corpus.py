"""Real models and a stress suite, from a folder beside the project. Skipped where that is absent."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import BITWRIGHT, ROOT, SHARED, report_of, run

pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="there is no corpus beside the project")

# The SQNR in dB of ONNX Runtime's quantizer, per channel and with 7-bit weights, as docs/benchmarks.md has it.
PEER_DB = {"resnet8": 17.1, "kws_dscnn": 27.0, "vww_mobilenet": 25.4, "fastestdet": 8.8, "ppocr_cls": 16.9}
# The nodes that onnxslim leaves, from there too.
SLIM_NODES = {"basic_pitch": 241, "gtcrn": 379, "magika": 93, "ppocr_cls": 126, "silero_vad": 152, "yunet": 163}


def script(path, *arguments):
    result = subprocess.run(
        [sys.executable, "-B", SHARED / path, *arguments], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()


def prepared(name):
    return Path(script("workloads/prepare.py", "--into", Path.cwd(), name)[-1])


def judge(workload, *options):
    return json.loads(script("workloads/judge.py", workload, "out.onnx", *options)[-1])


def judged(name, *options):
    workload = prepared(name)
    run("quantize", workload / "model.onnx", "--data", workload / "calib", "-o", "out.onnx", *options)
    return judge(workload)


@pytest.mark.parametrize("name", PEER_DB)
def test_w8a8_is_as_accurate_as_the_peer_and_wholly_integer(name):
    score = judged(name, "--precision", "w8a8", "--effort", "low")
    assert score["sqnr_db"] >= PEER_DB[name]
    assert score["float_kernels"] == 0


@pytest.mark.parametrize("name", PEER_DB)
def test_high_effort_leads_the_peer_and_keeps_the_rules(name):
    assert judged(name, "--precision", "w8a8", "--effort", "high")["sqnr_db"] >= PEER_DB[name] + 4
    assert report_of("check", "out.onnx")["passed"]


@pytest.mark.parametrize("name", ["mnist", "magika", "silero_vad", "gtcrn", "basic_pitch"])
def test_default_is_accurate_and_smaller_on_odd_graphs(name):
    score = judged(name)
    assert score["sqnr_db"] >= 20
    assert score["size_ratio"] > 1


@pytest.mark.parametrize(("name", "goal_db"), [("superres", 40), ("ultraface", 48), ("fastestdet", 30)])
def test_a_goal_holds_on_the_judges_samples(name, goal_db):
    workload = prepared(name)
    run("tune", workload / "model.onnx", "--data", workload / "calib", "--min-sqnr", goal_db, "-o", "out.onnx")
    assert judge(workload)["sqnr_db"] >= goal_db - 1


@pytest.mark.parametrize("name", SLIM_NODES)
def test_optimize_keeps_the_values_and_leaves_no_more_nodes_than_the_peer(name):
    workload = prepared(name)
    assert report_of("optimize", workload / "model.onnx", "-o", "out.onnx")["nodes"] <= SLIM_NODES[name]
    assert judge(workload, "--limit", "8")["sqnr_db"] >= 80


def test_resnet8_suits_each_target():
    workload = prepared("resnet8")
    run("calibrate", workload / "model.onnx", "--data", workload / "calib", "-o", "stats")
    job = ["quantize", workload / "model.onnx", "--stats", "stats", "--eval-data", workload / "eval", "-o", "out.onnx"]
    agreements = {}
    for target in (file.stem for file in (ROOT / "targets").iterdir()):
        agreements[target] = report_of(*job, "--target", target, "--precision", "w8a8")["verdict"]["agreement"]
        assert report_of("check", "out.onnx", "--target", target)["passed"]
    assert len(agreements) == 7
    assert min(agreements.values()) >= 0.85, agreements


def test_stress_suite():
    cases = {line.split(":")[0] for line in script("faults/run.py", "--list")}
    assert script("faults/run.py", "--tool", BITWRIGHT, *cases) == [f"{len(cases)} passed, 0 failed"]
