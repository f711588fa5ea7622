import awkward as ak
import fastjet
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nano import GRAVITON, build_fileset, read_branches, write_nanoaod

from tnad_coffea import run
from tnad_coffea.events.soft_drop import compute_soft_drop_masses


def compute_expected_mass(particles):
    """Decluster fastjet's own Cambridge/Aachen tree."""
    inputs = [fastjet.PtYPhiM(*particle) for particle in particles.tolist()]
    sequence = fastjet._swig.ClusterSequence(inputs, fastjet.JetDefinition(fastjet.cambridge_algorithm, 10))
    (jet,) = sequence.inclusive_jets()
    while jet.has_pieces():
        softer, harder = sorted(jet.pieces(), key=lambda piece: piece.pt())
        if softer.pt() > 0.1 * (softer.pt() + harder.pt()):
            return jet.m()
        jet = harder
    return 0.0


@given(count=st.integers(1, 100), seed=st.integers(0, 1000))
def test_masses_are_those_of_fastjets_tree(count, seed):
    rng = np.random.default_rng(seed)
    jet = np.zeros((100, 3), np.float32)
    jet[:count] = np.c_[np.sort(rng.lognormal(1, 2, count))[::-1], rng.normal(0, 0.2, (count, 2))]
    assert compute_soft_drop_masses(jet[None])[0] == pytest.approx(compute_expected_mass(jet[:count]), abs=0.01)


def test_a_file_without_msoftdrop_gets_the_mass_from_its_constituents(tmp_path, processor):
    columns = read_branches(stop=100, source=GRAVITON)
    stored = columns.pop("FatJet_msoftdrop")
    masses = []
    for name, extra in (("stored", {"FatJet_msoftdrop": stored}), ("computed", {})):
        path = write_nanoaod(tmp_path / f"{name}.root", columns | extra)
        masses.append(run(build_fileset(path, role="signal"), processor).dijets["x"].jet_mass)
    assert np.isin(masses[0], ak.flatten(stored).to_numpy()).all()
    assert np.mean(np.abs(masses[1] - masses[0]) < 5) > 0.85
