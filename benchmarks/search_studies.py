"""Measure the figures of docs/models.md and docs/calibration.md, and print them as Markdown tables.

    TNAD_REFERENCE_DATA=... python -m benchmarks.search_studies [--samples DIRECTORY ...] [--only STUDY ...]

Each DIRECTORY holds QCD and signals from `tnad simulate`, whose commands are in docs/models.md.
Signal enters a fit here only to measure its effect. Nothing is saved.
"""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.matched_mass import (
    CUTS,
    FLATNESS_EDGES,
    Floats,
    Separation,
    compute_pass_rates,
    compute_separation,
    flatten_weights,
)
from tests.reference_events import Events, concatenate_events, read_events, read_reference
from tnad_coffea.events.dijets import Dijets
from tnad_coffea.events.selection import Selection
from tnad_coffea.models.calibration import Calibration
from tnad_coffea.models.file import BUNDLED, load_model
from tnad_coffea.models.model import Model
from tnad_coffea.models.provenance import SampleRecord
from tnad_coffea.training.calibrating import ScoredSample, fit_calibration
from tnad_coffea.training.pipeline import Training, TrainingSample, calibrate_model, train_model
from tnad_coffea.training.recipes import SearchRecipe

SIGNALS = {
    "narrow G → WW": "g_ww_narrow_3500_*",
    "A → ZZZ": "a_hz_zzz_3500_*",
    "broad G → WW": "g_ww_broad_1500_*",
    "Z′ → tt̄": "zprime_tt_2500_*",
}
TRAINING_CONTAMINATIONS = (0.01,)  # the signal's fraction of the sideband events
PEAK_WINDOW = 0.1  # relative half-width
INJECTED_SIGMAS = 3
INJECTION_COUNT = 20
PSEUDO_EXPERIMENT_COUNT = 200

Tagger = Callable[[Events], Floats]
"""Gives each event a number that is high for an anomaly."""
Rows = Iterator[list[str]]
"""A table's header, then its rows."""


@dataclass(frozen=True)
class Samples:
    training: list[Events]
    """The unweighted sample, then the one that fills high masses."""
    background: Events
    """The test sample: signal region only, with flattened weights."""
    signals: dict[str, Events]

    def compute_separations(self, tagger: Tagger) -> list[Separation]:
        score = tagger(self.background)
        signals = (events.select_region("signal_region") for events in self.signals.values())
        return [compute_separation(self.background, score, signal, tagger(signal)) for signal in signals]

    def compute_sics(self, model: Model) -> list[float]:
        return [result.sic for result in self.compute_separations(partial(rank_by_tail, model))]

    def format_pass_rates(self, model: Model) -> str:
        tail = compute_tails(model, self.background)
        return ", ".join(f"{np.average(tail < cut, weights=self.background.weight):.2%}" for cut in CUTS)


def compute_tails(model: Model, events: Events) -> Floats:
    return model(events.constituents, events.mjj, events.delta_eta).tail


def rank_by_tail(model: Model, events: Events) -> Floats:
    return -np.nan_to_num(compute_tails(model, events), nan=1)


def rank_by_tau21(min_mass: float, max_mass: float, events: Events) -> Floats:
    """Require both soft-drop masses in the range, and rank by the larger τ21, which does better than the mean."""
    in_range = ((min_mass < events.softdrop_mass) & (events.softdrop_mass < max_mass)).all(axis=1)
    return np.where(in_range, -events.tau21.max(axis=1), -np.inf)


def score_sample(model: Model, events: Events) -> ScoredSample:
    score = model.compute_scores(Dijets.from_constituents(events.constituents))
    return ScoredSample(score, events.mjj, events.region, events.weight)


def recalibrate_model(model: Model, samples: Iterable[Events]) -> Model:
    return calibrate_model(model, [score_sample(model, events) for events in samples], [], Selection())


