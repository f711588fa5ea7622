"""Test every selection in one window of m_jj."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import softmax

from tnad_coffea.hunt.likelihood import Floats, Indices, Mask
from tnad_coffea.scan.interpolation import FactorFit, compute_p_values, fit_factor
from tnad_coffea.scan.selections import (
    ANY_MASS,
    IS_EQUAL_PAIR,
    PAIRS,
    WINDOWS,
    JetSelection,
    SelectionSpectra,
    compute_independent_pairs,
)

type TrialKind = Literal["equal masses", "unequal masses", "one jet", "no cut"]

GAPS = (2, 1)  # the bins that are skipped below and above the window; a resonance has a tail towards low mass
NEIGHBOUR_COUNTS = (14, 18)
MIN_LOWER_NEIGHBOURS = 2
MAX_MASS_FRACTION = 0.18  # of m_jj: a heavier particle's decay is not contained in one jet
MIN_EVENTS = 3
MIN_SINGLE_CUT = 2  # one jet under a looser cut is too common: the kinematics of QCD would look like a peak
MAX_INTERPOLATED_BINS = 7  # the fraction of events with one jet is not interpolated across a wider window
MIN_SCREENED_SIGMAS = 1.5

# The widths of the priors on the terms 1, u, u², u³ and turn-on, where u = ln(m_jj / the window's centre).
SINGLE_PRIOR = np.array([10, 5, 5, 8, 3.0])
CORRELATION_PRIORS = np.array([[0.2, 0.3, 0.5, 0.5, 1.0], [2, 2, 3, 3, 3]])
"""QCD's two jets are nearly independent. In the few selections that hold tt̄ or two bosons, they are not."""
CORRELATION_PRIOR_WEIGHTS = np.array([0.98, 0.02])

# Relative systematic uncertainties of the interpolations.
PAIR_SYSTEMATIC = 0.01
SINGLE_SYSTEMATIC = 0.03
SINGLE_SYSTEMATIC_PER_SLOPE = 0.01  # a fraction that changes quickly with m_jj is also less like a polynomial


class Trial(NamedTuple):
    """One selection in one window."""

    kind: TrialKind
    bins: range
    selection: JetSelection
    observed: float
    expected: float
    error: float
    p_value: float


class TrialBatch(NamedTuple):
    """The trials of one kind in one window. Arrays have a row for each that is not plainly background."""

    kind: TrialKind
    bins: range
    trial_count: int
    """Of all that were tried."""
    cuts: Indices
    windows: Indices
    """(rows, one or two) indices in `WINDOWS`."""
    observed: Floats
    expected: Floats
    errors: Floats
    p_values: Floats

    def get_trial(self, row: int) -> Trial:
        """Return one row."""
        selection = JetSelection(int(self.cuts[row]), tuple(WINDOWS[index] for index in self.windows[row]))
        numbers = (float(column[row]) for column in (self.observed, self.expected, self.errors, self.p_values))
        return Trial(self.kind, self.bins, selection, *numbers)


@dataclass(frozen=True, eq=False)
class ScanInputs:
    """The spectra, and what all windows share."""

    spectra: SelectionSpectra
    log_mjj: Floats
    plateau_bin: int
    """The first bin above any turn-on."""

    @cached_property
    def independent_pairs(self) -> Floats:
        """(cuts, pairs, m_jj)."""
        return compute_independent_pairs(self.spectra.singles, self.spectra.events)

    def build_terms(self, centre: float) -> Floats:
        """Return the terms (5, m_jj) of a factor's logarithm around ln m_jj = `centre`. The last follows a turn-on."""
        powers = np.vander(self.log_mjj - centre, 4, increasing=True).T
        return np.vstack([powers, np.maximum(self.log_mjj[self.plateau_bin] - self.log_mjj, 0)])


