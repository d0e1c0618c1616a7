"""Names of tensors in `why`, `nan`, `diff` and the filter `--tensor`."""

import json

import pytest
import torch
from torch import nn

import torchtap
from commands import ROOT, assert_error, cli, here, only

pytestmark = pytest.mark.usefixtures("own_torch_state")

OLD = ROOT / "tests/golden/v1.ttap"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.enc = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
        self.head = nn.Linear(3, 1, bias=False)
        self.spare = nn.Linear(1, 1)

    def forward(self, x):
        return self.head(self.enc(x))


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(1, 1)

    def forward(self, x):
        return self.head(x)


def train(change=lambda model: None, loss=torch.sum):
    torch.manual_seed(0)
    model = Net()
    change(model)
    with torchtap.record(values=True) as trace:
        optimizer = torch.optim.Adam(model.parameters(), foreach=False)
        for _ in range(2):
            optimizer.zero_grad()
            loss(model(torch.randn(5, 4))).backward()
            optimizer.step()
    return trace, model, optimizer


@pytest.fixture(scope="module")
def training():
    with torch.random.fork_rng(devices=[]):
        return train()


def norm_after(why):
    """Of the explained tensor, once its producer has run."""
    written = [tensor.written for tensor in why.call.inputs if tensor.id == why.tensor]
    made = [tensor.summary for tensor in why.call.outputs if tensor.id == why.tensor]
    found = next(filter(None, written + made), None)
    return found.norm if found else norm_after(why.inputs[0])


def test_a_name_means_the_tensor_that_torch_holds_at_the_end(training):
    trace, model, optimizer = training
    real = {"enc.1.running_mean": model.enc[1].running_mean}
    for name in ("enc.0.weight", "head.weight"):
        weight = model.get_parameter(name)
        real |= {name: weight, f"{name}.grad": weight.grad}
        real[f"{name}.exp_avg_sq"] = optimizer.state[weight]["exp_avg_sq"]
    for name, tensor in real.items():
        why = trace.why(name)
        assert (why.name, why.call.step) == (name, 1)
        assert norm_after(why) == pytest.approx(tensor.norm().item(), rel=1e-5)
        assert str(why).startswith(f"${why.tensor} ({name}) ")


def test_at_chooses_the_gradient_of_that_step(training):
    trace = training[0]
    for step in range(2):
        update = only(trace, "lerp_", tensor="head.weight.grad", step=step)
        why = trace.why("head.weight.grad", at=update.index)
        assert (why.tensor, why.call.step) == (update.inputs[1].id, step)
    done = cli("why", trace.path, "head.weight.grad", "--at", str(update.index), "--json")
    assert json.loads(done.stdout) == why.json
    with pytest.raises(torchtap.TraceError, match=r"by that index; the first is call \d+"):
        trace.why("head.weight.grad", at=0)


def test_why_knows_the_transpose_of_a_weight(training):
    trace = training[0]
    why = trace.why(only(trace, "addmm", step=0).outputs[0].id)
    bias, x, transpose = why.inputs
    assert [(node.name, node.view_of) for node in (bias, x, transpose, *transpose.inputs)] == [
        *(("enc.0.bias", None), (None, None), (None, "enc.0.weight"), ("enc.0.weight", None))
    ]
    assert f"${transpose.tensor} (view of enc.0.weight) is a view" in str(why)


def test_a_name_that_fits_nothing_gets_the_nearest_ones(training):
    trace = training[0]
    assert_error(cli("why", trace.path, "enc.0.wieght"), "nearest names are 'enc.0.weight'")
    with pytest.raises(torchtap.TraceError, match=r"nearest names are 'enc\.1\.running_var'"):
        trace.why("running_var")
    with pytest.raises(torchtap.TraceError, match=r"no recorded call uses 'spare\.bias'"):
        trace.why("spare.bias")
    done = cli("show", trace.path, "--tensor", "hed.weight")
    assert (done.returncode, done.stdout) == (0, "")
    assert "nearest names are 'head.weight'" in done.stderr


