"""The hunt in the uncut spectrum, which finds the turn-on, and is the scan's trial for plain dijets."""

import numpy as np
from scipy.special import ndtr

from tnad_coffea.hunt.asimov import AsimovBackgrounds
from tnad_coffea.hunt.background import BackgroundFitter
from tnad_coffea.hunt.excess import profile_yields
from tnad_coffea.hunt.grid import MassGrid
from tnad_coffea.hunt.likelihood import Floats
from tnad_coffea.hunt.minimisers import NoResultError
from tnad_coffea.hunt.result import TriggerTurnOn
from tnad_coffea.hunt.scan import SpectrumScan
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.spectra import UNCUT, RunSpectra, Spectrum
from tnad_coffea.scan.selections import ANY_MASS, WINDOWS
from tnad_coffea.scan.settings import ScanSettings
from tnad_coffea.scan.window import TrialBatch

WINDOW_SIGMAS = 1.5  # the half-width within which an excess's events are counted
START_MARGIN = 1.08  # no fit starts closer to the selection's threshold than the hunt's does by default


class UncutHunt:
    """The default hunt for Gaussian peaks in one spectrum of `counts` between `edges`.

    Raises:
        NoResultError: if no function describes the spectrum.
    """

    def __init__(self, counts: Floats, edges: Floats, settings: ScanSettings, trigger: TriggerTurnOn | None) -> None:
        hunt_settings = HuntSettings(
            sqrt_s=settings.sqrt_s, mjj_min=START_MARGIN * edges[0], bin_width=0, seed=settings.seed
        )
        data = {UNCUT: Spectrum(counts, counts)}
        self.grid = MassGrid(RunSpectra(1, edges, [UNCUT], data, None, {}, trigger=trigger), hunt_settings)
        self._fitter = BackgroundFitter(self.grid, self.grid.data)
        self._background = self._fitter.get_background(UNCUT)
        self.start_bin = int(self.grid.edge_indices[self._background.range.start])
        """Among `edges`, the first above any turn-on."""

    @property
    def expected(self) -> Floats:
        """The background-only fit, from `start_bin` on."""
        return self._background.envelope.best.function.expected

    @property
    def has_turn_on(self) -> bool:
        """Whether the fit starts higher than it could."""
        return self._background.range.start > 0

    def list_trials(self) -> list[TrialBatch]:
        """Return one trial for each mass that has a result."""
        envelope = self._background.envelope
        _, trials = SpectrumScan(self.grid, UNCUT, self._background.range, envelope).scan_signals()
        low, high = envelope.compute_band()
        batches = []
        for trial in trials:
            shape = trial.test.signal.shape
            half_width = WINDOW_SIGMAS * (shape.upper_quantile - shape.median)
            bins = np.flatnonzero(np.abs((envelope.edges[1:] + envelope.edges[:-1]) / 2 - shape.median) < half_width)
            profile = trial.test.profile
            expected = trial.test.candidate.function(profile.parameters[profile.best_index])[bins].sum()
            error = (high - low)[bins].sum() / 2
            numbers = np.array([[envelope.counts[bins].sum()], [expected], [error], [ndtr(-trial.significance)]])
            bin_range = range(self.start_bin + bins[0], self.start_bin + bins[-1] + 1)
            windows = np.array([[WINDOWS.index(ANY_MASS)]])
            batches.append(TrialBatch("no cut", bin_range, 1, np.zeros(1, np.int64), windows, *numbers))
        return batches

    def compute_expected_p_value(self, signal: Floats) -> float:
        """Return the lowest median local p-value at any mass, with the counts `signal` on the fitted background."""
        bins = self._background.range.bins
        shapes = [self.grid.estimate_hypothesis(mass, UNCUT, bins).signal for mass in self.grid.signal_keys]
        fractions = np.array([shape.fractions for shape in shapes if self.grid.is_testable(shape.shape, bins)])
        try:
            envelope = AsimovBackgrounds(self.grid, self._fitter).get_envelope(UNCUT, 1)
        except NoResultError:
            return 1.0
        counts = envelope.counts + signal[self.start_bin :]
        profiles = profile_yields(envelope, counts[None], fractions) if len(fractions) else []
        return float(ndtr(-np.sqrt(max((profile.q0 for profile in profiles), default=0))))
