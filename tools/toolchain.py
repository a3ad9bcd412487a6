"""Fetches what a build needs from conda-forge."""

from __future__ import annotations

import argparse
import asyncio
import os
import platform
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
        choices=["prefix", "clang", "llama", "python", "python-headers"],
        help="the compiler and C++ libraries; Clang, for fuzzing; llama.cpp, as a peer; "
        "the Python that the folder names; or this one's headers, for their path",
    )
    parser.add_argument("folder", type=Path, help="where to put them")
    arguments = parser.parse_args()
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        sys.exit(f"Bitwright builds on Linux for x86-64, and this is {platform.system()} on {platform.machine()}")
    if arguments.what == "prefix":
        asyncio.run(create(arguments.folder.resolve(), PACKAGES))
    elif arguments.what == "clang":
        asyncio.run(create(arguments.folder.resolve(), ["clangxx 21.*", "compiler-rt 21.*", "llvm-tools 21.*"]))
    elif arguments.what == "llama":
        asyncio.run(create(arguments.folder.resolve(), ["llama.cpp * cpu*"]))
    elif arguments.what == "python":
        create_python(arguments.folder.resolve())
    else:
        print(python_headers(arguments.folder.resolve()))


if __name__ == "__main__":
    main()
    # rattler's threads can crash an interpreter that is shutting down.
    sys.stdout.flush()
    os._exit(0)
