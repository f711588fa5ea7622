"""The conditions that a sample is simulated under. With its Pythia card, they are its identity."""

from pydantic import BaseModel

DEFAULT_ENERGY = 13.0  # TeV


class Conditions(BaseModel, frozen=True):
    """The collision energy, the pile-up and the detector."""

    energy: float = DEFAULT_ENERGY
    """In TeV."""
    pileup: float = 0
    """The mean number of additional collisions."""
    detector_digest: str | None = None
    """Of the Delphes card; None for Delphes's CMS card."""

    def describe(self) -> str:
        """Return a phrase for an error message.

        >>> Conditions(pileup=35).describe()
        '13 TeV, a pile-up of 35 and the CMS card'
        """
        detector = f"the card with digest {self.detector_digest}" if self.detector_digest else "the CMS card"
        return f"{self.energy:g} TeV, a pile-up of {self.pileup:g} and {detector}"
