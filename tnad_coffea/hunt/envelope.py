"""Discrete profiling of the background function (Dauncey, Kenzie, Wardle and Davies, arXiv:1408.6865).

The choice of function is a nuisance parameter: −ln L is the lowest of several functions' costs, each with a penalty
for its extra parameters. Unlike the outcome of an F-test, that minimum is continuous in the counts.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from tnad_coffea.hunt.families import BinQuadrature, FunctionForm
from tnad_coffea.hunt.likelihood import Floats, Indices, Likelihood, LogLinear, Mask
from tnad_coffea.hunt.minimisers import Minima, NoResultError, fit_batch
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.turn_on import list_turn_on_terms

THRESHOLD_WINDOW = 1.1  # the events up to this multiple of the fit's start measure the size of a spectrum
EVENTS_FOR_EXTRA_ORDER = (400, 4000, 40_000)
EVENTS_FOR_TURN_ON = 150
MAX_PENALTY = 50  # in −ln L: such a function could only matter beyond 10σ
MIN_FREE_BINS = 3
MIN_SPECTRAL_INDEX = 3  # QCD falls as the fifth power of m_jj, or faster
TURN_ON_BIN_COUNT = 3
TYPICAL_COEFFICIENTS = np.array([0.0, 10, 5])


class Penalties(NamedTuple):
    """What is added to −ln L for each order, and for a turn-on term, which has a size and a position."""

    orders: dict[int, float]
    turn_on: float


class Candidate(NamedTuple):
    """One function of an envelope."""

    form: FunctionForm
    function: LogLinear
    """With θ = 0 at its background-only fit to the envelope's spectrum."""
    penalty: float
    """Added to −ln L."""
    max_log_steps: Floats
    """(bins − 1,): the change in the logarithm of the counts from bin to bin, for a spectrum that only just falls."""

    def compute_slope_violations(self, log_expected: Floats) -> Floats:
        """Return by how many of this function's standard errors each step, (rows, bins − 1), exceeds its maximum."""
        errors = np.linalg.norm(np.diff(self.function.basis), axis=0) + 1e-100
        return (np.diff(log_expected) - self.max_log_steps) / errors

    def compute_cost(self, fit: Minima) -> Floats:
        """Return the penalised −ln L of each fit, with or without a signal; infinite where it did not converge.

        A background must fall, or it could bend into a strong peak and hide it. The second penalty is what that
        constraint would cost, to second order. It spares the first bins, where a turn-on may end.
        """
        theta = fit.parameters[:, : self.function.size]
        violations = self.compute_slope_violations(self.function.offset + theta @ self.function.basis)
        slope_penalty = violations[:, TURN_ON_BIN_COUNT:].max(axis=1, initial=0) ** 2 / 2
        return np.where(fit.converged, fit.cost + self.penalty + slope_penalty, np.inf)


class BackgroundFits(NamedTuple):
    """The background-only fits of a batch of spectra with each candidate of an envelope."""

    minima: list[Minima]
    cost: Floats
    """(candidates, rows): −ln L plus the penalty; infinite where a fit did not converge."""

    def select_rows(self, rows: Mask | Indices) -> BackgroundFits:
        """Return the fits of these rows."""
        return BackgroundFits([minima.select_rows(rows) for minima in self.minima], self.cost[:, rows])


