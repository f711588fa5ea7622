"""Figures of how well a score separates signal from background: its distributions, and ROC and SIC curves."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tnad_coffea.errors import ConfigError
from tnad_coffea.report.arguments import resolve_choice
from tnad_coffea.report.run.samples import draw_distributions, get_visible_samples
from tnad_coffea.report.style import (
    StyledFigure,
    annotate_if_empty,
    draw_headline,
    draw_legend,
    escape_label,
    get_colour,
    use_hep_style,
)
from tnad_coffea.results.labels import Labels
from tnad_coffea.results.run import Results
from tnad_coffea.stats.rebinning import compute_central_edges, merge_bins
from tnad_coffea.stats.roc import Floats, Roc
from tnad_coffea.stats.separation import compute_mjj_rocs, compute_model_rocs

SCORE_BIN_COUNT = 45


@use_hep_style()
def draw_score_distributions(results: Results, model: str | None = None, *, labels: Labels | None = None) -> Figure:
    """Draw the raw score in the signal region, with unit sum for each sample that is not blinded.

    Args:
        results: from `tnad.run` or `tnad.load_results`.
        model: by default the first of `results.models`.
        labels: by default `results.labels`.

    Raises:
        ConfigError: if `model` is unknown, or the only sample is blinded data.
    """
    model = resolve_choice("model", model, results.models)
    samples = get_visible_samples(results, "signal_region")
    if not samples:
        raise ConfigError("These results have only blinded data, so there is no signal region to draw.")
    histograms = [sample.sum_histogram(results.models[model].score, region="signal_region") for sample in samples]
    edges = compute_central_edges(histograms, SCORE_BIN_COUNT)
    figure = StyledFigure((7.5, 6))
    axes = figure.subplots(gridspec_kw={"left": 0.14, "right": 0.97, "top": 0.93, "bottom": 0.12})
    is_logarithmic = edges[0] > 0 and edges[-1] > 20 * edges[0]
    axes.set(xlabel="Score", xscale="log" if is_logarithmic else "linear", xlim=edges[[0, -1]])
    axes.set(ylabel="Fraction of events", yscale="log", ylim=(1e-4, 1.5))
    entries = draw_distributions(axes, samples, [merge_bins(histogram, edges) for histogram in histograms])
    draw_legend(axes, entries, ncols=2, loc="upper center")
    draw_headline(axes, labels or results.labels, f"{escape_label(model)}: signal region")
    return figure


@use_hep_style()
def draw_roc_curves(results: Results, model: str | None = None, *, labels: Labels | None = None) -> Figure:
    """Draw 1/ε_b against ε_s for each signal: inclusive on the left, and at matched m_jj on the right.

    Dotted curves use m_jj itself as the score. The arguments are those of `draw_score_distributions`.

    Raises:
        ConfigError: if `model` is unknown, or there is no signal, or neither background nor unblinded data.
    """
    figure = _draw_curve_panels(results, model, labels or results.labels, Roc.compute_rejection_curve)
    for axes in figure.axes:
        axes.set(xlabel=r"Signal efficiency $\varepsilon_s$", xlim=(0, 1))
        axes.set(ylabel=r"$1/\varepsilon_b$", yscale="log", ylim=(1, np.clip(axes.dataLim.y1 * 2, 30, 1e5)))
    return figure


@use_hep_style()
def draw_sic_curves(results: Results, model: str | None = None, *, labels: Labels | None = None) -> Figure:
    """Draw the significance improvement ε_s/√ε_b against ε_b, with the layout and errors of `draw_roc_curves`."""
    figure = _draw_curve_panels(results, model, labels or results.labels, Roc.compute_sic_curve)
    for axes in figure.axes:
        axes.set(ylabel=r"SIC, $\varepsilon_s/\varepsilon_b^{1/2}$", ylim=(0, max(axes.get_ylim()[1] * 1.1, 1.5)))
        axes.set(xlim=(np.clip(axes.dataLim.x0, 1e-5, 0.03), 1), xscale="log")
        axes.set_xlabel(r"Background efficiency $\varepsilon_b$")
        axes.axhline(1, color="black", linewidth=0.8)
    return figure


def _draw_curve_panels(
    results: Results, model: str | None, labels: Labels, compute_points: Callable[[Roc], tuple[Floats, Floats]]
) -> Figure:
    model = resolve_choice("model", model, results.models)
    if not (results.signals and results.get_references("signal_region")):
        raise ConfigError("ROC curves need a dataset with the role signal, and background or unblinded data.")
    figure = StyledFigure((10, 6))
    margins = {"left": 0.09, "right": 0.98, "top": 0.93, "bottom": 0.25, "wspace": 0.26}
    inclusive_axes, matched_axes = figure.subplots(1, 2, gridspec_kw=margins)
    entries = []
    for index, signal in enumerate(results.signals):
        curves_by_style = {"-": compute_model_rocs(results, model, signal), ":": compute_mjj_rocs(results, signal)}
        for line_style, curves in curves_by_style.items():
            for axes, curve in zip(figure.axes, curves, strict=True):
                if curve is not None:
                    axes.plot(*compute_points(curve), line_style, color=get_colour(index), linewidth=1.6)
        entries.append((Line2D([], [], color=get_colour(index)), escape_label(signal.name)))
    if results.fine_mjj is not None:
        entries.append((Line2D([], [], color="grey", linestyle=":"), r"$m_\mathrm{jj}$ alone"))
    for axes in figure.axes:
        is_stored = axes is inclusive_axes or results.models[model].ranking is not None
        has_points = any(np.size(line.get_xdata()) for line in axes.lines)
        annotate_if_empty(axes, has_points, "too little background" if is_stored else "not stored in format 1")
    draw_headline(inclusive_axes, labels.model_copy(update={"energy": None}), r"all $m_\mathrm{jj}$")
    draw_headline(matched_axes, Labels(energy=labels.energy), rf"{escape_label(model)}: at matched $m_\mathrm{{jj}}$")
    draw_legend(figure, entries, ncols=3, loc="upper center", bbox_to_anchor=(0.5, 0.13))
    return figure
