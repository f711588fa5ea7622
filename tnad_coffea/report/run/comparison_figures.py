"""The pass rates of data against those of simulation, and of each era."""

from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure

from tnad_coffea.events.selection import REGIONS
from tnad_coffea.report.arguments import resolve_choice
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
from tnad_coffea.report.tables import format_percent
from tnad_coffea.results.labels import Labels
from tnad_coffea.results.run import DatasetGroup, Results, Role
from tnad_coffea.stats.pass_rates import compute_pass_rates


def list_compared_samples(results: Results, region: str) -> list[DatasetGroup]:
    """Return the background and the data of each era; without eras, each dataset of data. Empty if data are hidden."""
    datasets = defaultdict[tuple[str, Role], list[str]](list)
    for name, info in results.datasets.items():
        if info.role == "background":
            datasets[f"simulation, {info.era}" if info.era else "simulation", info.role].append(name)
        elif info.role == "data":
            datasets[f"data, {info.era}" if info.era else name, info.role].append(name)
    has_data = bool(results.get_dataset_names("data")) and not results.is_hidden("data", region)
    groups = [DatasetGroup(label, role, tuple(names)) for (label, role), names in sorted(datasets.items())]
    return groups if has_data and len(groups) > 1 else []


@use_hep_style()
def draw_rate_comparison(
    results: Results, model: str | None = None, region: str | None = None, *, labels: Labels | None = None
) -> Figure:
    """Draw each cut's pass rate over its nominal value, for the data and the simulation of each era.

    Args:
        results: from `tnad.run`, `tnad.combine_results` or `tnad.load_results`.
        model: by default the first.
        region: "signal_region" or "sideband"; by default the first in which data are visible.
        labels: by default `results.labels`.

    Raises:
        ConfigError: if `region` has no data, or nothing to compare them with.
    """
    model = resolve_choice("model", model, results.models)
    regions: list[str] = [name for name in REGIONS if list_compared_samples(results, name)]
    region = resolve_choice("region", region, regions)
    samples = list_compared_samples(results, region)
    cuts = results.cuts[1:]
    figure = StyledFigure((7.5, 6))
    axes = figure.subplots(gridspec_kw={"left": 0.13, "right": 0.97, "top": 0.93, "bottom": 0.12})
    entries: list[LegendEntry] = []
    for index, sample in enumerate(samples):
        rates = compute_pass_rates(results, model, sample, region, bin_count=1).by_cut
        value, low, high = np.array([np.ravel(rates.get(cut, [np.nan] * 3)) / cut for cut in cuts]).reshape(-1, 3).T
        positions = np.arange(len(cuts)) + 0.6 * ((index + 0.5) / len(samples) - 0.5)
        errors = np.abs([value - low, high - value])
        fill = None if sample.role == "data" else "white"
        points = axes.errorbar(positions, value, errors, fmt="o", color=get_colour(index), markerfacecolor=fill)
        entries.append((points, escape_label(sample.name)))
    axes.axhline(1, color="grey", linestyle=":")
    axes.set_xticks(range(len(cuts)), [format_percent(cut) for cut in cuts])
    axes.tick_params(axis="x", which="minor", bottom=False, top=False)
    axes.set(xlabel="Cut on the tail", ylabel="Pass rate / nominal", ylim=(0, 2.5))
    draw_legend(axes, entries, loc="upper left", ncols=2)
    draw_headline(axes, labels or results.labels, f"{escape_label(model)}: {REGION_NAMES[region]}")
    return figure
