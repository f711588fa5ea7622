"""The examples in processors/, run as their docstrings say. The one for dask is among the executors' tests."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.filterwarnings("ignore:Missing cross-reference")


@pytest.fixture
def run_example(monkeypatch, capsys):
    def read_numbers(name):
        """Return the numbers that it prints for the background, and for the narrow graviton."""
        monkeypatch.chdir(ROOT)
        runpy.run_path(f"processors/{name}.py")["main"]("datasets.json")
        printed = capsys.readouterr().out
        lines = (re.search(f"{dataset}: (.*)", printed)[1] for dataset in ("qcd_flat_test", "g_ww_narrow_3500"))
        return [[float(x) for x in re.findall(r"\d+\.?\d*", line)] for line in lines]

    return read_numbers


def test_dijet_search(run_example):
    background, signal = run_example("dijet_search")
    assert background[1] / background[0] < 0.03 < 0.3 < signal[1] / signal[0]


def test_existing_analysis(run_example):
    (background,), (signal,) = run_example("existing_analysis")
    assert 2 < background < 15 < 60 < signal


def test_jet_energy_variations(run_example):
    _, (nominal, up, down) = run_example("jet_energy_variations")
    assert [up / nominal, down / nominal] == pytest.approx([1.02, 0.98], abs=0.003)
