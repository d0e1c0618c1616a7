"""`memory` on a device, against its allocator's own statistics."""

import pytest
import torch
from torch import nn

import torchtap
from checking import rules_of
from commands import only
from forks import DEVICE, forked, sim_only, start_device
from memory_accuracy import recorded
from memory_truth import storage_bytes

accelerator = torch.accelerator


def block(size):
    return torch.empty(size, dtype=torch.uint8, device=DEVICE)


def trainer():
    blocks = (nn.Sequential(nn.Linear(128, 128), nn.GELU(), nn.Linear(128, 128)) for _ in range(4))
    model, kept = nn.Sequential(*blocks).to(DEVICE), []
    optimizer = torch.optim.Adam(model.parameters())

    def train(steps, leaks=False):
        for _ in range(steps):
            optimizer.zero_grad()
            loss = model(torch.ones(1024, 128, device=DEVICE)).square().mean()
            kept.extend([loss] * leaks)
            loss.backward()
            optimizer.step()

    return model, train


@forked
def test_the_peak_is_the_allocators_and_older_state_has_its_kind():
    start_device()
    model, train = trainer()
    train(1)
    accelerator.reset_peak_memory_stats()
    report = recorded(lambda: train(5)).memory()
    device = report.devices[0]
    assert (device.device, device.json["counted_by"]) == (f"{DEVICE}:0", "statistics")
    assert report.peak_bytes == accelerator.max_memory_allocated() == sum(device.by_kind.values())
    weights = storage_bytes(model.parameters())
    assert (device.by_kind["parameter"], device.by_kind["optimizer_state"]) == (
        weights,
        2 * weights,
    )
    assert device.by_kind["activation"] >= 11 * 1024 * 128 * 4
    assert device.checkpointing["*"] > 0
    assert report.growth == ()
    (line,) = recorded(lambda: train(5, leaks=True)).memory().growth
    assert (line.cause, line.device) == ("graph", f"{DEVICE}:0")


@forked
def test_a_kernels_temporary_counts_and_the_programs_peak_is_not_reset():
    start_device()
    torch.library.define("test::with_workspace", "(Tensor x) -> Tensor")
    torch.library.impl("test::with_workspace", "default", lambda x: x + block(2**20)[0])

    @torch.inference_mode()  # torch 2.9 has no autograd fallback for such a device.
    def program():
        x = block(2**12)
        return torch.ops.test.with_workspace(x), idle

    idle = block(2**16)
    alive = recorded(program).memory().json["devices"][0]["alive"]
    assert alive["bytes"] == accelerator.max_memory_allocated() == 2**20 + 2**16 + 2 * 2**12
    assert (alive["call"]["op"], alive["unseen_bytes"]) == ("test::with_workspace", 2**16)
    assert {group["kind"]: group["bytes"] for group in alive["by_kind"]}["temporary"] >= 2**20
    assert recorded(lambda: block(512)).memory().peak_bytes == 2**16 + 512
    assert accelerator.max_memory_allocated() == alive["bytes"]


@forked
def test_memory_that_the_allocator_has_counted_is_not_counted_again_at_its_first_use():
    start_device()

    def program():
        tensor = block(0)
        block(512).neg_()
        storage = torch.UntypedStorage(2**20, device=DEVICE)
        kept = block(512)
        kept.abs_(), tensor.set_(storage).neg_()

    assert recorded(program).memory().peak_bytes == accelerator.max_memory_allocated() > 2**20


@pytest.mark.parametrize("lacks", ["", pytest.param("statistics", marks=sim_only)])
@forked
def test_frees_and_resizes_are_seen_without_a_wait_or_a_launch(lacks):
    device = start_device(SIM_LACKS=lacks)

    def program():
        first, second = block(2**14), block(2**15)
        small = block(512).neg_()
        del first
        small.abs_()
        second.untyped_storage().resize_(0)
        small.sign_()
        second.untyped_storage().resize_(2**16)
        small.zero_()

    trace = recorded(program)
    moments = [
        trace.memory(at=only(trace, op).index, device=DEVICE)
        for op in ("neg_", "abs_", "sign_", "zero_")
    ]
    assert [each.devices[0].bytes - 512 for each in moments] == [2**14 + 2**15, 2**15, 0, 2**16]
    assert not any(each.json["devices"][0]["alive"]["unseen_bytes"] for each in moments)
    assert ("has no statistics" in str(trace.memory())) == bool(lacks)
    if DEVICE == "sim":
        watched = device.counts()
        device.reset_counts()
        program()
        assert device.counts() == watched


@forked
def test_running_out_names_the_request_and_what_was_alive():
    start_device()
    model, train = trainer()
    train(2)
    with pytest.raises(torch.OutOfMemoryError), torchtap.record(memory=True) as trace:
        model(torch.ones(8, 128, device=DEVICE)).repeat(2**28, 1)
    failure = trace.memory().json["devices"][0]["failure"]
    assert (failure["request_bytes"], failure["count"], failure["fatal"]) == (2**40, 1, True)
    assert failure["alive"]["call"]["op"] == "aten::repeat"
    assert rules_of(report := trace.check()) == ["out-of-memory"]
    assert "of parameters" in report.findings[0].message
