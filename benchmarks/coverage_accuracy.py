"""Compares what `coverage` predicts from a CPU trace with what reaches a real backend's fallback.

    python benchmarks/coverage_accuracy.py [models] [opinfo] [modules]

The backend is tests/support/few_kernels.cpp. Exits with 1 unless, for each model, at least 95% of
the overloads that reach the fallback are predicted and at most 5% of the predictions are spurious.
`opinfo` and `modules` run samples of torch's own test databases, forward and backward.
"""

import argparse
import collections
import contextlib
import copy
import itertools
import multiprocessing
import sys
import warnings
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import torchtap
from torchtap import catalog

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/support"))

import backend_truth

MIN_PREDICTED = 0.95
MAX_SPURIOUS = 0.05
SAMPLES = 3


def models():
    print(
        f"{'model':<12}{'reached':>9}{'predicted':>11}{'spurious':>10}{'unknown':>9}{'calls':>16}"
    )
    passed = True
    for name, build in backend_truth.MODELS.items():
        found = backend_truth.compare(*build(full_size=True))
        right = len(found.reached.keys() & found.predicted.keys())
        spurious = len(found.predicted) - right
        calls = f"{found.predicted.total():,} of {found.reached.total():,}"
        print(f"{name:<12}{len(found.reached):>9}{right:>11}{spurious:>10}", end="")
        print(f"{len(found.answer.unknown):>9}{calls:>16}")
        passed &= right >= MIN_PREDICTED * len(found.reached)
        passed &= spurious <= MAX_SPURIOUS * len(found.predicted)
    return passed


def operator_samples():
    from torch.testing._internal.common_methods_invocations import op_db

    for info in op_db:
        if torch.float32 not in info.supported_dtypes("cpu"):
            continue
        samples = info.sample_inputs("cpu", torch.float32, requires_grad=info.supports_autograd)
        for sample in itertools.islice(samples, SAMPLES):
            yield info.full_name, info.op, ((sample.input, *sample.args), sample.kwargs)


def module_samples():
    from torch.testing._internal.common_modules import module_db

    for info in module_db:
        samples = info.module_inputs_func(info, "cpu", torch.float32, True, True)
        for sample in itertools.islice(samples, SAMPLES):
            made, given = sample.constructor_input, sample.forward_input
            yield info.name, info.module_cls(*made.args, **made.kwargs), (given.args, given.kwargs)


def prepare(line, device, function, arguments):
    """Returns a program that runs a sample forward and backward, all on one line of `samples`."""

    def move(tensor):
        return tensor.detach().to(device, copy=True).requires_grad_(tensor.requires_grad)

    args, kwargs = tree_map_only(torch.Tensor, move, arguments)
    if "device" in kwargs:
        kwargs["device"] = device
    leaves = tree_leaves((args, kwargs))
    if isinstance(function, torch.nn.Module):
        function = copy.deepcopy(function).to(device)
        leaves += function.parameters()

    def differentiable(values):
        return [leaf for leaf in tree_leaves(values) if getattr(leaf, "requires_grad", False)]

    source = (
        "y = pick(function(*args, **kwargs)); "
        "y and x and grad(y, x, [like(t) for t in y], allow_unused=True)"
    )
    names = {"function": function, "args": args, "kwargs": kwargs, "x": differentiable(leaves)}
    names |= {"pick": differentiable, "grad": torch.autograd.grad, "like": torch.empty_like}
    return lambda: exec(compile("\n" * line + source, "samples", "exec"), names)


def really_reached(function, arguments):
    """None if the sample fails. It runs in a child, since some crash torch's fallback."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def run():
        with contextlib.suppress(Exception):
            prepare(0, "cpu", function, arguments)()
            program = prepare(0, "few", function, arguments)
            backend_truth.take_reached()
            program()
            sender.send(set(backend_truth.take_reached()))

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join()
    return receiver.recv() if receiver.poll() else None


def by_line(gaps):
    found = collections.defaultdict(set)
    for gap in gaps:
        for line in gap.user_lines:
            found[int(line.rpartition(":")[2]) - 1].add(backend_truth.full_name(gap))
    return found


def run_for_real(samples):
    """Returns the samples that the backend can run, each with what reached its fallback."""
    backend_truth.seven_kernels()
    runs = [(*sample, really_reached(*sample[1:])) for sample in samples]
    return [run for run in runs if run[-1] is not None], len(runs)


def compare_samples(runs):
    """Yields each sample's name, and how the prediction compares with its real run."""
    programs = [prepare(line, "cpu", *run[1:3]) for line, run in enumerate(runs)]
    with torchtap.record() as trace:
        for program in programs:
            program()
    answer = catalog.coverage(trace, "few", catalog=backend_truth.seven_kernels())
    predicted, unknown = by_line(answer.missing), by_line(answer.unknown)
    for line, (name, _, _, reached) in enumerate(runs):
        if unknown[line]:
            yield name, "unknown", unknown[line]
        elif missed := reached - predicted[line]:
            yield name, "a gap is missed", missed
        elif spurious := predicted[line] - reached:
            yield name, "a gap is spurious", spurious
        else:
            yield name, "exact", ()


def sweep(title, runs, total, verbose):
    outcomes = collections.Counter({"fail on the backend": total - len(runs)})
    # A gap lists at most 1,000 lines.
    for first in range(0, len(runs), 1000):
        for name, outcome, operators in compare_samples(runs[first : first + 1000]):
            outcomes[outcome] += 1
            if verbose and operators:
                print(f"  {name}: {outcome}: {', '.join(sorted(operators))}")
    print(f"{title}: " + "; ".join(f"{name} {count:,}" for name, count in outcomes.most_common()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", default=["models", "opinfo", "modules"])
    parser.add_argument("-v", "--verbose", action="store_true", help="list the inexact samples")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}")
    # These fork, which autograd forbids once this process has run a backward pass.
    databases = {"opinfo": operator_samples, "modules": module_samples}
    runs = {name: run_for_real(databases[name]()) for name in databases if name in arguments.parts}
    for title, found in runs.items():
        sweep(title, *found, arguments.verbose)
    passed = "models" not in arguments.parts or models()
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
