"""`diff`, beyond the sample programs."""

import json
import threading

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchtap
from commands import assert_error, cli, here
from two_runs import compare, runs, verdict

pytestmark = pytest.mark.usefixtures("own_torch_state")


def train(
    steps=3, before=lambda model, step: None, after=lambda model, step: None, rate=lambda step: 0.1
):
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters())
    for step in range(steps):
        before(model, step)
        optimizer.param_groups[0]["lr"] = rate(step)
        optimizer.zero_grad()
        model(torch.randn(5, 4)).square().mean().backward()
        optimizer.step()
        after(model, step)


def test_a_changed_scalar_is_shown():
    report = compare(lambda changed: train(rate=lambda step: 0.2 if changed and step == 1 else 0.1))
    assert (report.kind, report.first.phase, report.first.step) == ("arguments", "optimizer", 1)
    assert report.json["arguments"] == [{"name": "alpha", "a": "-0.1", "b": "-0.2"}]
    assert "alpha: -0.1 in A, -0.2 in B" in str(report)


def test_an_argument_that_changes_no_result_is_no_difference():
    assert compare(lambda changed: torch.ones(2).clamp(max=5 + changed).tolist()).identical


def test_the_kinds_of_difference():
    assert verdict(lambda changed: torch.tensor([1, 2 + changed]).sum()) == ("inputs", "lift_fresh")
    assert verdict(lambda changed: (torch.manual_seed(changed), torch.rand(2))) == (
        "random_state",
        "rand",
    )
    assert verdict(lambda changed: torch.ones(2, 3)[: 1 + changed].sum()) == ("inputs", "sum")

    def autocast(changed):
        with torch.autocast("cpu", enabled=changed):
            torch.ones(2, 2) @ torch.ones(2, 2)

    assert verdict(autocast) == ("dtype", "mm")
    assert [cause["call"]["op"] for cause in compare(autocast).json["causes"]] == [
        "aten::_to_copy"
    ] * 2


def test_the_same_inputs_with_another_result():
    counter = iter(range(9))
    with torch.library._scoped_library("unstable", "DEF") as library:
        library.define("add(Tensor x) -> Tensor")
        library.impl("add", lambda x: x + next(counter), "CPU")
        assert verdict(lambda _: torch.ops.unstable.add(torch.ones(1))) == (
            "result",
            "unstable::add",
        )


def test_a_write_that_one_run_makes_is_shown_with_the_call_that_it_changes():
    def shrink(model, step):
        if step == 1:
            model[3].weight.data.mul_(0.5)

    report = compare(lambda changed: train(before=shrink) if changed else train())
    assert (report.kind, report.first.module, report.first.step) == ("inputs", "3", 1)
    assert [(c["run"], c["call"]["op"]) for c in report.json["causes"]] == [("b", "aten::mul_")]
    last = compare(lambda changed: train(2, after=shrink) if changed else train(2))
    assert (last.kind, last.first.op) == ("extra_write", "aten::mul_")


def test_a_write_from_numpy_is_another_input():
    def program(changed):
        x = torch.zeros(100_000)
        shared = x.numpy()
        x.sum()
        shared[777] = changed
        x.exp()

    assert verdict(program) == ("inputs", "exp")


@pytest.mark.parametrize("run", ["a", "b"])
def test_an_extra_draw_is_blamed_in_either_run_even_of_the_same_shape(run):
    line = here() + 1
    draw = lambda model, step: step == 1 and torch.randn(5, 4)  # noqa: E731
    report = compare(lambda changed: train(before=draw) if changed == (run == "b") else train())
    assert (report.kind, report.json["run"], report.first.line) == ("random_state", run, line)


def test_a_draw_from_another_generator_is_harmless():
    draw = lambda model, step: torch.randn(5, 4, generator=torch.Generator())  # noqa: E731
    report = compare(lambda changed: train(before=draw) if changed else train())
    assert report.identical
    assert [(extra["call"]["op"], extra["count"]) for extra in report.json["extras"]] == [
        ("aten::randn", 3)
    ]


def test_a_validation_pass_through_the_same_lines_is_extra():
    def program(changed, rate=0.1):
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=rate)
        training, validation = torch.randn(2, 5, 4)
        for _ in range(3):
            for batch in [validation] * (20 * changed) + [training]:
                loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()

    report = compare(program)
    assert (report.identical, report.json["only_in_a"], report.json["only_in_b"]) == (True, 0, 300)
    assert verdict(lambda changed: program(changed, 0.1 + changed)) == ("arguments", "add_")


