"""From score to tail: the fraction of background, at the same m_jj and in the same region, that scores higher.

This module does not import JAX, so that results can be read without it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.events.selection import REGIONS, Region
from tnad_coffea.models.folds import FoldScheme, assign_folds, hash_integers
from tnad_coffea.models.interpolation import interpolate, map_piecewise
from tnad_coffea.settings import Settings

UNLIMITED_COVERAGE = (0.0, np.inf)


class ScoreScale(Settings):
    """A score's natural units, gain × asinh((score − centre) / width).

    In them the background at one m_jj is roughly normal with a width near one, which is what the calibration's priors
    and the score histograms' bins assume.
    """

    centre: float
    width: float
    gain: float
    normal_tail: bool = False
    """Whether the score's construction makes the background's far tail normal in these units, too."""
    knots: tuple[tuple[float, float], ...] = ()
    """Increasing (input, output) pairs of a piecewise linear map that is applied to the score first."""
    ties: tuple[tuple[float, float], ...] = ()
    """Increasing (score, width) pairs: values that many events share, and the width to spread each over."""

    def compress(self, score: Any) -> Any:
        """Return `score`, a NumPy or a JAX array, in natural units."""
        xp = score.__array_namespace__()
        mapped = score.astype(xp.result_type(float))
        if self.knots:
            mapped = map_piecewise(mapped, *np.transpose(self.knots))
        return self.gain * xp.arcsinh((mapped - self.centre) / self.width)

    def expand(self, compressed: NDArray[np.floating]) -> NDArray[np.float64]:
        """Invert `compress`."""
        mapped = self.centre + self.width * np.sinh(compressed / self.gain)
        return map_piecewise(mapped, *np.transpose(self.knots)[::-1]) if self.knots else mapped

    def compress_and_break_ties(self, score: NDArray[np.floating], mjj: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return `compress(score)`, with equal scores ordered by a hash of m_jj.

        Otherwise all events of one score would cross a cut at the same m_jj, and leave a step in the spectrum.
        """
        compressed = self.compress(score)
        if not self.ties:
            return compressed
        tied_scores, widths = np.transpose(self.ties)
        index = np.minimum(np.searchsorted(tied_scores, score), len(widths) - 1)
        uniform = hash_integers(mjj.astype(np.float32).view(np.uint32).astype(np.uint64)) / 2.0**64
        return compressed + np.where(tied_scores[index] == score, widths[index], 0) * (uniform - 0.5)


@dataclass(frozen=True)
class TailCurves:
    """One region's quantiles of the compressed score, as curves in m_jj that never cross."""

    tails: NDArray[np.float64]
    """(curves,) decreasing: the fraction of background above each curve."""
    log_mjj: NDArray[np.float64]
    """(points,) increasing. Above the last, the curves keep any upward slope of the median; otherwise they are flat."""
    quantiles: NDArray[np.float64]
    """(curves, points)."""

    @property
    def mjj_range(self) -> tuple[float, float]:
        """The ends of `log_mjj`, in GeV."""
        return float(np.exp(self.log_mjj[0])), float(np.exp(self.log_mjj[-1]))

    def __call__[Array: Any](self, compressed: Array, mjj: Array) -> Array:
        """Return the tails (events,). Their logit is a monotone cubic between the curves, and a line outside.

        A pure function of NumPy or JAX arrays. Models evaluate it in NumPy, since the smallest tails need float64.
        """
        xp = compressed.__array_namespace__()
        log_mjj = xp.log(mjj)
        median = self.quantiles[np.abs(self.tails - 0.5).argmin()]
        final_slope = max((median[-1] - median[-2]) / (self.log_mjj[-1] - self.log_mjj[-2]), 0)
        x = compressed - final_slope * xp.maximum(log_mjj - self.log_mjj[-1], 0)

        knots = interpolate(log_mjj, self.log_mjj, self.quantiles)
        logits = xp.asarray(np.log(self.tails / (1 - self.tails)))
        gaps = xp.diff(knots, axis=0)
        secants = xp.diff(logits)[:, None] / gaps
        # The harmonic mean of neighbouring secants keeps every piece monotonic (Fritsch and Butland).
        slopes = xp.concatenate([secants[:1], 2 / (1 / secants[:-1] + 1 / secants[1:]), secants[-1:]])

        piece = xp.sum(x > knots[1:-1], axis=0)
        events = xp.arange(len(x))
        gap = gaps[piece, events]
        secant = secants[piece, events]
        offset = x - knots[piece, events]
        t = xp.clip(offset / gap, 0, 1)
        curvature = (1 - t) * (slopes[piece, events] - secant) - t * (slopes[piece + 1, events] - secant)
        logit = logits[piece] + secant * offset + gap * t * (1 - t) * curvature
        return 1 / (1 + xp.exp(xp.minimum(-logit, 700)))


