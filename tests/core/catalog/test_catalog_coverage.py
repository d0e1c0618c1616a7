"""`torchtap coverage`, on real programs."""

import collections
import inspect
import json
import re
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import torchtap
from commands import ROOT, assert_error, cli, write
from torchtap import catalog

# What MPS lacks changes with each version of torch, so those tests ask a snapshot of 2.13.
GOLDEN = ROOT / "tests/golden/catalog-v1.snapshot"

pytestmark = pytest.mark.filterwarnings("ignore:the trace is of torch")


@pytest.fixture(scope="module")
def live():
    return catalog.load()


def record(program, **options):
    with torchtap.record(**options) as trace:
        program()
    return trace


def gaps(found):
    return {f"{gap.op}.{gap.overload}": gap for gap in found}


class Steps(nn.Module):
    def forward(self, x):
        return torch.heaviside(x, x)


def test_a_gap_has_its_calls_shapes_modules_and_lines(folder):
    model = nn.Sequential(nn.Linear(3, 2), Steps())
    inputs = [torch.ones(4, 3), torch.ones(4, 3), torch.ones(5, 3)]
    with torchtap.record("x.ttap"), torch.no_grad():
        for x in inputs:
            model(x)

    arguments = ("coverage", "x.ttap", "--snapshot", GOLDEN, "--backend")
    done = cli(*arguments, "mps", "--json")
    answer = json.loads(done.stdout)
    line = f"{__file__}:{inspect.getsourcelines(Steps.forward)[1] + 1}"
    assert done.returncode == 1
    assert answer["missing"] == [
        {
            "op": "aten::heaviside",
            "overload": "default",
            "calls": 3,
            "status": "missing",
            "reason": "no MPS kernel for aten::heaviside.out",
            "decomposition": "untried",
            "decomposition_lacks": [],
            "dtypes": {"float32": 3},
            "shapes": {"f32[4, 2], f32[4, 2]": 2, "f32[5, 2], f32[5, 2]": 1},
            "apis": {"torch.heaviside": 3},
            "modules": {"1": 3},
            "lines": {line: 3},
            "user_lines": {line: 3},
            "names": {},
            "called_by": {},
            "setup_calls": 0,
        }
    ]
    # MPS has a kernel for all of `linear`, so it is never asked for `t` and `addmm`.
    assert answer["supported"] == [
        {"op": "aten::linear", "overload": "default", "calls": 3, "kernel": "own"}
    ]

    text = cli(*arguments, "MPS").stdout
    assert text.startswith("aten::heaviside: missing, 3 calls\n")
    assert f"{line}  x3\n" in text
    assert text.endswith("2 operators in 6 calls; missing 1, fallback 0, unknown 0\n")
    assert cli(*arguments, "cuda:0").returncode == 0
    unknown = cli(*arguments, "xla", "--json")
    assert (unknown.returncode, json.loads(unknown.stdout)["missing"]) == (0, [])
    assert "aten::heaviside" in [gap["op"] for gap in json.loads(unknown.stdout)["unknown"]]


def training_step():
    model = nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3)
    )
    x, target = torch.rand(2, 1, 4, 4), torch.tensor([0, 2])

    def step():
        with torch.autocast("cpu"):
            loss = F.cross_entropy(model(x), target)
        torch.autograd.grad(loss, list(model.parameters()))

    return step


