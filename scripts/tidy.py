"""Runs clang-tidy on files, with the flags of a build tree: tidy.py TREE FILE...

Parsing the standard headers would take most of the time, and clang cannot read GCC's precompiled
ones. So this precompiles the same headers again. And as the build does, it takes the files of a
folder as one, so that those headers are searched once for all of them.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import nanobind
import pybind11

VERSION = 22
ROOT = Path(__file__).resolve().parents[1]
PRECOMPILED = "cmake_pch.hxx"
# Warnings are the build's job. With its default budget, the analyser takes five times as long.
EXTRA = ["-w", "-Xclang", "-analyzer-config", "-Xclang", "max-nodes=25000"]


def flags_of(command: str) -> tuple[list[str], str | None]:
    """The flags without their input and output, and the precompiled header that they name."""
    words = shlex.split(command)
    start = next(index for index, word in enumerate(words) if word.startswith("-"))
    flags = words[start : words.index("-o")]
    for index, word in enumerate(flags):
        if word.endswith(PRECOMPILED):
            return flags[: index - 1] + flags[index + 1 :], word
    return flags, None


class Tidy:
    def __init__(self, tree: Path, scratch: Path) -> None:
        entries = json.loads((tree / "compile_commands.json").read_text())
        self.flags = {Path(entry["file"]): flags_of(entry["command"]) for entry in entries}
        self.scratch = scratch
        self.precompiled: dict[str, Path] = {}

    @cached_property
    def flags_for_others(self) -> list[str]:
        """For examples, fuzzers and the like, which other projects build."""
        folders = [ROOT / "include", ROOT / "src", ROOT / "examples" / "extensions" / "kernel"]
        system = [sysconfig.get_path("include"), nanobind.include_dir(), pybind11.get_include()]
        return ["-std=c++20", *(f"-I{f}" for f in folders), *(f"-isystem{f}" for f in system)]

    def flags_for(self, file: Path) -> list[str]:
        if file not in self.flags:
            return self.flags_for_others
        flags, header = self.flags[file]
        if header is None:
            return flags
        if header not in self.precompiled:
            output = self.precompiled[header] = self.scratch / f"{len(self.precompiled)}.pch"
            make = ["-w", "-fpch-instantiate-templates", "-x", "c++-header", header, "-o", output]
            subprocess.run([f"clang++-{VERSION}", *flags, *map(str, make)], check=True)
        return [*flags, "-include-pch", str(self.precompiled[header])]

    def groups(self, files: list[Path]) -> list[list[Path]]:
        """The files that the tree compiles alike, with the longest work first."""
        found: dict[object, list[Path]] = {}
        for file in files:
            key = (file.parent, repr(self.flags[file])) if file in self.flags else file
            found.setdefault(key, []).append(file)
        return sorted(found.values(), key=lambda group: -sum(f.stat().st_size for f in group))

    def command(self, files: list[Path]) -> list[str]:
        source = first = files[0]
        if len(files) > 1:
            # Only under this name does the analyser enter the files that it includes.
            source = Path(tempfile.mkdtemp(dir=self.scratch), "UnifiedSource.cpp")
            source.write_text("".join(f'#include "{file}"  // NOLINT\n' for file in files))
        # In tests, the analyser would only explore GoogleTest's macros.
        checks = "-clang-analyzer-*" if first.is_relative_to(ROOT / "tests") else ""
        tidy = [f"clang-tidy-{VERSION}", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
        return [*tidy, f"--checks={checks}", str(source), "--", *self.flags_for(first), *EXTRA]


def passes(command: list[str]) -> bool:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(
        re.sub(r"(?m)^\d+ warnings? (and .* )?generated\.\n", "", done.stdout), end="", flush=True
    )
    return done.returncode == 0


def main(tree: str, *files: str) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        tidy = Tidy(Path(tree), Path(scratch))
        commands = list(map(tidy.command, tidy.groups([Path(f).resolve() for f in files])))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return 0 if all(list(pool.map(passes, commands))) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
