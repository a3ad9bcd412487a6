"""The rules of docs/architecture.md about what may include what."""

import functools
import re

from support import ROOT

LIBRARY = ROOT / "src" / "bitwright"
LAYERS = [
    "core",
    "graph",
    "plan",
    "tflite",
    "onnx",
    "data",
    "runtime",
    "rewrite",
    "observe",
    "quant",
    "backend",
    "measure",
    "refine",
    "stages",
    "compare",
    "search",
    "language",
    "diagnose",
    "report",
    "bitwright",
    "jobs",
]
OWNERS = {"onnx/": "onnx", "google/protobuf/": "onnx", "onnxruntime": "runtime", "hwy/": "core"}


def layer_of(file):
    return LAYERS.index(file.relative_to(LIBRARY.parent).parts[:-1][:2][-1])


@functools.cache
def includes(file):
    return re.findall(r'^#include [<"](.+)[>"]', file.read_text(), re.MULTILINE)


@functools.cache
def reached(file):
    """All that a file includes, through our own headers too."""
    own = [name for name in includes(file) if name.startswith("bitwright/")]
    return set(includes(file)).union(*(reached(LIBRARY.parent / name) for name in own))


def sources():
    files = [file for file in LIBRARY.rglob("*") if file.suffix in (".h", ".cpp")]
    assert len(files) > 100
    return files


def test_a_folder_includes_only_from_those_before_it():
    upward = [
        (file.name, name)
        for file in sources()
        for name in includes(file)
        if name.startswith("bitwright/") and layer_of(LIBRARY.parent / name) > layer_of(file)
    ]
    assert upward == []


def test_heavy_headers_stay_in_their_folder():
    leaks = {
        (file.name, name)
        for file in sources()
        for name in reached(file)
        for start, owner in OWNERS.items()
        if name.startswith(start) and LAYERS[layer_of(file)] != owner
    }
    assert leaks == set()
