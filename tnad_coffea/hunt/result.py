"""Every number of a hunt; serialised, this is hunt.json. Masses are in GeV and cross-sections in fb.

A field with a default that is marked "since format 2" is absent from a file of format 1.
"""

from typing import Literal

from pydantic import BaseModel

from tnad_coffea.hunt.families import Family
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.turn_on import TurnOnTerm
from tnad_coffea.tables import Table, TabularDisplay

FORMAT_VERSION = 2
Source = Literal["data", "pseudo-data", "simulation", "sideband"]
StartReason = Literal["settings", "trigger", "calibration", "uncut spectrum", "spectrum"]


class CutResult(BaseModel):
    """A result under one cut. With no cut, `model` is null and `tail` is one."""

    model: str | None
    tail: float

    @property
    def cut_label(self) -> str:
        """Such as "search, tail < 1%"."""
        return "no cut" if self.tail == 1 else f"{self.model}, tail < {100 * self.tail:g}%"


class SignalResult(BaseModel):
    """A result for a signal dataset, or for the generic shape at one mass."""

    signal: str | None
    mass: float | None

    @property
    def signal_label(self) -> str:
        """The dataset's name, or such as "3000 GeV"."""
        return f"{self.mass:g} GeV" if self.signal is None else self.signal


class Observation(BaseModel):
    """What a spectrum says about one signal."""

    order: int
    """Of the background function that fits best with this signal."""
    events: float
    """The fitted signal."""
    error: float
    """Statistical, with the choice of function."""
    significance: float
    p_value: float
    xsec_fb: float | None = None
    """Null, like the limit, if the luminosity is not known."""
    limit_fb: float | None = None


class Nuisance(BaseModel):
    """One nuisance parameter, in a fit with the signal fixed at its limit."""

    name: str
    pull: float
    error: float
    impact: float
    """The relative change in the fitted cross-section if the parameter moves up by its `error`."""


class Point(SignalResult):
    """One signal under one cut. Cross-sections are σ·B for a dataset, and σ·B·A·ε for the generic shape."""

    problem: str | None = None
    """Why some or all numbers are missing."""
    method: str | None = None
    expected_limits_fb: list[float] | None = None
    """At −2, −1, 0, +1 and +2σ."""
    observed: Observation | None = None
    nuisances: list[Nuisance] = []
    """For a simulated signal, in order of impact. Since format 2, as are the next two."""
    is_interpolated: bool = False
    retention: float | None = None
    """The fraction of its efficiency that a signal at its limit keeps, if the calibration is fitted to the data."""


class FamilyPoint(CutResult):
    """The limits at one mass, under the cut with the best expected one."""

    signal: str
    mass: float
    expected_limits_fb: list[float]
    observed_limit_fb: float | None


class FamilyLimit(BaseModel):
    """The limits on one signal model against its mass."""

    family: str
    points: list[FamilyPoint]
    theory: list[tuple[float, float]]
    """Pairs of mass and σ·B."""
    expected_excluded: list[tuple[float, float]]
    """The ranges of mass in which the theory is above the median expected limit."""
    observed_excluded: list[tuple[float, float]] | None


class FTest(BaseModel):
    """A comparison of two orders, in format 1."""

    orders: tuple[int, int]
    p_value: float


class Goodness(BaseModel):
    """The deviance over groups of bins, and the fraction of refitted toys with a larger one."""

    deviance: float
    groups: int
    p_value: float


class FunctionCost(BaseModel):
    """One of the background functions that are profiled."""

    family: Family
    order: int
    turn_on: TurnOnTerm | None
    cost: float
    """Its penalised −2 ln L without a signal, less that of the best function."""


class Fit(BaseModel):
    """The best background-only fit. Lists by bin are null outside the category's `fit_range`."""

    family: Family = "dijet"
    order: int
    turn_on: TurnOnTerm | None = None
    """Since format 2, as is `family`."""
    parameters: list[float]
    """ln p₀, p₁, …, for events per unit of x; then t, with a turn-on term."""
    covariance: list[list[float]]
    functions: list[FunctionCost] = []
    """Since format 2."""
    f_tests: list[FTest] = []
    """Only in format 1."""
    goodness: Goodness | None
    """Null for an Asimov background, which fits by construction."""
    expected: list[float | None]
    band: tuple[list[float | None], list[float | None]] | None = None
    """The lower and upper bounds of each bin's 68% interval, over all functions. Since format 2."""
    pulls: list[float | None]


class FitRange(BaseModel):
    """The masses that are fitted under one cut."""

    low: float
    high: float
    start_reason: StartReason
    """What set `low`."""
    end_reason: Literal["settings", "calibration"]


class BestFit(SignalResult):
    """The largest excess, refitted with every nuisance parameter free."""

    events: float
    error: float
    pulls: dict[str, float]
    expected: list[float | None]
    background: list[float | None]


