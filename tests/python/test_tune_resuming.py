"""The user's own metrics, limits on time, and checkpoints."""

import json
import signal
import subprocess
import time
from pathlib import Path

import pytest
from searching import calls_of, matmul_chain, script, tune, with_samples
from support import BITWRIGHT, ROOT, draw, precisions, refuses, run, save_samples, sqnr

import bitwright

OPTIONS = {"minimize": "size", "candidates": ["w8", "fp16", "float"]}
JOB = ("--minimize", "size", "--candidates", "w8,fp16,float", "--min-score", 40000)
COMMAND = ("tune", "model.onnx", "--data", "samples", "-o", "out.onnx", *JOB)
# Larger is more exact, so this needs no runtime. With four layers of 4,096 weights, 40,000 bytes take one in float.
BY_SIZE = "print('loading', file=sys.stderr); print('some words'); print(os.path.getsize(path))"


@pytest.fixture(autouse=True)
def unseen(in_own_folder):
    return with_samples(matmul_chain([64] * 5))


def test_a_command_is_the_metric():
    report = tune(*JOB, "--metric-command", script(BY_SIZE))
    assert report["goals"][0]["value"] == Path("out.onnx").stat().st_size >= 40000
    assert report["goals"][0]["low"] is None and any("may flatter" in warning for warning in report["warnings"])
    assert Path("out.onnx").stat().st_size < Path("model.onnx").stat().st_size


def test_a_second_command_makes_the_final_check():
    report = tune(
        *JOB, "--metric-command", script(BY_SIZE), "--final-command", script("print(7)", "final.py"), status=3
    )
    assert calls_of("final.py") == 1 and "the score is 7" in report["shortfalls"][0]


def test_a_function_is_the_metric_and_a_drop_is_from_floats_score(unseen):
    def metric(path):
        return min(sqnr(unseen, path), 60)

    result = bitwright.tune("model.onnx", "samples", metric=metric, max_drop=20, **OPTIONS)
    result.save("out.onnx")
    assert result.goal_met and result.goals[0].value == pytest.approx(60 - metric("out.onnx"))
    assert sqnr(unseen) >= 40 and result.verdict.size_ratio > 2


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("sys.exit(5)", "exited with status 5"),
        ("raise ValueError", "exited with status 1"),
        ("os.kill(os.getppid(), 9)", "killed by signal 9"),
        ("print('nan'); sys.exit()", "score is nan"),
        ("print('accuracy: 0.9'); sys.exit()", "last line is 'accuracy: 0.9'"),
        ("sys.exit()", "last line is ''"),
    ],
)
def test_a_command_that_fails_leaves_a_checkpoint_that_resumes(failure, message):
    whole = tune(*JOB, "--metric-command", script(BY_SIZE, "whole.py"))
    expected = Path("out.onnx").read_bytes()
    Path("out.onnx").unlink()
    command = script(f"if calls == 2:\n    {failure}\n{BY_SIZE}")
    complaint = run(*COMMAND, "--metric-command", command, status=2).stderr
    assert message in complaint and "metric.py' failed" in complaint and "out.onnx.checkpoint" in complaint
    assert not Path("out.onnx").exists()
    resumed = tune(*JOB, "--metric-command", command)
    assert resumed["resumed"] > 0 and calls_of() - calls_of("whole.py") in (1, 2)
    assert Path("out.onnx").read_bytes() == expected and resumed["frontier"] == whole["frontier"]
    assert not Path("out.onnx.checkpoint").exists()


@pytest.mark.parametrize("failure", [ZeroDivisionError("mine"), SystemExit(1), float("nan"), None])
def test_a_function_that_fails_leaves_a_checkpoint_that_resumes(failure):
    calls = []

    def metric(path):
        calls.append(path)
        if len(calls) == 3 and isinstance(failure, BaseException):
            raise failure
        return failure if len(calls) == 3 else Path(path).stat().st_size

    def search():
        return bitwright.tune("model.onnx", "samples", metric=metric, min_score=40000, checkpoint="saved", **OPTIONS)

    with pytest.raises(bitwright.InputError, match=r"metric.*failed: it.*kept in 'saved'") as caught:
        search()
    assert caught.value.__cause__ is (failure if isinstance(failure, BaseException) else None)
    result = search()
    assert result.goal_met and len(calls) - len(result.trials) in (1, 2)


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def is_running(process):
    return Path(f"/proc/{process}").exists() and " Z " not in Path(f"/proc/{process}/stat").read_text()


HANGS_ONCE = f"""if calls == 2:
    open('pid.tmp', 'w').write(str(os.getpid())); os.rename('pid.tmp', 'pid'); time.sleep(600)
{BY_SIZE}"""


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_search_that_is_ended_resumes_and_takes_its_metric_along(sent):
    command = script(HANGS_ONCE)
    with subprocess.Popen(
        [BITWRIGHT, *map(str, COMMAND), "--metric-command", command], stderr=subprocess.DEVNULL
    ) as job:
        wait_until(Path("pid").exists)
        job.send_signal(sent)
        assert job.wait(60) == (2 if sent == signal.SIGINT else -sent)
    wait_until(lambda: not is_running(Path("pid").read_text()))
    report = tune(*JOB, "--metric-command", command)
    assert report["goal_met"] and calls_of() - len(report["trials"]) in (1, 2)


