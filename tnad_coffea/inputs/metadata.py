"""The keys of a dataset's `metadata` that this package reads."""

import difflib
from collections.abc import Mapping
from typing import Any, Literal, Self

import awkward as ak
import pydantic

from tnad_coffea.errors import ConfigError
from tnad_coffea.events.columns import get_source_name
from tnad_coffea.results.run import Role
from tnad_coffea.settings import format_validation_error

# A key that resembles a missing one is refused: ignoring it would silently change a yield.
SYNONYMS = {"role": [], "xsec": ["xs", "xsection", "xsec_pb", "crosssection"]}
MIN_SIMILARITY = 0.75
MIN_FAMILY_MASS = 100


class Metadata(pydantic.BaseModel, frozen=True, allow_inf_nan=False):
    """A dataset's role and normalisation. Other keys are the analyst's own."""

    role: Role | None = None
    """By default background if the files have `genWeight`, and otherwise data."""
    xsec: pydantic.PositiveFloat | None = None
    """In pb. Without it, the dataset keeps its generator weights."""
    sum_of_weights: pydantic.PositiveFloat | Literal["genWeight"] | None = None
    """The sum of generator weights before any skim, over all the dataset's files; or "genWeight" if there was no skim.
    By default it is read from `Runs`."""
    gen_model: str | None = None
    """Which model to read from files that hold a scan: the part of a branch's name after `GenModel_`."""
    family: str | None = None
    """Signals of one family are one model at several masses, and get a limit against mass."""
    mass: float | None = None
    """In GeV. Without a `family`, it is the analyst's own key, and is None here."""

    @pydantic.model_validator(mode="after")
    def _validate_family(self) -> Self:
        if self.family is not None and (self.mass or 0) < MIN_FAMILY_MASS:
            raise ValueError(f"a dataset with a family needs its mass in GeV, of at least {MIN_FAMILY_MASS}")
        return self

    @pydantic.model_validator(mode="before")
    @classmethod
    def _validate_key_spelling(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for expected in SYNONYMS.keys() - values.keys():
            for key in values:
                if difflib.get_close_matches(str(key).lower(), [expected, *SYNONYMS[expected]], cutoff=MIN_SIMILARITY):
                    raise ValueError(f"{key!r} looks like a misspelling of {expected!r}")
        if values.get("family") is None:
            values = values | {"mass": None}
        role = values.get("role")
        return values | {"role": role.strip().lower()} if isinstance(role, str) else values

    @classmethod
    def from_chunk_metadata(cls, metadata: Mapping[str, Any]) -> Metadata:
        """Return the validated part of `events.metadata`."""
        try:
            return cls.model_validate(dict(metadata))
        except pydantic.ValidationError as error:
            raise ConfigError(
                f"Dataset {metadata.get('dataset')!r} has invalid metadata ({format_validation_error(error)}). "
                "See docs/running.md."
            ) from error

    def infer_role(self, events: ak.Array) -> Role:
        """Return the stated role, or else the one that the branches of `events` imply.

        Raises:
            ConfigError: if the events look like collision data, but the dataset has a cross-section.
        """
        has_weights = "genWeight" in events.fields
        if self.role is None and self.xsec and not has_weights and len(events):
            raise ConfigError(
                f"{get_source_name(events)} has no genWeight, like data, but its dataset has an xsec. Give it a role."
            )
        return self.role or ("background" if has_weights or self.xsec else "data")
