"""Save a figure as PDF and PNG, in two thirds of the time that two calls of `savefig` take."""

from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import markers
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser
from matplotlib.ticker import NullLocator

PNG_DPI = 110
INWARD_MARKERS: dict[str, dict[str, Any]] = {
    "x": {"bottom": markers.TICKUP, "top": markers.TICKDOWN},
    "y": {"left": markers.TICKRIGHT, "right": markers.TICKLEFT},
}
_MATHTEXT_PARSER = MathTextParser("path")  # each parser has its own cache, and the figures share most of their labels


def save_figure(figure: Figure, pdf_path: Path, png_path: Path) -> None:
    """Write both files. This changes `figure`, whose limits must be final, so it is of no use afterwards."""
    _merge_minor_ticks(figure)
    figure.savefig(pdf_path, metadata={"CreationDate": None})
    figure.set_dpi(PNG_DPI)
    FigureCanvasAgg(figure).get_renderer().mathtext_parser = _MATHTEXT_PARSER
    figure.savefig(png_path, dpi=PNG_DPI, pil_kwargs={"compress_level": 3})  # a quarter faster, and 3% larger


def _merge_minor_ticks(figure: Figure) -> None:
    """Draw each side's minor ticks as one artist. matplotlib would create five for every tick."""
    axes_list = [axes for axes in figure.axes if axes.axison]
    # All are located first, since shared axes have one locator.
    located = [(axes, axis, _locate_minor_ticks(axis)) for axes in axes_list for axis in (axes.xaxis, axes.yaxis)]
    for axes, axis, positions in located:
        if positions is not None:
            _draw_ticks(axes, axis, positions)
            axis.set_minor_locator(NullLocator())


def _locate_minor_ticks(axis: Axis) -> np.ndarray | None:
    """Return the visible positions; None if there are none, or if they are labelled."""
    positions = np.asarray(axis.get_minorticklocs())
    low, high = sorted(axis.get_view_interval())
    if not len(positions) or any(axis.get_minor_formatter().format_ticks(list(positions))):
        return None
    return positions[(low <= positions) & (positions <= high)]


def _draw_ticks(axes: Axes, axis: Axis, positions: np.ndarray) -> None:
    name = "x" if axis is axes.xaxis else "y"
    options = axis.get_tick_params(which="minor")
    for edge, (side, marker) in enumerate(INWARD_MARKERS[name].items()):
        if not options.get(side):
            continue
        edges = np.full(len(positions), edge)
        line = Line2D(
            *((positions, edges) if name == "x" else (edges, positions)),
            transform=axes.get_xaxis_transform() if name == "x" else axes.get_yaxis_transform(),
            linestyle="none",
            color="black",
            marker=marker,
            markersize=options.get("length", mpl.rcParams["xtick.minor.size"]),
            markeredgewidth=mpl.rcParams["xtick.minor.width"],
            zorder=axis.get_zorder(),
            clip_on=False,
        )
        axes.add_artist(line)
