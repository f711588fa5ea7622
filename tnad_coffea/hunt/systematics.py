"""What a run's variations do to a signal's template, and how a fit pulls them."""

from collections.abc import Mapping

import numpy as np
from scipy.special import ndtr

from tnad_coffea.hunt.inference import SignalTest
from tnad_coffea.hunt.likelihood import Floats
from tnad_coffea.hunt.minimisers import fit_batch
from tnad_coffea.hunt.result import Nuisance
from tnad_coffea.hunt.spectra import UNCUT, Cut, Spectra, Spectrum

MIN_EVENTS_FOR_SHAPE_EFFECT = 200
MAX_LOG_EFFECT = 1.0


def measure_effects(nominal: Spectra, shifted: Mapping[str, Spectra], edges: Floats) -> dict[Cut, dict[str, Floats]]:
    """Return, by cut and variation, the logarithms of its factors on the rate, the median and the relative width.

    Args:
        nominal: one signal's spectra.
        shifted: the same under each shift, by its label `NAME_up` or `NAME_down`. The two directions are symmetrised.
        edges: of the spectra, in GeV.
    """
    effects: dict[Cut, dict[str, Floats]] = {cut: {} for cut in nominal}
    for cut, by_name in effects.items():
        shape_cut = cut if nominal[cut].effective_size >= MIN_EVENTS_FOR_SHAPE_EFFECT else UNCUT
        reference = _summarise_template(nominal[cut], nominal[shape_cut], edges)
        changes = {
            label: _summarise_template(spectra[cut], spectra[shape_cut], edges) - reference
            for label, spectra in shifted.items()
        }
        for name in (label.removesuffix("_up") for label in changes if label.endswith("_up")):
            up = changes[f"{name}_up"]
            down = changes.get(f"{name}_down", -up)
            # The mean size, so that two directions that act alike do not cancel.
            by_name[name] = np.copysign(np.minimum((np.abs(up) + np.abs(down)) / 2, MAX_LOG_EFFECT), up - down)
    return effects


def fit_nuisances(test: SignalTest, signal_yield: float) -> list[Nuisance]:
    """Return each nuisance parameter's pull and impact, in a fit with the signal fixed at `signal_yield` events.

    The list is in order of impact, and is empty if the fit fails.
    """
    likelihood = test.model.full_likelihood
    index = likelihood.background.size
    counts = test.envelope.counts[None]
    fit = fit_batch(likelihood, counts, likelihood.build_parameters(np.array([signal_yield])), fixed_index=index)
    if not fit.converged[0]:
        return []
    covariance = np.linalg.pinv(
        likelihood(fit.parameters, counts).information[0] * _scale_yield(likelihood.size, index, signal_yield)
    )
    errors = np.sqrt(np.diag(covariance))[index + 1 :]
    impacts = covariance[index, index + 1 :] / errors
    rows = zip(test.signal.effects, fit.parameters[0, index + 1 :], errors, impacts, strict=True)
    nuisances = [Nuisance(name=name, pull=pull, error=error, impact=impact) for name, pull, error, impact in rows]
    return sorted(nuisances, key=lambda nuisance: -abs(nuisance.impact))


def _scale_yield(size: int, index: int, signal_yield: float) -> Floats:
    """Return the factors that turn an information matrix's yield into a relative one."""
    scale = np.where(np.arange(size) == index, signal_yield, 1)
    return np.outer(scale, scale)


def _summarise_template(rate_spectrum: Spectrum, shape_spectrum: Spectrum, edges: Floats) -> Floats:
    cumulative = np.cumulative_sum(np.maximum(shape_spectrum.values, 0), include_initial=True)
    low, median, high = np.interp(ndtr([-1, 0, 1]) * cumulative[-1], cumulative, edges)
    return np.log(np.maximum([rate_spectrum.values.sum(), median, (high - low) / median], 1e-300))
