"""dijets.parquet: the dijet tables of a run, one after another."""

import json
from collections.abc import Mapping
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow
import pyarrow.parquet

from tnad_coffea.results.dijet_table import DijetTable

METADATA_KEY = b"tnad_coffea"
ROW_GROUP_SIZE = 1_000_000


def write_dijet_tables(tables: Mapping[str, DijetTable], path: Path) -> None:
    """Write at least one table. The column `dataset` names each row's, and the metadata have each one's length."""
    names = _convert_to_arrow(ak.Array(list(tables)))
    row_counts = json.dumps({name: len(table) for name, table in tables.items()})

    def convert_rows(index: int, table: DijetTable) -> pyarrow.Table:
        dataset = pyarrow.DictionaryArray.from_arrays(_convert_to_arrow(np.full(len(table), index, np.int32)), names)
        columns = {name: _convert_to_arrow(np.ascontiguousarray(x)) for name, x in table.to_columns().items()}
        return pyarrow.Table.from_pydict({"dataset": dataset, **columns}, metadata={METADATA_KEY: row_counts})

    schema = convert_rows(0, next(iter(tables.values())).select_rows(slice(0))).schema
    options = {"compression": "zstd", "use_dictionary": ["dataset"]}
    with path.open("wb") as stream, pyarrow.parquet.ParquetWriter(stream, schema, **options) as writer:
        for index, table in enumerate(tables.values()):
            for start in range(0, len(table), ROW_GROUP_SIZE):
                writer.write_table(convert_rows(index, table.select_rows(slice(start, start + ROW_GROUP_SIZE))))


def _convert_to_arrow(values: ak.Array | np.ndarray) -> pyarrow.Array:
    """`pyarrow.array` would import pandas, for 0.2 s."""
    return ak.to_arrow(values, extensionarray=False, string_to32=True)


def read_dijet_tables(path: Path) -> dict[str, DijetTable]:
    """Return the tables by dataset, empty ones included."""
    with path.open("rb") as stream:
        file = pyarrow.parquet.ParquetFile(stream)
        schema = file.schema_arrow
        # By index, since pyarrow would take a dot in a model's name for a nested column.
        combined = DijetTable.from_columns(
            schema.names, lambda name: file.reader.read_column(schema.names.index(name)).to_numpy()
        )
    tables = {}
    start = 0
    for name, row_count in json.loads(schema.metadata[METADATA_KEY]).items():
        tables[name] = combined.select_rows(slice(start, start + row_count))
        start += row_count
    return tables