def test_a_list_lacks_what_a_dispatch_mode_sees_and_it_does_not_name(live):
    seen = collections.Counter()

    class Count(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen[f"{op._schema.name}.{op._overloadname}"] += 1
            return op(*args, **(kwargs or {}))

    step = training_step()
    with Count():
        step()
    supported = ["aten::relu.default", "aten::t.default"]
    found = catalog.coverage(record(step), supported, catalog=live)
    # Running under a mode causes extra `detach` calls.
    expected = {
        n: calls for n, calls in seen.items() if n not in (*supported, "aten::detach.default")
    }
    assert {n: gap.calls for n, gap in gaps(found.missing).items() if "detach" not in n} == expected
    assert catalog.coverage(record(step), list(seen), catalog=live).missing == ()


@pytest.mark.parametrize("backend", ["cpu", "cuda", "mps", "meta"])
def test_an_ordinary_step_runs_everywhere(live, backend):
    found = catalog.coverage(record(training_step()), backend, catalog=live)
    assert found.missing == found.unknown == ()
    assert found.calls > 20


def test_a_listed_composite_needs_none_of_its_parts_but_autocasts_casts(live):
    x, bias = torch.rand(2, 2), torch.rand(2)
    with torchtap.record() as trace, torch.autocast("cpu"):
        F.linear(x, x, bias)
    assert list(gaps(catalog.coverage(trace, ["linear"], catalog=live).missing)) == [
        "aten::_to_copy.default"
    ]


def test_composites_count_for_a_list_only_on_request(live):
    x, weight = torch.rand(1, 1, 3), torch.rand(1, 1, 1)
    trace = record(lambda: torch.conv1d(x, weight).neg().clone())
    strict = catalog.coverage(trace, ["neg.out"], catalog=live)
    assert {gap.op for gap in strict.missing} == {"aten::convolution", "aten::neg", "aten::clone"}
    assert "run 2 of the missing" in strict.notes[0]
    basics = ["neg.out", "empty", "empty_strided", "_copy_from", "as_strided", "view"]
    (gap,) = catalog.coverage(trace, basics, catalog=live, composites=True).missing
    assert (gap.op, gap.called_by) == ("aten::convolution_overrideable", {"aten::conv1d": 1})


def test_what_torch_picks_for_the_cpu_is_judged_by_the_call_above(live):
    q, lstm = torch.rand(1, 2, 4, 8, requires_grad=True), nn.LSTM(8, 8)
    trace = record(lambda: lstm(F.scaled_dot_product_attention(q, q, q)[0])[0].sum().backward())
    picked = {call.op for call in trace if re.search("mkldnn|for_cpu", call.op)}
    assert "aten::_scaled_dot_product_flash_attention_for_cpu_backward" in picked

    for backend in ("cuda", "mps"):
        found = catalog.coverage(trace, backend, catalog=live)
        assert found.missing == found.unknown == ()
        assert {row["name"] for row in found.cpu_only} == picked
    rest = {call.op for call in trace} - picked
    missing = catalog.coverage(trace, [*rest, "lstm"], catalog=live).missing
    assert [(gap.op, gap.calls) for gap in missing] == [("aten::scaled_dot_product_attention", 1)]
    assert "aten::bmm" in missing[0].decomposition_lacks
    assert catalog.coverage(trace, "cpu", catalog=live).cpu_only == ()


def test_a_cpu_only_operator_that_the_program_calls_itself_is_missing(live):
    x = torch.rand(1, 1, 2, 2)
    trace = record(lambda: torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(x, x, x))
    (gap,) = catalog.coverage(trace, "cuda", catalog=live).missing
    assert gap.op == "aten::_scaled_dot_product_flash_attention_for_cpu"


def test_a_fast_path_that_the_backend_would_not_take_is_not_missing(live):
    layer, x = nn.TransformerEncoderLayer(8, 2, batch_first=True).eval(), torch.rand(1, 2, 8)
    with torchtap.record() as trace, torch.no_grad():
        layer(x)
    found = catalog.coverage(trace, "mps", catalog=live)
    assert found.missing == ()
    assert "set_fastpath_enabled(False)" in found.unknown[0].reason


def test_sparse_arguments_select_the_sparse_key(live):
    dense = torch.eye(2)
    sparse = dense.to_sparse()
    found = catalog.coverage(record(lambda: (dense.sin(), sparse.sin())), "xla", catalog=live)
    assert {gap.reason.split(" whether ")[1].split()[0] for gap in found.unknown} == {
        "XLA",
        "SparseXLA",
    }


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_ran_on_the_cpu_is_never_missing_there(live):
    x = torch.rand(4, 4)
    with torchtap.record(inner=True) as trace:
        x.to_mkldnn().relu().to_dense()
        x.to_sparse_csr() @ x.to_sparse().coalesce().to_dense()
        torch.quantize_per_tensor(x, 0.1, 0, torch.quint8).relu().dequantize()
        torch.nested.nested_tensor([x, x[:2]], layout=torch.jagged).sin().values()
    found = catalog.coverage(trace, "cpu", catalog=live)
    assert found.missing == found.unknown == ()
    assert {"aten::_to_dense", "aten::sin"} <= {row["op"] for row in found.supported}


def test_inner_calls_show_what_the_composite_kernel_of_a_custom_operator_needs(library):
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x + x, "CompositeExplicitAutograd")
    x = torch.ones(2)
    trace = record(lambda: torch.ops.temporary.twice(x), inner=True)
    found = catalog.coverage(trace, ["empty.memory_format"], composites=True)
    assert (list(gaps(found.missing)), found.unknown) == (["aten::add.out"], ())


