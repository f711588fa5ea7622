"""P-values and limits where bins are sparse: from toys, with no formula for any distribution."""

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from tnad_coffea.hunt.bump import ALPHA, BAND_SIGMAS, BumpModel, Limits, find_crossing
from tnad_coffea.hunt.likelihood import Floats, Likelihood
from tnad_coffea.hunt.minimisers import NoResultError, fit_batch

MAX_FAILED_FRACTION = 0.02
TIE_TOLERANCE = 1e-6  # equal counts must compare equal, whatever their fits' rounding


class LocalToys:
    """One set of toys, generated at every yield of a grid, refitted, and reweighted to stand for each yield in turn.

    This is importance sampling: toys with a signal fill the far tail of the background-only distribution, so a
    thousand of them measure a p-value of 10⁻⁷. A yield's background is the best fit to `counts` with that much signal,
    and the signal's nuisance parameters are averaged over.

    Raises:
        NoResultError: if too many fits do not converge.
    """

    def __init__(
        self, model: BumpModel, counts: Floats, yields: Floats, toy_count: int, rng: np.random.Generator
    ) -> None:
        self.model = model
        self.counts = counts
        fits = model.fit_fixed_yields(model.nominal_likelihood, counts, yields)
        self.yields = yields[: len(fits.cost)]
        # Each pull in turn at ±√n, which has the mean and the covariance of n unit Gaussians.
        pulls = np.sqrt(len(model.signal.principal_pulls)) * model.signal.principal_pulls
        fractions, _ = model.signal(np.insert(np.vstack([pulls, -pulls]), 0, 1, axis=1))
        backgrounds = model.background(fits.parameters[:, :-1])
        means = (backgrounds[:, None] + self.yields[:, None, None] * fractions).reshape(-1, len(counts))

        repeats = (-(-toy_count // len(means)), 1)
        toys = rng.poisson(np.tile(means, repeats)).astype(float)
        null_likelihood = Likelihood(model.background)
        initial = np.tile(fit_batch(null_likelihood, means).parameters, repeats)
        self.excess = model.fit_signal(toys, fit_batch(null_likelihood, toys, initial))
        if self.excess.converged.mean() < 1 - MAX_FAILED_FRACTION:
            raise NoResultError("too many toy fits did not converge")

        log_density = toys @ np.log(means).T - means.sum(axis=1)
        density = softmax(log_density, axis=1).reshape(len(toys), len(self.yields), -1).sum(axis=2)
        self.weights = density / density.sum(axis=0)
        """(toys, yields): each toy's probability under each signal yield."""

    def compute_significance(self, q0: Floats) -> Floats:
        """Return each `q0` in standard deviations, from the weighted fraction of toys that reach it.

        Toys only ever lower the asymptotic √q₀. They would raise it where they miss a rare way to a large q₀, or where
        the fitted background has underflowed.
        """
        order = np.argsort(self.excess.q0)
        p_values = np.cumsum(self.weights[order[::-1], 0])[::-1]
        index = np.searchsorted(self.excess.q0[order[:-1]], q0 * (1 - TIE_TOLERANCE))
        return np.minimum(np.abs(ndtri(p_values[index].clip(1e-300, 0.5))), np.sqrt(q0))

    def find_critical_q0(self, sigmas: float) -> float:
        """Return the smallest q₀ among the toys whose significance is at least `sigmas`; infinite if there is none."""
        q0 = self.excess.q0
        return float(q0[self.compute_significance(q0) >= sigmas].min(initial=np.inf))

    def compute_limits(self) -> Limits:
        """Return the CLs limits with the fitted yield as the statistic, which orders toys for every yield at once."""
        order = np.argsort(self.excess.yields)
        fitted_yields = self.excess.yields[order]
        cdf = np.cumsum(self.weights[order], axis=0)
        band_yields = fitted_yields[np.searchsorted(cdf[:, 0], ndtr(BAND_SIGMAS))]
        # Too few toys lie below the −2σ band to take a ratio there, so a deeper deficit excludes no more than it.
        observed_yield = max(self.model.fit_signal(self.counts[None]).yields[0], band_yields[0])
        statistics = np.append(observed_yield, band_yields)
        index = np.searchsorted(fitted_yields, statistics + TIE_TOLERANCE * np.abs(statistics), side="right") - 1
        minus_log_cls = np.log(cdf[index, :1]) - np.log(np.maximum(cdf[index], 1e-300))
        observed, *expected = (find_crossing(self.yields, values, -np.log(ALPHA)) for values in minus_log_cls)
        # Where most toys are empty the lower bands coincide, and only the toys' noise would order them.
        return Limits(observed, np.minimum.accumulate(expected[::-1])[::-1].tolist())
