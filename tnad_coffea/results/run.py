"""What a run returns: the analysis fills it, and statistics, storage and reports read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.events.selection import REGIONS, Selection
from tnad_coffea.models.calibration import ScoreScale
from tnad_coffea.results.dijet_table import DijetTable
from tnad_coffea.results.labels import Labels
from tnad_coffea.tables import Table, TabularDisplay

ANOMALY_COUNT = 5  # of each dataset
Role = Literal["background", "signal", "data"]
type Hist = Any
"""A weighted `hist.Hist`. Its own type says that indexing may give a float, which would need a cast at every step."""


@dataclass(frozen=True)
class EntryRange:
    """Entries of one file that a run read."""

    identity: str
    """Equal for copies of the file, if its format has a checksum."""
    path: str
    start: int
    stop: int


@dataclass(frozen=True)
class RunOrigin:
    """Digests of what runs must share in order to be combined."""

    common: dict[str, str]
    """By setting, those that all runs must share."""
    inputs: str
    """Of `Inputs`, which may differ between eras."""
    drops_duplicates: bool


@dataclass(frozen=True)
class DatasetInfo:
    """How one dataset was normalised."""

    role: Role
    xsec: float | None
    """In pb. Simulation without one keeps its generator weights."""
    sum_of_weights: float | None
    """Before any skim; None if the files do not give it, and no yield needs it."""
    skipped_steps: tuple[str, ...]
    """The cutflow steps whose branches some file lacked."""
    family: str | None = None
    mass: float | None = None
    """In GeV, within its `family`."""
    era: str | None = None
    sum_is_declared: bool = False
    """`sum_of_weights` was a number in the metadata."""
    ranges: tuple[EntryRange, ...] = ()
    """Empty unless `tnad.run` made the results."""


class SkippedFile(NamedTuple):
    """A file that `skip_bad_files` excluded, with the error that it caused."""

    dataset: str
    path: str
    reason: str

    def format_warning(self) -> str:
        """Return one line that names the dataset and the cause."""
        return f"Left out of {self.dataset}: {self.reason}"


@dataclass(frozen=True, eq=False)
class Anomaly:
    """One signal-region event, with each feature's contribution to its score."""

    dataset: str
    event_id: tuple[int, ...]
    """(run, luminosityBlock, event)."""
    mjj: float
    score: float
    tail: float
    features: tuple[str, ...]
    shares: NDArray[np.float32]
    """(2, features), adding up to the score."""
    pulls: NDArray[np.float32] | None
    """(2, features). None in results loaded from format 1."""
    constituents: NDArray[np.float32] | None
    """(2, 100, 3). None in results loaded from format 1."""

    @property
    def label(self) -> str:
        """The identifiers as `run:luminosityBlock:event`."""
        return ":".join(map(str, self.event_id))


@dataclass(frozen=True, repr=False)
class ModelResults(TabularDisplay):
    """The histograms whose binning is one model's own. All start with the axes `dataset` and `region`."""

    recipe: str
    uncalibrated: tuple[str, ...]
    """Regions with no tail. Their events are all in the loosest tail bin."""
    score: Hist
    """By finely binned `score`."""
    ranking: Hist | None
    """By coarse `mjj` and finely binned `tail`, for comparing samples at matched m_jj. None if loaded from format 1."""
    score_cuts: Hist | None
    """By exclusive `score` bins and `mjj`, if raw-score cuts were requested."""
    latents: Mapping[str, Hist]
    """For each latent, by its `value`, with both jets of an event. Empty for a score without latents."""
    predicted_latents: Mapping[str, Hist]
    """The same as the model's density predicts them from each sample's jet pT, if it has a density."""
    anomalies: tuple[Anomaly, ...]
    """Each dataset's most anomalous events, if the model can explain them."""
    score_scale: ScoreScale | None = None
    """The units of the model's calibration. None if loaded from format 1."""
    calibrated_on_data: bool = False
    """Whether the calibration was fitted to collision data."""
    mjj_coverage: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """By region, the range of m_jj in GeV outside which events have no tail and pass no cut. Empty if unknown."""
    notes: tuple[str, ...] = ()
    """What the model's training and calibration reported."""

    @property
    def score_thresholds(self) -> tuple[float, ...]:
        """The raw-score cuts, in increasing order."""
        return () if self.score_cuts is None else tuple(self.score_cuts.axes["score"].edges[:-1].tolist())

    def to_table(self) -> Table:
        """Return a table of the histograms and their axes."""
        histograms = {"score": self.score, "ranking": self.ranking, "score_cuts": self.score_cuts}
        histograms |= {f"latents[{name!r}]": histogram for name, histogram in self.latents.items()}
        rows = [[name, ", ".join(value.axes.name)] for name, value in histograms.items() if value is not None]
        return Table(f"Results of a {self.recipe} model", ["histogram", "axes"], [rows], label_column_count=2)


