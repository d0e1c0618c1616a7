"""`diff` follows a difference to the program's outputs, and passes over rewrites."""

import io

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

import torchtap
from commands import ROOT, assert_error, cli
from two_runs import agreement, compare, runs, verdict

pytestmark = pytest.mark.usefixtures("own_torch_state")


def ops_of(rewrite):
    return [rewrite[key] and rewrite[key]["op"] for key in ("a", "b", "rejoined")]


def scaled(x, changed):
    """Exact either way, since the factors are powers of two."""
    if changed:
        return (x * 8).neg().mul(0.25).neg()
    return (x * 4).div(2)


def test_a_rewrite_is_listed_and_is_no_difference():
    report = agreement(lambda changed: scaled(torch.randn(4), changed).exp().tolist())
    assert [ops_of(rewrite) for rewrite in report.json["rewrites"]] == [
        ["aten::mul", "aten::mul", "aten::exp"]
    ]
    assert "Harmless rewrites" in str(report)
    assert "The results of 1 call differ, and change no output" in str(report)


def test_the_search_goes_on_after_a_rewrite_also_through_its_backward():
    def program(changed):
        weight = torch.randn(4, requires_grad=True)
        optimizer = torch.optim.SGD([weight])
        for step in range(3):
            x = scaled(weight, changed).square()
            nn.functional.softplus(x, beta=1 + (changed and step == 1)).sum().backward()
            optimizer.step()

    report = compare(program)
    assert (report.first.op, report.first.step) == ("aten::softplus", 1)
    assert report.json["reaches"]["kind"] == "loss"
    assert report.json["rewrites"]


def test_one_line_with_other_numbers_can_be_a_rewrite_too():
    def program(changed):
        x, y = torch.randn(2, 4, 4)
        before, after = (1, 0.25) if changed else (0.25, 1)
        ((x * before) @ y * after).softmax(-1).tolist()

    assert agreement(program).json["differing"] == 2


def test_a_fused_projection_is_a_rewrite():
    def program(changed):
        x, weight = torch.randint(9, (3, 4)).float(), torch.randint(9, (4, 8)).float()
        if changed:
            q, k = x @ weight[:, :4], x @ weight[:, 4:]
        else:
            q, k = (x @ weight).chunk(2, dim=1)
        (q * k).tolist()

    assert agreement(program).json["outputs"] == 1


def test_a_difference_that_only_one_of_its_uses_loses_is_still_blamed():
    def program(changed):
        x = torch.rand(4) + changed
        (x * 0).tolist()
        x.exp().tolist()

    report = compare(program)
    assert (report.kind, report.first.op, report.json["rewrites"]) == ("arguments", "aten::add", [])


def test_equal_indices_do_not_make_up_for_other_numbers():
    report = compare(lambda changed: (torch.randn(4) * (2 + changed)).argmax().item())
    assert (report.first.op, report.json["reaches"]) == ("aten::mul", None)
    assert "reaches nothing that both runs read out" in str(report)


def test_a_difference_that_reaches_an_output_comes_before_one_that_is_never_used():
    def program(changed):
        torch.ones(2).add(changed)
        torch.ones(2).mul(2 + changed).tolist()

    assert verdict(program) == ("arguments", "mul")


def test_an_unused_draw_of_another_size_is_blamed_for_the_later_ones():
    def program(changed):
        torch.rand(2 + changed)
        torch.randn(4).tolist()

    assert verdict(program) == ("arguments", "rand")


def test_another_loss_is_a_difference_although_the_gradients_are_equal():
    def program(changed):
        (torch.ones(2, requires_grad=True).sum() + changed).backward()

    assert verdict(program) == ("arguments", "add")


