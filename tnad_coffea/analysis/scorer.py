"""Add an anomaly score to an existing analysis."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.analysis.lazy_events import is_lazy_array, map_partitions
from tnad_coffea.errors import ConfigError, UncalibratedWarning
from tnad_coffea.events.delphes import from_delphes_events, has_delphes_schema
from tnad_coffea.events.dijets import Dijets, select_dijets
from tnad_coffea.events.layouts import Layout
from tnad_coffea.events.selection import Selection
from tnad_coffea.models.file import DEFAULT_MODEL, load_model
from tnad_coffea.models.model import Explanation, Model, Scores


class AnomalyScorer:
    """Scores NanoEvents with a trained model. It is cheap to pickle, so it can be an attribute of a processor.

    Args:
        model: "search", "paper", the path of a model file, or a loaded model.
        selection: cuts to use instead of those that the model was calibrated under.
        layout: the names of the collections, if they are not CMS's.
        year: the year that simulated events describe. It is needed only for the jet ID of NanoAOD v15, and only if
            neither their metadata nor their branches show it.

    >>> AnomalyScorer("search", selection=Selection(mjj_min=1500)).selection.mjj_min
    1500.0
    """

    def __init__(
        self,
        model: str | Path | Model = DEFAULT_MODEL,
        *,
        selection: Selection | None = None,
        layout: Layout | None = None,
        year: int | None = None,
    ) -> None:
        self.model = load_model(model)
        self.selection = selection or self.model.selection
        self.layout = layout
        self.year = year

    def __repr__(self) -> str:
        return f"AnomalyScorer({self.model.recipe} model, {self.selection})"

    def __call__(self, events: ak.Array, *, jets: ak.Array | None = None) -> ak.Array:
        """Return one record for each event; None where it fails the selection or cannot be scored.

        Args:
            events: NanoEvents with jet constituents: virtual, eager or dask-awkward. They may be sliced or masked.
            jets: your own AK8 jets, derived from `events.FatJet` by any corrections, cuts and sorting. The selection
                and m_jj, and so the tail, then use these. The score depends on the constituents, which stay as stored.

        Returns:
            Records of `score` (higher is more anomalous), `tail` (the fraction of background, at this m_jj and in this
            region, that scores higher), `mjj` in GeV and `delta_eta`, which is absolute. Where the calibration does
            not cover an event, `tail` is None and there is an `UncalibratedWarning`. Lazy events give a lazy result.

        Raises:
            TnadError: if `events` has no constituents, or `jets` are not those of `events`.
        """
        return self._apply_to_events(self._compute_records, events, jets)

    def explain(self, events: ak.Array, *, jets: ak.Array | None = None) -> ak.Array:
        """Return what calling the scorer returns, with each feature's contribution to the score.

        Each record also has `constituents` (2, 100, 3), and three fields that hold a record of features for each jet:
        `latent`, the encoder's output; `pull`, how many standard deviations high each feature is for background, given
        the jet's pT and the features before it; and `share`, whose entries add up to `score`.

        Raises:
            TnadError: if the model's score is not a sum over features, as that of `paper` is not.
        """
        if not self.model.explainer:
            raise ConfigError(
                f'The score of a {self.model.recipe} model does not split by feature. Use AnomalyScorer("search").'
            )
        return self._apply_to_events(self._compute_explanations, events, jets)

    def _apply_to_events(
        self, function: Callable[[ak.Array, ak.Array | None], ak.Array], events: ak.Array, jets: ak.Array | None
    ) -> ak.Array:
        if is_lazy_array(events):
            return map_partitions(function, events, jets, self.layout, self.model.branches)
        return function(events, jets)

    def _compute_records(self, events: ak.Array, jets: ak.Array | None) -> ak.Array:
        dijets, scores, _ = self._score_events(events, jets)
        return _expand_to_chunk(dijets, _build_columns(dijets, scores))

    def _compute_explanations(self, events: ak.Array, jets: ak.Array | None) -> ak.Array:
        dijets, scores, explanation = self._score_events(events, jets)
        assert explanation
        names = self.model.encoder.names
        explanations = {
            "latent": _zip_features(names, scores.latent),
            "pull": _zip_features(names[1:], explanation.pulls),
            "share": _zip_features(names[1:], explanation.shares),
            "constituents": dijets.constituents,
        }
        return _expand_to_chunk(dijets, _build_columns(dijets, scores) | explanations)

    def _score_events(self, events: ak.Array, jets: ak.Array | None) -> tuple[Dijets, Scores, Explanation | None]:
        events = from_delphes_events(events) if has_delphes_schema(events) else events
        dijets = select_dijets(events, self.selection, jets, layout=self.layout, year=self.year)
        scores, explanation = self.model.explain_dijets(dijets)
        if (np.isnan(scores.tail) & np.isfinite(scores.score)).any():
            warnings.warn(format_uncalibrated_warning(self.model), UncalibratedWarning, stacklevel=5)
        return dijets, scores, explanation


def format_uncalibrated_warning(model: Model) -> str:
    """Return why some events get a score but no tail from `model`, and the remedy."""
    if model.recipe == "latent":
        return "The model was trained on latents, so it has no encoder and no tail. docs/study.md shows how to use it."
    if not model.mjj_coverage:
        return "The model is not calibrated, so events get a score but no tail. Run `tnad calibrate` on a fileset."
    if model.uncalibrated:
        return (
            f"The model has no calibration in the {model.uncalibrated[0].replace('_', ' ')}, which had too few "
            "events: events there get a score but no tail. Run `tnad calibrate` on more background."
        )
    return (
        "Some events have an m_jj outside the range that the model's calibration covers, so they get a score but no "
        "tail. Run `tnad calibrate` on background that reaches their masses."
    )


def _build_columns(dijets: Dijets, scores: Scores) -> dict[str, Any]:
    tail = ak.nan_to_none(scores.tail) if np.isnan(scores.tail).any() else scores.tail
    return {"score": scores.score, "tail": tail, "mjj": dijets.mjj, "delta_eta": dijets.delta_eta}


def _zip_features(names: tuple[str, ...], values: NDArray[np.float32]) -> ak.Array:
    return ak.zip({name: values[..., index] for index, name in enumerate(names)})


def _expand_to_chunk(dijets: Dijets, columns: Mapping[str, Any]) -> ak.Array:
    """Return records of the selected events' `columns`, with None for every other event of the chunk."""
    index = np.full(len(dijets.steps_passed), -1)
    index[dijets.entries] = np.arange(len(dijets.entries))
    records = ak.zip(columns, depth_limit=1)
    return ak.Array(ak.contents.IndexedOptionArray(ak.index.Index64(index), records.layout))
