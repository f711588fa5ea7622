"""Write a scan's files, and format its summary for the terminal."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tnad_coffea.report.html import Plot, write_page
from tnad_coffea.report.hunt.tables import build_closure_table, format_closure_verdict
from tnad_coffea.report.scan import figures
from tnad_coffea.scan.result import Excess, ScanResult
from tnad_coffea.tables import Table

DRAWN_EXCESS_COUNT = 3
LISTED_EVENT_COUNT = 20


def write_scan_files(result: ScanResult, directory: Path) -> None:
    """Write scan.json, scan.html and figures/ into an existing, empty `directory`."""
    (directory / "scan.json").write_text(result.model_dump_json(indent=1), encoding="utf-8")
    write_page(
        directory / "scan.html",
        "scan",
        "Scan of the sideband before unblinding" if result.blinded else "Scan for a resonance in three masses",
        _iter_plots(result),
        result=result,
        reach_table=_build_reach_table(result),
        closure_table=build_closure_table(result.closure),
        closure_verdict=format_closure_verdict(result.closure),
        event_tables=list(map(_build_event_table, result.excesses[:DRAWN_EXCESS_COUNT])),
    )


def format_scan_summary(result: ScanResult) -> str:
    """Return the scan's tables as plain text, then its finding, and the closure test's verdict if there is one."""
    tables = (result.to_table(), _build_reach_table(result), build_closure_table(result.closure))
    parts = [table.to_text() for table in tables if any(table.groups)]
    return "\n".join([*parts, result.finding, format_closure_verdict(result.closure)]).rstrip()


def _build_reach_table(result: ScanResult) -> Table:
    rows = [
        [
            reach.signal,
            *(
                "–" if value is None else f"{value:,.3g}" if value < 1000 else f"{value:,.0f}"
                for value in (reach.xsec_fb, reach.uncut_xsec_fb, reach.gain)
            ),
        ]
        for reach in result.reach
    ]
    return Table("σ·B in fb for a global 5σ", ["signal", "scan", "uncut hunt", "gain"], [rows])


def _build_event_table(excess: Excess) -> Table:
    rows = [
        [
            *map(str, (event.run, event.luminosity_block, event.event)),
            *(f"{mass:.0f}" for mass in (event.mjj, *event.jet_masses)),
            f"{event.score:.1f}",
        ]
        for event in excess.events[:LISTED_EVENT_COUNT]
    ]
    title = f"The {len(rows)} events of highest score, of {excess.observed:,.0f}"
    header = ["run", "block", "event", "m_jj", "first jet's mass", "second jet's mass", "score"]
    return Table(title, header, [rows], label_column_count=0)


def _iter_plots(result: ScanResult) -> Iterator[Plot]:
    yield Plot(
        "wide map", "", "scan_map", "the highest local significance", partial(figures.draw_significance_map, result)
    )
    for rank in range(1, min(len(result.excesses), DRAWN_EXCESS_COUNT) + 1):
        draw_spectra = partial(figures.draw_excess_spectra, result, rank)
        yield Plot(f"wide spectra_{rank}", "", f"scan_spectra_{rank}", f"excess {rank}: its three masses", draw_spectra)
        draw_pulls = partial(figures.draw_excess_pulls, result, rank)
        yield Plot(f"pulls_{rank}", "", f"scan_pulls_{rank}", f"excess {rank}: mean pulls", draw_pulls)