@dataclass(frozen=True, eq=False)
class Envelope:
    """The candidate functions for one spectrum in one range."""

    edges: Floats
    counts: Floats
    candidates: list[Candidate]
    cost: Floats
    """(candidates,): the penalised −ln L of each background-only fit to `counts`."""

    @property
    def best(self) -> Candidate:
        """The candidate of lowest cost."""
        return self.candidates[self.cost.argmin()]

    def fit_background(self, counts: Floats) -> BackgroundFits:
        """Fit each row of `counts`, which should resemble the envelope's spectrum, with every candidate."""
        minima = [fit_batch(Likelihood(candidate.function), counts) for candidate in self.candidates]
        cost = [candidate.compute_cost(fit) for candidate, fit in zip(self.candidates, minima, strict=True)]
        return BackgroundFits(minima, np.array(cost))

    def compute_band(self) -> tuple[Floats, Floats]:
        """Return the bounds of each bin's 68% interval, over the parameters and the choice of function."""
        functions = [candidate.function for candidate in self.candidates]
        log_expected = np.array([function.offset for function in functions])
        log_errors = np.array([np.linalg.norm(function.basis, axis=0) for function in functions])
        low, high = compute_interval(log_expected, log_errors, self.cost[:, None])
        return np.exp(low), np.exp(np.minimum(high, np.log(self.counts.sum())))


def compute_interval(values: Floats, errors: Floats, cost: Floats) -> tuple[Floats, Floats]:
    """Return the interval in which the lowest of several parabolas is within 1/2 of its minimum.

    Args:
        values: (candidates, ...), where each parabola has its minimum.
        errors: the same shape, the distance at which each has risen by 1/2.
        cost: broadcastable to that shape, the minimum of each.
    """
    margin = 1 - 2 * (cost - cost.min(axis=0))
    half_widths = errors * np.sqrt(np.maximum(margin, 0))
    low = np.where(margin > 0, values - half_widths, np.inf)
    high = np.where(margin > 0, values + half_widths, -np.inf)
    return low.min(axis=0), high.max(axis=0)


def fit_envelope(counts: Floats, edges: Floats, settings: HuntSettings, weight: Floats | float = 1) -> Envelope:
    """Fit every candidate function to one spectrum.

    Args:
        counts: (bins,).
        edges: (bins + 1,), in GeV.
        settings: the families, the orders and their penalty.
        weight: the number of events that each count stands for, by bin.

    Raises:
        NoResultError: if there are too few events, or no fit converges.
    """
    lowest_order = settings.orders[0]
    if counts.sum() < settings.min_events:
        raise NoResultError(
            f"too few events: {int(counts.sum())} in the fit range, and min_events is {settings.min_events}"
        )
    if (filled_count := np.count_nonzero(counts)) <= lowest_order:
        raise NoResultError(f"too few filled bins: {filled_count}, for {lowest_order} parameters")

    quadrature, reference = _fit_reference(counts, edges, settings, weight)
    penalties = _compute_penalties(_count_threshold_events(counts, edges, weight), settings)
    log_mjj = np.log(edges[1:] * edges[:-1]) / 2
    max_log_steps = np.diff(np.log(np.diff(edges) / weight) - MIN_SPECTRAL_INDEX * log_mjj)
    fits: list[tuple[Candidate, float]] = []

    def add_candidate(form: FunctionForm) -> None:
        penalty = penalties.orders[form.order]
        if form.turn_on:
            penalty += penalties.turn_on + form.turn_on.compute_end_penalty(edges[0])
        has_enough_bins = form.order + bool(form.turn_on) <= len(counts) - MIN_FREE_BINS
        if penalty <= MAX_PENALTY and has_enough_bins:
            function = _approximate_counts(quadrature, form, reference, weight)
            fit = fit_batch(Likelihood(function), counts[None])
            if fit.converged[0]:
                function = function.recentre(fit.parameters[0])
                candidate = Candidate(form, function, penalty, max_log_steps)
                (cost,) = candidate.compute_cost(fit._replace(parameters=np.zeros((1, function.size))))
                fits.append((candidate, cost))

    for family, order in product(settings.families, settings.orders):
        add_candidate(FunctionForm(family, order))
    if not fits:
        raise NoResultError("the background fit did not converge")
    if settings.turn_on:
        terms = list_turn_on_terms(edges[0])
        deficits = np.array([quadrature.average_deficit(term) for term in terms])
        end_penalties = np.array([term.compute_end_penalty(edges[0]) for term in terms])
        for plain, _ in fits.copy():
            pulls = _compute_deficit_pulls(plain.function, counts, deficits)
            gains = pulls * np.abs(pulls) / 2 - end_penalties
            add_candidate(plain.form._replace(turn_on=terms[gains.argmax()]))
            # A signal near the start steers that choice, so the most usual term is always among the candidates.
            if plain.form.order == lowest_order and gains.argmax():
                add_candidate(plain.form._replace(turn_on=terms[0]))
    return Envelope(edges, counts, [candidate for candidate, _ in fits], np.array([cost for _, cost in fits]))


