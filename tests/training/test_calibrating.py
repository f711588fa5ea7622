"""`fit_calibration` on toy backgrounds, whose true pass rates are known exactly."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from tnad_coffea.errors import FitError
from tnad_coffea.events.selection import Selection
from tnad_coffea.models.calibration import ScoreScale
from tnad_coffea.models.file import load_model, save_model
from tnad_coffea.models.folds import assign_folds
from tnad_coffea.models.model import wrap_score
from tnad_coffea.training.calibrating import FOLDS, BinnedSample, ScoredSample, fit_calibration
from tnad_coffea.training.pipeline import calibrate_model

IDENTITY = ScoreScale(centre=0, width=1e6, gain=1e6)
NORMAL = IDENTITY.model_copy(update={"normal_tail": True})
SIGNAL_REGION, SIDEBAND = range(2)
BACKGROUNDS = {
    "constant": lambda t: stats.norm(0 * t),
    "drifting": lambda t: stats.norm(0.2 * t, 1 + 0.05 * t),
    "steep": lambda t: stats.norm(4 * t - t**2, 1 + 0.4 * t),
    "skewed": lambda t: stats.gumbel_r(2 * t, 0.8),
    "heavy_tailed": lambda t: stats.t(4, 0 * t),
}
"""The score's distribution at t = ln(m_jj / 1200 GeV)."""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def generate_background(background, count, rng, slope=5.0, region=SIGNAL_REGION):
    """Weighted from a spectrum in exp(−slope·t) to the natural one, whose slope is 5."""
    t = stats.truncexpon(1.6 * slope, scale=1 / slope).rvs(count, rng)
    score = BACKGROUNDS[background](t).rvs(random_state=rng)
    return ScoredSample(score, 1200 * np.exp(t), np.full(count, region), np.exp((slope - 5) * t))


def generate_resonance(peak, count, rng, region=SIGNAL_REGION):
    mjj = rng.normal(peak, 0.04 * peak, count)
    return ScoredSample(rng.normal(2.5, 1.2, count), mjj, np.full(count, region), np.ones(count))


def merge_as_data(*samples):
    """Every event number is a multiple of ten, as in a partial unblinding."""
    score, mjj, region, _ = map(np.concatenate, zip(*(sample[:4] for sample in samples), strict=True))
    event_ids = np.ones((len(score), 3), np.uint64)
    event_ids[:, 2] = 10 * np.arange(len(score))
    return ScoredSample(score, mjj, region, np.ones(len(score)), event_ids)


def compute_true_pass_rate(calibration, background, mjj, cut, region=SIGNAL_REGION):
    score = np.linspace(-20, 20, 2001)
    tail = calibration.compute_tails(score, np.full(len(score), mjj), np.full(len(score), region))
    return BACKGROUNDS[background](np.log(mjj / 1200)).sf(np.interp(-cut, -tail, score))


def compute_efficiency_ratios(clean, contaminated, signal):
    clean_tail, tail = (calibration.compute_tails(*signal[:3]) for calibration in (clean, contaminated))
    return np.array([np.sum(tail < cut) / np.sum(clean_tail < cut) for cut in (0.1, 0.01, 0.001)])


def list_protections(calibration):
    return [step.kind for step in calibration.protections]


@pytest.mark.parametrize("background", BACKGROUNDS)
def test_pass_rates_are_flat_in_mass(background, rng):
    natural = generate_background(background, 8000, rng)
    high_mass = generate_background(background, 12_000, rng, slope=1.0)
    calibration = fit_calibration([natural, high_mass._replace(weight=1e-7 * high_mass.weight)], IDENTITY)
    for cut, tolerance in ((0.9, 0.02), (0.5, 0.07), (0.1, 0.15), (0.01, 0.4)):
        rates = [compute_true_pass_rate(calibration, background, mjj, cut) for mjj in (1250, 1600, 2200, 3000, 4500)]
        np.testing.assert_allclose(rates, cut, rtol=tolerance)
    assert (calibration.folds, calibration.on_data, calibration.protections) == (1, False, ())


