"""Images reach the model as Pillow and NumPy would prepare them."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from support import build, quantize, refuses, run

JOB = "calibrate model.onnx -o stats --data photos"


def photo(seed=0, size=(40, 30)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (9, 9, 3), dtype="u1")).resize(size)


def pixel_probe(shape, kind="float"):
    """A model in which each input element is a channel, so that the statistics of one image hold that image."""
    graph = f"""({kind}[{shape}] x) => (float[1,1] y) {{
        f = Cast<to=1>(x)  flat = Flatten<axis=0>(f)  y = MatMul(flat, w) }}"""
    count = np.prod([int(extent) if extent.isdigit() else 3 for extent in shape.split(",")])
    onnx.save(build(graph, w=(count, 1)), "model.onnx")
    Path("photos").mkdir()


def fed(options=""):
    run(*JOB.split(), *options.split())
    return np.array(
        [channel["range"][0] for channel in json.loads(Path("stats").read_text())["tensors"]["flat"]["channels"]]
    )


@pytest.mark.parametrize("name", ["a.png", "b.JPG"])
def test_resize_crop_mean_and_std(name):
    pixel_probe("1,3,8,8")
    photo().save(f"photos/{name}")
    pixels = np.asarray(Image.open(f"photos/{name}").resize((16, 12), Image.BILINEAR).crop((4, 2, 12, 10)))
    expected = ((pixels / 255 - [0.4, 0.5, 0.6]) / [0.5, 0.25, 1]).transpose(2, 0, 1)
    actual = fed("--resize 12 --crop 8 --mean 0.4,0.5,0.6 --std 0.5,0.25,1")
    np.testing.assert_allclose(actual, expected.ravel(), atol=4.1 / 255)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L"])
def test_raw_pixels_in_bgr(mode):
    pixel_probe("1,6,8,3", "uint8")
    picture = photo(size=(8, 6)).convert(mode)
    picture.save("photos/a.png")
    np.testing.assert_array_equal(fed("--channel-order bgr"), np.asarray(picture.convert("RGB"))[..., ::-1].ravel())


def test_grey_model_takes_colour_images():
    pixel_probe("1,1,6,8")
    photo(size=(8, 6)).save("photos/a.png")
    np.testing.assert_allclose(fed("--pixel-range 255"), np.asarray(photo(size=(8, 6)).convert("L")).ravel(), atol=1)


def test_what_the_model_cannot_tell_is_asked_for():
    pixel_probe("1,a,b,c")
    photo(size=(3, 3)).save("photos/a.png")
    refuses(JOB, "--layout")
    refuses(f"{JOB} --layout nhwc", "--mean", "--pixel-range")
    refuses(f"{JOB} --layout nhwc --mean 124,116,104", "--pixel-range 255")
    np.testing.assert_allclose(fed("--layout nhwc --pixel-range 1"), np.ravel(photo(size=(3, 3))) / 255, atol=1e-6)


def test_a_batch_of_spectrograms_is_no_image():
    pixel_probe("n,80,30")
    photo().save("photos/a.png")
    refuses(f"{JOB} --layout nchw --mean 0.5", "which is no image")


def test_half_of_the_scaling_gets_a_note():
    pixel_probe("1,3,6,8")
    photo().save("photos/a.png")
    assert "no --std, so it is 1" in run(*JOB.split(), "--mean", 0.5).stderr


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_truncated_image_is_named(name):
    pixel_probe("1,6,8,3", "uint8")
    photo().save(path := Path("photos", name))
    path.write_bytes(path.read_bytes()[:-200])
    refuses(JOB, name)


@pytest.mark.parametrize(
    "text",
    [
        "0.png,0\n1.png,0\n2.png,5\n",
        '\ufefffile;label\r\n"2.png";5\r\n0.png;0\r\n1.png;0',
        "0.png 0.0\n1.png 0E+00\n2.png 5.000e+00",
    ],
)
def test_labels_give_accuracy(text):
    pixel_probe("1,6,8,3", "uint8")
    for index in range(3):
        photo(index).save(f"photos/{index}.png")
    Path("labels.csv").write_text(text)
    assert quantize("--labels", "labels.csv", data="photos")["verdict"]["float_accuracy"] == pytest.approx(2 / 3)
    photo().save("photos/3.png")
    refuses(f"{JOB} --labels labels.csv", "labels.csv", "3.png")
    Path("photos/3.png").rename("photos/\u00e9.png")
    Path("labels.csv").write_text("0.png,0\n1.png,0\n2.png,5\ne\u0301.png,1\n", encoding="utf-8")
    refuses(f"{JOB} --labels labels.csv", "labels.csv", "accents")
    Path("labels.csv").write_text("0.png,0\n1.png,0.5\n")
    refuses(f"{JOB} --labels labels.csv", "labels.csv", "line 2", "whole number")
