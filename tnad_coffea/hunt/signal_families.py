"""Signals of one model at several masses: the templates between them, and the limit against mass."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from tnad_coffea.errors import ConfigError
from tnad_coffea.hunt.likelihood import Floats
from tnad_coffea.hunt.result import Category, FamilyLimit, FamilyPoint, Point
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.spectra import SignalSample, Spectrum

MAX_MASS_STEP = 0.08  # in ln mass


def group_families(signals: Mapping[str, SignalSample]) -> dict[str, list[str]]:
    """Return the names of each family's signals, by increasing mass. Raises `ConfigError` if two have the same."""
    masses = defaultdict[str, dict[float, str]](dict)
    for name, signal in signals.items():
        if signal.family and signal.mass and (other := masses[signal.family].setdefault(signal.mass, name)) != name:
            raise ConfigError(f"{other} and {name} have the same family and mass. See docs/systematics.md.")
    return {family: [names[mass] for mass in sorted(names)] for family, names in masses.items()}


def interpolate_families(signals: Mapping[str, SignalSample], edges: Floats) -> dict[str, SignalSample]:
    """Return `signals`, and more at masses between each family's."""
    extended = dict(signals)
    for family, names in group_families(signals).items():
        for lighter, heavier in pairwise(signals[name] for name in names):
            assert lighter.mass
            assert heavier.mass
            step_count = int(np.ceil(np.log(heavier.mass / lighter.mass) / MAX_MASS_STEP))
            for mass in np.geomspace(lighter.mass, heavier.mass, step_count + 1)[1:-1].round(-1).tolist():
                extended.setdefault(f"{family} at {mass:g} GeV", interpolate_signal(lighter, heavier, mass, edges))
    return extended


def interpolate_signal(lighter: SignalSample, heavier: SignalSample, mass: float, edges: Floats) -> SignalSample:
    """Return the weighted mean of two signals, after each is stretched in m_jj to this `mass`."""
    assert lighter.mass
    assert heavier.mass
    fraction = float(np.log(mass / lighter.mass) / np.log(heavier.mass / lighter.mass))
    spectra = {
        cut: _stretch_spectrum(spectrum, edges, mass / lighter.mass) * (1 - fraction)
        + _stretch_spectrum(heavier.spectra[cut], edges, mass / heavier.mass) * fraction
        for cut, spectrum in lighter.spectra.items()
    }
    effects = {
        cut: {name: (1 - fraction) * effect + fraction * heavier.effects[cut][name] for name, effect in by_name.items()}
        for cut, by_name in lighter.effects.items()
    }
    retention = {
        cut: (1 - fraction) * value + fraction * heavier.retention.get(cut, value)
        for cut, value in lighter.retention.items()
    }
    xsec_fb = lighter.xsec_fb and heavier.xsec_fb and lighter.xsec_fb ** (1 - fraction) * heavier.xsec_fb**fraction
    return SignalSample(spectra, xsec_fb, effects, retention, lighter.family, mass, is_interpolated=True)


def find_best_cut(signal: str, categories: Sequence[Category]) -> tuple[Category, Point] | None:
    """Return the cut with the lowest median expected limit on `signal`, never the observed; None without a limit."""
    limits = {
        (index, point_index): point.expected_limits_fb[2]
        for index, category in enumerate(categories)
        for point_index, point in enumerate(category.points)
        if point.signal == signal and point.expected_limits_fb
    }
    if not limits:
        return None
    index, point_index = min(limits, key=limits.__getitem__)
    return categories[index], categories[index].points[point_index]


def iter_family_limits(
    signals: Mapping[str, SignalSample], categories: Sequence[Category], settings: HuntSettings
) -> Iterator[FamilyLimit]:
    """Yield the limits of each family that has any."""
    families = group_families(signals)
    if unknown := settings.theory.keys() - families.keys():
        raise ConfigError(f"theory names the family {min(unknown)}, which the run lacks. See docs/systematics.md.")
    for family, names in families.items():
        points = []
        for name in names:
            if best := find_best_cut(name, categories):
                category, point = best
                assert point.expected_limits_fb
                points.append(
                    FamilyPoint(
                        model=category.model,
                        tail=category.tail,
                        signal=name,
                        mass=signals[name].mass or 0,
                        expected_limits_fb=point.expected_limits_fb,
                        observed_limit_fb=point.observed.limit_fb if point.observed else None,
                    )
                )
        if points:
            theory = settings.theory.get(family) or [(signals[name].mass, signals[name].xsec_fb) for name in names]
            curve = [(mass, xsec) for mass, xsec in theory if mass and xsec]
            masses = [signals[name].mass or 0 for name in names]
            by_mass = {point.mass: point for point in points}
            expected = [by_mass[mass].expected_limits_fb[2] if mass in by_mass else None for mass in masses]
            observed = [by_mass[mass].observed_limit_fb if mass in by_mass else None for mass in masses]
            yield FamilyLimit(
                family=family,
                points=points,
                theory=curve,
                expected_excluded=find_excluded_ranges(masses, expected, curve),
                observed_excluded=find_excluded_ranges(masses, observed, curve) if any(observed) else None,
            )


def find_excluded_ranges(
    masses: Sequence[float], limits: Sequence[float | None], theory: Sequence[tuple[float, float]]
) -> list[tuple[float, float]]:
    """Return the ranges of mass, to 1 GeV, in which the theory is above the limit. Neither curve is extrapolated.

    >>> find_excluded_ranges([1000, 2000], [1, 1], [(1000, 10), (2000, 0.1)])
    [(1000.0, 1500.0)]
    """
    if not theory:
        return []
    grid = np.arange(masses[0], masses[-1] + 0.5)
    theory_masses, theory_xsecs = np.transpose(theory)
    log_theory = np.interp(grid, theory_masses, np.log(theory_xsecs), left=np.nan, right=np.nan)
    is_excluded = log_theory >= np.interp(grid, masses, np.log(np.array(limits, float))) - 1e-9
    starts, stops = np.flatnonzero(np.diff(is_excluded, prepend=False, append=False)).reshape(-1, 2).T
    return list(zip(grid[starts].astype(float).tolist(), grid[stops - 1].astype(float).tolist(), strict=True))


def _stretch_spectrum(spectrum: Spectrum, edges: Floats, factor: float) -> Spectrum:
    def stretch_sums(sums: Floats) -> Floats:
        return np.diff(np.interp(edges / factor, edges, np.cumulative_sum(sums, include_initial=True)))

    return Spectrum(stretch_sums(spectrum.values), stretch_sums(spectrum.variances))
