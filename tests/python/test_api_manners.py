"""Errors, interrupts, logging, progress and threads."""

import inspect
import io
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bitwright.ort
import numpy as np
import onnx
import pytest
from support import ROOT, build, draw, files_here, perceptron, without_preload

import bitwright

SAMPLES = draw(perceptron(), 8)


def endless_model():
    return build(
        """(float[2] x) => (float[2] y) { y = Loop(count, , x) <body =
            b (int64 i, bool go, float[2] a) => (bool on, float[2] n) { on = Identity(go) n = Neg(a) }> }""",
        count=np.int64(2**62),
    )


def test_an_interrupt_stops_a_run_that_would_never_end():
    """The timer's thread could not send the signal unless the job had released the GIL."""
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        bitwright.calibrate(endless_model(), [np.ones(2, "f4")])
    for thread in threading.enumerate():
        if thread.name == "bitwright":
            thread.join(30)
            assert not thread.is_alive()
    assert bitwright.calibrate(perceptron(), SAMPLES).batches == 8


def test_a_generators_exception_comes_through_unchanged():
    error = OSError("mine")

    def generate():
        yield from SAMPLES
        raise error

    with pytest.raises(OSError) as raised:
        bitwright.quantize(perceptron(), generate())
    assert raised.value is error


def test_jobs_run_side_by_side_on_one_model():
    model = bitwright.load(perceptron())
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: bitwright.calibrate(model, iter(SAMPLES)), range(16)))
    assert results == [bitwright.calibrate(model, SAMPLES)] * 16


def test_messages_go_through_logging_in_pythons_terms(caplog, capfd):
    caplog.set_level(logging.INFO, "bitwright")
    data = [{**sample, "100%s": 1} for sample in SAMPLES[:2]]
    result = bitwright.quantize(perceptron(), data, precision="w8a8")
    said = {(record.name, record.levelname, record.getMessage()) for record in caplog.records}
    assert ("bitwright", "INFO", "the model has no input for the arrays '100%s'; they are ignored") in said
    flatters = next(warning for warning in result.warnings if warning.endswith("give others as `eval_data`"))
    assert ("bitwright", "WARNING", flatters) in said
    assert capfd.readouterr() == ("", "")


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("stream", "progress", "drawn"),
    [
        (Terminal, None, True),
        (Notebook, None, True),
        (io.StringIO, None, False),
        (io.StringIO, True, True),
        (Terminal, False, False),
    ],
)
def test_progress_is_drawn_only_where_someone_watches(monkeypatch, stream, progress, drawn):
    def slowly():
        for sample in SAMPLES[:4]:
            time.sleep(0.1)
            yield sample

    monkeypatch.setattr(sys, "stderr", stream())
    bitwright.calibrate(perceptron(), slowly(), progress=progress)
    text = sys.stderr.getvalue()
    assert (text.startswith("\r[") and "calibrating" in text and text.endswith(" \r")) if drawn else text == ""


def test_a_function_hears_progress_to_its_end():
    heard = []
    bitwright.calibrate(perceptron(), SAMPLES, progress=lambda *state: heard.append(state))
    assert heard[-1] == ("calibrating", 8, 8)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"model": 5}, TypeError, "model is of type int; give a path, bytes"),
        ({"model": b"junk"}, ValueError, "not an ONNX model"),
        ({"model": "gone.onnx"}, ValueError, "cannot read 'gone.onnx'"),
        ({"precision": "int8"}, ValueError, "precision: 'int8' is not a precision; use one of w8a8"),
        ({"precision": 8}, TypeError, "precision is of type int"),
        ({"precison": "w8"}, TypeError, "no option 'precison'; did you mean 'precision'"),
        ({"threads": 0}, ValueError, "threads is 0; give a number from 1"),
        ({"verify": "no"}, TypeError, "give True or False"),
        ({"config": {"name": {}}}, ValueError, "^name: there is no such field"),
        ({"config": {"names": {"fc3": None}}}, ValueError, r"'fc3' selects nothing.*bitwright.inspect\(\)"),
        ({"config": {"global": object()}}, TypeError, "not plain data"),
        ({"target": "gpu"}, ValueError, "neither built in nor a file"),
        ({"data": None, "precision": "w8a8"}, ValueError, "give samples with `data` or statistics with `stats`"),
    ],
)
def test_bad_arguments_are_named_with_their_remedy(arguments, kind, message):
    with pytest.raises(kind, match=message) as raised:
        bitwright.quantize(**{"model": perceptron(), "data": SAMPLES, **arguments})
    assert isinstance(raised.value, bitwright.InputError)


def test_a_missing_or_old_runtime_says_what_to_install(monkeypatch):
    Path("old.c").write_text("""
        static const void* api(unsigned version) { return 0; }
        static const char* name(void) { return "1.15.0"; }
        const void* OrtGetApiBase(void) { static const void* base[] = {api, name}; return base; }""")
    compiler = ROOT / ".toolchain/prefix/bin/x86_64-conda-linux-gnu-gcc"
    subprocess.run([compiler, "-shared", "-fPIC", "old.c", "-o", "old.so"], check=True, env=without_preload())
    with pytest.raises(bitwright.MissingRuntimeError, match="1.15.0; install 1.20 or later"):
        bitwright.demo(runtime="old.so")
    with pytest.raises(bitwright.MissingRuntimeError, match="no ONNX Runtime library in '.'"):
        bitwright.demo(runtime=".")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(bitwright.MissingRuntimeError, match="pip install onnxruntime"):
        bitwright.demo()


@pytest.mark.slow
def test_no_argument_of_any_function_escapes_the_hierarchy():
    onnx.save(perceptron(), "model.onnx")
    sound = {
        **dict.fromkeys(["model", "quantized", "model_input", "input_model", "a", "b"], "model.onnx"),
        **dict.fromkeys(["model_output", "output_model_path"], "out.onnx"),
        **dict.fromkeys(["data", "calibration_data_reader"], SAMPLES[:1]),
        "plan": bitwright.plan("model.onnx"),
        "quant_config": bitwright.ort.DynamicQuantConfig(),
        "callback": lambda name, array: None,
        "shapes": {},
        "records": {},
        "metric": min,
        "config": {"global": "w8"},
        **dict.fromkeys(["reference", "other", "name"], "a"),
        "precision": "w8",
        "verify": False,
    }
    strange = [
        None,
        -1,
        2**70,
        1.5,
        "",
        "\0",
        "\udc80",
        b"x",
        [None],
        {1: 2},
        object(),
        np.zeros(2),
        bitwright.Mapping(),
    ]
    modules = (bitwright, bitwright.ort)
    functions = [getattr(module, name) for module in modules for name in module.__all__]
    refusals = 0
    for function in filter(inspect.isfunction, functions):
        parameters = [name for name in inspect.signature(function).parameters if name not in ("options", "shards")]
        for name in parameters:
            for value in strange:
                try:
                    function(**{key: sound[key] for key in parameters if key in sound} | {name: value})
                except bitwright.Error as error:
                    assert not isinstance(error, bitwright.InternalError), (function, name, value)
                    refusals += 1
    assert refusals > 500


def test_a_failed_save_leaves_every_file_as_it_was():
    result = bitwright.quantize(perceptron(), precision="w8")
    Path("out.onnx").write_text("mine")
    Path("out.onnx.data").mkdir()
    before = files_here()
    with pytest.raises(bitwright.InputError, match="out.onnx.data' is a folder"):
        result.save("out.onnx", external_data=True)
    assert files_here() == before
