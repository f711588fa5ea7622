"""The configuration file of `run`, `score`, `train` and `calibrate`: TOML, with a table for each group of settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tnad_coffea.analysis.histograms import Binning
from tnad_coffea.analysis.processor import DijetProcessor, ModelSources, get_common_selection, load_models
from tnad_coffea.errors import ConfigError
from tnad_coffea.events.selection import Selection
from tnad_coffea.execution.engine import Execution
from tnad_coffea.inputs.settings import Inputs
from tnad_coffea.models.file import DEFAULT_MODEL
from tnad_coffea.results.labels import Labels
from tnad_coffea.settings import Luminosity, Settings, read_settings
from tnad_coffea.training.pipeline import Training
from tnad_coffea.training.recipes import RECIPES, PaperRecipe, Recipe, SearchRecipe


class Config(Settings):
    """One file can serve every command; each reads the tables that it needs."""

    lumi: Luminosity | None = None
    era: str | None = None
    selection: Selection = Selection()
    inputs: Inputs = Inputs()
    binning: Binning = Binning()
    labels: Labels = Labels()
    execution: Execution = Execution()
    training: Training = Training()
    search: SearchRecipe = SearchRecipe()
    paper: PaperRecipe = PaperRecipe()

    def override_selection(self, selection: Selection) -> Selection:
        """Return a model's own `selection`, with the cuts that the file sets."""
        return selection.model_copy(update=self.selection.model_dump(exclude_unset=True))

    def get_recipe(self, name: str) -> Recipe:
        """Return the recipe that is registered as `name`; a bundled one has the file's settings."""
        bundled: dict[str, Recipe] = {"search": self.search, "paper": self.paper}
        return bundled.get(name) or RECIPES[name]

    def build_processor(self, source: DijetProcessor | ModelSources | None, *, unblind: bool) -> DijetProcessor:
        """Return a processor of the models in `source`, with these settings; or `source`, if it is a processor.

        Raises:
            ConfigError: if `source` is a processor, which would ignore a setting that is given.
        """
        if isinstance(source, DijetProcessor):
            ignored = self.model_fields_set & {"lumi", "selection", "inputs", "binning"}
            ignored |= {"unblind"} if unblind and not source.unblind else set()
            if ignored:
                raise ConfigError(f"A DijetProcessor has its own {min(ignored)}. Pass that to its constructor instead.")
            return source
        models = load_models(DEFAULT_MODEL if source is None else source)
        selections = [self.override_selection(model.selection) for model in models.values()]
        selection = get_common_selection(selections) if selections else None
        return DijetProcessor(
            models, selection=selection, inputs=self.inputs, binning=self.binning, lumi=self.lumi, unblind=unblind
        )


def read_config(path: str | Path | None, execution: Mapping[str, Any], **options: Any) -> Config:
    """Return the defaults, overridden by the file at `path`, overridden by the `execution` and `options` not None."""
    # A recipe's schedules have defaults only as wholes, so one changed key must be merged into them.
    defaults = Config().model_dump(include={"search", "paper"})
    return read_settings(
        Config, Path(path) if path else None, defaults, execution=_complete_execution(execution), **options
    )


def _complete_execution(options: Mapping[str, Any]) -> dict[str, Any]:
    """A choice of cluster or of local workers replaces the file's, instead of conflicting with it."""
    if options.get("scheduler") or options.get("client"):
        return {**options, "executor": options.get("executor") or "dask"}
    if options.get("workers") or options.get("executor") in ("iterative", "futures"):
        return {**options, "scheduler": ""}
    return dict(options)
