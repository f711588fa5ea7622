"""The steps of a cutflow: their descriptions, and the number of events that each removes."""

from itertools import pairwise

from tnad_coffea.events.selection import Selection
from tnad_coffea.results.run import Results


def describe_step(step: str, selection: Selection) -> str:
    """Return what a cutflow step requires of an event, with the value of its cut.

    >>> describe_step("jet_pt", Selection(jet_pt_min=450))
    'pT > 450 GeV'
    """
    descriptions = {
        "all": "all events",
        "unique": "no duplicates (data)",
        "lumi_mask": "certified luminosity (data)",
        "triggers": "any trigger",
        "flags": "all flags",
        "mask": "own cuts",
        "two_jets": "two AK8 jets",
        "finite_jets": "finite jet momenta",
        "jet_pt": f"pT > {selection.jet_pt_min:g} GeV",
        "jet_eta": f"|η| < {selection.jet_eta_max:g}",
        "jet_id": "tight jet ID" if selection.jet_id else "tight jet ID (disabled)",
        "mjj": f"m_jj > {selection.mjj_min:g} GeV",
        "finite_constituents": "finite constituents",
        "has_constituents": "constituents in both jets",
    }
    return descriptions.get(step, step)


def get_event_counts(results: Results, dataset: str) -> dict[str, int]:
    """Return, by step, the number of a dataset's events that pass that step and all before it."""
    counts = results.cutflow_counts[{"dataset": dataset}]
    return {step: int(count) for step, count in zip(counts.axes["step"], counts.values(), strict=True)}


def count_dropped_events(event_counts: dict[str, int]) -> dict[str, int]:
    """Return the number of events that each step after the first removes.

    >>> count_dropped_events({"all": 10, "unique": 8, "mjj": 8})
    {'unique': 2, 'mjj': 0}
    """
    return {step: event_counts[previous] - event_counts[step] for previous, step in pairwise(event_counts)}
