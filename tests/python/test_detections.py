"""Detectors of each common layout are judged by what they find."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from searching import tune
from support import build, draw, lay_out, metrics_of, outputs, quantize, report_of, tasks_of

CELLS = np.stack(np.divmod(np.arange(64), 8), 1) * 8.0
HEAD = """f = Conv<strides=[8,8]>(x, w1)  r = Relu(f)  c = Conv(r, w2, b2)  m = Reshape(c, rows)
    t = Transpose<perm=[0,2,1]>(m)  offsets, logits = Split<axis=2>(t, parts)  s = Sigmoid(logits)"""
CORNERS = "b = Add(offsets, corners)"
CENTRES = "b = Add(offsets, centres)"
BEST = "p = ReduceMax<axes=[2]>(s)  a = ArgMax<axis=2>(s)  l = Cast<to=1>(a)"
SUPPRESSED = f"""{CORNERS}  {BEST}  q = Transpose<perm=[0,2,1]>(p)  k = NonMaxSuppression(b, q, most, half, least)
    i = Gather<axis=1>(k, two)"""
LAYOUTS = {
    "boxes and scores": ("float[1,64,3] s, float[1,64,4] b", CORNERS),
    "joined and transposed": (
        "float[1,7,64] y",
        f"{CENTRES}  j = Concat<axis=2>(b, s)  y = Transpose<perm=[0,2,1]>(j)",
    ),
    "objectness": ("float[1,64,8] y", f"{CENTRES}  {BEST}  e = Div(s, p)  y = Concat<axis=2>(b, p, e)"),
    "logits": ("float[1,64,3] logits, float[1,64,4] b", CENTRES),
    "rows": ("float[1,k,6] y", f"{SUPPRESSED}  j = Concat<axis=2>(b, p, l)  y = Gather<axis=1>(j, i)"),
    "rows that start with the class": (
        "float[1,k,6] y",
        f"{SUPPRESSED}  j = Concat<axis=2>(l, p, b)  y = Gather<axis=1>(j, i)",
    ),
    "rows above a threshold": (
        "float[1,k,6] y",
        f"""{CORNERS}  {BEST}  j = Concat<axis=2>(b, p, l)  g = Greater(p, least)  u = Squeeze(g)
        y = Compress<axis=1>(j, u)""",
    ),
    "the best rows": (
        "float[1,60,1] scores, float[1,k,4] boxes, int64[1,k,1] labels",
        f"""{CORNERS}  {BEST}  scores, i = TopK<axis=1>(p, sixty)  u = Squeeze(i)
        boxes = Gather<axis=1>(b, u)  labels = Gather<axis=1>(a, u)""",
    ),
    "rows apart": (
        "int64[1] count, int64[1,k,1] labels, float[1,k,4] boxes, float[1,k,1] scores",
        f"""{SUPPRESSED}  count = Shape(i)
        labels = Gather<axis=1>(a, i)  boxes = Gather<axis=1>(b, i)  scores = Gather<axis=1>(p, i)""",
    ),
}


def detector(ports, tail, least=0.3):
    """Boxes are apart, so that each cell is one detection whatever the layout."""
    rng = np.random.default_rng(1)
    weights = rng.normal(size=(7, 32, 1, 1)) * np.array([0.05] * 4 + [1] * 3).reshape(7, 1, 1, 1)
    return build(
        f"(float[1,3,64,64] x) => ({ports}) {{ {HEAD}  {tail} }}",
        w1=(32, 3, 8, 8), w2=weights - weights.mean(1, keepdims=True), b2=np.array([0.0] * 4 + [-2] * 3),
        rows=np.array([1, 7, 64]), parts=np.array([4, 3]), corners=np.hstack([CELLS + 1, CELLS + 7]),
        centres=np.hstack([CELLS + 4, np.full((64, 2), 6)]), most=np.array([64]), half=np.float32([0.5]),
        least=np.float32([least]), two=np.array(2), sixty=np.array([60]),
    )  # fmt: skip


def cell_scores(samples, **settings):
    """Those of the float and the quantized network, which all layouts share."""
    lay_out(detector(*LAYOUTS["boxes and scores"]), samples)
    quantize(**settings)
    return (outputs(path, samples)[0].reshape(-1, 3) for path in ("model.onnx", "out.onnx"))


def share_found(want, got):
    counted = want.max(1) >= 0.5
    return np.mean(((got.max(1) >= 0.8 / 1.8) & (got.argmax(1) == want.argmax(1)))[counted])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_has_the_recall_and_precision_of_its_cells(layout):
    model = detector(*LAYOUTS[layout])
    samples = draw(model, 12)
    coarse = {"precision": "w8", "data": None, "config": "tensors: {w1: {min: -5, max: 5}}"}
    want, got = cell_scores(samples, **coarse)
    lay_out(model, samples)
    quantize(**coarse)
    report = report_of("compare", "model.onnx", "out.onnx", "--data", "samples", "--no-diagnosis")
    found = metrics_of(report)
    assert set(tasks_of(report).values()) == {"detections"}
    assert 1 > found["recall"] == pytest.approx(share_found(want, got))
    assert 1 > found["precision"] == pytest.approx(share_found(got, want))
    assert 0.9 < found["iou"] < 1 and found["sqnr_db"] > 8


def test_an_undecoded_head_is_a_signal():
    lay_out(detector("float[1,64,7] y", "y = Concat<axis=2>(offsets, s)"))
    assert tasks_of(quantize(precision="w8")) == {"y": "signal"}


def test_a_goal_on_recall_holds_on_other_pictures():
    model = detector(*LAYOUTS["boxes and scores"])
    lay_out(model, draw(model, 40))
    assert tune("--goal", "recall=0.99", "--minimize", "size")["verdict"]["size_ratio"] > 2
    want, got = (outputs(path, draw(model, 60, seed=8))[0].reshape(-1, 3) for path in ("model.onnx", "out.onnx"))
    assert share_found(want, got) > 0.98


def test_samples_without_detections_calibrate_no_ranges():
    lay_out(detector(*LAYOUTS["rows"], least=0.9999))
    report = tune("--min-sqnr", 15, "--minimize", "size")
    assert report["verdict"]["sqnr_db"] < 100 and any("finds nothing" in warning for warning in report["warnings"])
    assert {layer["precision"] for layer in report["layers"]} == {"w8"}


def test_the_report_draws_the_boxes_on_the_picture():
    model = detector(*LAYOUTS["boxes and scores"])
    samples = draw(lay_out(model), 24)
    worst = quantize("--report", "page.html", "--effort", "low")["diagnosis"]["worst_samples"][0]["index"]
    figure = re.search("<figure.*?</figure>", Path("page.html").read_text())[0]
    picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(re.search('base64,([^"]*)', figure)[1]))), "f4")
    assert np.corrcoef(picture.ravel(), samples[worst]["x"][0].transpose(1, 2, 0).ravel())[0, 1] > 0.999
    scores, boxes = outputs(model, [samples[worst]])
    lefts = boxes.reshape(-1, 4)[scores.reshape(-1, 3).max(1) >= 0.5, 0]
    drawn = [float(x) for x in re.findall(r'<rect class="total" x="([\d.]+)%"', figure)]
    assert drawn and sorted(drawn) == pytest.approx(sorted(lefts * 100 / 64), abs=0.06)
