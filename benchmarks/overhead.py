"""Time added per level-`op` call by torchtap and its peers, interleaved in one run.

A sample enters the context, then times the steps and leaving it. The best sample of a run counts,
and a figure is the median over the runs. Exits 1 if a target is missed.
"""

import argparse
import contextlib
import gc
import math
import random
import statistics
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

# On these workloads the first peer must add at least, and at most, this many times as much as the
# second.
TARGETS = (
    ("torchtap", "floor", ("mlp", "llama"), 0, 1.5),
    ("profiler", "torchtap", ("mlp", "llama"), 20, math.inf),
    ("logging mode", "torchtap", ("mlp", "llama"), 10, math.inf),
    ("DebugMode stacks", "torchtap", ("mlp", "llama"), 50, math.inf),
    ("DebugMode hashes", "torchtap values", ("gpt2",), 10, math.inf),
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
    print(f"| {title:<34} | " + " | ".join(f"{cell:>20}" for cell in cells) + " |")


def added_time(runs, peer):
    return [times[peer] - times["bare"] for _, times in runs]


def report(results, added, peers):
    print_row("us per op", results)
    print_row("---", ["---:"] * len(results))
    print_row("ops in a step", [f"{runs[0][0]:,}" for runs in results.values()])
    bare = [statistics.median(times["bare"] for _, times in runs) for runs in results.values()]
    print_row("bare", [f"{time:.2f}" for time in bare])
    for peer in peers[1:]:
        print_row(f"added by {peer}", [f"{row[peer]:.2f}" for row in added.values()])

    missed = []
    for upper, lower, workloads, least, most in TARGETS:
        if not {upper, lower} <= {*peers}:
            continue
        cells = []
        for workload, runs in results.items():
            pairs = zip(added_time(runs, upper), added_time(runs, lower), strict=True)
            ratios = [above / below if below > 0 else math.inf for above, below in pairs]
            ratio = statistics.median(ratios)
            cells.append(f"{ratio:.3g} ({min(ratios):.3g} to {max(ratios):.3g})")
            if workload in workloads and not least <= ratio <= most:
                missed.append(f"{workload}: {upper} / {lower} is {ratio:.3g}, not {least or most}")
        print_row(f"{upper} / {lower}", cells)
    return missed


def main():
    # memory.py compares the peers that record memory.
    choices = [peer for peer in PEERS if peer != "bare" and "memory" not in peer]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="+", choices=choices, default=choices)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=6, help="in each run")
    parser.add_argument("--steps", type=int, default=1, help="steps in one context")
    parser.add_argument(
        "--busy-thread", action="store_true", help="add a Python thread that runs a busy loop"
    )
    parser.add_argument("--plot", metavar="FILE", help="draw the models' figures, with matplotlib")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    peers = ["bare", *arguments.peers]
    results = {workload: [] for workload in arguments.workloads}
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(arguments.runs):
            for workload, runs in results.items():
                runs.append(measure(workload, peers, arguments, Path(scratch)))
    print(f"torch {torch.__version__}, Python {sys.version.split()[0]}\n")
    added = {
        workload: {peer: statistics.median(added_time(runs, peer)) for peer in peers}
        for workload, runs in results.items()
    }
    missed = report(results, added, peers)
    if arguments.plot:
        models = {name: row for name, row in added.items() if name not in ("add", "irregular")}
        plot_added_time(models, arguments.plot)
    for line in missed:
        print("MISSED", line)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
