"""The axes of every histogram, and how each is filled from one chunk."""

from collections.abc import Sequence
from typing import Annotated, Any

import boost_histogram as bh
import hist
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat
from scipy.special import expit

from tnad_coffea.analysis.batch import CUTFLOW_STEPS, EventBatch
from tnad_coffea.events.selection import REGIONS, Selection
from tnad_coffea.inputs.settings import Inputs
from tnad_coffea.models.model import Model, Scores
from tnad_coffea.results.axes import MATCHING_BIN_WIDTH, build_category_axis, build_variable_axis
from tnad_coffea.settings import Settings, SortedUnique

MAX_CUTS = 30
MAX_EDGES = 2000
MJJ_MAX = 14_000.0
MJJ_BIN_WIDTH = 50.0
FINE_BINS_PER_MATCHING_BIN = 25
LATENT_BINS = 40
LATENT_PREFIX = "latent/"
_REGION_INDEX_AXIS = bh.axis.Integer(0, len(REGIONS), underflow=False, overflow=False)  # faster to fill than names

type _Tails = tuple[Annotated[float, Field(gt=0, le=1)], ...]
type _Edges = Annotated[tuple[PositiveFloat, ...], SortedUnique, Field(min_length=2, max_length=MAX_EDGES)]
type AxesByName = dict[str, tuple[Any, ...]]
type SumsByName = dict[str, NDArray[np.float64]]
"""For each histogram, Σw and Σw² along a last axis, flow bins included. A name ending in `_counts` is unweighted."""


class Binning(Settings):
    """The cuts and the m_jj bins that are stored.

    >>> Binning(tails=[0.1, 0.02]).tails
    (0.02, 0.1)
    """

    tails: Annotated[_Tails, SortedUnique, Field(max_length=MAX_CUTS)] = (0.001, 0.01, 0.05, 0.1, 0.3)
    """Cuts on the tail, as fractions. The uncut spectrum is always stored."""
    score_cuts: Annotated[tuple[float, ...], SortedUnique, Field(max_length=MAX_CUTS)] = ()
    """Fixed cuts on the raw score, which reshape the spectrum."""
    mjj_edges: _Edges | None = None
    """In GeV. By default 50 GeV bins from the selection's threshold to 14 TeV."""


def build_shared_axes(binning: Binning, selection: Selection, inputs: Inputs) -> AxesByName:
    """Return the axes of the histograms that do not depend on a model."""
    step_axis = build_category_axis(CUTFLOW_STEPS, "step")
    region_axis = build_category_axis(REGIONS, "region")
    axes: AxesByName = {
        "cutflow": (step_axis,),
        "cutflow_counts": (step_axis,),
        "fine_mjj": (region_axis, build_variable_axis(_compute_fine_edges(selection), "mjj")),
    }
    if inputs.reference_triggers:
        triggered_axis = hist.axis.Boolean(name="triggered", label="triggered")
        axes["trigger_counts"] = (region_axis, triggered_axis, _build_mjj_axis(binning, selection))
    return axes


def build_model_axes(binning: Binning, selection: Selection, model: Model) -> AxesByName:
    """Return the axes of one model's histograms."""
    mjj_axis = _build_mjj_axis(binning, selection)
    cut_axis = build_variable_axis(sorted({0, *binning.tails, 1}), "tail", flow=False)
    fine_tail_axis = build_variable_axis([0, *expit(np.arange(-14, 7, 0.1)), 1], "tail", flow=False)
    matching_axis = build_variable_axis(_compute_fine_edges(selection)[::FINE_BINS_PER_MATCHING_BIN], "mjj")
    score_edges = model.calibration.scale.expand(np.arange(-5, 15.001, 0.01))
    axes: AxesByName = {
        "mjj": (cut_axis, mjj_axis),
        "mjj_counts": (cut_axis, mjj_axis),
        "score": (build_variable_axis(score_edges, "score"),),
        "ranking": (matching_axis, fine_tail_axis),
    }
    if binning.score_cuts:
        axes["score_cuts"] = (build_variable_axis([*binning.score_cuts, np.inf], "score", overflow=False), mjj_axis)
    for name, limits in zip(model.encoder.names, model.encoder.ranges, strict=True):
        axes[LATENT_PREFIX + name] = (hist.axis.Regular(LATENT_BINS, *limits, name="value", label=name),)
    region_axis = build_category_axis(REGIONS, "region")
    return {name: (region_axis, *other_axes) for name, other_axes in axes.items()}


