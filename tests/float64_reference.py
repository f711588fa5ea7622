"""Both models in plain float64 NumPy, sharing no code with the package: what its results are checked against."""

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from tnad_coffea.models.conv_encoder import ConvEncoder
from tnad_coffea.models.encoders.substructure import GroomedEncoder
from tnad_coffea.models.model import Model
from tnad_coffea.models.paper import FidelityScore
from tnad_coffea.models.scores.alternatives import DecayPrior
from tnad_coffea.models.scores.pulls import PullScore

Floats = NDArray[np.floating]


def compute_scores(model: Model, constituents: Floats) -> Floats:
    """Scores (events,) of dijets (events, 2, 100, 3)."""
    jets = constituents.reshape(-1, 100, 3)
    if isinstance(model.scoring, PullScore):
        is_groomed = isinstance(model.encoder, GroomedEncoder)
        latent = np.array([compute_substructure(jet, model.encoder.min_pt, is_groomed) for jet in jets])
        return compute_shares(model.scoring, latent).reshape(len(constituents), -1).sum(axis=1)
    return compute_fidelity_score(
        model.scoring, compute_conv_latents(model.encoder, jets).reshape(len(constituents), -1)
    )


def compute_conv_latents(encoder: ConvEncoder, jets: Floats) -> Floats:
    """Latents (jets, l), padding convolved like everything else."""

    def elu(x: Floats) -> Floats:
        return np.where(x > 0, x, np.expm1(np.minimum(x, 0)))

    x = (jets.astype(float) - _to_float64(encoder.mean)) / _to_float64(encoder.std)
    for layer in encoder.convolutions:
        windows = np.lib.stride_tricks.sliding_window_view(x, 3, axis=1)
        x = elu(np.tensordot(windows, _to_float64(layer.weight), ((3, 2), (0, 2))) + _to_float64(layer.bias))
    x = ((x[:, ::2] + x[:, 1::2]) / 2).swapaxes(1, 2).reshape(len(x), -1)
    for layer, activation in zip(encoder.dense, (elu, elu, np.tanh), strict=True):
        x = activation(x @ _to_float64(layer.weight).T + _to_float64(layer.bias))
    return x


def compute_fidelity_score(scoring: FidelityScore, latent: Floats) -> Floats:
    """−ln P of latents (events, 2·l) under the Laguerre map."""
    x = (latent - _to_float64(scoring.low)) / _to_float64(scoring.span)
    state = np.ones((len(x), 1))
    norm = np.ones((1, 1))
    for column, tensor in zip(x.T, map(_to_float64, scoring.mps.tensors), strict=True):
        vector = special.eval_laguerre(np.arange(tensor.shape[1]), column[:, None])
        vector /= np.linalg.norm(vector, axis=1, keepdims=True)
        state = np.einsum("ea,es,asb->eb", state, vector, tensor, optimize=True)
        norm = np.einsum("ab,asc,bsd->cd", norm, tensor, tensor, optimize=True)
    return -np.log(state[:, 0] ** 2 / norm.item())


def compute_substructure(jet: Floats, min_pt: float, is_groomed: bool = False) -> Floats:
    """The latents of one jet (100, 3)."""
    pt, eta, phi = jet[jet[:, 0] > min_pt].astype(float).T
    radius = np.hypot(eta, phi)
    weight = np.ones(len(pt))
    if is_groomed:
        weight = np.interp(pt / np.interp(radius, [0, 0.4], [1e-9, 1]), [2, 6], [0, 1])
    pt = pt * weight
    nearest = [np.full(len(pt), 9.0)]  # the distances to the nearest of 0, 1, 2, … axes
    for _ in range(6):
        candidates = np.minimum(nearest[-1], np.hypot(eta[:30, None] - eta, phi[:30, None] - phi))
        nearest.append(candidates[np.argmin(candidates @ pt)] if len(pt) else nearest[0])
    shared = [pt.sum() + 1, pt @ np.sqrt(nearest[1]) + 5, np.sqrt(pt.sum() * (pt @ nearest[1] ** 2)) + 5]
    halo = weight @ np.interp(radius, [0.1, 0.3], [0, 1]) + 2
    if not is_groomed:
        return np.log([*shared, pt @ nearest[5] + 1, halo])
    radiation = weight @ np.interp(nearest[2], [0.05, 0.15], [0, 1]) + 1.5
    return np.log([*shared, pt @ nearest[1] + 2, pt @ nearest[2] + 2, pt @ nearest[6] + 1, radiation, halo])


