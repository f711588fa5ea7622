"""Every number that the report prints. Serialised, this is summary.json; docs/formats.md describes its keys."""

from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import version
from itertools import product
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from tnad_coffea.events.selection import REGIONS, Region, Selection
from tnad_coffea.results.labels import Labels
from tnad_coffea.results.run import Anomaly, DatasetGroup, Hist, Results, Role
from tnad_coffea.stats.cutflow import get_event_counts
from tnad_coffea.stats.efficiency import compute_efficiency
from tnad_coffea.stats.roc import MJJ_ALONE, Roc
from tnad_coffea.stats.separation import compute_mjj_rocs, compute_model_rocs
from tnad_coffea.stats.warnings import iter_warnings
from tnad_coffea.tables import Table, TabularDisplay

FORMAT_VERSION = 2
SIGNAL_EFFICIENCIES = (0.6, 0.8)


class StepSummary(BaseModel):
    """The events that pass one cutflow step and all before it."""

    events: int
    weighted: float


class DatasetSummary(BaseModel):
    """One dataset's normalisation and cutflow."""

    role: Role
    xsec: float | None
    """In pb."""
    sum_of_weights: float | None
    skipped_steps: list[str]
    cutflow: dict[str, StepSummary]


class CutSummary(BaseModel):
    """One sample under one cut, which is on either `tail` or `score`. Without events, the efficiency is None."""

    model: str
    sample: str
    role: Role
    region: Region
    tail: float | None = None
    score: float | None = None
    weighted: float
    efficiency: float | None
    interval: tuple[float, float] | None
    """At 68% CL."""


class RejectionSummary(BaseModel):
    """1/ε_b at one signal efficiency."""

    signal_efficiency: float
    rejection: float
    is_lower_bound: bool


class RocSummary(BaseModel):
    """The figures of merit of one ROC curve."""

    auc: float
    rejections: list[RejectionSummary]
    signal_coverage: float
    """The fraction of the signal that had background to be compared with."""


class PerformanceSummary(BaseModel):
    """How well one score separates one signal from the background, inclusively and at matched m_jj."""

    signal: str
    model: str
    inclusive: RocSummary | None
    matched: RocSummary | None


class AnomalySummary(BaseModel):
    """One of a dataset's most anomalous signal-region events."""

    model: str
    dataset: str
    event: str
    """run:lumi:event, as text because JSON readers round large integers."""
    mjj: float
    score: float
    tail: float
    shares: list[dict[str, float]]
    """For each jet, each feature's contribution to the score."""


class SkippedFileSummary(BaseModel):
    """A file that `skip_bad_files` excluded."""

    dataset: str
    path: str
    reason: str


class Summary(TabularDisplay, BaseModel):
    """A run's settings, cutflows, efficiencies, separation and warnings. Validates formats 1 and 2."""

    format_version: int = FORMAT_VERSION
    tnad_coffea_version: str
    lumi: float
    """In fb⁻¹."""
    lumi_is_given: bool = Field(default_factory=lambda fields: fields.get("lumi") != 1)
    """Format 1 does not record this, so there a `lumi` of 1 is taken to be the default."""
    labels: Labels = Labels()
    selection: Selection
    filters: list[str]
    blinded: bool
    recipes: dict[str, str]
    warnings: list[str]
    datasets: dict[str, DatasetSummary]
    skipped_files: list[SkippedFileSummary]
    efficiencies: list[CutSummary]
    performance: list[PerformanceSummary]
    anomalies: list[AnomalySummary]

    def to_table(self) -> Table:
        """Return a table of each sample's efficiency under each tail cut, without the signals' sidebands."""
        rows: dict[tuple[str, ...], dict[float, str]] = defaultdict(dict)
        for cut in self.efficiencies:
            if cut.tail is not None and (cut.role != "signal" or cut.region == "signal_region"):
                cell = "–" if cut.efficiency is None else f"{100 * cut.efficiency:.2f}"
                rows[cut.model, cut.sample, cut.region][cut.tail] = cell
        tails = sorted({tail for cells in rows.values() for tail in cells} - {1}, reverse=True)
        header = ["model", "sample", "region", *(f"{100 * tail:g}%" for tail in tails)]
        body = [[*key, *(cells.get(tail, "–") for tail in tails)] for key, cells in rows.items()]
        title = f"Efficiency in % at each nominal cut (warnings: {len(self.warnings)})"
        return Table(title, header, [body], label_column_count=3)


