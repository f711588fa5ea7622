"""Limits where bins are full: Cowan, Cranmer, Gross and Vitells's formulae (arXiv:1007.1727)."""

from collections.abc import Iterable

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import log_ndtr

from tnad_coffea.hunt.bump import ALPHA, BAND_SIGMAS, BumpModel, Limits, find_crossing
from tnad_coffea.hunt.envelope import Candidate
from tnad_coffea.hunt.likelihood import Floats
from tnad_coffea.hunt.minimisers import NoResultError
from tnad_coffea.hunt.signals import Resonance

INTERPOLATION_STEPS = 64


def subdivide_yields(yields: Floats) -> Floats:
    """Return the finer grid on which `compute_profile` interpolates."""
    return np.linspace(yields[:-1], yields[1:], INTERPOLATION_STEPS, endpoint=False).T.ravel()


def compute_profile(candidates: Iterable[Candidate], signal: Resonance, counts: Floats, yields: Floats) -> Floats:
    """Return −ln L at `subdivide_yields(yields)`, profiled over the nuisance parameters and these `candidates`.

    It is infinite above the last yield at which a fit converges.
    """
    fine_yields = subdivide_yields(yields)
    profile = np.full(len(fine_yields), np.inf)
    for candidate in candidates:
        model = BumpModel(candidate.function, signal)
        try:
            cost = candidate.compute_cost(model.fit_fixed_yields(model.full_likelihood, counts, yields))
        except NoResultError:
            continue
        spline = CubicSpline(yields[: len(cost)], cost, extrapolate=False)
        profile = np.fmin(profile, spline(fine_yields))
    if np.isinf(profile[0]):
        raise NoResultError("a fit with signal did not converge")
    return profile


def compute_asymptotic_limits(yields: Floats, observed_profile: Floats, asimov_profile: Floats) -> Limits:
    """Return the CLs limits with the statistic q̃_μ, from `compute_profile` of the data and of the Asimov background."""
    is_known = np.isfinite(observed_profile) & np.isfinite(asimov_profile)
    fine_yields = subdivide_yields(yields)[is_known]
    observed_profile = observed_profile[is_known]
    q = 2 * (observed_profile - observed_profile.min()) * (fine_yields > fine_yields[observed_profile.argmin()])
    q_asimov = np.maximum(2 * (asimov_profile[is_known] - asimov_profile[0]), 1e-12)
    separation = np.sqrt(q_asimov)
    observed_shift = np.where(q <= q_asimov, np.sqrt(q) - separation, (q - q_asimov) / (2 * separation))

    limits = []
    for shift in (observed_shift, *-BAND_SIGMAS):
        minus_log_cls = log_ndtr(-shift) - log_ndtr(-shift - separation)
        limits.append(find_crossing(fine_yields, minus_log_cls, -np.log(ALPHA)))
    return Limits(limits[0], limits[1:])
