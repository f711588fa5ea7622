"""The hunt's tables, for the terminal and the page."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby

from tnad_coffea.hunt.result import (
    Category,
    Closure,
    ClosureCheck,
    CutResult,
    Fit,
    HuntResult,
    Reach,
    TriggerTurnOn,
    Verdict,
)
from tnad_coffea.report.tables import MISSING_VALUE, format_number, format_percent
from tnad_coffea.tables import Table

MIN_RELATIVE_ERROR = 0.01  # smaller ones are shown as this


def format_function(fit: Fit) -> str:
    """Return a fit's function, such as "dijet, 4 + turn-on"."""
    return f"{fit.family.replace('_', ' ')}, {fit.order}" + (" + turn-on" if fit.turn_on else "")


def format_plateau(trigger: TriggerTurnOn) -> str:
    """Return the measured turn-on in one sentence."""
    return (
        f"In the {trigger.sample}, the triggers reach their plateau of {trigger.plateau_efficiency:.1%} at "
        f"{trigger.plateau_start:.0f} GeV. No fit starts below that."
    )


def format_closure_verdict(closure: Closure | None) -> str:
    """Return the closure test's verdict, followed by a line for each thing to fix; empty if there was no such test."""
    if closure is None:
        return ""
    if closure.ready:
        return "Ready to unblind: every check passed. Repeat `tnad run` with --unblind, and keep these settings."
    failures = [check for check in closure.checks if not check.passed]
    lines = [f"{check.subject}: {check.finding}. {check.remedy}" for check in failures]
    return "\n".join(["Not ready to unblind. See docs/closure.md.", *lines])


def list_exclusions(result: HuntResult) -> list[str]:
    """Return a sentence for each signal family that has a theory curve: the masses that are excluded."""

    def format_ranges(ranges: list[tuple[float, float]]) -> str:
        return " and ".join(f"{low:.0f} to {high:.0f} GeV" for low, high in ranges) or "no mass"

    sentences = []
    for limit in (limit for limit in result.signal_families if limit.theory):
        sentence = f"{limit.family}: at 95% CL, {format_ranges(limit.expected_excluded)} expected to be excluded"
        if limit.observed_excluded is not None:
            sentence += f", and {format_ranges(limit.observed_excluded)} excluded by the {result.source}"
        sentences.append(f"{sentence}, of {limit.points[0].mass:g} to {limit.points[-1].mass:g} GeV tested.")
    return sentences


def list_problems(result: HuntResult) -> list[str]:
    """Return a line for each cut and each reason why it lacks a result."""
    lines = []
    for category in result.categories:
        if category.problem:
            lines.append(f"No result for {category.cut_label}: {category.problem}.")
        signals_by_cause = defaultdict(list)
        for point in category.points:
            if point.problem:
                signals_by_cause["limit" if point.observed else "result", point.problem].append(point.signal_label)
        for reach in _select_reaches(result, category):
            is_reported = reach.signal in signals_by_cause.get(("result", reach.problem or ""), ())
            if reach.problem and reach.problem != category.problem and not is_reported:
                signals_by_cause["5σ cross-section", reach.problem].append(reach.signal)
        for (missing, problem), signals in signals_by_cause.items():
            lines.append(f"No {missing} for {_format_signals(signals)} with {category.cut_label}: {problem}.")
    return lines


def build_closure_table(closure: Closure | None) -> Table:
    """Return each check of the closure test."""

    def format_row(check: ClosureCheck) -> list[str]:
        return [check.kind, check.subject, "passed" if check.passed else "FAILED", check.finding]

    groups = _group_rows(closure.checks if closure else [], lambda check: check.kind, format_row)
    return Table("Closure test on the sideband", ["check", "of", "result", "finding"], groups, label_column_count=4)


def build_verdict_table(result: HuntResult) -> Table:
    """Return each model's largest excess, with its local and global significance."""

    def format_row(verdict: Verdict) -> list[str]:
        observed = verdict.point.observed
        assert observed
        global_cells = [MISSING_VALUE, "toys = 0"]
        if verdict.global_p_value is not None:
            global_cells = [
                f"{'≤ ' * verdict.is_bound}{verdict.global_p_value:.2g}",
                f"{'≥ ' * verdict.is_bound}{verdict.global_significance:.1f}σ",
            ]
        return [
            verdict.model or MISSING_VALUE,
            "no cut" if verdict.tail == 1 else f"tail < {format_percent(verdict.tail)}",
            verdict.point.signal_label,
            f"{format_number(observed.events)} ± {format_number(observed.error)}",
            f"{observed.p_value:.2g}",
            f"{observed.significance:.1f}σ",
            str(verdict.trials),
            *global_cells,
        ]

    header = ["model", "cut", "signal", "events", "local p", "local", "trials", "global p", "global"]
    groups = _group_rows(result.verdicts, bool, format_row)
    return Table(f"Largest excess in the {result.source}", header, groups, label_column_count=3)


