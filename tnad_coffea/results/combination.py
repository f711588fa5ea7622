"""Several runs as one: batch jobs over parts of a fileset, and eras with luminosities of their own."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tnad_coffea.errors import ConfigError
from tnad_coffea.results.axes import stack_datasets
from tnad_coffea.results.dijet_table import DijetTable
from tnad_coffea.results.run import ANOMALY_COUNT, Anomaly, DatasetInfo, Hist, ModelResults, Results

REMEDY = "See docs/systematics.md."


class _Part(NamedTuple):
    """One run's share of a combined dataset."""

    run: Results
    dataset: str
    factor: float
    """On its weighted histograms."""
    table_factor: float
    """On the weights in its dijet table."""

    @property
    def info(self) -> DatasetInfo:
        return self.run.datasets[self.dataset]


type _Parts = Mapping[str, Sequence[_Part]]


def combine_runs(runs: Mapping[str, Results]) -> Results:
    """Return the results that one run over all the files would give. `runs` are by the names that errors use.

    Runs of one `era` are parts of the same datasets, and have the same luminosity. Eras add their luminosities: their
    data and backgrounds stay apart, as `NAME (ERA)`, and each signal is summed.

    Raises:
        ConfigError: if the runs' models or settings differ, they share events, or their normalisation is ambiguous.
    """
    _validate_settings(runs)
    _validate_disjoint_inputs(runs)
    lumi_by_era = {run.era: run.lumi for run in runs.values()}
    parts = dict(sorted(_assign_parts(list(runs.values()), lumi_by_era).items()))
    first = next(iter(runs.values()))
    dijets = {name: _combine_tables(group) for name, group in parts.items() if group[0].info.role != "background"}
    _validate_unique_collisions(runs)
    histogram_names = ("cutflow", "cutflow_counts", "mjj", "mjj_counts", "fine_mjj", "trigger_counts", "mjj_variations")
    return replace(
        first,
        lumi=sum(lumi_by_era.values()),
        lumi_is_given=all(run.lumi_is_given for run in runs.values()),
        blinded=any(run.blinded for run in runs.values()),
        era=first.era if len(lumi_by_era) == 1 else None,
        origin=first.origin if len(lumi_by_era) == 1 else None,
        filters=tuple(dict.fromkeys(step for run in runs.values() for step in run.filters)),
        datasets={name: _combine_infos(group, sum(lumi_by_era.values())) for name, group in parts.items()},
        models={model: _combine_models(model, parts) for model in first.models},
        dijets=dijets,
        skipped_files=tuple(file for run in runs.values() for file in run.skipped_files),
        **{
            name: _combine_histograms(parts, _select_attribute(name), name.endswith("_counts"))
            for name in histogram_names
        },
    )


def _select_attribute(name: str) -> Callable[[Results], Hist | None]:
    return lambda run: getattr(run, name)


def _validate_settings(runs: Mapping[str, Results]) -> None:
    for name, run in runs.items():
        if run.origin is None:
            raise ConfigError(
                f"{name} does not record its models and files: it is of format 1, is a combination of eras, or was not "
                f"made by `tnad run` from stored models. Run it again. {REMEDY}"
            )
    (first_name, first), *others = runs.items()
    first_of_era = {run.era: (name, run) for name, run in reversed(list(runs.items()))}
    for name, run in others:
        assert run.origin
        assert first.origin
        for setting, digest in run.origin.common.items():
            if digest != first.origin.common[setting]:
                raise ConfigError(
                    f"{first_name} and {name} differ in their {setting}, or were made by different releases, so they "
                    "cannot be combined."
                )
        era_name, era_run = first_of_era[run.era]
        if run.lumi != era_run.lumi or run.origin.inputs != getattr(era_run.origin, "inputs", None):
            setting = "luminosity" if run.lumi != era_run.lumi else "inputs settings"
            raise ConfigError(
                f"{era_name} and {name} differ in their {setting}. "
                f"Give the jobs of one era the same, or give each era its name with --era. {REMEDY}"
            )
    if len(first_of_era) > 1 and not all(run.era and run.lumi_is_given for run in runs.values()):
        raise ConfigError(f"To combine eras, give every run its --era and its --lumi. {REMEDY}")
    if len({run.blinded for run in runs.values() if run.get_dataset_names("data")}) > 1:
        raise ConfigError("Some of the runs are blinded and some are not, so they cannot be combined.")


def _validate_disjoint_inputs(runs: Mapping[str, Results]) -> None:
    ranges_by_file = defaultdict(list)
    for name, run in runs.items():
        for info in run.datasets.values():
            for entry_range in info.ranges:
                ranges_by_file[entry_range.identity].append(
                    (entry_range.start, entry_range.stop, name, entry_range.path)
                )
    for ranges in ranges_by_file.values():
        for (start, stop, name, path), (next_start, _, next_name, _) in pairwise(sorted(ranges)):
            if name != next_name and (next_start < stop or next_start == start):
                raise ConfigError(f"{name} and {next_name} both read {path}, which would count twice. {REMEDY}")


