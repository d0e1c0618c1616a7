"""Large scans share threads, and leave none behind that the program did not start itself.

GNU OpenMP's threads do not survive a fork, so a child of a process that has them hangs in its first
parallel operator. Each test is forked from a process that has none yet.
"""

import math
import os
import signal
import time
import warnings

import numpy
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import torchtap
from commands import only
from forks import forked

SIZE = 1 << 19
PARALLEL = {
    "add": lambda x: x + 1,
    "add_": lambda x: x.add_(0),
    "mul": lambda x: x * x,
    "mul_": lambda x: x.mul_(1),
}


def large():
    """Made without a parallel operator."""
    return torch.from_numpy(numpy.arange(SIZE, dtype=numpy.float32) % 1000)


def threads():
    return set(os.listdir("/proc/self/task"))


def assert_none_but(earlier):
    # The kernel lists a thread for a moment after it has been joined.
    for _ in range(500):
        if threads() <= earlier:
            return
        time.sleep(0.01)
    assert threads() <= earlier


def load_recorder():
    torch.set_num_threads(2)
    with torchtap.record(values=True):
        torch.ones(1)


@pytest.mark.parametrize("name", PARALLEL)
@forked
def test_the_operators_that_vouch_for_the_pool_do_start_it(name):
    torch.set_num_threads(2)
    x = large()[: 1 << 16]
    before = threads()
    PARALLEL[name](x)
    assert len(threads() - before) == 1


@forked
def test_a_program_without_parallel_operators_gets_no_pool():
    class Answer(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return args[0]

    load_recorder()
    x = large()
    with torchtap.record(values=True) as trace:
        before = threads()
        x[:100] + 1
        x * torch.empty(0, 1)
        with pytest.raises(RuntimeError):
            x.mul_(torch.ones(3))
        with Answer():
            x * 2
        with torchtap.intercept(lambda op, args, kwargs: args[0], ops=["aten::add"]):
            x + 1
        with torch.library._scoped_library("aten", "IMPL") as library, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            library.impl("mul.Tensor", lambda left, right: left.detach(), "CPU")
            x * x
        x.uniform_(2, 3)
        assert_none_but(before)
    written = only(trace, "uniform_").inputs[0].written
    assert (written.min, written.max) == (x.numpy().min(), x.numpy().max())


@forked
def test_a_forked_child_does_not_wait_for_its_parents_pool():
    load_recorder()
    x = large()
    with torchtap.record(values=True):
        x * 2
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(60)
            with torchtap.record(values=True) as trace:
                x.uniform_(2, 3)
            status = int(only(trace, "uniform_").inputs[0].written.max != x.numpy().max())
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


@forked
def test_the_threads_do_not_change_a_summary():
    load_recorder()
    x = large().view(512, -1)
    x[300, 3] = math.nan
    with torchtap.record(values=True) as trace:
        for count in (2, 1):  # torch's pool, then any idle cores.
            torch.set_num_threads(count)
            x.t() * 0.1
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        x.t() * 0.1
    pooled, borrowed, alone = (call.outputs[0].summary for call in trace.calls(op="mul"))
    assert pooled == borrowed == alone
    truth = (x * 0.1).numpy().astype(numpy.float64)
    assert (alone.nan, alone.max) == (1, numpy.nanmax(truth))
    assert alone.mean == pytest.approx(numpy.nanmean(truth), rel=1e-12)
