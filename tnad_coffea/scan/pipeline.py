"""The scan's entry point: from a run's `Results` to a `ScanResult`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from importlib.metadata import version
from operator import add

import numpy as np

from tnad_coffea.errors import ConfigError, InputError
from tnad_coffea.hunt.conversion import convert_results
from tnad_coffea.hunt.pipeline import inherit_labels
from tnad_coffea.hunt.search import OnProgress, ignore_progress
from tnad_coffea.results.dijet_table import DijetTable, compute_control_limit
from tnad_coffea.results.run import Results
from tnad_coffea.scan.closure import GENERIC_SIGNAL, build_closure, generate_generic_signal, iter_injection_checks
from tnad_coffea.scan.counts import MJJ_END, ScanAxes, ScanCounts
from tnad_coffea.scan.description import build_significance_map, describe_excess
from tnad_coffea.scan.reach import find_discovery_scale, smooth_counts
from tnad_coffea.scan.result import ScanResult, SignalReach
from tnad_coffea.scan.search import MassSearch, compute_significance
from tnad_coffea.scan.settings import ScanSettings

MIN_EVENTS = 100
MIN_MJJ_RATIO = 2  # between the ends of the range
MAX_EXCESS_COUNT = 5


def scan_results(results: Results, settings: ScanSettings, on_progress: OnProgress | None = None) -> ScanResult:
    """Scan a run's collision data or, if they are blinded, run the closure test on their sideband.

    Raises:
        ConfigError: if `settings` do not suit the run.
        InputError: if the run has too few collisions, or no model that scores each jet.
    """
    on_progress = on_progress or ignore_progress
    settings = inherit_labels(settings, results)
    tables = _get_data_tables(results)
    model = _select_model(tables[0], settings.model)
    mjj_min = max(settings.mjj_min or 0, results.selection.mjj_min)
    if MIN_MJJ_RATIO * mjj_min > MJJ_END * settings.sqrt_s:
        raise ConfigError(f"A scan from {mjj_min:g} GeV has too short a range. Lower mjj_min. See docs/scan.md.")

    on_progress("Counting events")
    axes = ScanAxes.fit_tables(tables, model, mjj_min, settings.sqrt_s)
    counts = reduce(add, (ScanCounts.from_table(table, axes) for table in tables))
    event_count = round(counts.events.sum())
    if event_count < MIN_EVENTS:
        region = "the first slice of the sideband" if results.blinded else "the signal region"
        raise InputError(
            f"The data have {event_count} events above {mjj_min:g} GeV in {region}, and a scan needs {MIN_EVENTS}. "
            "See docs/scan.md."
        )
    on_progress("Scanning")
    search = MassSearch(counts, axes, settings, convert_results(results, tails=()).trigger)
    global_p_value = min(search.find_lowest_p_value(search.batches), 1)
    features = list(results.models[model].latents)[1:]
    trials = search.list_excesses(MAX_EXCESS_COUNT)

    lumi = settings.lumi or (results.lumi if results.lumi_is_given else None)
    signals = dict(_iter_signals(results, axes))
    background = smooth_counts(counts, search)
    reach = []
    for name, signal in signals.items() if lumi else ():
        on_progress(f"Computing the 5σ cross-section of {name}")
        reach.append(_compute_reach(name, search, background, signal * (lumi or 0)))
    edges = axes.mjj_edges
    result = ScanResult(
        tnad_coffea_version=version("tnad-coffea"),
        source="sideband" if results.blinded else "data",
        blinded=results.blinded,
        model=model,
        lumi=lumi,
        settings=settings,
        event_count=event_count,
        mjj_range=search.mjj_range,
        trial_counts=search.trial_counts,
        global_p_value=global_p_value,
        global_significance=compute_significance(global_p_value),
        excesses=[describe_excess(trial, search, counts, tables, features) for trial in trials],
        significance_map=build_significance_map(search),
        reach=reach,
        notes=list(_iter_notes(results, search, signals, lumi, float(edges[search.inputs.plateau_bin]))),
    )
    if results.blinded:
        generic = generate_generic_signal(max(tables, key=len), search, np.random.default_rng(settings.seed))
        checks = iter_injection_checks(search, counts, background, signals | {GENERIC_SIGNAL: generic}, on_progress)
        split = results.selection.delta_eta_split
        result.closure = build_closure(result, (split, compute_control_limit(split)), tables, list(checks))
    return result


def _get_data_tables(results: Results) -> Sequence[DijetTable]:
    names = results.get_dataset_names("data")
    if not names:
        raise InputError("The run has no collision data to scan. Give a dataset the role data. See docs/scan.md.")
    if not all(name in results.dijets for name in names):
        raise InputError("The run has no dijet table (dijets.parquet). Repeat `tnad run` with this release.")
    tables = [results.dijets[name] for name in names]
    if any((table.weight != 1).any() for table in tables):
        raise InputError("The run's data are weighted, and a scan needs counts. Give simulation the role background.")
    if not any(map(len, tables)):
        region = "the first slice of the sideband" if results.blinded else "the signal region"
        raise InputError(f"The data have no event in {region}. Check the cutflow in report.html.")
    return tables


def _select_model(table: DijetTable, requested: str | None) -> str:
    choices = list(table.jet_score)
    if not choices:
        raise InputError("No model of the run scores each jet. Repeat `tnad run` with --model search.")
    if requested not in (None, *choices):
        raise ConfigError(f"The run has no model {requested} that scores each jet, only {', '.join(choices)}.")
    return requested or choices[0]


def _iter_signals(results: Results, axes: ScanAxes) -> Iterator[tuple[str, ScanCounts]]:
    """Yield each signal whose efficiency is known, as a fraction of the events that were produced."""
    for name in results.get_dataset_names("signal"):
        if produced := results.datasets[name].sum_of_weights:
            table = results.dijets[name]
            yield name, ScanCounts.from_table(table, axes, table.weight.astype(np.float64) / produced)


def _compute_reach(name: str, search: MassSearch, background: ScanCounts, signal_per_fb: ScanCounts) -> SignalReach:
    xsec_fb = find_discovery_scale(search, background, signal_per_fb)
    uncut_xsec_fb = find_discovery_scale(search, background, signal_per_fb, uncut_only=True)
    gain = uncut_xsec_fb / xsec_fb if xsec_fb and uncut_xsec_fb else None
    return SignalReach(signal=name, xsec_fb=xsec_fb, uncut_xsec_fb=uncut_xsec_fb, gain=gain)


def _iter_notes(
    results: Results, search: MassSearch, signals: Mapping[str, ScanCounts], lumi: float | None, start: float
) -> Iterator[str]:
    yield from (file.format_warning() for file in results.skipped_files)
    if results.blinded:
        yield "The signal region of the data is blinded, and nothing here is an observation in it."
    if search.uncut is None:
        yield "No function describes the uncut spectrum, so plain dijets were not searched for."
    if search.inputs.plateau_bin:
        yield f"The uncut spectrum shows a turn-on, so the scan starts at {start:.0f} GeV."
    if signals and not lumi:
        yield "The data's luminosity was not given, so the signals get no cross-sections. Set it with --lumi."
    for name in results.get_dataset_names("signal"):
        if name not in signals:
            yield f"Signal {name} has no Runs tree, so it has no efficiency, and is omitted. Give it sum_of_weights."
