"""What `coverage` predicts from a CPU trace, against what happens on a real backend."""

import importlib
import json
import os
import signal
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._decomp import decomposition_table
from torch.utils.checkpoint import checkpoint

import torchtap
from commands import cli, write
from forks import forked
from torchtap import catalog

# What a backend needs before it can hold a tensor.
BASICS = ["empty.memory_format", "empty_strided", "_copy_from", "as_strided", "view"]


@pytest.fixture(scope="module")
def live():
    return catalog.load()


def record(program):
    with torchtap.record() as trace:
        program()
    return trace


def names(gaps):
    return {f"{gap.op}.{gap.overload}".removesuffix(".default")[len("aten::") :] for gap in gaps}


def operator(name):
    base, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, base), overload or "default")


@forked
def test_the_gaps_of_llama_bert_and_resnet_are_the_calls_that_reach_the_fallback():
    truth = importlib.import_module("backend_truth")
    for build in truth.MODELS.values():
        answer, predicted, reached = truth.compare(*build())
        assert len(reached) > 15
        assert predicted.keys() == reached.keys()
        assert answer.unknown == ()
        # A sum of gradients can be counted both in the trace and on the backend's path.
        assert 0 <= predicted.pop("aten::add.out") - reached.pop("aten::add.out") <= 2
        assert predicted == reached


@forked
def test_the_plan_is_all_that_the_backend_needs_and_it_needs_all_of_the_plan():
    truth = importlib.import_module("backend_truth")
    model, batch = truth.llama()
    answer = catalog.coverage(truth.record_step(model, batch), "few", catalog=truth.seven_kernels())
    kernels = {step["name"] for step in answer.plan if step["by"] == "kernel"}
    assert len(kernels) < len(answer.plan) < len(answer.missing)
    assert answer.plan[0]["unblocks"] == max(step["unblocks"] for step in answer.plan)

    model(**batch).loss.backward()
    expected = model.lm_head.weight.grad
    model.zero_grad()
    library = torch.library.Library("aten", "IMPL", "PrivateUse1")
    for step in answer.plan:
        if step["by"] == "decomposition":
            library.impl(operator(step["name"]), decomposition_table[operator(step["name"])])
        elif step["replaces"]:  # A composite never reaches the fallback.
            truth.few_kernels.add_kernel(step["name"])
            kernels.remove(step["name"])
    assert truth.step_on_backend(model, batch).keys() == kernels
    torch.testing.assert_close(model.lm_head.weight.grad.cpu(), expected)


def many_paths(device):
    """Composites that look at the device, or at the values."""
    torch.manual_seed(0)
    q, image = torch.rand(1, 2, 4, 8).to(device), torch.rand(2, 4, 3, 3).to(device)
    q, image, no_zeros = (x.requires_grad_() for x in (q, image, (torch.rand(5) + 1).to(device)))
    labels = torch.tensor([0, 2]).to(device)

    def run():
        attended = checkpoint(F.scaled_dot_product_attention, q, q, q, use_reentrant=False)
        normalised = F.group_norm(F.dropout(image), 2)
        (attended.sum() + normalised.sum() + no_zeros.cumprod(0).sum()).backward()
        with torch.inference_mode():
            F.one_hot(labels, 3), F.layer_norm(q, (8,)), q.cummax(0)

    return run


@forked
def test_device_and_value_dependent_composites_take_the_backends_path():
    few_kernels = importlib.import_module("few_kernels")
    few_kernels.add_fallback()
    few_kernels.add_kernel("aten::bmm")
    # Without a function that chooses it, torch never calls this one.
    few_kernels.add_kernel("aten::_scaled_dot_product_fused_attention_overrideable")
    answer = catalog.coverage(record(many_paths("cpu")), "few")
    run = many_paths("few")
    few_kernels.take_reached()
    run()
    assert {f"aten::{name}" for name in names(answer.missing)} == few_kernels.take_reached().keys()
    assert {gap.status for gap in answer.missing} == {"fallback"}
    assert {"native_dropout_backward", "_cummax_helper"} <= names(answer.missing)


