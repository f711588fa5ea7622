"""Convert a run's `Results` into the spectra that a hunt fits."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Literal

import numpy as np

from tnad_coffea.errors import ConfigError, InputError
from tnad_coffea.hunt.likelihood import Indices
from tnad_coffea.hunt.result import TriggerTurnOn
from tnad_coffea.hunt.spectra import UNCUT, Cut, RunSpectra, SignalSample, Spectra, Spectrum
from tnad_coffea.hunt.systematics import measure_effects
from tnad_coffea.hunt.trigger import MIN_PASSED_COUNT, measure_turn_on
from tnad_coffea.results.run import DatasetGroup, Results
from tnad_coffea.stats.warnings import iter_warnings

FB_PER_PB = 1000
REGION = "signal_region"


def convert_results(results: Results, models: Sequence[str] = (), tails: Sequence[float] | None = None) -> RunSpectra:
    """Return the signal region's spectra. Blinded data, and a background without a cross-section, are omitted.

    Args:
        results: of a run.
        models: whose cuts to take; by default all.
        tails: the cuts to take besides none; by default all.

    Raises:
        ConfigError: if the run has no such model or cut.
        InputError: if its data are weighted, or it has no bin above its threshold.
    """
    models = _validate_choices(models, list(results.models), "model") or list(results.models)
    tails = results.cuts if tails is None else _validate_choices(tails, sorted(results.cuts), "cut at a tail of")
    calibrated = [model for model in models if REGION not in results.models[model].uncalibrated]
    cuts = [UNCUT, *(Cut(model, tail) for model in calibrated for tail in results.cuts[1:] if tail in tails)]
    edges = results.mjj.axes["mjj"].edges
    edge_indices = np.flatnonzero(edges >= results.selection.mjj_min)
    if len(edge_indices) < 2:
        raise InputError(
            "The run has no m_jj bin above selection.mjj_min. Run it with other binning.mjj_edges. "
            "See docs/configuration.md."
        )

    groups = {group.role: group for group in results.get_references(REGION)}
    data = _sum_spectra(results, groups["data"], cuts, edge_indices, 1) if "data" in groups else None
    if data and any((part.values != part.variances).any() or (part.values % 1).any() for part in data.values()):
        raise InputError(
            "The run's data are weighted, and observed results need counts. Give simulation the role background. "
            "See docs/hunt.md."
        )
    background = None
    if "background" in groups and not _find_unscaled_backgrounds(results):
        background = _sum_spectra(results, groups["background"], cuts, edge_indices, 1 / results.lumi)

    signals = [group for group in results.signals if group.name not in _find_unnormalised_signals(results)]
    coverages = {model: results.models[model].mjj_coverage.get(REGION) for model in calibrated}
    trigger = _measure_trigger(results, groups.get("data") or groups.get("background"), edge_indices)
    return RunSpectra(
        lumi=results.lumi,
        edges=edges[edge_indices],
        cuts=cuts,
        data=data,
        background=background,
        signals={group.name: _convert_signal(results, group, cuts, edge_indices) for group in signals},
        lumi_is_given=results.lumi_is_given,
        blinded=results.blinded,
        coverage={model: coverage for model, coverage in coverages.items() if coverage},
        trigger=trigger,
        notes=[*iter_warnings(results), *_iter_notes(results, trigger)],
    )


def _sum_spectra(
    results: Results,
    group: DatasetGroup,
    cuts: list[Cut],
    edge_indices: Indices,
    factor: float,
    variation: str | None = None,
) -> Spectra:
    spectra = {}
    for cut in cuts:
        model = 0 if cut.model is None else cut.model
        histogram = group.sum_histogram(results.passing(cut.tail, variation=variation), model=model, region=REGION)
        spectra[cut] = Spectrum(histogram.values(), histogram.variances()).merge_bins(edge_indices) * factor
    return spectra


def _convert_signal(results: Results, group: DatasetGroup, cuts: list[Cut], edge_indices: Indices) -> SignalSample:
    info = results.datasets[group.name]
    xsec_fb = None if info.xsec is None else info.xsec * FB_PER_PB
    produced = info.sum_of_weights if xsec_fb is None else xsec_fb * results.lumi
    assert produced is not None
    sum_spectra = partial(_sum_spectra, results, group, cuts, edge_indices, 1 / produced if produced > 0 else 0)
    spectra = sum_spectra()
    shifted = {variation: sum_spectra(variation) for variation in results.variations}
    effects = measure_effects(spectra, shifted, results.mjj.axes["mjj"].edges[edge_indices])
    return SignalSample(spectra, xsec_fb, effects, family=info.family, mass=info.mass)


def _measure_trigger(results: Results, group: DatasetGroup | None, edge_indices: Indices) -> TriggerTurnOn | None:
    if results.trigger_counts is None or group is None:
        return None
    histogram = group.sum_histogram(results.trigger_counts, region=REGION)
    failed, passed = histogram.values()[:, edge_indices[0] : edge_indices[-1]]
    sample: Literal["data", "simulation"] = "data" if group.role == "data" else "simulation"
    return measure_turn_on(histogram.axes["mjj"].edges[edge_indices], passed, passed + failed, sample)


def _find_unscaled_backgrounds(results: Results) -> list[str]:
    return [name for name in results.get_dataset_names("background") if results.datasets[name].xsec is None]


def _find_unnormalised_signals(results: Results) -> list[str]:
    return [name for name in results.get_dataset_names("signal") if results.datasets[name].sum_of_weights is None]


def _iter_notes(results: Results, trigger: TriggerTurnOn | None) -> Iterator[str]:
    for name in _find_unnormalised_signals(results):
        yield f"Signal {name} has no Runs tree, so it has no efficiency, and is omitted. Give it sum_of_weights."
    if unscaled := _find_unscaled_backgrounds(results):
        yield f"Background {unscaled[0]} has no xsec, so it predicts no yield, and no simulated background is used."
    if results.trigger_counts is not None and trigger is None and not results.blinded:
        yield (
            f"Fewer than {MIN_PASSED_COUNT} signal-region events pass both a reference trigger and the triggers, so "
            "the turn-on was not measured, and each fit's start comes from its spectrum alone."
        )


def _validate_choices[T](requested: Iterable[T], stored: list[T], kind: str) -> list[T]:
    choices = list(dict.fromkeys(requested))
    for choice in choices:
        if choice not in stored:
            raise ConfigError(f"The run has no {kind} {choice}, only {', '.join(map(str, stored))}. See docs/hunt.md.")
    return choices
