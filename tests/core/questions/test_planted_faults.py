"""A sample of benchmarks/planted_faults.py."""

import pytest

from mutations import MODELS, Tally, mutate, program_of


@pytest.mark.parametrize("question", ["nan", "diff"])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.usefixtures("own_torch_state")
def test_the_call_with_the_fault_is_named(model, question):
    tally = Tally()
    for trains in (False, True):
        assert mutate(program_of(MODELS[model], trains), question, 4, model, tally) == []
    assert (tally.false_alarms, tally.clean) == (0, 2)
    assert tally.named >= tally.planted / 2
