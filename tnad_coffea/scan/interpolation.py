"""Predict the counts in a window of m_jj from its neighbours, as a baseline times a smooth factor."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from tnad_coffea.hunt.likelihood import Floats, Mask

MAX_STEPS = 25
MAX_LOG_STEP = 1.5
TOLERANCE = 1e-3  # on the estimated distance to the minimum of −ln L
MIN_P_VALUE = 1e-300


class FactorFit(NamedTuple):
    """The fit of each row of a batch."""

    coefficients: Floats
    """(rows, terms), of the factor's logarithm."""
    covariance: Floats
    log_evidence: Floats
    """(rows,): the marginal likelihood in Laplace's approximation, up to a term that no prior changes."""

    def predict_counts(self, baseline: Floats, terms: Floats) -> tuple[Floats, Floats]:
        """Return the counts (rows, bins) over `baseline`, given the bins' `terms`, and each sum's relative variance."""
        counts = baseline * np.exp(np.minimum(self.coefficients @ terms, 50))
        gradient = counts @ terms.T / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
        return counts, np.vecdot(gradient, np.matvec(self.covariance, gradient))


def fit_factor(counts: Floats, baseline: Floats, terms: Floats, prior_widths: Floats) -> FactorFit:
    """Fit Poisson `counts` as `baseline` × exp(coefficients · terms), by Newton's method.

    Args:
        counts: (rows, bins).
        baseline: (rows, bins), zero only where `counts` is.
        terms: (terms, bins), the first of which is constant.
        prior_widths: (terms,) of a normal prior at zero on each coefficient.
    """
    precision = prior_widths**-2.0
    products = (terms[:, None] * terms).reshape(len(terms) ** 2, -1).T
    coefficients = np.zeros((len(counts), len(terms)))
    coefficients[:, 0] = np.log((counts.sum(axis=1) + precision[0]) / (baseline.sum(axis=1) + precision[0]))
    hessian = np.empty((len(counts), len(terms), len(terms)))
    is_active: Mask = np.ones(len(counts), bool)
    for _ in range(MAX_STEPS):
        expected = baseline[is_active] * np.exp(coefficients[is_active] @ terms)
        gradient = (counts[is_active] - expected) @ terms.T - coefficients[is_active] * precision
        hessian[is_active] = (expected @ products).reshape(-1, len(terms), len(terms)) + np.diag(precision)
        step = np.linalg.solve(hessian[is_active], gradient[..., None])[..., 0]
        largest_change = np.max((step @ terms) * (baseline[is_active] > 0), axis=1, initial=MAX_LOG_STEP, keepdims=True)
        coefficients[is_active] += step * (MAX_LOG_STEP / largest_change)
        is_active[is_active] = np.vecdot(step, gradient) > 2 * TOLERANCE
        if not is_active.any():
            break

    log_factor = coefficients @ terms
    log_likelihood = np.sum(counts * log_factor - baseline * np.exp(np.minimum(log_factor, 50)), axis=1)
    log_prior = (np.log(precision).sum() - coefficients**2 @ precision) / 2
    log_evidence = log_likelihood + log_prior - np.linalg.slogdet(hessian).logabsdet / 2
    return FactorFit(coefficients, np.linalg.inv(hessian), log_evidence)


def compute_p_values(observed: Floats, expected: Floats, relative_variance: Floats) -> Floats:
    """Return the probability of at least `observed` events, on a background with this mean and relative variance.

    The background is treated as if a control region of 1 / `relative_variance` events had measured it. For such a
    region this is the exact binomial test (Z_Bi of Cousins, Linnemann and Tucker), which holds for any count.

    >>> float(compute_p_values(np.array(3.0), np.array(1.0), np.array(1e-9)).round(4))  # 1 − 2.5 / e
    0.0803
    """
    control_count = 1 / np.maximum(relative_variance, 1e-12)
    window_fraction = expected / (expected + control_count)
    p_values = betainc(np.maximum(observed, 1e-300), control_count + 1, window_fraction)
    return np.where(expected > 0, np.maximum(p_values, MIN_P_VALUE), 1)
