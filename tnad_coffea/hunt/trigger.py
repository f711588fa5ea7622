"""The triggers' turn-on, measured with a reference trigger."""

from typing import Literal

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri, xlog1py, xlogy

from tnad_coffea.hunt.likelihood import Floats
from tnad_coffea.hunt.result import TriggerTurnOn

PLATEAU_FRACTION = 0.99
MIN_PASSED_COUNT = 30
MIN_TURN_ON_GAIN = 4.5  # in −ln L over a constant efficiency
WIDTH_RANGE = (0.005, 0.4)  # as fractions of the lowest edge


def measure_turn_on(
    edges: Floats, passed: Floats, total: Floats, sample: Literal["data", "simulation"]
) -> TriggerTurnOn | None:
    """Fit an efficiency of ε Φ((m_jj − μ)/σ) by binomial likelihood, or a constant if that fits about as well.

    Args:
        edges: (bins + 1,), in GeV.
        passed: (bins,), the events that pass both a reference trigger and the triggers.
        total: (bins,), those that pass a reference trigger.
        sample: what the events are.

    Returns:
        None if fewer than 30 events pass.
    """
    if passed.sum() < MIN_PASSED_COUNT:
        return None
    scaled_mjj = (edges[1:] + edges[:-1]) / 2 / edges[0]

    def compute_efficiency(parameters: Floats) -> Floats:
        plateau, midpoint, width = parameters
        return plateau * ndtr((scaled_mjj - midpoint) / width)

    def compute_cost(efficiency: Floats | float) -> float:
        efficiency = np.clip(efficiency, 1e-12, 1 - 1e-12)
        return float(-(xlogy(passed, efficiency) + xlog1py(total - passed, -efficiency)).sum())

    # The cost is flat where the turn-on misses the events, so the minimiser starts at the best point of a grid.
    is_upper_half = np.cumsum(passed) >= passed.sum() / 2
    upper_efficiency = passed[is_upper_half].sum() / total[is_upper_half].sum()
    midpoints = np.geomspace(0.5, scaled_mjj[total > 0].max(), 40)
    grid = [np.array([upper_efficiency, midpoint, width]) for midpoint in midpoints for width in (0.03, 0.1, 0.3)]
    fit = minimize(
        lambda parameters: compute_cost(compute_efficiency(parameters)),
        min(grid, key=lambda parameters: compute_cost(compute_efficiency(parameters))),
        method="Nelder-Mead",
        bounds=[(0, 1), (0, None), WIDTH_RANGE],
    )

    plateau_efficiency = passed.sum() / total.sum()
    plateau_start = edges[0]
    fitted = np.full(len(passed), plateau_efficiency)
    if compute_cost(plateau_efficiency) - fit.fun >= MIN_TURN_ON_GAIN:
        plateau_efficiency, midpoint, width = fit.x
        plateau_start = edges[0] * max(midpoint + ndtri(PLATEAU_FRACTION) * width, 1)
        fitted = compute_efficiency(fit.x)
    return TriggerTurnOn(
        sample=sample,
        edges=edges.tolist(),
        passed=passed.tolist(),
        total=total.tolist(),
        fitted=fitted.tolist(),
        plateau_efficiency=plateau_efficiency,
        plateau_start=plateau_start,
    )
