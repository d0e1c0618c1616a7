"""Recording only some steps."""

import pytest
import torch
from torch import nn

import torchtap
from commands import assert_error, cli, record_code, show_json


def train(steps, marks=False):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 2), nn.Dropout())
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        model(torch.ones(4, 3)).sum().backward()
        if marks:
            torchtap.step()
        optimizer.step()
        optimizer.zero_grad()


def describe(calls):
    return [
        (call.step, call.op, call.module, call.phase, call.node, call.line, call.setup, tensors)
        for call in calls
        for tensors in [[(one.name, one.summary) for one in call.inputs + call.outputs]]
    ]


@pytest.mark.usefixtures("own_torch_state")
@pytest.mark.parametrize(
    ("steps", "chosen"),
    [
        ("3:5", {3, 4}),
        (0, {0}),
        ([":1", "6:"], {0, 6, 7}),
        ("1:3/4", {1, 2, 5, 6}),
        ("2, 5/2", {2, 5, 7}),
        (range(1, 6, 2), {1, 3, 5}),
    ],
)
def test_a_window_holds_those_steps_of_the_whole_run(steps, chosen):
    traces = []
    for option in (None, steps):
        with torchtap.record(values=True, steps=option) as trace:
            train(8)
        traces.append(trace)
    whole, part = traces
    assert {call.step for call in part} == chosen
    assert describe(part) == describe(call for call in whole if call.step in chosen)


@pytest.mark.usefixtures("own_torch_state")
def test_marked_steps_open_and_close_windows():
    with torchtap.record(steps="2:4") as trace:
        train(6, marks=True)
    assert [call.step for call in trace.calls(op="addmm")] == [2, 3]


@pytest.mark.usefixtures("own_torch_state")
def test_a_recording_of_all_steps_does_not_widen_anothers_window():
    with torchtap.record() as whole, torchtap.record(steps=1) as part:
        train(3)
    assert describe(part) == describe(whole.calls(step=1))


@pytest.mark.parametrize(
    "text", ["", "a:b", "5:3", "-1:2", "1:9/4", "1:2/0", "3:/5", "1,,2", "1.5"]
)
def test_a_bad_window_is_refused_with_the_forms_to_use(text, folder):
    assert_error(cli("run", f"--steps={text}", "-c", "pass"), "3:5 for steps 3 and 4")
    assert list(folder.iterdir()) == []


def test_run_records_a_window_and_a_forked_worker_stops_with_it(folder):
    program = """
        import os, torchtap
        to_child, to_parent = os.pipe(), os.pipe()
        if os.fork() == 0:
            for step in range(3):
                os.read(to_child[0], 1)
                torch.zeros(step)
                os.write(to_parent[1], b".")
            os._exit(0)
        for step in range(3):
            torch.zeros(step)
            os.write(to_child[1], b".")
            os.read(to_parent[0], 1)
            torchtap.step()
        os.wait()
    """
    assert record_code(program, "--steps", "0", "--steps", "2:").returncode == 0
    calls = show_json("out.ttap")
    found = [(call["pid"] == calls[0]["pid"], call["step"], call["args"][0]) for call in calls]
    assert found == [(True, 0, [0]), (False, 0, [0]), (True, 2, [2])]


def test_a_window_that_is_never_reached_is_reported(folder):
    done = record_code("torch.ones(1)", "--steps", "3:5")
    assert "no operator call was made in steps 3:5" in done.stderr
