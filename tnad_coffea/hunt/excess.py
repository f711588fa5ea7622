"""Fit signals of fixed shape to batches of spectra, on one background function or on a whole envelope."""

from typing import NamedTuple

import numpy as np

from tnad_coffea.hunt.envelope import BackgroundFits, Envelope, compute_interval
from tnad_coffea.hunt.likelihood import Floats, Indices, Likelihood, LogLinear, Template
from tnad_coffea.hunt.minimisers import Minima, fit_batch

MIN_INDEPENDENT_FRACTION = 1e-9  # of a signal's information, below which it is degenerate with the background


def compute_score(background: Floats, counts: Floats, fractions: Floats) -> Floats:
    """Return the derivative of ln L by the signal yield at zero, for each row."""
    return np.vecdot(counts / background - 1, fractions)


def fit_excess(function: LogLinear, null: Minima, counts: Floats, fractions: Floats) -> Minima:
    """Fit a non-negative signal yield, which is the last parameter, to each row of `counts`.

    Args:
        function: the background.
        null: its background-only fit to each row.
        counts: (rows, bins).
        fractions: the signal's shape, (bins,) or (rows, bins).
    """
    rows = np.flatnonzero(compute_score(function(null.parameters), counts, fractions) > 0)
    parameters = np.column_stack([null.parameters, np.zeros(len(counts))])
    parameters[rows, -1] = 1
    likelihood = Likelihood(function, Template(fractions)).select_rows(rows)
    fit = fit_batch(likelihood, counts[rows], parameters[rows])

    result = Minima(parameters, null.cost.copy(), null.converged.copy())
    result.parameters[rows] = fit.parameters
    result.cost[rows] = np.minimum(fit.cost, null.cost[rows])
    result.converged[rows] &= fit.converged
    return result


def compute_yield_error(function: LogLinear, parameters: Floats, fractions: Floats) -> Floats:
    """Return the statistical error on the yield at each row of `parameters`, with the yield taken as at least one.

    It is infinite where the signal is degenerate with the background.
    """
    parameters = np.column_stack([parameters[:, :-1], np.maximum(parameters[:, -1], 1)])
    information = Likelihood(function, Template(fractions))(parameters, function.expected).information
    background_block = information[:, :-1, :-1] * (1 + 1e-12 * np.eye(function.size)) + 1e-100 * np.eye(function.size)
    mixed = information[:, :-1, -1]
    total = information[:, -1, -1]
    independent = total - np.vecdot(mixed, np.linalg.solve(background_block, mixed[..., None])[..., 0])
    is_measurable = independent > MIN_INDEPENDENT_FRACTION * total
    return np.where(is_measurable, np.where(is_measurable, independent, 1) ** -0.5, np.inf)


@np.errstate(all="ignore")
def approximate_known_q0(background: Floats, counts: Floats, fractions: Floats) -> Floats:
    """Return an estimate of q₀ on a known `background`, (rows, signals), for each row of `counts` and of `fractions`.

    The events are treated as if they all had the same ratio of signal to background, which is exact both for one event
    and for many.
    """
    inverse_background = 1 / np.maximum(background, 1e-100)
    ratio_sum = (counts * inverse_background) @ fractions.T
    squared_ratio_sum = (counts * inverse_background**2) @ (fractions**2).T
    excess_ratio = ratio_sum / fractions.sum(axis=1)
    q0 = 2 * ratio_sum**2 / squared_ratio_sum * (np.log(excess_ratio) - 1 + 1 / excess_ratio)
    return np.where(excess_ratio > 1, q0, 0)


def approximate_q0(function: LogLinear, null: Minima, counts: Floats, fractions: Floats) -> Floats:
    """Return `approximate_known_q0` on each row's `null` fit, corrected for the part of a signal that it absorbs.

    The correction is of first order, so the estimate is low where a few events pull the fit a long way.
    """
    # The function's basis is orthonormal at θ = 0.
    absorbed = np.square(fractions @ function.basis.T).sum(axis=1) / (fractions**2 @ (1 / function.expected) + 1e-300)
    q0 = approximate_known_q0(function(null.parameters), counts, fractions)
    return q0 / np.maximum(1 - absorbed, MIN_INDEPENDENT_FRACTION)


class YieldProfile(NamedTuple):
    """The fits of one signal to one spectrum with each candidate of an envelope. Arrays are (candidates,)."""

    q0: float
    """The profile likelihood ratio, with the choice of function profiled both with and without the signal."""
    yields: Floats
    """A deficit is given to first order, since no likelihood exists below zero expected counts."""
    errors: Floats
    cost: Floats
    """The penalised −ln L at each of `yields`; infinite where a fit did not converge."""
    parameters: list[Floats]
    """The background's θ at each fit."""

    @property
    def best_index(self) -> int:
        """The candidate that fits best with the signal."""
        return int(self.cost.argmin())

    @property
    def error(self) -> float:
        """Half the width of the yield's 68% interval, over the parameters and the choice of function."""
        low, high = compute_interval(self.yields, self.errors, self.cost)
        return float(high - low) / 2

    def find_minimisers(self, yields: Floats) -> Indices:
        """Return the candidates that, to second order, have the lowest cost at any of these signal `yields`."""
        cost = self.cost + ((yields[:, None] - self.yields) / self.errors) ** 2 / 2
        return np.unique([self.best_index, *cost.argmin(axis=1)])


def profile_yields(envelope: Envelope, counts: Floats, fractions: Floats) -> list[YieldProfile]:
    """Fit a signal to a spectrum with each candidate, for each row of `counts` and of `fractions`.

    Both are (rows, bins), and either may have a single row, which is then used for all.
    """
    row_count = max(len(counts), len(fractions))
    rows = np.arange(row_count) % len(counts)
    null = envelope.fit_background(counts).select_rows(rows)
    counts = counts[rows]
    fractions = np.broadcast_to(fractions, counts.shape)

    columns = [_fit_candidate(envelope, index, null, counts, fractions) for index in range(len(envelope.candidates))]
    thetas, yields, errors, cost = zip(*columns, strict=True)
    profiles = []
    for row in range(row_count):
        profile = YieldProfile(
            q0=0.0,
            yields=np.array([column[row] for column in yields]),
            errors=np.array([column[row] for column in errors]),
            cost=np.array([column[row] for column in cost]),
            parameters=[theta[row] for theta in thetas],
        )
        if profile.yields[profile.best_index] > 0 and np.isfinite(profile.cost.min()):
            profile = profile._replace(q0=max(2 * float(null.cost[:, row].min() - profile.cost.min()), 0))
        profiles.append(profile)
    return profiles


def _fit_candidate(
    envelope: Envelope, index: int, null: BackgroundFits, counts: Floats, fractions: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return each row's θ, yield, error and penalised cost for one candidate."""
    candidate = envelope.candidates[index]
    function = candidate.function
    fit = fit_excess(function, null.minima[index], counts, fractions)
    theta = fit.parameters[:, :-1]
    errors = compute_yield_error(function, fit.parameters, fractions)
    is_deficit = (fit.parameters[:, -1] == 0) & np.isfinite(errors)
    deficit_error = np.where(is_deficit, errors, 0)
    deficit_pull = compute_score(function(theta), counts, fractions) * deficit_error
    yields = fit.parameters[:, -1] + deficit_pull * deficit_error
    return theta, yields, errors, candidate.compute_cost(fit) - deficit_pull**2 / 2
