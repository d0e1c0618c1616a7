from collections.abc import Iterator

from torchtap._questions import words
from torchtap._questions.answers import Why

_VERBS = {"produced": "made by", "view": "is a view:", "written": "last written by"}


def _label(node: Why) -> str:
    name = f"${node.tensor}"
    if node.call is None:
        return f"{name} ..."
    if node.kind == "outside":
        return f"{name} comes from outside the trace; call {node.call.index} uses it first"
    if node.kind == "repeated":
        return f"{name}: see call {node.call.index}"
    return f"{name} {_VERBS[node.kind]} call {words.one_line(node.call).lstrip()}"


def _lines(node: Why, lead: str, rest: str) -> Iterator[str]:
    yield lead + _label(node)
    for place, child in enumerate(node.inputs, 1):
        last = place == len(node.inputs)
        yield from _lines(
            child, rest + ("`- " if last else "|- "), rest + ("   " if last else "|  ")
        )


def describe_why(root: Why) -> str:
    return "".join(f"{line}\n" for line in _lines(root, "", ""))
