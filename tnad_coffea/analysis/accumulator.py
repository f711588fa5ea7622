"""Everything that is counted of a dataset, or of a part of it, before it is normalised."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import pydantic
from coffea.processor import accumulate

from tnad_coffea.analysis.explanations import TopAnomalies
from tnad_coffea.analysis.histograms import SumsByName
from tnad_coffea.analysis.normalisation import Normalisation
from tnad_coffea.results.dijet_table import DijetTable
from tnad_coffea.results.run import DatasetInfo


@dataclass(frozen=True, eq=False)
class Accumulator:
    """The result of one chunk, or the sum of several."""

    normalisation: Normalisation
    skipped_steps: frozenset[str]
    shared_sums: SumsByName
    model_sums: dict[str, SumsByName]
    top_anomalies: dict[str, TopAnomalies]
    """For each model that can explain its scores."""
    table_parts: tuple[DijetTable, ...]
    """Concatenated only at the end, so that adding a chunk copies no rows."""

    @property
    def info(self) -> DatasetInfo:
        """The dataset's description."""
        total = self.normalisation
        return DatasetInfo(
            role=total.role,
            xsec=total.xsec,
            sum_of_weights=total.sum_of_weights,
            skipped_steps=tuple(sorted(self.skipped_steps)),
            family=total.metadata.family,
            mass=total.metadata.mass,
            sum_is_declared=isinstance(total.metadata.sum_of_weights, float) and total.role != "data",
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            normalisation=self.normalisation + other.normalisation,
            skipped_steps=self.skipped_steps | other.skipped_steps,
            shared_sums=_add_sums(self.shared_sums, other.shared_sums),
            model_sums={name: _add_sums(sums, other.model_sums[name]) for name, sums in self.model_sums.items()},
            top_anomalies={name: top.merge(other.top_anomalies[name]) for name, top in self.top_anomalies.items()},
            table_parts=self.table_parts + other.table_parts,
        )


class _Header(pydantic.BaseModel):
    dataset: str
    normalisation: Normalisation
    skipped_steps: frozenset[str]
    shared_names: list[str]
    histogram_names: dict[str, list[str]]
    """By model."""
    explained_models: list[str]
    has_table: bool


@dataclass(frozen=True)
class DatasetTotals:
    """What `DijetProcessor.process` returns, in a form that adds up and that a checkpoint can hold."""

    by_dataset: dict[str, Accumulator]

    def __add__(self, other: Self) -> Self:
        return type(self)(accumulate([other.by_dataset], dict(self.by_dataset)))

    def to_arrays(self) -> dict[str, Any]:
        """Return the total of a single dataset as named arrays, and a JSON header."""
        [(dataset, total)] = self.by_dataset.items()
        header = _Header(
            dataset=dataset,
            normalisation=total.normalisation,
            skipped_steps=total.skipped_steps,
            shared_names=list(total.shared_sums),
            histogram_names={model: list(sums) for model, sums in total.model_sums.items()},
            explained_models=list(total.top_anomalies),
            has_table=bool(total.table_parts),
        )
        arrays: dict[str, Any] = {f"shared/{name}": sums for name, sums in total.shared_sums.items()}
        for index, model_sums in enumerate(total.model_sums.values()):
            arrays |= {f"model/{index}/{name}": sums for name, sums in model_sums.items()}
        for index, anomalies in enumerate(total.top_anomalies.values()):
            arrays |= {f"anomalies/{index}/{name}": column for name, column in anomalies._asdict().items()}
        if total.table_parts:
            arrays |= {f"table/{name}": x for name, x in DijetTable.concatenate(total.table_parts).to_columns().items()}
        return arrays | {"header": header.model_dump_json()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """Invert `to_arrays`."""
        header = _Header.model_validate_json(arrays["header"].item())
        columns = {name.removeprefix("table/"): arrays[name] for name in arrays if name.startswith("table/")}
        total = Accumulator(
            normalisation=header.normalisation,
            skipped_steps=header.skipped_steps,
            shared_sums={name: arrays[f"shared/{name}"] for name in header.shared_names},
            model_sums={
                model: {name: arrays[f"model/{index}/{name}"] for name in names}
                for index, (model, names) in enumerate(header.histogram_names.items())
            },
            top_anomalies={
                model: TopAnomalies._make(arrays[f"anomalies/{index}/{name}"] for name in TopAnomalies._fields)
                for index, model in enumerate(header.explained_models)
            },
            table_parts=(DijetTable.from_columns(columns, columns.__getitem__),) if header.has_table else (),
        )
        return cls({header.dataset: total})


def _add_sums(first: SumsByName, second: SumsByName) -> SumsByName:
    return {name: sums + second[name] for name, sums in first.items()}
