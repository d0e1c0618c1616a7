"""The graph as Graphviz itself parses and draws it."""

from xml.etree import ElementTree

import pygraphviz
import torch
from exporting import HOSTILE, export

import torchtap
from torchtap._core import printable

SVG_TEXT = "{http://www.w3.org/2000/svg}text"


def read(path):
    return pygraphviz.AGraph(str(path))


def edges_of(graph):
    return {(*edge, edge.attr["label"], edge.attr["style"] or "solid") for edge in graph.edges()}


def test_edges_follow_tensors_views_and_writes(tmp_path):
    a, b = torch.ones(2, 2), torch.ones(2, 2)
    with torchtap.record() as trace:
        c = a @ b
        c[0].zero_()
        c.add_(a)
        c * c
    assert edges_of(read(export(tmp_path / "all.dot", trace.path))) == {
        ("tensor0", "call0", "$0", "solid"),
        ("tensor1", "call0", "$1", "solid"),
        ("call0", "call1", "$2", "solid"),
        ("call1", "call2", "$3", "solid"),
        ("call0", "call3", "$2", "solid"),
        ("call2", "call3", "$2", "dashed"),
        ("tensor0", "call3", "$0", "solid"),
        ("call3", "call4", "$2", "solid"),
    }
    part = read(export(tmp_path / "part.dot", trace.path, "--op", "mul"))
    assert edges_of(part) == {("tensor2", "call4", "$2", "solid")}
    assert part.get_node("tensor2").attr["label"] == "$2: f32[2, 2]"


def test_calls_stand_in_the_clusters_of_their_rank_step_and_modules(ranks, tmp_path):
    # A subgraph does not keep its root alive.
    graph = root = read(export(tmp_path / "out.dot", *(trace.path for trace in ranks)))
    assert sum(node.startswith("call") for node in root) == sum(map(len, ranks))
    relu = next(ranks[1].calls(op="relu", step=1))
    for label in (f"rank 1, pid {relu.pid}", "step 1", "forward", "Sequential", "block", "block.1"):
        (graph,) = (part for part in graph.subgraphs() if part.graph_attr["label"] == label)
    assert graph.nodes() == [f"call{len(ranks[0]) + relu.index}"]


def test_names_and_nans_are_drawn_as_they_are(trace, tmp_path):
    graph = read(export(tmp_path / "out.dot", trace.path, "--step", "1:"))
    drawing = ElementTree.fromstring(graph.draw(format="svg", prog="dot"))
    texts = {text.text.replace("\xa0", " ") for text in drawing.iter(SVG_TEXT)}
    assert printable(HOSTILE) in texts
    short = [call for call in trace.calls(step=range(1, 3)) if len(call.text) < 150]
    assert {call.text for call in short} <= texts
    colours = {call.op: graph.get_node(f"call{call.index}").attr["color"] for call in short}
    assert [colours[f"aten::{op}"] for op in ("masked_fill", "div", "eye")] == ["red", "red", ""]


def test_a_long_label_is_cut_between_characters(tmp_path):
    with torchtap.record() as trace:
        exec(compile("torch.ones(1)", "名" * 1000, "exec"))
    graph = read(export(tmp_path / "out.dot", trace.path))
    label = graph.get_node("call0").attr["label"]
    assert label.endswith("call 0, " + "名" * 66 + "...:1")
