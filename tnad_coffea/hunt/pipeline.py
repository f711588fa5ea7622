"""The hunt's entry point: from a run's `Results` to a `HuntResult`."""

from dataclasses import replace

from tnad_coffea.errors import ConfigError, InputError
from tnad_coffea.hunt.closure import ClosureTest
from tnad_coffea.hunt.conversion import convert_results
from tnad_coffea.hunt.event_injection import EventInjector
from tnad_coffea.hunt.grid import MassGrid
from tnad_coffea.hunt.injection import parse_injection
from tnad_coffea.hunt.result import HuntResult
from tnad_coffea.hunt.search import OnProgress, hunt_spectra, ignore_progress
from tnad_coffea.hunt.settings import HuntSettings, LabelledSettings
from tnad_coffea.hunt.signal_families import interpolate_families
from tnad_coffea.hunt.spectra import RunSpectra
from tnad_coffea.results.run import Results

GEV_PER_TEV = 1000


def hunt_results(results: Results, settings: HuntSettings, on_progress: OnProgress | None = None) -> HuntResult:
    """Hunt for a resonance in the m_jj spectra of a run, or run the closure test if its data are blinded.

    Args:
        results: of the run. Its energy, luminosity and labels apply where `settings` has none.
        settings: of the hunt.
        on_progress: receives a description of each step.

    Raises:
        ConfigError: if `settings` do not suit the run.
        InputError: if the run has nothing to fit.
    """
    on_progress = on_progress or ignore_progress
    settings = inherit_labels(settings, results)
    run = convert_results(results, settings.models, settings.tails)
    has_sideband = results.blinded and all(name in results.dijets for name in results.get_dataset_names("data"))
    if results.blinded and not has_sideband:
        note = "The run stored no sideband events for a closure test. `tnad run` of this release stores them."
        run = replace(run, notes=[*run.notes, note])
    if not (run.data or run.background or has_sideband):
        cause = run.notes[-1] if results.blinded else "Add data, or a background with an xsec, to the fileset."
        raise InputError(f"The run has no data or simulated background to fit. {cause} See docs/hunt.md.")
    if settings.inject_events:
        return _hunt_with_events(results, run, settings, on_progress)
    if not has_sideband or (run.background and settings.inject is not None):
        return hunt_signal_region(results, run, settings, on_progress)[1]

    on_progress("Calibrating on the sideband")
    closure_test = ClosureTest(results, run)
    if settings.inject is not None:
        return hunt_spectra(closure_test.control, settings, on_progress)
    sideband = closure_test.hunt_sideband(settings, on_progress)
    if not run.background:
        return sideband
    _, result = hunt_signal_region(results, run, settings, on_progress)
    return result.model_copy(update={"closure": sideband.closure})


def hunt_signal_region(
    results: Results, run: RunSpectra, settings: HuntSettings, on_progress: OnProgress, *, computes_reach: bool = True
) -> tuple[RunSpectra, HuntResult]:
    """Return `run` with its interpolated signals and their `retention`, and the hunt in it."""
    is_self_calibrated = any(results.models[cut.model].calibrated_on_data for cut in run.cuts if cut.model)
    has_tables = all(name in results.dijets for name in (*results.get_dataset_names("data"), *run.signals))
    is_observed = run.data and (settings.inject is None or run.injection)
    if settings.recalibrate and is_self_calibrated and has_tables and is_observed and run.signals:
        on_progress("Estimating the limits")
        first = hunt_spectra(run, settings.model_copy(update={"masses": (), "toys": 0}), computes_reach=False)
        run = replace(run, signals=EventInjector(results, run, settings).measure_retention(first, on_progress))
    run = replace(run, signals=interpolate_families(run.signals, run.edges))
    return run, hunt_spectra(run, settings, on_progress, computes_reach=computes_reach)


def _hunt_with_events(results: Results, run: RunSpectra, settings: HuntSettings, on_progress: OnProgress) -> HuntResult:
    data_names = results.get_dataset_names("data")
    if not data_names or not all(name in results.dijets for name in (*data_names, settings.inject)):
        raise ConfigError(
            "inject_events needs collision data, and the name of a signal dataset of the same run. "
            "See docs/systematics.md."
        )
    if not (run.lumi_is_given or settings.lumi):
        raise ConfigError("Injecting into data needs their luminosity. Give it with --lumi. See docs/hunt.md.")
    injection = parse_injection(MassGrid(run, settings))
    assert injection
    on_progress("Calibrating with the injected events")
    mixed = EventInjector(results, run, settings).inject_signal(injection.model_copy(update={"of_events": True}))
    return hunt_signal_region(results, mixed, settings, on_progress)[1]


def inherit_labels[T: LabelledSettings](settings: T, results: Results) -> T:
    """Return `settings` with the run's labels where it has none, and with their energy unless it sets `sqrt_s`."""
    labels = results.labels.model_copy(update=settings.labels.model_dump(exclude_unset=True))
    changes: dict[str, object] = {"labels": labels}
    if labels.energy and "sqrt_s" not in settings.model_fields_set:
        changes["sqrt_s"] = round(labels.energy * GEV_PER_TEV, 6)
    return settings.model_copy(update=changes)
