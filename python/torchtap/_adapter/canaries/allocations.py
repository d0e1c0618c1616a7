"""The canary for the virtual functions that `--memory` hooks: see memory_watch.h."""

import json

from torchtap._adapter.canaries.recorded import ask_reader, loaded_torch, new_trace
from torchtap._adapter.canaries.suite import Answer, Subject, Suite
from torchtap._adapter.options import Options
from torchtap._adapter.recorder import load_recorder

suite = Suite()
_PRINT_PEAK = """
import sys
from torchtap import _core
print(_core.memory(sys.argv[1].encode(errors="surrogateescape"), "kind", b"", None, None, 0, None))
"""

suite.shown(
    "python.storage_address",
    "the attribute that has a storage's address",
    lambda _: vars(loaded_torch()._C.StorageBase),
)


@suite.answer("the bytes that were allocated, borrowed, and pinned by a view")
def _(subject: Subject) -> Answer:
    torch, recorder, trace = loaded_torch(), load_recorder(), new_trace(subject, "memory")
    recording = recorder.start_trace(trace, Options(memory=True), follow_forks=False)
    try:
        kept = [torch.UntypedStorage(100), torch.empty(1000)[:1], torch.empty(2000)]
        kept[2][:1]
        torch.empty(500)
        for size in (10, 20):
            borrowed = torch.frombuffer(bytearray(size), dtype=torch.uint8).t()
        kept += [borrowed, torch.empty(10_000)]
    finally:
        recorder.stop(recording)
    alive = json.loads(ask_reader(subject, _PRINT_PEAK, trace))["devices"][0]["alive"]
    found = alive["allocated_bytes"], alive["external_bytes"], alive["view_bytes"]
    return found, (52_100, 20, 4000)
