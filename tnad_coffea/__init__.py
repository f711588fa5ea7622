"""Tensor-network anomaly detection in LHC dijet events, as a coffea plugin."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tnad_coffea.analysis.histograms import Binning as Binning
    from tnad_coffea.analysis.processor import DijetProcessor as DijetProcessor
    from tnad_coffea.analysis.scorer import AnomalyScorer as AnomalyScorer
    from tnad_coffea.api import calibrate as calibrate
    from tnad_coffea.api import combine_results as combine_results
    from tnad_coffea.api import export_onnx as export_onnx
    from tnad_coffea.api import export_results as export_results
    from tnad_coffea.api import load_results as load_results
    from tnad_coffea.api import run as run
    from tnad_coffea.api import run_hunt as run_hunt
    from tnad_coffea.api import run_scan as run_scan
    from tnad_coffea.api import run_study as run_study
    from tnad_coffea.api import score as score
    from tnad_coffea.api import simulate_events as simulate_events
    from tnad_coffea.api import summarise_results as summarise_results
    from tnad_coffea.api import train as train
    from tnad_coffea.api import write_report as write_report
    from tnad_coffea.errors import TnadError as TnadError
    from tnad_coffea.events.constituents import jet_constituents as jet_constituents
    from tnad_coffea.events.layouts import Layout as Layout
    from tnad_coffea.events.selection import Selection as Selection
    from tnad_coffea.inputs.formats import register_format as register_format
    from tnad_coffea.inputs.reader import FileInfo as FileInfo
    from tnad_coffea.inputs.settings import Inputs as Inputs
    from tnad_coffea.inputs.variations import Variation as Variation
    from tnad_coffea.models.components import Encoder as Encoder
    from tnad_coffea.models.components import Score as Score
    from tnad_coffea.models.file import load_model as load_model
    from tnad_coffea.models.file import save_model as save_model
    from tnad_coffea.models.functions import register_function as register_function
    from tnad_coffea.models.model import wrap_score as wrap_score
    from tnad_coffea.models.registries import register_encoder as register_encoder
    from tnad_coffea.models.registries import register_score as register_score
    from tnad_coffea.results.labels import Labels as Labels
    from tnad_coffea.training.recipes import FeatureRecipe as FeatureRecipe
    from tnad_coffea.training.recipes import Recipe as Recipe
    from tnad_coffea.training.recipes import Trained as Trained
    from tnad_coffea.training.recipes import register_recipe as register_recipe

# Imported on first use, so that `tnad --help` is instant and `jet_constituents` does not import JAX.
_LAZY_EXPORTS = {
    "analysis.histograms": ["Binning"],
    "analysis.processor": ["DijetProcessor"],
    "analysis.scorer": ["AnomalyScorer"],
    "api": [
        "calibrate",
        "combine_results",
        "export_onnx",
        "export_results",
        "load_results",
        "run",
        "run_hunt",
        "run_scan",
        "run_study",
        "score",
        "simulate_events",
        "summarise_results",
        "train",
        "write_report",
    ],
    "errors": ["TnadError"],
    "events.constituents": ["jet_constituents"],
    "events.layouts": ["Layout"],
    "events.selection": ["Selection"],
    "inputs.formats": ["register_format"],
    "inputs.reader": ["FileInfo"],
    "inputs.settings": ["Inputs"],
    "inputs.variations": ["Variation"],
    "models.components": ["Encoder", "Score"],
    "models.file": ["load_model", "save_model"],
    "models.functions": ["register_function"],
    "models.model": ["wrap_score"],
    "models.registries": ["register_encoder", "register_score"],
    "results.labels": ["Labels"],
    "training.recipes": ["FeatureRecipe", "Recipe", "Trained", "register_recipe"],
}
__all__ = sorted(name for names in _LAZY_EXPORTS.values() for name in names)


def __getattr__(name: str) -> Any:
    for module_name, names in _LAZY_EXPORTS.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module_name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
