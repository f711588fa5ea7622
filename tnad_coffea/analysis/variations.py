"""Fill the m_jj spectra of one chunk under every variation, scoring again only the events whose inputs change."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.analysis.batch import EventBatch
from tnad_coffea.analysis.histograms import AxesByName
from tnad_coffea.errors import InputError
from tnad_coffea.events.columns import get_source_name, read_scalar_branch
from tnad_coffea.events.dijets import Dijets, gather_dijets
from tnad_coffea.events.kinematics import scale_kinematics
from tnad_coffea.events.selection import Selection
from tnad_coffea.inputs.factors import evaluate_factor
from tnad_coffea.inputs.settings import Inputs
from tnad_coffea.inputs.variations import Shift, iter_shifts
from tnad_coffea.models.model import Model, Scores


@dataclass(frozen=True)
class _ScoredEvents:
    """The selected events under one shift, in any order."""

    entries: NDArray[np.int64]
    bins: Mapping[str, NDArray[np.int64]]
    """By model, each event's flat index in the histogram `mjj`, with its flow bins."""


@dataclass(frozen=True)
class VariationFiller:
    """Fills one chunk of simulation, given its nominal `scores` by model, and the `axes` of the histogram `mjj`."""

    batch: EventBatch
    selection: Selection
    inputs: Inputs
    models: Mapping[str, Model]
    scores: Mapping[str, Scores]
    axes: AxesByName

    def fill_histograms(self) -> dict[str, NDArray[np.float64]]:
        """Return each model's sums by shift, then by the axes of `mjj`."""
        dijets = self.batch.dijets
        tails = {name: scores.tail for name, scores in self.scores.items()}
        nominal = self._bin_events(dijets.entries, dijets.mjj, dijets.delta_eta, tails)
        shape = [axis.extent for axis in self.axes["mjj"]]
        sums: dict[str, list[NDArray[np.float64]]] = {name: [] for name in self.models}
        for label, shift in iter_shifts(self.inputs.variations):
            events = self._score_shift(shift) if shift.changes_jets or shift.changes_constituents else nominal
            weight = self._compute_weights(shift)[events.entries]
            if not np.isfinite(weight).all():
                raise InputError(
                    f"{get_source_name(dijets.events)}: the variation {label} gives a weight that is not finite."
                )
            for name, bins in events.bins.items():
                moments = [np.bincount(bins, moment, int(np.prod(shape))) for moment in (weight, weight**2)]
                sums[name].append(np.stack(moments, axis=-1, dtype=np.float64).reshape(*shape, 2))
        return {name: np.stack(by_shift) for name, by_shift in sums.items()}

    def _compute_weights(self, shift: Shift) -> NDArray[np.float64]:
        events = self.batch.dijets.events
        if shift.weight is None or not len(events):
            return self.batch.weight
        weight = self.batch.weight
        if shift.replaces:  # not by division, since the nominal factor can be zero
            others = [
                read_scalar_branch(events, name, np.float64) for name in self.inputs.weights if name != shift.replaces
            ]
            weight = np.prod([self.batch.base_weight, *others], axis=0)
        return weight * evaluate_factor(shift.weight, events)

    def _score_shift(self, shift: Shift) -> _ScoredEvents:
        nominal = self.batch.dijets
        kinematics = self.batch.kinematics
        rows = np.arange(len(nominal.entries))
        parts = []
        if shift.changes_jets and len(nominal.events):
            factors = shift.compute_jet_factors(nominal.events, nominal.events[nominal.jet_collection])
            kinematics = scale_kinematics(nominal.events, self.selection, kinematics, factors, self.inputs.year)
            has_same_jets = (kinematics.jet_indices[nominal.entries] == nominal.jet_indices).all(axis=1)
            rows = np.flatnonzero(has_same_jets & kinematics.is_selected[nominal.entries])
            is_new = self.batch.passes_filters.copy()
            is_new[nominal.entries[rows]] = False
            parts.append(gather_dijets(nominal.events, kinematics, is_new))
        entries = nominal.entries[rows]
        if shift.changes_constituents:
            parts.append(
                replace(
                    nominal,
                    entries=entries,
                    constituents=nominal.constituents[rows],
                    jet_indices=nominal.jet_indices[rows],
                )
            )
            rows = rows[:0]
        parts = [
            replace(part, constituents=shift.vary_constituents(part.constituents))
            for part in parts
            if len(part.entries)
        ]

        entries = np.concatenate([nominal.entries[rows], *(part.entries for part in parts)])
        mjj = kinematics.mjj[entries]
        delta_eta = kinematics.delta_eta[entries]
        selected = replace(nominal, entries=entries)
        tails = {}
        for name, model in self.models.items():
            score = np.concatenate([self.scores[name].score[rows], *map(model.compute_scores, parts)])
            tails[name] = _compute_tails(model, score, mjj, delta_eta, selected)
        return self._bin_events(entries, mjj, delta_eta, tails)

    def _bin_events(
        self,
        entries: NDArray[np.int64],
        mjj: NDArray[np.float64],
        delta_eta: NDArray[np.float64],
        tails: Mapping[str, NDArray[np.float64]],
    ) -> _ScoredEvents:
        _, tail_axis, mjj_axis = self.axes["mjj"]
        shape = [axis.extent for axis in self.axes["mjj"]]
        region = self.selection.get_region_index(delta_eta)
        mjj_bin = np.searchsorted(mjj_axis.edges, mjj, side="right")
        bins = {}
        for name, tail in tails.items():
            tail_bin = np.searchsorted(
                tail_axis.edges[1:-1], tail, side="right"
            )  # NaN is in the last, and passes no cut
            bins[name] = np.ravel_multi_index((region, tail_bin, mjj_bin), shape)
        return _ScoredEvents(entries, bins)


def _compute_tails(
    model: Model, score: NDArray[np.floating], mjj: NDArray[np.float64], delta_eta: NDArray[np.float64], dijets: Dijets
) -> NDArray[np.float64]:
    event_ids = dijets.event_ids if model.calibration.folds > 1 else None
    return model.calibration(score, mjj, model.selection.get_region_index(delta_eta), event_ids)
