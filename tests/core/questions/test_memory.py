"""What `memory` counts, and why it says that a tensor is alive."""

import copy
import json
import os
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchtap
from commands import WITH_SUPPORT, assert_error, cli, only, write
from forks import forked
from memory_accuracy import profiled_peak, recorded
from memory_truth import line_of
from warm import warm_run

MB = 1_000_000


def block(size):
    return torch.empty(size, dtype=torch.uint8)


def alive(trace, op=None):
    """At the peak, or at the only call of `op`."""
    at = None if op is None else only(trace, op).index
    return trace.memory(at=at).json["devices"][0]["alive"]


def test_the_peak_has_its_call_and_every_grouping_adds_up_to_it():
    def program():
        first = block(1000)
        block(5000)
        torchtap.step()
        return first, block(3000), torch.zeros(3000, dtype=torch.uint8)

    trace = recorded(program)
    (device,) = (report := trace.memory()).devices
    assert (report.peak_bytes, device.call.op, device.call.step) == (7000, "aten::zeros", 1)
    for by in ("kind", "module", "line"):
        assert sum(group["bytes"] for group in trace.memory(by=by).json["live"]) == 7000
    lines = {group["line"]: group["bytes"] for group in trace.memory(by="line").json["live"]}
    assert lines == {line_of(block, "empty"): 4000, line_of(program, "zeros"): 3000}
    assert [trace.memory(at=index).devices[0].bytes for index in range(4)] == [
        1000,
        6000,
        4000,
        7000,
    ]


@pytest.mark.usefixtures("own_torch_state")
def test_the_temporaries_of_a_kernel_count():
    def program():
        torch.set_num_threads(1)
        torch.logsumexp(torch.ones(100, 1000), 1)

    peak = alive(recorded(program))
    assert peak["bytes"] == profiled_peak(program) > 800_000
    hidden = [each for each in peak["largest"] if each["shape"] is None]
    assert (hidden[0]["bytes"], hidden[0]["op"], hidden[0]["kind"]) == (
        400_000,
        "aten::logsumexp",
        "temporary",
    )


@pytest.mark.parametrize("options", [{"values": True}, {"replayable": True}, {"inner": True}])
def test_the_other_options_change_no_amount(options):
    def program():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(100, 800), nn.Dropout(), nn.Linear(800, 400))
        model(torch.randint(100, (200,))).t().logsumexp(0).sum().backward()

    plain, other = recorded(program), recorded(program, **options)
    for at in (None, *range(0, len(plain), 3)):
        assert plain.memory(at=at).devices[0].by_kind == other.memory(at=at).devices[0].by_kind


def test_storages_that_bypass_the_dispatcher_count_from_their_allocation():
    def program():
        block(3000)
        copies = [copy.deepcopy(old), torch.UntypedStorage(500)]
        copies[0].neg_()

    old = block(2000)
    trace = recorded(program)
    assert (trace.memory().peak_bytes, trace.memory().devices[0].call.index) == (5000, 0)
    end = alive(trace, "neg_")
    assert (end["allocated_bytes"], end["existing_bytes"]) == (2500, 2000)


def test_a_storage_that_is_resized_as_fsdp_does_stays_a_parameter():
    def program():
        model(x)
        model.weight.untyped_storage().resize_(0)
        x.neg_()
        model.weight.untyped_storage().resize_(40_000)
        model(x).abs()

    model, x = nn.Linear(100, 100, bias=False), torch.ones(100)
    trace = recorded(program)
    parameters = [alive(trace, op)["by_kind"][0]["bytes"] for op in ("neg_", "abs")]
    assert parameters == [0, 40_000]


def test_older_memory_counts_from_the_start_until_it_is_freed():
    def program():
        block(1000).neg_()
        old.pop().abs_()
        block(1500).sign_()

    old = [block(4000)]
    trace = recorded(program)
    peak, end = alive(trace), alive(trace, "sign_")
    assert (peak["bytes"], peak["existing_bytes"], end["bytes"]) == (5000, 4000, 1500)
    assert "Of that, 4.00 kB existed before the recording began." in str(trace.memory())


def test_mapped_and_numpy_memory_is_shown_apart_and_counted_once(tmp_path):
    def program():
        array = np.zeros(3000, np.uint8)
        own = block(100)
        kept = [torch.from_numpy(each) for each in (array[:500], array, array[7:], own.numpy())]
        kept.append(torch.from_file(str(path), size=900, dtype=torch.uint8))
        own.neg_()
        del kept[:2]
        own.abs_()
        kept.clear()
        own.sign_()

    path = tmp_path / "data"
    path.write_bytes(bytes(900))
    trace = recorded(program)
    moments = [alive(trace, op) for op in ("neg_", "abs_", "sign_")]
    assert [(each["external_bytes"], each["allocated_bytes"]) for each in moments] == [
        (3900, 100),
        (3900, 100),
        (0, 100),
    ]


