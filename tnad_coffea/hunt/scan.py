"""One spectrum, tested for every signal."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from tnad_coffea.hunt.background import BinRange
from tnad_coffea.hunt.envelope import Envelope
from tnad_coffea.hunt.excess import YieldProfile, profile_yields
from tnad_coffea.hunt.goodness import describes_counts
from tnad_coffea.hunt.grid import Hypothesis, MassGrid, SignalKey
from tnad_coffea.hunt.inference import SignalTest
from tnad_coffea.hunt.likelihood import Floats
from tnad_coffea.hunt.minimisers import NoResultError, fit_batch, fit_minuit
from tnad_coffea.hunt.result import BestFit, Observation, Point
from tnad_coffea.hunt.spectra import Cut
from tnad_coffea.hunt.systematics import fit_nuisances

PEAK_WINDOWS = ((-4, 3), (-8, 7))  # around the median, in units of the distance from there to the 84% quantile
MIN_BEST_FIT_SIGMAS = 1


class Trial(NamedTuple):
    """A point that has a significance."""

    point: Point
    significance: float
    test: SignalTest


@dataclass(frozen=True)
class SpectrumScan:
    """Tests each signal of `grid` in one cut's spectrum, which is that of `envelope` in the bins of `bin_range`."""

    grid: MassGrid
    cut: Cut
    bin_range: BinRange
    envelope: Envelope
    is_asimov: bool = False
    """If so, there are only expected limits."""
    lumi: float | None = None
    """In fb⁻¹. Without one there are no limits and no cross-sections."""
    uncut: Floats | None = None
    """Under a cut, the fitted background without it, in the same bins."""

    def scan_signals(self) -> tuple[list[Point], list[Trial]]:
        """Return a point for each signal, and a trial for each of those that has a significance."""
        points = {key: self._create_point(key) for key in self.grid.signal_keys}
        hypotheses = {}
        for key, point in points.items():
            try:
                hypotheses[key] = self.grid.build_hypothesis(key, self.cut, self.bin_range.bins)
            except NoResultError as error:
                point.problem = str(error)
        if not hypotheses:
            return list(points.values()), []

        fractions = np.array([hypothesis.signal.fractions for hypothesis in hypotheses.values()])
        profiles = asimov_profiles = profile_yields(self.envelope, self.envelope.counts[None], fractions)
        if self.lumi and not self.is_asimov:
            asimov_profiles = profile_yields(self.envelope, self.envelope.best.function.expected[None], fractions)
        needs_peak = not describes_counts(self.envelope.best.function, self.envelope.counts)

        trials = []
        for (key, hypothesis), profile, asimov in zip(hypotheses.items(), profiles, asimov_profiles, strict=True):
            point = points[key]
            rng = self.grid.settings.create_rng(self.cut, key)
            try:
                test = SignalTest(self.envelope, hypothesis.signal, profile, self.grid.settings.local_toys, rng)
                point.method = test.method
                if not self.is_asimov:
                    if needs_peak:
                        _validate_outside_peak(test)
                    if self.uncut is not None:
                        test.limit_extrapolation(self.uncut)
                    point.observed = _observe_signal(test)
                    trials.append(Trial(point, point.observed.significance, test))
                if self.lumi:
                    _add_limits(point, test, asimov, hypothesis, self.lumi)
            except NoResultError as error:
                point.problem = str(error)
        return list(points.values()), trials

    def refit_largest_excess(self, trials: list[Trial]) -> BestFit | None:
        """Return the most significant trial's fit with all nuisance parameters, if it reaches 1σ and converges."""
        top = max(trials, key=lambda trial: trial.significance, default=None)
        if top is None or top.significance < MIN_BEST_FIT_SIGMAS:
            return None
        likelihood = top.test.model.full_likelihood
        counts = self.envelope.counts
        yield_index = likelihood.background.size
        initial = likelihood.build_parameters(np.array([top.test.fitted_yield]))
        initial[0, :yield_index] = top.test.profile.parameters[top.test.profile.best_index]
        try:
            best, covariance = fit_minuit(
                likelihood, counts, fit_batch(likelihood, counts[None], initial).parameters[0]
            )
        except NoResultError:
            return None
        bin_count = len(self.grid.edges) - 1
        return BestFit(
            signal=top.point.signal,
            mass=top.point.mass,
            events=best[yield_index],
            error=np.sqrt(covariance[yield_index, yield_index]),
            pulls=dict(zip(top.test.signal.effects, best[yield_index + 1 :], strict=True)),
            expected=self.bin_range.pad_values(likelihood.compute_expected(best[None])[0], bin_count),
            background=self.bin_range.pad_values(likelihood.background(best[:yield_index]), bin_count),
        )

    def _create_point(self, key: SignalKey) -> Point:
        if not isinstance(key, str):
            return Point(signal=None, mass=key)
        sample = self.grid.run.signals[key]
        return Point(
            signal=key, mass=None, is_interpolated=sample.is_interpolated, retention=sample.retention.get(self.cut)
        )


def _validate_outside_peak(test: SignalTest) -> None:
    """Raise `NoResultError` unless the background describes every bin but those with an excess under the signal."""
    shape = test.signal.shape
    edges = test.envelope.edges
    counts = test.envelope.counts
    function = test.candidate.function
    is_excess = counts > function(test.profile.parameters[test.profile.best_index])
    # The second window is for a true resonance that is broader than the tested one.
    for low, high in shape.median + np.array(PEAK_WINDOWS) * (shape.upper_quantile - shape.median):
        is_in_peak = is_excess & (edges[1:] > low) & (edges[:-1] < high)
        if test.fitted_yield > 0 and describes_counts(function, counts, is_in_peak, test.profile.q0):
            return
    raise NoResultError("the fit does not describe the spectrum outside this signal's peak")


def _observe_signal(test: SignalTest) -> Observation:
    significance = test.compute_significance()
    return Observation(
        order=test.candidate.form.order,
        events=test.fitted_yield,
        error=test.profile.error,
        significance=significance,
        p_value=ndtr(-significance),
    )


def _add_limits(point: Point, test: SignalTest, asimov: YieldProfile, hypothesis: Hypothesis, lumi: float) -> None:
    fb_per_event = 1 / (lumi * hypothesis.efficiency)
    if point.observed:
        point.observed.xsec_fb = fb_per_event * test.fitted_yield
    limits = test.compute_limits(asimov)
    point.expected_limits_fb = [fb_per_event * limit for limit in limits.expected]
    if point.observed:
        point.observed.limit_fb = fb_per_event * limits.observed
    if point.signal is not None and not point.is_interpolated:
        point.nuisances = fit_nuisances(test, limits.observed if point.observed else limits.expected[2])
