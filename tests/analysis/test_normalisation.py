"""Yields: cross-sections, sums of weights, scans and replicas."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from coffea.nanoevents import NanoAODSchema
from coffea.processor import IterativeExecutor, Runner
from nano import (
    build_fileset,
    convert_to_data,
    get_yield,
    read_branches,
    write_nanoaod,
)

from tnad_coffea import (
    DijetProcessor,
    Inputs,
    TnadError,
    calibrate,
    run,
    train,
)


def test_two_runs_in_one_process_use_their_own_xsec(skim, processor):
    assert get_yield(run(build_fileset(skim.path, xsec=6), processor)) == pytest.approx(
        3 * get_yield(run(build_fileset(skim.path, xsec=2), processor))
    )


def test_steps_are_honoured_and_normalised_as_a_fraction(skim, processor):
    results = run(
        build_fileset({skim.path: {"object_path": "Events", "steps": [[0, 30], [100, 120]]}}, xsec=1), processor
    )
    assert results.cutflow_counts["x", "all"].value == 50
    assert get_yield(results, "all") == pytest.approx(
        1000 * (skim.weight[:30].sum() + skim.weight[100:120].sum()) / (5000 / 4)
    )
    with pytest.raises(TnadError, match="Preprocess the fileset again"):
        run(build_fileset({skim.path: {"steps": [[0, 30]], "num_entries": 30}}), processor)


def test_a_file_skimmed_to_nothing_still_counts_as_generated(tmp_path, skim, processor):
    empty = write_nanoaod(tmp_path / "empty.root", read_branches(stop=0), 5000)
    assert get_yield(run(build_fileset(empty, skim.path, xsec=2), processor)) == pytest.approx(
        get_yield(run(build_fileset(skim.path, xsec=1), processor))
    )


def test_backgrounds_need_an_xsec_before_any_file_is_opened(processor):
    files = {
        "a": {"files": ["a.root"], "metadata": {"xsec": 1}},
        "b": {"files": ["b.root"], "metadata": {"role": "background"}},
    }
    with pytest.raises(TnadError, match="'b' has no xsec"):
        run(files, processor)


def test_files_without_generator_weights_are_never_taken_for_weighted_simulation(tmp_path, skim, processor):
    incomplete = write_nanoaod(tmp_path / "incomplete.root", convert_to_data(read_branches(200, 220)))
    with pytest.raises(TnadError, match="like data, but its dataset has an xsec"):
        run(build_fileset(incomplete, xsec=1), processor)
    with pytest.raises(TnadError, match=r"Only one of .*incomplete\.root has genWeight"):
        run(build_fileset(skim.path, incomplete, role="background"), processor)


def test_the_analysts_own_weights_and_mask_leave_the_normalisation_alone(tmp_path, search):
    class Subclass(DijetProcessor):
        def process(self, events):
            return super().process(events, mask=events.FatJet.tau1[:, 0] > 0.05, weight=events.puWeight)

    columns = read_branches() | {"puWeight": np.linspace(0.5, 2, 200)}
    files, keep = (
        build_fileset(write_nanoaod(tmp_path / "a.root", columns), xsec=1, sum_of_weights="genWeight"),
        columns["FatJet_tau1"][:, 0] > 0.05,
    )
    weight = 1000 * columns["puWeight"] * columns["genWeight"].to_numpy() / ak.sum(columns["genWeight"])
    assert get_yield(run(files, Subclass({"search": search.model})), "mask") == pytest.approx(weight[keep].sum())
    by_name = DijetProcessor({"search": search.model}, inputs=Inputs(weights=["puWeight"]))
    assert get_yield(run(files, by_name), "all") == pytest.approx(weight.sum())
    with pytest.raises(TnadError, match="subclass cannot use checkpoints"):
        run(files, Subclass({"search": search.model}), checkpoints=tmp_path)


@pytest.mark.parametrize("has_other_file", [False, True])
def test_a_file_without_runs_is_never_normalised_by_a_guess(tmp_path, skim, processor, has_other_file):
    files = [skim.path] * has_other_file + [write_nanoaod(tmp_path / "no_runs.root", read_branches(200, 250))]
    with pytest.raises(TnadError, match=r"no_runs\.root has no sum of weights.*docs/running\.md"):
        run(build_fileset(*files, xsec=1), processor)
    runner = Runner(IterativeExecutor(status=False, retries=0), schema=NanoAODSchema, metadata_cache={})
    with pytest.raises(Exception, match=r"no_runs\.root"):
        runner(build_fileset(dict.fromkeys(files, "Events"), xsec=1), processor_instance=processor)


@pytest.mark.parametrize(("sum_of_weights", "expected"), [(400, 500), ("genWeight", 2000)])
def test_a_declared_sum_of_weights_normalises_the_dataset(tmp_path, processor, sum_of_weights, expected):
    ones = {"genWeight": np.ones(50, np.float32)}
    files = [
        write_nanoaod(tmp_path / "a.root", read_branches(0, 50) | ones),
        write_nanoaod(tmp_path / "b.root", read_branches(50, 100) | ones, 9),
    ]
    results = run(build_fileset(*files, xsec=2, sum_of_weights=sum_of_weights), processor, chunksize=30)
    assert get_yield(results, "all") == pytest.approx(expected)


def test_a_declared_sum_is_scaled_to_the_steps_and_refused_if_a_file_is_skipped(skim, processor):
    fileset = build_fileset({skim.path: {"steps": [[0, 50]]}}, xsec=1, sum_of_weights=400)
    assert get_yield(run(fileset, processor), "all") == pytest.approx(1000 * skim.weight[:50].sum() / 100)
    with pytest.raises(TnadError, match="sum_of_weights"):
        run(build_fileset(skim.path, "missing.root", xsec=1, sum_of_weights=400), processor, skip_bad_files=True)


def test_a_scan_is_split_by_model_and_never_added_up(tmp_path, processor):
    is_light = np.arange(200) % 4 == 0
    flags = {"GenModel_M1": is_light, "GenModel_M2": ~is_light, "genWeight": np.ones(200, np.float32)}
    path = write_nanoaod(tmp_path / "scan.root", read_branches() | flags)
    with uproot.update(path) as file:
        file.mktree("Runs", {"genEventSumw_M1": np.array([100.0]), "genEventSumw_M2": np.array([600.0])})
    with pytest.raises(TnadError, match=r"scan of 2 models \(M1, M2\)"):
        run(build_fileset(path, role="signal"), processor)
    with pytest.raises(TnadError, match="has no model 'M3'"):
        run(build_fileset(path, role="signal", gen_model="M3"), processor)
    fileset = {name: build_fileset(path, role="signal", xsec=1, gen_model=name)["x"] for name in ("M1", "M2")}
    results = run(fileset, processor, chunksize=70)
    assert [get_yield(results, "all", name) for name in fileset] == pytest.approx([1000 * 50 / 100, 1000 * 150 / 600])


@pytest.mark.parametrize("copy_kind", ["bytes", "rewritten"])
def test_simulation_that_appears_twice_is_refused_by_every_command(tmp_path, skim, processor, copy_kind):
    copy = tmp_path / "copy.root"
    if copy_kind == "bytes":
        Path(skim.path).copy(copy)
    else:
        write_nanoaod(copy, read_branches(), 5000)
    for command in (lambda files: run(files, processor), train, lambda files: calibrate("search", files)):
        with pytest.raises(TnadError, match=r"copy\.root holds the same simulated events as .*skim\.root"):
            command([skim.path, copy])


def test_simulation_jobs_that_reuse_event_numbers_are_not_replicas(tmp_path, processor):
    numbers = {"event": np.arange(50, dtype=np.uint64)}
    files = [write_nanoaod(tmp_path / f"{start}.root", read_branches(start, start + 50) | numbers) for start in (0, 50)]
    assert run(build_fileset(*files), processor).cutflow_counts["x", "unique"].value == 100


@pytest.mark.parametrize("event_count", [5, 50])
def test_weights_that_are_all_zero_are_refused(tmp_path, processor, event_count):
    columns = read_branches(stop=event_count) | {"genWeight": np.zeros(event_count, np.float32)}
    with pytest.raises(TnadError, match="weights are all zero"):
        run(write_nanoaod(tmp_path / "zero.root", columns, 100), processor)


def test_an_absurd_luminosity_is_refused(skim, search):
    with pytest.raises(TnadError, match="lumi"):
        run(skim.path, lumi=1e300)
    with pytest.raises(TnadError, match="lumi"):
        DijetProcessor(search.model, lumi=1e300)