def test_a_weight_that_is_loaded_as_bytes_has_its_own_type():
    def program():
        layer.weight = nn.Parameter(block(4000).view(torch.float32).view(10, 100))
        layer(torch.ones(100))

    layer = nn.Linear(100, 10, bias=False)
    largest = alive(recorded(program))["largest"][0]
    assert (largest["name"], largest["dtype"], largest["shape"]) == ("weight", "float32", [10, 100])


def test_meta_and_fake_tensors_have_no_memory():
    from torch._subclasses.fake_tensor import FakeTensorMode

    def program():
        kept = [torch.empty(MB, device="meta").neg()]
        with FakeTensorMode():
            kept.append(torch.empty(MB).neg())
        block(5000)

    assert [(d.device, d.peak_bytes) for d in recorded(program).memory().devices] == [("cpu", 5000)]


def test_it_says_why_each_tensor_is_alive():
    def program():
        saved = weight.exp().sum()
        pinned = torch.ones(5000)[:10]
        forgotten = torch.zeros(6000)
        forgotten[0].item()
        needed = torch.full((7000,), 2.0)
        for _ in range(30):
            pinned.neg_()
        pinned.abs_()
        needed.sum()
        saved.backward()

    weight = torch.ones(4000, requires_grad=True)
    trace = recorded(program)
    blocks = {each["bytes"]: each for each in alive(trace, "abs_")["largest"] if each["op"]}
    whys = [blocks[4 * size]["why"] for size in (4000, 5000, 6000, 7000)]
    assert whys == ["saved", "view", "unused", None]
    saver = blocks[16_000]["saved_for"]
    assert (saver["node"], saver["line"]) == ("ExpBackward0", line_of(program, "exp"))
    assert blocks[20_000]["view_bytes"] == 40
    assert blocks[24_000]["last_used_at"] == only(trace, "_local_scalar_dense").index
    text = str(trace.memory(at=only(trace, "abs_").index))
    assert "saved for ExpBackward0 at" in text
    assert "pinned by a view of 40 B" in text


def test_a_result_that_outlives_its_node_is_no_longer_an_activation():
    def program():
        kept = weight.sin().exp()
        kept.sum().backward()
        weight.grad.neg_()

    weight = torch.ones(1000, requires_grad=True)
    trace = recorded(program)
    saved = [
        trace.memory(at=only(trace, op).index).devices[0].by_kind["activation"]
        for op in ("ones_like", "neg_")
    ]
    assert saved == [4000, 0]


def test_what_a_custom_function_or_a_hook_saves_is_an_activation():
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(torch.zeros(500))
            return x + x

        @staticmethod
        def backward(_, gradient):
            return gradient + gradient

    def program():
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.half, torch.Tensor.float):
            hidden = weight.exp()
        Twice.apply(hidden).sum().backward()

    weight = torch.ones(1000, requires_grad=True)
    assert alive(recorded(program), "ones_like")["saved_bytes"] == 2000 + 2000


def test_parameters_gradients_and_state_outside_any_module_have_their_kinds():
    def program():
        optimizer = torch.optim.SGD([weight], momentum=0.9)
        for _ in range(3):
            optimizer.zero_grad()
            (weight * 2).sum().backward()
            optimizer.step()

    weight = torch.ones(1000, requires_grad=True)
    trace = recorded(program)
    kinds = trace.memory(at=len(trace) - 1).devices[0].by_kind
    assert [kinds[kind] for kind in ("parameter", "gradient", "optimizer_state")] == [4000] * 3


def test_memory_that_threads_pass_around_is_never_lost_or_counted_twice():
    def work():
        for size in range(1, 3000):
            shared.append(block(size % 50 + 1))
            shared.pop(0)

    def program():
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        block(10).neg_()

    shared = []
    trace = recorded(program)
    assert alive(trace, "neg_")["bytes"] == 10
    assert trace.memory().peak_bytes <= 8 * 50
    assert trace.to_arrow(table="lifetimes").num_rows == 4 * 2999 + 1


def test_recordings_may_overlap_and_follow_one_another():
    with torchtap.record(memory=True) as outer, torchtap.record() as plain:
        first = block(1000)
        with torchtap.record(memory=True) as inner:
            second = first + first
        del first
        second.neg_()
    with torchtap.record(memory=True) as later:
        second.neg_()
    assert (alive(outer)["allocated_bytes"], alive(outer, "neg_")["bytes"]) == (2000, 1000)
    assert (alive(inner)["allocated_bytes"], alive(inner)["existing_bytes"]) == (1000, 1000)
    assert alive(later)["existing_bytes"] == 1000
    with pytest.raises(torchtap.TraceError, match="no allocations"):
        plain.memory()


def _train(steps):
    model = nn.Sequential(nn.Linear(50, 50), nn.GELU(), nn.Linear(50, 50))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.ones(400, 50)).sum().backward()
        optimizer.step()


