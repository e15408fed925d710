"""The coverage of heavy tails, quantiles and each field, on simulated surveys."""

import pytest
import recovery_study as study
from scipy import stats

pytestmark = pytest.mark.slow
TRIALS = 40
#: The other likelihoods have a sharper test, against their exact posteriors.
LIKELIHOODS = [name for name in study.LIKELIHOODS if name.startswith(("student_t", "quantile"))]


@pytest.mark.parametrize("case", [*LIKELIHOODS, *study.LINES, *study.FIELDS])
def test_intervals_hold_the_truth(case):
    found = study.coverage(case, TRIALS)
    # A line has two parameters, so its places are held or missed together.
    least, most = (0.88, 0.999) if case.startswith("line") else (0.9, 0.985)
    assert least < found["predictor"] < most
    assert stats.binomtest(round(TRIALS * found["coefficient"]), TRIALS, 0.95).pvalue > 0.005
