"""What a long recording costs: trace size, memory, the time to read it, and the first build.

Each program runs in a process of its own, bare and under `torchtap run`. Memory is the peak
resident size. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

MB = 10**6
MAX_BYTES_PER_CALL = 8
MAX_ADDED_MB = 64
# How much more memory a recording ten times as long may use.
MAX_GROWTH_MB = 4
MIN_STATS_SPEEDUP = 10
MAX_STATS_MB = 300
MAX_BUILD_S = 90

TORCHTAP = (sys.executable, "-m", "torchtap")
# Prints the seconds that the steps took, so without starting Python and importing torch.
PROGRAM = """
import sys, time, torch
from workloads import mlp_step

torch.set_num_threads(1)
step = mlp_step()
start = time.perf_counter()
for _ in range(int(sys.argv[1])):
    step()
print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Usage:
    output: str
    seconds: float
    peak_mb: float


def measure(*command, status=0, **variables):
    # A child's peak starts at its parent's size, which is why this process never imports torch.
    start = time.perf_counter()
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parent,
        env={**os.environ, **variables},
    ) as process:
        output = process.stdout.read()
        _, outcome, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(outcome)
    if process.returncode != status:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Usage(output, time.perf_counter() - start, usage.ru_maxrss * 1024 / MB)


def run_bare(steps):
    return measure(sys.executable, "-c", PROGRAM, str(steps))


def record(steps, trace):
    """Returns the usage of recording and of `stats`, and the number of level-`op` calls."""
    recording = measure(*TORCHTAP, "run", "--force", "-o", trace, "-c", PROGRAM, str(steps))
    stats = measure(*TORCHTAP, "stats", "--json", trace)
    answer = json.loads(stats.output)
    if answer["warnings"]:
        sys.exit(f"the trace is incomplete: {answer['warnings']}")
    return recording, stats, answer["calls"]


class Report:
    def __init__(self):
        self.missed = False
        print("| measure | value | target | |\n| --- | ---: | --- | --- |", flush=True)

    def add(self, title, value, target, met):
        self.missed |= not met
        print(f"| {title} | {value} | {target} | {'met' if met else 'MISSED'} |", flush=True)

    def under(self, title, value, limit, unit):
        self.add(title, f"{value:.1f} {unit}", f"under {limit} {unit}", value < limit)


def check_build(report, scratch):
    seconds = measure(*TORCHTAP, "doctor", "--build", TORCHTAP_CACHE_DIR=scratch).seconds
    report.under("first build, with a test recording", seconds, MAX_BUILD_S, "s")


def check_size(report, trace, steps):
    """Returns the calls in a step."""
    *_, calls = record(steps, trace)
    size = sum(file.stat().st_size for file in trace.iterdir()) / calls
    title = f"trace per call, {steps:,} MLP steps"
    report.add(
        title, f"{size:.1f} bytes", f"at most {MAX_BYTES_PER_CALL}", size <= MAX_BYTES_PER_CALL
    )
    return calls // steps


def check_long_runs(report, trace, most_steps):
    added_mb = []
    for steps in (-(-most_steps // 10), most_steps):
        bare = run_bare(steps)
        recording, stats, calls = record(steps, trace)
        added_mb.append(recording.peak_mb - bare.peak_mb)
        report.under(f"memory added by {calls:,} calls", added_mb[-1], MAX_ADDED_MB, "MB")
    report.under("growth between those", added_mb[1] - added_mb[0], MAX_GROWTH_MB, "MB")

    bare_seconds = float(bare.output)
    speedup = bare_seconds / stats.seconds
    report.add(
        f"`stats` ({stats.seconds:.2f} s) beside the bare steps ({bare_seconds:.1f} s)",
        f"{speedup:.1f} times as fast",
        f"at least {MIN_STATS_SPEEDUP}",
        speedup >= MIN_STATS_SPEEDUP,
    )
    report.under("memory of `stats`", stats.peak_mb, MAX_STATS_MB, "MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--calls", type=int, default=10_000_000, help="in the longer run; the other has a tenth"
    )
    parser.add_argument("--steps", type=int, default=1000, help="MLP steps for the trace's size")
    parser.add_argument("--no-build", action="store_true", help="leave out the first build")
    arguments = parser.parse_args()
    if min(arguments.calls, arguments.steps) < 1:
        parser.error("--calls and --steps must be at least 1")

    report = Report()
    with tempfile.TemporaryDirectory() as scratch:
        if not arguments.no_build:
            check_build(report, scratch)
            os.environ["TORCHTAP_CACHE_DIR"] = scratch
        trace = Path(scratch, "scale.ttap")
        calls_per_step = check_size(report, trace, arguments.steps)
        check_long_runs(report, trace, -(-arguments.calls // calls_per_step))
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
