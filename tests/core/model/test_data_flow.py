"""Which call wrote what another call reads, against the truth from really running the program.

Each generated statement makes one operator call. After each, the test compares the bytes of every
storage with those from before, and so learns what the call wrote without knowing the operator.
"""

import random

import pygraphviz
import pytest
import torch
import torch.distributed as dist
from torch import nn

import torchtap
from commands import cli, only
from pages import make_page, run_of
from torchtap import _core

PROGRAMS = 40
STATEMENTS = 60
PAGE_KINDS = ("made", "written", "outside")
OUTSIDE = ("outside", None)


def a_view(x, rng):
    """The code of a call that returns a view of `x`, or changes `x` into one."""
    choices = ["x.detach()", f"x.unsqueeze({rng.randint(0, x.dim())})"] if x.dim() < 4 else []
    if x.dim():
        dim, other = (rng.randrange(x.dim()) for _ in range(2))
        start = rng.randrange(x.shape[dim])
        stop = rng.randint(start + 1, x.shape[dim])
        choices += [f"aten.slice(x, {dim}, {start}, {stop}, {rng.randint(1, 3)})"] * 5
        choices += [f"x.select({dim}, {start})"] * 2
        if dim != other:
            choices += [f"x.transpose({dim}, {other})", f"x.diagonal(0, {dim}, {other})"]
            if x.stride(dim) != x.stride(other):
                choices.append(f"x.transpose_({dim}, {other})")
        if x.is_contiguous():
            choices.append("x.view(-1)")
    rows, step = rng.randint(1, 3), rng.randint(3, 7)
    if (room := x.untyped_storage().nbytes() // 8 - rows * step) > 0:
        choices.append(f"x.as_strided(({rows}, 2), ({step}, 2), {rng.randrange(room)})")
    return rng.choice(choices)


def a_statement(x, rng):
    """Every write gives each element a value that it has not had: `n` is new each time."""
    if rng.random() < 0.45:
        return a_view(x, rng)
    return rng.choice(
        [
            *("x.add_(n)", "x.fill_(n)", "x.uniform_()", "torch._foreach_add_([x], n)"),
            *("torch.rand(x.shape, out=x)", "torch.add(x, n, out=x)", "torch.add(x, n, out=empty)"),
            *("x.sum()", "x.cos()", "x.clone()", "x.sum()", "x.cos()", "x.clone()"),
        ]
    )


def elements_of(x):
    """The positions in its storage that `x` reads."""
    positions = torch.arange(x.untyped_storage().nbytes() // 8)
    return positions.as_strided(x.shape, x.stride(), x.storage_offset()).flatten().tolist()


def contents_of(x):
    return torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).tolist()


def starting_tensors():
    table = torch.rand(4, 6, dtype=torch.float64)
    return [table, table[:, 1], torch.rand(2, 3, 4, dtype=torch.float64)]


def run_statement(code, x, index, empty):
    names = {"x": x, "n": index + 2.5, "empty": empty, "torch": torch, "aten": torch.ops.aten}
    return eval(code, names)


def generate(seed):
    """The statements, and for each the true producer of its `x`: a kind and a call's index."""
    rng = random.Random(seed)
    tensors, statements, truth = starting_tensors(), [], []
    # For each tensor the call that returned it, and for each element the call that last changed it.
    returned, changed = {}, {}
    for index in range(STATEMENTS):
        number = rng.randrange(len(tensors))
        x = tensors[number]
        code = a_statement(x, rng)
        storage = x.untyped_storage()._cdata
        writer = max(changed.get((storage, element), -1) for element in elements_of(x))
        maker = returned.get(number, -1)
        truth.append(
            ("written", writer) if writer > maker else ("made", maker) if maker >= 0 else OUTSIDE
        )
        statements.append((code, number))

        before, strides, empty = contents_of(x), x.stride(), x.new_empty(0)
        result = run_statement(code, x, index, empty)
        for element, (old, new) in enumerate(zip(before, contents_of(x), strict=True)):
            if old != new:
                changed[storage, element] = index
        if x.stride() != strides:
            returned[number] = index
        if isinstance(result, torch.Tensor) and result is not x:
            tensors.append(result)
            if result is empty:
                written = ((empty.untyped_storage()._cdata, at) for at in elements_of(empty))
                changed.update(dict.fromkeys(written, index))
            else:
                returned[len(tensors) - 1] = index
    return statements, truth


@pytest.mark.usefixtures("own_torch_state")
def test_why_the_report_and_dot_name_the_true_producer(folder):
    programs = [generate(seed) for seed in range(PROGRAMS)]
    starts = [starting_tensors() for _ in programs]
    empties = [torch.empty(0, dtype=torch.float64) for _ in range(PROGRAMS * STATEMENTS)]
    with torchtap.record("out.ttap") as trace:
        for tensors, (statements, _) in zip(starts, programs, strict=True):
            for index, (code, number) in enumerate(statements):
                result = run_statement(code, tensors[number], index, empties.pop())
                if isinstance(result, torch.Tensor) and result is not tensors[number]:
                    tensors.append(result)
    calls = list(trace)
    assert len(calls) == PROGRAMS * STATEMENTS
    expected = [
        (kind, index if index is None else program * STATEMENTS + index)
        for program, (_, truth) in enumerate(programs)
        for kind, index in truth
    ]
    assert min(sum(kind == wanted for kind, _ in expected) for wanted in PAGE_KINDS) > 100

    (process,) = run_of(make_page("out.ttap"))["processes"]
    assert cli("export", "out.ttap", "--format", "dot", "-o", "out.dot").returncode == 0
    graph = pygraphviz.AGraph("out.dot")
    for call, row, truth in zip(calls, process["rows"], expected, strict=True):
        number = call.inputs[0].id
        why = trace.why(number, at=call.index, depth=1)
        kind = "made" if why.kind in ("produced", "view") else why.kind
        assert (kind, None if kind == "outside" else why.call.index) == truth, call

        _, _, _, kind, *producer = row[-2][0]
        assert (PAGE_KINDS[kind], producer[0] if producer else None) == truth, call

        edges = graph.in_edges(f"call{call.index}")
        sources = [edge[0] for edge in edges if edge.attr["label"] == f"${number}"]
        drawn = [int(name.removeprefix("call")) for name in sources if name.startswith("call")]
        assert max(drawn, default=None) == truth[1], call


def last_producer(trace):
    call = list(trace)[-1]
    return trace.why(call.inputs[0].id, at=call.index, depth=1)


def test_views_of_another_dtype_are_compared_by_their_bytes():
    for written, kind in ((1, "written"), (2, "view")):
        with torchtap.record() as trace:
            pairs = torch.zeros(2, dtype=torch.complex64)
            first = pairs[0]
            torch.view_as_real(pairs).view(-1)[written].add_(1)
            first.sum()
        assert last_producer(trace).kind == kind


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_writes_its_statistics_only_in_training(training):
    norm, batch = nn.BatchNorm1d(2).train(training), torch.rand(3, 2)
    with torchtap.record() as trace:
        norm(batch)
        norm.running_mean.sum()
    assert bool(norm.running_mean.any()) == training
    assert last_producer(trace).kind == ("written" if training else "outside")


def test_a_collective_writes_what_it_really_changes(folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=0, world_size=1)
    collectives = {
        "allgather_": lambda target, source: dist.all_gather([target], source),
        "_allgather_base_": dist.all_gather_into_tensor,
        "alltoall_base_": dist.all_to_all_single,
        "gather_": lambda target, source: dist.gather(source, [target]),
        "scatter_": lambda target, source: dist.scatter(target, [source]),
    }
    try:
        for name, collective in collectives.items():
            target, source = torch.zeros(2), torch.ones(2)
            with torchtap.record(values=True) as trace:
                collective(target, source)
            assert target.tolist() == source.tolist() == [1, 1]
            call = only(trace, name)
            assert [tensor.written is not None for tensor in call.inputs] == [True, False]
            kinds = [trace.why(tensor.id, depth=1).kind for tensor in call.inputs]
            assert kinds == ["written", "outside"], name
    finally:
        dist.destroy_process_group()


def test_every_operator_that_the_semantics_table_names_exists():
    names = _core.named_operators()
    assert len(names) > 50
    known = set(torch._C._dispatch_get_all_op_names())
    known = {name.partition(".")[0].removesuffix("_") for name in known}
    assert [name for name in names if f"aten::{name}" not in known] == []
