"""Models and calls that the tests of `tune` share."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
from support import build, draw, lay_out, run


def matmul_chain(widths, rows=16, outliers=(), loudness=1000.0):
    """Layers 'fc0', 'fc1' and so on that keep the norm of their input.

    The input of each of `outliers` has one row that is far larger, which no scaling of channels can cure.
    """
    rng = np.random.default_rng(0)
    nodes, constants, last = [], {}, "x"
    loud = np.where(np.arange(rows) == 0, loudness, 1.0).reshape(-1, 1)
    for index, shape in enumerate(zip(widths, widths[1:], strict=False)):
        square = np.linalg.qr(rng.normal(size=(max(shape), max(shape))))[0]
        constants[f"w{index}"] = square[: shape[0], : shape[1]]
        if index in outliers:
            constants |= {"loud": loud, "quiet": 1 / loud}
            nodes.append(f"[up{index}] up{index} = Mul({last}, loud)")
            last = f"up{index}"
        nodes.append(f"[fc{index}] h{index} = MatMul({last}, w{index})")
        last = f"h{index}"
        if index in outliers:
            nodes.append(f"[down{index}] down{index} = Mul({last}, quiet)")
            last = f"down{index}"
    graph = f"(float[{rows},{widths[0]}] x) => (float[{rows},{widths[-1]}] {last}) {{ {'  '.join(nodes)} }}"
    return build(graph, **constants)


def with_samples(model, count=40):
    """Lays the job out, and returns samples that it has not got."""
    lay_out(model, draw(model, count))
    return draw(model, 40, seed=9)


def tune(*options, config=None, status=0):
    """From model.onnx and samples/ to out.onnx, which must pass the checker. Returns the JSON result."""
    if config is not None:
        Path("config.yaml").write_text(config)
        options = (*options, "--config", "config.yaml")
    result = run("tune", "model.onnx", "--data", "samples", "-o", "out.onnx", "--json", "-", *options, status=status)
    onnx.checker.check_model("out.onnx", full_check=True)
    return json.loads(result.stdout)


def script(body, name="metric.py"):
    """A metric command. `path` is the model's, and `calls` counts the earlier runs of this script."""
    Path(name).write_text(
        "import os, sys, time\n"
        "path = sys.argv[1]\n"
        f"with open('{name}.log', 'a') as log:\n"
        "    calls = log.tell()\n"
        "    log.write('.')\n" + body
    )
    return f"{sys.executable} -S {name}"


def calls_of(name="metric.py"):
    return len(Path(f"{name}.log").read_text())
