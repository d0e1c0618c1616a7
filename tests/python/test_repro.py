"""`run --capture` and `repro`: the script reproduces the call's result exactly."""

import dataclasses
import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch

import torchtap
from commands import ROOT, assert_error, cli, only, python, record_code, write
from torchtap._output.repro import write_captured

pytestmark = pytest.mark.usefixtures("own_torch_state")

ODD = '"""\n\\ __import__("os").abort() \u4e2d #'

PROGRAM = f"""
import torch
torch.manual_seed(0)
library = torch.library.Library("odd", "DEF")
library.define("echo(Tensor x, str lambda_, *, str label='') -> Tensor")
library.impl("echo", lambda x, text, label="": x * len(text + label), "CPU")

x = torch.randn(6, 8)
x[1:, ::2].t().cumsum(0, dtype=torch.float64)
x.bfloat16()[2:].expand(3, 4, 8).masked_fill(x[0] > 0, float("-inf"))
torch.randn(3, dtype=torch.complex64).conj().mul(2j)
x.clone().addcmul_(x, x, value=0.5)
torch.bernoulli(x.sigmoid())
torch.poisson(x.abs(), torch.Generator().manual_seed(5))
torch.cat([x, x[:1]], out=torch.empty(7, 8))
torch._foreach_sub_([x.clone(), x[0].clone()], 1)
odd = {ODD!r}
exec(compile("torch.ops.odd.echo(x, odd, label=odd)", odd, "exec"))
x.to_sparse().sqrt()
buffer = torch.randn(600, 64)[3:, 1:]
buffer.index_add_(0, torch.tensor([5, 90, 5]), torch.randn(3, 63))
buffer[torch.tensor([7, 2])] = torch.randn(2, 63)
model = torch.nn.Sequential(torch.nn.Linear(8, 2))
hidden = model(x)  # The user's line.
hidden.tanh_()
with torch.no_grad():
    model[0].weight.clamp_(-0.1, 0.1)
"""
CAPTURED = [
    "cumsum",
    "masked_fill",
    "mul",
    "addcmul_",
    "bernoulli",
    "poisson",
    "cat",
    "_foreach_sub_",
    "addmm",
    "tanh_",
    "clamp_",
]


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture")
    script = write(folder / "program.py", PROGRAM)
    choices = [
        word for op in (*CAPTURED, "index_*", "odd::*", "sqrt", "2") for word in ("--capture", op)
    ]
    done = cli("run", "--values", "-o", folder / "t.ttap", *choices, script)
    assert done.returncode == 0, done.stderr
    return torchtap.load(folder / "t.ttap")


def facts(call):
    return [
        (
            t.dtype,
            t.shape,
            t.strides,
            t.flags,
            t.requires_grad,
            t.summary and t.summary.hash,
            t.written and t.written.hash,
        )
        for t in call.inputs + call.outputs
    ]


def rerun(trace, call):
    done = cli("repro", trace.path, "-o", "out", "--index", str(call.index))
    assert done.returncode == 0, done.stderr
    with torchtap.record(values=True) as again:
        runpy.run_path("out/repro.py")
    return next(again.calls(op=call.op))


@pytest.mark.parametrize("op", CAPTURED)
def test_the_script_repeats_the_call_bit_for_bit(op, captured, folder):
    call = only(captured, op)
    again = rerun(captured, call)
    assert facts(again) == facts(call)
    assert again.grad_enabled == call.grad_enabled == (op != "clamp_")


def test_the_script_names_its_inputs_and_the_users_line(captured, folder):
    write_captured(captured.path, only(captured, "addmm"), folder, force=False)
    script = Path("repro.py").read_text()
    line = PROGRAM.splitlines().index("hidden = model(x)  # The user's line.") + 1
    for words in ("# '0.bias'", f"program.py', line {line},", "hidden = model(x)"):
        assert words in script


def test_a_large_buffer_is_saved_as_it_was_before_a_write_by_index(captured, folder):
    added, put = only(captured, "index_add_"), only(captured, "index_put_")
    scripts = []
    for call in (added, put):
        write_captured(captured.path, call, folder, force=True)
        source = Path("repro.py").read_text()
        before = {"__file__": "repro.py"}
        exec(source.partition("\nresult =")[0], before)
        scripts.append((before[f"t{call.inputs[0].id}"], runpy.run_path("repro.py")["result"]))
    assert scripts[0][0].ne(scripts[0][1]).any(1).nonzero().tolist() == [[5], [90]]
    assert torch.equal(scripts[0][1], scripts[1][0])
    assert scripts[1][0].ne(scripts[1][1]).any(1).nonzero().tolist() == [[2], [7]]


