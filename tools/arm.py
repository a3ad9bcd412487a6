"""Gathers what builds Bitwright for 64-bit Arm, and what runs it under QEMU. It needs Debian's apt.

The C++ libraries come from conda-forge, the C libraries from Debian, and ONNX is compiled from its source.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

from toolchain import create

ROOT = Path(__file__).resolve().parent.parent
PYTHON = sysconfig.get_python_version()
PROTOBUF = "libprotobuf 6.33.*"
ONNX = "1.22.0"
FOR_ARM = [f"python {PYTHON}.*", PROTOBUF, "libhwy", "fmt", "nlohmann_json", "yaml-cpp", "re2", "libutf8proc"]
FOR_HOST = ["gxx_impl_linux-aarch64", "sysroot_linux-aarch64 2.34.*", "qemu-execve-aarch64", PROTOBUF]
DEBIAN_LIBRARIES = ["libzip4", "libgraphicsmagick-q16-3", "libsndfile1", "libsoxr0"]
DEBIAN_HEADERS = ["libzip-dev", "libgraphicsmagick1-dev", "libsndfile1-dev", "libsoxr-dev"]
DEBIAN_TESTING = ["libgtest-dev", "libgmock-dev"]
# These have only headers, so those for x86 serve.
SHARED_HEADERS = ["boost", "CLI", "flatbuffers", "onnxruntime", "xxhash.h"]
CPU = (
    "processor\t: 0\nFeatures\t: fp asimd asimddp\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: 0xd0c\n\n"
)


def call(*command: object, folder: Path | None = None) -> str:
    return subprocess.check_output([str(word) for word in command], cwd=folder, text=True)


def record(folder: Path, name: str, version: str, libraries: list[Path], licence: Path) -> None:
    """The bundler reads a package's licence from a record like conda's."""
    package = folder / "other-meta" / name
    (package / "info" / "licenses").mkdir(parents=True, exist_ok=True)
    if licence.is_file():
        shutil.copy(licence, package / "info" / "licenses")
    files = [f"lib/{library.name}" for library in libraries]
    facts = {"name": name, "version": version, "license": "see its folder", "files": files}
    (package.parent / f"{name}.json").write_text(json.dumps(facts | {"extracted_package_dir": str(package)}))


def add_debian(folder: Path) -> None:
    """The whole of each package goes under debian/, which is the emulator's root."""
    state, root = folder / "apt", folder / "debian"
    for part in ("lists", "archives"):
        (state / part / "partial").mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    settings = [f"Dir::State={state}", f"Dir::State::status={state}/status", f"Dir::Cache={state}"]
    settings += ["APT::Architecture=arm64", "APT::Architectures=arm64", "APT::Install-Recommends=false"]
    apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
    # A source that has nothing for Arm fails the update, and the others still serve.
    subprocess.run([*apt, "update"], check=False)
    call(*apt, "install", "--download-only", *DEBIAN_LIBRARIES)
    call(*apt, "download", *DEBIAN_HEADERS, *DEBIAN_TESTING, folder=state / "archives")
    for package in sorted((state / "archives").glob("*.deb")):
        name, version, _ = package.name.split("_")
        files = [root / file for file in call("dpkg-deb", "--vextract", package, root).splitlines()]
        libraries = [file for file in files if file.parent.name in ("lib", "aarch64-linux-gnu") and ".so" in file.name]
        record(folder, name, version, libraries, root / "usr/share/doc" / name / "copyright")
        for library in libraries if name != "libc6" else []:
            if not (folder / "lib" / library.name).is_symlink() and not (folder / "lib" / library.name).exists():
                (folder / "lib" / library.name).symlink_to(library)
    shutil.copytree(root / "usr/include", folder / "include", dirs_exist_ok=True)
    # The runtime chooses its kernels by this file, which the emulator takes from its root.
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc" / "cpuinfo").write_text(CPU)


def add_onnx(folder: Path) -> None:
    source = folder / "source" / f"onnx-{ONNX}"
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary", "onnx"]
    call(*pip, "--dest", source.parent, f"onnx=={ONNX}")
    with tarfile.open(f"{source}.tar.gz") as archive:
        archive.extractall(source.parent, filter="data")
    # ONNX's own build hides this function, which conda-forge's for x86 exports.
    schema, verify = source / "onnx/defs/schema.cc", "void OpSchema::Verify("
    schema.write_text(schema.read_text().replace(verify, f"ONNX_API {verify}"))
    options = {
        "BITWRIGHT_ARM": "ON",
        "BUILD_SHARED_LIBS": "ON",
        "CMAKE_BUILD_TYPE": "None",
        "CMAKE_CXX_FLAGS": "-O1 -w -DNDEBUG",
        "CMAKE_INSTALL_LIBDIR": "lib",
        "CMAKE_INSTALL_PREFIX": folder,
        "CMAKE_TOOLCHAIN_FILE": ROOT / "cmake/toolchain.cmake",
        "Protobuf_INCLUDE_DIR": folder / "include",
        "Protobuf_LIBRARY": folder / "lib/libprotobuf.so",
        "Protobuf_PROTOC_EXECUTABLE": folder / "host/bin/protoc",
        "ONNX_USE_PROTOBUF_SHARED_LIBS": "ON",
    }
    call("cmake", "-GNinja", "-S", source, "-B", source / "build", *(f"-D{name}={to}" for name, to in options.items()))
    call("cmake", "--build", source / "build", "--target", "install")
    record(folder, "libonnx", ONNX, list(folder.glob("lib/libonnx*.so*")), source / "LICENSE")


def add_runtime(folder: Path) -> None:
    wheels = ["--platform", "manylinux_2_28_aarch64", "--only-binary", ":all:"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", *wheels]
    call(*pip, "--target", folder / f"lib/python{PYTHON}/site-packages", "numpy", "onnxruntime")


def add_headers(folder: Path) -> None:
    for name in SHARED_HEADERS:
        (folder / "include" / name).unlink(missing_ok=True)
        (folder / "include" / name).symlink_to(ROOT / ".toolchain/prefix/include" / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only-run", action="store_true", help="leave out what only a build needs")
    only_run = parser.parse_args().only_run
    folder = ROOT / ".toolchain" / "arm"
    asyncio.run(create(folder, FOR_ARM, "linux-aarch64"))
    asyncio.run(create(folder / "host", FOR_HOST))
    for step in [add_debian, add_runtime, *([] if only_run else [add_headers, add_onnx])]:
        done = folder / f"{step.__name__}.done"
        if not done.exists():
            step(folder)
            done.touch()


if __name__ == "__main__":
    main()
    # rattler's threads can crash an interpreter that is shutting down.
    sys.stdout.flush()
    os._exit(0)
