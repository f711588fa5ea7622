"""Piecewise linear maps of NumPy or JAX arrays, in operations that ONNX has. This module does not import JAX."""

from typing import Any

import numpy as np


def map_piecewise(x: Any, inputs: Any, outputs: Any) -> Any:
    """Interpolate linearly between knots, and extend the first and the last piece.

    Args:
        x: Any shape.
        inputs: (knots,) increasing.
        outputs: (..., knots): one map, or several over the same inputs.

    Returns:
        (..., *x.shape).
    """
    xp = x.__array_namespace__()
    inputs = xp.asarray(inputs)
    outputs = xp.asarray(outputs)
    gaps = xp.diff(inputs)
    slopes = xp.diff(outputs) / xp.where(gaps > 0, gaps, 1)
    # JAX's `searchsorted` has no ONNX form. Comparing with every knot has, and needs no memory once it is fused.
    piece = np.searchsorted(inputs[1:-1], x, "right") if xp is np else xp.sum(x[..., None] >= inputs[1:-1], axis=-1)
    return outputs[..., piece] + slopes[..., piece] * (x - inputs[piece])


def interpolate(x: Any, inputs: Any, outputs: Any) -> Any:
    """Return `map_piecewise`, but constant outside the knots."""
    return map_piecewise(x.clip(inputs[0], inputs[-1]), inputs, outputs)
