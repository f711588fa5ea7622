"""Most of these tests run the real DelphesPythia8, and are skipped unless it is on PATH."""

import json
import re
import shutil

import numpy as np
import pytest
import uproot
from coffea.nanoevents import NanoEventsFactory

from tnad_coffea import simulate_events
from tnad_coffea.errors import ConfigError, OutputError
from tnad_coffea.events.dijets import select_dijets
from tnad_coffea.events.selection import Selection
from tnad_coffea.inputs.filesets import read_fileset
from tnad_coffea.simulation import generator, jobs
from tnad_coffea.simulation.generator import PROGRAM, Generator
from tnad_coffea.simulation.jobs import run_simulation
from tnad_coffea.simulation.process import Process, read_process

needs_delphes = pytest.mark.skipif(shutil.which(PROGRAM) is None, reason=f"{PROGRAM} is not on PATH")
GRAVITON = "g_ww_narrow_3500"
# One gg -> gg scattering at pT = 1 TeV, of a process with 5 pb.
LHE_HEADER = '<LesHouchesEvents version="1.0">\n<init>\n2212 2212 6500 6500 0 0 0 0 3 1\n5.0 0.1 1.0 1\n</init>\n'
LHE_EVENT = """<event>
4 1 1.0 1000.0 0.0078 0.09
21 -1 0 0 501 502 0 0 1000 1000 0 0 9
21 -1 0 0 503 501 0 0 -1000 1000 0 0 9
21 1 1 2 503 504 1000 0 0 1000 0 0 9
21 1 1 2 504 502 -1000 0 0 1000 0 0 9
</event>
"""


def read_branch(path, name="FatJet_pt", tree="Events"):
    with uproot.open(path) as file:
        return file[tree][name].array().tolist()


def write_card(path, text):
    path.write_text(text)
    return str(path)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """Two parallel jobs of gravitons, then QCD from a second call with the same seed."""
    directory = tmp_path_factory.mktemp("simulated")
    calls = []
    callbacks = dict.fromkeys(("on_start", "on_progress"), lambda *arguments: calls.append(arguments))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHIA8DATA", raising=False)
        patch.setattr(jobs, "TARGET_JOB_SIZE", 10)
        run_simulation([GRAVITON], directory, events=20, seed=4, workers=2, signal_xsec=0.01, **callbacks)
    assert calls[0] == (4, [GRAVITON], 20)
    assert calls[1:] == sorted(calls[1:])
    assert calls[-1] == (GRAVITON, 20)
    simulate_events("qcd_flat", output=directory, events=30, seed=4)
    return directory


@needs_delphes
def test_jobs_share_no_events_and_no_event_numbers(output_directory):
    paths = sorted(output_directory.glob("*.root"))
    assert [path.name for path in paths] == [f"{GRAVITON}_4000.root", f"{GRAVITON}_4001.root", "qcd_flat_4002.root"]
    for name in ("event", "FatJet_pt"):
        values = [str(value) for path in paths for value in read_branch(path, name)]
        assert len(set(values)) == len(values) > 40


@needs_delphes
def test_the_fileset_has_both_processes_and_coffea_reads_them(output_directory):
    fileset = json.loads((output_directory / "fileset.json").read_text())
    signal = fileset[GRAVITON]["metadata"]
    qcd = fileset["qcd_flat"]["metadata"]
    assert (signal["role"], signal["xsec"], signal["generated"]) == ("signal", 0.01, 20)
    assert qcd["role"] == "background"
    assert 1e3 < qcd["xsec"] < 1e5
    gravitons, _ = read_fileset(output_directory / "fileset.json")
    with uproot.open(gravitons.files[0].path) as file:
        events = NanoEventsFactory.from_root(file, treepath="Events").events()
        assert 3000 < np.median(select_dijets(events, Selection()).mjj) < 3700


@needs_delphes
def test_the_command_overrides_the_seed_and_event_count_of_a_card(tnad, output_directory, tmp_path):
    card = write_card(tmp_path / "mine.cmnd", read_process(GRAVITON).card + "Random:seed = 9\nMain:numberOfEvents = 3")
    output = tnad("simulate", card, "-n", 10, "--seed", 4, "--delphes", shutil.which(PROGRAM), "-o", tmp_path)
    assert "mine: 10 of 10 new events" in output
    assert f"Wrote {tmp_path / 'fileset.json'}" in output
    expected = read_branch(output_directory / f"{GRAVITON}_4000.root", "PFCand_pt")
    assert read_branch(tmp_path / "mine_4000.root", "PFCand_pt") == expected


@needs_delphes
@pytest.mark.parametrize(
    "conditions", [{"pileup": 35}, {"energy": 13.6}, {"card": "delphes_card_ATLAS.tcl"}], ids=lambda x: next(iter(x))
)
def test_a_dataset_never_mixes_conditions(output_directory, conditions, monkeypatch):
    monkeypatch.chdir(Generator.find_installation().cms_card.parent)
    with pytest.raises(ConfigError, match="with 13 TeV, a pile-up of 0 and the CMS card, and the new events"):
        simulate_events(GRAVITON, output=output_directory, **conditions)


