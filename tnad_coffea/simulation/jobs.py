"""Split a simulation into jobs, each with its own seed and file, and run them in parallel."""

import secrets
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

import loky
from pydantic import Field

from tnad_coffea.atomic_write import annotate_write_errors
from tnad_coffea.errors import ConfigError
from tnad_coffea.settings import Settings, read_settings
from tnad_coffea.simulation.conditions import DEFAULT_ENERGY, Conditions
from tnad_coffea.simulation.detector import DetectorCard
from tnad_coffea.simulation.generator import GenerationError, Generator
from tnad_coffea.simulation.nanoaod import EventCounts, write_nanoaod
from tnad_coffea.simulation.process import Process, SimulatedRole, read_process
from tnad_coffea.simulation.results import DatasetUpdate, SimulationResult
from tnad_coffea.simulation.store import JOBS_PER_SEED, MAX_SEED, SimulationStore

TARGET_JOB_SIZE = 1000  # Pythia's start-up costs as much as 100 events
MAX_JOB_SIZE = 20_000  # a job's events are held in memory to be written
TARGET_JOB_COUNT = 32
MAX_EVENTS = JOBS_PER_SEED * MAX_JOB_SIZE
MAX_LHE_EVENTS = 200_000
MAX_PILEUP = 1000
LIBRARY_SIZE_RANGE = (200, 5000)  # between these, the library has as many events as the jobs

type OnStart = Callable[[int, Sequence[str], int], None]
"""Receives the seed, the process names and the event count of each process."""
type OnProgress = Callable[[str, int], None]
"""Receives a process name, and the number of events that all its jobs have completed."""


class SimulationSettings(Settings):
    """The size of a simulation, and how its datasets are listed in the fileset."""

    events: int = Field(default=1000, ge=1, le=MAX_EVENTS)
    seed: int = Field(default_factory=lambda: 1 + secrets.randbelow(MAX_SEED), ge=1, le=MAX_SEED)
    """Random by default, so that a training directory and a test directory contain different events."""
    workers: int = Field(default_factory=loky.cpu_count, ge=1)
    role: SimulatedRole | None = None
    signal_xsec: float | None = Field(default=None, gt=0)
    """In pb. Overrides Pythia's."""
    pileup: float | None = Field(default=None, ge=0, le=MAX_PILEUP)
    energy: float | None = Field(default=None, ge=1, le=200)
    """In TeV."""


@dataclass(frozen=True)
class _Job:
    process: Process
    event_count: int
    seed: int


def run_simulation(
    processes: Sequence[str | Path],
    output_directory: Path,
    *,
    events: int | None = None,
    seed: int | None = None,
    role: SimulatedRole | None = None,
    signal_xsec: float | None = None,
    pileup: float | None = None,
    energy: float | None = None,
    card: str | Path | None = None,
    delphes: str | Path | None = None,
    workers: int | None = None,
    on_start: OnStart = lambda *_: None,
    on_progress: OnProgress = lambda *_: None,
) -> SimulationResult:
    """Generate events of each process, and add them to the fileset in `output_directory`.

    Jobs that finish stay in the fileset even if another one fails. None selects an argument's default.

    Args:
        processes: names of bundled processes, or paths of Pythia cards.
        output_directory: created if it is missing.
        events: the number to generate of each process.
        seed: from 1 to 899,999; random by default.
        role: overrides the role that each card implies.
        signal_xsec: the signals' cross-section in pb; Pythia's by default.
        pileup: the mean number of additional collisions; by default the Delphes card's, or none.
        energy: in TeV; by default each Pythia card's, or 13.
        card: the path of a Delphes card; by default Delphes's CMS card.
        delphes: the path of `DelphesPythia8`; looked up on PATH by default.
        workers: the number of concurrent jobs; one for each core by default.
        on_start: called once, after validation and before the first job.
        on_progress: called from worker threads, one call at a time.

    Raises:
        ConfigError: if an argument or a card is invalid, if Delphes is missing, or if a file of the user's would be
            overwritten.
        OutputError: if `output_directory` cannot be written.
    """
    settings = read_settings(
        SimulationSettings,
        None,
        docs_page="docs/simulation.md",
        events=events,
        seed=seed,
        role=role,
        signal_xsec=signal_xsec,
        pileup=pileup,
        energy=energy,
        workers=workers,
    )
    cards = [read_process(source) for source in processes]
    names = [card.name for card in cards]
    _validate_processes(cards, settings)
    generator = Generator.find_installation(Path(delphes) if delphes else None)
    detector = DetectorCard.from_file(Path(card).expanduser() if card else generator.cms_card)
    cards = [_set_conditions(process, settings, detector, generator) for process in cards]
    detector.extend(cards[0].conditions.pileup)  # raises before anything is written
    job_plan = _plan_jobs(cards, settings.events)
    store = SimulationStore(output_directory)
    with annotate_write_errors(output_directory):
        store.validate_processes(cards, settings.role)
        with store.reserve_job_seeds(settings.seed, len(job_plan)) as job_seeds:
            jobs = [_Job(*planned, job_seed) for planned, job_seed in zip(job_plan, job_seeds, strict=True)]
            on_start(settings.seed, names, settings.events)
            with _prepare_detectors(jobs, detector, generator, output_directory) as detectors:
                updates = _JobRunner(settings, generator, detectors, store, on_progress).run_jobs(jobs)
    return SimulationResult(store.fileset, settings.seed, {name: _merge_updates(updates[name]) for name in names})


