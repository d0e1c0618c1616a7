"""Every function on trees returns and raises what the installed torch's does."""

import inspect
import itertools
import time
from collections import namedtuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytree_trees import (
    Point,
    SubPoint,
    Typed,
    assert_agree,
    exact,
    ours,
    outcome,
    predicates,
    seeded,
    similar_trees,
    theirs,
    trees,
)

FILTERS = [int, (str, torch.Tensor), int | float, (), lambda x: x is None, "no filter", (1,)]


def logged(use):
    """Give `use` a way to wrap callbacks, and add the calls they got to its result."""

    def run(library):
        calls = []

        def log(function):
            def wrapper(*args):
                calls.append(args)
                return function(*args)

            return function and wrapper

        return outcome(lambda _: use(library, log), library), exact(calls)

    return run


def pack(*args):
    return ["packed", *args]


def test_every_public_name_of_torch_is_here_with_its_signature():
    defined = {
        name
        for name, value in vars(theirs).items()
        if inspect.isfunction(value) and value.__module__ == theirs.__name__ and name[0] != "_"
    }
    assert {*theirs.__all__, *defined} <= set(ours.__all__)

    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    for name in [*ours.__all__, "_broadcast_to_and_flatten", "_register_namedtuple"]:
        reference = getattr(theirs, name, None)
        if inspect.isfunction(reference) or name == "treespec_loads":
            assert parameters(getattr(ours, name)) == parameters(reference), name


def test_tables_and_constants_are_torchs():
    for name in filter(str.isupper, ours.__all__):
        expected = getattr(theirs, name)
        assert getattr(ours, name) == expected, name
        assert getattr(ours, name) is expected or not isinstance(expected, (dict, set)), name


@seeded
@given(trees, predicates)
def test_flattening(tree, is_leaf):
    for name in ("tree_flatten", "tree_leaves", "tree_structure", "tree_is_leaf"):
        assert_agree(logged(lambda lib, log, name=name: getattr(lib, name)(tree, log(is_leaf))))
    assert_agree(lambda lib: lib.arg_tree_leaves(tree, 1, z=tree, a=2))
    assert_agree(lambda lib: lib.is_constant_class(type(tree)))


@seeded
@given(trees, predicates, st.integers(0, 12))
def test_iteration_looks_no_further_than_it_is_asked(tree, is_leaf, count):
    def take(lib, log):
        return list(itertools.islice(lib.tree_iter(tree, is_leaf=log(is_leaf)), count))

    assert_agree(logged(take))


@seeded
@given(trees, predicates, st.sampled_from([list, tuple, iter]), st.sampled_from([0, 0, 1, -1]))
def test_unflattening(tree, is_leaf, container, surplus):
    def rebuild(lib):
        spec = lib.tree_structure(tree, is_leaf)
        return lib.tree_unflatten(container(range(spec.num_leaves + surplus)), spec)

    assert_agree(rebuild)
    assert exact(ours.tree_unflatten(*ours.tree_flatten(tree))) == exact(tree)


@seeded
@given(similar_trees, predicates, st.integers(0, 2))
def test_mapping(pair, is_leaf, num_rests):
    tree, other = pair
    rests = [other, tree][:num_rests]
    for name in ("tree_map", "tree_map_", "tree_map_with_path"):

        def use(lib, log, name=name):
            result = getattr(lib, name)(log(pack), tree, *rests, is_leaf=log(is_leaf))
            return result, result is tree

        assert_agree(logged(use))


@seeded
@given(trees, predicates, st.sampled_from(FILTERS))
def test_mapping_only_some_leaves(tree, is_leaf, chosen):
    for name in ("tree_map_only", "tree_map_only_"):
        assert_agree(
            logged(lambda lib, log, name=name: getattr(lib, name)(chosen, log(pack), tree, is_leaf))
        )
    assert_agree(lambda lib: lib.tree_map(lib.map_only(chosen)(pack), tree))


@seeded
@given(
    trees, predicates, st.sampled_from(FILTERS), st.sampled_from([bool, abs, lambda x: x is None])
)
def test_all_and_any(tree, is_leaf, chosen, pred):
    for name, *head in (
        ["tree_all"],
        ["tree_any"],
        ["tree_all_only", chosen],
        ["tree_any_only", chosen],
    ):

        def use(lib, log, name=name, head=head):
            return getattr(lib, name)(*head, log(pred), tree, log(is_leaf))

        assert_agree(logged(use))


@seeded
@given(trees, predicates)
def test_key_paths(tree, is_leaf):
    def paths(lib):
        return [path for path, _ in lib.tree_leaves_with_path(tree, is_leaf)]

    assert_agree(lambda lib: lib.tree_flatten_with_path(tree, is_leaf))
    assert_agree(lambda lib: lib.tree_leaves_with_path(tree, is_leaf))
    assert_agree(lambda lib: [(lib.keystr(path), hash(path), repr(path)) for path in paths(lib)])
    assert_agree(lambda lib: [lib.key_get(tree, path) for path in paths(lib)])


