"""`memory` on GPT-2 and a ResNet, against the profiler, sums over the model, and hooks."""

import functools

import pytest
import torch

from memory_accuracy import BLOCKS, generate, gpt2_case, profiled_peak, recorded, resnet_case, train
from memory_truth import counting_saved, storage_bytes

pytestmark = pytest.mark.usefixtures("own_torch_state")


SIZES = {
    gpt2_case: {"batch": (4, 64), "n_layer": 4, "n_embd": 64, "n_head": 4, "vocab_size": 500},
    resnet_case: {
        "batch": (8, 3, 64, 64),
        "depths": [3, 3],
        "hidden_sizes": [64, 128],
        "embedding_size": 8,
    },
}
cases = pytest.mark.parametrize("case", BLOCKS)
with_autocast = pytest.mark.parametrize("autocast", [False, True], ids=["float32", "autocast"])


def small(case):
    return functools.partial(case, **SIZES[case])


@cases
@with_autocast
def test_peaks_are_the_profilers_and_checkpointing_saves_what_was_predicted(case, autocast):
    train(small(case), autocast, slice(None), steps=1)  # What is made once is made now.
    peaks = []
    for checkpointed in (slice(0), slice(None), slice(1, 2)):
        program = functools.partial(train, small(case), autocast, checkpointed)
        peaks.append(profiled_peak(program))
        report = recorded(program).memory()
        assert report.peak_bytes == pytest.approx(peaks[-1], rel=0.01)
        if checkpointed == slice(0):
            savings = report.devices[0].json["checkpointing"]
        elif checkpointed == slice(None):
            assert BLOCKS[case] not in report.devices[0].checkpointing
    (saving,) = (saving for saving in savings if saving["modules"] == BLOCKS[case])
    assert saving["saving_bytes"] == pytest.approx(peaks[0] - peaks[1], rel=0.1)
    assert saving["each"][1]["saving_bytes"] == pytest.approx(peaks[0] - peaks[2], rel=0.1)


def test_generation_has_the_profilers_peak_and_its_cache_is_no_leak():
    program = functools.partial(generate, **SIZES[gpt2_case])
    report = recorded(program).memory()
    assert report.peak_bytes == pytest.approx(profiled_peak(program), rel=0.01)
    assert report.growth == ()
    cached = [line for line in report.json["harmless_growth"] if "cache_utils" in line["file"]]
    # Keys and values of 4 layers, for 8 sequences of 64 floats.
    assert sum(line["bytes_per_step"] for line in cached) == 2 * 4 * 8 * 64 * 4


@cases
@with_autocast
@pytest.mark.parametrize("older", [False, True], ids=["made in the recording", "older"])
def test_kinds_equal_the_sums_over_the_model_the_optimizer_and_the_hooks(case, autocast, older):
    def build():
        model, _, batch = small(case)()
        made.extend([model.train(), torch.optim.AdamW(model.parameters()), batch])
        step()

    def step():
        model, optimizer, batch = made
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=autocast):
            loss = model(**batch).loss
        loss.backward()
        optimizer.step()

    made = []
    if older:
        build()
    trace = recorded(lambda: (older or build(), step()))
    model, optimizer, batch = made
    last = list(trace.calls(phase="optimizer"))[-1]
    (device,) = trace.memory(at=last.index).devices
    state = [tensor for entry in optimizer.state.values() for tensor in entry.values()]
    assert device.by_kind["parameter"] == storage_bytes(model.parameters())
    assert device.by_kind["buffer"] == storage_bytes(model.buffers())
    assert device.by_kind["gradient"] == storage_bytes(p.grad for p in model.parameters())
    assert device.by_kind["optimizer_state"] == storage_bytes(state)
    assert device.by_kind["activation"] == 0
    held = [*model.parameters(), *model.buffers()]
    assert device.json["alive"]["existing_bytes"] == older * storage_bytes(
        [*held, *state, *batch.values()]
    )

    with counting_saved() as saved, torch.autocast("cpu", enabled=autocast):
        loss = model(**batch).loss
    for tensor in held:
        saved.pop(tensor.untyped_storage().data_ptr(), None)
    seed = list(trace.calls(op="ones_like", phase="backward"))[-1]
    (device,) = trace.memory(at=seed.index).devices
    assert loss.requires_grad
    assert device.json["alive"]["saved_bytes"] == sum(saved.values())
    assert device.by_kind["input"] == storage_bytes(batch.values())
    for tensor in batch.values():
        saved.pop(tensor.untyped_storage().data_ptr(), None)
    assert device.by_kind["activation"] == sum(saved.values())
