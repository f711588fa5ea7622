"""Small NanoAOD-like files, and a reference implementation that reads them with loops."""

import math
import warnings

import awkward as ak
import numpy as np
import uproot
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory

from tnad_coffea.inputs.filesets import SAMPLE

QCD, GRAVITON = (SAMPLE.parent / f"{name}.root" for name in ("qcd_flat_test", "g_ww_narrow_3500"))
COLLECTIONS = ("FatJet", "PFCand", "FatJetPFCand")


def load_events(path, mode="virtual", **options):
    with warnings.catch_warnings(action="ignore"):
        return NanoEventsFactory.from_root(
            {str(path): "Events"}, schemaclass=NanoAODSchema, mode=mode, metadata={"dataset": "test"}, **options
        ).events()


def read_branches(start=0, stop=200, source=QCD):
    """A slice of the packaged sample, by branch name."""
    with uproot.open(source) as file:
        names = [name for name in file["Events"].keys() if not name.startswith("n")]  # noqa: SIM118, not a dict
        return file["Events"].arrays(names, entry_start=start, entry_stop=stop, how=dict)


def convert_to_data(columns):
    return {name: column for name, column in columns.items() if name != "genWeight"}


def convert_to_pfnano(columns, links=True):
    """The same events with PUPPI weights of a half left to apply, and optionally no links."""
    renamed = {name.replace("PFCand_", "PFCands_").replace("pfCandIdx", "pFCandsIdx"): x for name, x in columns.items()}
    pt = renamed["PFCands_pt"]
    renamed |= {"PFCands_pt": pt * 2, "PFCands_puppiWeight": ak.full_like(pt, 0.5)}
    return {name: x for name, x in renamed.items() if links or not name.startswith("FatJetPFCands")}


def write_nanoaod(path, columns, sum_of_weights=None, rntuple=False, basket=None):
    """Jagged branches `A_b` share a count `nA`, as in NanoAOD."""
    columns = {name: ak.Array(column) for name, column in columns.items()}
    tree = {name: column for name, column in columns.items() if column.ndim == 1}
    for prefix in dict.fromkeys(name.partition("_")[0] for name in columns if name not in tree):
        tree[prefix] = ak.zip({k.partition("_")[2]: x for k, x in columns.items() if k.startswith(f"{prefix}_")})
        if rntuple:
            columns[f"n{prefix}"] = ak.values_astype(ak.num(tree[prefix]), np.int32)
    with uproot.recreate(path) as file:
        if rntuple:
            file["Events"] = columns
        else:
            events = file.mktree("Events", {name: column.type.content for name, column in tree.items()})
            size = len(next(iter(tree.values())))
            for start in range(0, size, basket or max(size, 1)):
                events.extend({name: column[start : start + (basket or size)] for name, column in tree.items()})
        if sum_of_weights is not None:
            file.mktree("Runs", {"genEventSumw": np.array([sum_of_weights], np.float64)})
    return str(path)


def break_link(columns, entry):
    links = columns["FatJetPFCand_pfCandIdx"].to_list()
    links[entry][0] = 9999
    return columns | {"FatJetPFCand_pfCandIdx": ak.values_astype(ak.Array(links), np.int32)}


def compute_expected_constituents(columns, entry, jet):
    """One jet's (100, 3) array, by the definition."""
    name = "PFCands" if "PFCands_pt" in columns else "PFCand"
    pt, eta, phi = (columns[f"{name}_{field}"][entry].to_numpy() for field in ("pt", "eta", "phi"))
    if name == "PFCands":
        pt = pt * columns["PFCands_puppiWeight"][entry].to_numpy()
    members = range(len(pt))
    if f"FatJet{name}_jetIdx" in columns:
        index = columns[f"FatJet{name}_{'pFCandsIdx' if name == 'PFCands' else 'pfCandIdx'}"][entry].to_list()
        members = [i for i, j in zip(index, columns[f"FatJet{name}_jetIdx"][entry].to_list(), strict=True) if j == jet]
    axis_eta, axis_phi = float(columns["FatJet_eta"][entry][jet]), float(columns["FatJet_phi"][entry][jet])
    rows = []
    for i in members:
        delta_eta, delta_phi = float(eta[i]) - axis_eta, math.remainder(float(phi[i]) - axis_phi, math.tau)
        if pt[i] > 0 and math.hypot(delta_eta, delta_phi) < 0.8:
            rows.append((pt[i], delta_eta, delta_phi))
    rows = sorted(rows, key=lambda row: -row[0])[:100]
    return np.array(rows + [(0, 0, 0)] * (100 - len(rows)), np.float32)


def assert_same_histograms(first, second):
    """Equal counts, and weights within 1e-9."""
    np.testing.assert_array_equal(first.mjj_counts.values(flow=True), second.mjj_counts.values(flow=True))
    np.testing.assert_array_equal(first.cutflow_counts.values(), second.cutflow_counts.values())
    pairs = [(getattr(first, name), getattr(second, name)) for name in ("mjj", "cutflow", "fine_mjj")]
    for name, model in first.models.items():
        other = second.models[name]
        pairs += [(model.score, other.score), (model.ranking, other.ranking)]
        pairs += zip(model.latents.values(), other.latents.values(), strict=True)
        assert [x.label for x in model.anomalies] == [x.label for x in other.anomalies]
    for a, b in pairs:
        np.testing.assert_allclose(a.values(flow=True), b.values(flow=True), rtol=1e-9)
        np.testing.assert_allclose(a.variances(flow=True), b.variances(flow=True), rtol=1e-9)


def build_fileset(*files, **metadata):
    """Return a fileset of one dataset, "x". A dictionary as the only file is coffea's mapping of files."""
    return {"x": {"files": files[0] if isinstance(files[0], dict) else list(files), "metadata": metadata}}


def get_yield(results, step="has_constituents", dataset="x"):
    return results.cutflow[dataset, step].value


def build_collisions(start=0, stop=200, run=380_000):
    """Return a slice of the packaged sample as collision data. The entry in the sample determines the identifiers."""
    entry = np.arange(start, stop)
    identifiers = {
        "run": np.full(len(entry), run, np.uint32),
        "luminosityBlock": (entry // 10).astype(np.uint32),
        "event": entry.astype(np.uint64),
    }
    return convert_to_data(read_branches(start, stop)) | identifiers
