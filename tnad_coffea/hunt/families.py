"""The families of background functions. The logarithm of each is linear in its coefficients."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import log_softmax

from tnad_coffea.hunt.likelihood import Floats, LogLinear
from tnad_coffea.hunt.turn_on import TurnOnTerm

Family = Literal["dijet", "exponential", "modified_dijet"]

FAMILY_TERMS: dict[Family, Callable[[Floats], list[Floats]]] = {
    # p₀ (1 − x)^p₁ / x^(p₂ + p₃ ln x + p₄ ln² x)
    "dijet": lambda x: [np.log1p(-x), -np.log(x), -(np.log(x) ** 2), -(np.log(x) ** 3)],
    # p₀ exp(−p₂ x − p₃ x² − p₄ x³) / x^p₁
    "exponential": lambda x: [-np.log(x), -x, -(x**2), -(x**3)],
    # p₀ (1 − ∛x)^p₁ / x^(p₂ + p₃ ln x + p₄ ln² x)
    "modified_dijet": lambda x: [np.log1p(-np.cbrt(x)), -np.log(x), -(np.log(x) ** 2), -(np.log(x) ** 3)],
}
"""The terms that p₁, p₂, … multiply in the logarithm, as functions of x = m_jj/√s."""

NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(5)


class FunctionForm(NamedTuple):
    """One background function."""

    family: Family
    order: int
    """The number of the family's coefficients, p₀ included."""
    turn_on: TurnOnTerm | None = None


class BinQuadrature:
    """Integrates functions over bins, to first order in their difference from a reference density.

    The logarithm of a bin's integral is then linear in the coefficients, with each term averaged over the bin's events.
    The error is of second order in the difference of the slopes across one bin.

    Args:
        edges: in GeV.
        sqrt_s: in GeV.
        reference: the coefficients (ln p₀, p₁, …) of the dijet function that is the reference density.
    """

    def __init__(self, edges: Floats, sqrt_s: float, reference: Floats) -> None:
        half_widths = np.diff(edges)[:, None] / 2
        self._mjj = edges[:-1, None] + half_widths * (1 + NODES)
        self._x = self._mjj / sqrt_s
        log_weights = np.log(half_widths * NODE_WEIGHTS / sqrt_s)
        log_density = np.tensordot(reference, self._evaluate_terms("dijet", len(reference)), 1)
        log_fractions = log_softmax(log_density + log_weights, axis=1)
        self._fractions = np.exp(log_fractions)
        self._offset = np.vecdot(self._fractions, log_weights - log_fractions)

    def build_function(self, form: FunctionForm) -> LogLinear:
        """Return the counts in each bin as a function of (ln p₀, p₁, …), and then t if there is a turn-on term."""
        basis = np.vecdot(self._fractions, self._evaluate_terms(form.family, form.order))
        if form.turn_on:
            basis = np.vstack([basis, -self.average_deficit(form.turn_on)])
        return LogLinear.from_basis(self._offset, basis)

    def average_deficit(self, term: TurnOnTerm) -> Floats:
        """Return a turn-on term's mean deficit in each bin."""
        return np.vecdot(self._fractions, term.compute_deficit(self._mjj))

    def _evaluate_terms(self, family: Family, order: int) -> Floats:
        return np.stack([np.ones_like(self._x), *FAMILY_TERMS[family](self._x)][:order])
