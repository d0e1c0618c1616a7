"""`run --capture` and `repro`: the script reproduces the call's result exactly."""

import dataclasses
import json
import runpy
from pathlib import Path

import pytest
import torch

import torchtap
from commands import assert_error, cli, only, python, record_code, write
from torchtap._output.repro import write_repro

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
]


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture")
    script = write(folder / "program.py", PROGRAM)
    choices = [word for op in (*CAPTURED, "odd::*", "sqrt", "2") for word in ("--capture", op)]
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
        write_repro(captured.path, forged, folder, force=False)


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
