"""The figures of a study's report. Each function takes a `StudyResults` and returns a matplotlib figure."""

from tnad_coffea.report.study.figures import (
    draw_inference_cost,
    draw_roc_by_setting,
    draw_roc_by_signal,
    draw_score_distributions,
    draw_training_losses,
)

__all__ = [
    "draw_inference_cost",
    "draw_roc_by_setting",
    "draw_roc_by_signal",
    "draw_score_distributions",
    "draw_training_losses",
]
