"""Rebuild a `Results` from an output directory of format 1, which has only summary.json and histograms.root."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import uproot
from numpy.typing import NDArray

from tnad_coffea.events.selection import REGIONS
from tnad_coffea.results.axes import build_category_axis, build_variable_axis, stack_datasets
from tnad_coffea.results.run import Anomaly, DatasetInfo, Hist, ModelResults, Results, SkippedFile
from tnad_coffea.stats.summary import Summary
from tnad_coffea.storage.results_archive import validate_format_version

SCORE_CUT_PREFIX = "mjj_score_above_"
LATENT_PREFIX = "latent_"


def read_format_1(summary: Summary, histograms_path: Path) -> Results:
    """Return the results, without the parts that format 1 does not store.

    Unweighted spectra are NaN in a region that the model was not calibrated for.
    """
    with histograms_path.open("rb") as stream, uproot.open(stream) as file:
        index = json.loads(file["index"])
        validate_format_version(histograms_path, index["format_version"])
        stored = _StoredHistograms(file, index["datasets"], index["models"])
        return Results(
            selection=summary.selection,
            filters=tuple(summary.filters),
            lumi=summary.lumi,
            lumi_is_given=summary.lumi != 1,
            blinded=summary.blinded,
            datasets={
                name: DatasetInfo(info.role, info.xsec, info.sum_of_weights, tuple(info.skipped_steps))
                for name, info in summary.datasets.items()
            },
            models={model: _read_model(stored, summary, model) for model in stored.models},
            cutflow=stored.read_cutflow("cutflow"),
            cutflow_counts=stored.read_cutflow("cutflow_counts"),
            mjj=stored.read_spectra(weighted=True),
            mjj_counts=stored.read_spectra(weighted=False),
            fine_mjj=None,
            skipped_files=tuple(SkippedFile(file.dataset, file.path, file.reason) for file in summary.skipped_files),
        )


@dataclass(frozen=True)
class _StoredHistograms:
    file: uproot.ReadOnlyDirectory
    datasets: dict[str, str]
    models: dict[str, str]
    """From names to the names of their ROOT directories."""

    def find_histogram(self, model: str, region: str, dataset: str, name: str) -> Any:
        """Return None for blinded data, and for a cut in a region without a calibration."""
        path = f"models/{self.models[model]}/{region}/{self.datasets[dataset]}/{name}"
        return self.file[path] if path in self.file else None  # `get` fails on a missing directory

    def find_any_histogram(self, models: Sequence[str], name: str, regions: Sequence[str] = REGIONS) -> Any:
        keys = ((model, region, dataset) for model in models for region in regions for dataset in self.datasets)
        return next((found for key in keys if (found := self.find_histogram(*key, name)) is not None), None)

    def list_suffixes(self, model: str, prefix: str) -> list[str]:
        directory = self.file[f"models/{self.models[model]}/sideband/{next(iter(self.datasets.values()))}"]
        return [name.removeprefix(prefix) for name in directory.keys(cycle=False) if name.startswith(prefix)]

    def read_cutflow(self, name: str) -> Hist:
        histograms = {dataset: self.file[f"{name}/{key}"] for dataset, key in self.datasets.items()}
        step_axis = build_category_axis(next(iter(histograms.values())).axis().labels(), "step")
        return stack_datasets({dataset: _get_sums(x)[1:-1] for dataset, x in histograms.items()}, [step_axis])

    def read_by_region(self, model: str, name: str, axis_name: str) -> Hist:
        axis = build_variable_axis(self.find_any_histogram([model], name).axis().edges(), axis_name)
        sums = {dataset: np.zeros((len(REGIONS), axis.extent, 2)) for dataset in self.datasets}
        for dataset, values in sums.items():
            for index, region in enumerate(REGIONS):
                if (histogram := self.find_histogram(model, region, dataset, name)) is not None:
                    values[index] = _get_sums(histogram)
        return stack_datasets(sums, [build_category_axis(REGIONS, "region"), axis])

    def read_spectra(self, *, weighted: bool) -> Hist:
        name = "tail_vs_mjj" if weighted else "tail_vs_mjj_counts"
        models = list(self.models)
        example = self.find_any_histogram(models, name)
        tail_axis = build_variable_axis([0, 1] if example is None else example.axis(0).edges(), "tail", flow=False)
        mjj_axis = build_variable_axis(self.find_any_histogram(models, "mjj").axis().edges(), "mjj")
        shape = len(models), len(REGIONS), tail_axis.extent, mjj_axis.extent, 2
        sums = {dataset: np.zeros(shape) for dataset in self.datasets}
        for dataset, values in sums.items():
            for model_index, region_index in np.ndindex(shape[:2]):
                key = models[model_index], REGIONS[region_index], dataset
                if (by_tail := self.find_histogram(*key, name)) is not None:
                    values[model_index, region_index] = _get_sums(by_tail)[1:-1]
                elif (uncut := self.find_histogram(*key, "mjj")) is not None:
                    values[model_index, region_index, -1] = _get_sums(uncut) if weighted else np.nan
        category_axes = build_category_axis(models, "model"), build_category_axis(REGIONS, "region")
        return stack_datasets(sums, [*category_axes, tail_axis, mjj_axis])

    def read_score_cuts(self, model: str) -> Hist | None:
        """Return exclusive score bins, from the cumulative spectra that are stored."""
        cuts = sorted(self.list_suffixes(model, SCORE_CUT_PREFIX), key=float)
        if not cuts:
            return None
        spectra = [self.read_by_region(model, name, "mjj") for name in ["mjj", *(SCORE_CUT_PREFIX + x for x in cuts)]]
        cumulative = np.stack([_get_sums(spectrum) for spectrum in spectra], axis=2)
        exclusive = -np.diff(cumulative, axis=2, append=0)
        score_axis = build_variable_axis([*map(float, cuts), np.inf], "score", overflow=False)
        _, region_axis, mjj_axis = spectra[0].axes
        return stack_datasets(dict(zip(self.datasets, exclusive, strict=True)), [region_axis, score_axis, mjj_axis])


def _read_model(stored: _StoredHistograms, summary: Summary, model: str) -> ModelResults:
    def is_uncalibrated(region: str) -> bool:
        is_stored = stored.find_any_histogram([model], "mjj", [region]) is not None
        return is_stored and stored.find_any_histogram([model], "tail_vs_mjj", [region]) is None

    anomalies = [
        Anomaly(
            dataset=event.dataset,
            event_id=tuple(map(int, event.event.split(":"))),
            mjj=event.mjj,
            score=event.score,
            tail=event.tail,
            features=tuple(event.shares[0]),
            shares=np.array([list(jet.values()) for jet in event.shares], np.float32),
            pulls=None,
            constituents=None,
        )
        for event in summary.anomalies
        if event.model == model
    ]
    latent_names = stored.list_suffixes(model, LATENT_PREFIX)
    return ModelResults(
        recipe=summary.recipes[model],
        uncalibrated=tuple(filter(is_uncalibrated, REGIONS)),
        score=stored.read_by_region(model, "score", "score"),
        ranking=None,
        score_cuts=stored.read_score_cuts(model),
        latents={name: stored.read_by_region(model, LATENT_PREFIX + name, "value") for name in latent_names},
        predicted_latents={},
        anomalies=tuple(anomalies),
    )


def _get_sums(histogram: Any) -> NDArray[np.float64]:
    return np.stack([histogram.values(flow=True), histogram.variances(flow=True)], axis=-1)