def test_bookkeeping_is_no_gap(live):
    trace = record(lambda: torch.tensor([1.0]).detach().neg())
    assert "aten::lift_fresh" in {call.op for call in trace}
    assert catalog.coverage(trace, ["neg", "to", "empty"], catalog=live).missing == ()


def test_a_decomposition_covers_only_if_the_backend_has_its_parts(live):
    x = torch.rand(3)
    trace = record(lambda: (F.silu(x), torch.geqrf(x[None])))

    def verdicts(supported):
        found = catalog.coverage(trace, [*supported, "unsqueeze"], catalog=live).missing
        return {gap.op: (gap.decomposition, gap.decomposition_lacks) for gap in found}

    assert verdicts(["sigmoid", "mul"]) == {
        "aten::silu": ("covers", ()),
        "aten::geqrf": ("none", ()),
    }
    assert verdicts(["sigmoid"])["aten::silu"] == ("insufficient", ("aten::mul.Tensor",))
    (gap,) = catalog.coverage(
        trace, {"sigmoid": "f16", "mul": True, "geqrf": True, "unsqueeze": True}, catalog=live
    ).missing
    assert gap.decomposition == "insufficient"
    (gap,) = catalog.coverage(record(lambda: x / x), ["mul"], catalog=live).missing
    assert (gap.decomposition, gap.decomposition_lacks) == ("none", ())


def test_vmap_gaps_are_the_warnings_of_really_running_it(live, capfd):
    def program(x):
        y = torch.special.airy_ai(F.linear(x, x).sin()) + torch.tensor(1.0)
        return torch.histc(y, 2).sum() + torch.linalg.vander(x[0]).sum()

    x = torch.rand(2, 2)
    found = catalog.coverage(record(lambda: program(x)), "vmap", catalog=live)
    torch._C._functorch._set_vmap_fallback_warning_enabled(True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.vmap(program)(torch.stack([x, x]))
    said = capfd.readouterr().err + "".join(str(warning.message) for warning in caught)
    looped = set(re.findall(r"batching rule for (aten::\w+)", said))
    assert looped
    assert {(gap.op, gap.status) for gap in found.missing} == {(op, "fallback") for op in looped}


@pytest.mark.parametrize(
    "program",
    [
        lambda x, index: x[index],
        lambda x, index: x[x > 0],
        lambda x, index: x.sum().item(),
        lambda x, index: x.repeat_interleave(index, 0, output_size=1),
        lambda x, index: x.repeat_interleave(index, 0),
        lambda x, index: torch.geqrf(x),
        lambda x, index: torch.linalg.svd(x),
    ],
)
def test_meta_gaps_are_the_failures_of_really_running_on_meta(live, program):
    x, index = torch.rand(2, 2), torch.tensor([0, 1])
    found = catalog.coverage(record(lambda: program(x, index)), "meta", catalog=live)
    try:
        program(x.to("meta"), index.to("meta"))
        fails = False
    except RuntimeError:
        fails = True
    assert bool(found.missing) == fails


def test_a_compiled_region_gets_a_note_and_its_compiling_does_not_count(live):
    x = torch.ones(2)
    compiled = torch.compile(lambda x: x.neg(), backend="eager")
    found = catalog.coverage(record(lambda: compiled(x)), ["sin"], catalog=live)
    assert [(gap.op, gap.calls) for gap in found.missing] == [("aten::neg", 1)]
    assert "torch.compile" in found.notes[0]


def test_float64_on_mps_gets_a_note(live):
    x = torch.ones(2)
    notes = [
        catalog.coverage(record(f), "mps", catalog=live).notes for f in (lambda: x * 2.5, x.double)
    ]
    assert ["float64" in "".join(found) for found in notes] == [False, True]


def test_an_operator_outside_the_catalog_is_unknown_unless_it_is_listed(saved, library):
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 2, "CPU")
    twice = torch.ops.temporary.twice.default

    x = torch.ones(2)
    trace = record(lambda: twice(x))
    found = catalog.coverage(trace, "cuda", catalog=saved)
    assert (found.missing, [gap.op for gap in found.unknown]) == ((), ["temporary::twice"])
    assert "--import" in found.unknown[0].reason
    found = catalog.coverage(trace, [twice], catalog=saved)
    assert found.missing == found.warnings == ()


