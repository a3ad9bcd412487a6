"""A device in the loop, through --runner."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from manual import blocks
from support import (
    BITWRIGHT,
    ROOT,
    build,
    decibels,
    draw,
    lay_out,
    outputs,
    perceptron,
    precisions,
    quantize,
    refuses,
    report_of,
    residual_net,
    run,
    save_samples,
)

import bitwright

SHIPPED = shlex.join([sys.executable, str(ROOT / "python/bitwright/runners/onnx_runtime.py")])
JOB = ["model.onnx", "--data", "samples", "-o", "out.onnx"]
SCRIPT = """
import json, pathlib, sys
import numpy as np, onnxruntime
model, inputs, outputs = map(pathlib.Path, sys.argv[1:])
has_codes = b"QuantizeLinear" in model.read_bytes()
print(len(list(inputs.iterdir())), file=open("calls", "a"))
session = onnxruntime.InferenceSession(model)
for file in inputs.iterdir():
    results = dict(zip((port.name for port in session.get_outputs()), session.run(None, dict(np.load(file)))))
    {change}
    np.savez(outputs / file.name, **results)
print("Any other line is ignored.")
print({last})
"""


def runner(change="pass", last="'done'"):
    Path("runner.py").write_text(SCRIPT.format(change=change, last=last))
    Path("calls").write_text("")
    return shlex.join([sys.executable, "runner.py"])


def calls():
    return [int(line) for line in Path("calls").read_text().split()]


def test_the_verdict_shows_exactly_what_the_runner_gives():
    model = lay_out(perceptron())
    held = draw(model, 12, seed=5)
    figures = "json.dumps(dict(ms=2.5, memory_mb=3, cycles=7000) if has_codes else dict(ms=10, memory_mb=8))"
    spoiling = runner("results['y'] = results['y'].astype('f8') * 1.1 + 0.01", figures)
    verdict = quantize("--eval-data", save_samples(held, "held"), "--runner", spoiling, "--target", "ort-cpu")[
        "verdict"
    ]
    spoiled = outputs("out.onnx", held)[0] * 1.1 + 0.01
    assert verdict["sqnr_db"] == pytest.approx(decibels(outputs(model, held)[0], spoiled), abs=0.01)
    shown = [verdict[name] for name in ("ms", "float_ms", "speedup", "memory_mb", "float_memory_mb", "cycles")]
    assert shown == pytest.approx([2.5, 10, 4, 3, 8, 7000]) and not verdict["simulated"]
    # The steps are judged on the host. The device gets the result with all samples, and float with one.
    assert calls() == [12, 1]


@pytest.mark.parametrize(("integer_ms", "runs_integers"), [(1, True), (30, False)])
def test_the_devices_times_decide_even_for_a_target_that_is_not_here(integer_ms, runs_integers):
    lay_out(residual_net())
    timing = runner(last=f"json.dumps(dict(ms={integer_ms} if has_codes else 10))")
    report = quantize("--runner", timing, "--target", "ort-cpu-arm", precision=None)
    assert bool({"w8a8", "w8-dynamic"} & set(precisions(report).values())) == runs_integers
    assert report["verdict"]["ms"] == pytest.approx(integer_ms if runs_integers else 10) and len(calls()) <= 12


def test_a_checkpoint_keeps_the_answers_of_that_runner_alone():
    lay_out(perceptron())
    timing = runner(last="json.dumps(dict(ms=1 if has_codes else 10))")
    job = ["tune", *JOB, "--min-sqnr", "20", "--checkpoint", "saved", "--runner"]
    first, before = report_of(*job, timing), len(calls())
    again = report_of(*job, timing)
    # Only the float model and the final check run again.
    assert again["trials"] == first["trials"] and len(calls()) - before <= 4 < before / 2
    spoiling = runner("results['y'] *= 2 if has_codes else 1", "json.dumps(dict(ms=1 if has_codes else 10))")
    assert "w8a8" not in precisions(report_of(*job, spoiling + " ")).values()


def test_a_device_need_not_run_float_or_tell_a_time():
    lay_out(perceptron())
    job = ["quantize", *JOB, "--precision", "w8a8", "--runner"]
    integers_only = runner("has_codes or sys.exit(1)", "json.dumps(dict(ms=4))")
    result = run(*job, integers_only, "--json", "report.json")
    verdict = json.loads(Path("report.json").read_text())["verdict"]
    assert (verdict["ms"], verdict["speedup"], verdict["float_ms"]) == (pytest.approx(4), None, None)
    assert "cannot run the float model" in result.stderr and "nan" not in result.stdout
    silent = bitwright.quantize("model.onnx", "samples", runner=runner()).verdict
    assert (silent.ms, silent.memory_mb, silent.backend) == (None, None, "runner") and silent.sqnr_db > 25
    assert (
        "cannot be timed"
        in run("tune", *JOB, "--min-sqnr=20", "--min-speedup=2", "--runner", runner(), status=2).stderr
    )


@pytest.mark.parametrize(
    ("change", "last", "message"),
    [
        ("sys.exit(3)", "", "the runner failed: it exited with status 3"),
        ("continue", "", r"wrote no \d+.npz"),
        ("results = dict(z=results['y'])", "", "holds 'z', and no 'y'"),
        ("results['y'] = results['y'].T", "", r"'y' is float32\[16,2\], and the model gives float32\[2,16\]"),
        ("results['y'] = results['y'][:1]", "", r"'y' is float32\[1,16\]"),
        ("results['y'] = results['y'].astype('i1')", "", r"'y' is int8"),
        ("(outputs / file.name).write_text('cut'); continue", "", "damaged"),
        ("pass", "dict(ms=1)", "is not JSON"),
        ("pass", "json.dumps(dict(ms='fast'))", "gives \"fast\" as its 'ms'"),
        ("pass", "json.dumps(dict(ms=-1))", "gives -1 as its 'ms'"),
    ],
)
def test_a_runner_that_goes_wrong_is_named(change, last, message):
    lay_out(perceptron())
    command = runner(change, last)
    Path("calls").unlink()
    Path("calls").symlink_to("/dev/null")
    refuses(["quantize", *JOB, "--precision", "w8a8", "--eval-data", "samples", "--runner", command], message)


def wait_until(holds):
    for _ in range(3000):
        if holds():
            return
        time.sleep(0.01)
    pytest.fail("it did not happen")


@pytest.mark.parametrize("ending", ["timeout", "kill"])
def test_what_a_runner_started_ends_with_it(ending):
    lay_out(perceptron())
    hanging = "sleep 600 & echo $! > started && mv started child; wait; :"
    limit = "1" if ending == "timeout" else "600"
    words = [BITWRIGHT, "quantize", *JOB, "--precision", "w8", "--runner", hanging, "--runner-timeout", limit]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as job:
        wait_until(Path("child").exists)
        if ending == "kill":
            os.kill(job.pid, signal.SIGKILL)
        # The child holds this pipe open for as long as it lives.
        message = job.communicate(timeout=60)[1]
    assert ending == "kill" or ("did not end within 1 s" in message and job.returncode == 2)
    assert not Path("out.onnx").exists()


@pytest.mark.slow
def test_the_shipped_runner_gives_the_hosts_figures_for_every_type():
    graph = """(int64[batch,3] ids, bool[batch,3,1] keep, string[batch] words)
        => (float[batch,3,16] file, string[batch] same) {
        rows = Gather(table, ids)  kept = Where(keep, rows, zero)  file = MatMul(kept, w)  same = Identity(words) }"""
    rng = np.random.default_rng(0)
    samples = [
        {"ids": rng.integers(0, 50, (2, 3)), "keep": rng.random((2, 3, 1)) < 0.8, "words": np.array(["é", "long"])}
        for _ in range(8)
    ]
    onnx.save(build(graph, table=(50, 32), w=(32, 16), zero=0.0), "model.onnx")
    save_samples(samples)
    here, there = (quantize(*more, precision="w8")["verdict"] for more in ([], ["--runner", SHIPPED]))
    assert there["metrics"] == here["metrics"] and None not in (there["speedup"], there["memory_mb"])
    job = ["compare", "model.onnx", "out.onnx", "--data", "samples"]
    here, there = (report_of(*job, *more)["verdict"] for more in ([], ["--runner", SHIPPED]))
    assert there["metrics"] == here["metrics"] and there["backend"] == "runner"


@pytest.mark.slow
def test_the_manuals_script_for_ssh(monkeypatch):
    lay_out(perceptron())
    Path("board").mkdir()
    Path("board/onnx_runtime.py").symlink_to(shlex.split(SHIPPED)[1])
    Path("ssh").write_text('#!/bin/sh\ncd "$1" && sh -c "$2"')
    Path("ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    Path("on-board.sh").write_text(blocks(ROOT / "docs/runtimes.md", "bash")[0])
    here, there = (quantize(*more, precision="w8")["verdict"] for more in ([], ["--runner", "sh on-board.sh"]))
    assert there["metrics"] == here["metrics"] and there["ms"] is not None


@pytest.mark.slow
def test_the_arm_target_on_the_runtimes_own_arm_build():
    board = ROOT / ".toolchain" / "arm"
    subprocess.run([sys.executable, ROOT / "tools/arm.py", "--only-run"], check=True)
    emulated = [
        board / "host/bin/qemu-execve-aarch64",
        "-L",
        board / "debian",
        board / "bin/python",
    ]
    command = shlex.join([*map(str, emulated), *shlex.split(SHIPPED)[1:]])
    lay_out(residual_net())
    for precision in ("w8a8", "w8-dynamic", "w4a8"):
        simulated, real = (
            quantize("--target", "ort-cpu-arm", *more, precision=precision)["verdict"]
            for more in ([], ["--runner", command])
        )
        assert simulated["simulated"] and not real["simulated"]
        assert real["sqnr_db"] == pytest.approx(simulated["sqnr_db"], abs=0.5)
