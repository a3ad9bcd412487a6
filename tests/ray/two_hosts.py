"""Jobs on two hosts, which are network namespaces with one link between them. tests/python/test_ray.py runs these."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

# Ray would take half a minute to give a silent host up.
os.environ |= {f"RAY_health_check_{name}_ms": "1000" for name in ("initial_delay", "period", "timeout")}

import pytest
import ray
from searching import matmul_chain
from support import draw, save_samples

import bitwright

NEAR, FAR = "10.9.0.1", "10.9.0.2"
START = [Path(sys.executable).with_name("ray"), "start", "--num-cpus=1", "--disable-usage-stats"]


def shell(command):
    subprocess.run(command, shell=True, check=True)


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """Starts the cluster, and returns a folder that the far host does not see."""
    folder = tmp_path_factory.mktemp("private")
    holder = subprocess.Popen(
        ["unshare", "--net", "--mount", "sh", "-c", "echo; exec sleep 600"], stdout=subprocess.PIPE
    )
    holder.stdout.readline()
    far = ["nsenter", f"--target={holder.pid}", "--net", "--mount"]
    shell(f"ip link add near type veth peer name far netns {holder.pid}")
    shell(f"ip address add {NEAR}/30 dev near && ip link set near up")
    setup = (
        f"ip link set lo up && ip address add {FAR}/30 dev far && ip link set far up && mount -t tmpfs none {folder}"
    )
    subprocess.run([*far, "sh", "-c", setup], check=True)
    head = ["--head", "--port=6400", f"--node-ip-address={NEAR}", "--include-dashboard=false"]
    subprocess.run([*START, *head], check=True)
    subprocess.run([*far, *START, f"--address={NEAR}:6400", f"--node-ip-address={FAR}"], check=True)
    ray.init(f"{NEAR}:6400", _node_ip_address=NEAR)
    yield folder
    ray.shutdown()


def living_hosts():
    return {node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}


MODEL = matmul_chain([512] * 9, rows=256)
SAMPLES = draw(MODEL, 8) * 30


def test_both_hosts_read_the_files_that_they_see(private, tmp_path, task_sizes):
    folder = save_samples(SAMPLES, tmp_path / "shared")
    assert living_hosts() == {NEAR, FAR}
    assert bitwright.calibrate(MODEL, folder, engine="ray") == bitwright.calibrate(MODEL, folder)
    assert max(task_sizes) < 1000


def test_a_host_that_does_not_see_them_is_sent_its_shards(private, task_sizes):
    folder = save_samples(SAMPLES, private / "samples")
    assert bitwright.calibrate(MODEL, folder, engine="ray") == bitwright.calibrate(MODEL, folder)
    sent = [size for size in task_sizes if size > 1000]
    assert 0 < len(sent) < len(task_sizes) - len(sent)


def test_a_host_is_lost_midway(private, task_sizes):
    def cut_the_link():
        while len(task_sizes) < 5:
            time.sleep(0.01)
        shell(f"ip route add blackhole {FAR}")

    cutting = threading.Thread(target=cut_the_link, daemon=True)
    cutting.start()
    assert bitwright.calibrate(MODEL, SAMPLES * 2, engine="ray") == bitwright.calibrate(MODEL, SAMPLES * 2)
    cutting.join()
    assert living_hosts() == {NEAR}
