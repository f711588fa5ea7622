"""The closure test's second half: add a signal's events to the control sample, and check that the chain finds them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tnad_coffea.hunt.asimov import AsimovBackgrounds
from tnad_coffea.hunt.background import BackgroundFitter
from tnad_coffea.hunt.control_sample import ControlCalibration, bin_control_sample, draw_events
from tnad_coffea.hunt.grid import MassGrid, SignalKey
from tnad_coffea.hunt.minimisers import NoResultError
from tnad_coffea.hunt.reach import build_asimov_test
from tnad_coffea.hunt.result import Category, ClosureCheck
from tnad_coffea.hunt.search import OnProgress, hunt_spectra
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.spectra import UNCUT, Cut, RunSpectra
from tnad_coffea.results.dijet_table import DijetTable
from tnad_coffea.results.run import Results

INJECTION_COUNT = 3
MIN_RECOVERED_FRACTION = 0.6
MAX_SIGNAL_FRACTION = 0.1  # of the control sample: a signal that needs more for 5σ is beyond the search's reach
GENERIC_TAIL = 0.01
GENERIC_POOL_SIZE = 2000
MIN_EVENTS_ABOVE_GENERIC = 30
REMEDY = (
    "The calibration or the background fit absorbs this signal. Omit this cut with the setting tails, or use a model "
    "that was calibrated on simulation."
)


class InjectionPlan(NamedTuple):
    """A signal's events, as many as should give 5σ under its best cut."""

    key: SignalKey
    cut: Cut
    events: DijetTable


