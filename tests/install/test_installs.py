import itertools
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, call

DEMO = ROOT / "examples" / "demo"


@pytest.fixture(params=[pytest.param("from_git", marks=pytest.mark.slow), "from_wheel"])
def environment(request):
    return request.getfixturevalue(request.param)


def test_the_command_brings_its_demo_and_target(environment):
    report = json.loads(call(environment.folder / "bin" / "bitwright", "demo", "--json", "-", env={}))
    assert report["target"] == "ort-cpu"
    assert report["verdict"]["accuracy"] > 0.9
    assert report["verdict"]["runtime"] == environment.run("import onnxruntime; print(onnxruntime.__version__)").strip()


def test_the_package_brings_its_types_and_uses_no_library_of_the_toolchain(environment):
    mapped = environment.run("import bitwright; bitwright.demo(); print(open('/proc/self/maps').read())")
    assert "libbitwright-protobuf" in mapped
    assert ".toolchain/prefix" not in mapped
    (package,) = environment.folder.glob("lib/python*/site-packages/bitwright")
    assert {"py.typed", "_core.pyi", "_keywords.pyi"} <= {file.name for file in package.iterdir()}


def test_the_wheel_needs_no_newer_system_than_one_with_glibc_2_28(from_wheel):
    newest = {"GLIBC": (2, 28), "GCC": (8,)}
    (package,) = from_wheel.folder.glob("lib/python*/site-packages/bitwright")
    readelf = ROOT / ".toolchain/prefix/bin/x86_64-conda-linux-gnu-readelf"
    needs = set()
    for file in [package / "bin" / "bitwright", *package.rglob("*.so*")]:
        for library in call(readelf, "--version-info", file).split("File: ")[1:]:
            if not library.startswith("libbitwright"):
                needs |= {(file.name, *need) for need in re.findall(r"Name: ([A-Z]+)_([\d.]+)", library)}
    assert {family for _, family, _ in needs} == newest.keys()
    assert [need for need in needs if tuple(map(int, need[2].split("."))) > newest[need[1]]] == []


def test_import_order_does_not_matter(environment):
    environment.pip("install", "onnx")
    both = f"""
        session = onnxruntime.InferenceSession(bitwright.demo().model.to_proto().SerializeToString())
        onnx.checker.check_model("{DEMO / "model.onnx"}", full_check=True)
        print(session.run(None, dict(pixels=numpy.zeros((1, 1, 28, 28), "f4")))[0].shape)"""
    for first, *rest in itertools.permutations(["bitwright", "onnxruntime", "onnx"]):
        assert environment.run(f"if 1:\n        import {first}, {', '.join(rest)}, numpy{both}") == "(1, 10)\n"


@pytest.mark.slow
@pytest.mark.parametrize("script", ["text_encoder.py", "image_classifier.py"])
def test_an_example_runs_as_its_docstring_says(from_git, script):
    lines = (ROOT / "examples" / script).read_text().splitlines()
    packages = next(line for line in lines if "pip install bitwright" in line).split()[3:]
    from_git.pip("install", "--no-compile", *packages)
    assert "Verdict on" in call(from_git.python, "-I", ROOT / "examples" / script, "small.onnx")
    assert Path("small.onnx").stat().st_size > 10_000_000
    assert from_git.run("import onnxruntime as o; print(len(o.InferenceSession('small.onnx').get_outputs()))") == "1\n"


@pytest.mark.slow
def test_the_tutorial_runs_and_its_model_answers_as_the_original_does(from_git):
    path = {"PATH": f"{from_git.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    script = []
    for language, block in re.findall(
        r"^```(sh|python)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S
    ):
        for line in block.splitlines():
            if language == "python":
                script.append(line)
            elif line.startswith("pip "):
                from_git.pip(*line.split()[1:])
            else:
                script.append(f"subprocess.run({line.split()}, check=True, capture_output=True)")
    printed = call(from_git.python, "-I", "-c", "\n".join(["import subprocess", *script]), env=os.environ | path)
    original, tuned = (json.loads(line.partition(" ")[2]) for line in printed.splitlines())
    assert original[0] > original[1] + 0.1 and tuned == pytest.approx(original, abs=0.02)


@pytest.mark.slow
def test_pytorch_can_come_before_or_after(from_git):
    from_git.pip("install", "--no-compile", "torch")
    job = f"""
pixels = torch.rand(8, 1, 28, 28, requires_grad=True)
loader = torch.utils.data.DataLoader(list(zip(pixels.detach(), range(8))), batch_size=2, num_workers=1)
model = "{DEMO / "model.onnx"}"
print(bitwright.calibrate(model, loader) == bitwright.calibrate(model, pixels, batch_size=2))"""
    for order in ("torch, bitwright", "bitwright, torch"):
        assert from_git.run(f"import {order}{job}") == "True\n"


def test_an_outside_project_finds_the_installed_library(tmp_path):
    call("make", "-C", ROOT, "install", f"PREFIX={tmp_path / 'staged'}")
    prefix = Path("staged").rename("moved").resolve()
    shutil.copytree(ROOT / "examples" / "cpp", "project")
    compiler = shutil.which("g++") or ROOT / ".toolchain/prefix/bin/x86_64-conda-linux-gnu-g++"
    cmake = ROOT / ".toolchain/venv/bin/cmake"
    call(cmake, "-S", "project", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={compiler}")
    call(cmake, "--build", "build")
    assert ".toolchain/prefix" not in call("ldd", prefix / "bin" / "bitwright")

    job = [DEMO / "model.onnx", DEMO / "samples.npz"]
    assert "Verdict on" in call("build/quantize_example", *job, "example.onnx")
    call(
        prefix / "bin" / "bitwright", "quantize", job[0], "--data", job[1], "--precision", "w8a8", "-o", "command.onnx"
    )
    assert Path("example.onnx").read_bytes() == Path("command.onnx").read_bytes()
