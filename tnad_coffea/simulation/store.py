"""A simulation's output directory: its fileset, cards, logs and used seeds. Concurrent commands may share one.

Every file but fileset.json is created exclusively and never replaced.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import pydantic
from filelock import FileLock

from tnad_coffea.atomic_write import stage_output
from tnad_coffea.errors import ConfigError
from tnad_coffea.settings import format_validation_error
from tnad_coffea.simulation.conditions import DEFAULT_ENERGY, Conditions
from tnad_coffea.simulation.process import BUNDLED_PROCESSES, Process, SimulatedRole, read_process

JOBS_PER_SEED = 1000
MAX_SEED = 900_000_000 // JOBS_PER_SEED - 1  # Pythia's largest seed is 900 million
_REMEDY = "or choose another directory with -o. See docs/simulation.md."


class DatasetMetadata(pydantic.BaseModel, extra="allow"):
    """A simulated dataset's `metadata` in fileset.json. Keys that the user added are preserved."""

    role: str
    xsec: float
    """In pb: Pythia's, unless the user set another."""
    pythia_xsec: float
    generated: int
    card_digest: str
    conditions: Conditions | None = None
    """None in a fileset of release 0.1.0, which had no pile-up and only the CMS card."""

    def add_job(self, generated_count: int, pythia_xsec: float) -> None:
        """Add a job's events, and average its estimate of the cross-section in, weighted by `generated_count`."""
        is_xsec_overridden = self.xsec != self.pythia_xsec
        self.generated += generated_count
        mean_xsec = self.pythia_xsec + (pythia_xsec - self.pythia_xsec) * generated_count / self.generated
        self.pythia_xsec = float(f"{mean_xsec:.7g}")
        if not is_xsec_overridden:
            self.xsec = self.pythia_xsec


class _SimulatedDataset(pydantic.BaseModel):
    files: dict[str, Any]
    metadata: DatasetMetadata


