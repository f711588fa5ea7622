"""The hunt in a set of spectra: which are scanned, and how the scans become a result."""

from collections.abc import Callable, Iterator
from importlib.metadata import version

from tnad_coffea.hunt.asimov import AsimovBackgrounds
from tnad_coffea.hunt.background import BackgroundFitter, BinRange
from tnad_coffea.hunt.envelope import Envelope
from tnad_coffea.hunt.goodness import compute_goodness
from tnad_coffea.hunt.grid import MassGrid
from tnad_coffea.hunt.injection import generate_pseudo_data, parse_injection
from tnad_coffea.hunt.likelihood import Floats, compute_pulls
from tnad_coffea.hunt.look_elsewhere import ScannedSpectrum, compute_verdict
from tnad_coffea.hunt.minimisers import NoResultError
from tnad_coffea.hunt.reach import compute_reaches
from tnad_coffea.hunt.result import Category, Fit, FunctionCost, Goodness, HuntResult, Source
from tnad_coffea.hunt.scan import SpectrumScan
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.signal_families import iter_family_limits
from tnad_coffea.hunt.spectra import UNCUT, Cut, RunSpectra

type OnProgress = Callable[[str], object]


def ignore_progress(step: str) -> None:
    """Do nothing: the default `OnProgress`."""


def hunt_spectra(
    run: RunSpectra, settings: HuntSettings, on_progress: OnProgress = ignore_progress, *, computes_reach: bool = True
) -> HuntResult:
    """Scan pseudo-data if a signal is injected, or else the data, or without any the simulation's Asimov background.

    Raises:
        ConfigError: if the settings do not suit the run.
    """
    grid = MassGrid(run, settings)
    fitter = BackgroundFitter(grid, grid.data)
    asimov = AsimovBackgrounds(grid, fitter)
    data_source: Source = "sideband" if run.is_sideband else "data"
    source: Source = data_source if run.data else "simulation"
    if injection := run.injection or parse_injection(grid):
        source = "pseudo-data"
    if injection and not run.injection:
        fitter = generate_pseudo_data(injection, asimov)
    lumi = grid.lumi if grid.lumi_is_given or source != data_source else None
    limit_lumi = None if source == "sideband" else lumi

    categories = []
    scans = {}
    for cut in run.cuts:
        category = Category(model=cut.model, tail=cut.tail)
        categories.append(category)
        on_progress(f"Scanning: {category.cut_label}")
        try:
            if cut in fitter.counts:
                scans[cut] = _scan_counts(category, fitter, limit_lumi)
            else:
                # Pseudo-data lack only the cuts with no Asimov background, so for them this raises the reason.
                _scan_asimov(category, asimov)
        except NoResultError as error:
            category.problem = str(error)

    verdicts = []
    for model in dict.fromkeys(cut.model for cut in run.cuts[1:] or run.cuts):
        on_progress(f"Generating toys: {model or 'no cut'}")
        if model_scans := {cut: scan for cut, scan in scans.items() if scan.trials and cut.model in (None, model)}:
            verdicts.append(compute_verdict(model, model_scans, grid))

    on_progress("Computing the 5σ cross-sections")
    reach_lumi = (settings.reach_lumi or grid.lumi) if run.background or grid.lumi_is_given else None
    simulated = [name for name, signal in run.signals.items() if computes_reach and not signal.is_interpolated]
    return HuntResult(
        tnad_coffea_version=version("tnad-coffea"),
        source=source,
        blinded=run.blinded,
        lumi=lumi,
        reach_lumi=reach_lumi,
        reach_source="simulation" if run.background else data_source,
        settings=settings,
        injection=injection,
        notes=[*run.notes, *_iter_notes(grid, source, categories)],
        edges=grid.edges.tolist(),
        trigger=run.trigger,
        categories=categories,
        verdicts=verdicts,
        reach=[reach for name in simulated if reach_lumi for reach in compute_reaches(name, asimov, reach_lumi)],
        signal_families=list(iter_family_limits(run.signals, categories, settings)),
    )


