"""The Born machine's closed forms against numerical integration of its density."""

import float64_reference
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from tnad_coffea.models.batching import apply_in_batches
from tnad_coffea.models.networks.born import BornMachine
from tnad_coffea.models.networks.normal import MAX_PULL

GRID, STEP = np.linspace(-9, 9, 37, retstep=True)  # the trapezoid rule converges very fast on such densities

compute_log_prob = jax.jit(jax.vmap(BornMachine.compute_log_prob, (None, 0)))
compute_pulls = jax.jit(BornMachine.compute_pulls)


def create_machine(seed):
    """Three correlated variables, far from normal."""
    rng = np.random.default_rng(seed)
    template = jax.eval_shape(lambda: BornMachine.create_near_normal(jax.random.key(0), 3, 5, 4))
    return jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype(np.float32), template)


def compute_density(born, *axes):
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1, dtype=np.float32)
    values = apply_in_batches(compute_log_prob, born, points.reshape(-1, 3), 4096)
    return np.exp(values.astype(float)).reshape(points.shape[:-1])


@pytest.fixture(scope="module")
def born():
    return create_machine(0)


@pytest.fixture(scope="module")
def joint(born):
    return compute_density(born, GRID, GRID, GRID)


@pytest.mark.parametrize("seed", range(3))
def test_density_integrates_to_one(seed):
    assert compute_density(create_machine(seed), GRID, GRID, GRID).sum() * STEP**3 == pytest.approx(1, abs=1e-5)


def test_density_is_the_square_of_the_dense_state(born, joint):
    state = np.einsum("xia,ajb,bkc->ijkc", *born.mps.tensors).astype(float)
    f = float64_reference.compute_hermite_functions(GRID, 5)
    amplitudes = np.einsum("ijkc,xi,yj,zk->xyzc", state, f, f, f, optimize=True)
    np.testing.assert_allclose(joint, np.sum(amplitudes**2, axis=-1) / np.sum(state**2), rtol=1e-3)


def test_marginals_and_conditionals_are_integrals_of_the_density(born, joint):
    index = np.random.default_rng(0).integers(8, 29, (50, 3))
    i, j, k = index.T

    def compute_closed_forms(born, x):
        return (
            born.compute_log_marginal(x, [1]),
            born.compute_log_marginal(x, [0, 2]),
            born.compute_log_conditional(x, [0], given=[2]),
        )

    middle, ends, first_given_last = np.exp(
        jax.jit(jax.vmap(compute_closed_forms, (None, 0)))(born, GRID[index].astype(np.float32))
    )
    np.testing.assert_allclose(middle, joint.sum(axis=(0, 2))[j] * STEP**2, rtol=1e-4)
    np.testing.assert_allclose(ends, joint.sum(axis=1)[i, k] * STEP, rtol=1e-4)
    np.testing.assert_allclose(first_given_last, joint.sum(axis=1)[i, k] / joint.sum(axis=(0, 1))[k] / STEP, rtol=1e-4)


@given(st.lists(st.floats(-7, 7, width=32), min_size=3, max_size=3))
def test_pulls_are_the_conditional_tails(born, x):
    nodes, weights = special.roots_sh_legendre(40)
    expected = []
    for site, value in enumerate(x):
        before = [[v] for v in x[:site]]
        after = [GRID] * (2 - site)
        outwards = 1 if value > 0 else -1
        beyond = (
            compute_density(born, *before, value + 10 * outwards * nodes, *after).reshape(len(nodes), -1).sum(axis=1)
        )
        tail = 10 * weights @ beyond / (compute_density(born, *before, GRID, *after).sum() * STEP)
        expected.append(outwards * stats.norm.isf(tail))
    np.testing.assert_allclose(compute_pulls(born, np.float32(x)), np.clip(expected, -MAX_PULL, MAX_PULL), atol=1e-3)


def test_pulls_stay_finite_and_ordered_far_out(born):
    far = np.array([compute_pulls(born, np.float32([v, v, v])) for v in (-np.inf, -1e6, -11, 11, 1e6, np.inf)])
    np.testing.assert_allclose(far, np.repeat([-MAX_PULL, MAX_PULL], 9).reshape(6, 3), atol=1e-5)


@pytest.mark.parametrize("given_bin", [None, 21])
def test_samples_follow_the_density(born, joint, given_bin):
    leading = None if given_bin is None else np.float32([GRID[given_bin]])
    uniform = np.random.default_rng(0).random((20_000, 3 if leading is None else 2), np.float32)
    x = np.asarray(jax.jit(jax.vmap(born.draw_sample, (0, None)))(uniform, leading))
    weight = joint if leading is None else joint * (np.arange(len(GRID)) == given_bin)[:, None, None]

    def compute_moments(a, b, c):
        return np.array([a, b, c, a * a, b * b, c * c, a * b, b * c, a * c, a * b * c, b**4, np.cos(2 * c)])

    expected = (
        np.sum(compute_moments(*np.meshgrid(GRID, GRID, GRID, indexing="ij")) * weight, axis=(1, 2, 3)) / weight.sum()
    )
    drawn = compute_moments(*x.T.astype(float))
    assert np.all(np.abs(drawn.mean(axis=1) - expected) <= 4 * stats.sem(drawn, axis=1) + 1e-6)
    for point, u in zip(x[:20], uniform[:20], strict=True):
        np.testing.assert_allclose(stats.norm.cdf(compute_pulls(born, point))[-len(u) :], u, atol=1e-5)
