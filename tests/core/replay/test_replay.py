"""Whatever way data enters a run, a replay gives every recorded hash."""

import ctypes
import json
import os
import threading

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import opinfo_sweep
import torchtap
from cases import programs, record_case
from commands import assert_error, cli, here, only
from forks import forked
from jobs import record_job
from ranks import run_on_ranks

pytestmark = pytest.mark.usefixtures("own_torch_state", "folder")

LARGE = 1 << 19  # In float32, a summary of that many is cached even if NumPy shares it.


def assert_reproduces(trace, **counts):
    report = trace.replay()
    assert report.reproduced, str(report)
    assert report.json["checked"] > 0
    assert {key: report.json[key] for key in counts} == counts
    return report


def data_bytes(trace):
    return sum(file.stat().st_size for file in trace.path.glob("*.data"))


@programs("nan")
def test_the_nan_cases(program):
    assert_reproduces(record_case(program, replayable=True), unchecked=0)


@programs("diverge")
def test_the_diverge_cases(program):
    for side in "ab":
        assert_reproduces(record_case(program, side, replayable=True), unchecked=0)


def test_a_part_of_the_opinfo_sweep():
    counts, failures = opinfo_sweep.sweep(2, share=0.2, judge=opinfo_sweep.check_replay)
    assert failures == []
    assert counts["same"] > 150


def train(model, steps, make_batch=lambda: torch.randn(8, 64)):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        with torch.autocast("cpu"):
            loss = checkpoint(model, make_batch(), use_reentrant=False).square().mean()
        loss.backward()
        optimizer.step()


def dropout_model():
    return nn.Sequential(
        nn.Linear(64, 1024), nn.Dropout(), nn.BatchNorm1d(1024), nn.Linear(1024, 64)
    )


def test_only_the_weights_and_a_few_generator_states_are_stored():
    model = dropout_model()
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    with torchtap.record(replayable=True) as trace:
        train(model, 5)
    assert_reproduces(trace)
    assert 0.95 * weights < data_bytes(trace) < 1.1 * weights


def test_equal_data_is_stored_once():
    small, large = np.random.rand(1000), np.random.rand(LARGE)
    with torchtap.record(replayable=True) as trace:
        for _ in range(10):
            torch.tensor(small).sum() + torch.tensor(large).sum()
    assert_reproduces(trace)
    assert data_bytes(trace) == small.nbytes + large.nbytes


def test_a_window_starts_from_the_state_that_it_finds():
    model = dropout_model()
    with torchtap.record(replayable=True, steps=["3:4", "6:8"]) as trace:
        train(model, 8)
    assert {call.step for call in trace} == {3, 6, 7}
    assert "6:8" in str(assert_reproduces(trace))
    assert torch.equal(trace.tensor("0.weight"), model[0].weight)


@pytest.mark.parametrize("size", [8, LARGE])
@pytest.mark.parametrize("read", ["x", "x[1:]", "x.view(2, -1).T", "x[2:4]", "x[::3]"])
@pytest.mark.parametrize("owner", ["torch", "numpy"])
def test_numpy_changes_one_element(size, read, owner):
    with torchtap.record(replayable=True) as trace:
        x = torch.rand(size) if owner == "torch" else torch.from_numpy(np.ones(size, "f"))
        array = x.numpy()
        for value in (5, 6, 5):
            eval(read).sum()
            array[3] = value
            eval(read).sum()
            x.mul_(2)
    assert_reproduces(trace)


@pytest.mark.parametrize("changed", ["weight", "batch"])
def test_numpy_changes_one_element_beside_weights_from_safetensors(changed):
    safetensors.torch.save_file({"weight": torch.rand(LARGE)}, "model.safetensors")
    array = np.ones(LARGE, "f")
    with torchtap.record(replayable=True) as trace:
        weight = safetensors.torch.load_file("model.safetensors")["weight"]
        torch.empty(0).set_(weight.untyped_storage())
        batch = torch.from_numpy(array)
        for value in (5, 6):
            weight @ batch
            (weight.numpy() if changed == "weight" else array)[3] = value
            weight @ batch
    assert_reproduces(trace)


@pytest.mark.parametrize("size", [8, LARGE])
def test_an_extension_writes_through_the_address(size):
    with torchtap.record(replayable=True) as trace:
        for x in (torch.zeros(size), torch.empty(size)):
            x[:2].fill_(1)
            x.isnan()
            ctypes.memset(x.data_ptr() + 12, 0x3F, 4)
            x.view(2, -1).T.clone()
    assert_reproduces(trace)


@pytest.mark.parametrize("read", ["x", "x.T", "x[:20]"])
def test_an_extension_writes_with_no_sign_of_it(read):
    x = torch.zeros(64, 200)
    address = x.data_ptr()
    with torchtap.record(replayable=True) as trace:
        x.normal_()
        ctypes.memset(address, 0x3F, 8)
        eval(read).exp()
    assert_reproduces(trace)


