"""The cost of `--memory`, and of `torchtap memory` on a long trace.

Recording is timed as in overhead.py, interleaved in one run, against the recorder without it and
against torch.profiler with `profile_memory` and stacks. The long run keeps every hundredth
loss for good, so that there is growth to find. Exits 1 if an answer is wrong or a target is missed.
"""

import argparse
import itertools
import json
import sys
import tempfile
import warnings
from pathlib import Path

from questions import MAX_GROWTH, MAX_MB, ask
from scale import TORCHTAP, Report, measure

PEERS = ("bare", "torchtap", "torchtap memory", "profiler memory")
CALLS_PER_STEP = 470

LONG_RUN = """
import sys, torch
from workloads import mlp

torch.set_num_threads(1)
model, batch = mlp()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
losses = []
for step in range(int(sys.argv[1])):
    losses.append(model(batch).square().mean())
    optimizer.zero_grad()
    losses[-1].backward()
    optimizer.step()
    if step % 100:
        losses.pop()
"""


def time_recording(report, rounds, scratch):
    import torch

    from overhead import measure as time_peers

    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    # The first step of a recording costs the recorder most, so longer ones are timed too.
    for workload, steps in itertools.product(("mlp", "llama"), (1, 10)):
        settings = argparse.Namespace(
            rounds=max(rounds // steps, 4), steps=steps, busy_thread=False
        )
        _, times = time_peers(workload, PEERS, settings, scratch)
        plain, ours, profiler = (times[peer] - times["bare"] for peer in PEERS[1:])
        title = f"{workload} x {steps}, {ours - plain:.2f} us a call, of"
        for peer, added, target in (("the recorder", plain, 50), ("the profiler", profiler, 10)):
            report.under(f"{title} {peer}'s {added:.2f}", 100 * (ours - plain) / added, target, "%")


def time_per_step(report, trace, steps):
    measure(*TORCHTAP, "run", "--memory", "--force", "-o", trace, "-c", LONG_RUN, str(steps))
    usage, answer = ask("memory", trace)
    if [line["cause"] for line in answer["growth"]] != ["graph"]:
        sys.exit(f"a wrong answer: {json.dumps(answer['growth'])}")
    calls = answer["growth"][0]["call"]["index"]
    size = sum(file.stat().st_size for file in trace.iterdir()) / calls
    title = f"`memory`, {calls:,} calls of {size:.0f} bytes, {usage.seconds:.1f} s"
    report.under(title, usage.peak_mb, MAX_MB, "MB")
    return usage.seconds / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument(
        "--calls", type=int, default=10_000_000, help="in the longer trace; 0 for none"
    )
    arguments = parser.parse_args()
    report = Report()
    with tempfile.TemporaryDirectory() as scratch:
        # Before torch is imported, since a child starts with its parent's peak memory.
        if arguments.calls:
            steps = max(5000, -(-arguments.calls // CALLS_PER_STEP))
            trace = Path(scratch, "memory.ttap")
            short, long = (time_per_step(report, trace, count) for count in (steps // 10, steps))
            report.under("time per call, long over short", long / short, MAX_GROWTH, "times")
        time_recording(report, arguments.rounds, Path(scratch))
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
