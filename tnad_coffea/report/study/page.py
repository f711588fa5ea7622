"""Write a study's study.json, study.html and figures."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tnad_coffea.names import make_safe_names
from tnad_coffea.report.html import Plot, write_page
from tnad_coffea.report.study import figures, tables
from tnad_coffea.report.study.cells import (
    format_fixed_settings,
    get_first_cells_by_feature_map,
    group_into_panels,
    select_variations,
)
from tnad_coffea.results.labels import Labels
from tnad_coffea.study.results import StudyResults


def write_study_files(results: StudyResults, labels: Labels, directory: Path) -> None:
    """Write study.json, study.html and figures/ into the existing, empty `directory`."""
    (directory / "study.json").write_text(results.model_dump_json(), encoding="utf-8")
    plots = _iter_figures(results, labels)
    write_page(directory / "study.html", "study", "Tensor-network study", plots, results=results, tables=tables)


def _iter_figures(results: StudyResults, labels: Labels) -> Iterator[Plot]:
    for latent_dim, cell in results.representative_cells.items():
        yield from _iter_loss_figures(results, labels, latent_dim)
        draw = partial(figures.draw_roc_by_signal, results, latent_dim, labels=labels)
        yield Plot("signals", "", f"roc_by_signal_l{latent_dim}", format_fixed_settings(cell), draw)
    for signal, safe_name in zip(results.signal_events, make_safe_names(results.signal_events), strict=True):
        yield from _iter_signal_figures(results, labels, signal, safe_name)
    yield Plot("cost", "", "cost", "time and size by l", partial(figures.draw_inference_cost, results, labels=labels))


def _iter_loss_figures(results: StudyResults, labels: Labels, latent_dim: int) -> Iterator[Plot]:
    for feature_map, cell in get_first_cells_by_feature_map(results, latent_dim).items():
        section = "losses" if len(group_into_panels(results, cell, "initialiser")) > 1 else "single_panel_losses"
        description = f"training loss: {format_fixed_settings(cell, 'initialiser', 'bond_dim')}"
        draw = partial(figures.draw_training_losses, results, latent_dim, feature_map, labels=labels)
        yield Plot(section, "", f"loss_l{latent_dim}_{feature_map}", description, draw)


def _iter_signal_figures(results: StudyResults, labels: Labels, signal: str, safe_name: str) -> Iterator[Plot]:
    first_cell = results.cells[0]
    section = "scores" if len(group_into_panels(results, first_cell, "feature_map")) > 1 else "single_panel_scores"
    description = f"{signal}: {format_fixed_settings(first_cell, 'feature_map', 'bond_dim')}"
    draw = partial(figures.draw_score_distributions, results, signal, labels=labels)
    yield Plot(section, "", f"scores_{safe_name}", description, draw)
    for latent_dim, cell in results.representative_cells.items():
        for setting in ("bond_dim", "physical_dim"):
            if len(select_variations(results, cell, setting)) > 1:
                fixed_settings = format_fixed_settings(cell, setting)
                stem = f"roc_by_{setting}_l{latent_dim}_{safe_name}"
                draw = partial(figures.draw_roc_by_setting, results, setting, signal, latent_dim, labels=labels)
                yield Plot("sizes", setting + fixed_settings, stem, f"{signal}: {fixed_settings}", draw)
    if len(results.representative_cells) > 1:
        draw = partial(figures.draw_roc_by_setting, results, "latent_dim", signal, labels=labels)
        yield Plot("latents", "", f"roc_by_latent_dim_{safe_name}", signal, draw)
