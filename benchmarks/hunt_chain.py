"""Measure how often the whole chain reports an excess in background alone: calibration, choice of range and hunt.

    python -m benchmarks.hunt_chain FILE [--experiments N] [--workers N]

Each experiment draws a spectrum and its scores, cross-fits the calibration on them, applies the default cuts, and hunts
with 499 toys. One line for each is appended to FILE, so an interrupted run resumes. Experiments cycle through the
sizes, the turn-ons, the true backgrounds and the scores.
"""

import argparse
import json
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
from scipy.special import logit, ndtr

from tests.toy_spectra import EDGES, TURN_ONS, build_true_densities, create_spectrum, integrate_density
from tnad_coffea.hunt.search import hunt_spectra
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.spectra import UNCUT, Cut, RunSpectra
from tnad_coffea.models.calibration import ScoreScale
from tnad_coffea.training.calibrating import FOLDS, BinnedSample, fit_calibration

EVENT_COUNTS = (20_000, 20_000_000)
TAILS = (0.3, 0.1, 0.05, 0.01, 0.001)
DENSITIES = build_true_densities()
# Cells nest in the stored bins, and span at most 1% in m_jj where there are many events.
MJJ_EDGES = np.r_[np.arange(1200, 2500, 12.5), np.arange(2500, 5000, 25), np.arange(5000, 9101, 50)]
MJJ = (MJJ_EDGES[1:] + MJJ_EDGES[:-1]) / 2
SCORE_EDGES = np.arange(-600, 1001) / 100
SCORES = {  # the median, the width and the skew at u = ln(m_jj / 1300 GeV), and whether the tail is declared normal
    "independent of mass": lambda u: (0 * u, 1 + 0 * u, 0, True),
    "slightly dependent": lambda u: (0.1 * u - 0.05 * u**2, 1 + 0.05 * u, 0.03, True),
    "rising with mass": lambda u: (1.5 * u + 0.3 * u**2, 1 - 0.15 * u, 0.05, False),
}


def generate_cells(expected, score_model, rng):
    """Return the events by fold, m_jj and score, and the scale of the score."""
    median, width, skew, has_normal_tail = score_model(np.log(MJJ / 1300)[:, None])
    standardised = (SCORE_EDGES - median) / width
    cdf = ndtr(standardised - skew * np.maximum(standardised, 0).clip(max=8) ** 2)
    counts = rng.multinomial(rng.poisson(expected / FOLDS, (FOLDS, len(MJJ))), np.diff(cdf) / np.ptp(cdf, 1)[:, None])
    return counts, ScoreScale(centre=0, width=1e4, gain=1e4, normal_tail=has_normal_tail)


def count_passing(counts, calibration, rng):
    """Return the spectrum under each cut. A cell that a cut crosses is split binomially."""
    scores = SCORE_EDGES[::10]
    score_grid, mjj_grid = (values.ravel() for values in np.meshgrid(scores, MJJ))
    above = np.flip(np.flip(counts, 2).cumsum(axis=2), 2)
    passing = np.zeros((len(TAILS), len(MJJ)))
    for fold in range(FOLDS):
        tails = calibration.compute_tails(score_grid, mjj_grid, np.zeros(len(mjj_grid), int), fold)
        for index, row in enumerate(tails.reshape(len(MJJ), -1)):
            if np.isfinite(row).all():
                thresholds = np.interp(-logit(TAILS), -logit(row.clip(1e-300, 1 - 1e-16)), scores)
                position = np.minimum((thresholds - SCORE_EDGES[0]) * 100, counts.shape[2] - 1)
                cell = position.astype(int)
                passing[:, index] += above[fold, index, cell] - rng.binomial(counts[fold, index, cell], position - cell)
    return passing


def run_experiment(seed):
    start_time = time.process_time()
    rng = np.random.default_rng(seed)
    event_count = EVENT_COUNTS[seed % 2]
    turn_on = list(TURN_ONS)[seed // 2 % len(TURN_ONS)]
    density = list(DENSITIES)[seed // 2 % len(DENSITIES)]
    score = list(SCORES)[seed // (2 * len(DENSITIES)) % len(SCORES)]
    expected = integrate_density(lambda mjj: DENSITIES[density](mjj) * TURN_ONS[turn_on](mjj), event_count, MJJ_EDGES)
    counts, scale = generate_cells(expected, SCORES[score], rng)

    fold, mjj_index, score_index = np.nonzero(counts)
    region = np.zeros(len(fold), int)
    sample = BinnedSample(SCORE_EDGES[score_index] + 0.005, MJJ[mjj_index], region, counts[counts > 0], fold)
    calibration = fit_calibration([sample], scale)
    cuts = [UNCUT, *(Cut("model", tail) for tail in TAILS)]
    spectra = [counts.sum(axis=(0, 2)), *count_passing(counts, calibration, rng)]
    run = RunSpectra(
        lumi=1,
        edges=EDGES,
        cuts=cuts,
        data={
            cut: create_spectrum(np.histogram(MJJ, EDGES, weights=spectrum)[0].astype(float))
            for cut, spectrum in zip(cuts, spectra, strict=True)
        },
        background=None,
        signals={},
        lumi_is_given=False,
        coverage={"model": calibration.coverage["signal_region"]},
    )
    result = hunt_spectra(run, HuntSettings(toys=499, local_toys=200, seed=seed))
    (verdict,) = result.verdicts
    return {
        "seed": seed,
        "events": event_count,
        "turn_on": turn_on,
        "density": density,
        "score": score,
        "starts": [category.fit_range and category.fit_range.low for category in result.categories],
        "trials": verdict.trials,
        "top": [verdict.tail, verdict.point.mass, verdict.point.observed.significance],
        "p": verdict.global_p_value,
        "cpu_seconds": round(time.process_time() - start_time, 2),
    }


def print_summary(records):
    def format_row(label, group):
        p_values = np.array([record["p"] for record in group])
        rates = " | ".join(f"{np.mean(p_values < level):.1%}" for level in (0.01, 0.05, 0.16, 0.5))
        start = np.median([record["starts"][0] or np.nan for record in group])
        trials = np.median([record["trials"] for record in group])
        return f"| {label} | {len(group)} | {rates} | {start:.0f} | {trials:.0f} |"

    print("| | experiments | p < 0.01 | p < 0.05 | p < 0.16 | p < 0.5 | median start | median trials |")
    print(format_row("all", records))
    for key in ("events", "turn_on", "score", "density"):
        for label, group in groupby(sorted(records, key=itemgetter(key)), itemgetter(key)):
            print(format_row(label, list(group)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--experiments", type=int, default=560)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    arguments.file.touch()
    seeds = range(len(arguments.file.read_text().splitlines()), arguments.experiments)
    with ProcessPoolExecutor(arguments.workers) as pool, arguments.file.open("a") as stream:
        for record in pool.map(run_experiment, seeds):
            print(json.dumps(record), file=stream, flush=True)
    print_summary([json.loads(line) for line in arguments.file.read_text().splitlines()])
