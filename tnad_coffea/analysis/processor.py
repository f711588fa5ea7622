"""The coffea processor of the dijet search."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
from coffea.processor import ProcessorABC
from numpy.typing import NDArray

from tnad_coffea.analysis.accumulator import Accumulator
from tnad_coffea.analysis.batch import EventBatch, prepare_batch
from tnad_coffea.analysis.explanations import explain_anomalies, find_top_anomalies, predict_latents
from tnad_coffea.analysis.histograms import (
    LATENT_PREFIX,
    AxesByName,
    Binning,
    build_model_axes,
    build_shared_axes,
    fill_model_histograms,
    fill_shared_histograms,
)
from tnad_coffea.analysis.normalisation import compute_scale_factors
from tnad_coffea.analysis.table_rows import build_dijet_table
from tnad_coffea.analysis.variations import VariationFiller
from tnad_coffea.errors import ConfigError, InputError
from tnad_coffea.events.blinding import Blinding
from tnad_coffea.events.columns import get_metadata
from tnad_coffea.events.selection import REGIONS, Selection
from tnad_coffea.inputs.settings import Inputs
from tnad_coffea.inputs.variations import iter_shifts
from tnad_coffea.models.file import BUNDLED, DEFAULT_MODEL, load_model
from tnad_coffea.models.model import Model, Scores
from tnad_coffea.results.axes import build_category_axis, stack_datasets
from tnad_coffea.results.dijet_table import DijetTable, compute_control_limit
from tnad_coffea.results.run import Hist, ModelResults, Results
from tnad_coffea.settings import MAX_LUMI, MIN_LUMI

type ModelSources = str | Path | Model | Sequence[str | Path | Model] | Mapping[str, str | Path | Model]


def load_models(models: ModelSources) -> dict[str, Model]:
    """Return models by label: a file's stem or a loaded model's recipe, or the path or a number if those collide."""
    if isinstance(models, Mapping):
        return {label: load_model(source) for label, source in models.items()}
    sources = list(dict.fromkeys([models] if isinstance(models, str | Path | Model) else models))
    stems = [source.recipe if isinstance(source, Model) else Path(source).stem for source in sources]
    loaded = {}
    for number, (stem, source) in enumerate(zip(stems, sources, strict=True), start=1):
        unique_label = f"{stem}_{number}" if isinstance(source, Model) else str(source)
        loaded[stem if stems.count(stem) == 1 else unique_label] = load_model(source)
    return loaded


def get_common_selection(selections: Iterable[Selection]) -> Selection:
    """Return the one selection of models that run in one pass, or raise `ConfigError` if they differ."""
    first, *others = selections
    if any(other != first for other in others):
        raise ConfigError(
            "These models were calibrated under different selections. Run them one at a time, or set the cuts to use."
        )
    return first


class DijetProcessor(ProcessorABC):
    """Fills m_jj under anomaly-score cuts, for several models in one pass.

    `tnad_coffea.run` and coffea's `Runner` both return its `Results`. A `Runner` shows it one chunk at a time, so
    there it cannot drop duplicate collisions or refuse a simulated file that appears twice.

    Args:
        models: bundled models' names, model files or models, or a mapping from labels to those. By default
            "search".
        selection: cuts to use instead of those that the models were calibrated under.
        inputs: a layout, a golden JSON, triggers, flags and weight branches.
        binning: the tail cuts, raw-score cuts and m_jj bins.
        lumi: the luminosity in fb⁻¹ that the data hold, and that simulation is weighted to. Without it, simulation is
            weighted to 1 fb⁻¹.
        unblind: whether to look at the signal region of collision data. If not, those events are neither counted nor
            scored, whether that region is defined by `selection` or by a model's own.

    Raises:
        TnadError: if a model cannot be loaded, the models' selections differ, or `lumi` is out of range.
    """

    def __init__(
        self,
        models: ModelSources = DEFAULT_MODEL,
        *,
        selection: Selection | None = None,
        inputs: Inputs | None = None,
        binning: Binning | None = None,
        lumi: float | None = None,
        unblind: bool = False,
    ) -> None:
        self.models = load_models(models)
        if not self.models:
            raise ConfigError(f"No model is given. Name {' or '.join(BUNDLED)}, or a model file.")
        if lumi is not None and not MIN_LUMI <= lumi <= MAX_LUMI:
            raise ConfigError(f"lumi is {lumi}. Give a luminosity in fb⁻¹, from {MIN_LUMI:g} to {MAX_LUMI:g}.")
        self.selection = selection or get_common_selection(model.selection for model in self.models.values())
        self.inputs = inputs or Inputs()
        self.binning = binning or Binning()
        self.lumi = lumi or 1.0
        self.lumi_is_given = lumi is not None
        self.unblind = unblind

    @property
    def is_subclassed(self) -> bool:
        """Whether the analyst's own code sees the events first."""
        return type(self) is not DijetProcessor

    @property
    def branches(self) -> list[str] | None:
        """The branches that `process` may read; None if it may read any."""
        model_branches = [model.branches for model in self.models.values()]
        if self.is_subclassed or None in model_branches:
            return None
        return [*self.inputs.branches, *(name for branches in model_branches for name in branches or ())]

    def process(
        self, events: ak.Array, *, jets: ak.Array | None = None, mask: Any = None, weight: Any = None
    ) -> dict[str, Accumulator]:
        """Count one chunk. A subclass can pass its own `jets`, `mask` and `weight`.

        Args:
            events: NanoEvents, or events from coffea's `DelphesSchema`.
            jets: corrected, filtered or sorted jets, as for `AnomalyScorer`.
            mask: which events pass the subclass's own cuts. Cutting `events` instead would change the normalisation.
            weight: a factor on each event's weight, such as for pile-up. The normalisation does not include it.

        Returns:
            The unnormalised sums, under the name of the chunk's dataset.
        """
        selections = [self.selection, *(model.selection for model in self.models.values())]
        blinding = Blinding.from_selections(*selections, unblind=self.unblind)
        batch = prepare_batch(
            events,
            self.selection,
            self.inputs,
            blinding,
            jets=jets,
            mask=mask,
            weight=weight,
            is_unmodified=not self.is_subclassed,
        )
        dataset = get_metadata(events).get("dataset", "events")
        batch.normalisation.validate_sum_of_weights(dataset)
        in_signal_region = self.selection.get_region_index(batch.dijets.delta_eta) == REGIONS.index("signal_region")
        scores = {}
        explanations = {}
        model_sums = {}
        top_anomalies = {}
        for name, model in self.models.items():
            scores[name], explanation = model.explain_dijets(batch.dijets)
            axes = build_model_axes(self.binning, self.selection, model)
            model_sums[name] = fill_model_histograms(axes, batch, self.selection, scores[name])
            if explanation:
                explanations[name] = explanation
                top_anomalies[name] = find_top_anomalies(batch.dijets, in_signal_region, scores[name])
        shared_axes = build_shared_axes(self.binning, self.selection, self.inputs)
        role = batch.normalisation.role
        if self.inputs.variations:
            for name, sums in self._fill_variations(batch, scores, axes, has_own_jets=jets is not None).items():
                model_sums[name]["mjj_variations"] = sums
        split = self.selection.delta_eta_split
        max_delta_eta = compute_control_limit(split) if role == "data" and not self.unblind else split
        accumulator = Accumulator(
            normalisation=batch.normalisation,
            skipped_steps=frozenset(batch.skipped_steps),
            shared_sums=fill_shared_histograms(shared_axes, batch, self.selection),
            model_sums=model_sums,
            top_anomalies=top_anomalies,
            table_parts=()
            if role == "background"
            else (build_dijet_table(batch, max_delta_eta, scores, explanations),),
        )
        return {dataset: accumulator}

    def postprocess(self, accumulator: Mapping[str, Accumulator]) -> Results:
        """Normalise each dataset, now that its sum of weights is known, and join them along a `dataset` axis."""
        totals = dict(sorted(accumulator.items()))
        _validate_nonzero_weights(totals)
        factors = compute_scale_factors({name: total.normalisation for name, total in totals.items()}, self.lumi)
        histograms = {}
        for name, axes in build_shared_axes(self.binning, self.selection, self.inputs).items():
            sums = [total.shared_sums[name] for total in totals.values()]
            histograms[name] = _stack_normalised(name, axes, sums, factors)
        model_axis = build_category_axis(self.models, "model")
        first_model_axes = build_model_axes(self.binning, self.selection, next(iter(self.models.values())))
        spectrum_axes = {name: first_model_axes[name] for name in ("mjj", "mjj_counts")}
        if self.inputs.variations:
            shift_axis = build_category_axis(dict(iter_shifts(self.inputs.variations)), "variation")
            spectrum_axes["mjj_variations"] = (shift_axis, *first_model_axes["mjj"])
        for name, axes in spectrum_axes.items():
            sums = [np.stack([of_model[name] for of_model in total.model_sums.values()]) for total in totals.values()]
            histograms[name] = _stack_normalised(name, (model_axis, *axes), sums, factors)
        datasets = {name: total.info for name, total in totals.items()}
        return Results(
            selection=self.selection,
            filters=self.inputs.steps,
            lumi=self.lumi,
            lumi_is_given=self.lumi_is_given,
            blinded=not self.unblind and any(info.role == "data" for info in datasets.values()),
            datasets=datasets,
            models={name: self._build_model_results(name, totals, factors) for name in self.models},
            dijets={
                name: DijetTable.concatenate(total.table_parts)
                for name, total in totals.items()
                if total.info.role != "background"
            },
            **histograms,
        )

    def _fill_variations(
        self, batch: EventBatch, scores: Mapping[str, Scores], axes: AxesByName, *, has_own_jets: bool
    ) -> dict[str, NDArray[np.float64]]:
        shifts = dict(iter_shifts(self.inputs.variations))
        if batch.normalisation.role == "data":
            return dict.fromkeys(self.models, np.zeros((len(shifts), *(axis.extent for axis in axes["mjj"]), 2)))
        if has_own_jets and any(shift.changes_jets for shift in shifts.values()):
            raise ConfigError(
                "A variation of the jets starts from those of events, and would ignore jets=. Store your jets in "
                'events["FatJet"] instead. See docs/systematics.md.'
            )
        return VariationFiller(batch, self.selection, self.inputs, self.models, scores, axes).fill_histograms()

    def _build_model_results(
        self, label: str, totals: Mapping[str, Accumulator], factors: Mapping[str, float]
    ) -> ModelResults:
        model = self.models[label]
        histograms = {}
        for name, axes in build_model_axes(self.binning, self.selection, model).items():
            sums = [total.model_sums[label][name] for total in totals.values()]
            histograms[name] = _stack_normalised(name, axes, sums, factors)
        latents = {name: histograms[LATENT_PREFIX + name] for name in model.encoder.names}
        anomalies = []
        if model.explainer:
            for dataset, total in totals.items():
                anomalies += explain_anomalies(total.top_anomalies[label], dataset, model)
        return ModelResults(
            recipe=model.recipe,
            uncalibrated=model.uncalibrated,
            score=histograms["score"],
            ranking=histograms["ranking"],
            score_cuts=histograms.get("score_cuts"),
            latents=latents,
            predicted_latents=predict_latents(model, latents) if model.explainer else {},
            anomalies=tuple(anomalies),
            score_scale=model.calibration.scale,
            calibrated_on_data=model.calibrated_on_data,
            mjj_coverage=model.mjj_coverage,
            notes=model.notes,
        )


def _stack_normalised(
    name: str, axes: Sequence[Any], sums: Sequence[NDArray[np.float64]], factors: Mapping[str, float]
) -> Hist:
    """Return the histogram `name` from each dataset's `sums`, which are in the order of `factors`."""
    scaled = {}
    for (dataset, factor), values in zip(factors.items(), sums, strict=True):
        scaled[dataset] = values if name.endswith("_counts") else values * np.array([factor, factor**2])
    return stack_datasets(scaled, axes)


def _validate_nonzero_weights(totals: Mapping[str, Accumulator]) -> None:
    for name, total in totals.items():
        event_count, _ = total.shared_sums["cutflow_counts"][0]
        _, squared_weights = total.shared_sums["cutflow"][0]
        if event_count and not squared_weights:
            raise InputError(
                f"Dataset {name!r} has events, but their weights are all zero. Check genWeight and your own weights."
            )
