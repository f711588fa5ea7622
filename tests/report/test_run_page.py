import re
from dataclasses import replace

import pytest
from matplotlib.figure import Figure
from toy_run import build_results, convert_to_format_1, generate_dataset

from tnad_coffea.report.run.page import write_report_page
from tnad_coffea.stats.summary import summarise_results

SIGNAL_NAME = "<b>peak"
DATA = generate_dataset("data", 2000)
DATASETS = {"collisions": DATA, SIGNAL_NAME: generate_dataset("signal", 200, shift=2, seed=1)}
SIDEBAND_FIGURES = {"mjj_data_sideband", "efficiency_data_sideband"}
SIGNAL_REGION_FIGURES = {"mjj_data_signal_region", "efficiency_data_signal_region", "score", "roc", "sic"}
LATENT_FIGURES = {"latents_sideband", "latents_signal_region"}


@pytest.fixture
def write_page(tmp_path, monkeypatch):
    """Return the page and its figures' names. Figures are built but not rendered, which would take most of the time."""
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: path.touch())

    def write(results):
        write_report_page(results, summarise_results(results), tmp_path)
        page = (tmp_path / "report.html").read_text()
        names = {path.stem.removeprefix("toy_") for path in tmp_path.glob("figures/*.pdf")}
        assert page.count("<img") == len(names)
        assert set(re.findall('href="#(.*?)"', page)) == set(re.findall('<h2 id="(.*?)"', page))
        return page, names

    return write


def test_a_blinded_page_has_no_figure_or_event_of_the_data_signal_region(write_page):
    page, names = write_page(build_results(DATASETS, blinded=True, notes=("<i>note",)))
    assert names == SIDEBAND_FIGURES | LATENT_FIGURES | {"score", "event_1", "event_2"}
    assert "collisions" not in page.partition('<h2 id="events"')[2].partition('<h2 id="latents"')[0]
    assert "&lt;b&gt;peak" in page
    assert "Model toy: &lt;i&gt;note" in page
    assert SIGNAL_NAME not in page


def test_a_score_without_latents_or_anomalies_omits_those_sections(write_page):
    page, names = write_page(build_results(DATASETS, latents={}, predicted_latents={}, anomalies=()))
    assert names == SIDEBAND_FIGURES | SIGNAL_REGION_FIGURES
    assert "Latents" not in page


def test_format_1_lists_anomalies_without_drawing_them(write_page):
    page, names = write_page(convert_to_format_1(build_results(DATASETS)))
    assert names == SIDEBAND_FIGURES | SIGNAL_REGION_FIGURES | LATENT_FIGURES
    assert "jet 2 width" in page


def test_a_run_without_selected_events_names_the_cut(write_page):
    dataset = replace(DATA.select_events(slice(0)), dropped_counts={"jet_pt": 9})
    page, names = write_page(build_results({"collisions": dataset}, blinded=True, uncalibrated=("sideband",)))
    assert names == SIDEBAND_FIGURES | {"latents_sideband"}
    assert "the last 9 fail the step jet_pt" in page