def test_weights_that_a_checkpoint_replaces_may_begin_as_they_like():
    state = nn.Linear(4, 4).state_dict()

    def program(changed, **options):
        torch.manual_seed(changed)
        model = nn.Linear(4, 4)
        model.load_state_dict({name: value.clone() for name, value in state.items()}, **options)
        model(torch.ones(4))

    agreement(program)
    agreement(lambda changed: program(changed, assign=True))
    del state["bias"]
    report = compare(lambda changed: program(changed, strict=False))
    assert (report.kind, report.json["parameter"]) == ("random_state", "bias")


def test_the_seed_of_a_loader_matters_only_if_it_is_used():
    def program(changed, shuffle=False):
        torch.manual_seed(changed)
        for batch in torch.utils.data.DataLoader(torch.arange(16.0), 4, shuffle=shuffle):
            batch.sum().item()

    agreement(program)
    assert verdict(lambda changed: program(changed, shuffle=True)) == ("random_state", "randperm")
    assert verdict(lambda c: (torch.manual_seed(c), torch.zeros(1).random_(1000).item()))


class Scorer(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.linear, self.finish = nn.Linear(4, 4), finish

    def forward(self, x):
        return {"scores": self.finish(self.linear(x))}


OUTLETS = {
    "read_out": lambda finish: finish(torch.randn(4)).tolist(),
    "saved": lambda finish: torch.save(finish(torch.randn(4)), io.BytesIO()),
    "saved as safetensors": lambda finish: safetensors.torch.save({"x": finish(torch.randn(4))}),
    "returned": lambda finish: Scorer(finish)(torch.randn(4)),
}


@pytest.mark.parametrize("outlet", OUTLETS)
@pytest.mark.parametrize("run", ["a", "b"])
def test_an_extra_last_call_that_changes_an_output_is_blamed(outlet, run):
    def program(changed):
        OUTLETS[outlet](lambda x: x.clone().tanh().add(1) if changed == (run == "b") else x)

    report = compare(program)
    assert (report.kind, report.first.op, report.json["run"]) == ("extra_call", "aten::tanh", run)
    assert report.json["reaches"]["kind"] == outlet.split()[0]
    agreement(lambda changed: OUTLETS[outlet](lambda x: x.clone() if changed else x))


@pytest.mark.parametrize("finish", [lambda x: x * 8, lambda x: x.mul_(8), torch.sum])
def test_a_missing_last_call_is_blamed_although_nothing_reads_the_result(finish):
    def program(changed):
        x = torch.randn(4).relu()
        return x if changed else finish(x)

    report = compare(program)
    assert (report.kind, report.json["run"]) == ("extra_call", "a")


def test_runs_that_finish_one_result_in_their_own_ways_differ():
    def program(changed):
        x = torch.randn(4).relu()
        if changed:
            return x.sum().item()
        return x.mean().item()

    assert verdict(program) == ("structure", "sum")


def test_what_one_run_keeps_or_saves_besides_is_no_difference():
    def program(changed):
        model = nn.Linear(4, 4)
        y = model(torch.randn(2, 4))
        if changed:
            torch.save(model.state_dict(), io.BytesIO())
            return y.std()
        return None

    agreement(program)


def test_a_model_may_return_more_in_one_run():
    def program(changed):
        config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=9)
        transformers.GPT2Model(config).eval()(torch.arange(4)[None], output_hidden_states=changed)

    agreement(program)


def test_final_buffers_and_unused_parameters_count():
    def momentum(changed):
        nn.Sequential(nn.BatchNorm1d(4, momentum=0.1 + changed / 10))(torch.randn(3, 4))

    report = compare(momentum)
    assert (report.kind, report.json["parameter"]) == ("arguments", "0.running_mean")
    assert "reaches the final value of 0.running_mean" in str(report)

    tables = [nn.Embedding(4, 2, _weight=torch.ones(4, 2)) for _ in range(2)]
    tables[1].weight.data[3] = 5
    report = compare(lambda changed: tables[changed](torch.tensor([0])))
    assert (report.kind, report.json["parameter"]) == ("inputs", "weight")


