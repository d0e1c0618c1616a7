"""The plugin, tested by running pytest on a small project."""

import importlib.metadata
import re
from xml.etree import ElementTree

import pytest

import torchtap
from commands import ROOT, python, write
from guides import code_blocks

SUITE = """
import unittest

import pytest
import torch

x = torch.ones(2, 2)

def test_holds(torchtap_ops):
    with torchtap_ops(values=True) as ops:
        (x @ x @ x).masked_fill(torch.eye(2) > 0, -torch.inf).softmax(0).sum().item()
    assert ops.counts()["aten::mm"] == 2
    ops.assert_count(2, "call", op="matmul")
    ops.assert_no_dtype(torch.float64)
    ops.assert_no_nan()
    ops.assert_no_findings()

def test_empty_block_holds(torchtap_ops):
    with torchtap_ops(values=True) as ops:
        pass
    ops.assert_count(0)
    ops.assert_no_nan()

@pytest.mark.parametrize("check", [
    "assert_count(1, op='neg')", "assert_count(1, op='negg')", "assert_no_dtype('double')",
    "assert_no_dtype('f64')", "assert_no_nan()", "assert_same_as('none.ttap')",
])
def test_wrong(torchtap_ops, check):
    with torchtap_ops(values=True) as ops:
        x.double().neg().sqrt().neg()
    eval(f"ops.{check}")

def test_harmful_inf(torchtap_ops):
    with torchtap_ops(values=True) as ops:
        (x - 1).log().sum().item()
    ops.assert_no_nan()

def test_no_values(torchtap_ops):
    with torchtap_ops() as ops:
        x.neg()
    ops.assert_no_nan()

@pytest.mark.parametrize("only", [(), "lossy-cast"])
def test_findings(torchtap_ops, only):
    with torchtap_ops() as ops:
        torch.nn.functional.cross_entropy(x.softmax(1), torch.tensor([0, 1]))
    ops.assert_no_findings(ignore="double-activation")
    ops.assert_no_findings(only=only)

def test_too_early(torchtap_ops):
    with torchtap_ops() as ops:
        ops.counts()

@pytest.mark.parametrize("values", [False, True])
@pytest.mark.parametrize("change", ["none", "scalar", "extra", "data", "rounding"])
def test_stored(torchtap_ops, values, change, request):
    name = f"stored/{values}.ttap"
    if request.config.getoption("torchtap_update"):
        change = "none"
    y = x * {"data": 2, "rounding": 1.000001}.get(change, 1)
    with torchtap_ops(values=values) as ops:
        if change == "extra":
            y.mean()
        y.add(3 if change == "scalar" else 2).sin()
    ops.assert_same_as(name, rtol=1e-4 if change == "rounding" else None)

@pytest.mark.parametrize("name", ["../a/b", "..\\\\a b"])
def test_plain_failure(name):
    assert (x - 2).log().sum().item() == 0

@pytest.mark.xfail
def test_expected_failure():
    assert x.neg().sum() > 0

class TestCase(unittest.TestCase):
    def test_unittest_failure(self):
        self.assertEqual(x.cos().numel(), 0)
"""

# Three runs in one process, which imports torch once: store, compare after a move, and crash.
RUNS = """
import os, sys, pytest
options = sys.argv[1:]
assert pytest.main([*options, "old", "-k", "stored or guide", "--torchtap-update"]) == 0
os.rename("old", "new")
del sys.modules["test_suite"], sys.modules["test_guide"]
pytest.main([*options, "new", "--torchtap", "--junitxml=results.xml"])
pytest.main([*options, "test_crash.py", "--torchtap", "--torchtap-dir=crashed"])
"""


