"""A study's figures, which correspond to Figures 4 to 9 of the paper.

An argument that is None selects the first of its values in the study. One that is not in it raises `ConfigError`.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogFormatter

from tnad_coffea.report.arguments import resolve_choice
from tnad_coffea.report.study.cells import (
    format_settings,
    get_first_cells_by_feature_map,
    group_into_panels,
    select_variations,
)
from tnad_coffea.report.style import (
    LegendEntry,
    StyledFigure,
    annotate_if_empty,
    draw_headline,
    draw_legend,
    escape_label,
    get_colour,
    use_hep_style,
)
from tnad_coffea.results.labels import Labels
from tnad_coffea.study.results import CellResult, InferenceCost, Separation, StudyResults

type SizeSetting = Literal["bond_dim", "physical_dim", "latent_dim"]

MIN_FRACTION = 1e-4  # the lower end of the score distributions' axis
BAR_WIDTH = 0.36


@use_hep_style()
def draw_training_losses(
    results: StudyResults,
    latent_dim: int | None = None,
    feature_map: str | None = None,
    *,
    labels: Labels | None = None,
) -> Figure:
    """Draw each seed's training loss against the epoch, with a panel for each initialiser and a colour for each χ."""
    latent_dim = resolve_choice("latent_dim", latent_dim, results.representative_cells)
    first_cells = get_first_cells_by_feature_map(results, latent_dim)
    feature_map = resolve_choice("feature_map", feature_map, first_cells)
    panels = group_into_panels(results, first_cells[feature_map], "initialiser")
    colours = _assign_colours(panels)
    figure = _create_panels(list(panels), labels or Labels(), share_x=True)
    for axes, cells in zip(figure.axes, panels.values(), strict=True):
        for cell in cells:
            for fit in cell.fits:
                epochs = np.arange(len(fit.training_losses)) + 1
                colour = colours[cell.architecture.bond_dim]
                axes.plot(epochs, fit.training_losses, color=colour, linewidth=1, alpha=0.8)
        axes.set(xlabel="Epoch", xscale="log", yscale="log")
    first_axes = figure.axes[0]
    first_axes.set(ylabel=r"Training loss, $-\ln P$", xlim=(1, None))
    for axis in (first_axes.xaxis, first_axes.yaxis):
        axis.set_major_formatter("{x:g}")
    first_axes.yaxis.set_minor_formatter(_DecimalLogFormatter(minor_thresholds=(2, 0.5)))
    first_axes.xaxis.set_minor_formatter(_DecimalLogFormatter(minor_thresholds=(1, 0.5)))
    draw_legend(figure.axes[-1], _create_bond_entries(colours), loc="upper right")
    return figure


@use_hep_style()
def draw_score_distributions(
    results: StudyResults, signal: str | None = None, *, labels: Labels | None = None
) -> Figure:
    """Draw the scores of the background as lines and of `signal` filled, with a panel for each feature map.

    Each χ has a colour. The other settings are those of the study's first cell.
    """
    signal = resolve_choice("signal", signal, results.signal_events)
    panels = group_into_panels(results, results.cells[0], "feature_map")
    colours = _assign_colours(panels)
    figure = _create_panels(list(panels), labels or Labels(), share_x=False)
    edges = np.array(results.score_edges)
    for axes, cells in zip(figure.axes, panels.values(), strict=True):
        for cell in cells:
            colour = colours[cell.architecture.bond_dim]
            axes.stairs(cell.signal_scores[signal], edges, fill=True, color=colour, alpha=0.25)
            axes.stairs(cell.background_scores, edges, color=colour, linewidth=1.5)
        envelope = np.max([(cell.background_scores, cell.signal_scores[signal]) for cell in cells], axis=(0, 1))
        visible_indices = np.flatnonzero(envelope > MIN_FRACTION)
        axes.set(xlabel=r"Score, $-\ln P$", xscale="log", xlim=edges[[visible_indices[0], visible_indices[-1] + 1]])
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(_DecimalLogFormatter(minor_thresholds=(1, 0.3)))
    figure.axes[0].set(ylabel="Fraction of events", yscale="log", ylim=(MIN_FRACTION, 5))
    entries = [
        (Line2D([], [], color="grey"), "background"),
        (Patch(color="grey", alpha=0.3), escape_label(signal)),
        *_create_bond_entries(colours),
    ]
    draw_legend(figure.axes[0], entries, ncols=2, loc="upper left", labelspacing=0.2, columnspacing=1)
    return figure


@use_hep_style()
def draw_roc_by_signal(results: StudyResults, latent_dim: int | None = None, *, labels: Labels | None = None) -> Figure:
    """Draw each signal's inclusive ROC curve for the first cell of `latent_dim`, with ±1σ bands over the seeds."""
    cells = results.representative_cells
    cell = cells[resolve_choice("latent_dim", latent_dim, cells)]
    title = format_settings(cell, "latent_dim", "bond_dim")
    return _draw_mean_curves(results, cell.separation, title, labels or Labels())


