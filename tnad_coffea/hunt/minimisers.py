"""Two minimisers of the one likelihood: Fisher scoring for batches, and Minuit for the reported fit of an excess."""

import warnings
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from iminuit import Minuit
from iminuit.util import IMinuitWarning

from tnad_coffea.hunt.likelihood import Expansion, Floats, Indices, Likelihood, Mask

TOLERANCE = 1e-4  # on the estimated distance to the minimum of −ln L, as in Migrad
STALL_STEPS = 100  # a batch ends if this many steps lower no row's cost by `TOLERANCE`


class NoResultError(Exception):
    """A fit failed or had too few events. The message is reported instead of the numbers."""


class Minima(NamedTuple):
    """The fit of each row of a batch."""

    parameters: Floats
    cost: Floats
    converged: Mask

    def select_rows(self, rows: slice | Mask | Indices) -> Minima:
        """Return the fits of these rows."""
        return Minima(self.parameters[rows], self.cost[rows], self.converged[rows])


@np.errstate(over="ignore", invalid="ignore")  # a step that overflows is rejected
def fit_batch(
    likelihood: Likelihood,
    counts: Floats,
    initial: Floats | None = None,
    fixed_index: int | None = None,
    max_steps: int = 200,
) -> Minima:
    """Fit each row of `counts` by Newton steps with Fisher's information and a backtracking line search.

    Args:
        likelihood: what to minimise.
        counts: (rows, bins). There may be no rows.
        initial: (rows, parameters); zeros by default.
        fixed_index: a parameter that keeps its initial value.
        max_steps: the number of evaluations after which a row counts as not converged.
    """
    row_count = len(counts)
    parameters = np.zeros((row_count, likelihood.size)) if initial is None else initial.copy()
    step = np.zeros_like(parameters)
    cost = np.full(row_count, np.inf)
    converged = np.zeros(row_count, bool)
    linear_gain = np.zeros(row_count)  # the decrease in cost along each step, to first order
    # A toy with fewer filled bins than parameters is singular, and so is a background that has underflowed.
    identity = np.eye(likelihood.size)
    damping = 1 + 1e-10 * identity
    ridge = 1e-100 * identity
    if fixed_index is not None:
        damping[fixed_index] = damping[:, fixed_index] = 0
        ridge[fixed_index, fixed_index] = 1

    earlier_cost = cost.copy()
    for step_count in range(1, max_steps + 1):
        active = np.flatnonzero(~converged)
        if not len(active):
            break
        if step_count % STALL_STEPS == 0:
            if not (cost[active] < earlier_cost[active] - TOLERANCE).any():
                break
            earlier_cost = cost.copy()
        trial = likelihood.select_rows(active)(parameters[active] + step[active], counts[active])
        is_accepted = trial.cost < cost[active] - linear_gain[active] / 10
        accepted = active[is_accepted]
        parameters[accepted] += step[accepted]
        cost[accepted] = trial.cost[is_accepted]
        step /= 2
        linear_gain /= 2

        gradient = trial.gradient[is_accepted]
        if fixed_index is not None:
            gradient[:, fixed_index] = 0
        information = trial.information[is_accepted] * damping + ridge
        newton_step = -np.linalg.solve(information, gradient[..., None])[..., 0]
        step[accepted] = newton_step
        linear_gain[accepted] = np.abs(np.vecdot(newton_step, gradient))
        converged[accepted] = linear_gain[accepted] < 2 * TOLERANCE
    return Minima(parameters, cost, converged)


def fit_minuit(likelihood: Likelihood, counts: Floats, initial: Floats) -> tuple[Floats, Floats]:
    """Return one spectrum's best parameters and their covariance, from Migrad and Hesse.

    Raises:
        NoResultError: if the minimum is not valid.
    """

    @lru_cache(maxsize=1)
    def evaluate_likelihood(*parameters: float) -> Expansion:
        return likelihood(np.array([parameters]), counts[None])

    minuit = Minuit(
        lambda parameters: evaluate_likelihood(*parameters).cost[0],
        initial,
        grad=lambda parameters: evaluate_likelihood(*parameters).gradient[0],
    )
    minuit.errordef = Minuit.LIKELIHOOD
    minuit.errors = 0.01 * np.diag(evaluate_likelihood(*initial).information[0]) ** -0.5
    with warnings.catch_warnings(action="ignore", category=IMinuitWarning):  # about an invalid minimum
        minuit.migrad().hesse()
    if not minuit.valid or minuit.covariance is None:
        raise NoResultError("the fit did not converge")
    return np.array(minuit.values), np.array(minuit.covariance)
