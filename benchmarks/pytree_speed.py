"""Times torchtap.pytree beside optree and both of torch's pytrees, interleaved in one run.

    python benchmarks/pytree_speed.py

Exits with 1 unless torchtap is at least twice as fast as optree in the geometric mean, is slower
in no case, and takes time linear in the number of leaves.
"""

import argparse
import platform
import statistics
import sys
import timeit
from collections import OrderedDict

import optree
import torch
import torch.utils._cxx_pytree
import torch.utils._pytree

import torchtap.pytree

MIN_MEAN_SPEEDUP = 2.0
# A hundred times the leaves would cost a quadratic algorithm a hundred times as much for each. The
# slack is for the larger tree falling out of the processor's caches.
MAX_GROWTH_PER_LEAF = 5.0
SIZES = (10_000, 100_000, 1_000_000)

LIBRARIES = {
    "torchtap": torchtap.pytree,
    "optree": optree,
    "torch C++": torch.utils._cxx_pytree,
    "torch Python": torch.utils._pytree,
}
OPERATIONS = ("flatten", "unflatten", "map")

t = torch.zeros(1)


def state_dict(size):
    return OrderedDict((f"layers.{i}.weight", torch.zeros(1)) for i in range(size))


def records(count):
    return [{"a": (t, t), "b": [t, {"c": t, "d": t}]} for _ in range(count)]


def make_timer(library, operation, tree):
    """Return a timer of one bare call, after checking that the library rebuilds the tree."""
    # optree needs this option to do the same work as the others: None is a leaf in torch.
    options = ", none_is_leaf=True" if library is optree else ""
    statements = {
        "flatten": f"tree_flatten(tree{options})",
        "unflatten": f"tree_unflatten({'spec, leaves' if library is optree else 'leaves, spec'})",
        "map": f"tree_map(identity, tree{options})",
    }
    names = {f"tree_{name}": getattr(library, f"tree_{name}") for name in OPERATIONS}
    names |= {"tree": tree, "identity": lambda x: x}
    names["leaves"], names["spec"] = eval(statements["flatten"], names)
    if operation != "flatten" and eval(statements[operation], names) != tree:
        raise AssertionError(f"{library.__name__} changed the tree in {operation}")
    # The collector stays on, as it is in a program.
    return timeit.Timer(statements[operation], "import gc; gc.enable()", globals=names)


def best_times(timers, rounds, batch_s):
    """Return the least seconds per call of each timer, over rounds in which they take turns."""
    calls = [max(1, int(batch_s / min(timer.repeat(2, 1)))) for timer in timers]
    samples = [
        [timer.timeit(count) / count for timer, count in zip(timers, calls, strict=True)]
        for _ in range(rounds)
    ]
    return [min(column) for column in zip(*samples, strict=True)]


def row(*cells):
    print("|", " | ".join(cells), "|")


def compare_with_peers(rounds):
    trees = {
        "operator arguments": ((t, t, [1, 1], None), {"alpha": 1}),
        "state dict": state_dict(320),
        "200 records": records(200),
    }
    peers = list(LIBRARIES)[1:]
    row("tree", "operation", "torchtap, µs", *peers)
    row(*["---"] * (3 + len(peers)))
    ratios = []
    for name, tree in trees.items():
        for operation in OPERATIONS:
            timers = [make_timer(library, operation, tree) for library in LIBRARIES.values()]
            ours, *others = best_times(timers, rounds, batch_s=0.01)
            ratios.append([other / ours for other in others])
            row(name, operation, f"{ours * 1e6:.3g}", *(f"{ratio:.1f}x" for ratio in ratios[-1]))
    means = [statistics.geometric_mean(column) for column in zip(*ratios, strict=True)]
    row("geometric mean", "", "", *(f"{mean:.1f}x" for mean in means))
    return means[0] >= MIN_MEAN_SPEEDUP and all(case[0] >= 1 for case in ratios)


def measure_scaling(rounds):
    shapes = {
        "list": lambda size: [t] * size,
        "dict": lambda size: dict.fromkeys(range(size), t),
        "records": lambda size: records(size // 5),
    }
    row("tree", "operation", *(f"ns per leaf at {size:,}" for size in SIZES))
    row(*["---"] * (2 + len(SIZES)))
    linear = True
    for name, make in shapes.items():
        trees = [make(size) for size in SIZES]
        for operation in OPERATIONS:
            timers = [make_timer(torchtap.pytree, operation, tree) for tree in trees]
            times = best_times(timers, rounds, batch_s=0.1)
            per_leaf = [time / size for time, size in zip(times, SIZES, strict=True)]
            row(name, operation, *(f"{time * 1e9:.0f}" for time in per_leaf))
            linear &= per_leaf[-1] <= MAX_GROWTH_PER_LEAF * per_leaf[0]
    return linear


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=25, help="turns that each library gets")
    rounds = parser.parse_args().rounds
    print(
        f"Python {platform.python_version()}, torch {torch.__version__}, "
        f"optree {optree.__version__}. A peer's column is its time over torchtap's.\n"
    )
    fast = compare_with_peers(rounds)
    print()
    linear = measure_scaling(max(1, rounds // 8))
    print(f"\nfaster than optree as required: {fast}; linear: {linear}")
    return 0 if fast and linear else 1


if __name__ == "__main__":
    sys.exit(main())
