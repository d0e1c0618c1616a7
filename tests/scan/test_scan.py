"""The host scan and its device twin, against NumPy and torch. Both can read CPU tensors."""

import ctypes
import math
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torchtap._adapter import compiler
from torchtap._adapter.sources import source_root
from torchtap._adapter.torch_install import find_torch

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support is experimental")

INTEGERS = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOAT8S = [
    getattr(torch, f"float8_{name}")
    for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEXES = [torch.complex32, torch.complex64, torch.complex128]
DTYPES = [torch.bool, *INTEGERS, *FLOAT8S, *FLOATS, *COMPLEXES]
SIGNED_OF_WIDTH = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# Each is applied to a contiguous tensor of 6 x 19 x 37.
VIEWS = {
    "whole": lambda t: t,
    "one element": lambda t: t[3, 4, 5],
    "empty": lambda t: t[:, 4:4],
    "transposed": lambda t: t[1].t(),
    "permuted": lambda t: t.permute(2, 0, 1),
    "sliced": lambda t: t[1:, ::3, 2:35],
    "stepped": lambda t: t[..., 1::5],
    "column": lambda t: t[..., 7:8],
    "broadcast": lambda t: t[2, :, :1].expand(3, 19, 21),
    "constant": lambda t: t[1, 1, 1].expand(5, 67),
    "diagonal": lambda t: t.diagonal(0, 1, 2),
    "overlapping": lambda t: t[0].unfold(1, 9, 2),
}


class Summary(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("hash", "nans", "positive_infs", "negative_infs")),
        *((name, ctypes.c_double) for name in ("min", "max", "sum", "sum_of_squares")),
        ("weighted_sum", ctypes.c_double),
    )

    def exact_fields(self):
        return {name: getattr(self, name) for name, _ in self._fields_[:6]}


class Scans:
    """Each method returns a Summary, or None for a tensor that it cannot read."""

    def __init__(self, path):
        self._library = ctypes.CDLL(str(path))
        self._library.scan_on_host.restype = ctypes.c_bool
        self._library.scan_on_device.restype = ctypes.c_bool

    def host(self, tensor, threads=1):
        return self._call(self._library.scan_on_host, tensor, threads)

    def device(self, tensor):
        return self._call(self._library.scan_on_device, tensor)

    @staticmethod
    def _call(function, tensor, *options):
        summary = Summary()
        readable = function(ctypes.c_void_p(tensor._cdata), *options, ctypes.byref(summary))
        return summary if readable else None


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scan")
    install = find_torch()
    command = compiler.compile_command(compiler.find_compiler(), install)

    def start(name, sources, *flags):
        unit = folder / f"{name}.cpp"
        unit.write_text("".join(f'#include "{path}"\n' for path in sources))
        return subprocess.Popen([*command, *flags, "-c", unit, "-o", unit.with_suffix(".o")])

    # The kernels are built as they ship. The rest only calls torch, and builds sooner unoptimised.
    twin = [
        *(
            f"adapter/device/{name}.cpp"
            for name in ("operator_scan", "scan_threads", "tensor_memory")
        ),
        Path(__file__).with_name("scan_shim.cpp"),
    ]
    with (
        start("host", sorted((source_root() / "scan").glob("*.cpp"))) as host,
        start("device", twin, "-O0") as device,
    ):
        assert (host.wait(), device.wait()) == (0, 0)
    output = folder / "scan.so"
    link = [*command, *folder.glob("*.o"), "-o", output, *compiler.link_flags(install)]
    subprocess.run(link, check=True)
    return Scans(output)


def random_bits(dtype, *sizes):
    generator = torch.Generator().manual_seed(0)
    size = (*sizes[:-1], sizes[-1] * dtype.itemsize)
    return torch.randint(256, size, dtype=torch.uint8, generator=generator).view(dtype)


