"""The functions work inside `torch.compile`. `fullgraph=True` makes a graph break an error."""

import dataclasses
from collections import OrderedDict, namedtuple

import pytest
import torch
from torch.utils import _pytree

from torchtap import pytree
from torchtap.pytree import tree_map

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass
class Batch:
    inputs: torch.Tensor
    targets: torch.Tensor


pytree.register_dataclass(Batch)
pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


def make_tree(start=0.0):
    a, b, c, d = (torch.full((2,), start + i) for i in range(4))
    return {"z": [a, (b,)], "a": OrderedDict(p=Pair(c, d))}


SPEC = pytree.tree_structure(make_tree())


def is_list(node):
    return isinstance(node, list)


def round_trip(tree):
    leaves, spec = pytree.tree_flatten(tree)
    return pytree.tree_unflatten([leaf.sin() for leaf in leaves], spec)


def paths(tree):
    pairs, spec = pytree.tree_flatten_with_path(tree)
    return spec.unflatten([pytree.key_get(tree, path) + len(path) for path, _ in pairs])


def choose(condition, tree):
    return tree["z"][0] + (1 if condition else -1)


def built_spec():
    return pytree.TreeSpec(list, None, [pytree.LeafSpec(), pytree.treespec_leaf()])


USES = {
    "flatten and unflatten": round_trip,
    "leaves": lambda tree: sum(pytree.tree_leaves(tree)),
    "leaves with is_leaf": lambda tree: pytree.tree_leaves(tree, is_leaf=is_list)[0][0] + 1,
    "iter": lambda tree: [leaf + 1 for leaf in pytree.tree_iter(tree)],
    "arg leaves": lambda tree: sum(pytree.arg_tree_leaves(tree["z"], rest=tree["a"])),
    "structure": lambda tree: tree["z"][0] + pytree.tree_structure(tree).num_leaves,
    "is_leaf": lambda tree: choose(pytree.tree_is_leaf(tree), tree),
    "map": lambda tree: tree_map(lambda x: x + 1, tree),
    "map over two": lambda tree: pytree.tree_map(torch.add, tree, tree),
    "map in place": lambda tree: pytree.tree_map_(lambda x: x.add_(1), tree),
    "map only": lambda tree: pytree.tree_map_only(torch.Tensor, lambda x: x * 2, [tree, 3]),
    "map only in place": lambda tree: pytree.tree_map_only_(torch.Tensor, torch.neg_, [tree, 3]),
    "map_only": lambda tree: tree_map(pytree.map_only(torch.Tensor)(lambda x: -x), [tree, 3]),
    "all": lambda tree: choose(pytree.tree_all(lambda x: x.dim() == 1, tree), tree),
    "any": lambda tree: choose(pytree.tree_any(lambda x: x.dim() == 2, tree), tree),
    "all only": lambda tree: choose(pytree.tree_all_only(int, lambda x: x > 3, [tree, 3]), tree),
    "any only": lambda tree: choose(pytree.tree_any_only(int, lambda x: x > 2, [tree, 3]), tree),
    "flatten with path": paths,
    "leaves with path": lambda tree: {
        pytree.keystr(path): leaf + 1 for path, leaf in pytree.tree_leaves_with_path(tree["z"])
    },
    "map with path": lambda tree: pytree.tree_map_with_path(lambda p, x: x + len(p), tree),
    "broadcast": lambda tree: pytree.broadcast_prefix({"z": tree["z"][0] + 1, "a": 2}, tree),
    "broadcast to a spec": lambda tree: pytree._broadcast_to_and_flatten(tree["z"][0] + 1, SPEC),
    "is_namedtuple": lambda tree: choose(pytree.is_namedtuple(tree["a"]["p"]), tree),
    "is_structseq": lambda tree: choose(pytree.is_structseq(tree["a"]["p"]), tree),
    "dataclass": lambda tree: tree_map(torch.cos, Batch(*tree["a"]["p"])).targets,
    "structseq": lambda tree: list(tree_map(lambda x: x + 1, tree["z"][0].max(0))),
    "outer spec": lambda tree: pytree.tree_unflatten([tree["z"][0] + 1] * SPEC.num_leaves, SPEC),
    "outer spec's unflatten": lambda tree: SPEC.unflatten([tree["z"][0] + 1] * 4),
    "outer spec's flatten_up_to": lambda tree: sum(SPEC.flatten_up_to(tree)),
    "outer spec's child": lambda tree: SPEC.child(0).unflatten([tree["z"][0] + 1] * 2),
    "outer spec's context": lambda tree: tree[SPEC.context[0]][0] + SPEC.is_leaf(),
    "outer spec's equality": lambda tree: choose(SPEC == pytree.tree_structure(tree), tree),  # noqa: SIM300
    "equality with outer spec": lambda tree: choose(pytree.tree_structure(tree) == SPEC, tree),
    "outer spec's repr": lambda tree: tree["z"][0] + len(SPEC.__repr__(2)),
    "outer spec's text": lambda tree: tree["z"][0] + len(str(SPEC)),
    "spec for torch": lambda tree: _pytree.tree_unflatten(
        [tree["z"][0] + 1] * 4, pytree.TreeSpec.to_torch(pytree.tree_structure(tree))
    ),
    "built spec": lambda tree: built_spec().unflatten([tree["z"][0] + 1, 2]),
    "treespec_tuple": lambda tree: pytree.treespec_tuple([SPEC]).unflatten([tree["z"][0] + 1] * 4),
}


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def assert_same(actual, expected):
    assert pytree.tree_structure(actual) == pytree.tree_structure(expected)
    torch.testing.assert_close(pytree.tree_leaves(actual), pytree.tree_leaves(expected))


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_compiles_to_one_graph_with_the_eager_result(use):
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(use, fullgraph=True, backend=backend)
    for start in (0.0, 5.0):
        assert_same(compiled(make_tree(start)), use(make_tree(start)))
    assert len(graphs) == 1


def test_another_spec_as_argument_recompiles():
    @torch.compile(fullgraph=True, backend="eager")
    def rebuild(x, spec):
        return pytree.tree_unflatten([x + 1, x + 2], spec)

    x = torch.zeros(1)
    for template in ([0, 0], (0, 0), {"a": 0, "b": 0}, {"b": 0, "a": 0}, [[0], 0], [0, 0]):
        spec = pytree.tree_structure(template)
        assert_same(rebuild(x, spec), spec.unflatten([x + 1, x + 2]))


def test_a_spec_made_in_compiled_code_works_outside():
    @torch.compile(fullgraph=True, backend="eager")
    def split(tree):
        leaves, spec = pytree.tree_flatten(tree)
        return [leaf + 5 for leaf in leaves], spec

    leaves, spec = split(make_tree())
    assert isinstance(spec, pytree.TreeSpec)
    assert spec == SPEC
    assert_same(pytree.tree_unflatten(leaves, spec), make_tree(5.0))


def test_a_spec_crosses_a_graph_break():
    @torch.compile(backend="eager")
    def shift(tree):
        leaves, spec = pytree.tree_flatten(tree)
        leaves = [leaf + 2 for leaf in leaves]
        text = pytree.treespec_dumps(spec)  # JSON is not traceable
        return pytree.treespec_loads(text).unflatten([leaf + 3 for leaf in leaves])

    with pytest.warns(UserWarning, match="treespec_"):
        assert_same(shift(make_tree()), make_tree(5.0))
