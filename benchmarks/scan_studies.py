"""Measure the figures of docs/scan.md, which gives the commands.

    TNAD_REFERENCE_DATA=... python -m benchmarks.scan_studies STUDY CACHE --clean DIR... --pileup DIR...

Each DIR is from `tnad simulate`, without and with pile-up. CACHE keeps their dijet tables and the fitted surrogates.
"""

import argparse
import os
import pickle
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.special import ndtr
from scipy.stats import gmean

from benchmarks.scan_surrogate import CELL_SHAPE, Surrogate, convert_cells, find_cells, read_tables
from tnad_coffea.results.dijet_table import DijetTable
from tnad_coffea.scan.counts import JET_MASS_EDGES, ScanAxes, ScanCounts
from tnad_coffea.scan.description import describe_excess
from tnad_coffea.scan.reach import find_discovery_scale
from tnad_coffea.scan.search import MassSearch, compute_significance
from tnad_coffea.scan.settings import ScanSettings

LUMI = 138
SETTINGS = ScanSettings()
HEAVY_START = 2600  # GeV: qcd_heavy is complete from here
BLACK_BOX_EVENTS = 38_000  # of 40,000 events of qcd_heavy, those in the signal region
BLACK_BOX_STRENGTH = 1.5
BLACK_BOX_MIN_MJJ = 2700  # GeV: a lighter signal is on the turn-on of qcd_heavy
BLACK_BOX_COUNT = 3  # for each signal
PLAIN_SIGNALS = ("g_gg_3000", "zprime_qq_3000")


@dataclass(frozen=True)
class Samples:
    """Tables by dataset, and the surrogate of their QCD."""

    tables: dict[str, DijetTable]
    surrogate: Surrogate

    @property
    def signals(self):
        return {name: table for name, table in self.tables.items() if not name.startswith("qcd")}


def load_samples(cache, clean_directories, pileup_directories):
    """Return the samples without pile-up, which include the reference ones, and those with."""
    if not (cache / "samples.pickle").exists():
        reference = Path(os.environ["TNAD_REFERENCE_DATA"], "delphes")
        paths = [
            [path for directory in group for path in sorted(directory.glob("*.root"))]
            for group in (clean_directories, pileup_directories)
        ]
        clean = read_tables(paths[0] + sorted(reference.glob("qcd_[chf]*")), cache / "clean")
        pileup = read_tables(paths[1], cache / "pileup")
        qcd = [
            [table for name, table in tables.items() if name.startswith("qcd") and name != "qcd_heavy"]
            for tables in (clean, pileup)
        ]
        qcd[0].append(clean["qcd_heavy"].select_rows(clean["qcd_heavy"].mjj > HEAVY_START))
        axes = ScanAxes.fit_tables(qcd[0] + qcd[1], "search", 1200, SETTINGS.sqrt_s)
        content = [
            (tables, Surrogate.fit_tables(group, axes)) for tables, group in zip((clean, pileup), qcd, strict=True)
        ]
        (cache / "samples.pickle").write_bytes(pickle.dumps(content))
    return [Samples(*parts) for parts in pickle.loads((cache / "samples.pickle").read_bytes())]


def measure_gains(clean, pileup):
    """Each cell has σ·B in fb for a global 5σ, with no cut and by the scan."""
    cells = defaultdict(list)
    for samples in (clean, pileup):
        axes = samples.surrogate.axes
        background = convert_cells(samples.surrogate.compute_expected())
        search = MassSearch(background, axes, SETTINGS)
        gains = []
        for name, table in samples.signals.items():
            signal = ScanCounts.from_table(table, axes, LUMI * table.weight.astype(float))
            uncut, scan = (find_discovery_scale(search, background, signal, uncut_only=flag) for flag in (True, False))
            cells[name].append(f"{uncut:.3g} | {scan:.3g} | {uncut / scan:.2f}")
            gains += [uncut / scan] * (name not in PLAIN_SIGNALS)
        cells["geometric mean, without plain dijets"].append(f"| | {gmean(gains):.2f}")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")


