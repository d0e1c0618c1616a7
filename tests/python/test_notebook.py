"""How a trace displays in a notebook."""

from xml.etree import ElementTree

import torch
from torch import nn

import torchtap


def shown(trace):
    page = ElementTree.fromstring(f"<div>{trace._repr_html_()}</div>")
    heading, *rows = (["".join(cell.itertext()) for cell in row] for row in page.iter("tr"))
    notes = ["".join(note.itertext()) for note in page.iter("p")]
    return [dict(zip(heading, row, strict=True)) for row in rows], notes


def test_a_short_trace_is_a_table_of_all_its_calls_with_names_as_text():
    name = "<script>&'\"名"
    model, x = nn.Sequential(), torch.ones(2)
    model.add_module(name, nn.ReLU())
    with torchtap.record() as trace:
        model(x).neg()
    rows, notes = shown(trace)
    assert [row["call"] for row in rows] == trace.text().splitlines()
    assert [row["module"] for row in rows] == [name, ""]
    assert notes[0].endswith("2 calls at level op")


def test_a_long_trace_shows_its_ends_and_says_that_it_is_unfinished():
    x = torch.ones(2)
    with torchtap.record() as trace:
        for _ in range(100):
            x.neg()
        rows, notes = shown(trace)
    indices = [*map(str, range(10)), "...", *map(str, range(90, 100))]
    assert [row["index"] for row in rows] == indices
    assert rows[10]["call"] == "80 more calls"
    assert "incomplete" in notes[1]
