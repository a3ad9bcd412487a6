"""The benchmark command, on a user's own workload and with the one peer that the tests have."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support import ROOT, draw, residual_net, save_samples, sqnr

import bitwright


def bench(*arguments):
    command = [sys.executable, "-B", ROOT / "bench" / "peers.py", *arguments, "--out", "results"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_it_writes_tables_and_a_plot_and_names_a_peer_that_failed():
    model = residual_net()
    save_samples(draw(model, 8), "mine/calib")
    save_samples(unseen := draw(model, 8, seed=2), "mine/eval")
    onnx.save(model, "mine/model.onnx")
    finished = bench("mine", "--tool", "bitwright-quick", "--tool", "ort-tuned-7bit", "--tool", "aimet")
    assert finished.returncode == 0, finished.stderr

    ours, theirs, aimet = json.loads(Path("results/peers.json").read_text())["results"]
    quick = {"precision": "w8a8", "calibrator": "percentile", "effort": "low", "verify": False}
    bitwright.quantize(model, "mine/calib", **quick).save("out.onnx")
    assert ours["sqnr_db"] == pytest.approx(sqnr(unseen, reference=model), abs=0.01)
    assert theirs["sqnr_db"] > 15
    assert importlib.util.find_spec("aimet_onnx") or "No module named 'aimet_onnx'" in aimet["failure"]
    assert f"| mine | bitwright-quick | {ours['sqnr_db']:.1f} |" in Path("results/peers.md").read_text()
    assert Path("results/peers.png").read_bytes().startswith(b"\x89PNG")


def test_a_peer_that_is_ahead_is_listed():
    ours = {"workload": "w", "tool": "bitwright", "sqnr_db": 30, "seconds": 9, "speedup": 2}
    results = [ours, ours | {"tool": "nncf", "seconds": 3, "speedup": 1}]
    code = f"import json, peers; print(json.dumps(list(peers.losses({results}))))"
    rows = json.loads(subprocess.check_output([sys.executable, "-B", "-c", code], cwd=ROOT / "bench"))
    assert rows[1:] == [["w", "bitwright", "Job, s", "9.0", "3.0", "nncf"]]


def test_a_folder_that_is_no_workload_is_refused():
    Path("mine").mkdir()
    assert "'mine' has no model.onnx" in bench("mine").stderr
