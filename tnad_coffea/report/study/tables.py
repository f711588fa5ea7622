"""A study's tables. Every ± is a standard deviation over seeds."""

from collections.abc import Callable
from itertools import groupby
from math import floor, log10

from tnad_coffea.report.tables import MISSING_VALUE
from tnad_coffea.study.results import CellResult, InferenceCost, NamedScore, Separation, StudyResults
from tnad_coffea.tables import Table


def format_study_summary(results: StudyResults) -> str:
    """Return a study's AUC table as plain text, without `results.notes`."""
    return build_auc_table(results).to_text()


def build_auc_table(results: StudyResults) -> Table:
    """Return each score's inclusive AUC for each signal, and the matched one if the inputs have m_jj."""
    if any(separation.matched_auc for cell in results.cells for separation in cell.separation.values()):
        title = "AUC, inclusive and at matched m_jj"
        return _build_comparison_table(results, title, ["inclusive", "matched"], _format_aucs)
    return _build_comparison_table(results, "AUC", ["AUC"], lambda separation: [separation.auc.format_value(4)])


def build_rejection_table(results: StudyResults) -> Table:
    """Return each score's inclusive 1/ε_b for each signal, at `results.working_points`."""
    columns = [f"ε_s = {efficiency:g}" for efficiency in results.working_points]
    return _build_comparison_table(results, "Background rejection 1/ε_b, inclusive", columns, _format_rejections)


def build_cell_table(results: StudyResults) -> Table:
    """Return every cell's epoch counts, losses and inclusive AUCs, grouped by l, feature map and initialiser."""

    def get_group_key(cell: CellResult) -> tuple[int, str, str]:
        return cell.architecture.latent_dim, cell.architecture.feature_map, cell.architecture.initialiser

    cells = sorted(results.cells, key=get_group_key)
    groups = [[[*map(str, key), *_format_cell(cell)] for cell in group] for key, group in groupby(cells, get_group_key)]
    header = ["l", "feature map", "initialiser", "d", "χ", "epochs", "training\nloss", "validation\nloss"]
    header += [f"{signal}\nAUC" for signal in results.signal_events]
    return Table("Every cell", header, groups, label_column_count=3)


def build_cost_table(results: StudyResults) -> Table:
    """Return the parameter count and the time for each event of the encoder and the MPS, for each l."""
    rows = []
    for latent in results.latents:
        bond_dim = results.representative_cells[latent.latent_dim].architecture.bond_dim
        rows.append([str(latent.latent_dim), str(bond_dim), *_format_cost(latent.encoder), *_format_cost(latent.mps)])
    header = ["l", "χ", *(f"{stage}\n{unit}" for stage in ("encoder", "MPS") for unit in ("parameters", "µs an event"))]
    return Table("Size and inference time", header, [rows], label_column_count=0)


def _build_comparison_table(
    results: StudyResults, title: str, columns: list[str], format_separation: Callable[[Separation], list[str]]
) -> Table:
    """Return a row for each of `results.group_scores`, with `columns` repeated for each signal."""

    def format_row(score: NamedScore) -> list[str]:
        numbers = [text for separation in score.separation.values() for text in format_separation(separation)]
        return [str(score.latent_dim or MISSING_VALUE), score.name, *numbers]

    header = ["l", "score"]
    for signal in results.signal_events:
        header += [f"{signal}\n{columns[0]}", *(f"\n{column}" for column in columns[1:])]
    groups = [list(map(format_row, group)) for group in results.group_scores()]
    return Table(title, header, groups, label_column_count=2)


def _format_aucs(separation: Separation) -> list[str]:
    return [auc.format_value() if auc else MISSING_VALUE for auc in (separation.auc, separation.matched_auc)]


def _format_rejections(separation: Separation) -> list[str]:
    texts = []
    for rejection in separation.rejections:
        decimals = max(2 - floor(log10(rejection.mean)), 0)  # three significant digits
        texts.append(">" * rejection.is_lower_bound + rejection.format_value(decimals))
    return texts


def _format_cell(cell: CellResult) -> list[str]:
    sizes = [str(cell.architecture.physical_dim), str(cell.architecture.bond_dim)]
    epoch_counts = [len(fit.validation_losses) for fit in cell.fits]
    epoch_range = "–".join(map(str, sorted({min(epoch_counts), max(epoch_counts)})))
    statistics = [cell.training_loss, cell.validation_loss, *(value.auc for value in cell.separation.values())]
    return [*sizes, epoch_range, *(value.format_value() for value in statistics)]


def _format_cost(cost: InferenceCost | None) -> list[str]:
    return [f"{cost.parameters:,}", f"{cost.microseconds:.2f}"] if cost else [MISSING_VALUE] * 2
