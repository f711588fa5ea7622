import numpy as np

from tnad_coffea.training.normal_scores import fit_score_scale


def test_a_tie_is_spread_between_its_neighbours():
    rng = np.random.default_rng(0)
    score = np.where(rng.random(5000) < 0.4, 0.5, rng.normal(size=5000))
    compressed = fit_score_scale(score).compress_and_break_ties(score, rng.uniform(1200, 5000, 5000))
    tied = compressed[score == 0.5]
    assert np.mean(compressed[score < 0.5] > tied.min()) < 0.002
    assert np.mean(compressed[score > 0.5] < tied.max()) < 0.002
    np.testing.assert_allclose([compressed.mean(), compressed.std()], [0, 1], atol=0.05)


def test_the_scale_reaches_the_lowest_of_few_values():
    assert [knot for knot, _ in fit_score_scale(np.repeat([1.0, 2.0, 3.0], 500)).knots] == [1, 2, 3]
