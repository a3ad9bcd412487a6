"""Times `optimize` on generated graphs of growing size."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from measure import BITWRIGHT, cost_of, print_table

SIZES = (1_000, 10_000, 100_000)


class Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.rng = np.random.default_rng(0)

    def constant(self, values: object, dtype: str = "f4") -> str:
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(values, dtype), f"k{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape: int) -> str:
        return self.constant(self.rng.uniform(0.9, 1.1, shape))

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"v{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op, inputs, [output], **attributes))
        return output


def convolutions(b: Builder, x: str) -> str:
    """A channels-last block, with its normalization and activation written out."""
    y = b.node("Conv", b.node("Pad", x, b.constant([0] * 8, "i8")), b.weights(2, 2, 1, 1))
    y = b.node("Transpose", b.node("BatchNormalization", y, *(b.weights(2) for _ in range(4))), perm=[0, 2, 3, 1])
    gate = b.node("Clip", b.node("Add", y, b.constant(3)), b.constant(0), b.constant(6))
    y = b.node("Div", b.node("Mul", y, gate), b.constant(6))
    return b.node("Add", x, b.node("Transpose", y, perm=[0, 3, 1, 2]))


def shape_arithmetic(b: Builder, x: str) -> str:
    """Each block's shapes follow from those of the block before."""
    batch = b.node("Gather", b.node("Shape", x), b.constant([0], "i8"))
    rows = b.node("Reshape", x, b.node("Concat", batch, b.constant([-1], "i8"), axis=0))
    y = b.node("Add", b.node("MatMul", rows, b.node("Transpose", b.weights(8, 8))), b.weights(8))
    return b.node("Tanh", b.node("Reshape", y, b.node("Shape", x)))


def one_chain(b: Builder, x: str) -> str:
    """All of it folds into its first node."""
    if not b.nodes:
        return b.node("Conv", x, b.weights(2, 2, 1, 1))
    return b.node("Identity", b.node("Add", b.node("Mul", x, b.constant(-1)), b.weights(2, 1, 1)))


def long_runs(b: Builder, x: str) -> str:
    """Each run of 1,000 folds into the node after it."""
    for _ in range(500):
        x = b.node("Add", b.node("Mul", x, b.constant(-1)), b.weights(2, 1, 1))
    return b.node("Tanh", b.node("Conv", x, b.weights(2, 2, 1, 1)))


def seconds_for(block: Callable[[Builder, str], str], nodes: int, folder: Path) -> float:
    builder, value = Builder(), "x"
    while len(builder.nodes) < nodes:
        value = block(builder, value)
    ports = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 2, 2, 2])] for name in ("x", value)
    ]
    graph = onnx.helper.make_graph(builder.nodes, "generated", ports[0], ports[1], builder.constants)
    onnx.save(
        onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]),
        folder / "in.onnx",
    )
    return min(cost_of(BITWRIGHT, "optimize", folder / "in.onnx", "-o", folder / "out.onnx").seconds for _ in range(2))


def rows(folder: Path) -> Iterator[list[str]]:
    yield ["Graph", *(f"{size:,} nodes, s" for size in SIZES), "Last tenfold step"]
    for block in (convolutions, shape_arithmetic, one_chain, long_runs):
        seconds = [seconds_for(block, size, folder) for size in SIZES]
        yield [block.__name__.replace("_", " "), *(f"{each:.2f}" for each in seconds), f"{seconds[2] / seconds[1]:.1f}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table("scaling", rows(Path(scratch)))