def _validate_unique_collisions(runs: Mapping[str, Results]) -> None:
    """A run drops its own duplicates, but cannot see those in another run's files."""
    keys = []
    for run in runs.values():
        if run.origin and run.origin.drops_duplicates:
            tables = [run.dijets[name] for name in run.get_dataset_names("data")]
            keys += [np.ascontiguousarray(table.event_ids).view("V24").ravel() for table in tables]
    sorted_keys = np.sort(np.concatenate(keys)) if keys else np.zeros(0)
    if duplicate_count := np.count_nonzero(sorted_keys[1:] == sorted_keys[:-1]):
        raise ConfigError(
            f"{duplicate_count:,} selected collisions are in more than one of the runs. Give datasets that overlap to "
            f"the same job. {REMEDY}"
        )


def _assign_parts(runs: Sequence[Results], lumi_by_era: Mapping[str | None, float]) -> _Parts:
    has_eras = len(lumi_by_era) > 1
    runs_by_sample = defaultdict[tuple[str, str | None], list[Results]](list)
    for run in runs:
        for dataset in run.datasets:
            runs_by_sample[dataset, run.era].append(run)
    parts = defaultdict[str, list[_Part]](list)
    for (dataset, era), members in runs_by_sample.items():
        infos = [run.datasets[dataset] for run in members]
        _validate_parts(dataset, infos)
        info = infos[0]
        total = sum(other.sum_of_weights or 0 for other in infos)
        is_summed = has_eras and info.role == "signal"
        if is_summed and not (info.xsec and all(runs_by_sample.get((dataset, other)) for other in lumi_by_era)):
            raise ConfigError(f"Signal {dataset!r} needs an xsec and a sample in every era, under that name. {REMEDY}")
        name = f"{dataset} ({era})" if has_eras and not is_summed else dataset
        for run, other in zip(members, infos, strict=True):
            factor = (other.sum_of_weights or 0) / total if info.xsec and total else 1
            parts[name].append(_Part(run, dataset, factor, run.lumi / total if is_summed else 1))
    for name, group in parts.items():
        _validate_metadata(name, [part.info for part in group])
    return parts


def _validate_metadata(dataset: str, infos: Sequence[DatasetInfo]) -> None:
    if len({(info.role, info.xsec, info.family, info.mass) for info in infos}) > 1:
        raise ConfigError(f"The runs give dataset {dataset!r} different roles, cross-sections or masses. {REMEDY}")


def _validate_parts(dataset: str, infos: Sequence[DatasetInfo]) -> None:
    declared = [info.sum_of_weights for info in infos if info.sum_is_declared]
    if len(set(declared)) < len(declared):
        raise ConfigError(
            f"Several runs give dataset {dataset!r} the same sum_of_weights, which may be that of all its files. Give "
            f"each job the sum of its own files. {REMEDY}"
        )


def _combine_infos(group: Sequence[_Part], lumi: float) -> DatasetInfo:
    sums = [part.info.sum_of_weights for part in group]
    is_summed = len({part.run.era for part in group}) > 1
    return replace(
        group[0].info,
        # The table's weights of a signal that is summed over eras add up to the luminosity, before any cut.
        sum_of_weights=lumi if is_summed else None if None in sums else sum(filter(None, sums)),
        skipped_steps=tuple(sorted({step for part in group for step in part.info.skipped_steps})),
        era=None if is_summed else group[0].run.era,
        ranges=tuple(entry_range for part in group for entry_range in part.info.ranges),
    )


def _combine_histograms(parts: _Parts, get_histogram: Callable[[Results], Hist | None], is_count: bool = False) -> Hist:
    histograms = [get_histogram(part.run) for group in parts.values() for part in group]
    if any(histogram is None for histogram in histograms):
        return None
    remaining = iter(histograms)
    sums = {}
    for name, group in parts.items():
        terms = []
        for part, histogram in zip(group, remaining, strict=False):
            assert histogram is not None
            index = histogram.axes["dataset"].index(part.dataset)
            factor = 1 if is_count else part.factor
            moments = [factor * histogram.values(flow=True)[index], factor**2 * histogram.variances(flow=True)[index]]
            terms.append(np.stack(moments, axis=-1))
        sums[name] = np.sum(terms, axis=0)
    return stack_datasets(sums, list(getattr(histograms[0], "axes", ()))[1:])


def _combine_tables(group: Sequence[_Part]) -> DijetTable:
    tables = [part.run.dijets[part.dataset] for part in group]
    scaled = [
        replace(table, weight=table.weight * np.float32(part.table_factor))
        for table, part in zip(tables, group, strict=True)
    ]
    return DijetTable.concatenate(scaled)


def _combine_models(model: str, parts: _Parts) -> ModelResults:
    first = next(iter(parts.values()))[0].run.models[model]

    def combine_field(field: str, key: str | None = None) -> Hist:
        def get_histogram(run: Results) -> Hist | None:
            value = getattr(run.models[model], field)
            return value if key is None else value[key]

        return _combine_histograms(parts, get_histogram)

    anomalies: list[Anomaly] = []
    for name, group in parts.items():
        candidates = [x for part in group for x in part.run.models[model].anomalies if x.dataset == part.dataset]
        candidates.sort(key=lambda anomaly: (anomaly.tail, anomaly.event_id))
        anomalies += [replace(anomaly, dataset=name) for anomaly in candidates[:ANOMALY_COUNT]]
    return replace(
        first,
        score=combine_field("score"),
        ranking=combine_field("ranking"),
        score_cuts=combine_field("score_cuts"),
        latents={name: combine_field("latents", name) for name in first.latents},
        predicted_latents={name: combine_field("predicted_latents", name) for name in first.predicted_latents},
        anomalies=tuple(anomalies),
    )
