"""The cuts that define a dijet event and its two regions. A model stores those that it was calibrated under."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tnad_coffea.settings import Settings

Region = Literal["signal_region", "sideband"]
REGIONS: tuple[Region, ...] = get_args(Region)


class Selection(Settings):
    """Cuts on the two highest-pT AK8 jets. Momenta and masses are in GeV.

    >>> Selection(mjj_min=1500).mjj_min
    1500.0
    """

    jet_pt_min: float = Field(default=200.0, ge=0)
    jet_eta_max: float = Field(default=2.4, gt=0)
    jet_id: bool = True
    """Whether both jets must pass the tight jet ID, in files that store it."""
    mjj_min: float = Field(default=1200.0, gt=0, lt=10_000)
    delta_eta_split: float = Field(default=1.4, gt=0)
    """The signal region is |Δη| up to and including this; the sideband is the rest."""

    def get_region_index(self, delta_eta: NDArray[np.floating]) -> NDArray[np.int64]:
        """Return the index in `REGIONS` of each absolute `delta_eta`."""
        return (delta_eta > self.delta_eta_split).astype(np.int64)
