"""Write a run's report.html and its figures."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from tnad_coffea.events.selection import REGIONS
from tnad_coffea.names import make_safe_names
from tnad_coffea.report import tables
from tnad_coffea.report.html import Plot, write_page
from tnad_coffea.report.run.comparison_figures import draw_rate_comparison, list_compared_samples
from tnad_coffea.report.run.explanation_figures import draw_anomalous_event, draw_latent_distributions
from tnad_coffea.report.run.samples import get_visible_samples
from tnad_coffea.report.run.separation_figures import draw_roc_curves, draw_score_distributions, draw_sic_curves
from tnad_coffea.report.run.spectrum_figures import draw_mjj_spectrum, draw_pass_rates
from tnad_coffea.report.style import REGION_NAMES
from tnad_coffea.results.run import Results
from tnad_coffea.stats.summary import Summary

EVENT_FIGURE_COUNT = 4
type DrawFigure = Callable[[Results, str], Figure]


def write_report_page(results: Results, summary: Summary, directory: Path) -> None:
    """Write report.html and figures/ into the existing `directory`, labelled with `results.labels`."""
    plots = _iter_figures(results)
    write_page(directory / "report.html", "run", "Dijet anomaly search", plots, summary=summary, tables=tables)


def _iter_figures(results: Results) -> Iterator[Plot]:
    """Yield the plots of every model. A row of the page has one figure of each model, or a section of the only one."""
    for model, prefix in zip(results.models, make_safe_names(results.models), strict=True):
        for section, name, description, draw in _iter_model_figures(results, model):
            row = name if len(results.models) > 1 else ""
            yield Plot(section, row, f"{prefix}_{name}", f"{model}: {description}", partial(draw, results, model))


def _iter_model_figures(results: Results, model: str) -> Iterator[tuple[str, str, str, DrawFigure]]:
    """Yield the section, name, description and drawing function of each figure that `results` support."""
    for region in REGIONS:
        for sample in results.get_references(region):
            name = f"{sample.name}_{region}"
            subject = f"{sample.name}, {REGION_NAMES[region]}"
            draw_spectrum = partial(draw_mjj_spectrum, sample=sample.name, region=region)
            draw_rates = partial(draw_pass_rates, sample=sample.name, region=region)
            yield "spectra", f"mjj_{name}", f"m_jj under each cut, {subject}", draw_spectrum
            yield "flatness", f"efficiency_{name}", f"efficiency, {subject}", draw_rates
        if list_compared_samples(results, region):
            draw_comparison = partial(draw_rate_comparison, region=region)
            yield "flatness", f"comparison_{region}", f"pass rates by sample, {REGION_NAMES[region]}", draw_comparison
    if get_visible_samples(results, "signal_region"):
        yield "separation", "score", "score distributions", draw_score_distributions
    if results.get_references("signal_region") and results.signals:
        yield "separation", "roc", "ROC curves", draw_roc_curves
        yield "separation", "sic", "significance improvement", draw_sic_curves
    for region in REGIONS:
        if results.models[model].latents and get_visible_samples(results, region):
            draw_latents = partial(draw_latent_distributions, region=region)
            yield "latents", f"latents_{region}", f"latents, {REGION_NAMES[region]}", draw_latents
    for rank, anomaly in enumerate(results.get_top_anomalies(model, EVENT_FIGURE_COUNT), start=1):
        if anomaly.constituents is not None:
            yield "events", f"event_{rank}", f"event {anomaly.label}", partial(draw_anomalous_event, rank=rank)
