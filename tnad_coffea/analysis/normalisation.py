"""Event weights: xsec × luminosity × genWeight / the sum of weights before any skim."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import ConfigError, InputError
from tnad_coffea.events.columns import get_metadata, get_source_file, get_source_name, read_scalar_branch
from tnad_coffea.inputs.metadata import Metadata
from tnad_coffea.inputs.nanoaod import read_run_sums
from tnad_coffea.inputs.reader import DEFAULT_TREE, FileInfo
from tnad_coffea.inputs.sources import FILE_INFO_ATTRIBUTE
from tnad_coffea.results.run import Role
from tnad_coffea.urls import redact_path

FB_PER_PB = 1000
MAX_LISTED_MODELS = 5


@dataclass(frozen=True)
class Normalisation:
    """What is needed to normalise a dataset. Chunks add up, so a part of a dataset is normalised as a part."""

    metadata: Metadata
    """With the role filled in."""
    measured_sum: float
    """This part's share of the sum of weights before any skim."""
    file_with_weights: str | None = None
    file_without_weights: str | None = None
    """One file with events and `genWeight`, and one with events and no `genWeight`, if there are any."""
    file_without_sums: str | None = None
    """One file for which `measured_sum` is unknown, if there is any."""
    gen_models: tuple[str, ...] = ()
    """The models of a scan that the files hold."""

    @property
    def role(self) -> Role:
        """The dataset's role."""
        assert self.metadata.role
        return self.metadata.role

    @property
    def xsec(self) -> float | None:
        """In pb; None for collision data."""
        return None if self.role == "data" else self.metadata.xsec

    @property
    def has_events(self) -> bool:
        """Whether any file has an event."""
        return bool(self.file_with_weights or self.file_without_weights)

    @property
    def sum_of_weights(self) -> float | None:
        """The sum of weights before any skim; None if it is unknown."""
        if isinstance(self.metadata.sum_of_weights, float) and self.role != "data":
            return self.metadata.sum_of_weights
        return None if self.file_without_sums else self.measured_sum

    def __add__(self, other: Self) -> Self:
        return replace(
            self if self.has_events else other,  # an empty file may have no branches to infer the role from
            measured_sum=self.measured_sum + other.measured_sum,
            file_with_weights=self.file_with_weights or other.file_with_weights,
            file_without_weights=self.file_without_weights or other.file_without_weights,
            file_without_sums=self.file_without_sums or other.file_without_sums,
            gen_models=tuple(sorted({*self.gen_models, *other.gen_models})),
        )

    def validate_files(self, dataset: str) -> None:
        """Raise `ConfigError` if the files are not one sample."""
        if self.file_with_weights and self.file_without_weights:
            raise ConfigError(
                f"Only one of {self.file_with_weights} and {self.file_without_weights} has genWeight. "
                f"Split dataset {dataset!r} in two."
            )
        gen_model = self.metadata.gen_model
        listed = ", ".join(self.gen_models[:MAX_LISTED_MODELS]) + ", …" * (len(self.gen_models) > MAX_LISTED_MODELS)
        if gen_model is None and len(self.gen_models) > 1:
            raise ConfigError(
                f"Dataset {dataset!r} holds a scan of {len(self.gen_models)} models ({listed}), which must not be "
                'added up. Make a dataset for each, with its "gen_model" in the metadata. See docs/running.md.'
            )
        if gen_model is not None and gen_model not in self.gen_models and self.role != "data":
            raise ConfigError(
                f"Dataset {dataset!r} has no model {gen_model!r} (it has {listed or 'no GenModel branches'}). "
                "Correct its gen_model. See docs/running.md."
            )

    def validate_sum_of_weights(self, dataset: str) -> None:
        """Raise `ConfigError` if the dataset has a cross-section, and its sum of weights is unknown."""
        if self.xsec is not None and self.sum_of_weights is None:
            raise ConfigError(
                f"{self.file_without_sums} has no sum of weights in a Runs tree, so dataset {dataset!r} cannot be "
                'normalised. Give "sum_of_weights" in its metadata: the sum over all its files before any skim, or '
                '"genWeight" if they were never skimmed. See docs/running.md.'
            )


class ChunkWeights(NamedTuple):
    """One value for every event of a chunk, and the chunk's share of the normalisation."""

    weight: NDArray[np.float64]
    """`genWeight`, or one."""
    is_member: NDArray[np.bool_]
    """False for the events of a scan's other models."""
    normalisation: Normalisation