def _compute_deficit_pulls(function: LogLinear, counts: Floats, deficits: Floats) -> Floats:
    """Return the significance of each row of `deficits` as a term of `function`, by the score test."""
    changes = deficits * function.expected
    total_variance = np.vecdot(changes, deficits)
    variance = total_variance - np.square(changes @ function.basis.T).sum(axis=1)
    return deficits @ (function.expected - counts) / np.sqrt(np.maximum(variance, 1e-6 * total_variance + 1e-300))


def _count_threshold_events(counts: Floats, edges: Floats, weight: Floats | float) -> float:
    """Return the size of a spectrum, measured just above its start, where a tested resonance adds almost nothing."""
    if np.ndim(weight):  # simulation holds no resonance, and may have most of its events at high mass
        return float(counts.sum())
    cumulative = np.append(0, np.cumsum(counts))
    return max(float(np.interp(THRESHOLD_WINDOW * edges[0], edges, cumulative)), 1)


def _compute_penalties(threshold_count: float, settings: HuntSettings) -> Penalties:
    """On few events an extra parameter is never needed, and can bend into a peak, so its penalty grows smoothly."""
    parameter_penalty = float(chdtri(1, settings.f_test_level)) / 2
    steps = parameter_penalty + (np.array(EVENTS_FOR_EXTRA_ORDER) / threshold_count) ** 2 / 2
    return Penalties(
        orders={order: float(steps[: order - settings.orders[0]].sum()) for order in settings.orders},
        turn_on=2 * parameter_penalty + (EVENTS_FOR_TURN_ON / threshold_count) ** 2 / 2,
    )


def _fit_reference(
    counts: Floats, edges: Floats, settings: HuntSettings, weight: Floats | float
) -> tuple[BinQuadrature, Floats]:
    """Return a quadrature around a dijet function's fit to `counts`, and that fit's expected counts."""
    form = FunctionForm("dijet", len(TYPICAL_COEFFICIENTS))
    quadrature = BinQuadrature(edges, settings.sqrt_s, TYPICAL_COEFFICIENTS)
    expected = quadrature.build_function(form)(TYPICAL_COEFFICIENTS) / weight
    expected *= counts.sum() / expected.sum()
    for _ in range(2):  # the second time, the averages over each bin are those of this spectrum
        function = _approximate_counts(quadrature, form, expected, weight)
        fit = fit_batch(Likelihood(function), counts[None])
        if not fit.converged[0]:
            raise NoResultError("the background fit did not converge")
        quadrature = BinQuadrature(edges, settings.sqrt_s, function.origin + fit.parameters[0] @ function.frame)
        expected = function(fit.parameters[0])
    return quadrature, expected


def _approximate_counts(
    quadrature: BinQuadrature, form: FunctionForm, expected: Floats, weight: Floats | float
) -> LogLinear:
    """Return a function with θ = 0 at its weighted least-squares fit to the logarithm of `expected`."""
    function = quadrature.build_function(form)
    function = replace(function, offset=function.offset - np.log(weight))
    # The floor keeps the function near `expected` in empty bins too.
    root_weights = np.sqrt(expected + 1e-3)
    target = np.log(expected) - function.offset
    coefficients, *_ = np.linalg.lstsq((function.basis * root_weights).T, target * root_weights)
    return function.recentre(coefficients)
