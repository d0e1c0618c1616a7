"""`trace.tensor` and `replay --tensor` give what the program had, and `repro` any call."""

import json
import runpy
import sys
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import torchtap
from commands import only, write
from torchtap.cli import main

pytestmark = pytest.mark.usefixtures("own_torch_state", "folder")


def run_cli(capsys, *words):
    status = main(list(map(str, words)))
    return status, *capsys.readouterr()


def test_each_result_and_each_named_tensor_at_each_step():
    model = nn.Sequential(nn.Linear(6, 6), nn.Dropout(), nn.ReLU(inplace=True), nn.Linear(6, 1))
    optimizer = torch.optim.Adam(model.parameters())
    history = []
    with torchtap.record(replayable=True) as trace:
        for _ in range(3):
            optimizer.zero_grad()
            output = model(torch.randn(4, 6))
            output.sum().backward()
            before = model[0].weight.tolist()
            optimizer.step()
            history.append((before, output.tolist(), model[0].weight.grad.tolist()))
    for step, (weight, output, gradient) in enumerate(history):
        first, second = trace.calls(op="addmm", step=step)
        assert trace.tensor("0.weight", at=first.index).tolist() == weight
        assert trace.tensor(second.outputs[0].id).tolist() == output
        last = list(trace.calls(step=step))[-1]
        assert trace.tensor("0.weight.grad", at=last.index).tolist() == gradient
    assert torch.equal(
        trace.tensor("0.weight.exp_avg"), optimizer.state[model[0].weight]["exp_avg"]
    )
    # A weight is stored when it is first read, which is after the call that transposes it.
    transpose = next(trace.calls(op="t"))
    assert trace.tensor(transpose.outputs[0].id, at=transpose.index).T.tolist() == history[0][0]


def test_at_is_before_a_write_and_after_a_result():
    with torchtap.record(replayable=True) as trace:
        x = torch.zeros(2, 3)
        x.add_(1)
        x[0].mul_(5)
        x.t_()
    made, added, _, multiplied, transposed = trace
    number = made.outputs[0].id
    assert trace.tensor(number, at=made.index).tolist() == [[0] * 3] * 2
    assert trace.tensor(number, at=added.index).tolist() == [[0] * 3] * 2
    assert trace.tensor(number, at=multiplied.index).tolist() == [[1] * 3] * 2
    assert trace.tensor(number, at=transposed.index).tolist() == [[5] * 3, [1] * 3]
    assert trace.tensor(f"${number}").tolist() == [[5, 1]] * 3


@pytest.mark.parametrize(
    "dtype",
    [torch.bool, torch.int16, torch.half, torch.bfloat16, torch.float8_e4m3fn, torch.cdouble],
)
def test_dtypes_and_views(dtype):
    with torchtap.record(replayable=True) as trace:
        x = (torch.randn(3, 4, dtype=torch.cfloat if dtype.is_complex else None) * 9).to(dtype)
        views = [x.T, x[1, ::2].expand(2, 2), x[:0], x[0, 0], x.conj()]
        for view in views:
            view.clone()
    for view, call in zip(views, list(trace.calls("call", op="clone")), strict=True):
        (op,) = (each for each in trace if each.id == call.id)
        found = trace.tensor(op.inputs[0].id)
        assert (found.dtype, found.shape) == (dtype, view.shape)
        assert torch.equal(found.to(torch.cdouble), view.to(torch.cdouble))


def test_only_what_it_depends_on_is_computed(capsys):
    with torchtap.record("out.ttap", replayable=True) as trace:
        x = torch.ones(3)
        for _ in range(50):
            x = x + 1
        buffer = torch.zeros(2, 3)
        buffer[0].copy_(x)
        buffer[1].fill_(2)
        buffer[1].exp()
    wanted = only(trace, "exp").outputs[0].id
    status, out, _ = run_cli(capsys, "replay", "out.ttap", "--tensor", wanted, "--json")
    answer = json.loads(out)
    assert (status, answer["ran"], answer["matches"]) == (0, 2, True)


