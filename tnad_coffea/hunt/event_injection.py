"""Mix a signal's events into data and calibrate again, so that it does to the cuts what a real one would."""

from dataclasses import replace

import numpy as np

from tnad_coffea.errors import ConfigError, FitError
from tnad_coffea.hunt.control_sample import ControlCalibration, bin_control_sample, draw_events
from tnad_coffea.hunt.result import HuntResult, Injection
from tnad_coffea.hunt.search import OnProgress
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.signal_families import find_best_cut
from tnad_coffea.hunt.spectra import Cut, RunSpectra, SignalSample
from tnad_coffea.results.dijet_table import DijetTable
from tnad_coffea.results.run import Results

MAX_INJECTED_FRACTION = 1.0  # of the data's events


class EventInjector:
    """Adds simulated events to the collision data of `results`: its signal region, or the control sample if blinded."""

    def __init__(self, results: Results, run: RunSpectra, settings: HuntSettings) -> None:
        self.results = results
        self.run = run
        self.settings = settings
        self.data = DijetTable.concatenate([results.dijets[name] for name in results.get_dataset_names("data")])
        self.models = list(dict.fromkeys(cut.model for cut in run.cuts if cut.model is not None))

    def inject_signal(self, injection: Injection) -> RunSpectra:
        """Return the spectra of the data with the signal's events among them."""
        assert injection.signal
        mixture = self._mix_events(injection.signal, injection.xsec_fb)
        calibrations = {model: self._calibrate_events(model, mixture) for model in self.models}
        mixed = bin_control_sample(self.run, mixture, calibrations)
        return replace(mixed, is_sideband=self.results.blinded, trigger=self.run.trigger, injection=injection)

    def measure_retention(self, result: HuntResult, on_progress: OnProgress) -> dict[str, SignalSample]:
        """Return the signals, each with the fraction of its efficiency that it keeps at its limit in `result`."""
        models = [model for model in self.models if self.results.models[model].calibrated_on_data]
        clean = {model: self._calibrate_events(model, self.data) for model in models}
        signals = dict(self.run.signals)
        for name, signal in self.run.signals.items():
            best = find_best_cut(name, result.categories)
            if not (best and best[1].observed and best[1].observed.limit_fb):
                continue
            on_progress(f"Calibrating with {name} in the data")
            pool = self.results.dijets[name]
            mixture = self._mix_events(name, best[1].observed.limit_fb, clips_count=True)
            retention: dict[Cut, float] = {}
            for model in models:
                tails = [one.compute_tails(pool) for one in (clean[model], self._calibrate_events(model, mixture))]
                for cut in (cut for cut in self.run.cuts if cut.model == model):
                    before, after = (float(pool.weight @ (tail < cut.tail)) for tail in tails)
                    retention[cut] = float(np.clip(after / before, 0, 1)) if before > 0 else 1
            signals[name] = signal._replace(retention=retention)
        return signals

    def _mix_events(self, name: str, xsec_fb: float, *, clips_count: bool = False) -> DijetTable:
        rng = self.settings.create_rng(name, "events")
        pool = self.results.dijets[name]
        efficiency = pool.weight.sum(dtype=np.float64) / (self.results.datasets[name].sum_of_weights or np.inf)
        mean_count = max(xsec_fb * (self.settings.lumi or self.run.lumi) * efficiency, 0)
        max_count = MAX_INJECTED_FRACTION * len(self.data)
        if mean_count > max_count and not clips_count:
            raise ConfigError(
                f"{xsec_fb:g} fb of {name} are {mean_count:,.0f} events, and the data have {len(self.data):,}. "
                "Lower --inject-fb. See docs/systematics.md."
            )
        return DijetTable.concatenate([self.data, draw_events(pool, rng.poisson(min(mean_count, max_count)), rng)])

    def _calibrate_events(self, model: str, events: DijetTable) -> ControlCalibration:
        region = "sideband" if self.results.blinded else "signal_region"
        try:
            return ControlCalibration.fit_events(model, self.results.models[model], events, region)
        except FitError as error:
            raise ConfigError(f"The data are too few to calibrate {model} again. Set recalibrate = false.") from error
