"""The scan's closure test: the sideband of blinded data must show no excess, and must reveal an injected signal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tnad_coffea.hunt.closure import MIN_GLOBAL_P_VALUE, check_control_sample
from tnad_coffea.hunt.result import Closure, ClosureCheck
from tnad_coffea.hunt.search import OnProgress
from tnad_coffea.results.dijet_table import DijetTable
from tnad_coffea.scan.counts import ScanCounts
from tnad_coffea.scan.reach import find_discovery_scale
from tnad_coffea.scan.result import ScanResult
from tnad_coffea.scan.search import MassSearch, compute_significance

MAX_INJECTION_COUNT = 3
INJECTED_FACTOR = 1.5  # times the size for 5σ, so that a sound scan almost never fails by chance
MIN_RECOVERED_SIGMAS = 3
MAX_MJJ_OFFSET = 0.15  # in ln m_jj
GENERIC_SIGNAL = "a generic pair of 90 GeV jets"
GENERIC_EVENT_COUNT = 5000


def generate_generic_signal(table: DijetTable, search: MassSearch, rng: np.random.Generator) -> ScanCounts:
    """Return a peak whose jets have a mass of 90 GeV, and the scores of the most anomalous 5% of jets in `table`."""
    axes = search.axes
    events = table.select_rows(rng.integers(len(table), size=GENERIC_EVENT_COUNT))
    scores = events.jet_score[axes.model]
    peak = max(np.quantile(events.mjj, 0.95), 1.25 * axes.mjj_edges[search.inputs.plateau_bin])
    signal = replace(
        events,
        mjj=rng.normal(peak, 0.04 * peak, len(events)).astype(np.float32),
        jet_mass=rng.normal(90, 8, scores.shape).astype(np.float32),
        jet_score={axes.model: rng.choice(scores[scores >= np.nanquantile(scores, 0.95)], scores.shape)},
    )
    return ScanCounts.from_table(signal, axes)


def build_closure(
    result: ScanResult,
    delta_eta_range: tuple[float, float],
    tables: Sequence[DijetTable],
    injections: list[ClosureCheck],
) -> Closure:
    """Return the verdict on `result`, the scan of the sideband's `tables`."""
    passed = result.global_p_value >= MIN_GLOBAL_P_VALUE
    excess = result.leading_excess
    remedy = (
        "The sideband has an excess: a feature of the trigger or of the files, or a signal at large |Δη|. Look at its "
        "spectra and events, and raise mjj_min if it is near the threshold."
    )
    checks = [
        check_control_sample(np.concatenate([table.delta_eta for table in tables]), delta_eta_range),
        ClosureCheck(
            kind="background",
            subject=result.model,
            passed=passed,
            finding=f"global p-value {result.global_p_value:.2g}" + (f", at {excess.mass_label}" if excess else ""),
            remedy=None if passed else remedy,
        ),
        *injections,
    ]
    ready = all(check.passed for check in checks)
    return Closure(delta_eta_range=delta_eta_range, event_count=result.event_count, checks=checks, ready=ready)


def iter_injection_checks(
    search: MassSearch,
    counts: ScanCounts,
    background: ScanCounts,
    signals: Mapping[str, ScanCounts],
    on_progress: OnProgress,
) -> Iterator[ClosureCheck]:
    """Add each of the first few `signals` that the scan can find at all to the data's `counts`, and scan them again."""
    injection_count = 0
    for name, signal in signals.items():
        if injection_count == MAX_INJECTION_COUNT or (name == GENERIC_SIGNAL and injection_count):
            break
        on_progress(f"Injecting {name}")
        if scale := find_discovery_scale(search, background, signal):
            injection_count += 1
            yield _check_recovery(name, search, counts, signal * (INJECTED_FACTOR * scale))
    if not injection_count:
        finding = "no signal could be injected, since the sideband has too few events to show one"
        yield ClosureCheck(kind="injection", subject="any signal", passed=False, finding=finding, remedy="Add data.")


def _check_recovery(name: str, search: MassSearch, counts: ScanCounts, signal: ScanCounts) -> ClosureCheck:
    mixed = MassSearch(counts + signal, search.axes, search.settings)
    log_mjj = search.axes.log_mjj
    median = signal.find_median(log_mjj)
    nearby = [batch for batch in mixed.batches if abs(log_mjj[batch.bins].mean() - median) < MAX_MJJ_OFFSET]
    sigmas = compute_significance(mixed.find_lowest_p_value(nearby))
    passed = sigmas >= MIN_RECOVERED_SIGMAS
    return ClosureCheck(
        kind="injection",
        subject=name,
        passed=passed,
        finding=f"{signal.events.sum():,.0f} events give a global {sigmas:.1f}σ near {np.exp(median):.0f} GeV",
        remedy=None
        if passed
        else "The background absorbs this signal. Check the spectrum for a turn-on near its mass.",
    )
