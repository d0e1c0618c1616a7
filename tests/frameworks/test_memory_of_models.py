"""`memory` on GPT-2 and a ResNet, against the profiler, sums over the model, and hooks."""

import functools

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from memory_truth import counting_saved, profiled_peak, recorded, storage_bytes

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("own_torch_state")


def gpt2(**options):
    config = transformers.GPT2Config(n_layer=4, n_embd=64, n_head=4, vocab_size=500, **options)
    return transformers.GPT2LMHeadModel(config)


def gpt2_case():
    model, tokens = gpt2(use_cache=False), torch.randint(500, (4, 64))
    return model, model.transformer.h, {"input_ids": tokens, "labels": tokens}


def resnet_case():
    config = transformers.ResNetConfig(depths=[3, 3], hidden_sizes=[64, 128], embedding_size=8)
    model = transformers.ResNetForImageClassification(config)
    blocks = [block for stage in model.resnet.encoder.stages for block in stage.layers]
    return (
        model,
        blocks,
        {"pixel_values": torch.randn(8, 3, 64, 64), "labels": torch.randint(2, (8,))},
    )


BLOCKS = {gpt2_case: "transformer.h.*", resnet_case: "resnet.encoder.stages.*.layers.*"}
cases = pytest.mark.parametrize("case", BLOCKS)
with_autocast = pytest.mark.parametrize("autocast", [False, True], ids=["float32", "autocast"])


def train(case, autocast, checkpointed=slice(0), steps=2):
    torch.set_num_threads(1)  # The profiler does not see what a kernel's other threads allocate.
    model, blocks, batch = case()
    for block in blocks[checkpointed]:
        block.forward = functools.partial(_checkpoint, block.forward)
    optimizer = torch.optim.AdamW(model.train().parameters())
    for _ in range(steps):
        with torch.autocast("cpu", enabled=autocast):
            loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def _checkpoint(forward, x, *arguments, **keywords):
    return checkpoint(lambda x: forward(x, *arguments, **keywords), x, use_reentrant=False)


@cases
@with_autocast
def test_peaks_are_the_profilers_and_checkpointing_saves_what_was_predicted(case, autocast):
    train(case, autocast, slice(None), steps=1)  # What is made once is made now.
    peaks = []
    for checkpointed in (slice(0), slice(None), slice(1, 2)):
        program = functools.partial(train, case, autocast, checkpointed)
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
    def generate():
        torch.set_num_threads(1)
        gpt2().eval().generate(
            torch.ones(8, 30, dtype=torch.long),
            max_new_tokens=12,
            min_new_tokens=12,
            pad_token_id=0,
        )

    report = recorded(generate).memory()
    assert report.peak_bytes == pytest.approx(profiled_peak(generate), rel=0.01)
    assert report.growth == ()
    cached = [line for line in report.json["harmless_growth"] if "cache_utils" in line["file"]]
    # Keys and values of 4 layers, for 8 sequences of 64 floats.
    assert sum(line["bytes_per_step"] for line in cached) == 2 * 4 * 8 * 64 * 4


@cases
@with_autocast
@pytest.mark.parametrize("older", [False, True], ids=["made in the recording", "older"])
def test_kinds_equal_the_sums_over_the_model_the_optimizer_and_the_hooks(case, autocast, older):
    def build():
        model, _, batch = case()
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