@pytest.mark.parametrize("background", ["drifting", "steep", "skewed"])
def test_twenty_million_binned_events_give_precise_pass_rates(background, rng):
    t = np.arange(0.005, 1.6, 0.01)
    edges = np.arange(-5, 16, 0.01)
    expected = 2e7 * 0.05 * np.exp(-5 * t)[:, None] * np.diff(BACKGROUNDS[background](t[:, None]).cdf(edges))
    counts = rng.poisson(expected / FOLDS, (FOLDS, *expected.shape))
    fold, row, column = np.nonzero(counts)
    cells = BinnedSample(edges[column] + 0.005, 1200 * np.exp(t[row]), 0 * row, counts[fold, row, column], fold)
    calibration = fit_calibration([cells], IDENTITY)
    for cut, tolerance in ((0.1, 0.01), (0.01, 0.025), (0.001, 0.1)):
        rates = [compute_true_pass_rate(calibration, background, mjj, cut) for mjj in (1250, 1600, 2200, 3000)]
        np.testing.assert_allclose(rates, cut, rtol=tolerance)
    assert (calibration.folds, calibration.on_data, calibration.protections) == (FOLDS, True, ())


def test_weights_decide_the_distribution_at_each_mass(rng):
    sample = generate_background("constant", 10_000, rng)
    # Drawn half a unit too high, and weighted back.
    calibration = fit_calibration(
        [sample._replace(score=sample.score + 0.5, weight=np.exp(-sample.score / 2))], IDENTITY
    )
    assert compute_true_pass_rate(calibration, "constant", 1500, 0.1) == pytest.approx(0.1, rel=0.1)


def test_negative_weights_subtract(rng):
    positive = generate_background("constant", 30_000, rng)
    extra = generate_resonance(1500, 1500, rng)
    columns = zip(positive[:4], extra[:4], extra._replace(weight=-extra.weight)[:4], strict=True)
    calibration = fit_calibration([ScoredSample(*map(np.concatenate, columns))], IDENTITY)
    assert compute_true_pass_rate(calibration, "constant", 1500, 0.1) == pytest.approx(0.1, rel=0.1)


def test_each_region_has_its_own_curves(rng):
    backgrounds = {SIGNAL_REGION: "constant", SIDEBAND: "skewed"}
    samples = [generate_background(name, 4000, rng, region=region) for region, name in backgrounds.items()]
    calibration = fit_calibration(samples, IDENTITY)
    for region, name in backgrounds.items():
        assert compute_true_pass_rate(calibration, name, 1500, 0.1, region) == pytest.approx(0.1, rel=0.2)


def test_a_sparse_region_gets_no_tail(rng):
    samples = [generate_background("constant", 250, rng), generate_background("constant", 400, rng, region=SIDEBAND)]
    calibration = fit_calibration(samples, IDENTITY)
    tail = calibration(np.zeros(2), np.full(2, 1400.0), np.array([SIGNAL_REGION, SIDEBAND]))
    np.testing.assert_allclose(tail, [np.nan, 0.5], atol=0.08)
    assert calibration.curves["sideband"][0].tails.tolist() == [0.9, 0.7, 0.5, 0.3, 0.1, 0.03]


@pytest.mark.parametrize(
    "weight", [np.ones(299), np.ones(0), np.zeros(1000), np.random.default_rng(0).lognormal(0, 4, 1000)], ids=len
)
def test_too_few_effective_events_are_refused(weight, rng):
    sample = generate_background("constant", len(weight), rng)._replace(weight=weight)
    with pytest.raises(FitError, match=r"Too few events to calibrate.*Give more background"):
        fit_calibration([sample], IDENTITY)


def test_too_few_collision_events_are_refused_without_counting_the_signal_region(rng):
    with pytest.raises(FitError, match=r"effectively 0 in the sideband, without the largest of 5 folds, and"):
        fit_calibration([merge_as_data(generate_background("constant", 340, rng))], IDENTITY)


def test_no_event_influences_its_own_tail(rng):
    data = merge_as_data(generate_background("constant", 3000, rng))
    in_fold = assign_folds(data.event_ids, FOLDS) == 2
    before, after = (
        fit_calibration([data._replace(score=score)], IDENTITY)(*data[:3], data.event_ids)
        for score in (data.score, data.score + 0.3 * in_fold)
    )
    is_covered = np.isfinite(before)
    assert in_fold.mean() == pytest.approx(1 / FOLDS, abs=0.03)
    np.testing.assert_array_equal(np.isclose(before, after, rtol=1e-9, atol=0)[is_covered], in_fold[is_covered])


