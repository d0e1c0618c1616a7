"""Follows a graph through Inductor: its generated code, its caches, and the loading of that code.

Note [Lines and the compile cache]
Only while Inductor generates a kernel does it know the operators in it. Those facts are therefore
stored on the compiled graph, and go into torch's caches with it. But the caches' keys ignore source
lines and module paths, so an entry may be from an older version of the file, or from a run that was
not recorded. So a hash of the lines and paths is added to the key. The first recorded run of a
program then generates its code again, finds the kernels' binaries in their own cache, and leaves an
entry for the next.
"""

import functools
import hashlib
import sys
from pathlib import Path
from typing import Any

from torchtap._kernels import fused_ops, fusion
from torchtap._kernels.generated import instrument
from torchtap._kernels.hooks import Wrap, after_method, never_raising

_NO_LINES = "Inductor's kernels are recorded without their source lines"
_NO_KERNELS = "Inductor's kernels are not recorded"
_SITES = "torchtap_sites"
_COLLECTOR = "torchtap_collector"


@functools.cache
def _own_version() -> bytes:
    """The stored facts depend on the code that has gathered them."""
    return b"".join(Path(module.__file__ or "").read_bytes() for module in (fusion, fused_ops))


def _collector() -> tuple[fusion.SiteCollector, Any]:
    graph = root = sys.modules["torch._inductor.virtualized"].V.graph
    # The branches of `torch.cond` are graphs of their own, in the file of their parent.
    while getattr(root, "parent", None) is not None:
        root = root.parent
    return vars(root).setdefault(_COLLECTOR, fusion.SiteCollector()), graph


def _node_is_generated(node: Any) -> None:
    _collector()[0].add_node(node)


def _kernel_is_called(wrapper: Any, kernel_name: str, call_args: Any, **options: Any) -> None:
    collector, graph = _collector()
    collector.add_kernel(graph, wrapper, kernel_name, call_args, options.get("raw_keys"))


def _add_lines_to_key(details: Any, gm: Any, *_: object, **__: object) -> None:
    digest = hashlib.sha256(_own_version())
    for module in gm.modules() if gm is not None else ():
        for node in getattr(getattr(module, "graph", None), "nodes", ()):
            paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
            digest.update(repr((node.meta.get("stack_trace"), paths)).encode())
    details.torchtap_lines = digest.hexdigest()


def _instrument(wrap: Wrap, compiled: Any, *_: object) -> None:
    namespace = getattr(compiled.current_callable, "__globals__", None)
    if namespace is not None:
        instrument(namespace, getattr(compiled, _SITES, ()), wrap)


def _compiled(wrap: Wrap, compiled: Any, _: Any, graph: Any, *__: object, **___: object) -> None:
    if collector := vars(graph).pop(_COLLECTOR, None):
        setattr(compiled, _SITES, collector.sites)
    _instrument(wrap, compiled)


def watch_inductor(wrap: Wrap) -> None:
    for module, method, loss, observe in (
        ("scheduler", "BaseSchedulerNode.mark_run", _NO_LINES, _node_is_generated),
        (
            "codegen.wrapper",
            "PythonWrapperCodegen.generate_kernel_call",
            _NO_LINES,
            _kernel_is_called,
        ),
        ("codecache", "FxGraphHashDetails.__init__", _NO_LINES, _add_lines_to_key),
        (
            "output_code",
            "CompiledFxGraph.__init__",
            _NO_KERNELS,
            functools.partial(_compiled, wrap),
        ),
        (
            "output_code",
            "CompiledFxGraph.after_deserialization",
            _NO_KERNELS,
            functools.partial(_instrument, wrap),
        ),
    ):
        after_method(f"torch._inductor.{module}", method, loss, observe)
    # What was compiled before recording began has no lines.
    if caches := sys.modules.get("torch._inductor.codecache"):
        with never_raising(_NO_KERNELS):
            for loaded in list(caches.PyCodeCache.modules):
                instrument(vars(loaded), (), wrap)
