"""A study's events, in memory: the sideband to train on, and the signal region to test on."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.analysis.sampler import EventSample, Sampler, SampleRequest
from tnad_coffea.digests import compute_digest
from tnad_coffea.errors import ConfigError, FitError, InputError
from tnad_coffea.events.blinding import Blinding
from tnad_coffea.events.dijets import Dijets
from tnad_coffea.events.selection import Region
from tnad_coffea.execution.engine import Engine
from tnad_coffea.inputs.filesets import Dataset, read_fileset
from tnad_coffea.inputs.hdf5 import is_hdf5, is_latent_array
from tnad_coffea.models.devices import open_gpu
from tnad_coffea.results.run import Role
from tnad_coffea.stats.weights import compute_effective_size
from tnad_coffea.study.plan import Study
from tnad_coffea.training.pipeline import MIN_TRAINING_EVENTS

MAX_SIGNALS = 20

type Filesets = Sequence[Sequence[Dataset]]


@dataclass(frozen=True)
class Events:
    """Independent samples of one process."""

    inputs: NDArray[np.float32]
    """Constituents (events, 2, 100, 3), or latents (events, 2, l)."""
    weight: NDArray[np.float64]
    """Comparable within a sample only."""
    sample: NDArray[np.int64]
    """The index of each event's sample."""
    mjj: NDArray[np.float64]
    """NaN where the files have none."""

    @cached_property
    def digest(self) -> str:
        """A hash of every column."""
        return compute_digest(self.inputs, self.weight, self.sample, self.mjj)


@dataclass(frozen=True)
class Samples:
    """The training set and the test sets."""

    train: Events
    background: Events
    signals: dict[str, Events]

    @property
    def test(self) -> list[Events]:
        """The background, then each signal."""
        return [self.background, *self.signals.values()]

    def encode_inputs(self, encode: Callable[[NDArray[np.float32]], NDArray[np.float32]]) -> Self:
        """Return the samples with the latents that `encode` gives in place of the constituents."""
        train, background, *signals = (
            replace(events, inputs=encode(events.inputs)) for events in (self.train, *self.test)
        )
        return type(self)(train, background, dict(zip(self.signals, signals, strict=True)))


def read_samples(study: Study, engine: Engine) -> Samples:
    """Read the inputs of `study`.

    Raises:
        TnadError: if a set is missing, empty or of another kind than the training set, if a file would be used twice,
            or if a test set is collision data and the study is not unblinded.
    """
    if not (study.train and study.test):
        raise ConfigError("This study needs both a training and a test set. Give --train and --test.")
    test_filesets = [read_fileset(path) for path in study.test]
    signals = _collect_signals(test_filesets, [dataset for path in study.signals for dataset in read_fileset(path)])
    train = _remove_signals([read_fileset(path) for path in study.train], study.train)
    test = _remove_signals(test_filesets, study.test)
    _validate_no_reuse(train, test, list(signals.values()))
    open_gpu()  # for the autoencoders
    sampler = Sampler(engine, study.selection, study.inputs)

    def read_events(filesets: Filesets, region: Region, role: Role | None) -> Events:
        request = SampleRequest(
            _extract_columns,
            Blinding.from_selections(study.selection, unblind=study.unblind),
            region=region,
            role=role,
            max_events=study.training.max_events,
            seed=study.training.seed,
        )
        return _pool_samples(sampler.read_samples(filesets, request), _join_names(filesets), region)

    signal_events = {name: read_events([[signal]], "signal_region", "signal") for name, signal in signals.items()}
    background = read_events(test, "signal_region", study.role)
    samples = Samples(read_events(train, "sideband", study.role), background, signal_events)
    if len(samples.train.inputs) < MIN_TRAINING_EVENTS:
        raise FitError(
            f"Too few events to train on: {_join_names(train)} gave {len(samples.train.inputs)}. "
            f"Give {MIN_TRAINING_EVENTS}."
        )
    for name, events in zip([_join_names(test), *signals], samples.test, strict=True):
        if (content := _describe_content(events.inputs)) != (expected := _describe_content(samples.train.inputs)):
            raise InputError(f"{name} has {content}, but {_join_names(train)} has {expected}. Give one kind.")
    return samples


def _collect_signals(test: Filesets, named: Sequence[Dataset]) -> dict[str, Dataset]:
    """Return each signal once, though several filesets may list it."""
    signals: dict[str, Dataset] = {}
    for dataset in [*(x for datasets in test for x in datasets if x.metadata.role == "signal"), *named]:
        if signals.setdefault(dataset.name, dataset).files != dataset.files:
            raise ConfigError(f"Two different signals are called {dataset.name!r}. Rename one.")
    if not 0 < len(signals) <= MAX_SIGNALS:
        raise ConfigError(
            f"A study takes 1 to {MAX_SIGNALS} signals, and this one has {len(signals)}. "
            "Give them the role signal in a test fileset, or name their files with --signal."
        )
    return signals


def _remove_signals(filesets: Filesets, paths: Sequence[str]) -> Filesets:
    remaining = [[dataset for dataset in datasets if dataset.metadata.role != "signal"] for datasets in filesets]
    if not any(remaining):
        raise ConfigError(f"{', '.join(paths)}: every dataset is a signal. Give background or data too.")
    return [datasets for datasets in remaining if datasets]


def _validate_no_reuse(train: Filesets, test: Filesets, signals: Sequence[Dataset]) -> None:
    """A file of events may serve for both training and testing, which read different regions. Dijets have none."""

    def list_files(filesets: Filesets) -> list[Any]:
        return [(file, x.metadata.gen_model) for datasets in filesets for x in datasets for file in x.files]

    signal_files = list_files([signals])
    preselected_files = [(file, gen_model) for file, gen_model in list_files(train) if is_hdf5(file.path)]
    for files in (list_files(train) + signal_files, preselected_files + list_files(test) + signal_files):
        if repeated := [file for (file, _), count in Counter(files).items() if count > 1]:
            raise ConfigError(f"{repeated[0].path} is given twice, so its events would be used twice. List it once.")


def _extract_columns(dijets: Dijets) -> list[NDArray[Any]]:
    return [dijets.constituents, dijets.mjj]


def _pool_samples(samples: Sequence[EventSample], names: str, region: Region) -> Events:
    if not all(compute_effective_size(sample.weight) for sample in samples):
        location = f" in the {region.replace('_', ' ')}" if samples[0].content == "events" else ""
        raise InputError(f"{names} has no events{location}, or their weights cancel. Give it more, or omit it.")
    if len(contents := {_describe_content(sample.columns[0]) for sample in samples}) > 1:
        raise InputError(f"{names} have {' and '.join(sorted(contents))}. Give one kind.")
    weight = np.concatenate([sample.weight for sample in samples])
    has_mjj = samples[0].content != "latents"
    return Events(
        inputs=np.concatenate([sample.columns[0] for sample in samples]),
        weight=weight,
        sample=np.repeat(np.arange(len(samples)), [len(sample.weight) for sample in samples]),
        mjj=np.concatenate([sample.columns[1] for sample in samples]) if has_mjj else np.full(len(weight), np.nan),
    )


def _describe_content(dijets: NDArray[np.float32]) -> str:
    return f"latents with l = {dijets.shape[2]}" if is_latent_array(dijets) else "constituents"


def _join_names(filesets: Filesets) -> str:
    return ", ".join(dataset.name for datasets in filesets for dataset in datasets)
