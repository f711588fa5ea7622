"""The layers of the paper's autoencoder. The batch is the last axis of every array."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

type Rows = list[Float[Array, "channels jets"]]

KERNEL = 3
MIN_WINOGRAD_INPUTS = 8
MIN_EXPONENT = -17.0  # below it, exp(x) − 1 is −1 in float32
SQUARING_COUNT = 4


def _fit_exponential_root() -> list[float]:
    """Return a quartic, highest power first, whose 16th power is exp(x) for x ≤ 0, and exactly one at zero."""
    x = np.linspace(MIN_EXPONENT, 0, 1000)
    root = np.exp(x / 2**SQUARING_COUNT)
    coefficients = np.polynomial.polynomial.polyfit(x, root - 1, deg=[1, 2, 3, 4], w=np.exp(x) / root)
    return np.polyadd(coefficients[::-1], 1).tolist()


EXPONENTIAL_ROOT = _fit_exponential_root()


@jax.custom_jvp
def elu(x: Array) -> Array:
    """ELU, to within 2 × 10⁻⁶. With `jnp.exp`, the encoder takes a sixth longer on a CPU."""
    exponent = jnp.where(x < MIN_EXPONENT, MIN_EXPONENT, x)
    root: Any = EXPONENTIAL_ROOT[0]
    for coefficient in EXPONENTIAL_ROOT[1:]:  # `jnp.polyval` would slow the encoder by 4%
        root = root * exponent + coefficient
    return jnp.where(x > 0, x, root ** (2**SQUARING_COUNT) - 1)


@elu.defjvp
def _differentiate_elu(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    y = elu(*primals)
    return y, tangents[0] * (jnp.minimum(y, 0) + 1)  # from the output, so that no exponential is taken twice


class Dense(eqx.Module):
    """An affine layer."""

    weight: Float[Array, "outputs inputs"]
    bias: Float[Array, " outputs"]

    def __init__(self, key: PRNGKeyArray, inputs: int, outputs: int) -> None:
        self.weight = jax.nn.initializers.he_uniform(-1, -2)(key, (outputs, inputs))
        self.bias = jnp.zeros(outputs)

    def __call__(self, x: Float[Array, "inputs jets"]) -> Float[Array, "outputs jets"]:
        return self.weight @ x + self.bias[:, None]


class Convolution(eqx.Module):
    """A valid convolution along the rows."""

    weight: Float[Array, "kernel outputs inputs"]
    bias: Float[Array, " outputs"]

    def __init__(self, key: PRNGKeyArray, inputs: int, outputs: int) -> None:
        self.weight = jax.nn.initializers.he_uniform(-1, -2)(key, (KERNEL, outputs, inputs))
        self.bias = jnp.zeros(outputs)

    def __call__(self, x: Float[Array, "inputs rows jets"]) -> Float[Array, "outputs rows-2 jets"]:
        rows = x.shape[1] - KERNEL + 1
        windows = jnp.concatenate([x[:, k : k + rows] for k in range(KERNEL)])
        return self.apply_to_windows(windows.reshape(len(windows), -1)).reshape(-1, rows, x.shape[2])

    def apply_to_windows(self, windows: Float[Array, "kernel*inputs n"]) -> Float[Array, "outputs n"]:
        """Return the output for each column, which holds the channels of consecutive rows."""
        return self.weight.swapaxes(0, 1).reshape(len(self.bias), -1) @ windows + self.bias[:, None]

    def build_pair_function(self) -> Callable[[Rows], Rows]:
        """Return the function from four input rows to two output rows. Build it outside any loop that calls it.

        It is Winograd's F(2, 3), which takes four products instead of six, unless those would be too small.
        """
        first, middle, last = self.weight
        if first.shape[1] < MIN_WINOGRAD_INPUTS:
            return lambda rows: [self.apply_to_windows(jnp.concatenate(window)) for window in (rows[:-1], rows[1:])]
        symmetric_weight = (first + middle + last) / 2
        antisymmetric_weight = (first - middle + last) / 2
        bias = self.bias[:, None]

        def convolve_rows(rows: Rows) -> Rows:
            leading = first @ (rows[0] - rows[2])
            symmetric = symmetric_weight @ (rows[1] + rows[2])
            antisymmetric = antisymmetric_weight @ (rows[2] - rows[1])
            trailing = last @ (rows[3] - rows[1])
            return [leading + symmetric + antisymmetric + bias, trailing + symmetric - antisymmetric + bias]

        return convolve_rows
