"""The binned likelihood of the hunt, for a batch of spectra at once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Indices = NDArray[np.int64]
type Mask = NDArray[np.bool_]

LOG_RANGE = (-600.0, 100.0)  # keeps an extrapolated or diverging function finite and above zero


@dataclass(frozen=True, eq=False)
class LogLinear:
    """Expected counts exp(offset + θ · basis), where θ are steps along `frame` from the coefficients `origin`."""

    offset: Floats
    """(bins,)."""
    basis: Floats
    """(parameters, bins)."""
    origin: Floats
    frame: Floats
    """(parameters, coefficients)."""

    @classmethod
    def from_basis(cls, offset: Floats, basis: Floats) -> Self:
        """Return the function whose parameters θ are the coefficients of `basis`."""
        return cls(offset, basis, np.zeros(len(basis)), np.eye(len(basis)))

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.basis)

    @cached_property
    def expected(self) -> Floats:
        """The counts at θ = 0."""
        return self(np.zeros(self.size))

    @cached_property
    def basis_products(self) -> Floats:
        """(bins, parameters²): the product of each pair of basis rows."""
        products = self.basis[:, None] * self.basis
        return products.reshape(self.size**2, len(self.offset)).T

    def __call__(self, theta: Floats) -> Floats:
        """Return the counts, (..., bins), at the parameters `theta`, (..., parameters)."""
        return np.exp((self.offset + theta @ self.basis).clip(*LOG_RANGE))

    def select_bins(self, bins: Mask | slice) -> Self:
        """Return the same function in a subset of its bins."""
        return replace(self, offset=self.offset[bins], basis=self.basis[:, bins])

    def recentre(self, theta: Floats) -> Self:
        """Return the same functions with θ = 0 at `theta`, and parameters uncorrelated there, in standard errors.

        The dijet function's own parameters are too correlated to fit in double precision.
        """
        weighted_basis = self.basis * np.sqrt(self(theta))
        whitening = np.linalg.inv(np.linalg.qr(weighted_basis.T, mode="r")).T
        return type(self)(
            offset=self.offset + theta @ self.basis,
            basis=whitening @ self.basis,
            origin=self.origin + theta @ self.frame,
            frame=whitening @ self.frame,
        )


class Signal(Protocol):
    """A signal's expected counts, as a function of its yield and its pulls."""

    @property
    def size(self) -> int:
        """The number of parameters: the yield, then any pulls."""

    def __call__(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the counts, (rows, bins), and their derivatives, (rows, size, bins). The latter may omit rows."""

    def select_rows(self, rows: Indices) -> Signal:
        """Return the signal of these rows of a batch."""


@dataclass(frozen=True, eq=False)
class Template:
    """A fixed shape, whose only parameter is its yield."""

    fractions: Floats
    """The fraction of the events in each bin: (bins,), or (rows, bins) for one shape per row of a batch."""
    size = 1

    def __call__(self, parameters: Floats) -> tuple[Floats, Floats]:
        return parameters * self.fractions, self.fractions[..., None, :]

    def select_rows(self, rows: Indices) -> Template:
        return self if self.fractions.ndim == 1 else Template(self.fractions[rows])


class Expansion(NamedTuple):
    """−ln L to second order, for each row of a batch."""

    cost: Floats
    gradient: Floats
    information: Floats
    """Fisher's, which unlike the Hessian is positive however few events there are."""


@dataclass(frozen=True)
class Likelihood:
    """Poisson counts around a background plus a signal, with a unit Gaussian constraint on each of the signal's pulls.

    A row of parameters is the background's θ, then the signal's yield, then its pulls.
    """

    background: LogLinear
    signal: Signal | None = None

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.background.size + (self.signal.size if self.signal else 0)

    def select_rows(self, rows: Indices) -> Likelihood:
        """Return the likelihood of these rows of a batch."""
        return Likelihood(self.background, self.signal.select_rows(rows)) if self.signal else self

    def build_parameters(self, yields: Floats) -> Floats:
        """Return a row of parameters for each signal yield, with every other parameter at zero."""
        return np.outer(yields, np.arange(self.size) == self.background.size)

    def compute_expected(self, parameters: Floats) -> Floats:
        """Return the expected counts, (rows, bins)."""
        theta, signal_parameters = np.hsplit(parameters, [self.background.size])
        background = self.background(theta)
        return background + self.signal(signal_parameters)[0] if self.signal else background

    @np.errstate(all="ignore")
    def __call__(self, parameters: Floats, counts: Floats) -> Expansion:
        """Return −ln L, less that of a perfect fit. It is infinite where an expected count is not positive."""
        size = self.background.size
        basis = self.background.basis
        block_shape = (len(parameters), size, size)
        background = self.background(parameters[:, :size])
        if self.signal is None:
            information = (background @ self.background.basis_products).reshape(block_shape)
            return Expansion(compute_deviance(counts, background) / 2, (background - counts) @ basis.T, information)

        signal, slopes = self.signal(parameters[:, size:])
        expected = background + signal
        is_constrained = np.arange(self.size) > size
        pulls = parameters * is_constrained
        cost = (compute_deviance(counts, expected) + np.vecdot(pulls, pulls)) / 2

        # The background's derivatives are itself times a basis that all rows share, so they are never formed.
        residual = expected - counts
        background_fraction = background / expected
        relative_slopes = slopes / expected[:, None]
        background_gradient = (background_fraction * residual) @ basis.T
        signal_gradient = np.vecdot(relative_slopes, residual[:, None])
        gradient = pulls + np.concatenate([background_gradient, signal_gradient], axis=1)

        information = np.empty((len(parameters), self.size, self.size))
        background_block = (background_fraction * background) @ self.background.basis_products
        mixed_block = (relative_slopes * background[:, None]) @ basis.T
        information[:, :size, :size] = background_block.reshape(block_shape)
        information[:, size:, :size] = mixed_block
        information[:, :size, size:] = mixed_block.mT
        information[:, size:, size:] = relative_slopes @ slopes.mT
        information += np.diag(is_constrained)
        return Expansion(np.where(expected.min(axis=1) > 0, cost, np.inf), gradient, information)


def compute_deviance(counts: Floats, expected: Floats) -> Floats:
    """Return Baker and Cousins's χ² for Poisson counts, summed over the last axis."""
    log_ratio = np.log(counts / expected + 1e-300)
    return 2 * ((expected - counts).sum(axis=-1) + np.vecdot(counts, log_ratio))


def compute_pulls(counts: Floats, expected: Floats) -> Floats:
    """Return each bin's signed root of the deviance: its pull, in a form that holds for few events."""
    deviance = compute_deviance(counts[..., None], expected[..., None])
    return np.sign(counts - expected) * np.sqrt(np.abs(deviance))
