"""The measured trigger efficiency, and the terms that let a fit follow an unmeasured one."""

import numpy as np
import pytest
from scipy.stats import norm
from toy_spectra import EDGES

from tnad_coffea.hunt.trigger import PLATEAU_FRACTION, measure_turn_on
from tnad_coffea.hunt.turn_on import list_turn_on_terms


@pytest.mark.parametrize("midpoint", [1300, 2000, 3500])
def test_a_turn_on_is_found_at_any_mass(midpoint):
    mjj = (EDGES[1:] + EDGES[:-1]) / 2
    total = np.where(mjj < 6000, 1000.0, 0)
    passed = np.round(total * 0.9 * norm.cdf(mjj, midpoint, 60))
    turn_on = measure_turn_on(EDGES, passed, total, "data")
    assert turn_on.plateau_efficiency == pytest.approx(0.9, abs=0.002)
    assert turn_on.plateau_start == pytest.approx(norm.ppf(PLATEAU_FRACTION, midpoint, 60), abs=5)


def test_every_deficit_falls_to_zero_above_the_start():
    for term in list_turn_on_terms(1200):
        deficit = term.compute_deficit(np.geomspace(1200, 6000, 50))
        assert deficit[0] > 0
        assert (np.diff(deficit) <= 0).all()
        assert deficit[-1] < 1e-4
