"""Runs the float32 CPU samples of PyTorch's OpInfo database, forward and backward.

Wherever two bare runs agree, the recorded ones must be bit-identical to them, their traces must
read back whole, and `diff` must find no difference between two of them. With --replay, each
must replay bit for bit. Exits 1 otherwise.
"""

import argparse
import collections
import contextlib
import ctypes
import itertools
import random
import sys
import warnings

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import torchtap

# Their results are uninitialised memory, which two bare runs can share by chance.
UNINITIALISED = ("empty", "new_empty", "resize_")
M_PERTURB = -6


def bits(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    plain = value.detach().to_dense().resolve_conj().resolve_neg()
    data = plain.clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8)
    return value.dtype, value.shape, value.layout, data.numpy().tobytes()


def copy(tensor):
    with torch.no_grad():
        if tensor.layout != torch.strided:
            return tensor.clone().requires_grad_(tensor.requires_grad)
        storage = tensor.untyped_storage().clone()
        same = tensor.new_empty(0).set_(
            storage, tensor.storage_offset(), tensor.shape, tensor.stride()
        )
    return same.requires_grad_(tensor.requires_grad)


def needs_gradient(tree):
    return [leaf for leaf in tree_leaves(tree) if getattr(leaf, "requires_grad", False)]


def outcome(info, sample, context):
    """Returns the bits of the sample's results or its error, and the value of the context."""
    first, args, kwargs = tree_map_only(
        torch.Tensor, copy, (sample.input, sample.args, sample.kwargs)
    )
    torch.default_generator.manual_seed(0)
    results = []
    with context as trace:
        try:
            results.append(info(first, *args, **kwargs))
            inputs, outputs = needs_gradient((first, args, kwargs)), needs_gradient(results)
            if inputs and outputs:
                seeds = [torch.ones_like(output) for output in outputs]
                results.append(torch.autograd.grad(outputs, inputs, seeds, allow_unused=True))
        except Exception as error:
            results.append(str(error).partition("\n")[0])
    return [bits(value) for value in tree_leaves((results, first, torch.get_rng_state()))], trace


def check(info, sample):
    bare = [outcome(info, sample, contextlib.nullcontext())[0] for _ in range(2)]
    # With `inner` the recorder never turns its callbacks off, so it can miss no call by that.
    options = ({}, {"values": True}, {"values": True, "inner": True})
    watched = [outcome(info, sample, torchtap.record(**chosen)) for chosen in options]
    plain, first, second = (trace for _, trace in watched)
    same = plain.text() == first.text() == second.text()
    if not same or not all(call.finished for call in first.calls("all")):
        return "the traces differ or are cut"
    if bare[0] != bare[1] or info.name.startswith(UNINITIALISED):
        return "unstable"
    if any(result != bare[0] for result, _ in watched):
        return "the results differ"
    try:
        return "same" if first.diff(second).identical else "diff finds a difference"
    except torchtap.TraceError as error:  # A view has no values to compare.
        return "same" if "neither run has a call" in str(error) else str(error)


def check_replay(info, sample):
    bare = outcome(info, sample, contextlib.nullcontext())[0]
    recorded, trace = outcome(info, sample, torchtap.record(replayable=True))
    report = trace.replay()
    if not report.reproduced:
        return str(report)
    return "same" if recorded == bare else "unstable"


@contextlib.contextmanager
def filled_allocations():
    """`empty` returns uninitialised memory, and `lstsq` takes its first pivots from some."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_PERTURB, 0xFF)  # glibc fills what it allocates with the complement, which is 0.
    try:
        yield
    finally:
        mallopt(M_PERTURB, 0)


@filled_allocations()
def sweep(samples_per_operator=None, share=1.0, judge=check):
    """Counts the verdicts, and lists the failures."""
    from torch.testing._internal.common_methods_invocations import op_db

    chance, counts, failures = random.Random(0), collections.Counter(), []
    for info in op_db:
        if torch.float32 not in info.supported_dtypes("cpu") or chance.random() >= share:
            continue
        counts["operators"] += 1
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", torchtap.TraceWarning)
            samples = info.sample_inputs("cpu", torch.float32, requires_grad=info.supports_autograd)
            for number, sample in enumerate(itertools.islice(samples, samples_per_operator)):
                verdict = judge(info, sample)
                counts[verdict] += 1
                if verdict not in ("same", "unstable"):
                    failures.append(f"{info.full_name}, sample {number}: {verdict}")
    return counts, failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replay", action="store_true")
    judge = check_replay if parser.parse_args().replay else check
    torch.set_num_threads(1)
    counts, failures = sweep(judge=judge)
    print(f"torch {torch.__version__}:", dict(counts), *failures, sep="\n")
    sys.exit(bool(failures))
