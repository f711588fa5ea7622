"""Filesets, in each form that coffea accepts or writes, parsed into typed datasets."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import pydantic
from fsspec.utils import infer_compression

from tnad_coffea.errors import ConfigError, InputError
from tnad_coffea.inputs.metadata import Metadata
from tnad_coffea.inputs.paths import expand_pattern, get_base_name, open_binary, resolve_path, split_tree_name
from tnad_coffea.inputs.read_errors import call_with_retries
from tnad_coffea.inputs.reader import DEFAULT_TREE, InputFile
from tnad_coffea.settings import format_validation_error

SAMPLE = Path(__file__).parents[1] / "data" / "sample" / "fileset.json"

type Fileset = str | Path | Mapping[str, Any] | Sequence[str | Path] | Sequence[Dataset]
"""A JSON file, its contents, a coffea `DataGroupSpec`, event files or globs, or a list of JSON and event files."""


@dataclass(frozen=True)
class Dataset:
    """Files that share one normalisation."""

    name: str
    files: tuple[InputFile, ...]
    metadata: Metadata = field(default_factory=Metadata)
    user_metadata: Mapping[str, Any] = field(default_factory=dict)
    """As written, for the analyst's processors."""
    sample_index: int = 0
    """Which of several independent samples it belongs to. Only datasets of one sample add up."""

    def update_metadata(self, **values: Any) -> Dataset:
        """Return a copy with these keys of `metadata` replaced."""
        user_metadata = {key: value for key, value in self.user_metadata.items() if key not in values}
        return replace(self, metadata=self.metadata.model_copy(update=values), user_metadata=user_metadata)


def _convert_edges_to_ranges(steps: Any) -> Any:
    """uproot also accepts steps as one list of edges."""
    is_edge_list = isinstance(steps, list) and all(isinstance(edge, int) for edge in steps)
    return list(pairwise(steps)) if is_edge_list else steps


type _Steps = Annotated[
    tuple[tuple[pydantic.NonNegativeInt, pydantic.NonNegativeInt], ...] | None,
    pydantic.BeforeValidator(_convert_edges_to_ranges),
    pydantic.Field(min_length=1),
]


class _FileSpec(pydantic.BaseModel, extra="forbid"):
    object_path: str | None = None
    steps: _Steps = None
    num_entries: int | None = None
    format: Any = None
    num_selected_entries: Any = None
    uuid: Any = None
    lfn: Any = None
    pfn: Any = None


class _DatasetSpec(pydantic.BaseModel, extra="forbid"):
    """The keys of coffea's `DatasetSpec`. That class accepts only ROOT and Parquet names, and ignores misspelt keys."""

    files: dict[str, _FileSpec] = pydantic.Field(min_length=1)
    treename: str | None = None
    metadata: Metadata | None = None
    format: Any = None
    form: Any = None
    compressed_form: Any = None
    did: Any = None
    preload: Any = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_shorthands(cls, spec: Any) -> Any:
        """A dataset may be just its files, and `files` one name, a list, or a mapping to tree names."""
        if not isinstance(spec, dict) or (spec and all("." in str(key) for key in spec)):
            spec = {"files": spec}
        if misplaced := sorted(spec.keys() & Metadata.model_fields.keys()):
            raise ValueError(f'{misplaced[0]} belongs inside "metadata"')
        if unknown := sorted(spec.keys() - cls.model_fields.keys()):
            raise ValueError(f"{unknown[0]!r} is not one of a dataset's keys, such as files, treename and metadata")
        files = spec.get("files")
        if isinstance(files, str | Path):
            files = [files]
        if isinstance(files, list | tuple):
            files = _build_unique_dict((str(path), None) for path in files)
        if isinstance(files, dict):
            files = {str(path): x if isinstance(x, dict) else {"object_path": x} for path, x in files.items()}
        return spec | {"files": files}


def read_fileset(fileset: Fileset) -> tuple[Dataset, ...]:
    """Return the datasets of `fileset`.

    Relative paths start from a JSON file's directory. Bare event files form one dataset.

    Raises:
        ConfigError: if a fileset cannot be read or is invalid, or two datasets have one name.
    """
    datasets = tuple(dataset for sample in read_filesets([fileset]) for dataset in sample)
    try:
        _validate_unique([f"dataset {dataset.name!r}" for dataset in datasets])
    except ValueError as error:
        raise ConfigError(f"The filesets conflict: {error}. Rename one.") from None
    return datasets