@pytest.mark.parametrize("foreach", [False, True])
def test_the_verdict_names_the_parameter_concerned(foreach):
    def program(changed):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        groups = [{"params": [model[0].weight, model[0].bias, model[1].weight]}]
        groups.append({"params": [model[1].bias], "lr": 0.1 + changed})
        model(torch.randn(4)).sum().backward()
        torch.optim.Adam(groups, foreach=foreach).step()

    report = compare(program)
    assert report.json["parameter"] == "1.bias"
    assert ", on 1.bias: its arguments differ" in str(report).splitlines()[0]


def test_the_verdict_names_settings_that_differ():
    def program(changed):
        torch.set_num_threads(1 + changed)
        torch.set_float32_matmul_precision("medium" if changed else "highest")
        torch.ones(2).add(changed).tolist()

    threads = torch.get_num_threads()
    try:
        report = compare(program)
    finally:
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision("highest")
    assert report.json["settings"] == [
        {"name": "threads", "a": "1", "b": "2"},
        {"name": "cpu_matmul_precision", "a": "float32", "b": "bfloat16"},
    ]
    assert "Settings differ. Threads: 1 in A, 2 in B; float32 matmul" in str(report)
    devices = compare(lambda c: (torch.ones(1, device="meta" if c else "cpu"), torch.ones(1)))
    assert devices.json["settings"] == [{"name": "device", "a": "cpu", "b": "cpu and meta"}]


def test_a_run_that_dies_differs_from_one_that_goes_on():
    def program(last):
        for step in range(last):
            torch.ones(1).add(step).item()

    with torchtap.record(values=True) as whole:
        program(3)
    with pytest.raises(KeyError), torchtap.record(values=True) as died:
        program(2), {}["missing"]
    report = whole.diff(died)
    assert (report.kind, report.json["run"]) == ("structure", "a")
    assert "Run B ended with KeyError." in str(report)


def test_a_tolerance_sees_a_change_of_order_and_allows_for_rounding():
    def heads(transposes, dtype=torch.float32):
        x = torch.randn(2, 4, 6, 8).to(dtype).softmax(-1)
        (x.transpose(1, 2) if transposes else x).reshape(2, 6, 32).mul(2).tolist()

    assert verdict(heads, rtol=1e-4) == ("inputs", "mul")
    report = agreement(lambda c: heads(True, torch.bfloat16 if c else torch.float32), rtol=1e-2)
    assert (report.json["summaries"], report.json["blind_to_order"]) == (True, False)
    assert "only summaries are compared" in str(report)


@pytest.mark.filterwarnings("ignore:.*incomplete")
def test_an_old_trace_cannot_tell_the_order_under_a_tolerance():
    old = torchtap.load(ROOT / "tests/golden/v1.ttap")
    assert "cannot tell whether the elements are in the same order" in str(old.diff(old, rtol=0.1))
    assert not old.diff(old).json["blind_to_order"]


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (lambda changed: None, "neither run has a call"),
        (lambda changed: changed and torch.ones(1), "run A has no call"),
        (lambda changed: torch.empty(2).view(1, 2), "apart from views and allocations"),
        (
            lambda changed: torch.ones(2, device="meta") * changed,
            "no tensor of theirs could be read",
        ),
        (
            lambda c: [
                torch.ones(1),
                *(torch.eye(2) if c else torch.arange(2) for _ in range(20)),
                torch.zeros(1),
            ],
            "only 2 calls in common",
        ),
    ],
)
def test_with_too_little_in_common_it_cannot_tell(program, reason):
    a, b = runs(program)
    assert_error(cli("diff", a.path, b.path), "cannot tell", reason)


def test_a_report_of_such_runs_is_still_written(folder):
    a, b = runs(lambda changed: torch.empty(1))
    done = cli("report", a.path, b.path, "-o", "page.html")
    assert (done.returncode, "the page compares nothing" in done.stderr) == (0, True)