def ordinary(dtype, *sizes):
    """Values of moderate size, with NaN, infinities and -0.0 where the dtype has them."""
    if not (dtype.is_floating_point or dtype.is_complex):
        return (
            random_bits(dtype, *sizes) if dtype != torch.bool else ordinary(torch.int8, *sizes) > 0
        )
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(*sizes[:-1], sizes[-1] * (1 + dtype.is_complex), generator=generator)
    for step, special in ((89, math.nan), (97, math.inf), (101, -math.inf), (103, -0.0)):
        values.view(-1)[step::step] = special
    return values.to(dtype.to_real()).view(dtype)


def reals_of(tensor):
    tensor = tensor.resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def documented_hash(bits):
    """The definition in docs/summaries.md."""
    words = bits ^ (np.arange(1, bits.size + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    for _ in range(2):
        low, high = words & np.uint64(0xFFFFFFFF), words >> np.uint64(32)
        words = low * high + (low << np.uint64(32)) + high
    return int(words.sum())


def assert_describes(summary, tensor):
    reals = reals_of(tensor)
    bits = reals.view(SIGNED_OF_WIDTH[reals.itemsize]).numpy().ravel().view(f"u{reals.itemsize}")
    values = reals.double().numpy().ravel()
    finite = values[np.isfinite(values)]
    assert summary.exact_fields() == {
        "hash": documented_hash(bits.astype(np.uint64)),
        "nans": np.isnan(values).sum(),
        "positive_infs": np.isposinf(values).sum(),
        "negative_infs": np.isneginf(values).sum(),
        "min": finite.min() if finite.size else 0,
        "max": finite.max() if finite.size else 0,
    }
    assert summary.sum == pytest.approx(finite.sum(), rel=0, abs=1e-11 * np.abs(finite).sum())
    assert summary.sum_of_squares == pytest.approx(np.square(finite).sum(), rel=1e-11, abs=0)
    keys = np.arange(1, values.size + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    weighted = finite @ (keys % 2**48 / 2.0**48 - 0.5)[np.isfinite(values)]
    assert summary.weighted_sum == pytest.approx(weighted, rel=0, abs=1e-11 * np.abs(finite).sum())


def assert_both_describe(scans, tensor, truth=None):
    truth = tensor if truth is None else truth
    assert_describes(scans.host(tensor), truth)
    assert_describes(scans.device(tensor), truth)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_is_summarised_whatever_the_strides(scans, dtype):
    tensor = ordinary(dtype, 6, 19, 37)
    for view in VIEWS.values():
        assert_both_describe(scans, view(tensor))


@pytest.mark.parametrize("dtype", [*FLOAT8S, torch.float16, torch.bfloat16], ids=str)
def test_short_floats_have_the_values_that_torch_gives_them(scans, dtype):
    patterns = torch.arange(256**dtype.itemsize).to(SIGNED_OF_WIDTH[dtype.itemsize]).view(dtype)
    assert_both_describe(scans, patterns)
    for pattern in patterns[:: 1 if dtype.itemsize == 1 else 251]:
        assert_describes(scans.host(pattern.expand(9)), pattern.expand(9))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.uint8, *FLOATS], ids=str)
def test_the_negative_bit_is_applied(scans, dtype):
    tensor = ordinary(dtype, 6, 19, 37)
    # Whether torch's own negation keeps the bits of a NaN depends on the kernel.
    tensor[tensor.isnan()] = 1
    for view in VIEWS.values():
        assert_both_describe(scans, view(tensor)._neg_view(), -view(tensor))


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
def test_the_conjugate_bit_is_applied(scans, dtype):
    tensor = ordinary(dtype, 6, 19, 37)
    parts = torch.view_as_real(tensor)
    parts[parts.isnan()] = 1
    conjugate = torch.view_as_complex(torch.stack([parts[..., 0], -parts[..., 1]], -1))
    opposite = torch.view_as_complex(-torch.view_as_real(conjugate))
    for view in VIEWS.values():
        assert_both_describe(scans, view(tensor).conj(), view(conjugate))
        assert_both_describe(scans, view(tensor).conj().imag, view(conjugate).imag)
        assert_both_describe(scans, view(tensor).conj()._neg_view(), view(opposite))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_scans_agree_on_any_bits_even_negated(scans, dtype):
    tensor = random_bits(dtype, 4099)
    before = tensor.view(torch.uint8).clone()
    for view in (tensor, tensor._neg_view(), tensor.conj()):
        assert scans.device(view).exact_fields() == scans.host(view).exact_fields()
    assert torch.equal(tensor.view(torch.uint8), before)


@pytest.mark.parametrize("dtype", [torch.quint8, torch.qint8, torch.qint32], ids=str)
def test_a_quantized_tensor_gives_its_integers(scans, dtype):
    values = torch.linspace(-9, 9, 35).view(5, 7)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*deprecated")
        whole = torch.quantize_per_tensor(values, 0.1, 3, dtype).t()
        by_row = torch.quantize_per_channel(
            values, torch.linspace(0.1, 1, 5), torch.arange(5), 0, dtype
        )
    for tensor in (whole, by_row):
        assert_both_describe(scans, tensor, tensor.int_repr())


@pytest.mark.parametrize("dtype", [torch.bits8, torch.float4_e2m1fn_x2], ids=str)
def test_opaque_and_packed_dtypes_are_refused(scans, dtype):
    tensor = random_bits(dtype, 4)
    assert scans.host(tensor) is None
    assert scans.device(tensor) is None


def test_the_device_scan_refuses_a_freed_storage_and_leaves_it_empty(scans):
    tensor = torch.ones(8)
    tensor.untyped_storage().resize_(0)
    assert scans.device(tensor) is None
    assert tensor.untyped_storage().nbytes() == 0


@pytest.mark.parametrize("value", [3e38, -1e-30, 1e-45])
def test_extreme_float32_values_keep_their_norm(scans, value):
    tensor = torch.full((1000,), value)
    for summary in (scans.host(tensor), scans.device(tensor)):
        norm = abs(tensor[0].item()) * math.sqrt(1000)
        assert math.sqrt(summary.sum_of_squares) == pytest.approx(norm, rel=1e-12, abs=0)


def test_without_a_finite_value_the_range_is_zero(scans):
    assert_both_describe(scans, torch.tensor([math.nan, math.inf, -math.inf] * 7))


@pytest.mark.parametrize(
    "view",
    [lambda t: t, lambda t: t.view(-1, 2).t(), lambda t: t.view(1100, -1).t()[1:]],
    ids=["flat", "long rows", "short rows"],
)
def test_chunks_and_threads_do_not_change_the_summary(scans, view):
    tensor = view(ordinary(torch.float32, 4_400_000))
    assert_both_describe(scans, tensor)
    assert bytes(scans.host(tensor, threads=3)) == bytes(scans.host(tensor))


def test_chunks_keep_the_parts_of_a_conjugate_apart(scans):
    tensor = ordinary(torch.complex64, 3, 400_001).conj()
    assert scans.device(tensor).exact_fields() == scans.host(tensor, threads=2).exact_fields()


class Witness(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops, self.devices, self.largest_bytes = set(), set(), 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.ops.add(func)
        for leaf in tree_leaves((args, result)):
            if isinstance(leaf, torch.Tensor):
                self.devices.add(leaf.device.type)
                self.largest_bytes = max(self.largest_bytes, leaf.untyped_storage().nbytes())
        return result


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.bfloat16, torch.cfloat], ids=str)
def test_the_device_scan_stays_on_its_device_in_bounded_memory(scans, dtype):
    # The meta device has no values, so any wait for one raises.
    tensor = torch.empty(3, 1, dtype=dtype, device="meta").expand(3, 2_500_000).conj()
    with Witness() as witness:
        assert scans.device(tensor) is not None
    assert torch.ops.aten.arange.start in witness.ops
    assert witness.devices == {"meta"}
    assert witness.largest_bytes <= 16 << 20
    assert not [op for op in witness.ops if torch.Tag.nondeterministic_seeded in op.tags]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_gpu_gives_the_summary_of_the_cpu(scans, dtype):
    tensor = ordinary(dtype, 6, 19, 37)
    on_gpu = tensor.view(torch.uint8).cuda().view(dtype)
    for view in VIEWS.values():
        assert_describes(scans.device(view(on_gpu)), view(tensor))
