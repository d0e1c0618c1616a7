"""What goes into each kernel, from the nodes of Inductor's scheduler as their code is generated.

A *site* is one call in the generated code. Two sites can share a kernel, as two layers do, so the
facts belong to the site. One C++ kernel can run many loops, and read what its earlier loops wrote.
So a site also says which operators and arguments each written argument is computed from.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torchtap._kernels.fused_ops import FusedOp, fused_ops
from torchtap._kernels.hooks import Use

Site = dict[str, Any]
"""Only of built-in types, because it goes into caches that are read without torchtap.

Every site has `ops`. That of an operator, such as `mm`, has `result` and `mutates`, the names of
buffers. That of a kernel has `kernel`; `arguments`, with the buffer, use and name at each position;
and `writes`, with a position, the positions that it reads and the indices of its operators for each
written argument, in the order in which they are finished.
"""


def identifiers(code: str) -> list[str]:
    return re.findall(r"[^\W\d]\w*", code)


@dataclass
class _Flow:
    """What goes into the present contents of a buffer."""

    ops: dict[FusedOp, None] = field(default_factory=dict)
    reads: set[str] = field(default_factory=set)


def _is_operator(node: Any) -> bool:
    return bool(node.is_extern())


def _only_aliases(node: Any) -> bool:
    """As `cat` does, whose parts are written straight into its result."""
    return type(node).__name__ == "NopKernelSchedulerNode"


def _mutated_by(node: Any) -> list[str]:
    return [name for output in node.get_outputs() for name in output.get_mutations()]


def _origins(node: Any) -> list[FusedOp]:
    own = getattr(node.node, "fx_node", None) if _is_operator(node) else None
    return fused_ops([own] if own is not None else node.node.origins)


class _KernelFlow:
    """Follows the buffers through the nodes of one kernel."""

    def __init__(self, graph: Any, wrapper: Any, nodes: Sequence[Any], passed: set[str]) -> None:
        self._graph = graph
        self._passed = passed
        # An in-place result takes over the memory of an input, and the argument has the last name.
        own = {name for node in nodes for name in node.get_buffer_names()}
        self._successors: dict[str, str] = {
            old: new for new, old in wrapper.reuses.items() if new in own
        }
        self._flows: dict[str, _Flow] = {}
        self.uses: dict[str, Use] = {}
        self.finished: dict[str, _Flow] = {}
        last_writers = {name: node for node in nodes for name in self._written_by(node)}
        for node in nodes:
            flow = self._flow_into(node)
            for name in self._written_by(node):
                self._flows[name] = flow
                if last_writers[name] is node and name in passed:
                    self._finish(name, node, flow)

    def _memory_of(self, name: str) -> str:
        name = str(self._graph.scheduler.mutation_real_name.get(name, name))
        while name not in self._passed and name in self._successors:
            name = self._successors[name]
        return name

    def _written_by(self, node: Any) -> list[str]:
        names = (*node.get_buffer_names(), *_mutated_by(node))
        return list(dict.fromkeys(map(self._memory_of, names)))

    def _is_empty(self, name: str) -> bool:
        buffer = self._graph.name_to_buffer.get(name)
        return type(buffer).__name__ == "ComputedBuffer" and buffer.is_no_op()

    def _flow_into(self, node: Any) -> _Flow:
        flow = _Flow()
        # A weak dependency only orders two nodes.
        reads = [read.name for read in node.read_writes.reads if type(read).__name__ != "WeakDep"]
        for read in (*reads, *_mutated_by(node)):
            name = self._memory_of(read)
            if name in self._flows and name not in self.finished:
                flow.ops |= self._flows[name].ops
                flow.reads |= self._flows[name].reads
            elif name not in self._passed:
                continue
            elif name not in self._flows and self._is_empty(read):
                self.uses.setdefault(name, Use.IGNORED)
            else:
                self.uses.setdefault(name, Use.READ)
                flow.reads.add(name)
        flow.ops |= dict.fromkeys(_origins(node))
        return flow

    def _finish(self, name: str, node: Any, flow: _Flow) -> None:
        if _only_aliases(node):
            del self._flows[name]
            if not self._is_empty(name):
                self.uses[name] = Use.READ_AFTER
            return
        self.uses[name] = Use.MUTATED if self.uses.get(name) == Use.READ else Use.OVERWRITTEN
        self.finished[name] = flow


class SiteCollector:
    def __init__(self) -> None:
        self.sites: list[Site] = []
        self._nodes: list[Any] = []
        self._is_called = False

    def add_node(self, node: Any) -> None:
        if self._is_called or _is_operator(node) or any(map(_is_operator, self._nodes[-1:])):
            self._nodes, self._is_called = [], False
        if not any(node is known for known in self._nodes):
            self._nodes.append(node)
        if _is_operator(node):
            real_names = node.scheduler.mutation_real_name
            self.sites.append(
                {
                    "result": node.node.get_name(),
                    "mutates": [real_names.get(name, name) for name in _mutated_by(node)],
                    "ops": _origins(node),
                }
            )

    def add_kernel(
        self, graph: Any, wrapper: Any, name: str, arguments: Sequence[Any], keys: Any
    ) -> None:
        self._is_called = True
        # An argument of a user's kernel can be a view: `reinterpret_tensor(buf0, (4,), (1,), 0)`.
        mentions = [identifiers(text) if isinstance(text, str) else [] for text in arguments]
        flow = _KernelFlow(graph, wrapper, self._nodes, {n for names in mentions for n in names})
        keys = [key or None for key in keys or ()] + [None] * len(arguments)
        found = {}
        positions: dict[tuple[str, str], int] = {}
        for position, names in enumerate(mentions):
            if buffer := next((name for name in names if name in flow.uses), None):
                # A buffer that is read and then written is passed twice.
                is_first = positions.setdefault((buffer, arguments[position]), position) == position
                use = flow.uses[buffer] if is_first else Use.IGNORED
                found[position] = (buffer, int(use), keys[position])
        ops = list({op: None for written in flow.finished.values() for op in written.ops})
        indices = {op: index for index, op in enumerate(ops)}
        self.sites.append(
            {
                "kernel": name,
                "ops": ops,
                "arguments": found,
                "writes": [
                    (
                        position,
                        [at for (read, _), at in positions.items() if read in written.reads],
                        [indices[op] for op in written.ops],
                    )
                    for buffer, written in flow.finished.items()
                    for (same, _), position in positions.items()
                    if same == buffer
                ],
            }
        )
