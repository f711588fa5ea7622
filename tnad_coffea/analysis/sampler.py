"""Read events into memory, for a fit."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.analysis.batch import prepare_batch
from tnad_coffea.analysis.normalisation import Normalisation, compute_scale_factors, validate_normalisations
from tnad_coffea.analysis.planning import Plan, process_datasets, validate_whole_events
from tnad_coffea.analysis.sample_rows import RowOrigin, SamplePart, SampleRows, concatenate_parts
from tnad_coffea.digests import compute_digest
from tnad_coffea.errors import ConfigError, InputError
from tnad_coffea.events.blinding import Blinding
from tnad_coffea.events.dijets import Dijets
from tnad_coffea.events.selection import REGIONS, Region, Selection
from tnad_coffea.execution.checkpoints import CheckpointStore
from tnad_coffea.execution.engine import Engine
from tnad_coffea.inputs.filesets import Dataset
from tnad_coffea.inputs.paths import get_base_name
from tnad_coffea.inputs.settings import Inputs
from tnad_coffea.inputs.sources import Chunk, Source
from tnad_coffea.models.provenance import SampleRecord
from tnad_coffea.results.run import Role
from tnad_coffea.urls import redact_path

FitRole = Literal["background", "data"]


@dataclass(frozen=True)
class SampleRequest:
    """Which events to read, and what to keep of them."""

    extract_columns: Callable[[Dijets], Sequence[NDArray[Any]]]
    """Returns columns with one row for each of a chunk's dijets. It runs on the workers."""
    blinding: Blinding
    region: Region | None = None
    """None for both. Preselected dijets have no regions, so they are refused for both and all used for either."""
    branches: Sequence[str] | None = ()
    """What `extract_columns` reads besides the constituents; None if it may read anything."""
    role: Role | None = None
    """None for whichever of background and data a fileset has. "signal" also takes a dataset of another role."""
    max_events: int | None = None
    """A bound on each sample. The draw is uniform, and depends on `seed` and the files but not on chunks or workers."""
    seed: int = 0
    is_resumable: bool = False
    """`extract_columns` is a dataclass whose fields determine its result, so that a checkpoint cannot be stale."""


class EventSample(NamedTuple):
    """One fileset's events, in the order of its files whatever the executor. Its datasets are weighted to add up."""

    columns: list[NDArray[Any]]
    """From `extract_columns`; for files of latents, only the latents."""
    weight: NDArray[np.float64]
    record: SampleRecord
    event_ids: NDArray[np.uint64] | None
    """(events, 3), if and only if this is collision data."""
    content: Literal["events", "constituents", "latents"]
    """What the files hold: whole events, or preselected dijets."""


@dataclass(frozen=True)
class Sampler:
    """Reads independent samples of one process through the same selection, filters and blinding as a run."""

    engine: Engine
    selection: Selection
    inputs: Inputs = field(default_factory=Inputs)
    checkpoint_directory: Path | None = None
    """From which a resumable request resumes."""

    def read_samples(self, filesets: Sequence[Sequence[Dataset]], request: SampleRequest) -> list[EventSample]:
        """Return one sample for each of `filesets` that has a dataset of the requested role.

        Raises:
            TnadError: if none has, if they mix simulation and data or kinds of file, or if the request is for the
                blinded signal region of collision data.
        """
        roles = _get_accepted_roles(request)
        datasets = [
            replace(dataset, sample_index=index)
            for index, fileset in enumerate(filesets)
            for dataset in fileset
            if dataset.metadata.role in (None, *roles)
        ]
        names = ", ".join(dataset.name for fileset in filesets for dataset in fileset)

        def execute_plan(plan: Plan) -> list[EventSample]:
            sources_by_sample, role = _select_sources(plan, request, names)
            groups = [
                [replace(source, sequence_number=index) for index, source in enumerate(sources)]
                for sources in map(self._select_matching_latents, sources_by_sample)
            ]
            reader = _ChunkReader(self.selection, self.inputs, request, is_data=role == "data")
            branches = None if request.branches is None else [*self.inputs.branches, *request.branches]
            totals = self.engine.sum_chunks(reader, branches, groups, self._build_store(reader))
            return [self._build_sample(totals.pop(0), group, reader.is_data) for group in groups]

        return process_datasets(self.engine, datasets, self.inputs, execute_plan)

    def _select_matching_latents(self, sources: list[Source]) -> list[Source]:
        """A file whose latents differ in size from those of the first file is a bad file."""
        expected = sources[0].info.latent_dim
        for source in sources:
            with self.engine.handle_bad_file(source.dataset, source.file):
                if source.info.latent_dim != expected:
                    raise InputError(
                        f"{source.file.path} has dijets of shape (2, {source.info.latent_dim}), and the files before "
                        f"it (2, {expected})."
                    )
        return [source for source in sources if source.info.latent_dim == expected]

    def _build_store(self, reader: _ChunkReader) -> CheckpointStore[SampleRows] | None:
        if self.checkpoint_directory and reader.request.is_resumable:
            with suppress(TypeError):  # it holds the user's own function, which may have changed
                return CheckpointStore(self.checkpoint_directory, compute_digest(reader), SampleRows, reader.is_data)
        return None

    def _build_sample(self, total: SampleRows | None, sources: list[Source], is_data: bool) -> EventSample:
        file_names = [str(get_base_name(x.file.path)) for x in sources if not self.engine.is_skipped(x.file)]
        self.engine.validate_some_remain(file_names)
        assert total
        parts = sorted(total.subsample().parts, key=lambda part: part.origin.sequence_number)
        _, weight, event_ids, *columns = concatenate_parts(parts)
        # One dataset needs no normalisation. Factors are rounded, since training would amplify a last-digit
        # difference between chunk sizes.
        if len(total.normalisations) > 1:
            factors = compute_scale_factors(total.normalisations, lumi=1)
            part_factors = np.array([factors[part.origin.dataset] for part in parts], np.float32)
            weight *= part_factors.repeat([len(part.arrays[0]) for part in parts])
        return EventSample(
            columns=columns,
            weight=weight,
            record=SampleRecord(files=tuple(file_names), events=len(weight)),
            event_ids=event_ids if is_data else None,
            content=_get_content(sources[0]),
        )


