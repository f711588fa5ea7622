"""Measure the hunt's spurious signal, and the coverage of its limits, on toy experiments whose truth is known.

python -m benchmarks.hunt_toys spurious|limits [--experiments N]
"""

import argparse
from collections import Counter

import numpy as np
from scipy.stats import poisson

from tests.toy_spectra import (
    EDGES,
    TURN_ONS,
    build_true_densities,
    compute_peak_counts,
    create_run,
    integrate_density,
)
from tnad_coffea.hunt.background import BackgroundFitter
from tnad_coffea.hunt.excess import profile_yields
from tnad_coffea.hunt.grid import MassGrid
from tnad_coffea.hunt.search import hunt_spectra
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.spectra import UNCUT

DENSITIES = build_true_densities()
DIJET = "the dijet function"
RUN_2_EVENTS = 18_000_000  # the uncut signal region at 138 fb⁻¹
MIN_EVENTS_UNDER_PEAK = 20  # with fewer, a fit cannot go far below zero, and its mean says nothing
INJECTIONS = [  # the true background, its turn-on, its events, the signal's mass, and its events
    (DIJET, "none", 60, 2000, 30),
    (DIJET, "none", 500, 1600, 110),
    (DIJET, "none", 500, 2500, 15),
    (DIJET, "none", 500, 4500, 5),
    (DIJET, "none", RUN_2_EVENTS, 2000, 8000),
    (DIJET, "none", RUN_2_EVENTS, 3500, 600),
    (DIJET, "none", RUN_2_EVENTS, 7000, 20),
    ("exp(−a x^b)", "none", 18_000, 2500, 90),
    ("exp(−a x^b)", "none", RUN_2_EVENTS, 3000, 1300),
    (DIJET, "normal, 91% at 1300", 180_000, 1700, 1500),
]


def compute_true_counts(density, turn_on, event_count):
    return integrate_density(lambda mjj: DENSITIES[density](mjj) * TURN_ONS[turn_on](mjj), event_count)


def measure_coverage(experiment_count):
    """Signals just above the expected limit or near 5σ, with every nuisance parameter drawn from its constraint."""
    rng = np.random.default_rng(0)
    print("| true background | turn-on | events | mass | signal events | method | no limit | bias | coverage |")
    for density, turn_on, event_count, mass, signal_count in INJECTIONS:
        settings = HuntSettings(masses=[mass], toys=0)
        background = compute_true_counts(density, turn_on, event_count)
        kappas = 1 + np.array(list(settings.uncertainties.model_dump().values()))
        points = []
        for seed in range(experiment_count):
            lumi, efficiency, scale, resolution = kappas ** rng.normal(size=4)
            signal = compute_peak_counts(signal_count * lumi * efficiency, mass * scale, settings.width * resolution)
            run = create_run(rng.poisson(background + signal))
            (category,) = hunt_spectra(run, settings.model_copy(update={"seed": seed})).categories
            points += [point for point in category.points if point.observed and point.observed.limit_fb]
        observations = [point.observed for point in points]
        fitted, errors, limits = np.transpose([(one.events, one.error, one.limit_fb) for one in observations])
        ((method, _),) = Counter(point.method for point in points).most_common(1)
        print(
            f"| {density} | {turn_on} | {event_count:,} | {mass} | {signal_count:,} | {method} "
            f"| {experiment_count - len(points)} | {(fitted.mean() - signal_count) / errors.mean():+.2f}σ "
            f"| {np.mean(limits >= signal_count):.1%} |",
            flush=True,
        )


def fit_default_masses(counts):
    """Return (yield, error, q₀) by mass, with the range and the functions that a hunt chooses for `counts`."""
    grid = MassGrid(create_run(counts), HuntSettings())
    background = BackgroundFitter(grid, grid.data).get_background(UNCUT)
    bins = background.range.bins
    signals = {mass: grid.estimate_hypothesis(mass, UNCUT, bins).signal for mass in grid.signal_keys}
    signals = {mass: signal for mass, signal in signals.items() if grid.is_testable(signal.shape, bins)}
    fractions = np.array([signal.fractions for signal in signals.values()])
    profiles = profile_yields(background.envelope, background.envelope.counts[None], fractions)
    return {
        mass: (profile.yields[profile.best_index], profile.error, profile.q0)
        for mass, profile in zip(signals, profiles, strict=True)
    }


def measure_spurious_signal(experiment_count):
    """The mean fitted signal over its mean error, at its worst mass, and the fraction of all fits above 2σ."""
    event_counts = (500, 18_000, 180_000, RUN_2_EVENTS)
    rng = np.random.default_rng(0)
    print("| true background |", *(f"{event_count:,} events |" for event_count in event_counts))
    truths = [(density, "none") for density in DENSITIES]
    truths += [(DIJET, turn_on) for turn_on in ("normal, 91% at 1300", "logistic, 88% at 1300", "linear up to 1600")]
    for density, turn_on in truths:
        cells = []
        for event_count in event_counts:
            truth = compute_true_counts(density, turn_on, event_count)
            # Antithetic pairs cancel most of the noise in a mean.
            uniform = rng.random((experiment_count // 2, len(truth)))
            fits = [fit_default_masses(toy) for toy in poisson.ppf(np.vstack([uniform, 1 - uniform]), truth)]
            biases = {}
            q0 = []
            for mass in fits[0]:
                is_under_peak = np.abs((EDGES[1:] + EDGES[:-1]) / 2 / mass - 1) < 0.1
                rows = [fit[mass] for fit in fits if mass in fit]
                if truth[is_under_peak].sum() > MIN_EVENTS_UNDER_PEAK and len(rows) > 0.9 * len(fits):
                    yields, errors, mass_q0 = np.transpose(rows)
                    biases[mass] = yields.mean() / errors.mean()
                    q0 += mass_q0.tolist()
            worst = max(biases, key=lambda mass: abs(biases[mass]))
            cells.append(f"{biases[worst]:+.2f}σ at {worst:.0f}, {np.mean(np.array(q0) > 4):.1%} |")
        print(f"| {density if turn_on == 'none' else turn_on} |", *cells, flush=True)


if __name__ == "__main__":
    checks = {"limits": measure_coverage, "spurious": measure_spurious_signal}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--experiments", type=int, default=500)
    arguments = parser.parse_args()
    checks[arguments.check](arguments.experiments)
