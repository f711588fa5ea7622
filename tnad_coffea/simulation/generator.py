"""Find and run the `DelphesPythia8` program."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tnad_coffea.errors import ConfigError
from tnad_coffea.simulation.conditions import Conditions
from tnad_coffea.simulation.process import GEV_PER_TEV, Process

PROGRAM = "DelphesPythia8"
LIBRARY_PROGRAM = "root2pileup"
CMS_CARD = Path("cards/delphes_card_CMS.tcl")
MB_TO_PB = 1e9
# Delphes 3.5.1's SimpleCalorimeter reads past the end of a vector, for a quantity that we do not store. With pile-up
# that crashes some jobs, unless glibc keeps unused address space above the heap.
MALLOC_SETTINGS = {"MALLOC_TOP_PAD_": str(2**29)}

MINIMUM_BIAS = Process("minimum_bias", "SoftQCD:inelastic = on")
PARTICLE_WRITER = """
set ExecutionPath TreeWriter
module TreeWriter TreeWriter {
  add Branch Delphes/stableParticles Particle GenParticle
}
"""
PYTHIA_DEFAULTS = """\
Next:numberCount = 0
Next:numberShowEvent = 0
"""
PROGRESS_PATTERN = re.compile(r"\*\* (\d+) events processed\s*")
CROSS_SECTION_PATTERN = re.compile(r"^ \| sum .*\| +(\S+) +\S+ +\|$", re.MULTILINE)
# In order of priority. The line after an error in the card quotes the command. Pythia also logs errors that it
# recovers from, so a "PYTHIA Error in" line counts only when an abort follows it.
ERROR_PATTERNS = (
    r"PYTHIA Error: (.*?):*\n(.*)",
    r"PYTHIA Error in (.*)\n PYTHIA Abort",
    r"PYTHIA Abort from (.*)",
    r"\*\* ERROR: (.*)",
    r"(Event generation aborted prematurely)",
)


class GenerationError(ConfigError):
    """Pythia or Delphes failed."""


@dataclass(frozen=True)
class Generator:
    """An installation of Delphes with Pythia 8."""

    program: Path
    cms_card: Path
    pythia_data: Path | None
    """None if Pythia is installed under another prefix, in which case `PYTHIA8DATA` locates it."""

    @classmethod
    def find_installation(cls, program: Path | None = None) -> Self:
        """Return the installation that contains `program`, or else the `DelphesPythia8` on PATH.

        Raises:
            ConfigError: if the program or its CMS card is missing.
        """
        executable = shutil.which(program.absolute() if program else PROGRAM)
        if executable is None:
            cause = f"{program} is not an executable" if program else f"{PROGRAM} is not on PATH"
            raise ConfigError(
                f"{cause}. Install it with `micromamba create -p DIR -c conda-forge delphes` (2.5 GB), then append "
                f"DIR/bin to PATH or pass --delphes DIR/bin/{PROGRAM}. See docs/simulation.md."
            )
        path = Path(executable).resolve()
        prefix = path.parents[1] if path.parent.name == "bin" else path.parent  # an installation, or a build directory
        if not (prefix / CMS_CARD).is_file():
            raise ConfigError(f"{prefix / CMS_CARD} is missing. Use a complete Delphes, such as conda-forge's.")
        pythia_data = prefix / "share/Pythia8/xmldoc"
        return cls(path, prefix / CMS_CARD, pythia_data if pythia_data.is_dir() else None)

    def generate_events(
        self,
        process: Process,
        detector: str,
        event_count: int,
        seed: int,
        output_path: Path,
        log_path: Path,
        on_progress: Callable[[int], None],
    ) -> float:
        """Write a Delphes file to `output_path`, and its detector and Pythia cards to the same directory.

        `detector` is the text of a Delphes card. `on_progress` receives the number of completed events; if it raises,
        the subprocess is killed.

        Returns:
            Pythia's cross-section, in pb.

        Raises:
            GenerationError: if the program fails, or reports no positive cross-section.
        """
        detector_card = output_path.with_suffix(".tcl")
        detector_card.write_text(f"{detector}set RandomSeed {seed}\n", encoding="utf-8")
        job_settings = f"Main:numberOfEvents = {event_count}\nRandom:setSeed = on\nRandom:seed = {seed}\n"
        pythia_card = output_path.with_suffix(".cmnd")
        # The job settings follow the card to override it, and precede it in case it ends in an unclosed comment.
        defaults = f"{PYTHIA_DEFAULTS}Beams:eCM = {GEV_PER_TEV * process.conditions.energy:g}\n"
        pythia_card.write_text(f"{defaults}{job_settings}{process.card}\n{job_settings}", encoding="utf-8")
        exit_status = self._run_program([detector_card, pythia_card, output_path], log_path, on_progress)

        log = log_path.read_text(encoding="utf-8")
        match = CROSS_SECTION_PATTERN.search(log)
        xsec = float(match[1]) * MB_TO_PB if match else 0.0
        if exit_status or "aborted prematurely" in log or not xsec > 0:
            raise GenerationError(_find_error_message(log, exit_status))
        return xsec

    def generate_library(self, energy: float, event_count: int, seed: int, output_path: Path) -> None:
        """Write minimum-bias events at `energy` TeV to `output_path`, as Delphes's `PileUpMerger` reads them.

        Raises:
            GenerationError: if a program fails.
        """
        process = replace(MINIMUM_BIAS, conditions=Conditions(energy=energy))
        root_path = output_path.with_suffix(".root")
        log_path = output_path.with_suffix(".log")
        self.generate_events(process, PARTICLE_WRITER, event_count, seed, root_path, log_path, lambda _: None)
        converter = replace(self, program=self.program.with_name(LIBRARY_PROGRAM))
        if exit_status := converter._run_program([output_path, root_path], log_path, lambda _: None):
            raise GenerationError(_find_error_message(log_path.read_text(encoding="utf-8"), exit_status))
        root_path.unlink()

    def _run_program(self, arguments: list[Path], log_path: Path, on_progress: Callable[[int], None]) -> int:
        """Return the exit status. The program's output goes to `log_path`, except for its progress lines."""
        with log_path.open("w", encoding="utf-8", buffering=1) as log, self._start_program(arguments) as child:
            try:
                for line in child.stdout or ():
                    if progress := PROGRESS_PATTERN.match(line):
                        on_progress(int(progress[1]))
                    log.write(PROGRESS_PATTERN.sub("", line))
            except BaseException:
                child.kill()
                raise
        return child.returncode

    def _start_program(self, arguments: list[Path]) -> subprocess.Popen[str]:
        environment = (
            MALLOC_SETTINGS | os.environ | ({"PYTHIA8DATA": str(self.pythia_data)} if self.pythia_data else {})
        )
        try:
            return subprocess.Popen(
                [self.program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise ConfigError(f"Cannot start {self.program}: {error.strerror}. See docs/simulation.md.") from error


def _find_error_message(log: str, exit_status: int) -> str:
    for pattern in ERROR_PATTERNS:
        if match := re.search(pattern, log):
            return ": ".join(group.strip() for group in match.groups())
    return f"exit status {exit_status}" if exit_status else "no cross-section was reported"
