"""Each cut's background: the bins that are fitted, and the envelope of functions in them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from tnad_coffea.hunt.envelope import Envelope
from tnad_coffea.hunt.fit_range import MIN_BIN_COUNT, StartSearch
from tnad_coffea.hunt.grid import MassGrid
from tnad_coffea.hunt.likelihood import Floats
from tnad_coffea.hunt.minimisers import NoResultError
from tnad_coffea.hunt.result import FitRange, StartReason
from tnad_coffea.hunt.spectra import UNCUT, Cut


class BinRange(NamedTuple):
    """The bins of a `MassGrid` from `start` up to `stop`."""

    start: int
    stop: int
    start_reason: StartReason

    @property
    def bins(self) -> slice:
        """The range as an index."""
        return slice(self.start, self.stop)

    def raise_start(self, start: int, reason: StartReason) -> BinRange:
        """Return the range from `start`, if that is higher."""
        return BinRange(start, self.stop, reason) if start > self.start else self

    def describe_range(self, edges: Floats) -> FitRange:
        """Return the range in GeV, given the grid's `edges`."""
        return FitRange(
            low=edges[self.start],
            high=edges[self.stop],
            start_reason=self.start_reason,
            end_reason="settings" if self.stop == len(edges) - 1 else "calibration",
        )

    def pad_values(self, values: Floats, bin_count: int) -> list[float | None]:
        """Return `values`, which are by bin of this range, with nulls in the grid's other bins."""
        return [*[None] * self.start, *values.tolist(), *[None] * (bin_count - self.stop)]


def compute_allowed_range(grid: MassGrid, cut: Cut) -> BinRange:
    """Return the bins that are on the trigger's plateau, if it was measured, and that the cut's calibration covers.

    Raises:
        NoResultError: if they are too few.
    """
    low, high = grid.run.get_coverage(cut)
    allowed = BinRange(0, int(np.searchsorted(grid.edges, high, side="right")) - 1, "settings")
    if grid.run.trigger:
        allowed = allowed.raise_start(int(np.searchsorted(grid.edges, grid.run.trigger.plateau_start)), "trigger")
    allowed = allowed.raise_start(int(np.searchsorted(grid.edges, low)), "calibration")
    if allowed.stop - allowed.start < MIN_BIN_COUNT:
        raise NoResultError(
            f"fewer than {MIN_BIN_COUNT} bins are both on the trigger's plateau and covered by the calibration"
        )
    return allowed


@dataclass(frozen=True)
class Background:
    """One spectrum's fit range, and the search that chose it."""

    range: BinRange
    search: StartSearch

    @property
    def envelope(self) -> Envelope:
        """The functions in the fit range."""
        return self.search.get_envelope(self.range.start)


class BackgroundFitter:
    """Chooses the range of each cut's spectrum, and fits it.

    No cut starts below the uncut spectrum, which shows a turn-on that a cut has too few events to show.

    Args:
        grid: the bins.
        counts: by cut, in all the grid's bins.
        ranges: by cut, the bins that hold counts, if not all that `compute_allowed_range` gives.
    """

    def __init__(self, grid: MassGrid, counts: Mapping[Cut, Floats], ranges: Mapping[Cut, BinRange] = {}) -> None:
        self.grid = grid
        self.counts = counts
        self.ranges = ranges
        self.get_background = cache(self._fit_background)

    def get_uncut_expected(self, cut: Cut) -> Floats | None:
        """Return the uncut spectrum's fit in the bins of `cut`; None if `cut` is no cut, or there is no such fit."""
        bin_range = self.get_background(cut).range
        with suppress(NoResultError):
            if cut != UNCUT:
                uncut = self.get_background(UNCUT)
                offset = uncut.range.start
                return uncut.envelope.best.function.expected[bin_range.start - offset : bin_range.stop - offset]
        return None

    def _fit_background(self, cut: Cut) -> Background:
        allowed = self.ranges.get(cut) or compute_allowed_range(self.grid, cut)
        if cut != UNCUT:
            with suppress(NoResultError):
                allowed = allowed.raise_start(self.get_background(UNCUT).range.start, "uncut spectrum")
        search = StartSearch(self.counts[cut][: allowed.stop], self.grid.edges[: allowed.stop + 1], self.grid.settings)
        return Background(allowed.raise_start(search.find_start(allowed.start), "spectrum"), search)
