import pytest

from opinfo_sweep import sweep


@pytest.mark.usefixtures("own_torch_state")
def test_a_seeded_part_of_opinfo_is_bit_identical_when_recorded():
    counts, failures = sweep(samples_per_operator=2, share=0.4)
    assert failures == []
    assert counts["same"] > 400
