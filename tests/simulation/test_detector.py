"""The Delphes card that a job runs."""

import re

import pytest

from tnad_coffea.errors import ConfigError
from tnad_coffea.simulation.detector import DetectorCard

CARD = """
set ExecutionPath {
  ParticlePropagator ECal HCal
  # Unused
  EFlowMerger GenJetFinder CaloJetFinder JetFinder TreeWriter
}
module ParticlePropagator ParticlePropagator {}
module SimpleCalorimeter ECal {
  source resolution.tcl
}
module SimpleCalorimeter HCal {}
module Merger EFlowMerger {}
module FastJetFinder GenJetFinder {
  set InputArray ParticlePropagator/eflow
}
module FastJetFinder CaloJetFinder {
  set InputArray HCal/towers
}
module FastJetFinder JetFinder {
  set InputArray EFlowMerger/eflow
}
module TreeWriter TreeWriter {}
"""
MERGER = "module PileUpMerger PileUpMerger {\n  set MeanPileUp 50\n}\n"


@pytest.fixture
def read_card(tmp_path):
    (tmp_path / "resolution.tcl").write_text("set Resolution 0.1")

    def read_text(text):
        (tmp_path / "card.tcl").write_text(text)
        return DetectorCard.from_file(tmp_path / "card.tcl")

    return read_text


def list_executed_modules(text):
    return " ".join(re.findall(r"ExecutionPath {(.*?)}", text, re.S)[-1].split())


def test_jets_are_clustered_from_particle_flow_and_later_modules_are_omitted(read_card):
    text = read_card(CARD).extend(0)
    expected = "ParticlePropagator ECal HCal EFlowMerger TnadJetFinder TnadConstituents TnadWriter"
    assert list_executed_modules(text) == expected
    assert "TnadJetFinder {\n  set InputArray EFlowMerger/eflow" in text
    assert "set Resolution 0.1" in text


@pytest.mark.parametrize("has_merger", [False, True])
def test_pileup_is_merged_once_and_removed_by_puppi(read_card, tmp_path, has_merger):
    card = read_card(CARD.replace("{\n  Particle", "{\n  PileUpMerger Particle") + MERGER if has_merger else CARD)
    text = card.extend(35, tmp_path / "library")
    assert card.own_pileup == (50 if has_merger else None)
    assert list_executed_modules(text).startswith("PileUpMerger ParticlePropagator ECal HCal TnadVertexAssociation")
    assert text.count("module PileUpMerger") == text.count("set PileUpMerger::MeanPileUp 35\n") == 1
    assert "TnadJetFinder {\n  set InputArray TnadPileUpFilter/particles" in text


def test_the_digest_ignores_comments_and_covers_sourced_files(read_card, tmp_path):
    digest = read_card(CARD).digest
    assert read_card("\ufeff# a comment\r\n" + CARD.replace("\n", "\r\n")).digest == digest
    (tmp_path / "resolution.tcl").write_text("set Resolution 0.2")
    assert read_card(CARD).digest != digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("HardQCD:all = on", "not a Delphes card"),
        ("source card.tcl", "sources itself"),
        ("source missing.tcl", "Cannot read .*missing.tcl"),
        (CARD.replace("ECal", "Calorimeter"), "no module ECal"),
    ],
)
def test_an_unusable_card_is_refused(read_card, text, message):
    with pytest.raises(ConfigError, match=message):
        read_card(text).extend(35)
