"""One signal on one background function: its fits, and the signal yields at which to test it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tnad_coffea.hunt.excess import compute_score, compute_yield_error, fit_excess
from tnad_coffea.hunt.likelihood import Floats, Likelihood, LogLinear, Mask, Template
from tnad_coffea.hunt.minimisers import Minima, NoResultError, fit_batch
from tnad_coffea.hunt.signals import Resonance

ALPHA = 0.05
BAND_SIGMAS = np.array([-2.0, -1, 0, 1, 2])
DISCOVERY_SIGMAS = 5.0
MIN_YIELD_COUNT = 5
MAX_PROFILE_STEPS = 1000


class YieldRangeError(NoResultError):
    """The answer lies above the largest signal yield that was tested."""


class Excess(NamedTuple):
    """The fitted signal in each spectrum of a batch."""

    yields: Floats
    """A deficit is given to first order, since no likelihood exists below zero expected counts."""
    q0: Floats
    converged: Mask


class Limits(NamedTuple):
    """95% CLs upper limits, in signal events."""

    observed: float
    expected: list[float]
    """At each of `BAND_SIGMAS`."""


@dataclass(frozen=True)
class BumpModel:
    """A resonance on one background function, whose θ = 0 is the background-only fit."""

    background: LogLinear
    signal: Resonance

    @cached_property
    def nominal_likelihood(self) -> Likelihood:
        """With the pulls fixed at zero. They are undefined without a signal, so the test for one omits them."""
        return Likelihood(self.background, Template(self.signal.fractions))

    @property
    def full_likelihood(self) -> Likelihood:
        """With the signal's nuisance parameters."""
        return Likelihood(self.background, self.signal)

    def count_background(self, low: float, high: float) -> float:
        """Return the expected background between two masses in GeV."""
        above_edges = np.append(np.cumsum(self.background.expected[::-1])[::-1], 0)
        above_low, above_high = np.interp([low, high], self.signal.edges, above_edges)
        return float(above_low - above_high)

    def compute_error(self, signal_yield: float) -> float:
        """Return the statistical error on a fitted signal of this size, taken as at least one event."""
        parameters = self.nominal_likelihood.build_parameters(np.array([signal_yield]))
        (error,) = compute_yield_error(self.background, parameters, self.signal.fractions)
        if np.isinf(error):
            raise NoResultError("this signal is degenerate with the background")
        return float(error)

    def fit_signal(self, counts: Floats, null: Minima | None = None) -> Excess:
        """Fit each row of `counts`, whose background-only fits are `null` if they are known."""
        null = null or fit_batch(Likelihood(self.background), counts)
        fit = fit_excess(self.background, null, counts, self.signal.fractions)
        score = compute_score(self.background(null.parameters), counts, self.signal.fractions)
        yields = np.where(score > 0, fit.parameters[:, -1], score * self.compute_error(0) ** 2)
        return Excess(yields, 2 * (null.cost - fit.cost), fit.converged)

    def fit_fixed_yields(self, likelihood: Likelihood, counts: Floats, yields: Floats) -> Minima:
        """Fit one spectrum with the signal fixed at each of the increasing `yields`, as far as the fits converge.

        A broad signal is anticorrelated with the background along a curve, which takes many steps to follow. Far above
        any limit the signal alone exceeds the counts, and then there is no minimum.
        """
        spectra = np.tile(counts, (len(yields), 1))
        initial = likelihood.build_parameters(yields)
        fits = fit_batch(likelihood, spectra, initial, fixed_index=self.background.size, max_steps=MAX_PROFILE_STEPS)
        converged_count = np.cumprod(fits.converged).sum()
        if converged_count < MIN_YIELD_COUNT:
            raise NoResultError("a fit with signal did not converge")
        return fits.select_rows(slice(converged_count))

    def build_yield_grid(self, fitted_yield: float, sigmas: float) -> Floats:
        """Return signal yields from zero, about half a standard error apart, to `sigmas` errors past `fitted_yield`."""
        rate_error = max(float(np.linalg.norm(self.signal.log_kappa[:, 0])), 0.05)
        # The variance is nearly linear in the yield, so it is interpolated between a few yields.
        nodes = np.append(0, (self.compute_error(0) + max(fitted_yield, 0)) * 4.0 ** np.arange(-2, 5))
        parameters = self.nominal_likelihood.build_parameters(nodes)
        variances = compute_yield_error(self.background, parameters, self.signal.fractions) ** 2
        variances = np.where(np.isfinite(variances), variances, variances[0])
        yields = [0.0]
        steps_beyond = 0
        while steps_beyond < 2 * sigmas:
            steps_beyond += yields[-1] >= fitted_yield
            variance = np.interp(yields[-1], nodes, variances) + (rate_error * yields[-1]) ** 2
            yields.append(yields[-1] + np.sqrt(variance) / 2)
        return np.array(yields)


def find_crossing(yields: Floats, values: Floats, level: float) -> float:
    """Return the signal yield above which `values` stay above `level`.

    Raises:
        YieldRangeError: if the last value is not above it.
    """
    below = np.flatnonzero(~(values > level))
    if not len(below) or below[-1] == len(yields) - 1:
        raise YieldRangeError("the background can absorb any plausible amount of this signal")
    bracket = slice(below[-1], below[-1] + 2)
    return float(np.interp(level, values[bracket], yields[bracket]))
