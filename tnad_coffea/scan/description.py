"""What a scan shows of its trials: each excess's events, spectra and pulls, and the map of significance."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from tnad_coffea.hunt.likelihood import Floats, Indices
from tnad_coffea.results.dijet_table import DijetTable
from tnad_coffea.scan.counts import JET_FRACTIONS, JET_MASS_BIN_COUNT, JET_MASS_EDGES, ScanCounts, find_mass_bins
from tnad_coffea.scan.result import Excess, ExcessEvent, ExcessSpectrum, SignificanceMap
from tnad_coffea.scan.search import MassSearch, compute_significance
from tnad_coffea.scan.selections import ANY_MASS, WINDOWS, MassWindow
from tnad_coffea.scan.window import Trial, WindowTest

MAX_LISTED_EVENTS = 100
MAX_DESCRIBED_EVENTS = 200_000  # of each table, for the medians and the mean pulls


def describe_excess(
    trial: Trial, search: MassSearch, counts: ScanCounts, tables: Sequence[DijetTable], features: Sequence[str]
) -> Excess:
    """Return a trial of `search` with its events from `tables`, which `counts` were filled from."""
    axes = search.axes
    low, high = axes.mjj_edges[[trial.bins.start, trial.bins.stop]]
    windows = (*trial.selection.windows, ANY_MASS)[:2]
    cut = trial.selection.cut
    mass_counts = np.zeros((2, JET_MASS_BIN_COUNT))
    selected_parts = []
    reference_parts = []
    for table in tables:
        rows = np.flatnonzero((low <= table.mjj) & (table.mjj < high))
        passes, _ = trial.selection.find_passing(table.jet_mass[rows], table.jet_score[axes.model][rows], axes)
        mass_counts += _count_jet_masses(trial, table.jet_mass[rows], axes.find_cuts(table.jet_score[axes.model][rows]))
        selected_parts.append(table.select_rows(rows[passes][:MAX_DESCRIBED_EVENTS]))
        is_neighbour = (low**2 / high <= table.mjj) & (table.mjj < high**2 / low)
        is_neighbour[rows] = False
        reference_parts.append(table.select_rows(np.flatnonzero(is_neighbour)[:MAX_DESCRIBED_EVENTS]))
    selected = DijetTable.concatenate(selected_parts)
    reference = DijetTable.concatenate(reference_parts)
    _, is_swapped = trial.selection.find_passing(selected.jet_mass, selected.jet_score[axes.model], axes)
    is_swapped &= trial.kind in ("unequal masses", "one jet")
    order = np.where(is_swapped[:, None], [1, 0], [0, 1])
    masses = np.take_along_axis(selected.jet_mass, order, axis=1)
    pulls = np.take_along_axis(selected.pulls[axes.model], order[..., None], axis=1)

    reference_bins = find_mass_bins(reference.jet_mass)
    reference_pulls = []
    for start, stop in windows:
        jets = reference.pulls[axes.model][(start <= reference_bins) & (reference_bins < stop)]
        reference_pulls.append(jets.sum(axis=0, dtype=np.float64) / max(len(jets), 1))
    score = selected.score[axes.model]
    return Excess(
        kind=trial.kind,
        mjj=float(np.median(selected.mjj)),
        jet_masses=tuple(np.sort(np.nanmedian(masses, axis=0))),
        observed=trial.observed,
        expected=trial.expected,
        expected_error=trial.error,
        local_significance=compute_significance(trial.p_value),
        global_p_value=min(search.compute_global_p_value(trial.kind, trial.p_value), 1),
        mjj_window=(low, high),
        jet_mass_windows=(windows[0].limits, windows[1].limits),
        jet_fraction=JET_FRACTIONS[cut],
        spectra=[
            _build_mjj_spectrum(trial, search),
            _build_mass_spectrum(trial, mass_counts[0], counts.jets[cut], windows[0]),
            _build_mass_spectrum(trial, mass_counts[1], counts.jets[0 if trial.kind == "one jet" else cut], windows[1]),
        ],
        events=[
            ExcessEvent(
                **dict(zip(("run", "luminosity_block", "event"), selected.event_ids[row].tolist(), strict=True)),
                mjj=selected.mjj[row],
                jet_masses=tuple(masses[row]),
                score=score[row],
            )
            for row in np.argsort(-score, kind="stable")[:MAX_LISTED_EVENTS]
        ],
        pulls=dict(zip(features, map(tuple, pulls.mean(axis=0, dtype=np.float64).T), strict=True)),
        reference_pulls=dict(zip(features, zip(*reference_pulls, strict=True), strict=True)),
    )


def build_significance_map(search: MassSearch) -> SignificanceMap:
    """Return the map of the trials with a window of jet mass. Each is drawn at the two central bins of its windows."""
    central_bins = np.array([(window.start + window.stop) // 2 - 2 + np.arange(2) for window in WINDOWS])
    size = len(JET_MASS_EDGES) - 1
    by_mjj = np.zeros((len(search.axes.log_mjj), size))
    by_jet_masses = np.zeros((size, size))
    for batch in search.batches:
        has_mass = batch.windows[:, 0] != WINDOWS.index(ANY_MASS)
        sigmas = -ndtri(batch.p_values[has_mass].clip(max=0.5))[:, None]
        lighter, heavier = central_bins[batch.windows[has_mass][:, [0, -1]].T]
        centre = (batch.bins.start + batch.bins.stop) // 2
        for mjj_bin in range(centre - 1 + len(batch.bins) % 2, centre + 1):
            np.maximum.at(by_mjj[mjj_bin], heavier, sigmas)
        if batch.windows.shape[1] == 2:
            np.maximum.at(by_jet_masses, (lighter[:, :, None], heavier[:, None]), sigmas[..., None])
    return SignificanceMap(
        mjj_edges=search.axes.mjj_edges.tolist(),
        jet_mass_edges=JET_MASS_EDGES.tolist(),
        by_mjj=by_mjj.round(2).tolist(),
        by_jet_masses=np.triu(by_jet_masses).round(2).tolist(),
    )


def _build_mjj_spectrum(trial: Trial, search: MassSearch) -> ExcessSpectrum:
    """In the window, the background is scaled to the trial's own estimate."""
    edges = search.axes.mjj_edges
    test = WindowTest(search.inputs, trial.bins)
    if search.uncut and trial.kind == "no cut":
        observed = search.inputs.spectra.events
        expected = np.r_[np.full(search.uncut.start_bin, np.nan), search.uncut.expected]
    else:
        observed, expected = test.compute_background(trial.selection)
        expected[trial.bins] *= trial.expected / expected[trial.bins].sum()
    start = min(trial.bins.start, *test.neighbours)
    stop = max(trial.bins.stop, *(test.neighbours + 1))
    return ExcessSpectrum(
        edges=edges[start : stop + 1].tolist(),
        observed=observed[start:stop].tolist(),
        expected=_replace_nan(expected[start:stop]),
        window=(edges[trial.bins.start], edges[trial.bins.stop]),
    )


