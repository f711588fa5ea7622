"""results.zip: all of a `Results` but its dijet table, without loss. Reading it never runs code."""

import json
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any

import hist
import numpy as np
import pydantic
import uhi.io.zip

from tnad_coffea.errors import InputError
from tnad_coffea.events.selection import Selection
from tnad_coffea.models.calibration import ScoreScale
from tnad_coffea.results.labels import Labels
from tnad_coffea.results.run import Anomaly, DatasetInfo, ModelResults, Results, RunOrigin, SkippedFile

FORMAT_VERSION = 2
INDEX_NAME = "results.json"


def write_archive(results: Results, path: Path) -> None:
    """Write `results` as JSON, in which each histogram is replaced by the name of its member in UHI's format."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        histogram_names: list[str] = []

        def encode_value(value: Any) -> Any:
            if isinstance(value, hist.Hist):
                histogram_names.append(f"histogram_{len(histogram_names)}")
                uhi.io.zip.write(archive, histogram_names[-1], value)
                return histogram_names[-1]
            if isinstance(value, np.ndarray | np.generic):
                return value.tolist()
            if isinstance(value, pydantic.BaseModel):
                return value.model_dump()
            return {field.name: getattr(value, field.name) for field in fields(value) if field.name != "dijets"}

        index = json.dumps({"format_version": FORMAT_VERSION, "results": results}, default=encode_value)
        archive.writestr(INDEX_NAME, index)


def read_archive(path: Path) -> Results:
    """Return what `write_archive` stored, with no dijet table."""
    with zipfile.ZipFile(path) as archive:
        index = json.loads(archive.read(INDEX_NAME))
        validate_format_version(path, index["format_version"])
        values = index["results"]
        histogram_keys = (
            "cutflow",
            "cutflow_counts",
            "mjj",
            "mjj_counts",
            "fine_mjj",
            "trigger_counts",
            "mjj_variations",
        )
        return Results(
            selection=Selection(**values["selection"]),
            filters=tuple(values["filters"]),
            lumi=values["lumi"],
            lumi_is_given=values["lumi_is_given"],
            blinded=values["blinded"],
            labels=Labels(**values["labels"]),
            datasets=pydantic.TypeAdapter(dict[str, DatasetInfo]).validate_python(values["datasets"]),
            models={name: _decode_model(archive, model) for name, model in values["models"].items()},
            skipped_files=tuple(SkippedFile(*file) for file in values["skipped_files"]),
            era=values["era"],
            origin=values["origin"] and RunOrigin(**values["origin"]),
            **{key: _read_histogram(archive, values[key]) for key in histogram_keys},
        )


def validate_format_version(path: Path, version: int) -> None:
    """Raise `InputError` if the file at `path` is from a later release."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} is in format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade tnad-coffea."
        )


def _read_histogram(archive: zipfile.ZipFile, name: str | None) -> Any:
    return None if name is None else hist.Hist(uhi.io.zip.read(archive, name))


def _decode_model(archive: zipfile.ZipFile, values: dict[str, Any]) -> ModelResults:
    return ModelResults(
        recipe=values["recipe"],
        uncalibrated=tuple(values["uncalibrated"]),
        score=_read_histogram(archive, values["score"]),
        ranking=_read_histogram(archive, values["ranking"]),
        score_cuts=_read_histogram(archive, values["score_cuts"]),
        latents={name: _read_histogram(archive, key) for name, key in values["latents"].items()},
        predicted_latents={name: _read_histogram(archive, key) for name, key in values["predicted_latents"].items()},
        anomalies=tuple(map(_decode_anomaly, values["anomalies"])),
        score_scale=values["score_scale"] and ScoreScale(**values["score_scale"]),
        calibrated_on_data=values["calibrated_on_data"],
        mjj_coverage={region: (low, high) for region, (low, high) in values["mjj_coverage"].items()},
        notes=tuple(values["notes"]),
    )


def _decode_anomaly(values: dict[str, Any]) -> Anomaly:
    arrays = {key: values[key] and np.array(values[key], np.float32) for key in ("shares", "pulls", "constituents")}
    tuples = {key: tuple(values[key]) for key in ("event_id", "features")}
    fields: dict[str, Any] = values | arrays | tuples
    return Anomaly(**fields)
