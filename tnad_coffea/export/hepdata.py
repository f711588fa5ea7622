"""A hunt's spectra, limits and efficiencies as a HEPData submission."""

import contextlib
import html
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from hepdata_lib import Submission, Table, Uncertainty, Variable

from tnad_coffea.hunt.result import Category, HuntResult
from tnad_coffea.hunt.signal_families import find_best_cut
from tnad_coffea.hunt.spectra import Cut, SignalSample


def write_submission(result: HuntResult, signals: Mapping[str, SignalSample], directory: Path) -> None:
    """Write submission.yaml and its tables into `directory`, and submission.tar.gz for the upload."""
    submission = Submission()
    submission.comment = "A dijet resonance search under cuts on an anomaly score, made with tnad_coffea."
    if result.source != "data":
        submission.comment += " These are expected results from simulation, and no observation."
    for table in _iter_tables(result, signals):
        table.keywords["cmenergies"] = [result.settings.sqrt_s]
        table.keywords["reactions"] = ["P P --> JET JET"]
        submission.add_table(table)
    directory.mkdir()
    with contextlib.chdir(directory):  # hepdata_lib writes its archive into the working directory
        submission.create_files(validate=False)


def _iter_tables(result: HuntResult, signals: Mapping[str, SignalSample]) -> Iterator[Table]:
    fitted = [category for category in result.categories if category.fit]
    for number, category in enumerate(fitted, start=1):
        yield _build_spectrum(f"Spectrum {number}", category, result)
    simulated = {name: signal for name, signal in signals.items() if not signal.is_interpolated}
    if best_cuts := {name: best for name in simulated if (best := find_best_cut(name, result.categories))}:
        limits = [
            (point.expected_limits_fb, point.observed and point.observed.limit_fb) for _, point in best_cuts.values()
        ]
        cuts = [category.cut_label for category, _ in best_cuts.values()]
        yield _build_limits(
            "Limits", "each signal", _create_variable("Signal", list(best_cuts), is_independent=True), cuts, limits
        )
    for number, family in enumerate(result.signal_families, start=1):
        masses = _create_variable("Resonance mass", [point.mass for point in family.points], "GeV", is_independent=True)
        limits = [(point.expected_limits_fb, point.observed_limit_fb) for point in family.points]
        cuts = [point.cut_label for point in family.points]
        yield _build_limits(f"Limits against mass {number}", _escape_text(family.family), masses, cuts, limits)
    if simulated:
        yield _build_efficiencies(result, simulated)


def _build_spectrum(name: str, category: Category, result: HuntResult) -> Table:
    assert category.fit
    assert category.fit.band
    expected = np.array(category.fit.expected, float)
    bins = np.flatnonzero(np.isfinite(expected))
    table = Table(name)
    table.description = f"Events in each bin of the dijet mass, with {_escape_text(category.cut_label)}."
    edges = Variable("Dijet mass", is_independent=True, is_binned=True, units="GeV")
    edges.values = [(result.edges[index], result.edges[index + 1]) for index in bins]
    table.add_variable(edges)
    if result.source == "data":
        table.add_variable(_create_variable("Data", [int(category.counts[index]) for index in bins]))
    background = _create_variable("Background", expected[bins].tolist())
    _add_interval(background, "68% band of the fit", np.array(category.fit.band, float)[:, bins] - expected[bins])
    table.add_variable(background)
    return table


def _build_limits(name: str, subject: str, rows: Variable, cuts: list[str], limits: Sequence[tuple[Any, Any]]) -> Table:
    table = Table(name)
    table.description = f"95% CL upper limits on the cross-section times the branching fraction, for {subject}."
    table.add_variable(rows)
    table.add_variable(_create_variable("Cut", cuts))
    bands = np.array([expected for expected, _ in limits]).T
    expected = _create_variable("Expected limit", bands[2].tolist(), "fb")
    _add_interval(expected, "1 s.d.", bands[[1, 3]] - bands[2])
    _add_interval(expected, "2 s.d.", bands[[0, 4]] - bands[2])
    table.add_variable(expected)
    if any(observed for _, observed in limits):
        table.add_variable(_create_variable("Observed limit", [observed or "-" for _, observed in limits], "fb"))
    return table


def _build_efficiencies(result: HuntResult, signals: Mapping[str, SignalSample]) -> Table:
    table = Table("Acceptance times efficiency")
    table.description = "The fraction of each signal's events that are in the signal region and pass each cut."
    table.add_variable(_create_variable("Signal", list(signals), is_independent=True))
    for category in result.categories:
        spectra = [signal.spectra[Cut(category.model, category.tail)] for signal in signals.values()]
        table.add_variable(
            _create_variable(_escape_text(category.cut_label), [float(one.values.sum()) for one in spectra])
        )
    return table


def _create_variable(name: str, values: Sequence[Any], units: str = "", *, is_independent: bool = False) -> Variable:
    variable = Variable(
        name, is_independent=is_independent, is_binned=False, units=units, zero_uncertainties_warning=False
    )
    variable.values = [_escape_text(value) if isinstance(value, str) else value for value in values]
    return variable


def _add_interval(variable: Variable, label: str, offsets: np.ndarray) -> None:
    uncertainty = Uncertainty(label, is_symmetric=False)
    uncertainty.values = list(zip(*offsets.tolist(), strict=True))
    variable.add_uncertainty(uncertainty)


def _escape_text(text: str) -> str:
    """HEPData renders HTML, and LaTeX between dollar signs."""
    return html.escape(text, quote=False).replace("$", r"\$")
