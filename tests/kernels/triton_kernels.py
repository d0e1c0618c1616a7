"""Kernels for the forks of test_triton.py, which have the interpreter on if there is no GPU."""

import re

import triton
import triton.language as tl
from torch._inductor.codecache import PyCodeCache


@triton.jit
def root(source, target, count, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(target + at, tl.sqrt(tl.load(source + at, at < count)), at < count)


@triton.jit
def put(values, base, rows):
    pointers = base + rows
    tl.store(pointers, values)


@triton.jit
def scatter(source, index, target, total):
    at = tl.arange(0, 2)
    values = tl.load(source + at).to(source.dtype.element_ty)
    put(values, target, tl.load(index + at))
    tl.atomic_add(total, tl.sum(values))


@triton.jit
def fail(source):
    tl.static_assert(False, "planted")


def tuned_root(benchmark):
    configs = [triton.Config({"BLOCK": size}) for size in (4, 8)]
    return triton.autotune(configs, key=["count"], do_bench=benchmark)(root)


class InterpretedKernel:
    """Runs a kernel that Inductor has generated in Triton's interpreter, for lack of a GPU."""

    def __init__(self, name, source, **_):
        source = re.sub(r"@triton_heuristics\.\w+\(.*?\n\)\n", "", source, flags=re.DOTALL)
        source = source.replace("triton_helpers.set_driver_to_cpu()", "")
        self._kernel = getattr(PyCodeCache.load(source), name)

    def run(self, *arguments, stream=None):
        names = self._kernel.arg_names
        sizes = dict(zip(names, arguments, strict=False))
        blocks = {name: 1 if name == "XBLOCK" else 64 for name in names[len(arguments) :]}
        self._kernel[(sizes["xnumel"],)](*arguments, **blocks)