def _get_accepted_roles(request: SampleRequest) -> tuple[Role, ...]:
    if request.role == "signal":
        return ("signal", "background", "data")
    return (request.role,) if request.role else ("background", "data")


def _select_sources(plan: Plan, request: SampleRequest, names: str) -> tuple[list[list[Source]], Role]:
    """Return the sources of each sample that has the requested role, and that role."""
    accepted_roles = _get_accepted_roles(request)
    found_roles = {x.role for sample in plan.normalisations.values() for x in sample.values() if x.has_events}
    roles = [role for role in accepted_roles if role in found_roles]
    if not roles:
        raise ConfigError(f"None of {names} is {' or '.join(accepted_roles)} with events in it, so none can be used.")
    if len(roles) > 1 and request.role is None:
        raise ConfigError(f"{names} mix simulation and data. Choose with --role background or --role data.")
    if roles[0] == "data" and request.region == "signal_region" and request.blinding.max_delta_eta is not None:
        raise ConfigError(
            f"{names} is collision data, whose signal region is blinded. Use simulation, or give --unblind. "
            "See docs/data.md."
        )
    sources_by_sample = []
    for index, sample in plan.normalisations.items():
        datasets = {name: normalisation for name, normalisation in sample.items() if normalisation.role == roles[0]}
        sources = [x for x in plan.sources if x.dataset.sample_index == index and x.dataset.name in datasets]
        if len(datasets) > 1 and not any(source.info.is_preselected for source in sources):
            validate_normalisations(datasets)
        sources_by_sample += [sources] if sources else []
    first, *others = (source for sources in sources_by_sample for source in sources)
    if request.region is None:
        validate_whole_events([first, *others])
    for source in others:
        if _get_content(source) != _get_content(first):
            raise ConfigError(
                f"{source.file.path} holds {_get_content(source)}, but {first.file.path} holds "
                f"{_get_content(first)}. Give one kind."
            )
    return sources_by_sample, roles[0]


def _get_content(source: Source) -> Literal["events", "constituents", "latents"]:
    if not source.info.is_preselected:
        return "events"
    return "latents" if "latents" in source.info.branches else "constituents"


class _ChunkRows(NamedTuple):
    normalisation: Normalisation | None
    entries: NDArray[np.int64]
    weight: NDArray[np.float64]
    event_ids: NDArray[np.uint64]
    columns: Sequence[NDArray[Any]]


@dataclass(frozen=True)
class _ChunkReader:
    selection: Selection
    inputs: Inputs
    request: SampleRequest
    is_data: bool

    def __call__(self, chunk: Chunk, events: ak.Array) -> SampleRows:
        source = chunk.source
        rows = self._read_preselected(events) if source.info.is_preselected else self._select_rows(events)
        # One random number for each entry of the file, however the file is divided.
        rng = np.random.Generator(np.random.PCG64([self.request.seed, source.sequence_number]).advance(chunk.start))
        priority = rng.random(chunk.stop - chunk.start)[rows.entries]
        origin = RowOrigin(source.sequence_number, source.dataset.name, redact_path(source.file.path))
        part = SamplePart(origin, [priority, rows.weight, rows.event_ids, *rows.columns])
        normalisations = {origin.dataset: rows.normalisation} if rows.normalisation else {}
        return SampleRows((part,), len(priority), normalisations, self.request.max_events)

    def _select_rows(self, events: ak.Array) -> _ChunkRows:
        batch = prepare_batch(events, self.selection, self.inputs, self.request.blinding)
        dijets = batch.dijets
        rows = np.arange(len(dijets.entries))
        if self.request.region:
            rows = rows[self.selection.get_region_index(dijets.delta_eta) == REGIONS.index(self.request.region)]
        entries = dijets.entries[rows]
        event_ids = dijets.event_ids[rows] if self.is_data else np.zeros((len(rows), 0), np.uint64)
        columns = [column[rows] for column in self.request.extract_columns(dijets)]
        return _ChunkRows(batch.normalisation, entries, batch.weight[entries], event_ids, columns)

    def _read_preselected(self, events: ak.Array) -> _ChunkRows:
        if "latents" in events.fields:
            columns: Sequence[NDArray[Any]] = [ak.to_numpy(events["latents"])]
        else:
            columns = self.request.extract_columns(Dijets.from_constituents(ak.to_numpy(events["constituents"])))
        count = len(events)
        return _ChunkRows(None, np.arange(count), np.ones(count), np.zeros((count, 0), np.uint64), columns)
