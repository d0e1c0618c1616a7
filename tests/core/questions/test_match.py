"""`diff --match values` tells a right port from a wrong one, and names the faulty line."""

import inspect
import json
import runpy

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import torchtap
from cases import expected_of, programs, record_case
from commands import ROOT, assert_error, cli

pytestmark = pytest.mark.usefixtures("own_torch_state", "folder")


def record(function, *arguments, path=None, replayable=True):
    with torchtap.record(path, values=True, replayable=replayable) as trace:
        function(*arguments)
    return trace


@programs("ports")
def test_the_port_cases(program):
    reference, wrong, right = (record_case(program, side, replayable=True) for side in "abc")
    for a, b in ((reference, right), (right, reference)):
        assert (report := a.diff(b, match="values")).identical, str(report)
    report = reference.diff(wrong, match="values")
    assert {call.line for call in report.region} & set(expected_of(program)["lines"]), str(report)
    assert report.first in report.region
    assert len(report.region) < 0.3 * len(wrong)
    assert not wrong.diff(reference, match="values").identical


def attention(q, k, v, mask=None):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    return (scores if mask is None else scores.masked_fill(mask, -1e9)).softmax(-1) @ v


# Each returns a reference and a port. The port takes whether to be wrong, in the line marked FAULT.


def grouped_queries():
    x, (wq, wkv, wo) = torch.randn(2, 6, 32), (nn.Linear(32, 32) for _ in range(3))

    def heads():
        k, v = wkv(x).view(2, 6, 2, 2, 8).permute(2, 0, 3, 1, 4)
        return wq(x).view(2, 6, 4, 8).transpose(1, 2), k, v

    def reference():
        mixed = F.scaled_dot_product_attention(*heads(), enable_gqa=True)
        wo(mixed.transpose(1, 2).flatten(2))

    def port(wrong):
        q, *shared = heads()
        k, v = (t.tile(2, 1, 1) if wrong else t.repeat_interleave(2, 1) for t in shared)  # FAULT
        wo(attention(q, k, v).transpose(1, 2).flatten(2))

    return reference, port


def blockwise_attention():
    qkv, x = nn.Linear(16, 48), 2 * torch.randn(12, 16)

    def port(wrong):
        q, k, v = qkv(x).chunk(3, -1)
        top, total, mixed = torch.full((12, 1), -1e30), 0, 0
        for keys, values in zip(k.split(6), v.split(6), strict=True):
            scores = q @ keys.T / 4
            earlier, top = top, top.maximum(scores.amax(-1, keepdim=True))
            weights, shrink = (scores - top).exp(), (earlier - top).exp()
            total = total * shrink + weights.sum(-1, keepdim=True)
            mixed = (mixed if wrong else mixed * shrink) + weights @ values  # FAULT
        (x + mixed / total).tanh()

    return lambda: (x + attention(*qkv(x).chunk(3, -1))).tanh(), port


def padded_batch():
    words, qkv, out = nn.Embedding(20, 16), nn.Linear(16, 48), nn.Linear(16, 16)
    rows = [torch.tensor([1, 2, 3]), torch.tensor([4, 5, 6, 7, 8])]

    def reference():
        for row in rows:
            out(F.scaled_dot_product_attention(*qkv(words(row[None, None])).chunk(3, -1)))

    def port(wrong):
        batch = torch.tensor([[0, 0, 1, 2, 3], [4, 5, 6, 7, 8]])
        mask = None if wrong else (batch != 0)[:, None, None]
        out(F.scaled_dot_product_attention(*qkv(words(batch[:, None])).chunk(3, -1), mask))  # FAULT

    return reference, port


def packed_rows():
    x, first, second = torch.randn(3, 5, 16), nn.Linear(16, 24), nn.Linear(24, 16)
    used = torch.arange(5) < torch.tensor([[2], [5], [3]])

    def port(wrong):
        hidden = first(x[used])
        second(hidden.relu() if wrong else F.gelu(hidden))  # FAULT

    return lambda: second(F.gelu(first(x))), port


def unrolled_lstm():
    lstm, x = nn.LSTM(8, 16), torch.randn(5, 3, 8)

    def port(wrong):
        h = c = torch.zeros(3, 16)
        outputs = []
        for row in x:
            gates = F.linear(row, lstm.weight_ih_l0, lstm.bias_ih_l0)
            i, f, g, o = (gates + F.linear(h, lstm.weight_hh_l0, lstm.bias_hh_l0)).chunk(4, 1)
            c = (f + wrong).sigmoid() * c + i.sigmoid() * g.tanh()  # FAULT
            outputs.append(h := o.sigmoid() * c.tanh())
        torch.stack(outputs)

    return lambda: lstm(x), port