def build_fit_table(result: HuntResult) -> Table:
    """Return each cut's range, best function and goodness of fit."""
    is_observed = result.source != "simulation"

    def format_row(category: Category) -> list[str]:
        fit = category.fit
        fit_range = category.fit_range
        cells = [
            category.cut_label,
            f"{fit_range.low:g}–{fit_range.high:g}" if fit_range else MISSING_VALUE,
            fit_range.start_reason if fit_range else MISSING_VALUE,
            format_function(fit) if fit else MISSING_VALUE,
            format_number(sum(category.counts) if category.counts else None),
        ]
        if not is_observed:
            return cells
        if fit and fit.goodness:
            cells += [f"{fit.goodness.deviance:.1f} / {fit.goodness.groups}", f"{fit.goodness.p_value:.2g}"]
        else:
            cells += [MISSING_VALUE] * 2
        if (point := category.largest_excess) and point.observed:
            return [*cells, f"{point.observed.significance:.1f}σ at {point.signal_label}"]
        return [*cells, "no result"]

    header = ["cut", "range [GeV]", "start from", "best function", "events"]
    header += ["deviance / bins", "fit p", "largest local excess"] if is_observed else []
    title = f"Background fits: {result.source}" + (f", {result.lumi:g} fb⁻¹" if result.lumi else "")
    return Table(title, header, _group_rows(result.categories, _get_model, format_row), label_column_count=4)


def build_reach_table(result: HuntResult) -> Table:
    """Return each signal dataset's 5σ cross-section under each cut."""
    signals = list(dict.fromkeys(reach.signal for reach in result.reach))

    def format_cell(reach: Reach) -> str:
        if reach.xsec_fb is None:
            return MISSING_VALUE
        error = max(reach.relative_error or 0, MIN_RELATIVE_ERROR)
        gain = f" (×{reach.gain:.2f})" if reach.gain and reach.model else ""
        return f"{format_number(reach.xsec_fb)} ±{error:.0%}{gain}"

    def format_row(category: Category) -> list[str]:
        return [category.cut_label, *map(format_cell, _select_reaches(result, category))]

    title = f"σ·B in fb for 5σ at {result.reach_lumi or 0:g} fb⁻¹ (× gain over no cut)"
    return Table(title, ["cut", *signals], _group_rows(result.categories if signals else [], _get_model, format_row))


def build_limit_tables(result: HuntResult) -> list[Table]:
    """Return a table of limits under each cut, for each signal dataset that has any."""
    points = [point for category in result.categories for point in category.points if point.expected_limits_fb]
    signals = dict.fromkeys(point.signal for point in points if point.signal is not None and not point.is_interpolated)
    return [_build_limit_table(result, signal) for signal in signals]


def _build_limit_table(result: HuntResult, signal: str) -> Table:
    header = ["cut", "expected", "68% band"]
    header += ["observed", "fitted", "local"] if result.source != "simulation" else []

    def format_row(category: Category) -> list[str]:
        point = next((point for point in category.points if point.signal == signal), None)
        if not (point and point.expected_limits_fb):
            return [category.cut_label, *[MISSING_VALUE] * (len(header) - 1)]
        _, low, median, high, _ = map(format_number, point.expected_limits_fb)
        cells = [category.cut_label, median, f"{low} – {high}"]
        if observed := point.observed:
            cells += [format_number(observed.limit_fb), format_number(observed.xsec_fb)]
            cells.append(f"{observed.significance:.1f}σ")
        return cells

    groups = _group_rows(result.categories, _get_model, format_row)
    return Table(f"{signal}: 95% CL limits on σ·B, in fb", header, groups)


def _format_signals(labels: list[str]) -> str:
    return ", ".join(labels) if len(labels) <= 4 else f"{len(labels)} signals ({labels[0]}, …, {labels[-1]})"


def _get_model(cut: CutResult) -> str | None:
    return cut.model


def _select_reaches(result: HuntResult, category: Category) -> list[Reach]:
    return [reach for reach in result.reach if (reach.model, reach.tail) == (category.model, category.tail)]


def _group_rows[T](
    items: Iterable[T], get_key: Callable[[T], object], format_row: Callable[[T], list[str]]
) -> list[list[list[str]]]:
    return [[format_row(item) for item in group] for _, group in groupby(items, get_key)]
