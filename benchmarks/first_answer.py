"""How long a new user waits for a first answer.

    python benchmarks/first_answer.py source
    python benchmarks/first_answer.py wheel dist/WHEEL ENVIRONMENT

`source` runs scripts/demo in a fresh clone of HEAD. `wheel` installs the wheel on top of an
environment that has a torch which it carries adapters for, and runs the README's example with no
compiler on PATH. Both start with an empty adapter cache, and exit 1 if they miss their target.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE_TARGET_SECONDS = 180
WHEEL_TARGET_SECONDS = 15


def timed(*command, statuses=(0,), **options):
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode not in statuses:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return time.perf_counter() - start, done


def from_source(scratch):
    timed("git", "clone", "--quiet", ROOT, scratch / "clone")
    environment = {**os.environ, "TORCHTAP_CACHE_DIR": str(scratch / "cache")}
    seconds, done = timed(scratch / "clone/scripts/demo", env=environment)
    print(done.stderr, end="")
    print(f"scripts/demo: {seconds:.0f} s, of at most {SOURCE_TARGET_SECONDS}")
    return seconds <= SOURCE_TARGET_SECONDS


def packages_of(python):
    code = "import sysconfig; print(sysconfig.get_path('purelib'))"
    return Path(timed(python, "-c", code)[1].stdout.strip())


def from_wheel(scratch, wheel, beneath, rounds):
    commands = scratch / "venv/bin"
    timed(beneath / "bin/python", "-m", "venv", commands.parent)
    timed(commands / "pip", "install", wheel)
    borrowed = packages_of(beneath / "bin/python")
    (packages_of(commands / "python") / "beneath.pth").write_text(f"{borrowed}\n")
    example = ROOT / "examples/nan_in_backward.py"
    timed(commands / "python", example)  # So that torch is in the page cache, with its bytecode.

    print("   bare     run     nan  run + nan")
    totals = []
    for number in range(rounds):
        environment = {"PATH": str(commands), "TORCHTAP_CACHE_DIR": str(scratch / f"cache{number}")}
        options = {"env": environment, "cwd": scratch}
        bare, _ = timed("python", example, **options)
        run, _ = timed("torchtap", "run", "--force", "--values", example, **options)
        nan, _ = timed("torchtap", "nan", "nan_in_backward.ttap", statuses=(1,), **options)
        totals.append(run + nan)
        print(f"{bare:5.1f} s {run:5.1f} s {nan:5.1f} s    {run + nan:5.1f} s")
    print(f"the slowest: {max(totals):.1f} s, of under {WHEEL_TARGET_SECONDS}")
    return max(totals) < WHEEL_TARGET_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    ways = parser.add_subparsers(dest="way", required=True)
    ways.add_parser("source")
    wheel = ways.add_parser("wheel")
    wheel.add_argument("wheel", type=Path)
    wheel.add_argument("environment", type=Path)
    wheel.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.way == "source":
            return not from_source(Path(scratch))
        return not from_wheel(Path(scratch), given.wheel, given.environment, given.rounds)


if __name__ == "__main__":
    sys.exit(main())