def patches_as_a_matmul():
    conv, head, x = nn.Conv2d(3, 16, 4, 4), nn.Linear(16, 10), torch.randn(2, 3, 16, 16)

    def port(wrong):
        grid = x.view(2, 3, 4, 4, 4, 4)
        patches = grid.permute(0, 2, 4, 1, *((5, 3) if wrong else (3, 5)))  # FAULT
        head(F.linear(patches.reshape(2, 16, 48), conv.weight.flatten(1), conv.bias).tanh())

    return lambda: head(conv(x).flatten(2).mT.tanh()), port


def deep_without_residuals():
    layers, x = [nn.Linear(24, 24, bias=False) for _ in range(8)], torch.randn(4, 24)

    def reference():
        h = x
        for layer in layers:
            h = F.layer_norm(layer(h), [24])

    def port(wrong):
        h = x.T.double()
        for depth, layer in enumerate(layers):
            h = (layer.weight.T if wrong and depth == 2 else layer.weight).double() @ h  # FAULT
            h = (h - h.mean(0)) / (h.var(0, correction=0) + 1e-5).sqrt()

    return reference, port


def approximate_gelu():
    up, down, x = nn.Linear(16, 64), nn.Linear(64, 16), 2 * torch.randn(8, 16)

    def port(wrong):
        h = up(x)
        h = F.gelu(h, approximate="tanh") if wrong else h * (1 + (h / 2**0.5).erf()) / 2  # FAULT
        print(F.layer_norm(x + down(h), [16]).std().item())

    return lambda: print(F.layer_norm(x + down(F.gelu(up(x))), [16]).std().item()), port


def sharp_softmax_in_half_precision():
    x, layers = torch.randn(2, 12, 32), [nn.Linear(32, 96) for _ in range(6)]

    def run(dtype, wrong=False):
        h = x.to(dtype)
        for depth, layer in enumerate(layers):
            q, k, v = F.linear(F.rms_norm(h, [32]), layer.weight.to(dtype)).chunk(3, -1)
            h = h + attention(8 * q, *((v, k) if wrong and depth == 3 else (k, v)))  # FAULT

    return lambda: run(torch.float32), lambda wrong: run(torch.float16, wrong)


def loss_written_out():
    head, x, labels = nn.Linear(8, 12), torch.randn(16, 8), torch.randint(12, (16,))

    def port(wrong):
        logits = head(x)
        losses = logits.logsumexp(1) - logits.gather(1, labels[:, None])[:, 0]
        print((losses.sum() / (len(labels) - wrong)).item())  # FAULT

    return lambda: print(F.cross_entropy(head(x), labels).item()), port


def optimizer_written_out():
    start, batches = torch.randn(8, 8), torch.randn(4, 6, 8)

    def reference():
        weight = nn.Parameter(start.clone())
        optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)
        with torch.enable_grad():
            for batch in batches:
                optimizer.zero_grad()
                (batch @ weight).tanh().sum().backward()
                optimizer.step()

    def port(wrong):
        weight, velocity = start, 0
        for batch in batches:
            gradient = batch.T @ (1 - (batch @ weight).tanh() ** 2)
            velocity = (0.8 if wrong else 0.9) * velocity + gradient  # FAULT
            weight = weight - 0.1 * velocity

    return reference, port


def greedy_tokens_hide_the_logits():
    words, head = nn.Embedding(30, 16), nn.Linear(16, 30)

    def run(project):
        token = torch.tensor([3])
        for _ in range(4):
            token = project(words(token)).argmax(-1)
        print(token.tolist())

    def port(wrong):
        run(lambda h: h @ head.weight.T + head.bias * (0.99 if wrong else 1))  # FAULT

    return lambda: run(head), port


def routed_experts():
    gate, x = nn.Linear(16, 3), torch.randn(12, 16)
    experts = [nn.Linear(16, 16) for _ in range(3)]

    def reference():
        weight, chosen = gate(x).softmax(-1).max(-1)
        every = torch.stack([expert(x) for expert in experts], 1)
        (x + weight[:, None] * every[torch.arange(12), chosen]).tanh()

    def port(wrong):
        weight, chosen = gate(x).softmax(-1).max(-1)
        out = x.clone()
        for number, expert in enumerate(experts):
            rows = (chosen == number).nonzero()[:, 0]
            out.index_add_(0, rows, expert(x[rows]) * (1 if wrong else weight[rows, None]))  # FAULT
        out.tanh()

    return reference, port


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    "make",
    [
        grouped_queries,
        blockwise_attention,
        padded_batch,
        packed_rows,
        unrolled_lstm,
        patches_as_a_matmul,
        deep_without_residuals,
        approximate_gelu,
        sharp_softmax_in_half_precision,
        loss_written_out,
        optimizer_written_out,
        greedy_tokens_hide_the_logits,
        routed_experts,
    ],
)
@torch.no_grad()
def test_kinds_of_port(make, seed):
    torch.manual_seed(seed)
    reference, port = make()
    source, start = inspect.getsourcelines(make)
    (fault,) = (number for number, line in enumerate(source, start) if "# FAULT" in line)
    a, right, wrong = record(reference), record(port, False), record(port, True)
    for first, second in ((a, right), (right, a)):
        assert (report := first.diff(second, match="values")).identical, str(report)
    report = a.diff(wrong, match="values")
    assert not report.identical, str(report)
    lines = {call.line for call in report.region}
    # That fault is in the arguments of a helper.
    assert fault in lines or make is sharp_softmax_in_half_precision, str(report)
    assert len(report.region) <= 40, str(report)
    assert not wrong.diff(a, match="values").identical


