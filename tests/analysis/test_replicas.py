import awkward as ak
import numpy as np
from nano import QCD, load_events

from tnad_coffea.analysis.replicas import compute_signatures
from tnad_coffea.events.layouts import NANO_V15


def test_signatures_are_sums_over_each_event():
    events = load_events(QCD, entry_stop=50)
    _, eta_sum, pt_sum = compute_signatures(events, NANO_V15)
    np.testing.assert_allclose(eta_sum, ak.sum(events.FatJet.eta[:, :2], axis=1), atol=1e-6)
    np.testing.assert_allclose(pt_sum, ak.sum(events.FatJet.pt, axis=1) + ak.sum(events.PFCand.pt, axis=1), rtol=1e-5)