def measure_black_boxes(clean, pileup):
    """A box is solved by a global 3σ at an m_jj within 10% of the signal's median, and jet masses in its own range."""
    rng = np.random.default_rng(0)
    heavy = clean.tables["qcd_heavy"]
    solved = []
    for name, signal in clean.signals.items():
        peak = np.median(signal.mjj)
        if peak < BLACK_BOX_MIN_MJJ or name in PLAIN_SIGNALS:
            continue
        masses = np.sort(signal.jet_mass, axis=1)
        lowest, highest = np.quantile(masses[:, 0], 0.25), np.quantile(masses[:, 1], 0.9)
        cells = []
        for _ in range(BLACK_BOX_COUNT):
            qcd = heavy.select_rows(rng.choice(len(heavy), BLACK_BOX_EVENTS, replace=False))
            near_signal, near_qcd = (np.abs(table.mjj / peak - 1) < 0.08 for table in (signal, qcd))
            count = round(BLACK_BOX_STRENGTH * np.sqrt(near_qcd.sum()) / near_signal.mean())
            tables = [qcd, signal.select_rows(rng.choice(len(signal), count, replace=False))]
            counts, search = scan_table(DijetTable.concatenate(tables))
            excess = describe_excess(search.list_excesses(5)[0], search, counts, tables, "abcdefg")
            sigmas = compute_significance(excess.global_p_value)
            is_right = abs(excess.mjj / peak - 1) < 0.1 and all(
                0.75 * lowest < mass < 1.25 * highest for mass in excess.jet_masses
            )
            solved.append(sigmas >= 3 and is_right)
            cells.append(f"{sigmas:.1f}σ at {np.round([excess.mjj, *excess.jet_masses])}{' ✓' * solved[-1]}")
        print(
            f"| {name} | {count} | {peak:.0f}, {np.median(masses, axis=0).round()} | {' | '.join(cells)} |", flush=True
        )
    print(f"{sum(solved)} of {len(solved)} solved")


def scan_table(table):
    axes = ScanAxes.fit_tables([table], "search", 1200, SETTINGS.sqrt_s)
    counts = ScanCounts.from_table(table, axes)
    return counts, MassSearch(counts, axes, SETTINGS)


def build_expected_backgrounds(clean, pileup):
    """Return Run 2's events by m_jj and the jets' cells, under each effect that might fake a discovery."""
    axes = clean.surrogate.axes
    mjj = np.exp(axes.log_mjj)[:, None, None]
    plain = clean.surrogate.compute_expected()
    mixed = (plain + pileup.surrogate.compute_expected()) / 2

    def build_pairs(name):
        cell_count = np.prod(CELL_SHAPE)
        cells = find_cells(clean.tables[name], axes)
        jets = np.bincount(cells.ravel(), minlength=cell_count) / cells.size
        return plain.sum(axis=(1, 2), keepdims=True) * np.outer(jets, jets)

    standard_model = 2e-3 * (mjj / 1300) ** -0.5 * build_pairs("zprime_tt_2500") + 1e-4 * (mjj / 1300) * build_pairs(
        "g_ww_broad_1500"
    )
    is_massive = np.tile(np.r_[0, JET_MASS_EDGES] > 50, CELL_SHAPE[0])
    has_massive_jet = is_massive[:, None] | is_massive
    return {
        "QCD": plain,
        "half of the events with pile-up": mixed,
        "tt̄ as 0.2% and WW as 0.01% of the events": mixed + standard_model,
        "a trigger that turns on 150 GeV earlier for a massive jet": mixed
        * ndtr((mjj - 1250 + 150 * has_massive_jet) / 150),
    }


def measure_false_discoveries(clean, pileup, experiment_count=65):
    rng = np.random.default_rng(0)
    axes = clean.surrogate.axes

    def print_row(name, searches):
        p_values = np.array([search.find_lowest_p_value(search.batches) for search in searches])
        counts = (f"{np.sum(p_values < level)}" for level in (0.5, 0.05, 0.00135))
        print(f"| {name} | {len(p_values)} | {' | '.join(counts)} | {p_values.min():.2g} |", flush=True)

    print("| background | experiments | p < 0.5 | p < 0.05 | 3σ | lowest p |")
    for name, expected in build_expected_backgrounds(clean, pileup).items():
        toys = (convert_cells(rng.poisson(expected).astype(float)) for _ in range(experiment_count))
        print_row(name, (MassSearch(toy, axes, SETTINGS) for toy in toys))
    subsets = [
        (clean, "qcd_heavy", BLACK_BOX_EVENTS),
        (clean, "qcd_heavy", 5000),
        (clean, "qcd_central", 8000),
        (pileup, "qcd_flat_central", 4000),
    ]
    for samples, name, size in subsets:
        table = replace(samples.tables[name], pulls={})
        tables = (table.select_rows(rng.choice(len(table), size, replace=False)) for _ in range(experiment_count))
        print_row(f"{size:,} of the {len(table):,} events of {name}", (scan_table(table)[1] for table in tables))


STUDIES = {"gains": measure_gains, "black_boxes": measure_black_boxes, "false_discoveries": measure_false_discoveries}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--clean", nargs="+", type=Path, default=[])
    parser.add_argument("--pileup", nargs="+", type=Path, default=[])
    arguments = parser.parse_args()
    STUDIES[arguments.study](*load_samples(arguments.cache, arguments.clean, arguments.pileup))
