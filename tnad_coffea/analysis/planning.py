"""Check every file before the work starts, so that each event counts once and with a known normalisation."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from tnad_coffea.analysis.duplicates import find_duplicates
from tnad_coffea.analysis.inspection import FileInspector, Inspection
from tnad_coffea.analysis.normalisation import Normalisation
from tnad_coffea.analysis.replicas import validate_no_replicas, validate_unique_identifiers
from tnad_coffea.errors import ConfigError
from tnad_coffea.execution.engine import Engine
from tnad_coffea.inputs.filesets import Dataset, validate_disjoint_files
from tnad_coffea.inputs.formats import FORMATS
from tnad_coffea.inputs.settings import Inputs
from tnad_coffea.inputs.sources import Source


@dataclass(frozen=True)
class Plan:
    """The files to read, in order."""

    sources: list[Source]
    normalisations: dict[int, dict[str, Normalisation]]
    """By sample index and dataset name, from the first events of each file: the roles are final, the sums are not."""


def inspect_datasets(
    engine: Engine, datasets: Sequence[Dataset], inputs: Inputs, *, counts_events: bool
) -> list[Inspection]:
    """Open every file that is not skipped. `FileInspector` describes `counts_events`."""
    inspector = FileInspector(inputs, tuple(FORMATS.values()), counts_events)
    inspections = [inspection for of_file in engine.map_files(inspector, datasets) for inspection in of_file]
    found_triggers = frozenset().union(*(inspection.triggers for inspection in inspections))
    if found_triggers and (unknown := {*inputs.triggers, *inputs.reference_triggers} - found_triggers):
        raise ConfigError(f"No file has the trigger {min(unknown)}. Check its name, or remove it. See docs/data.md.")
    return inspections


def process_datasets[T](
    engine: Engine, datasets: Sequence[Dataset], inputs: Inputs, execute_plan: Callable[[Plan], T]
) -> T:
    """Return `execute_plan` of a plan in which no event occurs twice.

    A file of collision data may be skipped after its collisions were marked as duplicates in other files. The plan
    is then made and executed again without it, so that those collisions are not lost.
    """
    validate_disjoint_files(datasets)
    while True:
        plan = _build_plan(inspect_datasets(engine, datasets, inputs, counts_events=True), inputs)
        _validate_declared_sums(engine, datasets)
        result = execute_plan(plan)
        _validate_declared_sums(engine, datasets)
        has_duplicates = any(len(source.duplicates) for source in plan.sources)
        if not (has_duplicates and any(engine.is_skipped(source.file) for source in plan.sources)):
            return result


def validate_whole_events(sources: Iterable[Source]) -> None:
    """Raise `ConfigError` if a source holds dijets that are already selected, and so have no m_jj."""
    for source in sources:
        if source.info.is_preselected:
            raise ConfigError(
                f"{source.file.path} holds dijets without m_jj. Only tnad train and tnad study read those. "
                "See docs/study.md."
            )


def _build_plan(inspections: list[Inspection], inputs: Inputs) -> Plan:
    normalisations = defaultdict[int, dict[str, Normalisation]](dict)
    for inspection in inspections:
        dataset = inspection.source.dataset
        totals = normalisations[dataset.sample_index]
        previous = totals.get(dataset.name)
        totals[dataset.name] = previous + inspection.normalisation if previous else inspection.normalisation
    for totals in normalisations.values():
        for name, normalisation in totals.items():
            normalisation.validate_files(name)
    validate_no_replicas([(x.source, x.signatures) for x in inspections if x.normalisation.role != "data"])
    if inputs.drop_duplicates:
        validate_unique_identifiers([(x.source, x.signatures) for x in inspections if x.normalisation.role == "data"])
    return Plan(_scale_declared_sums(_mark_duplicates(inspections)), dict(normalisations))


def _mark_duplicates(inspections: list[Inspection]) -> list[Source]:
    flags = iter(find_duplicates([keys for inspection in inspections for keys in inspection.collision_keys]))
    sources = []
    for inspection in inspections:
        ranges = inspection.collision_keys
        entries = [keys.entries[flag] for keys, flag in zip(ranges, islice(flags, len(ranges)), strict=True)]
        ranges.clear()  # frees the keys as the duplicates accumulate
        duplicates = np.sort(np.concatenate([inspection.source.duplicates, *entries]))
        sources.append(replace(inspection.source, duplicates=duplicates))
    return sources


def _scale_declared_sums(sources: list[Source]) -> list[Source]:
    """Multiply each `sum_of_weights` by the fraction of its dataset's entries that the steps select."""
    sources_by_dataset = defaultdict[tuple[int, str], list[Source]](list)
    for source in sources:
        sources_by_dataset[source.dataset.sample_index, source.dataset.name].append(source)
    scaled: dict[Source, Source] = {}
    for members in sources_by_dataset.values():
        dataset = members[0].dataset
        selected_count = sum(stop - start for source in members for start, stop in source.ranges)
        entry_count = sum(source.info.entry_count for source in members)
        if isinstance(dataset.metadata.sum_of_weights, float) and 0 < selected_count < entry_count:
            share = dataset.metadata.sum_of_weights * selected_count / entry_count
            scaled |= {
                source: replace(source, dataset=dataset.update_metadata(sum_of_weights=share)) for source in members
            }
    return [scaled.get(source, source) for source in sources]


def _validate_declared_sums(engine: Engine, datasets: Sequence[Dataset]) -> None:
    for dataset in datasets:
        skipped_files = [file for file in dataset.files if engine.is_skipped(file)]
        if isinstance(dataset.metadata.sum_of_weights, float) and 0 < len(skipped_files) < len(dataset.files):
            raise ConfigError(
                f"{skipped_files[0].path} cannot be skipped, because the sum_of_weights of dataset {dataset.name!r} "
                "includes it. Repair the file, or remove it from both the fileset and the sum. See docs/running.md."
            )
