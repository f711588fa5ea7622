"""The collections in which each variant of NanoAOD stores its jets and their constituents."""

import awkward as ak

from tnad_coffea.errors import InputError
from tnad_coffea.events.columns import get_source_name, has_branch, validate_branches
from tnad_coffea.events.jet_id import JET_ID_FIELDS
from tnad_coffea.settings import Settings

MOMENTUM_FIELDS = ("pt", "eta", "phi", "mass")
AK4_LINK_BRANCHES = ("JetPFCands_jetIdx", "JetPFCands_pFCandsIdx")


class Layout(Settings):
    """The names of a file's collections. Only needed for files other than CMS's, whose names are recognised.

    >>> Layout(jets="AK8Jet", candidates="Particle").branches[-3:]
    ['Particle_pt', 'Particle_eta', 'Particle_phi']
    """

    jets: str = "FatJet"
    candidates: str
    links: str | None = None
    """The table that links candidates to jets. Without one, a jet gets every candidate within ΔR < 0.8."""
    jet_index: str = "jetIdx"
    candidate_index: str = "pfCandIdx"
    """The two fields of `links`."""
    puppi_weight: str | None = None
    """A field of `candidates` that their pT must be multiplied by."""

    @property
    def branches(self) -> list[str]:
        """The branches that a file must have."""
        return [
            *(f"{self.jets}_{field}" for field in MOMENTUM_FIELDS),
            *(f"{self.candidates}_{field}" for field in ("pt", "eta", "phi", self.puppi_weight) if field),
            *(f"{self.links}_{field}" for field in (self.jet_index, self.candidate_index) if self.links),
        ]

    @property
    def optional_branches(self) -> list[str]:
        """The soft-drop mass, the jet ID's branches, and what coffea's schema needs: counters and a four-vector."""
        jet_branches = [f"{self.jets}_{field}" for field in ("msoftdrop", "jetId", *JET_ID_FIELDS)]
        counters = [f"n{collection}" for collection in (self.jets, self.candidates, self.links) if collection]
        return [*jet_branches, *counters, f"{self.candidates}_mass"]


NANO_V15 = Layout(candidates="PFCand", links="FatJetPFCand")  # stores pT with PUPPI applied
PFNANO = Layout(candidates="PFCands", links="FatJetPFCands", candidate_index="pFCandsIdx", puppi_weight="puppiWeight")
OPEN_DATA = Layout(candidates="PFCands", puppi_weight="puppiWeight")
KNOWN_LAYOUTS = (NANO_V15, PFNANO, OPEN_DATA)


def find_layout(events: ak.Array, layout: Layout | None = None) -> Layout:
    """Return `layout`, or else the known layout of `events`. Reads no data.

    Raises:
        InputError: if `events` lacks a branch of that layout, or has no complete AK8 constituents.
    """
    layout = layout or _detect_layout(events)
    validate_branches(events, layout.branches)
    return layout


def _detect_layout(events: ak.Array) -> Layout:
    candidates = [layout for layout in KNOWN_LAYOUTS if layout.candidates in events.fields]
    if not candidates:
        raise InputError(
            f"{get_source_name(events)} has no jet constituents (looked for PFCand, PFCands). "
            "NanoAOD stores them from v15; for older data use PFNano, and for other names give a layout."
        )
    layout = next((layout for layout in candidates if layout.links in events.fields), candidates[-1])
    if not layout.links and any(has_branch(events, name) for name in AK4_LINK_BRANCHES):
        raise InputError(
            f"{get_source_name(events)} links PFCands to AK4 jets only (JetPFCands, and no FatJetPFCands), so it "
            "lacks part of each AK8 jet. Remake it with AK8 constituents or, if it does store every candidate, "
            "give a layout without links. See docs/running.md."
        )
    return layout