def summarise_results(results: Results) -> Summary:
    """Return the numbers and warnings of a run. Figures whose histograms format 1 lacks are None or absent."""
    return Summary(
        tnad_coffea_version=version("tnad-coffea"),
        lumi=results.lumi,
        lumi_is_given=results.lumi_is_given,
        labels=results.labels,
        selection=results.selection,
        filters=list(results.filters),
        blinded=results.blinded,
        recipes={name: model.recipe for name, model in results.models.items()},
        warnings=list(iter_warnings(results)),
        datasets={name: _summarise_dataset(results, name) for name in results.datasets},
        skipped_files=[SkippedFileSummary(**file._asdict()) for file in results.skipped_files],
        efficiencies=list(_iter_cut_summaries(results)),
        performance=list(_iter_performance_summaries(results)),
        anomalies=[
            _summarise_anomaly(name, anomaly) for name, model in results.models.items() for anomaly in model.anomalies
        ],
    )


def _summarise_dataset(results: Results, dataset: str) -> DatasetSummary:
    cutflow = {
        step: StepSummary(events=event_count, weighted=results.cutflow[dataset, step].value)
        for step, event_count in get_event_counts(results, dataset).items()
    }
    return DatasetSummary(**vars(results.datasets[dataset]), cutflow=cutflow)


def _summarise_anomaly(model: str, anomaly: Anomaly) -> AnomalySummary:
    return AnomalySummary(
        model=model,
        dataset=anomaly.dataset,
        event=anomaly.label,
        mjj=anomaly.mjj,
        score=anomaly.score,
        tail=anomaly.tail,
        shares=[dict(zip(anomaly.features, jet_shares, strict=True)) for jet_shares in anomaly.shares.tolist()],
    )


def _iter_cut_summaries(results: Results) -> Iterator[CutSummary]:
    yields_by_tail = {tail: results.passing(tail)[{"mjj": sum}] for tail in results.cuts}
    samples = results.get_references("sideband") + results.signals
    for name, model in results.models.items():
        total = yields_by_tail[1][{"model": name}]
        cuts = [({"tail": tail}, yields[{"model": name}]) for tail, yields in yields_by_tail.items()]
        cuts += [({"score": cut}, results.get_above_score(name, cut)[{"mjj": sum}]) for cut in model.score_thresholds]
        for sample, (cut, passing) in product(samples, cuts):
            for summary in _iter_region_summaries(name, sample, cut, passing, total):
                is_applicable = summary.tail in (None, 1) or summary.region not in model.uncalibrated
                if is_applicable and not results.is_hidden(sample.role, summary.region):
                    yield summary


def _iter_region_summaries(
    model: str, sample: DatasetGroup, cut: dict[str, Any], passing: Hist, total: Hist
) -> Iterator[CutSummary]:
    """`passing` and `total` have the axes `dataset` and `region`."""
    sample_passing = sample.sum_histogram(passing)
    efficiency = compute_efficiency(sample_passing, sample.sum_histogram(total))
    for region, weighted, value, low, high in zip(REGIONS, sample_passing.values(), *efficiency, strict=True):
        has_events = np.isfinite(value)
        yield CutSummary(
            model=model,
            sample=sample.name,
            role=sample.role,
            region=region,
            weighted=weighted,
            efficiency=value if has_events else None,
            interval=(low, high) if has_events else None,
            **cut,
        )


def _iter_performance_summaries(results: Results) -> Iterator[PerformanceSummary]:
    if not results.get_references("signal_region"):
        return
    for signal in results.signals:
        curves = [(name, compute_model_rocs(results, name, signal)) for name in results.models]
        if results.fine_mjj is not None:
            curves.append((MJJ_ALONE, compute_mjj_rocs(results, signal)))
        for name, (inclusive, matched) in curves:
            yield PerformanceSummary(
                signal=signal.name, model=name, inclusive=_summarise_roc(inclusive), matched=_summarise_roc(matched)
            )


def _summarise_roc(curve: Roc | None) -> RocSummary | None:
    if curve is None:
        return None
    rejections = [
        RejectionSummary(signal_efficiency=efficiency, **curve.compute_working_point(efficiency)._asdict())
        for efficiency in SIGNAL_EFFICIENCIES
    ]
    return RocSummary(auc=curve.auc, rejections=rejections, signal_coverage=curve.coverage)
