"""What each `tnad` command does, as a function. The command line calls nothing else.

Functions that read events take the settings of `Execution` as keywords: `client` (any `distributed.Client`),
`scheduler`, `executor`, `workers`, `chunksize` and `skip_bad_files`. Each function imports what it needs when it is
called, so that `tnad --help` is instant and a hunt does not wait for coffea.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tnad_coffea.errors import ConfigError, SkippedFileWarning, UncalibratedWarning
from tnad_coffea.process import configure_command_process as configure_command_process

if TYPE_CHECKING:
    from tnad_coffea.analysis.processor import DijetProcessor, ModelSources
    from tnad_coffea.analysis.sampler import FitRole
    from tnad_coffea.events.selection import Region, Selection
    from tnad_coffea.execution.engine import Engine, Execution, OnProgress
    from tnad_coffea.export.pipeline import ExportSummary
    from tnad_coffea.hunt.result import HuntResult
    from tnad_coffea.inputs.filesets import Fileset
    from tnad_coffea.inputs.settings import Inputs
    from tnad_coffea.models.model import Model
    from tnad_coffea.results.labels import Labels
    from tnad_coffea.results.run import Results
    from tnad_coffea.scan.result import ScanResult
    from tnad_coffea.simulation.results import SimulationResult
    from tnad_coffea.stats.summary import Summary
    from tnad_coffea.storage.manifest import Command
    from tnad_coffea.study.results import StudyResults
    from tnad_coffea.training.fitting import OnEpoch
    from tnad_coffea.training.recipes import Recipe


def run(
    fileset: Fileset | None = None,
    processor: DijetProcessor | ModelSources | None = None,
    *,
    output: str | Path | None = None,
    lumi: float | None = None,
    era: str | None = None,
    unblind: bool = False,
    inputs: Inputs | Mapping[str, Any] | None = None,
    labels: Labels | None = None,
    config: str | Path | None = None,
    checkpoints: str | Path | None = None,
    on_progress: OnProgress | None = None,
    **execution: Any,
) -> Results:
    """Fill the histograms of m_jj under anomaly-score cuts.

    Args:
        fileset: a dictionary, JSON files, or event files and globs. By default the packaged sample.
        processor: a `DijetProcessor`, or the models to build one from. By default "search".
        output: a directory for the report and the results. A call that is interrupted resumes when repeated.
        lumi: as for `DijetProcessor`, if `processor` is not one.
        era: the period that `lumi` is of, such as "2018", for `combine_results`.
        unblind: as `lumi`.
        inputs: likewise.
        labels: the text above the figures.
        config: a TOML file of settings, which the keywords override.
        checkpoints: a directory from which to resume, for a call without `output`.
        on_progress: receives what is being counted, how many are complete, and how many there are.
        **execution: where the work runs.

    Returns:
        The results, which `load_results(output)` returns too.

    Raises:
        TnadError: if an input or a setting is invalid, or `output` holds files that would be lost.
    """
    from tnad_coffea.analysis.runner import compute_job_digest, run_processor
    from tnad_coffea.config import read_config
    from tnad_coffea.execution.checkpoints import clear_checkpoints
    from tnad_coffea.inputs.filesets import SAMPLE, read_fileset
    from tnad_coffea.storage.output_directory import OutputDirectory, lock_directory

    settings = read_config(config, execution, lumi=lumi, era=era, inputs=inputs, labels=labels)
    datasets = read_fileset(SAMPLE if fileset is None else fileset)
    dijet_processor = settings.build_processor(processor, unblind=unblind)

    def compute_results(checkpoint_directory: Path | None) -> Results:
        with _start_engine(settings.execution, on_progress) as engine:
            results = run_processor(dijet_processor, datasets, engine, checkpoint_directory)
        infos = {name: replace(info, era=settings.era) for name, info in results.datasets.items()}
        return replace(results, datasets=infos, labels=settings.labels, era=settings.era)

    checkpoint_directory = Path(checkpoints) if checkpoints else None
    if output is None:
        results = compute_results(checkpoint_directory)
    else:
        outputs = OutputDirectory(Path(output), "run")
        with lock_directory(outputs.path):
            outputs.validate_output("unblinded" if dijet_processor.unblind else "no_data")
            if checkpoint_directory is None and compute_job_digest(dijet_processor):
                checkpoint_directory = outputs.get_checkpoint_directory(unblind=dijet_processor.unblind)
            results = compute_results(checkpoint_directory)
            _write_run(results, outputs.path)
    if checkpoint_directory:
        clear_checkpoints(checkpoint_directory)
    return results


def write_report(results: Results, folder: str | Path, labels: Labels | None = None) -> Summary:
    """Write a run's output directory: report.html, figures/ and the files that `load_results` reads.

    Args:
        results: from `run`, coffea's `Runner` or `load_results`.
        folder: the output directory. An earlier run in it is replaced, whole.
        labels: the text above the figures; by default `results.labels`.

    Returns:
        The contents of summary.json.

    Raises:
        OutputError: if the directory cannot be written, or holds files that would be lost.
    """
    from tnad_coffea.storage.output_directory import lock_directory

    with lock_directory(Path(folder)):
        return _write_run(replace(results, labels=labels or results.labels), Path(folder))


def load_results(directory: str | Path) -> Results:
    """Return what `run` returned, from its output directory. Loading never runs code.

    Args:
        directory: written by `tnad run`, `run(output=...)` or `write_report`, in any release.

    Returns:
        The results. Those of format 1 lack `ranking`, `fine_mjj`, `predicted_latents`, the dijet table, and the
        anomalies' pulls and constituents.

    Raises:
        TnadError: if a file is missing, damaged or from a later release.
    """
    from tnad_coffea.storage.results_directory import read_results

    return read_results(Path(directory))


def combine_results(*runs: Results | str | Path, output: str | Path | None = None) -> Results:
    """Combine runs over parts of a fileset, or over several eras, into the results of one.

    Args:
        *runs: from `run`, or their output directories. Those of one `era` have the same luminosity, and eras add up.
        output: a directory for the combined report and results, other than those of `runs`.

    Raises:
        TnadError: if the runs' models or settings differ, or they share a file or a collision.
    """
    from tnad_coffea.results.combination import combine_runs

    if not runs:
        raise ConfigError("No run was given to combine. See docs/systematics.md.")
    directories = {index: Path(run) for index, run in enumerate(runs) if isinstance(run, str | Path)}
    if output is not None and Path(output).resolve() in [directory.resolve() for directory in directories.values()]:
        raise ConfigError(f"{output} is one of the runs, and would be replaced. Choose another output with -o.")
    loaded = [load_results(run) if isinstance(run, str | Path) else run for run in runs]
    names = [
        f"run {index + 1}" + (f" ({directories[index]})" if index in directories else "") for index in range(len(runs))
    ]
    results = combine_runs(dict(zip(names, loaded, strict=True)))
    if output is not None:
        write_report(results, output)
    return results


def score(
    fileset: Fileset,
    output: str | Path,
    model: str | Path | Model = "search",
    *,
    selection: Selection | None = None,
    inputs: Inputs | Mapping[str, Any] | None = None,
    config: str | Path | None = None,
    on_progress: OnProgress | None = None,
    **execution: Any,
) -> dict[str, Path]:
    """Write a friend tree of scores for each input file. Friend trees are not blinded.

    Args:
        fileset: a dictionary, JSON files, or event files and globs.
        output: the directory to write to. A friend that is up to date is kept.
        model: a bundled model's name, a model file or a model.
        selection: cuts to use instead of the model's.
        inputs: a layout, a golden JSON, triggers and flags.
        config: a TOML file of settings, which the keywords override.
        on_progress: as for `run`.
        **execution: where the work runs.

    Returns:
        The friends' paths, by input.

    Raises:
        TnadError: if an input or a setting is invalid, or a friend would replace another file.
    """
    from tnad_coffea.analysis.friend_rows import FriendRowBuilder
    from tnad_coffea.atomic_write import validate_writable
    from tnad_coffea.config import read_config
    from tnad_coffea.inputs.filesets import read_filesets
    from tnad_coffea.models.file import load_model
    from tnad_coffea.storage.friend_trees import write_friend_trees

    settings = read_config(config, execution, inputs=inputs)
    model = load_model(model)
    filesets = read_filesets([fileset])
    builder = FriendRowBuilder(model, selection or settings.override_selection(model.selection), settings.inputs)
    validate_writable(Path(output))
    with _start_engine(settings.execution, on_progress) as engine:
        paths = write_friend_trees(builder, filesets, engine, Path(output))
    _warn_if_uncalibrated(model)
    return paths


def train(
    *filesets: Fileset,
    recipe: str | Recipe = "search",
    output: str | Path | None = None,
    seed: int | None = None,
    max_events: int | None = None,
    role: FitRole | None = None,
    unblind: bool = False,
    selection: Selection | None = None,
    inputs: Inputs | Mapping[str, Any] | None = None,
    config: str | Path | None = None,
    on_progress: OnProgress | None = None,
    on_epoch: OnEpoch = lambda *_: None,
    **execution: Any,
) -> Model:
    """Train a model on the sideband, then calibrate it on both regions.

    Args:
        *filesets: independent samples of the background.
        recipe: a recipe, or the name of a registered one.
        output: a model file to write. A call that is interrupted resumes when repeated.
        seed: by default 0.
        max_events: the most sideband events to draw from each fileset; by default 500,000.
        role: "background" or "data", where a fileset has both.
        unblind: whether the signal region of collision data may be seen. Its calibration is fitted in any case.
        selection: the cuts, which the model stores.
        inputs: a layout, a golden JSON, triggers, flags and weight branches.
        config: a TOML file of settings, which the keywords override.
        on_progress: as for `run`.
        on_epoch: receives the stage, the epoch, the maximum number of epochs and the best validation loss.
        **execution: where the events are read.

    Raises:
        TnadError: if an input or a setting is invalid, or there are too few events.
    """
    from tnad_coffea.analysis.sampler import Sampler
    from tnad_coffea.config import read_config
    from tnad_coffea.fit_jobs import FitJob
    from tnad_coffea.inputs.filesets import read_filesets

    settings = read_config(config, execution, inputs=inputs, training={"seed": seed, "max_events": max_events})
    recipe = settings.get_recipe(recipe) if isinstance(recipe, str) else recipe
    samples = read_filesets(filesets)
    _validate_model_output(output)
    with _start_engine(settings.execution, on_progress) as engine:
        sampler = Sampler(engine, selection or settings.selection, settings.inputs, _get_fit_checkpoints(output))
        model = FitJob(samples, sampler, role, unblind).train_model(recipe, settings.training, on_epoch)
    return _finish_model(model, output)


def calibrate(
    model: str | Path | Model,
    *filesets: Fileset,
    output: str | Path | None = None,
    role: FitRole | None = None,
    unblind: bool = False,
    selection: Selection | None = None,
    inputs: Inputs | Mapping[str, Any] | None = None,
    config: str | Path | None = None,
    on_progress: OnProgress | None = None,
    **execution: Any,
) -> Model:
    """Return `model` with its tail refitted to your background. Its scores do not change.

    Args:
        model: a bundled model's name, a model file or a model.
        *filesets: independent samples of the background.
        output: a model file to write, other than `model`. A call that is interrupted resumes when repeated.
        role: "background" or "data", where a fileset has both.
        unblind: as for `train`.
        selection: cuts to use instead of the model's.
        inputs: a layout, a golden JSON, triggers, flags and weight branches.
        config: a TOML file of settings, which the keywords override.
        on_progress: as for `run`.
        **execution: where the events are read.

    Raises:
        TnadError: if an input or a setting is invalid, or there are too few events.
    """
    from tnad_coffea.analysis.sampler import Sampler
    from tnad_coffea.config import read_config
    from tnad_coffea.fit_jobs import FitJob
    from tnad_coffea.inputs.filesets import read_filesets
    from tnad_coffea.models.file import load_model

    settings = read_config(config, execution, inputs=inputs)
    original = load_model(model)
    samples = read_filesets(filesets)
    _validate_model_output(output, input_model=model)
    with _start_engine(settings.execution, on_progress) as engine:
        selection = selection or settings.override_selection(original.selection)
        sampler = Sampler(engine, selection, settings.inputs, _get_fit_checkpoints(output))
        calibrated = FitJob(samples, sampler, role, unblind).calibrate_model(original)
    return _finish_model(calibrated, output)


def run_hunt(
    results: Results | str | Path,
    *,
    output: str | Path | None = None,
    config: str | Path | None = None,
    on_progress: Callable[[str], object] | None = None,
    **settings: Any,
) -> HuntResult:
    """Fit a run's m_jj spectra for a bump or, if its data are blinded, test whether they are ready to unblind.

    Args:
        results: from `run`, or a run's output directory.
        output: a directory for hunt.html, hunt.json and figures/. Without it nothing is written.
        config: a TOML file of the hunt's settings.
        on_progress: receives a description of each step.
        **settings: keys of that file, which docs/hunt.md lists. None overrides nothing.

    Returns:
        Every number of the hunt, as in hunt.json.

    Raises:
        TnadError: if the run cannot be read or fitted, a setting is invalid, or a file in `output` would be lost.
    """
    from tnad_coffea.hunt.pipeline import hunt_results
    from tnad_coffea.hunt.settings import HuntSettings
    from tnad_coffea.report.hunt.page import write_hunt_files
    from tnad_coffea.settings import read_settings

    hunt_settings = read_settings(HuntSettings, Path(config) if config else None, docs_page="docs/hunt.md", **settings)
    compute_result = partial(hunt_results, settings=hunt_settings, on_progress=on_progress)
    return _derive_outputs("hunt", results, output, compute_result, write_hunt_files)


def run_scan(
    results: Results | str | Path,
    *,
    output: str | Path | None = None,
    config: str | Path | None = None,
    on_progress: Callable[[str], object] | None = None,
    **settings: Any,
) -> ScanResult:
    """Search a run's collision data for a peak in m_jj and both jet masses or, if they are blinded, test the sideband.

    Args:
        results: from `run`, or a run's output directory.
        output: a directory for scan.html, scan.json and figures/. Without it nothing is written.
        config: a TOML file of the scan's settings.
        on_progress: receives a description of each step.
        **settings: keys of that file, which docs/scan.md lists. None overrides nothing.

    Returns:
        Every number of the scan, as in scan.json. Its `finding` is the result in one sentence.

    Raises:
        TnadError: if the run has no data to scan, a setting is invalid, or a file in `output` would be lost.
    """
    from tnad_coffea.report.scan.page import write_scan_files
    from tnad_coffea.scan.pipeline import scan_results
    from tnad_coffea.scan.settings import ScanSettings
    from tnad_coffea.settings import read_settings

    scan_settings = read_settings(ScanSettings, Path(config) if config else None, docs_page="docs/scan.md", **settings)
    compute_result = partial(scan_results, settings=scan_settings, on_progress=on_progress)
    return _derive_outputs("scan", results, output, compute_result, write_scan_files)


def export_results(
    results: Results | str | Path,
    *,
    output: str | Path | None = None,
    model: str | None = None,
    tail: float | None = None,
    config: str | Path | None = None,
    on_progress: Callable[[str], object] | None = None,
    **settings: Any,
) -> ExportSummary:
    """Write a Combine datacard and a pyhf workspace for each signal, and a HEPData submission.

    Args:
        results: from `run`, or a run's output directory. Blinded data are in none of the files.
        output: the directory to write to; by default `export` in the run's directory.
        model: whose cuts to choose among; by default every model's.
        tail: the cut; by default the one with each signal's best expected limit. 1 is no cut.
        config: a TOML file of the hunt's settings.
        on_progress: receives a description of each step.
        **settings: keys of that file.

    Returns:
        Each signal's cut and limits, as in export.json.

    Raises:
        TnadError: if the run has nothing to export, a setting is invalid, or a file in `output` would be lost.
    """
    from tnad_coffea.export.pipeline import Export, prepare_export
    from tnad_coffea.hunt.settings import HuntSettings
    from tnad_coffea.settings import read_settings

    if output is None:
        if not isinstance(results, str | Path):
            raise ConfigError("Give export_results an output directory, since these results have none.")
        output = Path(results) / "export"
    settings = {"models": model and [model], "tails": None if tail is None else [tail]} | settings
    hunt_settings = read_settings(
        HuntSettings, Path(config) if config else None, docs_page="docs/export.md", **settings
    )
    compute_result = partial(prepare_export, settings=hunt_settings, on_progress=on_progress)
    return _derive_outputs("export", results, output, compute_result, Export.write_files).summary


def export_onnx(
    model: str | Path | Model, path: str | Path, *, region: Region = "signal_region", batch_size: int = 1
) -> None:
    """Write a model's encoder, score and calibration as one ONNX graph. This needs the extra `onnx`.

    The graph takes `constituents` (batch, 2, 100, 3) and `mjj` (batch,) in GeV, and returns `score` and `tail`. That of
    a model whose encoder is not JAX, such as "search", takes `latents` (batch, 2, l) instead of `constituents`. That
    of a model that was calibrated on data also takes each event's `fold`.

    Args:
        model: a bundled model's name, a model file or a model.
        path: the file to write.
        region: whose calibration gives the tail.
        batch_size: the number of events in one call.

    Raises:
        TnadError: if the model's score is not a JAX function, or `path` is another kind of file.
    """
    from tnad_coffea.export.onnx_graph import write_onnx
    from tnad_coffea.models.file import load_model

    write_onnx(load_model(model), Path(path).expanduser(), region, batch_size)


def run_study(
    source: str | Path = "quick",
    *,
    output: str | Path,
    on_progress: OnProgress | None = None,
    on_epoch: OnEpoch = lambda *_: None,
    **settings: Any,
) -> StudyResults:
    """Compare feature maps, initialisers and sizes, as the paper does.

    Args:
        source: "quick", which brings its own events; "paper"; or a TOML file.
        output: a directory for study.html, study.json and figures/. A call that is interrupted resumes when repeated.
        on_progress: as for `run`.
        on_epoch: as for `train`.
        **settings: keys of the study's file, which docs/study.md lists, and those of `Execution`. None overrides
            nothing.

    Returns:
        Every number of the study, as in study.json.

    Raises:
        TnadError: if an input or a setting is invalid, or `output` holds files that would be lost.
    """
    from tnad_coffea.analysis.processor import load_models
    from tnad_coffea.execution.engine import Execution
    from tnad_coffea.report.study.page import write_study_files
    from tnad_coffea.storage.output_directory import OutputDirectory, lock_directory, render_outputs
    from tnad_coffea.study.config import read_study
    from tnad_coffea.study.runner import compute_study
    from tnad_coffea.study.samples import read_samples

    execution = {name: settings.pop(name) for name in Execution.model_fields if name in settings}
    study = read_study(source, **{"execution": execution} | settings)
    models = load_models(study.models)
    outputs = OutputDirectory(Path(output), "study")
    with lock_directory(outputs.path):
        outputs.validate_output("unblinded" if study.unblind else "no_data")
        with _start_engine(study.execution, on_progress) as engine:
            samples = read_samples(study, engine)
        results = compute_study(study, samples, models, outputs.path / "checkpoints", on_epoch)
        with render_outputs(outputs.path) as directory:
            write_study_files(results, study.labels, directory)
            outputs.replace_files(directory, "unblinded" if study.unblind else "no_data")
    return results


def simulate_events(*processes: str | Path, output: str | Path, **settings: Any) -> SimulationResult:
    """Simulate dijet events with Pythia 8 and Delphes, and add them to a directory's fileset.

    Args:
        *processes: names of bundled processes, or Pythia cards.
        output: the directory, which may hold earlier simulations.
        **settings: `events`, `seed`, `role`, `signal_xsec`, `pileup`, `energy`, `card`, `delphes` and `workers`, as in
            docs/simulation.md, and the callbacks `on_start(seed, names, event_count)` and
            `on_progress(name, completed_count)`.

    Returns:
        The fileset's path, the seed, and each dataset's event counts and cross-section.

    Raises:
        TnadError: if a card or a setting is invalid, Delphes is missing, or a file would be overwritten.
    """
    from tnad_coffea.simulation.jobs import run_simulation

    return run_simulation(processes, Path(output), **settings)


def list_processes() -> list[str]:
    """Return the names of the processes that `simulate_events` has cards for."""
    from tnad_coffea.simulation.process import BUNDLED_PROCESSES

    return list(BUNDLED_PROCESSES)


def summarise_results(results: Results) -> Summary:
    """Return the efficiencies, cutflows and warnings of a run: the contents of summary.json."""
    from tnad_coffea.stats import summary

    return summary.summarise_results(results)


def format_summary(result: Summary | HuntResult | ScanResult | ExportSummary | StudyResults | SimulationResult) -> str:
    """Return the plain text that a command prints for `result`, without its warnings."""
    # By name, since importing every one of these types would slow each command down.
    match type(result).__name__:
        case "Summary":
            from tnad_coffea.report.terminal import format_run_summary as format_result
        case "HuntResult":
            from tnad_coffea.report.hunt.page import format_hunt_summary as format_result  # type: ignore[assignment]
        case "ScanResult":
            from tnad_coffea.report.scan.page import format_scan_summary as format_result  # type: ignore[assignment]
        case "StudyResults":
            from tnad_coffea.report.study.tables import format_study_summary as format_result  # type: ignore[assignment]
        case _:
            return result.format_summary()  # type: ignore[union-attr]
    return format_result(result)  # type: ignore[arg-type]


def format_training_summary(model: Model) -> str:
    """Return each stage's best epoch and the size of the training set, as plain text."""
    from tnad_coffea.report.model_summary import iter_training_lines

    return "\n".join(iter_training_lines(model))


