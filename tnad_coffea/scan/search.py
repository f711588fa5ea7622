"""Run every trial, and account for all of them in one global p-value."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import get_args

import numpy as np
from scipy.special import ndtri

from tnad_coffea.hunt.minimisers import NoResultError
from tnad_coffea.hunt.result import TriggerTurnOn
from tnad_coffea.scan.counts import ScanAxes, ScanCounts
from tnad_coffea.scan.selections import SelectionSpectra
from tnad_coffea.scan.settings import ScanSettings
from tnad_coffea.scan.uncut import UncutHunt
from tnad_coffea.scan.window import GAPS, MIN_LOWER_NEIGHBOURS, ScanInputs, Trial, TrialBatch, TrialKind, WindowTest

WINDOW_SHAPES = ((5, 1), (10, 2))  # the width and the step, in bins of m_jj
KINDS: tuple[TrialKind, ...] = get_args(TrialKind.__value__)
CANDIDATES_PER_BATCH = 10


class MassSearch:
    """All trials in one set of counts.

    The global p-value is the union bound: each kind of trial has an equal share of it, which its trials divide equally.
    That holds however the trials are correlated, and at any significance.

    Args:
        counts: of the data.
        axes: of `counts`.
        settings: of the scan.
        trigger: the measured turn-on, if there is one.
    """

    def __init__(
        self, counts: ScanCounts, axes: ScanAxes, settings: ScanSettings, trigger: TriggerTurnOn | None = None
    ) -> None:
        self.axes = axes
        self.settings = settings
        self.uncut: UncutHunt | None = None
        """None if no function describes the uncut spectrum."""
        with suppress(NoResultError):
            self.uncut = UncutHunt(counts.events, axes.mjj_edges, settings, trigger)
        plateau_bin = self.uncut.start_bin if self.uncut and self.uncut.has_turn_on else 0
        self.inputs = ScanInputs(SelectionSpectra.from_counts(counts), axes.log_mjj, plateau_bin)
        first_start = max(plateau_bin, GAPS[0] + MIN_LOWER_NEIGHBOURS)
        self.windows = [
            range(start, start + width)
            for width, step in WINDOW_SHAPES
            for start in range(first_start, len(axes.log_mjj) - width + 1, step)
            if counts.events[start : start + width].any()
        ]
        self.batches = [
            *iter_trial_batches(self.inputs, self.windows),
            *(self.uncut.list_trials() if self.uncut else ()),
        ]
        self.trial_counts = Counter[TrialKind]()
        for batch in self.batches:
            self.trial_counts[batch.kind] += batch.trial_count

    @property
    def mjj_range(self) -> tuple[float, float] | None:
        """What the windows cover, in GeV; None if there are none."""
        bins = [index for window in self.windows for index in window]
        return (self.axes.mjj_edges[min(bins)], self.axes.mjj_edges[max(bins) + 1]) if bins else None

    def compute_global_p_value(self, kind: TrialKind, local_p_value: float) -> float:
        """Return the bound on the chance that background gives so low a p-value in any trial. It may exceed one."""
        return local_p_value * max(self.trial_counts[kind], 1) * len(KINDS)

    def find_lowest_p_value(self, batches: Sequence[TrialBatch]) -> float:
        """Return the lowest `compute_global_p_value` among `batches`; infinite if they have no rows."""
        tried = (batch for batch in batches if len(batch.p_values))
        return min((self.compute_global_p_value(batch.kind, batch.p_values.min()) for batch in tried), default=np.inf)

    def list_excesses(self, max_count: int) -> list[Trial]:
        """Return the trial of lowest global p-value and the largest others that do not overlap, largest first."""
        rows = [(batch, row) for batch in self.batches for row in np.argsort(batch.p_values)[:CANDIDATES_PER_BATCH]]
        trials = sorted((batch.get_trial(row) for batch, row in rows), key=lambda trial: trial.p_value)
        leading = sorted(trials, key=lambda trial: self.compute_global_p_value(trial.kind, trial.p_value))[:1]
        excesses: list[Trial] = []
        for trial in (*leading, *trials):
            is_new = not any(_trials_overlap(trial, other) for other in excesses)
            if len(excesses) < max_count and trial.p_value < 0.5 and is_new:
                excesses.append(trial)
        return sorted(excesses, key=lambda trial: trial.p_value)


def iter_trial_batches(inputs: ScanInputs, windows: Sequence[range]) -> Iterator[TrialBatch]:
    """Yield the trials that select jets, in each of these `windows` of m_jj."""
    for bins in windows:
        test = WindowTest(inputs, bins)
        yield from (test.test_pairs("equal masses"), test.test_pairs("unequal masses"), test.test_singles())


def compute_significance(p_value: float) -> float:
    """Return a one-sided p-value in standard deviations; zero from one half up."""
    return float(-ndtri(np.clip(p_value, 1e-300, 0.5))) + 0.0


def _trials_overlap(first: Trial, second: Trial) -> bool:
    """Return whether the two are near in m_jj, and a jet could be selected by both."""
    is_near = first.bins.start < second.bins.stop + GAPS[0] and second.bins.start < first.bins.stop + GAPS[0]
    windows = first.selection.windows
    return is_near and any(window.overlaps_window(other) for window in windows for other in second.selection.windows)
