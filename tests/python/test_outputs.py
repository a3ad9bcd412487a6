"""Whatever happens to a job, its output is the old one or the new one, whole."""

import contextlib
import itertools
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import (
    BITWRIGHT,
    NATIVE,
    ROOT,
    build,
    draw,
    files_here,
    lay_out,
    outputs,
    perceptron,
    quantize,
    refuses,
    report_of,
    residual_net,
    run,
    sqnr,
)

import bitwright

JOB = ["quantize", "model.onnx", "--no-verify", "-o", "out.onnx"]


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("before", [[], ["--external-data"]])
@pytest.mark.parametrize("after", [[], ["--external-data"]])
@pytest.mark.thinned(3)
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


def with_fault(fault, position, *options):
    faults = {"LD_PRELOAD": str(NATIVE / "libfile_faults.so"), "FAULT": fault, "FAULT_AT": str(position)}
    return subprocess.Popen([BITWRIGHT, *JOB, *options], env=os.environ | faults, stdout=subprocess.DEVNULL)


def test_a_rerun_clears_what_a_kill_left():
    lay_out(perceptron())
    job = ("--precision", "w8", "--external-data")
    run(*JOB, *job)
    clean, left = files_here(), set()
    for position in itertools.count(1):
        if with_fault("kill", position, *job).wait() == 0:
            break
        left |= {path.suffix[:5] for path in files_here().keys() - clean.keys()}
        run(*JOB, *job)
        assert files_here() == clean
    assert left == {".tmp", ".lock", ".bitw"}


def test_a_rerun_clears_the_temporary_folder_too(monkeypatch):
    lay_out(perceptron())
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", "scratch")
    job = ["tune", "model.onnx", "--data", "samples", "-o", "out.onnx", "--min-score", 0, "--metric-command"]
    run(*job, "kill -KILL $PPID #", status=-signal.SIGKILL)
    assert list(Path("scratch").iterdir())
    quantize()
    assert not list(Path("scratch").iterdir())


def waits_for_a_lock(job):
    flock = "73"
    with contextlib.suppress(OSError):
        return Path(f"/proc/{job.pid}/syscall").read_text().split()[0] == flock


def test_two_jobs_on_one_output_leave_one_of_their_models():
    """The first stops before each of its writes and renames in turn, and goes on once the second has had its chance."""
    samples = draw(lay_out(perceptron()), 1)
    jobs = [["--precision", precision, "--external-data"] for precision in ("w8", "fp16")]
    models = []
    for job in jobs:
        run(*JOB, *job)
        models.append(outputs("out.onnx", samples))
    names, waited = files_here().keys(), 0
    for position in itertools.count(1):
        first = with_fault("stop", position, *jobs[0])
        if not os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1]):
            break
        second = subprocess.Popen([BITWRIGHT, *JOB, *jobs[1]], stdout=subprocess.DEVNULL)
        while second.poll() is None and not waits_for_a_lock(second):
            time.sleep(0.005)
        waited += second.poll() is None
        first.send_signal(signal.SIGCONT)
        assert (first.wait(), second.wait()) == (0, 0)
        assert any(np.array_equal(outputs("out.onnx", samples), model) for model in models)
        assert files_here().keys() == names
    assert waited == 4


@pytest.mark.parametrize("real", ["v1/real.onnx", "v1/out.onnx", "real.onnx"])
def test_an_output_behind_a_link_loads_by_both_paths(real):
    samples = draw(lay_out(perceptron()), 4)
    Path("v1").mkdir()
    Path("out.onnx").symlink_to(real)
    for precision, least, most in (("fp16", 60, 100), ("w8", 30, 60)):
        run(*JOB, "--precision", precision, "--external-data")
        assert Path("out.onnx").is_symlink()
        onnx.checker.check_model(real)
        assert least < sqnr(samples, real) == sqnr(samples) < most
        run("inspect", "out.onnx")


