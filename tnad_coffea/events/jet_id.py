"""CMS's tight jet ID, which rejects detector noise that would otherwise be the most anomalous events.

NanoAOD v15 has no `jetId`, so the working point is applied to the energy fractions. The thresholds are those of
CMSSW's PFJetIDSelectionFunctor.h for PUPPI jets, in the versions that `Era` lists.
"""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.events.columns import flatten_column, get_metadata, has_branch, read_scalar_branch

Era = Literal["RUN2UL16PUPPI", "RUN2ULPUPPI", "RUN3WINTER22PUPPI"]
"""2016; 2017 and 2018; and Run 3."""

JET_ID_FIELDS = ("neHEF", "neEmEF", "chHEF", "chMultiplicity", "neMultiplicity")
TIGHT_BIT = 0b10
FIRST_RUN_OF_2017 = 290_000  # round numbers between two years' proton runs
FIRST_RUN_OF_2022 = 330_000
# Branches that simulation has in some eras only. The first that is present decides.
ERA_MARKERS: dict[str, Era] = {
    "HLT_PFHT900": "RUN2UL16PUPPI",
    "L1PreFiringWeight_Nom": "RUN2ULPUPPI",
    "HLT_AK8PFJet425_SoftDropMass30": "RUN3WINTER22PUPPI",
    "HLT_AK8PFJet425_SoftDropMass40": "RUN3WINTER22PUPPI",
}


class _Composition(NamedTuple):
    abs_eta: NDArray[np.float32]
    neutral_hadron: NDArray[np.float32]
    neutral_em: NDArray[np.float32]
    charged_hadron: NDArray[np.float32]
    charged_count: NDArray[np.float32]
    neutral_count: NDArray[np.float32]

    def passes_tracker_cuts(self, max_neutral_hadron: float, min_charged_hadron: float) -> NDArray[np.bool_]:
        has_tracks = (self.charged_hadron > min_charged_hadron) & (self.charged_count > 0)
        has_particles = self.charged_count + self.neutral_count > 1
        return has_tracks & has_particles & (self.neutral_hadron < max_neutral_hadron) & (self.neutral_em < 0.9)


class JetIdDecision(NamedTuple):
    """One flag for each jet of a chunk, in the order of `flatten_column`."""

    passes: NDArray[np.bool_]
    is_ambiguous: NDArray[np.bool_]
    """The era is unknown, and the working points disagree about this jet."""


def apply_tight_id(events: ak.Array, jets: ak.Array, year: int | None = None) -> JetIdDecision | None:
    """Return the decision for `jets`, or None if they have neither `jetId` nor the energy fractions.

    The era of collision data comes from each event's run number. That of simulation comes from the `year` in its
    metadata, or else from the argument `year`, or else from `ERA_MARKERS`.
    """
    if "jetId" in jets.fields:
        passes = (flatten_column(jets.jetId, np.int32) & TIGHT_BIT) != 0
        return JetIdDecision(passes, np.zeros_like(passes))
    if not set(JET_ID_FIELDS) <= set(jets.fields):
        return None
    abs_eta = np.abs(flatten_column(jets.eta))
    composition = _Composition(abs_eta, *(flatten_column(jets[field]) for field in JET_ID_FIELDS))
    passes_by_era = np.stack([working_point(composition) for working_point in _WORKING_POINTS.values()])
    jet_counts = np.ma.filled(ak.to_numpy(ak.num(jets.eta)), 0)
    era_index = np.repeat(_find_era_indices(events, year), jet_counts)
    eras_disagree = passes_by_era.any(axis=0) != passes_by_era.all(axis=0)
    return JetIdDecision(passes_by_era[era_index, np.arange(len(era_index))], eras_disagree & (era_index < 0))


def _find_era_indices(events: ak.Array, year: int | None) -> NDArray[np.int64]:
    """Return each event's index in `_WORKING_POINTS`; -1 where the era is unknown."""
    if match := re.search(r"(?:20|UL)(\d\d)", str(get_metadata(events).get("year"))):
        year = 2000 + int(match[1])
    marked_eras = [era for branch, era in ERA_MARKERS.items() if has_branch(events, branch)]
    if year:
        simulated_index = int(np.digitize(year, [2017, 2019]))
    else:
        simulated_index = list(_WORKING_POINTS).index(marked_eras[0]) if marked_eras else -1
    if "run" not in events.fields:
        return np.full(len(events), simulated_index)
    run = read_scalar_branch(events, "run", np.uint32)
    return np.where(run > 1, np.digitize(run, [FIRST_RUN_OF_2017, FIRST_RUN_OF_2022]), simulated_index)


def _passes_2016(jets: _Composition) -> NDArray[np.bool_]:
    return np.select(
        [jets.abs_eta <= 2.4, jets.abs_eta <= 2.7, jets.abs_eta <= 3.0],
        [
            jets.passes_tracker_cuts(max_neutral_hadron=0.9, min_charged_hadron=0),
            (jets.neutral_hadron < 0.98) & (jets.neutral_em < 0.99),
            jets.neutral_count > 1,
        ],
        default=(jets.neutral_count > 2) & (jets.neutral_em < 0.9),
    )


def _passes_2017_2018(jets: _Composition) -> NDArray[np.bool_]:
    return np.select(
        [jets.abs_eta <= 2.6, jets.abs_eta <= 2.7, jets.abs_eta <= 3.0],
        [
            jets.passes_tracker_cuts(max_neutral_hadron=0.9, min_charged_hadron=0),
            (jets.neutral_hadron < 0.9) & (jets.neutral_em < 0.99),
            jets.neutral_hadron < 0.9999,
        ],
        default=(jets.neutral_count > 2) & (jets.neutral_em < 0.9),
    )


def _passes_run_3(jets: _Composition) -> NDArray[np.bool_]:
    # Above |η| = 2.7 these are CMS's later recommendation for Run 3, which is tighter than the header's.
    return np.select(
        [jets.abs_eta <= 2.6, jets.abs_eta <= 2.7, jets.abs_eta <= 3.0],
        [
            jets.passes_tracker_cuts(max_neutral_hadron=0.99, min_charged_hadron=0.01),
            (jets.neutral_hadron < 0.9) & (jets.neutral_em < 0.99),
            jets.neutral_hadron < 0.99,
        ],
        default=(jets.neutral_count > 1) & (jets.neutral_em < 0.4),
    )


_WORKING_POINTS: dict[Era, Callable[[_Composition], NDArray[np.bool_]]] = {
    "RUN2UL16PUPPI": _passes_2016,
    "RUN2ULPUPPI": _passes_2017_2018,
    "RUN3WINTER22PUPPI": _passes_run_3,
}
