"""Usage, outputs and interrupts."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import BITWRIGHT, build, files_here, lay_out, perceptron, refuses, run

JOB = "quantize model.onnx --data samples"


@pytest.mark.parametrize("arguments", ["", "shrink", "quantize", f"{JOB} -o a --threads", f"{JOB} -o a --stats b"])
def test_bad_usage(arguments):
    refuses(arguments, "help")


@pytest.mark.parametrize(
    "output", ["model.onnx", "./samples/../model.onnx", "link.onnx", "weights.bin", "samples/3.npz"]
)
def test_no_input_is_overwritten(output):
    onnx.save(lay_out(perceptron()), "model.onnx", save_as_external_data=True, location="weights.bin")
    Path("link.onnx").symlink_to("model.onnx")
    refuses(f"{JOB} -o {output}", Path(output).name)
    refuses(f"{JOB} -o out.onnx --json {output}", Path(output).name)


def test_output_that_cannot_be_written():
    lay_out(perceptron())
    refuses(f"{JOB} -o lost/out.onnx", "lost")
    refuses(f"{JOB} -o samples", "samples")
    refuses(f"{JOB} -o out --json out", "out")


def test_missing_inputs_and_runtimes_are_named():
    lay_out(perceptron())
    refuses("inspect lost.onnx", "lost.onnx")
    refuses(f"{JOB} -o out --config lost.yaml", "lost.yaml")
    refuses(f"{JOB} -o out --runtime lost.so", "lost.so", "--runtime")
    refuses(f"{JOB} -o out --provider abacus", "abacus")


def test_json_file_beside_the_text():
    lay_out(perceptron())
    assert "Verdict" in run(*JOB.split(), "-o", "out.onnx", "--json", "result.json").stdout
    assert json.loads(Path("result.json").read_text())["version"] == 1


def test_runs_with_no_environment():
    assert subprocess.run([BITWRIGHT, "demo"], env={}, capture_output=True, check=False).returncode == 0


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_changes_no_file(interrupt):
    endless = """(float[2] x) => (float[2] y) {
        y = Loop(forever, "", x) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] next) {
            on = Identity(go)  next = Neg(v) }> }"""
    lay_out(build(endless, forever=np.int64(2**62)), [{"x": np.ones(2, "f4"), "spare": np.ones(2)}])
    Path("out.onnx").write_text("an earlier result")
    before = files_here()
    command = [BITWRIGHT, *JOB.split(), "-o", "out.onnx"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": "."}) as process:
        assert "spare" in process.stderr.readline()
        process.send_signal(interrupt)
        assert "interrupted" in process.stderr.read()
    assert process.returncode == 2
    assert files_here() == before