class WindowTest:
    """The background of every selection in the m_jj `bins`, from the neighbouring bins, and the p-value of each.

    The fraction of events with one selected jet is interpolated. Two selected jets are expected at the product of their
    fractions, times a correlation that is interpolated too. So an excess must peak in m_jj.
    """

    def __init__(self, inputs: ScanInputs, bins: range) -> None:
        self.inputs = inputs
        self.spectra = inputs.spectra
        self.bins = bins
        self.centre = inputs.log_mjj[bins].mean()
        self.terms = inputs.build_terms(self.centre)
        below = range(bins.start - GAPS[0] - NEIGHBOUR_COUNTS[0], bins.start - GAPS[0])
        above = range(bins.stop + GAPS[1], bins.stop + GAPS[1] + NEIGHBOUR_COUNTS[1])
        self.neighbours = np.intersect1d([*below, *above], np.arange(len(inputs.log_mjj)))

        singles = self.spectra.singles
        rows = singles[..., self.neighbours].reshape(-1, len(self.neighbours))
        baseline = np.broadcast_to(self.spectra.events[self.neighbours], rows.shape)
        self.single_fit = fit_factor(rows, baseline, self.terms[:, self.neighbours], SINGLE_PRIOR)
        expected, variance = self.single_fit.predict_counts(self.spectra.events[bins], self.terms[:, bins])
        variance += SINGLE_SYSTEMATIC**2 + (SINGLE_SYSTEMATIC_PER_SLOPE * self.single_fit.coefficients[:, 1]) ** 2
        self.expected_singles = expected.reshape(*singles.shape[:2], -1)
        self.single_variance = variance.reshape(singles.shape[:2])

        has_plateau_below = bins.start - GAPS[0] - MIN_LOWER_NEIGHBOURS >= inputs.plateau_bin
        self.can_interpolate = has_plateau_below and len(bins) <= MAX_INTERPOLATED_BINS
        self.observed_singles = singles[..., bins].sum(axis=2)
        max_mass = MAX_MASS_FRACTION * np.exp(self.centre)
        is_contained = np.array([not window.limits or np.mean(window.limits) < max_mass for window in WINDOWS])
        self.is_tried = is_contained & (self.observed_singles >= MIN_EVENTS)
        """(cuts, windows)."""
        self.is_tried[0, WINDOWS.index(ANY_MASS)] = False

    def test_singles(self) -> TrialBatch:
        """Return the trials that select one jet."""
        expected = self.expected_singles.sum(axis=2)
        is_tried = self.is_tried & self.can_interpolate
        is_tried[:MIN_SINGLE_CUT] = False
        selected = np.nonzero(is_tried & _screen_excesses(self.observed_singles, expected))
        observed = self.observed_singles[selected]
        expected = expected[selected]
        variance = self.single_variance[selected]
        p_values = compute_p_values(observed, expected, variance)
        trial_count = int(is_tried.sum())
        errors = expected * np.sqrt(variance)
        cuts, windows = selected
        return TrialBatch(
            "one jet", self.bins, trial_count, cuts, windows[:, None], observed, expected, errors, p_values
        )

    def test_pairs(self, kind: Literal["equal masses", "unequal masses"]) -> TrialBatch:
        """Return the trials that select both jets. Each is tried, and counted, on each of `_pair_baselines`."""
        is_tried = self.is_tried[:, PAIRS].all(axis=2) & ((kind == "equal masses") == IS_EQUAL_PAIR)
        observed = self.spectra.pairs[..., self.bins].sum(axis=2)
        neighbour_counts = self.spectra.pairs[..., self.neighbours]
        neighbour_baseline = self.inputs.independent_pairs[..., self.neighbours]
        mean_correlation = (neighbour_counts.sum(axis=2) + 1) / (neighbour_baseline.sum(axis=2) + 1)
        lowest_expected = self._pair_baselines.sum(axis=3).min(axis=0) * mean_correlation
        selected = np.nonzero(is_tried & _screen_excesses(observed, lowest_expected))
        cuts, pairs = selected

        fits, weights = self._fit_correlations(neighbour_counts[selected], neighbour_baseline[selected])
        jet_variance = self.single_variance[cuts[:, None], PAIRS[pairs]].sum(axis=1) * (1 + IS_EQUAL_PAIR[pairs])
        estimates = []
        for baseline, baseline_variance in zip(self._pair_baselines, (0, jet_variance), strict=False):
            predictions = [fit.predict_counts(baseline[selected], self.terms[:, self.bins]) for fit in fits]
            expected = np.array([counts.sum(axis=1) for counts, _ in predictions])
            variance = np.array([variance for _, variance in predictions]) + baseline_variance + PAIR_SYSTEMATIC**2
            p_values = compute_p_values(observed[selected], expected, variance)
            estimates.append(np.sum(weights * [expected, expected * np.sqrt(variance), p_values], axis=1))
        best = np.where(estimates[0][-1] <= estimates[-1][-1], estimates[0], estimates[-1])
        trial_count = len(estimates) * int(is_tried.sum())
        return TrialBatch(kind, self.bins, trial_count, cuts, PAIRS[pairs], observed[selected], *best)

    def compute_background(self, selection: JetSelection) -> tuple[Floats, Floats]:
        """Return a selection's observed spectrum, and its background as fitted to this window's neighbours."""
        indices = [WINDOWS.index(window) for window in selection.windows]
        singles = self.single_fit.predict_counts(self.spectra.events, self.terms)[0].reshape(self.spectra.singles.shape)
        if len(indices) == 1:
            return self.spectra.singles[selection.cut, indices[0]], singles[selection.cut, indices[0]]
        row = (selection.cut, np.flatnonzero(np.equal(indices, PAIRS).all(axis=1)))
        baseline = self.inputs.independent_pairs[row]
        fits, weights = self._fit_correlations(
            self.spectra.pairs[row][:, self.neighbours], baseline[:, self.neighbours]
        )
        predictions = np.vstack([fit.predict_counts(baseline, self.terms)[0] for fit in fits])
        return self.spectra.pairs[row][0], weights[:, 0] @ predictions

    @cached_property
    def _pair_baselines(self) -> Floats:
        """(1 or 2, cuts, pairs, bins): for independent jets, with their fractions from the window, and interpolated.

        The first needs no assumption about m_jj. The second is not raised by a signal's own jets.
        """
        baselines = [self.inputs.independent_pairs[..., self.bins]]
        if self.can_interpolate:
            baselines.append(compute_independent_pairs(self.expected_singles, self.spectra.events[self.bins]))
        return np.stack(baselines)

    def _fit_correlations(self, counts: Floats, baseline: Floats) -> tuple[list[FactorFit], Floats]:
        """Return the fit under each of `CORRELATION_PRIORS`, and its posterior probability, (priors, rows)."""
        fits = [fit_factor(counts, baseline, self.terms[:, self.neighbours], prior) for prior in CORRELATION_PRIORS]
        log_evidence = np.array([fit.log_evidence for fit in fits])
        return fits, softmax(log_evidence + np.log(CORRELATION_PRIOR_WEIGHTS)[:, None], axis=0)


def _screen_excesses(observed: Floats, expected: Floats) -> Mask:
    return (observed >= MIN_EVENTS) & (observed > expected + MIN_SCREENED_SIGMAS * np.sqrt(expected))
