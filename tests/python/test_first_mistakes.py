"""What a new user tries first."""

import pytest
from searching import with_samples
from support import draw, perceptron, refuses, run

import bitwright


def test_the_command_names_what_was_meant():
    with_samples(perceptron())
    run("quantize", "model.onnx", "--precision", "w8", "--external-data", "-o", "big.onnx")
    refuses("quantize big.onnx.data -o out.onnx", "name the model itself, 'big.onnx'")
    refuses("quantize model.onnx samples -o out.onnx", "Samples go after --data")


def test_a_time_limit_takes_a_unit_and_an_exact_result_is_called_so():
    with_samples(perceptron())
    job = ["tune", "model.onnx", "--data", "samples", "-o", "out.onnx", "--min-sqnr", 200, "--time-limit", "1h"]
    printed = run(*job).stdout
    assert "is exact, for a goal of 200" in printed
    assert "300" not in printed.partition("Verdict")[0].replace(".300", "")


def test_python_names_what_was_meant():
    with pytest.raises(bitwright.InputTypeError, match=r"call \.save\(path\)"):
        bitwright.quantize(perceptron(), draw(perceptron(), 1), output="out.onnx")
