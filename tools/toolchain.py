"""Creates the compiler and the C++ libraries in a folder, from conda-forge.

toolchain.py PREFIX
"""

from __future__ import annotations

import argparse
import asyncio
from pathlib import Path

import rattler

PACKAGES = [
    "gxx_linux-64 16.*",
    "sysroot_linux-64 2.28.*",
    "ccache",
    "libonnx 1.22.*",
    "libprotobuf",
    "onnxruntime-cpp * *cpu*",
    "libhwy",
    "fmt",
    "cli11",
    "nlohmann_json",
    "yaml-cpp",
    "re2",
    "xxhash",
    "libzip",
    "libjpeg-turbo",
    "libpng",
    "zlib",
    "gtest",
    "gmock",
]


async def create(prefix: Path) -> None:
    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    asyncio.run(create(parser.parse_args().prefix.resolve()))


if __name__ == "__main__":
    main()
