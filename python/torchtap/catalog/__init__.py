"""Which operators exist, which backends have kernels for them, and which a program needs.

Reading a snapshot never imports torch.
"""

from torchtap.catalog._catalog import Catalog, api, coverage, load
from torchtap.catalog._errors import CatalogError, CatalogWarning
from torchtap.catalog._types import Change, Coverage, Diff, Gap, Kernel, Operator

__all__ = [
    "Catalog",
    "CatalogError",
    "CatalogWarning",
    "Change",
    "Coverage",
    "Diff",
    "Gap",
    "Kernel",
    "Operator",
    "api",
    "coverage",
    "load",
]
