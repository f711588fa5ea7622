"""The global p-value: how often background alone gives as large an excess, at any mass and under any cut."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from tnad_coffea.hunt.background import Background
from tnad_coffea.hunt.envelope import BackgroundFits, Envelope
from tnad_coffea.hunt.excess import approximate_known_q0, approximate_q0, fit_excess
from tnad_coffea.hunt.grid import MassGrid
from tnad_coffea.hunt.likelihood import Floats, Mask
from tnad_coffea.hunt.minimisers import NoResultError
from tnad_coffea.hunt.result import Verdict
from tnad_coffea.hunt.scan import Trial
from tnad_coffea.hunt.spectra import Cut

BATCH_SIZE = 2000
SCREENING_FACTOR = 6  # a signal is fitted if this multiple of its approximate q₀ would be enough


class ScannedSpectrum(NamedTuple):
    """One cut's background, and its trials, of which there is at least one."""

    background: Background
    trials: list[Trial]


def compute_verdict(model: str | None, scans: Mapping[Cut, ScannedSpectrum], grid: MassGrid) -> Verdict:
    """Return the largest excess in one model's spectra, with its global p-value if the settings ask for toys."""
    trials = [(cut, trial) for cut, scan in scans.items() for trial in scan.trials]
    cut, top = max(trials, key=lambda pair: pair[1].significance)
    verdict = Verdict(model=model, tail=cut.tail, point=top.point, trials=len(trials))
    if toy_count := grid.settings.toys:
        rng = grid.settings.create_rng(model, "global")
        exceeding_count = count_exceeding_toys(list(scans.values()), grid, top.test.profile.q0, rng)
        verdict.global_p_value = (1 + exceeding_count) / (1 + toy_count)
        verdict.global_significance = max(0.0, float(-ndtri(verdict.global_p_value)))
        verdict.is_bound = exceeding_count == 0
    return verdict


def count_exceeding_toys(scans: Sequence[ScannedSpectrum], grid: MassGrid, q0: float, rng: np.random.Generator) -> int:
    """Return how many of the settings' background-only toys reach `q0` for any trial of any of the `scans`."""
    toy_count = grid.settings.toys
    if q0 <= 0:
        return toy_count
    means = np.zeros((len(scans), len(grid.edges) - 1))
    for mean, scan in zip(means, scans, strict=True):
        mean[scan.background.range.bins] = scan.background.envelope.best.function.expected

    exceeding_count = 0
    for generated_count in range(0, toy_count, BATCH_SIZE):
        toys = generate_nested_toys(means, min(BATCH_SIZE, toy_count - generated_count), rng)
        # The tightest cuts have the fewest functions, so they are the cheapest way to settle a toy.
        for index, scan in reversed(list(enumerate(scans))):
            is_exceeding = find_exceeding_toys(scan, grid, toys[:, index], q0)
            exceeding_count += int(is_exceeding.sum())
            toys = toys[~is_exceeding]
    return exceeding_count


def generate_nested_toys(means: Floats, toy_count: int, rng: np.random.Generator) -> Floats:
    """Return toys, (toys, cuts, bins), of spectra whose events are subsets of one another's.

    In each bin, a cut's count is that of the next smaller mean plus a Poisson count of the difference. Each is then
    exactly Poisson, even where two cuts' fits cross.
    """
    order = np.argsort(means, axis=0)
    increments = np.diff(np.take_along_axis(means, order, axis=0), axis=0, prepend=0)
    counts = rng.poisson(increments, (toy_count, *means.shape)).cumsum(axis=1, dtype=float)
    return np.take_along_axis(counts, np.argsort(order, axis=0)[None], axis=1)


def find_exceeding_toys(scan: ScannedSpectrum, grid: MassGrid, toys: Floats, q0: float) -> Mask:
    """Return which `toys`, (toys, the grid's bins), reach `q0` for any of the scan's signals.

    Each toy repeats the data's choices: the search for a start, from the data's own start on, and the profiling of the
    function with and without each signal.
    """
    search = scan.background.search
    first_start, stop, _ = scan.background.range
    is_exceeding = np.zeros(len(toys), bool)
    pending = np.arange(len(toys))
    for start in range(first_start, search.last_start + 1):
        signals = [trial.test.signal for trial in scan.trials]
        signals = [signal for signal in signals if grid.is_testable(signal.shape, slice(start, stop))]
        if not (len(pending) and signals):
            break
        try:
            envelope = search.get_envelope(start)
        except NoResultError:
            continue
        counts = toys[pending, start:stop]
        null = envelope.fit_background(counts)
        is_accepted = search.test_start(envelope, counts, null, is_raised=start > first_start)
        fractions = np.array([signal.fractions[start - first_start :] for signal in signals])
        is_exceeding[pending[is_accepted]] = _test_q0(
            envelope, counts[is_accepted], null.select_rows(is_accepted), fractions, q0
        )
        pending = pending[~is_accepted]
    return is_exceeding


def _test_q0(envelope: Envelope, counts: Floats, null: BackgroundFits, fractions: Floats, q0: float) -> Mask:
    """Return which rows of `counts` reach `q0` with some candidate and some row of `fractions`."""
    is_exceeding = np.zeros(len(counts), bool)
    # Where bins are sparse, the estimate on the function that generated the toys is the higher one.
    known_q0 = approximate_known_q0(envelope.best.function.expected, counts, fractions)
    target_cost = null.cost.min(axis=0) - q0 / 2
    for candidate, minima in zip(envelope.candidates, null.minima, strict=True):
        # What a signal must gain on this candidate, which may not be the best one without a signal.
        required_q0 = 2 * (minima.cost + candidate.penalty - target_cost)
        estimates = np.maximum(approximate_q0(candidate.function, minima, counts, fractions), known_q0)
        is_promising = SCREENING_FACTOR * estimates >= required_q0[:, None]
        rows, signal_indices = np.nonzero(is_promising & ~is_exceeding[:, None])
        fit = fit_excess(candidate.function, minima.select_rows(rows), counts[rows], fractions[signal_indices])
        is_exceeding[rows[candidate.compute_cost(fit) <= target_cost[rows]]] = True
    return is_exceeding
