"""Which samples a figure shows, and how a sample's normalised distribution is drawn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tnad_coffea.errors import ConfigError
from tnad_coffea.events.selection import REGIONS
from tnad_coffea.report.arguments import resolve_choice
from tnad_coffea.report.style import LegendEntry, annotate_if_empty, escape_label, get_colour
from tnad_coffea.results.run import DatasetGroup, Hist, Results
from tnad_coffea.stats.rebinning import compute_fractions


def get_visible_samples(results: Results, region: str) -> list[DatasetGroup]:
    """Return the background and the data, unless blinded in `region`, followed in the signal region by the signals."""
    return results.get_references(region) + (results.signals if region == "signal_region" else [])


def resolve_sample_and_region(results: Results, sample: str | None, region: str | None) -> tuple[DatasetGroup, str]:
    """Return the group named `sample`, and `region`. None selects the first sample, and its first visible region.

    Raises:
        ConfigError: if either name is unknown, or that region of that sample is blinded.
    """
    groups = {group.name: group for group in results.get_references("sideband")}
    for name, info in results.datasets.items():
        groups.setdefault(name, DatasetGroup(name, info.role, (name,)))
    group = groups[resolve_choice("sample", sample, groups)]
    if region is not None and results.is_hidden(group.role, region):
        raise ConfigError(f"The signal region of {group.name} is blinded in these results. Give region='sideband'.")
    visible_regions: list[str] = [name for name in REGIONS if not results.is_hidden(group.role, name)]
    return group, resolve_choice("region", region, visible_regions)


def draw_distributions(axes: Axes, samples: Sequence[DatasetGroup], histograms: Sequence[Hist]) -> list[LegendEntry]:
    """Draw each sample's histogram with unit sum: background filled, data as points, and signals as lines."""
    entries: list[LegendEntry] = []
    signals = [sample for sample in samples if sample.role == "signal"]
    for sample, histogram in zip(samples, histograms, strict=True):
        fractions = compute_fractions(histogram)
        if fractions is None:
            continue
        [axis] = histogram.axes
        artist: Any
        match sample.role:
            case "background":
                artist = axes.stairs(fractions.values, axis.edges, fill=True, color="lightgrey")
            case "data":
                values = np.where(fractions.values, fractions.values, np.nan)
                artist = axes.errorbar(axis.centers, values, fractions.errors, fmt="ko", markersize=3, linewidth=1)
            case "signal":
                colour = get_colour(signals.index(sample))
                artist = axes.stairs(fractions.values, axis.edges, color=colour, linewidth=1.5)
        entries.append((artist, escape_label(sample.name)))
    annotate_if_empty(axes, bool(entries))
    return entries
