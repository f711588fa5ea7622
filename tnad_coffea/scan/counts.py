"""Events counted by m_jj, by each jet's mass and by cuts on each jet's score: all that the scan fits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.hunt.likelihood import Floats, Indices
from tnad_coffea.results.dijet_table import DijetTable

MJJ_BIN_WIDTH = 0.025  # in ln m_jj
MJJ_END = 0.7  # of √s
JET_MASS_EDGES = 22 * np.exp(0.1 * np.arange(35))
"""In GeV, up to 659. There is one more bin below them, and one above."""
JET_MASS_BIN_COUNT = len(JET_MASS_EDGES) + 1
JET_FRACTIONS = (1, 0.3, 0.1, 0.04, 0.015, 0.005, 0.0015)
"""The fraction of the data's jets that pass each cut on the score."""
QUANTILE_SAMPLE_SIZE = 1_000_000
CHUNK_SIZE = 1_000_000


@dataclass(frozen=True, eq=False)
class ScanAxes:
    """The bins of m_jj, and the cuts on one model's score of a jet."""

    model: str
    mjj_edges: Floats
    thresholds: Floats
    """For each of `JET_FRACTIONS`, the lowest score that passes. A threshold is the same at every mass."""

    @classmethod
    def fit_tables(cls, tables: Sequence[DijetTable], model: str, mjj_min: float, sqrt_s: float) -> Self:
        """Return the axes whose cuts pass `JET_FRACTIONS` of the jets in `tables`, which must not all be empty."""
        stride = 1 + sum(map(len, tables)) // QUANTILE_SAMPLE_SIZE
        scores = np.concatenate([table.jet_score[model][::stride].ravel() for table in tables])
        thresholds = np.nanquantile(scores, 1 - np.array(JET_FRACTIONS)).astype(np.float64)
        thresholds[0] = -np.inf
        return cls(model, np.exp(np.arange(np.log(mjj_min), np.log(MJJ_END * sqrt_s), MJJ_BIN_WIDTH)), thresholds)

    @property
    def log_mjj(self) -> Floats:
        """The centre of each bin."""
        return np.log(self.mjj_edges[:-1]) + MJJ_BIN_WIDTH / 2

    def find_cuts(self, jet_score: NDArray[np.floating]) -> Indices:
        """Return the index of the tightest cut that each jet passes. A NaN passes only the first, which is no cut."""
        return np.searchsorted(self.thresholds[1:], np.fmax(jet_score, -np.inf), side="right")


def find_mass_bins(jet_mass: NDArray[np.floating]) -> Indices:
    """Return each jet's bin, from 0 to `JET_MASS_BIN_COUNT` − 1. A NaN is in the first."""
    return np.searchsorted(JET_MASS_EDGES, np.fmax(jet_mass, 0), side="right")


@dataclass(frozen=True, eq=False)
class ScanCounts:
    """Counts, or expected counts. The first two axes are the cut, which is cumulative, and m_jj."""

    jets: Floats
    """(cuts, m_jj, mass): the jets that pass."""
    pairs: Floats
    """(cuts, m_jj, mass, mass): the events whose jets both pass, each counted once in either order."""

    @classmethod
    def from_table(cls, table: DijetTable, axes: ScanAxes, weight: Floats | None = None) -> Self:
        """Count the events of `table` that are inside the bins of m_jj, with a `weight` for each or else one."""
        shape = (len(JET_FRACTIONS), len(axes.mjj_edges) + 1, JET_MASS_BIN_COUNT)  # with flow bins in m_jj
        jets = np.zeros(shape)
        pairs = np.zeros((*shape, JET_MASS_BIN_COUNT))
        for start in range(0, len(table), CHUNK_SIZE):
            rows = slice(start, start + CHUNK_SIZE)
            chunk_weight = None if weight is None else weight[rows]
            mjj_bin = np.searchsorted(axes.mjj_edges, table.mjj[rows], side="right")
            cuts = axes.find_cuts(table.jet_score[axes.model][rows].T)
            mass_bins = find_mass_bins(table.jet_mass[rows].T)
            for cut, mass_bin in zip(cuts, mass_bins, strict=True):
                _add_counts(jets, (cut, mjj_bin, mass_bin), chunk_weight)
            _add_counts(pairs, (cuts.min(axis=0), mjj_bin, *mass_bins), chunk_weight)
        return cls.from_exclusive_cuts(jets[:, 1:-1], pairs[:, 1:-1])

    @classmethod
    def from_exclusive_cuts(cls, jets: Floats, pairs: Floats) -> Self:
        """Return the counts, given each jet under its tightest cut only, and each event once in any order."""
        return cls(jets[::-1].cumsum(axis=0)[::-1], (pairs + pairs.mT)[::-1].cumsum(axis=0)[::-1])

    @property
    def events(self) -> Floats:
        """(m_jj,): the uncut spectrum."""
        return self.jets[0].sum(axis=1) / 2

    def find_median(self, log_mjj: Floats) -> float:
        """Return the events' median ln m_jj, given that of each bin's centre."""
        return float(np.interp(self.events.sum() / 2, np.cumsum(self.events), log_mjj + MJJ_BIN_WIDTH / 2))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.jets + other.jets, self.pairs + other.pairs)

    def __mul__(self, factor: float) -> Self:
        return type(self)(self.jets * factor, self.pairs * factor)


def _add_counts(counts: Floats, indices: tuple[Indices, ...], weight: Floats | None) -> None:
    counts += np.bincount(np.ravel_multi_index(indices, counts.shape), weight, counts.size).reshape(counts.shape)
