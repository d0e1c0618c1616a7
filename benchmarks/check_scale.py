"""Time and memory of `check` on a long trace, on one a tenth as long, and on a job of many ranks.

The long run trains with dropout and checkpointing, and ends in an error, so that every rule has
work at each step. The job is recorded one rank after the other on torch's fake backend, which like
NCCL tells no completions. Exits 1 if an answer is wrong or a target is missed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from questions import MAX_GROWTH, MAX_MB, ask
from scale import TORCHTAP, Report, measure

MAX_HANG_SECONDS = 10
CALLS_PER_STEP = 520
JOB_STEPS = 50

LONG_RUN = """
import sys, torch
from torch.utils.checkpoint import checkpoint
from workloads import mlp

torch.set_num_threads(1)
model, batch = mlp()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
for step in range(int(sys.argv[1])):
    output = checkpoint(model, torch.nn.functional.dropout(batch), use_reentrant=False)
    optimizer.zero_grad()
    output.square().mean().backward()
    optimizer.step()
sys.excepthook = lambda *_: None
model(batch[:, 1:])
"""

JOB = """
import os, sys, torch, torch._dynamo, torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

count, steps = map(int, sys.argv[1:])
torch.set_num_threads(1)
for rank in range(count):
    if os.fork() != 0:
        os.wait()
        continue
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=count)
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters())
    for step in range(steps):
        loss = model(torch.ones(4)).sum()
        optimizer.zero_grad()
        loss.backward()
        if rank == count // 3 and step == steps - 1:
            dist.all_reduce(loss.detach())
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
        optimizer.step()
    os._exit(0)
"""


def time_per_call(report, trace, steps):
    measure(
        *TORCHTAP, "run", "--values", "--force", "-o", trace, "-c", LONG_RUN, str(steps), status=1
    )
    usage, answer = ask("check", trace)
    skipped = [rule for rule in answer["skipped"] if rule["flag"] != "--memory"]
    if [finding["rule"] for finding in answer["findings"]] != ["raised"] or skipped:
        sys.exit(f"a wrong answer: {json.dumps(answer)}")
    title = f"`check`, {answer['calls']:,} calls, {usage.seconds:.1f} s"
    report.under(title, usage.peak_mb, MAX_MB, "MB")
    return usage.seconds / answer["calls"]


def time_hang(report, trace, ranks):
    measure(*TORCHTAP, "run", "--force", "-o", trace, "-c", JOB, str(ranks), str(JOB_STEPS))
    usage, answer = ask("check", trace)
    found = [(finding["rule"], finding["ranks"]) for finding in answer["findings"]]
    if found != [("collective-mismatch", [ranks // 3])]:
        sys.exit(f"a wrong answer: {found}")
    title = f"hang of {ranks:,} ranks, {answer['calls']:,} calls, {usage.peak_mb:.0f} MB"
    report.under(title, usage.seconds, MAX_HANG_SECONDS, "s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000_000, help="in the longer trace")
    parser.add_argument("--ranks", type=int, default=1024, help="of the job; at least 3")
    arguments = parser.parse_args()
    steps = max(30, -(-arguments.calls // CALLS_PER_STEP))
    report = Report()
    with tempfile.TemporaryDirectory() as scratch:
        trace = Path(scratch, "check.ttap")
        short, long = (time_per_call(report, trace, count) for count in (steps // 10, steps))
        report.under("time per call, long over short", long / short, MAX_GROWTH, "times")
        time_hang(report, trace, arguments.ranks)
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
