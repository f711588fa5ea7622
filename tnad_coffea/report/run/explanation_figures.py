"""Figures that explain a score: the latents with the model's prediction of them, and single events."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from numpy.typing import NDArray

from tnad_coffea.errors import ConfigError
from tnad_coffea.events.selection import REGIONS
from tnad_coffea.report.arguments import resolve_choice
from tnad_coffea.report.run.samples import draw_distributions, get_visible_samples
from tnad_coffea.report.style import (
    REGION_NAMES,
    LegendEntry,
    StyledFigure,
    draw_headline,
    draw_legend,
    escape_label,
    get_colour,
    use_hep_style,
)
from tnad_coffea.results.labels import Labels
from tnad_coffea.results.run import Anomaly, Results
from tnad_coffea.stats.rebinning import compute_fractions

COLUMN_COUNT = 3
JET_RADIUS = 0.8


@use_hep_style()
def draw_latent_distributions(
    results: Results, model: str | None = None, region: str | None = None, *, labels: Labels | None = None
) -> Figure:
    """Draw each latent of both jets. If the model is a density, a dashed line is its prediction.

    The prediction is for the data if that is visible in `region`, and otherwise for the background.

    Args:
        results: from `tnad.run` or `tnad.load_results`.
        model: by default the first of `results.models` that has latents.
        region: "signal_region" or "sideband"; by default the first that has a visible sample.
        labels: by default `results.labels`.

    Raises:
        ConfigError: if `model` is unknown or has no latents, or `region` has no visible sample.
    """
    model = resolve_choice(
        "model with latents", model, [name for name in results.models if results.models[name].latents]
    )
    visible_regions: list[str] = [name for name in REGIONS if get_visible_samples(results, name)]
    region = resolve_choice("region", region, visible_regions)
    latents = results.models[model].latents
    row_count = len(latents) // COLUMN_COUNT + 1  # with one more cell for the legend
    figure = StyledFigure((11, 3.1 * row_count + 0.5))
    margins = {"left": 0.08, "right": 0.98, "top": 1 - 0.14 / row_count, "bottom": 0.2 / row_count}
    grid = figure.add_gridspec(row_count, COLUMN_COUNT, wspace=0.25, hspace=0.35, **margins)
    artists: dict[str, Any] = {}
    for index, latent in enumerate(latents):
        axes = figure.add_subplot(grid[index])
        artists |= {label: artist for artist, label in _draw_latent(axes, results, model, region, latent)}
        axes.set_ylabel("" if index % COLUMN_COUNT else "Fraction of jets", fontsize=14)
    legend_axes = figure.add_subplot(grid[len(latents)])
    legend_axes.set_axis_off()
    draw_legend(legend_axes, [(artist, label) for label, artist in artists.items()], loc="center")
    headline_axes = figure.add_subplot(grid[:])
    headline_axes.set_axis_off()
    draw_headline(headline_axes, labels or results.labels, f"{escape_label(model)}: {REGION_NAMES[region]}")
    return figure


@use_hep_style()
def draw_anomalous_event(
    results: Results, model: str | None = None, rank: int = 1, *, labels: Labels | None = None
) -> Figure:
    """Draw one event's constituents in the η–φ plane, with areas proportional to pT, and the shares of its score.

    Args:
        results: from `tnad.run` or `tnad.load_results`.
        model: by default the first of `results.models` that has anomalies.
        rank: the event's position in `results.get_top_anomalies`, from 1 for the smallest tail.
        labels: by default `results.labels`.

    Raises:
        ConfigError: if `model` has no event of that `rank`, or the results were loaded from format 1.
    """
    explained_models = [name for name in results.models if results.models[name].anomalies]
    model = resolve_choice("model with anomalies", model, explained_models)
    anomalies = results.get_top_anomalies(model, len(results.models[model].anomalies))
    anomaly = anomalies[resolve_choice("rank", rank, range(1, len(anomalies) + 1)) - 1]
    if anomaly.constituents is None or anomaly.pulls is None:
        raise ConfigError("Format 1 does not store an event's constituents. Repeat `tnad run` to write format 2.")
    figure = StyledFigure((13, 4))
    margins = {"left": 0.065, "right": 0.985, "top": 0.89, "bottom": 0.17, "wspace": 0.36}
    *jet_axes, share_axes = figure.subplots(1, 3, width_ratios=(1, 1, 1.2), gridspec_kw=margins)
    for jet_index, axes in enumerate(jet_axes):
        _draw_constituents(axes, anomaly.constituents[jet_index], jet_index)
    _draw_shares(share_axes, anomaly, anomaly.pulls)
    for axes in figure.axes:
        axes.minorticks_off()
    headline_axes = figure.add_axes((margins["left"], 0, margins["right"] - margins["left"], margins["top"]))
    headline_axes.set_axis_off()
    numbers = rf"$m_\mathrm{{jj}}$ = {anomaly.mjj:.0f} GeV, score {anomaly.score:.1f}, tail {anomaly.tail:.2g}"
    headline = f"{escape_label(anomaly.dataset)} {anomaly.label}, {numbers}"
    draw_headline(headline_axes, labels or results.labels, headline)
    return figure


def _draw_latent(axes: Axes, results: Results, model: str, region: str, latent: str) -> list[LegendEntry]:
    model_results = results.models[model]
    histogram = model_results.latents[latent]
    edges = histogram.axes["value"].edges
    samples = get_visible_samples(results, region)
    axes.minorticks_off()  # they would take most of the rendering time
    entries = draw_distributions(axes, samples, [sample.sum_histogram(histogram, region=region) for sample in samples])
    references = results.get_references(region)
    if latent in model_results.predicted_latents and references:
        sample = references[-1]
        prediction = sample.sum_histogram(model_results.predicted_latents[latent], region=region)
        if fractions := compute_fractions(prediction, total=sample.sum_histogram(histogram, region=region)):
            line = axes.stairs(fractions.values, prediction.axes[0].edges, color="black", linestyle="--")
            entries.append((line, f"model, for the {sample.name}"))
    is_logarithm = model_results.recipe == "search"
    axes.set_xlabel(f"ln {latent}" if is_logarithm else escape_label(latent), fontsize=15)
    axes.set_xlim(edges[0], edges[-1])
    return entries


def _draw_constituents(axes: Axes, constituents: NDArray[np.float32], jet_index: int) -> None:
    pt, eta, phi = constituents[constituents[:, 0] > 0].T
    areas = 3 + 900 * pt / pt.sum()
    axes.add_patch(Circle((0, 0), JET_RADIUS, fill=False, color="grey", linestyle=":"))
    axes.scatter(eta, phi, s=areas, color=get_colour(jet_index), alpha=0.55, edgecolors="black", linewidths=0.4)
    axes.set(xlim=(-1, 1), ylim=(-0.9, 1.1), aspect="equal", xlabel="Δη", ylabel="Δφ")
    axes.text(0.05, 0.89, f"jet {jet_index + 1}: {pt.sum():.0f} GeV", transform=axes.transAxes, fontsize=12)


def _draw_shares(axes: Axes, anomaly: Anomaly, pulls: NDArray[np.float32]) -> None:
    positions = np.arange(len(anomaly.features))
    for jet_index, shares in enumerate(anomaly.shares):
        bars = axes.barh(positions + 0.4 * jet_index - 0.2, shares, height=0.38, color=get_colour(jet_index))
        axes.bar_label(bars, [f"{pull:+.1f}σ" for pull in pulls[jet_index]], padding=3, fontsize=11)
    low = anomaly.shares.min(initial=0)
    high = anomaly.shares.max(initial=0)
    margin = 0.25 * (high - low) + 0.1
    axes.set_yticks(positions, [escape_label(feature) for feature in anomaly.features])
    axes.tick_params(axis="y", which="both", left=False, right=False)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set(xlabel="Share of the score", xlim=(low - margin, high + margin), ylim=(len(positions) - 0.4, -0.6))
