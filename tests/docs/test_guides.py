"""The commands in the guides, run by a shell exactly as they are written."""

import re
import runpy
import sys

import pytest
import torch

import torchtap
from commands import ROOT, TORCHTAP, write
from guides import code_blocks, follow


def assert_documented(output, *pages):
    """The lines that do not depend on rounding or on torch's version appear in each page."""
    starts = ("NaN reached", "It comes", "The runs", "  module  ", "  api", "  when", "  argument")
    lines = [line for line in output.splitlines() if line.startswith(starts)]
    assert len(lines) >= 5
    for page in pages:
        assert set(lines) <= set((ROOT / page).read_text().splitlines())


def test_what_does_this_run(folder):
    output = follow("show.md", folder)
    shown = re.findall(r"\$\d+: f32.*# quickstart.*", (ROOT / "docs/show.md").read_text())
    assert len(shown) >= 8
    assert [line for line in shown if line not in output] == []


def test_what_is_wrong_with_this_run(folder):
    output = follow("check.md", folder)
    starts = ("stale-gradient:", "double-activation:", "  line ", "  fix ")
    lines = [
        line for line in output.replace(f"{folder}/", "").splitlines() if line.startswith(starts)
    ]
    assert len(lines) == 6
    assert set(lines) <= set((ROOT / "docs/check.md").read_text().splitlines())
    assert "aten._local_scalar_dense" in output.splitlines()[-1]


def test_where_did_this_nan_come_from(folder):
    assert_documented(follow("nan.md", folder), "README.md", "docs/nan.md")


def test_where_do_two_runs_diverge(folder):
    assert_documented(
        follow("diff.md", folder, starting_with="torchtap run --values"), "docs/diff.md"
    )


def test_where_does_the_memory_go(folder):
    output = follow("memory.md", folder)
    # The peak itself depends on the kernels' temporaries.
    starts = ("Memory grows", "Keep ", "  8.19 MB a step", "      4 B a step", " " * 20 + "A small")
    lines = [line for line in output.splitlines() if line.startswith(starts)]
    assert len(lines) == 6
    assert set(lines) <= set((ROOT / "docs/memory.md").read_text().splitlines())
    assert (folder / "memory_leak.html").exists()


def test_replaying(folder):
    output = follow("replay.md", folder)
    # The numbers of calls and tensors depend on torch's version.
    for text in (output, (ROOT / "docs/replay.md").read_text()):
        for phrase in (
            "The run reproduces bit for bit",
            "It matches its recorded hash",
            "1, at [5",
        ):
            assert phrase in text
    assert "equal to the stored result" in output
    assert "No operator is wrong or raises on cpu" in output


def test_recording_some_steps_and_several_ranks(folder):
    if not TORCHTAP.with_name("torchrun").exists():  # torch is borrowed from another environment.
        launcher = f'#!/bin/sh\nexec "{sys.executable}" -m torch.distributed.run "$@"'
        write(folder / "torchrun", launcher).chmod(0o755)
    output = follow("recording.md", folder, starting_with="torchtap run")
    assert output.count("loss ") >= 2
    assert {call.step for call in torchtap.load("window.ttap")} == {3, 4}
    assert {call.rank for call in torchtap.load("ranks.ttap")} == {0, 1}


def test_will_it_run_on_my_backend(folder):
    output = follow("backends.md", folder).replace(f"{folder}/", "")
    assert "aten::threshold_backward.grad_input: missing" in output
    assert "aten::relu: missing" not in output
    if torch.__version__ == "2.13.0+cpu":
        shown = "".join((ROOT / "docs/backends.md").read_text().split("```")[3::4])
        assert set(shown.splitlines()) - {"..."} <= set(output.splitlines())


def test_inside_torch_compile(tmp_path):
    (code,) = code_blocks("compile.md", "python")
    (tmp_path / "guide.py").write_text(code)
    names = runpy.run_path(str(tmp_path / "guide.py"), run_name="guide")
    assert "aten.log at guide.py:7 in module 1" in str(names["report"])


def test_exporting(folder):
    follow("export.md", folder)
    assert all((folder / name).stat().st_size for name in ("train.pftrace", "forward.dot"))
    assert len(list((folder / "tables").iterdir())) == 2
    (code,) = code_blocks("export.md", "python")
    names = {}
    exec(code, names)
    flops = {row.name: row.flops for row in torchtap.load("train.ttap").stats(by="phase")}
    assert dict(names["flops"].rows()) == flops


@pytest.mark.usefixtures("folder")
def test_the_code_in_the_python_reference_runs():
    code, _ = code_blocks("python.md", "python")
    names = {}
    exec(code, names)
    assert names["call"].node == "AddmmBackward0"
