"""Specs behave as torch's do, convert to and from them, and serialise to the same bytes."""

import copy
import json
import pickle
import warnings
from collections import OrderedDict, defaultdict, deque, namedtuple

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytree_trees import (
    Colour,
    Converted,
    Keyless,
    Point,
    Tagged,
    Unnamed,
    assert_agree,
    exact,
    keys,
    ours,
    outcome,
    seeded,
    similar_trees,
    theirs,
    trees,
)


def leaf_spec(library):
    return library.tree_structure(0)


@seeded
@given(trees)
def test_text_and_hash(tree):
    assert_agree(lambda lib: repr(lib.tree_structure(tree)))
    assert_agree(lambda lib: lib.tree_structure(tree).__repr__(3))
    assert_agree(lambda lib: lib.treespec_pprint(lib.tree_structure(tree)))
    assert_agree(lambda lib: hash(lib.tree_structure(tree)))
    assert_agree(lambda lib: lib.tree_structure(tree).is_leaf())
    assert_agree(lambda lib: isinstance(lib.tree_structure(tree), lib.LeafSpec))


@seeded
@given(similar_trees)
def test_equality_within_and_across_libraries(pair):
    expected = theirs.tree_structure(pair[0]) == theirs.tree_structure(pair[1])
    for left, right in ((ours, ours), (ours, theirs), (theirs, ours)):
        a, b = left.tree_structure(pair[0]), right.tree_structure(pair[1])
        assert (a == b, a != b) == (expected, not expected)
    assert ours.tree_structure(pair[0]) != pair[0].__class__


@seeded
@given(trees)
def test_copies_and_conversions_keep_everything(tree):
    spec, reference = ours.tree_structure(tree), theirs.tree_structure(tree)
    copies = [copy.copy(spec), copy.deepcopy(spec), ours.TreeSpec.from_torch(reference)]
    copies += [pickle.loads(pickle.dumps(spec, protocol)) for protocol in (2, 5)]
    copies += [ours.TreeSpec(spec.type, spec.context, spec.children())]
    for duplicate in copies:
        assert (type(duplicate), duplicate, exact(duplicate)) == (type(spec), spec, exact(spec))
    converted = spec.to_torch()
    assert (type(converted), exact(converted)) == (type(reference), exact(reference))
    assert exact(ours.tree_unflatten(theirs.tree_leaves(tree), reference)) == exact(tree)


@seeded
@given(
    st.sampled_from([tuple, list, dict, OrderedDict, defaultdict, deque, namedtuple, Tagged, set]),
    st.sampled_from([None, 2, ["a", "b"], ("a", "b"), ["a", "a"], [[], []], [int, ["a"]], Point]),
    st.integers(0, 3),
)
def test_specs_built_by_hand_with_any_context(cls, context, arity):
    def build(lib):
        return lib.TreeSpec(cls, context, children_specs=[leaf_spec(lib)] * arity)

    assert_agree(build)
    assert_agree(lambda lib: repr(build(lib)))
    assert_agree(lambda lib: hash(build(lib)))
    assert_agree(lambda lib: build(lib).unflatten(range(arity)))
    assert_agree(lambda lib: lib.treespec_dumps(build(lib)))
    for tree in ((1, 2), [1, 2], {"b": 1, "a": 2}, deque([1]), Point(1, 2), Tagged([1], 2), {1}):
        assert_agree(lambda lib, tree=tree: build(lib).flatten_up_to(tree))
        assert_agree(lambda lib, tree=tree: build(lib) == lib.tree_structure(tree))


def test_bad_construction():
    for children in ([1], None):
        assert assert_agree(lambda lib, c=children: lib.TreeSpec(list, None, c))[0] == "raised"
    with pytest.raises(AssertionError, match="a leaf has no context"):
        ours.TreeSpec(None, 1, [])
    with pytest.raises(ValueError, match="expected TreeSpec values"):
        ours.treespec_tuple([1])
    with pytest.raises(TypeError, match="instance of TreeSpec"):
        ours.TreeSpec.from_torch([0])


@seeded
@given(st.dictionaries(keys, trees, max_size=3))
def test_specs_of_tuples_and_dicts_from_those_of_their_items(items):
    specs = {key: ours.tree_structure(tree) for key, tree in items.items()}
    assert exact(ours.treespec_dict(specs)) == exact(theirs.tree_structure(items))
    expected = theirs.tree_structure(tuple(items.values()))
    assert exact(ours.treespec_tuple(specs.values())) == exact(expected)


def test_constructors_and_children():
    leaf = ours.treespec_leaf()
    spec = ours.treespec_dict({"b": ours.treespec_tuple([leaf, leaf])}, a=ours.LeafSpec())
    assert exact(spec) == exact(theirs.tree_structure({"b": (0, 0), "a": 0}))
    assert spec.children() == spec.children_specs == [spec.child(0), spec.child(-1)]
    assert spec.child(1) is leaf is leaf_spec(ours)
    with pytest.raises(IndexError):
        spec.child(2)