def format_calibration_summary(model: Model, *, unblind: bool = False) -> str:
    """Return what the calibration covers, as plain text. Of the signal region of collision data, only if `unblind`."""
    from tnad_coffea.report.model_summary import iter_calibration_lines

    return "\n".join(iter_calibration_lines(model, unblind=unblind))


def list_warnings(result: HuntResult) -> list[str]:
    """Return what a reader of a hunt must know before trusting it, the run's own warnings included."""
    from tnad_coffea.report.hunt.page import list_hunt_warnings

    return list_hunt_warnings(result)


@contextlib.contextmanager
def _start_engine(execution: Execution, on_progress: OnProgress | None) -> Iterator[Engine]:
    with execution.start_engine(on_progress) as engine:
        yield engine
    for file in engine.skipped_files.values():
        _emit_warning(file.format_warning(), SkippedFileWarning)


def _write_run(results: Results, output_directory: Path) -> Summary:
    from tnad_coffea.execution.checkpoints import clear_checkpoints
    from tnad_coffea.report.run.page import write_report_page
    from tnad_coffea.storage.manifest import get_blinding_state
    from tnad_coffea.storage.output_directory import UNBLINDED_CHECKPOINTS, OutputDirectory, render_outputs
    from tnad_coffea.storage.results_directory import write_results

    summary = summarise_results(results)
    with render_outputs(output_directory) as directory:
        write_results(results, summary, directory)
        write_report_page(results, summary, directory)
        if results.blinded:
            clear_checkpoints(output_directory / UNBLINDED_CHECKPOINTS)
        OutputDirectory(output_directory, "run").replace_files(directory, get_blinding_state(results))
    return summary


