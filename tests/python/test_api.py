"""torchtap.record(), log() and load()."""

import contextlib
import ctypes
import dataclasses
import gc
import io
import os
import threading
from pathlib import Path

import pytest
import torch

import torchtap
from commands import python, show_json


def ops(trace):
    return [call.op.removeprefix("aten::") for call in trace]


def attached():
    """Whether torch has a global observer, and what this process has open or mapped."""
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
    has_callbacks = library._ZN2at18hasGlobalCallbacksEv
    has_callbacks.restype = ctypes.c_bool
    mapped = Path("/proc/self/maps").read_text().count(".seg")
    return has_callbacks(), mapped, len(os.listdir("/proc/self/fd"))


def test_a_trace_reads_the_same_from_record_load_and_the_command_line(folder):
    with torchtap.record("deep/er.ttap") as trace:
        torch.ones(2, 3).max(1)
    assert trace.path == folder / "deep/er.ttap"
    assert trace.text().endswith("($1: f32[2], $2: i64[2]) = aten.max.dim($0, 1)\n")
    assert list(torchtap.load(trace.path)) == list(trace)
    assert len(trace) == 2
    assert [str(call) for call in trace] == trace.text().splitlines()
    fields = [field.name for field in dataclasses.fields(torchtap.Call)]
    assert [list(call) for call in show_json(trace.path)] == [fields, fields]


def test_recordings_nest_and_overlap():
    x = torch.ones(1)
    with contextlib.ExitStack() as last:
        with torchtap.record() as outer:
            x.sin()
            with torchtap.record() as inner:
                x.cos()
            late = last.enter_context(torchtap.record())
            x.tan()
        x.exp()
    assert (ops(outer), ops(inner), ops(late)) == (["sin", "cos", "tan"], ["cos"], ["tan", "exp"])
    assert inner.text() == "$1: f32[1] = aten.cos.default($0)\n"


def test_nothing_stays_attached_however_often_it_starts_and_stops():
    x = torch.ones(1)
    before = attached()
    assert before[:2] == (False, 0)
    for _ in range(300):
        with torchtap.record() as trace:
            x.neg()
            during = attached()
        x.abs()
        assert ops(trace) == ["neg"]
    assert during == (True, 1, before[2])
    assert attached() == before


def test_an_exception_passes_through_and_stops_the_recording():
    with pytest.raises(KeyError), torchtap.record() as trace:  # noqa: PT012
        torch.ones(1)
        raise KeyError
    assert ops(trace) == ["ones"]
    assert not attached()[0]


def test_recording_can_start_and_stop_inside_a_call():
    stack = contextlib.ExitStack()
    traces = []

    def toggle(x):
        stack.close() if traces else traces.append(stack.enter_context(torchtap.record()))

    with torch.library._scoped_library("api", "DEF") as library:
        library.define("toggle(Tensor x) -> ()")
        library.impl("toggle", toggle, "CPU")
        x = torch.ones(1)
        torch.ops.api.toggle(x)
        x.neg()
        torch.ops.api.toggle(x)
    assert traces[0].text().splitlines()[1:] == ["api.toggle.default($0)  # unfinished"]
    with torchtap.record() as after:
        x.abs()
    assert [(call.op, call.depth) for call in after] == [("aten::abs", 0)]


def test_a_temporary_trace_lives_as_long_as_it_is_used():
    with torchtap.record() as trace:
        torch.ones(1)
    path, calls = trace.path, iter(trace)
    del trace
    gc.collect()
    assert ops(calls) == ["ones"]
    del calls
    gc.collect()
    assert not path.exists()


def test_a_trace_can_be_read_while_it_is_recorded():
    with torchtap.record() as trace:
        torch.ones(1)
        with pytest.warns(torchtap.TraceWarning, match="still recording"):
            assert ops(trace) == ["ones"]


def test_a_trace_is_replaced_only_by_force(folder):
    with torchtap.record("a.ttap") as trace:
        torch.ones(1)
    with pytest.raises(FileExistsError, match="force=True"), torchtap.record("a.ttap"):
        pass
    assert ops(trace) == ["ones"]
    with torchtap.record("a.ttap", force=True):
        torch.zeros(1)
    assert ops(trace) == ["zeros"]


def test_a_path_need_not_be_utf8_and_the_directory_may_change(folder):
    name = os.fsdecode(b"caf\xe9 \n.ttap")
    with torchtap.record(name):
        os.chdir("/")
        torch.ones(1)
    assert ops(torchtap.load(folder / name)) == ["ones"]


