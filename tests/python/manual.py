"""The manual's examples, and the files and names that they speak of."""

import re
from pathlib import Path

import numpy as np
import onnx
import soundfile
from language_models import optimum_decoder, write_text
from PIL import Image
from support import ROOT, build, outputs, save_samples

import bitwright

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def lay_out_examples(sides=("h", "w")):
    """Returns the variables that the examples take for granted."""
    model = build(
        """(float[n,3,h,w] pixels) => (float[n,10] logits, float[n,4] boxes) {
            ["/stem/Conv"] a = Conv(pixels, w1)  ["/stem/Relu"] hidden = Relu(a)
            ["/encoder/Conv"] b = Conv(hidden, w2)  squares = Pow(b, two)
            p = GlobalAveragePool(squares)  f = Flatten(p)
            ["/head/Gemm"] logits = Gemm(f, w3)  ["/regressor/Gemm"] boxes = Gemm(f, w4) }""".replace(
            "h,w", ",".join(map(str, sides))
        ),
        w1=(16, 3, 3, 3),
        w2=(32, 16, 1, 1),
        two=np.float32(2),
        w3=(32, 10),
        w4=(32, 4),
    )
    onnx.save(model, "model.onnx")
    rng = np.random.default_rng(0)
    samples = [{"pixels": rng.uniform(-1, 1, (1, 3, 8, 8)).astype("f4")} for _ in range(12)]
    for sample in samples:
        sample["labels"] = outputs(model, [sample])[0].argmax(keepdims=True)
    for folder in ("samples", "shard1", "shard2", "held_out"):
        save_samples(samples, folder)
    Path("photos").mkdir()
    for index in range(4):
        Image.fromarray(rng.integers(0, 255, (40, 30, 3), "u1")).save(f"photos/{index}.png")
    onnx.save(build("(float[n,400] sound) => (float[n,8] y) { y = MatMul(sound, w) }", w=(400, 8)), "speech.onnx")
    Path("recordings").mkdir()
    soundfile.write("recordings/0.wav", rng.uniform(-1, 1, 4000), 8000)
    quantized = bitwright.quantize(model, samples, precision="w8a8", effort="low")
    for name in ("small.onnx", "theirs.onnx"):
        quantized.save(name)
    Path("candidates.yaml").write_text(blocks(ROOT / "docs" / "compare.md", "yaml")[0])
    optimum_decoder("llm")
    write_text(lines=60)
    Path("miou.py").write_text("print(0.7)")
    return {"bitwright": bitwright} | dict.fromkeys(("samples", "held_out", "more", "data_loader"), samples)


def run_python_of(page):
    variables = lay_out_examples()
    for block in blocks(page, "python"):
        exec(block, variables)
    return variables
