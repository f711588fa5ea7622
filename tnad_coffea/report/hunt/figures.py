"""The hunt's figures: a spectrum with its fit, p-values, limits, the gain of each cut, and the trigger's turn-on.

Each function takes what `tnad.run_hunt` returned. Its `labels` default to the hunt's own, and it raises `ConfigError`
if the hunt has no such model or cut, or no result for it.
"""

import numpy as np
from hist.intervals import clopper_pearson_interval, poisson_interval
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, NullLocator
from scipy.special import ndtr

from tnad_coffea.errors import ConfigError
from tnad_coffea.hunt.likelihood import Floats
from tnad_coffea.hunt.result import Category, HuntResult, Point
from tnad_coffea.report.arguments import resolve_choice
from tnad_coffea.report.hunt.tables import format_function
from tnad_coffea.report.style import (
    MJJ_LABEL,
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

MASS_LABEL = "Resonance mass [GeV]"
UNIT_WIDTH = 100  # GeV
MIN_P_VALUE = 1e-30
INNER_BAND_COLOUR = "#607641"
OUTER_BAND_COLOUR = "#f5bb54"
FIT_COLOUR = "#e42536"
SIGNAL_COLOUR = "#5790fc"
EXCLUDED_COLOUR = "0.9"
MARGINS = {"left": 0.14, "right": 0.95, "top": 0.93, "bottom": 0.12}


@use_hep_style()
def draw_fit(result: HuntResult, model: str | None = None, tail: float = 1, *, labels: Labels | None = None) -> Figure:
    """Draw one cut's events, its background-only fit with the 68% band, and its largest excess, above the pulls.

    Masses outside the fit range are shaded. By default there is no cut.
    """
    category = _select_category(result, model, tail, [category for category in result.categories if category.fit])
    fit = category.fit
    assert fit
    figure = StyledFigure((7.5, 6.5))
    axes, pull_axes = figure.subplots(2, sharex=True, height_ratios=(3, 1), gridspec_kw=MARGINS | {"hspace": 0.05})
    edges = np.array(result.edges)
    centres = (edges[1:] + edges[:-1]) / 2
    scale = UNIT_WIDTH / np.diff(edges)
    expected = np.array(fit.expected, float)

    counts = np.array(category.counts)
    is_filled = counts > 0
    density = (counts * scale)[is_filled]
    interval = poisson_interval(counts[is_filled], np.array(category.variances)[is_filled]) * scale[is_filled]
    errors = np.abs(interval - density)
    points = axes.errorbar(centres[is_filled], density, errors, fmt="o", markersize=3.5, linewidth=1, color="black")
    (line,) = axes.plot(centres, expected * scale, color=FIT_COLOUR)
    kind = f"fit, p = {fit.goodness.p_value:.2g}" if fit.goodness else "Asimov"
    entries: list[LegendEntry] = [(points, result.source), (line, f"background {kind}\n({format_function(fit)})")]
    if fit.band:
        band = np.array(fit.band, float)
        style = {"color": FIT_COLOUR, "alpha": 0.25, "linewidth": 0}
        entries.append((axes.fill_between(centres, *(band * scale), **style), "68% band of the fit"))
        if fit.goodness:
            pull_axes.fill_between(centres, *((band - expected) / np.sqrt(expected)), **style)
    if best_fit := category.best_fit:
        (line,) = axes.plot(centres, np.array(best_fit.expected, float) * scale, color=SIGNAL_COLOUR, linestyle="--")
        entries.append((line, f"fit with {escape_label(best_fit.signal_label)}"))

    pulls = np.nan_to_num(np.array(fit.pulls, float))
    pull_axes.stairs(pulls, edges, fill=True, color="0.35")
    pull_axes.axhline(0, color="black", linewidth=1)
    pull_limit = max(3.5, 1.15 * np.abs(pulls).max())
    end = min(edges[-1], 1.15 * centres[is_filled][-1])
    entries += _shade_excluded_masses(category, (edges[0], end), axes, pull_axes)
    axes.set(yscale="log", ylabel=f"Events / {UNIT_WIDTH} GeV", ylim=(density.min() / 20, density.max() * 10))
    pull_axes.set(xlabel=MJJ_LABEL, ylabel="Pull", ylim=(-pull_limit, pull_limit), xlim=(edges[0], end))
    draw_legend(axes, entries, loc="upper right")
    draw_lumi_headline(axes, labels or result.settings.labels, category.cut_label, result.lumi)
    return figure


@use_hep_style()
def draw_p_values(result: HuntResult, model: str | None = None, *, labels: Labels | None = None) -> Figure:
    """Draw the generic shape's local p-value against mass, under each cut of one model; by default the first."""
    model = resolve_choice("model", model, [verdict.model for verdict in result.verdicts])
    figure = StyledFigure((7.5, 6))
    axes = figure.subplots(gridspec_kw=MARGINS | {"right": 0.92})
    entries: list[LegendEntry] = []
    lowest = float(ndtr(-3.3))
    for index, category in enumerate(category for category in result.categories if category.model in (None, model)):
        if points := _select_generic_points(category):
            p_values = np.array([point.observed.p_value if point.observed else np.nan for point in points])
            p_values = np.maximum(p_values, MIN_P_VALUE)
            (line,) = axes.plot(_get_masses(points), p_values, ".-", color=get_colour(index - 1) if index else "black")
            entries.append((line, f"tail < {format_percent(category.tail)}" if index else "no cut"))
            lowest = np.fmin.reduce(p_values, initial=lowest)
    axes.set(yscale="log", ylim=(lowest**1.3, 1), xlabel=MASS_LABEL, ylabel="Local p-value")
    for sigmas in range(1, 12):
        if lowest**1.3 < (level := ndtr(-sigmas)) < lowest**0.04:
            axes.axhline(level, color="grey", linestyle=":", linewidth=1)
            axes.text(1.01, level, f"{sigmas}σ", transform=axes.get_yaxis_transform(), va="center", color="grey")
    draw_legend(axes, entries, ncols=3, loc="lower center")
    draw_lumi_headline(axes, labels or result.settings.labels, f"{model or 'no cut'}: {result.source}", result.lumi)
    return figure


@use_hep_style()
def draw_limits(
    result: HuntResult, model: str | None = None, tail: float = 1, *, labels: Labels | None = None
) -> Figure:
    """Draw the generic shape's expected and observed limits against mass, under one cut; by default none."""
    category = _select_category(result, model, tail, list(filter(has_generic_limits, result.categories)))
    figure = StyledFigure((7.5, 6.5))
    axes = figure.subplots(gridspec_kw=MARGINS)
    points = _select_generic_points(category)
    masses = _get_masses(points)
    bands = np.array([point.expected_limits_fb or [np.nan] * 5 for point in points])
    observed = np.array([point.observed and point.observed.limit_fb for point in points], float)

    entries = draw_limit_bands(axes, masses, bands, observed, result.source)
    if len(sparse := masses[[point.method == "toys" for point in points]]):
        (ticks,) = axes.plot(sparse, [0.05] * len(sparse), "|", color="grey", transform=axes.get_xaxis_transform())
        entries.append((ticks, "from toys"))
    axes.set_ylabel("95% CL limit on σ·B·A·ε [fb]")
    draw_legend(axes, entries, loc="upper right")
    draw_lumi_headline(axes, labels or result.settings.labels, category.cut_label, result.lumi)
    return figure


@use_hep_style()
def draw_reach(result: HuntResult, model: str | None = None, *, labels: Labels | None = None) -> Figure:
    """Draw each signal dataset's 5σ cross-section against the cut of one model; by default the first."""
    model = resolve_choice("model", model, dict.fromkeys(reach.model for reach in result.reach if reach.model))
    figure = StyledFigure((7.5, 6))
    axes = figure.subplots(gridspec_kw=MARGINS)
    reaches = [reach for reach in result.reach if reach.model in (None, model)]
    entries: list[LegendEntry] = []
    for index, signal in enumerate(dict.fromkeys(reach.signal for reach in reaches)):
        if curve := [(reach.tail, reach.xsec_fb) for reach in reaches if reach.signal == signal and reach.xsec_fb]:
            (line,) = axes.plot(*zip(*curve, strict=True), "o-", color=get_colour(index))
            entries.append((line, escape_label(signal)))
    tails = sorted({reach.tail for reach in reaches})
    xsecs = [reach.xsec_fb for reach in result.reach if reach.xsec_fb] or [1]  # of all models, so that they compare
    axes.set(xscale="log", yscale="log", xlim=(1.4, tails[0] / 1.4), ylim=(min(xsecs) / 2, max(xsecs) * 8))
    axes.set(xlabel="Cut on the tail", ylabel="σ·B for 5σ [fb]")
    axes.set_xticks(tails, ["none" if tail == 1 else format_percent(tail) for tail in tails])
    axes.xaxis.set(minor_locator=NullLocator(), minor_formatter=NullFormatter())
    draw_legend(axes, entries, ncols=2, loc="upper center")
    annotate_if_empty(axes, bool(entries), "no result")
    draw_lumi_headline(axes, labels or result.settings.labels, model, result.reach_lumi)
    return figure


@use_hep_style()
def draw_turn_on(result: HuntResult, *, labels: Labels | None = None) -> Figure:
    """Draw the triggers' efficiency against m_jj, its fit, and the start of its plateau."""
    trigger = result.trigger
    if trigger is None:
        raise ConfigError("This hunt measured no turn-on. Set inputs.reference_triggers in the run. See docs/hunt.md.")
    figure = StyledFigure((7.5, 6))
    axes = figure.subplots(gridspec_kw=MARGINS)
    edges = np.array(trigger.edges)
    centres = (edges[1:] + edges[:-1]) / 2
    is_filled = np.array(trigger.total) > 0
    passed = np.array(trigger.passed)[is_filled]
    total = np.array(trigger.total)[is_filled]
    errors = np.abs(clopper_pearson_interval(passed, total) - passed / total)
    points = axes.errorbar(centres[is_filled], passed / total, errors, fmt="o", markersize=3.5, color="black")
    (fit,) = axes.plot(centres, trigger.fitted, color=FIT_COLOUR)
    start = axes.axvline(trigger.plateau_start, color="grey", linestyle="--")
    entries: list[LegendEntry] = [
        (points, trigger.sample),
        (fit, f"fit, with a plateau of {trigger.plateau_efficiency:.1%}"),
        (start, f"99% of the plateau at {trigger.plateau_start:.0f} GeV"),
    ]
    axes.set(xlabel=MJJ_LABEL, ylabel="Trigger efficiency", xlim=(edges[0], 2 * trigger.plateau_start), ylim=(0, 1.08))
    draw_legend(axes, entries, loc="lower right")
    draw_lumi_headline(axes, labels or result.settings.labels, "reference triggers", None)
    return figure


def draw_limit_bands(axes: Axes, masses: Floats, bands: Floats, observed: Floats, source: str) -> list[LegendEntry]:
    """Draw the expected limits `bands`, (masses, 5), and the `observed` ones of this `source` unless all are NaN."""
    band_masses = masses
    if len(masses) == 1:  # a band needs a width
        band_masses = masses * [0.98, 1.02]
        bands = bands.repeat(2, axis=0)
    outer = axes.fill_between(band_masses, bands[:, 0], bands[:, 4], color=OUTER_BAND_COLOUR, linewidth=0)
    inner = axes.fill_between(band_masses, bands[:, 1], bands[:, 3], color=INNER_BAND_COLOUR, linewidth=0)
    (median,) = axes.plot(band_masses, bands[:, 2], "--", color="black")
    entries: list[LegendEntry] = [(median, "median expected"), (inner, "68% expected"), (outer, "95% expected")]
    if np.isfinite(observed).any():
        (line,) = axes.plot(masses, observed, ".-", color="black")
        entries.insert(0, (line, "observed" if source == "data" else source))
    axes.set(yscale="log", xlabel=MASS_LABEL, xlim=band_masses[[0, -1]])
    axes.set_ylim(np.nanmin(bands) / 2, np.nanmax([*bands.flat, *observed]) * 2)
    return entries


def has_generic_limits(category: Category) -> bool:
    """Return whether `draw_limits` has anything to draw for `category`."""
    return any(point.expected_limits_fb for point in _select_generic_points(category))


def _select_category(result: HuntResult, model: str | None, tail: float, available: list[Category]) -> Category:
    if tail != 1:
        model = resolve_choice("model", model, dict.fromkeys(cut.model for cut in result.categories if cut.model))
    categories = {category.tail: category for category in available if category.model in (None, model)}
    return categories[resolve_choice("tail", tail, categories)]


def _shade_excluded_masses(category: Category, shown: tuple[float, float], *panels: Axes) -> list[LegendEntry]:
    if category.fit_range is None:
        return []
    intervals = [(shown[0], category.fit_range.low), (category.fit_range.high, shown[1])]
    spans = [
        axes.axvspan(low, high, color=EXCLUDED_COLOUR, linewidth=0, zorder=0)
        for low, high in intervals
        if low < high
        for axes in panels
    ]
    return [(span, "not fitted") for span in spans[:1]]


def _select_generic_points(category: Category) -> list[Point]:
    return [point for point in category.points if point.signal is None]


def _get_masses(points: list[Point]) -> Floats:
    return np.array([point.mass for point in points], float)


def draw_lumi_headline(axes: Axes, labels: Labels, subject: str, lumi: float | None) -> None:
    """Write the labels, and on the right any `subject` and the luminosity."""
    parts = (escape_label(subject), f"{lumi:g} fb$^{{-1}}$" if lumi else "")
    draw_headline(axes, labels, ", ".join(filter(None, parts)))
