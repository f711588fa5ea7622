"""One signal in one spectrum: its significance, its limits and its yield for 5σ, by formulae or by toys."""

from collections.abc import Callable
from functools import cache

import numpy as np

from tnad_coffea.hunt.asymptotics import compute_asymptotic_limits, compute_profile
from tnad_coffea.hunt.bump import DISCOVERY_SIGMAS, BumpModel, Limits, YieldRangeError, find_crossing
from tnad_coffea.hunt.envelope import Envelope
from tnad_coffea.hunt.excess import YieldProfile, approximate_known_q0, profile_yields
from tnad_coffea.hunt.likelihood import Floats, LogLinear
from tnad_coffea.hunt.local_toys import LocalToys
from tnad_coffea.hunt.minimisers import NoResultError
from tnad_coffea.hunt.signals import Resonance

MIN_DENSE_EVENTS = 20
GRID_SIGMAS = 7
WIDE_GRID_SIGMAS = 21
MIN_RELATIVE_PASS_RATE = 0.5  # of a cut's mean pass rate
COMPETITIVE_COST = 2  # in −ln L: a function this close to the best one can set a 95% limit


class SignalTest:
    """The tests of one signal in the spectrum of an envelope.

    The asymptotic formulae apply only if the background is dense on the signal's upper flank, where most of the
    evidence is. Otherwise toys are generated from the function that fits best with the signal.

    Args:
        envelope: the spectrum and its background functions.
        signal: in the envelope's bins.
        profile: the fits of that signal to that spectrum.
        toy_count: for a grid of the usual length.
        rng: for the toys.

    Raises:
        NoResultError: if no fit converged, or the signal is degenerate with the background.
    """

    def __init__(
        self, envelope: Envelope, signal: Resonance, profile: YieldProfile, toy_count: int, rng: np.random.Generator
    ) -> None:
        if np.isinf(profile.cost.min()):
            raise NoResultError("the fit with signal did not converge")
        if not np.isfinite(profile.error):
            raise NoResultError("this signal is degenerate with the background")
        self.envelope = envelope
        self.signal = signal
        self.profile = profile
        self.candidate = envelope.candidates[profile.best_index]
        self.model = BumpModel(self.candidate.function, signal)
        self.fitted_yield = float(profile.yields[profile.best_index])
        self.is_dense = (
            self.model.count_background(signal.shape.median, signal.shape.upper_quantile) >= MIN_DENSE_EVENTS
        )
        self._toy_count = toy_count
        self._rng = rng
        self._get_toys = cache(self._generate_toys)

    @property
    def method(self) -> str:
        """The method's name in hunt.json."""
        return "asymptotic" if self.is_dense else "toys"

    def limit_extrapolation(self, uncut: Floats) -> None:
        """Lower q₀ where few events constrain the background, and the fit with signal takes it implausibly low.

        A function can fall to nothing above its last events, and make any two beyond them a discovery. But a calibrated
        cut passes about the same fraction of the `uncut` background, which is far better known, at every mass.
        """
        background = self.candidate.function(self.profile.parameters[self.profile.best_index])
        floor = MIN_RELATIVE_PASS_RATE * uncut * background.sum() / uncut.sum()
        fractions = self.signal.fractions
        if not self.is_dense and fractions @ floor > fractions @ background:
            max_q0 = approximate_known_q0(np.maximum(background, floor), self.envelope.counts, fractions[None])
            self.profile = self.profile._replace(q0=min(self.profile.q0, max_q0.item()))

    def compute_significance(self) -> float:
        """Return the local significance in standard deviations. A deficit gives zero."""
        q0 = self.profile.q0
        if self.is_dense or q0 == 0:
            return float(np.sqrt(q0))
        return float(self._get_toys(self.fitted_yield, GRID_SIGMAS).compute_significance(np.array([q0]))[0])

    def compute_limits(self, asimov_profile: YieldProfile) -> Limits:
        """Return the limits, given the signal's fits to the expected counts of the envelope's best function."""
        if not self.is_dense:
            return _widen_on_failure(lambda sigmas: self._get_toys(self.fitted_yield, sigmas).compute_limits())
        return self.compute_asymptotic_limits(asimov_profile)

    def compute_asymptotic_limits(self, asimov_profile: YieldProfile) -> Limits:
        """Return `compute_limits` by the asymptotic formulae, however sparse the background is."""

        def compute_on_grid(sigmas: int) -> Limits:
            yields = self._least_precise_model.build_yield_grid(self.fitted_yield, sigmas)
            asimov_counts = self.envelope.best.function.expected
            asimov = self._compute_profile(asimov_profile, asimov_counts, yields)
            if asimov_profile is self.profile:
                return compute_asymptotic_limits(yields, asimov, asimov)
            observed = self._compute_profile(self.profile, self.envelope.counts, yields)
            return compute_asymptotic_limits(yields, observed, asimov)

        return _widen_on_failure(compute_on_grid)

    def compute_discovery_yield(self) -> float:
        """Return the signal yield that gives 5σ when it is added to the spectrum, which must be an Asimov one."""
        estimate = 4 * self.model.compute_error(0)

        def compute_on_grid(sigmas: int) -> float:
            yields = self._least_precise_model.build_yield_grid(estimate, sigmas)
            counts = self.envelope.counts + np.outer(yields, self.signal.fractions)
            q0 = [profile.q0 for profile in profile_yields(self.envelope, counts, self.signal.fractions[None])]
            critical_q0 = DISCOVERY_SIGMAS**2
            if not self.is_dense:
                critical_q0 = self._get_toys(estimate, sigmas).find_critical_q0(DISCOVERY_SIGMAS)
            return find_crossing(yields, np.sqrt(q0), np.sqrt(critical_q0))

        return _widen_on_failure(compute_on_grid)

    def find_closest_background(self, signal_yield: float) -> LogLinear:
        """Return the function that best fits the spectrum plus this much signal, without a signal in the fit."""
        counts = self.envelope.counts + signal_yield * self.signal.fractions
        return self.envelope.candidates[self.envelope.fit_background(counts[None]).cost.argmin()].function

    @property
    def _least_precise_model(self) -> BumpModel:
        is_competitive = self.profile.cost <= self.profile.cost.min() + COMPETITIVE_COST
        errors = np.where(is_competitive & np.isfinite(self.profile.errors), self.profile.errors, 0)
        return BumpModel(self.envelope.candidates[errors.argmax()].function, self.signal)

    def _compute_profile(self, profile: YieldProfile, counts: Floats, yields: Floats) -> Floats:
        candidates = [self.envelope.candidates[index] for index in profile.find_minimisers(yields)]
        return compute_profile(candidates, self.signal, counts, yields)

    def _generate_toys(self, fitted_yield: float, sigmas: int) -> LocalToys:
        yields = self.model.build_yield_grid(fitted_yield, sigmas)
        toy_count = self._toy_count * len(yields) // (2 * GRID_SIGMAS + 1)
        return LocalToys(self.model, self.envelope.counts, yields, toy_count, self._rng)


def _widen_on_failure[T](compute_on_grid: Callable[[int], T]) -> T:
    try:
        return compute_on_grid(GRID_SIGMAS)
    except YieldRangeError:
        return compute_on_grid(WIDE_GRID_SIGMAS)