class InjectionTester:
    """Injects signals into the control sample of one model.

    Args:
        results: the run, whose signal datasets are injected. Without a usable one, generic peaks are.
        control: the control sample's spectra.
        calibration: the model's calibration without a signal.
        settings: of the hunt.
    """

    def __init__(
        self, results: Results, control: RunSpectra, calibration: ControlCalibration, settings: HuntSettings
    ) -> None:
        self.results = results
        self.control = control
        self.calibration = calibration
        self.settings = settings
        self.grid = MassGrid(control, settings)
        self.fitter = BackgroundFitter(self.grid, self.grid.data)
        self.asimov = AsimovBackgrounds(self.grid, self.fitter)

    def iter_checks(self, on_progress: OnProgress) -> Iterator[ClosureCheck]:
        """Yield one check for each of up to three signals."""
        names = [name for name in self.control.signals if name in self.results.dijets]
        plans = _spread_evenly([plan for name in names if (plan := self._plan_injection(name))])
        if not plans:
            masses = _spread_evenly(self._list_generic_masses())
            plans = [plan for mass in masses if (plan := self._plan_injection(mass))]
        if not plans:
            yield ClosureCheck(
                kind="injection",
                subject=self.calibration.model,
                passed=False,
                finding="no signal could be injected, since no fit describes a range that holds one",
                remedy="Fix the other checks first, or add data.",
            )
        for plan in plans:
            on_progress(f"Injecting {_format_signal(plan.key)}: {self.calibration.model}")
            yield self._check_recovery(plan)

    def _list_generic_masses(self) -> list[float]:
        """Return the scanned masses that are inside the uncut fit, and below the last few events."""
        try:
            start = self.grid.edges[self.fitter.get_background(UNCUT).range.start]
        except NoResultError:
            return []
        end = np.sort(self.calibration.events.mjj)[-MIN_EVENTS_ABOVE_GENERIC:][0]
        return [key for key in self.grid.signal_keys if not isinstance(key, str) and 1.25 * start <= key <= end]

    def _build_pool(self, key: SignalKey, rng: np.random.Generator) -> DijetTable:
        """Return a signal's signal-region events. A generic one copies the scores of anomalous events of its mass."""
        if isinstance(key, str):
            table = self.results.dijets[key]
            return table.select_rows((table.delta_eta <= self.results.selection.delta_eta_split) & (table.weight > 0))
        events = self.calibration.events
        donors = np.flatnonzero(self.calibration.tails < GENERIC_TAIL)
        donors = donors if len(donors) else np.arange(len(events))
        donors = donors[np.argsort(events.mjj[donors])]
        mjj = rng.normal(key, self.settings.width * key, GENERIC_POOL_SIZE).astype(np.float32)
        nearest = np.searchsorted(events.mjj[donors[:-1]], mjj)
        return replace(events.select_rows(donors[nearest]), mjj=mjj)

    def _plan_injection(self, key: SignalKey) -> InjectionPlan | None:
        rng = self.settings.create_rng(self.calibration.model, key, "closure")
        pool = self._build_pool(key, rng)
        if not len(pool):
            return None
        probabilities = pool.weight / pool.weight.sum(dtype=np.float64)
        tails = self.calibration.compute_tails(pool)
        event_counts = {}
        for cut in self.control.cuts:
            efficiency = 1 if cut == UNCUT else probabilities @ (tails < cut.tail)
            if cut.model in (None, self.calibration.model) and efficiency > 0:
                with suppress(NoResultError):
                    test, _ = build_asimov_test(key, cut, self.asimov, self.grid.lumi)
                    event_counts[cut] = int(np.ceil(test.compute_discovery_yield() / efficiency))
        best_cut = min(event_counts, key=event_counts.__getitem__, default=None)
        if best_cut is None or event_counts[best_cut] > MAX_SIGNAL_FRACTION * len(self.calibration.events):
            return None
        return InjectionPlan(key, best_cut, draw_events(pool, event_counts[best_cut], rng))

    def _check_recovery(self, plan: InjectionPlan) -> ClosureCheck:
        model = self.calibration.model
        mixture = DijetTable.concatenate([self.calibration.events, plan.events])
        calibration = ControlCalibration.fit_events(model, self.results.models[model], mixture)
        before = self._hunt_signal(self.control, plan)
        after = self._hunt_signal(bin_control_sample(self.control, mixture, {model: calibration}), plan)
        subject = f"{_format_signal(plan.key)} with {after.cut_label}"

        point = after.largest_excess
        if not (point and point.observed):
            finding = f"no result: {after.problem or after.points[0].problem}"
            return ClosureCheck(kind="injection", subject=subject, passed=False, finding=finding, remedy=REMEDY)
        is_passing = self.calibration.compute_tails(plan.events) < plan.cut.tail
        injected_count = len(plan.events) if plan.cut == UNCUT else int(is_passing.sum())
        recovered = point.observed.events - sum(other.observed.events for other in before.points if other.observed)
        passed = recovered >= MIN_RECOVERED_FRACTION * injected_count
        return ClosureCheck(
            kind="injection",
            subject=subject,
            passed=passed,
            finding=f"{recovered:,.0f} of {injected_count:,} events recovered, at {point.observed.significance:.1f}σ",
            remedy=None if passed else REMEDY,
        )

    def _hunt_signal(self, spectra: RunSpectra, plan: InjectionPlan) -> Category:
        """Return the hunt for the plan's signal alone under its cut, with no limits and no global p-value."""
        cuts = list(dict.fromkeys([UNCUT, plan.cut]))
        signals = {plan.key: spectra.signals[plan.key]} if isinstance(plan.key, str) else {}
        masses = () if signals else (plan.key,)
        settings = self.settings.model_copy(update={"masses": masses, "toys": 0, "lumi": None})
        return hunt_spectra(replace(spectra, cuts=cuts, signals=signals, lumi_is_given=False), settings).categories[-1]


def _spread_evenly[T](items: list[T]) -> list[T]:
    """Return up to `INJECTION_COUNT` of `items`, the first and the last included."""
    indices = np.linspace(0, len(items) - 1, min(INJECTION_COUNT, len(items)))
    return [items[round(index)] for index in indices]


def _format_signal(key: SignalKey) -> str:
    return key if isinstance(key, str) else f"{key:g} GeV"
