"""Node types, generated trees, and the comparison of our results with torch's."""

import dataclasses
import enum
import os
import subprocess
import sys
import textwrap
import time
import typing
from collections import OrderedDict, defaultdict, deque, namedtuple

import torch
import torch.utils._pytree as theirs
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from torch.fx.immutable_collections import immutable_dict, immutable_list

import torchtap.pytree as ours

seeded = settings(
    max_examples=120,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

Point = namedtuple("Point", "x y")
Unnamed = namedtuple("Unnamed", "x y")  # has no serialised name


class SubPoint(Point):
    pass


class Typed(typing.NamedTuple):
    only: object


class ListSubclass(list):
    """A leaf, since registration is by exact type."""


class TupleSubclass(tuple):
    pass


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass
class Record:
    first: object
    second: object = None


@dataclasses.dataclass(frozen=True)
class Setting:
    level: int


@dataclasses.dataclass
class Tagged:
    items: list
    tag: object


class Keyless(Tagged):
    """Registered without keys or a serialised name."""


class Converted(Tagged):
    """Registered with converters for its context."""


def register_tagged(library, cls, **options):
    library.register_pytree_node(
        cls,
        lambda node: (node.items, node.tag),
        lambda items, tag: cls(list(items), tag),
        **options,
    )


def tagged_keys(node):
    return [(ours.SequenceKey(i), item) for i, item in enumerate(node.items)], node.tag


# Some are registered through each library.
ours._register_namedtuple(Point, serialized_type_name="tests.Point")
theirs._register_namedtuple(Typed, serialized_type_name="tests.Typed")
ours.register_dataclass(Record, serialized_type_name="tests.Record")
ours.register_constant(Setting)
register_tagged(ours, Tagged, serialized_type_name="tests.Tagged", flatten_with_keys_fn=tagged_keys)
register_tagged(theirs, Keyless)
register_tagged(
    theirs,
    Converted,
    serialized_type_name="tests.Converted",
    to_dumpable_context=lambda tag: {"tag": tag, "dataclass": Setting(1)},
    from_dumpable_context=lambda dumped: dumped["tag"],
    flatten_with_keys_fn=tagged_keys,
)

TENSOR = torch.zeros(2)
leaves = st.one_of(
    st.integers(-3, 3),
    st.sampled_from(
        [
            None,
            "",
            "text",
            1.5,
            TENSOR,
            TupleSubclass([1]),
            {1},
            ListSubclass([1]),
            time.gmtime(0),
            Point,
        ]
    ),
)
keys = st.sampled_from(["b", "a", "c", 'é"\n', 2, 1, None, (1, "a"), Colour.RED, b"bytes"])
tags = st.sampled_from([None, 1, "tag", [1, {"k": 2.5}], Colour.BLUE, {1, 2}])


def moved_to_end(items):
    result = OrderedDict(items)
    if result:
        result.move_to_end(next(iter(result)))
    return result


def nodes(children):
    lists = st.lists(children, max_size=4)
    dicts = st.dictionaries(keys, children, max_size=4)
    sequence_types = st.sampled_from([list, tuple, deque, immutable_list])
    dict_types = st.sampled_from([dict, OrderedDict, moved_to_end, immutable_dict])
    return st.one_of(
        st.builds(lambda make, items: make(items), sequence_types, lists),
        st.builds(lambda make, items: make(items), dict_types, dicts),
        st.builds(defaultdict, st.sampled_from([list, int, None]), dicts),
        st.builds(deque, lists, st.integers(0, 5)),
        st.builds(
            lambda make, a, b: make(a, b),
            st.sampled_from([Point, Unnamed, SubPoint, Record]),
            children,
            children,
        ),
        st.builds(Typed, children),
        st.builds(torch.return_types.max, st.tuples(children, children)),
        st.builds(
            lambda make, items, tag: make(items, tag),
            st.sampled_from([Tagged, Keyless, Converted]),
            lists,
            tags,
        ),
    )


trees = st.recursive(leaves | st.builds(Setting, st.integers(0, 1)), nodes, max_leaves=10)
predicates = st.sampled_from(
    [
        None,
        None,
        lambda node: isinstance(node, tuple),
        lambda node: isinstance(node, dict) and len(node),
        lambda node: 1 / len(node) > 1 if isinstance(node, list) else False,  # raises for []
    ]
)


def vary(node, random):
    """Return a tree that is like `node` in most places."""
    roll = random.random()
    if theirs.tree_is_leaf(node):
        return [node, node] if roll < 0.3 else node
    entry = theirs.SUPPORTED_NODES[theirs._get_node_type(node)]
    children, context = entry.flatten_fn(node)
    children = [vary(child, random) for child in children]
    node = entry.unflatten_fn(children, context)
    if roll > 0.3:
        return node
    options = [0, children, tuple(children), deque(children, 9), Tagged(children, "other")]
    if isinstance(node, dict):
        items = list(node.items())
        options = [dict(items[::-1]), OrderedDict(items), defaultdict(set, items), dict(items[1:])]
        options += [{("new", key): value for key, value in items}]
    elif len(children) == 2:
        options += [Unnamed(*children), type(node)([]) if type(node) in (list, deque) else ()]
    return random.choice(options)


similar_trees = st.builds(
    lambda tree, random: (tree, vary(tree, random)), trees, st.randoms(use_true_random=True)
)


def exact(value):
    """Return a form of `value` whose equality includes types, key order and tensor identity."""
    if isinstance(value, ours.TreeSpec):
        counts = value.num_nodes, value.num_leaves, value.num_children
        children = value.children() if hasattr(value, "children") else value.children_specs
        return "spec", value.type, exact(value.context), counts, list(map(exact, children))
    if isinstance(value, torch.Tensor):
        return "tensor", id(value)
    if isinstance(value, dict):
        return type(value), getattr(value, "default_factory", 0), exact(list(value.items()))
    if isinstance(value, (list, tuple, deque)):
        return type(value), getattr(value, "maxlen", 0), list(map(exact, value))
    if isinstance(value, (Record, Tagged)):
        return type(value), exact(vars(value))
    return type(value), value


def outcome(use, library):
    try:
        result = use(library)
    except Exception as error:
        return "raised", type(error)
    return "returned", exact(result)


def assert_agree(use):
    """Check that `use(library)` returns or raises the same for ours as for torch's."""
    expected = outcome(use, theirs)
    assert outcome(use, ours) == expected
    return expected


def run_python(*snippets, args=()):
    """Run the snippets as one program in a new interpreter, and return what it printed."""
    command = [sys.executable, "-c", "\n".join(map(textwrap.dedent, snippets)), *args]
    environment = os.environ | {"PYTHONHASHSEED": "0"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout
