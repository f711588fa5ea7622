"""The files in which a run's results are stored, and how they are read back."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pydantic

from tnad_coffea.errors import InputError, TnadError
from tnad_coffea.results.run import Results
from tnad_coffea.settings import format_validation_error
from tnad_coffea.stats.summary import Summary
from tnad_coffea.storage.dijet_table_file import read_dijet_tables, write_dijet_tables
from tnad_coffea.storage.format_1 import read_format_1
from tnad_coffea.storage.histograms_file import write_histograms
from tnad_coffea.storage.results_archive import read_archive, validate_format_version, write_archive

MAX_CAUSE_LENGTH = 100


def write_results(results: Results, summary: Summary, directory: Path) -> None:
    """Write summary.json, histograms.root, results.zip and, if there is a dijet table, dijets.parquet."""
    (directory / "summary.json").write_text(summary.model_dump_json(indent=1), encoding="utf-8")
    write_histograms(results, directory / "histograms.root")
    write_archive(results, directory / "results.zip")
    if results.dijets:
        write_dijet_tables(results.dijets, directory / "dijets.parquet")


def read_summary(directory: Path) -> Summary:
    """Return the contents of summary.json, or raise `InputError`."""
    with _annotate_stored_file_errors(directory / "summary.json") as path:
        content = json.loads(path.read_text(encoding="utf-8"))
        validate_format_version(path, content["format_version"])
        return Summary.model_validate(content)


def read_results(directory: Path) -> Results:
    """Return the results that `write_results` stored, in any format version, or raise `TnadError`."""
    summary = read_summary(directory)
    if summary.format_version == 1:
        with _annotate_stored_file_errors(directory / "histograms.root") as path:
            return read_format_1(summary, path)
    with _annotate_stored_file_errors(directory / "results.zip") as path:
        results = read_archive(path)
    has_table = any(info.role != "background" for info in results.datasets.values())
    if not has_table or not (directory / "dijets.parquet").exists():  # results loaded from format 1 have none
        return results
    with _annotate_stored_file_errors(directory / "dijets.parquet") as path:
        return replace(results, dijets=read_dijet_tables(path))


@contextmanager
def _annotate_stored_file_errors(path: Path) -> Iterator[Path]:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give the directory that `tnad run -o` wrote.")
    try:
        yield path
    except TnadError:
        raise
    except Exception as error:  # a damaged ROOT, zip or Parquet file can raise anything
        is_invalid = isinstance(error, pydantic.ValidationError)
        cause = format_validation_error(error) if is_invalid else str(error).partition("\n")[0]  # type: ignore[arg-type]
        raise InputError(
            f"{path} cannot be read ({cause[:MAX_CAUSE_LENGTH]}). Make it again with `tnad run`."
        ) from error