def train_search_model(samples: Sequence[Events], seed: int = 0, **architecture: float) -> Model:
    """Return what `tnad train` makes of these events, but for rounding."""
    recipe = SearchRecipe(architecture=architecture)
    sidebands = [events.select_region("sideband") for events in samples]
    training_samples = [
        TrainingSample(
            recipe.prepare(Dijets.from_constituents(events.constituents)),
            events.weight,
            SampleRecord(files=(), events=events.size),
        )
        for events in sidebands
    ]
    return recalibrate_model(train_model(training_samples, recipe, Training(seed=seed), Selection()), samples)


def calibrate_as_data(model: Model, *parts: Sequence[Floats]) -> Calibration:
    """Calibrate on the scores, masses and regions of `parts`, unweighted and cross-fitted."""
    score, mjj, region = (np.concatenate([part[column] for part in parts]) for column in range(3))
    event_ids = np.arange(len(score), dtype=np.uint64).repeat(3).reshape(-1, 3)
    return fit_calibration([ScoredSample(score, mjj, region, np.ones(len(score)), event_ids)], model.scoring.scale)


def measure_sensitivity(samples: Samples) -> Rows:
    taggers = {f"`{name}`": partial(rank_by_tail, load_model(name)) for name in BUNDLED}
    taggers["mass > 50 GeV, τ21"] = partial(rank_by_tau21, 50, np.inf)
    taggers["mass 65–105 GeV, τ21"] = partial(rank_by_tau21, 65, 105)
    results = np.array([samples.compute_separations(tagger) for tagger in taggers.values()]).swapaxes(0, 1)
    yield ["SIC (AUC)", *taggers]
    for name, row in zip(samples.signals, results, strict=True):
        yield [name, *(f"{sic:.2f} ({auc:.2f})" for auc, sic in row)]
    is_reference = [name in SIGNALS or any(fnmatch(name, x) for x in SIGNALS.values()) for name in samples.signals]
    means = results[is_reference, :, 1].prod(axis=0) ** (1 / sum(is_reference))
    yield ["mean of the reference processes", *(f"{sic:.2f}" for sic in means)]


def measure_flatness(samples: Samples) -> Rows:
    heavy = flatten_weights(read_reference("qcd_heavy_*").select_region("signal_region"))
    search, paper = map(load_model, BUNDLED)
    cases = {
        "`search`": (search, samples.background),
        "`search`, heavy QCD": (search, heavy.select_rows(heavy.mjj > 2700)),
        "`paper`": (paper, samples.background),
    }
    return measure_rates(cases)


def measure_rates(cases: dict[str, tuple[Model, Events]]) -> Rows:
    yield ["% passing, from m_jj in GeV", *map(str, FLATNESS_EDGES[:-1])]
    for cut in CUTS:
        for name, (model, events) in cases.items():
            rates = zip(*compute_pass_rates(events, compute_tails(model, events), cut), strict=True)
            cells = ("" if np.isnan(rate) else f"{100 * rate:.2f} ± {100 * error:.2f}" for rate, error in rates)
            yield [f"tail < {cut:.0%}, {name}", *cells]


def measure_contamination(samples: Samples) -> Rows:
    """Signal of the sideband is added to the unweighted training sample. That of the signal region is measured."""
    yield ["SIC; efficiency at tail < 1%", "clean", *(f"{fraction:.1%}" for fraction in TRAINING_CONTAMINATIONS)]
    unweighted, high_mass = samples.training
    sideband_size = concatenate_events(samples.training).select_region("sideband").size
    clean = train_search_model(samples.training)
    for name, signal in samples.signals.items():
        models = [clean]
        for fraction in TRAINING_CONTAMINATIONS:
            injected = signal.select_region("sideband").select_rows(slice(round(fraction * sideband_size)))
            injected = injected._replace(weight=np.full(injected.size, unweighted.weight.mean()))
            models.append(train_search_model([concatenate_events([unweighted, injected]), high_mass]))
        cells = []
        for model in models:
            [sic] = replace(samples, signals={name: signal}).compute_sics(model)
            efficiency = np.mean(compute_tails(model, signal.select_region("signal_region")) < 0.01)
            cells.append(f"{sic:.2f}; {efficiency:.1%}{' (veto)' if model.provenance.notes else ''}")
        yield [name, *cells]


