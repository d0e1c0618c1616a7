"""`replay --device` as a backend's test suite, and the replay of a run that was on the device."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchtap
from commands import WITH_SUPPORT, assert_error, cli, here, only, python
from forks import DEVICE, forked, sim_only, start_device


def record_step(device="cpu", dtype=torch.float32):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv1d(4, 4, 3, padding=1),
        nn.BatchNorm1d(4),
        nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True),
        nn.Flatten(),
        nn.Linear(32, 5),
    ).to(device, dtype)
    with torchtap.record("out.ttap", replayable=True, force=True) as trace:
        batch = torch.randn(3, 4, 8).to(device, dtype)
        F.cross_entropy(model(batch), torch.tensor([0, 4, 2], device=device)).backward()
        torch.optim.AdamW(model.parameters()).step()
    return trace


@forked
def test_a_sound_device_has_no_finding():
    start_device()
    for dtype in (torch.float32, torch.bfloat16):
        report = record_step(dtype=dtype).replay(DEVICE)
        assert (report.wrong, report.raised) == ((), ()), str(report)
        assert report.json["tested"] > report.json["ran"] > 200
        assert {each["op"] for each in report.json["undecided"]} >= {"aten.bernoulli_.float"}


@sim_only
@pytest.mark.parametrize(
    "op", ["addmm", "native_layer_norm", "convolution_backward", "addcdiv_", "nll_loss_forward"]
)
@forked
def test_only_the_planted_kernel_is_named(op):
    start_device(SIM_WRONG=f"aten::{op}")
    for dtype in (torch.float32, torch.bfloat16):
        trace = record_step(dtype=dtype)
        report = trace.replay("sim")
        (wrong,) = report.wrong
        assert (wrong.op, wrong.count) == (f"aten.{op}.default", len(list(trace.calls(op=op))))
        elements = report.json["wrong"][0]["elements"]
        assert elements["actual"] == pytest.approx(elements["expected"] + 1, abs=0.05)
        assert (elements["wrong"], set(elements["position"]) - {0}, report.raised) == (1, set(), ())


@sim_only
@forked
def test_the_command_ranks_wrong_operators_and_goes_on_after_one_raises():
    with torchtap.record("out.ttap", replayable=True) as trace:
        x = torch.rand(2, 3).cumsum(1)
        x.cumsum(0).tanh()
    line = here() - 1
    switches = {**WITH_SUPPORT, "SIM_LACKS": "aten::cumsum", "SIM_WRONG": "aten::tanh"}
    done = cli("replay", "out.ttap", "--device", "sim", "--import", "sim", env=switches)
    assert done.returncode == 1, done.stderr
    for text in (
        "1 wrong, 1 raising",
        "aten.cumsum.default: 2 of 2 calls",
        "f32[2, 3]",
        f".py:{line}",
    ):
        assert text in done.stdout
    assert (
        cli("repro", "out.ttap", "--index", str(only(trace, "tanh").index), "-o", "r").returncode
        == 0
    )
    done = python("r/repro.py", "--device", "sim", "--import", "sim", env=switches)
    assert (done.returncode, "DIFFERS" in done.stdout) == (1, True), done.stderr


@sim_only
@forked
def test_kernels_that_round_or_break_ties_otherwise_are_right_and_a_small_error_is_not():
    start_device()

    def on_host(function):
        return lambda x, *rest, **named: torch.utils._pytree.tree_map(
            lambda result: result.to("sim"), function(x.cpu(), *rest, **named)
        )

    def last_of_ties(x, k, *_):
        values, indices = x.flip(-1).topk(k)
        return values, x.shape[-1] - 1 - indices

    def softmax_in_base_two(x, dim, _):
        scaled = x * math.log2(math.e)
        powers = (scaled - scaled.amax(dim, keepdim=True)).exp2()
        return powers / powers.sum(dim, keepdim=True)

    kernels = {
        "sum": lambda x, dtype=None: x.flatten().flip(0).cumsum(0)[-1],
        "_softmax": softmax_in_base_two,
        "topk": last_of_ties,
        "gelu": lambda x, approximate="none": F.gelu(x, approximate="tanh"),
        "sin": lambda x: x.sin() + 0.5,
        "sort.stable": lambda x, **_: (x.sort().values, torch.arange(len(x))),
    }
    library = torch.library.Library("aten", "IMPL")
    for name, kernel in kernels.items():
        library.impl(name, on_host(kernel), "PrivateUse1", allow_override=True)
    torch.manual_seed(0)
    with torchtap.record(replayable=True) as trace:
        x = torch.randn(64, 300)
        (x - x.mean()).sum(), (100 * x).softmax(-1), x.round().topk(5)
        F.gelu(x), x.sin(), x[0].sort(stable=True)
    report = trace.replay("sim")
    assert [each.op for each in report.wrong] == [
        "aten.sort.stable",
        "aten.sin.default",
        "aten.gelu.default",
    ], str(report)
    assert report.raised == ()


@forked
def test_a_run_on_the_device_replays_there_and_is_tested_on_the_cpu():
    start_device()
    trace = record_step(DEVICE)
    assert trace.replay().reproduced
    assert trace.tensor("4.weight").shape == (5, 32)
    report = trace.replay("cpu")
    assert (report.wrong, report.raised) == ((), ()), str(report)
    if DEVICE == "sim":
        assert_error(cli("replay", "out.ttap"), "'sim:0'", "--import")


@sim_only
@forked
def test_what_an_extension_writes_on_the_device_is_stored():
    sim = start_device()
    with torchtap.record(replayable=True) as trace:
        filled, changed = torch.empty(3, device="sim"), torch.zeros(3, device="sim")
        changed.data_ptr()
        for tensor in (filled, changed):
            sim.write(tensor, 0, [1, 2, 3])
        (filled + changed).to("cpu", non_blocking=True)
    assert trace.replay().reproduced
    assert trace.tensor(only(trace, "add").outputs[0].id).tolist() == [2, 4, 6]
