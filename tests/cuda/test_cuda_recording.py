"""Recording on a GPU: the program is unchanged, and origins and facts hold on autograd's thread."""

import pytest
import torch
from torch import nn

import torchtap
from commands import here, only, record_code
from probes import expected_names, probe, probed_names


def train(steps=3, wrap=lambda model: model, fused=False):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(), nn.LayerNorm(16), nn.Linear(16, 2)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused or None)
    scaler, called, losses = torch.amp.GradScaler(), wrap(model), []
    for batch in torch.randn(steps, 4, 8, device="cuda"):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.float16):
            loss = called(batch).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    return model, optimizer, losses


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("values", [False, True])
def test_mixed_precision_training_gives_the_same_bits_and_has_its_names(values, fused):
    model, _, losses = train(8, fused=fused)
    state = torch.cuda.get_rng_state()
    with torchtap.record(values=values) as trace:
        watched, optimizer, seen = train(8, fused=fused)
        expected = probe(expected_names(watched, optimizer))
    assert seen == losses
    assert all(map(torch.equal, model.parameters(), watched.parameters()))
    assert torch.equal(state, torch.cuda.get_rng_state())
    assert probed_names(trace) == expected
    if values:
        report = trace.nan()
        assert (report.found, report.json["unchecked"]) == (False, 0)


def test_without_values_it_takes_no_memory_and_never_waits():
    def peak():
        model = nn.Linear(512, 512, device="cuda")
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.set_sync_debug_mode("error")
        try:
            model(torch.ones(64, 512, device="cuda")).sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return torch.cuda.max_memory_allocated()

    peak()
    bare = peak()
    with torchtap.record():
        assert peak() == bare


def test_backward_on_the_devices_thread_has_its_forward_call():
    model = nn.Sequential(nn.Linear(3, 2, bias=False)).cuda()
    with torchtap.record() as trace:
        y, line = model(torch.ones(4, 3, device="cuda")), here()
        y.sum().backward()
    forward, backward = trace.calls(op="mm")
    assert backward.tid != forward.tid
    assert (backward.phase, backward.module, backward.user_line) == ("backward", "0", line)
    assert (backward.forward.index, backward.inputs[0].device) == (forward.index, "cuda:0")
    assert "0.weight.grad" in {one.name for call in trace for one in call.outputs}


def test_errors_have_their_messages_in_forward_and_on_the_devices_thread():
    x = torch.ones(2, device="cuda", requires_grad=True)
    y = x.clone()
    y.register_hook(lambda gradient: gradient @ torch.ones(5, device="cuda"))
    with torchtap.record(values=True) as trace:
        with pytest.raises(torch.OutOfMemoryError) as full:
            torch.empty(2**40, device="cuda")
        with pytest.raises(RuntimeError) as mismatched:
            y.sum().backward()
    assert [(call.error.type, call.error.message) for call in trace if call.raised] == [
        (caught.typename, str(caught.value)) for caught in (full, mismatched)
    ]


def test_a_device_side_assert_ends_the_program_as_it_would_bare(folder):
    code = 'torch.ones(2, device="cuda")[torch.tensor([5], device="cuda")].sum().item()'
    done = record_code(code, "--values")
    assert (done.returncode, "device-side assert" in done.stderr) == (1, True)
    with pytest.warns(torchtap.TraceWarning, match="device-side assert"):
        assert only(torchtap.load("out.ttap"), "index").inputs[0].device == "cuda:0"


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_model_gives_the_same_losses(mode):
    def losses():
        torch.compiler.reset()
        return train(6, lambda model: torch.compile(model, mode=mode))[2]

    bare = losses()
    with torchtap.record(values=True) as trace:
        assert losses() == bare
    read = [call for call in trace.calls(op="_local_scalar_dense") if call.results[0] in bare]
    assert [call.inputs[0].summary.max for call in read] == bare


def test_nccl_collectives_have_their_group_and_no_completion(folder):
    code = """
        import torch.distributed as dist
        from torch.distributed.fsdp import fully_shard

        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        for _ in range(2):
            dist.all_reduce(torch.ones(2, device="cuda"), group=dist.new_group([0]))
        for wrap in (torch.nn.parallel.DistributedDataParallel, fully_shard):
            model = wrap(torch.nn.Linear(2, 2).cuda())
            model(torch.ones(1, 2, device="cuda")).sum().backward()
            torch.optim.SGD(model.parameters(), foreach=False).step()
        dist.destroy_process_group()
    """
    done = record_code(code, "--values")
    assert done.returncode == 0, done.stderr
    trace = torchtap.load("out.ttap")
    found = [call.collective for call in trace.calls(op="c10d::allreduce_")]
    assert [(one.group, one.ranks, one.sequence, one.state) for one in found[:2]] == [
        (group, (0,), 1, "unknown") for group in "12"
    ]
    updates = [
        [one.name for one in call.inputs] for call in trace.calls(op="add_", phase="optimizer")
    ]
    for name in ("module.weight", "bias"):
        assert [name, f"{name}.grad"] in updates
    assert not trace.nan().found


def test_a_kernel_is_overridden_and_a_handler_sees_backward():
    x, seen = torch.ones(2, device="cuda", requires_grad=True), []
    with torchtap.override("aten::neg", lambda original, x: original(x) * 2, key="CUDA"):
        assert (x.neg().tolist(), x.cpu().neg().tolist()) == ([-2, -2], [-1, -1])
    with torchtap.intercept(lambda *_, **__: seen.append(1) or NotImplemented, ops="aten::cos"):
        x.sin().sum().backward()
    assert seen == [1]
