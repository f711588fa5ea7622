"""The cross-section at which a signal reaches 5σ, under each cut."""

import numpy as np

from tnad_coffea.hunt.asimov import AsimovBackgrounds
from tnad_coffea.hunt.bump import BumpModel
from tnad_coffea.hunt.excess import profile_yields
from tnad_coffea.hunt.grid import SignalKey
from tnad_coffea.hunt.inference import SignalTest
from tnad_coffea.hunt.likelihood import compute_pulls
from tnad_coffea.hunt.minimisers import NoResultError
from tnad_coffea.hunt.result import Reach
from tnad_coffea.hunt.spectra import Cut

MAX_BACKGROUND_ERROR = 0.4
BOOTSTRAP_COUNT = 12


def compute_reaches(signal: str, asimov: AsimovBackgrounds, lumi: float) -> list[Reach]:
    """Return a signal dataset's 5σ cross-section at `lumi` fb⁻¹ under each of the run's cuts."""
    reaches = []
    for cut in asimov.grid.run.cuts:
        try:
            reaches.append(_compute_reach(signal, cut, asimov, lumi))
        except NoResultError as error:
            reaches.append(Reach(signal=signal, model=cut.model, tail=cut.tail, problem=str(error)))
    uncut_xsec = reaches[0].xsec_fb
    for reach in reaches:
        reach.gain = uncut_xsec / reach.xsec_fb if uncut_xsec and reach.xsec_fb else None
    return reaches


def build_asimov_test(key: SignalKey, cut: Cut, asimov: AsimovBackgrounds, lumi: float) -> tuple[SignalTest, float]:
    """Return the test of a signal on the Asimov background of `lumi` fb⁻¹ under `cut`, and the signal's efficiency."""
    settings = asimov.grid.settings
    envelope = asimov.get_envelope(cut, lumi)
    signal, efficiency = asimov.grid.build_hypothesis(key, cut, asimov.get_smooth_background(cut).range.bins)
    (profile,) = profile_yields(envelope, envelope.counts[None], signal.fractions[None])
    return SignalTest(
        envelope, signal, profile, settings.local_toys, settings.create_rng(cut, key, "reach")
    ), efficiency


def _compute_reach(name: str, cut: Cut, asimov: AsimovBackgrounds, lumi: float) -> Reach:
    test, efficiency = build_asimov_test(name, cut, asimov, lumi)
    events = test.compute_discovery_yield()

    # The cross-section scales as the root of the background, in the bins that hold the evidence.
    smooth = asimov.get_smooth_background(cut)
    counts = test.envelope.counts
    evidence = compute_pulls(counts + events * test.signal.fractions, counts) ** 2
    background_error = np.linalg.norm(smooth.variations @ evidence / evidence.sum()) / 2
    if background_error > MAX_BACKGROUND_ERROR:
        raise NoResultError("too few background events lie under the signal to extrapolate from")

    # It also scales as the yield's error, on the function that best imitates the signal.
    rival = test.find_closest_background(events)
    rng = asimov.grid.settings.create_rng(cut, name, "bootstrap")
    nominal = BumpModel(rival, test.signal).compute_error(events) / efficiency
    resamples = [asimov.grid.estimate_hypothesis(name, cut, smooth.range.bins, rng) for _ in range(BOOTSTRAP_COUNT)]
    resampled = np.array([BumpModel(rival, signal).compute_error(events) / other for signal, other in resamples])
    signal_error = np.sqrt(np.mean(np.log(resampled / nominal) ** 2))
    return Reach(
        signal=name,
        model=cut.model,
        tail=cut.tail,
        method=test.method,
        efficiency=efficiency,
        events=events,
        xsec_fb=events / (efficiency * lumi),
        relative_error=np.hypot(background_error, signal_error),
    )
