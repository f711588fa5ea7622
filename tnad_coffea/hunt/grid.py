"""The bins that are fitted, and the signals that are tested in them."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tnad_coffea.errors import ConfigError
from tnad_coffea.hunt.fit_range import MIN_BIN_COUNT
from tnad_coffea.hunt.likelihood import Floats, Indices
from tnad_coffea.hunt.minimisers import NoResultError
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.signals import GaussianShape, HistogramShape, Resonance, Shape, smooth_histogram
from tnad_coffea.hunt.spectra import UNCUT, Cut, RunSpectra, SignalSample

FIT_END = 0.7  # of √s: 9100 GeV at 13 TeV
SCAN_END = 0.462  # of √s: 6000 GeV at 13 TeV
BIN_WIDTH = 0.6  # in widths of the generic shape, as are the next two
MASS_STEP = 0.8
MARGIN = 3
MIN_EVENTS_FOR_SHAPE = 200
MIN_RETENTION = 1e-3
MIN_EVENTS_FOR_EFFICIENCY = 10

type SignalKey = float | str
"""The mass of a generic resonance in GeV, or the name of a signal dataset."""


class Hypothesis(NamedTuple):
    """A signal under one cut."""

    signal: Resonance
    efficiency: float
    """The fraction of its events that pass the selection and the cut; one for the generic shape."""


class MassGrid:
    """A run's spectra in the bins that the settings ask for, and the signals to test.

    Raises:
        ConfigError: if the settings do not suit the run's stored bins.
    """

    def __init__(self, run: RunSpectra, settings: HuntSettings) -> None:
        self.run = run
        self.settings = settings
        self.edge_indices = _select_edges(run.edges, settings)
        """Of the fit's edges, among those stored."""
        self.edges: Floats = run.edges[self.edge_indices]
        masses = self._build_default_masses() if settings.masses is None else settings.masses
        for mass in masses:
            self.validate_mass(mass)
        self.signal_keys: list[SignalKey] = [*masses, *run.signals]
        self.lumi = settings.lumi or run.lumi
        self.lumi_is_given = run.lumi_is_given or settings.lumi is not None
        self.data = {cut: spectrum.merge_bins(self.edge_indices).values for cut, spectrum in (run.data or {}).items()}
        self._get_nominal_shape = cache(self._estimate_shape)

    def validate_mass(self, mass: float) -> None:
        """Raise `ConfigError` unless `mass` is inside the bins."""
        if not self.edges[0] < mass < self.edges[-1]:
            raise ConfigError(
                f"A mass of {mass:g} GeV is outside the fit, {self.edges[0]:g} to {self.edges[-1]:g} GeV. "
                "Change the mass, mjj_min or mjj_max. See docs/hunt.md."
            )

    def is_testable(self, shape: Shape, bins: slice) -> bool:
        """Return whether a signal is far enough from a turn-on or a calibration's end, where one limits `bins`."""
        is_above_start = bins.start == 0 or shape.median >= self.edges[bins.start] * (1 + MARGIN * self.settings.width)
        is_below_end = bins.stop == len(self.edges) - 1 or shape.upper_quantile <= self.edges[bins.stop]
        return bool(is_above_start and is_below_end)

    def build_hypothesis(self, key: SignalKey, cut: Cut, bins: slice) -> Hypothesis:
        """Return a signal to test in these `bins`.

        Raises:
            NoResultError: if too little of it was simulated, or it is not `is_testable`.
        """
        if isinstance(key, str):
            passing = self.run.signals[key].spectra[cut].merge_bins(self.edge_indices[bins.start : bins.stop + 1])
            if passing.effective_size < MIN_EVENTS_FOR_EFFICIENCY:
                raise NoResultError(
                    f"fewer than {MIN_EVENTS_FOR_EFFICIENCY} simulated signal events are in the fit range"
                )
        hypothesis = self.estimate_hypothesis(key, cut, bins)
        if not self.is_testable(hypothesis.signal.shape, bins):
            raise NoResultError(
                f"the signal is not well inside the fit range, {self.edges[bins.start]:g} to "
                f"{self.edges[bins.stop]:g} GeV"
            )
        return hypothesis

    def estimate_hypothesis(
        self, key: SignalKey, cut: Cut, bins: slice, bootstrap_rng: np.random.Generator | None = None
    ) -> Hypothesis:
        """Return a signal however few of its events pass `cut`; with `bootstrap_rng`, from a resample of them."""
        shape: Shape
        if not isinstance(key, str):
            shape = GaussianShape(key, self.settings.width * key)
            efficiency = 1.0
        elif bootstrap_rng:
            shape, efficiency = self._estimate_shape(key, cut, bootstrap_rng)
        else:
            shape, efficiency = self._get_nominal_shape(key, cut)
        edges = self.edges[bins.start : bins.stop + 1]
        sample = self.run.signals.get(str(key), SignalSample({}, None))
        signal = Resonance(shape, edges, self.settings.uncertainties, sample.effects.get(cut, {}))
        return Hypothesis(signal, efficiency * max(sample.retention.get(cut, 1), MIN_RETENTION))

    def _estimate_shape(
        self, name: str, cut: Cut, bootstrap_rng: np.random.Generator | None = None
    ) -> tuple[Shape, float]:
        """Return a dataset's shape and efficiency in the stored bins that the cut's calibration covers."""
        low, high = self.run.get_coverage(cut)
        covered = np.flatnonzero((self.run.edges >= low) & (self.run.edges <= high))
        spectra = {other: spectrum.merge_bins(covered) for other, spectrum in self.run.signals[name].spectra.items()}
        # Where too few events pass to give a shape, the nearest looser cut's is used.
        looser = [spectra[other] for other in spectra if other.model == cut.model and other.tail >= cut.tail]
        populated = [spectrum for spectrum in looser if spectrum.effective_size >= MIN_EVENTS_FOR_SHAPE]
        source = populated[-1] if populated else spectra[UNCUT]
        if not source.effective_size:
            raise NoResultError("no simulated signal event is in the fit range")

        counts = np.maximum(source.values, 0)
        counts *= source.effective_size / counts.sum()
        efficiency = max(float(spectra[cut].values.sum()), 0)
        if bootstrap_rng:
            counts = bootstrap_rng.gamma(counts)
            efficiency *= bootstrap_rng.gamma(spectra[cut].effective_size) / spectra[cut].effective_size
        edges = self.run.edges[covered]
        return HistogramShape(edges, smooth_histogram(edges, counts)), efficiency

    def _build_default_masses(self) -> tuple[float, ...]:
        width = self.settings.width
        first = self.edges[0] * (1 + MARGIN * width)
        last = min(self.edges[-1] / (1 + MARGIN * width), SCAN_END * self.settings.sqrt_s)
        step_count = int(np.ceil(np.log(last / first) / (MASS_STEP * width)))
        if step_count < 0:
            raise ConfigError(
                f"No mass is {MARGIN} widths inside the fit range. Widen the range, or set masses. See docs/hunt.md."
            )
        return tuple(np.unique(np.geomspace(first, last, step_count + 1).round(-1)).tolist())


