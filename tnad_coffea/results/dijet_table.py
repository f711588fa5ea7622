"""The dijet table: one row for each selected event that a scan, a closure test or an injection needs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.events.columns import EVENT_ID_TYPES
from tnad_coffea.tables import Table, TabularDisplay

DISPLAYED_ROW_COUNT = 5
JET_NUMBERS = (1, 2)


def compute_control_limit(delta_eta_split: float) -> float:
    """Return the |Δη| up to which the sideband has about as many QCD events as the signal region.

    QCD is nearly uniform in χ = exp |Δη| at a given m_jj, so this is the sideband's first interval of equal width in χ.

    >>> round(compute_control_limit(1.4), 2)
    1.96
    """
    return float(np.log(2 * np.exp(delta_eta_split) - 1))


@dataclass(frozen=True, eq=False, repr=False)
class DijetTable(TabularDisplay):
    """One dataset's events in the signal region or, for blinded data, in the sideband up to `compute_control_limit`.

    Rows are in the order of the files, whatever the executor. The harder jet comes first.
    """

    event_ids: NDArray[np.uint64]
    """(events, 3): run, luminosityBlock and event."""
    weight: NDArray[np.float32]
    """Before the dataset's normalisation; one for collision data."""
    mjj: NDArray[np.float32]
    delta_eta: NDArray[np.float32]
    jet_pt: NDArray[np.float32]
    """(events, 2), as stored in the file."""
    jet_mass: NDArray[np.float32]
    """(events, 2), after soft drop."""
    score: Mapping[str, NDArray[np.float32]]
    """By model."""
    tail: Mapping[str, NDArray[np.float32]]
    """By model; NaN where the calibration gives none."""
    jet_score: Mapping[str, NDArray[np.float32]] = field(default_factory=dict)
    """(events, 2): each jet's share of the score, for the models that can explain theirs."""
    pulls: Mapping[str, NDArray[np.float16]] = field(default_factory=dict)
    """(events, 2, features), for the same models."""

    def __len__(self) -> int:
        return len(self.mjj)

    @classmethod
    def concatenate(cls, tables: Sequence[DijetTable]) -> DijetTable:
        """Return the rows of at least one table, in order."""
        return _map_columns(lambda *columns: np.concatenate(columns), *tables)

    def select_rows(self, rows: slice | NDArray[np.bool_] | NDArray[np.int64]) -> DijetTable:
        """Return these rows. A slice copies nothing."""
        return _map_columns(lambda column: column[rows], self)

    @classmethod
    def from_columns(cls, names: Collection[str], read_column: Callable[[str], NDArray[Any]]) -> DijetTable:
        """Return the table whose `to_columns` has these `names`. Columns are read one at a time, to bound memory."""

        def stack_columns(column_names: Sequence[str], dtype: type) -> NDArray[Any]:
            stacked: NDArray[Any] = np.empty((len(mjj), len(column_names)), dtype)
            for index, name in enumerate(column_names):
                stacked[:, index] = read_column(name)
            return stacked

        def read_jets(suffix: str) -> NDArray[np.float32]:
            return stack_columns([f"jet{number}_{suffix}" for number in JET_NUMBERS], np.float32)

        def read_pulls(model: str) -> NDArray[np.float16]:
            pull_names = [name for name in names if name.partition("/")[2] == model and name.startswith("pull")]
            return stack_columns(pull_names, np.float16).reshape(len(mjj), 2, len(pull_names) // 2)

        mjj = read_column("mjj")
        models = [name.removeprefix("score/") for name in names if name.startswith("score/")]
        explained_models = [model for model in models if f"jet1_score/{model}" in names]
        return cls(
            event_ids=stack_columns(list(EVENT_ID_TYPES), np.uint64),
            weight=read_column("weight"),
            mjj=mjj,
            delta_eta=read_column("delta_eta"),
            jet_pt=read_jets("pt"),
            jet_mass=read_jets("mass"),
            score={model: read_column(f"score/{model}") for model in models},
            tail={model: read_column(f"tail/{model}") for model in models},
            jet_score={model: read_jets(f"score/{model}") for model in explained_models},
            pulls={model: read_pulls(model) for model in explained_models},
        )

    def to_columns(self) -> dict[str, NDArray[Any]]:
        """Return one-dimensional columns, as `pandas.DataFrame` takes them: `mjj`, `score/MODEL` and so on."""
        columns = {name: self.event_ids[:, i].astype(dtype) for i, (name, dtype) in enumerate(EVENT_ID_TYPES.items())}
        columns |= {"weight": self.weight, "mjj": self.mjj, "delta_eta": self.delta_eta}
        columns |= {f"score/{model}": values for model, values in self.score.items()}
        columns |= {f"tail/{model}": values for model, values in self.tail.items()}
        for jet, number in enumerate(JET_NUMBERS):
            columns |= {f"jet{number}_pt": self.jet_pt[:, jet], f"jet{number}_mass": self.jet_mass[:, jet]}
            columns |= {f"jet{number}_score/{model}": values[:, jet] for model, values in self.jet_score.items()}
            for model, pulls in self.pulls.items():
                columns |= {f"pull{number}_{index}/{model}": values for index, values in enumerate(pulls[:, jet].T)}
        return columns

    def to_table(self) -> Table:
        """Return a table of the first rows, without the jets' columns."""
        columns = self.select_rows(slice(DISPLAYED_ROW_COUNT)).to_columns()
        columns = {name: values for name, values in columns.items() if not name.startswith(("jet", "pull"))}
        rows = [list(map(str, row)) for row in zip(*columns.values(), strict=True)]
        return Table(f"Dijet table of {len(self):,} events", list(columns), [rows], label_column_count=0)


def _map_columns(function: Callable[..., NDArray[Any]], *tables: DijetTable) -> DijetTable:
    """Return the table in which each array is `function` of that array in each of `tables`."""
    fields: dict[str, Any] = {}
    for name, value in vars(tables[0]).items():
        values = [getattr(table, name) for table in tables]
        if isinstance(value, Mapping):
            fields[name] = {model: function(*(by_model[model] for by_model in values)) for model in value}
        else:
            fields[name] = function(*values)
    return DijetTable(**fields)
