"""The test accelerator has the properties of a GPU that other tests rely on.

The device cannot be unregistered, so the checks run when this file is run as a program.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import sim_build

CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


def ones(size=4):
    return torch.ones(size, device="sim")


def exit_code_of_fork(action):
    if (child := os.fork()) == 0:
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@check
def work_is_late(sim):
    event = torch.Event("sim")
    with sim.held():
        x = ones() * 3
        event.record()
        assert not event.query()
        assert not torch.accelerator.current_stream().query()
        with pytest.raises(RuntimeError, match="would never end"):
            x.tolist()
    event.synchronize()
    assert event.query()
    assert x.tolist() == [3] * 4


@check
def a_wait_releases_the_gil(sim):
    with sim.held():
        reader = threading.Thread(target=ones().tolist)
        sim.reset_counts()
        reader.start()
        while sim.counts().waits == 0:
            reader.join(0.001)
        assert reader.is_alive()
    reader.join()


@check
def a_stream_waits_for_an_event(sim):
    side = torch.Stream("sim")
    with sim.held():
        x = ones(1 << 20).cumsum(0)
        side.wait_stream(torch.accelerator.current_stream())
        with side:
            last = x[-1].clone()
    with side:
        assert last.item() == 1 << 20


@check
def a_host_read_segfaults(sim):
    x = ones()
    sim.synchronize()
    assert exit_code_of_fork(lambda: ctypes.string_at(x.data_ptr(), 4)) == -signal.SIGSEGV


@check
def a_forked_child_can_free_but_not_launch(sim):
    tensors = [ones()]
    assert exit_code_of_fork(tensors.clear) == 0
    assert exit_code_of_fork(ones) == 1


@check
def a_freed_block_is_reused_at_once_with_its_contents(sim):
    with sim.held():
        address = (ones() * 7).data_ptr()
        reused = [torch.empty(4, device="sim") for _ in range(2)]
    assert [x.tolist() for x in reused if x.data_ptr() == address] == [[7] * 4]


@check
def record_stream_delays_reuse(sim):
    side = torch.Stream("sim")
    with sim.held():
        x = ones()
        address = x.data_ptr()
        with side:
            x + 1
        x.record_stream(side)
        del x
        other = ones()
        assert other.data_ptr() != address
    sim.synchronize()
    assert ones().data_ptr() == address


@check
def non_blocking_copies_land_late(sim):
    source, target = torch.ones(4).pin_memory(), torch.zeros(4, pin_memory=True)
    assert target.is_pinned()
    with sim.held():
        target.copy_(source.to("sim", non_blocking=True), non_blocking=True)
        source.fill_(5)
        address = source.data_ptr()
        del source
        assert torch.zeros(4, pin_memory=True).data_ptr() != address
        assert target.tolist() == [0] * 4
    sim.synchronize()
    assert target.tolist() == [5] * 4


@check
def backward_is_on_another_thread(sim):
    threads = []
    x = ones().requires_grad_()
    x.register_hook(lambda _: threads.append(threading.get_ident()))
    x.sum().backward()
    assert threads[0] != threading.get_ident()


@check
def training_gives_the_bits_of_the_cpu(sim):
    def train(device):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Dropout()).to(device)
        x = torch.randn(3, 2, 8, device=device)
        checkpoint(model, x, use_reentrant=False).square().sum().backward()
        return [p.grad.tolist() for p in model.parameters()]

    assert train("sim") == train("cpu")


@check
def counts_tell_launches_copies_and_waits(sim):
    x = ones()
    sim.reset_counts()
    torch._foreach_add_(x.view(2, 2).unbind(), 1)
    (x + x).cpu()
    torch.Event("sim").record()
    torch.accelerator.synchronize()
    assert sim.counts() == sim.Counts(
        launches=2,
        copies=1,
        blocking_copies=1,
        event_records=1,
        waits=1,
        device_synchronizes=1,
        operators={"aten::_foreach_add_.Scalar": 1, "aten::add.Tensor": 1},
    )


@check
def write_leaves_the_version_alone(sim):
    x = ones()
    version = x._version
    sim.write(x[1:], 1, [8, 9])
    assert (x.tolist(), x._version) == ([1, 1, 8, 9], version)


@check
def only_scalars_and_indices_may_be_on_the_cpu(sim):
    assert (ones() * torch.tensor(2))[torch.tensor([0])].item() == 2
    with pytest.raises(RuntimeError, match="same device"):
        ones() + torch.ones(4)


@check
def switches_take_away_and_spoil_operators(sim):
    with pytest.raises(NotImplementedError, match="arange"):
        torch.arange(3, device="sim")
    with pytest.raises(NotImplementedError, match="float64"):
        ones().double()
    assert ones(2).neg().tolist() == [0, -1]


# Last, because the device is of no use afterwards.
@check
def a_failed_kernel_makes_all_later_calls_raise(sim):
    event, index = torch.Event("sim"), torch.tensor([9], device="sim")
    with sim.held():
        ones().index_select(0, index)
        event.record()
    for call in (event.synchronize, event.query, ones, index.cpu):
        with pytest.raises(RuntimeError, match="device-side assert triggered in aten::index_sel"):
            call()


# One test, so that several pytest-xdist workers do not each run the program.
def test_the_device_behaves_as_a_gpu_does():
    sim_build.library()
    variables = {
        "PYTHONPATH": str(Path(sim_build.__file__).parent),
        "SIM_LACKS": "aten::arange.start_out,float64",
        "SIM_WRONG": "aten::neg",
    }
    command = [sys.executable, __file__]
    failures = json.loads(subprocess.check_output(command, env=os.environ | variables, timeout=120))
    assert not failures, "\n".join(failures)


def run_checks():
    import sim

    for function in CHECKS:
        try:
            function(sim)
        except (Exception, pytest.fail.Exception):
            yield traceback.format_exc()


if __name__ == "__main__":
    print(json.dumps(list(run_checks())))
