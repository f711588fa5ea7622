"""Select and label the cells of a figure, which varies some settings and holds the others fixed."""

from tnad_coffea.study.results import CellResult, StudyResults

_SETTING_PREFIXES = {
    "latent_dim": "l = ",
    "bond_dim": "χ = ",
    "physical_dim": "d = ",
    "feature_map": "",
    "initialiser": "",
}


def format_settings(cell: CellResult, *settings: str) -> str:
    """Return the values of `settings` in the architecture of `cell`, such as "l = 4, laguerre"."""
    return ", ".join(f"{_SETTING_PREFIXES[setting]}{getattr(cell.architecture, setting)}" for setting in settings)


def format_fixed_settings(cell: CellResult, *varied_settings: str) -> str:
    """Return `format_settings` of all but `varied_settings`."""
    return format_settings(cell, *(setting for setting in _SETTING_PREFIXES if setting not in varied_settings))


def select_variations(results: StudyResults, reference: CellResult, *varied_settings: str) -> list[CellResult]:
    """Return the cells that equal `reference` in every setting but `varied_settings`."""
    fixed_settings = format_fixed_settings(reference, *varied_settings)
    return [cell for cell in results.cells if format_fixed_settings(cell, *varied_settings) == fixed_settings]


def group_into_panels(results: StudyResults, reference: CellResult, setting: str) -> dict[str, list[CellResult]]:
    """Return, by panel title, the cells that have one value of `setting`, any χ, and otherwise equal `reference`."""
    panels: dict[str, list[CellResult]] = {}
    for cell in select_variations(results, reference, setting, "bond_dim"):
        panels.setdefault(format_settings(cell, setting), []).append(cell)
    return panels


def get_first_cells_by_feature_map(results: StudyResults, latent_dim: int) -> dict[str, CellResult]:
    """Return the first cell of each feature map that was trained with this l."""
    cells: dict[str, CellResult] = {}
    for cell in results.cells:
        if cell.architecture.latent_dim == latent_dim:
            cells.setdefault(cell.architecture.feature_map, cell)
    return cells
