"""`torchtap ops`, and the same queries in Python."""

import csv
import dataclasses
import io
import json
from pathlib import Path

import pytest
import torch
import torchgen
import yaml
from torch._C import _dispatch_has_kernel_for_dispatch_key as has_kernel

from commands import assert_error, cli, write
from torchtap import catalog
from torchtap.cli import main


@pytest.fixture
def ops(snapshot):
    def run(*arguments):
        done = cli("ops", "--snapshot", snapshot, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def names(text):
    return [row["name"] for row in json.loads(text)["operators"]]


@pytest.mark.parametrize(
    "spelling", ["aten::add.Tensor", "aten.add.Tensor", "torch.ops.aten.add.Tensor", "add.Tensor"]
)
def test_any_form_of_a_name_finds_an_overload(saved, spelling):
    assert saved[spelling].name == "aten::add.Tensor"
    assert saved.select(spelling) == [saved[torch.ops.aten.add.Tensor]]


def test_an_ambiguous_or_misspelt_name_gets_a_suggestion(saved):
    assert "add" in saved
    assert "addd" not in saved
    with pytest.raises(catalog.CatalogError, match=r"no default overload; add one of .*Tensor"):
        saved["add"]
    with pytest.raises(catalog.CatalogError, match=r"nearest is aten::add\.Tensor"):
        saved["aten::add.tensro"]


def test_the_formats_hold_the_same_rows(ops, saved):
    expected = saved.select("*pool2d*")
    rows = json.loads(ops("*pool2d*", "--format", "json"))["operators"]
    assert [row | {"label": None} for row in rows] == json.loads(
        json.dumps([dataclasses.asdict(op) for op in expected])
    )
    cells = csv.DictReader(io.StringIO(ops("*pool2d*", "--format", "csv")))
    assert [(row["schema"], row["MPS"], row["tags"]) for row in cells] == [
        (op.schema, op.kernels["MPS"], " ".join(op.tags)) for op in expected
    ]
    heading, *lines, _, footer = ops("*pool2d*").splitlines()
    column = heading.split().index("vmap")
    assert [(w[0], w[column]) for w in map(str.split, lines)] == [
        (o.name, o.vmap) for o in expected
    ]
    assert footer.startswith(f"{len(expected)} overloads in torch {torch.__version__}")


def test_one_named_overload_gets_a_page(ops, saved):
    page = ops("add.Tensor")
    assert page == saved.describe("aten::add.Tensor")
    assert page.startswith(f"{torch.ops.aten.add.Tensor._schema}\n")
    for line in ("inplace aten::add_.Tensor", "out aten::add.out", "autograd formula", "vmap rule"):
        assert line in " ".join(page.split())
    assert "MPS (declared)" in page
    assert ops("mm", "--detail").count("\nkernels\n") == len(saved.select("mm")) > 1


def test_filters_combine(ops, saved):
    expected = [
        op.name
        for op in saved
        if op.category in ("linalg", "loss") and op.vmap == "fallback" and not op.composite
    ]
    assert expected
    filters = (
        "--category",
        "linalg,loss",
        "--where",
        "vmap=fallback",
        "--where",
        "composite=False",
    )
    assert names(ops(*filters, "--json")) == expected
    found = saved.select(category=["linalg", "loss"], vmap="fallback", composite=False)
    assert [op.name for op in found] == expected
    assert names(ops("--tag", "core", "--json")) == [op.name for op in saved if "core" in op.tags]
    assert all(op.out is None for op in saved.select("*relu*", out=None))


def test_missing_follows_structured_and_generated_kernels(ops, saved):
    missing = set(names(ops("--missing", "mps", "--namespace", "aten", "--json")))
    assert {op.name for op in saved.select("aten::*", mps="none")} < missing
    # The first has no MPS kernel, and the generated second only calls it.
    assert {"aten::mkldnn_linear", "aten::mkldnn_linear.out"} <= missing
    assert not {"aten::add.Tensor", "aten::linear", "aten::convolution"} & missing


def test_totals_add_up(ops, saved):
    rows = json.loads(ops("--totals", "--json"))["totals"]
    assert sum(row["overloads"] for row in rows) == len(saved)
    assert {row.pop("category"): row for row in rows} == saved.totals()
    pooling = saved.select(category="pooling", cuda=["own", "composite"])
    assert saved.totals()["pooling"]["CUDA"] == len(pooling)
    assert ops("--totals").splitlines()[-3].split()[:2] == ["all", f"{len(saved):,}"]


def test_imported_operators_are_listed(saved):
    found = {op.name: op for op in saved.select("catalog_test::*")}
    assert [(op.autograd, op.meta, op.vmap, op.kernels["CPU"]) for op in found.values()] == [
        ("none", "none", "fallback", "own"),
        ("composite", "composite", "fallback", "composite"),
        ("none", "none", "fallback", "own"),
        ("formula", "own", "rule", "composite"),
    ]
    assert found["catalog_test::scale"].inplace == "catalog_test::scale_"


def test_a_plugins_device_is_live_under_its_own_name(folder):
    write(
        "plugin.py",
        """
        import torch

        torch.utils.rename_privateuse1_backend("npu")
        kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")
        kernels.impl("neg.out", lambda x, *, out: out)
        rest = torch.library.Library("_", "IMPL")
        rest.fallback(lambda op, *args, **kwargs: None, "PrivateUse1")
        """,
    )
    done = cli("ops", "--import", "plugin", "--key", "npu", "--json", "neg", "sin.default", "t")
    answer = json.loads(done.stdout)
    assert answer["backends"]["PrivateUse1"] == "live"
    assert {row["name"]: row["kernels"]["PrivateUse1"] for row in answer["operators"]} == {
        "aten::neg": "composite",
        "aten::neg.out": "own",
        "aten::sin": "fallback",
        "aten::t": "composite",
        "prims::neg": "composite",
        "prims::sin": "composite",
    }


def functorch_meta(entry, labels):
    name = entry.partition("(")[0].partition(".")[0]
    rules = {
        "inplace": name.endswith("_"),
        "out": "a!" in entry,
        "conv": "conv" in name,
        "pool": "pool" in name,
        "backward": "backward" in name,
        "private": name[0] == "_" and name[1] != "_",
        "batch_norm": "batch_norm" in name,
        "non_tensor": "Tensor" not in entry.rpartition(") -> ")[2],
        "backend": any(w in name for w in ("cudnn", "mkldnn", "miopen", "native", "thnn", "slow")),
    }
    return next((meta for meta in rules if rules[meta]), f"core {labels.get(name, 'unknown')}")


def test_functorch_rows_follow_native_functions_yaml(folder, capfd):
    labels = {"add": "primitive pointwise", "mm": "composite matmul", "cat": "view/reshape"}
    write("labels.csv", "".join(f"{name}, {label}\n" for name, label in labels.items()))
    native = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    expected = []
    for entry in yaml.load(native.read_bytes(), yaml.CSafeLoader):
        name = entry["func"].partition("(")[0]
        composite = has_kernel(f"aten::{name}", "CompositeImplicitAutograd")
        vmap = composite or has_kernel(f"aten::{name}", "FuncTorchBatched")
        expected.append(f"{name},{functorch_meta(entry['func'], labels)},{composite},{vmap}")

    arguments = ["ops", "--format", "functorch", "--labels", "labels.csv"]
    assert main(arguments) == 0
    assert capfd.readouterr().out.splitlines() == expected
    first = {}
    for row in expected:
        first.setdefault(row.partition(",")[0].partition(".")[0], row)
    assert main([*arguments, "--unique"]) == 0
    assert capfd.readouterr().out.splitlines() == list(first.values())


def test_a_label_cannot_become_a_formula(ops, folder):
    write("labels.csv", 'mm,"=HYPERLINK(""x"",1)"\n')
    (row,) = csv.DictReader(
        io.StringIO(ops("mm.default", "--labels", "labels.csv", "--format", "csv"))
    )
    assert row["label"] == '\'=HYPERLINK("x",1)'


def test_a_pattern_that_matches_nothing_says_so(snapshot):
    done = cli("ops", "--snapshot", snapshot, "conv2", "--json")
    assert (done.returncode, names(done.stdout)) == (0, [])
    assert "the nearest is aten::conv2d, and '*conv2*'" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--category", "convs"], "give one of attention"),
        (["--tag", "pointwize"], "pointwise"),
        (["--where", "vmpa=rule"], "the nearest is vmap"),
        (["--where", "vmap"], "COLUMN=VALUE"),
        (["--key", "sparse_cuda"], "the nearest is SparseCUDA"),
        (["--missing", "mpss"], "the nearest backend is mps"),
        (["--missing", "AutogradCPU"], "not a backend"),
        (["--labels", "nowhere.csv"], "cannot read nowhere.csv"),
        (["--save", "no/where"], "cannot write no/where"),
        (["--save", "x", "add"], "whole catalog"),
        (["--format", "functorch", "--totals"], "only rows"),
        (["--import", "json"], "not allowed with"),
    ],
)
def test_bad_arguments_get_one_line(snapshot, folder, arguments, phrase):
    assert_error(cli("ops", "--snapshot", snapshot, *arguments), phrase)


def test_an_import_that_fails_names_its_cause(folder):
    with pytest.raises(catalog.CatalogError, match="another module is already called json"):
        catalog.load(imports=write("json.py", ""))
    with pytest.raises(catalog.CatalogError, match=r"cannot import 'no_such_library'.*No module"):
        catalog.load(imports="no_such_library")