def test_shapes_are_the_distinct_signatures_with_counts(folder, snapshot):
    a, b = torch.rand(2, 3), torch.rand(3, 2)
    transposed = b.t()
    with torchtap.record("x.ttap"):
        for x in (a, a.clone(), transposed):
            torch.mm(x, b)
        torch.softmax(a, 0), torch.softmax(a, 1)
    arguments = ("coverage", "x.ttap", "--snapshot", snapshot, "--shapes")
    lines = cli(*arguments).stdout
    rows = [json.loads(line) for line in lines.splitlines()]
    assert [(r["op"], r["calls"], r["inputs"][0]["strides"], r["args"][1:]) for r in rows] == [
        ("aten::mm", 2, [3, 1], [{"tensor": 1}]),
        ("aten::mm", 1, [1, 2], [{"tensor": 1}]),
        ("aten::_softmax", 1, [3, 1], [0, False]),
        ("aten::_softmax", 1, [3, 1], [1, False]),
        ("aten::clone", 1, [3, 1], []),
    ]
    assert json.loads(cli(*arguments, "--json").stdout)["signatures"] == rows
    assert "missing 0" in cli(*arguments, "shapes.jsonl", "--backend", "cpu").stdout
    assert (folder / "shapes.jsonl").read_text() == lines


def test_the_command_tries_decompositions_and_reports_unknown_names(folder):
    x = torch.rand(3)
    with torchtap.record("x.ttap"):
        F.silu(x)
    write("ops.txt", "sigmoid\nmul.Tensor\naten::rleu\n")
    done = cli("coverage", "x.ttap", "--backend", "ops.txt")
    assert done.returncode == 1
    assert "decomposition  would cover it\n" in done.stdout
    assert "ops.txt line 3" in done.stderr
    assert "the nearest is aten::relu" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["nowhere.ttap", "--backend", "mps"], "nowhere.ttap"),
        (["x.ttap"], "add --backend"),
        (["x.ttap", "--backend", "cdua"], "the nearest backend is cuda"),
        (["x.ttap", "--backend", "ops.txt"], "cannot read ops.txt"),
        (["x.ttap", "--backend", "x.ttap"], "Is a directory"),
        (["x.ttap", "--backend", GOLDEN], "--backend NAME"),
        (["x.ttap", "--backend", "mps", "--shapes", "no/where"], "cannot write"),
    ],
)
def test_bad_arguments_get_one_line(folder, arguments, phrase):
    with torchtap.record("x.ttap"):
        torch.ones(1)
    assert_error(cli("coverage", "--snapshot", GOLDEN, *arguments), phrase)
