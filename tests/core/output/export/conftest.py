import threading

import pytest
import torch
from exporting import HOSTILE, NOT_UTF8

import torchtap


def train(rank):
    """Two steps, whose second has a NaN on rank 1, then the odd cases."""
    torch.manual_seed(0)
    block = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.ReLU())
    model = torch.nn.Sequential()
    model.add_module("block", block)
    model.add_module(HOSTILE, torch.nn.Linear(3, 1))
    optimizer = torch.optim.SGD(model.parameters(), foreach=True)
    for step in range(2):
        with torch.profiler.record_function(HOSTILE):
            loss = model(torch.ones(2, 4)).sum() * (torch.nan if step * rank else 1.0)
        loss.backward()
        loss.item()
        optimizer.step()

    x = torch.zeros(2, 3)
    x[0].fill_(torch.inf)
    x.clamp(-torch.inf, 2.5).masked_fill(x > 0, torch.nan)
    torch.eye(2).to_sparse()
    torch.ones(2, dtype=torch.complex64).conj().mul(2j)
    exec(compile("x.neg()", NOT_UTF8, "exec"))
    with pytest.raises(RuntimeError):
        torch.div(x, 2, rounding_mode=HOSTILE)
    thread = threading.Thread(target=x.cos)
    thread.start()
    thread.join()


@pytest.fixture(scope="session")
def ranks(tmp_path_factory):
    """The traces of two ranks with one pid, as on two hosts."""
    folder, traces = tmp_path_factory.mktemp("ranks"), []
    with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng(devices=[]):
        for rank in range(2):
            patch.setenv("RANK", str(rank))
            with torchtap.record(folder / f"host{rank}.ttap", values=True) as trace:
                train(rank)
            traces.append(trace)
    return traces


@pytest.fixture(scope="session")
def trace(ranks):
    return ranks[1]
