"""The settings of a scan. Masses are in GeV, and luminosities in fb⁻¹."""

from pydantic import PositiveFloat

from tnad_coffea.hunt.settings import LabelledSettings


class ScanSettings(LabelledSettings):
    """What to scan. The windows and the cuts are fixed, so that no choice goes uncounted in the global p-value."""

    model: str | None = None
    """Defaults to the run's first model that scores each jet."""
    mjj_min: PositiveFloat | None = None
    """Defaults to the selection's threshold."""
