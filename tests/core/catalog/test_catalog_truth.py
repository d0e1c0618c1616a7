"""Compares the catalog with what torch itself reports and does."""

import re
import warnings
from pathlib import Path

import pytest
import torch
import torchgen
from torch._C import _dispatch_has_computed_kernel_for_dispatch_key as has_computed_kernel
from torch._C import _dispatch_has_kernel_for_dispatch_key as has_kernel
from torch.utils import _pytree
from torchgen.gen import parse_native_yaml
from torchgen.model import DispatchKey, SchemaKind
from torchgen.native_function_generation import pre_group_native_functions

import torchtap
from torchtap import catalog

aten = torch.ops.aten


@pytest.fixture(scope="module")
def live():
    return catalog.load(imports=Path(__file__).with_name("catalog_library.py"))


@pytest.fixture(scope="module")
def torchgen_model():
    folder = Path(torchgen.__file__).parent / "packaged/ATen/native"
    return parse_native_yaml(str(folder / "native_functions.yaml"), str(folder / "tags.yaml"))


def test_every_overload_has_the_dispatchers_kernels():
    found = catalog.load()
    keys = [key for key, source in found.dispatch_keys.items() if source == "live"]
    ops = found.select(keys=keys)
    assert {op.name for op in ops} == {
        name
        for name in torch._C._dispatch_get_all_op_names()
        if torch._C._dispatch_has_kernel(name)
        and "schema: (none)" not in torch._C._dispatch_dump(name)
    }
    words = {"backend fallback": "fallback", "kernel": "own", "autograd kernel": "own"}
    words["ambiguous autogradother"] = "none"
    for op in ops:
        table = re.findall(
            r"^(\w+): .*\[([a-z ]+)\]$", torch._C._dispatch_dump_table(op.name), re.M
        )
        expected = dict.fromkeys(keys, "none") | {
            k: words.get(how, "composite") for k, how in table
        }
        for key in ("CPU", "CUDA", "Meta", "MkldnnCPU"):
            # A structured operator has a kernel only where its out variant does.
            if op.delegate and key in keys and expected[key] == "composite":
                target = found.kernel(op.delegate, key)
                expected[key] = "composite" if target == "own" else target
        assert [op.kernels[key] for key in keys] == [expected[key] for key in keys], op.name

        dump = torch._C._dispatch_dump(op.name)
        assert set(op.registered) == set(re.findall(r"^([A-Z]\w+)(?:\[alias\])?: ", dump, re.M))
        assert op.composite == has_kernel(op.name, "CompositeImplicitAutograd")
        assert (op.kernels["CPU"] == "own") == has_kernel(op.name, "CPU")
        assert (op.kernels["CPU"] != "none") == has_computed_kernel(op.delegate or op.name, "CPU")


def test_schemas_tags_and_mutation_are_torchs(live):
    for op in live.select("aten::*", "prims::*", "quantized::*", "catalog_test::*"):
        packet = getattr(getattr(torch.ops, op.namespace), op.op.partition("::")[2])
        overload = getattr(packet, op.overload)
        schema = overload._schema
        annotated = [(a.name, a.alias_info.is_write) for a in schema.arguments if a.alias_info]
        assert op.schema == str(schema)
        # Python gives the primitives tags that the dispatcher does not have.
        assert set(op.tags) == {tag.name for tag in overload.tags} or op.namespace == "prims"
        assert op.mutates == tuple(name for name, written in annotated if written), op.name
        assert op.aliases == tuple(name for name, written in annotated if not written), op.name
        assert (op.decomposition != "none") == (overload in torch._decomp.decomposition_table)