def flip(position):
    def change(data, _):
        data[position] ^= 4
        return data

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (flip(-1), "checksum"),
        (flip(0), "checksum"),
        (flip(9), "header is corrupted"),
        (flip(13), "checksum"),
        (lambda data, _: bytes(len(data)), "checksum"),
        (lambda data, _: data[:-1], "truncated"),
        (lambda data, _: b"", "truncated"),
        (lambda data, _: data + b"x", "too long"),
        (lambda _, other: other, "another call"),
    ],
)
def test_a_damaged_capture_is_refused(change, cause, captured, folder):
    shutil.copytree(captured.path, "copy.ttap")
    call = only(captured, "cumsum")
    file, other = (
        Path("copy.ttap", each.capture["file"]) for each in (call, only(captured, "mul"))
    )
    file.write_bytes(change(bytearray(file.read_bytes()), other.read_bytes()))
    done = cli("repro", "copy.ttap", "-o", "out", "--index", str(call.index))
    assert_error(done, cause, file.name, f"--capture {call.index}")
    assert not Path("out").exists()


def test_a_capture_from_before_checksums_still_runs(folder):
    trace = torchtap.load(ROOT / "tests/golden/v1.ttap")
    call = next(call for call in trace if call.capture)
    assert rerun(trace, call).outputs[0].summary.hash == call.outputs[0].summary.hash


def test_text_from_a_trace_stays_text(captured, folder):
    call = only(captured, "echo")
    assert (call.file, call.args[1]) == (ODD, ODD)
    with torch.library._scoped_library("odd", "DEF") as library:
        library.define("echo(Tensor x, str lambda_, *, str label='') -> Tensor")
        library.impl("echo", lambda x, text, label="": x * len(text + label), "CPU")
        again = rerun(captured, call)
    assert (again.args[1], again.kwargs, facts(again)) == (ODD, {"label": ODD}, facts(call))


def test_a_forged_name_cannot_make_the_script_load_code(captured, folder):
    forged = dataclasses.replace(only(captured, "cumsum"), op="load_library::__call__")
    with pytest.raises(torchtap.TraceError, match="forged"):
        write_captured(captured.path, forged, folder, force=False)


def test_an_index_captures_that_call_and_what_cannot_be_rerun_is_refused(captured, folder):
    assert [call.capture is not None for call in captured.calls(stop=4)] == [
        False,
        False,
        True,
        False,
    ]
    repro = lambda index: cli("repro", captured.path, "-o", "out", "--index", str(index))  # noqa: E731
    assert_error(repro(0), "--capture 0")
    assert_error(repro(only(captured, "sqrt").index), "not a plain strided tensor")
    assert repro(2).returncode == 0
    assert_error(repro(2), "--force")


def test_capture_nan_keeps_the_blamed_call_among_many_harmless_ones(folder):
    done = record_code(
        """
        for step in range(100):
            x = torch.full((20_000,), -1.0 - step).log_()
            (x if step == 99 else x.nan_to_num().zero_()).sum().item()
        """,
        *("--capture", "nan", "--capture-size", "500kB"),
    )
    assert "warning" not in done.stderr
    assert sum(path.stat().st_size for path in Path("out.ttap").glob("*.capture")) <= 500_000
    assert cli("repro", "out.ttap", "-o", "out").returncode == 0
    assert set(
        torch.frombuffer(
            bytearray(Path("out/inputs.bin").read_bytes()), dtype=torch.float32
        ).tolist()
    ) == {-100}
    alone = python(
        "-c", "import runpy, sys; runpy.run_path('out/repro.py'); print('torchtap' in sys.modules)"
    )
    assert alone.stdout == "result: torch.float32 [20000], 20000 nan, 0 inf\nFalse\n"
    assert json.loads(cli("nan", "out.ttap", "--json").stdout)["origin"]["capture"]


def test_past_the_cap_it_warns_once_and_goes_on(folder):
    code = "for _ in range(3): torch.ones(1000, 1000).neg()"
    done = record_code(code, "--capture", "neg", "--capture-size", "1MB")
    assert (done.returncode, done.stderr.count("--capture-size")) == (0, 1)
    assert_error(cli("repro", "out.ttap", "-o", "out"), "no captured call")
    assert_error(cli("run", "--capture", "a b", "-c", ""), "an index or an operator pattern")
