"""The peak that `memory` gives against torch.profiler's, and the saving that it predicts for
checkpointing against the one that is measured. The models have random weights.

Exits 1 if a peak is off by 1%, or a saving by 10%.
"""

import functools
import gc
import sys

import torch
from torch.utils.checkpoint import checkpoint

import torchtap


def profiled_peak(program):
    """The most that `program` has allocated at once, by torch.profiler."""
    gc.collect()
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        program()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    total = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        total += event.nbytes()
        peak = max(peak, total)
    return peak


def recorded(program, **options):
    gc.collect()
    with torchtap.record(memory=True, **options) as trace:
        program()
    return trace


# A case returns a model, its repeated blocks, and a batch.
def gpt2_case(batch=(4, 256), **sizes):
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(use_cache=False, **sizes))
    tokens = torch.randint(500, batch)
    return model, model.transformer.h, {"input_ids": tokens, "labels": tokens}


def resnet_case(batch=(8, 3, 224, 224), **sizes):
    from transformers import ResNetConfig, ResNetForImageClassification

    model = ResNetForImageClassification(ResNetConfig(**sizes))
    blocks = [block for stage in model.resnet.encoder.stages for block in stage.layers]
    labels = torch.randint(2, batch[:1])
    return model, blocks, {"pixel_values": torch.randn(batch), "labels": labels}


BLOCKS = {gpt2_case: "transformer.h.*", resnet_case: "resnet.encoder.stages.*.layers.*"}
# Most processors multiply bfloat16 slowly, so autocast gets narrower models.
NARROW = {
    gpt2_case: {"batch": (4, 128), "n_embd": 96, "vocab_size": 2000},
    resnet_case: {
        "batch": (8, 3, 128, 128),
        "hidden_sizes": [32, 64, 128, 256],
        "embedding_size": 8,
    },
}


def _checkpoint(forward, x, *arguments, **keywords):
    return checkpoint(lambda x: forward(x, *arguments, **keywords), x, use_reentrant=False)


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


def generate(**sizes):
    torch.set_num_threads(1)
    model, _, _ = gpt2_case(**sizes)
    prompt = torch.ones(8, 30, dtype=torch.long)
    model.eval().generate(
        prompt, max_new_tokens=12, min_new_tokens=12, pad_token_id=0, use_cache=True
    )


def compare_peak(title, program):
    """Returns the profiler's peak, our findings, and whether the two agree."""
    expected, (device,) = profiled_peak(program), recorded(program).memory().devices
    print(f"{title}: the profiler {expected:,}, torchtap {device.peak_bytes - expected:+,}")
    return expected, device, abs(device.peak_bytes / expected - 1) < 0.01


def main():
    met = [compare_peak("generation", generate)[2]]
    for case, blocks in BLOCKS.items():
        for autocast in (False, True):
            title = case.__name__ + ", autocast" * autocast
            sized = functools.partial(case, **NARROW[case]) if autocast else case
            program = functools.partial(train, sized, autocast)
            before, device, agrees = compare_peak(title, program)
            after, _, also = compare_peak(
                f"{title}, checkpointed", lambda run=program: run(slice(None))
            )
            predicted = device.checkpointing[blocks]
            error = predicted / (before - after) - 1
            print(f"  saving {before - after:,}, predicted {predicted:,} ({error:+.1%})")
            met += [agrees, also, abs(error) < 0.1]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
