"""Fit a calibration that follows the background and does not absorb a signal. docs/calibration.md has the method."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import FitError
from tnad_coffea.events.selection import REGIONS, Region
from tnad_coffea.models.calibration import Calibration, ScoreScale, SignalProtection, TailCurves
from tnad_coffea.models.folds import assign_folds
from tnad_coffea.stats.weights import compute_bin_index, compute_effective_weights
from tnad_coffea.training.coverage import compute_coverage
from tnad_coffea.training.quantiles import QuantileGrid, fit_quantile_grid
from tnad_coffea.training.score_histogram import Floats, ScoreHistogram
from tnad_coffea.training.signal_protection import (
    MASS_DEPENDENT_TESTS,
    MASS_INDEPENDENT_TESTS,
    WindowVeto,
    find_window_veto,
    limit_far_tail,
)

MIN_EVENTS = 300  # effective events, for a region to be calibrated at all
WEIGHT_BIN_WIDTH = 0.05  # in ln m_jj
FOLDS = 5
TABLE_POINTS = 200
SPLINE_MJJ_MAX = 14_000.0  # GeV; the splines span up to here wherever the events end, which reveals nothing about them
HEAVY_FRACTION = 0.1  # of the events; a signal may dominate these, so they do not decide the mass dependence
MIN_SIGNIFICANT_EXCESS = 3.0  # in standard deviations; from here the far tail is fitted again, and that is reported


class ScoredSample(NamedTuple):
    """Background events whose weights are on one scale. Those whose score is not finite are ignored."""

    score: NDArray[np.float32]
    mjj: Floats
    region: NDArray[np.int64]
    """Indices in `REGIONS`."""
    weight: Floats
    event_ids: NDArray[np.uint64] | None = None
    """(events, 3) of run, luminosityBlock and event, if and only if this is collision data."""

    def to_binned(self) -> BinnedSample:
        """Return one cell for each event, whose count is its effective weight."""
        weight = np.where(np.isfinite(self.score), self.weight, 0)
        weight_bins = len(REGIONS) * compute_bin_index(np.log(self.mjj), WEIGHT_BIN_WIDTH) + self.region
        fold = None if self.event_ids is None else assign_folds(self.event_ids, FOLDS)
        return BinnedSample(self.score, self.mjj, self.region, compute_effective_weights(weight, weight_bins), fold)


class BinnedSample(NamedTuple):
    """Unweighted events, counted in cells. A cell should span at most 1% in m_jj and 0.01 in the compressed score."""

    score: NDArray[np.floating]
    mjj: Floats
    region: NDArray[np.int64]
    count: NDArray[np.number]  # type: ignore[assignment]  # shadows tuple.count
    fold: NDArray[np.int64] | None = None
    """From 0 to `FOLDS` − 1, if and only if this is collision data. `Calibration.compute_tails` takes the same."""

    def to_binned(self) -> BinnedSample:
        """Return this sample."""
        return self


class _FoldFit(NamedTuple):
    grid: QuantileGrid
    veto: WindowVeto | None
    far_tail_excess: float


def fit_calibration(samples: Sequence[ScoredSample | BinnedSample], scale: ScoreScale) -> Calibration:
    """Calibrate each region that has enough events, pooling independent samples by their effective size.

    Collision data is cross-fitted in `FOLDS` folds.

    Raises:
        FitError: if no region has `MIN_EVENTS` effective events.
    """
    binned = [sample.to_binned() for sample in samples]
    on_data = any(sample.fold is not None for sample in binned)
    histograms = dict(_fill_histograms(binned, scale, FOLDS if on_data else 1))
    sizes = {region: min(float(fold.totals.sum()) for fold in folds) for region, folds in histograms.items()}
    if max(sizes.values(), default=0) < MIN_EVENTS:
        raise FitError(_format_too_few_events(sizes, on_data=on_data))

    has_normal_tail = on_data and scale.normal_tail
    fits = {
        region: [_fit_fold(fold, sizes[region], has_normal_tail=has_normal_tail) for fold in folds]
        for region, folds in histograms.items()
        if sizes[region] >= MIN_EVENTS
    }
    coverage = compute_coverage(
        {region: histograms[region][0] for region in fits},
        {region: folds[0].grid for region, folds in fits.items()},
        on_data=on_data,
    )
    curves = {
        region: tuple(_tabulate_curves(fold.grid, coverage[region]) for fold in folds) for region, folds in fits.items()
    }
    protections = tuple(step for region, folds in fits.items() for step in _list_protections(region, folds))
    return Calibration(scale, curves, coverage, on_data=on_data, protections=protections)


def _fill_histograms(
    samples: Sequence[BinnedSample], scale: ScoreScale, fold_count: int
) -> Iterator[tuple[Region, list[ScoreHistogram]]]:
    """Yield each region that has events, with its histogram for each fold."""
    score, mjj, region_index, count = map(np.concatenate, zip(*(sample[:4] for sample in samples), strict=True))
    fold = np.concatenate([np.zeros(len(s.mjj), np.int64) if s.fold is None else s.fold for s in samples])
    for index, region in enumerate(REGIONS):
        rows = np.flatnonzero((region_index == index) & np.isfinite(score) & (count != 0))
        if len(rows):
            compressed = scale.compress_and_break_ties(score[rows], mjj[rows])
            weight = count[rows].astype(np.float64)
            yield region, ScoreHistogram.fill_folds(compressed, mjj[rows], weight, fold[rows], fold_count)


def _format_too_few_events(sizes: dict[Region, float], *, on_data: bool) -> str:
    found = f"{sizes.get('sideband', 0):.0f} in the sideband"
    if on_data:
        found += f", without the largest of {FOLDS} folds"
    else:
        found += f" and {sizes.get('signal_region', 0):.0f} in the signal region"
    return f"Too few events to calibrate: effectively {found}, and a region needs {MIN_EVENTS}. Give more background."


def _fit_fold(histogram: ScoreHistogram, effective_size: float, *, has_normal_tail: bool) -> _FoldFit:
    log_mjj_range = (histogram.log_mjj[0] - WEIGHT_BIN_WIDTH, np.log(SPLINE_MJJ_MAX))
    fit_grid = partial(fit_quantile_grid, log_mjj_range=log_mjj_range)
    bulk_end = histogram.find_last_bin(HEAVY_FRACTION * histogram.totals.sum())
    bulk = histogram.select_bins(np.arange(len(histogram.totals)) <= bulk_end)
    bulk_grid = fit_grid(bulk, MIN_EVENTS, "smooth")
    # A signal hardly moves the quantiles below the median.
    is_independent = bulk_grid.is_mass_independent(bulk.log_mjj[0], bulk.log_mjj[-1], tails=(0.7,))

    tests = MASS_INDEPENDENT_TESTS if is_independent else MASS_DEPENDENT_TESTS
    vetoes = (find_window_veto(histogram, fit_grid(histogram, effective_size, test.family), test) for test in tests)
    veto = next(filter(None, vetoes), None)
    if veto:
        histogram = histogram.select_bins(~veto.is_vetoed)
    grid = fit_grid(histogram, effective_size, "stiff" if is_independent else "all")
    grid, far_tail_excess = limit_far_tail(histogram, grid) if has_normal_tail else (grid, 0.0)
    if is_independent and far_tail_excess >= MIN_SIGNIFICANT_EXCESS:  # the excess may also have tilted the curves
        grid, far_tail_excess = limit_far_tail(
            histogram, fit_grid(histogram, effective_size, "stiff", has_rigid_tail=True)
        )
    return _FoldFit(grid, veto, far_tail_excess)


def _tabulate_curves(grid: QuantileGrid, mjj_range: tuple[float, float]) -> TailCurves:
    log_mjj = np.log(np.geomspace(*mjj_range, TABLE_POINTS))
    curves = grid.compute_curves(log_mjj)
    return TailCurves(np.array(list(curves)), log_mjj, np.stack(list(curves.values())))


def _list_protections(region: Region, folds: Sequence[_FoldFit]) -> Iterator[SignalProtection]:
    if vetoes := [fold.veto for fold in folds if fold.veto]:
        largest = max(vetoes, key=lambda veto: veto.significance)
        yield SignalProtection(
            kind="window_veto",
            region=region,
            fold_count=len(vetoes),
            significance=largest.significance,
            mjj_window=largest.mjj_range,
        )
    if excesses := [fold.far_tail_excess for fold in folds if fold.far_tail_excess >= MIN_SIGNIFICANT_EXCESS]:
        yield SignalProtection(kind="tail_limit", region=region, fold_count=len(excesses), significance=max(excesses))
