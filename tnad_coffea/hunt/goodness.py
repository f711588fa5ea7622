"""Whether a fit describes a spectrum, as a whole or outside a peak."""

import numpy as np
from scipy.special import chdtri

from tnad_coffea.hunt.likelihood import Floats, Indices, Likelihood, LogLinear, Mask, compute_deviance
from tnad_coffea.hunt.minimisers import fit_batch
from tnad_coffea.hunt.result import Goodness

MIN_GROUP_EVENTS = 5
GOODNESS_TOY_COUNT = 999
MIN_P_VALUE = 0.001
MAX_MISFIT_OUTSIDE_PEAK = 0.1  # of the peak's q₀


def compute_group_starts(expected: Floats) -> Indices:
    """Return the first bin of each group, where bins are joined from the top until each expects five events."""
    starts: list[int] = []
    total = 0.0
    for index in reversed(range(len(expected))):
        total += expected[index]
        if total >= MIN_GROUP_EVENTS:
            starts.insert(0, index)
            total = 0.0
    return np.array([0, *starts[1:]])


def compute_grouped_deviance(counts: Floats, expected: Floats, group_starts: Indices) -> Floats:
    """Return the deviance over groups of bins, since nearly empty bins would only dilute it."""
    grouped_counts = np.add.reduceat(counts, group_starts, axis=-1)
    grouped_expected = np.add.reduceat(expected, group_starts, axis=-1)
    return compute_deviance(grouped_counts, grouped_expected)


def compute_critical_deviance(group_count: int, parameter_count: int) -> float:
    """Return the grouped deviance that a correct model exceeds with probability `MIN_P_VALUE`."""
    return float(chdtri(max(group_count - parameter_count, 1), MIN_P_VALUE))


def compute_goodness(function: LogLinear, counts: Floats, rng: np.random.Generator) -> Goodness:
    """Return the grouped deviance of a background-only fit at θ = 0, and its rank among refitted toys."""
    group_starts = compute_group_starts(function.expected)
    observed = float(compute_grouped_deviance(counts, function.expected, group_starts))
    toys = rng.poisson(function.expected, (GOODNESS_TOY_COUNT, len(counts))).astype(float)
    refitted = function(fit_batch(Likelihood(function), toys).parameters)
    worse_count = np.count_nonzero(compute_grouped_deviance(toys, refitted, group_starts) >= observed)
    return Goodness(deviance=observed, groups=len(group_starts), p_value=(1 + worse_count) / (1 + len(toys)))


def describes_counts(function: LogLinear, counts: Floats, excluded: Mask | None = None, q0: float = 0) -> bool:
    """Return whether a background function, refitted without the bins `excluded`, describes the other bins.

    A true resonance has tails beyond any window, and their deviance grows in proportion to its `q0`. So that a larger
    signal never loses its result, that much more deviance is allowed.
    """
    if excluded is not None:
        function = function.select_bins(~excluded)
        counts = counts[~excluded]
    fit = fit_batch(Likelihood(function), counts[None])
    expected = function(fit.parameters[0])
    group_starts = compute_group_starts(expected)
    deviance = compute_grouped_deviance(counts, expected, group_starts)
    critical = compute_critical_deviance(len(group_starts), function.size)
    return bool(deviance <= max(critical, len(group_starts) + MAX_MISFIT_OUTSIDE_PEAK * q0))
