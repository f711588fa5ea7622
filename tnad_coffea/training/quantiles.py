"""Quantile regressions of the compressed score in ln m_jj, on a histogram.

The median is a penalised spline. Each further quantile is the previous one plus a positive gap, so curves cannot cross.
Each gap is penalised for differing in shape from the previous gap, so sparse tails take their mass dependence from the
bulk.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tnad_coffea.training.score_histogram import SCORE_BIN_WIDTH, Floats, ScoreHistogram
from tnad_coffea.training.smoothness import PriorFamily, SmoothnessPriors, build_smoothness_priors, build_spline_basis

UPPER_TAILS = (0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0001)
LOWER_TAILS = (0.7, 0.9, 0.99)
MIN_EVENTS_BEYOND = 5  # effective events beyond a quantile, for it to be fitted instead of extrapolated
LOG_GAP_RANGE = (-12.0, 4.0)
MAX_INDEPENDENT_SLOPE = 0.5  # in standard deviations of the score per unit of ln m_jj

MAX_ITERATIONS = 15
PRIOR_SELECTION_ITERATIONS = 4
TOLERANCE = 0.02  # on the squared Newton decrement, which is in units of χ²
STEP_LENGTHS = np.array([0, 0.01, 0.1, 0.3, 0.6, 1, 1.5, 2.5, 5, 20])

NORMAL = NormalDist()


class QuantileFit(NamedTuple):
    """One fitted quantile."""

    coefficients: Floats
    """Of the spline: the median itself, or ln of the gap to the previous quantile."""
    leverage: Floats
    """(bins, bins) the hat matrix: how the fit moves with the counts, each in units of its standard deviation."""


@dataclass(frozen=True)
class QuantileGrid:
    """All fitted quantiles of one histogram."""

    log_mjj_range: tuple[float, float]
    fits: dict[float, QuantileFit]
    """By tail."""

    def compute_curves(self, log_mjj: Floats) -> dict[float, Floats]:
        """Return the quantiles (points,) by tail, in increasing order of score."""
        basis = build_spline_basis(log_mjj, self.log_mjj_range)
        curves = {0.5: basis @ self.fits[0.5].coefficients}
        for sign, tails in ((1, UPPER_TAILS), (-1, LOWER_TAILS)):
            for previous, tail in pairwise([0.5, *(tail for tail in tails if tail in self.fits)]):
                curves[tail] = _add_gap(curves[previous], sign, basis @ self.fits[tail].coefficients)
        return dict(sorted(curves.items(), reverse=True))

    def is_mass_independent(self, low_log_mjj: float, high_log_mjj: float, tails: tuple[float, ...]) -> bool:
        """Return whether the quantiles at `tails` are nearly constant in this range."""
        curves = self.compute_curves(np.linspace(low_log_mjj, high_log_mjj, 10))
        width = np.mean(curves[0.1] - curves[0.9]) / (2 * NORMAL.inv_cdf(0.9))
        variation = max(np.ptp(curves[tail]) for tail in tails)
        return bool(variation < MAX_INDEPENDENT_SLOPE * width * (high_log_mjj - low_log_mjj))


def fit_quantile_grid(
    histogram: ScoreHistogram,
    effective_size: float,
    family: PriorFamily,
    log_mjj_range: tuple[float, float],
    *,
    has_rigid_tail: bool = False,
) -> QuantileGrid:
    """Fit, over `log_mjj_range`, the quantiles that a sample of `effective_size` events can measure.

    With `has_rigid_tail`, the gaps above the first upper quantile have the prior "rigid" instead of `family`.
    """
    basis = build_spline_basis(histogram.log_mjj, log_mjj_range)
    width = _estimate_width(histogram)
    fits = {0.5: _fit_median(histogram, basis, width, family)}
    for sign, tails in ((1, UPPER_TAILS), (-1, LOWER_TAILS)):
        measurable = [tail for tail in tails if min(tail, 1 - tail) * effective_size >= MIN_EVENTS_BEYOND]
        curve = basis @ fits[0.5].coefficients
        log_width = np.full(basis.shape[1], np.log(width))
        for previous, tail in pairwise([0.5, *measurable]):
            # The fit starts from the gap of a normal distribution, as wide as the previous gap implies.
            normal_gap = abs(NORMAL.inv_cdf(tail) - NORMAL.inv_cdf(previous))
            gap_family: PriorFamily = "rigid" if has_rigid_tail and tail < UPPER_TAILS[0] else family
            fits[tail] = _fit_quantile(
                histogram,
                basis,
                tail,
                lambda log_gap, curve=curve, sign=sign: _add_gap(curve, sign, log_gap),  # type: ignore[misc]
                density=sign * normal_gap * NORMAL.pdf(NORMAL.inv_cdf(tail)),
                priors=build_smoothness_priors(basis.shape[1], gap_family, 1.5 if previous == 0.5 else 1.0),
                prior_mean=log_width + np.log(normal_gap),
            )
            curve = _add_gap(curve, sign, basis @ fits[tail].coefficients)
            log_width = fits[tail].coefficients - np.log(normal_gap)
    return QuantileGrid(log_mjj_range, fits)


def _add_gap(curve: Floats, sign: int, log_gap: Floats) -> Floats:
    return curve + sign * np.exp(log_gap.clip(*LOG_GAP_RANGE))


def _estimate_width(histogram: ScoreHistogram) -> float:
    """Return the typical standard deviation of the score within a bin of m_jj."""
    widths = (histogram.compute_quantile(0.16) - histogram.compute_quantile(0.84)) / 2
    return max(float(np.average(widths, weights=histogram.totals)), SCORE_BIN_WIDTH)


def _fit_median(histogram: ScoreHistogram, basis: Floats, width: float, family: PriorFamily) -> QuantileFit:
    """Start from a least-squares fit to each bin's own median, since a score may vary by many widths."""
    priors = build_smoothness_priors(basis.shape[1], family, 2.0)
    weighted_basis = basis.T * histogram.totals
    start = np.linalg.solve(
        weighted_basis @ basis + priors.precisions[-1], weighted_basis @ histogram.compute_quantile(0.5)
    )
    prior_mean = np.full(len(start), start.mean())
    return _fit_quantile(histogram, basis, 0.5, lambda curve: curve, NORMAL.pdf(0) / width, priors, prior_mean, start)