def run_with_plugin(folder, *arguments):
    """Loads the plugin by its entry point, or by name if the package runs from the checkout."""
    options = ["--tb=native", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"]
    if not importlib.metadata.entry_points(group="pytest11", name="torchtap"):
        (folder / "pytest_torchtap").symlink_to(ROOT / "python/pytest_torchtap")
        options += ["-p", "pytest_torchtap"]
    return python(*arguments, *options, cwd=folder)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Its folder, the output of pytest, and the message of each test, or None if it passed."""
    folder = tmp_path_factory.mktemp("project")
    write(folder / "old/test_suite.py", SUITE)
    _, guide = code_blocks("python.md", "python")
    write(folder / "old/test_guide.py", guide)
    crash = "import os, torch\ndef test_crash():\n    torch.ones(7)\n    os.kill(os.getpid(), 9)\n"
    write(folder / "test_crash.py", crash)
    done = run_with_plugin(folder, "-c", RUNS)
    assert done.returncode == -9, done.stdout + done.stderr
    messages = {
        case.get("name"): next((failure.text for failure in case.iter("failure")), None)
        for case in ElementTree.parse(folder / "results.xml").iter("testcase")
    }
    return folder, done.stdout, messages


def test_true_assertions_pass_and_the_guide_too(project):
    _, _, messages = project
    assert {name for name, message in messages.items() if message is None} == {
        *("test_holds", "test_empty_block_holds", "test_expected_failure", "test_forward"),
        *(f"test_stored[{case}]" for case in ("none-False", "none-True", "data-False")),
        *(f"test_stored[rounding-{values}]" for values in (False, True)),
    }


def test_a_false_assertion_names_the_calls_or_the_remedy(project):
    _, _, messages = project
    expected = {
        "test_wrong[assert_count(1, op='neg')]": r"expected 1, found 2\n.*neg.*test_suite.py:\d+",
        "test_wrong[assert_count(1, op='negg')]": r"found 0\n.*ran: aten::neg \(2\)",
        "test_wrong[assert_no_dtype('double')]": r"float64:\n.*_to_copy",
        "test_wrong[assert_no_dtype('f64')]": "ValueError: 'f64' is not a dtype",
        "test_wrong[assert_no_nan()]": r"NaN:\n.*sqrt",
        "test_wrong[assert_same_as('none.ttap')]": "no stored trace .* --torchtap-update",
        "test_harmful_inf": r"aten\.log",
        "test_no_values": r"torchtap_ops\(values=True\)",
        "test_findings[only0]": r"double-activation: .*\n.*_softmax(.|\n)*test_suite.py:\d+",
        "test_findings[lossy-cast]": r"lossy-cast cannot be checked .* torchtap_ops\(values=True\)",
        "test_too_early": "still being recorded",
        "test_stored[scalar-False]": "2 in A, 3 in B",
        "test_stored[extra-False]": r"aten\.mean",
        "test_stored[extra-True]": r"aten\.mean",
        "test_stored[data-True]": "its inputs differ",
    }
    for name, pattern in expected.items():
        assert re.search(pattern, messages[name]), (name, messages[name])


def test_the_flag_keeps_the_traces_of_failures_alone(project, monkeypatch):
    folder, output, messages = project
    monkeypatch.chdir(folder)  # An answer gives paths from the working directory.
    kept = sorted((folder / "failed-traces").iterdir())
    assert len(kept) == sum(message is not None for message in messages.values())
    assert sorted(output.partition("traces of the failed tests")[2].split()[1:][: len(kept)]) == [
        str(path) for path in kept
    ]
    plain = [torchtap.load(path) for path in kept if "plain_failure" in path.name]
    assert [trace.nan().origin.op for trace in plain] == ["aten::log"] * 2
    assert str(plain[0].nan()) in output
    # pytest's own calls, which print the tensors of an assertion, are recorded but not shown.
    assert any(call.file.endswith("saferepr.py") for call in plain[0])
    listings = re.findall(r"The last calls:\n(.*?)\n\n", output, re.DOTALL)
    assert any("aten.log.default" in listing for listing in listings)
    assert not any("saferepr.py" in listing for listing in listings)
    (case,) = (torchtap.load(path) for path in kept if "unittest" in path.name)
    assert [call.op for call in case] == ["aten::cos"]


def test_a_test_that_kills_pytest_leaves_its_trace(project):
    (path,) = (project[0] / "crashed").iterdir()
    with pytest.warns(torchtap.TraceWarning, match="incomplete"):
        assert "aten.ones.default([7]" in torchtap.load(path).text()


def test_unused_it_imports_nothing_and_a_bad_option_is_refused(tmp_path):
    write(
        tmp_path / "test_nothing.py",
        """
        import sys
        def test_imports():
            found = [name for name in sys.modules if "torch" in name]
            assert found == ["pytest_torchtap"]
        """,
    )
    code = """if True:
        import sys, pytest
        assert pytest.main(sys.argv[1:]) == 0
        sys.exit(pytest.main([*sys.argv[1:], "--torchtap", "--torchtap-max-size=lots"]))
    """
    done = run_with_plugin(tmp_path, "-c", code)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR, done.stdout + done.stderr
    assert "'lots' is not a size" in done.stderr
    assert not (tmp_path / "failed-traces").exists()
