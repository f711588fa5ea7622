import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tnad_coffea.errors import ConfigError
from tnad_coffea.inputs.filesets import read_fileset
from tnad_coffea.simulation.jobs import MAX_EVENTS, MAX_JOB_SIZE, SimulationSettings, compute_job_sizes
from tnad_coffea.simulation.process import Process, read_process
from tnad_coffea.simulation.store import JOBS_PER_SEED, MAX_SEED, SimulationStore

QCD = read_process("qcd_flat")
TOP = Process("top", "Top:all = on")


@pytest.fixture
def store(tmp_path):
    return SimulationStore(tmp_path / "out")


def add_job(store, process, generated=100, xsec=1.0, **options):
    with store.reserve_job_seeds(1, 1) as (seed,):
        file = store.directory.parent / f"{process.name}_{seed}.root"
        file.touch()
        return store.add_file(process, file, generated, xsec, **options)


@given(st.integers(1, MAX_EVENTS))
def test_job_sizes_sum_to_the_event_count(events):
    sizes = compute_job_sizes(events)
    assert sum(sizes) == events
    assert 1 <= min(sizes) <= max(sizes) <= MAX_JOB_SIZE
    assert len(sizes) <= JOBS_PER_SEED


def test_the_default_seed_differs_between_commands():
    assert len({SimulationSettings().seed for _ in range(5)}) > 1


def test_job_seeds_are_in_pythias_range_and_belong_to_one_seed(store):
    with (
        store.reserve_job_seeds(MAX_SEED - 1, JOBS_PER_SEED) as first,
        store.reserve_job_seeds(MAX_SEED, JOBS_PER_SEED) as last,
    ):
        assert max(first) < min(last) < max(last) < 900_000_000
        with pytest.raises(ConfigError, match="Choose another --seed"), store.reserve_job_seeds(MAX_SEED, 1):
            pass


def test_only_unfinished_jobs_release_their_seeds(store):
    add_job(store, TOP)
    with store.reserve_job_seeds(1, 2) as released_seeds:
        assert released_seeds == [1001, 1002]
    store.get_log_path(1000).unlink()
    with store.reserve_job_seeds(1, 2) as reused_seeds:
        assert reused_seeds == released_seeds


def test_concurrent_jobs_are_all_listed(store):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda process: add_job(store, process), [QCD, TOP] * 12))
    datasets = read_fileset(store.fileset)
    assert {(x.name, x.metadata.role, len(x.files)) for x in datasets} == {
        ("qcd_flat", "background", 12),
        ("top", "signal", 12),
    }
    assert len({file.path.rpartition("_")[2] for x in datasets for file in x.files}) == 24


def test_cross_sections_average_by_events(store):
    add_job(store, QCD, generated=100, xsec=2.0)
    assert add_job(store, QCD, generated=300, xsec=4.0).xsec == 3.5


def test_the_signal_cross_section_skips_backgrounds_and_persists(store):
    assert add_job(store, QCD, xsec=7.0, signal_xsec=0.01).xsec == 7.0
    add_job(store, TOP, signal_xsec=0.01)
    assert add_job(store, TOP).xsec == 0.01


def test_the_users_edits_are_kept(store):
    add_job(store, TOP, role="background")
    content = json.loads(store.fileset.read_text())
    content["top"]["metadata"] |= {"xsec": 830.0, "year": 2018}
    store.fileset.write_text(json.dumps(content | {"data": ["mine.root"]}))
    add_job(store, TOP)
    content = json.loads(store.fileset.read_text())
    assert content["data"] == ["mine.root"]
    assert content["top"]["metadata"].items() >= {"role": "background", "xsec": 830.0, "year": 2018}.items()


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (TOP, Process("top", "Top:gg2ttbar = on"), "not generated from this card"),
        (QCD, read_process("qcd_inclusive"), "count QCD twice"),
        (*[Process("lhe", "Beams:frameType = 4\nBeams:LHEF = events.lhe")] * 2, "same Les Houches events"),
    ],
)
def test_a_conflicting_process_is_rejected(store, first, second, message):
    add_job(store, first)
    before = store.fileset.read_text()
    with pytest.raises(ConfigError, match=message):
        add_job(store, second)
    assert store.fileset.read_text() == before
    assert len(list(store.directory.glob("*.root"))) == 1


@pytest.mark.parametrize("content", ["{", "[]", '{"top": ["mine.root"]}', '{"data": ["mine.root"]}'])
def test_a_fileset_that_simulate_did_not_write_is_rejected(store, content):
    store.directory.mkdir()
    store.fileset.write_text(content)
    with pytest.raises(ConfigError, match=r"fileset\.json"):
        store.validate_processes([TOP], None)


def test_a_symlinked_fileset_is_rejected(store, tmp_path):
    add_job(store, TOP)
    store.fileset.symlink_to(store.fileset.rename(tmp_path / "original.json"))
    with pytest.raises(ConfigError, match="not written by"):
        add_job(store, TOP)
    assert store.fileset.is_symlink()


def write_user_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def test_the_users_files_are_not_modified(store):
    contents = {
        "cards/top.cmnd": b"\xef\xbb\xbf! \xb5 is Latin-1\r\nTop:all = on\r\n",
        ".lock": b"notes",
        "logs/1000.log": b"notes",
        "logs/top.failed": b"notes",
        "top_1001.root": b"events",
    }
    write_user_files(store.directory, contents)
    add_job(store, TOP)
    assert store.save_failure_log(TOP, 1002).name == "top.2.failed"
    assert {name: (store.directory / name).read_bytes() for name in contents} == contents
    assert list(json.loads(store.fileset.read_text())["top"]["files"]) == ["top_1002.root"]


def test_another_card_at_the_path_of_the_copy_is_rejected(store):
    write_user_files(store.directory, {"cards/top.cmnd": b"Top:gg2ttbar = on"})
    with pytest.raises(ConfigError, match=r"top\.cmnd exists and differs"):
        add_job(store, TOP)
    assert (store.directory / "cards/top.cmnd").read_bytes() == b"Top:gg2ttbar = on"
    assert not store.fileset.exists()


def test_a_file_that_appears_during_a_job_is_not_replaced(store, tmp_path):
    with store.reserve_job_seeds(1, 1):
        write_user_files(tmp_path, {"out/top_1000.root": b"the user's", "top_1000.root": b"the job's"})
        with pytest.raises(ConfigError, match="created while its job ran"):
            store.add_file(TOP, tmp_path / "top_1000.root", 1, 1.0)
    assert (store.directory / "top_1000.root").read_bytes() == b"the user's"
