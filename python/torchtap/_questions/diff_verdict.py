"""The sentences that sum up an answer of `diff`, for the terminal and the report."""

from collections.abc import Iterator

from torchtap._lazy import core
from torchtap._questions import wording
from torchtap._questions.answer import optional_call
from torchtap._questions.diff_answer import DiffAnswer, Named, Replicas

_MAX_STEP_RANGES = 6
_KINDS = {
    "inputs": "its inputs differ",
    "arguments": "its arguments differ",
    "random_state": "the random state differs",
    "dtype": "it computes in a different dtype",
    "result": "the same inputs give a different result",
    "uninitialised": "it reads a value that was computed from uninitialised memory",
    "extra_write": "only run {run} makes this write to a parameter or buffer",
    "structure": "only run {run} makes this call",
    "extra_call": "only run {run} makes this call, and it changes a result",
    "replicas": "it leaves the replicas with different values",
    "no_match": "its result has no match in the eager run",
}
_OUTPUTS = {
    "read_out": "a value that the program reads out",
    "saved": "a tensor that the program saves",
    "returned": "what a model returns",
    "loss": "the loss (the root of a backward pass)",
    "sent": "what the rank sends to others",
}
_SETTINGS = {
    "torch_version": "torch version",
    "cpu_matmul_precision": "float32 matmul precision on the CPU",
    "cuda_matmul_precision": "float32 matmul precision on CUDA",
    "cuda_convolution_precision": "float32 convolution precision on CUDA",
    "deterministic_algorithms": "deterministic algorithms",
    "cudnn_benchmark": "cudnn.benchmark",
}


def _name(named: Named) -> str:
    return wording.name_text(named["tensor"] or "", None, shard=False)


def is_extra_draw(answer: DiffAnswer) -> bool:
    first, b = answer["first"], answer["b"]
    if answer["kind"] != "random_state" or first is None or b is None:
        return False
    return (answer["run"], first["id"]) != ("b", b["id"])


def _replicas(replicas: Replicas) -> str:
    a, b = replicas["ranks"]
    parameters = wording.counted(replicas["parameters"], "parameter")
    if replicas["in_sync"]:
        many = replicas["compared_ranks"] > len(replicas["ranks"])
        who = f"{replicas['compared_ranks']} ranks" if many else f"ranks {a} and {b}"
        return (
            f"The replicas are in sync: {who} have the same {parameters} "
            f"throughout {wording.counted(replicas['steps'], 'step')}."
        )
    step = replicas["step"] or 0
    when = f"already at step {step}" if replicas["from_start"] else f"after step {step - 1}"
    return (
        f"The replicas are out of sync: {when}, ranks {a} and {b} differ in "
        f"{replicas['differing']:,} of {parameters}, first in {_name(replicas)}."
    )


def only_of_replicas(answer: DiffAnswer) -> bool:
    """Whether the calls themselves were not compared."""
    return answer["kind"] == "replicas" or (answer["identical"] and answer["matched"] == 0)


def headline(answer: DiffAnswer) -> str:
    if answer["replicas"] and only_of_replicas(answer):
        return _replicas(answer["replicas"])
    if answer["identical"] and answer["compiled_run"]:
        outputs = wording.counted(answer["outputs"], "output")
        doubt = ", but not in all that leads to them" if answer["extras"] else ""
        return f"The runs agree up to rounding, in {outputs}{doubt}."
    if answer["identical"]:
        if answer["filtered"] or answer["pairing"]:
            return f"The runs agree in the {answer['matched']:,} calls that were compared."
        return f"The runs agree, in {answer['matched']:,} calls compared."
    first = optional_call(answer["first"])
    if first is None or answer["kind"] is None or answer["run"] is None:
        return "The runs diverge at a call that is no longer in the trace."
    draw = is_extra_draw(answer)
    reason = "only run {run} makes this random draw" if draw else _KINDS[answer["kind"]]
    concerned = f", on {_name(answer)}" if answer["tensor"] else ""
    return (
        f"The runs diverge at {wording.op_of(first)}{concerned}: "
        f"{reason.format(run=answer['run'].upper())}."
    )


def _matched_by_value(answer: DiffAnswer) -> Iterator[str]:
    run = answer["compiled_run"] or ""
    calls = answer["matched"] + answer["only_in_a"] + answer["only_in_b"]
    yield (
        f"Run {run.upper()} is compiled, so its results were matched by value. Those of "
        f"{answer['matched']:,} of its {calls:,} calls all have a match, within "
        f"{answer['largest_rounding']:.0e} of their size. The others change no output."
    )
    if answer["undecided"]:
        updates = wording.counted(answer["undecided"], "update")
        yield (
            f"Cannot tell whether {updates} of parameters agree: they have no match, but rounding "
            "in a gradient that is nearly zero can explain that."
        )


def _extent(answer: DiffAnswer) -> Iterator[str]:
    if answer["compiled_run"]:
        yield from _matched_by_value(answer)
        return
    matched = answer["matched"]
    if answer["only_in_a"] or answer["only_in_b"]:
        yield (
            f"That is {matched:,} of {matched + answer['only_in_a']:,} calls of run A, and of "
            f"{matched + answer['only_in_b']:,} of run B."
        )
    if answer["outputs"]:
        outputs = wording.counted(answer["outputs"], "output")
        yield f"They read out, save or return the same values, in {outputs}."
    if answer["differing"]:
        calls = wording.counted(answer["differing"], "call")
        yield f"The results of {calls} differ, and change no output."


