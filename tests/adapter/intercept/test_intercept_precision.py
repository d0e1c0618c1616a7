"""`run --upcast` and `run --check-precision`."""

import json
import math
import re
import shlex
import shutil

import pytest
import torch

import torchtap
from commands import ROOT, cli, write
from warm import warm_python

pytestmark = pytest.mark.usefixtures("folder")

# Squaring 300 overflows float16, in the middle of a module whose result does not.
OVERFLOW = """
    import json, threading, torch
    from torch import nn

    class Norm(nn.Module):
        def forward(self, x):
            squares = x.pow(2).view(-1)
            squares.add_(1)
            return x * squares.mean().rsqrt()

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.block, self.other = nn.Sequential(Norm()), Norm()

        def forward(self, x):
            return self.block(x), self.other(x)

    def work():
        x = torch.tensor([300.0, 400.0], dtype=torch.float16, requires_grad=True)
        first, second = Model()(x)
        (first[0] * 100).backward()
        stale = x.detach().square()
        stale.numpy()[0] = 4
        product = nn.functional.linear(x.detach(), x.detach()) / 1000
        found = {"product": product, "first": first, "second": second, "grad": x.grad}
        found["root"] = stale.sqrt()
        print(json.dumps({"dtype": str(first.dtype), **{k: v.tolist() for k, v in found.items()}}))

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
"""


def upcast(*patterns):
    options = [word for pattern in patterns for word in ("--upcast", pattern)]
    done = cli("run", *options, write("overflow.py", OVERFLOW))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def test_upcasting_a_module_fixes_its_overflow_forward_and_backward_and_no_others():
    x = torch.tensor([300.0, 400.0], dtype=torch.float64, requires_grad=True)
    exact = x * (x.pow(2) + 1).mean().rsqrt()
    (exact[0] * 100).backward()

    found, said = upcast("block", "nothing.here", "aten::view")
    assert found["first"] == pytest.approx(exact.tolist(), rel=1e-3)
    assert found["grad"] == pytest.approx(x.grad.tolist(), rel=2e-3)
    assert (found["second"], found["dtype"]) == ([0, 0], "torch.float16")
    assert found["product"] == math.inf
    assert re.search(r"--upcast block: widened \d+ of \d+", said)
    assert "warning: --upcast nothing.here matched no operator or module" in said
    assert "warning: --upcast aten::view widened none" in said
    assert "aten::where" not in {call.op for call in torchtap.load("overflow.ttap")}


def test_upcasting_a_class_or_operators_keeps_wide_values_until_they_are_overwritten():
    found, _ = upcast("Norm", "aten::pow", "sqrt", "aten::linear", "div")
    assert found["first"] == found["second"] == pytest.approx([0.8485, 1.1314], rel=1e-3)
    assert found["root"] == [2, 400]
    assert found["product"] == 250  # A composite matches the calls that it decomposes into.


CANCELLING = """
    import hashlib, torch
    from torch import nn

    class Total(nn.Module):
        def forward(self, x):
            return x.cumsum(0)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8, False), nn.BatchNorm1d(8), nn.Dropout(), nn.GELU())
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        x = model(torch.randn(4, 8))[None, None]
        nn.functional.scaled_dot_product_attention(x, x, x).square().sum().backward()
        optimizer.step()
    state = [*model.state_dict().values(), torch.get_rng_state()]
    print(hashlib.sha256(b"".join(value.numpy().tobytes() for value in state)).hexdigest())
    print(nn.Sequential(Total())(torch.tensor([256, 1], dtype=torch.bfloat16)).tolist())
    print(torch.tensor([12.0], dtype=torch.float16).exp().item())
    print(torch.tensor([0.0]).log().item())
"""


def test_checking_precision_changes_no_result_and_ranks_by_error():
    script = write("cancelling.py", CANCELLING)
    done = cli("run", "--check-precision", script)
    assert (done.returncode, done.stdout) == (0, warm_python(script).stdout), done.stderr

    tables = {}
    for block in done.stderr.split("\n\n")[1:-1]:
        header, *rows = block.splitlines()
        cells = [row.split(maxsplit=3) for row in rows if not row.endswith(" more")]
        tables[header.split()[-1]] = [(float(cell[0]), cell[3]) for cell in cells]
    lines = script.read_text().splitlines()
    overflow, cumsum = (
        next(number for number, line in enumerate(lines, 1) if word in line)
        for word in (".exp()", ".cumsum(")
    )
    # 257 rounds to 256 in bfloat16, and e to the 12th is beyond float16.
    rounding = pytest.approx(1 / 257, rel=1e-2)
    assert tables["op"][:2] == [
        (math.inf, "aten::exp, 1 finite only in float64"),
        (rounding, "aten::cumsum"),
    ]
    assert tables["module"][0] == (rounding, "0 (Total), worst in aten::cumsum")
    assert f"cancelling.py:{overflow}," in tables["line"][0][1]
    assert f"cancelling.py:{cumsum}," in tables["line"][1][1]
    assert all(0 < worst < 1e-3 for worst, _ in tables["op"][2:])
    assert len(tables["op"]) == 10


def test_the_guides_commands_find_the_overflow_and_fix_it(folder):
    guide = (ROOT / "docs/intercept.md").read_text()
    shutil.copytree(ROOT / "examples", folder / "examples")
    commands = re.findall(r"^torchtap (run .*?)(?: +# (.*))?$", guide, re.MULTILINE)
    assert len(commands) == 2
    said = ""
    for command, printed in commands:
        done = cli(*shlex.split(command))
        assert (done.returncode, done.stdout) == (0, f"{printed}\n"), done.stderr
        said += done.stderr
    overflows = [line for line in said.splitlines() if "only in float64" in line]
    assert len(overflows) == 3
    assert set(overflows) <= set(guide.splitlines())
