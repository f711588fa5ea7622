"""The scan's page, and its figures as functions."""

from tnad_coffea.report.scan.figures import draw_excess_pulls, draw_excess_spectra, draw_significance_map

__all__ = ["draw_excess_pulls", "draw_excess_spectra", "draw_significance_map"]
