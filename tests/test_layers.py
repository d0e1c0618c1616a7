"""The layout of the sources: the check of includes between folders, and what the package ships."""

from pathlib import Path

import pytest

import torchtap
from commands import ROOT, write
from layers import reachable_rows, violations

# Each file of a made-up src/, and what it includes.
GOOD_TREE = {
    "base/hash.h": ["<cstdint>"],
    "format/writer.h": ['"base/hash.h"'],
    "core/reader/reader.h": ['"format/writer.h"', '"base/hash.h"'],
    "core/questions/answer.h": ['"core/reader/reader.h"'],
    "core/questions/why/why.h": ['"core/questions/answer.h"'],
    "core/questions/nan/nan.h": ['"core/questions/answer.h"'],
    "core/questions/nan/nan.cpp": ['"core/questions/nan/nan.h"'],
    "adapter/compat/cpython.h": ["<Python.h>"],
    "adapter/record/observer.cpp": ["<ATen/record_function.h>", '"format/writer.h"'],
    "bindings/module.cpp": ["<nanobind/nanobind.h>", '"core/questions/why/why.h"'],
}


def violations_in(tree, source):
    for name, includes in tree.items():
        write(source / name, "".join(f"#include {include}\n" for include in includes))
    return list(violations(source))


def test_includes_that_go_one_way_are_accepted(tmp_path):
    assert violations_in(GOOD_TREE, tmp_path) == []


@pytest.mark.parametrize(
    ("file", "include", "target"),
    [
        ("base/hash.h", '"format/writer.h"', "format"),
        ("format/writer.h", '"core/reader/reader.h"', "core/reader"),
        ("core/reader/reader.h", "<ATen/Tensor.h>", "torch"),
        ("core/reader/reader.h", "<c10/util/Half.h>", "torch"),
        ("core/reader/reader.h", "<Python.h>", "python"),
        ("core/questions/nan/nan.cpp", '"core/questions/why/why.h"', "core/questions/why"),
        ("adapter/record/observer.cpp", '"adapter/compat/cpython.h"', "python"),
    ],
)
def test_an_include_of_a_folder_that_is_not_built_on_is_reported(file, include, target, tmp_path):
    assert violations_in({**GOOD_TREE, file: [include]}, tmp_path) == [
        f"src/{file} includes {include[1:-1]}, but {Path(file).parent} does not build on {target}"
    ]


def test_an_unknown_folder_is_reported(tmp_path):
    (violation,) = violations_in({**GOOD_TREE, "misc/util.h": []}, tmp_path)
    assert violation.startswith("src/misc/util.h: add the folder misc to BUILDS_ON")


def test_a_relative_include_cannot_get_around_the_check(tmp_path):
    (violation,) = violations_in({**GOOD_TREE, "base/hash.h": ['"../format/writer.h"']}, tmp_path)
    assert "../format/writer.h" in violation


def test_a_cycle_in_the_table_is_refused():
    with pytest.raises(KeyError):
        reachable_rows({"first": ["second"], "second": ["first"]})


def files_under(root, folders):
    paths = (path for folder in folders for path in (root / folder).rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def test_the_package_ships_sources_unchanged_and_under_the_repositorys_paths():
    installed = files_under(Path(torchtap.cmake_prefix_path()), ("src", "include", "cmake"))
    shipped = ("src/adapter", "src/base", "src/format", "src/scan", "include", "cmake")
    expected = files_under(ROOT, shipped)
    assert installed.keys() == expected.keys()
    assert [name for name in expected if installed[name] != expected[name]] == []
