"""The sideband of blinded data, treated as if it were the signal region: calibrated afresh, then binned."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tnad_coffea.events.selection import REGIONS
from tnad_coffea.hunt.likelihood import Floats
from tnad_coffea.hunt.spectra import UNCUT, Cut, RunSpectra, Spectrum
from tnad_coffea.models.calibration import UNLIMITED_COVERAGE, Calibration
from tnad_coffea.results.dijet_table import DijetTable
from tnad_coffea.results.run import ModelResults
from tnad_coffea.training.calibrating import ScoredSample, fit_calibration

REGION_INDEX = REGIONS.index("signal_region")


@dataclass(frozen=True, eq=False)
class ControlCalibration:
    """One model's tails for a control sample, made as the signal region's were."""

    model: str
    events: DijetTable
    calibration: Calibration | None
    """Fitted to `events`. None if the model was not calibrated on data: then the run's own tails are used."""
    coverage: tuple[float, float]

    @classmethod
    def fit_events(
        cls, model: str, model_results: ModelResults, events: DijetTable, region: str = "sideband"
    ) -> ControlCalibration:
        """Calibrate on `events` of this `region`, if the model itself was calibrated on data.

        Raises:
            FitError: if they are too few.
        """
        if not (model_results.calibrated_on_data and model_results.score_scale):
            return cls(model, events, None, model_results.mjj_coverage.get(region, UNLIMITED_COVERAGE))
        regions = np.full(len(events), REGION_INDEX)
        mjj = events.mjj.astype(np.float64)
        sample = ScoredSample(events.score[model], mjj, regions, np.ones(len(events)), events.event_ids)
        calibration = fit_calibration([sample], model_results.score_scale)
        return cls(model, events, calibration, calibration.coverage["signal_region"])

    @cached_property
    def tails(self) -> Floats:
        """Those of `events`."""
        return self.compute_tails(self.events)

    def compute_tails(self, events: DijetTable) -> Floats:
        """Return the tail of each of any `events`; NaN outside the coverage."""
        if self.calibration is None:
            return events.tail[self.model].astype(np.float64)
        region = np.full(len(events), REGION_INDEX)
        return self.calibration(events.score[self.model], events.mjj.astype(np.float64), region, events.event_ids)


def draw_events(pool: DijetTable, count: int, rng: np.random.Generator) -> DijetTable:
    """Return `count` of a signal's events, drawn by weight with replacement, as collision data."""
    weight = np.maximum(pool.weight, 0, dtype=np.float64)
    events = pool.select_rows(rng.choice(len(pool), count, p=weight / weight.sum()))
    # New identifiers spread repeated events over the folds.
    event_ids = rng.integers(2**63, size=events.event_ids.shape, dtype=np.uint64)
    return replace(events, event_ids=event_ids, weight=np.ones(count, np.float32))


def bin_control_sample(
    run: RunSpectra, events: DijetTable, calibrations: Mapping[str, ControlCalibration]
) -> RunSpectra:
    """Return `run` with `events` as its data, under no cut and the cuts of the models in `calibrations`."""
    data: dict[Cut, Spectrum] = {}
    for cut in run.cuts:
        if cut == UNCUT or cut.model in calibrations:
            mjj = events.mjj if cut.model is None else events.mjj[calibrations[cut.model].tails < cut.tail]
            counts = np.histogram(mjj, run.edges)[0].astype(float)
            data[cut] = Spectrum(counts, counts)
    return replace(
        run,
        cuts=list(data),
        data=data,
        background=None,
        is_sideband=True,
        coverage={model: calibration.coverage for model, calibration in calibrations.items()},
        trigger=None,
    )