def _count_jet_masses(trial: Trial, jet_mass: NDArray[np.float32], cuts: Indices) -> Floats:
    """Return each jet's masses, (2, mass bins), in the events that pass all of a selection but that jet's window.

    Where the two windows are equal, the first jet is the harder.
    """
    mass_bins = find_mass_bins(jet_mass)
    passes_cut = cuts >= trial.selection.cut
    in_windows = [(start <= mass_bins) & (mass_bins < stop) for start, stop in trial.selection.windows]
    if trial.kind == "one jet":
        masks = [passes_cut, (passes_cut & in_windows[0])[:, ::-1]]
    else:
        masks = [passes_cut & (passes_cut & in_window)[:, ::-1] for in_window in (in_windows[-1], in_windows[0])]
        if trial.kind != "unequal masses":
            masks = [masks[0] & [True, False], masks[1] & [False, True]]
    return np.array([np.bincount(mass_bins[mask], minlength=JET_MASS_BIN_COUNT) for mask in masks], np.float64)


def _build_mass_spectrum(trial: Trial, observed: Floats, jets: Floats, window: MassWindow) -> ExcessSpectrum:
    """The background has the shape of `jets`, (m_jj, mass), in the neighbouring m_jj, and the trial's own size."""
    width = len(trial.bins)
    below = jets[max(trial.bins.start - width, 0) : trial.bins.start].sum(axis=0)
    above = jets[trial.bins.stop : trial.bins.stop + width].sum(axis=0)
    shape = below / max(below.sum(), 1) + above / max(above.sum(), 1)
    in_window = slice(*window)
    total = observed[in_window].sum() * trial.expected / max(trial.observed, 1)
    expected = shape * total / (shape[in_window].sum() or 1)
    return ExcessSpectrum(
        edges=JET_MASS_EDGES.tolist(),
        observed=observed[1:-1].tolist(),
        expected=expected[1:-1].tolist(),
        window=window.limits,
    )


def _replace_nan(values: Floats) -> list[float | None]:
    return [None if np.isnan(value) else value for value in values.tolist()]
