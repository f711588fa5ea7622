"""Efficiencies of weighted events, with confidence intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtr

from tnad_coffea.results.run import Hist


class Efficiency(NamedTuple):
    """An efficiency and the ends of its interval, as arrays of one shape. NaN where the denominator is not positive."""

    value: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]


def compute_efficiency(passing: Hist, total: Hist, sigmas: float = 1) -> Efficiency:
    """Return the fraction of `total` that is in `passing`, bin by bin.

    The interval is Clopper and Pearson's, for the number of unweighted events that would give the same variance. That
    number is capped at Kish's effective size, since a few passing events of small weight would otherwise look precise.

    Args:
        passing: a weighted histogram of a subset of the events of `total`.
        total: a weighted histogram with the same axes.
        sigmas: the interval's coverage, in standard deviations of a normal distribution.
    """
    total_yield = np.asarray(total.values())
    total_variance = np.asarray(total.variances())
    passing_variance = np.asarray(passing.variances())
    failing_variance = total_variance - passing_variance
    with np.errstate(divide="ignore", invalid="ignore"):
        value = np.where(total_yield > 0, np.clip(passing.values() / total_yield, 0, 1), np.nan)
        variance = ((1 - value) ** 2 * passing_variance + value**2 * failing_variance) / total_yield**2
        bernoulli_variance = value * (1 - value)
        equivalent_size = np.where(bernoulli_variance > 0, bernoulli_variance / variance, np.inf)
        size = np.fmin(equivalent_size, total_yield**2 / total_variance)
    size = np.where(size > 0, size, np.nan)
    passing_count = value * size
    failing_count = size - passing_count
    # `hist.intervals` has this too, but imports `scipy.stats`, which would add a twentieth to a small run.
    low = np.where(passing_count == 0, 0, betaincinv(passing_count, failing_count + 1, ndtr(-sigmas)))
    high = np.where(failing_count == 0, 1, betaincinv(passing_count + 1, failing_count, ndtr(sigmas)))
    return Efficiency(value, low, high)
