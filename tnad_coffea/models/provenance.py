"""What a model file says about how it was made."""

from pydantic import Field, JsonValue

from tnad_coffea.settings import Settings


class SampleRecord(Settings):
    """One fileset that a fit read. Files are named without their directories, which may be private."""

    files: tuple[str, ...]
    events: int


class FitRecord(Settings):
    """One stage of training. The weights kept are those of the epoch with the lowest validation loss."""

    stage: str
    validation_losses: tuple[float, ...]
    training_losses: tuple[float, ...] = ()
    """The mean over each epoch's batches."""


class Provenance(Settings):
    """Empty for a model that was not trained."""

    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """The training settings, the seed among them, kept as plain data so that later releases may change them."""
    versions: dict[str, str] = Field(default_factory=dict)
    fits: tuple[FitRecord, ...] = ()
    trained_on: tuple[SampleRecord, ...] = ()
    calibrated_on: tuple[SampleRecord, ...] = ()
    notes: tuple[str, ...] = ()
    """What the user must know about the training."""