@needs_delphes
def test_pileup_adds_soft_mass_that_grooming_removes(tnad, output_directory, tmp_path, monkeypatch):
    # Initialising the diffractive processes would take 20 s.
    monkeypatch.setattr(generator, "MINIMUM_BIAS", Process("minimum_bias", "SoftQCD:nonDiffractive = on"))
    tnad("simulate", GRAVITON, "-n", 30, "--seed", 4, "--pileup", 35, "--energy", 13.6, "-o", tmp_path)
    clean, crowded = (directory / f"{GRAVITON}_4000.root" for directory in (output_directory, tmp_path))

    def compute_median(path, name):
        return np.median([value for jets in read_branch(path, name) for value in jets[:2]])

    assert compute_median(crowded, "FatJet_mass") > 1.2 * compute_median(clean, "FatJet_mass")
    assert compute_median(crowded, "FatJet_msoftdrop") == pytest.approx(78, abs=8)
    assert re.search(r"CM energy of 1\.360e\+04", (tmp_path / "logs/4000.log").read_text())
    metadata = json.loads((tmp_path / "fileset.json").read_text())[GRAVITON]["metadata"]
    assert metadata["conditions"] == {"energy": 13.6, "pileup": 35, "detector_digest": None}
    assert not list(tmp_path.glob(".tnad-*"))


def test_two_different_energies_are_refused(tmp_path):
    card = write_card(tmp_path / "mine.cmnd", "HardQCD:all = on\nBeams:eCM = 14000.")
    with pytest.raises(ConfigError, match=r"to 14 TeV, and --energy is 13\.6"):
        run_simulation([card], tmp_path, energy=13.6)


@needs_delphes
def test_a_les_houches_file_is_read_once_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "TARGET_JOB_SIZE", 10)
    (tmp_path / "gg.lhe").write_text(LHE_HEADER + 5 * LHE_EVENT + "</LesHouchesEvents>\n")
    card = write_card(tmp_path / "gg.cmnd", f"Beams:frameType = 4\nBeams:LHEF = {tmp_path / 'gg.lhe'}")
    result = run_simulation([card], tmp_path, events=30, seed=1)
    assert result.format_summary().splitlines() == [
        "gg: 5 of 5 new events have two jets. The dataset is signal, of 5 generated events and 5 pb.",
        f"Wrote {tmp_path / 'fileset.json'}.",
    ]
    assert re.search(r"gg +signal +5 +5 +5 +5\n", repr(result))


@needs_delphes
def test_a_job_without_dijets_still_counts_its_events(tmp_path):
    text = "WeakSingleBoson:ffbar2W = on\nPartonLevel:all = off\nHadronLevel:all = off"
    result = run_simulation([write_card(tmp_path / "soft.cmnd", text)], tmp_path, events=3, seed=1)
    assert result.datasets["soft"].counts == (3, 0)
    assert read_branch(tmp_path / "soft_1000.root") == []
    assert read_branch(tmp_path / "soft_1000.root", "genEventSumw", "Runs") == [3]


@needs_delphes
@pytest.mark.parametrize(
    ("text", "cause"),
    [("HardQCD:al = on", "not found in settings databases: HardQCD:al = on"), ("", "no process switched on")],
)
def test_an_invalid_card_reports_the_cause_and_cancels_the_other_jobs(tmp_path, text, cause):
    card = write_card(tmp_path / "bad.cmnd", text)
    with pytest.raises(ConfigError, match=f"Could not simulate bad .*{re.escape(cause)}.*bad.failed"):
        run_simulation([card, GRAVITON], tmp_path / "out", events=50_000, workers=1)
    assert sorted(path.name for path in (tmp_path / "out").rglob("*")) == [".lock", "bad.failed", "logs"]


@needs_delphes
def test_a_failed_write_names_the_output_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match=r"^Cannot write file/out \(Not a directory"):
        run_simulation([GRAVITON], (tmp_path / "file/out").relative_to(tmp_path))


def test_a_missing_delphes_gives_the_installation_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=r"not on PATH.*conda-forge delphes"):
        run_simulation([GRAVITON], tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("events", 0),
        ("events", 10**9),
        ("seed", 0),
        ("seed", 900_000),
        ("workers", 0),
        ("pileup", -1),
        ("energy", 13_000),
    ],
)
def test_an_option_out_of_range_is_rejected(tmp_path, name, value):
    with pytest.raises(ConfigError, match=f"invalid.*{name}.*docs/simulation.md"):
        run_simulation([GRAVITON], tmp_path, **{name: value})


@pytest.mark.parametrize(("processes", "pattern"), [([], "No process"), ([GRAVITON] * 2, "2 processes are named")])
def test_missing_or_repeated_processes_are_rejected(tmp_path, processes, pattern):
    with pytest.raises(ConfigError, match=pattern):
        run_simulation(processes, tmp_path)