def compute_job_sizes(event_count: int) -> list[int]:
    """Split `event_count` almost equally. The worker count is no input, so a seed is reproducible on any machine.

    >>> compute_job_sizes(2500)
    [834, 833, 833]
    """
    job_count = min(ceil(event_count / TARGET_JOB_SIZE), TARGET_JOB_COUNT)
    job_count = max(job_count, ceil(event_count / MAX_JOB_SIZE))
    size, remainder = divmod(event_count, job_count)
    return [size + (index < remainder) for index in range(job_count)]


def _validate_processes(processes: Sequence[Process], settings: SimulationSettings) -> None:
    if not processes:
        raise ConfigError("No process was given. Name a bundled process or a Pythia card; see docs/simulation.md.")
    [(name, occurrence_count)] = Counter(process.name for process in processes).most_common(1)
    if occurrence_count > 1:
        raise ConfigError(f"{occurrence_count} processes are named {name}. Give each once, under a unique name.")
    if settings.events > MAX_LHE_EVENTS and any(process.reads_lhe for process in processes):
        raise ConfigError(f"A Les Houches file is read by one job, of at most {MAX_LHE_EVENTS:,} events. Split it.")
    for process in processes:
        if settings.energy and process.own_energy not in (None, settings.energy):
            raise ConfigError(
                f"The card of {process.name} sets Beams:eCM to {process.own_energy:g} TeV, and --energy is "
                f"{settings.energy:g}. Remove one of them."
            )


def _set_conditions(
    process: Process, settings: SimulationSettings, detector: DetectorCard, generator: Generator
) -> Process:
    is_default_detector = detector.digest == DetectorCard.from_file(generator.cms_card).digest
    conditions = Conditions(
        energy=settings.energy or process.own_energy or DEFAULT_ENERGY,
        pileup=(detector.own_pileup or 0) if settings.pileup is None else settings.pileup,
        detector_digest=None if is_default_detector else detector.digest,
    )
    return replace(process, conditions=conditions)


@contextmanager
def _prepare_detectors(
    jobs: Sequence[_Job], detector: DetectorCard, generator: Generator, output_directory: Path
) -> Iterator[dict[Conditions, str]]:
    """Yield the Delphes card for each of the jobs' conditions. Their minimum-bias libraries exist until exit."""
    event_count = sum(job.event_count for job in jobs)
    library_size = min(max(event_count, LIBRARY_SIZE_RANGE[0]), LIBRARY_SIZE_RANGE[1])
    with TemporaryDirectory(prefix=".tnad-", dir=output_directory) as scratch_directory:
        detectors = {}
        for index, conditions in enumerate(dict.fromkeys(job.process.conditions for job in jobs)):
            library = None
            if conditions.pileup or detector.own_pileup is not None:
                library = Path(scratch_directory, f"{index}.pileup").absolute()
                generator.generate_library(conditions.energy, library_size, jobs[0].seed, library)
            detectors[conditions] = detector.extend(conditions.pileup, library)
        yield detectors


