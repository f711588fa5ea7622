"""The data of each figure's artists, compared with numbers computed directly from the toy events."""

import io
from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.patches import StepPatch
from scipy.stats import binomtest, norm
from toy_run import build_results, convert_to_format_1, generate_dataset, limit_coverage

from tnad_coffea.errors import ConfigError
from tnad_coffea.report import run as figures
from tnad_coffea.report.style import use_hep_style
from tnad_coffea.results.labels import Labels

SHIFT = 1.5
DATASETS = {
    "qcd": generate_dataset("background", 60_000),
    "collisions": generate_dataset("data", 20_000, seed=1),
    "_peak$": generate_dataset("signal", 20_000, shift=SHIFT, seed=2),
}
CUTS = (0.1, 0.01)


@pytest.fixture(scope="module")
def results():
    return build_results(DATASETS)


def get_steps(axes, *, filled):
    return [x.get_data() for x in axes.patches if isinstance(x, StepPatch) and x.get_fill() == filled]


def get_legend_labels(artist):
    return [text.get_text() for text in artist.get_legend().texts]


def get_texts(axes):
    return [text.get_text() for text in axes.texts]


def histogram_mjj(events, edges, cut):
    return np.histogram(events.mjj, edges, weights=events.weight * (np.fmin(events.tail, 0.999) < cut))[0]


def test_spectrum_shows_densities_and_ratios_to_nominal(results):
    spectrum_axes, ratio_axes = figures.draw_mjj_spectrum(results, region="sideband").axes
    events = DATASETS["qcd"].select_region("sideband")
    for cut, (values, edges, _) in zip((1, *CUTS), get_steps(spectrum_axes, filled=False), strict=True):
        np.testing.assert_allclose(values, histogram_mjj(events, edges, cut) * 100 / np.diff(edges))
    assert get_legend_labels(spectrum_axes) == ["no cut", "tail < 10%", "tail < 1%"]
    assert "toy: background, sideband, 10 fb$^{-1}$" in get_texts(spectrum_axes)
    for cut, container in zip(CUTS, ratio_axes.containers, strict=True):
        mjj, ratios = container[0].get_data()
        expected = histogram_mjj(events, edges, cut) / histogram_mjj(events, edges, 1) / cut
        np.testing.assert_allclose(ratios.astype(float), expected[np.digitize(mjj.astype(float), edges) - 1])
        assert len(ratios) >= 8


def test_pass_rates_show_binomial_intervals(results):
    [axes] = figures.draw_pass_rates(results, sample="collisions").axes
    events = DATASETS["collisions"].select_region("signal_region")
    first_bin_end = 50 * round(np.geomspace(*axes.get_xlim(), 8)[1] / 50)  # seven bins, on edges 50 GeV apart
    first_bin = events.select_events(events.mjj < first_bin_end)
    for cut, container in zip(CUTS, axes.containers, strict=True):
        test = binomtest(np.sum(first_bin.tail < cut), len(first_bin.tail))
        assert container[0].get_ydata()[0] == pytest.approx(test.statistic)
        error_bar = container[2][0].get_segments()[0]
        np.testing.assert_allclose(error_bar[:, 1], test.proportion_ci(0.682689492))
    assert [line.get_ydata()[0] for line in axes.lines if line.get_linestyle() == "--"] == list(CUTS)


def test_events_outside_the_coverage_are_hatched_and_do_not_lower_the_rates():
    coverage = (1320, 2010)
    results = build_results({"qcd": limit_coverage(DATASETS["qcd"], *coverage)}, mjj_coverage={"sideband": coverage})
    [axes] = figures.draw_pass_rates(results, region="sideband").axes
    assert axes.containers[0][0].get_ydata().tolist() == pytest.approx([0.1] * 3, abs=0.01)
    assert not any(np.size(line.get_xdata()) for line in axes.lines if line.get_marker() == "v")
    assert [patch.get_bbox().intervalx.tolist() for patch in axes.patches] == [[1200, 1320], [2010, axes.get_xlim()[1]]]
    assert get_legend_labels(axes)[-1] == "not calibrated"


@pytest.mark.parametrize("score_unit", [1, 1e-9, 1e12])
def test_score_distributions_are_fractions_of_each_sample_at_any_scale(score_unit):
    [axes] = figures.draw_score_distributions(build_results(DATASETS, score_unit=score_unit)).axes
    [(background, edges, _)] = get_steps(axes, filled=True)
    [(signal, _, _)] = get_steps(axes, filled=False)
    data = np.nan_to_num(axes.containers[0][0].get_ydata().astype(float))
    for dataset, values in zip(DATASETS.values(), (background, data, signal), strict=True):
        events = dataset.select_region("signal_region")
        expected = np.histogram(events.score * score_unit, edges, weights=events.weight)[0] / events.weight.sum()
        np.testing.assert_allclose(values, expected)
        assert values.sum() > 0.99
    assert get_legend_labels(axes) == ["background", "data", r"_peak\$"]


