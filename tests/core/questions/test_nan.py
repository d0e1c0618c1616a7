"""`nan`, beyond the sample programs."""

import json
import math

import numpy
import pytest
import torch
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchtap
import workloads
from commands import assert_error, cli, record_code

INF = math.inf


def ask(program, **options):
    torch.manual_seed(0)
    with torchtap.record(values=True) as trace:
        program()
    return trace.nan(**options)


def blamed(program):
    report = ask(program)
    assert report.found, str(report)
    return report.origin.op.removeprefix("aten::"), report.cause, report.json["harms"][0]["kind"]


def nan_vector():
    return (torch.arange(3.0) - 1).sqrt()


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x[0].item(),
        torch.Tensor.tolist,
        torch.Tensor.numpy,
        str,
        lambda x: f"{x[0]:.2f}",
        lambda x: float(x.sum()),
    ],
)
def test_each_way_to_read_a_value_out_is_harm(read):
    assert blamed(lambda: read(nan_vector() * 2)) == ("sqrt", "computed", "read_out")


@pytest.mark.parametrize(
    "program",
    [
        lambda: nan_vector()[1:].sum().item(),
        lambda: nan_vector().nan_to_num().tolist(),
        lambda: nan_vector().isnan().any().item(),
        lambda: nan_vector().nansum().item(),
        lambda: nan_vector().zero_().tolist(),
        lambda: nan_vector() * 2,
        lambda: str(torch.full((3, 3), -INF).triu(1)),
        lambda: torch.tensor(INF).item(),
        lambda: torch.tensor([0, -INF]).neg().half().tolist(),
        lambda: torch.ones(3).masked_fill(torch.arange(3) > 1, -INF).log_softmax(0).mean().item(),
        lambda: str(torch.tensor([1e-300, 1e300], dtype=torch.float64)),
    ],
)
def test_what_is_discarded_unused_or_deliberate_is_no_finding(program):
    report = ask(program)
    assert not report.found, str(report)


def test_a_discarded_nan_is_not_blamed_for_a_later_one():
    def program():
        buffer = nan_vector()
        buffer[0] = 0
        buffer[1:].log_()
        buffer.sum().item()

    assert blamed(program) == ("log_", "computed", "read_out")


def test_a_nan_is_told_from_others_in_the_same_storage():
    def columns():
        table = torch.zeros(3, 2)
        table[:, 1] = (torch.arange(3.0) - 0.5).log()
        table[:, 0] = nan_vector()
        table[:, 1].sum().item()

    assert blamed(columns)[0] == "log"
    assert blamed(lambda: (torch.arange(3.0).reciprocal() - 0.7).log()[1:].sum().item())[0] == "log"


def test_a_root_that_is_handed_its_gradient_is_judged_too():
    x = torch.ones(3, requires_grad=True)
    report = ask(lambda: (x + nan_vector()).backward(torch.ones(3)))
    assert (report.origin.op, report.json["harms"][0]["kind"]) == ("aten::sqrt", "backward_root")
    assert str(report).startswith("NaN reached the loss")
    assert not ask(lambda: (x + nan_vector())[1:].backward(torch.ones(2))).found


def test_a_gradient_that_a_hook_cleans_is_no_harm():
    x = torch.zeros(3, requires_grad=True)
    x.register_hook(torch.nan_to_num)
    assert not ask(lambda: x.sqrt().sum().backward()).found


def test_each_position_of_a_list_is_followed_apart():
    def program():
        first, second = nan_vector(), torch.zeros(3).reciprocal() * 0
        torch._foreach_add([first, second], 1)[1].tolist()

    report = ask(program)
    assert (report.origin.op, report.json["first_nan"]["op"]) == ("aten::reciprocal", "aten::mul")
    assert "the Inf becomes NaN" in str(report)


def masked_logits():
    return torch.ones(1, 3, requires_grad=True).masked_fill(
        torch.tensor([True, False, False]), -INF
    )


