"""The settings of systematic variations. docs/systematics.md has examples."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Self

import awkward as ak
import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, model_validator
from scipy.special import ndtri

from tnad_coffea.events.columns import compute_offsets, flatten_column
from tnad_coffea.inputs.factors import Factor, evaluate_factor, list_factor_branches, parse_factor
from tnad_coffea.models.folds import hash_integers
from tnad_coffea.settings import Settings

MAX_VARIATIONS = 200
JET_FIELDS = ("jet_pt", "jet_mass", "jet_scale", "jet_resolution", "jet_resolution_factor")
type _OptionalFactor = Annotated[Factor | None, BeforeValidator(parse_factor)]


class Shift(Settings):
    """What one direction of a variation does to simulated events. Its parts apply together."""

    weight: _OptionalFactor = None
    """Multiplies each event's weight, which is not normalised again."""
    replaces: str | None = None
    """The branch of `Inputs.weights` that `weight` stands in for."""
    jet_pt: _OptionalFactor = None
    jet_mass: _OptionalFactor = None
    """Replace each jet's pT and mass. Without `jet_mass`, the mass changes in proportion to pT."""
    jet_scale: _OptionalFactor = None
    """Multiplies each jet's pT and mass."""
    jet_resolution: _OptionalFactor = None
    """The relative width of a further normal smearing of each jet's pT and mass."""
    jet_resolution_factor: _OptionalFactor = None
    """If given, `jet_resolution` is the simulation's own, and the smearing widens it by this factor."""
    constituent_scale: float = Field(default=1, ge=0.5, le=2)
    """Multiplies each constituent's pT. The jets' momenta stay as they are."""
    constituent_efficiency: float = Field(default=1, ge=0.5, le=1)
    """The fraction of constituents that are kept."""

    @model_validator(mode="after")
    def _validate_parts(self) -> Self:
        if self.replaces and self.weight is None:
            raise ValueError("replaces needs weight")
        if self.jet_resolution_factor is not None and self.jet_resolution is None:
            raise ValueError("jet_resolution_factor needs jet_resolution")
        return self

    @property
    def branches(self) -> list[str]:
        """The branches that it reads."""
        return [branch for field in ("weight", *JET_FIELDS) for branch in list_factor_branches(getattr(self, field))]

    @property
    def changes_jets(self) -> bool:
        """Whether it changes the jets' momenta."""
        return any(getattr(self, field) is not None for field in JET_FIELDS)

    @property
    def changes_constituents(self) -> bool:
        """Whether it changes what a model scores."""
        return (self.constituent_scale, self.constituent_efficiency) != (1, 1)

    def compute_jet_factors(self, events: ak.Array, jets: ak.Array) -> NDArray[np.float64]:
        """Return the factors (2, all jets) on the pT and on the mass of the file's own `jets`."""
        counts = np.diff(compute_offsets(jets["pt"]))
        factors = np.ones((2, counts.sum()))
        for index, (field, replacement) in enumerate([("pt", self.jet_pt), ("mass", self.jet_mass)]):
            if replacement is not None:
                stored = flatten_column(jets[field])
                factors[index:] = evaluate_factor(replacement, events, counts) / np.where(stored, stored, 1).astype(
                    float
                )
        if self.jet_scale is not None:
            factors *= evaluate_factor(self.jet_scale, events, counts)
        if self.jet_resolution is not None:
            width = evaluate_factor(self.jet_resolution, events, counts)
            if self.jet_resolution_factor is not None:
                width = width * np.sqrt(
                    np.maximum(evaluate_factor(self.jet_resolution_factor, events, counts) ** 2 - 1, 0)
                )
            uniform = draw_uniform(flatten_column(jets["eta"]), flatten_column(jets["phi"]))
            factors *= np.maximum(1 + width * ndtri(uniform), 0)
        return factors

    def vary_constituents(self, constituents: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return constituents (..., 100, 3) after the scale and the losses, hardest first."""
        varied = constituents.copy()
        if self.constituent_efficiency < 1:
            jets = varied.reshape(-1, *varied.shape[-2:])
            is_kept = jets[..., 0] > 0
            is_present = is_kept.copy()
            is_kept[is_present] = draw_uniform(*jets[is_present][:, 1:].T) < self.constituent_efficiency
            kept = jets[is_kept]
            jets[:] = 0
            jets[np.arange(jets.shape[1]) < is_kept.sum(axis=1, keepdims=True)] = kept
        varied[..., 0] *= np.float32(self.constituent_scale)
        return varied


class Variation(Settings):
    """One source of uncertainty. Without `down`, the hunt mirrors `up`.

    >>> Variation(up={"jet_scale": 1.02}, down={"jet_scale": 0.98}).up.changes_jets
    True
    """

    up: Shift
    down: Shift | None = None


def iter_shifts(variations: Mapping[str, Variation]) -> Iterator[tuple[str, Shift]]:
    """Yield each direction of each variation, under its label in the histograms: `NAME_up` or `NAME_down`."""
    for name, variation in variations.items():
        yield f"{name}_up", variation.up
        if variation.down:
            yield f"{name}_down", variation.down


def draw_uniform(eta: NDArray[np.float32], phi: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return numbers in (0, 1) that look random, and depend only on each direction, so not on the chunks."""
    keys = eta.view(np.uint32).astype(np.uint64) << np.uint64(32) | phi.view(np.uint32)
    return ((hash_integers(keys) >> np.uint64(12)) + 0.5) / 2.0**52