@pytest.mark.filterwarnings("ignore::torchtap.TraceWarning")
@pytest.mark.parametrize(
    ("steps", "options", "note"),
    [(14, {"steps": ["2:7", "9:14"]}, "Only steps"), (1500, {"max_size": "1MB"}, "oldest calls")],
)
def test_a_part_of_a_steady_run_has_the_peak_of_the_whole(steps, options, note):
    whole = recorded(lambda: _train(3)).memory().devices[0]
    report = recorded(lambda: _train(steps), **options).memory()
    assert (report.devices[0].by_kind, report.growth) == (whole.by_kind, ())
    assert note in str(report)


def _on_rank(rank):
    model = nn.parallel.DistributedDataParallel(nn.Linear(100, 100))
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(5):
        optimizer.zero_grad()
        model(torch.ones(1000 * (rank + 1), 100)).sum().backward()
        optimizer.step()


def test_each_rank_and_worker_has_its_own_peak(folder):
    imports = {"PYTHONPATH": os.path.dirname(__file__) + os.pathsep + WITH_SUPPORT["PYTHONPATH"]}
    program = """
        import torch
        from ranks import run_on_ranks
        from test_memory import _on_rank
        workers = {"num_workers": 1, "multiprocessing_context": "fork"}
        for batch in torch.utils.data.DataLoader(torch.ones(40, 100), 4, **workers):
            batch.sum()
        run_on_ranks(_on_rank)
    """
    done = warm_run("--memory", "-o", "out.ttap", write("main.py", program), env=imports)
    assert done.returncode == 0, done.stderr
    trace = torchtap.load("out.ttap")
    report = trace.memory()
    assert [(d.rank, d.by_kind["parameter"]) for d in report.devices] == [
        (1, 40_400),
        (0, 40_400),
        (None, 0),
    ]
    assert [d.by_kind["input"] for d in report.devices[:2]] == [800_000, 400_000]
    assert not report.found
    assert trace.memory(rank=0).peak_bytes == report.devices[1].peak_bytes
    assert "The peak on cpu of rank 0" in str(report)
    assert_error(cli("memory", "out.ttap", "--rank", "2"), "no rank 2", "0, 1")


@forked
def test_a_compiled_step_has_the_profilers_peak():
    def step():
        for _ in range(5):
            model.zero_grad()
            losses.append(compiled(torch.ones(500, 64)).sum())
            losses[-1].backward()
            torchtap.step()
        model.zero_grad()
        losses.clear()

    model, losses = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)), []
    compiled = torch.compile(model)
    torch.set_num_threads(1)
    step()
    for values in (False, True):
        report = recorded(step, values=values).memory()
        assert report.json["devices"][0]["alive"]["allocated_bytes"] == profiled_peak(step)
        assert report.devices[0].by_kind["activation"] >= 500 * 256 * 4
        assert [line.cause for line in report.growth] == ["graph"]
        assert "TORCH_COMPILE_DISABLE" in str(report)


@pytest.mark.usefixtures("folder")
def test_the_command_prints_text_and_json_and_explains_bad_choices():
    with torchtap.record("out.ttap", memory=True) as trace:
        F.relu(nn.Sequential(nn.Linear(100, 100))(torch.ones(100)))
    done = cli("memory", "out.ttap")
    assert (done.returncode, done.stdout) == (0, str(trace.memory()))
    assert "0.weight f32[100, 100]" in done.stdout
    assert "Cannot tell whether memory grows" in done.stdout
    chosen = cli("memory", "out.ttap", "--by", "module", "--device", " CPU", "--at", "3", "--json")
    assert json.loads(chosen.stdout) == trace.memory(by="module", at=3).json
    assert_error(cli("memory", "out.ttap", "--device", "cuda"), "'cuda'", "its devices are cpu")
    assert_error(cli("memory", "out.ttap", "--at", "99"), "no call 99")
    with torchtap.record("plain.ttap") as plain:
        block(1)
    assert_error(cli("memory", "plain.ttap"), "run --memory")
    skipped = {rule.rule for rule in plain.check().skipped if rule.flag == "--memory"}
    assert skipped == {"memory-growth", "out-of-memory"}


def test_memory_events_that_damage_has_taken_leave_no_phantom_tensors(tmp_path):
    def in_a_thread(work):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    with torchtap.record(tmp_path / "out.ttap", memory=True) as trace:
        held = [block(1000), used := block(300)]
        in_a_thread(lambda: (held.clear(), block(1)))
        block(500).neg_()
    next(trace.path.glob("*.1.0.seg")).unlink()
    with pytest.warns(torchtap.TraceWarning) as caught:
        assert (alive(trace, "neg_")["bytes"], used.nbytes) == (500, 300)
    assert any("allocations and frees are missing" in str(each.message) for each in caught)
