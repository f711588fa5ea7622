"""Smooth backgrounds with no fluctuations, for expected results."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from tnad_coffea.hunt.background import BackgroundFitter, BinRange, compute_allowed_range
from tnad_coffea.hunt.envelope import Envelope, fit_envelope
from tnad_coffea.hunt.fit_range import MIN_BIN_COUNT, StartSearch
from tnad_coffea.hunt.goodness import describes_counts
from tnad_coffea.hunt.grid import MIN_EVENTS_FOR_EFFICIENCY, MassGrid
from tnad_coffea.hunt.likelihood import Floats, Likelihood, LogLinear, compute_pulls
from tnad_coffea.hunt.minimisers import NoResultError, fit_batch
from tnad_coffea.hunt.spectra import UNCUT, Cut, Spectra

MIN_EVENTS_FOR_SLOPE = 50
MIN_FILLED_BINS = 4
# Scaled to a large luminosity, a parameter that only follows the simulation's noise would look real.
SMOOTHING_LEVEL = 0.05
MIN_CURVATURE_GAIN = 1.92  # in −ln L: a test at that level


class SmoothBackground(NamedTuple):
    """A fitted background, per fb⁻¹."""

    range: BinRange
    expected: Floats
    """In the bins of `range`."""
    variations: Floats
    """(variations, bins): independent changes of its logarithm, each of one standard error."""


class SimulationSmoother:
    """Smooths weighted events, as a fit of the uncut spectrum times an efficiency for each cut.

    Dividing each bin by its typical weight, Σw²/Σw, gives counts whose variance is their mean, so the Poisson
    likelihood applies (Bohm and Zech's scaled Poisson).
    """

    def __init__(self, spectra: Spectra, grid: MassGrid) -> None:
        self.spectra = {cut: spectrum.merge_bins(grid.edge_indices) for cut, spectrum in spectra.items()}
        self.grid = grid
        self._log_mjj = np.log(grid.edges[1:] * grid.edges[:-1]) / 2

    def smooth_spectrum(self, cut: Cut) -> SmoothBackground:
        """Return the background under `cut`, in the units of the spectra.

        Raises:
            NoResultError: if too few events pass.
        """
        uncut_range, uncut = self._uncut_fit
        if cut == UNCUT:
            return SmoothBackground(uncut_range, uncut.expected * self._weight[uncut_range.bins], uncut.basis)
        bin_range = compute_allowed_range(self.grid, cut).raise_start(uncut_range.start, "uncut spectrum")
        if bin_range.stop - bin_range.start < MIN_BIN_COUNT:
            raise NoResultError(f"the fit range has fewer than {MIN_BIN_COUNT} bins")
        uncut = uncut.select_bins(slice(bin_range.start - uncut_range.start, bin_range.stop - uncut_range.start))
        passing = self._fit_efficiency(self._get_counts(cut)[bin_range.bins], uncut, self._log_mjj[bin_range.bins])
        expected = np.minimum(passing.expected, uncut.expected) * self._weight[bin_range.bins]
        # The uncut fit's first variation is its normalisation, which the efficiency's has replaced.
        return SmoothBackground(bin_range, expected, np.vstack([passing.basis, uncut.basis[1:]]))

    def compute_pulls(self, cut: Cut, bins: slice, expected: Floats) -> Floats:
        """Return the pulls in these `bins`. They allow for a bin's own weight, or one heavy event would be a bump."""
        values = np.maximum(self.spectra[cut].values[bins], 0)
        own_weight = np.divide(self.spectra[cut].variances[bins], values, out=np.zeros_like(values), where=values > 0)
        return compute_pulls(values, expected) / np.sqrt(np.maximum(own_weight, self._weight[bins]))

    @staticmethod
    def _fit_efficiency(counts: Floats, uncut: LogLinear, log_mjj: Floats) -> LogLinear:
        """Fit `counts` as `uncut` times a constant, a power of m_jj, or a parabola in the logarithms."""
        if counts.sum() < MIN_EVENTS_FOR_EFFICIENCY:
            raise NoResultError(f"too few simulated background events: {counts.sum():.1f} effective ones pass")
        offset = uncut.offset + np.log(counts.sum() / uncut.expected.sum())
        powers = np.vander(log_mjj - log_mjj.mean(), 3, increasing=True).T
        fits = []
        for size in (2, 3) if counts.sum() >= MIN_EVENTS_FOR_SLOPE else (1,):
            function = LogLinear.from_basis(offset, powers[:size]).recentre(np.zeros(size))
            fit = fit_batch(Likelihood(function), counts[None])
            if fit.converged[0]:
                fits.append((fit.cost[0] + size * MIN_CURVATURE_GAIN, function.recentre(fit.parameters[0])))
        if not fits:
            raise NoResultError("the fit of the cut's efficiency did not converge")
        return min(fits, key=lambda fit: fit[0])[1]

    @cached_property
    def _uncut_fit(self) -> tuple[BinRange, LogLinear]:
        settings = self.grid.settings.model_copy(update={"f_test_level": SMOOTHING_LEVEL})
        search = StartSearch(self._get_counts(UNCUT), self.grid.edges, settings, self._weight)
        allowed = compute_allowed_range(self.grid, UNCUT)
        bin_range = allowed.raise_start(search.find_start(allowed.start), "spectrum")
        return bin_range, search.get_envelope(bin_range.start).best.function

    @cached_property
    def _weight(self) -> Floats:
        """Smoothed, since a bin's own Σw²/Σw would discount just those bins that fluctuate up."""
        spectrum = self.spectra[UNCUT]
        is_filled = spectrum.values > 0
        if is_filled.sum() < MIN_FILLED_BINS:
            raise NoResultError(f"too few simulated background events: they fill {is_filled.sum()} bins")
        log_mjj = self._log_mjj[is_filled]
        weights = spectrum.variances[is_filled] / spectrum.values[is_filled]
        polynomial = Polynomial.fit(log_mjj, np.log(weights), 2, w=np.sqrt(spectrum.values[is_filled] / weights))
        return np.exp(polynomial(self._log_mjj.clip(log_mjj[0], log_mjj[-1])))

    def _get_counts(self, cut: Cut) -> Floats:
        return np.maximum(self.spectra[cut].values, 0) / self._weight


class AsimovBackgrounds:
    """Each cut's background at any luminosity: from simulation if there is any, or else from the fit to the data."""

    def __init__(self, grid: MassGrid, data_fitter: BackgroundFitter) -> None:
        self.grid = grid
        self.simulation = SimulationSmoother(grid.run.background, grid) if grid.run.background else None
        self._data_fitter = data_fitter
        self.get_smooth_background = cache(self._fit_smooth_background)
        self.get_envelope = cache(self._fit_envelope)

    def _fit_smooth_background(self, cut: Cut) -> SmoothBackground:
        if self.simulation:
            return self.simulation.smooth_spectrum(cut)
        background = self._data_fitter.get_background(cut)
        function = background.envelope.best.function
        if not describes_counts(function, background.envelope.counts):
            raise NoResultError("no function describes the data without a signal")
        return SmoothBackground(background.range, function.expected / self.grid.lumi, function.basis)

    def _fit_envelope(self, cut: Cut, lumi: float) -> Envelope:
        """Its counts are the function that best fits the smooth background, so that no misfit counts as a signal."""
        smooth = self.get_smooth_background(cut)
        edges = self.grid.edges[smooth.range.start : smooth.range.stop + 1]
        nearest = fit_envelope(smooth.expected * lumi, edges, self.grid.settings).best.function
        return fit_envelope(nearest.expected, edges, self.grid.settings)