@pytest.mark.parametrize(
    ("program", "op", "words"),
    [
        (lambda: (masked_logits() * 0).sum().backward(), "mul", "0 * inf"),
        (lambda: masked_logits().add(1e5).half().sum().backward(), "_to_copy", ""),
        (lambda: masked_logits().add(100).exp().sum().backward(), "exp", ""),
        (lambda: masked_logits().mean().backward(), "mean", "A masked position counts"),
        (
            lambda: nn.functional.cross_entropy(masked_logits(), torch.tensor([0])).item(),
            "nll_loss_forward",
            "A masked position counts",
        ),
        (lambda: torch.ones(1).std().item(), "std", "single value"),
        (lambda: torch.ones(0).mean().item(), "mean", "empty"),
        (lambda: torch.full((2,), 300.0).half().square().tolist(), "pow", "65504"),
        (lambda: (torch.ones(2) / 0).tolist(), "div", "divides by zero"),
    ],
)
@pytest.mark.filterwarnings("ignore:std")
def test_the_call_that_does_the_damage_is_named_with_its_likely_cause(program, op, words):
    report = ask(program)
    assert report.origin.op == f"aten::{op}", str(report)
    assert words in report.json["explanation"]


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    "make_mask",
    [torch.log, lambda keep: (1 - keep).mul(-1e9), lambda keep: keep.masked_fill(keep == 0, -INF)],
)
def test_an_overflow_is_told_from_the_mask_beside_it(make_mask, fused):
    def program():
        mask, x = make_mask(torch.ones(3, 3).tril()).half(), torch.full((3, 4), 200.0).half()
        (torch.addmm(mask, x, x.T) if fused else x @ x.T + mask).softmax(1).tolist()

    assert blamed(program)[0] == ("addmm" if fused else "mm")


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_recomputed_source_is_named_as_it_first_ran(reentrant):
    def program():
        x = torch.tensor([-1.0, 1.0], requires_grad=True)
        checkpoint(
            lambda x: x.sqrt().where(x > 0, 0).exp(), x, use_reentrant=reentrant
        ).sum().backward()

    origin = ask(program).origin
    assert (origin.op, origin.phase) == ("aten::sqrt", "forward")


def test_a_parameter_that_is_written_through_data_is_harm():
    def program():
        layer = nn.Linear(3, 1)
        layer(torch.ones(1, 3))
        layer.weight.data.add_(nan_vector())

    assert blamed(program) == ("sqrt", "computed", "parameter")


def test_a_gradient_that_accumulates_is_harm():
    def program():
        x = torch.zeros(2, requires_grad=True)
        x.sum().backward()
        x.sqrt().sum().backward()

    assert blamed(program) == ("div", "computed", "gradient")


def test_running_statistics_pass_a_nan_on():
    def program():
        norm = nn.BatchNorm1d(3)
        norm(nan_vector().expand(2, 3))
        norm.eval()(torch.ones(2, 3)).tolist()

    assert [harm["kind"] for harm in ask(program).json["harms"]] == [
        "state",
        "returned",
        "read_out",
    ]
    assert blamed(program) == ("sqrt", "computed", "state")


def test_data_and_writes_from_outside_are_reported_as_such():
    old = torch.tensor([1.0, math.nan])
    assert blamed(lambda: old.sum().item()) == ("sum", "input_data", "read_out")
    array = numpy.array([1.0, INF])
    assert blamed(lambda: torch.from_numpy(array).mul(0).tolist())[:2] == (
        "lift_fresh",
        "input_data",
    )

    def overwritten():
        x = torch.ones(2_000_000)
        x.numpy()[12_345] = math.nan
        x.exp().sum().item()

    assert blamed(overwritten) == ("exp", "outside_write", "read_out")


@pytest.mark.usefixtures("own_torch_state")
def test_uninitialised_memory_matters_only_once_it_is_used():
    torch.use_deterministic_algorithms(True)  # Fills it with NaN.

    def fill():
        cache = torch.empty(4, 2)
        str(cache), cache.numpy()
        cache.index_copy_(0, torch.tensor([0, 1]), torch.ones(2, 2))
        cache.double()[torch.tensor([1])].tolist()
        nn.Parameter(torch.empty(3)).data[:2].fill_(1)
        return cache

    assert not ask(fill).found
    assert blamed(lambda: fill().sum().item())[1] == "uninitialised"


@pytest.mark.parametrize("fused", [False, True])
def test_gradients_that_the_scaler_skips_are_listed_but_not_blamed(fused):
    def program():
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
        optimizer = torch.optim.Adam(model.parameters(), fused=fused)
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**19)
        for _ in range(8):
            with torch.autocast("cpu", dtype=torch.float16):
                loss = model(torch.ones(2, 4)).float().sum()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1).item()
            scaler.step(optimizer)
            scaler.update()

    report = ask(program, all=True)
    assert not report.found, str(report)
    assert {source["fate"] for source in report.json["sources"]} == {"skipped"}


