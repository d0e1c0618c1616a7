"""Time and memory of `nan` and `diff` on a long trace, and on one a tenth as long.

Both runs train the MLP with a deliberate mask, and log at each step; run B logs more. At the last
step but one B's learning rate differs, and the last makes a NaN, so that each command has to read
it all. Exits 1 if an answer is wrong or a target is missed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from scale import TORCHTAP, Report, measure

MAX_MB = 1000
MAX_GROWTH = 1.5  # Of the time per call, over ten times the calls.
CALLS_PER_STEP = 480

PROGRAM = """
import sys, torch
from workloads import mlp

steps, changed = int(sys.argv[1]), sys.argv[2] == "b"
torch.set_num_threads(1)
model, batch = mlp()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
for step in range(steps):
    output = model(batch).masked_fill(batch > 2, float("-inf")).softmax(1)
    if changed:
        output.std().item()
    loss = (output.square().mean() - float(step == steps - 1)).sqrt()
    optimizer.zero_grad()
    loss.backward()
    if changed and step == steps - 2:
        optimizer.param_groups[0]["lr"] *= 2
    optimizer.step()
    loss.item()
"""


def ask(*arguments):
    usage = measure(*TORCHTAP, *arguments, "--json", status=1)
    return usage, json.loads(usage.output)


def time_per_call(report, scratch, steps):
    a, b = (Path(scratch, f"{run}.ttap") for run in "ab")
    for trace in (a, b):
        measure(
            *TORCHTAP,
            "run",
            "--values",
            "--force",
            "-o",
            trace,
            "-c",
            PROGRAM,
            str(steps),
            trace.stem,
        )
    calls = json.loads(measure(*TORCHTAP, "stats", "--json", a).output)["calls"]
    size = sum(file.stat().st_size for file in a.iterdir())
    print(f"| trace with values, {calls:,} calls | {size / calls:.0f} bytes a call | | |")

    (nan, found), (diff, divergence) = ask("nan", a), ask("diff", a, b)
    blamed = (
        found["origin"]["op"],
        found["origin"]["step"],
        divergence["kind"],
        divergence["first"]["step"],
    )
    if blamed != ("aten::sqrt", steps - 1, "arguments", steps - 2):
        sys.exit(f"a wrong answer: {blamed}")
    for name, usage in (("nan", nan), ("diff", diff)):
        report.under(
            f"`{name}`, {calls:,} calls, {usage.seconds:.1f} s", usage.peak_mb, MAX_MB, "MB"
        )
    return nan.seconds / calls, diff.seconds / calls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000_000, help="in the longer trace")
    steps = max(30, -(-parser.parse_args().calls // CALLS_PER_STEP))
    report = Report()
    with tempfile.TemporaryDirectory() as scratch:
        short, long = (time_per_call(report, scratch, count) for count in (steps // 10, steps))
    for name, before, after in zip(("nan", "diff"), short, long, strict=True):
        report.under(
            f"`{name}`, time per call, long over short", after / before, MAX_GROWTH, "times"
        )
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
