"""One w8a8 job from Python: on a folder, or on a generator of its files, COPIES times over. Prints its seconds."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bitwright


def generate(folder: Path, copies: int) -> Iterator[dict[str, Any]]:
    import numpy as np

    for file in sorted(folder.iterdir()) * copies:
        yield dict(np.load(file))


def main(workload: str, out: str, copies: str = "") -> None:
    folder = Path(workload, "calib")
    data = generate(folder, int(copies)) if copies else folder
    start = time.perf_counter()
    bitwright.quantize(Path(workload, "model.onnx"), data, precision="w8a8").save(out)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
