"""The rows of a friend tree: one for each input event, in the input's order. They are not blinded."""

from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.events.candidates import validate_jet_links
from tnad_coffea.events.columns import EVENT_ID_TYPES, get_metadata, read_event_ids
from tnad_coffea.events.dijets import gather_dijets
from tnad_coffea.events.kinematics import compute_kinematics
from tnad_coffea.events.selection import Selection
from tnad_coffea.inputs.metadata import Metadata
from tnad_coffea.inputs.settings import Inputs
from tnad_coffea.models.model import Model

SCORE_BRANCHES = ("tnad_score", "tnad_tail", "tnad_mjj", "tnad_delta_eta")
FRIEND_BRANCH_TYPES: dict[str, Any] = EVENT_ID_TYPES | dict.fromkeys(SCORE_BRANCHES, np.float32)


@dataclass(frozen=True)
class FriendRowBuilder:
    """Scores a chunk. Events that have no score get NaN."""

    model: Model
    selection: Selection
    inputs: Inputs

    @property
    def branches(self) -> list[str] | None:
        """The branches that a call may read; None if it may read any."""
        return None if self.model.branches is None else [*self.inputs.branches, *self.model.branches]

    def __call__(self, events: ak.Array) -> dict[str, NDArray[Any]]:
        """Return the columns of `FRIEND_BRANCH_TYPES`; none for an empty chunk."""
        if not len(events):
            return {}
        is_data = Metadata.from_chunk_metadata(get_metadata(events)).infer_role(events) == "data"
        filters = self.inputs.evaluate_filters(events, is_data)
        kinematics = compute_kinematics(events, self.selection, layout=self.inputs.layout, year=self.inputs.year)
        validate_jet_links(events, kinematics.layout)
        dijets = gather_dijets(events, kinematics, np.logical_and.reduce(list(filters.values())))
        scores = self.model.score_dijets(dijets)
        values = np.full((len(SCORE_BRANCHES), len(events)), np.nan, np.float32)
        values[:, dijets.entries] = scores.score, scores.tail, dijets.mjj, dijets.delta_eta
        return dict(zip(FRIEND_BRANCH_TYPES, [*read_event_ids(events), *values], strict=True))
