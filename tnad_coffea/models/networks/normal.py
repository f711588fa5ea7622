"""The normal distribution's tail and quantile as polynomials, accurate to float32.

JAX's own versions reinterpret the bits of floats, which ONNX can express only from opset 26. And ONNX has no erfc, so
a converter's 1 − erf would lose the far tail.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.polynomial import Chebyshev
from scipy import special

MAX_PULL = 7.0
DEGREE = 9
MIN_TAIL = float(special.ndtr(-MAX_PULL))

# Both functions are smooth in these variables: t = 1 / (1 + x / 3), and r = 1 / √(−2 ln p).
MILLS_RATIO = Chebyshev.interpolate(
    lambda t: np.sqrt(np.pi / 2) * special.erfcx(3 * (1 / t - 1) / np.sqrt(2)) / t, DEGREE, domain=[0, 1]
)
QUANTILE_SHIFT = Chebyshev.interpolate(
    lambda r: special.ndtri_exp(-0.5 / r**2) + 1 / r, DEGREE, domain=(-2 * np.log([MIN_TAIL, 0.5])) ** -0.5
)


def compute_mills_ratio(x: Array) -> Array:
    """Return Φ(−x) / φ(x), for x ≥ 0."""
    t = 1 / (1 + x / 3)
    return t * _evaluate_series(MILLS_RATIO, t)


def compute_quantile(probability: Array) -> Array:
    """Return Φ⁻¹(`probability`), limited to ±`MAX_PULL`."""
    tail = jnp.maximum(jnp.minimum(probability, 1 - probability), MIN_TAIL)
    radius = jnp.sqrt(-2 * jnp.log(tail))
    magnitude = radius - _evaluate_series(QUANTILE_SHIFT, 1 / radius)
    return jnp.where(probability < 0.5, -magnitude, magnitude)


def _evaluate_series(series: Chebyshev, x: Array) -> Array:
    offset, scale = map(float, series.mapparms())
    argument = offset + scale * x
    total = jnp.zeros_like(x)
    for coefficient in np.polynomial.chebyshev.cheb2poly(series.coef)[::-1].tolist():
        total = total * argument + coefficient
    return total
