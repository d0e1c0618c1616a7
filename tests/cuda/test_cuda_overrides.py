"""torchtap.override of a CUDA kernel."""

import torch
from torch.cuda import jiterator

import torchtap


def test_a_jiterator_kernel_replaces_a_cuda_kernel_for_the_scope_and_only_there():
    halved = jiterator._create_jit_fn("template <typename T> T halved(T x) { return x / T(2); }")
    x = torch.tensor([-4.0, 6.0], device="cuda", requires_grad=True)
    with torchtap.override("aten::neg", lambda original, x: halved(x), key="CUDA"):
        y = x.neg()
        assert x.cpu().neg().tolist() == [4, -6]
    assert (y.tolist(), x.neg().tolist()) == ([-2, 3], [4, -6])
    y.sum().backward()
    assert x.grad.tolist() == [-1, -1]