def _fit_quantile(
    histogram: ScoreHistogram,
    basis: Floats,
    tail: float,
    compute_threshold: Callable[[Floats], Floats],
    density: float,
    priors: SmoothnessPriors,
    prior_mean: Floats,
    start: Floats | None = None,
) -> QuantileFit:
    """Minimise the penalised pinball loss by Fisher scoring, with a line search on its derivative.

    Args:
        histogram: the events.
        basis: (bins, coefficients).
        tail: the fraction of events that should lie above the curve.
        compute_threshold: takes the spline's values (..., bins) to scores.
        density: the approximate decrease of the pass rate per unit of the spline. It scales the loss to a likelihood.
        priors: the candidate penalties on the coefficients' difference from `prior_mean`.
        prior_mean: (coefficients,).
        start: (coefficients,); `prior_mean` by default.
    """
    expected = tail * histogram.totals
    scale = density / (tail * (1 - tail))
    scaled_basis = basis * np.sqrt(histogram.totals * density * scale)[:, None]
    information = scaled_basis.T @ scaled_basis

    def compute_likelihood_gradient(change: Floats) -> Floats:
        threshold = compute_threshold((prior_mean + change) @ basis.T)
        return scale * (histogram.sum_above(threshold) - expected) @ basis

    change = np.zeros(len(prior_mean)) if start is None else start - prior_mean
    for iteration in range(MAX_ITERATIONS):
        gradient = compute_likelihood_gradient(change)
        if iteration < PRIOR_SELECTION_ITERATIONS:
            precision = priors.select_precision(information, gradient + information @ change)
        gradient -= precision @ change
        direction = np.linalg.solve(information + precision, gradient)
        if gradient @ direction < TOLERANCE:
            break
        candidates = change + STEP_LENGTHS[:, None] * direction
        slopes = (candidates @ precision - compute_likelihood_gradient(candidates)) @ direction
        change = change + np.interp(0, np.maximum.accumulate(slopes), STEP_LENGTHS) * direction
    leverage = scaled_basis @ np.linalg.solve(information + precision, scaled_basis.T)
    return QuantileFit(prior_mean + change, leverage)