def test_the_command_prints_where_the_nans_are_and_writes_files(capsys):
    with torchtap.record("out.ttap", replayable=True) as trace:
        result = torch.tensor([[1, -1, 4], [0, 9, -2]], dtype=torch.bfloat16).log()
    command = ("replay", "out.ttap", "--tensor", f"${only(trace, 'log').outputs[0].id}")
    status, out, err = run_cli(capsys, *command, "-o", "x.npy")
    assert status == 0
    assert "It matches its recorded hash." in out
    assert str(result) in out
    assert out.splitlines()[-4:] == [
        "  nan      2, at [0, 1], [1, 2]",
        "  inf      1, at [1, 0]",
        "  min      0, at [0, 0]",
        "  max      2.203125, at [1, 1]",
    ]
    assert "NumPy has no torch.bfloat16" in err
    np.testing.assert_array_equal(np.load("x.npy"), result.float().numpy())
    assert run_cli(capsys, *command, "-o", "x.safetensors")[0] == 0
    (saved,) = safetensors.torch.load_file("x.safetensors").values()
    assert torch.equal(saved.view(torch.int16), result.view(torch.int16))

    for words, phrase in (
        ((*command, "-o", "x.npy"), "--force"),
        ((*command, "-o", "x.pt"), ".safetensors or .npy"),
        ((*command, "-o", "no/x.npy"), "cannot write"),
        ((*command, "--device", "cpu"), "give one"),
        ((*command, "--rank", "0"), "go with a name"),
        ((*command[:3], "99"), "no tensor $99"),
        ((*command[:3], "fc.weight"), "is not a tensor of this trace"),
        (("replay", "out.ttap", "--at", "1"), "--tensor"),
        (("replay", "out.ttap", "--rank", "3"), "no such rank"),
        (("replay", "out.ttap", "--import", "no_such_backend"), "cannot import"),
        (("replay", "out.ttap", "--device", "abacus"), "--import"),
    ):
        status, _, err = run_cli(capsys, *words)
        assert (status, phrase in err) == (2, True), err


def test_a_tensor_that_the_trace_does_not_hold_is_an_error():
    unread = torch.rand(3)
    with torchtap.record(replayable=True) as trace:
        torch.empty(4)[:2].fill_(1)
        unread.view(1, 3)
        torch.eye(2).to_sparse()
    for op, phrase in (
        ("empty", "written or read"),
        ("view", "written or read"),
        ("_to_sparse", "sparse"),
    ):
        with pytest.raises(torchtap.TraceError, match=phrase):
            trace.tensor(only(trace, op).outputs[0].id)


def rerun(capsys, call, *options):
    status, _, err = run_cli(
        capsys, "repro", "out.ttap", "--index", call.index, "-o", "r", "--force"
    )
    assert status == 0, err
    with mock.patch.object(sys, "argv", ["repro.py", *options]):
        names = runpy.run_path("r/repro.py")
    return names, capsys.readouterr().out


def test_repro_reruns_every_call_without_a_capture(capsys):
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.BatchNorm1d(4))
    with torchtap.record("out.ttap", replayable=True) as trace:
        model(torch.randn(3, 4)).sum().backward()
        torch.optim.SGD(model.parameters(), foreach=True).step()
    compared = 0
    for call in trace:
        _, out = rerun(capsys, call)
        assert "close to" not in out
        compared += "equal to the stored result" in out
    assert compared == trace.replay().json["ran"] > 10


def test_repro_of_a_failed_call_and_of_a_backend_that_differs(capsys):
    with torchtap.record("out.ttap", replayable=True) as trace:
        x = torch.rand(5).erf()
        with pytest.raises(IndexError):
            x.index_select(0, torch.tensor([7]))
    with pytest.raises(IndexError):
        rerun(capsys, only(trace, "index_select"))
    write(
        "wrong_erf.py",
        """
        import torch
        library = torch.library.Library("aten", "IMPL")
        library.impl("erf", torch.tanh, "CPU", allow_override=True)
    """,
    )
    try:
        with mock.patch.object(sys, "path", [*sys.path, "."]), pytest.raises(SystemExit, match="1"):
            rerun(capsys, only(trace, "erf"), "--import", "wrong_erf", "--device", "cpu")
    finally:
        sys.modules.pop("wrong_erf").library._destroy()
    assert "DIFFERS from the stored result" in capsys.readouterr().out
    assert "no call 99" in run_cli(capsys, "repro", "out.ttap", "--index", 99, "-o", "s")[2]
