"""The `search` encoders: fixed measures of a jet, none of which assumes a mass or a number of prongs."""

from functools import cache
from math import sqrt
from typing import ClassVar, NamedTuple

import equinox as eqx
import numba
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.models.components import Encoder

SEEDS = 30  # axes are chosen among this many hardest constituents
ROW_BUFFER_COUNT = 6
LANES = 16  # jets are padded to a multiple of this, so that the vectorised loops have no remainder
# Python's numbers would widen the sums to float64.
ZERO = np.float32(0)
ONE = np.float32(1)
TINY = np.float32(1e-12)
HALO_RAMP = (np.float32(0.1), np.float32(0.3))
RADIATION_RAMP = (np.float32(0.05), np.float32(0.15))
GROOMING_RADIUS = np.float32(0.4)
LOG_PT_RANGE = (4.5, 8.5)
PT, SPREAD, MASS, WIDTH, TWO_PRONG, RESIDUAL, RADIATION, HALO = range(8)

Floats = NDArray[np.float32]


class _Feature(NamedTuple):
    column: int
    offset: float
    """About the sum's resolution; it avoids ln 0."""
    limits: tuple[float, float]


class SubstructureEncoder(Encoder):
    """Logarithms of sums over the constituents above `min_pt`, in GeV, for files without pile-up.

    Axes are picked one at a time, each to minimise Σ pT·ΔR to the nearest axis so far.

    ========  ===========================================================================
    pt        Σ pT
    spread    Σ pT·√ΔR to the first axis
    mass      √(Σ pT · Σ pT·ΔR²) about the first axis
    residual  Σ pT·ΔR to the nearest of five axes
    halo      constituents away from the jet axis: each counts 0 at ΔR = 0.1, and 1 from 0.3
    ========  ===========================================================================
    """

    runs_on_host: ClassVar[bool] = True  # numba skips the padding, and is over seven times as fast as JAX on a CPU
    axis_count: ClassVar[int] = 5
    grooming_pt: ClassVar[tuple[float, float]] = (0, 0)
    features: ClassVar[dict[str, _Feature]] = {
        "pt": _Feature(PT, 1, LOG_PT_RANGE),
        "spread": _Feature(SPREAD, 5, (1.5, 7.5)),
        "mass": _Feature(MASS, 5, (1.5, 7.5)),
        "residual": _Feature(RESIDUAL, 1, (0.0, 5.0)),
        "halo": _Feature(HALO, 2, (0.5, 4.5)),
    }

    min_pt: float = eqx.field(static=True)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.features)

    @property
    def ranges(self) -> tuple[tuple[float, float], ...]:
        return tuple(feature.limits for feature in self.features.values())

    def forward(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the latents (jets, l) of constituents (jets, 100, 3), hardest first."""
        jets = np.ascontiguousarray(inputs, np.float32)
        options, columns, offsets = _pack_options(type(self), self.min_pt)
        sums = np.empty((len(jets), len(columns)), np.float32)
        buffers = np.empty((SEEDS + ROW_BUFFER_COUNT, jets.shape[1] + LANES), np.float32)
        _sum_features(sums, jets, *options, columns, offsets, buffers)
        return np.log(sums)


class GroomedEncoder(SubstructureEncoder):
    """The same sums and three more, with soft constituents far from the jet's axis weighted down: that is pile-up.

    From ΔR = 0.4 outwards, a constituent's weight rises from 0 at 2 GeV to 1 at 6 GeV. Further in, both thresholds fall
    in proportion to ΔR.

    =========  ==========================================================================
    width      Σ pT·ΔR to the first axis
    two_prong  Σ pT·ΔR to the nearer of two axes
    residual   Σ pT·ΔR to the nearest of six axes
    radiation  constituents away from both of two axes: each counts 0 at ΔR = 0.05, and 1 from 0.15
    =========  ==========================================================================
    """

    axis_count: ClassVar[int] = 6
    grooming_pt: ClassVar[tuple[float, float]] = (2, 6)
    features: ClassVar[dict[str, _Feature]] = {
        "pt": _Feature(PT, 1, LOG_PT_RANGE),
        "spread": _Feature(SPREAD, 5, (1.5, 7.5)),
        "mass": _Feature(MASS, 5, (1.5, 7.5)),
        "width": _Feature(WIDTH, 2, (0.5, 6.5)),
        "two_prong": _Feature(TWO_PRONG, 2, (0.5, 5.5)),
        "residual": _Feature(RESIDUAL, 1, (0.0, 5.0)),
        "radiation": _Feature(RADIATION, 1.5, (0.3, 4.3)),
        "halo": _Feature(HALO, 2, (0.5, 4.5)),
    }


@cache
def _pack_options(
    encoder_type: type[SubstructureEncoder], min_pt: float
) -> tuple[tuple[float, ...], NDArray[np.int64], Floats]:
    """Return the arguments of `_sum_features`. Building them would be a fifth of one event's latency."""
    columns, offsets, _ = zip(*encoder_type.features.values(), strict=True)
    options = float(min_pt), *map(float, encoder_type.grooming_pt), encoder_type.axis_count
    return options, np.array(columns), np.array(offsets, np.float32)


@numba.njit(inline="always")
def _compute_ramp(x: np.float32, start: np.float32, end: np.float32) -> np.float32:
    return min(max((x - start) / (end - start + TINY), ZERO), ONE)


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "nsz", "contract"})
def _sum_features(
    output: Floats,
    jets: Floats,
    min_pt: float,
    low_pt: float,
    high_pt: float,
    axis_count: int,
    columns: NDArray[np.int64],
    offsets: Floats,
    buffers: Floats,
) -> None:
    """Fill `output` with the sums at `columns` plus `offsets`. Allocating here would triple the compilation time."""
    distance = buffers[:SEEDS]
    pt = buffers[SEEDS]
    eta = buffers[SEEDS + 1]
    phi = buffers[SEEDS + 2]
    weight = buffers[SEEDS + 3]
    nearest = buffers[SEEDS + 4]
    sums = buffers[SEEDS + 5]
    for j in range(len(jets)):
        n = 0
        while n < jets.shape[1] and not jets[j, n, 0] <= min_pt:  # lets a NaN through to the result
            pt[n] = jets[j, n, 0]
            eta[n] = jets[j, n, 1]
            phi[n] = jets[j, n, 2]
            nearest[n] = np.inf
            n += 1
        seeds = min(n, SEEDS)
        sums[WIDTH] = sums[TWO_PRONG] = sums[RESIDUAL] = 0
        while n % LANES:
            pt[n] = eta[n] = phi[n] = nearest[n] = 0
            n += 1
        total = spread = squared_width = radiation = halo = ZERO
        for i in range(n):
            radius = sqrt(eta[i] * eta[i] + phi[i] * phi[i])
            scale = min(radius / GROOMING_RADIUS, ONE)
            weight[i] = _compute_ramp(pt[i], scale * np.float32(low_pt), scale * np.float32(high_pt))
            pt[i] *= weight[i]
            total += pt[i]
            halo += weight[i] * _compute_ramp(radius, HALO_RAMP[0], HALO_RAMP[1])
        for seed in range(seeds):
            seed_eta = eta[seed]
            seed_phi = phi[seed]
            for i in range(n):
                delta_eta = eta[i] - seed_eta
                delta_phi = phi[i] - seed_phi
                distance[seed, i] = sqrt(delta_eta * delta_eta + delta_phi * delta_phi)
        for axis in range(axis_count if n else 0):
            best = 0
            min_moment = np.float32(np.inf)
            for seed in range(seeds):
                moment = ZERO
                for i in range(n):
                    moment += pt[i] * min(nearest[i], distance[seed, i])
                if moment < min_moment:
                    best = seed
                    min_moment = moment
            for i in range(n):
                nearest[i] = min(nearest[i], distance[best, i])
            for i in range(n if axis == 0 else 0):
                spread += pt[i] * sqrt(nearest[i])
                squared_width += pt[i] * nearest[i] * nearest[i]
            for i in range(n if axis == 1 else 0):
                radiation += weight[i] * _compute_ramp(nearest[i], RADIATION_RAMP[0], RADIATION_RAMP[1])
            sums[min(WIDTH + axis, RESIDUAL)] = min_moment
        sums[PT] = total
        sums[SPREAD] = spread
        sums[MASS] = sqrt(total * squared_width)
        sums[RADIATION] = radiation
        sums[HALO] = halo
        for index in range(len(columns)):
            output[j, index] = sums[columns[index]] + offsets[index]
