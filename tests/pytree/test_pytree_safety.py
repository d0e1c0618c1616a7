"""Cycles, mutation, failing callbacks and nonsense neither crash nor leak."""

import contextlib
import gc
import itertools
import pickle
import sys
import threading
import tracemalloc
import weakref
from collections import OrderedDict, defaultdict, deque

import pytest
from pytree_trees import Converted, Point, Record, Tagged, assert_agree, ours, run_python


class Leaf:
    pass


class Scripted:
    """A node whose flatten functions return what its script does."""

    def __init__(self, script):
        self.script = script


ours.register_pytree_node(
    Scripted,
    lambda node: node.script(),
    lambda children, context: context(children) if callable(context) else children,
    flatten_with_keys_fn=lambda node: node.script(),
)


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """Keeps the objects that importing torch made out of each garbage collection, for speed."""
    gc.freeze()
    yield
    gc.unfreeze()


def last(*args):
    return args[-1]


def refuse(*args):
    raise LookupError


# Each takes a tree and an `is_leaf`.
WALKS = {
    "flatten": ours.tree_flatten,
    "leaves": ours.tree_leaves,
    "iter": lambda tree, is_leaf: list(ours.tree_iter(tree, is_leaf)),
    "paths": ours.tree_flatten_with_path,
    "leaf paths": ours.tree_leaves_with_path,
    "map": lambda tree, is_leaf: ours.tree_map(last, tree, tree, is_leaf=is_leaf),
    "map_": lambda tree, is_leaf: ours.tree_map_(last, tree, is_leaf=is_leaf),
    "map with path": lambda tree, is_leaf: ours.tree_map_with_path(last, tree, is_leaf=is_leaf),
    "map only": lambda tree, is_leaf: ours.tree_map_only(Leaf, last, tree, is_leaf),
    "all": lambda tree, is_leaf: ours.tree_all(id, tree, is_leaf),
    "broadcast": lambda tree, is_leaf: ours.broadcast_prefix(tree, tree, is_leaf),
}
every_walk = pytest.mark.parametrize("walk", WALKS.values(), ids=WALKS)


def make_tree(leaf, key="key"):
    ordered = OrderedDict([(key, leaf), (1, leaf)])
    ordered.move_to_end(key)
    builtin = [(leaf,) * 40, {key: leaf}, ordered, defaultdict(list, {key: leaf}), deque([leaf], 2)]
    return [*builtin, Point(leaf, leaf), Record(leaf), Tagged([leaf], key), Converted([leaf], key)]


def nested(depth):
    tree = 0
    for _ in range(depth):
        tree = [tree]
    return tree


@contextlib.contextmanager
def collector_off():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@every_walk
def test_cycles_and_very_deep_trees_raise(walk):
    through_list, through_dict, through_custom = [1], {}, Tagged([], None)
    through_list.append(through_list)
    through_dict["self"] = (through_dict,)
    through_custom.items.append(through_custom)
    for tree in (through_list, through_dict, through_custom, nested(20_000)):
        with pytest.raises(RecursionError):
            walk(tree, None)


def test_a_spec_cannot_be_built_deeper_than_a_tree():
    def build():
        spec = ours.LeafSpec()
        for _ in range(sys.getrecursionlimit() + 1):
            spec = ours.TreeSpec(list, None, [spec])

    with pytest.raises(RecursionError):
        build()


def test_depth_needs_no_c_stack():
    program = """
        import sys, threading
        from torchtap import pytree

        def work():
            tree = chain = 0
            for _ in range(200_000):
                tree = [tree]
                chain = pytree.tree_iter(chain)
            spec = pytree.tree_structure(pytree.tree_map(max, tree, tree))
            assert spec == pytree.tree_structure(tree) and hash(spec) and repr(spec)
            print(spec.num_nodes, pytree.treespec_dumps(spec).count("builtins.list"))
            cycle = []
            cycle.append(cycle)
            try:
                pytree.tree_leaves(cycle)
            except RecursionError:
                print("caught")

        sys.setrecursionlimit(1_000_000)
        # CPython 3.13 frees nested lists up to 10,000 frames deep, which needs about this much.
        threading.stack_size(2 << 20)
        threading.Thread(target=work).start()
    """
    assert run_python(program) == "200001 200000\ncaught\n"


