"""Wraps the kernels of a module that Inductor has generated, and gives each line its site.

The module's text is only read. Its globals get the wrappers, and a table in which the recorder
looks up the line that a call comes from (src/adapter/python/frames/fusion.cpp).
"""

import ast
import collections
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from torchtap._kernels.fusion import Site
from torchtap._kernels.hooks import Parameter, Signature, Use, Wrap

_TABLE = "torchtap_fusions"
_CPP_PARAMETERS = re.compile(r'extern "C"[^(]*\(([^)]*)\)')
_TRITON_PARAMETERS = re.compile(r"^def (?:triton_|Placeholder)[\w.]*\(([^)]*)\)", re.MULTILINE)


class _Launcher:
    """Stands for a Triton kernel, which other modules may share."""

    def __init__(self, kernel: Any, run: Any) -> None:
        self._kernel = kernel
        self.run = run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernel, name)


def _use_by_name(name: str, is_const: bool) -> Use:
    if is_const or name.startswith(("in_ptr", "arg_")):
        return Use.READ
    if name.startswith(("ws_ptr", "sem_ptr")):
        return Use.IGNORED
    return Use.OVERWRITTEN if name.startswith("out_ptr") else Use.MUTATED


def _declared_parameters(definition: ast.Call) -> list[Parameter] | None:
    """The tensors of a kernel, from its source. None if that does not tell, as a user's does not."""
    texts = [arg.value for arg in definition.args if isinstance(arg, ast.Constant)]
    source = str(texts[-1]) if texts else ""
    cpp = _CPP_PARAMETERS.findall(source)
    lists = cpp or _TRITON_PARAMETERS.findall(source)
    if not lists or "user_autotune" in source:
        return None
    return [
        Parameter(name, position, _use_by_name(name, text.split()[0] == "const"))
        for position, text in enumerate(lists[-1].split(","))
        if ("*" in text if cpp else "_ptr" in text or "arg_" in text)
        for name in [text.split()[-1].lstrip("*")]
    ]


def _parameters(call: ast.Call, declared: list[Parameter] | None, site: Site) -> list[Parameter]:
    found = {parameter.position: parameter for parameter in declared or ()}
    if declared is None and not site:
        found = {at: Parameter(f"arg{at}", at, Use.MUTATED) for at in range(len(call.args))}
    for at, (_, use, key) in site.get("arguments", {}).items():
        found[at] = Parameter(found[at].name if at in found else key or f"arg{at}", at, Use(use))
    used = [parameter for _, parameter in sorted(found.items()) if parameter.use != Use.IGNORED]
    # They become keyword-only, like `out=`.
    return sorted(used, key=lambda parameter: parameter.use == Use.OVERWRITTEN)


def _names_in(expression: ast.AST) -> list[str]:
    return [node.id for node in ast.walk(expression) if isinstance(node, ast.Name)]


def _calls(tree: ast.Module) -> Iterator[tuple[ast.Call, list[str]]]:
    """Each statement that is a call, with the names that it assigns, in the order of the file."""
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.Assign | ast.Expr)]
    for statement in sorted(statements, key=lambda node: node.lineno):
        if isinstance(statement.value, ast.Call):
            targets = statement.targets if isinstance(statement, ast.Assign) else []
            yield statement.value, [name for target in targets for name in _names_in(target)]


class _Sites:
    """Finds the site of a call by the names of its buffers, which are unique in a graph."""

    def __init__(self, sites: Iterable[Site]) -> None:
        self._by_key: dict[tuple[str, str], list[Site]] = collections.defaultdict(list)
        for site in sites:
            if "kernel" not in site:
                keys = [("result", site["result"]), *(("mutates", n) for n in site["mutates"][:1])]
            else:
                keys = [(site["kernel"], site["arguments"][at][0]) for at, *_ in site["writes"][:1]]
            for key in keys:
                self._by_key[key].append(site)

    def of_kernel(self, name: str, call: ast.Call) -> Site:
        passed = dict(enumerate(map(_names_in, call.args)))
        for buffer in (buffer for names in passed.values() for buffer in names):
            for site in self._by_key[name, buffer]:
                if all(found in passed.get(at, ()) for at, (found, *_) in site["arguments"].items()):
                    self._by_key[name, buffer].remove(site)
                    return site
        return {}

    def of_operator(self, call: ast.Call, assigned: list[str]) -> Site:
        outs = [name for word in call.keywords if word.arg == "out" for name in _names_in(word)]
        keys = [("result", name) for name in assigned + outs]
        keys = keys or [("mutates", name) for arg in call.args for name in _names_in(arg)]
        return next((self._by_key[key].pop(0) for key in keys if self._by_key[key]), {})


def _fusion(site: Site, parameters: list[Parameter]) -> tuple[Any, ...]:
    indices = {parameter.position: index for index, parameter in enumerate(parameters)}
    writes = [
        (indices[at], tuple(indices[read] for read in reads), tuple(ops))
        for at, reads, ops in site.get("writes", ())
    ]
    return tuple(site.get("ops", ())), tuple(writes)


def instrument(namespace: dict[str, Any], sites: Iterable[Site], wrap: Wrap) -> None:
    # A Triton kernel has a module of its own, and `cpp_wrapper` calls its kernels from C++.
    if _TABLE in namespace or "empty_strided_cpu" not in namespace:
        return
    finder = _Sites(sites)
    declared: dict[str, list[Parameter] | None] = {}
    signatures: dict[int, Signature] = {}
    fusions = {}
    launched = {}
    for call, assigned in _calls(ast.parse(Path(namespace["__file__"]).read_bytes())):
        callee, *attributes = ast.unparse(call.func).split(".")
        if callee == "async_compile" and assigned:
            declared[assigned[0]] = _declared_parameters(call)
        elif callee in declared and attributes in ([], ["run"]):
            site = finder.of_kernel(callee, call)
            parameters = _parameters(call, declared[callee], site)
            is_known = declared[callee] is not None
            signatures[call.lineno] = Signature(f"inductor::{callee}", tuple(parameters), is_known)
            fusions[call.lineno] = _fusion(site, parameters)
            launched[callee] = bool(attributes)
        elif callee in ("extern_kernels", "aten", "torch") and (
            site := finder.of_operator(call, assigned)
        ):
            fusions[call.lineno] = _fusion(site, [])
    namespace[_TABLE] = fusions
    for name, has_run in launched.items():
        kernel = namespace[name]
        run = wrap(kernel.run if has_run else kernel, signatures.get, False)
        namespace[name] = _Launcher(kernel, run) if has_run else run