@dataclass(frozen=True)
class SimulationStore:
    """The files of one output directory, which is created when the first seed is reserved."""

    directory: Path

    @property
    def fileset(self) -> Path:
        """The path of fileset.json."""
        return self.directory / "fileset.json"

    def get_log_path(self, job_seed: int) -> Path:
        """Return the path of a job's log, whose existence marks `job_seed` as used."""
        return self.directory / "logs" / f"{job_seed}.log"

    def validate_processes(self, processes: Sequence[Process], role: SimulatedRole | None) -> None:
        """Raise `ConfigError` if adding `processes` would count events twice or overwrite a file of the user's."""
        datasets = self._read_fileset()
        for process in processes:
            metadata = self._get_metadata(datasets, process)
            if metadata and process.reads_lhe:
                raise ConfigError(
                    f"{self.fileset} has {metadata.generated:,} events of {process.name}, and another job would read "
                    f"the same Les Houches events again. Rename the card, {_REMEDY}"
                )
            self._validate_stored_card(process)
        # The backgrounds of a fileset are summed, and each bundled QCD card covers all of QCD.
        names = {process.name for process in processes if (role or process.role) == "background"} | datasets.keys()
        qcd_names = sorted(name for name in names & BUNDLED_PROCESSES.keys() if name.startswith("qcd_"))
        if len(qcd_names) > 1:
            raise ConfigError(
                f"{' and '.join(qcd_names)} overlap, so {self.fileset} would count QCD twice. Use two directories."
            )

    @contextmanager
    def reserve_job_seeds(self, seed: int, job_count: int) -> Iterator[list[int]]:
        """Yield the `job_count` lowest unused job seeds of `seed`. On exit, release those that produced no file."""
        (self.directory / "logs").mkdir(parents=True, exist_ok=True)
        with self._create_lock():
            used_seeds = self._find_job_seeds("*.root") | self._find_job_seeds("logs/*.log")
            candidates = range(seed * JOBS_PER_SEED, (seed + 1) * JOBS_PER_SEED)
            job_seeds = [job_seed for job_seed in candidates if job_seed not in used_seeds][:job_count]
            if len(job_seeds) < job_count:
                raise ConfigError(
                    f"Seed {seed} has {len(job_seeds)} unused job seeds in {self.directory}, and {job_count} are "
                    "needed. Choose another --seed."
                )
            for job_seed in job_seeds:
                self.get_log_path(job_seed).touch(exist_ok=False)
        try:
            yield job_seeds
        finally:
            for job_seed in set(job_seeds) - self._find_job_seeds("*.root"):
                self.get_log_path(job_seed).unlink(missing_ok=True)

    def save_failure_log(self, process: Process, job_seed: int) -> Path:
        """Copy a job's log to logs/NAME.failed, or to NAME.2.failed and so on if that exists, and return the path."""
        log_path = self.get_log_path(job_seed)
        names = (f"{process.name}.failed" if index == 1 else f"{process.name}.{index}.failed" for index in count(1))
        while True:
            path = log_path.with_name(next(names))
            with suppress(FileExistsError), path.open("xb") as file:
                file.write(log_path.read_bytes())
                return path

    def add_file(
        self,
        process: Process,
        path: Path,
        generated_count: int,
        pythia_xsec: float,
        role: SimulatedRole | None = None,
        signal_xsec: float | None = None,
    ) -> DatasetMetadata:
        """Move a job's file into the directory, and list it in the dataset of `process`.

        Args:
            process: the process that the file was generated from.
            path: the file, on the same file system as the directory.
            generated_count: the number of events generated, before the skim.
            pythia_xsec: the job's estimate of the cross-section, in pb.
            role: overrides the dataset's role.
            signal_xsec: overrides the cross-section, in pb, if the dataset is a signal.

        Returns:
            The dataset's updated metadata.
        """
        target_path = self.directory / path.name
        with self._create_lock(), stage_output(self.directory) as staging_directory:
            self.validate_processes([process], role)  # another command may have written since the first check
            if target_path.exists(follow_symlinks=False):
                raise ConfigError(f"{target_path} was created while its job ran. Move it, {_REMEDY}")
            datasets = self._read_fileset()
            metadata = self._get_metadata(datasets, process) or DatasetMetadata(
                role=process.role, xsec=0, pythia_xsec=0, generated=0, card_digest=process.digest
            )
            metadata.conditions = process.conditions
            metadata.add_job(generated_count, pythia_xsec)
            metadata.role = role or metadata.role
            if signal_xsec and metadata.role == "signal":
                metadata.xsec = signal_xsec
            dataset = datasets.setdefault(process.name, {"files": {}})
            files = dataset["files"] | {path.name: "Events"}
            dataset["files"] = dict(sorted(files.items()))
            dataset["metadata"] = metadata.model_dump()
            (staging_directory / self.fileset.name).write_text(json.dumps(datasets, indent=2) + "\n")
            self._save_card(process)
            path.replace(target_path)
        return metadata

    def _get_card_path(self, process: Process) -> Path:
        return self.directory / "cards" / f"{process.name}.cmnd"

    def _validate_stored_card(self, process: Process) -> None:
        path = self._get_card_path(process)
        if not path.exists(follow_symlinks=False):
            return
        if not path.is_file() or read_process(path).digest != process.digest:
            raise ConfigError(f"{path} exists and differs from the card of {process.name}. Move it, {_REMEDY}")

    def _save_card(self, process: Process) -> None:
        """Store the card, unless a file with the same settings, which may be the user's input, is already there."""
        path = self._get_card_path(process)
        path.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError), path.open("xb") as file:
            file.write(process.card.encode())

    def _find_job_seeds(self, pattern: str) -> set[int]:
        suffixes = (path.stem.rpartition("_")[2] for path in self.directory.glob(pattern))
        return {int(suffix) for suffix in suffixes if suffix.isdecimal()}

    def _read_fileset(self) -> dict[str, Any]:
        """Return the datasets of fileset.json, which must be absent, empty or written by `tnad simulate`."""
        if not self.fileset.exists(follow_symlinks=False):
            return {}
        try:
            datasets = pydantic.TypeAdapter(dict[str, Any]).validate_json(self.fileset.read_bytes())
        except pydantic.ValidationError as error:
            cause = format_validation_error(error)
            raise ConfigError(f"{self.fileset} is not a fileset ({cause}). Repair it, {_REMEDY}") from error
        has_only_user_datasets = bool(datasets) and not any(map(_parse_metadata, datasets.values()))
        if has_only_user_datasets or self.fileset.is_symlink():
            raise ConfigError(f"{self.fileset} was not written by `tnad simulate`. Move it, {_REMEDY}")
        return datasets

    def _get_metadata(self, datasets: dict[str, Any], process: Process) -> DatasetMetadata | None:
        if process.name not in datasets:
            return None
        metadata = _parse_metadata(datasets[process.name])
        if metadata is None or metadata.card_digest != process.digest:
            raise ConfigError(
                f"{self.fileset} has a dataset {process.name} that was not generated from this card. "
                f"Rename the card, {_REMEDY}"
            )
        conditions = metadata.conditions or Conditions(energy=process.own_energy or DEFAULT_ENERGY)
        if conditions != process.conditions:
            raise ConfigError(
                f"{self.fileset} has a dataset {process.name} with {conditions.describe()}, and the new events would "
                f"have {process.conditions.describe()}. Give the same --energy, --pileup and --card, {_REMEDY}"
            )
        return metadata

    def _create_lock(self) -> FileLock:
        # With preserve_lock_file, an existing file of this name is neither modified nor removed.
        return FileLock(self.directory / ".lock", preserve_lock_file=True)


def _parse_metadata(dataset: Any) -> DatasetMetadata | None:
    """Return the metadata of a fileset entry, or None if `tnad simulate` did not write that entry."""
    try:
        return _SimulatedDataset.model_validate(dataset).metadata
    except pydantic.ValidationError:
        return None
