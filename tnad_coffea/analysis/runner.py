"""Run the processor over datasets, resuming where an earlier run stopped."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import awkward as ak
from coffea.processor import accumulate

from tnad_coffea.analysis.accumulator import Accumulator, DatasetTotals
from tnad_coffea.analysis.normalisation import validate_cross_sections, validate_normalisations
from tnad_coffea.analysis.planning import Plan, process_datasets, validate_whole_events
from tnad_coffea.analysis.processor import DijetProcessor
from tnad_coffea.digests import compute_digest
from tnad_coffea.errors import ConfigError
from tnad_coffea.execution.checkpoints import CheckpointStore
from tnad_coffea.execution.engine import Engine
from tnad_coffea.inputs.filesets import Dataset
from tnad_coffea.inputs.sources import Chunk, Source
from tnad_coffea.inputs.variations import iter_shifts
from tnad_coffea.results.run import EntryRange, Results, RunOrigin
from tnad_coffea.urls import redact_path


def run_processor(
    processor: DijetProcessor, datasets: Sequence[Dataset], engine: Engine, checkpoint_directory: Path | None = None
) -> Results:
    """Return the results of `processor` over `datasets`.

    A file counts only once all of it has been read, so one that is skipped is missing from the normalisation too.

    Raises:
        ConfigError: if `checkpoint_directory` is given, and `compute_job_digest` is None.
    """
    store = None
    if checkpoint_directory:
        if (job_digest := compute_job_digest(processor)) is None:
            raise ConfigError(
                "A subclass cannot use checkpoints, nor can a model that calls your own function: a change to that "
                "code would go unnoticed. Run without checkpoints."
            )
        store = CheckpointStore(checkpoint_directory, job_digest, DatasetTotals)
    validate_cross_sections({x.name: x.metadata.xsec for x in datasets if _is_declared_background(x)})
    execute_plan = partial(_execute_plan, processor, engine, store)
    totals, sources = process_datasets(engine, datasets, processor.inputs, execute_plan)
    results = processor.postprocess(totals)
    ranges = defaultdict[str, list[EntryRange]](list)
    for source in sources:
        path = redact_path(source.file.path)
        identity = compute_digest(source.info.checksum or path, source.dataset.metadata.gen_model)
        ranges[source.dataset.name] += [EntryRange(identity, path, start, stop) for start, stop in source.ranges]
    return replace(
        results,
        datasets={name: replace(info, ranges=tuple(ranges[name])) for name, info in results.datasets.items()},
        origin=_describe_origin(processor),
        skipped_files=tuple(engine.skipped_files.values()),
    )


def _describe_origin(processor: DijetProcessor) -> RunOrigin | None:
    if compute_job_digest(processor) is None:
        return None
    inputs = processor.inputs
    common = {
        "models": list(processor.models.items()),
        "selection": processor.selection,
        "binning": processor.binning,
        "variations": list(dict(iter_shifts(inputs.variations))),
    }
    digests = {name: compute_digest(value) for name, value in common.items()}
    return RunOrigin(digests, compute_digest(inputs), inputs.drop_duplicates)


def compute_job_digest(processor: DijetProcessor) -> str | None:
    """Return a hash of the processor's models and settings; None if its result also depends on the user's code."""
    try:
        return None if processor.is_subclassed else compute_digest(vars(processor))
    except TypeError:
        return None


def _execute_plan(
    processor: DijetProcessor, engine: Engine, store: CheckpointStore[DatasetTotals] | None, plan: Plan
) -> tuple[dict[str, Accumulator], list[Source]]:
    """Return each dataset's total, and the sources that are in them."""
    validate_whole_events(plan.sources)
    validate_normalisations(plan.normalisations[0])
    groups = defaultdict[str, list[Source]](list)
    for source in plan.sources:
        groups[source.dataset.name].append(source)
    sums = engine.sum_chunks(partial(_process_chunk, processor), processor.branches, list(groups.values()), store)
    totals = accumulate((total.by_dataset for total in sums if total), {})
    engine.validate_some_remain(totals)
    return totals, [source for source in plan.sources if not engine.is_skipped(source.file)]


def _process_chunk(processor: DijetProcessor, _: Chunk, events: ak.Array) -> DatasetTotals:
    return DatasetTotals(processor.process(events))


def _is_declared_background(dataset: Dataset) -> bool:
    """Known before any file is opened."""
    return dataset.metadata.role == "background" or (dataset.metadata.role is None and bool(dataset.metadata.xsec))
