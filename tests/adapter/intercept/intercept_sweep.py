"""Runs the float32 and complex64 CPU samples of PyTorch's OpInfo database, conjugated ones too,
forward and backward, under a C++ mode that passes each call on.

Exits 1 unless each result, gradient, error and generator state is bit-identical to a bare run's.
Only the results of `empty` and its like, which are unset, may differ.
"""

import argparse
import collections
import contextlib
import itertools
import random
import sys
import tempfile
import warnings
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "support"))
sys.path.insert(0, str(Path(__file__).parents[3] / "benchmarks"))

import native_mode
from opinfo_sweep import UNINITIALISED, filled_allocations, outcome


def conjugated(info):
    """Calls the operator on views with the conjugate bit, of tensors that hold the conjugates."""

    def lazily(value):
        is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
        return value.conj_physical().conj() if is_dense and value.is_complex() else value

    return lambda *args, **kwargs: info(*map(lazily, args), **kwargs)


def verdict(function, name, sample, context):
    bare = outcome(function, sample, contextlib.nullcontext())[0]
    if outcome(function, sample, context())[0] == bare:
        return "same"
    return "uninitialised" if name.startswith(UNINITIALISED) else "differs"


@filled_allocations()
def sweep(context, samples_per_operator=None, share=1.0):
    """Counts the verdicts, and lists the failures."""
    from torch.testing._internal.common_methods_invocations import op_db

    chance, counts, failures = random.Random(1), collections.Counter(), []
    for info, dtype in itertools.product(op_db, (torch.float32, torch.complex64)):
        if dtype not in info.supported_dtypes("cpu") or chance.random() >= share:
            continue
        variants = {"plain": info} | ({"conjugate": conjugated(info)} if dtype.is_complex else {})
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            samples = info.sample_inputs("cpu", dtype, requires_grad=info.supports_autograd)
            for number, sample in enumerate(itertools.islice(samples, samples_per_operator)):
                for variant, function in variants.items():
                    found = verdict(function, info.name, sample, context)
                    counts[found] += 1
                    counts[variant] += 1
                    if found == "differs":
                        failures.append(f"{info.full_name}, {dtype}, {variant} sample {number}")
    return counts, failures


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        library = native_mode.load(native_mode.build(Path(folder, "mode.so")))
    counts, failures = sweep(lambda: native_mode.pass_through(library))
    print(f"torch {torch.__version__}:", dict(counts), *failures, sep="\n")
    sys.exit(bool(failures))
