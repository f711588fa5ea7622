"""The inputs of a hunt: one region's m_jj spectra, by sample and cut."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from tnad_coffea.hunt.likelihood import Floats, Indices
from tnad_coffea.hunt.result import Injection, TriggerTurnOn


class Cut(NamedTuple):
    """The events whose tail under `model` is below `tail`."""

    model: str | None
    tail: float


UNCUT = Cut(None, 1.0)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Σw and Σw² in each bin."""

    values: Floats
    variances: Floats

    def __add__(self, other: Self) -> Self:
        return type(self)(self.values + other.values, self.variances + other.variances)

    def __mul__(self, factor: float) -> Self:
        return type(self)(self.values * factor, self.variances * factor**2)

    def merge_bins(self, edge_indices: Indices) -> Self:
        """Return the spectrum in the bins between the edges of these indices."""
        starts = edge_indices[:-1]
        stop = edge_indices[-1]
        return type(self)(np.add.reduceat(self.values[:stop], starts), np.add.reduceat(self.variances[:stop], starts))

    @property
    def effective_size(self) -> float:
        """(Σw)²/Σw² over all bins; zero if there are no events."""
        return float(max(self.values.sum(), 0) ** 2 / self.variances.sum()) if self.variances.any() else 0.0


type Spectra = dict[Cut, Spectrum]
"""No cut, then each model's cuts from the loosest."""


class SignalSample(NamedTuple):
    """One signal dataset."""

    spectra: Spectra
    """As fractions of the events produced."""
    xsec_fb: float | None
    effects: Mapping[Cut, Mapping[str, Floats]] = {}
    """By variation, the logarithms of its factors on the rate, the median and the relative width."""
    retention: Mapping[Cut, float] = {}
    """The fraction of its efficiency that is left once the calibration has been fitted to data that hold it."""
    family: str | None = None
    mass: float | None = None
    is_interpolated: bool = False


@dataclass(frozen=True, eq=False)
class RunSpectra:
    """Everything that a hunt takes from a run."""

    lumi: float
    """In fb⁻¹."""
    edges: Floats
    """In GeV, as stored, from the first that is not below the selection's threshold."""
    cuts: list[Cut]
    data: Spectra | None
    background: Spectra | None
    """Simulation, in events per fb⁻¹."""
    signals: dict[str, SignalSample]
    lumi_is_given: bool = True
    """False if `lumi` is a default, which says nothing about the data."""
    blinded: bool = False
    """There are data, but their signal region was not stored."""
    is_sideband: bool = False
    """`data` are the sideband of blinded data."""
    coverage: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """By model, the range of m_jj in GeV outside which no event passes its cuts."""
    trigger: TriggerTurnOn | None = None
    notes: Sequence[str] = ()
    injection: Injection | None = None
    """The signal whose events are among `data`."""

    def get_coverage(self, cut: Cut) -> tuple[float, float]:
        """Return the range of m_jj, in GeV, in which events can pass `cut`."""
        unlimited = (0.0, np.inf)
        return unlimited if cut.model is None else self.coverage.get(cut.model, unlimited)
