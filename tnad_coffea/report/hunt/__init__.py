"""The figures, tables and page of `tnad hunt`. Each figure is a function of a `HuntResult`."""

from tnad_coffea.report.hunt.family_figures import draw_exclusion, draw_impacts
from tnad_coffea.report.hunt.figures import draw_fit, draw_limits, draw_p_values, draw_reach, draw_turn_on

__all__ = ["draw_exclusion", "draw_fit", "draw_impacts", "draw_limits", "draw_p_values", "draw_reach", "draw_turn_on"]
