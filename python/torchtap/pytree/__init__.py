"""Nested containers, flattened and mapped in C++. A replacement for `torch.utils._pytree`.

Importing this package does not import torch. Once torch is imported, before or after, the two
share one registry of node types.
"""

from torchtap import _import_hook

from . import _registry
from ._helpers import (
    arg_tree_leaves,
    is_namedtuple,
    is_namedtuple_instance,
    is_structseq,
    is_structseq_instance,
    map_only,
    pytree_to_str,
    str_to_pytree,
    treespec_pprint,
)
from ._json import DEFAULT_TREESPEC_SERIALIZATION_PROTOCOL, EnumEncoder, enum_object_hook
from ._keys import ConstantNode, GetAttrKey, MappingKey, SequenceKey, key_get, keystr
from ._native import _broadcast_to_and_flatten as _broadcast_to_and_flatten
from ._native import (
    broadcast_prefix,
    is_namedtuple_class,
    is_structseq_class,
    tree_all,
    tree_all_only,
    tree_any,
    tree_any_only,
    tree_flatten,
    tree_flatten_with_path,
    tree_is_leaf,
    tree_iter,
    tree_leaves,
    tree_leaves_with_path,
    tree_map,
    tree_map_,
    tree_map_only,
    tree_map_only_,
    tree_map_with_path,
    tree_structure,
    tree_unflatten,
    treespec_dumps,
    treespec_loads,
)
from ._registry import _deregister_pytree_node as _deregister_pytree_node
from ._registry import _private_register_pytree_node as _private_register_pytree_node
from ._registry import _register_namedtuple as _register_namedtuple
from ._registry import _register_pytree_node as _register_pytree_node
from ._registry import (
    is_constant_class,
    register_constant,
    register_dataclass,
    register_pytree_node,
)
from ._spec import LeafSpec, TreeSpec, treespec_dict, treespec_leaf, treespec_tuple
from ._standalone import (
    BUILTIN_TYPES,
    CONSTANT_NODES,
    NO_SERIALIZED_TYPE_NAME_FOUND,
    SERIALIZED_TYPE_TO_PYTHON_TYPE,
    STANDARD_DICT_TYPES,
    SUPPORTED_NODES,
    SUPPORTED_SERIALIZED_TYPES,
    NodeDef,
)
from ._types import (
    Context,
    DumpableContext,
    FlattenFn,
    FlattenWithKeysFn,
    FromDumpableContextFn,
    KeyEntry,
    KeyPath,
    PyTree,
    ToDumpableContextFn,
    UnflattenFn,
)

PyTreeSpec = TreeSpec
FlattenFunc = FlattenFn
FlattenWithKeysFunc = FlattenWithKeysFn
UnflattenFunc = UnflattenFn

__all__ = [
    "BUILTIN_TYPES",
    "CONSTANT_NODES",
    "DEFAULT_TREESPEC_SERIALIZATION_PROTOCOL",
    "NO_SERIALIZED_TYPE_NAME_FOUND",
    "SERIALIZED_TYPE_TO_PYTHON_TYPE",
    "STANDARD_DICT_TYPES",
    "SUPPORTED_NODES",
    "SUPPORTED_SERIALIZED_TYPES",
    "ConstantNode",
    "Context",
    "DumpableContext",
    "EnumEncoder",
    "FlattenFn",
    "FlattenFunc",
    "FlattenWithKeysFn",
    "FlattenWithKeysFunc",
    "FromDumpableContextFn",
    "GetAttrKey",
    "KeyEntry",
    "KeyPath",
    "LeafSpec",
    "MappingKey",
    "NodeDef",
    "PyTree",
    "PyTreeSpec",
    "SequenceKey",
    "ToDumpableContextFn",
    "TreeSpec",
    "UnflattenFn",
    "UnflattenFunc",
    "arg_tree_leaves",
    "broadcast_prefix",
    "enum_object_hook",
    "is_constant_class",
    "is_namedtuple",
    "is_namedtuple_class",
    "is_namedtuple_instance",
    "is_structseq",
    "is_structseq_class",
    "is_structseq_instance",
    "key_get",
    "keystr",
    "map_only",
    "pytree_to_str",
    "register_constant",
    "register_dataclass",
    "register_pytree_node",
    "str_to_pytree",
    "tree_all",
    "tree_all_only",
    "tree_any",
    "tree_any_only",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_is_leaf",
    "tree_iter",
    "tree_leaves",
    "tree_leaves_with_path",
    "tree_map",
    "tree_map_",
    "tree_map_only",
    "tree_map_only_",
    "tree_map_with_path",
    "tree_structure",
    "tree_unflatten",
    "treespec_dict",
    "treespec_dumps",
    "treespec_leaf",
    "treespec_loads",
    "treespec_pprint",
    "treespec_tuple",
]


def _use_torch_registry() -> None:
    from . import _torch

    globals().update(_registry.switch_to_torch(_torch.pytree, _torch.builtin_nodes()))


def _register_with_dynamo() -> None:
    from . import _dynamo  # noqa: F401 (registers the substitutes)


_import_hook.when_imported("torch.utils._pytree", _use_torch_registry)
_import_hook.when_imported("torch._dynamo", _register_with_dynamo)
