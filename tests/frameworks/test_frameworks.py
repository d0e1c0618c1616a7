"""Names, paths, lines, steps and windows under Trainer, Lightning, DDP and FSDP2."""

import collections

import pytest

from commands import cli
from probes import SCOPE, probed_names, probed_tensors

KINDS = ("ddp", "bucket views", "fsdp2")


def described(calls):
    """A window cannot know a part of DDP's bucket, or FSDP2's buffer for a parameter, before it has
    seen it in that role. So names are compared in the calls that use them as such."""

    def tensors(call):
        named = call.phase == "optimizer" or call.op in ("aten::t", "aten::alias", "aten::detach")
        return [(one.shape, named and one.name) for one in call.inputs + call.outputs]

    return [(c.step, c.phase, c.op, c.module, c.user_line, c.line, tensors(c)) for c in calls]


def results(calls):
    return [tensor.summary for call in calls for tensor in call.outputs]


def check_window(whole, part, steps, **filters):
    """The calls of Python's threads and of autograd's are compared apart, as they interleave."""
    assert {call.step for call in part.calls(**filters)} == set(steps)
    assert not part.check().findings
    for step in steps:
        for phase in ("forward", "backward", "optimizer"):
            own, theirs = (
                [c for c in trace.calls(step=step, phase=phase, **filters) if c.user_line]
                for trace in (part, whole)
            )
            assert own
            assert described(own) == described(theirs)
            products = [[c for c in calls if c.op.endswith("mm")] for calls in (own, theirs)]
            assert results(products[0]) == results(products[1])


def linear_layers(trace, **filters):
    """The module of each call of `linear`, and the name of its weight."""
    return [(c.module, c.inputs[1].name) for c in trace.calls("call", op="linear", **filters)]


@pytest.fixture(scope="module")
def trainer(record_program, device):
    return record_program("trainer_program.py", device)


def test_trainer_names_are_those_of_named_parameters(trainer):
    truth = trainer.truth["truth"]
    assert probed_names(trainer.trace) == truth["probed"]
    assert f"{truth['trainable'][0]}.exp_avg" in truth["probed"]
    steps = [event for event in trainer.trace.events() if event.kind == "optimizer_step"]
    assert [sorted(t.name for t in step.call.inputs) for step in steps] == [
        sorted(truth["trainable"])
    ] * 5


def test_trainer_paths_are_whole_in_forward_and_in_recomputation(trainer):
    modules = trainer.truth["truth"]["modules"]
    assert {call.module for call in trainer.trace} <= {None, *modules}
    tied = ("base_model.model.lm_head", "base_model.model.model.embed_tokens.weight")
    for phase in ("forward", "backward"):
        layers = linear_layers(trainer.trace, phase=phase)
        assert {layer for layer in layers if layer[1] != f"{layer[0]}.weight"} <= {tied}
        assert sum("lora_A" in module for module, _ in layers) == 5 * 2 * 4


def test_trainer_calls_have_the_users_line_and_the_librarys(trainer):
    training = [c for c in trainer.trace if not c.setup and c.step < 5 and SCOPE not in c.scopes]
    assert {(c.user_file, c.user_line) for c in training} == {trainer.line_of(".train()")}
    _, line = trainer.line_of(".train()")
    shown = cli("show", trainer.trace.path, "--module", "*.lora_A.*", "--step", "0").stdout
    assert f"trainer_program.py:{line} > peft/tuners/lora/layer.py:" in shown


def test_trainer_steps_are_its_own_and_loading_is_setup(trainer):
    forward = list(trainer.trace.calls(op="embedding"))
    assert [call.step for call in forward] == [step for step in range(5) for _ in range(2)]
    assert {(call.setup, call.training) for call in forward} == {(False, True)}
    assert {call.setup for call in trainer.trace.calls(op=["normal_", "uniform_"])} == {True}
    assert not {"aten::normal_", "aten::uniform_"} & {row.op for row in trainer.trace.stats()}
    assert "setup" in cli("stats", trainer.trace.path).stdout


def test_trainer_checkpointing_is_no_failure_and_the_adapter_is_exported(trainer):
    assert not any(call.raised for call in trainer.trace.calls("all"))
    assert any(call.interrupted for call in trainer.trace.calls("all"))
    exported = [e for e in trainer.trace.events() if e.kind == "exported" and e.call.step == 5]
    assert [event.name for event in exported].count("safetensors") == 8