def test_siblings_are_torchgens_groups(live, torchgen_model):
    ops = {op.name: op for op in live}
    groups = pre_group_native_functions(torchgen_model.native_functions).values()
    checked = 0
    for group in groups:
        names = {kind: f"aten::{function.func.name}" for kind, function in group.items()}
        functional = names.pop(SchemaKind.functional, None)
        for kind, name in names.items() if functional else ():
            assert (ops[name].kind, ops[name].functional) == (kind.name, functional), name
            assert kind.name == "mutable" or getattr(ops[functional], kind.name) == name
            checked += 1
    assert checked > 1000


@pytest.mark.parametrize("key", ["CPU", "CUDA", "MPS", "SparseCUDA"])
def test_declared_kernels_are_those_that_torchgen_generates(live, torchgen_model, key):
    index = torchgen_model.backend_indices[DispatchKey.parse(key)]
    ops = {op.name: op for op in live.select("aten::*", keys=key)}
    for function in torchgen_model.native_functions:
        op = ops[f"aten::{function.func.name}"]
        target = index.index.get(function.structured_delegate)
        expected = index.has_kernel(function) or (target is not None and target.structured)
        assert (key in op.declared) == expected, op.name
        assert op.kernels[key] != "unknown"
        assert op.kernels[key] == "own" or not expected
        assert op.kernels[key] != "own" or expected or key in op.registered
        if live.dispatch_keys[key] == "live" and expected:
            assert key in op.registered, op.name


def test_what_nothing_can_tell_is_unknown(live):
    assert {op.kernels["XLA"] for op in live.select("aten::*", keys="xla")} == {
        "composite",
        "unknown",
    }
    assert live.select(missing="privateuse1") == []
    assert live.kernel("catalog_test::bare", "mps") == "unknown"


def samples():
    """Overloads with arguments, for each verdict of vmap, meta and autograd."""
    x, index = torch.rand(3, 3) + 0.5, torch.tensor([0, 2, 1])
    mine = torch.ops.catalog_test
    unary = """sin relu t clone sum tril nonzero geqrf histc linalg_matrix_exp special_expit
        special_airy_ai special_ndtri argwhere trace acosh_ relu_ tril_ hardswish_ gelu sign
        _local_scalar_dense fliplr linalg_eig diag_embed isnan msort t_copy
        softplus logit_ mode nanmedian"""
    binary = "mm heaviside floor_divide kron nextafter_ linear mse_loss hypot equal atan2"
    found = [(getattr(aten, n).default, (x,)) for n in unary.split()]
    found += [(getattr(aten, n).default, (x, x)) for n in binary.split()]
    return [
        *found,
        (aten.add.Tensor, (x, x)),
        (aten.addr.default, (x, x[0], x[1])),
        (aten.addcmul_.default, (x, x, x)),
        (aten.column_stack.default, ([x, x],)),
        (aten.index_select.default, (x, 0, index)),
        (aten.take.default, (x, index)),
        (aten.multi_margin_loss.default, (x, index)),
        (aten.mse_loss_backward.default, (x[0, 0], x, x, 1)),
        (aten.bernoulli.default, (x / 2,)),
        (aten.rrelu.default, (x,)),
        (aten.histogram.bin_ct, (x,)),
        (aten._chunk_cat.default, ([x, x], 0, 2)),
        (aten._foreach_add.Scalar, ([x], 1)),
        (aten.scaled_dot_product_attention.default, (x, x, x)),
        (mine.bare.default, (x,)),
        (mine.whole.default, (x,)),
        (mine.scale_.default, (x,)),
    ]


def with_tensors(arguments, change):
    return _pytree.tree_map_only(torch.Tensor, change, arguments)


def what_vmap_does(op, arguments, capfd):
    leaves, spec = _pytree.tree_flatten(arguments)
    dims = tuple(0 if isinstance(leaf, torch.Tensor) else None for leaf in leaves)

    def call(*leaves):
        op(*_pytree.tree_unflatten(leaves, spec))
        return leaves[0]

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            batch = with_tensors(leaves, lambda tensor: torch.stack([tensor, tensor]))
            torch.vmap(call, dims, randomness="different")(*batch)
        except RuntimeError:
            return "raises"
    said = capfd.readouterr().err + "".join(str(warning.message) for warning in caught)
    return "loops" if f"batching rule for {op.name()}. " in said else "batches"


