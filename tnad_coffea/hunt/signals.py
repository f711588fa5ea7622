"""Resonance shapes, and how the four nuisance parameters change them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.special import ndtr, ndtri

from tnad_coffea.hunt.likelihood import Floats, Indices, Likelihood, LogLinear
from tnad_coffea.hunt.minimisers import NoResultError, fit_batch
from tnad_coffea.hunt.settings import Uncertainties

EFFECT_INDICES = {"lumi": 0, "efficiency": 0, "mass_scale": 1, "mass_resolution": 2}
EVENTS_BEYOND_KNOTS = 10


class Shape(Protocol):
    """A distribution of m_jj, in GeV."""

    @property
    def median(self) -> float:
        """The 50% quantile."""

    @property
    def upper_quantile(self) -> float:
        """The 84% quantile: one standard deviation above a Gaussian's peak."""

    def compute_cdf(self, mjj: Floats) -> Floats:
        """Return the fraction of events below each `mjj`."""

    def compute_pdf(self, mjj: Floats) -> Floats:
        """Return the density per GeV."""


@dataclass(frozen=True)
class GaussianShape:
    """The generic resonance."""

    median: float
    sigma: float

    @property
    def upper_quantile(self) -> float:
        return self.median + self.sigma

    def compute_cdf(self, mjj: Floats) -> Floats:
        return ndtr((mjj - self.median) / self.sigma)

    def compute_pdf(self, mjj: Floats) -> Floats:
        standardised = (mjj - self.median) / self.sigma
        return np.exp(-(standardised**2) / 2) / (self.sigma * np.sqrt(2 * np.pi))


class HistogramShape:
    """A histogram's shape, with a monotone cubic through its cumulative sum so that it can be shifted smoothly."""

    def __init__(self, edges: Floats, values: Floats) -> None:
        cumulative = np.append(0, np.cumsum(values))
        cumulative /= cumulative[-1]
        self._cdf = PchipInterpolator(edges, cumulative)
        self._range = (edges[0], edges[-1])
        self.median = float(np.interp(0.5, cumulative, edges))
        self.upper_quantile = float(np.interp(ndtr(1), cumulative, edges))

    def compute_cdf(self, mjj: Floats) -> Floats:
        return self._cdf(np.clip(mjj, *self._range))

    def compute_pdf(self, mjj: Floats) -> Floats:
        return np.where(mjj == np.clip(mjj, *self._range), self._cdf(mjj, nu=1), 0)


def smooth_histogram(edges: Floats, counts: Floats) -> Floats:
    """Return the fit of a natural cubic spline to the logarithm of a histogram of effective `counts`.

    A smooth background cannot follow a histogram's noise, so the noise would count as sensitivity. Unlike a kernel,
    the spline does not widen a peak. Its knots are at quantiles, more for more events, and its tails are exponential.
    A peak of a few bins is returned unchanged.
    """
    total = counts.sum()
    centres = (edges[1:] + edges[:-1]) / 2
    outermost_sigma = -ndtri(min(EVENTS_BEYOND_KNOTS / total, 0.1))
    levels = ndtr(np.linspace(-outermost_sigma, outermost_sigma, round(2 * total**0.2) + 1))
    knots = centres[np.unique(np.searchsorted(np.cumsum(counts), levels * total))]
    if np.count_nonzero(counts) <= len(knots) or len(knots) < 4:
        return counts

    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    clipped = centres.clip(knots[0], knots[-1])
    basis = spline(clipped).T + spline(clipped, nu=1).T * (centres - clipped)
    # From the logarithm of the histogram near each knot, Newton's method takes a few steps instead of dozens.
    density = np.convolve(counts, np.ones(5) / 5, "same") / np.diff(edges)
    log_initial = np.log(np.diff(edges)) + np.log(np.interp(knots, centres, density)) @ basis
    function = LogLinear.from_basis(log_initial, basis)
    fit = fit_batch(Likelihood(function), counts[None])
    if not fit.converged[0]:
        raise NoResultError("the fit of the signal's shape did not converge")
    return function(fit.parameters[0])


@dataclass(frozen=True, eq=False)
class Resonance:
    """A shape in bins. Each nuisance parameter is a log-normal factor on its rate, its mass and its relative width."""

    shape: Shape
    edges: Floats
    uncertainties: Uncertainties
    variations: Mapping[str, Floats] = field(default_factory=dict)
    """Further `effects`, which the run measured."""

    @property
    def size(self) -> int:
        """The yield, and a pull for each of `effects`."""
        return 1 + len(self.effects)

    @cached_property
    def fractions(self) -> Floats:
        """The nominal fraction of its events in each bin."""
        return np.maximum(np.diff(self.shape.compute_cdf(self.edges)), 0)

    @cached_property
    def effects(self) -> dict[str, Floats]:
        """By nuisance parameter, the logarithms of its factors at a pull of one. A variation replaces a namesake."""
        assumed = {name: np.log1p(size) * np.eye(3)[EFFECT_INDICES[name]] for name, size in self.uncertainties}
        return assumed | dict(self.variations)

    @cached_property
    def log_kappa(self) -> Floats:
        """`effects` as a matrix, (nuisance parameters, 3)."""
        return np.array(list(self.effects.values()))

    @property
    def principal_pulls(self) -> Floats:
        """A few orthonormal rows of pulls, which together have all the effects."""
        return np.linalg.svd(self.log_kappa.T, full_matrices=False).Vh if self.variations else np.eye(len(self.effects))

    def select_rows(self, rows: Indices) -> Self:
        """Return this signal, which all rows of a batch share."""
        return self

    def __call__(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the counts, (rows, bins), and their derivatives by the yield and the pulls, (rows, size, bins)."""
        yields = parameters[:, :1]
        rate, scale, resolution = np.exp(parameters[:, 1:] @ self.log_kappa).T[..., None]
        from_median = (self.edges / scale - self.shape.median) / resolution
        nominal_edges = self.shape.median + from_median
        fractions = np.maximum(np.diff(self.shape.compute_cdf(nominal_edges)), 0)

        density = self.shape.compute_pdf(nominal_edges)
        by_scale = -np.diff(density * self.edges) / (scale * resolution)
        by_resolution = -np.diff(density * from_median)
        by_pull = self.log_kappa @ np.stack([fractions, by_scale, by_resolution], axis=1)
        slopes = rate[..., None] * np.hstack([fractions[:, None], yields[..., None] * by_pull])
        return yields * rate * fractions, slopes
