"""CUDA graphs under `--values`. tests/device has what any accelerator must do."""

import threading

import torch
from torch import nn

import torchtap
from commands import only


def test_a_graph_is_captured_unchanged_and_its_replays_leave_no_stale_summary():
    x, graph = torch.zeros(1 << 20, device="cuda"), torch.cuda.CUDAGraph()
    with torchtap.record(values=True) as trace:
        with torch.cuda.graph(graph):
            x[9].add_(1)
            torchtap.step()
            x[9].mul_(2)
        for _ in range(3):
            graph.replay()
            x.neg()
    assert not only(trace, "add_").inputs[0].written.checked
    assert [call.inputs[0].summary.max for call in trace.calls(op="neg")] == [2, 6, 14]


def test_another_threads_summaries_do_not_end_a_capture():
    x, y, graph = (
        torch.zeros(2, device="cuda"),
        torch.zeros(2, device="cuda"),
        torch.cuda.CUDAGraph(),
    )

    def work():
        with torch.cuda.stream(side):
            for _ in range(100):
                y.add_(1)

    side = torch.cuda.Stream()
    with torchtap.record(values=True) as trace:
        x.neg()
        with torch.cuda.graph(graph):
            x.mul_(2)
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
        graph.replay()
    assert [call.inputs[0].written.max for call in trace.calls(op="add_")] == list(range(1, 101))


def test_a_nan_from_a_replayed_region_is_blamed_on_that_region(capfd):
    torch.compiler.reset()
    weight = nn.Parameter(torch.ones(8, device="cuda"))
    function = torch.compile(lambda x: (x * weight).log().sum(), mode="reduce-overhead")
    with torchtap.record(values=True) as trace:
        for step in range(6):
            weight.grad = None
            function(torch.full((8,), 4.5 - step, device="cuda")).backward()
            torchtap.step()
    assert any(call.op.startswith("inductor::triton_") for call in trace)
    report = trace.nan()
    assert (report.cause, report.origin.step) == ("compiled_region", 5)
    assert "torchtap" not in capfd.readouterr().err