def _derive_outputs[Result](
    command: Command,
    results: Results | str | Path,
    output: str | Path | None,
    compute_result: Callable[[Results], Result],
    write_files: Callable[[Result, Path], None],
) -> Result:
    """Compute a result from a run, and write it as the outputs of `command` if `output` is given."""
    from tnad_coffea.storage.manifest import get_blinding_state
    from tnad_coffea.storage.output_directory import OutputDirectory, SourceRun, render_outputs

    source_run = None
    if isinstance(results, str | Path):
        source_run = SourceRun.from_directory(Path(results))
        results = load_results(results)
    if output is None:
        return compute_result(results)
    outputs = OutputDirectory(Path(output), command)
    blinding = get_blinding_state(results)
    outputs.validate_output(blinding)
    result = compute_result(results)
    with render_outputs(outputs.path) as directory:
        write_files(result, directory)
        outputs.replace_derived_files(directory, blinding, source_run)
    return result


def _validate_model_output(output: str | Path | None, input_model: str | Path | Model | None = None) -> None:
    from tnad_coffea.atomic_write import validate_writable
    from tnad_coffea.models.file import validate_model_output

    if output is None:
        return
    is_file = isinstance(input_model, str | Path) and Path(input_model).exists()
    if is_file and Path(output).exists() and Path(output).samefile(str(input_model)):
        raise ConfigError(f"{output} is the model that is being calibrated. Choose another output with -o.")
    validate_model_output(output)
    validate_writable(Path(output).expanduser().parent, Path(output))


def _get_fit_checkpoints(output: str | Path | None) -> Path | None:
    return None if output is None else Path(output).expanduser().with_name(f".{Path(output).name}.resume")


def _finish_model(model: Model, output: str | Path | None) -> Model:
    from tnad_coffea.execution.checkpoints import clear_checkpoints
    from tnad_coffea.models.file import save_model

    if output is not None:
        save_model(model, output)
    if checkpoint_directory := _get_fit_checkpoints(output):
        clear_checkpoints(checkpoint_directory)
    _warn_if_uncalibrated(model)
    return model


def _warn_if_uncalibrated(model: Model) -> None:
    from tnad_coffea.analysis.scorer import format_uncalibrated_warning

    if model.uncalibrated:
        _emit_warning(format_uncalibrated_warning(model), UncalibratedWarning)


def _emit_warning(message: str, category: type[Warning]) -> None:
    """Attribute the warning to the first caller outside this package and `contextlib`."""
    prefixes = str(Path(__file__).parent), contextlib.__file__.removesuffix(".py")
    warnings.warn(message, category, skip_file_prefixes=prefixes)