@forked
def test_a_decomposition_covers_a_gap_only_if_it_runs_on_the_backend():
    few_kernels = importlib.import_module("few_kernels")
    for name in ("aten::sigmoid.out", "aten::mul.out"):
        few_kernels.add_kernel(name)
    x = torch.rand(3)
    answer = catalog.coverage(record(lambda: (F.silu(x), x / x, F.softplus(x))), "few")
    verdicts = {gap.op: gap.decomposition for gap in answer.missing}
    assert verdicts == {
        "aten::silu": "covers",
        "aten::div": "none",
        "aten::softplus": "insufficient",
    }

    x, out = x.to("few"), torch.empty(3).to("few")
    decomposition_table[torch.ops.aten.silu.out](x, out=out)
    torch.testing.assert_close(out.cpu(), F.silu(x.cpu()))
    with pytest.raises(NotImplementedError, match=r"aten::div\.out"):
        decomposition_table[torch.ops.aten.div.out](x, x, out=out)
    with pytest.raises(NotImplementedError) as raised:
        decomposition_table[torch.ops.aten.softplus.out](x, 1, 20, out=out)
    (softplus,) = (gap for gap in answer.missing if gap.op == "aten::softplus")
    assert str(raised.value).split("'")[1] in softplus.decomposition_lacks


def test_a_part_is_shown_with_its_own_shapes_and_the_line_that_leads_to_it(folder):
    norm, x = nn.Sequential(nn.LayerNorm(8)), torch.rand(4, 8)
    with torchtap.record("x.ttap"):
        torch.tensor([1.0]).neg()
        norm(x), norm(x)
    write("ops.txt", "\n".join([*BASICS, "addcmul.out"]))
    arguments = ("coverage", "x.ttap", "--backend", "ops.txt", "--composites")
    done = cli(*arguments, "--shapes", "shapes.jsonl")
    assert done.returncode == 1, done.stderr
    assert "aten::native_batch_norm: missing, 2 calls\n" in done.stdout
    assert "called by      aten::layer_norm  x2\n  shapes         f32[1, 4, 8]  x2\n" in done.stdout
    assert "aten::neg.out: missing, 1 call, only in setup\n" in done.stdout
    assert "2 kernels to write" in done.stdout
    rows = map(json.loads, Path("shapes.jsonl").read_text().splitlines())
    (row,) = (row for row in rows if row["op"] == "aten::native_batch_norm")
    assert (row["calls"], row["module"], row["user_file"]) == (2, "0", __file__)


def test_fused_attention_and_own_composites_change_the_backward_pass(live, folder):
    q, weight = torch.rand(1, 2, 4, 8, requires_grad=True), torch.rand(8, 8, requires_grad=True)
    gradient = torch.ones(1, 2, 4, 8)

    def step():
        attended = F.scaled_dot_product_attention(q, q.detach(), q.detach())
        F.linear(F.rms_norm(attended, (8,)), weight).backward(gradient)

    fused = "_scaled_dot_product_fused_attention_overrideable"
    path = write("backend.yaml", f"supported: {[*BASICS, fused, 'linear']}\nautograd: [rms_norm]")
    answer = catalog.coverage(record(step), path, catalog=live, composites=True)
    assert names(answer.missing) - {"add.out"} == {f"{fused}_backward", "linear_backward"}


@pytest.mark.skipif(torch.__version__ < (2, 10), reason="PrivateUse1 has no autograd fallback")
@forked
def test_a_composite_whose_own_kernel_has_no_derivative_is_not_passed():
    few_kernels = importlib.import_module("few_kernels")
    few_kernels.add_kernel("aten::square")
    x, gradient = torch.rand(2, requires_grad=True), torch.ones(2)
    answer = catalog.coverage(record(lambda: x.square().backward(gradient)), "few")
    assert [(gap.op, "no derivative" in gap.reason) for gap in answer.unknown] == [
        ("aten::square", True)
    ]
    x = x.detach().to("few").requires_grad_()
    with pytest.warns(UserWarning, match="autograd kernel was not registered"):
        x.square().backward(gradient.to("few"))


