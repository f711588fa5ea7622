"""Sums over chunks in tasks of any size, with bad files and interruptions, against a plain list of the entries."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tnad_coffea.errors import InputError
from tnad_coffea.execution import checkpoints
from tnad_coffea.execution.checkpoints import CheckpointStore
from tnad_coffea.execution.engine import Engine
from tnad_coffea.inputs.filesets import Dataset
from tnad_coffea.inputs.metadata import Metadata
from tnad_coffea.inputs.reader import FileInfo, InputFile
from tnad_coffea.inputs.sources import Source

FILE_STRIDE = 1000


@dataclass(frozen=True)
class Entries:
    values: tuple[int, ...]

    def __add__(self, other):
        return Entries(self.values + other.values)

    def to_arrays(self):
        return {"values": np.array(self.values, int)}

    @classmethod
    def from_arrays(cls, arrays):
        return cls(tuple(arrays["values"].tolist()))


@dataclass(frozen=True)
class CountingReader:
    bad_entry: int | None

    def read_chunk(self, file, start, stop, branches):
        if self.bad_entry in range(start, stop):
            raise InputError(f"{file.path} is bad")
        return {"x": int(file.path) * FILE_STRIDE + np.arange(start, stop)}


class OneThread:
    """Unlike the iterative executor, it gets tasks of many chunks."""

    def __init__(self, max_tasks=None):
        self.max_tasks = max_tasks
        self.task_count = 0

    def map(self, function, items):
        for item in items:
            if self.task_count == self.max_tasks:
                raise KeyboardInterrupt
            self.task_count += 1
            yield function(item)

    def count_threads(self):
        return 1


def build_source(index, size, bad_entry=None, dataset="x"):
    dataset = Dataset(dataset, (), Metadata(), {})
    reader = CountingReader(bad_entry)
    return Source(dataset, InputFile(str(index)), reader, FileInfo(size), f"{index} {size}", ((0, size),), 10)


def sum_entries(groups, executor, chunksize, store=None, *, skip_bad_files=True):
    engine = Engine(executor, chunksize, skip_bad_files, lambda *_: None)
    totals = engine.sum_chunks(lambda _, events: Entries(tuple(events.x.to_list())), None, groups, store)
    return [list(total.values) if total else [] for total in totals]


FILES = st.lists(st.tuples(st.integers(0, 30), st.none() | st.none() | st.integers(0, 30)), min_size=1, max_size=8)


@settings(max_examples=60)
@given(st.lists(FILES, min_size=1, max_size=2), st.integers(2, 12), st.integers(2, 12), st.integers(0, 5))
def test_each_entry_of_a_good_file_counts_once_and_in_order(datasets, chunksize, second_chunksize, max_tasks):
    groups = [
        [build_source(100 * i + j, *file, dataset=str(i)) for j, file in enumerate(files)]
        for i, files in enumerate(datasets)
    ]
    good_sources = [[x for x in group if x.reader.bad_entry not in range(x.info.entry_count)] for group in groups]
    expected = [
        [int(x.file.path) * FILE_STRIDE + entry for x in group for entry in range(x.info.entry_count)]
        for group in good_sources
    ]
    assert sum_entries(groups, OneThread(), chunksize) == expected
    with TemporaryDirectory() as name:
        with contextlib.suppress(KeyboardInterrupt):
            sum_entries(groups, OneThread(max_tasks), chunksize, CheckpointStore(Path(name), "job", Entries))
        assert (
            sum_entries(groups, OneThread(), second_chunksize, CheckpointStore(Path(name), "job", Entries)) == expected
        )


def test_the_client_receives_one_result_for_many_chunks():
    executor = OneThread()
    [entries] = sum_entries([[build_source(index, 3) for index in range(320)]], executor, 10)
    assert len(entries) == 960
    assert executor.task_count == 10


def test_a_bad_file_loses_none_of_the_work_before_it(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "MIN_SAVE_INTERVAL_SECONDS", 1000)
    sources = [build_source(index, 3) for index in range(4)]
    store = CheckpointStore(tmp_path, "job", Entries)
    with pytest.raises(InputError, match="4 is bad"):
        sum_entries([[*sources, build_source(4, 3, 1)]], OneThread(), 10, store, skip_bad_files=False)
    executor = OneThread()
    assert len(sum_entries([sources], executor, 10, store)[0]) == 12
    assert executor.task_count == 0
    assert len(sum_entries([sources[1:]], executor, 10, store)[0]) == 9  # a total that holds a removed file is not used
