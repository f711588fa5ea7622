"""The selections that are tried: windows of jet mass under each cut, for both jets or for one."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.hunt.likelihood import Floats, Mask
from tnad_coffea.scan.counts import (
    JET_FRACTIONS,
    JET_MASS_BIN_COUNT,
    JET_MASS_EDGES,
    ScanAxes,
    ScanCounts,
    find_mass_bins,
)

WINDOW_SHAPES = ((2, 1), (3, 1), (5, 1), (8, 2))  # the width and the step, in bins of jet mass


class MassWindow(NamedTuple):
    """The bins of jet mass from `start` up to `stop`."""

    start: int
    stop: int

    @property
    def limits(self) -> tuple[float, float] | None:
        """In GeV; None for `ANY_MASS`."""
        return None if self == ANY_MASS else (JET_MASS_EDGES[self.start - 1], JET_MASS_EDGES[self.stop - 1])

    def overlaps_window(self, other: MassWindow) -> bool:
        """Return whether the two share a bin."""
        return self.start < other.stop and other.start < self.stop


ANY_MASS = MassWindow(0, JET_MASS_BIN_COUNT)
WINDOWS = (
    *(
        MassWindow(start, start + width)
        for width, step in WINDOW_SHAPES
        for start in range(1, JET_MASS_BIN_COUNT - width, step)
    ),
    ANY_MASS,
)
PAIRS = np.array(
    [(index, index) for index in range(len(WINDOWS))]
    + [
        (first_index, second_index)
        for (first_index, first), (second_index, second) in combinations(enumerate(WINDOWS), 2)
        if first.stop - first.start == second.stop - second.start and not first.overlaps_window(second)
    ]
)
"""(pairs, 2) indices in `WINDOWS`, the lighter first: a window twice, or two disjoint ones of equal width."""
IS_EQUAL_PAIR = PAIRS[:, 0] == PAIRS[:, 1]
_MEMBERSHIP = np.array(
    [[start <= index < stop for index in range(JET_MASS_BIN_COUNT)] for start, stop in WINDOWS], float
)


class JetSelection(NamedTuple):
    """A cut on the score, with a window for each jet, or with one window that at least one jet must pass."""

    cut: int
    """An index in `JET_FRACTIONS`."""
    windows: tuple[MassWindow, ...]

    def find_passing(
        self, jet_mass: NDArray[np.float32], jet_score: NDArray[np.float32], axes: ScanAxes
    ) -> tuple[Mask, Mask]:
        """Return which events pass, and in which of them it is the softer jet that is in the first window."""
        mass_bins = find_mass_bins(jet_mass)
        passes_cut = axes.find_cuts(jet_score) >= self.cut
        first, *others = (passes_cut & (start <= mass_bins) & (mass_bins < stop) for start, stop in self.windows)
        passes = first & others[0][:, ::-1] if others else first
        return passes.any(axis=1), ~passes[:, 0]


@dataclass(frozen=True, eq=False)
class SelectionSpectra:
    """The m_jj spectrum of every selection."""

    events: Floats
    """(m_jj,): without any."""
    singles: Floats
    """(cuts, windows, m_jj): the events with at least one such jet."""
    pairs: Floats
    """(cuts, pairs, m_jj)."""

    @classmethod
    def from_counts(cls, counts: ScanCounts) -> Self:
        """Sum `counts` over each window."""
        pairs = (_MEMBERSHIP @ counts.pairs @ _MEMBERSHIP.T)[..., *PAIRS.T] / (1 + IS_EQUAL_PAIR)
        singles = counts.jets @ _MEMBERSHIP.T - pairs[..., IS_EQUAL_PAIR]
        return cls(counts.events, np.maximum(singles.mT, 0), np.maximum(pairs.mT, 0))


def compute_independent_pairs(singles: Floats, events: Floats) -> Floats:
    """Return the counts (cuts, pairs, m_jj) that independent jets would give, from `singles` in the same bins."""
    assert singles.shape[:2] == (len(JET_FRACTIONS), len(WINDOWS))
    event_fractions = np.divide(singles, events, out=np.zeros_like(singles), where=events > 0)
    jet_fractions = 1 - np.sqrt(np.maximum(1 - event_fractions, 0))
    order_count = 2 - IS_EQUAL_PAIR[:, None]
    return order_count * events * jet_fractions[:, PAIRS[:, 0]] * jet_fractions[:, PAIRS[:, 1]]
