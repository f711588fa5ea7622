"""A `Results` filled from toy events whose true distributions are known, without any file or model."""

from dataclasses import dataclass, field, replace

import hist
import numpy as np
from scipy.special import expit
from scipy.stats import norm

from tnad_coffea.events.selection import REGIONS, Selection
from tnad_coffea.results.run import Anomaly, DatasetInfo, ModelResults, Results

MODEL = "toy"
STEPS = (
    *("all", "unique", "lumi_mask", "triggers", "flags", "mask", "two_jets", "finite_jets"),
    *("jet_pt", "jet_eta", "jet_id", "mjj", "finite_constituents", "has_constituents"),
)
MJJ_EDGES = np.arange(1200, 6001, 50.0)
FINE_MJJ_EDGES = 1200 * np.exp(np.arange(33 * 25 + 1) * 0.002)
SCORE_CUT = 1.0


@dataclass(frozen=True)
class ToyDataset:
    role: str
    mjj: np.ndarray
    region: np.ndarray
    score: np.ndarray
    """Standard normal for background, so that the true tail is its survival function."""
    tail: np.ndarray
    weight: np.ndarray
    dropped_counts: dict[str, int] = field(default_factory=dict)
    """By cutflow step, further events that fail it."""

    def select_events(self, mask):
        names = ("mjj", "region", "score", "tail", "weight")
        return replace(self, **{name: getattr(self, name)[mask] for name in names})

    def select_region(self, region):
        return self.select_events(self.region == region)


def generate_dataset(role, event_count, *, shift=0.0, seed=0):
    """Return events with a falling spectrum, or for a signal a peak at 2 TeV, and a score of mean `shift`."""
    rng = np.random.default_rng(seed)
    mjj = rng.normal(2000, 100, event_count) if role == "signal" else 1200 + rng.exponential(400, event_count) % 4000
    score = rng.normal(shift, 1, event_count)
    weight = np.ones(event_count) if role == "data" else rng.uniform(0.2, 0.8, event_count)
    return ToyDataset(role, mjj, rng.choice(REGIONS, event_count), score, norm.sf(score), weight)


def build_results(datasets, *, blinded=False, score_unit=1.0, **model_fields):
    """Return the histograms of `datasets` for one model. `model_fields` override those of its `ModelResults`."""
    if blinded:
        datasets = {
            name: dataset.select_region("sideband") if dataset.role == "data" else dataset
            for name, dataset in datasets.items()
        }
    dataset_axis = _create_category_axis(datasets, "dataset")

    def fill_histogram(*axes, weighted=True):
        histogram = hist.Hist(dataset_axis, *axes, storage=hist.storage.Weight())
        for name, dataset in datasets.items():
            columns = vars(dataset) | {
                "model": MODEL,
                "score": dataset.score * score_unit,
                "value": dataset.score,
                "tail": np.fmin(dataset.tail, np.nextafter(1, 0)),
            }
            if len(dataset.mjj):
                histogram.fill(name, *(columns[axis.name] for axis in axes), weight=dataset.weight if weighted else 1)
        return histogram

    region_axis = _create_category_axis(REGIONS, "region")
    mjj_axis = hist.axis.Variable(MJJ_EDGES, name="mjj")
    cut_axis = hist.axis.Variable([0, 0.01, 0.1, 1], name="tail", flow=False)
    spectrum_axes = (_create_category_axis([MODEL], "model"), region_axis, cut_axis, mjj_axis)
    score_axis = hist.axis.Variable(np.linspace(-5, 15, 2001) * score_unit, name="score")
    score_cut_axis = hist.axis.Variable([SCORE_CUT * score_unit, np.inf], name="score", overflow=False)
    fine_tail_axis = hist.axis.Variable([0, *expit(np.arange(-14, 7, 0.1)), 1], name="tail", flow=False)
    latent = fill_histogram(region_axis, hist.axis.Regular(20, -2, 3, name="value"))
    model = ModelResults(
        recipe="toy",
        uncalibrated=(),
        score=fill_histogram(region_axis, score_axis),
        ranking=fill_histogram(region_axis, hist.axis.Variable(FINE_MJJ_EDGES[::25], name="mjj"), fine_tail_axis),
        score_cuts=fill_histogram(region_axis, score_cut_axis, mjj_axis),
        latents={"width": latent},
        predicted_latents={"width": latent * 0.9},
        anomalies=tuple(_iter_anomalies(datasets)),
    )
    return Results(
        selection=Selection(mjj_min=1200, jet_pt_min=450),
        filters=(),
        lumi=10.0,
        blinded=blinded,
        datasets={
            name: DatasetInfo(dataset.role, None if dataset.role == "data" else 1.0, 1.0, ())
            for name, dataset in datasets.items()
        },
        models={MODEL: replace(model, **model_fields)},
        cutflow=_fill_cutflow(datasets, weighted=True),
        cutflow_counts=_fill_cutflow(datasets, weighted=False),
        mjj=fill_histogram(*spectrum_axes),
        mjj_counts=fill_histogram(*spectrum_axes, weighted=False),
        fine_mjj=fill_histogram(region_axis, hist.axis.Variable(FINE_MJJ_EDGES, name="mjj")),
    )


