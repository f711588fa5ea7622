"""Simulated dijets as plain arrays, for tests and benchmarks."""

import os
import warnings
from pathlib import Path
from typing import NamedTuple

import awkward as ak
import numpy as np
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory

from tnad_coffea.events.dijets import select_dijets
from tnad_coffea.events.selection import REGIONS, Selection

SAMPLE_DIRECTORY = Path(__file__).parents[1] / "tnad_coffea" / "data" / "sample"


class Events(NamedTuple):
    """Selected dijets. The last three columns have one value for each jet."""

    mjj: np.ndarray
    delta_eta: np.ndarray
    weight: np.ndarray
    file_index: np.ndarray
    constituents: np.ndarray
    softdrop_mass: np.ndarray
    tau21: np.ndarray

    @property
    def size(self):
        return len(self.mjj)

    @property
    def region(self):
        return Selection().get_region_index(self.delta_eta)

    def select_rows(self, rows):
        return self._make(column[rows] for column in self)

    def select_region(self, region):
        return self.select_rows(self.region == REGIONS.index(region))


def concatenate_events(parts):
    return Events._make(np.concatenate(columns) for columns in zip(*parts, strict=True))


def read_events(directory, pattern):
    """Return the selected events of the files in `directory` that match `pattern`."""
    paths = sorted(Path(directory).glob(pattern))
    return concatenate_events(_read_file(path, index) for index, path in enumerate(paths))


def read_reference(pattern):
    """Return `read_events` of the reference samples, which are not part of the repository."""
    return read_events(Path(os.environ["TNAD_REFERENCE_DATA"], "delphes"), pattern)


def open_nanoaod(path, **options):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # about collections the files leave out
        return NanoEventsFactory.from_root({str(path): "Events"}, schemaclass=NanoAODSchema, **options).events()


def _read_file(path, file_index):
    events = open_nanoaod(path)
    dijets = select_dijets(events, Selection())
    jets = dijets.jets
    mass, tau1, tau2 = (ak.to_numpy(jets[name]) for name in ("msoftdrop", "tau1", "tau2"))
    return Events(
        mjj=dijets.mjj,
        delta_eta=dijets.delta_eta,
        weight=ak.to_numpy(events.genWeight)[dijets.entries].astype(float),
        file_index=np.full(len(mass), file_index),
        constituents=dijets.constituents,
        softdrop_mass=mass,
        tau21=np.divide(tau2, tau1, out=np.ones_like(tau1), where=tau1 > 0),
    )