def test_batches_that_change_places_differ():
    def program(changed):
        data = torch.arange(8.0).view(4, 2)
        for row in (0, 2, 1, 3) if changed else range(4):
            data[row].exp().sum().item()

    assert verdict(program) == ("inputs", "exp")


def test_a_replaced_operator_is_shown_at_the_next_call_of_both():
    def program(changed):
        x = torch.randn(4)
        (nn.functional.gelu(x) if changed else x.relu()).sum()

    report = compare(program)
    assert report.first.op == "aten::sum"
    assert [cause["call"]["op"] for cause in report.json["causes"]] == ["aten::gelu", "aten::relu"]
    assert (
        verdict(lambda changed: torch.ones(1).sin() if changed else torch.ones(1).cos())[0]
        == "structure"
    )


def test_other_source_lines_and_strides_are_no_difference():
    def program(changed):
        source = "\n" * changed + "x = torch.arange(6.0).view(2, 3)\n"
        source += "x = x.t().contiguous().t()\n" * changed + "(x * 2).sum(0).tolist()"
        exec(compile(source, "program.py", "exec"), {"torch": torch})

    assert compare(program).identical


def test_uninitialised_memory_differs_only_once_it_is_read_out():
    kept = []  # Or a later run could be handed what an earlier one has filled.

    def fill(changed):
        torch.use_deterministic_algorithms(changed)
        kept.append(cache := torch.empty(4, 64, dtype=torch.int32))
        cache.index_copy_(0, torch.tensor([0, 1]), torch.ones(2, 64, dtype=torch.int32))
        cache.double()[torch.tensor([1])].tolist()
        return cache

    report = compare(fill)
    assert report.identical, str(report)
    assert verdict(lambda changed: fill(changed).sum().item())[0] == "uninitialised"


def test_threads_are_paired_by_what_they_compute():
    def program(changed):
        def work(seed):
            x = torch.full((2,), seed)
            for number in range(30):
                x = x + (1.5 if changed and (seed, number) == (2.0, 20) else 1)

        for seed in (2.0, 1.0, 3.0) if changed else (1.0, 2.0, 3.0):
            thread = threading.Thread(target=work, args=(seed,))
            thread.start()
            thread.join()

    first = compare(program).first
    assert (first.args[1], first.inputs[0].summary.max) == (1.5, 22)


def test_a_backward_pass_on_a_thread_of_its_own_is_compared():
    def program(changed):
        x = torch.ones(2, requires_grad=True)
        y = x.exp()
        y.register_hook(lambda gradient: gradient * (2 + changed))
        arguments = (y, torch.ones(2))
        if changed:
            thread = threading.Thread(target=torch.autograd.backward, args=arguments)
            thread.start()
            thread.join()
        else:
            torch.autograd.backward(*arguments)

    assert verdict(program) == ("arguments", "mul")


def test_tolerances_compare_summaries_and_the_table_shows_the_growth():
    layers = nn.Sequential(*(nn.Linear(16, 16) for _ in range(4)))
    x = torch.randn(8, 16)

    def program(changed):
        with torch.autocast("cpu", enabled=changed):
            layers(x).tolist()

    a, b = runs(program)
    assert a.diff(b).kind == "dtype"
    assert (a.diff(b, rtol=1e-6).kind, a.diff(b, atol=1e-6).first.module) == ("inputs", "0")
    loose = a.diff(b, rtol=0.1)
    assert loose.identical
    assert a.diff(b, atol=0.1).identical
    rows = loose.json["growth"][:4]
    assert [row["module"] for row in rows] == ["0", "1", "2", "3"]
    assert all(1e-5 < row["largest"] < 0.1 for row in rows)
    assert "How the difference grows" in str(loose)