@use_hep_style()
def draw_roc_by_setting(
    results: StudyResults,
    setting: SizeSetting = "bond_dim",
    signal: str | None = None,
    latent_dim: int | None = None,
    *,
    labels: Labels | None = None,
) -> Figure:
    """Draw one signal's inclusive ROC curve for each value of one setting, with ±1σ bands over the seeds.

    Args:
        results: from `tnad.run_study`.
        setting: "bond_dim" or "physical_dim" to vary that in the first cell of `latent_dim`, or "latent_dim" to
            compare the first cells of every l.
        signal: a key of `results.signal_events`.
        latent_dim: the l that is held fixed, unless it is the `setting`.
        labels: none by default.
    """
    resolve_choice("setting", setting, ("bond_dim", "physical_dim", "latent_dim"))
    signal = resolve_choice("signal", signal, results.signal_events)
    representatives = results.representative_cells
    if setting == "latent_dim":
        cells = {format_settings(cell, "latent_dim", "bond_dim"): cell for cell in representatives.values()}
    else:
        reference = representatives[resolve_choice("latent_dim", latent_dim, representatives)]
        cells = {format_settings(cell, setting): cell for cell in select_variations(results, reference, setting)}
    curves = {name: cell.separation[signal] for name, cell in cells.items()}
    return _draw_mean_curves(results, curves, signal, labels or Labels())


@use_hep_style()
def draw_inference_cost(results: StudyResults, *, labels: Labels | None = None) -> Figure:
    """Draw the time for each event and the parameter count of the encoder and the MPS, for the first cell of each l."""
    figure = StyledFigure((10, 4.6), layout="constrained")
    positions = np.arange(len(results.latents))
    tick_labels = [
        f"$l$ = {latent_dim}\n{_format_bond_dim(cell.architecture.bond_dim)}"
        for latent_dim, cell in results.representative_cells.items()
    ]
    costs_by_stage: dict[str, list[InferenceCost | None]] = {
        "encoder": [latent.encoder for latent in results.latents],
        "MPS": [latent.mps for latent in results.latents],
    }
    axis_labels = {"microseconds": "Time an event [µs]", "parameters": "Parameters"}
    for axes, (quantity, axis_label) in zip(figure.subplots(1, 2), axis_labels.items(), strict=True):
        for index, (stage, costs) in enumerate(costs_by_stage.items()):
            if all(costs):
                heights = [getattr(cost, quantity) for cost in costs]
                centres = positions + BAR_WIDTH * (index - 0.5)
                axes.bar(centres, heights, BAR_WIDTH, color=get_colour(index), label=stage, log=True)
        bottom, top = axes.get_ylim()
        axes.set(xticks=positions, xticklabels=tick_labels, xlim=(-0.7, len(positions) - 0.3))
        axes.set(ylabel=axis_label, ylim=(bottom / 2, top * 5))
        axes.tick_params(axis="x", which="both", length=0)
        axes.legend(ncols=2, loc="upper left")
    draw_headline(figure.axes[0], labels or Labels(), "")
    return figure


def _draw_mean_curves(results: StudyResults, curves: Mapping[str, Separation], title: str, labels: Labels) -> Figure:
    figure = StyledFigure((7.5, 6), layout="constrained")
    axes = figure.subplots()
    entries: list[LegendEntry] = []
    for index, (name, separation) in enumerate(curves.items()):
        colour = get_colour(index)
        mean = np.array([point.mean if point else np.nan for point in separation.curve])
        std = np.array([point.std or 0 if point else np.nan for point in separation.curve])
        axes.fill_between(results.curve_points, mean - std, mean + std, color=colour, alpha=0.25, linewidth=0)
        [line] = axes.plot(results.curve_points, mean, color=colour, linewidth=1.8)
        entries.append((line, f"{escape_label(name)}: AUC {separation.auc.format_value()}"))
    rejections = [point.mean for separation in curves.values() for point in separation.curve if point]
    top = max([10.0, *rejections]) ** (1.15 + 0.08 * len(curves))  # with space for the legend
    axes.set(xlabel=r"Signal efficiency $\varepsilon_s$", xlim=(0, 1))
    axes.set(ylabel=r"$1/\varepsilon_b$", ylim=(1, top), yscale="log")
    annotate_if_empty(axes, bool(rejections), "too little background")
    draw_legend(axes, entries, loc="upper right")
    draw_headline(axes, labels, escape_label(title))
    return figure


def _create_panels(titles: Sequence[str], labels: Labels, *, share_x: bool) -> Figure:
    figure = StyledFigure((13, 4.6) if len(titles) > 1 else (7.5, 5), layout="constrained")
    figure.subplots(1, len(titles), sharex=share_x, sharey=True)
    for index, title in enumerate(titles):
        draw_headline(figure.axes[index], Labels(energy=labels.energy) if index else labels, title)
    return figure


def _assign_colours(panels: Mapping[str, Sequence[CellResult]]) -> dict[int, str]:
    """Return a colour for each χ."""
    bond_dims = dict.fromkeys(cell.architecture.bond_dim for cells in panels.values() for cell in cells)
    return {bond_dim: get_colour(index) for index, bond_dim in enumerate(bond_dims)}


def _create_bond_entries(colours: Mapping[int, str]) -> list[LegendEntry]:
    return [(Line2D([], [], color=colour), _format_bond_dim(bond_dim)) for bond_dim, colour in colours.items()]


def _format_bond_dim(bond_dim: int) -> str:
    return rf"$\chi$ = {bond_dim}"


class _DecimalLogFormatter(LogFormatter):
    """Labels the same minor ticks as `LogFormatter`, but writes 0.6 instead of 6e−01."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""
