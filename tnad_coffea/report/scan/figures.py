"""The scan's figures. Each takes what `tnad.run_scan` returned, and its `labels` default to the scan's own."""

import numpy as np
from hist.intervals import poisson_interval
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from tnad_coffea.report.arguments import resolve_choice
from tnad_coffea.report.style import (
    MJJ_LABEL,
    LegendEntry,
    StyledFigure,
    draw_headline,
    draw_legend,
    escape_label,
    get_colour,
    use_hep_style,
)
from tnad_coffea.results.labels import Labels
from tnad_coffea.scan.result import Excess, ExcessSpectrum, ScanResult

JET_MASS_TICKS = (25, 50, 100, 200, 400)
MJJ_TICKS = (1500, 2000, 3000, 4000, 6000, 9000)
MIN_MAP_SIGMAS = 1.5
WINDOW_COLOUR = "#f89c20"


@use_hep_style()
def draw_significance_map(result: ScanResult, *, labels: Labels | None = None) -> Figure:
    """Draw the highest local significance against m_jj and the heavier jet's mass, and against both jets' masses."""
    values = result.significance_map
    figure = StyledFigure((12, 5))
    margins = {"left": 0.075, "right": 0.9, "top": 0.91, "bottom": 0.15, "wspace": 0.25}
    by_mjj, by_masses = figure.subplots(1, 2, gridspec_kw=margins)
    style = {"cmap": "magma_r", "vmin": MIN_MAP_SIGMAS, "vmax": max(6, np.max(values.by_mjj)), "rasterized": True}
    by_mjj.pcolormesh(values.mjj_edges, values.jet_mass_edges, _mask_small(values.by_mjj).T, **style)
    mesh = by_masses.pcolormesh(
        values.jet_mass_edges, values.jet_mass_edges, _mask_small(values.by_jet_masses).T, **style
    )
    by_mjj.set(xlabel=MJJ_LABEL, xlim=result.mjj_range or (values.mjj_edges[0], values.mjj_edges[-1]))
    by_masses.set(xlabel="Lighter jet's mass [GeV]")
    for axes, ticks in ((by_mjj, MJJ_TICKS), (by_masses, JET_MASS_TICKS)):
        _use_log_scale(axes, "x", ticks)
        _use_log_scale(axes, "y", JET_MASS_TICKS)
        axes.set_ylabel("Heavier jet's mass [GeV]")
    figure.colorbar(mesh, figure.add_axes((0.915, 0.15, 0.017, 0.76)), label="Local significance [σ]")
    _draw_headline(figure, margins, result, labels, f"global significance {result.global_significance:.1f}σ")
    return figure


@use_hep_style()
def draw_excess_spectra(result: ScanResult, rank: int = 1, *, labels: Labels | None = None) -> Figure:
    """Draw each of the three masses of one excess against its background, with the other two in their windows.

    Raises:
        ConfigError: if `rank`, which counts from 1, is not in `result.excesses`.
    """
    excess = _select_excess(result, rank)
    figure = StyledFigure((13, 4.4))
    margins = {"left": 0.065, "right": 0.985, "top": 0.9, "bottom": 0.16, "wspace": 0.22}
    panels = figure.subplots(1, 3, gridspec_kw=margins)
    names = (MJJ_LABEL, *(f"Mass of {name} [GeV]" for name in _name_jets(excess)))
    for axes, spectrum, name in zip(panels, excess.spectra, names, strict=True):
        entries = _draw_spectrum(axes, spectrum, result.source)
        _use_log_scale(axes, "x", MJJ_TICKS if axes is panels[0] else JET_MASS_TICKS)
        axes.set_xlabel(name)
    if max(excess.spectra[0].observed) > 10 * excess.observed / 5:
        panels[0].set_yscale("log")
        panels[0].set_ylim(0.3, 4 * max(excess.spectra[0].observed))
    panels[0].set_ylabel("Events / bin")
    draw_legend(panels[0], entries[:2], loc="upper right")
    counts = f"{excess.observed:,.0f} events, {excess.expected:,.1f} expected: {excess.local_significance:.1f}σ locally"
    _draw_headline(figure, margins, result, labels, counts)
    return figure


