"""Each selected jet's soft-drop mass: the file's `msoftdrop`, or else computed from its constituents."""

import numba
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.events.columns import compute_offsets, drop_missing_items, flatten_column
from tnad_coffea.events.dijets import Dijets

MIN_MOMENTUM_FRACTION = 0.1  # with β = 0, as in CMS


def read_jet_field(dijets: Dijets, field: str, rows: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return a stored `field` of both jets, (rows, 2), of these `rows` of `dijets`."""
    if not len(rows):
        return np.zeros((0, 2), np.float32)
    values = drop_missing_items(dijets.events[dijets.jet_collection])[field]
    return flatten_column(values)[compute_offsets(values)[dijets.entries[rows], None] + dijets.jet_indices[rows]]


def read_soft_drop_masses(dijets: Dijets, rows: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return the soft-drop masses (rows, 2) in GeV."""
    if not len(rows) or "msoftdrop" in dijets.events[dijets.jet_collection].fields:
        return read_jet_field(dijets, "msoftdrop", rows)
    jets = dijets.constituents[rows].reshape(2 * len(rows), -1, 3)
    return compute_soft_drop_masses(jets).reshape(-1, 2)


@numba.njit(cache=True, nogil=True)
def compute_soft_drop_masses(jets: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the masses (jets,) of massless constituents (jets, n, 3), clustered by Cambridge/Aachen and groomed."""
    masses = np.zeros(len(jets), np.float32)
    size = jets.shape[1]
    momenta = np.empty((size, 4))  # px, py, pz and E, in the frame in which the jet's axis is at η = φ = 0
    pt, rapidity, phi, groomed_mass, nearest_distance = np.empty((5, size))
    nearest = np.empty(size, np.int64)
    for jet in range(len(jets)):
        count = 0
        while count < size and jets[jet, count, 0] > 0:
            pt[count], rapidity[count], phi[count] = jets[jet, count]
            momenta[count, 0] = pt[count] * np.cos(phi[count])
            momenta[count, 1] = pt[count] * np.sin(phi[count])
            momenta[count, 2] = pt[count] * np.sinh(rapidity[count])
            momenta[count, 3] = pt[count] * np.cosh(rapidity[count])
            groomed_mass[count] = 0
            nearest[count] = -1
            count += 1
        for _ in range(count - 1):
            # A merged cluster has a pT of zero, and a neighbour of −1 must be found again.
            first = -1
            for i in range(count):
                if pt[i] > 0 and nearest[i] < 0:
                    nearest_distance[i] = np.inf
                    for j in range(count):
                        distance = (rapidity[i] - rapidity[j]) ** 2 + (phi[i] - phi[j]) ** 2
                        if j != i and pt[j] > 0 and distance < nearest_distance[i]:
                            nearest_distance[i] = distance
                            nearest[i] = j
                if pt[i] > 0 and (first < 0 or nearest_distance[i] < nearest_distance[first]):
                    first = i
            second = nearest[first]
            if pt[second] > pt[first]:
                first, second = second, first
            for component in range(4):
                momenta[first, component] += momenta[second, component]
            px, py, pz, energy = momenta[first]
            # Declustering stops at the last merge along the harder branch that is symmetric enough.
            if pt[second] > MIN_MOMENTUM_FRACTION * (pt[first] + pt[second]):
                groomed_mass[first] = np.sqrt(max(energy**2 - px**2 - py**2 - pz**2, 0))
            pt[first] = np.hypot(px, py)
            rapidity[first] = np.arctanh(pz / energy)
            phi[first] = np.arctan2(py, px)
            pt[second] = 0
            for i in range(count):
                if i == first or nearest[i] == first or nearest[i] == second:
                    nearest[i] = -1
            masses[jet] = groomed_mass[first]
    return masses