def _consequence(answer: DiffAnswer) -> Iterator[str]:
    output = answer["reaches"]
    if output and (call := optional_call(output["call"])):
        if output["kind"] == "parameter":
            what = f"the final value of {_name(output) or 'a parameter'}"
        else:
            name = f" ({_name(output)})" if output["tensor"] else ""
            # The two runs number their steps differently after a resume.
            run = f" of run {output['run'].upper()}" if answer["step_offset"] else ""
            where = ", ".join(filter(None, (wording.when(call) + run, wording.line_of(call))))
            what = f"{_OUTPUTS[output['kind']]}{name}, at {where}"
        yield f"The difference reaches {what}."
    elif answer["compared"] == "values" and answer["kind"] != "extra_write":
        yield "The difference reaches nothing that both runs read out, save or return."


def _circumstances(answer: DiffAnswer) -> Iterator[str]:
    if answer["settings"]:
        changes = "; ".join(
            f"{_SETTINGS.get(item['name'], item['name'])}: {item['a']} in A, {item['b']} in B"
            for item in answer["settings"]
        )
        yield core.printable(f"Settings differ. {changes[0].upper()}{changes[1:]}.")
    if answer["exception_in_a"] != answer["exception_in_b"]:
        for run, error in (("A", answer["exception_in_a"]), ("B", answer["exception_in_b"])):
            if error:
                yield core.printable(f"Run {run} ended with {error}.")


def verdict(answer: DiffAnswer) -> Iterator[str]:
    """What follows the headline."""
    if not only_of_replicas(answer):
        if answer["replicas"]:
            yield _replicas(answer["replicas"])
        yield from _extent(answer) if answer["identical"] else _consequence(answer)
    yield from _circumstances(answer)


def _steps_text(ranges: list[list[int]], offset: int = 0) -> str:
    ranges = [[start + offset, stop + offset] for start, stop in ranges]
    texts = [
        f"{start}" if stop == start + 1 else f"{start} to {stop - 1}"
        for start, stop in ranges[:_MAX_STEP_RANGES]
    ]
    if len(ranges) > _MAX_STEP_RANGES:
        texts.append(f"and so on up to {ranges[-1][1] - 1}")
    single = len(ranges) == 1 and ranges[0][1] == ranges[0][0] + 1
    return f"step{'' if single else 's'} {', '.join(texts)}"


def _pairing(answer: DiffAnswer) -> Iterator[str]:
    steps, offset = answer["steps"], answer["step_offset"]
    if not steps:
        if answer["pairing"] == "trimmed":
            yield "--max-size has dropped the oldest calls, so only the latest could be compared."
    elif offset == 0:
        reason = "Not all steps were recorded"
        if answer["pairing"] == "trimmed":
            reason = "--max-size has dropped the oldest calls"
        yield f"{reason}, so only {_steps_text(steps)} could be compared."
    else:
        paired = f"{_steps_text(steps)} of run B with {_steps_text(steps, offset)} of run A"
        if answer["pairing"] == "given":
            yield f"As asked, this compares {paired}."
        else:
            resumed, full = ("B", "A") if offset > 0 else ("A", "B")
            yield (
                f"Run {resumed} resumes run {full}, as their weights show, so this compares "
                f"{paired}. --pair-steps overrides that."
            )


def _are_two_programs(answer: DiffAnswer) -> bool:
    """Whether they differ in structure, as a port does, and not by a few calls."""
    unpaired = min(answer["only_in_a"], answer["only_in_b"])
    a, b = answer["a"], answer["b"]
    elsewhere = a and b and (a["module_class"], a["line"]) != (b["module_class"], b["line"])
    return (
        10 * unpaired > answer["matched"]
        or bool(elsewhere and unpaired)
        or (answer["kind"] == "structure" and unpaired > 0)
    )


def caveats(answer: DiffAnswer) -> Iterator[str]:
    if not answer["identical"] and not answer["compiled_run"] and _are_two_programs(answer):
        yield (
            "The runs differ in structure. If they are two implementations of one model, record "
            "both with `run --replayable`, and compare them with `diff --match values`."
        )
    yield from _pairing(answer)
    if answer["filtered"]:
        yield "Only the calls that pass the filters were compared."
    left_out = answer["filtered"] or answer["pairing"] in {"windows", "trimmed"}
    if left_out and not answer["identical"]:
        yield "The runs may diverge earlier, in a call that was left out."
    if answer["blind_to_order"]:
        yield (
            "A trace is too old to have weighted sums, so under a tolerance diff cannot tell "
            "whether the elements are in the same order. Record it again, or compare hashes."
        )
    elif answer["summaries"] and answer["identical"]:
        yield (
            "Under a tolerance only summaries are compared. They can miss a change in a few "
            "elements, and if the tolerance is loose, now and then a change of order."
        )
    if answer["compared"] == "structure":
        yield "Only structure was compared: for values, record both runs with `run --values`."
    elif answer["unchecked"] and not only_of_replicas(answer):
        yield (
            f"{answer['unchecked']:,} tensors are unchecked: they could not be read, or they were "
            "large and only the elements that a call touched are compared."
        )
