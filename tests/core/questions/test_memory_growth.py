"""Planted leaks are named, and healthy programs show no growth."""

import collections
import copy

import pytest
import torch
from torch import nn

import torchtap
from checking import rules_of
from memory_accuracy import recorded
from memory_truth import line_of

pytestmark = pytest.mark.usefixtures("own_torch_state")
STEPS = 12
BATCH_BYTES = 16 * 32 * 4


def batch(rows=16):
    return torch.randn(rows, 32)


def train(body, steps=STEPS, optimizer=torch.optim.Adam, **backward):
    """`body` takes the model, a list that lasts, and the step. It returns the loss."""
    torch.manual_seed(0)
    model, kept = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32)), []
    stepper = optimizer(model.parameters())
    for step in range(steps):
        stepper.zero_grad()
        body(model, kept, step).backward(**backward)
        stepper.step()


def infer(body):
    model, kept = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32)), []
    for step in range(STEPS):
        body(model, kept, step)
    return kept


def losses(model, kept, _):
    loss = model(batch()).square().mean()  # here
    kept.append(loss)
    loss.detach().item()
    return loss


def running_total(model, kept, _):
    loss = model(batch()).square().mean()
    kept[:] = kept or [0.0]
    kept[0] += loss  # here
    return loss


def outputs(model, kept, _):
    output = model(batch()) + 1  # here
    kept.append(output.detach())
    return output.sum()


def every_third_step(model, kept, step):
    output = model(batch()) + 1  # here
    kept += [output.detach()] * (step % 3 == 0)
    return output.sum()


def one_row(model, kept, _):
    output = model(batch()) + 1  # here
    kept.append(output[0].detach())
    return output.sum()


def concatenated(model, kept, _):
    output = model(batch())
    kept[:] = [torch.cat([*kept, output.detach()])]  # here
    return output.sum()


def snapshots(model, kept, _):
    kept.append(copy.deepcopy(model[0].weight.data))  # here
    return model(batch()).sum()


def from_numpy(model, kept, _):
    kept.append(torch.from_numpy(batch().numpy().copy()))  # here
    return model(kept[-1]).sum()


@pytest.mark.parametrize(
    ("body", "cause", "rate"),
    [
        (losses, "graph", 4),
        (running_total, "graph_chain", 0),
        (outputs, "kept", BATCH_BYTES),
        (every_third_step, "kept", BATCH_BYTES // 3),
        (one_row, "view", BATCH_BYTES),
        (concatenated, "copied", BATCH_BYTES),
        (from_numpy, "kept", BATCH_BYTES),
        (snapshots, "kept", 32 * 32 * 4),
    ],
)
def test_a_leak_in_training_is_named(body, cause, rate):
    trace = recorded(lambda: train(body))
    (line,) = (report := trace.memory()).growth
    assert (line.call.user_file, line.call.user_line) == (__file__, line_of(body, "# here"))
    assert (line.cause, line.bytes_per_step, report.found) == (cause, rate, True)
    (finding,) = trace.check().findings
    views = [call.line for call in finding.related]
    assert views == [line_of(one_row, "append")] * (cause == "view")
    assert (finding.rule, finding.call.index) == ("memory-growth", line.call.index)
    assert line.message in finding.message
    assert line.message in str(report)


def test_a_hidden_state_that_is_never_detached_is_named_before_what_its_graph_holds():
    def program():
        cell, hidden = nn.GRUCell(32, 32), torch.zeros(16, 32)
        for _ in range(STEPS):
            hidden = cell(batch(), hidden)
            hidden.sum().backward(retain_graph=True)
            torchtap.step()

    trace = recorded(program)
    first, *others = trace.memory().growth
    assert (first.cause, first.line) == ("graph_chain", line_of(program, "= cell("))
    assert first.bytes_per_step > 5 * BATCH_BYTES
    assert {(line.cause, line.bytes_per_step) for line in others} == {("saved", BATCH_BYTES)}
    (finding,) = trace.check(only="memory-growth").findings
    assert "detach" in finding.fix


def test_an_evaluation_without_no_grad_is_named_although_it_takes_no_steps():
    def evaluate(model, kept, _):
        output = model(batch())
        kept.append(output.square().mean())

    trace = recorded(lambda: (train(logged), torch.stack(infer(evaluate))))
    first, *others = trace.memory().json["growth"]
    assert (first["cause"], first["per"], first["shape"]) == ("graph", "model_call", [])
    assert first["line"] == line_of(evaluate, "mean")
    assert {line["cause"] for line in others} == {"saved"}
    # The batch, tanh's result and the model's.
    assert sum(line["bytes_per_step"] for line in [first, *others]) == 3 * BATCH_BYTES + 4
    assert rules_of(trace.check()) == ["memory-growth"]


@pytest.mark.parametrize(("body", "cause"), [(outputs, "kept"), (concatenated, "copied")])
def test_a_cache_that_inference_fills_and_never_reads_is_named(body, cause):
    (line,) = recorded(torch.no_grad()(lambda: infer(body))).memory().growth
    assert (line.cause, line.line, line.bytes_per_step) == (
        cause,
        line_of(body, "# here"),
        BATCH_BYTES,
    )


def logged(model, kept, _):
    loss = model(batch()).square().mean()
    kept += [loss.item(), loss.detach()]
    return loss


def bounded(model, kept, _):
    kept[:] = kept or [collections.deque(maxlen=6)]
    kept[0].append((output := model(batch(torch.randint(1, 50, ()).item()))).detach())
    return output.sum()


def cleared_each_epoch(model, kept, step):
    kept[:] = kept * (step % 6 != 0)
    return losses(model, kept, step)


def longer_and_longer(model, kept, step):
    kept[:] = [model(batch(4 * step + 4)) for _ in range(step + 1)]
    return torch.cat(kept).sum()


def sliding_window(model, kept, _):
    output = model(batch())
    kept[:] = [torch.cat([*kept, output.detach()])[-80:]]
    return output.sum()


def truncated(model, kept, _):
    kept[:] = [model(batch() + (kept[0].detach() if kept else 0))]
    return kept[0].sum()


def truncated_with_a_gradient(model, kept, _):
    hidden = kept[0].detach().requires_grad_() if kept else 0
    kept[:] = [model(batch() + hidden)]
    return kept[0].sum()


def accumulated(model, kept, _):
    kept[:] = [model(batch()).sum() for _ in range(6)]
    return sum(kept)


def best_so_far(model, kept, step):
    kept[:] = [copy.deepcopy(model.state_dict())] if step % 2 else kept
    return model(batch()).sum()


@pytest.mark.parametrize(
    "body",
    [
        logged,
        bounded,
        cleared_each_epoch,
        longer_and_longer,
        sliding_window,
        truncated,
        truncated_with_a_gradient,
        accumulated,
        best_so_far,
    ],
)
def test_healthy_training_shows_no_growth(body):
    trace = recorded(lambda: train(body))
    assert not (report := trace.memory()).found, str(report)
    assert f"No line's memory grows over {STEPS} steps." in str(report)
    assert trace.check(only="memory-growth").findings == ()


def test_the_history_of_lbfgs_and_older_batches_are_no_growth():
    def program():
        model = nn.Sequential(nn.Linear(32, 32), nn.Tanh())
        optimizer = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=2)

        def closure():
            optimizer.zero_grad()
            (loss := (model(x) - 0.5).square().sum()).backward()
            return loss

        for x in batches:  # noqa: B007
            optimizer.step(closure)

    torch.manual_seed(0)
    data = batch()
    batches = [
        torch.from_numpy(data.numpy().copy()) if n % 2 else data.clone() for n in range(STEPS)
    ]
    report = recorded(program).memory()
    assert report.growth == ()
    assert {line["cause"] for line in report.json["harmless_growth"]} >= {"in_use"}


