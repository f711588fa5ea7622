"""Blinding: which events of collision data a command may see."""

from dataclasses import dataclass

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import ConfigError
from tnad_coffea.events.columns import get_source_name, read_scalar_branch
from tnad_coffea.events.selection import Selection


@dataclass(frozen=True)
class Blinding:
    """Hides the collision data with |Δη| up to `max_delta_eta`, whatever other cuts they pass or fail."""

    max_delta_eta: float | None
    """None hides nothing."""

    @classmethod
    def from_selections(cls, *selections: Selection, unblind: bool = False) -> Blinding:
        """Return the blinding that covers the signal region of every one of `selections`, unless `unblind`.

        >>> Blinding.from_selections(Selection(delta_eta_split=0.5), Selection())
        Blinding(max_delta_eta=1.4)
        """
        return cls(None if unblind else max(selection.delta_eta_split for selection in selections))

    def find_hidden(self, events: ak.Array, delta_eta: NDArray[np.float64], is_data: bool) -> NDArray[np.bool_]:
        """Return which events must be excluded from every count and output.

        Raises:
            ConfigError: if `events` are declared as simulation, but have the run numbers of data and no `genWeight`.
        """
        if self.max_delta_eta is None:
            return np.zeros(len(events), bool)
        if is_data:
            return delta_eta <= self.max_delta_eta
        if "genWeight" not in events.fields and "run" in events.fields:
            run = read_scalar_branch(events, "run", np.uint32).max(initial=0)
            if run > 1:
                raise ConfigError(
                    f"{get_source_name(events)} has run {run} and no genWeight, like collision data, and its role "
                    "would bypass blinding. Give it the role data, or give --unblind. See docs/data.md."
                )
        return np.zeros(len(events), bool)


UNBLINDED = Blinding(None)
"""Hides nothing."""
CALIBRATION_ONLY = Blinding(-np.inf)
"""For a calibration, which fits the signal region of collision data without showing it. Roles are still checked."""
