"""Checks that each folder of src/ includes only the folders that it builds on.

It also keeps torch and CPython out of the folders that must compile without them.
"""

import re
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"

# A folder may include itself, the folders listed for it, and whatever those may include. So it can
# only name folders above it in this table. `*` stands for each subfolder, and these cannot include
# one another. "api" is include/torchtap.
BUILDS_ON = {
    "torch": [],
    "python": [],
    "api": ["torch"],
    "base": [],
    "base/text": ["base"],
    "format": ["base"],
    "format/directory": ["format"],
    "scan": ["format"],
    "core/reader": ["format/directory", "base/text"],
    "core/catalog": ["base/text"],
    "core/model": ["core/reader"],
    "core/model/memory": ["core/model"],
    "core/replay": ["core/model", "scan"],
    "core/output": ["core/model/memory"],
    "core/output/*": ["core/output"],
    "core/questions": ["core/output"],
    "core/questions/*": ["core/questions"],
    "core/questions/coverage": ["core/questions", "core/catalog"],
    "core/questions/replay": ["core/questions", "core/replay"],
    "core/questions/match": ["core/questions", "core/replay"],
    "core/questions/nan": ["core/questions"],
    "core/questions/memory": ["core/questions"],
    "core/questions/check": ["core/questions/nan", "core/questions/memory"],
    "core/questions/check/rules": ["core/questions/check"],
    "adapter/compat": ["base", "torch"],
    "adapter/catalog": ["adapter/compat"],
    "adapter/stand_in": ["adapter/compat"],
    "adapter/origin": ["adapter/compat", "format"],
    "adapter/nvrtc": ["scan"],
    "adapter/device": ["adapter/compat", "adapter/nvrtc"],
    "adapter/identity": ["format"],
    "adapter/distributed": ["adapter/compat"],
    "adapter/record": [
        "adapter/origin",
        "adapter/identity",
        "adapter/device",
        "adapter/distributed",
    ],
    "adapter/replay": ["adapter/record"],
    "adapter/intercept": ["adapter/compat", "api"],
    "adapter/origin/intercepted": ["adapter/origin", "api"],
    "adapter/precision": ["adapter/intercept", "adapter/origin/intercepted"],
    "adapter/libtorch": ["adapter/record", "format/directory", "api"],
    "adapter/libtorch/preload": ["adapter/libtorch"],
    "adapter/python/frames": ["adapter/origin", "python"],
    "adapter/python/program": ["adapter/python/frames", "adapter/record"],
    "adapter/python/handlers": ["adapter/precision", "adapter/python/frames", "base/text"],
    "bindings": [
        "core/output/*",
        "core/questions/*",
        "core/questions/coverage",
        "core/questions/check",
        "core/questions/replay",
        "core/questions/match",
        "python",
    ],
    "pytree": ["python"],
}
# Only the adapters that are loaded into Python include this header of adapter/compat.
CPYTHON_HEADER = "adapter/compat/cpython.h"

INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)', re.MULTILINE)
OUTSIDE = {
    "api": re.compile(r"torchtap/"),
    "torch": re.compile(r"(ATen|c10|torch)/"),
    "python": re.compile(rf"Python\.h|(internal|nanobind|pybind11)/|{CPYTHON_HEADER}"),
}


def row_of(folder):
    """The key of BUILDS_ON that describes `folder`, or None."""
    return next((row for row in (folder, f"{Path(folder).parent}/*") if row in BUILDS_ON), None)


def reachable_rows(table):
    """Raises KeyError if a row names one below it, which is how a cycle would begin."""
    reachable = {}
    for row, bases in table.items():
        reachable[row] = {found for base in bases for found in (base, *reachable[base])}
    return reachable


def height_of(row):
    """Rows of one height do not build on one another."""
    return 1 + max(map(height_of, BUILDS_ON[row]), default=0)


def folder_of(include, source):
    """The folder of an included file, or None for the standard library and the system."""
    for name, pattern in OUTSIDE.items():
        if pattern.match(include):
            return name
    return str(Path(include).parent) if (source / include).is_file() else None


def violations(source):
    reachable = reachable_rows(BUILDS_ON)
    for path in sorted([*source.rglob("*.h"), *source.rglob("*.cpp")]):
        name = path.relative_to(source)
        folder = str(name.parent)
        if (row := row_of(folder)) is None:
            yield f"src/{name}: add the folder {folder} to BUILDS_ON in scripts/layers.py"
            continue
        allowed = reachable[row] | ({"python"} if str(name) == CPYTHON_HEADER else set())
        for include in INCLUDE.findall(path.read_text()):
            if include.startswith("."):
                yield f"src/{name}: write the path of {include} from src/"
                continue
            target = folder_of(include, source)
            if target not in (None, folder) and row_of(target) not in allowed:
                yield f"src/{name} includes {include}, but {folder} does not build on {target}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(SOURCE)) or None)
