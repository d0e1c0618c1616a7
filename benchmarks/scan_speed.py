"""Times the tensor scan beside torch.sum and DebugMode's tensor hash, interleaved on one thread.

    python benchmarks/scan_speed.py

Exits with 1 unless, on 64 MB of float32, the scan has at least half the speed of torch.sum and 15
times that of DebugMode's hash.
"""

import argparse
import ctypes
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.utils._debug_mode import norm_hash_fn

from torchtap._adapter import compiler
from torchtap._adapter.sources import source_root

MIN_SPEED_OVER_SUM = 0.5
MIN_SPEED_OVER_DEBUG_MODE = 15
LARGE_BYTES = 64 << 20
BATCH_S = 0.002

INSTRUCTION_SETS = ("baseline", "AVX2", "AVX-512")
# Positions in `Element`, of src/scan/scan.h.
ELEMENTS = {
    torch.bool: 0,
    torch.int32: 6,
    torch.int64: 8,
    torch.float8_e4m3fn: 9,
    torch.float16: 14,
    torch.bfloat16: 15,
    torch.float32: 16,
    torch.float64: 17,
    torch.complex64: 19,
}


def load():
    """Compiles the scan as the recorder does: one unit, and no flags for this CPU."""
    with tempfile.TemporaryDirectory() as folder:
        unit, output = Path(folder, "unit.cpp"), Path(folder, "scan.so")
        sources = sorted((source_root() / "scan").glob("*.cpp"))
        unit.write_text("".join(f'#include "{path}"\n' for path in sources))
        command = [*compiler.find_compiler(), *compiler.flags(), "-I", source_root(), "-shared"]
        shim = Path(__file__).with_suffix(".cpp")
        subprocess.run([*command, unit, shim, "-o", output], check=True)
        library = ctypes.CDLL(str(output))
    pointer, number, word = ctypes.c_void_p, ctypes.c_int, ctypes.c_uint64
    library.scan.argtypes = (pointer, number, word, pointer, pointer, number, word)
    library.scan.restype = word
    return library


def scanner(library, tensor, instructions):
    dims = ctypes.c_int64 * tensor.dim()
    view = (ELEMENTS[tensor.dtype], tensor.dim(), dims(*tensor.shape), dims(*tensor.stride()))
    return lambda repeats: library.scan(tensor.data_ptr(), *view, instructions, repeats)


def repeated(function, *args, **kwargs):
    def run(repeats):
        for _ in range(repeats):
            function(*args, **kwargs)

    return run


def seconds_per_call(run, repeats):
    start = time.perf_counter()
    run(repeats)
    return (time.perf_counter() - start) / repeats


def best_times(runs, rounds):
    """The least seconds per call of each run, over rounds in which they take turns."""
    counts = [1] * len(runs)
    for _ in range(2):
        counts = [
            math.ceil(BATCH_S / seconds_per_call(run, count))
            for run, count in zip(runs, counts, strict=True)
        ]
    samples = [list(map(seconds_per_call, runs, counts)) for _ in range(rounds)]
    return [min(column) for column in zip(*samples, strict=True)]


def row(*cells):
    print("|", " | ".join(cells), "|")


def compare_with_peers(library, rounds):
    tensor = torch.randn(LARGE_BYTES // 4)
    runs = {
        "scan": scanner(library, tensor, library.best_instruction_set()),
        "`torch.sum`": repeated(torch.sum, tensor),
        # What `DebugMode.log_tensor_hashes()` calls for each tensor.
        "DebugMode's hash": repeated(norm_hash_fn, tensor, use_scalar=True),
    }
    times = ours, summing, hashing = best_times(list(runs.values()), rounds)
    row("64 MB of float32", "GB/s", "the scan's speed over it")
    row(*["---"] * 3)
    for name, seconds in zip(runs, times, strict=True):
        row(name, f"{LARGE_BYTES / seconds / 1e9:.2f}", f"{seconds / ours:.2f}x")
    return summing / ours >= MIN_SPEED_OVER_SUM and hashing / ours >= MIN_SPEED_OVER_DEBUG_MODE


def large_cases():
    for dtype in ELEMENTS:
        values = torch.randn(LARGE_BYTES // dtype.itemsize)
        yield str(dtype).removeprefix("torch."), values.to(dtype)
    square = torch.randn(4096, 4096)
    yield "float32, transposed", square.t()
    yield "float32, half `-inf`", square.masked_fill(square < 0, -math.inf)


def small_cases():
    for size in (1, 4, 64, 1024):
        yield f"`[{size}]`", torch.randn(size)
    heads = torch.randn(2, 32, 4, 32)
    yield "`[2, 32, 4, 32]`", heads
    yield "the same, permuted", heads.permute(0, 2, 1, 3)
    yield "the same, half `-inf`", heads.masked_fill(heads < 0, -math.inf)
    yield "the same, broadcast from a row", heads[0, 0, 0].expand_as(heads)
    yield "the same, broadcast from a column", heads[..., :1].expand_as(heads)
    yield "the same, a slice of wider rows", torch.randn(2, 32, 4, 96)[..., 32:64]
    yield "the same, every other element", torch.randn(2, 32, 4, 64)[..., ::2]


def compare_paths(library, title, cases, describe, rounds):
    paths = range(library.best_instruction_set(), -1, -1)
    row(title, *(INSTRUCTION_SETS[path] for path in paths))
    row(*["---"] * (1 + len(paths)))
    for name, tensor in cases:
        runs = [scanner(library, tensor, path) for path in paths]
        if {run(1) for run in runs} != {scanner(library, tensor.contiguous(), 0)(1)}:
            raise AssertionError(f"the hashes of {name} differ")
        row(name, *(describe(seconds) for seconds in best_times(runs, rounds)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=15, help="turns that each peer gets")
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    torch.manual_seed(0)
    library = load()
    print(f"torch {torch.__version__}, {INSTRUCTION_SETS[library.best_instruction_set()]}\n")
    fast = compare_with_peers(library, rounds)
    print()
    compare_paths(
        library,
        "64 MB, GB/s",
        large_cases(),
        lambda seconds: f"{LARGE_BYTES / seconds / 1e9:.1f}",
        max(1, rounds // 3),
    )
    print()
    compare_paths(
        library, "float32, ns", small_cases(), lambda seconds: f"{seconds * 1e9:,.0f}", rounds
    )
    print(f"\nas fast as required: {fast}")
    return 0 if fast else 1


if __name__ == "__main__":
    sys.exit(main())
