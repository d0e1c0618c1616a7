"""`torchtap export` as a command: what it replaces, refuses, warns of and imports."""

import os
import resource
import shutil

import pytest
from exporting import NOT_UTF8, export

from commands import ROOT, assert_error, cli, python

pytestmark = pytest.mark.usefixtures("folder")

GOLDEN = ROOT / "tests/golden/v1.ttap"
FORMATS = pytest.mark.parametrize("form", ["perfetto", "parquet", "dot"])


def run(form, *arguments, **options):
    return cli("export", "--format", form, *arguments, **options)


def contents(path):
    return [part.read_bytes() for part in (sorted(path.iterdir()) if path.is_dir() else [path])]


@FORMATS
def test_an_export_is_replaced_only_with_force(form, trace, folder):
    output = export(folder / NOT_UTF8 / f"out.{form}", trace.path)
    before = contents(output)
    assert_error(run(form, GOLDEN, "-o", output), "exists already", "--force")
    assert contents(output) == before
    export(output, GOLDEN, "--force")
    assert contents(output) == contents(export(folder / f"fresh.{form}", GOLDEN)) != before
    assert list(output.parent.iterdir()) == [output]


def test_what_is_no_export_is_never_replaced(folder):
    (folder / "notes").mkdir()
    (folder / "notes/plan.txt").write_text("keep")
    os.mkfifo("pipe")
    assert_error(run("parquet", GOLDEN, "-o", "notes", "--force"), "'plan.txt'", "not part of")
    assert_error(run("parquet", GOLDEN, "-o", "notes/plan.txt", "--force"), "not a folder")
    assert_error(run("dot", GOLDEN, "-o", "notes", "--force"), "not a regular file")
    assert_error(run("dot", GOLDEN, "-o", "pipe", "--force"), "not a regular file")
    assert contents(folder / "notes") == [b"keep"]


@pytest.mark.parametrize("form", ["parquet", "dot"])
def test_a_write_that_fails_leaves_the_old_export(form, trace, folder):
    output = export(folder / f"out.{form}", trace.path)
    before = contents(output)

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    done = run(
        *(form, GOLDEN, "-o", output, "--force"),
        preexec_fn=small_files,
        env={"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert_error(done, "cannot write", "File too large")
    assert (list(folder.iterdir()), contents(output)) == ([output], before)


def test_bad_traces_are_refused_before_anything_is_written(folder):
    shutil.copytree(GOLDEN, "copy.ttap")
    assert_error(run("dot", GOLDEN, "copy.ttap", "-o", "out"), "copy.ttap", "count twice")
    assert_error(run("dot", GOLDEN, "none.ttap", "-o", "out"), "no trace at 'none.ttap'")
    assert_error(run("parquet", GOLDEN, "-o", "-"), "folder")
    assert not (folder / "out").exists()


@FORMATS
def test_an_incomplete_trace_is_exported_with_a_warning_and_without_torch(form):
    done = run(form, GOLDEN, "-o", "out", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0
    assert "warning: the trace is incomplete" in done.stderr
    assert "wrote 77 calls to 'out'" in done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "torch" not in imported
    assert ("pyarrow" in imported) == (form == "parquet")


def test_stdout_gets_the_same_and_an_empty_choice_is_explained(folder):
    assert run("dot", GOLDEN, "-o", "-").stdout == export(folder / "a.dot", GOLDEN).read_text()
    assert "no call matches" in run("dot", GOLDEN, "-o", "-", "--op", "no_such").stderr


def test_without_pyarrow_the_error_says_what_to_install(folder):
    code = "import sys; sys.modules['pyarrow'] = None; import torchtap.cli as c; sys.exit(c.main())"
    done = python("-c", code, "export", GOLDEN, "--format", "parquet", "-o", "out")
    assert_error(done, "pip install pyarrow")
    assert not list(folder.iterdir())
