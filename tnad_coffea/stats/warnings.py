"""The warnings about a run's results, which the terminal, the report and summary.json all show."""

from collections.abc import Iterator

from tnad_coffea.events.selection import REGIONS
from tnad_coffea.results.run import Results
from tnad_coffea.stats.coverage import compute_uncovered_yield
from tnad_coffea.stats.cutflow import count_dropped_events, describe_step, get_event_counts
from tnad_coffea.stats.pass_rates import find_largest_deviation

MAX_UNREPORTED_FRACTION = 0.01  # of a sample, without constituents or outside a calibration's range
_STEP_SETTINGS = {
    "lumi_mask": "inputs.lumi_mask",
    "triggers": "inputs.triggers",
    "flags": "inputs.flags",
    "jet_pt": "selection.jet_pt_min",
    "jet_eta": "selection.jet_eta_max",
    "jet_id": "selection.jet_id",
    "mjj": "selection.mjj_min",
}


def iter_warnings(results: Results) -> Iterator[str]:
    """Yield one line for each problem with a model, a dataset or an input file."""
    for model in results.models:
        yield from _iter_calibration_warnings(results, model)
        yield from _iter_coverage_warnings(results, model)
        yield from (f"Model {model}: {note}" for note in results.models[model].notes)
    for dataset in results.datasets:
        yield from _iter_metadata_warnings(results, dataset)
        yield from _iter_dropped_event_warnings(results, dataset)
        yield from _iter_empty_selection_warnings(results, dataset)
    yield from _iter_skipped_file_warnings(results)


def _iter_calibration_warnings(results: Results, model: str) -> Iterator[str]:
    for region in results.models[model].uncalibrated:
        yield (
            f"Model {model} has no calibration in the {_format_region(region)}, so no cut is applied there. "
            "Its calibration sample needs more events in that region; see docs/calibration.md."
        )
    for sample in results.get_references("sideband"):
        if deviation := find_largest_deviation(results, model, sample):
            low, high = deviation.mjj_range
            yield (
                f"Model {model} is miscalibrated: the {100 * deviation.nominal:g}% cut passes "
                f"{100 * deviation.measured:.3g}% of the {sample.name} in the {_format_region(deviation.region)}, for "
                f"m_jj from {low:.0f} to {high:.0f} GeV, so it may sculpt the spectrum. If the model was calibrated on "
                "another sample, run `tnad calibrate` on this one; otherwise do not use that cut. "
                "See docs/calibration.md."
            )


def _iter_coverage_warnings(results: Results, model: str) -> Iterator[str]:
    model_results = results.models[model]
    for region in REGIONS:
        if region in model_results.uncalibrated or region not in model_results.mjj_coverage:
            continue
        samples = results.get_references(region) + (results.signals if region == "signal_region" else [])
        descriptions = []
        for sample in samples:
            uncovered = compute_uncovered_yield(results, model, sample, region)
            if uncovered.fraction > MAX_UNREPORTED_FRACTION:
                count = f"{uncovered.weighted:,.0f}" if uncovered.weighted >= 10 else f"{uncovered.weighted:.2g}"
                unit = "events" if sample.role == "data" else "weighted events"
                descriptions.append(f"{count} {unit} of {sample.name} ({uncovered.fraction:.1%})")
        if descriptions:
            low, high = model_results.mjj_coverage[region]
            yield (
                f"Model {model} is calibrated for m_jj from {low:.0f} to {high:.0f} GeV in the "
                f"{_format_region(region)}. Outside that range, {', '.join(descriptions)} have no tail and pass no "
                "cut. A wider range needs a calibration sample with more events there; see docs/calibration.md."
            )


def _iter_metadata_warnings(results: Results, dataset: str) -> Iterator[str]:
    info = results.datasets[dataset]
    if info.role != "data" and info.xsec is None:
        yield f"Dataset {dataset} has no xsec, so its yields are sums of generator weights, not expected events."
    for step in results.filters:
        if step in info.skipped_steps:
            yield f"Dataset {dataset} has files with no {step} at all, so none were required there."


def _iter_dropped_event_warnings(results: Results, dataset: str) -> Iterator[str]:
    event_counts = get_event_counts(results, dataset)
    dropped_counts = count_dropped_events(event_counts)
    if count := dropped_counts.get("unique"):
        yield (
            f"Dataset {dataset}: {count:,} duplicate events were dropped, whose run, luminosityBlock and event "
            "equal those of another. Each collision counts once."
        )
    if count := dropped_counts["finite_jets"]:
        yield (
            f"Dataset {dataset}: {count:,} events were dropped because a jet's pT, η, φ or mass is NaN or infinite. "
            "Check the file and any jet corrections."
        )
    if count := dropped_counts["finite_constituents"]:
        yield (
            f"Dataset {dataset}: {count:,} selected events were dropped because a constituent is NaN or infinite. "
            "Check the file."
        )
    count = dropped_counts["has_constituents"]
    if count > MAX_UNREPORTED_FRACTION * event_counts["mjj"]:
        yield f"Dataset {dataset}: {count:,} selected events were dropped because a jet has no stored constituents."


def _iter_empty_selection_warnings(results: Results, dataset: str) -> Iterator[str]:
    event_counts = get_event_counts(results, dataset)
    step = next((step for step, count in event_counts.items() if count == 0), None)
    if step is None:
        return
    is_blinded = results.is_hidden(results.datasets[dataset].role, "signal_region")
    scope = " outside the blinded signal region" if is_blinded else ""
    if step == "all":
        yield f"Dataset {dataset} has no events{scope}."
        return
    last_count = count_dropped_events(event_counts)[step]
    remedy = f" Check {_STEP_SETTINGS[step]}; see docs/configuration.md." if step in _STEP_SETTINGS else ""
    yield (
        f"No event of dataset {dataset}{scope} passes the selection: the last {last_count:,} fail the step {step}, "
        f"which requires {describe_step(step, results.selection)}.{remedy}"
    )


def _iter_skipped_file_warnings(results: Results) -> Iterator[str]:
    yield from (file.format_warning() for file in results.skipped_files)
    for dataset in dict.fromkeys(file.dataset for file in results.skipped_files):
        if dataset not in results.datasets:
            yield f"Dataset {dataset} has no file left, and is missing from every sum."
        elif results.datasets[dataset].role == "data":
            yield f"Dataset {dataset} is data with skipped files, so it corresponds to less than its full luminosity."


def _format_region(region: str) -> str:
    return region.replace("_", " ")
