"""Runs tests/ray in network namespaces that reach nothing else, since Ray probes other addresses by itself."""

import shutil
import subprocess
import sys

import pytest
from support import ROOT, draw, perceptron

import bitwright

# The second address stands for both the machine's outside one and a cloud's metadata server.
LOOPBACK = "ip link set lo up && ip address add 169.254.169.254/32 dev lo && ip route add default dev lo"
# Whatever Ray leaves running ends with the namespace of processes.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "network"), [("isolated.py", LOOPBACK), ("two_hosts.py", "ip link set lo up")], ids=["one", "two"]
)
def test_jobs_on_a_real_cluster(file, network):
    if not shutil.which("ip") or subprocess.run([*ISOLATED, "true"], check=False).returncode != 0:
        pytest.skip("needs ip, and the right to make namespaces")
    tests = [sys.executable, "-m", "pytest", "-n0", "--tb=short", ROOT / "tests" / "ray" / file]
    command = [*ISOLATED, "sh", "-c", f'{network} && "$@"', "sh", *tests]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [({"engine": "dask"}, "no engine 'dask'; use 'local' or 'ray'"), ({"address": "auto"}, 'give engine="ray" too')],
)
def test_a_wrong_engine_is_refused(options, message):
    with pytest.raises(bitwright.InputError, match=message):
        bitwright.calibrate(perceptron(), draw(perceptron(), 1), **options)


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(bitwright.EngineError, match=r"bitwright\[ray\]"):
        bitwright.calibrate(perceptron(), draw(perceptron(), 1), engine="ray")
