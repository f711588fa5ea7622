"""The figures of a hunt for named signals: limits against mass, and the nuisance parameters' pulls and impacts."""

import numpy as np
from matplotlib.figure import Figure

from tnad_coffea.hunt.result import HuntResult
from tnad_coffea.hunt.signal_families import find_best_cut
from tnad_coffea.report.arguments import resolve_choice
from tnad_coffea.report.hunt.figures import FIT_COLOUR, MARGINS, SIGNAL_COLOUR, draw_limit_bands, draw_lumi_headline
from tnad_coffea.report.style import StyledFigure, draw_legend, escape_label, use_hep_style
from tnad_coffea.results.labels import Labels

MAX_DRAWN_NUISANCES = 20


@use_hep_style()
def draw_exclusion(result: HuntResult, family: str | None = None, *, labels: Labels | None = None) -> Figure:
    """Draw one signal family's limits on σ·B against mass, with its theory curve; by default the first family's."""
    limits = {limit.family: limit for limit in result.signal_families}
    limit = limits[resolve_choice("family", family, limits)]
    figure = StyledFigure((7.5, 6.5))
    axes = figure.subplots(gridspec_kw=MARGINS)
    masses = np.array([point.mass for point in limit.points])
    bands = np.array([point.expected_limits_fb for point in limit.points])
    observed = np.array([point.observed_limit_fb for point in limit.points], float)
    entries = draw_limit_bands(axes, masses, bands, observed, result.source)
    if limit.theory:
        (line,) = axes.plot(*np.transpose(limit.theory), color=FIT_COLOUR, linewidth=2)
        entries.append((line, escape_label(limit.family)))
        shown = [xsec for mass, xsec in limit.theory if masses[0] <= mass <= masses[-1]]
        axes.set_ylim(
            min(axes.get_ylim()[0], max(shown, default=np.inf) / 2), max(axes.get_ylim()[1], 2 * min(shown, default=0))
        )
    axes.set_ylabel("95% CL limit on σ·B [fb]")
    draw_legend(axes, entries, loc="upper right")
    draw_lumi_headline(axes, labels or result.settings.labels, "", result.lumi)
    return figure


@use_hep_style()
def draw_impacts(result: HuntResult, signal: str | None = None, *, labels: Labels | None = None) -> Figure:
    """Draw the pulls and impacts for one signal, at its limit under its best cut; by default the first signal's."""
    signal = resolve_choice("signal", signal, list_signals_with_impacts(result))
    best = find_best_cut(signal, result.categories)
    assert best
    nuisances = best[1].nuisances[:MAX_DRAWN_NUISANCES]
    height = 1.5 + 0.35 * len(nuisances)
    figure = StyledFigure((8.5, height))
    margins = {"left": 0.27, "right": 0.97, "top": 1 - 0.5 / height, "bottom": 0.75 / height}
    pull_axes, impact_axes = figure.subplots(1, 2, sharey=True, gridspec_kw=margins | {"wspace": 0.08})
    positions = np.arange(len(nuisances))
    pull_axes.axvspan(-1, 1, color="0.92")
    pull_axes.errorbar(
        [one.pull for one in nuisances], positions, xerr=[one.error for one in nuisances], fmt="o", color="black"
    )
    impact_axes.barh(positions, [100 * one.impact for one in nuisances], color=SIGNAL_COLOUR)
    impact_axes.axvline(0, color="black", linewidth=0.8)
    pull_axes.set_yticks(positions, [escape_label(one.name) for one in nuisances])
    pull_axes.set(xlabel="Pull", xlim=(-2.5, 2.5), ylim=(len(nuisances) - 0.5, -0.5))
    impact_axes.set_xlabel("Impact on σ·B [%]")
    for axes in (pull_axes, impact_axes):
        axes.tick_params(axis="y", which="both", left=False, right=False)
    headline_axes = figure.add_axes((0.02, 0, margins["right"] - 0.02, margins["top"]))
    headline_axes.set_axis_off()
    draw_lumi_headline(headline_axes, labels or result.settings.labels, signal, result.lumi)
    return figure


def list_signals_with_impacts(result: HuntResult) -> list[str]:
    """Return the simulated signals that `draw_impacts` can draw."""
    names = dict.fromkeys(
        point.signal for category in result.categories for point in category.points if point.nuisances
    )
    return [name for name in names if name and (best := find_best_cut(name, result.categories)) and best[1].nuisances]
