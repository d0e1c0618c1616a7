"""`check` on jobs whose ranks hold different weights, by mistake or on purpose."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.nn.functional as collectives
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import torchtap
from checking import rules_of, train, undecided_rules_of
from forks import in_fork
from jobs import record_job
from ranks import run_on_ranks

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("ignore:the trace is incomplete:torchtap.TraceWarning"),
]
# torch can hang when it frees DistributedDataParallel after its process group.
KEPT = []


def _record(work, arguments):
    def main(rank):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))
        torch.manual_seed(1 + rank)
        work(model, rank, *arguments)

    record_job("job.ttap", run_on_ranks, main)


def checked_job(work, *arguments):
    in_fork(_record, work=work, arguments=arguments)
    return torchtap.load("job.ttap").check()


def replicated(model):
    KEPT.append(DistributedDataParallel(model))
    return KEPT[-1]


@torch.no_grad()
def local_sgd(model, rank, exchange):
    for parameter in model.parameters():
        dist.broadcast(parameter.data, 0)
    for _ in range(3):
        before = [parameter.clone() for parameter in model.parameters()]
        with torch.enable_grad():
            train(model)
        for old, parameter in zip(before, model.parameters(), strict=True):
            if exchange == "weights":
                dist.all_reduce(parameter.data.div_(2))
            elif exchange == "changes":
                dist.all_reduce(change := (parameter - old) / 2)
                parameter.copy_(old + change)


@pytest.mark.parametrize("exchange", ["weights", "changes", None])
def test_ranks_may_drift_if_they_come_together_again(exchange):
    assert rules_of(checked_job(local_sgd, exchange)) == ["replica-drift"] * (exchange is None)


def loads_on_one_rank(model, rank, trains_on):
    best = {name: value.clone() for name, value in model.state_dict().items()}
    parallel = replicated(model)
    train(parallel)
    if rank == 0:
        model.load_state_dict(best)
    train(parallel) if trains_on else model(torch.ones(4))


def test_one_rank_may_load_other_weights_once_training_is_over():
    assert rules_of(checked_job(loads_on_one_rank, False)) == []


def test_but_not_while_it_goes_on():
    (finding,) = checked_job(loads_on_one_rank, True).findings
    assert (finding.rule, finding.call.op, finding.call.rank) == ("replica-drift", "aten::copy_", 0)


def shards_the_head(model, rank):
    body, head = replicated(model[0]), model[2]

    def loss():
        features = torch.cat(collectives.all_gather(body(torch.randn(4, 4))))
        return (head(features) - rank).square().mean()

    train(model, loss)


def test_a_layer_that_each_rank_trains_alone_on_gathered_features_is_undecided():
    report = checked_job(shards_the_head)
    # `raised` is undecided because the forked rank ends in os._exit, with its trace open.
    assert (rules_of(report), undecided_rules_of(report)) == ([], ["raised", "replica-drift"])


def sharded(model, rank, bug):
    mesh = init_device_mesh("cpu", (2,))
    for module in (model[0], model):
        fully_shard(module, mesh=mesh)
    trained = model[2] if bug == "parameter-not-updated" else model
    optimizer = torch.optim.SGD(trained.parameters(), lr=0.1)
    for _ in range(4):
        if bug != "stale-gradient":
            model.zero_grad()
        model(torch.randn(4, 4)).square().mean().backward()
        optimizer.step()


@pytest.mark.parametrize("bug", [None, "stale-gradient", "parameter-not-updated"])
def test_a_sharded_model(bug):
    assert rules_of(checked_job(sharded, bug)) == [bug] * bool(bug)
