"""Cubic splines in ln m_jj, and the choice of their smoothness prior by its evidence."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Literal

import numpy as np

from tnad_coffea.training.score_histogram import Floats

KNOT_SPACING = 0.15  # in ln m_jj

# The widths of Gaussian priors on differences of the coefficients, each with the log-evidence that it must gain.
TREND_PRIORS = (((0.02, 0.01), 0), ((0.1, 0.04), 1), ((0.5, 0.15), 2))  # first and second differences
THIRD_DIFFERENCE_PRIORS = ((3e-4, 0), (2e-3, 0), (8e-3, 2), (0.05, 3))

PriorFamily = Literal["all", "stiff", "rigid", "smooth", "flexible"]
"""A `smooth` curve is close to a parabola, and a `flexible` one can follow any plausible background. A `stiff` one is
for a score that hardly depends on m_jj: it can follow small variations, but not a large signal. A `rigid`
gap keeps the shape of the one before it, unless far more events than a signal's demand another."""
_FAMILIES = {
    "all": (TREND_PRIORS, THIRD_DIFFERENCE_PRIORS),
    "stiff": (TREND_PRIORS[:2], THIRD_DIFFERENCE_PRIORS[:3]),
    "rigid": ((((0.003, 0.002), 0),), THIRD_DIFFERENCE_PRIORS[:1]),
    "smooth": (TREND_PRIORS, THIRD_DIFFERENCE_PRIORS[1:2]),
    "flexible": (TREND_PRIORS[1:], THIRD_DIFFERENCE_PRIORS[-1:]),
}


def build_spline_basis(log_mjj: Floats, log_mjj_range: tuple[float, float]) -> Floats:
    """Return the B-splines (points, coefficients) that span `log_mjj_range`. They are constant outside it."""
    from scipy.interpolate import BSpline  # slow to import, and `tnad run` has no use for it

    low, high = log_mjj_range
    knots = KNOT_SPACING * np.arange(low // KNOT_SPACING - 3, high // KNOT_SPACING + 5)
    return BSpline.design_matrix(np.clip(log_mjj, knots[3], knots[-4]), knots, 3).toarray()


@dataclass(frozen=True)
class SmoothnessPriors:
    """The candidate priors on a spline's coefficients. None constrains a constant."""

    precisions: Floats
    """(priors, coefficients, coefficients), the stiffest first and the loosest last."""
    costs: Floats
    """(priors,) in negative log-evidence, with each prior's normalisation."""

    def select_precision(self, information: Floats, linear_term: Floats) -> Floats:
        """Return the prior with the best evidence for the log-likelihood linear_termᵀβ − βᵀ·information·β / 2."""
        posteriors = information + self.precisions
        fit_gain = np.linalg.solve(posteriors, linear_term) @ linear_term / 2
        return self.precisions[np.argmin(self.costs + np.linalg.slogdet(posteriors).logabsdet / 2 - fit_gain)]


@cache
def build_smoothness_priors(coefficient_count: int, family: PriorFamily, trend_scale: float) -> SmoothnessPriors:
    """Return the priors of `family`, with the widths in `TREND_PRIORS` multiplied by `trend_scale`."""
    identity = np.eye(coefficient_count)
    precisions = []
    costs = []
    for (trend_widths, trend_cost), (third_width, third_cost) in product(*_FAMILIES[family]):
        widths = [*np.multiply(trend_widths, trend_scale), third_width]
        differences = np.vstack([np.diff(identity, order, axis=0) / width for order, width in enumerate(widths, 1)])
        precision = differences.T @ differences
        precisions.append(precision)
        costs.append(trend_cost + third_cost - np.linalg.slogdet(precision[1:, 1:]).logabsdet / 2)
    return SmoothnessPriors(np.array(precisions), np.array(costs))
