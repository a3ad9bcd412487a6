"""Runs the commands and examples of the README and docs/. Ray's run in tests/ray, and the tutorial in tests/install."""

import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from manual import PAGES, blocks, lay_out_examples, run_python_of
from support import BITWRIGHT, COMPILER, ROOT, run, without_preload

import bitwright


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language) and page.stem not in ("ray", "tutorial")]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pages_with("sh")
def test_commands_run(page):
    lay_out_examples(sides=(8, 8) if page.stem == "tflite" else ("h", "w"))
    path = os.pathsep.join([str(BITWRIGHT.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "python")}
    for command in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if command.startswith(("pip ", "make ")):
            continue
        result = subprocess.run(command, shell=True, capture_output=True, text=True, env=environment)
        may_object = " check " in command or "--min-speedup" in command
        assert result.returncode in ((0, 3) if may_object else (0,)), f"{command}\n{result.stderr}"
        for written in re.findall(r" -o (\S+\.onnx)", command):
            onnx.checker.check_model(written)


@pages_with("python")
def test_python_runs_and_makes_valid_models(page):
    variables = run_python_of(page)
    assert variables.keys() & {"result", "quantize_static"}
    for model in Path().glob("*.onnx"):
        onnx.checker.check_model(model)


@pages_with("yaml")
def test_configs_load(page):
    for block in blocks(page, "yaml"):
        Path("config.yaml").write_text(block)
        rules = bitwright.MultiMapping.load("config.yaml")
        assert str(rules) != str(bitwright.MultiMapping())


def test_cpp_compiles():
    bodies = "".join(f"{{ {block} }}" for page in PAGES for block in blocks(page, "cpp"))
    Path("examples.cpp").write_text(f"""#include <iostream>
        #include "bitwright/bitwright.h"
        bitwright::Rewrite match(const bitwright::Rewriter&, bitwright::NodeId);
        void examples(const bitwright::Model& model) {{ {bodies} }}""")
    assert "bitwright::quantize" in bodies
    subprocess.run(
        [COMPILER, "-std=c++20", "-fsyntax-only", f"-I{ROOT / 'src'}", "examples.cpp"],
        check=True,
        env=without_preload(),
    )


def test_the_synopsis_has_every_command_and_only_real_options():
    entries = re.findall(
        r"bitwright (\w+)(.*?)(?=^bitwright|\Z)", blocks(ROOT / "docs/usage.md", "text")[0], re.S | re.M
    )
    listed = run("--help").stdout.partition("SUBCOMMANDS")[2]
    assert {command for command, _ in entries} == set(re.findall(r"^  (\w+)  ", listed, re.M))
    for command, synopsis in entries:
        assert set(re.findall(r"--[a-z-]+", synopsis)) <= set(re.findall(r"--[a-z-]+", run(command, "--help").stdout))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_files_and_make_targets_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    for path in re.findall(r"[` ]((?:[a-z]+/)+[\w-]+\.(?:py|h|cpp))\b", text):
        assert any((folder / path).is_file() for folder in (ROOT, ROOT / "src", ROOT / "src/bitwright")), path
    for target in re.findall(r"(?:^|`)make ([a-z-]+)(?:`|  | [A-Z])", text, re.M):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
