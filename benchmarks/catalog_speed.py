"""Times queries on a snapshot of the catalog beside importing torch, interleaved in one run.

    python benchmarks/catalog_speed.py

Each is a whole process, as a user starts it. Exits with 1 unless every query takes under a fifth
of the time of `python -c "import torch"`.
"""

import argparse
import compileall
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torchtap
from torchtap import catalog

MAX_RATIO = 1 / 5
TORCHTAP = str(Path(sys.executable).with_name("torchtap"))
QUERIES = (
    ["add.Tensor"],
    ["*conv*", "--missing", "mps"],
    ["--totals"],
    [],
    ["--format", "json"],
    ["--format", "functorch"],
)


def seconds(command):
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    # As pip leaves an installed package, and as torch is.
    for folder in torchtap.__path__:
        compileall.compile_dir(folder, quiet=2)

    with tempfile.TemporaryDirectory() as folder:
        snapshot = os.path.join(folder, "torch.snapshot")
        subprocess.run([TORCHTAP, "ops", "--save", snapshot], check=True)
        print(f"{catalog.load(snapshot)!r}, Python {platform.python_version()}")
        commands = {"import torch": [sys.executable, "-c", "import torch"]}
        for query in QUERIES:
            commands[" ".join(["ops", *query])] = [TORCHTAP, "ops", "--snapshot", snapshot, *query]
        times = [{name: seconds(run) for name, run in commands.items()} for _ in range(rounds)]

    print(f"{'median of ' + str(rounds):<28}{'ms':>8}{'ratio':>8}")
    ratios = {}
    for name in commands:
        ratios[name] = statistics.median(each[name] / each["import torch"] for each in times)
        median = statistics.median(each[name] for each in times)
        print(f"{name:<28}{median * 1000:>8.0f}{ratios[name]:>8.3f}")
    del ratios["import torch"]
    return 0 if max(ratios.values()) < MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