class SignalProtection(Settings):
    """One step that a fit took so as not to absorb a signal."""

    kind: Literal["window_veto", "tail_limit"]
    region: Region
    fold_count: int
    """The number of folds in which it was taken."""
    significance: float
    """Of the largest excess of passing events that it responded to, in standard deviations."""
    mjj_window: tuple[float, float] | None = None
    """The vetoed range in GeV."""

    def format_note(self) -> str:
        """Return one sentence for the user."""
        where = self.region.replace("_", " ")
        excess = f"an excess of {self.significance:.1f}σ"
        folds = f" in {self.fold_count} folds" if self.fold_count > 1 else ""
        if self.mjj_window:
            low, high = self.mjj_window
            return f"The {where}'s fit left out {low:.0f} to {high:.0f} GeV{folds}, where it found {excess}."
        return f"The {where}'s far tail was limited to a normal one{folds}, which leaves {excess} in its pass rates."


@dataclass(frozen=True)
class Calibration:
    """The map from score to tail in each region."""

    scale: ScoreScale
    curves: Mapping[Region, tuple[TailCurves, ...]]
    """For each fold of each region. A region that had too few events is absent.

    A calibration on collision data has several folds. An event's curves were fitted on the folds other than its own,
    so no event influences its own tail.
    """
    coverage: Mapping[Region, tuple[float, float]] = field(default_factory=dict)
    """By region, the range of m_jj in GeV that has a tail. Models of format 1 have no limits."""
    on_data: bool = False
    """Whether it was fitted to collision data."""
    fold_scheme: FoldScheme = "hash"
    protections: tuple[SignalProtection, ...] = ()

    @property
    def folds(self) -> int:
        """The number of folds."""
        return max(map(len, self.curves.values()), default=1)

    @property
    def unblinded_protections(self) -> tuple[SignalProtection, ...]:
        """The protections that say nothing about the signal region of collision data. Only these are saved."""
        return tuple(step for step in self.protections if not (self.on_data and step.region == "signal_region"))

    def __call__(
        self,
        score: NDArray[np.floating],
        mjj: NDArray[np.float64],
        region: NDArray[np.int64],
        event_ids: NDArray[np.uint64] | None = None,
    ) -> NDArray[np.float64]:
        """Return `compute_tails` in each event's own fold. With several folds, `event_ids` (events, 3) is required."""
        if self.folds == 1:
            return self.compute_tails(score, mjj, region)
        if event_ids is None:
            raise ValueError("A calibration with folds needs event_ids: run, luminosityBlock and event.")
        return self.compute_tails(score, mjj, region, assign_folds(event_ids, self.folds, self.fold_scheme))

    def compute_tails(
        self,
        score: NDArray[np.floating],
        mjj: NDArray[np.float64],
        region: NDArray[np.int64],
        fold: NDArray[np.int64] | int = 0,
    ) -> NDArray[np.float64]:
        """Return each event's tail.

        Args:
            score: (events,).
            mjj: (events,) in GeV.
            region: (events,) indices in `REGIONS`.
            fold: (events,), or one fold for all.

        Returns:
            (events,). NaN in an uncalibrated region, outside the coverage, and where the score is not finite.
        """
        tail = np.full(len(score), np.nan)
        for name, fold_curves in self.curves.items():
            low, high = self.coverage.get(name, UNLIMITED_COVERAGE)
            is_covered = (region == REGIONS.index(name)) & (low <= mjj) & (mjj <= high) & np.isfinite(score)
            for index, curves in enumerate(fold_curves):
                rows = np.flatnonzero(is_covered & (fold == index))
                if len(rows):
                    tail[rows] = curves(self.scale.compress_and_break_ties(score[rows], mjj[rows]), mjj[rows])
        return tail