@dataclass(frozen=True)
class DatasetGroup:
    """Datasets that are shown as one: all the backgrounds, all the data, or one signal."""

    name: str
    role: Role
    datasets: tuple[str, ...]

    def sum_histogram(self, histogram: Hist, **bins: Any) -> Hist:
        """Return `histogram` summed over this group's datasets, at the given `bins` of other axes."""
        parts = [histogram[{"dataset": name, **bins}] for name in self.datasets]
        return sum(parts[1:], parts[0])


@dataclass(frozen=True, repr=False)
class Results(TabularDisplay):
    """The histograms of a run. Simulation is weighted to `lumi` fb⁻¹, and collision data has unit weights."""

    selection: Selection
    filters: tuple[str, ...]
    """Which of the cutflow steps `lumi_mask`, `triggers` and `flags` were requested."""
    lumi: float
    blinded: bool
    """There is collision data, and its signal region is excluded from everything here, the cutflow included."""
    datasets: Mapping[str, DatasetInfo]
    models: Mapping[str, ModelResults]
    cutflow: Hist
    """By `dataset` and `step`: the events that pass that step and all before it."""
    cutflow_counts: Hist
    """The same, unweighted."""
    mjj: Hist
    """By `dataset`, `model`, `region`, `tail` and `mjj`. Tail bins are exclusive: `passing` sums them to a cut."""
    mjj_counts: Hist
    """The same, unweighted."""
    fine_mjj: Hist | None
    """By `dataset`, `region` and finely binned `mjj`, for m_jj itself as a score. None if loaded from format 1."""
    trigger_counts: Hist | None = None
    """By `dataset`, `region`, `triggered` and `mjj`: the unweighted events that pass a reference trigger and every cut
    but `triggers`. None unless `Inputs.reference_triggers` is set."""
    mjj_variations: Hist | None = None
    """As `mjj`, with a third axis `variation` of `NAME_up` and `NAME_down`. Data are not varied, and are empty here."""
    dijets: Mapping[str, DijetTable] = field(default_factory=dict)
    """By dataset, for collision data and signals. Empty if loaded from format 1."""
    lumi_is_given: bool = True
    """False if `lumi` is the default of 1 fb⁻¹, which says nothing about the data."""
    labels: Labels = field(default_factory=Labels)
    skipped_files: tuple[SkippedFile, ...] = ()
    era: str | None = None
    """The period of data-taking that `lumi` is of, such as "2018"."""
    origin: RunOrigin | None = None
    """None if the results cannot be combined with others."""

    @property
    def cuts(self) -> tuple[float, ...]:
        """The tail cuts, loosest first. The first is 1, which is no cut."""
        return tuple(self.mjj.axes["tail"].edges[:0:-1].tolist())

    @property
    def variations(self) -> tuple[str, ...]:
        """Each direction of each variation, as `NAME_up` or `NAME_down`."""
        return () if self.mjj_variations is None else tuple(self.mjj_variations.axes["variation"])

    @property
    def signals(self) -> list[DatasetGroup]:
        """One group for each signal dataset."""
        return [DatasetGroup(name, "signal", (name,)) for name in self.get_dataset_names("signal")]

    def get_dataset_names(self, role: Role) -> tuple[str, ...]:
        """Return the names of the datasets with this `role`."""
        return tuple(name for name, info in self.datasets.items() if info.role == role)

    def is_hidden(self, role: Role, region: str) -> bool:
        """Return whether blinding excludes this `region` of the datasets with this `role`."""
        return self.blinded and role == "data" and region == "signal_region"

    def get_references(self, region: str) -> list[DatasetGroup]:
        """Return the background, then the data, omitting one that is absent or is hidden in this `region`."""
        roles: tuple[Role, ...] = ("background", "data")
        groups = [DatasetGroup(role, role, self.get_dataset_names(role)) for role in roles]
        return [group for group in groups if group.datasets and not self.is_hidden(group.role, region)]

    def get_top_anomalies(self, model: str, count: int) -> list[Anomaly]:
        """Return the `count` events of smallest tail in the data, or else in the background, or else in the signals."""
        references = self.get_references("signal_region")
        datasets = references[-1].datasets if references else self.datasets
        anomalies = [anomaly for anomaly in self.models[model].anomalies if anomaly.dataset in datasets]
        return sorted(anomalies, key=lambda anomaly: anomaly.tail)[:count]

    def passing(self, tail: float, *, weighted: bool = True, variation: str | None = None) -> Hist:
        """Return the spectra under one cut.

        Args:
            tail: one of `cuts`. Events with a smaller tail pass; 1 passes every event.
            weighted: whether to sum weights, or count events.
            variation: one of `variations`, for the weighted spectra under it.

        Returns:
            A `hist.Hist` by `dataset`, `model`, `region` and `mjj`.

        Raises:
            ValueError: if `tail` is not one of `cuts`, or `variation` is not one of `variations`.
        """
        if tail not in self.cuts:
            raise ValueError(f"No cut at tail < {tail} was stored, only {self.cuts}. Add it with Binning(tails=...).")
        bin_count = len(self.cuts) - self.cuts.index(tail)
        histogram = self.mjj if weighted else self.mjj_counts
        if variation is not None:
            if self.mjj_variations is None or variation not in self.variations:
                raise ValueError(f"No variation {variation!r} was stored, only {self.variations}.")
            histogram = self.mjj_variations[{"variation": variation}]
        return histogram[{"tail": slice(0, bin_count, sum)}]

    def get_above_score(self, model: str, score: float) -> Hist:
        """Return the spectra of the events at or above a raw-score cut, by `dataset`, `region` and `mjj`.

        Raises:
            ValueError: if `score` is not one of the `score_thresholds` of that `model`.
        """
        histogram = self.models[model].score_cuts
        cuts = self.models[model].score_thresholds
        if histogram is None or score not in cuts:
            raise ValueError(f"No cut at score {score} was stored, only {cuts}. Add it with Binning(score_cuts=...).")
        return histogram[{"score": slice(cuts.index(score), len(cuts), sum)}]

    def to_table(self) -> Table:
        """Return a table of each dataset's weighted yield in both regions."""
        yields = self.passing(1)[{"model": 0, "mjj": sum}]
        rows = []
        for name, info in self.datasets.items():
            cells = [
                "blinded" if self.is_hidden(info.role, region) else f"{yields[name, region].value:,.1f}"
                for region in REGIONS
            ]
            rows.append([name, info.role, *cells])
        title = f"Results of {', '.join(self.models)}, with simulation at {self.lumi:g} fb⁻¹"
        return Table(title, ["dataset", "role", "signal region", "sideband"], [rows], label_column_count=2)