def _plan_jobs(processes: Sequence[Process], event_count: int) -> list[tuple[Process, int]]:
    """Return each job's process and event count."""
    job_sizes = compute_job_sizes(event_count)
    return [(process, size) for process in processes for size in ([event_count] if process.reads_lhe else job_sizes)]


class _JobRunner:
    """Runs jobs on a thread pool, sums their progress, and cancels all of them when one fails."""

    def __init__(
        self,
        settings: SimulationSettings,
        generator: Generator,
        detectors: dict[Conditions, str],
        store: SimulationStore,
        on_progress: OnProgress,
    ) -> None:
        self._settings = settings
        self._generator = generator
        self._detectors = detectors
        self._store = store
        self._on_progress = on_progress
        self._cancellation = threading.Event()
        self._progress_lock = threading.Lock()
        self._completed_by_job = Counter[int]()
        self._completed_by_process = Counter[str]()

    def run_jobs(self, jobs: Sequence[_Job]) -> dict[str, list[DatasetUpdate]]:
        """Return each job's update, grouped by process name."""
        updates: dict[str, list[DatasetUpdate]] = {job.process.name: [] for job in jobs}
        with ThreadPoolExecutor(self._settings.workers) as pool:
            try:
                names = {pool.submit(self._run_or_cancel_others, job): job.process.name for job in jobs}
                for future in as_completed(names):
                    if not isinstance(future.exception(), CancelledError):  # the failed job raises in a later iteration
                        updates[names[future]].append(future.result())
            finally:
                self._cancellation.set()
        return updates

    def _run_or_cancel_others(self, job: _Job) -> DatasetUpdate:
        try:
            return self._run_job(job)
        except BaseException:
            self._cancellation.set()
            raise

    def _run_job(self, job: _Job) -> DatasetUpdate:
        name = job.process.name
        report_progress = partial(self._report_progress, job)
        report_progress(0)
        with TemporaryDirectory(prefix=".tnad-", dir=self._store.directory) as scratch_directory:
            delphes_path = Path(scratch_directory, "delphes.root")
            nanoaod_path = Path(scratch_directory, f"{name}_{job.seed}.root")
            log_path = self._store.get_log_path(job.seed)
            detector = self._detectors[job.process.conditions]
            try:
                xsec = self._generator.generate_events(
                    job.process, detector, job.event_count, job.seed, delphes_path, log_path, report_progress
                )
            except GenerationError as error:
                log_path = self._store.save_failure_log(job.process, job.seed)
                message = f"Could not simulate {name} ({error}). Check its card; the log is {log_path}."
                raise GenerationError(message) from None
            report_progress(job.event_count)
            counts = write_nanoaod(delphes_path, nanoaod_path, job.seed)
            metadata = self._store.add_file(
                job.process, nanoaod_path, counts.generated, xsec, self._settings.role, self._settings.signal_xsec
            )
        return DatasetUpdate(counts, metadata)

    def _report_progress(self, job: _Job, completed_count: int) -> None:
        if self._cancellation.is_set():
            raise CancelledError
        name = job.process.name
        with self._progress_lock:
            self._completed_by_process[name] += completed_count - self._completed_by_job[job.seed]
            self._completed_by_job[job.seed] = completed_count
            self._on_progress(name, self._completed_by_process[name])


def _merge_updates(updates: Sequence[DatasetUpdate]) -> DatasetUpdate:
    generated_count = sum(update.counts.generated for update in updates)
    stored_count = sum(update.counts.stored for update in updates)
    latest_update = max(updates, key=lambda update: update.metadata.generated)
    return DatasetUpdate(EventCounts(generated_count, stored_count), latest_update.metadata)
