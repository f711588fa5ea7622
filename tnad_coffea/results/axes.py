"""The axes of a run's histograms, and how arrays of sums become histograms."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import hist
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.results.run import Hist

MATCHING_BIN_WIDTH = 0.05
"""In ln(m_jj / GeV). Samples are compared at matched m_jj in bins whose edges are multiples of this."""


def build_category_axis(categories: Iterable[str], name: str) -> hist.axis.StrCategory:
    """Return an axis of exactly these `categories`, without an overflow bin."""
    return hist.axis.StrCategory(list(categories), name=name, label=name, overflow=False)


def build_variable_axis(edges: Any, name: str, **options: Any) -> hist.axis.Variable:
    """Return an axis with these `edges`. `options` are those of `hist.axis.Variable`."""
    return hist.axis.Variable(edges, name=name, label="m_jj [GeV]" if name == "mjj" else name, **options)


def stack_datasets(sums: Mapping[str, NDArray[np.float64]], axes: Sequence[Any]) -> Hist:
    """Return a weighted histogram by `dataset` and `axes`.

    Args:
        sums: for each dataset, Σw and Σw² along a last axis, flow bins included.
        axes: the other axes.
    """
    dataset_axis = build_category_axis(sums, "dataset")
    return hist.Hist(dataset_axis, *axes, storage=hist.storage.Weight(), data=np.stack(list(sums.values())))