@pytest.mark.parametrize(("background", "min_events_above"), [("constant", 3), ("steep", 100)])
def test_coverage_ends_where_the_events_do(background, min_events_above, rng):
    sample = generate_background(background, 2000, rng)
    sample = sample._replace(mjj=np.r_[500, 1.5 * sample.mjj[1:]])  # from 1800 GeV, with one isolated event below
    calibration = fit_calibration([sample], IDENTITY)
    low, high = calibration.coverage["signal_region"]
    assert low == 1750
    assert 1 < high / np.sort(sample.mjj)[-min_events_above] < 1.11
    mjj = np.array([low - 1, low, high, high + 1])
    assert np.isnan(calibration(np.zeros(4), mjj, np.zeros(4, int))).tolist() == [True, False, False, True]


@pytest.mark.parametrize(("sideband", "is_extended"), [("constant", True), ("steep", False)])
def test_a_mass_independent_sideband_extends_the_coverage(sideband, is_extended, rng):
    signal_region = generate_background("constant", 1000, rng, slope=8)
    samples = [signal_region, generate_background(sideband, 20_000, rng, region=SIDEBAND)]
    high = fit_calibration(samples, IDENTITY).coverage["signal_region"][1]
    assert high > 5000 if is_extended else high < 3500


@pytest.mark.parametrize("background", ["constant", "steep"])
def test_a_saved_model_reveals_nothing_of_a_resonance_in_the_signal_region(background, rng, tmp_path):
    regions = [generate_background(background, 4000, rng, region=region) for region in (SIGNAL_REGION, SIDEBAND)]
    resonance = generate_resonance(2200, 150, rng)
    resonance = resonance._replace(score=resonance.score + 5)
    heavy_events = generate_resonance(9000, 5, rng)
    clean, contaminated = (
        calibrate_model(wrap_score("score"), [merge_as_data(*regions, *extra)], [], Selection())
        for extra in ([], [resonance, heavy_events])
    )
    assert contaminated.mjj_coverage == clean.mjj_coverage
    assert contaminated.calibration.scale == clean.calibration.scale
    assert contaminated.describe_fit(unblind=False) == clean.describe_fit(unblind=False)
    assert (repr(contaminated), contaminated.notes) == (repr(clean), ())
    assert "The signal region's fit left out" in contaminated.describe_fit(unblind=True)[-1]
    save_model(contaminated, tmp_path / "data.tnad")
    assert load_model(tmp_path / "data.tnad").calibration.protections == ()


@pytest.mark.parametrize(("peak", "sigmas"), [(1800, 3), (2500, 3), (3500, 3), (2500, 10), (3500, 30)])
def test_a_narrow_resonance_keeps_its_efficiency(peak, sigmas, rng):
    background = generate_background("drifting", 20_000, rng)
    count = round(sigmas * np.sqrt(np.sum(np.abs(background.mjj / peak - 1) < 0.1)))
    clean = fit_calibration([merge_as_data(background)], IDENTITY)
    contaminated = fit_calibration([merge_as_data(background, generate_resonance(peak, count, rng))], IDENTITY)
    assert compute_efficiency_ratios(clean, contaminated, generate_resonance(peak, 20_000, rng)).min() > 0.85
    [veto] = contaminated.protections
    assert peak / 1.7 < veto.mjj_window[0] < peak / 1.1 < peak * 1.1 < veto.mjj_window[1] < peak * 1.7


def test_a_veto_in_the_sideband_is_reported_and_saved(rng, tmp_path):
    parts = generate_background("constant", 5000, rng, region=SIDEBAND), generate_resonance(2500, 100, rng, SIDEBAND)
    model = replace(wrap_score("score"), calibration=fit_calibration([merge_as_data(*parts)], IDENTITY))
    save_model(model, tmp_path / "data.tnad")
    [note] = load_model(tmp_path / "data.tnad").notes
    assert note.startswith("The sideband's fit left out")
    assert "GeV in 5 folds" in note


