"""Cross-builds the wheel for 64-bit Arm, and runs it and the C++ tests under QEMU."""

import json
import os
import sysconfig
import zipfile

import pytest
from conftest import ROOT, call

ARM = ROOT / ".toolchain" / "arm"
EMULATOR = [ARM / "host/bin/qemu-execve-aarch64", "-L", ARM / "debian"]
RUNTIME = ARM / f"lib/python{sysconfig.get_python_version()}/site-packages/onnxruntime"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel():
    call("make", "-C", ROOT, "wheel", "ARCH=aarch64", "ARGS=-Ccmake.define.BITWRIGHT_TESTS=ON")
    return max(ROOT.glob("dist/*_aarch64.whl"), key=os.path.getmtime)


def test_the_demo(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall()
    script = """if 1:
        import bitwright, json
        verdict = bitwright.demo().verdict
        print(json.dumps([verdict.accuracy, verdict.sqnr_db, open("/proc/self/maps").read()]))"""
    accuracy, sqnr_db, mapped = json.loads(call(*EMULATOR, ARM / "bin/python", "-c", script))
    assert accuracy > 0.9 and sqnr_db > 25
    assert str(tmp_path / "bitwright/lib/bitwright/libbitwright-protobuf") in mapped


def test_the_library(wheel):
    environment = os.environ | {"BITWRIGHT_RUNTIME": str(RUNTIME)}
    printed = call(*EMULATOR, ROOT / "build-aarch64/bin/bitwright_tests", "--gtest_brief=1", env=environment)
    assert "[  PASSED  ]" in printed
