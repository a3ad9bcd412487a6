"""Whatever happens to a job, its output is the old one or the new one, whole."""

import itertools
import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import (
    BITWRIGHT,
    NATIVE,
    draw,
    files_here,
    lay_out,
    outputs,
    perceptron,
    quantize,
    refuses,
    residual_net,
    run,
)

JOB = ["quantize", "model.onnx", "--no-verify", "-o", "out.onnx"]


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("before", [[], ["--external-data"]])
@pytest.mark.parametrize("after", [[], ["--external-data"]])
def test_a_kill_or_a_full_disk_at_any_call_leaves_a_whole_model(fault, before, after):
    samples = draw(lay_out(perceptron()), 1)
    run(*JOB, "--precision", "w8", *after)
    new = outputs("out.onnx", samples)
    seen = set()
    for position in itertools.count(1):
        run(*JOB, "--precision", "fp16", *before)
        old = outputs("out.onnx", samples)
        faults = {"LD_PRELOAD": str(NATIVE / "libfile_faults.so"), "FAULT": fault, "FAULT_AT": str(position)}
        job = subprocess.run(
            [BITWRIGHT, *JOB, "--precision", "w8", *after], env=os.environ | faults, capture_output=True, check=False
        )
        onnx.checker.check_model(onnx.load("out.onnx"))
        found = outputs("out.onnx", samples)
        assert np.array_equal(found, old) != np.array_equal(found, new)
        seen.add(np.array_equal(found, new))
        if job.returncode == 0:
            break
        assert job.returncode == (2 if fault == "full" else -signal.SIGKILL)
        assert fault == "kill" or (b"out.onnx" in job.stderr and not list(Path().glob(".bitwright*")))
    assert seen == {False, True}


def test_replacing_external_data_leaves_only_the_two_files_with_the_same_bytes():
    lay_out(perceptron())
    run(*JOB, "--precision", "w8", "--external-data")
    first = files_here()
    run(*JOB, "--precision", "w8", "--external-data")
    assert files_here() == first and Path("out.onnx.data") in first


def test_a_limit_on_file_sizes_changes_nothing():
    lay_out(perceptron())
    Path("out.onnx").write_text("an earlier result")
    before = files_here()
    job = subprocess.run(
        [BITWRIGHT, *JOB, "--precision", "w8"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert job.returncode == 2 and "out.onnx" in job.stderr and "free some space" in job.stderr
    assert files_here() == before


def test_a_read_only_folder_is_refused():
    lay_out(perceptron())
    # Not even root can make a file there.
    refuses("calibrate model.onnx --data samples -o /proc/out.stats", "/proc/out.stats")


def test_jobs_share_a_folder():
    lay_out(residual_net())
    quantize("--no-verify", "--external-data")
    job = [
        BITWRIGHT,
        "quantize",
        "model.onnx",
        "--data",
        "samples",
        "--precision",
        "w8a8",
        "--no-verify",
        "--external-data",
    ]
    jobs = [subprocess.Popen([*job, "-o", f"{name}.onnx"], stdout=subprocess.DEVNULL) for name in "abc"]
    assert [each.wait() for each in jobs] == [0, 0, 0]
    assert len({Path(f"{name}.onnx.data").read_bytes() for name in ("a", "b", "c", "out")}) == 1
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("precision", ["w8a8", "w8a16", "w4a8", "w8-dynamic", "w8", "w4", "fp16"])
def test_a_given_precision_gives_the_same_bytes_again(precision):
    lay_out(residual_net())
    written = set()
    for threads in (1, 2):
        quantize("--threads", threads, "--no-verify", "--effort", "high", precision=precision)
        written.add(Path("out.onnx").read_bytes())
    assert len(written) == 1
