"""Every number of a scan; serialised, this is scan.json. Masses are in GeV and cross-sections in fb."""

from typing import Literal

from pydantic import BaseModel

from tnad_coffea.hunt.result import Closure
from tnad_coffea.scan.settings import ScanSettings
from tnad_coffea.scan.window import TrialKind
from tnad_coffea.tables import Table, TabularDisplay

FORMAT_VERSION = 2
type Range = tuple[float, float]


class ExcessSpectrum(BaseModel):
    """One mass of the events that pass the rest of an excess's selection, and its background."""

    edges: list[float]
    observed: list[float]
    expected: list[float | None]
    """Null where the background was not fitted."""
    window: Range | None


class ExcessEvent(BaseModel):
    """One event of an excess. Its jets are in the order of the excess's windows."""

    run: int
    luminosity_block: int
    event: int
    mjj: float
    jet_masses: tuple[float, float]
    score: float


class Excess(BaseModel):
    """One selection in one window of m_jj."""

    kind: TrialKind
    mjj: float
    """The median of its events, as are `jet_masses`. It is a few per cent below a resonance's mass."""
    jet_masses: tuple[float, float]
    """The lighter first."""
    observed: float
    expected: float
    expected_error: float
    local_significance: float
    global_p_value: float
    """What the scan's global p-value would be if this were its largest excess."""
    mjj_window: Range
    jet_mass_windows: tuple[Range | None, Range | None]
    """Null for any mass. With one selected jet, that one is first; with equal windows, the harder."""
    jet_fraction: float
    """The fraction of all jets that pass the cut on the score."""
    spectra: list[ExcessSpectrum]
    """Of m_jj, then of the mass of each jet in the order of `jet_mass_windows`."""
    events: list[ExcessEvent]
    """Up to 100, of highest score."""
    pulls: dict[str, tuple[float, float]]
    """By feature, each jet's mean pull in the excess, in the order of `jet_mass_windows`."""
    reference_pulls: dict[str, tuple[float, float]]
    """The same for all jets of those masses at the neighbouring m_jj."""

    @property
    def mass_label(self) -> str:
        """Such as "m_jj = 3310 GeV, with jets of 79 and 81 GeV"."""
        mjj = f"m_jj = {round(self.mjj, -1):.0f} GeV"
        windows = [window for window in self.jet_mass_windows if window]
        if len(windows) == 2:
            return f"{mjj}, with jets of {self.jet_masses[0]:.0f} and {self.jet_masses[1]:.0f} GeV"
        if windows:
            return f"{mjj}, with one jet of {windows[0][0]:.0f} to {windows[0][1]:.0f} GeV"
        return f"{mjj}, with {'no cut on the jets' if self.kind == 'no cut' else 'anomalous jets of any mass'}"


class SignificanceMap(BaseModel):
    """The highest local significance at each pair of masses, over the third and the cuts. Under 1.5σ may be zero."""

    mjj_edges: list[float]
    jet_mass_edges: list[float]
    by_mjj: list[list[float]]
    """By m_jj, then by the mass of the heavier selected jet."""
    by_jet_masses: list[list[float]]
    """By the lighter jet's mass, then by the heavier's."""


class SignalReach(BaseModel):
    """The σ·B at which one signal dataset is expected to reach a global 5σ. Null if it never plausibly does."""

    signal: str
    xsec_fb: float | None
    uncut_xsec_fb: float | None
    """For a hunt with no cut, as a search of its own."""
    gain: float | None


class ScanResult(TabularDisplay, BaseModel):
    """What `tnad.run_scan` returns. docs/scan.md describes each field."""

    format_version: int = FORMAT_VERSION
    tnad_coffea_version: str
    source: Literal["data", "sideband"]
    blinded: bool
    model: str
    lumi: float | None
    settings: ScanSettings
    event_count: int
    mjj_range: Range | None
    """What the windows cover; null if there are none."""
    trial_counts: dict[TrialKind, int]
    global_p_value: float
    global_significance: float
    excesses: list[Excess]
    """The largest first."""
    significance_map: SignificanceMap
    reach: list[SignalReach]
    closure: Closure | None = None
    notes: list[str]

    @property
    def leading_excess(self) -> Excess | None:
        """The excess that sets the global p-value; the largest if none is significant."""
        return min(self.excesses, key=lambda excess: excess.global_p_value, default=None)

    @property
    def finding(self) -> str:
        """The result in one sentence."""
        sample = f"{self.event_count:,} events" + (" of the sideband" if self.source == "sideband" else "")
        excess = self.leading_excess
        if excess is None:
            return f"No excess in {sample}."
        counts = f"{excess.observed:,.0f} events where {excess.expected:,.1f} are expected"
        sigmas = f"{self.global_significance:.1f}σ globally and {excess.local_significance:.1f}σ locally"
        if self.global_significance < 3:
            return f"No significant excess in {sample}: the largest is {sigmas}, at {excess.mass_label}."
        return f"An excess of {sigmas} in {sample}, at {excess.mass_label}: {counts}."

    def to_table(self) -> Table:
        """Return a table of the excesses."""
        header = ["selection", "m_jj", "jet masses", "jets kept", "observed", "expected", "local", "global p"]
        rows = [
            [
                excess.kind,
                f"{excess.mjj:.0f}",
                " and ".join(f"{mass:.0f}" for mass in excess.jet_masses),
                f"{100 * excess.jet_fraction:g}%",
                f"{excess.observed:,.0f}",
                f"{excess.expected:,.1f} ± {excess.expected_error:,.1f}",
                f"{excess.local_significance:.1f}σ",
                f"{excess.global_p_value:.2g}",
            ]
            for excess in self.excesses
        ]
        return Table(f"Largest excesses in the {self.source}, with masses in GeV", header, [rows])
