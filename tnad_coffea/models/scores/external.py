"""Scores that the user has already: a branch, or a function of the events."""

import abc
from typing import Any, ClassVar, Self

import equinox as eqx
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import InputError
from tnad_coffea.events.columns import get_source_name
from tnad_coffea.events.dijets import Dijets
from tnad_coffea.models.components import Config, Score
from tnad_coffea.models.functions import FUNCTIONS, ArrayFunction, convert_to_floats, find_registered_name
from tnad_coffea.models.serialisation import Arrays

MAX_SCORE = float(np.finfo(np.float32).max)


class ExternalScore(Score):
    """A score that is read from the events. None becomes NaN, and ±∞ the largest finite float32."""

    runs_on_host: ClassVar[bool] = True

    @abc.abstractmethod
    def read_scores(self, dijets: Dijets) -> NDArray[np.float64]:
        """Return the scores (events,) of at least one event."""

    def forward(self, inputs: Any) -> Any:
        raise InputError("This model's score is read from branches, which this input lacks. Give it whole events.")

    def score_events(self, dijets: Dijets, latent: NDArray[np.float32]) -> NDArray[np.floating]:
        if dijets.events is None:
            return self.forward(latent)
        if not len(dijets.entries):
            return np.zeros(0)
        return self.read_scores(dijets).clip(-MAX_SCORE, MAX_SCORE)


class BranchScore(ExternalScore):
    """A branch with one number an event, or a field of the jets, of which the lower of the two selected counts."""

    branch: str = eqx.field(static=True)

    @property
    def branches(self) -> tuple[str, ...]:
        return (self.branch,)

    def read_scores(self, dijets: Dijets) -> NDArray[np.float64]:
        events = dijets.events
        event_count = len(dijets.entries)
        source = f"{get_source_name(events)}: the branch {self.branch}"
        collection, _, field = self.branch.partition("_")  # NanoEvents exposes A_b as events.A.b
        if self.branch in events.fields:
            column = events[self.branch]
        elif collection not in events.fields or field not in events[collection].fields:
            raise InputError(f"{source} does not exist. Check its name, and keep it when skimming.")
        elif collection == dijets.jet_collection:
            return convert_to_floats(dijets.jets[field], (event_count, 2), source).min(axis=1)
        else:
            column = events[collection, field]
        return convert_to_floats(column[dijets.entries], (event_count,), source)


class FunctionScore(ExternalScore):
    """A function from the selected events to one number each."""

    function: ArrayFunction = eqx.field(static=True)

    @property
    def branches(self) -> None:
        return None

    def read_scores(self, dijets: Dijets) -> NDArray[np.float64]:
        values = self.function(dijets.events[dijets.entries])
        return convert_to_floats(values, (len(dijets.entries),), "The score's function")

    def get_config(self) -> Config:
        return {"function": find_registered_name(FUNCTIONS, self.function, "function")}

    @classmethod
    def from_config(cls, config: Config, arrays: Arrays) -> Self:
        return cls(FUNCTIONS[config["function"]])