def test_vmap_verdicts_are_what_vmap_does(live, capfd):
    meaning = {"rule": "batches", "decomposition": "batches", "fallback": "loops", "none": "raises"}
    torch._C._functorch._set_vmap_fallback_warning_enabled(True)
    verdicts = {op: live[op].vmap for op, _ in samples()}
    assert {op: meaning[verdict] for op, verdict in verdicts.items()} == {
        op: what_vmap_does(op, arguments, capfd) for op, arguments in samples()
    }
    assert set(verdicts.values()) == set(meaning)


def test_meta_verdicts_are_what_meta_tensors_do(live):
    def runs(op, arguments):
        try:
            op(*with_tensors(arguments, lambda tensor: tensor.to("meta")))
        except RuntimeError:
            return False
        return True

    verdicts = {op: live[op].meta for op, _ in samples()}
    assert {op: verdict in ("own", "composite") for op, verdict in verdicts.items()} == {
        op: runs(op, arguments) for op, arguments in samples()
    }
    assert set(verdicts.values()) == {"own", "composite", "data_dependent", "none"}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_autograd_verdicts_are_what_backward_does(live):
    def outcome(op, arguments):
        def track(tensor):
            return tensor.clone().requires_grad_(tensor.is_floating_point()).clone()

        try:
            result = _pytree.tree_leaves(op(*with_tensors(arguments, track)))[0]
            if not getattr(result, "requires_grad", False):
                return "nondifferentiable"
            result.sum().abs().backward()
        except RuntimeError:
            return "none"
        return "formula"

    # With no autograd kernel at all torch only warns, and a composite depends on what it calls.
    cases = [(op, args) for op, args in samples() if "Autograd" in live[op].registered]
    verdicts = {op: live[op].autograd for op, _ in cases if not live[op].composite}
    assert verdicts == {op: outcome(op, args) for op, args in cases if op in verdicts}
    assert set(verdicts.values()) == {"formula", "nondifferentiable", "none"}


def test_autocast_is_listed_where_it_casts(live):
    x = torch.rand(2, 2)
    with torch.autocast("cpu"):
        for op in (aten.mm.default, aten.linear.default, aten.add.Tensor, aten.hypot.default):
            assert ("cpu" in live[op].autocast) == (op(x, x).dtype == torch.bfloat16)


def test_categories_come_from_schemas_and_whole_words(live):
    expected = {
        "__and__.Tensor": ("pointwise", "functional"),
        "__iand__.Tensor": ("pointwise", "inplace"),
        "_convert_weight_to_int4pack": ("quantization", "functional"),
        "_convert_indices_from_coo_to_csr": ("sparse", "functional"),
        "conv2d": ("convolution", "functional"),
        "convolution_backward": ("convolution", "functional"),
        "max_pool2d_with_indices.out": ("pooling", "out"),
        "mul.Tensor": ("pointwise", "functional"),
        "max.dim": ("reduction", "functional"),
        "native_layer_norm": ("normalization", "functional"),
        "_native_batch_norm_legit": ("normalization", "mutable"),
        "linalg_vector_norm": ("reduction", "functional"),
        "transpose.int": ("view", "view"),
        "gelu_backward": ("pointwise", "functional"),
        "zeros.out": ("factory", "out"),
        "normal_": ("random", "inplace"),
        "sym_size.int": ("query", "functional"),
    }
    assert {name: (live[name].category, live[name].kind) for name in expected} == expected
    assert len(live.select("aten::*", category="other")) < len(live.select("aten::*")) / 20


def test_reading_makes_no_call_and_prints_nothing(live, capfd):
    with torchtap.record() as trace:
        catalog.load()
    assert (len(trace), capfd.readouterr().out) == (0, "")
