"""Jet constituents by awkward operations, as an analyst would write them with care."""

import awkward as ak
import numpy as np
from numpy.typing import NDArray


def gather_constituents(events: ak.Array, jet_index: NDArray[np.int64]) -> NDArray[np.float32]:
    """Padded by NumPy, which is faster than `ak.pad_none` and `ak.fill_none`."""
    constituents = np.zeros((*jet_index.shape, 100, 3), np.float32)
    links, rows = events.FatJetPFCand, np.arange(len(events))
    for k, index in enumerate(jet_index.T):
        members = links.pfCandIdx[links.jetIdx == index]
        pt = events.PFCand.pt[members]
        delta_eta = events.PFCand.eta[members] - events.FatJet.eta[rows, index]
        delta_phi = (events.PFCand.phi[members] - events.FatJet.phi[rows, index] + np.pi) % (2 * np.pi) - np.pi
        in_cone = delta_eta**2 + delta_phi**2 < 0.8**2
        order = ak.local_index(pt)[in_cone][ak.argsort(pt[in_cone], ascending=False)][:, :100]
        is_filled = np.arange(100) < ak.num(order).to_numpy()[:, None]
        for feature, column in enumerate((pt, delta_eta, delta_phi)):
            constituents[:, k, :, feature][is_filled] = ak.flatten(column[order]).to_numpy()
    return constituents


def select_dijets(events: ak.Array) -> tuple[ak.Array, ak.Array, np.ndarray]:
    """Return the events that pass the default selection, their m_jj and their constituents."""
    events = events[ak.num(events.FatJet.pt) >= 2]
    index = ak.argsort(events.FatJet.pt, ascending=False)[:, :2]
    jets = events.FatJet[index]
    mjj = (jets[:, 0] + jets[:, 1]).mass
    is_selected = ak.all((jets.pt > 200) & (abs(jets.eta) < 2.4), axis=1) & (mjj > 1200)
    selected = events[is_selected]
    return selected, mjj[is_selected], gather_constituents(selected, index[is_selected].to_numpy())
