"""A model: an encoder, a score and a calibration, with the selection they were fitted under."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.events.dijets import Dijets
from tnad_coffea.events.selection import REGIONS, Region, Selection
from tnad_coffea.models.calibration import UNLIMITED_COVERAGE, Calibration, ScoreScale
from tnad_coffea.models.components import Encoder, Explainer, NoEncoder, Score, encode_and_score
from tnad_coffea.models.components import encode_dijets as encode_dijets
from tnad_coffea.models.devices import is_on_cpu
from tnad_coffea.models.functions import ArrayFunction
from tnad_coffea.models.provenance import Provenance
from tnad_coffea.models.scores.external import BranchScore, FunctionScore
from tnad_coffea.tables import Table, TabularDisplay

LATENT_RECIPE = "latent"
"""The `recipe` of a model that was trained on precomputed latents, and so cannot score events."""
UNFITTED_SCALE = ScoreScale(centre=0, width=1, gain=1)


class Scores(NamedTuple):
    """A model's outputs for n events."""

    latent: NDArray[np.float32]
    """(n, 2, l)."""
    score: NDArray[np.floating]
    """(n,). Higher is more anomalous."""
    tail: NDArray[np.float64]
    """(n,). NaN where the calibration does not cover the event, or its score is NaN."""


class Explanation(NamedTuple):
    """The scores of n events, split by jet and feature. Both arrays are (n, 2, l − 1)."""

    pulls: NDArray[np.float32]
    shares: NDArray[np.float32]


