"""One signal's likelihood under one cut, as templates: what both a datacard and a workspace hold."""

from dataclasses import dataclass, replace

import numpy as np

from tnad_coffea.hunt.asimov import AsimovBackgrounds
from tnad_coffea.hunt.background import BackgroundFitter
from tnad_coffea.hunt.envelope import Envelope
from tnad_coffea.hunt.excess import profile_yields
from tnad_coffea.hunt.grid import MassGrid
from tnad_coffea.hunt.inference import SignalTest
from tnad_coffea.hunt.likelihood import Floats
from tnad_coffea.hunt.signals import Resonance
from tnad_coffea.hunt.spectra import Cut

FREE_PRIOR_WIDTH = 20
"""In standard errors of the background fit: a prior this wide leaves a parameter free, to within 0.2%."""
MAX_BACKGROUND_ERROR = 0.25  # relative; the bins beyond are merged, so that a linear template stays positive
XSEC_RANGE = 10  # in limits
CLS_SIGMAS = 1.96  # a median expected limit, in standard errors


@dataclass(frozen=True)
class Channel:
    """Counts by bin of m_jj. A template is the whole sample at plus or minus one standard deviation."""

    signal: str
    cut: Cut
    edges: Floats
    observed: Floats
    """The data or, if there are none or they are blinded, `background`."""
    is_asimov: bool
    background: Floats
    background_modes: Floats
    """(parameters, bins): uncorrelated changes of the background's logarithm, each of one standard error."""
    spurious_signal: Floats
    """The change in the background, shaped like the signal, that stands for the choice of function."""
    signal_per_fb: Floats
    signal_templates: dict[str, tuple[Floats, Floats]]
    """By nuisance parameter, up and down."""
    max_xsec_fb: float
    """Far above any limit."""


def build_channel(grid: MassGrid, fitter: BackgroundFitter, name: str, cut: Cut, limit_fb: float) -> Channel:
    """Return the channel of the signal `name`, for which the hunt found at most `limit_fb` under `cut`."""
    if grid.data:
        fitted = fitter.get_background(cut)
        envelope = fitted.envelope
        bins = fitted.range.bins
    else:
        asimov = AsimovBackgrounds(grid, fitter)
        envelope = asimov.get_envelope(cut, grid.lumi)
        bins = asimov.get_smooth_background(cut).range.bins
    signal, efficiency = grid.build_hypothesis(name, cut, bins)
    function = envelope.best.function
    events_per_fb = grid.lumi * efficiency

    is_uncertain = np.linalg.norm(function.basis, axis=0) > MAX_BACKGROUND_ERROR
    last_start = max(np.flatnonzero(~is_uncertain), default=0)
    # However uncertain their background, the bins under the signal's peak stay apart.
    last_start = min(
        max(last_start, np.searchsorted(envelope.edges, signal.shape.upper_quantile)), len(is_uncertain) - 1
    )
    starts = np.arange(last_start + 1)

    def merge_bins(counts: Floats) -> Floats:
        return np.add.reduceat(counts, starts, axis=-1)

    def compute_template(pulls: Floats) -> Floats:
        return merge_bins(signal(np.r_[events_per_fb, pulls][None])[0][0])

    unit_pulls = np.eye(len(signal.effects))
    background = merge_bins(function.expected)
    spurious_yield = _compute_spurious_yield(envelope, signal, grid)
    return Channel(
        signal=name,
        cut=cut,
        edges=np.r_[envelope.edges[starts], envelope.edges[-1]],
        observed=merge_bins(envelope.counts) if grid.data else background,
        is_asimov=not grid.data,
        background=background,
        background_modes=merge_bins(function.expected * function.basis) / background,
        spurious_signal=np.minimum(spurious_yield * merge_bins(signal.fractions), 0.9 * background),
        signal_per_fb=compute_template(0 * unit_pulls[0]),
        signal_templates={
            nuisance: (compute_template(pulls), compute_template(-pulls))
            for nuisance, pulls in zip(signal.effects, unit_pulls, strict=True)
            if signal.effects[nuisance].any()
        },
        max_xsec_fb=XSEC_RANGE * limit_fb,
    )


def _compute_spurious_yield(envelope: Envelope, signal: Resonance, grid: MassGrid) -> float:
    """Return the error on the yield that profiling every function adds, in quadrature, to the best one's."""
    expected = envelope.best.function.expected
    errors = []
    for indices in (np.arange(len(envelope.cost)), envelope.cost.argmin(keepdims=True)):
        candidates = [envelope.candidates[index] for index in indices]
        asimov = replace(envelope, counts=expected, candidates=candidates, cost=envelope.cost[indices])
        (profile,) = profile_yields(asimov, expected[None], signal.fractions[None])
        test = SignalTest(asimov, signal, profile, grid.settings.local_toys, grid.settings.create_rng("export"))
        errors.append(test.compute_asymptotic_limits(profile).expected[2] / CLS_SIGMAS)
    return float(np.sqrt(max(errors[0] ** 2 - errors[1] ** 2, 0)))