def read_filesets(filesets: Iterable[Fileset]) -> list[tuple[Dataset, ...]]:
    """Return the datasets of each fileset, and last any bare event files as a fileset of one dataset."""
    items: list[Any] = []
    for fileset in filesets:
        is_path_list = isinstance(fileset, list | tuple) and all(isinstance(x, str | Path) for x in fileset)
        items += fileset if is_path_list else [fileset]  # type: ignore[arg-type]
    samples = [_parse_fileset(item) for item in items if not _is_event_file(item)]
    if patterns := [str(item) for item in items if _is_event_file(item)]:
        files = tuple(file for pattern in patterns for file in _expand_file_spec(pattern, _FileSpec(), None, Path()))
        name = get_base_name(files[0].path).stem if len(files) == 1 else "events"
        samples.append((Dataset(name, files),))
    if not samples or not all(samples):
        raise ConfigError("The fileset lists no datasets. docs/running.md shows the form.")
    return samples


def validate_disjoint_files(datasets: Iterable[Dataset]) -> None:
    """Raise `ConfigError` if the names alone show that an entry of a file would be read twice."""
    ranges = defaultdict[tuple[str, str, str | None], list[tuple[int, int, str]]](list)
    for dataset in datasets:
        for file in dataset.files:
            key = resolve_path(file.path), file.tree, dataset.metadata.gen_model
            ranges[key] += [(*step, dataset.name) for step in file.steps or [(0, 2**63)]]
    for (path, _, _), steps in ranges.items():
        for (_, stop, first), (start, _, second) in pairwise(sorted(steps)):
            if start < stop:
                location = f"dataset {first!r}" if first == second else f"datasets {first!r} and {second!r}"
                raise ConfigError(f"{path} is listed twice, or with steps that overlap, in {location}. List it once.")


def _is_event_file(item: Any) -> bool:
    return isinstance(item, str | Path) and ".json" not in get_base_name(str(item)).name.lower()


def _parse_fileset(fileset: Any) -> tuple[Dataset, ...]:
    if isinstance(fileset, list | tuple):
        return tuple(fileset)
    is_file = isinstance(fileset, str | Path)
    directory = Path(fileset).parent if is_file else Path()
    try:
        if is_file:
            content = json.loads(_read_bytes(str(fileset)), object_pairs_hook=_build_unique_dict)
        else:
            content = fileset.model_dump() if isinstance(fileset, pydantic.BaseModel) else fileset
        specs = pydantic.TypeAdapter(dict[str, _DatasetSpec]).validate_python(content)
        return tuple(_build_dataset(name, spec, content[name], directory) for name, spec in specs.items())
    except ValueError as error:
        cause = format_validation_error(error) if isinstance(error, pydantic.ValidationError) else error
        source = fileset if is_file else "The input"
        raise ConfigError(f"{source} is not a valid fileset ({cause}). docs/running.md shows the form.") from None


def _read_bytes(path: str) -> bytes:
    def read_file() -> bytes:
        with open_binary(path, infer_compression(get_base_name(path).name)) as file:
            return file.read()

    try:
        return call_with_retries(path, read_file)
    except InputError as error:
        raise ConfigError(f"Cannot read the fileset. {error}") from None


def _build_dataset(name: str, spec: _DatasetSpec, content: Any, directory: Path) -> Dataset:
    files = [
        file
        for pattern, file_spec in spec.files.items()
        for file in _expand_file_spec(pattern, file_spec, spec.treename, directory)
    ]
    return Dataset(name, tuple(files), spec.metadata or Metadata(), content["metadata"] if spec.metadata else {})


def _expand_file_spec(name: str, spec: _FileSpec, default_tree: str | None, directory: Path) -> list[InputFile]:
    if any(stop < start for start, stop in spec.steps or ()):
        raise ValueError(f"a step of {name} stops before it starts")
    pattern, tree = split_tree_name(name)
    steps = spec.steps and tuple(sorted(spec.steps))
    tree = spec.object_path or tree or default_tree or DEFAULT_TREE
    return [InputFile(path, tree, steps, spec.num_entries) for path in expand_pattern(pattern, directory)]


def _validate_unique(names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is listed twice")


def _build_unique_dict(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return `dict(pairs)`, but refuse a repeated key, which would silently lose a dataset or a file."""
    pairs = list(pairs)
    _validate_unique([key for key, _ in pairs])
    return dict(pairs)