@pytest.mark.parametrize("background", ["drifting", "steep", "skewed"])
def test_background_alone_is_never_vetoed(background, rng):
    calibrations = [fit_calibration([generate_background(background, 10_000, rng)], IDENTITY) for _ in range(15)]
    assert not any(map(list_protections, calibrations))


def test_a_signal_with_the_backgrounds_spectrum_keeps_its_efficiency_if_the_tail_is_known(rng):
    def generate_signal(count):
        sample = generate_background("constant", count, rng)
        return sample._replace(score=1.8 + 1.2 * sample.score)

    background = generate_background("constant", 30_000, rng)
    data = merge_as_data(background, generate_signal(350))
    clean = fit_calibration([merge_as_data(background)], NORMAL)
    unprotected, protected = (fit_calibration([data], scale) for scale in (IDENTITY, NORMAL))
    assert compute_efficiency_ratios(clean, unprotected, generate_signal(20_000)).min() < 0.7
    assert compute_efficiency_ratios(clean, protected, generate_signal(20_000)).min() > 0.85
    assert (list_protections(unprotected), list_protections(protected)) == ([], ["tail_limit"])
    for curves in protected.curves["signal_region"]:
        assert np.ptp(curves.quantiles, axis=1).max() < 0.2  # flat, as the background is


def test_a_broad_signal_does_not_tilt_the_far_quantiles(rng):
    def generate_signal(count):
        sample = generate_background("constant", count, rng)
        return sample._replace(
            score=1.7 + 1.1 * sample.score, mjj=np.median(sample.mjj) * 1.1 * rng.lognormal(0, 0.1, count)
        )

    background = generate_background("constant", 30_000, rng)
    clean = fit_calibration([merge_as_data(background)], NORMAL)
    contaminated = fit_calibration([merge_as_data(background, generate_signal(400))], NORMAL)
    assert compute_efficiency_ratios(clean, contaminated, generate_signal(20_000)).min() > 0.8


def test_the_tail_limit_is_bounded_and_applies_to_collision_data_only(rng):
    background = generate_background("heavy_tailed", 100_000, rng)
    data = merge_as_data(background)
    on_data, on_simulation = (fit_calibration([sample], NORMAL) for sample in (data, background))
    assert np.mean(on_simulation(*data[:3]) < 0.01) == pytest.approx(0.01, rel=0.03)
    assert np.mean(on_data(*data[:3], data.event_ids) < 0.01) == pytest.approx(0.01 * (1 + 13 / 800**0.5), rel=0.06)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda z: 1e-20 * z, id="tiny"),
        pytest.param(lambda z: 1e9 + z, id="offset"),
        pytest.param(lambda z: np.exp(5 * z), id="lognormal"),
        pytest.param(lambda z: np.float32(1 / (1 + np.exp(-8 * z))), id="saturated"),
        pytest.param(np.round, id="integer"),
        pytest.param(lambda z: np.where(z > 1, z, -1), id="default_value"),
        pytest.param(lambda z: np.where(np.arange(len(z)) % 3, z, np.nan), id="missing"),
    ],
)
def test_any_scale_of_score_gets_uniform_tails(transform, rng):
    training, test = (generate_background("drifting", count, rng) for count in (30_000, 100_000))
    model = calibrate_model(wrap_score("score"), [training._replace(score=transform(training.score))], [], Selection())
    score = transform(test.score)
    tail = model.calibration(score, test.mjj, test.region)
    assert np.isnan(tail[np.isnan(score)]).all()
    for in_range in (test.mjj < 1500, test.mjj > 1500):
        for cut, tolerance in ((0.3, 0.07), (0.1, 0.12), (0.01, 0.3)):
            assert np.mean(tail[in_range & np.isfinite(score)] < cut) == pytest.approx(cut, rel=tolerance)
    assert np.all(np.diff(model.calibration.scale.expand(np.arange(-5, 15, 0.01))) > 0)  # the histograms' edges


def test_a_constant_score_is_refused(rng):
    sample = generate_background("constant", 1000, rng)._replace(score=np.ones(1000))
    with pytest.raises(FitError, match="fewer than two distinct finite values"):
        calibrate_model(wrap_score("score"), [sample], [], Selection())
