"""Compares a trace with what a TorchDispatchMode logged in another run of the same program.

Lines must match one for one, with the same flow of tensors, but for these differences.
"""

import re
from collections import deque
from dataclasses import dataclass

SAVED_DETACH = "under a mode autograd detaches the tensors that it saves and hands back"
OUT_OF_PLACE = "under a mode every tensor counts as a subclass, so torch avoids in-place ops"
RESHAPE = "under a mode reshape calls view, not _reshape_alias"
RANGE_MARKERS = "a mode is handed the markers of record_function, which torch hides from observers"
FROM_DATA = "torch.tensor() turns modes off around its `empty` and `detach_`"
RESOLVED_ARGUMENT = "a mode is handed a fallback's stand-in, where the trace has the argument"


@dataclass
class Line:
    text: str

    def __post_init__(self):
        left, _, right = self.text.rpartition(" = ")
        self.op = right.partition("(")[0]
        self.form = re.sub(r"\$\d+", "$", self.text)
        self.inputs, self.outputs = (re.findall(r"\$\d+", part) for part in (right, left))


class _Comparison:
    def __init__(self, mode_lines, trace_lines):
        self.mode = deque(map(Line, mode_lines))
        self.trace = deque(map(Line, trace_lines))
        self.names = {}  # The trace's name for each of the mode's tensors.
        self.stand_ins = {}
        self.previous = None
        self.differences = set()

    def _pair(self, logged, recorded, *, in_place=False):
        """Consumes both lines if their tensors correspond."""
        names = {}
        pairs = zip(logged.inputs + logged.outputs, recorded.inputs + recorded.outputs, strict=True)
        for theirs, ours in pairs:
            known = names.get(theirs) or self.names.get(theirs)
            if known is None:
                if ours in self.names.values() and not (in_place and theirs in logged.outputs):
                    return False
                names[theirs] = ours
            elif self.stand_ins.get(known) == ours:
                self.differences.add(RESOLVED_ARGUMENT)
            elif known != ours:
                return False
        self.names.update(names)
        if recorded.op == "aten.clone.default":
            self.stand_ins[recorded.outputs[0]] = recorded.inputs[0]
        self.mode.popleft()
        self.previous = self.trace.popleft()
        return True

    def _explain(self, logged, recorded):
        if logged and logged.op.startswith("profiler._record_function"):
            self.mode.popleft()
            return RANGE_MARKERS
        if logged and logged.op == "aten.detach.default":
            self.mode.popleft()
            if logged.inputs[0] in self.names:
                self.names[logged.outputs[0]] = self.names[logged.inputs[0]]
            return SAVED_DETACH
        if recorded and self._builds_from_data(logged, recorded):
            self.trace.popleft()
            return FROM_DATA
        if not (logged and recorded):
            return None
        if logged.form == recorded.form.replace("_.", ".", 1):
            return self._pair(logged, recorded, in_place=True) and OUT_OF_PLACE
        if (logged.op, recorded.op) == ("aten.view.default", "aten._reshape_alias.default"):
            same_result = logged.form.partition(" = ")[0] == recorded.form.partition(" = ")[0]
            return same_result and self._pair(logged, recorded) and RESHAPE
        return None

    def _builds_from_data(self, logged, recorded):
        if recorded.op == "aten.detach_.default":
            return self.previous.op == "aten.lift_fresh.default"
        return recorded.op in ("aten.empty.memory_format", "aten._to_copy.default") and (
            logged is not None and logged.op == "aten.lift_fresh.default"
        )

    def run(self):
        while self.mode or self.trace:
            logged, recorded = (lines[0] if lines else None for lines in (self.mode, self.trace))
            if (
                logged
                and recorded
                and logged.form == recorded.form
                and self._pair(logged, recorded)
            ):
                continue
            difference = self._explain(logged, recorded)
            assert difference, f"the mode has {logged}, the trace {recorded}"
            self.differences.add(difference)
        return self.differences


def differences(mode_lines, trace_lines):
    """The named differences that occur. Fails on any other."""
    assert mode_lines
    return _Comparison(mode_lines, trace_lines).run()
