"""The histograms and the dijet table, against sums over per-event scores."""

from dataclasses import replace
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from coffea.nanoevents import DelphesSchema, NanoAODSchema
from coffea.processor import IterativeExecutor, Runner
from hypothesis import given, settings
from hypothesis import strategies as st
from nano import (
    QCD,
    assert_same_histograms,
    build_fileset,
    get_yield,
    load_events,
)

from tnad_coffea import (
    AnomalyScorer,
    Binning,
    DijetProcessor,
    Inputs,
    Selection,
    TnadError,
    run,
    summarise_results,
)

DELPHES_FILE = Path(__file__).parents[1] / "events" / "delphes_cms_card.root"


def test_histograms_equal_weighted_per_event_scores(skim, search):
    path, weight, scores = skim
    processor = DijetProcessor({"search": search.model}, binning=Binning(score_cuts=[-3]), lumi=7)
    results = run(build_fileset(path, xsec=3), processor)
    weight = weight.astype(float) * 3 * 1000 * 7 / 5000
    for region, in_region in (("signal_region", scores.delta_eta <= 1.4), ("sideband", scores.delta_eta > 1.4)):
        actual = [(results.passing(cut)[{"model": "search"}], scores.tail < cut) for cut in results.cuts]
        for histogram, passes in [*actual, (results.get_above_score("search", -3), scores.score >= -3)]:
            keep, histogram = ak.fill_none(in_region & passes, False).to_numpy(), histogram["x", region, :]
            for values, w in ((histogram.values(), weight), (histogram.variances(), weight**2)):
                expected = np.histogram(scores.mjj[keep].to_list(), histogram.axes[0].edges, weights=w[keep])[0]
                np.testing.assert_allclose(values, expected, atol=1e-9)


@settings(max_examples=4)
@given(st.integers(20, 199))
def test_any_chunk_size_gives_the_same_histograms(skim, processor, chunksize):
    assert_same_histograms(
        run(build_fileset(skim.path), processor), run(build_fileset(skim.path), processor, chunksize=chunksize)
    )


def test_coffeas_runner_gives_the_same_histograms(skim, processor):
    runner = Runner(IterativeExecutor(status=False), schema=NanoAODSchema, chunksize=70, metadata_cache={})
    files = build_fileset({skim.path: "Events"}, xsec=3)
    assert_same_histograms(runner(files, processor_instance=processor), run(files, processor))


def test_a_subclass_may_return_variations_with_weights_for_selected_events_only(skim, search):
    class Variations(DijetProcessor):
        def process(self, events):
            doubled = super().process(events, weight=0 * search(events).mjj + 2)
            return super().process(events) | {"doubled": doubled["x"]}

    results = run(build_fileset(skim.path, xsec=1), Variations(search.model))
    assert results.cutflow["doubled", "has_constituents"].value == pytest.approx(2 * get_yield(results))


def test_an_uncalibrated_event_passes_no_cut(skim, search):
    calibration = replace(search.model.calibration, curves={"sideband": search.model.calibration.curves["sideband"]})
    results = run(build_fileset(skim.path), DijetProcessor({"m": replace(search.model, calibration=calibration)}))
    passing = [results.passing(cut, weighted=False)["x", "m", "signal_region", sum].value for cut in (1, 0.3)]
    assert passing == [ak.sum(skim.scores.delta_eta <= 1.4), 0]


def test_the_other_histograms_equal_sums_over_events(skim, processor, search):
    results = run(build_fileset(skim.path), processor)
    is_scored = ~ak.is_none(skim.scores).to_numpy()
    scores = ak.drop_none(search.explain(load_events(skim.path)))
    in_region = (scores.delta_eta <= 1.4).to_numpy()
    weight = skim.weight[is_scored][in_region].astype(float)
    scores = scores[in_region]
    model = results.models["search"]
    cases = [(results.fine_mjj, [scores.mjj], weight), (model.score, [scores.score], weight)]
    cases.append((model.ranking, [scores.mjj, scores.tail], weight))
    cases += [(x, [ak.flatten(scores.latent[name])], weight.repeat(2)) for name, x in model.latents.items()]
    for histogram, columns, weights in cases:
        actual = histogram[{"dataset": "x", "region": "signal_region"}]
        edges = [np.r_[-np.inf, axis.edges, np.inf] for axis in actual.axes]
        expected = np.histogramdd([np.asarray(column.to_list()) for column in columns], edges, weights=weights)[0]
        np.testing.assert_allclose(actual.values(), expected[(slice(1, -1),) * len(edges)], atol=1e-9)
        assert actual.values(flow=True).sum() == pytest.approx(weights.sum())


