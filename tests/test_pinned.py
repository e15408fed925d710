"""Seeded results stay as they were pinned. After a deliberate change, run ``pinned.py``."""

import json

import numpy as np
import pinned
import pytest

PINNED = json.loads(pinned.FILE.read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", pinned.CASES)
@pytest.mark.long
def test_a_seeded_fit_gives_its_pinned_results(name):
    """Another processor may round differently, and a chain may then take another path.

    So results are within Monte Carlo error, and are the same if the chain has kept its path.
    """
    found = {key: np.array(each) for key, each in pinned.results(name)[1].items()}
    expected = {key: np.array(each) for key, each in PINNED[name].items()}
    gaps = {}
    for key in ("summary", "predictions"):
        means, sds = np.hsplit(expected[key], 2)
        gaps[key] = np.max(np.abs(found[key] - expected[key]) / np.where(sds > 0, sds, means / 5))
        assert gaps[key] < 0.3, key
    if gaps["summary"] < 1e-3:
        assert gaps["predictions"] < 0.01
        assert np.allclose(found["draws"], expected["draws"], rtol=0, atol=0.01)
