"""The coverage of each likelihood and field, on simulated surveys."""

import pytest
import recovery_study as study

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("case", [*study.LIKELIHOODS, *study.LINES, *study.FIELDS])
def test_intervals_hold_the_truth(case):
    found = study.coverage(case, 20)
    assert found["predictor"] > (0.92 if case.startswith(("quantile", "line")) else 0.9)