def test_the_time_limit_ends_a_metric_that_hangs():
    result = subprocess.run(
        [
            BITWRIGHT,
            *map(str, COMMAND),
            "--metric-command",
            script("time.sleep(600 if calls else 0); print(50000)"),
            "--time-limit",
            "4",
            "--json",
            "-",
        ],
        capture_output=True,
        timeout=120,
        check=True,
    )
    assert json.loads(result.stdout)["stopped_by"] == "the time limit" and Path("out.onnx.checkpoint").exists()


def test_with_no_time_at_all_a_sound_model_is_written(unseen):
    report = tune("--min-sqnr", 60, "--time-limit", 0.001, "--candidates", "float,w8a8")
    assert report["goal_met"] and report["stopped_by"] == "the time limit" and sqnr(unseen) > 60
    report = tune(*JOB, "--time-limit", 0.001, "--metric-command", script("time.sleep(600)"), "--clean-start", status=3)
    assert "no score" in report["shortfalls"][0]


def test_a_metric_that_changed_under_its_name_cannot_claim_the_goal():
    job = {"min_score": 0.5, "checkpoint": "saved", **OPTIONS}
    for score in (0.9, 0.1):
        result = bitwright.tune("model.onnx", "samples", metric=lambda _: score, **job)  # noqa: B023
        assert result.goal_met == (score == 0.9) and result.goals[0].value == score
    with pytest.raises(bitwright.InputError, match="another metric"):
        bitwright.tune("model.onnx", "samples", metric=lambda _: 0.7, **job)


def test_a_drop_of_exactly_what_is_allowed_passes():
    metric = script("print(0.9 if os.path.getsize(path) > 60000 else 0.89)")
    assert tune(*JOB[:4], "--max-drop", 0.01, "--metric-command", metric)["precision"] == "w8"


def test_a_limit_on_trials_gives_the_best_so_far_and_the_next_run_goes_on():
    job = ("--min-sqnr", 45, "--minimize", "size", "--candidates", "w8,fp16")
    first = tune(*job, "--max-trials", 1, status=3)
    assert first["stopped_by"] == "the limit on trials" and len(first["trials"]) == 1
    assert tune(*job)["resumed"] > 0


def test_a_named_checkpoint_stays_and_serves_other_goals():
    job = ("--minimize", "size", "--candidates", "w8,fp16", "--checkpoint", "saved")
    first = tune("--min-sqnr", 45, *job)
    stored, chosen = Path("saved").read_bytes(), Path("out.onnx").read_bytes()
    again = tune("--min-sqnr", 45, *job)
    assert (Path("saved").read_bytes(), Path("out.onnx").read_bytes()) == (stored, chosen)
    assert again["trials"] == first["trials"] and again["resumed"] >= len(first["trials"])
    assert set(precisions(tune("--min-sqnr", 20, *job)).values()) == {"w8"}


def test_a_stale_or_damaged_checkpoint_is_refused():
    job = [*map(str, COMMAND), "--checkpoint", "saved", "--metric-command", script(BY_SIZE)]
    run(*job)

    def changed(old, new):
        return [new if word == old else word for word in job]

    save_samples(draw(matmul_chain([64] * 5), 40, seed=5), "other")
    Path("other.onnx").write_bytes(matmul_chain([64] * 4).SerializeToString())
    Path("config.yaml").write_text("names: {fc0: null}")
    for words, part in [
        (changed("model.onnx", "other.onnx"), "model"),
        (changed("samples", "other"), "set of samples"),
        (changed("w8,fp16,float", "w8,float"), "list of candidates"),
        (changed(job[-1], "echo 1 #"), "metric"),
        ([*job, "--config", "config.yaml"], "config"),
        ([*job, "--effort", "low"], "config"),
        ([*job, "--target", "ort-cpu-arm"], "target"),
    ]:
        refuses(words, f"'saved'.*stale.*another {part};.*--clean-start")

    text = Path("saved").read_text()
    for damaged, message in [
        (text[:200], "cut short"),
        (text.replace('"bytes":', '"bytes":1'), "damaged"),
        (text.replace('"version":2', '"version":3'), "upgrade"),
    ]:
        Path("saved").write_text(damaged)
        refuses(job, message)
    run(*job, "--clean-start")


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_checkpoint_resumes(version):
    stored = ROOT / "tests" / "stored"
    model = matmul_chain([24] * 4)
    Path("model.onnx").write_bytes((stored / "chain.onnx").read_bytes())
    options = {"min_sqnr": 44, "minimize": "size", "candidates": ["w8", "fp16"], "checkpoint": "saved"}
    Path("saved").write_bytes((stored / f"checkpoint-{version}.json").read_bytes())
    result = bitwright.tune("model.onnx", draw(model, 20), **options)
    assert result.resumed == len(json.loads(Path("saved").read_text())["measurements"]) > 2
    assert result.goal_met and [trial.outcome for trial in result.trials] == ["not accurate enough", "chosen"]