def test_recurrent_layers_use_a_devices_fused_cells_even_when_packed(live):
    x = torch.rand(3, 2, 4, requires_grad=True)
    lstm, gru = nn.LSTM(4, 4), nn.GRU(4, 4)

    def step():
        packed = nn.utils.rnn.pack_padded_sequence(x, torch.tensor([3, 2]))
        (lstm(packed)[0].data.sum() + gru(x)[0].sum()).backward()

    trace = record(step)
    answer = catalog.coverage(trace, BASICS, catalog=live, composites=True)
    cells = {name for name in names(answer.missing) if "cell" in name}
    assert answer.unknown == ()
    assert cells == {
        f"_thnn_fused_{name}"
        for name in ("lstm_cell", "lstm_cell_backward_impl", "gru_cell", "gru_cell_backward")
    }
    # torch does not use these cells on MPS.
    answer = catalog.coverage(trace, "mps", catalog=live)
    assert answer.missing == answer.unknown == ()


def test_attention_under_autocast_or_a_transform_is_not_passed(live):
    q = torch.rand(1, 2, 4, 8)

    def attend(q):
        return F.scaled_dot_product_attention(q, q, q).sum()

    def step():
        torch.func.grad(attend)(q)
        with torch.autocast("cpu"):
            attend(q.half())

    answer = catalog.coverage(record(step), BASICS, catalog=live, composites=True)
    gaps = {gap.op: gap for gap in answer.missing}
    assert (gaps["aten::_softmax"].calls, gaps["aten::_softmax_backward_data"].calls) == (2, 1)


def test_a_list_limits_the_parts_of_a_composite_to_its_dtypes(live):
    x = torch.rand(2, 2)
    trace = record(lambda: (x @ x, x.double() @ x.double()))
    supported = dict.fromkeys(BASICS, True) | {"mm.out": [torch.float32, "bf16"]}
    (gap,) = catalog.coverage(trace, supported, catalog=live, composites=True).missing
    assert (gap.op, gap.calls, gap.dtypes) == ("aten::mm", 1, {"float64": 1})
    assert gap.reason == "the list has it only for bfloat16, float32"


def test_what_cannot_be_run_again_is_unknown_and_the_rest_is_still_judged(library):
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 2, "CompositeExplicitAutograd")
    x = torch.rand(4, 2, 2)

    def step():
        # No made-up tensor of this shape is invertible.
        torch.ops.temporary.twice(x), torch.linalg.tensorinv(x, 1), x.neg()

    answer = catalog.coverage(record(step), BASICS, catalog=catalog.load(), composites=True)
    reasons = {gap.op: gap.reason for gap in answer.unknown}
    assert "--inner" in reasons.pop("temporary::twice")
    assert "singular" in reasons.pop("aten::linalg_tensorinv")
    assert not reasons
    assert {"neg.out", "linalg_inv_ex.inverse"} <= names(answer.missing)


def test_the_stand_in_touches_no_file_that_a_trace_names(live, folder):
    path, out = folder / "mapped", torch.empty(4)
    trace = record(lambda: torch.ops.aten.from_file.out(str(path), True, 4, out=out))
    path.unlink()
    (gap,) = catalog.coverage(trace, BASICS, catalog=live, composites=True).unknown
    assert "none on files" in gap.reason
    assert not path.exists()


def test_a_crash_of_the_stand_in_costs_only_the_call_that_it_was_running(live, monkeypatch):
    from torchtap.catalog import _stand_in

    ask = _stand_in._ask
    victims = []

    def kill_once(process, request):
        if "calls" in request and not victims:
            victims.append(json.loads(request["calls"][0])["op"])
            os.kill(process.pid, signal.SIGKILL)
        ask(process, request)

    monkeypatch.setattr(_stand_in, "_ask", kill_once)
    x = torch.rand(2)
    answer = catalog.coverage(record(lambda: x.neg().sin()), BASICS, catalog=live, composites=True)
    assert [(gap.op, "crashed" in gap.reason) for gap in answer.unknown] == [(victims[0], True)]
    assert names(answer.missing) == {"sin.out"}


