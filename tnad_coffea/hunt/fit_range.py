"""Find where a spectrum's fit can start: above any turn-on, and whatever resonance the spectrum holds."""

from functools import cache

import numpy as np
from scipy.special import ndtr

from tnad_coffea.hunt.envelope import BackgroundFits, Envelope, fit_envelope
from tnad_coffea.hunt.excess import approximate_q0, fit_excess
from tnad_coffea.hunt.goodness import compute_critical_deviance, compute_group_starts, compute_grouped_deviance
from tnad_coffea.hunt.likelihood import Floats, Mask
from tnad_coffea.hunt.minimisers import NoResultError
from tnad_coffea.hunt.settings import HuntSettings

MIN_BIN_COUNT = 8
MAX_TURN_ON_GAIN = 6.6  # in −2 ln L: a 1% test of the turn-on term
SLOPE_TOLERANCE = 1.0  # in standard errors
PEAK_WIDTHS = (0.025, 0.05, 0.1)  # in ln m_jj, as are the next two
PEAK_TAIL_SCALE = 0.15
PEAK_STEP = 0.015
PEAK_TAIL_FRACTIONS = (0, 0.3, 0.6)
PEAK_MARGIN = 2.5  # in widths, between the start and a peak
FITTED_PEAK_COUNT = 4
# A true resonance differs from the nearest peak. These parts of its q₀ may look like a turn-on, or remain as misfit.
TURN_ON_LEAKAGE = 0.1
MISFIT_LEAKAGE = 0.25


class StartSearch:
    """The envelopes of one spectrum from each possible start, and the test that accepts a start.

    A start is accepted if the background falls there, fits the spectrum, and gains nothing from a turn-on term. If it
    fails, the test is repeated with the best-fitting peak in every fit, so that a resonance cannot raise the start.

    Args:
        counts: the spectrum, up to the end of the fit.
        edges: its bins, in GeV.
        settings: as for `fit_envelope`.
        weight: for simulation, the number of events that each count stands for. Simulation holds no resonance, and its
            deviance depends on the tails of its weights, so neither a peak nor the goodness of fit is tested.
    """

    def __init__(self, counts: Floats, edges: Floats, settings: HuntSettings, weight: Floats | None = None) -> None:
        self.counts = counts
        self.edges = edges
        self.settings = settings
        self.weight = weight
        self.get_envelope = cache(self._fit_envelope)

    @property
    def last_start(self) -> int:
        """The highest bin from which a fit has enough bins."""
        return len(self.counts) - MIN_BIN_COUNT

    def find_start(self, first_start: int) -> int:
        """Return the lowest accepted bin from `first_start` on; `first_start` itself if `settings.turn_on` is false.

        Raises:
            NoResultError: if there is none.
        """
        if first_start > self.last_start:
            raise NoResultError(f"the fit range has fewer than {MIN_BIN_COUNT} bins")
        first_error = None
        for start in range(first_start, self.last_start + 1):
            try:
                envelope = self.get_envelope(start)
            except NoResultError as error:
                if not self.settings.turn_on:
                    raise
                if start == first_start:
                    first_error = error
                continue
            counts = envelope.counts[None]
            if self.test_start(envelope, counts, envelope.fit_background(counts), is_raised=start > first_start)[0]:
                return start
        raise first_error or NoResultError("no background function describes the spectrum from any start")

    def test_start(self, envelope: Envelope, counts: Floats, null: BackgroundFits, *, is_raised: bool) -> Mask:
        """Return whether the start of `envelope` is accepted for each row of `counts`, whose fits are `null`.

        If it `is_raised` above a rejected one, there is a turn-on, so the slope must clearly be steep enough.
        """
        if not self.settings.turn_on:
            return np.ones(len(counts), bool)
        max_violation = -SLOPE_TOLERANCE if is_raised else SLOPE_TOLERANCE
        fits = zip(envelope.candidates, null.minima, strict=True)
        expected = np.array([candidate.function(minima.parameters) for candidate, minima in fits])
        is_accepted = self._test_fits(envelope, counts, null.cost, expected, max_violation)

        rejected = np.flatnonzero(~is_accepted & np.isfinite(null.cost.min(axis=0)))
        if len(rejected) and self.weight is None and len(peaks := build_peaks(envelope.edges)):
            null = null.select_rows(rejected)
            cost, expected = _fit_best_peak(envelope, counts[rejected], null, peaks)
            peak_q0 = 2 * (null.cost.min(axis=0) - cost.min(axis=0))
            is_accepted[rejected] = self._test_fits(envelope, counts[rejected], cost, expected, max_violation, peak_q0)
        return is_accepted

    def _fit_envelope(self, start: int) -> Envelope:
        weight = 1 if self.weight is None else self.weight[start:]
        return fit_envelope(self.counts[start:], self.edges[start:], self.settings, weight)

    @np.errstate(invalid="ignore")  # a row in which no fit converged is rejected
    def _test_fits(
        self,
        envelope: Envelope,
        counts: Floats,
        cost: Floats,
        expected: Floats,
        max_violation: float,
        peak_q0: Floats | float = 0,
    ) -> Mask:
        """Test fits with a penalised `cost`, (candidates, rows), and these counts, (candidates, rows, bins)."""
        rows = np.arange(len(counts))
        has_turn_on = np.array([candidate.form.turn_on is not None for candidate in envelope.candidates])
        plain_cost = np.where(has_turn_on[:, None], np.inf, cost)
        turn_on_gain = 2 * (plain_cost.min(axis=0) - cost.min(axis=0))
        is_accepted = turn_on_gain <= np.maximum(MAX_TURN_ON_GAIN, TURN_ON_LEAKAGE * peak_q0)

        fits = zip(envelope.candidates, np.log(expected), strict=True)
        violations = np.array([candidate.compute_slope_violations(values)[:, 0] for candidate, values in fits])
        is_accepted &= violations[plain_cost.argmin(axis=0), rows] <= max_violation
        if self.weight is not None:
            return is_accepted

        group_starts = compute_group_starts(envelope.best.function.expected)
        deviance = compute_grouped_deviance(counts, expected[cost.argmin(axis=0), rows], group_starts)
        critical = compute_critical_deviance(len(group_starts), self.settings.orders[0])
        return is_accepted & (deviance <= np.maximum(critical, len(group_starts) + MISFIT_LEAKAGE * peak_q0))