def test_a_write_that_the_recorder_misses_is_reported():
    x = torch.zeros(LARGE)
    address = x.data_ptr()
    with torchtap.record("out.ttap", replayable=True) as trace:
        x.normal_()
        ctypes.memset(address + 4, 0x3F, 4)
        x[:8].exp().sum()
    line = here() - 1
    report = trace.replay()
    assert (report.first.op, report.first.line, report.json["kind"]) == (
        "aten::exp",
        line,
        "arguments",
    )
    assert report.json["differing"] == 2
    with pytest.warns(torchtap.TraceWarning, match="does not match its recorded hash"):
        trace.tensor(only(trace, "sum").outputs[0].id)
    done = cli("replay", "out.ttap")
    assert done.returncode == 1
    assert "aten.exp, does not reproduce" in done.stdout


def test_a_mapped_data_set_is_stored_only_where_it_is_read():
    rows = np.memmap("rows", "f", "w+", shape=(100_000, 64))
    rows[:2000] = np.random.rand(2000, 64)
    with torchtap.record(replayable=True) as trace:
        data = torch.from_numpy(rows)
        data[10:20].sum(), data[torch.tensor([5, 900])].sum(), data[:1000, 7].sum()
    assert_reproduces(trace)
    assert data_bytes(trace) < 10_000


def test_generators_of_the_program_and_seeds():
    own = torch.Generator().manual_seed(1)
    with torchtap.record(replayable=True) as trace:
        for seed in range(3):
            torch.randn(3), torch.randn(3, generator=own), torch.randperm(9, generator=own)
            torch.manual_seed(seed)
            torch.multinomial(torch.rand(5), 2), F.rrelu(torch.randn(4), training=True)
            with torch.random.fork_rng(devices=[]):
                torch.rand(2)
    assert_reproduces(trace, stored=0)


@forked
def test_kernels_get_the_global_state_of_the_run_and_the_caller_keeps_its_own():
    def state():
        return (
            torch.get_num_threads(),
            torch.get_default_dtype(),
            torch.backends.mkldnn.enabled,
            torch.are_deterministic_algorithms_enabled(),
            torch.is_autocast_enabled("cpu"),
            torch.get_autocast_dtype("cpu"),
            torch.get_rng_state().tolist(),
            float(torch.tensor(1e-40) * 1),
        )

    with torchtap.record(replayable=True) as trace:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            torch.rand(100_003).sum()
        nn.LSTM(4, 4)(torch.randn(3, 2, 4))[0].sum().backward()
        with torch.autocast("cpu", torch.float16):
            (
                torch.cdist(torch.rand(30, 4), torch.rand(30, 4)),
                F.bilinear(*torch.rand(2, 3, 4), torch.rand(2, 4, 4)),
            )
        torch.backends.mkldnn.enabled = False
        F.conv2d(torch.rand(2, 8, 9, 9), torch.rand(8, 8, 3, 3))
        torch.set_flush_denormal(True)
        torch.full((4,), 1e-30) * 1e-10
        torch.set_default_dtype(torch.float64)
        torch.use_deterministic_algorithms(True)
        torch.arange(3) / 7
    torch.set_flush_denormal(False)
    torch.set_default_dtype(torch.float32)
    torch.use_deterministic_algorithms(False)
    torch.set_num_threads(2)
    torch.backends.mkldnn.enabled = True
    before = state()
    with torch.inference_mode(), torchtap.record() as watching:
        assert_reproduces(trace)
    assert state() == before
    assert len(watching) == 0


def test_aliases_lazy_bits_and_resizing():
    with torchtap.record(replayable=True) as trace:
        z = torch.randn(4, 4, dtype=torch.cfloat)
        z.conj().mul_(z.clone()), z.conj().imag.exp(), z.sum()
        out = torch.empty(0)
        torch.cat([z.real, z.imag], out=out).resize_(100)[40:].fill_(1)
        out[:32].sum(), out[40:].view(torch.int32).max()
        x = torch.rand(6, requires_grad=True)
        y = x * 2
        y[::2].mul_(y[1::2].clone()).sum().backward()
        torch.empty(0).set_(x.grad.untyped_storage(), 1, (2,)).neg()
        torch.func.jvp(lambda a: a.clone().sin_(), (torch.rand(3),), (torch.rand(3),))
        torch.vmap(torch.func.grad(lambda a: a.cos().sum()))(torch.rand(2, 3)).sum()
        torch._foreach_add_([x.grad, out], 1), x.grad.sum()
    assert_reproduces(trace)