def test_a_name_of_two_models_must_be_chosen():
    first, second = Net(), Critic()
    with torchtap.record() as trace:
        second(first(torch.ones(2, 4)))
    ours, theirs = trace.calls(op="t", module="head")
    numbers = [call.inputs[0].model for call in (ours, theirs)]
    choices = f"--model {numbers[0]} (Net), --model {numbers[1]} (Critic)"
    assert_error(cli("why", trace.path, "head.weight"), "names 2 tensors", choices)
    assert trace.why("head.weight", model="Net").tensor == ours.inputs[0].id
    assert trace.why("head.weight", model=numbers[1]).tensor == theirs.inputs[0].id
    assert trace.why("head.weight", at=theirs.index).tensor == theirs.inputs[0].id
    with pytest.raises(torchtap.TraceError, match="the choices are"):
        trace.why("head.weight", model="Linear")
    assert_error(cli("why", trace.path, "0", "--model", "Net"), "go with a name")


def test_an_old_trace_says_what_it_lacks():
    old = torchtap.load(OLD)
    assert_error(cli("why", OLD, "0.weight"), "holds no names", "record the program again")
    for ask, fact in (
        (lambda: old.calls(tensor="*"), "names"),
        (lambda: old.diff(old, tensor="*"), "names"),
        (old.events, "events"),
        (lambda: old.exceptions, "exceptions"),
    ):
        with pytest.raises(torchtap.TraceError, match=f"holds no {fact}"):
            ask()
    assert old.windows == ()


def test_the_filter_finds_the_calls_on_a_tensors_memory(training):
    trace = training[0]
    calls = list(trace)
    for pattern, fits in (
        ("enc.0.weight", lambda name: name == "enc.0.weight"),
        ("*.exp_avg", lambda name: name.endswith(".exp_avg")),
    ):
        storages, expected = set(), []
        for call in calls:
            tensors = call.inputs + call.outputs
            storages |= {tensor.storage for tensor in tensors if fits(tensor.name or "")}
            expected += [call] * any(tensor.storage in storages for tensor in tensors)
        assert list(trace.calls(tensor=pattern)) == expected != []
    assert only(trace, "addmm", tensor="enc.0.weight", step=1).module == "enc.0"


def test_parameters_in_one_buffer_keep_their_own_views():
    flat, model = torch.ones(8), nn.Sequential(nn.Linear(2, 2, False), nn.Linear(2, 2, False))
    for layer, part in zip(model, flat.split(4), strict=True):
        layer.weight = nn.Parameter(part.view(2, 2))
    with torchtap.record() as trace:
        model(torch.ones(1, 2))
        flat[2:6].sum()
        flat[5:].neg()
    for name, ops in (("0.weight", ["mm", "sum"]), ("1.weight", ["mm", "sum", "neg"])):
        calls = list(trace.calls(op=["mm", "sum", "neg"], tensor=name))
        assert ([call.op[6:] for call in calls], calls[0].module) == (ops, name[0])
    assert trace.why(only(trace, "neg").inputs[0].id).view_of == "1.weight"
    assert trace.why(only(trace, "sum").inputs[0].id).view_of is None


def test_nan_names_the_gradient_and_the_parameter():
    def zero_head(model):
        model.head.weight.data.zero_()

    line = here() + 1
    trace, model, _ = train(zero_head, loss=lambda y: y.sqrt().sum())
    first, state, then, *_ = str(trace.nan()).splitlines()
    assert " reached the gradient head.weight.grad (f32[1, 3]) at step 0" in first
    assert "then the optimizer state enc.0.weight.exp_avg (f32[3, 4])" in state
    assert "then the parameter enc.0.weight (f32[3, 4]) at step 0" in then
    assert model.enc[0].weight.isnan().any()
    assert trace.nan().origin.line == line


def test_nan_and_diff_know_a_weight_behind_its_transpose(training):
    def enlarge(model):
        model.head.weight.data.fill_(3e38)

    trace = train(enlarge)[0]
    nan, diff = trace.nan(), training[0].diff(trace)
    assert nan.origin.index == diff.first.index == only(trace, "mm", phase="forward", step=0).index
    weight = nan.origin.inputs[1]
    view = {
        "tensor": weight.id,
        "view_of": "head.weight",
        "model": weight.model or 0,
        "shard": False,
    }
    assert view in nan.json["views"]
    assert view in diff.json["views_in_a"]
    shown = f"${weight.id}: f32[3, 1] (view of head.weight)  min "
    assert shown in str(nan)
    assert f"A: {shown}" in str(diff)
    assert f"B: {shown}" in str(diff)