class Category(CutResult):
    """The events that pass one cut."""

    counts: list[float] = []
    variances: list[float] = []
    problem: str | None = None
    fit_range: FitRange | None = None
    """Since format 2."""
    fit: Fit | None = None
    best_fit: BestFit | None = None
    points: list[Point] = []

    @property
    def largest_excess(self) -> Point | None:
        """The point of highest local significance, if any has one."""
        significances = {
            index: point.observed.significance for index, point in enumerate(self.points) if point.observed
        }
        return self.points[max(significances, key=significances.__getitem__)] if significances else None


class Verdict(CutResult):
    """One model's largest excess, among all its cuts and no cut."""

    point: Point
    trials: int
    global_p_value: float | None = None
    global_significance: float | None = None
    is_bound: bool = False
    """No toy was as extreme, so the true global significance may be higher."""


class Reach(CutResult):
    """The cross-section at which one signal dataset reaches 5σ under one cut."""

    signal: str
    problem: str | None = None
    method: str | None = None
    efficiency: float | None = None
    events: float | None = None
    xsec_fb: float | None = None
    relative_error: float | None = None
    """From the finite size of the samples of signal and background."""
    gain: float | None = None
    """The cross-section with no cut, over this one."""


class Injection(SignalResult):
    """The signal that pseudo-data hold."""

    xsec_fb: float
    of_events: bool = False
    """Its events were added to the real data, before the calibration. Since format 2."""


class TriggerTurnOn(BaseModel):
    """The triggers' efficiency in the signal region, among the events that pass a reference trigger."""

    sample: Literal["data", "simulation"]
    edges: list[float]
    passed: list[float]
    total: list[float]
    fitted: list[float]
    """The fitted efficiency in each bin."""
    plateau_efficiency: float
    plateau_start: float
    """Where the fit reaches 99% of `plateau_efficiency`."""


class ClosureCheck(BaseModel):
    """One requirement of the closure test."""

    kind: Literal["sample", "calibration", "fit", "background", "injection"]
    subject: str
    """The model, the cut or the signal that was checked."""
    passed: bool
    finding: str
    remedy: str | None = None
    """What to change, if it failed."""


class Closure(BaseModel):
    """The test of the whole chain on the sideband of blinded data."""

    delta_eta_range: tuple[float, float]
    event_count: int
    checks: list[ClosureCheck]
    ready: bool
    """Whether every check passed, so that the data can be unblinded."""


class HuntResult(TabularDisplay, BaseModel):
    """What `tnad.run_hunt` returns. docs/hunt.md describes each field."""

    format_version: int = FORMAT_VERSION
    tnad_coffea_version: str
    source: Source
    blinded: bool
    lumi: float | None
    """Null for data whose luminosity was not given."""
    reach_lumi: float | None
    reach_source: Source
    settings: HuntSettings
    injection: Injection | None
    notes: list[str]
    edges: list[float]
    trigger: TriggerTurnOn | None = None
    """Since format 2."""
    categories: list[Category]
    verdicts: list[Verdict]
    reach: list[Reach]
    closure: Closure | None = None
    """Since format 2, as is `signal_families`."""
    signal_families: list[FamilyLimit] = []

    def to_table(self) -> Table:
        """Return a table of each cut's fit range and largest excess; for simulation, of the 5σ cross-sections."""
        if self.source == "simulation" and self.reach:
            return self._tabulate_reach()
        verdicts = {(verdict.cut_label, verdict.point.signal_label): verdict for verdict in reversed(self.verdicts)}
        rows = []
        for category in self.categories:
            row = [category.cut_label, "no result", "", ""]
            if category.fit:
                fit_range = category.fit_range
                low, high = (fit_range.low, fit_range.high) if fit_range else (self.edges[0], self.edges[-1])
                row[1] = f"{low:g}–{high:g}"
            if (point := category.largest_excess) and point.observed:
                row[2] = f"{point.observed.significance:.1f}σ at {point.signal_label}"
                verdict = verdicts.get((category.cut_label, point.signal_label))
                if verdict and verdict.global_p_value is not None:
                    row[3] = f"{'≤ ' * verdict.is_bound}{verdict.global_p_value:.2g}"
            rows.append(row)
        title = f"Bump hunt in the {self.source}"
        if self.closure:
            title += ": ready to unblind" if self.closure.ready else ": not ready to unblind"
        return Table(title, ["cut", "fit range [GeV]", "largest local excess", "global p"], [rows])

    def _tabulate_reach(self) -> Table:
        cuts = list(dict.fromkeys(reach.cut_label for reach in self.reach))
        signals = dict.fromkeys(reach.signal for reach in self.reach)
        xsecs = {(reach.signal, reach.cut_label): f"{reach.xsec_fb:,.4g}" for reach in self.reach if reach.xsec_fb}
        rows = [[signal, *(xsecs.get((signal, cut), "no result") for cut in cuts)] for signal in signals]
        return Table("Bump hunt in the simulation: σ·B in fb for 5σ", ["signal", *cuts], [rows])
