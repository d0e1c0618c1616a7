"""The launches and waits that `--values` adds to a training step, counted on the test device."""

import sys
from pathlib import Path

import torch

import torchtap
from accelerator import training_step

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import sim

step = training_step("sim", (2, 512, 512), (1, 256))
with torchtap.record(values=True):
    step()
with torchtap.record(values=True) as trace:
    sim.reset_counts()
    step()
    counts = sim.counts()
added = counts.operators["torchtap::launch_summaries"]
tensors = [one for call in trace for one in (*call.inputs, *call.outputs) if one.device != "cpu"]
summaries = sum(bool(one.summary) + bool(one.written) for one in tensors)
print(f"torch {torch.__version__}")
print(f"the program's launches: {counts.launches - added:,}")
print(f"summaries: {summaries:,}, in {added:,} launches")
print(f"waits: {counts.waits}, device-wide: {counts.device_synchronizes}, copies: {counts.copies}")
