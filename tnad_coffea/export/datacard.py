"""A channel as a Combine datacard, with its shapes in a ROOT file."""

import json
from pathlib import Path

import numpy as np
import uproot

from tnad_coffea.export.channel import FREE_PRIOR_WIDTH, Channel
from tnad_coffea.names import make_safe_names

MIN_TEMPLATE_FRACTION = 1e-9  # Combine needs every bin of a template to be positive


def write_datacard(channel: Channel, path: Path) -> None:
    """Write the card to `path`, and its shapes beside it with the suffix .root. Combine's r is σ·B in fb."""
    floor = MIN_TEMPLATE_FRACTION * channel.signal_per_fb.sum()
    signal = np.maximum(channel.signal_per_fb, floor)
    histograms = {"data_obs": channel.observed, "signal": signal, "background": channel.background}
    nuisance_lines = []

    def add_nuisance(name: str, process: str, kind: str, size: float, up: np.ndarray, down: np.ndarray) -> None:
        histograms[f"{process}_{name}Up"] = up
        histograms[f"{process}_{name}Down"] = down
        nuisance_lines.append(f"{name} {kind} " + (f"{size:g} -" if process == "signal" else f"- {size:g}"))

    names = make_safe_names(f"signal_{name}".replace(".", "_").replace("-", "_") for name in channel.signal_templates)
    for name, templates in zip(names, channel.signal_templates.values(), strict=True):
        add_nuisance(name, "signal", "shape", 1, *np.maximum(templates, floor))
    for index, mode in enumerate(channel.background_modes):
        up, down = channel.background * np.exp([mode, -mode])
        add_nuisance(f"background_{index}", "background", "shapeN", FREE_PRIOR_WIDTH, up, down)
    if channel.spurious_signal.any():
        mode = np.log1p(channel.spurious_signal / channel.background)
        up, down = channel.background * np.exp([mode, -mode])
        add_nuisance("background_function", "background", "shapeN", 1, up, down)  # Combine allows one kind a process

    shapes_path = path.with_suffix(".root")
    with uproot.recreate(shapes_path) as file:
        for name, counts in histograms.items():
            file[name] = (counts, channel.edges)
    # json.dumps keeps the user's names on one line, inside the comment.
    lines = [
        f"# signal {json.dumps(channel.signal)}, model {json.dumps(channel.cut.model)}, tail {channel.cut.tail:g}",
        f"# r is the cross-section times the branching fraction, in fb. Use --rMax {channel.max_xsec_fb:.3g}.",
        f"# data_obs is {'the expected background' if channel.is_asimov else 'the data'}.",
        "imax 1",
        "jmax 1",
        "kmax *",
        f"shapes * mjj {shapes_path.name} $PROCESS $PROCESS_$SYSTEMATIC",
        "bin mjj",
        "observation -1",
        "bin mjj mjj",
        "process signal background",
        "process 0 1",
        "rate -1 -1",
        *nuisance_lines,
    ]
    path.write_text("\n".join(lines) + "\n", encoding="ascii")