def fill_shared_histograms(axes: AxesByName, batch: EventBatch, selection: Selection) -> SumsByName:
    """Return the sums of one chunk for the histograms of `build_shared_axes`."""
    last_step = batch.last_step[batch.is_counted]
    dijets = batch.dijets
    region = selection.get_region_index(dijets.delta_eta)
    sums = {
        "cutflow": _sum_cutflow(last_step, batch.weight[batch.is_counted]),
        "cutflow_counts": _sum_cutflow(last_step, np.ones(len(last_step))),
        "fine_mjj": _fill_sums(axes["fine_mjj"], [region, dijets.mjj], batch.weight[dijets.entries]),
    }
    if "trigger_counts" in axes:
        probes = np.flatnonzero(batch.is_trigger_probe)
        probe_region = selection.get_region_index(batch.kinematics.delta_eta[probes])
        values = [probe_region, batch.is_triggered[probes], batch.kinematics.mjj[probes]]
        sums["trigger_counts"] = _fill_sums(axes["trigger_counts"], values, np.ones(len(probes)))
    return sums


def fill_model_histograms(axes: AxesByName, batch: EventBatch, selection: Selection, scores: Scores) -> SumsByName:
    """Return the sums of one chunk for the histograms of `build_model_axes`."""
    region = selection.get_region_index(batch.dijets.delta_eta)
    columns = {
        "region": region,
        "mjj": batch.dijets.mjj,
        # A NaN must pass no cut, and neither it nor a tail of one may fall outside the axis.
        "tail": np.fmin(scores.tail, np.nextafter(1, 0)),
        "score": np.fmax(scores.score, -np.inf),
    }
    weight = batch.weight[batch.dijets.entries]
    jet_region = np.tile(region, 2)
    jet_weight = np.tile(weight, 2)
    latents = iter(scores.latent.T)
    sums = {}
    for name, histogram_axes in axes.items():
        if name.startswith(LATENT_PREFIX):
            sums[name] = _fill_sums(histogram_axes, [jet_region, next(latents).ravel()], jet_weight)
        else:
            values = [columns[axis.name] for axis in histogram_axes]
            sums[name] = _fill_sums(
                histogram_axes, values, np.ones_like(weight) if name.endswith("_counts") else weight
            )
    return sums


def _build_mjj_axis(binning: Binning, selection: Selection) -> hist.axis.Variable:
    return build_variable_axis(binning.mjj_edges or np.arange(selection.mjj_min, MJJ_MAX + 1, MJJ_BIN_WIDTH), "mjj")


def _compute_fine_edges(selection: Selection) -> NDArray[np.float64]:
    first_bin, last_bin = np.log([selection.mjj_min, MJJ_MAX]) // MATCHING_BIN_WIDTH
    edge_indices = np.arange(FINE_BINS_PER_MATCHING_BIN * first_bin, FINE_BINS_PER_MATCHING_BIN * (last_bin + 1) + 1)
    return np.exp(edge_indices * MATCHING_BIN_WIDTH / FINE_BINS_PER_MATCHING_BIN)


def _sum_cutflow(last_step: NDArray[np.int64], weight: NDArray[np.float64]) -> NDArray[np.float64]:
    sums_by_last_step = [np.bincount(last_step, moment, len(CUTFLOW_STEPS)) for moment in (weight, weight**2)]
    return np.stack(sums_by_last_step, axis=-1)[::-1].cumsum(axis=0, dtype=np.float64)[::-1]


def _fill_sums(axes: Sequence[Any], values: Sequence[NDArray[Any]], weight: NDArray[np.float64]) -> NDArray[np.float64]:
    histogram = bh.Histogram(_REGION_INDEX_AXIS, *axes[1:], storage=bh.storage.Weight())  # a Hist is slower to create
    histogram.fill(*values, weight=weight)
    sums = np.asarray(histogram.view(flow=True))
    return np.stack([sums["value"], sums["variance"]], axis=-1)
