"""Every kind of argument and tensor, in the text form and as JSON."""

import random
import struct

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._dtype_abbrs import dtype_abbrs

import torchtap
from commands import cli, show_json


@pytest.fixture
def take():
    """Defines an operator of one tensor and the given parameters, which does nothing."""
    with torch.library._scoped_library("values", "DEF") as library:

        def define(parameters):
            library.define(f"take(Tensor x, {parameters}) -> ()")
            library.impl("take", lambda *args, **kwargs: None, "CPU")
            x = torch.ones(1)
            return lambda *args, **kwargs: torch.ops.values.take(x, *args, **kwargs)

        yield define


def assert_printed_as_repr(function, values):
    with torchtap.record() as trace:
        for value in values:
            function(value)
    assert trace.text().split("\n")[:-1] == [f"values.take.default($0, {v!r})" for v in values]


def test_numbers_are_printed_as_python_does(take):
    generator = random.Random(0)
    floats = [struct.unpack("d", generator.randbytes(8))[0] for _ in range(500)]
    floats += [generator.random() * 10.0**power for power in range(-8, 20)]
    floats += [0.0, -0.0, 1.0, 1e-4, 1e-5, 1e15, 1e16, 5e-324, *map(float, ("inf", "-inf", "nan"))]
    special = (0.0, -0.0, 1.5, -2.0, 1e20, float("inf"), float("nan"))
    complexes = [complex(real, imaginary) for real in special for imaginary in special]
    integers = [0, -1, 2**63 - 1, -(2**63), True, False]
    assert_printed_as_repr(take("Scalar value"), floats + complexes + integers)


def test_strings_are_printed_as_python_does(take):
    strings = [
        "",
        "12345678",
        "it's",
        "'\"",
        "a\\b\n\t\0",
        "\x1b[31m\x9b",
        "\u202e\u2028",
        "é日本😀",
    ]
    assert_printed_as_repr(take("str value"), strings)


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("ScalarType?", [None, *{v for v in vars(torch).values() if isinstance(v, torch.dtype)}]),
        ("Layout", list({v for v in vars(torch).values() if isinstance(v, torch.layout)})),
        ("MemoryFormat", [v for v in vars(torch).values() if isinstance(v, torch.memory_format)]),
        ("Device", [torch.device(name) for name in ("cpu", "cuda:0", "xpu:127", "meta")]),
        ("int[][]", [[], [[1, -2], []]]),
        ("(int, str)", [(1, "a")]),
    ],
)
def test_enums_devices_and_lists_are_printed_as_python_does(take, kind, values):
    assert_printed_as_repr(take(f"{kind} value"), values)


def test_dtypes_have_torchs_short_names():
    with torchtap.record() as trace:
        for dtype in dtype_abbrs:
            torch.empty(0, dtype=dtype)
    # torch 2.12 and older spell this one "b16".
    names = {**dtype_abbrs, torch.bits16: "b16x1"}
    assert [call.text.split()[1] for call in trace] == [f"{n}[0]" for n in names.values()]


def test_trailing_and_keyword_defaults_are_dropped(take):
    function = take("int a=1, float b=2.0, *, bool c=False, int[] d=[1, 2]")
    with torchtap.record() as trace:
        function(1, 2.0, c=False, d=[1, 2])
        function(b=3.0, d=[1])
        function(5, c=True)
    assert [(call.args[1:], call.kwargs) for call in trace] == [
        ([], {}),
        ([1, 3.0], {"d": [1]}),
        ([5], {"c": True}),
    ]


def test_python_numbers_that_torch_wraps_in_tensors_are_numbers():
    x = torch.ones(2)
    with torchtap.record() as trace:
        x + 1, x + 0.5, x + True, x + 1j, x + (2**64 - 1), x + torch.ones(())
    others = [call.args[1] for call in trace.calls(op="add")]
    assert others == [1, 0.5, True, {"complex": [0.0, 1.0]}, 2**64 - 1, {"tensor": 6}]


def test_what_is_too_large_says_so(take):
    function = take("int[] many, str long, int last")
    with torchtap.record() as trace:
        function([7] * 600_000, "x" * 10_000_000, 3)
    ((_, many, long, last),) = (call.args for call in trace)
    assert many[-1] == long == {"opaque": "too large to record"}
    assert (set(many[:-1]), last) == ({7}, 3)
    assert len(many) > 500_000


def test_json_is_strict_and_keeps_text_as_text(take, folder):
    function = take("float a, float b, str text, Generator generator, ScalarType dtype")
    text = 'a "b"\\\n\x1b[2J\u2028é😀'
    with torchtap.record("out.ttap"):
        function(float("nan"), float("-inf"), text, torch.Generator(), torch.half)
    (call,) = show_json("out.ttap")
    assert call["args"] == [
        {"tensor": 0},
        {"float": "nan"},
        {"float": "-inf"},
        text,
        {"opaque": "Generator"},
        {"dtype": "float16"},
    ]
    ascii_only = {"PYTHONIOENCODING": "ascii"}
    assert repr(text) in cli("show", "out.ttap").stdout
    assert ascii(text) in cli("show", "out.ttap", env=ascii_only).stdout
    assert "é😀" in cli("show", "out.ttap", "--json", env=ascii_only).stdout


def seen(tensor):
    with torchtap.record() as trace:
        tensor.clone()
    (call,) = trace.calls("call", op="clone")
    return call.inputs[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(()),
        lambda: torch.ones(0, 3, dtype=torch.bool),
        lambda: torch.ones(4, 6)[1:, ::2].t(),
        lambda: torch.ones(1).expand(3, 2),
        lambda: torch.ones([2] + [1] * 20),
        lambda: torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last),
        lambda: torch.ones(2**20, 2**20, device="meta"),
        lambda: torch.ones(2, dtype=torch.complex64).conj(),
        lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.quint8),
        lambda: torch.eye(3).to_sparse(),
        lambda: torch.eye(3).to_sparse_csr(),
        lambda: torch.eye(4).to_sparse_bsc((2, 2)),
        lambda: torch.ones(2, 3).to_mkldnn(),
    ],
)
def test_a_tensor_is_described_as_torch_describes_it(make):
    tensor = make()
    info = seen(tensor)
    assert (f"torch.{info.dtype}", f"torch.{info.layout}") == (
        str(tensor.dtype),
        str(tensor.layout),
    )
    assert (info.shape, info.device) == (tensor.shape, str(tensor.device))
    assert ("conj" in info.flags) == tensor.is_conj()
    if tensor.layout == torch.strided:
        assert (info.strides, info.offset) == (tensor.stride(), tensor.storage_offset())
    else:
        assert (info.strides, info.offset) == (None, None)


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_a_ragged_dimension_has_no_size(layout):
    info = seen(torch.nested.nested_tensor([torch.ones(2, 4), torch.ones(3, 4)], layout=layout))
    assert (info.shape, f"torch.{info.layout}") == ((2, None, 4), str(layout))
    assert "nested" in info.flags


def test_symbolic_sizes_are_unknown_and_gain_no_guard():
    environment = ShapeEnv()
    x = FakeTensorMode(shape_env=environment).from_tensor(torch.ones(5, 1), static_shapes=False)
    with torchtap.record() as trace:
        x.view(x.shape[0])
    assert trace.text("call", op="view") == "$1: f32[?] = aten.view.default($0, [<SymInt>])\n"
    assert not environment.guards
