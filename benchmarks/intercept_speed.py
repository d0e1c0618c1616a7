"""Time added per level-`op` call by interception and by a do-nothing mode, interleaved.

A sample enters the context, then takes the CPU time of the steps and of leaving it. A round has one
sample of each, in random order. The machine's speed drifts by more than the smallest of these
costs, so each is the median of its differences from the bare sample of the same round. Exits 1 if a
target is missed.
"""

import argparse
import contextlib
import gc
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch

import native_mode
import torchtap
from peers import PEERS
from workloads import WORKLOADS

TARGET_WORKLOADS = ("mlp", "llama")
# The largest time that each may add, as a share of what the do-nothing mode adds.
TARGETS = {"C++ pass-through": 1 / 5, "unused operator": 1 / 20, "Python handler": 1}


def pass_on(op, args, kwargs):
    return op(*args, **kwargs)


def contexts(library):
    every, unused = torchtap.intercept(pass_on), torchtap.intercept(pass_on, ops="aten::erfinv")
    return {
        "bare": contextlib.nullcontext,
        "idle mode": lambda: PEERS["idle mode"](None),
        "C++ pass-through": lambda: native_mode.pass_through(library),
        "unused operator": lambda: unused,
        "Python handler": lambda: every,
    }


def sample(context, step, steps):
    with context():  # Warm up, so that the previous sample's effect on the caches is not timed.
        step()
    gc.collect(0)
    with context():
        start = time.process_time()
        for _ in range(steps):
            step()
    return time.process_time() - start


def added_times(peers, step, rounds, steps):
    """The seconds that each peer adds. The entry "bare" is the time without any peer."""
    order = random.Random(0)
    samples = [
        {name: sample(peers[name], step, steps) for name in order.sample(list(peers), len(peers))}
        for _ in range(rounds)
    ]
    added = {name: median(row[name] - row["bare"] for row in samples) for name in peers}
    return added | {"bare": median(row["bare"] for row in samples)}


def compare_with_untouched(step, rounds, steps, peers):
    """The time of a process whose scopes have ended, over that of one that has had none.

    Both are forked from this process, which has never intercepted, and they take turns.
    """

    def serve(pipe, touched):
        for name in TARGETS if touched else ():
            sample(peers[name], step, 1)
        while pipe.recv():
            pipe.send(sample(contextlib.nullcontext, step, steps))

    fork = multiprocessing.get_context("fork")
    pipes = [fork.Pipe() for _ in range(2)]
    workers = [fork.Process(target=serve, args=(pipes[i][1], i == 1)) for i in range(2)]
    for worker in workers:
        worker.start()
    samples = ([], [])
    for turn in range(2 * rounds):
        pipes[turn % 2][0].send(True)
        samples[turn % 2].append(pipes[turn % 2][0].recv())
    for (pipe, _), worker in zip(pipes, workers, strict=True):
        pipe.send(False)
        worker.join()
    return median(touched / untouched for untouched, touched in zip(*samples, strict=True))


def print_row(title, cells):
    print(f"| {title:<38} | " + " | ".join(f"{cell:>7}" for cell in cells) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=TARGET_WORKLOADS)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--steps", type=int, default=3, help="steps in one context")
    arguments = parser.parse_args()
    rounds, count = arguments.rounds, arguments.steps

    torch.set_num_threads(1)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # Cores can differ in speed.
    with tempfile.TemporaryDirectory() as folder:
        peers = contexts(native_mode.load(native_mode.build(Path(folder, "mode.so"))))
    steps, ops, after, times = {}, {}, {}, {}
    for name in arguments.workloads:
        step = steps[name] = WORKLOADS[name]()
        for _ in range(3):
            step()
        with torchtap.record() as trace:
            step()
        ops[name] = len(trace)
        after[name] = compare_with_untouched(step, rounds, count, peers)
    for name, step in steps.items():
        took = added_times(peers, step, rounds, count)
        times[name] = {peer: seconds * 1e6 / (ops[name] * count) for peer, seconds in took.items()}

    def added(peer):
        return [row[peer] for row in times.values()]

    print(f"torch {torch.__version__}, Python {sys.version.split()[0]}\n")
    print_row("us per op", times)
    print_row("---", ["---:"] * len(times))
    print_row("ops in a step", [f"{number:,}" for number in ops.values()])
    print_row("bare", [f"{row['bare']:.2f}" for row in times.values()])
    for peer in list(peers)[1:]:
        print_row(f"added by {peer}", [f"{value:.2f}" for value in added(peer)])
    missed = []
    for peer, target in TARGETS.items():
        shares = [ours / mode for ours, mode in zip(added(peer), added("idle mode"), strict=True)]
        print_row(f"{peer} / idle mode", [f"{share:.3f}" for share in shares])
        missed += [
            f"{name}: {peer} adds {share:.3f} of what the mode adds, not {target:.3f}"
            for name, share in zip(times, shares, strict=True)
            if name in TARGET_WORKLOADS and share > target
        ]
    print_row("after the scopes / never intercepted", [f"{value:.3f}" for value in after.values()])

    print("\nus to enter and leave a scope:")
    for peer in TARGETS:
        best = float("inf")
        for _ in range(rounds):
            start = time.perf_counter()
            with peers[peer]():
                pass
            best = min(best, time.perf_counter() - start)
        print(f"  {peer}: {best * 1e6:.0f}")
    for line in missed:
        print("MISSED", line)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
