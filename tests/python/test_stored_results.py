"""A program that reads the JSON of version 1 finds every field of it, with the same type."""

import json
from pathlib import Path

import pytest
from support import ROOT, lay_out, report_of, residual_net, run

STORED = ROOT / "tests" / "stored" / "results-1.json"
# Their keys are data: precisions, operators, rewrites, names of layers.
MAPS = {"layers", "operators", "rewrites", "config", "metrics"}


def fields(value, path=""):
    """Each path with its type. All items of a list have the same path."""
    if isinstance(value, dict) and path.split(".")[-1] not in MAPS:
        return set().union(*(fields(inner, f"{path}.{key}") for key, inner in value.items()))
    if isinstance(value, list):
        return {(path, list)}.union(*(fields(inner, f"{path}[]") for inner in value))
    return set() if value is None else {(path, float if type(value) is int else type(value))}


@pytest.mark.parametrize(
    ("command", "result"), json.loads(STORED.read_text()).items(), ids=lambda each: str(each).split()[0][:9]
)
def test_no_field_is_lost(command, result):
    lay_out(residual_net())
    Path("config.yaml").write_text("global: [w8a8, w8]")
    run("quantize", "model.onnx", "--data", "samples", "--precision", "w8a8", "--effort", "low", "-o", "quantized.onnx")
    assert len(fields(result)) > 3
    assert fields(result) - fields(report_of(*command.split())) == set()
