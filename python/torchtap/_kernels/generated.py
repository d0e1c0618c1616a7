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

from torchtap._kernels.fusion import Site, identifiers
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


def _triton_parameters(names: Iterable[str], source: str) -> list[Parameter] | None:
    # A user's kernel has names of its own, and is called without its constants.
    if "user_autotune" in source:
        return None
    return [
        Parameter(name, position, _use_by_name(name, False))
        for position, name in enumerate(names)
        if "_ptr" in name or name.startswith("arg_")
    ]


def _parameters_in_source(source: str) -> list[Parameter] | None:
    if found := _TRITON_PARAMETERS.findall(source):
        return _triton_parameters(map(str.strip, found[-1].split(",")), source)
    if found := _CPP_PARAMETERS.findall(source):
        return [
            Parameter(name, position, _use_by_name(name, text.split()[0] == "const"))
            for position, text in enumerate(found[-1].split(","))
            if "*" in text
            for name in identifiers(text)[-1:]
        ]
    return None


def _declared_parameters(tree: ast.Module) -> dict[str, list[Parameter] | None]:
    """The tensors of each kernel, as its source has them. None if that does not tell."""
    declared = {}
    for statement in tree.body:
        match statement:
            case ast.Assign(
                targets=[ast.Name(name)],
                value=ast.Call(ast.Attribute(ast.Name("async_compile")), arguments),
            ):
                texts = [str(arg.value) for arg in arguments if isinstance(arg, ast.Constant)]
                declared[name] = _parameters_in_source("".join(texts[-1:]))
            # The newest versions of torch define Triton's kernels in the module itself.
            case ast.FunctionDef(name, arguments, decorator_list=[decorator, *_]):
                names = (argument.arg for argument in arguments.args)
                declared[name] = _triton_parameters(names, ast.unparse(decorator))
    return declared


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
    # Functions with a decorator are the kernels themselves, and their helpers.
    tops = [top for top in tree.body if not getattr(top, "decorator_list", None)]
    nodes = (node for top in tops for node in ast.walk(top))
    statements = [node for node in nodes if isinstance(node, ast.Assign | ast.Expr)]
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
                if all(
                    found in passed.get(at, ()) for at, (found, *_) in site["arguments"].items()
                ):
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
    # A Triton kernel can have a module of its own, with nothing to call.
    if _TABLE in namespace or "call" not in namespace:
        return
    tree = ast.parse(Path(namespace["__file__"]).read_bytes())
    finder, declared = _Sites(sites), _declared_parameters(tree)
    signatures: dict[int, Signature] = {}
    fusions = {}
    launched = {}
    for call, assigned in _calls(tree):
        callee, *attributes = ast.unparse(call.func).split(".")
        if callee in namespace and (
            attributes == ["run"] or (callee in declared and not attributes)
        ):
            site = finder.of_kernel(callee, call)
            parameters = _parameters(call, declared.get(callee), site)
            is_known = declared.get(callee) is not None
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