def test_without_the_snapshots_torch_composites_are_unknown_rather_than_passed(folder, snapshot):
    q = torch.rand(1, 2, 4, 8)
    trace = record(lambda: F.layer_norm(F.scaled_dot_product_attention(q, q, q), (8,)).neg())
    text = snapshot.read_text().replace(f"\ntorch\t{torch.__version__}", "\ntorch\t2.0.1", 1)
    other = catalog.load(write("other.snapshot", text))
    with pytest.warns(catalog.CatalogWarning, match="the trace is of torch"):
        answer = catalog.coverage(trace, BASICS, catalog=other, composites=True)
    assert names(answer.missing) == {"neg"}
    assert names(answer.unknown) == {"scaled_dot_product_attention", "native_layer_norm"}
    assert all("torch 2.0.1 is not installed" in gap.reason for gap in answer.unknown)


NATIVE_FUNCTIONS = """
- func: neg(Tensor self) -> Tensor
  structured_delegate: neg.out

- func: neg.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)
  structured: True
  dispatch:
    XPU, SparseXPU : neg_out

- func: empty.memory_format(SymInt[] size, *, ScalarType? dtype=None) -> Tensor
  dispatch:
    XPU: empty_xpu

- func: relu(Tensor self) -> Tensor
  dispatch:
    XPU: relu
    NestedTensorXPU: NestedTensor_relu

- func: rleu(Tensor self) -> Tensor
  dispatch: {XPU: typo}

- func: nonzero(Tensor self) -> Tensor
  dispatch:
    MPS: left_over_from_torch

- func: mm(Tensor self, Tensor mat2) -> Tensor
  dispatch: {}
"""


@pytest.mark.parametrize("device", ["XPU", "NPU"])
def test_an_out_of_tree_native_functions_yaml_declares_one_devices_kernels(folder, device):
    golden = catalog.load(Path(__file__).parents[2] / "golden/catalog-v1.snapshot")
    text = NATIVE_FUNCTIONS.replace("neg", "heaviside").replace("XPU", device)
    if device == "NPU":  # A plugin's own name stands for PrivateUse1, and has no sparse keys.
        text = text.replace(", SparseNPU", "").replace("NestedTensorNPU", "Meta")
    path = write("native_functions.yaml", text)
    with pytest.warns(catalog.CatalogWarning, match="line 19: .* the nearest is aten::relu"):
        missing = {op.name for op in golden.select("aten::*", missing=path)}
    assert "aten::nonzero" in missing
    assert not missing & {"aten::heaviside", "aten::heaviside.out", "aten::relu", "aten::t"}
    assert golden.select("nonzero", missing=f"{path}:mps") == []


def test_coverage_judges_the_path_on_a_backend_from_native_functions(live, folder):
    x = torch.rand(2)
    trace = record(lambda: x.neg().neg_().relu().cumsum(0))
    path = write("npu.yaml", NATIVE_FUNCTIONS.replace("XPU", "PrivateUse1").replace("rleu", "abs"))
    answer = catalog.coverage(trace, path, catalog=live)
    assert (names(answer.missing), answer.unknown) == ({"cumsum.out"}, ())


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (
            NATIVE_FUNCTIONS.replace("XPU: ", "CUDA: "),
            r"for CUDA, MPS, XPU; .* as in ops.yaml:CUDA",
        ),
        ("- func: relu(Tensor self) -> Tensor\n", "declares no backend's kernel"),
        ("- func: relu() -> ()\n- mm\n", "line 2: an entry of native_functions.yaml is expected"),
        ("- func: relu() -> ()\n  dispatch: XPU\n", "line 1: an entry"),
    ],
    ids=["devices", "no kernel", "entry", "dispatch"],
)
def test_an_unusable_native_functions_yaml_is_refused(live, folder, text, phrase):
    with pytest.raises(catalog.CatalogError, match=phrase):
        live.select("relu", missing=write("ops.yaml", text))