def test_a_link_never_takes_another_models_weights():
    lay_out(perceptron())
    run("quantize", "model.onnx", "--precision", "w8", "--external-data", "-o", "real.onnx")
    Path("v1").mkdir()
    Path("out.onnx").symlink_to("v1/real.onnx")
    refuses([*JOB, "--precision", "fp16", "--external-data"], "out.onnx.*link.*real.onnx.data")


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o775])
def test_a_replaced_file_keeps_its_mode_and_its_weights_get_it(mode):
    lay_out(perceptron())
    run(*JOB, "--precision", "w8", "--json", "out.json")
    for name in ("out.onnx", "out.json"):
        Path(name).chmod(mode)
    for _ in range(2):
        run(*JOB, "--precision", "w8", "--external-data", "--json", "out.json")
        assert {Path(name).stat().st_mode & 0o777 for name in ("out.onnx", "out.onnx.data", "out.json")} == {mode}


@pytest.mark.parametrize("room", [0, 4096])
@pytest.mark.parametrize("job", ["quantize", "quantize --precision w8a8", "tune --min-sqnr 20"])
def test_a_full_temporary_folder_is_an_error(job, room):
    lay_out(residual_net())
    result = subprocess.run(
        [BITWRIGHT, *job.split(), "model.onnx", "--data", "samples", "-o", "/dev/null"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 2 and "TMPDIR" in result.stderr


@pytest.mark.parametrize(
    "option",
    ["-o q.cc", "-o q.GGUF", "-o q.engine", "-o q.ort", "-o q.json", "-o q.onnx.gz"]
    + [f"-o q.onnx --{option}" for option in ("report r.pdf", "json r.csv", "save-plan p.onnx", "save-config c.toml")],
)
def test_a_name_for_another_format_is_refused(option):
    lay_out(perceptron())
    refuses(f"quantize model.onnx --precision w8 {option}", f"'{option.split()[-1]}' is named for.*name it")


def test_python_refuses_such_a_name_too():
    result = bitwright.quantize(perceptron(), precision="w8")
    for saved in (result, result.plan, result.verdict, result.config):
        with pytest.raises(bitwright.InputError, match="llama.cpp"):
            saved.save("q.gguf")
    assert files_here() == {}


def test_python_saves_nothing_over_an_input_of_its_job():
    """The inputs are reached through links with plain names, so that no extension refuses them first."""
    lay_out(perceptron())
    Path("config").write_text("global: w8a8")
    Path("target").write_text((ROOT / "targets" / "ort-cpu.yaml").read_text())
    statistics = bitwright.calibrate("model.onnx", "samples")
    statistics.save("stats")
    rules = {"config": "config", "target": "target"}
    result = bitwright.quantize("model.onnx", stats="stats", eval_data="samples", report=True, **rules)
    tuned = bitwright.tune(bitwright.load("model.onnx"), "samples", min_sqnr=10, **rules)
    compared = bitwright.compare("model.onnx", result.model, "samples", keep_tensors=True, diagnose=False)
    lowered = bitwright.lower("model.onnx", bitwright.plan("model.onnx", stats=statistics))
    common = ["model.onnx", "samples/3.npz"]
    products = [result, result.plan, result.verdict, result.config, result.report, result.explanation.report]
    saves = {each.save: [*common, "config", "target", "stats"] for each in products}
    saves |= {each.save: [*common, "config", "target"] for each in (tuned, tuned.frontier[0], tuned.frontier[0].config)}
    saves |= dict.fromkeys([statistics.save, compared.save, compared.save_tensors, lowered.save], common)
    before = files_here()
    for save, inputs in saves.items():
        for name in inputs:
            Path("link").symlink_to(name)
            with pytest.raises(bitwright.InputError, match="would replace the input"):
                save("link")
            Path("link").unlink()
    assert files_here() == before
    bitwright.Mapping.load("config").set_global("w8").save("config")
    assert "w8\n" in Path("config").read_text()


def test_json_on_standard_output_stands_alone():
    """libonnx prints a warning there for a retired operator."""
    graph = "(float[1,8,4,4] x) => (float[1,8,4,4] y) { a = Affine<alpha=2.0, beta=0.5>(x)  y = Conv(a, w) }"
    onnx.save(build(graph, 7, w=(8, 8, 1, 1)), "model.onnx")
    assert "experimental" in run("quantize", "model.onnx", "-o", "out.onnx", "--json", "-").stderr
    assert report_of("quantize", "model.onnx", "-o", "out.onnx")["verdict"]["loaded"]
