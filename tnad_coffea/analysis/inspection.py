"""Open one file before the work starts, and check its first events. This runs on the workers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tnad_coffea.analysis.duplicates import CollisionKeys, read_collision_keys
from tnad_coffea.analysis.normalisation import Normalisation, read_weights
from tnad_coffea.analysis.replicas import EventSignatures, compute_signatures
from tnad_coffea.events.candidates import validate_jet_links
from tnad_coffea.events.columns import compute_offsets
from tnad_coffea.events.layouts import find_layout
from tnad_coffea.inputs.filesets import Dataset
from tnad_coffea.inputs.reader import InputFile, Reader
from tnad_coffea.inputs.settings import FLAG_PREFIXES, TRIGGER_PREFIXES, Inputs
from tnad_coffea.inputs.sources import Chunk, Source, open_source, read_events

PROBE_EVENTS = 100
MAX_CHUNK_CANDIDATES = 8_000_000


@dataclass(frozen=True)
class Inspection:
    """What is known of one source before it is read."""

    source: Source
    normalisation: Normalisation
    """Of its first events."""
    triggers: frozenset[str] = frozenset()
    """Those that it has, of those that were requested."""
    signatures: EventSignatures | None = None
    collision_keys: list[CollisionKeys] = field(default_factory=list)


@dataclass(frozen=True)
class FileInspector:
    """Checks that a file opens, and has the branches that `inputs` needs."""

    inputs: Inputs
    readers: Sequence[Reader]
    counts_events: bool
    """The events will be added up, so a file with truth labels is split by role, and duplicates matter."""

    def __call__(self, dataset: Dataset, file: InputFile) -> list[Inspection]:
        """Return one inspection, or one for each role of a file with truth labels."""
        source = open_source(dataset, file, self.readers)
        if source.info.is_preselected:
            metadata = dataset.metadata.model_copy(update={"role": dataset.metadata.role or "background"})
            return [Inspection(source, Normalisation(metadata, 0, file_without_weights=file.path))]
        datasets = [dataset]
        if self.counts_events and source.info.has_truth_labels:
            datasets = _split_by_truth_label(dataset)
        return [self._inspect_events(replace(source, dataset=dataset)) for dataset in datasets]

    def _inspect_events(self, source: Source) -> Inspection:
        branches = source.info.branches
        # With one branch of each kind of filter, a misspelt name can be distinguished from a file that has none.
        filters = {
            name.partition("_")[0]: name for name in branches if name.startswith(TRIGGER_PREFIXES + FLAG_PREFIXES)
        }
        gen_models = [name for name in branches if name.startswith("GenModel_")]
        start, stop = source.ranges[0]
        probe = Chunk(source, start, min(start + PROBE_EVENTS, stop))
        events = read_events(probe, [*self.inputs.branches, *filters.values(), *gen_models])
        normalisation = read_weights(events).normalisation
        is_data = normalisation.role == "data"
        self.inputs.validate_events(events, is_data)
        finds_duplicates = self.counts_events and is_data and self.inputs.drop_duplicates
        collision_keys = read_collision_keys(source) if finds_duplicates else []
        signatures = None
        if len(events):
            layout = find_layout(events, self.inputs.layout)
            validate_jet_links(events, layout)
            signatures = compute_signatures(events, layout)
            mean_candidates = compute_offsets(events[layout.candidates]["pt"])[-1] / len(events)
            chunksize = int(np.clip(MAX_CHUNK_CANDIDATES / (mean_candidates + 1), 1, source.chunksize))
            block_starts = source.info.block_starts.get(f"{layout.candidates}_pt", ())
            source = replace(source, chunksize=chunksize, block_starts=block_starts)
        triggers = frozenset(branches) & {*self.inputs.triggers, *self.inputs.reference_triggers}
        # The client keeps every source, and NanoAOD has 1,500 branches.
        source = replace(source, info=replace(source.info, branches=(), block_starts={}))
        return Inspection(source, normalisation, triggers, signatures, collision_keys)


def _split_by_truth_label(dataset: Dataset) -> list[Dataset]:
    """Return a dataset for each label, or for the one that a stated role selects. Data ignores the labels."""
    metadata = dataset.metadata
    if metadata.role == "data" or metadata.gen_model:
        return [dataset]
    if metadata.role or metadata.xsec:
        return [dataset.update_metadata(gen_model=metadata.role or "background")]
    return [
        replace(dataset, name=f"{dataset.name}_{role}").update_metadata(role=role, gen_model=role)
        for role in ("background", "signal")
    ]