def test_a_million_leaves():
    tree = [{"a": (i, i + 1), "b": [i + 2, i + 3]} for i in range(0, 1_000_000, 4)]
    leaves, spec = ours.tree_flatten(tree)
    assert leaves == list(range(1_000_000))
    assert ours.tree_unflatten(leaves, spec) == tree


@every_walk
@pytest.mark.parametrize("grow", [False, True])
def test_containers_may_change_at_any_point_of_a_walk(walk, grow):
    def attempt(moment):
        containers = [[Leaf(), Leaf()], deque([Leaf(), Leaf()])]
        containers += [cls(a=Leaf(), b=[Leaf()]) for cls in (dict, OrderedDict)]
        tree = [*containers, Tagged(containers[0], None)]
        leaves = [weakref.ref(leaf) for leaf in ours.tree_leaves(tree)]
        calls = iter(range(1000))

        def is_leaf(_):
            if next(calls) == moment:
                for container in (*containers, tree):
                    container.clear()
                    if grow and isinstance(container, list):
                        container.extend(range(50))

        with contextlib.suppress(ValueError):  # a later pass saw another structure
            walk(tree, is_leaf)
        return leaves

    with collector_off():
        for moment in range(36):
            assert not any(leaf() for leaf in attempt(moment))


def test_a_key_that_empties_its_ordered_dict():
    class Key:
        def __hash__(self):
            if armed:
                armed.pop().clear()
            return 0

    armed = []
    tree = OrderedDict((Key(), Leaf()) for _ in range(3))
    tree.move_to_end(next(iter(tree)))
    armed.append(tree)
    with pytest.raises((RuntimeError, KeyError)):
        ours.tree_flatten(tree)


def test_unflatten_survives_its_leaves_being_taken_away():
    leaves = [Leaf(), Leaf()]
    second = weakref.ref(leaves[1])
    spec = ours.tree_structure([Scripted(lambda: ([0], lambda _: leaves.clear())), 0])
    assert ours.tree_unflatten(leaves, spec) == [None, second()]


NONSENSE = [None, 5, (), ([],), ([], 1, 2), (5, None), (None, None), "ab", ([5], 0), ([(1,)], 0)]


@pytest.mark.parametrize("result", NONSENSE, ids=repr)
def test_a_flatten_function_that_returns_nonsense_fails_as_in_torch(result):
    def run(use):
        assert_agree(lambda lib: use(lib, Scripted(lambda: result)))

    run(lambda lib, node: lib.tree_flatten(node))
    run(lambda lib, node: lib.tree_leaves(node))
    run(lambda lib, node: lib.tree_leaves_with_path(node))
    run(lambda lib, node: lib.TreeSpec(Scripted, None, []).flatten_up_to(node))


def test_children_may_be_any_iterable():
    node = Scripted(lambda: [(x for x in (1, [2])), None])
    assert ours.tree_map(str, node) == ["1", ["2"]]


def test_children_whose_length_lies():
    class Liar(list):
        def __len__(self):
            return 2

    spec = ours.tree_structure(Scripted(lambda: ([0, 0], None)))
    with pytest.raises(ValueError, match="arity mismatch"):
        spec.flatten_up_to(Scripted(lambda: (Liar(), None)))


def test_an_iterator_refuses_to_be_advanced_from_its_own_callback():
    iterator = ours.tree_iter([1, 2], lambda _: next(iterator))
    with pytest.raises(ValueError, match="already executing"):
        next(iterator)
    assert list(iterator) == []


@every_walk
def test_leaves_are_freed_without_the_collector(walk):
    with collector_off():
        leaf = Leaf()
        alive = weakref.ref(leaf)
        spec = ours.tree_structure(make_tree(leaf))
        finished = ours.tree_iter(make_tree(leaf))
        assert len(list(finished)) == spec.num_leaves
        walk(make_tree(leaf), None)
        del leaf
        assert alive() is None


