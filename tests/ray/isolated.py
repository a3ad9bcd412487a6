"""Jobs on a real Ray. tests/python/test_ray.py runs these, in namespaces of their own."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import ray
from language_models import optimum_decoder, write_text
from manual import run_python_of
from PIL import Image
from searching import matmul_chain
from support import ROOT, build, draw, perceptron, residual_net, save_samples

import bitwright

UNTIMED = {"target": "ort-cpu-arm", "min_sqnr": 20}


@pytest.fixture(scope="module", autouse=True)
def metadata_server():
    with socket.create_server(("169.254.169.254", 80)) as server:
        server.setblocking(False)
        yield server
    ray.shutdown()


def file_of(statistics, folder):
    statistics.save(folder / "statistics")
    return (folder / "statistics").read_bytes()


def is_in_a_task(process):
    try:
        return (process / "cmdline").read_bytes().startswith(b"ray::_answer")
    except OSError:
        return False


def kill_a_worker_in_a_task():
    for _ in range(3000):
        for process in filter(is_in_a_task, Path("/proc").glob("[0-9]*")):
            os.kill(int(process.name), signal.SIGSTOP)
            time.sleep(0.05)
            caught = is_in_a_task(process)
            os.kill(int(process.name), signal.SIGKILL if caught else signal.SIGCONT)
            if caught:
                return
        time.sleep(0.005)
    raise AssertionError("no worker ran a task")


def test_statistics_are_those_of_one_process(tmp_path, task_sizes):
    model = residual_net()
    samples = draw(model, 50)
    alone = file_of(bitwright.calibrate(model, samples), tmp_path)
    for data in (save_samples(samples, tmp_path / "samples"), iter(samples)):
        assert file_of(bitwright.calibrate(model, data, engine="ray"), tmp_path) == alone
    assert ray.is_initialized()
    assert len(task_sizes) > 4
    assert max(task_sizes) < model.ByteSize() / 2


def test_a_killed_worker_costs_a_retry(tmp_path):
    model = matmul_chain([512] * 9, rows=256)
    samples = draw(model, 8) * 12
    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill_a_worker_in_a_task)
        survived = bitwright.calibrate(model, samples, engine="ray")
        killing.result()
    assert file_of(survived, tmp_path) == file_of(bitwright.calibrate(model, samples), tmp_path)


@pytest.mark.parametrize("search", ["quick", "binary"])
def test_a_search_ends_as_it_does_in_one_process(search, task_sizes):
    model = matmul_chain([128] * 7, outliers=(1, 4))
    samples = draw(model, 20)
    alone = bitwright.tune(model, samples, search=search, **UNTIMED)
    shared = bitwright.tune(model, samples, search=search, engine="ray", **UNTIMED)
    assert shared.goal_met
    assert shared.model.to_proto() == alone.model.to_proto()
    assert [point.score for point in shared.frontier] == [point.score for point in alone.frontier]
    assert search == "quick" or shared.by_group.sensitivity == alone.by_group.sensitivity
    assert len(task_sizes) > 12
    assert max(task_sizes) < model.ByteSize() / 2
    assert shared.timed_on is None


def test_a_language_models_trials_run_as_tasks(tmp_path, monkeypatch, task_sizes):
    monkeypatch.chdir(tmp_path)
    optimum_decoder()
    write_text(lines=60)
    limit = bitwright.quantize("model", "text.txt", precision="w4", verify=False).verdict.bytes * 1.1
    for engine in ("local", "ray"):
        bitwright.tune("model", "text.txt", minimize="error", max_size=int(limit), engine=engine).save(engine)
    assert Path("ray/model.onnx").read_bytes() == Path("local/model.onnx").read_bytes()
    assert len(task_sizes) > 20


def test_workers_read_images_as_the_caller_would(tmp_path, task_sizes):
    rng = np.random.default_rng(0)
    for index in range(12):
        Image.fromarray(rng.integers(0, 255, (40, 30, 3), "u1")).save(tmp_path / f"{index}.png")
    options = {"resize": 14, "crop": 12, "mean": [0.1, 0.2, 0.3], "std": 0.5, "channel_order": "bgr", "batch_size": 2}
    shared, alone = (bitwright.calibrate(residual_net(), tmp_path, engine=each, **options) for each in ("ray", "local"))
    assert shared == alone and max(task_sizes) < 100


def test_speed_is_measured_on_the_machine_that_the_result_names():
    result = bitwright.tune(perceptron(), draw(perceptron(), 10), min_sqnr=20, engine="ray")
    assert result.timed_on == socket.gethostname()


def test_errors_and_warnings_name_the_sample(caplog):
    model = build("(float[n] x) => (float[2,2] y) { r = Reshape(x, shape)  l = Log(r)  y = MatMul(l, w) }",
                  shape=np.array([2, 2]), w=(2, 2))  # fmt: skip
    samples = [{"x": np.ones(4, "f4")} for _ in range(9)]
    samples[5]["x"][0] = samples[7]["x"][0] = -1
    for engine in ("local", "ray"):
        bitwright.calibrate(model, samples, engine=engine)
    here, there = (record.message for record in caplog.records if record.name == "bitwright")
    assert here == there
    assert "5" in there.partition("first on")[2]
    with pytest.raises(bitwright.InputError, match="9.*the model fails on this sample"):
        bitwright.calibrate(model, [*samples, {"x": np.ones(3, "f4")}], engine="ray")
    with pytest.raises(bitwright.InputError, match="moving averages depend on the order"):
        bitwright.calibrate(model, samples, calibrator="moving-average", engine="ray")


def test_the_manuals_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = run_python_of(ROOT / "docs" / "ray.md")
    assert variables["stats"] == bitwright.calibrate("model.onnx", "samples/")
    assert variables["result"].goal_met


def test_a_failing_generator_ends_the_job():
    def samples():
        yield from draw(perceptron(), 6)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        bitwright.calibrate(perceptron(), samples(), engine="ray")


def test_the_local_cluster_listens_on_loopback_and_asks_nobody(metadata_server):
    bitwright.calibrate(perceptron(), draw(perceptron(), 4), engine="ray")
    listed = subprocess.run(["ss", "-Htln"], capture_output=True, text=True, check=True).stdout
    addresses = [line.split()[3] for line in listed.splitlines() if line.split()[3] != "169.254.169.254:80"]
    assert len(addresses) > 3
    assert {address.rpartition(":")[0] for address in addresses} <= {"127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"}
    assert not any(address.endswith(":8265") for address in addresses)
    with pytest.raises(BlockingIOError):
        metadata_server.accept()
    assert ray.get(ray.remote(lambda: urllib.request.getproxies()).remote()) == urllib.request.getproxies()


def test_an_address_joins_a_cluster(tmp_path):
    model, address = residual_net(), "169.254.169.254:6400"
    samples = draw(model, 20)
    bitwright.calibrate(model, samples, engine="ray")
    with pytest.raises(bitwright.InputError, match="has joined another cluster"):
        bitwright.calibrate(model, samples, engine="ray", address=address)
    ray.shutdown()
    start = ["start", "--head", "--port=6400", "--num-cpus=3", "--include-dashboard=false", "--disable-usage-stats"]
    subprocess.run([Path(sys.executable).with_name("ray"), *start], check=True)
    for _ in range(2):
        joined = bitwright.calibrate(model, samples, engine="ray", address=address)
    assert ray.cluster_resources()["CPU"] == 3
    assert file_of(joined, tmp_path) == file_of(bitwright.calibrate(model, samples), tmp_path)