def predictions(model, kept, _):
    kept.append(model(batch()).softmax(1))


def as_arrays(model, kept, _):
    kept.append(model(batch()).numpy())


def unrolled(model, kept, step):
    kept[:] = [model(kept[0] if kept else batch())]
    if step == STEPS - 1:
        kept[0].sum().backward()


@pytest.mark.parametrize(
    "program",
    [
        torch.no_grad()(lambda: torch.cat(infer(predictions))),
        torch.no_grad()(lambda: infer(as_arrays)),
        lambda: infer(unrolled),
    ],
    ids=["predictions", "arrays", "unrolled"],
)
def test_what_inference_gathers_for_later_is_no_finding(program):
    assert not (report := recorded(program).memory()).found, str(report)


@pytest.mark.parametrize("training", [True, False])
def test_a_graph_that_an_error_cuts_short_is_a_leak_only_in_eval_mode(training):
    def program():
        cell, hidden = nn.GRUCell(32, 32).train(training), None
        for _ in range(STEPS):
            hidden = cell(batch(), hidden)
        hidden.view(7)

    with pytest.raises(RuntimeError), torchtap.record(memory=True) as trace:
        program()
    assert trace.memory().found != training


def test_a_detached_result_is_not_blamed_on_the_graph_that_once_saved_it():
    def detached(model, kept, _):
        kept.append(model(batch()).softmax(1).detach())

    assert [line.cause for line in recorded(lambda: infer(detached)).memory().growth] == ["kept"]


def test_four_steps_show_a_leak_and_three_cannot_tell():
    assert len(recorded(lambda: train(losses, 4)).memory().growth) == 1
    short = recorded(lambda: train(losses, 3))
    assert (short.memory().growth, short.memory().json["can_tell_growth"]) == ((), False)
    assert [rule.partly for rule in short.check(only="memory-growth").skipped] == [True]


def test_a_leak_shows_within_a_window_of_steps():
    (line,) = recorded(lambda: train(outputs), steps="5:10").memory().growth
    assert line.bytes_per_step == BATCH_BYTES


def test_a_view_that_is_kept_with_its_graph_needs_more_than_a_detach():
    def body(model, kept, _):
        output = model(batch()) + 1
        kept.append(output[0])  # here
        return output.sum()

    trace = recorded(lambda: train(body))
    (finding,) = trace.check().findings
    assert trace.memory().growth[0].cause == "graph"
    assert "`view.detach().clone()`" in finding.fix
    assert [call.line for call in finding.related] == [line_of(body, "# here")]
