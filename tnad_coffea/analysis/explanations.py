"""What a model with a density adds to a run: its most anomalous events, and its predicted marginals."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.events.dijets import Dijets
from tnad_coffea.models.model import Model, Scores
from tnad_coffea.results.run import ANOMALY_COUNT, Anomaly, Hist

DRAWS_PER_PT_BIN = 500


class TopAnomalies(NamedTuple):
    """The events with the smallest tail, as columns, in order. Ties are broken by the identifiers."""

    event_ids: NDArray[np.uint64]
    tail: NDArray[np.float64]
    score: NDArray[np.float32]
    mjj: NDArray[np.float64]
    latent: NDArray[np.float32]
    constituents: NDArray[np.float32]

    def merge(self, other: TopAnomalies) -> TopAnomalies:
        """Return the most anomalous events of both."""
        merged = TopAnomalies._make(
            np.concatenate([getattr(self, name), getattr(other, name)]) for name in self._fields
        )
        return merged.select_top(np.arange(len(merged.tail)))

    def select_top(self, rows: NDArray[np.int64]) -> TopAnomalies:
        """Return the most anomalous of these `rows`."""
        order = np.lexsort((*self.event_ids[rows].T[::-1], self.tail[rows]))
        return TopAnomalies._make(column[rows[order[:ANOMALY_COUNT]]] for column in self)


def find_top_anomalies(dijets: Dijets, is_eligible: NDArray[np.bool_], scores: Scores) -> TopAnomalies:
    """Return the most anomalous of the eligible `dijets` that have a tail."""
    padded_tails = np.r_[scores.tail[is_eligible], np.full(ANOMALY_COUNT, np.inf)]
    max_tail = np.sort(padded_tails)[ANOMALY_COUNT - 1]  # NaN sorts last
    events = TopAnomalies(dijets.event_ids, scores.tail, scores.score, dijets.mjj, scores.latent, dijets.constituents)
    return events.select_top(np.flatnonzero(is_eligible & (scores.tail <= max_tail)))


def explain_anomalies(events: TopAnomalies, dataset: str, model: Model) -> list[Anomaly]:
    """Return `events` with the pulls and shares that `model.explainer` gives them."""
    assert model.explainer
    pulls = model.explainer.compute_pulls(events.latent)
    shares = model.explainer.compute_shares(pulls)
    return [
        Anomaly(
            dataset=dataset,
            event_id=tuple(events.event_ids[row].tolist()),
            mjj=float(events.mjj[row]),
            score=float(events.score[row]),
            tail=float(events.tail[row]),
            features=model.encoder.names[1:],
            shares=shares[row],
            pulls=pulls[row],
            constituents=events.constituents[row],
        )
        for row in range(len(events.tail))
    ]


def predict_latents(model: Model, latents: Mapping[str, Hist]) -> dict[str, Hist]:
    """Return the marginal of every latent but pT, for jets drawn from `model` with each sample's own pT spectrum."""
    assert model.explainer
    (_, pt_histogram), *features = latents.items()
    pt_edges = pt_histogram.axes["value"].edges
    log_pt = np.linspace(pt_edges[0], pt_edges[-1], (len(pt_edges) - 1) * DRAWS_PER_PT_BIN, dtype=np.float32)
    draws = model.explainer.sample_latents(log_pt)
    predictions = {}
    for index, (name, observed) in enumerate(features, start=1):
        draw_counts, _, _ = np.histogram2d(log_pt, draws[:, index], (pt_edges, observed.axes["value"].edges))
        predictions[name] = observed.copy().reset()
        predictions[name].view()["value"] = pt_histogram.values() @ (draw_counts / DRAWS_PER_PT_BIN)
    return predictions