@seeded
@given(similar_trees)
def test_flatten_up_to(pair):
    for prefix, tree in (pair, pair[::-1]):
        assert_agree(lambda lib, a=prefix, b=tree: lib.tree_structure(a).flatten_up_to(b))


@seeded
@given(similar_trees, st.sampled_from([None, lambda node: isinstance(node, tuple)]))
def test_broadcasting(pair, is_leaf):
    prefix, full = pair
    assert_agree(
        lambda lib: lib._broadcast_to_and_flatten(prefix, lib.tree_structure(full), is_leaf)
    )

    def reference(lib):
        """torch has `broadcast_prefix` only in its optree wrapper, which has fewer node types."""
        values, spec = lib.tree_flatten(prefix, is_leaf)
        places = zip(values, spec.flatten_up_to(full), strict=True)
        return [value for value, place in places for _ in lib.tree_leaves(place, is_leaf)]

    actual = outcome(lambda lib: lib.broadcast_prefix(prefix, full, is_leaf), ours)
    assert actual == outcome(reference, theirs)


class Impostor(tuple):
    _fields = ("a", 1)
    _make = _asdict = print


class Backwards(namedtuple("Backwards", "a b")):
    def __iter__(self):
        return iter((self.b, self.a))


@pytest.mark.parametrize("kind", ["namedtuple", "structseq"])
@pytest.mark.parametrize("suffix", ["", "_class", "_instance"])
def test_class_predicates(kind, suffix):
    examples = [Point(1, 2), SubPoint(1, 2), Typed(1), Impostor(), (), [], None, time.gmtime(0)]
    examples += [torch.Size([1]), torch.ones(2).max(0)]
    answers = {
        assert_agree(lambda lib, x=x: getattr(lib, f"is_{kind}{suffix}")(x))
        for x in [*examples, *map(type, examples)]
    }
    assert answers == {("returned", (bool, True)), ("returned", (bool, False))}


def test_a_namedtuple_is_read_through_its_own_iterator():
    assert_agree(lambda lib: lib.tree_flatten_with_path(Backwards(1, 2)))
    assert ours.tree_leaves(Backwards(1, 2)) == [2, 1]


def test_more_types_than_the_classifier_remembers():
    classes = [namedtuple(f"Class{i}", "a") for i in range(20)]
    tree = [(cls(1), type("Leaf", (), {})()) for cls in classes * 2]
    assert assert_agree(lambda lib: lib.tree_flatten(tree))[0] == "returned"


@pytest.mark.parametrize("error", [KeyError, StopIteration])
def test_errors_from_callbacks(error):
    def callback(*args):
        if args[-1] == 2:
            raise error
        return args[-1] == 1

    tree = [1, (2, 3)]
    for name in ("flatten", "leaves", "structure", "flatten_with_path", "leaves_with_path"):
        assert_agree(lambda lib, name=name: getattr(lib, f"tree_{name}")(tree, callback))
    assert_agree(lambda lib: list(lib.tree_iter(tree, callback)))
    for name in ("map", "map_", "map_with_path", "all", "any"):
        assert_agree(lambda lib, name=name: getattr(lib, f"tree_{name}")(callback, tree))
        assert_agree(
            lambda lib, name=name: getattr(lib, f"tree_{name}")(pack, tree, is_leaf=callback)
        )
    for name in ("map_only", "map_only_", "all_only", "any_only"):
        assert_agree(lambda lib, name=name: getattr(lib, f"tree_{name}")(int, callback, tree))


@pytest.mark.parametrize(
    "call",
    [
        lambda lib: lib.tree_flatten(),
        lambda lib: lib.tree_flatten(1, None, 2),
        lambda lib: lib.tree_flatten(1, tree=2),
        lambda lib: lib.tree_flatten(1, none_is_leaf=True),
        lambda lib: lib.tree_flatten(is_leaf=None, tree=[1]),
        lambda lib: lib.tree_flatten([1], is_leaf=3),
        lambda lib: lib.tree_map(tree=[1], func=pack),
        lambda lib: lib.tree_map(pack),
        lambda lib: lib.tree_map(None, [1]),
        lambda lib: lib.tree_map(None, []),
        lambda lib: lib.tree_map(pack, 1, *range(20)),
        lambda lib: lib.tree_map_only(int, tree=[1], func=pack),
        lambda lib: lib.tree_map_only(type_or_types_or_pred=int, func=pack, tree=[1]),
        lambda lib: lib.tree_map_only(**{"": int}, func=pack, tree=[1]),
        lambda lib: lib.tree_unflatten([1], [0]),
        lambda lib: lib.tree_unflatten(1, lib.tree_structure([0])),
        lambda lib: lib.tree_unflatten(treespec=lib.tree_structure([0]), leaves=[1]),
        lambda lib: lib._broadcast_to_and_flatten(1, [0]),
    ],
)
def test_ways_of_passing_arguments(call):
    assert_agree(call)


def test_unflatten_takes_the_spec_first_too():
    assert ours.tree_unflatten(ours.tree_structure({"a": 0}), [1]) == {"a": 1}
