"""Registers and uses node types, and prints each result, error type and warning.

    python pytree_scenario.py torch|alone|replayed

The three print the same. `alone` uses torchtap with torch made unimportable. `replayed` registers
with torchtap, and only then imports torch and uses its pytree.
"""

import dataclasses
import enum
import json
import pickle
import sys
import warnings
from collections import OrderedDict, defaultdict, deque, namedtuple

Point = namedtuple("Point", "x y")
Unnamed = namedtuple("Unnamed", "x")
Colour = enum.Enum("Colour", "RED")
Record = dataclasses.make_dataclass("Record", ["a", "b", ("c", int, 0)])
Partial = dataclasses.make_dataclass("Partial", ["a", ("b", int, 0)])
Setting = dataclasses.make_dataclass("Setting", ["level"], frozen=True)


class Bag(list):
    pass


class Gone(list):
    pass


class Old(list):
    pass


def show(function, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = repr(function(*args, **kwargs))
        except Exception as error:
            result = f"raised {type(error).__name__}"
    print(function.__name__, result, [warning.category.__name__ for warning in caught])


def register(lib):
    def split(node):
        return list(node), {"set"}

    def with_keys(node):
        return [(key_class(i), item) for i, item in enumerate(node)], {"set"}

    key_class = lib.SequenceKey
    functions = split, lambda items, _: Bag(items)
    half = {"to_dumpable_context": sorted}
    options = {"serialized_type_name": "Bag", "flatten_with_keys_fn": with_keys}
    show(lib.register_pytree_node, Bag, *functions, **half, from_dumpable_context=set, **options)
    show(lib.register_pytree_node, Bag, *functions)
    show(lib.register_pytree_node, list, *functions)
    show(lib.register_pytree_node, type("Half", (), {}), *functions, **half)
    show(lib.register_pytree_node, Gone, *functions, serialized_type_name="Gone")
    show(lib._deregister_pytree_node, Gone)
    show(lib._deregister_pytree_node, Gone)
    show(lib._register_pytree_node, Old, *functions)
    show(lib._register_pytree_node, Old, *functions, str, flatten_with_keys_fn=with_keys)
    show(lib.register_dataclass, Record)
    show(lib.register_dataclass, Record, serialized_type_name="Record")
    show(lib.register_dataclass, Gone)
    show(lib.register_dataclass, Partial, field_names=["a"])
    show(lib.register_dataclass, Partial, field_names=["a", "b", "z"])
    show(lib.register_dataclass, Partial, field_names=["a"], drop_field_names=["b"])
    for cls in (Setting, Setting, object, Record):
        show(lib.register_constant, cls)
    show(lib._register_namedtuple, Point, serialized_type_name="Point")


def use(lib):
    trees = [
        (1, [None, {"b": 2, Colour.RED: 3}], OrderedDict(z=4, a=5)),
        [defaultdict(list, k=deque([1, 2], 5)), Point(3, 4)],
        *(Bag([1, Gone([2])]), Old([1])),
        *(Record(1, None), Partial(1, 2), Setting(1), Unnamed(1)),
    ]
    for tree in trees:
        spec = lib.tree_structure(tree)
        show(lib.tree_map, str, tree)
        show(lib.tree_flatten_with_path, tree)
        for path, _ in lib.tree_leaves_with_path(tree):
            show(lib.keystr, path)
            show(lib.key_get, tree, pickle.loads(pickle.dumps(path)))
        show(lib.treespec_dumps, spec)
        show(lambda s: lib.treespec_loads(lib.treespec_dumps(s)) == s, spec)
        show(lib.is_constant_class, type(tree))
    for node in ((1,), [1], {"a": 1}, OrderedDict(a=1), defaultdict(int, a=1), deque([1], 2)):
        entry = lib.SUPPORTED_NODES[type(node)]
        print(entry.unflatten_fn(*entry.flatten_fn(node)), entry.flatten_with_keys_fn(node))
    for name in ("collections.namedtuple", "collections.defaultdict"):
        node = {"type": name, "context": "unknown", "children_spec": []}
        show(lib.treespec_loads, json.dumps([1, node]))
    show(lib.treespec_dumps, [0])
    show(lib.tree_unflatten, [0], [0])


def main(mode):
    if mode == "alone":
        sys.modules["torch"] = None
    if mode == "torch":
        import torch.utils._pytree as lib
    else:
        import torchtap.pytree as lib
    register(lib)
    if mode == "replayed":
        assert "torch" not in sys.modules
        import torch.utils._pytree as lib
    use(lib)


if __name__ == "__main__":
    main(sys.argv[1])