def test_trainer_gradient_norms_are_those_that_it_logs(trainer):
    (total,) = trainer.trace.stats(by="parameter").json["totals"]
    assert total["raw_grad_norms"] == pytest.approx(trainer.truth["truth"]["norms"], rel=1e-4)


def test_trainer_has_no_finding(trainer):
    assert trainer.trace.check().json["findings"] == []


def test_trainer_window(trainer, record_program, device):
    part = record_program("trainer_program.py", device, options=["--steps", "3:5"])
    check_window(trainer.trace, part.trace, [3, 4])


@pytest.fixture(scope="module")
def lightning(record_program, device):
    return record_program("lightning_program.py", device)


def test_lightning_names_and_paths_are_whole_from_the_first_call(lightning):
    assert probed_names(lightning.trace) == lightning.truth["truth"]
    assert "encoder.1.running_var" in lightning.truth["truth"]
    pair = [("encoder.0", "encoder.0.weight"), ("decoder.0", "decoder.0.weight")]
    assert linear_layers(lightning.trace) == pair * 7


def test_lightning_steps_modes_and_lines(lightning):
    calls = lightning.trace.calls(op="addmm", module="encoder")
    found = [(c.step, c.phase, c.training, c.grad_enabled, c.user_file, c.user_line) for c in calls]
    validation = ("forward", False, False, *lightning.line_of("self.log("))
    training = ("forward", True, True, *lightning.line_of(".square()"))
    assert found == [(0, *validation), *((step, *training) for step in range(5)), (5, *validation)]


def test_lightning_has_no_finding(lightning):
    assert lightning.trace.check().json["findings"] == []


def test_lightning_window(lightning, record_program, device):
    part = record_program("lightning_program.py", device, options=["--steps", "1/2"])
    assert {call.step for call in part.trace} == {1, 3, 5}
    first = next(event for event in part.trace.events() if event.kind == "optimizer_step")
    assert (first.call.step, first.call.inputs[0].name) == (1, "encoder.0.weight")
    for step in (1, 3):
        assert described(part.trace.calls(step=step)) == described(lightning.trace.calls(step=step))


@pytest.fixture(scope="module")
def parallel(record_program):
    return record_program("parallel_program.py")


def each_kind_and_rank(test):
    return pytest.mark.parametrize("kind", KINDS)(pytest.mark.parametrize("rank", [0, 1])(test))


@each_kind_and_rank
def test_parallel_names_are_those_of_named_parameters(parallel, kind, rank):
    truth = parallel.truth[str(rank)][kind]
    for step in (1, 2):
        found = probed_tensors(parallel.trace, rank=rank, step=3 * KINDS.index(kind) + step)
        assert [tensor.name for tensor in found] == truth["names"]
        assert [tensor.shard for tensor in found] == truth["shards"]
    assert any(truth["shards"]) == (kind == "fsdp2")


@each_kind_and_rank
def test_parallel_paths_lines_and_steps(parallel, kind, rank):
    truth, first = parallel.truth[str(rank)][kind], 3 * KINDS.index(kind)
    prefix = "" if kind == "fsdp2" else "module."
    for step in range(first, first + 3):
        layers = linear_layers(parallel.trace, rank=rank, step=step)
        assert layers.pop() == (f"{prefix}lm_head", f"{prefix}model.embed_tokens.weight")
        assert layers == [(m, f"{m}.weight") for m in truth["modules"] if m.endswith("_proj")]
    products = parallel.trace.calls(op="mm", rank=rank, step=range(first, first + 3))
    assert {(c.user_file, c.user_line) for c in products} == {parallel.line_of(".backward()")}


def test_parallel_collectives_match_across_ranks(parallel):
    by_rank = collections.defaultdict(list)
    for call in parallel.trace.calls(op="c10d::*"):
        facts = call.collective
        assert (facts.ranks, facts.state) == ((0, 1), "completed")
        by_rank[call.rank].append((call.op, facts.group, facts.sequence))
    assert by_rank[0] == by_rank[1]
    assert {"c10d::allreduce_", "c10d::_reduce_scatter_base_"} <= {op for op, *_ in by_rank[0]}


def test_parallel_has_no_finding(parallel):
    report = parallel.trace.check()
    assert (report.findings, report.skipped) == ((), ()), str(report)


def test_parallel_window(parallel, record_program):
    part = record_program("parallel_program.py", options=["--steps", "2/3"])
    for rank in (0, 1):
        check_window(parallel.trace, part.trace, [2, 5, 8], rank=rank)