def test_cycles_through_specs_and_iterators_are_collected():
    for tie in (
        lambda leaf: ours.tree_structure({leaf: 0}),
        lambda leaf: ours.tree_structure([Tagged([], leaf)]),
        lambda leaf: ours.tree_iter([[0, leaf]]),
        lambda leaf: ours.tree_iter([0], lambda _: leaf),
    ):
        leaf = Leaf()
        leaf.held = tie(leaf)
        if isinstance(leaf.held, ours.TreeSpec):
            assert leaf.held.children()
        else:
            next(leaf.held)
        alive = weakref.ref(leaf)
        del leaf
        gc.collect()
        assert alive() is None


def exercise(tree):
    """Call everything, and fail in every way."""
    leaves, spec = ours.tree_flatten(tree)
    for walk in WALKS.values():
        walk(tree, None)
    next(ours.tree_iter(tree))
    assert spec == ours.TreeSpec.from_torch(spec.to_torch()) == pickle.loads(pickle.dumps(spec))
    assert hash(spec) == hash(ours.treespec_loads(ours.treespec_dumps(spec)))
    assert repr(spec.child(1))
    assert ours._broadcast_to_and_flatten(tree, spec) == leaves
    assert ours._broadcast_to_and_flatten([tree], spec) is None
    failures = [
        lambda: spec.unflatten(leaves[1:]),
        lambda: spec.flatten_up_to([*tree[:-1], 0]),
        lambda: spec.flatten_up_to([tree[0], {0: 0}, *tree[2:]]),
        lambda: ours.tree_map(refuse, tree),
        lambda: ours.tree_map_with_path(refuse, tree),
        lambda: ours.tree_any_only(Leaf, lambda _: next(iter(())), tree),
        lambda: ours.tree_map(last, [tree, Scripted(lambda: (leaves, refuse)), tree]),
        lambda: ours.TreeSpec(list, None, [spec, 0]),
        lambda: ours.treespec_dumps(ours.tree_structure([tree, {leaves[0]: 0}])),
    ]
    for walk in WALKS.values():
        failures.append(lambda walk=walk: walk([tree, Scripted(refuse)], None))
        failures.append(lambda walk=walk: walk([tree, Scripted(lambda: (leaves, 0, 0))], None))
        failures.append(lambda walk=walk: walk([tree, 0], lambda x: x == 0 and refuse()))
    for failure in failures:
        with pytest.raises((LookupError, ValueError, TypeError, AttributeError, RuntimeError)):
            failure()


def test_no_reference_or_memory_is_leaked():
    leaf, key = Leaf(), "".join(["a ", "key"])
    tree = make_tree(leaf, key)
    watched = [leaf, key, tree, *tree, Leaf, Point, Tagged, Scripted, OrderedDict, last, refuse]
    watched += [ours.TreeSpec, ours.LeafSpec(), ours.MappingKey, type(ours.tree_iter(0))]
    watched += [ours.SUPPORTED_NODES[cls] for cls in (list, Tagged)]

    rounds = 15

    def measure():
        for _ in range(rounds):
            exercise(tree)
        gc.collect()
        # The type cache holds on to the attribute names that pickle looks up.
        (sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache)()
        return hash(tuple(map(sys.getrefcount, watched))), tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        counts, sizes = zip(*[measure() for _ in range(6)], strict=True)
    finally:
        tracemalloc.stop()
    assert len(set(counts)) == 1
    # The interpreter's caches grow now and then. A leak grows every time, and by at least 24 bytes
    # a round, the size of the smallest object.
    assert min(after - before for before, after in itertools.pairwise(sizes)) < rounds * 24


def test_threads_share_a_tree_and_a_spec():
    tree = make_tree(1)
    spec = ours.tree_structure(tree)
    expected = make_tree(2)
    results = []

    def work():
        for _ in range(200):
            doubled = ours.tree_map(lambda a, b: a + b, tree, tree)
            results.append(doubled == expected and len(spec.children()) == len(tree))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 800


def test_exit_while_daemon_threads_are_in_callbacks():
    program = """
        import threading, time
        from torchtap import pytree

        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.001)

        def work(callback):
            while True:
                pytree.tree_map(callback, [[0.001] * 50])

        for callback in (time.sleep, lambda _: Slow()):
            threading.Thread(target=work, args=[callback], daemon=True).start()
        at_shutdown = [Slow() for _ in range(20)]
        time.sleep(0.05)
        print("done")
    """
    assert run_python(program) == "done\n"
