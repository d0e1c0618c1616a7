"""The answers of `nan` and `diff`, cut down to what the page shows. findings.js reads these."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from torchtap import _core
from torchtap._questions import diff, nan, words
from torchtap._questions.answers import DiffReport, NanReport
from torchtap._reading.calls import Call, Summary, TensorInfo, make_call

Fields = dict[str, Any]

_MOST_TENSORS = 8
_MOST_SOURCES = 100
_MOST_MODULES = 500

_Tensor = tuple[TensorInfo, Summary | None]


def _tensor_text(tensor: _Tensor, digits: int = 4) -> str:
    info, summary = tensor
    values = words.values_of(summary, digits) if summary else ""
    return f"${info.id}: {words.type_of(info)}  {values}".rstrip()


def _inputs(call: Call) -> list[_Tensor]:
    return [(tensor, tensor.summary) for tensor in call.inputs]


def _results(call: Call) -> list[_Tensor]:
    return list(words.results_of(call)) or [(tensor, None) for tensor in call.outputs]


def _card(fields: Fields | None, run: int = 0) -> Fields | None:
    if fields is None:
        return None
    call = make_call(fields)
    results = _results(call)
    spoilt = [tensor for tensor in results if not nan.is_finite(tensor[1])]
    return {
        "index": call.index,
        "run": run,
        # One that is not, such as the call inside `tolist()`, has no row of its own.
        "listed": "op" in call.levels,
        "text": words.clip(call.text, 200),
        "place": words.clip(" · ".join(filter(None, (words.module_of(call), words.line_of(call))))),
        "phase": call.phase,
        "when": words.when(call),
        "result": _tensor_text((spoilt or results)[0]) if results else "",
        "finite": not spoilt,
    }


def named_calls(finding: Any) -> Iterator[Fields]:
    """The calls anywhere in a finding."""
    if isinstance(finding, dict) and "listed" in finding:
        yield finding
    elif isinstance(finding, dict | list):
        for part in finding.values() if isinstance(finding, dict) else finding:
            yield from named_calls(part)


def nan_finding(report: NanReport) -> Fields:
    answer = report.json
    harmless = [source for source in answer["sources"] if source["fate"] != "harm"]
    origin = report.origin
    return {
        "found": report.found,
        "harms": list(nan.verdict(answer)),
        "cause": origin and nan.cause(origin, answer),
        "origin": _card(answer["origin"]),
        "inputs": [_tensor_text(one) for one in _inputs(origin)[:_MOST_TENSORS]] if origin else [],
        "mask": _card(answer["mask"]),
        "first_nan": _card(answer["first_nan"]),
        "path": [_card(call) for call in answer["path"] if call],
        "path_omitted": answer["path_omitted"],
        "unchecked": answer["unchecked"],
        "harmless": [
            {
                "call": _card(source["call"]),
                "count": source["count"],
                "fate": nan.FATES[source["fate"]],
                "end": _card(source["end"]),
            }
            for source in harmless[:_MOST_SOURCES]
        ],
        "more_harmless": len(harmless[_MOST_SOURCES:]),
    }


def _tensor_rows(name: str, a: list[_Tensor], b: list[_Tensor]) -> Iterator[Fields]:
    def differ(left: _Tensor | None, right: _Tensor | None) -> bool:
        return left is None or right is None or diff.mark(*left) != diff.mark(*right)

    pairs = list(enumerate(zip_longest(a, b)))
    if len(pairs) > _MOST_TENSORS:
        pairs.sort(key=lambda item: not differ(*item[1]))
    for place, pair in pairs[:_MOST_TENSORS]:
        texts = [_tensor_text(tensor, 8) if tensor else "" for tensor in pair]
        label = f"{name} {place}" if len(pairs) > 1 else name
        yield {"name": label, "texts": texts, "differ": differ(*pair)}
    if rest := len(pairs[_MOST_TENSORS:]):
        yield {"name": f"{name}s", "texts": [f"and {rest:,} more"] * 2, "differ": False}


def _pair_rows(answer: Fields) -> Iterator[Fields]:
    for change in answer["arguments"]:
        texts = [words.clip(change[run]) for run in "ab"]
        yield {"name": _core.printable(change["name"]), "texts": texts, "differ": True}
    a, b = make_call(answer["a"]), make_call(answer["b"])
    yield from _tensor_rows("input", _inputs(a), _inputs(b))
    yield from _tensor_rows("result", _results(a), _results(b))


def diff_finding(report: DiffReport, traces: int) -> Fields:
    """With one trace, the runs are two of its ranks."""
    answer = report.json
    runs = {"a": 0, "b": traces - 1}

    def both(fields: Fields) -> list[Fields | None]:
        return [_card(fields[side], run) for side, run in runs.items()]

    def alone(entry: Fields) -> Fields:
        calls = both({"a": None, "b": None, entry["run"]: entry["call"]})
        return {"calls": calls, "count": entry.get("count", 1)}

    paired = answer["a"] is not None and answer["b"] is not None
    first = None if report.first is None else alone({"run": answer["run"], "call": answer["first"]})
    return {
        **{key: answer[key] for key in ("identical", "matched", "only_in_a", "only_in_b")},
        "headline": diff.headline(report),
        "caveat": diff.caveat(answer),
        "first": first,
        "pair": {"calls": both(answer), "rows": list(_pair_rows(answer))} if paired else None,
        "aligned": [
            {"calls": both(row), "differ": row["differ"]} for row in answer.get("aligned", ())
        ],
        "causes": [alone(entry) for entry in answer["causes"]],
        "extras": [alone(entry) for entry in answer["extras"]],
        "growth": [
            {**row, "module": words.clip(diff.module_name(row))}
            for row in answer["growth"][:_MOST_MODULES]
        ],
        "more_growth": len(answer["growth"][_MOST_MODULES:]),
    }
