"""Snapshots: old, changed, damaged, and read where there is no torch."""

import json
import os

import pytest
import torch

import torchtap
from commands import ROOT, assert_error, cli, write
from torchtap import catalog

# Written by release 0.1.0 for torch 2.13.0, and cut to a few operators. Never write it again.
GOLDEN = ROOT / "tests/golden/catalog-v1.snapshot"


def edited(path, *replacements, added=()):
    lines = GOLDEN.read_text().splitlines()[:-1]
    for old, new in replacements:
        assert any(old in line for line in lines), old
        lines = [line.replace(old, new) for line in lines]
    lines += added
    return write(path, "\n".join([*lines, f"end\t{len(lines) - 1}\n"]))


def test_a_snapshot_of_the_first_version_opens():
    old = catalog.load(GOLDEN)
    assert (old.torch_version, len(old)) == ("2.13.0+cpu", 24)
    add = old["add.Tensor"]
    assert add.schema == "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor"
    assert (add.inplace, add.out) == ("aten::add_.Tensor", "aten::add.out")
    assert (add.autograd, add.meta, add.vmap, add.category) == (
        "formula",
        "own",
        "rule",
        "pointwise",
    )
    assert [old.kernel(add, key) for key in ("cpu", "mps", "xpu")] == ["own", "own", "unknown"]
    assert [old.kernel("heaviside", key) for key in ("cuda", "mps")] == ["own", "none"]
    assert old["linear"].composite
    assert "cpu" in old["mm"].autocast
    assert catalog.api(old)["torch.nn.functional"] == {"linear": ["aten::linear"]}


def test_saving_a_snapshot_again_changes_nothing(folder):
    catalog.load(GOLDEN).save("copy")
    assert (folder / "copy").read_bytes() == GOLDEN.read_bytes()
    assert os.listdir() == ["copy"]


def test_every_command_reads_a_snapshot_without_torch(folder, snapshot):
    with torchtap.record("x.ttap"):
        torch.ones(2).neg()
    write("site/torch/__init__.py", "raise SystemExit('torch was imported')")
    env = {"PYTHONPATH": os.pathsep.join(["site", os.environ.get("PYTHONPATH", "")])}
    for arguments, phrase in [
        (["ops", "--snapshot", snapshot, "--format", "functorch"], "\nadd_.Tensor,inplace,"),
        (["ops", "--diff", GOLDEN, snapshot], "+ aten::sin("),
        (["coverage", "x.ttap", "--backend", "mps", "--snapshot", snapshot], "missing 0"),
        (["coverage", "x.ttap", "--backend", snapshot], "missing 0"),
        (["api", "--snapshot", snapshot], "\n- conv2d\n"),
    ]:
        done = cli(*arguments, env=env)
        assert done.returncode == 0, done.stderr
        assert phrase in done.stdout
    assert_error(cli("ops", env=env), "--snapshot FILE")


def test_later_additions_and_windows_line_ends_are_skipped(folder):
    more = ["novelty\t1", "trait\taten::mm\tnovel"]
    later = edited("later", ("\tprivateuseone", "\tprivateuseone\tmore"), added=more)
    later.write_bytes(b"\xef\xbb\xbf" + later.read_bytes().replace(b"\n", b"\r\n"))
    assert list(catalog.load(later)) == list(catalog.load(GOLDEN))


def test_control_characters_reach_no_terminal(folder):
    hostile = edited("hostile", ("Tensor mat2", "Tensor \x1bc"), ("2.13.0", "\x1b]0;x\x07"))
    done = cli("ops", "--snapshot", hostile, "--detail")
    assert "Tensor \\x1bc" in done.stdout
    assert done.stdout.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda text: b"", "is not a catalog snapshot"),
        (lambda text: b'{"operators": []}', "is not a catalog snapshot"),
        (lambda text: text[: len(text) // 2], "is damaged at line"),
        (lambda text: text[: text.rindex(b"end")], "is truncated"),
        (lambda text: text.replace(b"catalog 1", b"catalog 2"), "upgrade torchtap"),
        (lambda text: text.replace(b"key\tCUDA\tCUDA\t\n", b""), "one valid letter for each key"),
        (lambda text: text.replace(b"trait\taten::mm\tformula\n", b""), "should have"),
        (lambda text: text.replace(b"aten::relu(", b"aten::mm("), "twice"),
        (lambda text: text.replace(b"aten::relu(", b"relu "), "is not a valid schema"),
        (lambda text: text + text, "text after the `end` record"),
        (lambda text: text.replace(b"mat2", b"x" * 70_000), "over 64 KiB"),
        (lambda text: text.replace(b"\nend", b"\nx" * 500_000 + b"\nend"), "over 500,000 records"),
    ],
)
def test_a_bad_snapshot_gets_one_line(folder, change, phrase):
    (folder / "bad").write_bytes(change(GOLDEN.read_bytes()))
    assert_error(cli("ops", "--snapshot", "bad"), "bad", phrase)


def test_an_endless_file_is_refused():
    assert_error(cli("ops", "--snapshot", "/dev/zero"), "over 64 MiB")


def test_diff_lists_each_kind_of_change(folder):
    new = edited(
        "new",
        ("aten::relu(", "aten::relu7("),
        ("Tensor mat2) -> Tensor\t", "Tensor other) -> Tensor\t"),
        ("heaviside.out\tCPU,CUDA", "heaviside.out\tCPU,CUDA,MPS"),
        added=["trait\taten::nonzero\tdecomposition"],
    )
    diff = catalog.load(GOLDEN).diff(catalog.load(new))
    assert [[c.name for c in changes] for changes in (diff.added, diff.removed, diff.schemas)] == [
        ["aten::relu7"],
        ["aten::relu"],
        ["aten::mm"],
    ]
    assert diff.kernels == tuple(
        catalog.Change(name, "MPS", "none", "own")
        for name in ("aten::heaviside", "aten::heaviside.out")
    )
    assert diff.properties == (catalog.Change("aten::nonzero", "decomposition", "none", "python"),)

    text = cli("ops", "--diff", GOLDEN, new).stdout
    assert "- aten::relu(Tensor self) -> Tensor\n" in text
    assert text.endswith(
        "added 1, removed 1, schemas changed 1, kernels changed 2, other changes 1\n"
    )
    rows = cli("ops", "heaviside.out", "--diff", GOLDEN, new, "--format", "csv").stdout.splitlines()
    assert rows == ["change,name,field,old,new", "kernels,aten::heaviside.out,MPS,none,own"]


def test_a_backend_that_one_side_cannot_see_is_not_a_change(folder):
    blind = edited("blind", ("native\t", "unread\t"))
    answer = json.loads(cli("ops", "--diff", GOLDEN, blind, "--json").stdout)
    assert answer["kernels"] == []
    assert answer["not_compared"]["MPS"] > 0
    assert_error(cli("ops", "--snapshot", blind, "--format", "functorch"), "native_functions.yaml")


def test_diff_with_one_snapshot_is_against_the_installed_torch(snapshot):
    answer = json.loads(cli("ops", "--diff", snapshot, "--json").stdout)
    assert {change["name"].partition("::")[0] for change in answer["removed"]} == {"catalog_test"}
    assert answer["added"] == answer["schemas"] == answer["kernels"] == []