def test_what_cannot_be_run_again_is_stored():
    @torch.library.custom_op("torchtap_test::noisy", mutates_args=["count"])
    def noisy(x: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
        count += 1
        return torch.from_numpy(x.numpy() + np.random.rand(1).astype("f"))

    with torchtap.record(replayable=True) as trace:
        count = torch.zeros(1)
        result = noisy(torch.ones(3), count)
        (torch.eye(3).to_sparse() @ result[:, None]).sum() + count
        torch.nested.nested_tensor([result, result[:2]], layout=torch.jagged).sin().values().sum()
        with pytest.raises(IndexError):
            result.index_add_(0, torch.tensor([0, 7]), torch.ones(2))
        result.sum(), torch.ones(2, device="meta").neg()
    report = assert_reproduces(trace, failed=1)
    stored = {each["op"]: each["count"] for each in report.json["stored_operators"]}
    assert report.json["stored"] == sum(stored.values()) >= 4
    assert stored["aten.lift_fresh.default"] >= 2
    assert "were stored: aten.lift_fresh.default" in str(report)


@forked
def test_a_compiled_model():
    model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Dropout(), nn.Linear(8, 2))
    with torchtap.record(replayable=True) as trace:
        output = torch.compile(model)(torch.randn(4, 8))
        output.sum().backward()
        torch.optim.SGD(model.parameters()).step()
    assert assert_reproduces(trace).json["stored"] > 0
    assert torch.equal(trace.tensor("0.weight"), model[0].weight)


def test_threads_that_share_a_weight():
    weight = torch.rand(64, 64)

    def work(seed):
        generator = torch.Generator().manual_seed(seed)
        for _ in range(50):
            (torch.rand(4, 64, generator=generator) @ weight).sum()

    with torchtap.record(replayable=True) as trace:
        threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
    assert_reproduces(trace, ran=600)


class NoisyImages(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.from_numpy(np.random.rand(64).astype("f")) + torch.randn(64)


def load_with_workers():
    batches = iter(torch.utils.data.DataLoader(NoisyImages(), 2, shuffle=True, num_workers=2))
    train(dropout_model(), 4, lambda: next(batches))


@forked
def test_dataloader_workers():
    assert record_job("out.ttap", load_with_workers, replayable=True) == 0
    trace = torchtap.load("out.ttap")
    assert len({call.pid for call in trace}) == 3
    assert_reproduces(trace)


def train_on_rank(rank):
    torch.manual_seed(rank)
    model = nn.parallel.DistributedDataParallel(dropout_model())
    train(model, 3)
    gathered = [torch.empty(2) for _ in range(2)]
    dist.all_gather(gathered, torch.rand(2), async_op=True).wait()
    torch.save({"weight": model.module[0].weight, "gathered": torch.stack(gathered)}, f"{rank}.pt")


@forked
def test_one_rank_of_ddp_needs_no_other():
    assert record_job("out.ttap", run_on_ranks, train_on_rank, replayable=True) == 0
    trace = torchtap.load("out.ttap")
    both = assert_reproduces(trace)
    assert 0 < trace.replay(rank=1).json["ran"] < both.json["ran"]
    for file in trace.path.glob(f"{next(trace.calls(rank=0)).pid}-*"):
        file.unlink()
    assert_reproduces(trace)
    saved = torch.load("1.pt")
    assert torch.equal(trace.tensor("module.0.weight"), saved["weight"])
    assert torch.equal(trace.tensor(only(trace, "stack").outputs[0].id), saved["gathered"])


def test_a_budget_is_kept_and_its_cost_is_said(capfd):
    model = nn.Linear(64, 8)
    with torchtap.record("out.ttap", replayable=True, max_size="1MB") as trace:
        train(model, 20, lambda: torch.tensor(np.random.rand(400, 64), dtype=torch.float))
    assert capfd.readouterr().err.count("leaves out some data (it would exceed --max-size)") == 1
    assert 500_000 < sum(map(os.path.getsize, trace.path.iterdir())) <= 1_000_000
    done = cli("replay", "out.ttap", "--json")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["reproduced"], answer["differing"]) == (2, False, 0)
    step = answer["first_not_replayed"]["step"]
    assert 2 < step < 10
    assert "--max-size" in answer["gaps"][0]
    trace.tensor("weight", at=next(trace.calls(step=step - 1)).index)
    with pytest.raises(torchtap.TraceError, match=r"cannot compute .*--max-size"):
        trace.tensor("weight")


def test_overlapping_recordings_each_have_their_data():
    weight = torch.rand(5)
    with torchtap.record(replayable=True) as outer, torchtap.record(values=True) as plain:
        doubled = weight * 2
        with torchtap.record(replayable=True) as inner:
            product = doubled * weight
        product.sum()
    assert_reproduces(outer, ran=3)
    assert_reproduces(inner, ran=1)
    assert data_bytes(plain) == 0
    assert plain.text() == outer.text()
    assert plain.diff(outer).identical


def test_a_trace_without_data_is_refused_and_force_replaces_one_with_data():
    for replayable in (True, False):
        with torchtap.record("out.ttap", values=True, replayable=replayable, force=True):
            torch.tensor([1.0]).neg()
    assert_error(cli("replay", "out.ttap"), "holds no data", "--replayable")
    assert_error(cli("run", "--replayable", "--upcast", "mm", "-c", "pass"), "--upcast")
