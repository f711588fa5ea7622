"""The settings of a hunt. Masses are in GeV, cross-sections in fb and luminosities in fb⁻¹."""

import zlib
from typing import Annotated, Self, get_args

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from tnad_coffea.hunt.families import Family
from tnad_coffea.results.labels import Labels
from tnad_coffea.settings import Settings, SortedUnique

MAX_MASS_COUNT = 500
MAX_TOY_COUNT = 1_000_000
Luminosity = Annotated[float, Field(ge=1e-6, le=1e5)]
Order = Annotated[int, Field(ge=2, le=5)]


class Uncertainties(Settings):
    """The signal's relative uncertainties, each one log-normal nuisance parameter."""

    lumi: float = Field(default=0.016, ge=0, le=0.5)
    efficiency: float = Field(default=0.1, ge=0, le=0.5)
    mass_scale: float = Field(default=0.01, ge=0, le=0.1)
    mass_resolution: float = Field(default=0.1, ge=0, le=0.5)


class LabelledSettings(Settings):
    """What every search takes from its run, unless it is set."""

    lumi: Luminosity | None = None
    """The data's luminosity, to which simulation is scaled."""
    sqrt_s: float = Field(default=13_000.0, ge=1000, le=200_000)
    """If not set, `labels.energy` applies."""
    labels: Labels = Labels()
    seed: int = Field(default=0, ge=0)


class HuntSettings(LabelledSettings):
    """The fit, the scan and what to inject.

    >>> HuntSettings(orders=[4, 3]).orders
    (3, 4)
    """

    reach_lumi: Luminosity | None = None
    """For the 5σ cross-sections. Defaults to `lumi`."""
    models: tuple[str, ...] = ()
    """Defaults to all of the run's."""
    tails: Annotated[tuple[PositiveFloat, ...], SortedUnique] | None = None
    """The cuts to try besides none. Defaults to all that the run stored."""

    mjj_min: PositiveFloat = 1300.0
    """The lowest start of any fit."""
    mjj_max: PositiveFloat | None = None
    """Defaults to 0.7 √s."""
    bin_width: Annotated[float, Field(ge=0, le=0.5)] | None = None
    """Stored bins are merged to about this fraction of m_jj. Defaults to 0.6 of the generic `width`."""
    mjj_edges: Annotated[tuple[PositiveFloat, ...], SortedUnique, Field(min_length=2)] | None = None
    """Some of the stored edges, instead of the three settings above."""
    turn_on: bool = True
    """Whether to search for the end of a turn-on above `mjj_min`, and to profile a term for what is left of it."""
    families: Annotated[tuple[Family, ...], SortedUnique, Field(min_length=1)] = get_args(Family)
    """The families of background functions that are profiled."""
    orders: Annotated[tuple[Order, ...], SortedUnique, Field(min_length=1)] = (3, 4, 5)
    """The numbers of parameters of each family that are profiled."""
    f_test_level: float = Field(default=0.32, gt=0, lt=1)
    """The p-value at which an extra parameter pays for its penalty. The default is a penalty of one in −2 ln L."""
    min_events: int = Field(default=30, ge=10)

    masses: Annotated[tuple[PositiveFloat, ...], SortedUnique, Field(max_length=MAX_MASS_COUNT)] | None = None
    """Defaults to steps of 0.8 widths, from three widths above the start of the fit to 0.46 √s."""
    width: float = Field(default=0.05, ge=0.005, le=0.2)
    """The generic Gaussian's standard deviation, over its mass."""
    uncertainties: Uncertainties = Uncertainties()

    toys: int = Field(default=2000, ge=0, le=MAX_TOY_COUNT)
    """For the global p-value. With none, there are only local ones."""
    local_toys: int = Field(default=1500, ge=200, le=100_000)
    """For the p-value and the limits of each sparse point."""

    inject: str | None = None
    """A signal dataset's name, or the mass of a generic resonance, to add to pseudo-data."""
    inject_fb: Annotated[float, Field(ge=0, le=1e9)] | None = None
    """Defaults to the dataset's own cross-section."""
    inject_events: bool = False
    """Whether to add the dataset's events to the real data instead, and calibrate again."""
    recalibrate: bool = True
    """Whether limits allow for what a signal would do to a calibration that was fitted to the data."""
    theory: dict[str, Annotated[tuple[tuple[PositiveFloat, PositiveFloat], ...], SortedUnique]] = Field(
        default_factory=dict
    )
    """By signal family, pairs of mass and σ·B. Defaults to the datasets' own cross-sections."""

    @model_validator(mode="after")
    def _validate_injection(self) -> Self:
        if (self.inject_fb is not None or self.inject_events) and self.inject is None:
            raise ValueError(
                f"{'inject_events' if self.inject_events else 'inject_fb'} needs inject, the signal to add"
            )
        return self

    def create_rng(self, *purpose: object) -> np.random.Generator:
        """Return an independent stream for each `purpose`, so that no result depends on which others are computed."""
        return np.random.default_rng([self.seed, zlib.crc32(repr(purpose).encode())])