def resnet_step():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    model = transformers.ResNetForImageClassification(config)
    batch, labels = torch.randn(2, 3, 32, 32), torch.tensor([0, 1])
    return workloads.training_step(model, lambda model: model(batch, labels=labels).loss)


def sampling():
    config = transformers.T5Config(
        vocab_size=50, d_model=16, d_ff=16, num_layers=1, decoder_start_token_id=0
    )
    model, tokens = (
        transformers.T5ForConditionalGeneration(config).eval(),
        torch.tensor([[3, 4, 0], [5, 6, 7]]),
    )
    return lambda: model.generate(
        tokens, do_sample=True, num_beams=2, top_p=0.8, max_new_tokens=4
    ).tolist()


@pytest.mark.parametrize(
    "make", [workloads.gpt2_step, workloads.llama_generate, resnet_step, sampling]
)
def test_clean_runs_of_real_models_have_no_finding_and_no_difference(make):
    traces = []
    for _ in range(2):
        torch.manual_seed(0)
        with torchtap.record(values=True) as trace:
            step = make()
            step(), step()
        traces.append(trace)
    report = traces[0].nan()
    assert not report.found, str(report)
    assert report.json["checked"] > 500
    same = traces[0].diff(traces[1])
    assert (same.identical, same.json["extras"], same.json["growth"]) == (True, [], []), str(same)


def test_the_command_reports_with_its_exit_status(folder):
    with torchtap.record("bad.ttap", values=True):
        nan_vector().nan_to_num()
        torch.zeros(1, requires_grad=True).sqrt().backward()
    with torchtap.record("good.ttap", values=True), torchtap.record("plain.ttap"):
        torch.ones(1).item()

    found = cli("nan", "bad.ttap", "--all")
    assert found.returncode == 1
    assert found.stdout.startswith("Inf reached the gradient of a parameter")
    for phrase in ("(the forward call)", "the backward of aten::sqrt", "was discarded by call"):
        assert phrase in found.stdout
    clean = cli("nan", "good.ttap", "--json")
    assert clean.returncode == 0
    assert json.loads(clean.stdout).items() >= {"found": False, "origin": None}.items()
    assert_error(cli("nan", "plain.ttap"), "run --values")


TRAINING = """
import threading
def train():
    weight = torch.ones(1, requires_grad=True)
    for step in range(5):
        try:
            (weight * {factor}).log().backward()
            with torch.no_grad():
                weight.div_({divisor})
        except Exception:
            print("swallowed")
        print(step, flush=True)
try:
    {start}
finally:
    print("finally")
print("after")
"""


@pytest.mark.parametrize(
    ("factor", "divisor", "start", "verdict"),
    [
        ("(1.5 - step)", "1", "train()", "NaN reached the loss"),
        ("1", "2 - step", "train()", "Inf reached a parameter"),
        (
            "(1.5 - step)",
            "1",
            "(t := threading.Thread(target=train)).start(); t.join()",
            "NaN reached the loss",
        ),
    ],
)
def test_stop_on_nan_stops_at_once_with_the_report(factor, divisor, start, verdict, folder):
    done = record_code(
        TRAINING.format(factor=factor, divisor=divisor, start=start), "--stop-on-nan"
    )
    assert (done.returncode, done.stdout.split()) == (1, ["0", "1", "finally"]), done.stderr
    assert done.stderr.count(verdict) == 1
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("pick", "op"),
    [
        (lambda a, b: torch.cat([a, torch.empty(0), b])[3:], "sqrt"),
        (lambda a, b: torch.cat([b, a])[3:], "div"),
        (lambda a, b: torch.stack([a, b], dim=-1)[:, 1], "sqrt"),
        (lambda a, b: torch.stack([a, b], dim=-1)[:, 0], "div"),
        (lambda a, b: torch.stack([a, b]), "div"),
    ],
)
def test_a_slice_of_joined_tensors_has_the_nan_of_its_own_part(pick, op):
    assert blamed(lambda: pick(torch.zeros(3) / 0, nan_vector()).sum().item())[0] == op


def test_an_input_that_is_huge_already_is_pointed_out():
    report = ask(lambda: torch.full((2,), 1e30).square().sum().item())
    assert "huge already" in report.json["explanation"]
