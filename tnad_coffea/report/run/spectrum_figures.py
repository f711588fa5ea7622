"""Figures against m_jj: the spectrum under each cut, and each cut's pass rate."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tnad_coffea.report.arguments import resolve_choice
from tnad_coffea.report.run.samples import resolve_sample_and_region
from tnad_coffea.report.style import (
    MJJ_LABEL,
    REGION_NAMES,
    LegendEntry,
    StyledFigure,
    annotate_if_empty,
    draw_headline,
    draw_legend,
    escape_label,
    get_colour,
    use_hep_style,
)
from tnad_coffea.report.tables import format_percent
from tnad_coffea.results.labels import Labels
from tnad_coffea.results.run import DatasetGroup, Hist, Results
from tnad_coffea.stats.coverage import get_coverage
from tnad_coffea.stats.efficiency import Efficiency
from tnad_coffea.stats.pass_rates import PassRates, compute_pass_rates, compute_spectra
from tnad_coffea.stats.rebinning import compute_density
from tnad_coffea.stats.roc import Floats

SPECTRUM_BIN_COUNT = 16
PASS_RATE_BIN_COUNT = 7
UNIT_WIDTH = 100  # GeV
MAX_RATIO = 2.4


@use_hep_style()
def draw_mjj_spectrum(
    results: Results,
    model: str | None = None,
    sample: str | None = None,
    region: str | None = None,
    *,
    labels: Labels | None = None,
) -> Figure:
    """Draw m_jj under each tail cut, above the ratio of each cut's pass rate to its nominal value.

    Args:
        results: from `tnad.run` or `tnad.load_results`.
        model: by default the first of `results.models`.
        sample: "background", "data" or a dataset's name; by default the first of those that exists.
        region: "signal_region" or "sideband"; by default the signal region, unless it is blinded.
        labels: by default `results.labels`.

    Raises:
        ConfigError: if a name is unknown, or that region of that sample is blinded.
    """
    model = resolve_choice("model", model, results.models)
    group, region = resolve_sample_and_region(results, sample, region)
    figure = StyledFigure((7.5, 7.5))
    margins = {"left": 0.14, "right": 0.97, "top": 0.94, "bottom": 0.09, "hspace": 0.05}
    spectrum_axes, ratio_axes = figure.subplots(2, sharex=True, height_ratios=(3, 1.2), gridspec_kw=margins)
    entries = _draw_spectra(spectrum_axes, compute_spectra(results, model, group, region, SPECTRUM_BIN_COUNT))
    _draw_ratios(ratio_axes, compute_pass_rates(results, model, group, region, SPECTRUM_BIN_COUNT))
    _hatch_uncovered_ranges(spectrum_axes, results, model, region)
    entries += _hatch_uncovered_ranges(ratio_axes, results, model, region)
    draw_legend(spectrum_axes, entries, ncols=2, loc="upper right")
    headline = _format_headline(model, group, region)
    if all(results.datasets[name].xsec for name in group.datasets):
        headline += f", {results.lumi:g} fb$^{{-1}}$"
    draw_headline(spectrum_axes, labels or results.labels, headline)
    return figure


@use_hep_style()
def draw_pass_rates(
    results: Results,
    model: str | None = None,
    sample: str | None = None,
    region: str | None = None,
    *,
    labels: Labels | None = None,
) -> Figure:
    """Draw each tail cut's efficiency against m_jj, with 68% intervals and a dashed line at its nominal value.

    The arguments and errors are those of `draw_mjj_spectrum`.
    """
    model = resolve_choice("model", model, results.models)
    group, region = resolve_sample_and_region(results, sample, region)
    pass_rates = compute_pass_rates(results, model, group, region, PASS_RATE_BIN_COUNT)
    figure = StyledFigure((7.5, 6))
    axes = figure.subplots(gridspec_kw={"left": 0.14, "right": 0.97, "top": 0.93, "bottom": 0.12})
    axes.set(xlabel=MJJ_LABEL, xlim=pass_rates.edges[[0, -1]])
    axes.set(ylabel="Efficiency", yscale="log", ylim=(results.cuts[-1] / 20, 5))
    entries: list[LegendEntry] = []
    for index, (cut, rate) in enumerate(pass_rates.by_cut.items()):
        nominal_line = axes.axhline(cut, color=get_colour(index), linestyle="--", linewidth=1)
        entries.append((nominal_line, _format_cut(cut)))
        _draw_points(axes, _stagger_centres(pass_rates, index), rate, get_colour(index))
    entries += _hatch_uncovered_ranges(axes, results, model, region)
    draw_legend(axes, entries, ncols=3, loc="upper center")
    has_points = any(np.isfinite(rate.value).any() for rate in pass_rates.by_cut.values())
    annotate_if_empty(axes, has_points, "no events" if pass_rates.by_cut else "no cuts apply")
    draw_headline(axes, labels or results.labels, _format_headline(model, group, region))
    return figure


def _draw_spectra(axes: Axes, spectra: dict[float, Hist]) -> list[LegendEntry]:
    edges = spectra[1].axes[0].edges
    entries: list[LegendEntry] = []
    positive_densities: list[float] = []
    for index, (cut, spectrum) in enumerate(spectra.items()):
        colour = get_colour(index - 1) if index else "black"
        density, error = compute_density(spectrum, UNIT_WIDTH)
        band = np.where(error < 0.7 * density, error, 0)  # a wider band would fill the logarithmic axis
        axes.stairs(density + band, edges, baseline=density - band, fill=True, color=colour, alpha=0.2, linewidth=0)
        line = axes.stairs(density, edges, color=colour, baseline=None, linewidth=1.5)
        entries.append((line, _format_cut(cut)))
        positive_densities.extend(density[density > 0])
    limits = (min(positive_densities) / 3, max(positive_densities) * 20) if positive_densities else (0.1, 10)
    axes.set(ylim=limits, yscale="log", ylabel=f"Events / {UNIT_WIDTH} GeV")
    annotate_if_empty(axes, bool(positive_densities))
    return entries


def _draw_ratios(axes: Axes, pass_rates: PassRates) -> None:
    """Draw pass rates divided by their nominal values, omitting those whose interval fills the panel."""
    for index, (cut, rate) in enumerate(pass_rates.by_cut.items()):
        ratio = Efficiency(*(values / cut for values in rate))
        is_informative = (ratio.high - ratio.low < 0.6 * MAX_RATIO) | (ratio.low > 1.2)
        ratio = Efficiency(*(values[is_informative] for values in ratio))
        mjj = _stagger_centres(pass_rates, index)[is_informative]
        _draw_points(axes, mjj, ratio, get_colour(index))
        off_scale_mjj = mjj[ratio.value > MAX_RATIO]
        axes.plot(off_scale_mjj, np.full(len(off_scale_mjj), 0.95 * MAX_RATIO), "^", color=get_colour(index))
    axes.axhline(1, color="black", linewidth=1)
    axes.set(xlabel=MJJ_LABEL, xlim=pass_rates.edges[[0, -1]], ylim=(0, MAX_RATIO))
    axes.set_ylabel("Pass / nominal", fontsize=13)


def _draw_points(axes: Axes, mjj: Floats, rate: Efficiency, colour: str) -> None:
    """Draw points with their intervals, and the upper limit where no event passes."""
    is_positive = rate.value > 0
    is_zero = rate.value == 0
    errors = np.maximum([rate.value - rate.low, rate.high - rate.value], 0)[:, is_positive]
    axes.errorbar(mjj[is_positive], rate.value[is_positive], errors, fmt="o", markersize=4, linewidth=1, color=colour)
    axes.plot(mjj[is_zero], rate.high[is_zero], "v", markersize=5, markerfacecolor="none", color=colour)


def _hatch_uncovered_ranges(axes: Axes, results: Results, model: str, region: str) -> list[LegendEntry]:
    """Hatch the parts of the m_jj axis, whose limits must be set, that are outside the model's `mjj_coverage`."""
    left, right = axes.get_xlim()
    low, high = get_coverage(results, model, region)
    min_width = 0.002 * (right - left)  # about one pixel
    spans = [
        axes.axvspan(start, stop, hatch="//", facecolor="whitesmoke", edgecolor="gainsboro", zorder=0)
        for start, stop in ((left, low), (high, right))
        if stop - start > min_width
    ]
    return [(span, "not calibrated") for span in spans[:1]]


def _stagger_centres(pass_rates: PassRates, cut_index: int) -> Floats:
    """Return the centre of each bin's covered part, offset for each cut so that the cuts' points do not overlap."""
    fraction = 0.25 + 0.5 * (cut_index + 1) / (len(pass_rates.by_cut) + 1)
    return pass_rates.covered_edges[:-1] + fraction * np.diff(pass_rates.covered_edges)


def _format_cut(cut: float) -> str:
    return "no cut" if cut == 1 else f"tail < {format_percent(cut)}"


def _format_headline(model: str, sample: DatasetGroup, region: str) -> str:
    return f"{escape_label(model)}: {escape_label(sample.name)}, {REGION_NAMES[region]}"
