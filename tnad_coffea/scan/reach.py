"""The size at which a signal is expected to reach a global 5σ."""

from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from tnad_coffea.hunt.bump import DISCOVERY_SIGMAS
from tnad_coffea.scan.counts import ScanCounts
from tnad_coffea.scan.interpolation import fit_factor
from tnad_coffea.scan.search import MassSearch, iter_trial_batches
from tnad_coffea.scan.selections import SelectionSpectra
from tnad_coffea.scan.window import SINGLE_PRIOR, ScanInputs

CORRELATION_PRIOR_EVENTS = 10  # a correlation that fewer events show is mostly ignored
MAX_WINDOW_OFFSET = 0.1  # in ln m_jj, from the signal's median
MAX_SIGNAL_FRACTION = 0.5  # of the data
MIN_SIGNAL_EVENTS = 3
SEARCH_FACTOR = 3


def smooth_counts(counts: ScanCounts, search: MassSearch) -> ScanCounts:
    """Return the data's expected counts: jet fractions that are smooth in m_jj, and a constant correlation."""
    events = counts.events
    terms = search.inputs.build_terms(np.average(search.axes.log_mjj, weights=np.sqrt(events)))
    rows = counts.jets.mT.reshape(-1, len(events))
    baseline = np.broadcast_to(2 * events, rows.shape)
    jets, _ = fit_factor(rows, baseline, terms, SINGLE_PRIOR).predict_counts(baseline, terms)
    jets = np.minimum(jets, baseline).reshape(counts.jets.mT.shape).mT
    jets *= (2 * events / np.maximum(jets[0].sum(axis=1), 1e-300))[:, None]
    pairs = jets[..., None] * jets[..., None, :] / np.maximum(2 * events, 1)[:, None, None]
    correlation = (counts.pairs.sum(axis=1) + CORRELATION_PRIOR_EVENTS) / (pairs.sum(axis=1) + CORRELATION_PRIOR_EVENTS)
    return ScanCounts(jets, pairs * correlation[:, None])


def find_discovery_scale(
    search: MassSearch, background: ScanCounts, signal: ScanCounts, *, uncut_only: bool = False
) -> float | None:
    """Return the factor on `signal` at which it gives a global 5σ, when it is added to the expected `background`.

    Args:
        search: of the data, which fixes the windows and the numbers of trials.
        background: from `smooth_counts`.
        signal: its expected counts, at any normalisation.
        uncut_only: whether to find it for the uncut hunt as a search of its own.

    Returns:
        None if no plausible amount of the signal does.
    """
    log_mjj = search.axes.log_mjj
    signal_count = signal.events.sum()
    if signal_count <= 0:
        return None
    median = signal.find_median(log_mjj)
    windows = [bins for bins in search.windows if abs(log_mjj[bins].mean() - median) < MAX_WINDOW_OFFSET]

    @cache
    def compute_margin(log_count: float) -> float:
        scaled = signal * (np.exp(log_count) / signal_count)
        local_p_value = search.uncut.compute_expected_p_value(scaled.events) if search.uncut else 1
        if uncut_only:
            p_value = local_p_value * max(search.trial_counts["no cut"], 1)
        else:
            inputs = ScanInputs(SelectionSpectra.from_counts(background + scaled), log_mjj, search.inputs.plateau_bin)
            p_value = search.find_lowest_p_value(list(iter_trial_batches(inputs, windows)))
            p_value = min(p_value, search.compute_global_p_value("no cut", local_p_value))
        return float(-ndtri(np.clip(p_value, 1e-300, 0.5)) - DISCOVERY_SIGMAS)

    background_count = background.events[np.abs(log_mjj - median) < MAX_WINDOW_OFFSET].sum()
    step = np.log(SEARCH_FACTOR)
    log_count = np.log(max(np.sqrt(background_count), MIN_SIGNAL_EVENTS))
    while compute_margin(log_count) > 0:
        log_count -= step
    while compute_margin(log_count + step) <= 0:
        log_count += step
        if np.exp(log_count) > MAX_SIGNAL_FRACTION * background.events.sum():
            return None
    return float(np.exp(brentq(compute_margin, log_count, log_count + step, xtol=0.01)) / signal_count)
