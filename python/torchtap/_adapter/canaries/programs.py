"""The small programs that the self-test records. Each takes the torch module."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

RANK = 3


def training(torch: Any) -> None:
    model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Linear(2, 3)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def evaluate() -> Any:
        optimizer.zero_grad()
        loss = model(torch.ones(1, 2)).sum()
        loss.backward()
        return loss

    optimizer.step(evaluate)
    optimizer.zero_grad(set_to_none=False)


def gradient(torch: Any) -> None:
    x = torch.ones(2, requires_grad=True)
    torch.autograd.grad(x.exp().sum(), x)


def checkpointing(torch: Any) -> None:
    from torch.utils.checkpoint import checkpoint

    x = torch.ones(2, requires_grad=True)
    checkpoint(lambda y: y.sin().cos(), x, use_reentrant=False).sum().backward()


def functions(torch: Any) -> None:
    x = torch.tensor([[[1.0, 2.0]]])
    torch.nn.functional.max_pool1d(x, 2)
    torch.nn.functional.max_pool1d(x, 2, return_indices=True)
    x[:, :, 1:]
    x[torch.zeros(1, dtype=torch.long)]


def values(torch: Any) -> None:
    x = torch.tensor([1.0, 3.0, math.nan])
    x.neg().tolist()
    x.sum().item()


def transforms(torch: Any) -> None:
    x = torch.full((2, 3), 1.0)
    torch.func.grad(lambda y: y.sin().sum())(x)
    torch.vmap(torch.tan)(x)


def compiling(torch: Any) -> None:
    def function(x: Any) -> Any:
        return x.sin()

    torch.compile(function, backend="aot_eager")(torch.ones(2, requires_grad=True)).sum().backward()


def collective(torch: Any) -> None:
    """A group without a backend opens no socket. Its collective is dispatched, and then raises."""
    distributed = torch.distributed
    if distributed.is_available():
        group = distributed.ProcessGroup(distributed.HashStore(), RANK, RANK + 1)
        distributed.GroupMember.WORLD = group
        with contextlib.suppress(RuntimeError):
            group.allreduce([torch.ones(1)])


# `collective` comes last: torch.compile would query its default group, which has no backend.
PROGRAMS: tuple[Callable[[Any], None], ...] = (
    training,
    gradient,
    checkpointing,
    functions,
    values,
    transforms,
    compiling,
    collective,
)
