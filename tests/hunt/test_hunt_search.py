"""Whole hunts in spectra whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm
from toy_spectra import EDGES, TIGHT, compute_dijet_counts, compute_peak_counts, create_run, create_spectrum

from tnad_coffea.errors import ConfigError
from tnad_coffea.hunt.asimov import SimulationSmoother
from tnad_coffea.hunt.grid import MassGrid
from tnad_coffea.hunt.minimisers import NoResultError
from tnad_coffea.hunt.search import hunt_spectra
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.spectra import UNCUT, Spectrum

SIGNAL = [create_spectrum(compute_peak_counts(10_000 * efficiency, 3000), 1e-4) for efficiency in (0.6, 0.4)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_bump_is_found_and_measured(rng):
    tight = rng.poisson(compute_dijet_counts(1e5) + compute_peak_counts(400, 3000))
    uncut = tight + rng.poisson(compute_dijet_counts(9e5) + compute_peak_counts(200, 3000))
    result = hunt_spectra(create_run(uncut, tight, signal=SIGNAL), HuntSettings(masses=[3000], lumi=20, toys=199))
    (verdict,) = result.verdicts
    assert (verdict.tail, verdict.trials, verdict.global_p_value, verdict.is_bound) == (0.1, 4, 1 / 200, True)
    category = result.categories[1]
    generic, dataset = (point.observed for point in category.points)
    assert generic.significance > 5
    assert generic.p_value == pytest.approx(norm.sf(generic.significance))
    assert generic.events == pytest.approx(400, abs=3 * generic.error)
    assert generic.xsec_fb == pytest.approx(generic.events / 20)
    assert 1.1 * generic.xsec_fb < generic.limit_fb < 1.5 * generic.xsec_fb
    assert dataset.xsec_fb == pytest.approx(generic.xsec_fb / 0.4, rel=0.02)
    best_fit = category.best_fit
    assert best_fit.events == pytest.approx(400, abs=3 * generic.error)
    assert best_fit.error == pytest.approx(np.hypot(generic.error, 0.1 * generic.events), rel=0.15)
    assert sum(best_fit.expected) - sum(best_fit.background) == pytest.approx(best_fit.events, rel=0.01)
    assert min(function.cost for function in category.fit.functions) == 0


def test_data_without_a_luminosity_give_significances_and_no_cross_sections():
    run = create_run(compute_dijet_counts(1e5) + compute_peak_counts(200, 3000), signal=SIGNAL[:1], lumi_is_given=False)
    quick = {"masses": [], "toys": 0, "families": ["dijet"]}
    result = hunt_spectra(run, HuntSettings(**quick, reach_lumi=100))
    (point,) = result.categories[0].points
    assert (result.lumi, result.reach, point.expected_limits_fb) == (None, [], None)
    assert (point.observed.limit_fb, point.observed.xsec_fb) == (None, None)
    assert "--lumi" in result.notes[0]
    with pytest.raises(ConfigError, match="--lumi"):
        hunt_spectra(run, HuntSettings(**quick, inject="signal"))
    given = hunt_spectra(run, HuntSettings(**quick, lumi=2))
    assert given.categories[0].points[0].observed.significance == point.observed.significance
    assert given.categories[0].points[0].observed.xsec_fb == pytest.approx(200 / 0.6 / 2, rel=0.02)
    assert not given.notes


def test_a_single_event_at_high_mass_is_no_discovery(rng):
    counts = rng.poisson(compute_dijet_counts(300)) + (EDGES[:-1] == 5000)
    (point,) = hunt_spectra(create_run(counts), HuntSettings(masses=[5000], toys=0)).categories[0].points
    assert point.method == "toys"
    assert 1 < point.observed.significance < 3
    assert 3 < point.expected_limits_fb[2] < 3.8 < point.observed.limit_fb


@pytest.mark.parametrize("turn_on", [True, False])
def test_a_spectrum_that_cannot_be_fitted_gives_no_significance(rng, turn_on):
    rippled = rng.poisson(compute_dijet_counts(1e7) * (1 + 0.05 * np.sin(EDGES[1:] / 60)))
    run = create_run(rippled, rng.poisson(compute_dijet_counts(12)))
    result = hunt_spectra(run, HuntSettings(masses=[1700, 2000], mjj_max=2500, families=["dijet"], turn_on=turn_on))
    uncut, tight = result.categories
    assert "describe" in (uncut.problem or uncut.points[1].problem)
    assert tight.problem.startswith("too few events")
    assert not result.verdicts
    assert "significance" not in result.model_dump_json()


def generate_weighted_spectrum(rng, truth, events_per_bin):
    weights = [mean / events_per_bin * rng.gamma(4, 1 / 4, rng.poisson(events_per_bin)) for mean in truth]
    return Spectrum(np.array([part.sum() for part in weights]), np.array([(part**2).sum() for part in weights]))


def test_weighted_simulation_is_smoothed_without_bias_and_with_a_fair_error(rng):
    truth = compute_dijet_counts(1e5)
    efficiency = 0.02 * (EDGES[1:] / 2000) ** 0.8
    errors = []
    pulls = []
    for _ in range(25):
        tight = generate_weighted_spectrum(rng, truth * efficiency, 3)
        run = create_run(background=[tight + generate_weighted_spectrum(rng, truth * (1 - efficiency), 100), tight])
        grid = MassGrid(run, HuntSettings(families=["dijet"]))
        smooth = SimulationSmoother(run.background, grid).smooth_spectrum(TIGHT)
        expected = create_spectrum(truth * efficiency).merge_bins(grid.edge_indices).values[smooth.range.bins]
        index = np.searchsorted(grid.edges, 3500) - smooth.range.start
        errors.append(np.log(smooth.expected[index] / expected[index]))
        pulls.append(errors[-1] / np.linalg.norm(smooth.variations[:, index]))
    assert abs(np.mean(errors)) < 0.04
    assert 0.6 < np.std(pulls) < 1.5


def create_simulated_run(uncut_count, tight_count):
    spectra = [create_spectrum(compute_dijet_counts(event_count)) for event_count in (uncut_count, tight_count)]
    return create_run(background=spectra, signal=SIGNAL)


def test_simulation_gives_expected_results_that_scale_with_luminosity():
    run = create_simulated_run(1e6, 4e4)
    settings = {"masses": [2500], "orders": [3], "families": ["dijet"], "turn_on": False}
    low = hunt_spectra(run, HuntSettings(**settings, lumi=25))
    high = hunt_spectra(run, HuntSettings(**settings, lumi=100))
    assert (low.source, low.verdicts) == ("simulation", [])
    assert all(point.observed is None for category in low.categories for point in category.points)
    limits = [result.categories[0].points[0].expected_limits_fb for result in (low, high)]
    assert np.divide(*limits) == pytest.approx(2, rel=0.02)
    assert low.reach[0].xsec_fb / high.reach[0].xsec_fb == pytest.approx(2, rel=0.02)
    assert high.reach[1].gain == pytest.approx(0.4 / 0.6 / np.sqrt(0.04), rel=0.02)
    assert 0.005 < high.reach[1].relative_error < 0.05
    ((row,),) = high.to_table().groups
    assert list(map(float, row[1:])) == pytest.approx([reach.xsec_fb for reach in high.reach], rel=1e-3)


def test_injecting_the_five_sigma_cross_section_gives_five_sigma():
    run = create_simulated_run(1e7, 4e5)
    quick = {"masses": [], "mjj_max": 4500, "bin_width": 0.05, "families": ["dijet"], "toys": 0}
    xsec_fb = hunt_spectra(run, HuntSettings(**quick)).reach[1].xsec_fb
    results = [
        hunt_spectra(run, HuntSettings(**quick, inject="signal", inject_fb=xsec_fb, seed=seed)) for seed in range(6)
    ]
    observations = [result.categories[1].points[0].observed for result in results]
    assert np.mean([one.significance for one in observations]) == pytest.approx(5, abs=norm.isf(0.005) / np.sqrt(6))
    assert np.mean([one.xsec_fb for one in observations]) == pytest.approx(xsec_fb, rel=0.2)
    uncut, tight = (np.array(category.counts) for category in results[0].categories)
    assert results[0].source == "pseudo-data"
    assert (tight <= uncut).all()
    assert (uncut.sum(), tight.sum()) == pytest.approx((1e7, 4e5), rel=0.005)


def test_a_few_data_are_not_extrapolated_to_high_mass(rng):
    signal = create_spectrum(compute_peak_counts(1000, 6000), 1e-3)
    run = create_run(rng.poisson(compute_dijet_counts(100)), signal=[signal])
    (reach,) = hunt_spectra(run, HuntSettings(masses=[], reach_lumi=1e4, toys=0)).reach
    assert reach.xsec_fb is None
    assert reach.problem.startswith("too few background events")


def test_a_signal_with_few_events_under_a_cut_has_no_result_there():
    signal = [SIGNAL[0], create_spectrum(compute_peak_counts(4, 3000), 1e-4)]
    grid = MassGrid(create_run(compute_dijet_counts(1e4), compute_dijet_counts(1e3), signal=signal), HuntSettings())
    bins = slice(0, len(grid.edges) - 1)
    assert grid.build_hypothesis("signal", UNCUT, bins).efficiency == pytest.approx(0.6)
    with pytest.raises(NoResultError, match="fewer than 10"):
        grid.build_hypothesis("signal", TIGHT, bins)


def test_bins_are_stored_ones_of_the_requested_width():
    run = create_run(compute_dijet_counts(1e4))
    edges = MassGrid(run, HuntSettings(mjj_min=1420, mjj_max=7010, bin_width=0.1)).edges
    assert (edges[0], edges[-1]) == (1450, 7000)
    assert (edges[1:] / edges[:-1])[:-1] == pytest.approx(1.1, abs=0.02)
    assert MassGrid(run, HuntSettings(mjj_edges=EDGES[4::9].tolist())).edges.tolist() == EDGES[4::9].tolist()
    assert MassGrid(replace(run, edges=EDGES + 300), HuntSettings()).edges[0] == 1500
    masses = MassGrid(run, HuntSettings()).signal_keys
    assert (len(masses), masses[0], masses[-1]) == (36, 1490, 6010)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mjj_min": 9000}, "would have 1 bins"),
        ({"mjj_min": 20_000}, "would have 0 bins"),
        ({"mjj_edges": [1300, 1333]}, "nearest is 1350"),
        ({"sqrt_s": 8000, "mjj_max": 9000}, "above √s"),
        ({"masses": [3.5]}, "3.5 GeV is outside"),
        ({"mjj_min": 6000}, "No mass is"),
        ({"inject": "graviton"}, "a signal of the run"),
        ({"inject": "nan", "inject_fb": 1}, "outside"),
        ({"inject": "3000"}, "--inject-fb"),
    ],
)
def test_settings_that_do_not_suit_the_run_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        hunt_spectra(create_run(compute_dijet_counts(1e4)), HuntSettings(**settings))


@pytest.mark.parametrize(("peak_count", "low", "high"), [(2, 2, 3.3), (12, 7, 12)])
def test_a_cut_that_falls_too_steeply_does_not_make_two_events_a_discovery(peak_count, low, high):
    """At the cut's mean pass rate there are 0.15 events under the peak, and in the fit's extrapolation none."""
    uncut = compute_dijet_counts(75_000)
    tight = np.round(compute_dijet_counts(150, (60, 0, 0, 0)))
    tight[np.searchsorted(EDGES, [3400, 3550])] += peak_count / 2
    result = hunt_spectra(create_run(uncut, tight), HuntSettings(masses=[3500], toys=0, local_toys=400))
    assert low < result.categories[1].points[0].observed.significance < high
