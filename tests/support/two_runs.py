"""Recording a program twice, for `diff`."""

import torch

import torchtap


def runs(program, values=True):
    """Records `program(False)` and `program(True)`."""
    traces = []
    for changed in (False, True):
        torch.manual_seed(0)
        with torchtap.record(values=values) as trace:
            program(changed)
        traces.append(trace)
    return traces


def compare(program, **options):
    a, b = runs(program)
    return a.diff(b, **options)


def verdict(program, **options):
    report = compare(program, **options)
    assert not report.identical, str(report)
    assert str(report).startswith("The runs diverge at")
    return report.kind, report.first.op.removeprefix("aten::")


def agreement(program, **options):
    """The answer, which must be that the runs agree, whichever comes first."""
    a, b = runs(program)
    for report in (b.diff(a, **options), a.diff(b, **options)):
        assert report.identical, str(report)
    return report
