"""The closure test: the whole chain on the sideband of blinded data, with and without signals. See docs/closure.md."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import FitError
from tnad_coffea.hunt.closure_injection import InjectionTester
from tnad_coffea.hunt.control_sample import ControlCalibration, bin_control_sample
from tnad_coffea.hunt.goodness import MIN_P_VALUE
from tnad_coffea.hunt.result import Category, Closure, ClosureCheck, HuntResult, Verdict
from tnad_coffea.hunt.search import OnProgress, hunt_spectra
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.spectra import RunSpectra
from tnad_coffea.results.dijet_table import DijetTable, compute_control_limit
from tnad_coffea.results.run import Results

MIN_GLOBAL_P_VALUE = 0.01
MIN_TOY_COUNT = 500
MIN_OUTER_FRACTION = 0.2  # of the control sample, in the outer half of its range of exp |Δη|; QCD has about half
SMALL_CUT_FACTOR = 3  # a cut with fewer than this multiple of min_events may have no fit


class ClosureTest:
    """Treats the first slice of the sideband of a blinded run as its signal region.

    Args:
        results: a blinded run, whose `dijets` has every data dataset.
        run: its spectra, which give the cuts, the bins and the signals.
    """

    def __init__(self, results: Results, run: RunSpectra) -> None:
        self.results = results
        split = results.selection.delta_eta_split
        self.delta_eta_range = (split, compute_control_limit(split))
        table = DijetTable.concatenate([results.dijets[name] for name in results.get_dataset_names("data")])
        self.events = table.select_rows(table.delta_eta > split)
        self.models = list(dict.fromkeys(cut.model for cut in run.cuts if cut.model is not None))
        self.calibrations: dict[str, ControlCalibration] = {}
        for model in self.models:
            try:
                calibration = ControlCalibration.fit_events(model, results.models[model], self.events)
            except FitError:
                continue
            if np.isfinite(calibration.tails).any():
                self.calibrations[model] = calibration
        self.control = bin_control_sample(run, self.events, self.calibrations)
        """The slice's spectra."""

    def hunt_sideband(self, settings: HuntSettings, on_progress: OnProgress) -> HuntResult:
        """Return the hunt in the slice, with the test's verdict as its `closure`."""
        settings = settings.model_copy(update={"toys": max(settings.toys, MIN_TOY_COUNT)})
        result = hunt_spectra(self.control, settings, on_progress)
        checks = [
            check_control_sample(self.events.delta_eta, self.delta_eta_range),
            *map(self._check_calibration, self.models),
            *(check for category in result.categories for check in _iter_fit_checks(category, settings)),
            *map(_check_background, result.verdicts),
        ]
        for calibration in self.calibrations.values():
            checks += InjectionTester(self.results, self.control, calibration, settings).iter_checks(on_progress)
        result.closure = Closure(
            delta_eta_range=self.delta_eta_range,
            event_count=len(self.events),
            checks=checks,
            ready=all(check.passed for check in checks),
        )
        return result

    def _check_calibration(self, model: str) -> ClosureCheck:
        calibration = self.calibrations.get(model)
        if calibration is None:
            return ClosureCheck(
                kind="calibration",
                subject=model,
                passed=False,
                finding="no event of the slice gets a tail",
                remedy="Calibrate the model on more events of the sideband, or omit it with the setting models.",
            )
        if calibration.calibration is None:
            finding = "not calibrated on data, so the run's own tails are used"
        else:
            low, high = calibration.coverage
            finding = f"refitted on the slice, from {low:.0f} to {high:.0f} GeV"
            finding += "".join(
                f"; {step.kind.replace('_', ' ')} at {step.significance:.1f}σ"
                for step in calibration.calibration.protections
            )
        return ClosureCheck(kind="calibration", subject=model, passed=True, finding=finding)


def check_control_sample(delta_eta: NDArray[np.float32], delta_eta_range: tuple[float, float]) -> ClosureCheck:
    """Return whether the events fill the slice. Files that were skimmed in |Δη| would leave it nearly empty."""
    low, high = delta_eta_range
    middle = np.log(np.exp(delta_eta_range).mean())
    outer_count = np.count_nonzero(delta_eta > middle)
    passed = bool(outer_count > MIN_OUTER_FRACTION * len(delta_eta))
    return ClosureCheck(
        kind="sample",
        subject=f"{low:.2f} < |Δη| ≤ {high:.2f}",
        passed=passed,
        finding=f"{len(delta_eta):,} events, {outer_count:,} of them above {middle:.2f}",
        remedy=None if passed else f"The slice is incomplete. Run on files that keep |Δη| up to {high:.2f}.",
    )


def _iter_fit_checks(category: Category, settings: HuntSettings) -> Iterator[ClosureCheck]:
    """Yield a check, unless the category is a cut that simply has too few events for a result."""
    if category.model is None:
        remedy = "Check the triggers and the list of files, add data, or move mjj_min or mjj_max."
    else:
        remedy = (
            "This cut sculpts the spectrum. Omit it with the setting tails; or, if the model was calibrated on another "
            "sample, run `tnad calibrate` on these data."
        )
    if category.fit and category.fit.goodness and category.fit_range:
        p_value = category.fit.goodness.p_value
        passed = p_value > MIN_P_VALUE
        finding = f"{category.fit_range.low:g} to {category.fit_range.high:g} GeV, with a fit p-value of {p_value:.2g}"
    elif category.model is None or sum(category.counts) >= SMALL_CUT_FACTOR * settings.min_events:
        passed = False
        finding = f"no result: {category.problem}"
    else:
        return
    yield ClosureCheck(
        kind="fit", subject=category.cut_label, passed=passed, finding=finding, remedy=None if passed else remedy
    )


def _check_background(verdict: Verdict) -> ClosureCheck:
    assert verdict.global_p_value is not None
    passed = verdict.global_p_value >= MIN_GLOBAL_P_VALUE
    remedy = (
        "The sideband has an excess: a feature of the trigger, the calibration or the files, or a signal at large "
        "|Δη|. Look at that cut's fit, then raise mjj_min above the feature or omit the cut with the setting tails."
    )
    return ClosureCheck(
        kind="background",
        subject=verdict.model or "no cut",
        passed=passed,
        finding=(
            f"global p-value {'≤ ' * verdict.is_bound}{verdict.global_p_value:.2g}, for the largest excess at "
            f"{verdict.point.signal_label} with {verdict.cut_label}"
        ),
        remedy=None if passed else remedy,
    )
