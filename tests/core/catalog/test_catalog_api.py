"""`torchtap api`."""

import importlib
import importlib.util
import inspect
import json
import operator

import pytest
import torch
import yaml

import torchtap
from commands import assert_error, cli, write
from torchtap import catalog


@pytest.fixture(scope="module")
def text():
    done = cli("api")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def listed(text):
    return yaml.safe_load(text)


def scope_of(namespace):
    """As a tracer finds it: a module, or else a member of one."""
    if importlib.util.find_spec(namespace) is not None:
        return importlib.import_module(namespace)
    module, _, name = namespace.rpartition(".")
    return getattr(importlib.import_module(module), name)


def test_the_list_is_sorted_yaml_of_routines_that_exist(text, listed):
    assert text == yaml.dump({space: sorted(set(names)) for space, names in listed.items()})
    for namespace, names in listed.items():
        scope = scope_of(namespace)
        assert [name for name in names if not inspect.isroutine(getattr(scope, name))] == []


def test_every_overridable_function_is_listed(listed):
    routines = {getattr(scope_of(space), name) for space, names in listed.items() for name in names}
    groups = torch.overrides.get_overridable_functions().values()
    expected = {f for group in groups for f in group if inspect.isroutine(f)}
    # Properties are listed there as their `__get__`, and cannot be wrapped as functions.
    assert {f for f in expected - routines if f.__name__ != "__get__"} == set()


def test_public_names_ignored_functionals_operators_and_aliases_are_listed(listed):
    for namespace, names in {
        "torch": "conv2d lu rand_like spmm",
        "torch.linalg": "det norm vector_norm",
        "torch.fft": "fft irfftn",
        "torch.special": "erf gammaln",
        "torch.nn.functional": "hardswish upsample sigmoid logsigmoid _threshold pad relu_",
        "torch.functional": "unique _return_inverse_true",
        "torch.nn.init": "kaiming_uniform_",
    }.items():
        assert set(names.split()) <= set(listed[namespace]), namespace
    syntax = {
        n for n, f in vars(operator).items() if inspect.isbuiltin(f) and n in dir(torch.Tensor)
    }
    assert syntax | {"__radd__", "__rmatmul__"} <= set(listed["torch.Tensor"])
    assert not {"__new__", "__init__", "__dir__", "__class__"} & set(listed["torch.Tensor"])
    assert not {"has_torch_function", "handle_torch_function"} & set(listed["torch.nn.functional"])
    assert ("nms" in listed.get("torchvision.ops", ())) == bool(
        importlib.util.find_spec("torchvision")
    )


def test_a_snapshot_gives_the_same_list(text, snapshot):
    assert cli("api", "--snapshot", snapshot).stdout == text


def test_functions_map_to_the_operators_that_they_call(saved):
    functions = catalog.api(saved)
    x = torch.rand(4, 4)
    calls = [
        ("torch", "add relu mm", (x, x)),
        ("torch.linalg", "det inv", (x,)),
        ("torch.fft", "rfft", (x,)),
        ("torch.special", "gammaln", (x,)),
        ("torch.nn.functional", "relu gelu logsigmoid silu dropout hardswish", (x,)),
        ("torch.nn.functional", "linear mse_loss cross_entropy", (x, x)),
        ("torch.Tensor", "__neg__ __abs__ double t", (x,)),
        ("torch.Tensor", "__add__ __rmul__ __rsub__ __imul__ __truediv__ __mod__ __lt__", (x, x)),
    ]
    for namespace, names, arguments in calls:
        for name in names.split():
            with torchtap.record() as trace:
                getattr(scope_of(namespace), name)(*arguments[: 1 if name == "relu" else 2])
            assert list(trace.calls("call"))[-1].op in functions[namespace][name], name
    assert functions["torch.Tensor"]["__rand__"] == functions["torch.Tensor"]["__index__"] == []


def test_merge_adds_what_exists_and_names_the_rest(folder, listed):
    write(
        "old.yml",
        """
        torch: [abs, zeros, long_gone, float32]
        torch.nn.utils.rnn:
        - pad_sequence
        os: [system]
        """,
    )
    done = cli("api", "--merge", "old.yml")
    assert yaml.safe_load(done.stdout) == listed | {
        "torch": sorted([*listed["torch"], "zeros"]),
        "torch.nn.utils.rnn": ["pad_sequence"],
    }
    assert "adds 2 names" in done.stderr
    assert "os.system, torch.float32, torch.long_gone" in done.stderr


def test_diff_compares_lists_in_any_form(folder, snapshot, listed):
    write("old.yml", yaml.dump(listed | {"torch.fft": [*listed["torch.fft"][1:], "null"]}))
    write("new.json", cli("api", "--snapshot", snapshot, "--json").stdout)
    expected = {"added": {"torch.fft": ["fft"]}, "removed": {"torch.fft": ["null"]}}
    assert yaml.safe_load(cli("api", "--diff", "old.yml", "new.json").stdout) == expected
    assert json.loads(cli("api", "--diff", "old.yml", snapshot, "--json").stdout) == expected
    same = cli("api", "--diff", "new.json", "--snapshot", snapshot)
    assert yaml.safe_load(same.stdout) == {"added": {}, "removed": {}}


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("- abs\n", "not a list of functions"),
        ("torch: [abs\n", "line 2"),
        ("torch:\n- [a]", "line 2"),
    ],
)
def test_a_bad_list_gets_one_line(folder, snapshot, content, phrase):
    write("bad.yml", content)
    assert_error(cli("api", "--snapshot", snapshot, "--merge", "bad.yml"), "bad.yml", phrase)