def build_peaks(edges: Floats) -> Floats:
    """Return the shapes, (peaks, bins), that stand for any resonance above the start.

    Each is a normal core in ln m_jj, with or without an exponential tail to low mass.
    """
    log_edges = np.log(edges)
    peaks = []
    for width in PEAK_WIDTHS:
        positions = np.arange(log_edges[0] + PEAK_MARGIN * width, log_edges[-1], PEAK_STEP)
        distance = log_edges - positions[:, None]
        core = np.diff(ndtr(distance / width))
        tail = np.diff(np.exp(np.minimum(distance, 0) / PEAK_TAIL_SCALE))
        peaks += [(1 - fraction) * core + fraction * tail for fraction in PEAK_TAIL_FRACTIONS]
    return np.concatenate(peaks)


def _fit_best_peak(envelope: Envelope, counts: Floats, null: BackgroundFits, peaks: Floats) -> tuple[Floats, Floats]:
    """Return the cost and the counts of each candidate's fit to each row with its best peak.

    Only the peaks of largest approximate q₀ are fitted.
    """
    peak_count = min(FITTED_PEAK_COUNT, len(peaks))
    rows = np.arange(len(counts)).repeat(peak_count)
    costs = []
    expected = []
    for candidate, minima in zip(envelope.candidates, null.minima, strict=True):
        ranking = np.argsort(approximate_q0(candidate.function, minima, counts, peaks), axis=1)
        fractions = peaks[ranking[:, -peak_count:].ravel()]
        fit = fit_excess(candidate.function, minima.select_rows(rows), counts[rows], fractions)
        cost = candidate.compute_cost(fit)
        best = cost.reshape(-1, peak_count).argmin(axis=1) + peak_count * np.arange(len(counts))
        theta, yields = np.hsplit(fit.parameters[best], [-1])
        costs.append(cost[best])
        expected.append(candidate.function(theta) + yields * fractions[best])
    return np.array(costs), np.array(expected)
