"""The answers of the catalog. Their fields are those of the commands' JSON."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from torchtap.catalog._files import valid_utf8

Kernel = Literal["own", "composite", "fallback", "none", "unknown"]

_T = TypeVar("_T")


def from_json(kind: type[_T], fields: dict[str, Any]) -> _T:
    return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})


@dataclass(frozen=True)
class Operator:
    """One overload."""

    name: str
    """`aten::add.Tensor`, or `aten::mm` for a default overload."""
    op: str
    overload: str
    namespace: str
    schema: str
    tags: tuple[str, ...]
    category: str
    kind: Literal["functional", "inplace", "out", "mutable", "view"]
    mutates: tuple[str, ...]
    """The arguments that it writes to."""
    aliases: tuple[str, ...]
    """The arguments that its results may be views of."""
    functional: str | None
    inplace: str | None
    out: str | None
    delegate: str | None
    """The out variant that implements it, if it is structured."""
    composite: bool
    """Whether it has a CompositeImplicitAutograd kernel."""
    registered: tuple[str, ...]
    """The dispatch keys that it has a kernel for in this build, alias keys included."""
    declared: tuple[str, ...]
    """The dispatch keys that native_functions.yaml declares a kernel for."""
    autograd: Literal["formula", "composite", "nondifferentiable", "none", "unknown"]
    autocast: tuple[str, ...]
    meta: Literal["own", "composite", "data_dependent", "none"]
    decomposition: Literal["core", "python", "none"]
    vmap: Literal["rule", "decomposition", "fallback", "none", "unneeded"]
    kernels: dict[str, Kernel]
    """For the main devices, and the backends that it has its own kernel for."""
    label: str | None = None


def name_of(op: object) -> str:
    """Accepts an `Operator`, an overload such as `torch.ops.aten.add.Tensor`, or a string."""
    return op.name if isinstance(op, Operator) else valid_utf8(str(op))


@dataclass(frozen=True)
class Change:
    name: str
    field: str
    """`schema`, another field of `Operator`, or a dispatch key."""
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Diff:
    old: str
    """The old catalog's version of torch."""
    new: str
    added: tuple[Change, ...]
    removed: tuple[Change, ...]
    schemas: tuple[Change, ...]
    kernels: tuple[Change, ...]
    properties: tuple[Change, ...]
    keys_added: tuple[str, ...]
    keys_removed: tuple[str, ...]
    not_compared: dict[str, int]
    """For each dispatch key, the number of kernels that are unknown on one side."""


@dataclass(frozen=True)
class Gap:
    """An overload that a program needs, and that a backend is not known to have a kernel for.

    Each dictionary counts calls, in descending order.
    """

    op: str
    overload: str
    calls: int
    status: Literal["missing", "fallback", "unknown"]
    reason: str
    decomposition: Literal["covers", "insufficient", "untried", "none"]
    decomposition_lacks: tuple[str, ...]
    dtypes: dict[str, int]
    shapes: dict[str, int]
    apis: dict[str, int]
    modules: dict[str, int]
    lines: dict[str, int]
    user_lines: dict[str, int] = field(default_factory=dict)
    names: dict[str, int] = field(default_factory=dict)
    """Of the parameters and other named tensors among the arguments."""
    called_by: dict[str, int] = field(default_factory=dict)
    """The program's operators that come to this one on the backend."""
    setup_calls: int = 0
    """The calls before the program first called a model."""


@dataclass(frozen=True)
class Coverage:
    missing: tuple[Gap, ...]
    """The overloads that the backend lacks, or runs only by a slow fallback."""
    unknown: tuple[Gap, ...]
    supported: tuple[dict[str, Any], ...]
    cpu_only: tuple[dict[str, Any], ...]
    backend: str
    torch: str
    calls: int
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    signatures: tuple[dict[str, Any], ...] = ()
    plan: tuple[dict[str, Any], ...] = ()
    """The fewest kernels that would close all gaps, in the order that unblocks the most calls."""