def test_the_listed_anomalies_have_the_smallest_tails(skim, processor):
    events = load_events(skim.path)
    in_region = ak.fill_none(skim.scores.delta_eta <= 1.4, False)
    expected = sorted(zip(skim.scores.tail[in_region].to_list(), events.event[in_region].to_list(), strict=True))
    anomalies = run(skim.path, processor, chunksize=50).models["search"].anomalies
    assert 0 < len(anomalies) < len(expected) / 2
    assert [(anomaly.tail, anomaly.event_id[2]) for anomaly in anomalies] == expected[: len(anomalies)]


def test_predicted_latents_describe_the_background_that_the_model_was_trained_on(processor):
    model = run(build_fileset({str(QCD): {"steps": [[0, 1500]]}}), processor).models["search"]
    assert len(model.predicted_latents) >= 4
    for name, predicted in model.predicted_latents.items():
        observed = model.latents[name]
        cdfs = [np.cumsum(x[{"dataset": sum, "region": sum}].values()) for x in (predicted, observed)]
        assert np.abs(cdfs[0] - cdfs[1]).max() < 0.15 * cdfs[1][-1], name


def test_the_dijet_table_has_the_scored_events_of_the_signal_region(skim, processor):
    results = run(build_fileset(skim.path, role="signal"), processor, chunksize=70)
    rows = ak.fill_none(skim.scores.delta_eta <= 1.4, False).to_numpy()
    expected = {"event": load_events(skim.path).event, "weight": skim.weight, "mjj": skim.scores.mjj}
    expected |= {"score/search": skim.scores.score, "tail/search": skim.scores.tail}
    jets = load_events(skim.path).FatJet
    explanation = AnomalyScorer("search").explain(load_events(skim.path))
    expected |= {"jet2_score/search": sum(ak.unzip(explanation.share[:, 1])), "jet1_mass": jets.msoftdrop[:, 0]}
    actual = results.dijets["x"].to_columns()
    np.testing.assert_allclose(actual["pull2_1/search"], explanation.pull.mass[rows][:, 1].to_list(), atol=0.004)
    for name, column in expected.items():
        np.testing.assert_allclose(actual[name], ak.Array(column)[rows].to_list(), rtol=1e-6, atol=1e-5)


def test_delphes_files_need_no_sum_of_weights_under_either_runner(processor):
    fileset = build_fileset({str(DELPHES_FILE): "Delphes"}, xsec=2)
    results = run(fileset, processor, chunksize=2)
    assert get_yield(results, "all") == pytest.approx(2000)
    assert results.cutflow_counts["x", "has_constituents"].value > 0
    runner = Runner(IterativeExecutor(status=False), schema=DelphesSchema, metadata_cache={})
    assert_same_histograms(runner(fileset, processor_instance=processor), results)


def test_an_empty_selection_names_the_cut(skim, search):
    results = run(skim.path, DijetProcessor(search.model, selection=Selection(mjj_min=9000)))
    assert any("mjj" in warning for warning in summarise_results(results).warnings)


@pytest.mark.parametrize("option", [{"lumi": 3}, {"unblind": True}, {"inputs": Inputs(flags=["x"])}])
def test_an_option_that_a_processor_would_ignore_is_refused(skim, processor, option):
    with pytest.raises(TnadError, match=f"has its own {next(iter(option))}"):
        run(skim.path, processor, **option)
