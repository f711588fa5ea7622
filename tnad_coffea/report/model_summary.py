"""What `tnad train` and `tnad calibrate` print about a model."""

from collections.abc import Iterator

from tnad_coffea.models.model import Model


def iter_training_lines(model: Model) -> Iterator[str]:
    """Yield a line for each stage's best epoch, and one for the size of the training set."""
    for fit in model.provenance.fits:
        loss, epoch = min((loss, epoch) for epoch, loss in enumerate(fit.validation_losses, start=1))
        yield f"{fit.stage}: kept epoch {epoch} of {len(fit.validation_losses)}, with validation loss {loss:.4f}."
    kind = "sideband events" if model.provenance.calibrated_on else "events"
    yield f"Trained on {sum(sample.events for sample in model.provenance.trained_on):,} {kind}."


def iter_calibration_lines(model: Model, *, unblind: bool) -> Iterator[str]:
    """Yield a line for each calibrated region, and the model's notes. A blinded region's extent is omitted."""
    for region, (curves, *_) in model.calibration.curves.items():
        line = f"Calibrated the {region.replace('_', ' ')}"
        if model.calibrated_on_data:
            line += f" in {model.calibration.folds} folds"
        if model.calibrated_on_data and region == "signal_region" and not unblind:
            yield f"{line} (blinded)."
            continue
        low, high = model.mjj_coverage.get(region, curves.mjj_range)
        yield f"{line} from {low:.0f} to {high:.0f} GeV, down to a tail of {curves.tails[-1]:g}."
    yield from model.notes