@use_hep_style()
def draw_excess_pulls(result: ScanResult, rank: int = 1, *, labels: Labels | None = None) -> Figure:
    """Draw the mean pulls of one excess's jets, beside those of other jets of the same masses. `rank` counts from 1."""
    excess = _select_excess(result, rank)
    figure = StyledFigure((9, 4))
    margins = {"left": 0.09, "right": 0.98, "top": 0.9, "bottom": 0.12}
    axes = figure.subplots(gridspec_kw=margins)
    positions = np.arange(len(excess.pulls))
    entries: list[LegendEntry] = []
    for jet, name in enumerate(_name_jets(excess)):
        offsets = positions + 0.36 * jet - 0.18
        bars = axes.bar(offsets, [pulls[jet] for pulls in excess.pulls.values()], 0.34, color=get_colour(jet))
        (markers,) = axes.plot(offsets, [pulls[jet] for pulls in excess.reference_pulls.values()], "D", color="black")
        entries.append((bars, name))
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set_xticks(positions, [escape_label(feature) for feature in excess.pulls])
    axes.minorticks_off()
    axes.margins(y=0.3)
    axes.set_ylabel("Mean pull [σ]")
    draw_legend(axes, [*entries, (markers, "that mass, at other $m_\\mathrm{jj}$")], loc="upper right", ncols=3)
    _draw_headline(figure, margins, result, labels, f"excess {rank}")
    return figure


def _select_excess(result: ScanResult, rank: int) -> Excess:
    return result.excesses[resolve_choice("rank", rank, range(1, len(result.excesses) + 1)) - 1]


def _name_jets(excess: Excess) -> tuple[str, str]:
    names = {"one jet": ("the selected jet", "the other jet"), "unequal masses": ("the lighter jet", "the heavier jet")}
    return names.get(excess.kind, ("the harder jet", "the softer jet"))


def _mask_small(values: list[list[float]]) -> np.ma.MaskedArray:
    return np.ma.masked_less(values, MIN_MAP_SIGMAS)


def _draw_spectrum(axes: Axes, spectrum: ExcessSpectrum, source: str) -> list[LegendEntry]:
    edges = np.array(spectrum.edges)
    observed = np.array(spectrum.observed)
    if spectrum.window:
        axes.axvspan(*spectrum.window, color=WINDOW_COLOUR, alpha=0.2, linewidth=0)
    background = axes.stairs(np.array(spectrum.expected, float), edges, fill=True, color=get_colour(0), alpha=0.7)
    is_filled = observed > 0
    counts = observed[is_filled]
    centres = np.sqrt(edges[1:] * edges[:-1])[is_filled]
    points = axes.errorbar(
        centres, counts, np.abs(poisson_interval(counts) - counts), fmt="o", markersize=4, color="black", linewidth=1
    )
    axes.set(xlim=(edges[0], edges[-1]), ylim=(0, None))
    return [(points, source), (background, "background")]


def _use_log_scale(axes: Axes, axis_name: str, ticks: tuple[int, ...]) -> None:
    axis = getattr(axes, f"{axis_name}axis")
    low, high = axis.get_view_interval()
    axes.set(**{f"{axis_name}scale": "log"})
    axis.set_ticks([tick for tick in ticks if low <= tick <= high])
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())


def _draw_headline(
    figure: Figure, margins: dict[str, float], result: ScanResult, labels: Labels | None, text: str
) -> None:
    axes = figure.add_axes((margins["left"], 0, margins["right"] - margins["left"], margins["top"]))
    axes.set_axis_off()
    lumi = rf", {result.lumi:g} fb$^{{-1}}$" if result.lumi else ""
    draw_headline(axes, labels or result.settings.labels, text + lumi)
