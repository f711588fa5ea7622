"""A collision counts once."""

import tracemalloc
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nano import (
    break_link,
    build_collisions,
    build_fileset,
    get_yield,
    write_nanoaod,
)

from tnad_coffea import (
    DijetProcessor,
    Inputs,
    TnadError,
    run,
)
from tnad_coffea.analysis.duplicates import compute_collision_keys, find_duplicates
from tnad_coffea.errors import SkippedFileWarning

EVENT_IDS = st.lists(st.tuples(st.integers(1, 2), st.integers(1, 2), st.sampled_from([1, 2, 3, 2**63])), max_size=12)


def compute_keys(run_numbers, blocks, event_numbers):
    return compute_collision_keys(ak.Array({"run": run_numbers, "luminosityBlock": blocks, "event": event_numbers}), 0)


@given(st.lists(EVENT_IDS, min_size=1, max_size=4))
def test_exactly_the_later_occurrences_are_duplicates(files):
    keys = [compute_keys(*np.array(file, np.uint64).reshape(-1, 3).T.copy()) for file in files]
    seen = set()
    for file, file_keys, flags in zip(files, keys, find_duplicates(keys), strict=True):
        expected = []
        for entry, event_id in enumerate(file):
            expected += [entry] * (event_id in seen)
            seen.add(event_id)
        assert sorted(file_keys.entries[flags]) == expected


def test_the_search_takes_at_most_16_bytes_an_event():
    size = 100_000
    ones = np.ones(size, np.uint32)
    keys = [compute_keys(ones, ones, np.arange(size, dtype=np.uint64) + index * size // 2) for index in range(10)]
    tracemalloc.start()
    flags = find_duplicates(keys)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(map(np.count_nonzero, flags)) == 9 * size // 2
    assert peak_bytes + sum(array.nbytes for file_keys in keys for array in file_keys) <= 16 * 10 * size


def test_overlapping_files_and_datasets_give_the_histograms_of_their_union(tmp_path, search):
    first, second, union = (
        write_nanoaod(tmp_path / f"{a}_{b}.root", build_collisions(a, b)) for a, b in ((0, 120), (80, 200), (0, 200))
    )
    replica = Path(first).copy(tmp_path / "replica.root")
    processor = DijetProcessor(search.model, unblind=True)
    results = run({"JetHT": [first, replica], "JetMET": [second]}, processor, chunksize=50)
    expected = run(union, processor)
    assert [get_yield(results, step, "JetHT") for step in ("all", "unique")] == [240, 120]
    assert [get_yield(results, step, "JetMET") for step in ("all", "unique")] == [120, 80]
    np.testing.assert_array_equal(results.mjj[{"dataset": sum}].values(), expected.mjj[{"dataset": sum}].values())


def test_a_collision_survives_if_the_file_that_first_held_it_is_skipped(tmp_path, search):
    broken = write_nanoaod(tmp_path / "broken.root", break_link(build_collisions(), 190))
    intact = write_nanoaod(tmp_path / "intact.root", build_collisions())
    with pytest.warns(SkippedFileWarning):
        results = run(build_fileset(broken, intact), search.model, unblind=True, skip_bad_files=True)
    assert get_yield(results, "unique") == 200


def test_different_collisions_with_equal_identifiers_are_not_dropped_silently(tmp_path, search):
    identifiers = {name: build_collisions(0, 100)[name] for name in ("run", "luminosityBlock", "event")}
    files = [
        write_nanoaod(tmp_path / f"{start}.root", build_collisions(start, start + 100) | identifiers)
        for start in (0, 100)
    ]
    with pytest.raises(TnadError, match="reuses the run, luminosityBlock and event"):
        run(build_fileset(*files), search.model, unblind=True)
    results = run(build_fileset(*files), search.model, unblind=True, inputs=Inputs(drop_duplicates=False))
    assert get_yield(results, "unique") == 200
