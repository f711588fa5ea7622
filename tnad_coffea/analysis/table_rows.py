"""One chunk's rows of the dijet table."""

from collections.abc import Mapping

import numpy as np

from tnad_coffea.analysis.batch import EventBatch
from tnad_coffea.events.columns import EVENT_ID_TYPES
from tnad_coffea.events.soft_drop import read_jet_field, read_soft_drop_masses
from tnad_coffea.models.model import Explanation, Scores
from tnad_coffea.results.dijet_table import DijetTable


def build_dijet_table(
    batch: EventBatch, max_delta_eta: float, scores: Mapping[str, Scores], explanations: Mapping[str, Explanation]
) -> DijetTable:
    """Return the selected events up to `max_delta_eta`. `scores` and `explanations` are by model."""
    dijets = batch.dijets
    rows = np.flatnonzero(dijets.delta_eta <= max_delta_eta)
    has_ids = EVENT_ID_TYPES.keys() <= set(dijets.events.fields)
    return DijetTable(
        event_ids=dijets.event_ids[rows] if has_ids else np.zeros((len(rows), 3), np.uint64),
        weight=batch.weight[dijets.entries[rows]].astype(np.float32),
        mjj=dijets.mjj[rows].astype(np.float32),
        delta_eta=dijets.delta_eta[rows].astype(np.float32),
        jet_pt=read_jet_field(dijets, "pt", rows),
        jet_mass=read_soft_drop_masses(dijets, rows),
        score={model: values.score[rows].astype(np.float32) for model, values in scores.items()},
        tail={model: values.tail[rows].astype(np.float32) for model, values in scores.items()},
        jet_score={model: values.shares[rows].sum(axis=2) for model, values in explanations.items()},
        pulls={model: values.pulls[rows].astype(np.float16) for model, values in explanations.items()},
    )
