"""The data of the Memory view: the answer of `memory` in its own words, and its timelines."""

from collections.abc import Sequence
from typing import cast

from torchtap._output.page.findings import Fields
from torchtap._questions import memory_text
from torchtap._questions.memory import examine_memory
from torchtap._questions.memory_answer import DeviceJson, MemoryAnswer
from torchtap._reading.listing import OnProgress, check_trace

# A timeline has up to twice as many moments, which is about one for every two pixels.
_SAMPLES = 200


def _sheet(heading: Sequence[str], rows: Sequence[memory_text.Row], numbers: int) -> Fields:
    return {"heading": heading, "rows": rows, "numbers": list(range(numbers))}


def _device(device: DeviceJson, answer: MemoryAnswer) -> Fields:
    name, alive, failure = memory_text.pool_name(device, answer), device["alive"], device["failure"]
    savings = memory_text.saving_rows(device["checkpointing"], device["peak_bytes"])
    return {
        "name": name,
        "peak": memory_text.peak_sentence(device, name),
        "failure": failure and memory_text.failure_sentence(failure, name),
        "notes": list(memory_text.source_notes(alive, device)),
        "idle": _sheet(("Size", "Tensor", "Why"), memory_text.block_rows(alive["idle"]), 1),
        "savings": _sheet(("Saving", "Of the peak", "Modules"), savings, 2),
        "savings_note": memory_text.checkpointing_note(device),
    }


def memory_view(path: str, progress: OnProgress) -> Fields | None:
    """None if the trace holds no memory."""
    if not check_trace(path)["memory"]:
        return None
    answer = examine_memory(path, progress, lambda _: None, samples=_SAMPLES).json
    timelines = cast(Fields, answer)["timelines"]
    drawn = zip(answer["devices"], timelines["devices"], strict=False)
    rows = memory_text.growth_rows([*answer["growth"], *answer["harmless_growth"]], answer)
    return {
        "devices": [{**_device(device, answer), **tracks} for device, tracks in drawn],
        "more": len(answer["devices"]) - len(timelines["devices"]),
        "kinds": [memory_text.KIND_NAMES[kind] for kind in timelines["kinds"]],
        "texts": timelines["texts"],
        "grows": bool(answer["growth"]),
        "verdict": f"{memory_text.growth_verdict(answer)}.",
        "growth": _sheet(("Rate", "Line", "What happens"), rows, 1),
        "fixes": memory_text.fixes(answer),
        "scope": memory_text.scope_note(answer),
    }
