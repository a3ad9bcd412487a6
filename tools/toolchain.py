"""Fetches what a build needs from conda-forge."""

from __future__ import annotations

import argparse
import asyncio
import os
import platform
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Literal

import rattler

PACKAGES = [
    "gxx_linux-64 16.*",
    "sysroot_linux-64 2.28.*",
    "ccache",
    "patchelf",
    "libonnx 1.22.*",
    "libprotobuf",
    "onnxruntime-cpp * *cpu*",
    "libhwy",
    "flatbuffers",
    "fmt",
    "cli11",
    "nlohmann_json",
    "yaml-cpp",
    "re2",
    "xxhash",
    "libzip",
    "graphicsmagick 1.3.*",
    "libsndfile",
    "soxr",
    "libboost-headers",
    "libutf8proc",
    "zlib",
    "gtest",
    "gmock",
    "benchmark",
]
# GraphicsMagick would only start this program, and for formats that Bitwright does not read.
UNUSED = ["ghostscript"]


ARM_CPU = (
    "processor\t: 0\nFeatures\t: fp asimd asimddp\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: 0xd0c\n\n"
)


async def create(prefix: Path, packages: list[str], subdir: Literal["linux-64", "linux-aarch64"] = "linux-64") -> None:
    done = prefix / "packages.txt"
    if done.is_file() and done.read_text().splitlines() == packages:
        return
    records = await rattler.solve(
        ["conda-forge"], packages, platforms=[subdir, "noarch"], virtual_packages=rattler.VirtualPackage.detect()
    )
    records = [record for record in records if record.name.normalized not in UNUSED]
    await rattler.install(records, target_prefix=prefix, show_progress=False)
    done.write_text("\n".join(packages))


def create_python(folder: Path) -> None:
    """The folder's name is the version."""
    asyncio.run(create(folder, [f"python {folder.name}.*"]))


def create_arm_board(folder: Path) -> None:
    """It has a Python for 64-bit Arm with ONNX Runtime, and under host/ the emulator that runs it."""
    asyncio.run(create(folder, ["python 3.12.*", "sysroot_linux-aarch64 2.28.*", "libstdcxx"], "linux-aarch64"))
    asyncio.run(create(folder / "host", ["qemu-execve-aarch64"]))
    packages = folder / "lib" / "python3.12" / "site-packages"
    if not (packages / "onnxruntime").is_dir():
        wheels = ["--platform", "manylinux_2_28_aarch64", "--python-version", "3.12", "--only-binary", ":all:"]
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", *wheels]
        subprocess.run([*command, "--target", str(packages), "numpy", "onnxruntime"], check=True)
    # The runtime chooses its kernels by this file, which the emulator takes from the system's root.
    facts = folder / "aarch64-conda-linux-gnu" / "sysroot" / "proc" / "cpuinfo"
    facts.parent.mkdir(exist_ok=True)
    facts.write_text(ARM_CPU)


def python_headers(folder: Path) -> Path:
    """This Python's own if it has them, and else those of the same version."""
    own = Path(sysconfig.get_path("include"))
    if (own / "Python.h").is_file():
        return own
    version = sysconfig.get_python_version()
    create_python(folder / version)
    return folder / version / "include" / f"python{version}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "what",
        choices=["prefix", "clang", "arm", "arm-board", "python", "python-headers"],
        help="the compiler and C++ libraries; Clang, for fuzzing; a compiler for Arm; an emulated Arm with ONNX "
        "Runtime; the Python that the folder "
        "names; or this one's headers, for their path",
    )
    parser.add_argument("folder", type=Path, help="where to put them")
    arguments = parser.parse_args()
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        sys.exit(f"Bitwright builds on Linux for x86-64, and this is {platform.system()} on {platform.machine()}")
    if arguments.what == "prefix":
        asyncio.run(create(arguments.folder.resolve(), PACKAGES))
    elif arguments.what == "clang":
        asyncio.run(create(arguments.folder.resolve(), ["clangxx 21.*", "compiler-rt 21.*", "llvm-tools 21.*"]))
    elif arguments.what == "arm":
        asyncio.run(create(arguments.folder.resolve(), ["gxx_impl_linux-aarch64 15.*"]))
    elif arguments.what == "arm-board":
        create_arm_board(arguments.folder.resolve())
    elif arguments.what == "python":
        create_python(arguments.folder.resolve())
    else:
        print(python_headers(arguments.folder.resolve()))


if __name__ == "__main__":
    main()
    # rattler's threads can crash an interpreter that is shutting down.
    sys.stdout.flush()
    os._exit(0)
