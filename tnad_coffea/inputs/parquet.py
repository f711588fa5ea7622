"""Parquet skims, with nested collections as `ak.to_parquet` writes NanoEvents, or with NanoAOD's flat names."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import awkward as ak
import numpy as np
import pyarrow
import pyarrow.parquet

from tnad_coffea.inputs.branches import flatten_collections
from tnad_coffea.inputs.open_files import get_open_file
from tnad_coffea.inputs.paths import get_base_name, open_binary
from tnad_coffea.inputs.reader import FileInfo, InputFile

SUFFIXES = (".parquet", ".parq", ".pq")
BATCH_ROWS = 4096
LIST_LEVELS = ("list", "item", "element")  # the components that a list adds to a column's path


class ParquetReader:
    """Reads only the columns that are needed."""

    def accepts_file(self, file: InputFile) -> bool:
        """Return whether the name has one of `SUFFIXES`."""
        return get_base_name(file.path).suffix.lower() in SUFFIXES

    def inspect_file(self, file: InputFile) -> FileInfo:
        """Return the description in the file's footer. Parquet has no `Runs`."""
        cursor = get_open_file(file.path, _ParquetCursor)
        footer = repr(cursor.file.metadata.to_dict())
        return FileInfo(
            entry_count=cursor.file.metadata.num_rows,
            branches=list(cursor.column_paths),
            checksum=hashlib.sha256(footer.encode()).hexdigest(),
        )

    def read_chunk(self, file: InputFile, start: int, stop: int, branches: Collection[str] | None) -> Mapping[str, Any]:
        """Return rows `start` to `stop` by branch name."""
        cursor = get_open_file(file.path, _ParquetCursor)
        paths = [path for name, path in cursor.column_paths.items() if branches is None or name in branches]
        table = cursor.read_rows(paths, start, stop)
        # The metadata describe awkward's types for the whole file, and do not fit a subset of its columns.
        events = ak.from_arrow(table.replace_schema_metadata(None))
        return {name: _remove_nulls(column) for name, column in flatten_collections(events).items()}


class _ParquetCursor:
    """An open file and a position in it. One row group may hold a whole skim, so it is decoded in batches, once."""

    def __init__(self, path: str) -> None:
        self._stream = open_binary(path)
        try:
            self.file = pyarrow.parquet.ParquetFile(self._stream)
        except BaseException:
            self._stream.close()
            raise
        paths = [self.file.schema.column(index).path for index in range(self.file.metadata.num_columns)]
        self.column_paths = {"_".join(x for x in path.split(".") if x not in LIST_LEVELS): path for path in paths}
        group_sizes = [self.file.metadata.row_group(index).num_rows for index in range(self.file.num_row_groups)]
        self._group_starts = np.cumsum([0, *group_sizes])
        self._paths: list[str] = []
        self._batches: Iterator[pyarrow.RecordBatch] = iter(())
        self._buffered: list[pyarrow.RecordBatch] = []
        self._buffer_start = 0
        self._buffer_stop = 0

    def read_rows(self, paths: list[str], start: int, stop: int) -> pyarrow.Table:
        if start == stop:
            return self.file.read_row_groups([], columns=paths)
        group = int(np.searchsorted(self._group_starts, start, side="right")) - 1
        if paths != self._paths or start < self._buffer_start or self._group_starts[group] > self._buffer_stop:
            groups = range(group, self.file.num_row_groups)
            self._batches = self.file.iter_batches(BATCH_ROWS, groups, paths, use_threads=False)
            self._paths = paths
            self._buffered = []
            self._buffer_start = self._buffer_stop = int(self._group_starts[group])
        while self._buffer_stop < stop:
            self._buffered.append(next(self._batches))
            self._buffer_stop += len(self._buffered[-1])
            while self._buffered and self._buffer_start + len(self._buffered[0]) <= start:
                self._buffer_start += len(self._buffered.pop(0))
        return pyarrow.Table.from_batches(self._buffered).slice(start - self._buffer_start, stop - start)

    def close(self) -> None:
        self._stream.close()


def _remove_nulls(column: ak.Array) -> ak.Array:
    """Return `column` without option types: a null list is empty, and a null object, such as padding, is absent."""
    if column.ndim == 1:
        values = ak.to_numpy(column)
        return ak.Array(np.ma.filled(values, np.nan if values.dtype.kind == "f" else 0))
    objects = ak.drop_none(column, axis=1)
    return ak.unflatten(ak.flatten(objects), ak.fill_none(ak.num(objects), 0))
