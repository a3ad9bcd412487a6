"""Makes an installed Bitwright independent of its toolchain, by copying in the libraries that it needs.

The copies get names of their own, so that they are never mistaken for another package's.
"""

from __future__ import annotations

import argparse
import json
import re
import shutil
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

LIBSTDCXX = "libstdc++.so.6"
# A process has one unwinder, so this stays the system's.
LIBGCC = "libgcc_s.so.1"
# Systems with glibc 2.28 have the libgcc_s of GCC 8.
SYSTEM_GCC = 8
HEADER_ONLY_PACKAGES = ("cli11", "libboost-headers", "nlohmann_json", "xxhash")

SHT_DYNSYM = 11
STB_WEAK = 2
STB_GNU_UNIQUE = 10


def symbol_offsets(elf: bytearray) -> Iterator[int]:
    """Of each dynamic symbol in a 64-bit little-endian ELF file."""
    (first_section,) = struct.unpack_from("<Q", elf, 0x28)
    section_size, sections = struct.unpack_from("<HH", elf, 0x3A)
    for section in range(sections):
        kind, start, size, step = struct.unpack_from("<4xI16xQQ16xQ", elf, first_section + section * section_size)
        if kind == SHT_DYNSYM:
            yield from range(start, start + size, step)


def weaken_unique_symbols(file: Path) -> None:
    """The loader merges unique symbols across all copies of a library, and two libstdc++ that share some crash."""
    elf = bytearray(file.read_bytes())
    for offset in symbol_offsets(elf):
        if elf[offset + 4] >> 4 == STB_GNU_UNIQUE:
            elf[offset + 4] = STB_WEAK << 4 | elf[offset + 4] & 0xF
    file.write_bytes(elf)


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


class Bundler:
    def __init__(self, toolchain: Path, binutils: str, patchelf: Path, root: Path, own_libstdcxx: bool) -> None:
        self.toolchain = toolchain
        self.binutils = binutils
        self.patchelf = patchelf
        self.root = root
        self.own_libstdcxx = own_libstdcxx
        self.folder = root / "lib" / "bitwright"
        self.bundled: set[str] = set()

    def adapt(self, file: Path, run_path: str) -> None:
        output_of(f"{self.binutils}strip", "--strip-unneeded", file)
        if self.own_libstdcxx:
            weaken_unique_symbols(file)
        needed = output_of(self.patchelf, "--print-needed", file).split()
        ours = [name for name in needed if name != LIBGCC and (self.toolchain / "lib" / name).is_file()]
        if LIBGCC in needed and self.needs_own_libgcc(file):
            ours.append(LIBGCC)
        if renames := [word for name in ours for word in ("--replace-needed", name, self.bundle(name))]:
            output_of(self.patchelf, *renames, file)
        # Unlike a RUNPATH, an RPATH is searched before LD_LIBRARY_PATH.
        output_of(self.patchelf, "--force-rpath", "--set-rpath", run_path, file)

    def needs_own_libgcc(self, file: Path) -> bool:
        """A library that uses newer arithmetic than the system's gets a copy, provided that it never unwinds."""
        symbols = output_of(f"{self.binutils}nm", "--dynamic", "--undefined-only", file)
        newer = any(int(release) > SYSTEM_GCC for release in re.findall(r"@GCC_(\d+)", symbols))
        if newer and "_Unwind_" in symbols:
            raise SystemExit(f"{file} needs a newer libgcc_s than that of GCC {SYSTEM_GCC}; link it with -lgcc")
        return newer

    def bundle(self, library: str) -> str:
        keeps_name = library == LIBSTDCXX and not self.own_libstdcxx
        copy = self.folder / (library if keeps_name else library.replace("lib", "libbitwright-", 1))
        if library not in self.bundled:
            self.bundled.add(library)
            self.folder.mkdir(exist_ok=True)
            copy.unlink(missing_ok=True)
            shutil.copy(self.toolchain / "lib" / library, copy)
            self.adapt(copy, "$ORIGIN")
            output_of(self.patchelf, "--set-soname", copy.name, copy)
        return copy.name

    def copy_licences(self) -> None:
        folder = self.root / "share" / "licenses" / "bitwright"
        folder.mkdir(parents=True, exist_ok=True)
        listed = []
        for record in sorted(self.toolchain.glob("*-meta/*.json")):
            package = json.loads(record.read_text())
            if package["name"] in HEADER_ONLY_PACKAGES or any(
                f"lib/{name}" in package["files"] for name in self.bundled
            ):
                listed.append(f"{package['name']} {package['version']}: {package['license']}\n")
                texts = Path(package["extracted_package_dir"], "info", "licenses")
                if texts.is_dir():
                    shutil.copytree(texts, folder / package["name"], dirs_exist_ok=True)
        (folder / "bundled.txt").write_text("".join(listed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("component", choices=["cpp", "python"], help="Python may already have another libstdc++")
    parser.add_argument("toolchain", type=Path, help="where the libraries are")
    parser.add_argument("binutils", help="what the paths of strip and nm start with")
    parser.add_argument("patchelf", type=Path)
    parser.add_argument("root", type=Path, help="where Bitwright is installed")
    arguments = parser.parse_args()
    root = arguments.root
    bundler = Bundler(
        arguments.toolchain, arguments.binutils, arguments.patchelf, root, arguments.component == "python"
    )
    bundler.adapt(root / "lib" / "libbitwright.so", "$ORIGIN/bitwright")
    bundler.adapt(root / "bin" / "bitwright", "$ORIGIN/../lib:$ORIGIN/../lib/bitwright")
    for module in root.glob("_core.*.so"):
        bundler.adapt(module, "$ORIGIN/lib:$ORIGIN/lib/bitwright")
    bundler.copy_licences()


if __name__ == "__main__":
    main()
