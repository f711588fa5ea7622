"""Pseudo-data: a smooth background and a signal, with Poisson fluctuations."""

from contextlib import suppress

import numpy as np

from tnad_coffea.errors import ConfigError
from tnad_coffea.hunt.asimov import AsimovBackgrounds
from tnad_coffea.hunt.background import BackgroundFitter
from tnad_coffea.hunt.grid import MassGrid, SignalKey
from tnad_coffea.hunt.likelihood import Floats
from tnad_coffea.hunt.minimisers import NoResultError
from tnad_coffea.hunt.result import Injection
from tnad_coffea.hunt.spectra import UNCUT, Cut


def parse_injected_signal(name: str, grid: MassGrid) -> SignalKey:
    """Return the signal that the setting `inject` names.

    Raises:
        ConfigError: if it is neither a mass inside the fit nor a signal dataset with events there.
    """
    if name in grid.run.signals:
        try:
            grid.build_hypothesis(name, UNCUT, slice(0, len(grid.edges) - 1))
        except NoResultError as error:
            raise ConfigError(f"Cannot inject {name}: {error}. Choose another signal. See docs/hunt.md.") from None
        return name
    try:
        mass = float(name)
    except ValueError:
        known = ", ".join(grid.run.signals) or "it has none"
        raise ConfigError(
            f"Cannot inject {name!r}. Give a mass in GeV, or a signal of the run ({known}). See docs/hunt.md."
        ) from None
    grid.validate_mass(mass)
    return mass


def parse_injection(grid: MassGrid) -> Injection | None:
    """Return the signal and the cross-section that the settings ask to inject, if any.

    Raises:
        ConfigError: if the signal, its cross-section or the data's luminosity is not known.
    """
    name = grid.settings.inject
    if name is None:
        return None
    key = parse_injected_signal(name, grid)
    xsec_fb = grid.settings.inject_fb
    if xsec_fb is None and isinstance(key, str):
        xsec_fb = grid.run.signals[key].xsec_fb
    if xsec_fb is None:
        raise ConfigError(f"{name} has no cross-section to inject. Give one with --inject-fb. See docs/hunt.md.")
    if not (grid.run.background or grid.lumi_is_given):
        raise ConfigError("Injecting into data needs their luminosity. Give it with --lumi. See docs/hunt.md.")
    if isinstance(key, str):
        return Injection(signal=key, mass=None, xsec_fb=xsec_fb)
    return Injection(signal=None, mass=key, xsec_fb=xsec_fb)


def generate_pseudo_data(injection: Injection, asimov: AsimovBackgrounds) -> BackgroundFitter:
    """Return the counts under each cut that has an Asimov background, in that background's range.

    A generic resonance passes every cut, as its σ·B·A·ε implies.
    """
    grid = asimov.grid
    key = injection.mass or injection.signal or ""
    ranges = {}
    backgrounds = {}
    signals = {}
    for cut in grid.run.cuts:
        with suppress(NoResultError):
            expected = asimov.get_envelope(cut, grid.lumi).counts
            ranges[cut] = asimov.get_smooth_background(cut).range
            bins = ranges[cut].bins
            backgrounds[cut] = np.zeros(len(grid.edges) - 1)
            backgrounds[cut][bins] = expected
            signals[cut] = np.zeros(len(grid.edges) - 1)
            signal, efficiency = grid.estimate_hypothesis(key, cut, bins)
            signals[cut][bins] = injection.xsec_fb * grid.lumi * efficiency * signal.fractions

    rng = grid.settings.create_rng("pseudo-data")
    background_counts = _generate_thinned_counts(backgrounds, rng)
    signal_counts = _generate_thinned_counts(signals, rng)
    return BackgroundFitter(grid, {cut: background_counts[cut] + signal_counts[cut] for cut in ranges}, ranges)


def _generate_thinned_counts(means: dict[Cut, Floats], rng: np.random.Generator) -> dict[Cut, Floats]:
    """Each cut keeps a random subset of the events of the one before it, and models choose independently."""
    counts: dict[Cut, Floats] = {}
    for cut, mean in means.items():
        looser = [other for other in counts if other == UNCUT or other.model == cut.model]
        parent_counts = counts[looser[-1]] if looser else np.zeros_like(mean)
        parent_mean = means[looser[-1]] if looser else np.zeros_like(mean)
        shared_mean = np.minimum(mean, parent_mean)  # fits may cross where there are almost no events
        kept = rng.binomial(parent_counts.astype(np.int64), shared_mean / np.maximum(parent_mean, 1e-300))
        counts[cut] = (kept + rng.poisson(mean - shared_mean)).astype(float)
    return counts