def test_roc_and_sic_curves_equal_those_of_two_normal_distributions(results):
    signal_efficiency = norm.sf(norm.isf(0.1) - SHIFT)
    for axes in figures.draw_roc_curves(results).axes:
        assert np.interp(signal_efficiency, *axes.lines[0].get_data()) == pytest.approx(10, rel=0.1)
    for axes in figures.draw_sic_curves(results).axes:
        assert np.interp(0.1, *axes.lines[0].get_data()) == pytest.approx(signal_efficiency / 0.1**0.5, rel=0.05)
    matched_mjj_curve = axes.lines[1]
    assert np.interp(0.5, *matched_mjj_curve.get_data()) == pytest.approx(0.5**0.5, rel=0.05)  # a random cut


def test_latents_show_the_prediction_on_the_scale_of_the_data(results):
    axes = figures.draw_latent_distributions(results, region="sideband").axes[0]
    [(prediction, edges, _)] = get_steps(axes, filled=False)
    events = DATASETS["collisions"].select_region("sideband")
    np.testing.assert_allclose(prediction, 0.9 * np.histogram(events.score, edges)[0] / len(events.score))
    assert axes.get_xlabel() == "width"


def test_event_figure_shows_the_data_event_of_that_rank(results):
    first_jet, second_jet, share_axes, _ = figures.draw_anomalous_event(results, rank=2).axes
    np.testing.assert_allclose(first_jet.collections[0].get_offsets(), [(0.1, 0.2), (-0.3, -0.4)])
    np.testing.assert_allclose(first_jet.collections[0].get_sizes(), [3 + 675, 3 + 225])
    assert get_texts(second_jet) == ["jet 2: 750 GeV"]
    score = np.sort(DATASETS["collisions"].select_region("signal_region").score)[-2]
    assert [bar.get_width() / score for bar in share_axes.patches] == pytest.approx([0.1, 0.2, 0.8, -0.1])
    assert get_texts(share_axes) == ["+0.5σ", "+1.5σ", "+3.0σ", "-1.0σ"]


def test_labels_default_to_those_of_the_results_and_stay_text(results):
    results = replace(results, labels=Labels(experiment="CMS", status=r"$\undefined$", energy=13.6))
    texts = get_texts(figures.draw_pass_rates(results).axes[0])
    assert set(texts) == {"CMS", r"\$\undefined\$", "toy: background, signal region (13.6 TeV)"}
    assert "CMS" not in get_texts(figures.draw_pass_rates(results, labels=Labels()).axes[0])


def test_a_figure_keeps_its_style_in_a_notebook_and_changes_no_global_setting(results):
    parameters = dict(mpl.rcParams)
    actual = figures.draw_score_distributions(results)._repr_png_()
    assert dict(mpl.rcParams) == parameters
    expected = io.BytesIO()
    with use_hep_style():
        figures.draw_score_distributions(results).savefig(expected, format="png", dpi=80)
    assert actual == expected.getvalue()


def test_blinded_data_defaults_to_the_sideband_and_rejects_the_signal_region():
    results = build_results({"collisions": DATASETS["collisions"]}, blinded=True)
    assert "toy: data, sideband" in get_texts(figures.draw_pass_rates(results).axes[0])
    for sample in ("data", "collisions"):
        with pytest.raises(ConfigError, match="blinded"):
            figures.draw_mjj_spectrum(results, sample=sample, region="signal_region")
    for draw in (figures.draw_score_distributions, figures.draw_roc_curves):
        with pytest.raises(ConfigError, match="blinded"):
            draw(results)


@pytest.mark.parametrize(
    ("draw", "arguments", "pattern"),
    [
        (figures.draw_mjj_spectrum, {"model": "absent"}, "model='absent' .* 'toy'"),
        (figures.draw_pass_rates, {"sample": "absent"}, "'background', 'data', 'qcd'"),
        (figures.draw_latent_distributions, {"region": "control"}, "'signal_region', 'sideband'"),
        (figures.draw_anomalous_event, {"rank": 0}, "rank=0 .* 1, 2"),
    ],
)
def test_an_unknown_name_lists_the_alternatives(results, draw, arguments, pattern):
    with pytest.raises(ConfigError, match=pattern):
        draw(results, **arguments)


def test_format_1_has_inclusive_curves_and_no_event_figure(results):
    results = convert_to_format_1(results)
    inclusive_axes, matched_axes = figures.draw_roc_curves(results).axes
    assert (len(inclusive_axes.lines), len(matched_axes.lines)) == (1, 0)
    assert "not stored in format 1" in get_texts(matched_axes)
    with pytest.raises(ConfigError, match="Format 1"):
        figures.draw_anomalous_event(results)
