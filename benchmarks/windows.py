"""The speed of a program outside the windows of `run --steps`, against the same program bare.

Each program runs in a process of its own, and they take turns. The processes differ in their memory
layout, which matters more than torchtap does, so there are several pairs. Exits 1 above 1.01.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET = 1.01


def serve(workload):
    """Times one step for each line of input."""
    import torch

    from workloads import WORKLOADS

    torch.set_num_threads(1)
    step = WORKLOADS[workload]()
    for _ in sys.stdin:
        start = time.perf_counter()
        step()
        print(time.perf_counter() - start, flush=True)


def ratio_of_pair(workload, rounds, trace):
    program = [__file__, "--serve", workload]
    launcher = ["-m", "torchtap", "run", "--force", "--steps", "1", "-o", trace]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen([sys.executable, *program], text=True, **pipes) as bare,
        subprocess.Popen([sys.executable, *launcher, *program], text=True, **pipes) as watched,
    ):

        def sample(process):
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        ratios = [sample(watched) / sample(bare) for _ in range(rounds + 5)]
    return statistics.median(ratios[5:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=["mlp", "llama", "gpt2"])
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments.serve)
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        for workload in arguments.workloads:
            trace = Path(scratch, "out.ttap")
            ratios = [
                ratio_of_pair(workload, arguments.rounds, trace) for _ in range(arguments.pairs)
            ]
            median = statistics.median(ratios)
            print(f"{workload}: {median:.3f} of bare, {min(ratios):.3f} to {max(ratios):.3f}")
            missed |= median > TARGET
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
