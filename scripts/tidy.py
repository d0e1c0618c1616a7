"""Runs clang-tidy on the given files, a few folders at a time.

Parsing headers is most of the work, so the sources of a folder are included into one unit, along
with those of folders that it neither calls nor is called by. Other folders stay apart, because the
static analyser does not start from a function that it has already followed a call into. Files whose
names clash with others in a unit are checked in a second unit.
"""

import argparse
import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import layers

ROOT = Path(__file__).resolve().parents[1]
COMMON_FLAGS = ("-std=c++20", "-Wall", "-Wextra", "-Wno-missing-field-initializers")
# Where a finding starts. Its notes and source lines follow.
FINDING = re.compile(r"^(?=(?:\S[^\n]*?: )?(?:error|warning): )", re.MULTILINE)
CLASH = re.compile(r"^([^:\n]+\.cpp):\d+:\d+: error: .*\[clang-diagnostic-error\]$", re.MULTILINE)


@dataclass(frozen=True)
class Build:
    """How a file is compiled. Files of one group that agree in this share a unit."""

    target: str
    flags: tuple[str, ...]


def cmake_builds(build_directory):
    builds = {}
    for entry in json.loads((build_directory / "compile_commands.json").read_text()):
        command = entry["command"].replace("-isystem ", "-isystem")
        flags = (
            word for word in shlex.split(command) if word.startswith(("-D", "-I", "-is", "-m"))
        )
        target = re.search(r"CMakeFiles/([^/]+)\.dir/", command)[1]
        builds.setdefault(Path(entry["file"]).resolve(), Build(target, tuple(flags)))
    return builds


def adapter_build():
    """For what CMake does not build: code that is compiled against the installed torch."""
    torch = Path(importlib.util.find_spec("torch").origin).parent
    system = (
        torch / "include",
        torch / "include/torch/csrc/api/include",
        sysconfig.get_path("include"),
        # Where the system has no GoogleTest, it is unpacked or fetched.
        ROOT / "build/googletest/usr/include",
        ROOT / "build/dev/_deps/gtest-src/googletest/include",
    )
    flags = (
        "-DNDEBUG",
        "-DAT_PER_OPERATOR_HEADERS",
        *(f"-I{ROOT}/{f}" for f in ("src", "include", "tests")),
    )
    return Build("adapter", (*flags, *(f"-isystem{folder}" for folder in system)))


def group_of(folder, build):
    """Folders that do not call one another are in the same group."""
    if folder.is_relative_to(layers.SOURCE):
        if row := layers.row_of(str(folder.relative_to(layers.SOURCE))):
            return layers.height_of(row)
    elif build.target == "torchtap_tests" and folder != ROOT / "tests/support":
        return build.target
    return folder


def plan_units(files, builds):
    """Returns the build and the files of each unit."""
    adapter = adapter_build()
    folders = defaultdict(lambda: defaultdict(list))
    for path in files:
        if path.suffix == ".cpp":
            folders[path.parent][builds.get(path, adapter)].append(path)
    # Headers too, since a header may be included by no source. A header without `#pragma once` is
    # a fragment of a source file, and cannot be compiled alone.
    for path in files:
        if path.suffix == ".h" and "#pragma once" in path.read_text():
            units = folders[path.parent]
            build = max(units, key=lambda b: (b == adapter, len(units[b])), default=adapter)
            units[build].append(path)
    groups = defaultdict(list)
    for units in folders.values():
        for build, paths in units.items():
            groups[build, group_of(paths[0].parent, build)] += paths
    return [(build, paths) for (build, _), paths in groups.items()]


def run_tidy(build, files):
    with tempfile.TemporaryDirectory() as scratch:
        # The static analyser checks included .cpp files only if the main file has this name.
        unit = Path(scratch, "UnifiedSource.cpp")
        unit.write_text(
            "".join(
                f'#include "{path}"  // NOLINT(bugprone-suspicious-include)\n' for path in files
            )
        )
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", unit, "--"]
        return subprocess.run(
            [*command, *COMMON_FLAGS, *build.flags], capture_output=True, text=True, check=False
        )


def check_unit(unit):
    """Returns the findings."""
    build, files = unit
    done = run_tidy(build, files)
    clashing = [path for path in files[1:] if str(path) in CLASH.findall(done.stdout)]
    if clashing:
        rest = [path for path in files if path not in clashing]
        return check_unit((build, rest)) + check_unit((build, clashing))
    if done.returncode == 0:
        return []
    findings = list(filter(None, FINDING.split(done.stdout)))
    return findings or [f"clang-tidy failed on {files[0].parent}:\n{done.stderr}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a directory with compile_commands.json")
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()

    files = sorted(path.resolve() for path in arguments.files)
    units = plan_units(files, cmake_builds(arguments.build))
    units.sort(key=lambda unit: -sum(path.stat().st_size for path in unit[1]))
    seen = set()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for findings in pool.map(check_unit, units):
            for finding in findings:
                # Each unit that includes a header reports its findings.
                if (headline := finding.partition("\n")[0]) not in seen:
                    seen.add(headline)
                    print(finding.replace(f"{ROOT}/", ""), end="", flush=True)
    print(f"clang-tidy: {len(seen)} findings in {len(files)} files")
    return int(bool(seen))


if __name__ == "__main__":
    sys.exit(main())
