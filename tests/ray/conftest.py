import os
import socket
import sys
from pathlib import Path

if [name for _, name in socket.if_nameindex()] != ["lo"] or os.getppid() > 1:
    raise SystemExit("run these through tests/python/test_ray.py")
sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "PYTHONPATH": str(Path(__file__).parents[2] / "python")}
os.environ.pop("RAY_ADDRESS", None)

import pytest
from bitwright._ray import RayCarrier


@pytest.fixture
def task_sizes(monkeypatch):
    sizes, run = [], RayCarrier.run

    def recording(self, setup, data, task):
        sizes.append(sum(part.size for part in task))
        return run(self, setup, data, task)

    monkeypatch.setattr(RayCarrier, "run", recording)
    return sizes
