import float64_reference
import numpy as np
import pytest
from reference_events import SAMPLE_DIRECTORY, read_events
from scipy import stats
from sklearn.metrics import roc_auc_score

from tnad_coffea.models.components import encode_dijets
from tnad_coffea.models.file import load_model
from tnad_coffea.models.scores.alternatives import ShiftedPulls


@pytest.fixture(scope="module")
def model():
    return load_model("search")


@pytest.fixture(scope="module")
def latent(model, dijets):
    return encode_dijets(model.encoder, dijets.constituents)


def test_shares_equal_the_float64_terms_and_add_up_to_the_score(model, dijets, latent):
    expected = float64_reference.compute_shares(model.scoring, latent[:200].reshape(-1, 8)).reshape(-1, 2, 7)
    shares = model.explainer.compute_shares(model.explainer.compute_pulls(latent[:200]))
    np.testing.assert_allclose(shares, expected, atol=1e-3)
    score = model(dijets.constituents, dijets.mjj, dijets.delta_eta).score
    np.testing.assert_allclose(score[:200], expected.sum(axis=(1, 2)), atol=1e-3)


def test_a_share_is_a_log_ratio_of_normalised_densities(model):
    pull, step = np.linspace(-12, 12, 2401, retstep=True)
    shifts = np.array([1.0, -2.0])
    shifted = np.exp(ShiftedPulls(shifts).compute_shares(pull[:, None])) * stats.norm.pdf(pull)[:, None]
    np.testing.assert_allclose(shifted.sum(axis=0) * step, 1, atol=1e-5)
    np.testing.assert_allclose(pull @ shifted * step, 0.99 * shifts, atol=1e-5)
    for feature in range(7):
        pulls = np.tile(np.float32([1, -2, 0.5, 0, -1, 1, 2]), (len(pull), 1))
        pulls[:, feature] = pull
        conditional = np.exp(model.scoring.compute_shares(pulls)[:, feature] + stats.norm.logpdf(pull))
        assert conditional.sum() * step == pytest.approx(1, abs=1e-3)


def test_the_scale_makes_the_score_of_ideal_pulls_a_unit_normal(model):
    pulls = np.random.default_rng(0).standard_normal((20_000, 2, 7), np.float32)
    compressed = model.scoring.scale.compress(model.scoring.compute_shares(pulls).sum(axis=(1, 2)))
    assert stats.kstest(compressed, "norm").pvalue > 0.001


def test_pileup_changes_neither_the_pass_rates_nor_the_gain_much(model, dijets, reference):
    """The packaged sample has 35 collisions, and the reference samples have none."""
    clean = read_events(reference / "delphes", "qcd_flat_504.root")
    for background, directory in ((dijets, SAMPLE_DIRECTORY), (clean, reference / "delphes")):
        signal = read_events(directory, "g_ww_narrow_3500*.root").select_region("signal_region")
        background_tail, signal_tail = (model(e.constituents, e.mjj, e.delta_eta).tail for e in (background, signal))
        assert 0.07 < np.mean(background_tail < 0.1) < 0.13
        assert 0.005 < np.mean(background_tail < 0.01) < 0.02
        assert np.mean(signal_tail < 0.01) > 0.35


def test_a_feature_changes_neither_earlier_pulls_nor_the_other_jet(model, latent):
    changed = latent.copy()
    changed[:, 1, 3] += 0.2
    change = model.scoring.compute_pulls(changed) - model.scoring.compute_pulls(latent)
    assert not change[:, 0].any()
    assert not change[:, 1, :2].any()
    assert np.all(change[:, 1, 2] > 0)


def test_pulls_of_unseen_background_are_independent_unit_normals(model, dijets, latent):
    pulls = model.scoring.compute_pulls(latent[dijets.delta_eta > 1.4]).reshape(-1, 7)
    np.testing.assert_allclose(pulls.mean(axis=0), 0, atol=0.2)
    np.testing.assert_allclose(np.cov(pulls.T), np.eye(7), atol=0.25)


def test_jets_drawn_from_the_model_have_normal_pulls_even_beyond_its_pt_range(model):
    log_pt = np.log(np.geomspace(100, 5000, 4000, dtype=np.float32))
    drawn = model.scoring.sample_latents(log_pt, seed=1)
    np.testing.assert_allclose(drawn[:, 0], log_pt, atol=1e-5)
    pulls = model.scoring.compute_pulls(drawn.reshape(-1, 2, 8)).reshape(-1, 7)
    assert stats.kstest(pulls, "norm").pvalue.min() > 0.001
    np.testing.assert_array_equal(drawn, model.scoring.sample_latents(log_pt, seed=1))
    assert not np.array_equal(drawn, model.scoring.sample_latents(log_pt, seed=2))


def test_extreme_jets_get_finite_scores(model):
    jets = np.zeros((4, 2, 100, 3), np.float32)
    jets[1, :, 0, 0] = 3000
    jets[2, :, :, 0] = 1e6
    jets[3, :, :, 0] = 2
    jets[3, :, ::2, 1] = 0.79
    assert np.isfinite(model.scoring(encode_dijets(model.encoder, jets))).all()


def test_tail_finds_a_graviton_and_is_independent_of_mass(model, dijets):
    signal = read_events(SAMPLE_DIRECTORY, "g_ww_narrow_3500.root")
    background_tail, signal_tail = (model(e.constituents, e.mjj, e.delta_eta).tail for e in (dijets, signal))
    assert roc_auc_score([0] * dijets.size + [1] * signal.size, -np.r_[background_tail, signal_tail]) > 0.85
    assert abs(stats.spearmanr(background_tail, dijets.mjj).statistic) < 0.1
