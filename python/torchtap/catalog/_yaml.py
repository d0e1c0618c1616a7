"""Reading YAML. PyYAML is slow to import, so only what meets YAML imports this."""

from typing import Any

import yaml  # type: ignore[import-untyped, unused-ignore]

from torchtap._trace import StrPath
from torchtap.catalog._errors import CatalogError
from torchtap.catalog._files import shown, typed


def load_strings(data: bytes) -> Any:
    """One of torch's own files, with every scalar as text."""
    return yaml.load(data, getattr(yaml, "CBaseLoader", yaml.BaseLoader))


def parse(text: str, path: StrPath) -> yaml.Node | None:
    """Nodes keep their lines, and every scalar stays the text that was typed."""
    try:
        # YAML forbids the tabs that people indent with.
        node: yaml.Node | None = yaml.compose(text.replace("\t", "  "), Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise CatalogError(
            f"{shown(path)} line {line}: this is not valid YAML ({error.problem}); correct it"
        ) from None
    except (yaml.YAMLError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise CatalogError(f"{shown(path)} is not valid YAML ({cause}); correct it") from None
    return node


def members(node: yaml.Node | None) -> list[tuple[str, yaml.Node]]:
    """Empty unless `node` is a mapping."""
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
                f"{shown(path)} line {item.start_mark.line + 1}: a name is expected here; "
                "write one `- name` a line"
            )
    return [(item.start_mark.line + 1, typed(item.value)) for item in items if item.value]