def add_variations(results, name, shifted):
    """Return `results` with variations of the dataset `name`. `shifted` has its events under each label."""
    axes = list(results.mjj.axes)
    axes.insert(2, _create_category_axis(shifted, "variation"))
    histogram = hist.Hist(*axes, storage=hist.storage.Weight())
    for label, events in shifted.items():
        histogram.fill(name, MODEL, label, events.region, events.tail, events.mjj, weight=events.weight)
    return replace(results, mjj_variations=histogram)


def limit_coverage(dataset, low, high):
    """Return `dataset` without a tail outside this range of m_jj."""
    is_covered = (dataset.mjj >= low) & (dataset.mjj <= high)
    return replace(dataset, tail=np.where(is_covered, dataset.tail, np.nan))


def convert_to_format_1(results):
    """Return `results` without what format 1 does not store."""
    model = results.models[MODEL]
    anomalies = tuple(replace(anomaly, pulls=None, constituents=None) for anomaly in model.anomalies)
    model = replace(model, ranking=None, predicted_latents={}, anomalies=anomalies)
    steps = [step for step in STEPS if step != "unique"]
    cutflows = {name: _select_steps(getattr(results, name), steps) for name in ("cutflow", "cutflow_counts")}
    return replace(results, models={MODEL: model}, fine_mjj=None, **cutflows)


def _select_steps(cutflow, steps):
    contents = cutflow.view()[:, [STEPS.index(step) for step in steps]]
    return hist.Hist(
        cutflow.axes[0], _create_category_axis(steps, "step"), storage=hist.storage.Weight(), data=contents
    )


def _create_category_axis(names, axis_name):
    return hist.axis.StrCategory(list(names), name=axis_name, overflow=False)


def _fill_cutflow(datasets, *, weighted):
    axes = (_create_category_axis(datasets, "dataset"), _create_category_axis(STEPS, "step"))
    cutflow = hist.Hist(*axes, storage=hist.storage.Weight())
    for name, dataset in datasets.items():
        total = dataset.weight.sum() if weighted else len(dataset.weight)
        for step in reversed(STEPS):
            cutflow.fill([name], [step], weight=[total])
            total += dataset.dropped_counts.get(step, 0)
    return cutflow


def _iter_anomalies(datasets):
    """Yield each dataset's two signal-region events of highest score, whose jets have two constituents."""
    constituents = np.zeros((2, 100, 3), np.float32)
    constituents[:, :2] = [[(300, 0.1, 0.2), (100, -0.3, -0.4)], [(500, 0.0, 0.1), (250, 0.5, 0.6)]]
    fractions = np.array([[0.1, 0.2], [0.8, -0.1]], np.float32)
    pulls = np.array([[0.5, 1.5], [3.0, -1.0]], np.float32)
    for name, dataset in datasets.items():
        events = dataset.select_region("signal_region")
        for index in np.argsort(-events.score)[:2]:
            mjj, score, tail = (float(column[index]) for column in (events.mjj, events.score, events.tail))
            event_id = (1, 2, int(index))
            yield Anomaly(name, event_id, mjj, score, tail, ("width", "mass"), score * fractions, pulls, constituents)