def measure_resonances(samples: Samples) -> Rows:
    """Calibrate on pseudo-data that holds a resonance, and measure the efficiency of its other events."""
    model = load_model("search")
    rng = np.random.default_rng(0)
    cuts = np.array([0.1, 0.01, 0.001])
    background = score_sample(model, read_reference("qcd_central_*").select_region("signal_region"))
    clean = calibrate_as_data(model, background)
    yield ["signal", "peak, GeV", "events added", *(f"tail < {100 * cut:g}%" for cut in cuts)]
    for name, events in samples.signals.items():
        signal = score_sample(model, events.select_region("signal_region"))
        peak = np.median(signal.mjj)
        background_in_peak, signal_in_peak = (
            np.abs(part.mjj / peak - 1) < PEAK_WINDOW for part in (background, signal)
        )
        count = round(INJECTED_SIGMAS * np.sqrt(background_in_peak.sum()) / signal_in_peak.mean())
        passing = np.zeros((2, len(cuts)))
        for _ in range(INJECTION_COUNT):
            injected_rows, probe_rows = np.split(rng.permutation(len(signal.mjj)), [count])
            contaminated = calibrate_as_data(model, background, [column[injected_rows] for column in signal[:3]])
            probe = [column[probe_rows] for column in signal[:3]]
            for counts, calibration in zip(passing, (contaminated, clean), strict=True):
                tail = calibration.compute_tails(*probe, probe_rows % calibration.folds)
                counts += (tail < cuts[:, None]).sum(axis=1)
        yield [name, f"{peak:.0f}", str(count), *(f"{ratio:.2f}" for ratio in passing[0] / passing[1])]


def measure_false_vetoes(samples: Samples) -> Rows:
    """Calibrate on random subsets of unweighted QCD, and count the window vetoes."""
    rng = np.random.default_rng(0)
    yield ["model", "QCD", "events", "fits", "with a veto", "CPU s a fit"]
    for pattern, size in (("qcd_central_*", 10_000), ("qcd_heavy_*", 20_000)):
        events = read_reference(pattern).select_region("signal_region")
        for name in BUNDLED:
            model = load_model(name)
            background = score_sample(model, events)
            start = time.process_time()
            veto_count = 0
            for _ in range(PSEUDO_EXPERIMENT_COUNT):
                rows = rng.choice(events.size, size, replace=False)
                calibration = calibrate_as_data(model, [column[rows] for column in background[:3]])
                veto_count += any(step.kind == "window_veto" for step in calibration.protections)
            seconds = (time.process_time() - start) / PSEUDO_EXPERIMENT_COUNT
            yield [name, pattern, str(size), str(PSEUDO_EXPERIMENT_COUNT), str(veto_count), f"{seconds:.2f}"]


STUDIES = {
    "sensitivity": measure_sensitivity,
    "flatness": measure_flatness,
    "contamination": measure_contamination,
    "resonances": measure_resonances,
    "false_vetoes": measure_false_vetoes,
}


def print_table(title: str, rows: Rows) -> None:
    header = next(rows)
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", nargs="*", type=Path, default=[])
    parser.add_argument("--only", nargs="*", choices=STUDIES, default=STUDIES)
    arguments = parser.parse_args()
    samples = Samples(
        training=[read_reference("qcd_inclusive_*"), read_reference("qcd_flat_50[12].root")],
        background=flatten_weights(read_reference("qcd*central*").select_region("signal_region")),
        signals={name: read_reference(pattern) for name, pattern in SIGNALS.items()},
    )
    for directory in arguments.samples:
        paths = [path for path in sorted(directory.glob("*.root")) if not path.name.startswith("qcd")]
        background = flatten_weights(read_events(directory, "qcd*.root").select_region("signal_region"))
        simulated = Samples([], background, {path.stem: read_events(directory, path.name) for path in paths})
        search = load_model("search")
        print(f"\n{directory.name}: {background.size} events; pass rates {simulated.format_pass_rates(search)}")
        print_table("flatness", measure_rates({"`search`": (search, background)}))
        if paths:
            print_table("sensitivity", measure_sensitivity(simulated))
    for name in arguments.only:
        print_table(name, STUDIES[name](samples))


if __name__ == "__main__":
    main()