def test_without_values_it_compares_structure_and_says_so():
    same = torchtap.Trace.diff(*runs(lambda changed: (torch.manual_seed(changed), train()), False))
    assert (same.identical, same.json["compared"]) == (True, "structure")
    assert "Only structure was compared" in str(same)
    log = lambda model, step: model[0].weight.norm()  # noqa: E731
    extra = torchtap.Trace.diff(
        *runs(lambda changed: train(after=log) if changed else train(), False)
    )
    assert (extra.kind, extra.first.op) == ("structure", "aten::linalg_vector_norm")
    scalar = torchtap.Trace.diff(*runs(lambda changed: torch.ones(1) * (2 + changed), False))
    assert (scalar.kind, scalar.json["arguments"][0]["b"]) == ("arguments", "3")


def test_the_command_reports_with_its_exit_status():
    a, b = runs(lambda changed: torch.ones(1) * (2 + changed))
    same = cli("diff", a.path, a.path, "--json")
    assert same.returncode == 0
    assert json.loads(same.stdout).items() >= {"identical": True, "first": None}.items()
    other = cli("diff", a.path, b.path)
    assert (other.returncode, other.stdout) == (1, str(a.diff(b)))
    assert cli("diff", a.path, b.path, "--rtol", "0.5").returncode == 0
    assert_error(cli("diff", a.path), "second trace")
    assert_error(cli("diff", a.path, "--ranks", "0", "1"), "no rank 0")
    assert_error(cli("diff", a.path, b.path, "--rtol", "nan"), "not a tolerance")


def test_checkpointing_and_another_kind_of_optimizer_are_no_difference():
    def program(changed):
        model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.GELU(), nn.Linear(8, 1))
        optimizer = torch.optim.Adam(model.parameters(), foreach=changed)
        for _ in range(3):
            x = torch.randn(5, 4)
            (checkpoint(model, x, use_reentrant=False) if changed else model(x)).sum().backward()
            optimizer.step()

    report = compare(program)
    assert report.identical, str(report)
    assert report.json["only_in_a"] > 50


def test_an_extra_draw_is_blamed_although_the_next_draw_agrees_by_chance():
    def program(changed):
        if changed:
            torch.rand(1)
        torch.randint(1, (1,))
        torch.randn(4)

    assert verdict(program) == ("random_state", "rand")


def both_ways(program):
    a, b = runs(program)
    return {(r.kind, r.first.op, r.first.line) if r.first else None for r in (a.diff(b), b.diff(a))}


def test_an_extra_layer_or_pass_of_a_loader_is_blamed_for_its_first_draw():
    def layer(changed):
        if changed:
            nn.Linear(4, 8)
        train()

    def loader(changed):
        batches = torch.utils.data.DataLoader(torch.randn(8, 4), 4, shuffle=True)
        if changed:
            next(iter(batches))
        for batch in batches:
            batch.sum().item()

    assert both_ways(layer) == {
        ("random_state", "aten::uniform_", layer.__code__.co_firstlineno + 2)
    }
    assert both_ways(loader) == {
        ("random_state", "aten::random_", loader.__code__.co_firstlineno + 3)
    }


def test_an_extra_call_inside_an_optimizer_is_not_paired_with_its_neighbour():
    def program(changed):
        weight = torch.ones(2, requires_grad=True)
        weight.sum().backward()
        torch.optim.AdamW([weight], weight_decay=0.1 * changed).step()

    assert {found[:2] for found in both_ways(program)} == {("inputs", "aten::addcdiv_")}


def test_runs_that_each_log_something_else_agree():
    def log_mean(model, step):
        model[0].weight.mean().item()

    def log_spread(model, step):
        model[0].weight.std().item()

    assert both_ways(lambda changed: train(before=log_mean if changed else log_spread)) == {None}


def test_the_middle_of_a_chain_that_causes_the_difference_is_not_cleared():
    def program(changed):
        loss = torch.ones(2).sum()
        if changed:
            loss = loss.mul(100).exp().neg()
        loss.mean().item()

    report = compare(program)
    assert [cause["call"]["op"] for cause in report.json["causes"]] == ["aten::mul", "aten::neg"]
    assert "not blamed" not in str(report)
    assert "aten.exp" in str(report).partition("perhaps within a chain")[2]


def test_after_a_nan_only_the_first_modules_are_listed():
    def program(changed):
        model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(8)))
        model(torch.ones(2).sub(2 * changed).sqrt()).tolist()

    report = compare(program)
    rows = [line for line in str(report).splitlines() if line.endswith("inf      inf")]
    assert len(rows) == 3
    assert "and 5 more" in str(report)
