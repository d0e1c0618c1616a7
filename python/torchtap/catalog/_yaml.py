"""Reads YAML. PyYAML is slow to import, so this module is imported only when it is needed."""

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


def names(node: yaml.Node, path: StrPath) -> list[tuple[int, str]]:
    """The names in a sequence, or the keys of a mapping, each with its line."""
    if isinstance(node, yaml.MappingNode):
        items = [key for key, _ in node.value]
    elif isinstance(node, yaml.SequenceNode):
        items = node.value
    else:
        items = [] if node.tag.endswith(":null") else [node]
    for item in items:
        if not isinstance(item, yaml.ScalarNode):
            raise CatalogError(
                f"{display_path(path)} line {item.start_mark.line + 1}: a name is expected here; "
                "write one `- name` per line"
            )
    return [(item.start_mark.line + 1, valid_utf8(item.value)) for item in items if item.value]
