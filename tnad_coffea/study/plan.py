"""What a study trains: grids of cells, each of which is one architecture over several seeds."""

from itertools import product
from math import prod
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tnad_coffea.analysis.sampler import FitRole
from tnad_coffea.events.selection import Selection
from tnad_coffea.inputs.settings import Inputs
from tnad_coffea.models.feature_maps import FeatureMap
from tnad_coffea.models.initialisers import Initialiser
from tnad_coffea.models.paper import BondDim, FidelityArchitecture, LatentDim, PhysicalDim
from tnad_coffea.settings import Settings
from tnad_coffea.training.pipeline import Training
from tnad_coffea.training.recipes import PaperSchedules

MAX_CELLS = 1000

type NonEmptyTuple[T] = Annotated[tuple[T, ...], Field(min_length=1, max_length=32)]
Baseline = Literal["reconstruction", "one_class_svm", "isolation_forest", "gaussian_mixture", "mjj"]


class ArchitectureGrid(Settings):
    """Every combination of these values."""

    latent_dim: NonEmptyTuple[LatentDim] = (8,)
    bond_dim: NonEmptyTuple[BondDim] = (32,)
    physical_dim: NonEmptyTuple[PhysicalDim] = (3,)
    feature_map: NonEmptyTuple[FeatureMap] = ("laguerre",)
    initialiser: NonEmptyTuple[Initialiser] = ("unitary",)


class Study(PaperSchedules):
    """Every setting that affects a study's results."""

    train: tuple[str, ...] = ()
    """Independent samples of the background: filesets, ROOT files or HDF5 files."""
    test: tuple[str, ...] = ()
    """The same, for evaluation. A fileset may also list signals."""
    signals: tuple[str, ...] = ()
    """Further files or filesets, all of which are signals."""
    role: FitRole | None = None
    unblind: bool = False
    """Allow collision data as the test background, which shows its signal region."""
    seeds: int = Field(default=5, ge=1, le=100)
    grid: NonEmptyTuple[ArchitectureGrid] = (ArchitectureGrid(),)
    baselines: tuple[Baseline, ...] = ("reconstruction", "one_class_svm", "isolation_forest", "gaussian_mixture", "mjj")
    models: tuple[str, ...] = ("search",)
    """Trained models to evaluate as further baselines."""
    training: Training = Training()
    selection: Selection = Selection()
    inputs: Inputs = Inputs()

    @model_validator(mode="after")
    def _validate_cell_count(self) -> Self:
        cell_count = sum(prod(map(len, grid.model_dump().values())) for grid in self.grid)
        if cell_count > MAX_CELLS:
            raise ValueError(f"the grids have {cell_count} cells, and the limit is {MAX_CELLS}")
        return self

    def list_cells(self, latent_dim: int | None = None) -> list[FidelityArchitecture]:
        """Return each distinct cell, in the order of the grids. A `latent_dim` that is given overrides theirs."""
        overrides = {"latent_dim": (latent_dim,)} if latent_dim else {}
        grids = [grid.model_dump() | overrides for grid in self.grid]
        rows = dict.fromkeys(row for grid in grids for row in product(*grid.values()))
        return [FidelityArchitecture.model_validate(dict(zip(grids[0], row, strict=True))) for row in rows]
