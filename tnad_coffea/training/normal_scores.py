"""Monotonic maps that give any score or feature a roughly normal distribution."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from tnad_coffea.errors import FitError
from tnad_coffea.models.calibration import ScoreScale
from tnad_coffea.models.networks.quantile_map import KNOT_COUNT, QuantileMap
from tnad_coffea.models.scores.alternatives import LINEAR_RANGE
from tnad_coffea.training.score_histogram import Floats

KNOT_SPACING = 0.2  # in standard deviations
MIN_EVENTS_BEYOND = 10  # the last knot
MIN_TIE_COUNT = 5
MIN_TIE_WIDTH = 0.02  # in standard deviations
MIN_RELATIVE_SPACING = 1e-12  # between knots, so that histogram edges between them stay distinct


class _NormalScores(NamedTuple):
    """Each distinct value, increasing, and the interval of a unit normal that has the same ranks."""

    values: Floats
    counts: NDArray[np.int64]
    centres: Floats
    widths: Floats

    def select_knots(self) -> NDArray[np.int64]:
        """Return the indices of at least two values, about `KNOT_SPACING` apart."""
        limit = -ndtri(min(MIN_EVENTS_BEYOND / self.counts.sum(), 0.1))
        targets = np.linspace(-limit, limit, min(int(2 * limit / KNOT_SPACING) + 1, KNOT_COUNT - 2))
        upper_ends = self.centres + self.widths / 2
        knots = np.unique(np.searchsorted(upper_ends[:-1], targets))
        return knots if len(knots) > 1 else np.unique([0, *knots, len(self.values) - 1])


def _compute_normal_scores(values: NDArray[np.floating], description: str) -> _NormalScores:
    distinct, counts = np.unique(values[np.isfinite(values)].astype(np.float64), return_counts=True)
    if len(distinct) < 2:
        raise FitError(f"{description} has fewer than two distinct finite values, so it cannot be fitted.")
    edges = ndtri((np.cumulative_sum(counts, include_initial=True) + 0.5) / (counts.sum() + 1))
    return _NormalScores(distinct, counts, (edges[:-1] + edges[1:]) / 2, np.diff(edges))


def fit_score_scale(score: NDArray[np.floating]) -> ScoreScale:
    """Return the units in which these scores are roughly a unit normal. Raises `FitError` if they are all equal."""
    normal = _compute_normal_scores(score, "The score")
    ties = np.flatnonzero((normal.counts >= MIN_TIE_COUNT) & (normal.widths >= MIN_TIE_WIDTH))
    # A tie's neighbours are knots too, so that no other value maps into the interval that it is spread over.
    knots = np.unique(np.r_[normal.select_knots(), ties - 1, ties, ties + 1].clip(0, len(normal.values) - 1))
    inputs = normal.values[knots]
    knots = knots[np.diff(inputs, prepend=-np.inf) > MIN_RELATIVE_SPACING * np.abs(inputs)]
    if len(knots) < 2:
        raise FitError("The score varies only by rounding errors, so it cannot be calibrated.")
    return ScoreScale(
        centre=0,
        width=LINEAR_RANGE,
        gain=LINEAR_RANGE,
        knots=tuple(zip(normal.values[knots], normal.centres[knots], strict=True)),
        ties=tuple(zip(normal.values[ties], normal.widths[ties], strict=True)),
    )


def fit_quantile_map(features: NDArray[np.float32], names: tuple[str, ...]) -> QuantileMap:
    """Return the map that takes each column of `features` (jets, features) to roughly a unit normal."""
    knots = []
    for name, column in zip(names, features.T, strict=True):
        normal = _compute_normal_scores(column, f"The feature {name}")
        points = np.stack([normal.values, normal.centres], axis=1)[normal.select_knots()]
        # The outer pieces are extended far enough for an outlier to reach the largest pull.
        first = points[0] - (points[1] - points[0]) * LINEAR_RANGE / (points[1, 1] - points[0, 1])
        last = points[-1] + (points[-1] - points[-2]) * LINEAR_RANGE / (points[-1, 1] - points[-2, 1])
        knots.append(np.vstack([first, points, np.linspace(points[-1], last, KNOT_COUNT - len(points))[1:]]))
    inputs, outputs = np.moveaxis(np.array(knots, np.float32), -1, 0)
    return QuantileMap(inputs, outputs)
