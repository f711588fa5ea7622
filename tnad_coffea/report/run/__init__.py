"""The figures of a run's report. Each function takes a `Results` and returns a matplotlib figure."""

from tnad_coffea.report.run.comparison_figures import draw_rate_comparison
from tnad_coffea.report.run.explanation_figures import draw_anomalous_event, draw_latent_distributions
from tnad_coffea.report.run.separation_figures import draw_roc_curves, draw_score_distributions, draw_sic_curves
from tnad_coffea.report.run.spectrum_figures import draw_mjj_spectrum, draw_pass_rates

__all__ = [
    "draw_anomalous_event",
    "draw_latent_distributions",
    "draw_mjj_spectrum",
    "draw_pass_rates",
    "draw_rate_comparison",
    "draw_roc_curves",
    "draw_score_distributions",
    "draw_sic_curves",
]
