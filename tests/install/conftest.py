"""Installs a copy of the working tree as users would, and then deletes the copy."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

ROOT = Path(__file__).resolve().parents[2]
OLDEST_PYTHON = "3.10"


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Environment:
    def __init__(self, base_python, folder):
        call(base_python, "-m", "venv", "--without-pip", folder)
        self.folder = folder
        self.python = folder / "bin" / "python"

    def pip(self, *arguments):
        call(sys.executable, "-m", "pip", "--python", self.python, *arguments)

    def run(self, code):
        return call(self.python, "-I", "-c", code)


def copy_of_checkout(folder):
    listing = call("git", "ls-files", "--cached", "--others", "--exclude-standard", "-z", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


@pytest.fixture(scope="session")
def from_git(tmp_path_factory):
    checkout = copy_of_checkout(tmp_path_factory.mktemp("checkout"))
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "The working tree"]):
        call(*git, *step)
    environment = Environment(sys.executable, tmp_path_factory.mktemp("git"))
    environment.pip("install", f"git+file://{checkout}")
    shutil.rmtree(checkout)
    yield environment
    shutil.rmtree(environment.folder)


@pytest.fixture(scope="session")
def from_wheel(tmp_path_factory):
    """On the oldest Python that is supported."""
    oldest = ROOT / ".toolchain" / "python" / OLDEST_PYTHON
    call(sys.executable, ROOT / "tools" / "toolchain.py", "python", oldest)
    environment = Environment(oldest / "bin" / "python", tmp_path_factory.mktemp("wheel"))
    checkout, wheels = copy_of_checkout(tmp_path_factory.mktemp("checkout")), tmp_path_factory.mktemp("dist")
    environment.pip("wheel", "--no-deps", "--wheel-dir", wheels, checkout)
    shutil.rmtree(checkout)
    environment.pip("install", *wheels.iterdir())
    return environment


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each environment is made by one worker. The one from git also gets PyTorch, which takes as long as the rest."""
    for item in items:
        from_git = "from_git" in item.fixturenames or "from_git" in item.name
        item.add_marker(pytest.mark.xdist_group("git" if from_git else "rest"))
