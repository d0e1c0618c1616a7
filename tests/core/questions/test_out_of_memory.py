"""Allocations that really fail, and processes that are really killed."""

import contextlib
import json

import pytest
import torch

import torchtap
from checking import rules_of
from commands import cli, write
from memory_accuracy import recorded
from warm import warm_run

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("ignore::torchtap.TraceWarning"),
]

TRAINING = """
import os, resource, signal, torch

torch.library.define("test::fill", "(Tensor x) -> Tensor")
die = lambda x: (torch.empty(50_000_000, dtype=torch.uint8), os.kill(os.getpid(), signal.SIGKILL))
torch.library.impl("test::fill", "cpu", die)

torch.set_num_threads(1)
model, kept = torch.nn.Linear(100, 100), []
optimizer = torch.optim.SGD(model.parameters())
for step in range(400):
    optimizer.zero_grad()
    output = model(torch.ones(10_000, 100))
    {each_step}
    output.sum().backward()
    optimizer.step()
"""


def killed(each_step):
    done = warm_run(
        "--memory", "-o", "out.ttap", write("train.py", TRAINING.format(each_step=each_step))
    )
    assert done.returncode == -9, done.stderr
    return torchtap.load("out.ttap")


def test_a_leak_that_reaches_the_limit_is_listed_before_the_failure_that_it_causes():
    each_step = """kept.append(output.detach())
    if step == 1:
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 100_000_000, -1))"""
    done = cli(
        "run", "--memory", "-o", "out.ttap", write("train.py", TRAINING.format(each_step=each_step))
    )
    assert "allocate" in done.stderr
    assert "torchtap: warning" not in done.stderr
    report = torchtap.load("out.ttap").check()
    assert rules_of(report) == ["memory-growth", "out-of-memory"]
    assert report.findings[1].call.error is not None
    assert "A request for 4.00 MB on cpu failed with" in report.findings[1].message
    answer = cli("memory", "out.ttap", "--json")
    failure = json.loads(answer.stdout)["devices"][0]["failure"]
    assert (answer.returncode, failure["fatal"], failure["request_bytes"]) == (1, True, 4_000_000)
    # The address space's layout decides which request fails. By then the line has made the outputs
    # of all earlier steps, and perhaps this step's input and output.
    failed = report.findings[1].call
    made = 2 if failed.phase == "backward" else {"aten::ones": 0, "aten::addmm": 1}[failed.op]
    kept = failure["alive"]["by_line"][0]
    assert (kept["line"], kept["bytes"] // 4_000_000) == (13, failure["alive"]["step"] + made)


def test_a_failure_that_the_program_catches_is_told_as_such():
    def program():
        held = torch.ones(1000)
        for size in (2**61, 2**60):
            with contextlib.suppress(RuntimeError):
                torch.empty(size, dtype=torch.uint8)
        return held, torch.ones(5000)

    trace = recorded(program)
    failure = trace.memory().json["devices"][0]["failure"]
    assert (failure["fatal"], failure["count"], failure["request_bytes"]) == (False, 2, 2**60)
    assert (failure["alive"]["bytes"], trace.memory().peak_bytes) == (4000, 24_000)
    (finding,) = trace.check().findings
    assert finding.message.endswith("The program caught the error.")


def test_a_large_parameter_that_was_alive_is_named():
    def program():
        model = torch.nn.Linear(100, 100)
        model(torch.ones(100))
        with contextlib.suppress(RuntimeError):
            torch.empty(2**60, dtype=torch.uint8)

    (finding,) = recorded(program).check().json["findings"]
    assert finding["notes"][0] == "40.0 kB of what was alive, weight, come from here"


def test_a_process_that_is_killed_inside_a_kernel_has_that_kernels_request():
    trace = killed("step == 5 and torch.ops.test.fill(output.detach())")
    failure = trace.memory().json["devices"][0]["failure"]
    assert (failure["cause"], failure["request_bytes"]) == ("killed", 50_000_000)
    assert failure["alive"]["call"]["op"] == "test::fill"
    assert failure["alive"]["bytes"] == 50_000_000 + 2 * 4_000_000 + 40_400
    (finding,) = trace.check().findings
    assert (finding.rule, finding.certain, finding.call.op) == (
        "out-of-memory",
        False,
        "test::fill",
    )


def test_a_leak_that_ends_in_a_kill_is_named():
    trace = killed("kept.append(output.detach()); step == 9 and os.kill(os.getpid(), 9)")
    assert rules_of(trace.check()) == ["memory-growth", "out-of-memory"]
    assert [(line.line, line.bytes_per_step) for line in trace.memory().growth] == [(13, 4_000_000)]


def test_a_steady_run_that_is_killed_is_not_said_to_be_out_of_memory():
    trace = killed("step == 9 and os.kill(os.getpid(), 9)")
    assert not trace.memory().found
    report = trace.check(only="out-of-memory")
    assert (report.findings, "not climbing" in report.skipped[0].reason) == ((), True)


def test_a_process_that_is_still_running_is_not_said_to_be_killed():
    with torchtap.record(memory=True) as trace:
        held = torch.ones(1_000_000)
        report = trace.memory()
    assert (report.peak_bytes, report.found) == (held.nbytes, False)
