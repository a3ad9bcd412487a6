"""The command line, Python's keywords, their types and the names in messages all follow from one table."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, lay_out, perceptron, run

import bitwright

ONLY_ON_THE_COMMAND_LINE = {"help", "output", "json", "external_data", "explain", "with", "without"}
RENAMED = {
    "no_verify": "verify",
    "no_diagnosis": "diagnose",
    "metric_command": "metric",
    "final_command": "final_metric",
    "sensitivity_command": "sensitivity_metric",
}


@pytest.mark.parametrize("job", ["quantize", "tune", "compare", "shadow", "optimize", "calibrate", "inspect", "demo"])
def test_each_option_is_a_keyword(job):
    flags = re.findall(
        r"^ +(?:-\w, +)?--([a-z0-9-]+)", re.sub(r"^ {30}.*", "", run(job, "--help").stdout, flags=re.M), re.M
    )
    names = {flag.replace("-", "_") for flag in flags if not flag.startswith("save-")} - ONLY_ON_THE_COMMAND_LINE
    assert "threads" in names
    assert {RENAMED.get(name, name) for name in names} <= set(inspect.signature(getattr(bitwright, job)).parameters)


def test_help_names_the_methods_and_describes_the_keywords():
    text = " ".join(run("quantize", "--help").stdout.split())
    assert "rounding (GPTQ)" in text and "SmoothQuant" in text and "cross-layer equalization" in text
    assert "verify=False: Do not check" in bitwright.quantize.__doc__


@pytest.mark.parametrize(
    ("flag", "value", "complaint"),
    [
        ("--batch-size", 0, "{} is 0; give a number from 1"),
        ("--calibrator", "best", "{}: 'best' is not a calibrator"),
        ("--resize", "1x2x3", "{}: '1x2x3' is not a size"),
    ],
)
def test_a_bad_value_is_named_as_the_user_spelled_its_option(flag, value, complaint):
    lay_out(perceptron())
    assert complaint.format(flag) in run("quantize", "model.onnx", "-o", "out.onnx", flag, value, status=2).stderr
    keyword = flag[2:].replace("-", "_")
    with pytest.raises(bitwright.InputError, match="^" + complaint.format(keyword)):
        bitwright.quantize("model.onnx", **{keyword: value})


@pytest.mark.slow
def test_a_type_checker_knows_the_keywords():
    Path("use.py").write_text(
        "import bitwright\n"
        "bitwright.tune('m.onnx', 'samples', min_sqnr={'y': 30}, time_limit='2m', threads=2)\n"
        "bitwright.quantize('m.onnx', batch_size='8')\n"
        "bitwright.quantize('m.onnx', min_sqnr=30)\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "use.py"]
    printed = subprocess.run(command, env={"MYPYPATH": str(ROOT / "python")}, capture_output=True, text=True).stdout
    assert re.findall(r"^use.py:(\d): error", printed, re.M) == ["3", "4"], printed