def read_weights(events: ak.Array) -> ChunkWeights:
    """Return the generator weights of `events`. The `measured_sum` of collision data is zero: it is counted later."""
    metadata = Metadata.from_chunk_metadata(get_metadata(events))
    metadata = metadata.model_copy(update={"role": metadata.infer_role(events)})
    file_name = redact_path(get_source_name(events))
    has_weights = "genWeight" in events.fields
    normalisation = Normalisation(
        metadata,
        measured_sum=0,
        file_with_weights=file_name if len(events) and has_weights else None,
        file_without_weights=file_name if len(events) and not has_weights else None,
    )
    weight = np.ones(len(events))
    is_member = np.ones(len(events), bool)
    if metadata.role == "data":
        return ChunkWeights(weight, is_member, normalisation)

    if has_weights:
        weight = read_scalar_branch(events, "genWeight", np.float64)
    flags = events["GenModel"].fields if "GenModel" in events.fields else []
    if metadata.gen_model in flags:
        is_member = read_scalar_branch(events, f"GenModel_{metadata.gen_model}", bool)
    elif metadata.gen_model:
        is_member[:] = False
    info = _get_file_info(events)
    gen_models = {*flags, *(name.partition("_")[2] for name in info.run_sums)} - {""}
    measured_sum: float | None = float(weight[is_member].sum())
    if metadata.sum_of_weights is None and not info.is_unskimmed:
        measured_sum = _compute_share_of_run_sum(events, info, metadata.gen_model, gen_models)
    if measured_sum == 0 and is_member.any() and weight.any() and not info.is_unskimmed and not metadata.sum_of_weights:
        raise InputError(f"{file_name} has events, but its Runs tree counts none. Remake or remove the file.")
    normalisation = replace(
        normalisation,
        measured_sum=measured_sum or 0,
        file_without_sums=file_name if measured_sum is None else None,
        gen_models=tuple(sorted(gen_models)),
    )
    return ChunkWeights(weight, is_member, normalisation)


def _get_file_info(events: ak.Array) -> FileInfo:
    """Return the description that `read_events` attached or, under coffea's `Runner`, that of the open file."""
    if info := events.attrs.get(FILE_INFO_ATTRIBUTE):
        return info
    if (file := get_source_file(events)) is None:
        return FileInfo(len(events))
    tree = file[get_metadata(events).get("treename", DEFAULT_TREE)]
    return FileInfo(tree.num_entries, run_sums=read_run_sums(file))


def _compute_share_of_run_sum(
    events: ak.Array, info: FileInfo, gen_model: str | None, gen_models: set[str]
) -> float | None:
    """Return the file's sum of weights before any skim, times the fraction of the file in this chunk."""
    if gen_model and gen_models and gen_model not in gen_models:
        return 0
    # A file without weights is normalised by its count.
    prefix = "genEventSumw" if "genWeight" in events.fields or not len(events) else "genEventCount"
    suffixes = [f"_{gen_model}"] if gen_model else []
    if len(gen_models) <= 1:
        suffixes += ["", "_", *(f"_{name}" for name in gen_models)]  # NanoAOD v6 has the bare underscore
    name = next((prefix + suffix for suffix in suffixes if prefix + suffix in info.run_sums), None)
    if name is None:
        return None
    metadata = get_metadata(events)
    entry_count = metadata.get("entrystop", len(events)) - metadata.get("entrystart", 0)
    # A file that was skimmed to nothing is one empty chunk, and still represents its generated events.
    return info.run_sums[name] * (entry_count / info.entry_count if info.entry_count else 1)


def validate_cross_sections(backgrounds: Mapping[str, float | None]) -> None:
    """Raise `ConfigError` if backgrounds with these cross-sections cannot be added up."""
    for name, xsec in backgrounds.items():
        if xsec is None and len(backgrounds) > 1:
            raise ConfigError(
                f"Dataset {name!r} has no xsec, so it cannot be added to the other backgrounds. "
                'Give it "metadata": {"role": ..., "xsec": ...}, in pb. See docs/running.md.'
            )


def validate_normalisations(datasets: Mapping[str, Normalisation]) -> None:
    """Raise `ConfigError` unless these datasets can be weighted to a luminosity and added up."""
    backgrounds = {name: x.xsec for name, x in datasets.items() if x.role == "background" and x.has_events}
    validate_cross_sections(backgrounds)
    for name, normalisation in datasets.items():
        normalisation.validate_files(name)
        normalisation.validate_sum_of_weights(name)


def compute_scale_factors(datasets: Mapping[str, Normalisation], lumi: float) -> dict[str, float]:
    """Return the factor from each dataset's weights to events in `lumi` fb⁻¹: one for data, or without an xsec."""
    validate_normalisations(datasets)
    factors = dict.fromkeys(datasets, 1.0)
    for name, dataset in datasets.items():
        sum_of_weights = dataset.sum_of_weights or 0
        if dataset.xsec is not None and sum_of_weights > 0:
            factors[name] = dataset.xsec * FB_PER_PB * lumi / sum_of_weights
        elif dataset.xsec is not None and dataset.has_events:
            raise InputError(
                f"The weights of dataset {name!r} add up to {sum_of_weights:g}, and must be above zero. "
                "Check its genWeight, or give it more of its files."
            )
    return factors