def test_a_spec_cannot_be_changed():
    spec = ours.tree_structure({"a": 0})
    spec.context.append("b")
    spec.children().clear()
    with pytest.raises(AttributeError):
        spec.type = list
    assert exact(spec) == exact(theirs.tree_structure({"a": 0}))


def test_types_with_the_same_text_are_equal():
    first, second = (type("Twin", (), {}) for _ in range(2))
    answer = assert_agree(lambda lib: lib.TreeSpec(first, 0, []) == lib.TreeSpec(second, 0, []))
    assert answer == ("returned", (bool, True))


def test_specs_of_torchs_optree_wrapper_are_accepted():
    from torch.utils import _cxx_pytree

    tree = {"b": [1, 2], "a": None}
    leaves, spec = _cxx_pytree.tree_flatten(tree)
    assert ours.TreeSpec.from_torch(spec) == ours.tree_structure(tree)
    assert exact(ours.tree_unflatten(leaves, spec)) == exact(tree)


@seeded
@given(trees)
def test_serialisation(tree):
    if assert_agree(lambda lib: lib.treespec_dumps(lib.tree_structure(tree)))[0] == "returned":
        text = theirs.treespec_dumps(theirs.tree_structure(tree))
        assert assert_agree(lambda lib: lib.treespec_loads(text))[0] == "returned"


def test_a_spec_with_every_kind_of_context_survives_serialisation():
    tree = [Point(0, defaultdict(list, k=0)), {Colour.RED: deque([0], 3)}, Converted([0], "tag")]
    spec = ours.tree_structure(tree)
    text = ours.treespec_dumps(spec)
    assert text == theirs.treespec_dumps(theirs.tree_structure(tree))
    assert ours.treespec_loads(text) == spec
    with pytest.warns(FutureWarning):
        assert ours.pytree_to_str(spec) == text
    with pytest.warns(FutureWarning):
        assert ours.str_to_pytree(text) == spec


def test_deprecated_functions_warn_exactly_as_torchs_do():
    def warnings_of(module):
        class Old:
            pass

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            module.str_to_pytree(module.pytree_to_str(module.tree_structure([0])))
            module._register_pytree_node(Old, lambda _: ([], None), lambda *_: Old(), to_str_fn=str)
        module._deregister_pytree_node(Old)
        assert caught[0].filename == caught[2].filename == __file__
        return [(warning.category, str(warning.message)) for warning in caught]

    assert warnings_of(ours) == warnings_of(theirs)


@pytest.mark.parametrize(
    ("tree", "protocol", "error", "words"),
    [
        ([0], 2, ValueError, "Unknown protocol"),
        ([0], [], TypeError, "unhashable"),
        (Keyless([], None), None, NotImplementedError, "No registered serialization name"),
        (Unnamed(0, 0), None, NotImplementedError, "_register_namedtuple"),
        (Tagged([], {1}), 1, TypeError, "Unable to serialize context"),
        (Converted([], {1}), 1, TypeError, "not JSON serializable"),
    ],
)
def test_errors_in_dumping(tree, protocol, error, words):
    for library in (ours, theirs):
        with pytest.raises(error, match=words):
            library.treespec_dumps(library.tree_structure(tree), protocol)


def test_enums_in_json():
    text = json.dumps([Colour.RED, {"plain": 1}], cls=ours.EnumEncoder)
    assert text == json.dumps([Colour.RED, {"plain": 1}], cls=theirs.EnumEncoder)
    assert json.loads(text, object_hook=ours.enum_object_hook) == [Colour.RED, {"plain": 1}]


def test_dumping_what_is_no_spec():
    assert assert_agree(lambda lib: lib.treespec_dumps([0])) == ("raised", TypeError)


def node_text(name, context, children=()):
    return json.dumps([1, {"type": name, "context": context, "children_spec": children}])


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "1",
        "[1]",
        "[1, {}, 3]",
        "[2, {}]",
        "[1, {}]",
        "[1, []]",
        node_text("no.such.type", "null"),
        node_text(["builtins.list"], "null"),
        node_text(None, "null"),
        node_text(None, None, 5),
        node_text("builtins.list", None),
        node_text("builtins.list", "{"),
        node_text("builtins.list", "null", [5]),
        node_text("builtins.list", '{"__enum__": true, "fqn": "enum:Nothing", "name": "A"}'),
        node_text("collections.namedtuple", "no.such.type"),
        node_text("collections.defaultdict", {}),
    ],
)
def test_errors_in_loading(text):
    expected = outcome(lambda lib: lib.treespec_loads(text), theirs)
    assert expected[0] == "raised"
    assert outcome(lambda lib: lib.treespec_loads(text), ours) == expected
