"""A study's figures and tables, from toy results in which every cell has different numbers."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from tnad_coffea.errors import ConfigError
from tnad_coffea.models.paper import FidelityArchitecture
from tnad_coffea.models.provenance import FitRecord
from tnad_coffea.report import study as figures
from tnad_coffea.report.study import tables
from tnad_coffea.report.study.page import write_study_files
from tnad_coffea.results.labels import Labels
from tnad_coffea.study.results import (
    CURVE_POINTS,
    BaselineResult,
    CellResult,
    InferenceCost,
    LatentResult,
    SeedStatistics,
    Separation,
    StudyResults,
)

SIGNALS = ("first", "<second>")
CELL_SETTINGS = [
    {"latent_dim": 4, "bond_dim": 2},
    {"latent_dim": 4, "bond_dim": 4},
    {"latent_dim": 4, "bond_dim": 2, "initialiser": "normal"},
    {"latent_dim": 4, "bond_dim": 2, "feature_map": "hermite"},
    {"latent_dim": 8, "bond_dim": 16},
]


def create_separations(cell_index):
    """The rejection is 100 + 10 × `cell_index` + the signal's index at every point but the first."""
    separations = {}
    for signal_index, signal in enumerate(SIGNALS):
        rejection = SeedStatistics(mean=100 + 10 * cell_index + signal_index, std=2)
        separations[signal] = Separation(
            auc=SeedStatistics(mean=0.8 + 0.01 * cell_index + 0.001 * signal_index, std=0.002),
            auc_by_seed=(),
            matched_auc=None if signal_index else SeedStatistics(mean=0.6, std=None),
            rejections=({"mean": 12.34, "std": 0.5}, {"mean": 1234.5, "std": 20, "is_lower_bound": True}),
            curve=(None, *[rejection] * (len(CURVE_POINTS) - 1)),
        )
    return separations


def create_cell(index, settings):
    losses = [(9.0, index + 1.0), (8.0, 7.0, index + 1.5)]
    one_hot = np.eye(120).tolist()
    return CellResult(
        architecture=FidelityArchitecture(**settings),
        fits=[FitRecord(stage="mps", training_losses=x, validation_losses=(99,) * len(x)) for x in losses],
        training_loss=SeedStatistics(mean=1, std=0.1),
        validation_loss=SeedStatistics(mean=2, std=0.2),
        separation=create_separations(index),
        background_scores=one_hot[index],
        signal_scores={signal: one_hot[50 * number + index] for number, signal in enumerate(SIGNALS, start=1)},
    )


@pytest.fixture(scope="module")
def results():
    latents = [
        LatentResult(
            latent_dim=latent_dim,
            autoencoder_fit=None,
            encoder=InferenceCost(parameters=1000 * latent_dim, microseconds=20 + latent_dim),
            mps=InferenceCost(parameters=10 * latent_dim, microseconds=latent_dim),
        )
        for latent_dim in (4, 8)
    ]
    baselines = [
        BaselineResult(name=name, latent_dim=latent_dim, separation=create_separations(9))
        for name, latent_dim in (("one-class SVM", 4), ("m_jj alone", None))
    ]
    return StudyResults(
        versions={"tnad-coffea": "0"},
        settings={"seeds": 2},
        training_events=1,
        background_events=1,
        signal_events=dict.fromkeys(SIGNALS, 1),
        latents=latents,
        cells=[create_cell(*item) for item in enumerate(CELL_SETTINGS)],
        baselines=baselines,
        notes=(),
    )


def get_last_values(axes):
    return [line.get_ydata()[-1] for line in axes.lines]


def test_losses_have_a_panel_for_each_initialiser_and_a_line_for_each_seed(results):
    assert list(map(get_last_values, figures.draw_training_losses(results).axes)) == [[1, 1.5, 2, 2.5], [3, 3.5]]
    [axes] = figures.draw_training_losses(results, 4, "hermite").axes
    assert axes.lines[1].get_xydata().tolist() == [[1, 8], [2, 7], [3, 4.5]]


def test_scores_have_a_panel_for_each_feature_map(results):
    panels = figures.draw_score_distributions(results, SIGNALS[1]).axes
    peaks = [[(patch.get_fill(), np.argmax(patch.get_data().values)) for patch in axes.patches] for axes in panels]
    assert peaks == [[(True, 100), (False, 0), (True, 101), (False, 1)], [(True, 103), (False, 3)]]


def test_roc_figures_vary_one_setting(results):
    assert get_last_values(figures.draw_roc_by_signal(results, 8).axes[0]) == [140, 141]
    assert get_last_values(figures.draw_roc_by_setting(results, "latent_dim").axes[0]) == [100, 140]
    [axes] = figures.draw_roc_by_setting(results, "bond_dim", SIGNALS[1]).axes
    assert get_last_values(axes) == [101, 111]
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {99, 103}
    assert axes.get_legend().texts[1].get_text() == "χ = 4: AUC 0.811±0.002"


def test_cost_bars(results):
    heights = [[bar.get_height() for bar in axes.patches] for axes in figures.draw_inference_cost(results).axes]
    assert heights == [[24, 28, 4, 8], [4000, 8000, 40, 80]]


def test_an_unknown_value_lists_the_alternatives(results):
    with pytest.raises(ConfigError, match=r"latent_dim=16 .* 4, 8"):
        figures.draw_roc_by_signal(results, 16)


def test_tables_show_the_first_cell_of_each_latent_dim_with_its_baselines(results):
    groups = tables.build_auc_table(results).groups
    assert [[row[1] for row in group] for group in groups] == [
        ["MPS, χ = 2", "one-class SVM"],
        ["MPS, χ = 16"],
        ["m_jj alone"],
    ]
    assert groups[1] == [["8", "MPS, χ = 16", "0.840±0.002", "0.600", "0.841±0.002", "–"]]
    assert tables.build_rejection_table(results).groups[0][0][2:4] == ["12.3±0.5", ">1,234±20"]
    assert tables.build_cost_table(results).groups[0][1] == ["8", "16", "8,000", "28.00", "80", "8.00"]
    first_row = tables.build_cell_table(results).groups[0][0]
    assert first_row[:9] == ["4", "hermite", "unitary", "3", "2", "2–3", "1.000±0.100", "2.000±0.200", "0.830±0.002"]


def test_results_print_as_a_short_table(results):
    assert len(repr(results).splitlines()) < 15
    assert "0.841±0.002" in str(results)
    assert "&lt;second&gt;" in results._repr_html_()


def test_page_has_every_figure_and_the_json_restores_the_results(results, tmp_path, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: path.touch())
    write_study_files(results, Labels(), tmp_path)
    assert StudyResults.model_validate_json((tmp_path / "study.json").read_bytes()) == results
    expected = {
        "cost",
        "loss_l4_laguerre",
        "loss_l4_hermite",
        "loss_l8_laguerre",
        "roc_by_signal_l4",
        "roc_by_signal_l8",
    }
    for name in ("first", "second"):
        expected |= {f"scores_{name}", f"roc_by_bond_dim_l4_{name}", f"roc_by_latent_dim_{name}"}
    assert {path.stem for path in tmp_path.glob("figures/*.pdf")} == expected
    page = (tmp_path / "study.html").read_text()
    assert page.count("<img") == len(expected)
    assert SIGNALS[1] not in page
