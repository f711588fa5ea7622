"""A number for each event or jet: a constant, a branch, the spread of a list of weights, or a correctionlib file."""

import gzip
import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationInfo, model_validator

from tnad_coffea.errors import InputError
from tnad_coffea.events.columns import get_source_name, validate_branches
from tnad_coffea.settings import Settings

INDEXED_BRANCH = re.compile(r"(.+)\[(\d+)\]")


class Spread(Settings):
    """1 + `sign` × √Σ(wᵢ − w₀)² over a branch's list of weights, such as a Hessian set in `LHEPdfWeight`."""

    spread: str
    sign: int = Field(default=1, ge=-1, le=1)


class Correction(Settings):
    """`offset` + `scale` × a correction of a correctionlib file. The file is read once, so workers do not need it."""

    file: str
    """A relative path in a configuration file starts from that file's directory."""
    name: str
    inputs: dict[str, str | float] = Field(default_factory=dict)
    """For each of the correction's inputs, a branch or a constant. An input of type string takes the text itself."""
    offset: float = 0
    scale: float = 1
    definition: str = Field(default="", repr=False)
    """Filled in from `file`."""

    @model_validator(mode="before")
    @classmethod
    def _read_definition(cls, values: Any, info: ValidationInfo) -> Any:
        if not isinstance(values, dict) or values.get("definition") or not {"file", "name"} <= values.keys():
            return values
        path = (info.context or {}).get("directory", Path()) / Path(values["file"]).expanduser()
        try:
            with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
                corrections = {correction["name"]: correction for correction in json.load(file)["corrections"]}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} cannot be read as a correctionlib file ({error})") from error
        if values["name"] not in corrections:
            raise ValueError(f"{path} has no correction {values['name']}")
        correction = corrections[values["name"]]
        names = [variable["name"] for variable in correction["inputs"]]
        if set(names) != set(values.get("inputs", ())):
            raise ValueError(f"the correction {values['name']} needs inputs with exactly the keys {', '.join(names)}")
        definition = json.dumps({"schema_version": 2, "corrections": [correction]})
        try:
            _compile_corrections(definition)
        except RuntimeError as error:
            raise ValueError(f"the correction {values['name']} of {path} is invalid ({error})") from error
        return values | {"file": str(values["file"]), "definition": definition}

    @property
    def evaluator(self) -> Any:
        """The `correctionlib` correction."""
        return _compile_corrections(self.definition)[self.name]

    @property
    def branch_inputs(self) -> dict[str, str]:
        """Those of `inputs` that are branches."""
        numeric = {variable.name for variable in self.evaluator.inputs if variable.type != "string"}
        return {name: value for name, value in self.inputs.items() if name in numeric and isinstance(value, str)}


def parse_factor(value: Any, info: ValidationInfo) -> Any:
    """Validate a table as the one class that its keys suggest, so that an error is about that class."""
    if not isinstance(value, dict):
        return value
    return (Spread if "spread" in value else Correction).model_validate(value, context=info.context)


type Factor = float | str | Spread | Correction
"""A string is a branch, or one entry of a branch's list, as in `PSWeight[0]`."""


def list_factor_branches(factor: Factor | None) -> list[str]:
    """Return the branches that `factor` reads."""
    match factor:
        case str():
            indexed = INDEXED_BRANCH.fullmatch(factor)
            return [indexed[1] if indexed else factor]
        case Spread():
            return [factor.spread]
        case Correction():
            return [branch for name in factor.branch_inputs.values() for branch in list_factor_branches(name)]
    return []


def evaluate_factor(factor: Factor, events: ak.Array, jet_counts: NDArray[np.int64] | None = None) -> NDArray[Any]:
    """Return one value for each event or, given their `jet_counts`, for each jet.

    Raises:
        InputError: if a branch is missing or has another shape, or a correction fails.
    """
    size = len(events) if jet_counts is None else int(jet_counts.sum())
    match factor:
        case str():
            return _read_values(factor, events, jet_counts)
        case Spread():
            weights = _get_branch(factor.spread, events)
            deviations = ak.to_numpy(ak.sum((weights - ak.fill_none(ak.firsts(weights), 1)) ** 2, axis=1))
            return _repeat_for_jets(1 + factor.sign * np.sqrt(deviations), jet_counts)
        case Correction():
            values = factor.inputs | {
                key: _read_values(name, events, jet_counts) for key, name in factor.branch_inputs.items()
            }
            variables = factor.evaluator.inputs
            arguments = [np.asarray(values[x.name], np.int64) if x.type == "int" else values[x.name] for x in variables]
            try:
                return factor.offset + factor.scale * np.broadcast_to(factor.evaluator.evaluate(*arguments), size)
            except (RuntimeError, ValueError, IndexError) as error:
                raise InputError(
                    f"{get_source_name(events)}: the correction {factor.name} failed ({error})."
                ) from error
    return np.full(size, factor)


@cache
def _compile_corrections(definition: str) -> Any:
    import correctionlib

    return correctionlib.CorrectionSet.from_string(definition)


def _get_branch(name: str, events: ak.Array) -> ak.Array:
    validate_branches(events, [name])
    return events[name] if name in events.fields else events[tuple(name.split("_", 1))]


def _read_values(name: str, events: ak.Array, jet_counts: NDArray[np.int64] | None) -> NDArray[Any]:
    indexed = INDEXED_BRANCH.fullmatch(name)
    column = _get_branch(indexed[1] if indexed else name, events)
    if column.ndim == 1 and not indexed:
        return _repeat_for_jets(ak.to_numpy(column), jet_counts)
    if column.ndim == 2 and indexed and ak.all(ak.num(column) > int(indexed[2])):
        return _repeat_for_jets(ak.to_numpy(column[:, int(indexed[2])]), jet_counts)
    if column.ndim == 2 and not indexed and jet_counts is not None and np.array_equal(ak.num(column), jet_counts):
        return ak.to_numpy(ak.flatten(column))
    expected = "event" if jet_counts is None else "event or for each jet"
    raise InputError(
        f"{get_source_name(events)}: {name} does not give one number for each {expected}. See docs/systematics.md."
    )


def _repeat_for_jets(values: NDArray[Any], jet_counts: NDArray[np.int64] | None) -> NDArray[Any]:
    return values if jet_counts is None else np.repeat(values, jet_counts)
