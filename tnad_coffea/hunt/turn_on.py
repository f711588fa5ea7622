"""Terms for what is left of a turn-on above the start of a fit. Each is a factor exp(−t × deficit) on the background.

Near the start, the end of a turn-on looks much like a peak. With these terms in the likelihood, a signal is only as
significant as it is better than any of them.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtr

from tnad_coffea.hunt.likelihood import Floats

EXPONENTIAL_SCALE = 0.04  # in ln m_jj, as are the next three
STEP_WIDTH = 0.06
POSITION_STEP = 0.025
MAX_POSITION = 0.4
LIKELY_END = 0.25  # in ln m_jj above the start: a turn-on that ends later has an extra penalty
END_SCALE = 0.03
MAX_END_PENALTY = 10  # in −ln L


class TurnOnTerm(NamedTuple):
    """The shape of a deficit."""

    shape: Literal["exponential", "ramp", "step"]
    mjj: float
    """In GeV: where an exponential is one, where a ramp ends, or the middle of a step."""

    def compute_deficit(self, mjj: Floats) -> Floats:
        """Return the deficit at each `mjj`: positive below the turn-on, and zero far above it."""
        distance = np.log(mjj / self.mjj)
        match self.shape:
            case "exponential":
                return np.exp(-distance / EXPONENTIAL_SCALE)
            case "ramp":
                return np.maximum(-distance, 0)
            case "step":
                return ndtr(-distance / STEP_WIDTH)

    def compute_end_penalty(self, start: float) -> float:
        """Return what is added to −ln L if the term ends far above `start` GeV, where a resonance is more likely."""
        end = np.log(self.mjj / start) + (STEP_WIDTH if self.shape == "step" else 0)
        return min(float(max(end - LIKELY_END, 0) / END_SCALE) ** 2 / 2, MAX_END_PENALTY)


def list_turn_on_terms(start: float) -> list[TurnOnTerm]:
    """Return the terms for a fit that starts at `start` GeV. They reach up to 1.5 times that mass."""
    positions = (start * np.exp(np.arange(MAX_POSITION, POSITION_STEP, -POSITION_STEP))).round().tolist()
    return [
        TurnOnTerm("exponential", start),
        *(TurnOnTerm("ramp", position) for position in positions),
        *(TurnOnTerm("step", position) for position in positions[2::2]),
    ]
