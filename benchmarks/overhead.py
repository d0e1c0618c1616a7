"""Time added per level-`op` call by torchtap and its peers, interleaved in one run.

A sample enters the context, then times the steps and leaving it. The best sample counts. Exits 1 if
a target is missed.
"""

import argparse
import contextlib
import gc
import random
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import torch

import torchtap
from peers import PEERS
from plot import plot_added_time
from workloads import WORKLOADS

# On these workloads the peer must add at least this many times as much as torchtap.
TARGETS = (
    ("profiler", "torchtap", ("mlp", "llama"), 10),
    ("logging mode", "torchtap", ("mlp", "llama"), 10),
    ("DebugMode stacks", "torchtap", ("mlp", "llama"), 50),
    ("DebugMode hashes", "torchtap values", ("gpt2",), 10),
)
# These get more samples: their differences are small next to the noise, and a sample is quick.
CHEAP = ("bare", "floor", "torchtap", "torchtap values", "torchtap memory")
CHEAP_SAMPLES = 10


# Next to a busy thread, each operator waits one switch interval for the GIL. A short interval keeps
# those waits from dominating. If the recorder took the GIL, that would still show in each call.
BUSY_SWITCH_INTERVAL_S = 50e-6


@contextlib.contextmanager
def busy_thread():
    running = True

    def spin():
        while running:
            pass

    interval = sys.getswitchinterval()
    sys.setswitchinterval(BUSY_SWITCH_INTERVAL_S)
    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        running = False
        thread.join()
        sys.setswitchinterval(interval)


def sample(peer, step, steps, scratch):
    gc.collect(0)
    with PEERS[peer](scratch):
        start = time.perf_counter()
        for _ in range(steps):
            step()
    return time.perf_counter() - start


def measure(workload, peers, arguments, scratch):
    """Returns the ops in a step, and each peer's microseconds per op."""
    step = WORKLOADS[workload]()
    for _ in range(3):
        step()
    with torchtap.record() as trace:
        step()
    ops = len(trace)

    order = random.Random(0)
    cheap = [peer for peer in peers if peer in CHEAP]
    costly = [peer for peer in peers if peer not in CHEAP]
    best = dict.fromkeys(peers, float("inf"))
    steps = arguments.steps
    with busy_thread() if arguments.busy_thread else contextlib.nullcontext():
        for _ in range(arguments.rounds):
            turns = [peer for _ in range(CHEAP_SAMPLES) for peer in order.sample(cheap, len(cheap))]
            for peer in turns + order.sample(costly, len(costly)):
                # Warms the caches, as their repeated samples do for the cheap peers.
                if peer in costly:
                    sample(peer, step, 1, scratch)
                best[peer] = min(best[peer], sample(peer, step, steps, scratch))
    return ops, {peer: seconds * 1e6 / (ops * steps) for peer, seconds in best.items()}


def print_row(title, cells):
    print(f"| {title:<34} | " + " | ".join(f"{cell:>8}" for cell in cells) + " |")


def report(results, added, peers):
    print_row("us per op", results)
    print_row("---", ["---:"] * len(results))
    print_row("ops in a step", [f"{ops:,}" for ops, _ in results.values()])
    print_row("bare", [f"{times['bare']:.2f}" for _, times in results.values()])
    for peer in peers[1:]:
        print_row(f"added by {peer}", [f"{row[peer]:.2f}" for row in added.values()])

    def ratio(row, upper, lower):
        return row[upper] / row[lower] if row[lower] > 0 else float("nan")

    print_row("torchtap / floor", [f"{ratio(r, 'torchtap', 'floor'):.2f}" for r in added.values()])
    missed = []
    for peer, ours, workloads, target in TARGETS:
        if peer not in peers:
            continue
        ratios = {workload: ratio(row, peer, ours) for workload, row in added.items()}
        print_row(f"{peer} / {ours}", [f"{value:.1f}" for value in ratios.values()])
        missed += [
            f"{workload}: {peer} adds {value:.1f} times as much as {ours}, not {target}"
            for workload, value in ratios.items()
            if workload in workloads and not value >= target
        ]
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--steps", type=int, default=1, help="steps in one context")
    parser.add_argument("--floor-only", action="store_true", help="leave out the slow peers")
    parser.add_argument(
        "--busy-thread", action="store_true", help="add a Python thread that runs a busy loop"
    )
    parser.add_argument("--plot", metavar="FILE", help="draw the models' figures, with matplotlib")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    # memory.py compares the peers that record memory.
    peers = [peer for peer in (CHEAP if arguments.floor_only else PEERS) if "memory" not in peer]
    with tempfile.TemporaryDirectory() as scratch:
        results = {
            workload: measure(workload, peers, arguments, Path(scratch))
            for workload in arguments.workloads
        }
    print(f"torch {torch.__version__}, Python {sys.version.split()[0]}\n")
    added = {
        workload: {peer: times[peer] - times["bare"] for peer in peers}
        for workload, (_, times) in results.items()
    }
    missed = report(results, added, peers)
    if arguments.plot:
        plot_added_time({name: row for name, row in added.items() if name != "add"}, arguments.plot)
    for line in missed:
        print("MISSED", line)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
