"""The appearance of figures: mplhep's style, headlines and legends."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import mplhep
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox, ScaledTranslation

from tnad_coffea.results.labels import Labels

MJJ_LABEL = r"$m_\mathrm{jj}$ [GeV]"
REGION_NAMES = {"signal_region": "signal region", "sideband": "sideband"}
MAX_LABEL_LENGTH = 40
_RC_PARAMS: dict[Any, Any] = mplhep.style.CMS | {
    "font.size": 15,
    "axes.labelsize": 17,
    "axes.linewidth": 1.2,
    "legend.fontsize": 12,
    "xtick.labelsize": 14,
    "ytick.labelsize": 14,
    "xtick.major.size": 8,
    "ytick.major.size": 8,
    "xtick.minor.size": 4,
    "ytick.minor.size": 4,
    "savefig.bbox": None,
    "savefig.transparent": False,
}

type LegendEntry = tuple[Any, str]
"""An artist and its label."""


@contextmanager
def use_hep_style() -> Iterator[None]:
    """Apply mplhep's CMS style, which sets fonts and ticks but no name, within a block or a decorated function."""
    with mpl.rc_context(_RC_PARAMS):
        yield


class StyledFigure(Figure):
    """A figure that keeps the project's style wherever it is rendered, and that a notebook displays without pyplot.

    matplotlib resolves fonts, colours and new ticks from the global `rcParams` at render time, not at creation.
    """

    def draw(self, renderer: Any) -> None:
        """Render the figure under `use_hep_style`."""
        with use_hep_style():
            super().draw(renderer)

    def get_tightbbox(self, *args: Any, **kwargs: Any) -> Bbox:
        """Return the figure's bounding box, measured under `use_hep_style`."""
        with use_hep_style():
            return super().get_tightbbox(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        self.savefig(stream, format="png", dpi=80)
        return stream.getvalue()


def escape_label(text: str) -> str:
    r"""Return a user's text, shortened to fit a legend and escaped so that matplotlib does not parse it as mathtext.

    >>> print(escape_label("$x$"))
    \$x\$
    """
    if len(text) > MAX_LABEL_LENGTH:
        text = f"{text[:24]}…{text[-15:]}"
    return text.replace("$", r"\$")


def get_colour(index: int) -> str:
    """Return the colour at `index` of the style's cycle."""
    return f"C{index}"


def draw_headline(axes: Axes, labels: Labels, text: str) -> None:
    """Write the experiment and status above the left of `axes`, and `text`, which is mathtext, above the right."""
    energy = f" ({labels.energy:g} TeV)" if labels.energy else ""
    artists = mplhep.label.exp_text(
        escape_label(labels.experiment),
        escape_label(labels.status),
        lumi=text + energy,
        ax=axes,
        fontsize=(19, 14, 13, 13),
        scilocator_adjust=False,  # it would render the whole figure once more
    )
    offset = ScaledTranslation(0, 3 / 72, axes.figure.dpi_scale_trans)  # an underscore would overlap the frame
    for artist in filter(None, artists):
        artist.set_transform(artist.get_transform() + offset)


def draw_legend(axes: Axes | Figure, entries: Sequence[LegendEntry], **options: Any) -> None:
    """Draw a legend, if there are any `entries`. Unlike an automatic one, it keeps labels that start with `_`."""
    if entries:
        artists, labels = zip(*entries, strict=True)
        axes.legend(artists, labels, **options)


def annotate_if_empty(axes: Axes, drawn: bool, text: str = "no events") -> None:
    """Write `text` at the centre of `axes`, unless something was `drawn` there."""
    if not drawn:
        axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", color="grey")
