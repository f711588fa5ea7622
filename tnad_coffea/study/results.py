"""What a study measures, as study.json holds it. docs/study.md describes the fields."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from pydantic import JsonValue

from tnad_coffea.models.paper import FidelityArchitecture
from tnad_coffea.models.provenance import FitRecord
from tnad_coffea.settings import Settings
from tnad_coffea.tables import Table, TabularDisplay

FORMAT_VERSION = 1
WORKING_POINTS = (0.8, 0.6)  # signal efficiencies, as in the paper's table
CURVE_POINTS = tuple(i / 100 for i in range(2, 101, 2))
SCORE_EDGES = tuple(np.geomspace(1e-3, 1e3, 121).tolist())


class SeedStatistics(Settings):
    """A quantity's mean over the seeds, and its sample standard deviation, which is None for one seed."""

    mean: float
    std: float | None

    @classmethod
    def from_values(cls, values: Iterable[float]) -> Self:
        """Return the statistics of one value for each seed."""
        values = list(values)
        std = float(np.std(values, ddof=1)) if len(values) > 1 else None
        return cls(mean=float(np.mean(values)), std=std)

    def format_value(self, decimals: int = 3) -> str:
        """Return the mean ± the standard deviation.

        >>> SeedStatistics(mean=0.95712, std=0.0041).format_value()
        '0.957±0.004'
        """
        mean = f"{self.mean:,.{decimals}f}"
        return mean if self.std is None else f"{mean}±{self.std:,.{decimals}f}"


class RejectionStatistics(SeedStatistics):
    """1/ε_b."""

    is_lower_bound: bool = False
    """No background passed for at least one seed, which then counts with its 95% CL bound."""


class Separation(Settings):
    """How well one score separates one signal from the background."""

    auc: SeedStatistics
    auc_by_seed: tuple[float, ...]
    matched_auc: SeedStatistics | None
    """Against background of the same m_jj; None where the files have no m_jj, or too little background."""
    rejections: tuple[RejectionStatistics, ...]
    """At `working_points`."""
    curve: tuple[SeedStatistics | None, ...]
    """1/ε_b at `curve_points`; None where fewer than ten effective background events pass for some seed."""


class CellResult(Settings):
    """One architecture, fitted once for each seed."""

    architecture: FidelityArchitecture
    fits: tuple[FitRecord, ...]
    """One for each seed."""
    training_loss: SeedStatistics
    """At the epoch of lowest validation loss, like `validation_loss`."""
    validation_loss: SeedStatistics
    separation: dict[str, Separation]
    """By signal."""
    background_scores: tuple[float, ...]
    """The fraction of events in each bin of `score_edges`, over all seeds. The outer bins include overflow."""
    signal_scores: dict[str, tuple[float, ...]]


class BaselineResult(Settings):
    """A score that the cells are compared with."""

    name: str
    latent_dim: int | None
    """None for a score that does not come from the study's own latents."""
    separation: dict[str, Separation]


class InferenceCost(Settings):
    """The size and the run time of one stage of inference."""

    parameters: int
    microseconds: float
    """For each event of a large batch."""


class LatentResult(Settings):
    """The results that the cells of one l share. The encoder's entries are None where the inputs are latents."""

    latent_dim: int
    autoencoder_fit: FitRecord | None
    encoder: InferenceCost | None
    mps: InferenceCost
    """Of the first cell with this l."""


class NamedScore(NamedTuple):
    """A row of a study's comparison: a representative cell, or a baseline."""

    latent_dim: int | None
    name: str
    separation: dict[str, Separation]


class StudyResults(TabularDisplay, Settings):
    """The contents of study.json, which `StudyResults.model_validate_json` reads."""

    format_version: int = FORMAT_VERSION
    versions: dict[str, str]
    settings: dict[str, JsonValue]
    training_events: int
    background_events: int
    signal_events: dict[str, int]
    working_points: tuple[float, ...] = WORKING_POINTS
    curve_points: tuple[float, ...] = CURVE_POINTS
    score_edges: tuple[float, ...] = SCORE_EDGES
    latents: tuple[LatentResult, ...]
    cells: tuple[CellResult, ...]
    baselines: tuple[BaselineResult, ...]
    notes: tuple[str, ...]
    """Which results are omitted because the inputs lack what they need."""

    @property
    def representative_cells(self) -> dict[int, CellResult]:
        """By l, its first cell, which represents it in tables and figures."""
        cells: dict[int, CellResult] = {}
        for cell in self.cells:
            cells.setdefault(cell.architecture.latent_dim, cell)
        return cells

    def group_scores(self) -> list[list[NamedScore]]:
        """Return a group for each l, of its representative cell and its baselines, and one of the other baselines."""
        groups: dict[int | None, list[NamedScore]] = {
            latent_dim: [NamedScore(latent_dim, f"MPS, χ = {cell.architecture.bond_dim}", cell.separation)]
            for latent_dim, cell in self.representative_cells.items()
        }
        for baseline in self.baselines:
            score = NamedScore(baseline.latent_dim, baseline.name, baseline.separation)
            groups.setdefault(baseline.latent_dim, []).append(score)
        return list(groups.values())

    def to_table(self) -> Table:
        """Return a table of the inclusive AUCs of `group_scores`."""

        def format_row(score: NamedScore) -> list[str]:
            aucs = [separation.auc.format_value() for separation in score.separation.values()]
            return [str(score.latent_dim or "–"), score.name, *aucs]

        groups = [list(map(format_row, group)) for group in self.group_scores()]
        title = f"Inclusive AUC (cells: {len(self.cells)})"
        return Table(title, ["l", "score", *self.signal_events], groups, label_column_count=2)