def test_bad_arguments_name_the_remedy():
    with torchtap.record() as trace:
        pass
    with pytest.raises(ValueError, match="'call', 'op' or 'all'"):
        trace.calls("ops")
    with pytest.raises(ValueError, match="count from 0"):
        trace.text(start=-1)
    with pytest.raises(TypeError, match="open text file"), torchtap.log("ops.txt"):
        pass


def test_every_call_of_every_thread_is_recorded():
    def work():
        x = torch.ones(64, 64)
        barrier.wait()
        for _ in range(2000):
            x = x.t().sin()

    barrier = threading.Barrier(4)
    with torchtap.record() as trace:
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    newest = {}
    for call in trace:
        assert [tensor.id for tensor in call.inputs] == newest.get(call.tid, [])
        newest[call.tid] = [call.outputs[0].id]
    assert set(newest) == {thread.native_id for thread in threads}
    assert len(trace) == 4 * 4001


def test_threads_that_follow_one_another_share_files():
    with torchtap.record() as trace:
        for _ in range(100):
            thread = threading.Thread(target=torch.ones, args=(1,))
            thread.start()
            thread.join()
    assert [call.thread for call in trace] == list(range(1, 101))
    assert len(list(trace.path.iterdir())) < 50


def test_starting_and_stopping_is_safe_while_other_threads_run():
    stop = threading.Event()

    def work():
        x = torch.ones(32, 32)
        while not stop.is_set():
            torch.nn.functional.linear(x, x)

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    seen = set()
    try:
        for _ in range(100):
            with torchtap.record(inner=True) as trace:
                stop.wait(0.001)
            seen.update(call.op for call in trace.calls("all"))
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert {"aten::linear", "aten::t", "aten::mm"} <= seen


def test_a_forked_child_leaves_the_parents_recording_alone():
    done = python(
        "-c",
        """if True:
        import os, sys, torch, torchtap
        with torchtap.record() as trace:
            torch.ones(1)
            if os.fork() == 0:
                torch.zeros(1)
                with torchtap.record() as own:
                    torch.eye(1)
                print(*(call.op for call in own))
                sys.exit()
            os.wait()
            torch.empty(1)
        print(*(call.op for call in trace))
        """,
    )
    assert done.stdout == "aten::eye\naten::ones aten::empty\n", done.stderr
    assert "Trace" not in done.stderr


def test_log_prints_each_op_as_it_runs(capsys):
    with torchtap.record() as trace, torchtap.log():
        x = torch.ones(2, 2, requires_grad=True)
        print("between")
        (x @ x).sum().backward()
    first, *rest = trace.text().splitlines()
    assert capsys.readouterr().out.splitlines() == [first, "between", *rest]


def test_logs_nest_and_take_a_file_and_a_level():
    x, calls, inner = torch.ones(2, 2), io.StringIO(), io.StringIO()
    with torchtap.log(calls, level="call"), torchtap.log(inner):
        x @ x
    assert calls.getvalue() == "$1: f32[2, 2] = aten.matmul.default($0, $0)\n"
    assert inner.getvalue() == "$1: f32[2, 2] = aten.mm.default($0, $0)\n"


def test_log_prints_a_call_that_raises_and_leaves_the_exception_alone():
    x, file = torch.ones(2, 3), io.StringIO()
    with torchtap.log(file), pytest.raises(RuntimeError, match="cannot be multiplied"):
        x.mm(x)
    assert file.getvalue() == "aten.mm.default($0, $0)  # raised\n"


def test_ops_that_the_logs_file_calls_are_not_logged():
    class Busy(list):
        def write(self, text):
            torch.zeros(1)
            self.append(text)

    x, file = torch.ones(1), Busy()
    with torchtap.log(file):
        x.neg()
    assert file == ["$1: f32[1] = aten.neg.default($0)\n"]


def test_a_log_that_cannot_be_written_warns_and_the_program_goes_on():
    file = io.StringIO()
    file.close()
    with pytest.warns(torchtap.TraceWarning, match="closed file"), torchtap.log(file):
        total = torch.ones(3).sum()
    assert total == 3


def test_log_has_the_calls_of_threads_that_python_does_not_know(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    gloo = torch.distributed.ProcessGroupGloo(torch.distributed.HashStore(), 0, 1)
    x, gathered, file = torch.ones(1), torch.zeros(1), io.StringIO()
    with torchtap.record() as trace, torchtap.log(file):
        gloo.allgather([[gathered]], [x]).wait()  # A thread of gloo's own copies the result.
    assert {call.thread for call in trace.calls(op="copy_")} == {1}
    assert file.getvalue() == trace.text()
