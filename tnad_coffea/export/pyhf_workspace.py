"""A channel as a pyhf workspace."""

from typing import Any

import numpy as np

from tnad_coffea.export.channel import FREE_PRIOR_WIDTH, Channel
from tnad_coffea.hunt.likelihood import Floats

POI = "xsec_fb"
MAX_PULL = 8 / FREE_PRIOR_WIDTH  # of a background parameter: eight standard errors


def build_workspace(channel: Channel) -> dict[str, Any]:
    """Return the workspace's JSON. Its parameter of interest is σ·B in fb."""
    signal_modifiers: list[dict[str, Any]] = [{"name": POI, "type": "normfactor", "data": None}]
    for name, templates in channel.signal_templates.items():
        # The rate is log-normal, as in the hunt, and the shape is normalised.
        high, low = (template.sum() / channel.signal_per_fb.sum() for template in templates)
        signal_modifiers.append({"name": f"signal_{name}", "type": "normsys", "data": {"hi": high, "lo": low}})
        if not np.allclose(templates[0] / high, channel.signal_per_fb, rtol=1e-6, atol=0):
            signal_modifiers.append(_build_histosys(f"signal_{name}", templates[0] / high, templates[1] / low))

    modes = FREE_PRIOR_WIDTH * channel.background_modes
    changes = {f"background_{index}": mode * channel.background for index, mode in enumerate(modes)}
    parameters: list[dict[str, Any]] = [{"name": name, "bounds": [[-MAX_PULL, MAX_PULL]]} for name in changes]
    if channel.spurious_signal.any():
        changes["background_function"] = channel.spurious_signal
    background_modifiers = [
        _build_histosys(name, channel.background + change, channel.background - change)
        for name, change in changes.items()
    ]
    parameters.append({"name": POI, "bounds": [[0, channel.max_xsec_fb]], "inits": [channel.max_xsec_fb / 100]})
    samples = [
        {"name": "signal", "data": channel.signal_per_fb.tolist(), "modifiers": signal_modifiers},
        {"name": "background", "data": channel.background.tolist(), "modifiers": background_modifiers},
    ]
    return {
        "version": "1.0.0",
        "channels": [{"name": "mjj", "samples": samples}],
        "observations": [{"name": "mjj", "data": channel.observed.tolist()}],
        "measurements": [{"name": channel.signal, "config": {"poi": POI, "parameters": parameters}}],
    }


def _build_histosys(name: str, high: Floats, low: Floats) -> dict[str, Any]:
    return {"name": name, "type": "histosys", "data": {"hi_data": high.tolist(), "lo_data": low.tolist()}}
