"""The small programs that the self-test records. Each takes the torch module."""

import contextlib
import io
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


def naming(torch: Any) -> None:
    class Block(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.norm = torch.nn.BatchNorm1d(2)

        def forward(self, x: Any) -> Any:
            return self.norm(x)

    model = Block()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(2):
        model(torch.ones(2, 2)).sum().backward()
        optimizer.step()


def parametrizing(torch: Any) -> None:
    layer = torch.nn.Linear(1, 1)
    torch.nn.utils.parametrize.register_parametrization(layer, "weight", torch.nn.Tanh())


def saving(torch: Any) -> None:
    class Keep(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, x: Any) -> Any:
            context.save_for_backward(x)
            return x.clone()

    x = torch.ones(3, requires_grad=True)
    x.exp().mul(torch.ones(3))[torch.zeros(1, dtype=torch.long)]
    Keep.apply(x)


def exporting(torch: Any) -> None:
    x = torch.ones(2)
    torch.save(x, io.BytesIO())
    torch.utils.dlpack.to_dlpack(x)
    x.__dlpack__(max_version=(1, 0))


def raising(torch: Any) -> None:
    with contextlib.suppress(IndexError):
        torch.ones(2).select(0, 5)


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
    naming,
    parametrizing,
    saving,
    exporting,
    raising,
    compiling,
    collective,
)
