"""Recordings reach the model as the sound that they hold."""

import wave
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from support import build, quantize, refuses

import bitwright

JOB = "calibrate model.onnx -o stats --data sounds"


def tone(rate, seconds=0.25, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def save_wav(name, rate, *channels):
    Path("sounds", name).parent.mkdir(parents=True, exist_ok=True)
    with wave.open(f"sounds/{name}", "wb") as file:
        file.setparams((len(channels), 2, rate, 0, "NONE", ""))
        file.writeframes(np.round(np.stack(channels, 1) * 32768).astype("<i2").tobytes())


def listener(port):
    onnx.save(build(f"({port} x) => (float[{port.partition('[')[2]} y) {{ y = Cast<to=1>(x) }}"), "model.onnx")


def heard(port, **options):
    listener(port)
    batches = []
    bitwright.observe(
        "model.onnx", "sounds", lambda *_: None, on_outputs=lambda found: batches.append(found["y"]), **options
    )
    return batches


@pytest.mark.parametrize("shape", ["t", "n,t", "1,1,t", "n,t,1"])
def test_a_wav_file_gives_its_values(shape):
    save_wav("a.WAV", 16000, tone(16000))
    (batch,) = heard(f"float[{shape}]", sample_rate=16000)
    assert batch.ndim == len(shape.split(","))
    np.testing.assert_allclose(batch.ravel(), tone(16000), atol=2e-5)


@pytest.mark.parametrize(("name", "subtype"), [("a.flac", "PCM_24"), ("a.wav", "FLOAT")])
def test_another_rate_is_resampled_without_aliasing_and_stereo_is_mixed(name, subtype):
    Path("sounds").mkdir()
    soundfile.write(f"sounds/{name}", np.stack([tone(44100), tone(44100, hertz=12000)], 1), 44100, subtype)
    (batch,) = heard("float[1,t]", sample_rate=16000)
    np.testing.assert_allclose(batch[0, 200:-200], tone(16000)[200:-200] / 2, atol=1e-3)


def test_a_fixed_length_takes_windows_and_an_integer_input_takes_codes():
    left, right = tone(8000), tone(8000, hertz=100)
    save_wav("a.wav", 8000, left, right)
    windows = np.concatenate(heard("int16[1,2,1500]", sample_rate=8000), axis=2)
    np.testing.assert_array_equal(windows[0], np.pad(np.round(np.stack([left, right]) * 32768), ((0, 0), (0, 1000))))


def test_a_folder_per_class_labels_each_window():
    onnx.save(
        build("(float[1,4] x) => (float[1,2] y) { y = MatMul(x, w) }", w=np.tile([1.0, -1], (4, 1))), "model.onnx"
    )
    save_wav("high/a.wav", 8000, np.full(12, 0.5))
    save_wav("low/a.wav", 8000, np.full(7, -0.5))
    verdict = quantize("--sample-rate", 8000, precision="float", data="sounds")["verdict"]
    assert (verdict["samples"], verdict["float_accuracy"]) == (5, 1)


def test_what_does_not_fit_is_refused():
    save_wav("a.wav", 16000, tone(16000))
    listener("float[1,t]")
    refuses(JOB, "--sample-rate")
    refuses(f"{JOB} --sample-rate 0", "--sample-rate is 0")
    Path("sounds/b.flac").write_text("not sound")
    refuses(f"{JOB} --sample-rate 16000", "b.flac.*no readable")
    save_wav("b.flac", 1, np.zeros(300))
    refuses(f"{JOB} --sample-rate 1000000", "b.flac.*limit")
    listener("float[1,80,3000]")
    refuses(f"{JOB} --sample-rate 16000", "no waveform")
