"""The likely waste that `stats` lists."""

import json
import re

import numpy as np
import pytest
import torch
from torch import nn

import torchtap
from commands import cli, here
from workloads import WORKLOADS


def found(trace):
    return {(row.kind, row.line): row.calls for row in trace.waste()}


def test_a_cast_or_copy_of_unchanged_data_is_repeated():
    weight = torch.randn(4, 6)
    with torchtap.record() as trace:
        for _ in range(3):
            cast, _ = here(), weight.t().half()
            copy, _ = here(), weight.t().contiguous()
    assert found(trace) == {("repeated_cast", cast): 2, ("repeated_copy", copy): 2}
    (row,) = (row for row in trace.waste() if row.line == cast)
    assert (row.file, row.op, row.api) == (__file__, "aten::_to_copy", "torch.Tensor.to")
    assert (row.types, row.bytes) == ("f32[6, 4] -> f16[6, 4]", 2 * weight.half().nbytes)


def test_a_copy_is_needed_again_once_either_side_has_changed():
    source, start, rows = torch.randn(4), torch.zeros(4), torch.randn(3, 4)
    with torchtap.record() as trace:
        for row in rows:
            source.half()
            source[1:].add_(1)
            start.clone()[:2].add_(1)
            row.half()
    assert trace.waste() == []


def test_values_show_a_write_from_outside():
    array = np.zeros(4, dtype=np.float32)
    shared = torch.from_numpy(array)
    with torchtap.record(values=True) as trace:
        for _ in range(3):
            array += 1
            shared.half()
    assert trace.waste() == []


def test_autocast_casts_weights_anew_in_each_region():
    model = nn.Sequential(nn.Linear(4, 4, bias=False))
    with torchtap.record() as trace, torch.no_grad():
        for _ in range(3):
            with torch.autocast("cpu"):
                model(torch.randn(2, 4))
    (row,) = trace.waste()
    assert (row.kind, row.calls, row.module) == ("repeated_cast", 2, "0")


def test_host_reads_are_counted_by_line():
    x = torch.randn(4)
    with torchtap.record() as trace:
        for _ in range(2):
            item, _ = here(), x.sum().item()
        branch, _ = here(), bool(x[0] > 0)
        listed, _ = here(), x.tolist()
        array, _ = here(), x.numpy()
        masked, _ = here(), x[x > 0]
        x[torch.tensor([0, 2])]
    lines = {item: 2, branch: 1, listed: 1, array: 1, masked: 1}
    assert found(trace) == {("host_read", line): calls for line, calls in lines.items()}


def test_only_a_promotion_that_nobody_asked_for_is_listed():
    x, table = torch.randn(4), torch.from_numpy(np.ones(4))
    with torchtap.record() as trace:
        product, _ = here(), x * table
        joined, _ = here(), torch.cat([x, table])
        x.double() * table, x.sum(dtype=torch.float64), x * table[0], x * 0.5
        table * x[0], table.add_(x), table * torch.arange(4)
    assert found(trace) == {("float64_promotion", product): 1, ("float64_promotion", joined): 1}


@pytest.mark.usefixtures("own_torch_state")
def test_a_plain_training_loop_has_none():
    program = WORKLOADS["mlp"]()
    with torchtap.record() as trace:
        for _ in range(3):
            program()
    assert trace.waste() == []


def test_the_command_lists_the_costliest_and_waste_lists_all(tmp_path):
    x = torch.ones(1)
    with torchtap.record() as trace:
        exec(compile("x.item()\n" * 12, tmp_path / "reads.py", "exec"), {"x": x})
    rows = json.loads(cli("stats", trace.path, "--json").stdout)["waste"]
    assert sorted(row["line"] for row in rows) == list(range(1, 13))
    assert rows == sorted(rows, key=lambda row: -row["total_ns"])

    listed = r"host read +1 +\S+ +0 +reads\.py:(\d+) +torch\.Tensor\.item: f32\[1\]\n"
    brief, whole = cli("stats", trace.path).stdout, cli("stats", trace.path, "--waste").stdout
    assert re.findall(listed, whole) == [str(row["line"]) for row in rows]
    assert re.findall(listed, brief) == re.findall(listed, whole)[:10]
    assert brief.endswith("and 2 more, which --waste lists\n")