def _scan_counts(category: Category, fitter: BackgroundFitter, lumi: float | None) -> ScannedSpectrum:
    """Fill in `category` as far as its fits succeed."""
    grid = fitter.grid
    cut = Cut(category.model, category.tail)
    category.counts = fitter.counts[cut].tolist()
    category.variances = fitter.counts[cut].tolist()
    background = fitter.get_background(cut)
    envelope = background.envelope
    function = envelope.best.function
    goodness = compute_goodness(function, envelope.counts, grid.settings.create_rng(cut, "goodness"))
    pulls = compute_pulls(envelope.counts, function.expected)
    category.fit_range = background.range.describe_range(grid.edges)
    category.fit = _summarise_fit(envelope, background.range, grid, goodness, pulls)
    scan = SpectrumScan(grid, cut, background.range, envelope, lumi=lumi, uncut=fitter.get_uncut_expected(cut))
    category.points, trials = scan.scan_signals()
    category.best_fit = scan.refit_largest_excess(trials)
    return ScannedSpectrum(background, trials)


def _scan_asimov(category: Category, asimov: AsimovBackgrounds) -> None:
    """Fill in `category` with expected limits only."""
    grid = asimov.grid
    cut = Cut(category.model, category.tail)
    envelope = asimov.get_envelope(cut, grid.lumi)
    bin_range = asimov.get_smooth_background(cut).range
    assert asimov.simulation
    simulated = asimov.simulation.spectra[cut] * grid.lumi
    category.counts = simulated.values.tolist()
    category.variances = simulated.variances.tolist()
    pulls = asimov.simulation.compute_pulls(cut, bin_range.bins, envelope.counts / grid.lumi)
    category.fit_range = bin_range.describe_range(grid.edges)
    category.fit = _summarise_fit(envelope, bin_range, grid, None, pulls)
    category.points, _ = SpectrumScan(grid, cut, bin_range, envelope, is_asimov=True, lumi=grid.lumi).scan_signals()


def _summarise_fit(
    envelope: Envelope, bin_range: BinRange, grid: MassGrid, goodness: Goodness | None, pulls: Floats
) -> Fit:
    function = envelope.best.function
    bin_count = len(grid.edges) - 1
    low, high = envelope.compute_band()
    relative_costs = 2 * (envelope.cost - envelope.cost.min())
    return Fit(
        **envelope.best.form._asdict(),
        parameters=function.origin.tolist(),
        covariance=(function.frame.T @ function.frame).tolist(),
        functions=[
            FunctionCost(**candidate.form._asdict(), cost=cost)
            for candidate, cost in zip(envelope.candidates, relative_costs, strict=True)
        ],
        goodness=goodness,
        expected=bin_range.pad_values(function.expected, bin_count),
        band=(bin_range.pad_values(low, bin_count), bin_range.pad_values(high, bin_count)),
        pulls=bin_range.pad_values(pulls, bin_count),
    )


def _iter_notes(grid: MassGrid, source: Source, categories: list[Category]) -> Iterator[str]:
    run = grid.run
    if run.blinded:
        yield "The signal region of the data is blinded, and nothing here is an observation in it."
    for category in categories:
        if category.fit_range and category.fit_range.start_reason == "spectrum":
            yield (
                f"With {category.cut_label}, the fit starts at {category.fit_range.low:g} GeV, since no function "
                "describes the spectrum from lower down. That is a turn-on, or a feature that is too broad or too "
                "close to the start to tell from one."
            )
    if source in ("data", "sideband") and not grid.lumi_is_given:
        yield "The data's luminosity was not given, so they give no limits or cross-sections. Set it with --lumi."
    if run.data and (overflow_count := run.data[UNCUT].values[grid.edge_indices[-1] :].sum()):
        yield (
            f"The fit ends at {grid.edges[-1]:g} GeV, below {overflow_count:.0f} of the {source}'s events. "
            "The setting mjj_max moves the end."
        )
