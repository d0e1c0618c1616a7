"""How threads, worker processes and ranks share out the work is no difference."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import torchtap
from commands import WITH_SUPPORT, assert_error, cli, write
from two_runs import agreement, compare
from warm import warm_run

pytestmark = pytest.mark.usefixtures("own_torch_state")


def in_pool(work, items, threads):
    """With no threads, the work is done here."""
    if threads == 0:
        return list(map(work, items))
    chance = random.Random(threads)

    def late(item):
        time.sleep(chance.random() / 500)
        return work(item)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(late, items))


def load_and_run(threads, scale=lambda number: 2):
    def load(number):
        return files[number].mul(scale(number)).tanh()

    files, model = torch.randn(12, 4, 4), nn.Linear(4, 4)
    for weight in in_pool(load, range(12), threads):
        (model(torch.ones(4)) @ weight.t()).tolist()


@pytest.mark.parametrize("threads", [(4, 4), (2, 3), (0, 3), (1, 3), (0, 1)])
def test_a_pool_may_share_out_the_work_as_it_likes(threads):
    answer = agreement(lambda changed: load_and_run(threads[changed])).json
    assert (answer["only_in_a"], answer["only_in_b"], answer["extras"]) == (0, 0, [])
    assert answer["matched"] == compare(lambda _: load_and_run(0)).json["matched"]


@pytest.mark.parametrize("threads", [(2, 3), (0, 3), (3, 0), (1, 1)])
def test_a_difference_in_a_worker_is_blamed_there(threads):
    def program(changed):
        load_and_run(threads[changed], lambda number: 3 if changed and number == 7 else 2)

    report = compare(program)
    assert (report.kind, report.first.op, report.first.args[1]) == ("arguments", "aten::mul", 3)
    assert report.json["reaches"]["kind"] == "read_out"
    assert (report.json["causes"], report.json["extras"]) == ([], [])


def test_results_of_a_pool_that_are_used_in_another_order_differ():
    def program(changed):
        rows = in_pool(torch.exp, torch.randn(6, 2), 3)
        torch.stack(rows[::-1] if changed else rows).tolist()

    assert compare(program).first.op == "aten::stack"


def serve(threads, dtype=torch.float32, wrong=None):
    model, requests = nn.Sequential(nn.Linear(8, 8), nn.Tanh()).to(dtype), torch.randn(20, 3, 8)

    def answer(number):
        return (model(requests[number].to(dtype)) * (3 if number == wrong else 2)).tolist()

    in_pool(answer, range(20), threads)


def test_models_in_a_pool_are_compared_under_a_tolerance():
    def program(changed, wrong=None):
        serve(3 + changed, *((torch.float64, wrong) if changed else ()))

    agreement(program, rtol=1e-4)
    first = compare(lambda changed: program(changed, 11), rtol=1e-4).first
    assert (first.op, first.args[1]) == ("aten::mul", 3)


def test_a_pool_with_more_calls_than_are_held_at_once():
    def program(changed):
        def count(start):
            x = torch.full((1,), start + changed * 1e-7, dtype=torch.float64)
            for step in range(20_000):
                x = x + (2000 if changed and (start, step) == (2e6, 19_000) else 1)
            x.item()

        for start in (1e6, 2e6):
            thread = threading.Thread(target=count, args=(start,))
            thread.start()
            thread.join()

    report = compare(program, rtol=1e-6)
    assert (report.first.args[1], report.json["only_in_a"], report.json["only_in_b"]) == (
        2000,
        0,
        0,
    )


LOADER = """
    import sys
    import torch

    workers, spread = int(sys.argv[1]), float(sys.argv[2])

    class Rows(torch.utils.data.Dataset):
        rows = torch.arange(200.0).view(40, 5)

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            return self.rows[index] / (spread if index == 5 else 100)

    if __name__ == "__main__":
        torch.manual_seed(0)
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters())
        loader = torch.utils.data.DataLoader(Rows(), 2, num_workers=workers)
        for _, batch in zip(range(4), loader):
            (model(batch[:, :4]) - batch[:, 4:]).square().mean().backward()
            optimizer.step()
"""


def test_a_loader_may_have_any_number_of_workers_and_load_ahead(folder):
    script = write("train.py", LOADER)

    def record(workers, spread="100"):
        assert warm_run("--values", "-o", workers + spread, script, workers, spread).returncode == 0
        return torchtap.load(workers + spread)

    alone, two, wrong = record("0"), record("2"), record("3", "50")
    for a, b in ((alone, two), (two, alone)):
        assert a.diff(b).identical, str(a.diff(b))
    assert alone.diff(two).json["only_in_a"] == 0
    for a, b in ((alone, wrong), (wrong, alone), (two, wrong)):
        report = a.diff(b)
        assert (report.kind, report.first.op) == ("arguments", "aten::div"), str(report)
        assert report.json["causes"] == []


JOB = """
    import sys
    import torch
    from torch import nn
    from ranks import run_on_ranks

    def work(rank):
        torch.manual_seed(rank)
        net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
        model = net if sys.argv[1] == "unwrapped" else nn.parallel.DistributedDataParallel(net)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(4):
            optimizer.zero_grad()
            model(torch.randn(6, 4)).square().mean().backward()
            if (sys.argv[1], rank) == (f"clipped_at_{step}", 2):
                net[2].weight.grad.clamp_(-1e-3, 1e-3)
            optimizer.step()

    run_on_ranks(work, 3)
"""


def record_job(variant):
    done = warm_run("--values", "-o", variant, write("job.py", JOB), variant, env=WITH_SUPPORT)
    assert done.returncode == 0, done.stderr
    return torchtap.load(variant)


def test_replicas_are_in_sync_although_their_batches_differ(folder):
    job = record_job("healthy")
    done = cli("diff", job.path, "--replicas")
    assert (done.returncode, done.stdout.splitlines()[0]) == (
        0,
        "The replicas are in sync: 3 ranks have the same 6 parameters throughout 4 steps.",
    )
    calls = job.diff(ranks=(0, 1))
    assert (calls.identical, calls.json["replicas"]["in_sync"]) == (False, True)
    assert "The replicas are in sync: ranks 0 and 1" in str(calls)


@pytest.mark.parametrize("step", [1, 3])
def test_the_update_that_parts_the_replicas_is_named(step, folder):
    job = record_job(f"clipped_at_{step}")
    assert job.diff(ranks=(0, 1), replicas=True).identical
    report = job.diff(replicas=True)
    first = report.first
    assert (report.kind, first.phase, first.step, first.rank) == ("replicas", "optimizer", step, 2)
    assert f"after step {step}, ranks 0 and 2 differ in 1 of 6 parameters" in str(report)
    assert report.json["parameter"].endswith("2.weight")


def test_replicas_that_never_were_in_sync(folder):
    done = cli("diff", record_job("unwrapped").path, "--replicas", "--json")
    assert (done.returncode, json.loads(done.stdout)["replicas"]["from_start"]) == (1, True)
    with torchtap.record(values=True) as alone:
        nn.Linear(1, 1)(torch.ones(1))
    assert_error(cli("diff", alone.path, "--replicas"), "cannot tell", "no two ranks")
