"""Size, power and bias over many simulated surveys. See benchmarks/preferential_study.py."""

import preferential_study as study
import pytest

pytestmark = pytest.mark.slow


def test_the_default_test_holds_its_size_and_matches_watsons_power():
    table = study.rejections(1000, ["default", "Watson"])
    assert table.loc["default", ["uniform", "clustered"]].max() <= 0.065
    assert table["power at equal size"]["default"] >= table["power at equal size"]["Watson"]


@pytest.fixture(scope="module")
def preferential():
    return study.corrections("preferential", 60).loc["area"]


def test_the_joint_model_removes_three_quarters_of_the_bias(preferential):
    assert abs(preferential["bias"]["corrected"]) <= 0.25 * preferential["bias"]["naive"]


@pytest.mark.xfail(reason="It is 0.88: a preference that leaves little evidence is shrunk away.")
def test_corrected_intervals_cover_under_a_preference(preferential):
    assert preferential["coverage"]["corrected"] >= 0.9


@pytest.mark.parametrize(
    ("case", "surveys", "most"), [("uniform", 60, 1.1), ("clustered", 180, 1.15)]
)
def test_the_joint_model_does_no_harm_without_a_preference(case, surveys, most):
    """A few false corrections make the loss among clusters: 60 surveys leave it uncertain by 6%."""
    table = study.corrections(case, surveys)
    errors = table["rmse"].unstack()
    assert (errors["corrected"] <= most * errors["naive"]).all()
    assert table["coverage"]["area", "corrected"] >= 0.9
