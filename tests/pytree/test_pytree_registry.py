"""There is one registry, whichever of torch and torchtap is imported first, or without torch."""

from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from pytree_trees import (
    Tagged,
    assert_agree,
    exact,
    ours,
    register_tagged,
    run_python,
    theirs,
)

SCENARIO = (Path(__file__).parent / "pytree_scenario.py").read_text()


@pytest.fixture(scope="module")
def torchs_transcript():
    transcript = run_python(SCENARIO, args=["torch"])
    for expected in ("raised ValueError", "raised TypeError", "UserWarning", "GetAttrKey"):
        assert expected in transcript
    return transcript.splitlines()


@pytest.mark.parametrize("mode", ["alone", "replayed"])
def test_registering_before_or_without_torch_is_like_registering_in_it(mode, torchs_transcript):
    assert run_python(SCENARIO, args=[mode]).splitlines() == torchs_transcript


@pytest.fixture(scope="module")
def late_torch():
    """The output of a program that imports torch last. Tests share it, since it takes seconds."""
    program = """
        import sys, warnings
        from torchtap import pytree
        from torchtap.pytree import MappingKey, tree_flatten_with_path, tree_map

        [(early_path, _)], early_spec = tree_flatten_with_path({"a": [1]})
        Lost = type("Lost", (), {"__eq__": lambda *_: True, "__hash__": lambda _: 0})
        pytree.register_constant(Lost)
        pytree.register_pytree_node(range, lambda node: (list(node), None), lambda items, _: items)
        del Lost.__eq__  # which makes torch refuse it

        assert "torch" not in sys.modules
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            converted = early_spec.to_torch()  # imports torch

        import torch
        import torch.utils._pytree as theirs

        print(sum("Lost" in str(w.message) for w in caught), theirs.tree_leaves(range(2)))
        assert type(theirs.__loader__) is type(theirs.__spec__.loader) is type(torch.__loader__)
        assert "torch._dynamo" not in sys.modules
        [(path, _)], spec = theirs.tree_flatten_with_path({"a": [1]})
        assert converted == spec == early_spec
        assert {path: 1}[early_path] == {early_path: 1}[path]
        assert isinstance(path[0], MappingKey) and not isinstance(path[1], MappingKey)
        assert type(MappingKey("a")) is theirs.MappingKey is pytree.MappingKey
        assert pytree.SUPPORTED_NODES is theirs.SUPPORTED_NODES
        assert len(pytree.tree_leaves(torch.ones(2).max(0))) == 2

        negate = torch.compile(lambda x: tree_map(torch.neg, x), fullgraph=True, backend="eager")
        print(negate({"a": torch.ones(1)}))
    """
    return run_python(program).splitlines()


def test_what_was_imported_or_made_before_torch_keeps_working(late_torch):
    assert late_torch[1] == "{'a': tensor([-1.])}"


def test_a_registration_that_torch_refuses_warns_and_spares_the_others(late_torch):
    assert late_torch[0] == "1 [0, 1]"


def test_importing_after_dynamo_and_after_a_builtin_type_was_replaced():
    program = """
        import collections, torch, torch._dynamo
        import torch.utils._pytree as theirs

        theirs._private_register_pytree_node(
            collections.deque, lambda node: ([], len(node)), lambda _, size: size
        )
        from torchtap.pytree import tree_map

        negate = torch.compile(lambda x: tree_map(torch.neg, x), fullgraph=True, backend="eager")
        print(negate([torch.ones(1)]), tree_map(str, collections.deque([1, 2])))
    """
    assert run_python(program) == "[tensor([-1.])] 2\n"


@pytest.mark.parametrize(("owner", "user"), [(ours, theirs), (theirs, ours)])
def test_a_registration_and_its_removal_are_seen_at_once(owner, user):
    cls = type("Late", (Tagged,), {})
    node = cls([1, 2], None)
    assert user.tree_is_leaf(node)
    register_tagged(owner, cls, serialized_type_name="tests.Late")
    spec = user.tree_structure(node)
    assert user.tree_map(str, node) == cls(["1", "2"], None)
    with pytest.raises(ValueError, match="already registered"):
        register_tagged(user, cls)
    with pytest.warns(UserWarning, match="already registered"):
        user.register_dataclass(cls, serialized_type_name="tests.Late")
    owner._deregister_pytree_node(cls)
    assert user.tree_is_leaf(node)
    with pytest.raises(KeyError):
        spec.unflatten([1, 2])


def test_a_type_registered_during_a_walk_is_a_node_from_then_on():
    def walk(lib):
        cls = type("Lazy", (Tagged,), {})

        def is_leaf(node):
            if node == "now":
                register_tagged(lib, cls)

        return list(map(repr, lib.tree_leaves([cls([1], 0), "now", cls([2], 0)], is_leaf)))

    assert assert_agree(walk)[1] == exact(["Lazy(items=[1], tag=0)", "'now'", "2"])


def test_replacing_or_removing_a_builtin_type_is_honoured(monkeypatch):
    tree = [OrderedDict(b=1, a=2)]
    old_specs = {lib: lib.tree_structure(tree) for lib in (ours, theirs)}
    entry = theirs.SUPPORTED_NODES[OrderedDict]._replace(
        flatten_fn=lambda node: ([node[key] for key in sorted(node)], sorted(node)),
        unflatten_fn=lambda values, keys: ("rebuilt", keys, values),
    )
    monkeypatch.setitem(theirs.SUPPORTED_NODES, OrderedDict, entry)
    assert ours.tree_leaves(tree) == [2, 1]
    assert_agree(lambda lib: lib.tree_map(max, tree, tree))
    assert_agree(lambda lib: old_specs[lib].unflatten([3, 4]))
    monkeypatch.delitem(theirs.SUPPORTED_NODES, OrderedDict)
    assert ours.tree_leaves(tree) == tree


def test_hugging_face_model_outputs_are_nodes():
    from transformers.modeling_outputs import BaseModelOutput

    x = torch.ones(2)
    output = BaseModelOutput(last_hidden_state=x, attentions=(x, x))
    assert len(ours.tree_leaves(output)) == 3
    assert assert_agree(lambda lib: lib.tree_map(len, output))[0] == "returned"
    assert_agree(lambda lib: lib.treespec_dumps(lib.tree_structure(output)))
    assert_agree(lambda lib: lib.tree_flatten_with_path(output))


def test_export_accepts_a_type_registered_here():
    cls = type("Inputs", (Tagged,), {"__getitem__": lambda self, index: self.items[index]})

    def with_keys(node):
        return [(ours.SequenceKey(i), item) for i, item in enumerate(node.items)], node.tag

    register_tagged(ours, cls, serialized_type_name="tests.Inputs", flatten_with_keys_fn=with_keys)

    class Add(torch.nn.Module):
        def forward(self, inputs):
            return inputs.items[0] + inputs.items[1]

    inputs = cls([torch.ones(2), torch.ones(2)], None)
    program = torch.export.export(Add(), (inputs,))
    assert program.call_spec.in_spec == ours.tree_structure(((inputs,), {}))
    assert program.module()(inputs).tolist() == [2, 2]