def _select_edges(stored: Floats, settings: HuntSettings) -> Indices:
    """Return the indices of the stored edges that bound the fit's bins."""
    if settings.mjj_edges:
        indices = [int(np.abs(stored - edge).argmin()) for edge in settings.mjj_edges]
        for edge, nearest in zip(settings.mjj_edges, stored[indices], strict=True):
            if not np.isclose(edge, nearest, rtol=1e-9):
                raise ConfigError(
                    f"mjj_edges has {edge:g}, which the run did not store. The nearest is {nearest:g}. "
                    "See docs/hunt.md."
                )
    else:
        mjj_max = settings.mjj_max or FIT_END * settings.sqrt_s
        inside = np.flatnonzero((stored >= settings.mjj_min) & (stored <= mjj_max))
        growth = 1 + (BIN_WIDTH * settings.width if settings.bin_width is None else settings.bin_width)
        indices = inside[:1].tolist()
        while len(remaining := inside[inside > max(indices, default=0)]):
            target = stored[indices[-1]] * growth
            indices.append(remaining[np.abs(stored[remaining] - target).argmin()])
    if len(indices) <= MIN_BIN_COUNT:
        raise ConfigError(
            f"The fit would have {max(len(indices) - 1, 0)} bins and needs {MIN_BIN_COUNT}. The run stored m_jj from "
            f"{stored[0]:g} to {stored[-1]:g} GeV: check mjj_min, mjj_max, sqrt_s and bin_width. See docs/hunt.md."
        )
    if stored[indices[-1]] > settings.sqrt_s:
        raise ConfigError(
            f"The fit would end above √s = {settings.sqrt_s:g} GeV. Lower mjj_max, or set sqrt_s. See docs/hunt.md."
        )
    return np.array(indices)
