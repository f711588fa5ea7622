"""Both bundled models, from constituents to tail."""

import logging
import pickle

import float64_reference
import jax
import numpy as np
import pytest

from tnad_coffea.errors import InputError
from tnad_coffea.models.file import BUNDLED, load_model
from tnad_coffea.models.single_event import single_event_scorer


@pytest.fixture(scope="module", params=BUNDLED)
def model(request):
    return load_model(request.param)


def score_events(model, events):
    return model(events.constituents, events.mjj, events.delta_eta)


@pytest.fixture(scope="module")
def scores(model, dijets):
    return score_events(model, dijets)


def test_scores_agree_with_float64(model, dijets, scores):
    np.testing.assert_allclose(
        scores.score[:300], float64_reference.compute_scores(model, dijets.constituents[:300]), atol=1e-3
    )


def test_an_event_has_the_same_bits_in_any_chunk(model, dijets, scores):
    for chunk in np.split(np.random.default_rng(0).permutation(dijets.size), [0, 1, 8, 100]):
        for actual, expected in zip(score_events(model, dijets.select_rows(chunk)), scores, strict=True):
            np.testing.assert_array_equal(actual, expected[chunk], strict=True)


def test_a_nan_event_has_no_score_and_changes_no_other(model, dijets, scores):
    events = dijets.select_rows(np.arange(50))
    events.constituents[7, 1] = np.nan
    expected = np.where(np.arange(50) == 7, np.nan, scores.score[:50])
    np.testing.assert_array_equal(score_events(model, events).score, expected)


def test_a_second_chunk_in_an_unpickled_model_compiles_nothing(model, dijets, scores, caplog):
    copy = pickle.loads(pickle.dumps(model))
    assert all(type(leaf) is np.ndarray for leaf in jax.tree.leaves((copy.encoder, copy.scoring)))
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        score_events(copy, dijets.select_rows(slice(77)))
        assert not caplog.records
        jax.jit(lambda x: x)(0.0)
        assert caplog.records


def test_single_events_get_the_same_scores(model, dijets, scores):
    score = single_event_scorer(model)
    np.testing.assert_allclose([score(event) for event in dijets.constituents[:200]], scores.score[:200], atol=1e-3)
    with pytest.raises(InputError, match=r"\(2, 100, 3\), not \(1, 2, 100, 3\)"):
        score(dijets.constituents[:1])
