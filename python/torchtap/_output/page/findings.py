"""The answers of `check`, `nan` and `diff`, cut down to what findings.js shows."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from torchtap._lazy import core
from torchtap._questions import check_text, diff_text, diff_verdict, nan, nan_text, wording
from torchtap._questions.check_answer import CheckAnswer
from torchtap._questions.diff_answer import DiffAnswer
from torchtap._reading.calls import CallJson, make_call, make_fused_ops

Fields = dict[str, Any]

_MAX_TENSORS = 8
_MAX_SOURCES = 100
_MAX_MODULES = 500
_MAX_PATH_CHARS = 140


def _keep_end(path: str) -> str:
    """The modules of a model share the start of their paths, and differ in the end."""
    return path if len(path) <= _MAX_PATH_CHARS else f"…{path[1 - _MAX_PATH_CHARS :]}"


def _card(fields: CallJson | None, run: int = 0) -> Fields | None:
    if fields is None:
        return None
    call = make_call(fields)
    results = wording.results_or_outputs(call)
    non_finite = [tensor for tensor in results if not nan_text.is_finite(tensor[1])]
    return {
        "index": call.index,
        "run": run,
        # A call of another level, such as the item inside `tolist()`, has no row of its own.
        "listed": "op" in call.levels,
        "text": wording.clip(call.text, 200),
        "module": _keep_end(wording.module_of(call) or ""),
        "line": wording.clip(wording.line_of(call) or ""),
        "phase": call.phase,
        "when": wording.when(call),
        "result": wording.tensor_text((non_finite or results)[0]) if results else "",
        "finite": not non_finite,
    }


def _suspects(ops: list[Fields]) -> list[str]:
    return [text for text, _ in wording.fused_places(make_fused_ops(ops))]


def named_calls(finding: Any) -> Iterator[Fields]:
    """The calls anywhere in a finding."""
    if isinstance(finding, dict) and "listed" in finding:
        yield finding
    elif isinstance(finding, dict | list):
        for part in finding.values() if isinstance(finding, dict) else finding:
            yield from named_calls(part)


def check_findings(answer: CheckAnswer) -> Fields:
    return {
        "headline": check_text.headline(answer),
        "cannot_tell": answer["cannot_tell"],
        "caveats": list(check_text.caveats(answer)),
        "findings": [
            {
                "title": check_text.title(finding),
                "message": finding["message"],
                "call": _card(finding["call"]),
                "affects": check_text.affected(finding),
                "evidence": [
                    {"note": note, "call": _card(call)}
                    for note, call in zip(finding["notes"], finding["related"], strict=True)
                ],
                "fix": finding["fix"],
            }
            for finding in answer["findings"]
        ],
    }


def nan_finding(report: nan.NanReport) -> Fields:
    answer = report.json
    harmless = [source for source in answer["sources"] if source["fate"] != "harm"]
    origin, views = report.origin, wording.view_labels(answer["views"])
    inputs = wording.inputs_of(origin) if origin else []
    return {
        "found": report.found,
        "harms": list(nan_text.verdict(answer)),
        "cause": origin and nan_text.cause(origin, answer),
        "suspects": _suspects(answer["suspects"]),
        "origin": _card(answer["origin"]),
        "inputs": [wording.tensor_text(tensor) for tensor in inputs[:_MAX_TENSORS]],
        "mask": _card(answer["mask"]),
        "first_nan": _card(answer["first_nan"]),
        "comes_back": _card(answer["comes_back"]),
        "poisoned": nan_text.poisoned(answer),
        "others": [
            {"call": _card(other["origin"]), "lines": nan_text.other_origin(other, views)}
            for other in answer["others"]
            if other["origin"]
        ],
        "path": [_card(call) for call in answer["path"] if call],
        "path_omitted": answer["path_omitted"],
        "unchecked": answer["unchecked"],
        "harmless": [
            {
                "call": _card(source["call"]),
                "count": source["count"],
                "fate": source["end"] and f"It {nan_text.fate_of(source, source['end']['index'])}.",
                "end": _card(source["end"]),
            }
            for source in harmless[:_MAX_SOURCES]
        ],
        "more_harmless": len(harmless[_MAX_SOURCES:]),
    }


def _tensor_rows(name: str, a: list[wording.Tensor], b: list[wording.Tensor]) -> Iterator[Fields]:
    def differ(left: wording.Tensor | None, right: wording.Tensor | None) -> bool:
        return (
            left is None
            or right is None
            or diff_text.fingerprint(*left) != diff_text.fingerprint(*right)
        )

    pairs = list(enumerate(zip_longest(a, b)))
    if len(pairs) > _MAX_TENSORS:
        pairs.sort(key=lambda item: not differ(*item[1]))
    for index, pair in pairs[:_MAX_TENSORS]:
        texts = [wording.tensor_text(tensor, digits=8) if tensor else "" for tensor in pair]
        label = f"{name} {index}" if len(pairs) > 1 else name
        yield {"name": label, "texts": texts, "differ": differ(*pair)}
    if rest := len(pairs[_MAX_TENSORS:]):
        yield {"name": f"{name}s", "texts": [f"and {rest:,} more"] * 2, "differ": False}


def _pair_rows(in_a: CallJson, in_b: CallJson, answer: DiffAnswer) -> Iterator[Fields]:
    for change in answer["arguments"]:
        texts = [wording.clip(change["a"]), wording.clip(change["b"])]
        yield {"name": core.printable(change["name"]), "texts": texts, "differ": True}
    a, b = make_call(in_a), make_call(in_b)
    if not answer["compiled_run"]:  # A kernel's inputs are not those of any one eager call.
        yield from _tensor_rows("input", wording.inputs_of(a), wording.inputs_of(b))
    yield from _tensor_rows("result", wording.results_or_outputs(a), wording.results_or_outputs(b))


def diff_finding(answer: DiffAnswer, traces: int) -> Fields:
    """With one trace, the runs are two of its ranks."""

    def both(a: CallJson | None, b: CallJson | None) -> list[Fields | None]:
        return [_card(a, 0), _card(b, traces - 1)]

    def alone(run: str | None, call: CallJson | None, count: int = 1) -> Fields:
        return {"calls": both(call, None) if run == "a" else both(None, call), "count": count}

    a, b = answer["a"], answer["b"]
    return {
        "identical": answer["identical"],
        "by_value": answer["compiled_run"] is not None,
        "matched": answer["matched"],
        "only_in_a": answer["only_in_a"],
        "only_in_b": answer["only_in_b"],
        "headline": diff_verdict.headline(answer),
        "caveat": " ".join((*diff_verdict.verdict(answer), *diff_verdict.caveats(answer))) or None,
        "first": answer["first"] and alone(answer["run"], answer["first"]),
        "suspects": _suspects(answer["suspects"]),
        "pair": {"calls": both(a, b), "rows": list(_pair_rows(a, b, answer))} if a and b else None,
        "aligned": [
            {"calls": both(row["a"], row["b"]), "differ": row["differ"]}
            for row in answer.get("aligned", ())
        ],
        "causes": [alone(cause["run"], cause["call"]) for cause in answer["causes"]],
        "rewrites": [
            {"calls": both(item["a"], item["b"]), "count": item["count"]}
            for item in answer["rewrites"]
        ],
        "extras": [alone(item["run"], item["call"], item["count"]) for item in answer["extras"]],
        "growth": [
            {**row, "module": _keep_end(diff_text.module_name(row))}
            for row in answer["growth"][:_MAX_MODULES]
        ],
        "more_growth": len(answer["growth"][_MAX_MODULES:]),
    }