def compute_shares(scoring: PullScore, latent: Floats) -> Floats:
    """Return each feature's term in the score (jets, l − 1), from latents (jets, l)."""
    whitening = scoring.whitening
    pt = (latent[:, :1] - float(whitening.pt_scale[0])) / float(whitening.pt_scale[1])
    mean = np.polyval(_to_float64(whitening.trend), pt)
    log_width = np.polyval(_to_float64(whitening.log_width), pt)
    features = (latent[:, 1:] - mean) / np.exp(log_width) @ _to_float64(whitening.mixing).T
    x = np.hstack([np.clip(pt, *_to_float64(scoring.pt_range)), features])
    z = compute_pulls([_to_float64(tensor) for tensor in scoring.born.mps.tensors], x)[:, 1:]
    if isinstance(scoring.alternative, DecayPrior):
        log_ratios = [compute_prior_log_ratio(scoring.alternative, z[:, : count + 1]) for count in range(z.shape[1])]
        return np.diff(log_ratios, axis=0, prepend=0).T
    alternative = 0.99 * stats.norm.pdf(z, _to_float64(scoring.alternative.shifts)) + 0.01 * stats.norm.pdf(z, scale=3)
    return np.log(alternative / stats.norm.pdf(z))


def compute_prior_log_ratio(prior: DecayPrior, z: Floats) -> Floats:
    """Return ln q/φ of the leading pulls `z`, from the marginals of each component's mean and covariance."""
    count = z.shape[1]
    background = stats.norm.logpdf(z).sum(axis=1)
    terms = [np.log(0.05) + background, np.log(0.01) + stats.norm.logpdf(z, scale=3).sum(axis=1)]
    for weight, factor, offset in zip(special.softmax(prior.logits), prior.factors, prior.offsets, strict=True):
        root = np.linalg.inv(_to_float64(factor))
        component = stats.multivariate_normal((root @ offset)[:count], (root @ root.T)[:count, :count])
        terms.append(np.log(0.94 * weight) + component.logpdf(z))
    return special.logsumexp(terms, axis=0) - background


def compute_pulls(tensors: list[Floats], x: Floats) -> Floats:
    """A Born machine's pulls (examples, sites), with each conditional tail integrated numerically."""
    x = np.clip(x, -12, 12)
    nodes, weights = special.roots_sh_legendre(40)
    environments = [np.eye(tensors[-1].shape[2])]
    for tensor in tensors[:0:-1]:
        environments.insert(0, np.einsum("asc,cd,bsd->ab", tensor, environments[0], tensor, optimize=True))
    state = np.ones((len(x), 1))
    columns = []
    for column, tensor, environment in zip(x.T, tensors, environments, strict=True):
        amplitudes = np.tensordot(state, tensor, 1)
        matrix = amplitudes @ environment @ amplitudes.swapaxes(1, 2)
        outwards = np.where(column > 0, 1, -1)
        beyond = compute_hermite_functions(column[:, None] + 12 * outwards[:, None] * nodes, tensor.shape[1])
        tail = np.sum(beyond @ matrix * beyond, axis=2) @ (12 * weights) / np.trace(matrix, axis1=1, axis2=2)
        columns.append(outwards * np.clip(stats.norm.isf(tail), -7, 7))
        state = np.einsum("es,esb->eb", compute_hermite_functions(column, tensor.shape[1]), amplitudes)
    return np.stack(columns, axis=1)


def compute_hermite_functions(x: Floats, size: int) -> Floats:
    """(..., size) functions that are orthonormal on the real line."""
    n = np.arange(size)
    return special.eval_hermitenorm(n, x[..., None]) * np.sqrt(stats.norm.pdf(x)[..., None] / special.factorial(n))


def _to_float64(array: object) -> Floats:
    return np.asarray(array, np.float64)