@pytest.fixture(scope="module")
def gpt2():
    example = runpy.run_path(str(ROOT / "examples/gpt2_port.py"))
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=100,
        n_embd=32,
        n_layer=4,
        n_head=4,
        initializer_range=0.2,
        bos_token_id=0,
        eos_token_id=0,
    )
    state, tokens = transformers.GPT2LMHeadModel(config).state_dict(), torch.randint(100, (7,))

    def run(words, **options):
        model = transformers.GPT2LMHeadModel(config).eval()
        model.load_state_dict(state)
        return record(example["run"], model, tokens, example["parse"](words.split()), **options)

    return run


@pytest.mark.parametrize("options", ["", "--chunk 1", "--dtype bfloat16 --chunk 3"])
def test_gpt2_against_a_port(gpt2, options):
    reference = gpt2("reference")
    assert reference.diff(gpt2(f"port {options}"), match="values").identical
    report = reference.diff(gpt2(f"port {options} --transpose 2"), match="values")
    assert report.first.module == "blocks.2.out", str(report)
    assert report.json["a"]["module"].startswith("transformer.h.2")
    assert len(report.region) < 12


def test_summaries_do_what_they_can_and_say_so(gpt2):
    reference = gpt2("reference", replayable=False)
    right = reference.diff(gpt2("port"), match="values")
    assert (right.identical, right.json["compared"]) == (True, "summaries")
    assert "Only summaries were compared" in str(right)
    wrong = reference.diff(gpt2("port --transpose 2"), match="values", rtol=1e-3)
    assert wrong.first.module == "blocks.2.out", str(wrong)
    for options in ("--chunk 1", "--chunk 1 --transpose 2", "--dtype bfloat16"):
        with pytest.raises(torchtap.TraceError, match=r"cannot tell.*--replayable"):
            reference.diff(gpt2(f"port {options}"), match="values")


def test_the_command_and_the_hint_of_plain_diff(gpt2):
    gpt2("reference", path="a.ttap"), gpt2("port --transpose 1", path="b.ttap")
    plain = cli("diff", "a.ttap", "b.ttap")
    assert "--match values" in plain.stdout + plain.stderr
    done = cli("diff", "a.ttap", "b.ttap", "--match", "values", "--json")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["identical"], answer["first"]["module"]) == (
        1,
        False,
        "blocks.1.out",
    )
    assert_error(cli("diff", "a.ttap", "--replicas", "--match", "values"), "--match values")


@torch.no_grad()
def test_the_error_is_that_of_the_elements():
    x, shift = torch.randn(6, 8), torch.zeros(6, 8)
    shift[4, 5] = 0.25
    a, b = record(lambda: x.exp()), record(lambda: x.exp() + shift)
    elements = a.diff(b, match="values").json["error"]["elements"]
    assert (elements["beyond_tolerance"], elements["position_in_b"]) == (1, [4, 5])
    assert (elements["a"], elements["largest"]) == pytest.approx(
        (x[4, 5].exp().item(), 0.25), rel=1e-5
    )
    assert a.diff(b, match="values", rtol=0.1).identical


@torch.no_grad()
def test_a_missing_last_layer_wrong_weights_and_other_random_numbers():
    layers, x = nn.Sequential(*(nn.Linear(16, 16) for _ in range(3))), torch.randn(4, 16)
    whole = record(layers, x)
    assert whole.diff(record(layers[:2], x), match="values").kind == "ends_early"
    dropping = nn.Sequential(layers[0], nn.Dropout(), layers[1])
    assert record(dropping, x).diff(record(dropping, x), match="values").kind == "random_state"
    layers[1].weight.normal_()
    report = whole.diff(record(layers, x), match="values")
    assert [each["name"] for each in report.json["unmatched_inputs"]] == ["1.weight"]
    assert whole.diff(record(layers, x), match="values", module="0").identical


@torch.no_grad()
def test_it_cannot_tell():
    x, weight = torch.rand(8, 8), torch.randn(8, 8)

    def chaos(dtype):
        h = x.to(dtype)
        for _ in range(60):
            h = 3.9 * h * (1 - h)

    for a, b, phrase in (
        (record(torch.exp, x), record(torch.exp, weight), "no weight, input or result in common"),
        (record(chaos, torch.float32), record(chaos, torch.float16), "rounding alone"),
        (record(torch.sum, x, 0), record(torch.mm, x, weight[:, :3]), "no two are alike"),
    ):
        with pytest.raises(torchtap.TraceError, match=f"cannot tell.*{phrase}"):
            a.diff(b, match="values")
