"""The closure test, on toy events whose sideband is sound or has a known fault."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm
from toy_run import MJJ_EDGES, MODEL, ToyDataset, build_results
from toy_spectra import compute_dijet_counts

import tnad_coffea as tnad
from tnad_coffea.errors import InputError
from tnad_coffea.hunt.control_sample import ControlCalibration
from tnad_coffea.models.calibration import ScoreScale
from tnad_coffea.report.hunt.page import format_hunt_summary, write_hunt_files
from tnad_coffea.results.dijet_table import DijetTable

QUICK = {"tails": [0.1], "masses": [1700, 2000, 2400], "families": ["dijet"], "local_toys": 200, "toys": 0}
SCALE = ScoreScale(centre=0, width=1e4, gain=1e4)


def create_table(mjj, score, delta_eta):
    event_ids = np.arange(3 * len(mjj), dtype=np.uint64).reshape(-1, 3)
    columns = np.array([np.ones(len(mjj)), mjj, delta_eta, score, norm.sf(score)], np.float32)
    return DijetTable(
        event_ids, *columns[:3], *np.zeros((2, len(mjj), 2), np.float32), {MODEL: columns[3]}, {MODEL: columns[4]}
    )


def generate_sideband(event_count=30_000, max_delta_eta=1.96):
    rng = np.random.default_rng(0)
    mjj = np.repeat(MJJ_EDGES[:-1], rng.poisson(compute_dijet_counts(event_count, edges=MJJ_EDGES)))
    delta_eta = np.log(rng.uniform(np.exp(1.401), np.exp(max_delta_eta), len(mjj)))
    return create_table(mjj + rng.uniform(1, 49, len(mjj)), rng.normal(size=len(mjj)), delta_eta)


def generate_peak(event_count, delta_eta):
    rng = np.random.default_rng(1)
    mjj = rng.normal(2400, 120, event_count)
    return create_table(mjj, rng.normal(2, 1, event_count), np.full(event_count, delta_eta))


def build_blinded_results(tables, *, calibrated_on_data=True):
    datasets = {}
    for name, table in tables.items():
        region = np.where(table.delta_eta > 1.4, "sideband", "signal_region")
        columns = (table.score[MODEL], table.tail[MODEL], table.weight)
        datasets[name] = ToyDataset(name, table.mjj.astype(float), region, *columns)
    results = build_results(datasets, blinded=True, score_scale=SCALE, calibrated_on_data=calibrated_on_data)
    return replace(results, dijets=tables)


def get_failures(result):
    return [(check.kind, check.subject) for check in result.closure.checks if not check.passed]


@pytest.fixture(scope="module")
def sound_results():
    return build_blinded_results({"data": generate_sideband(), "signal": generate_peak(2000, 0.5)})


def test_a_sound_sideband_is_ready_and_returns_the_injected_signal(sound_results, tmp_path, monkeypatch):
    result = tnad.run_hunt(sound_results, **QUICK)
    assert (result.source, result.blinded, result.closure.ready) == ("sideband", True, True)
    assert [check.kind for check in result.closure.checks] == [
        *("sample", "calibration", "fit", "fit", "background", "injection")
    ]
    uncut, tight = (sum(category.counts) for category in result.categories)
    assert (uncut, tight) == pytest.approx((30_000, 3000), rel=0.03)
    injection = result.closure.checks[-1]
    recovered, _, injected, *_, significance = injection.finding.split()
    assert injection.subject == "signal with toy, tail < 10%"
    assert float(recovered) == pytest.approx(float(injected), rel=0.25)
    assert float(significance.removesuffix("σ")) == pytest.approx(5, abs=2)
    assert not any(point.expected_limits_fb for category in result.categories for point in category.points)
    assert result.reach[1].gain > 1.5
    assert "ready to unblind" in repr(result)
    assert "Ready to unblind" in format_hunt_summary(result)
    monkeypatch.setattr("tnad_coffea.report.hunt.page._iter_plots", lambda _: [])
    write_hunt_files(result, tmp_path)
    assert "<b>Ready to unblind" in (tmp_path / "hunt.html").read_text(encoding="utf-8")


def test_generic_signals_are_injected_with_the_tails_of_a_fixed_calibration():
    result = tnad.run_hunt(build_blinded_results({"data": generate_sideband()}, calibrated_on_data=False), **QUICK)
    subjects = [check.subject for check in result.closure.checks if check.kind == "injection"]
    assert subjects == [f"{mass} GeV with toy, tail < 10%" for mass in (1700, 2000, 2400)]
    assert result.closure.ready


def test_a_bump_in_the_sideband_is_not_ready():
    sideband = DijetTable.concatenate([generate_sideband(), generate_peak(150, 1.5)])
    result = tnad.run_hunt(build_blinded_results({"data": sideband}, calibrated_on_data=False), **QUICK)
    assert not result.closure.ready
    assert ("background", MODEL) in get_failures(result)
    assert "Not ready to unblind" in format_hunt_summary(result)
    assert "--unblind" not in format_hunt_summary(result)


def test_a_calibration_that_absorbs_the_signal_is_not_ready(sound_results, monkeypatch):
    def fit_each_bin(cls, model, model_results, events):
        """Rank the events within each bin of m_jj, which leaves no bump under any cut."""
        bins = np.digitize(events.mjj, MJJ_EDGES)
        tails = np.empty(len(events))
        for rows in (np.flatnonzero(bins == index) for index in np.unique(bins)):
            tails[rows] = (np.argsort(np.argsort(-events.score[model][rows])) + 0.5) / len(rows)
        return cls(model, replace(events, tail={model: tails}), None, (0, np.inf))

    monkeypatch.setattr(ControlCalibration, "fit_events", classmethod(fit_each_bin))
    assert get_failures(tnad.run_hunt(sound_results, **QUICK)) == [("injection", "signal with toy, tail < 10%")]


@pytest.mark.parametrize(
    ("event_count", "max_delta_eta", "kinds"),
    [(0, 1.96, ["sample", "calibration", "fit"]), (150, 1.45, ["sample", "calibration"])],
)
def test_a_missing_or_skimmed_sideband_is_not_ready(event_count, max_delta_eta, kinds):
    result = tnad.run_hunt(build_blinded_results({"data": generate_sideband(event_count, max_delta_eta)}), **QUICK)
    assert [kind for kind, _ in get_failures(result)] == kinds
    assert all(check.remedy for check in result.closure.checks if not check.passed)


def test_pseudo_data_of_a_blinded_run_come_from_the_sideband(sound_results):
    result = tnad.run_hunt(sound_results, **QUICK, inject="2400", inject_fb=30)
    assert (result.source, result.reach_source, result.closure) == ("pseudo-data", "sideband", None)
    observed = result.categories[1].points[2].observed
    assert observed.xsec_fb == pytest.approx(30, rel=0.25)


def test_blinded_data_without_stored_events_are_refused(sound_results):
    with pytest.raises(InputError, match="no sideband events") as error:
        tnad.run_hunt(replace(sound_results, dijets={}))
    assert "--unblind" not in str(error.value)
