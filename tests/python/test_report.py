"""The report, as a browser draws it."""

import re
from pathlib import Path

import numpy as np
from browser import chromium, evaluate
from PIL import Image
from support import build, draw, lay_out, perceptron, quantize, report_of, residual_net

import bitwright

HOSTILE = "</script><img src=x onerror=alert(1)><!-- &amp; {data} \"'"


def test_the_verdict_comes_first_and_tables_sort_and_filter():
    lay_out(residual_net())
    verdict = quantize("--report", "page.html")["verdict"]
    page = Path("page.html").read_text()
    assert set(re.findall(r"\w+://[^\s\"']*", page)) == {"http://www.w3.org/2000/svg"}
    seen = evaluate(
        page,
        """
        const column = (n) => texts(`#layers tbody td:nth-child(${n})`);
        const seen = { sections: all("section").map((node) => node.id), sqnr: texts("#verdict b")[0] };
        seen.kernels = texts("#times tbody td:nth-child(2n)");
        all("#layers th")[5].click();
        seen.rising = column(6).map(parseFloat).filter(Number.isFinite);
        all("#layers th")[5].click();
        seen.last = parseFloat(column(6).at(-1));
        const filter = document.querySelector("#layers input");
        filter.value = "BODY/conv";
        filter.dispatchEvent(new Event("input"));
        seen.filtered = column(2).sort();
        all("#layers tbody tr").find((row) => row.textContent.includes("conv2")).click();
        seen.picked = texts("#layer h3")[0];
        return { ...seen, plots: all("#layer svg").length, limits: all("#layer .limit").length };""",
    )
    assert seen["sections"] == ["verdict", "diagnosis", "layers", "times", "samples", "decisions"]
    assert seen["sqnr"] == f"{verdict['sqnr_db']:.1f} dB"
    assert len(seen["rising"]) >= 5
    assert seen["rising"] == sorted(seen["rising"])
    assert seen["last"] == seen["rising"][0]
    assert seen["filtered"] == ["/body/conv1/Conv", "/body/conv2/Conv"]
    assert (seen["picked"], seen["plots"], seen["limits"]) == ("3. /body/conv2/Conv", 2, 4)
    assert ("3 Conv", "3 QLinearConv") in zip(seen["kernels"][::2], seen["kernels"][1::2], strict=True)


def test_names_stay_text():
    model = perceptron()
    model.graph.node[0].name = HOSTILE
    samples = draw(model, 8)
    result = bitwright.quantize(model, samples, precision="w8a8", report=True)
    shadowed = bitwright.shadow(model, samples, {"global": ["w8a8", "w8"]})
    for report in (result.report, shadowed.report):
        names, images = evaluate(report.html, 'return [texts("tbody td:nth-child(2)"), all("img").length];')
        assert (names[0], images) == (HOSTILE, 0)
    assert bitwright.quantize(model, samples, config=shadowed.config).layers[0].precision == "w8"
    assert result.explanation.times_b


def test_candidates_are_a_heat_map_with_blanks_for_gaps():
    lay_out(perceptron())
    Path("candidates.yaml").write_text("global: [w8a8, fp16]\nnames: {fc2: w8}")
    report_of("shadow", "model.onnx", "--data", "samples", "--config", "candidates.yaml", "--report", "page.html")
    cells = evaluate(
        Path("page.html").read_text(),
        """
        const cells = all("#candidates tbody td:nth-child(n+4)");
        return cells.map((cell) => [cell.textContent, getComputedStyle(cell).backgroundColor]);""",
    )
    assert [text[:1] == "\u2605" for text, _ in cells] == [False, True, True, False]
    assert cells[3][0] == ""
    assert cells[0][1] != cells[1][1]


def test_two_thousand_layers_and_no_samples():
    nodes = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(2000))
    model = build(f"(float[1,8] v0) => (float[1,8] v2000) {{ {nodes} }}", **{f"w{i}": (8, 8) for i in range(2000)})
    page = bitwright.compare(model, bitwright.quantize(model, precision="w8", verify=False).model).report.html
    rows, height, width = evaluate(
        page,
        'return [all("#layers tbody tr").length, document.body.scrollHeight, document.body.scrollWidth - innerWidth];',
    )
    assert rows == 2000
    assert height < 1500
    assert width <= 0


def test_a_notebook_draws_it_inside_a_frame():
    model = perceptron()
    assert bitwright.quantize(model, precision="w8")._repr_html_() is None
    inline = bitwright.compare(model, bitwright.quantize(model, precision="w8").model, draw(model, 4))._repr_html_()
    # A screenshot does not wait for a frame that has a process of its own.
    one_process = "--disable-features=IsolateSandboxedIframes"
    chromium(inline, one_process, "--screenshot=shot.png", "--window-size=1100,1400", "--virtual-time-budget=2000")
    pixels = np.asarray(Image.open("shot.png").convert("RGB")).reshape(-1, 3)
    local_dots = (pixels == [0xC8, 0x50, 0x0F]).all(axis=1)
    assert local_dots.sum() > 20
