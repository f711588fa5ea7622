"""Write a hunt's files, and format its summary for the terminal."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tnad_coffea.hunt.result import HuntResult
from tnad_coffea.names import make_safe_names
from tnad_coffea.report.html import Plot, write_page
from tnad_coffea.report.hunt import family_figures, figures, tables


def write_hunt_files(result: HuntResult, directory: Path) -> None:
    """Write hunt.json, hunt.html and figures/ into an existing, empty `directory`."""
    (directory / "hunt.json").write_text(result.model_dump_json(indent=1), encoding="utf-8")
    title = "Closure test before unblinding" if result.source == "sideband" else "Dijet bump hunt"
    write_page(directory / "hunt.html", "hunt", title, _iter_plots(result), result=result, tables=tables)


def format_hunt_summary(result: HuntResult) -> str:
    """Return the hunt's main tables as plain text, followed by the closure test's verdict if there is one."""
    builders = (
        tables.build_fit_table,
        tables.build_reach_table,
        tables.build_verdict_table,
    )
    summary_tables = [build_table(result) for build_table in builders] + [tables.build_closure_table(result.closure)]
    parts = [table.to_text() for table in summary_tables if table.groups]
    if trigger := result.trigger:
        parts.insert(0, tables.format_plateau(trigger))
    return "\n".join([*parts, *tables.list_exclusions(result), tables.format_closure_verdict(result.closure)]).rstrip()


def list_hunt_warnings(result: HuntResult) -> list[str]:
    """Return the reason for each missing result, then the warnings of the run and of the hunt."""
    return [*tables.list_problems(result), *result.notes]


def _iter_plots(result: HuntResult) -> Iterator[Plot]:
    models = list(dict.fromkeys(category.model for category in result.categories if category.model is not None))
    stems = dict(zip([None, *models], make_safe_names(["uncut", *models]), strict=True))
    for verdict in result.verdicts:
        draw = partial(figures.draw_p_values, result, verdict.model)
        description = f"{verdict.model or 'no cut'}: local p-values"
        yield Plot("excess", "", f"hunt_p_values_{stems[verdict.model]}", description, draw)
    for model in models if result.reach else ():
        draw = partial(figures.draw_reach, result, model)
        yield Plot("reach", "", f"hunt_reach_{stems[model]}", f"{model}: cross-sections for 5σ", draw)
    for number, limit in enumerate(result.signal_families, start=1):
        draw = partial(family_figures.draw_exclusion, result, limit.family)
        yield Plot("exclusion", "", f"hunt_exclusion_{number}", f"{limit.family}: limits against mass", draw)
    signals = family_figures.list_signals_with_impacts(result)
    for signal, stem in zip(signals, make_safe_names(signals), strict=True):
        draw = partial(family_figures.draw_impacts, result, signal)
        yield Plot("impacts", "", f"hunt_impacts_{stem}", f"{signal}: pulls and impacts", draw)
    if result.trigger:
        yield Plot("trigger", "", "hunt_turn_on", "the triggers' turn-on", partial(figures.draw_turn_on, result))
    for category in result.categories:
        stem = stems[category.model] + (f"_{category.tail}" if category.tail < 1 else "")
        row = stem if result.lumi and result.source != "sideband" else ""
        if category.fit:
            draw = partial(figures.draw_fit, result, category.model, category.tail)
            yield Plot("fits", row, f"hunt_fit_{stem}", f"{category.cut_label}: spectrum and fit", draw)
        if figures.has_generic_limits(category):
            draw = partial(figures.draw_limits, result, category.model, category.tail)
            yield Plot("fits", row, f"hunt_limits_{stem}", f"{category.cut_label}: limits", draw)
