"""Checks all C++ with clang-format and clang-tidy, all Python with ruff, and Python that is no test with mypy."""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(sys.executable).parent
PREFIX = ROOT / ".toolchain" / "prefix"


def project_files(*patterns: str) -> list[str]:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z", *patterns]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    return [name for name in names if (ROOT / name).is_file()]


def passes(tool: str, *arguments: str) -> bool:
    result = subprocess.run([TOOLS / tool, *arguments], cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def clang_flags(command: str) -> list[str]:
    """What clang needs of a GCC command: its precompiled header is of no use, and its library must be pointed out."""
    words = shlex.split(command)
    flags = [word for word in words if word.startswith(("-D", "-I", "-std"))]
    flags += [f"-isystem{folder}" for option, folder in zip(words, words[1:], strict=False) if option == "-isystem"]
    gcc = next(PREFIX.glob("lib/gcc/*/*"))
    # Most templates of the libraries are never used, and the compiler has given its warnings already.
    flags += ["-fdelayed-template-parsing", "-w"]
    return [*flags, f"--gcc-install-dir={gcc}", f"--sysroot={PREFIX / gcc.parent.name / 'sysroot'}"]


def tidy(sources: list[str]) -> bool:
    """Checks each of the build's files that is one of `sources`, or includes one."""
    commands = {}
    unseen = {ROOT / source for source in sources}
    for entry in json.loads((ROOT / "build" / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        held = {Path(path).resolve() for path in [file, *re.findall(r'#include "(.*\.cpp)"', file.read_text())]}
        if held & unseen:
            commands[file] = entry["command"]
            unseen -= held

    def check(file: Path) -> bool:
        options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
        return passes("clang-tidy", *options, str(file), "--", *clang_flags(commands[file]))

    for source in unseen:
        print(f"{source} is not part of the build; run make first")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return all(list(pool.map(check, commands))) and not unseen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", action="store_true", help="rewrite the files in place instead")
    parser.add_argument("sources", nargs="*", help="give clang-tidy only the folders of these")
    arguments = parser.parse_args()
    cpp = project_files("*.cpp", "*.h")
    if arguments.format:
        results = [
            passes("clang-format", "-i", *cpp),
            passes("ruff", "check", "--fix-only"),
            passes("ruff", "format"),
        ]
    else:
        results = [
            passes("clang-format", "--dry-run", "--Werror", *cpp),
            passes("ruff", "check"),
            passes("ruff", "format", "--check"),
            passes("mypy"),
            tidy(arguments.sources or project_files("*.cpp")),
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
