from math import hypot, log, sqrt

import float64_reference
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tnad_coffea.models.encoders.substructure import GroomedEncoder, SubstructureEncoder


def build_jet(particles):
    jet = np.zeros((100, 3), np.float32)
    jet[: len(particles)] = np.reshape(sorted(particles, reverse=True), (-1, 3))
    return jet


def compute_latents_by_loop(particles):
    def compute_moment(axes):
        return sum(pt * min(hypot(eta - a[1], phi - a[2]) for a in axes) for pt, eta, phi in particles)

    axes = []
    for _ in range(5 if particles else 0):
        axes.append(min(particles[:30], key=lambda seed: compute_moment([*axes, seed])))
    to_first = [(pt, hypot(eta - axes[0][1], phi - axes[0][2])) for pt, eta, phi in particles]
    total = sum(pt for pt, _ in to_first)
    return [
        log(total + 1),
        log(sum(pt * sqrt(r) for pt, r in to_first) + 5),
        log(sqrt(total * sum(pt * r**2 for pt, r in to_first)) + 5),
        log(compute_moment(axes) + 1),
        log(sum(min(max(5 * hypot(eta, phi) - 0.5, 0), 1) for _, eta, phi in particles) + 2),
    ]


@given(count=st.integers(0, 100), min_pt=st.sampled_from([0.0, 1.0, 2.0]), seed=st.integers(0, 1000))
def test_agrees_with_a_slow_loop(count, min_pt, seed):
    rng = np.random.default_rng(seed)
    jet = build_jet(np.c_[rng.lognormal(1, 2, count), rng.normal(0, 0.2, (count, 2))].tolist())
    expected = compute_latents_by_loop([particle for particle in jet.tolist() if particle[0] > min_pt])
    np.testing.assert_allclose(SubstructureEncoder(min_pt)(jet[None])[0], expected, atol=1e-5)
    np.testing.assert_allclose(float64_reference.compute_substructure(jet, min_pt), expected, atol=1e-9)


def test_two_prongs_match_the_analytic_sums():
    latent = SubstructureEncoder(1.0)(build_jet([(300, -0.05, 0), (100, 0.2, 0), (0.9, 0.5, 0.5)])[None])
    sums = [400, 100 * sqrt(0.25), sqrt(400 * 100 * 0.25**2), 0, 0.5]
    np.testing.assert_allclose(np.exp(latent[0]) - [1, 5, 5, 1, 2], sums, rtol=1e-5, atol=1e-5)


def test_rotating_a_jet_changes_nothing(dijets):
    jets = dijets.constituents[:100, 0]
    encoder = SubstructureEncoder(1.0)
    rotated = jets @ np.float32([[1, 0, 0], [0, 0.6, 0.8], [0, -0.8, 0.6]])
    np.testing.assert_allclose(encoder(rotated), encoder(jets), atol=1e-4)


@pytest.mark.parametrize("count", [0, 3])
def test_a_nan_jet_gives_nan_and_changes_no_other(dijets, count):
    jets = dijets.constituents[:count, 0]
    encoder = SubstructureEncoder(1.0)
    latent = encoder(np.concatenate([np.full((1, 100, 3), np.nan), jets]))
    assert np.isnan(latent[0, 0])
    np.testing.assert_array_equal(latent[1:], encoder(jets))


@given(count=st.integers(0, 100), seed=st.integers(0, 1000))
def test_the_groomed_features_agree_with_float64(count, seed):
    rng = np.random.default_rng(seed)
    jet = build_jet(np.c_[rng.lognormal(1, 2, count), rng.normal(0, 0.2, (count, 2))].tolist())
    expected = float64_reference.compute_substructure(jet, 1.0, is_groomed=True)
    np.testing.assert_allclose(GroomedEncoder(1.0)(jet[None])[0], expected, atol=1e-4)


def test_grooming_ignores_soft_particles_at_wide_angle_only():
    prongs = [(300, -0.05, 0), (100, 0.2, 0)]
    plain, wide, core = GroomedEncoder(1.0)(
        np.stack([build_jet(prongs + extra) for extra in ([], [(1.9, 0, 0.5)], [(1.9, 0, 0.1)])])
    )
    np.testing.assert_array_equal(wide, plain)
    assert np.exp(core[0]) - np.exp(plain[0]) == pytest.approx(1.9, abs=1e-3)