@dataclass(frozen=True, eq=False, repr=False)
class Model(TabularDisplay):
    """What takes selected dijets to a score and a tail. It holds NumPy arrays only, so it is cheap to pickle."""

    recipe: str
    """The name of the recipe that made it, which labels it in results by default."""
    encoder: Encoder
    scoring: Score
    calibration: Calibration
    selection: Selection = field(default_factory=Selection)
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def from_components(cls, recipe: str, encoder: Encoder, scoring: Score) -> Self:
        """Return an uncalibrated model with the default selection."""
        return cls(recipe, encoder, scoring, Calibration(scoring.scale or UNFITTED_SCALE, {}))

    def __call__(
        self,
        constituents: NDArray[np.float32],
        mjj: NDArray[np.float64],
        delta_eta: NDArray[np.float64],
        event_ids: NDArray[np.uint64] | None = None,
    ) -> Scores:
        """Score dijets that are given as arrays.

        Args:
            constituents: (events, 2, 100, 3).
            mjj: (events,) in GeV.
            delta_eta: (events,), absolute.
            event_ids: (events, 3) of run, luminosityBlock and event. A model calibrated on collision data needs them.

        Raises:
            InputError: if the model reads branches.
        """
        if self._stays_on_device:
            latent, score = encode_and_score(self.encoder, self.scoring, constituents)
        else:
            latent = encode_dijets(self.encoder, constituents)
            score = self.scoring(latent)
        region = self.selection.get_region_index(delta_eta)
        return Scores(latent, score, self.calibration(score, mjj, region, event_ids))

    def score_dijets(self, dijets: Dijets) -> Scores:
        """Score selected events. Their identifiers are read only if the calibration has folds."""
        return self.explain_dijets(dijets)[0]

    def explain_dijets(self, dijets: Dijets) -> tuple[Scores, Explanation | None]:
        """Return `score_dijets`, and the terms that the scores are the sums of, if the model has an `explainer`."""
        explanation = None
        if self.explainer:
            latent = self.encoder.encode(dijets)
            pulls = self.explainer.compute_pulls(latent)
            explanation = Explanation(pulls, self.explainer.compute_shares(pulls))
            score = explanation.shares.sum(axis=(1, 2))
        else:
            latent, score = self._encode_and_score(dijets)
        region = self.selection.get_region_index(dijets.delta_eta)
        event_ids = dijets.event_ids if self.calibration.folds > 1 else None
        return Scores(latent, score, self.calibration(score, dijets.mjj, region, event_ids)), explanation

    def compute_scores(self, dijets: Dijets) -> NDArray[np.floating]:
        """Return the scores (events,) of selected events, without the calibration."""
        return self._encode_and_score(dijets)[1]

    def _encode_and_score(self, dijets: Dijets) -> tuple[NDArray[np.float32], NDArray[Any]]:
        if self._stays_on_device:
            return encode_and_score(self.encoder, self.scoring, dijets.constituents)
        latent = self.encoder.encode(dijets)
        return latent, self.scoring.score_events(dijets, latent)

    @property
    def _stays_on_device(self) -> bool:
        """Whether the two `forward` functions are all there is to this model, and run on a GPU."""
        is_pure = type(self.encoder).encode is Encoder.encode and type(self.scoring).score_events is Score.score_events
        uses_host = self.encoder.runs_on_host or self.scoring.runs_on_host or self.explainer
        return is_pure and not uses_host and not is_on_cpu()

    @property
    def branches(self) -> tuple[str, ...] | None:
        """The branches that it reads besides the constituents; None if it may read any."""
        if self.encoder.branches is None or self.scoring.branches is None:
            return None
        return (*self.encoder.branches, *self.scoring.branches)

    @property
    def explainer(self) -> Explainer | None:
        """What splits the score by feature, if anything does."""
        return self.scoring.explainer

    @property
    def calibrated_on_data(self) -> bool:
        """Whether the calibration was fitted to collision data."""
        return self.calibration.on_data

    @property
    def mjj_coverage(self) -> dict[str, tuple[float, float]]:
        """By calibrated region, the range of m_jj in GeV outside which the tail is NaN."""
        return {region: self.calibration.coverage.get(region, UNLIMITED_COVERAGE) for region in self.calibration.curves}

    @property
    def uncalibrated(self) -> tuple[Region, ...]:
        """The regions in which no event has a tail."""
        return tuple(region for region in REGIONS if region not in self.calibration.curves)

    @property
    def notes(self) -> tuple[str, ...]:
        """What training and calibration did that the user must know. Safe to print while blinded."""
        return (*self.provenance.notes, *(step.format_note() for step in self.calibration.unblinded_protections))

    def describe_fit(self, *, unblind: bool) -> list[str]:
        """Return the lines that `tnad train` and `tnad calibrate` print, which include `notes`."""
        lines = [
            f"Calibrated the {region.replace('_', ' ')} {self._describe_region(region, unblind=unblind)}."
            for region in self.calibration.curves
        ]
        protections = self.calibration.protections if unblind else self.calibration.unblinded_protections
        return [*lines, *self.provenance.notes, *(step.format_note() for step in protections)]

    def _describe_region(self, region: Region, *, unblind: bool) -> str:
        curves = self.calibration.curves[region][0]
        low, high = self.calibration.coverage.get(region, curves.mjj_range)
        is_blinded = self.calibrated_on_data and region == "signal_region" and not unblind
        folds = f" in {self.calibration.folds} folds" if self.calibration.folds > 1 else ""
        depth = " (blinded)" if is_blinded else f", down to a tail of {curves.tails[-1]:g}"
        return f"from {low:.0f} to {high:.0f} GeV{folds}{depth}"

    def to_table(self) -> Table:
        rows = [
            ["encoder", type(self.encoder).__name__],
            ["latents", ", ".join(self.encoder.names) or "none"],
            ["score", type(self.scoring).__name__],
        ]
        if self.provenance.trained_on:
            rows.append(["trained on", f"{sum(sample.events for sample in self.provenance.trained_on):,} events"])
        if self.calibration.curves:
            rows.append(["calibrated on", "collision data" if self.calibrated_on_data else "simulation"])
        for region in REGIONS:
            status = "not calibrated" if region in self.uncalibrated else self._describe_region(region, unblind=False)
            rows.append([region.replace("_", " "), status])
        rows.extend(["note", note] for note in self.notes)
        return Table(f"Model {self.recipe}", ["part", "value"], [rows], label_column_count=2)


def wrap_score(source: str | ArrayFunction, name: str | None = None) -> Model:
    """Return an uncalibrated model of your own score, for `tnad.calibrate`. Higher must be more anomalous.

    Args:
        source: a branch with one number an event; a branch of the jets, such as "FatJet_tau1", of which the lower of
            the two selected jets counts; or a function from the selected events to one number each. An event whose
            score is None or NaN is in no fit and passes no cut.
        name: the model's label in results. By default, the name of the branch or of the function.

    >>> wrap_score("FatJet_msoftdrop").branches
    ('FatJet_msoftdrop',)
    """
    if callable(source):
        default_name = getattr(source, "__name__", "function").strip("<>")
        return Model.from_components(name or default_name, NoEncoder(), FunctionScore(source))
    return Model.from_components(name or source, NoEncoder(), BranchScore(source))
