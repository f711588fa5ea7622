"""Self-contained pages: a template, and figures that are both embedded and saved as PNG and PDF."""

import base64
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from matplotlib.figure import Figure

from tnad_coffea.report.saving import save_figure
from tnad_coffea.report.style import use_hep_style


class Plot(NamedTuple):
    """A figure of a page, which is drawn when the page is written."""

    section: str
    row: str
    """Plots with the same `section` and `row` are laid out side by side."""
    stem: str
    """The name of its files, without a suffix."""
    description: str
    draw: Callable[[], Figure]


class _EmbeddedImage(NamedTuple):
    stem: str
    description: str
    png: str
    """In base64."""


def write_page(path: Path, template: str, title: str, plots: Iterable[Plot], **context: Any) -> None:
    """Render `templates/<template>.html.jinja` to `path`, and save each plot in `figures/` of the same directory.

    The template receives `title`, `context`, and `sections`: the embedded images by section and then by row.
    """
    figure_directory = path.parent / "figures"
    figure_directory.mkdir(exist_ok=True)
    sections: dict[str, dict[str, list[_EmbeddedImage]]] = {}
    for plot in plots:
        rows = sections.setdefault(plot.section, {})
        rows.setdefault(plot.row, []).append(_save_plot(plot, figure_directory))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tnad_coffea.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template(f"{template}.html.jinja").render(title=title, sections=sections, **context)
    path.write_text(page, encoding="utf-8")


def _save_plot(plot: Plot, directory: Path) -> _EmbeddedImage:
    png_path = directory / f"{plot.stem}.png"
    with use_hep_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's tables show such names correctly
        save_figure(plot.draw(), directory / f"{plot.stem}.pdf", png_path)
    return _EmbeddedImage(plot.stem, plot.description, base64.b64encode(png_path.read_bytes()).decode())
