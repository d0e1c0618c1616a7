"""Reads YAML. PyYAML is slow to import, so this module is imported only when it is needed."""

from collections.abc import Callable
from typing import Any

import yaml  # type: ignore[import-untyped, unused-ignore]

from torchtap._reading.listing import StrPath
from torchtap.catalog._errors import CatalogError
from torchtap.catalog._files import display_path, valid_utf8


def load_strings(data: bytes) -> Any:
    """Loads one of torch's own files, keeping every scalar as a string."""
    return yaml.load(data, getattr(yaml, "CBaseLoader", yaml.BaseLoader))


def parse(text: str, path: StrPath) -> yaml.Node | None:
    """Parses a user's file into nodes, which keep their line numbers and their text as written."""
    try:
        # YAML forbids indenting with tabs, but users do it.
        node: yaml.Node | None = yaml.compose(text.replace("\t", "  "), Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise CatalogError(
            f"{display_path(path)} line {line}: this is not valid YAML ({error.problem}); fix it"
        ) from None
    except (yaml.YAMLError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise CatalogError(f"{display_path(path)} is not valid YAML ({cause}); fix it") from None
    return node


def members(node: yaml.Node | None) -> list[tuple[str, yaml.Node]]:
    """The (key, value) pairs of a mapping. Empty for any other node."""
    if not isinstance(node, yaml.MappingNode):
        return []
    return [(key.value, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)]


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _remark(node: yaml.Node) -> str:
    """A name's value as one line: `false`, `[float32, float16]` or `{dtypes: [float32]}`."""
    if isinstance(node, yaml.ScalarNode):
        return valid_utf8(node.value)
    if isinstance(node, yaml.SequenceNode):
        words = (item.value for item in node.value if isinstance(item, yaml.ScalarNode))
        return valid_utf8(", ".join(words)) or "no"
    fields = dict(members(node))
    values = (fields.get(key) for key in ("supported", "implemented", "status", "dtypes", "dtype"))
    return ", ".join(_remark(value) for value in values if value is not None and not members(value))


def names_with_remarks(
    node: yaml.Node, path: StrPath, is_name: Callable[[str], bool]
) -> list[tuple[int, str, str]]:
    """The names in a sequence, or the keys of a mapping, each with its line and its value.

    An item of a sequence can be `name: value` too, if `is_name` accepts the name.
    """
    items: list[tuple[yaml.Node, yaml.Node | None]] = []
    if isinstance(node, yaml.MappingNode):
        items = node.value
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            keys = [key for key, _ in members(item)]
            is_pair = len(keys) == len(item.value) == 1 and is_name(valid_utf8(keys[0]))
            items.append(item.value[0] if is_pair else (item, None))
    elif not node.tag.endswith(":null"):
        items = [(node, None)]
    for name, _ in items:
        if not isinstance(name, yaml.ScalarNode):
            raise CatalogError(
                f"{display_path(path)} line {_line(name)}: a name is expected here; "
                "write one `- name` per line"
            )
    return [
        (_line(name), valid_utf8(name.value), "" if value is None else _remark(value))
        for name, value in items
        if name.value
    ]


def names(node: yaml.Node, path: StrPath) -> list[str]:
    return [name for _, name, _ in names_with_remarks(node, path, lambda _: False)]


def declared_kernels(node: yaml.Node | None, path: StrPath) -> list[tuple[int, str, str]]:
    """The line, operator and dispatch key of each kernel in a native_functions.yaml."""
    kernels = []
    for entry in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        fields = dict(members(entry))
        func, dispatch = fields.get("func"), fields.get("dispatch")
        is_malformed = dispatch is not None and dispatch.value and not members(dispatch)
        if not isinstance(func, yaml.ScalarNode) or is_malformed:
            raise CatalogError(
                f"{display_path(path)} line {_line(entry) if entry else 1}: an entry of "
                "native_functions.yaml is expected here; write `- func: SCHEMA`, and below it "
                "`dispatch:` with lines of `KEY: kernel`"
            )
        name = valid_utf8(func.value).partition("(")[0].strip().removeprefix("aten::")
        keys = (key.strip() for keys, _ in members(dispatch) for key in keys.split(","))
        kernels += [(_line(entry), name, valid_utf8(key)) for key in keys]
    return kernels
