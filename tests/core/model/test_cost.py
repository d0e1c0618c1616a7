"""FLOPs and bytes in `stats`, against torch's FlopCounterMode and the tensors' own sizes."""

from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import torchtap
from workloads import WORKLOADS

aten = torch.ops.aten


def recorded_flops(program):
    with torchtap.record() as trace:
        program()
    flops = Counter()
    for row in trace.stats():
        flops[row.op] += row.flops
    return +flops


def counted_flops(program):
    with FlopCounterMode(display=False) as mode:
        program()
    counts = mode.get_flop_counts()["Global"]
    return Counter({packet._qualified_op_name: flops for packet, flops in counts.items()})


def step(layer, *shapes, inputs_need_gradients=True):
    inputs = [torch.randn(shape, requires_grad=inputs_need_gradients) for shape in shapes]
    return lambda: layer(*inputs).sum().backward()


def meta_attention(op, *arguments):
    query, key, value = (
        torch.empty(2, 4, length, 16, device="meta", dtype=torch.half, requires_grad=True)
        for length in (8, 24, 24)
    )
    return lambda: op(query, key, value, *arguments)[0].sum().backward()


PROGRAMS = {
    "linear": lambda: step(nn.Linear(5, 7), (2, 3, 5)),
    "matmul": lambda: step(torch.matmul, (2, 1, 3, 5), (4, 5, 6)),
    "baddbmm": lambda: step(torch.baddbmm, (1, 1), (2, 3, 5), (2, 5, 7)),
    "einsum": lambda: step(lambda a, b: torch.einsum("bij,bkj->bik", a, b), (2, 3, 5), (2, 7, 5)),
    "conv1d": lambda: step(nn.Conv1d(3, 5, 3, stride=2), (2, 3, 17)),
    "grouped": lambda: step(nn.Conv2d(4, 6, (3, 2), groups=2, dilation=2), (2, 4, 9, 11)),
    "unbatched": lambda: step(nn.Conv3d(2, 3, 2, padding=1), (2, 4, 5, 6)),
    "transposed": lambda: step(nn.ConvTranspose2d(4, 6, 3, stride=2, groups=2), (2, 4, 5, 7)),
    "first layer": lambda: step(nn.Conv2d(3, 4, 3), (1, 3, 8, 8), inputs_need_gradients=False),
    "frozen": lambda: step(nn.Conv2d(3, 4, 3).requires_grad_(False), (1, 3, 8, 8)),
    "flash": lambda: meta_attention(aten._scaled_dot_product_flash_attention),
    "efficient": lambda: meta_attention(aten._scaled_dot_product_efficient_attention, None, True),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_flops_are_those_of_flop_counter_mode(name):
    program = PROGRAMS[name]()
    expected = counted_flops(program)
    assert expected.total() > 0
    assert recorded_flops(program) == expected


@pytest.mark.usefixtures("own_torch_state")
@pytest.mark.parametrize("name", ["mlp", "llama", "gpt2"])
def test_so_are_those_of_whole_models(name):
    program = WORKLOADS[name]()
    expected, found = counted_flops(program), recorded_flops(program)
    assert expected.total() > 0
    assert {op: found[op] for op in expected} == expected


def test_cpu_attention_counts_as_the_products_that_it_fuses():
    program = step(F.scaled_dot_product_attention, (2, 4, 8, 16), (2, 4, 24, 16), (2, 4, 24, 16))
    fused = recorded_flops(program)
    with sdpa_kernel(SDPBackend.MATH):
        unfused = counted_flops(program).total()
    forward = fused["aten::_scaled_dot_product_flash_attention_for_cpu"]
    assert forward == unfused // 3
    # Its backward computes the scores again, which is half of forward.
    assert fused.total() == unfused + forward // 2


@pytest.mark.parametrize("kind", ["encoder", "attention"])
def test_fused_transformer_layers_count_as_their_parts(kind):
    layer = nn.TransformerEncoderLayer(16, 4, 24, dropout=0, batch_first=True)
    x = torch.randn(2, 5, 16)

    def program():
        with torch.no_grad():
            return layer(x) if kind == "encoder" else layer.self_attn(x, x, x)

    with sdpa_kernel(SDPBackend.MATH):
        expected = counted_flops(program).total()
    layer.eval()
    ((op, flops),) = recorded_flops(program).items()
    assert op in ("aten::_transformer_encoder_layer_fwd", "aten::_native_multi_head_attention")
    assert flops == expected


def test_a_fused_lstm_counts_as_its_parts():
    lstm = nn.LSTM(5, 7)
    program = step(lambda x, h, c: lstm(x, (h, c))[0], (4, 3, 5), (1, 3, 7), (1, 3, 7))
    fused = recorded_flops(program)
    # Not by assignment, which torch forbids once another test has imported its OpInfo database.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        assert fused.total() == counted_flops(program).total()


def test_products_with_vectors_count_as_those_with_columns():
    matrix, vector = torch.randn(3, 5), torch.randn(5)
    found = recorded_flops(lambda: (matrix @ vector, vector @ vector))
    column = vector[:, None]
    expected = counted_flops(lambda: (matrix @ column, column.T @ column))
    assert (set(found), found.total()) == ({"aten::mv", "aten::dot"}, expected.total())


def test_every_level_and_grouping_has_the_same_totals():
    program = step(nn.Sequential(nn.Linear(5, 7), nn.GELU()), (3, 5))
    with torchtap.record(inner=True) as trace, torch.autocast("cpu"):
        program()
    totals = {
        tuple(sum(getattr(row, field) for row in rows) for field in ("flops", "bytes"))
        for level in ("call", "op", "all")
        for rows in (trace.stats(level), trace.stats(level, by="module"))
    }
    ((flops, _),) = totals
    assert flops == counted_flops(program).total()
    assert {row.op: row.flops for row in trace.stats("call")}["aten::linear"] == flops // 3


def test_bytes_are_those_of_what_a_call_makes_or_writes():
    x, halves = torch.randn(3, 5), [torch.ones(4).half(), torch.ones(6).half()]
    out = torch.empty(0)
    with torchtap.record() as trace:
        made = {
            "aten::gt": [x > 0],
            "aten::max": x.max(dim=1),
            "aten::_to_copy": [x.to(torch.complex128), x.to(torch.float8_e4m3fn)],
            "aten::neg_": [x.neg_()],
            "aten::sin": [torch.sin(x, out=out)],
            "aten::_foreach_mul_": halves,
        }
        torch._foreach_mul_(halves, 2)
        x.t(), torch.empty(100), torch.tensor([1.0]), x.to_sparse()
        with pytest.raises(RuntimeError):
            x @ x
    expected = {op: sum(tensor.nbytes for tensor in tensors) for op, tensors in made.items()}
    assert {row.op: row.bytes for row in trace.stats() if row.bytes} == expected
    assert not any(row.flops for row in trace.stats())


def test_a_total_too_large_for_64_bits_does_not_wrap():
    huge = torch.empty(2**22, 2**22, device="meta")
    assert recorded_flops(lambda: (huge @ huge, huge @ huge)) == {"aten::mm": 2**64 - 1}
