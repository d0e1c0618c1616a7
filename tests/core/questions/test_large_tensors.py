"""`nan` and `diff` on values that pass through a tensor of which only parts are read."""

import math
import warnings

import numpy
import pytest
import torch

import torchtap

ROWS, WIDTH = 512, 64


def at(*rows):
    return torch.tensor(rows)


def ones(rows=1):
    return torch.ones(rows, WIDTH)


def ask(program):
    with torchtap.record(values=True) as trace:
        program(torch.zeros(ROWS, WIDTH))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        report = trace.nan()
    guessed = any("guess" in str(warning.message) for warning in caught)
    op = report.origin and report.origin.op.removeprefix("aten::")
    return (op, report.cause, "guessed") if guessed else (op, report.cause)


def put_log(buffer, *rows):
    buffer[at(*rows)] = ones(len(rows)).neg().log()


def put_sqrt(buffer, *rows):
    buffer.index_copy_(0, at(*rows), ones(len(rows)).neg().sqrt())


@pytest.mark.parametrize(
    "read", [lambda b: b[at(2, 9, 400)], lambda b: b[9], lambda b: b[:20], lambda b: b]
)
def test_a_nan_that_is_stored_and_read_later_is_traced_to_its_origin(read):
    def program(buffer):
        for row in range(20):
            put_log(buffer, row) if row == 9 else buffer.index_copy_(0, at(row), ones())
        buffer[at(3, 30)] = ones(2)
        read(buffer).sum().item()

    assert ask(program) == ("log", "computed")


def test_a_nan_that_is_never_gathered_is_no_finding():
    def program(buffer):
        put_log(buffer, 9)
        buffer[at(2, 400)].sum().item()

    assert ask(program) == (None, None)


@pytest.mark.parametrize(
    ("rows", "op"), [((9,), "log"), ((200,), "sqrt"), ((0, 9, 50), "log"), ((-312, -1), "sqrt")]
)
def test_the_rows_that_are_gathered_tell_two_sources_apart(rows, op):
    def program(buffer):
        put_log(buffer, 9)
        put_sqrt(buffer, 200)
        buffer[at(*rows)].sum().item()

    assert ask(program) == (op, "computed")


def test_where_the_indices_are_needed_the_answer_says_that_it_guesses():
    def program(buffer):
        put_log(buffer, 9)
        put_sqrt(buffer, 200)
        buffer[at(9, 300)].sum().item()

    assert ask(program) == ("log", "computed", "guessed")


@pytest.mark.parametrize(
    ("clean", "sure"),
    [
        (lambda b: b.index_fill_(0, at(9), 0), True),
        (lambda b: b.index_copy_(0, at(10, 8, 9), ones(3)), True),
        (lambda b: b[9].zero_(), True),
        (lambda b: b.zero_(), True),
        (lambda b: b.index_copy_(0, at(9, 77), ones(2)), False),
    ],
)
def test_a_nan_that_was_overwritten_is_not_blamed_for_a_later_one(clean, sure):
    def program(buffer):
        put_log(buffer, 9)
        clean(buffer)
        put_sqrt(buffer, 200)
        buffer[at(9, 200)].sum().item()

    assert ask(program) == ("sqrt", "computed") + ("guessed",) * (not sure)


def test_an_overflow_inside_the_buffer_is_blamed_on_the_call_that_accumulates():
    def program(buffer):
        for _ in range(2):
            buffer.index_add_(0, at(9), ones() * 3e38)
        buffer[at(1, 9)].sum().item()

    assert ask(program) == ("index_add_", "computed")


def test_a_nan_that_no_call_wrote_is_blamed_on_where_it_came_from():
    old = torch.ones(ROWS, WIDTH)
    old[9] = math.nan
    array = numpy.ones((8192, WIDTH), numpy.float32)
    array[9, 9] = -math.inf

    def in_old_data(_):
        old[at(3)] = ones()
        old[at(3, 9)].sum().item()

    def from_numpy(buffer):
        buffer.numpy()[9] = math.nan
        buffer[at(3, 9)].sum().item()

    def after_it_was_finite(_):
        shared = numpy.ones_like(array)
        data = torch.from_numpy(shared)
        data.sum()
        shared[9] = math.nan
        data[at(9)].sum().item()

    assert ask(in_old_data) == ("index", "input_data")
    assert ask(from_numpy) == ("index", "outside_write")
    assert ask(lambda _: torch.from_numpy(array)[9, 9].item()) == ("lift_fresh", "input_data")
    assert ask(after_it_was_finite)[0] == "index"


@pytest.mark.usefixtures("own_torch_state")
def test_rows_that_were_never_written_matter_only_once_they_are_gathered():
    torch.use_deterministic_algorithms(True)  # `empty` is then full of NaN.

    def program(*rows):
        cache = torch.empty(ROWS, WIDTH)
        cache.index_copy_(0, at(0, 1), ones(2))
        cache[at(*rows)].sum().item()

    assert ask(lambda _: program(0, 1)) == (None, None)
    assert ask(lambda _: program(1, 2)) == ("index", "uninitialised")


def test_a_mask_stays_a_mask_until_a_masked_target_is_gathered():
    def program(scores, target):
        scores = scores.requires_grad_().clone()
        scores[:, at(0)] = -math.inf
        scores.log_softmax(1).gather(1, at(target).expand(ROWS, 1)).sum().backward()

    assert ask(lambda scores: program(scores, 1)) == (None, None)
    assert ask(lambda scores: program(scores, 0)) == ("gather", "computed")


def compare(program):
    traces = []
    for changed in (False, True):
        buffer, rows = torch.zeros(ROWS, WIDTH), at(8 + changed)
        with torchtap.record(values=True) as trace:
            program(buffer, rows, changed)
        traces.append(trace)
    return traces[0].diff(traces[1])


def test_the_same_rows_in_another_place_differ():
    report = compare(lambda buffer, rows, _: buffer.index_copy_(0, rows, ones()))
    assert (report.kind, report.first.op) == ("inputs", "aten::index_copy_")


def test_the_same_place_by_a_mask_and_by_numbers_is_no_difference():
    indices = at(9), torch.arange(ROWS) == 9
    assert compare(
        lambda buffer, _, changed: buffer.index_put_((indices[changed],), ones())
    ).identical


def test_an_extra_write_is_named_when_its_row_is_gathered():
    row = at(9)

    def program(buffer, _, changed):
        if changed:
            buffer.index_fill_(0, row, 1)
        buffer.index_copy_(0, at(20), ones())
        buffer.index_select(0, at(20, 30))
        buffer[at(9, 30)]

    report = compare(program)
    assert (report.kind, report.first.op) == ("inputs", "aten::index")
    assert "aten.index_fill_" in str(report).partition("aten.index.")[2]


@pytest.mark.parametrize(("row", "same"), [(9, False), (10, True)])
def test_large_numpy_data_differs_where_it_is_used(row, same):
    def program(_, __, changed):
        array = numpy.ones((8192, WIDTH), numpy.float32)
        array[9] += changed
        torch.from_numpy(array)[at(row)].sum().item()

    report = compare(program)
    assert (report.identical, report.json["unchecked"]) == (same, 4)
