"""A process to simulate: a bundled Pythia card, or the user's own."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tnad_coffea.errors import ConfigError
from tnad_coffea.names import make_safe_names
from tnad_coffea.simulation.conditions import Conditions

BUNDLED_PROCESSES = {path.stem: path for path in sorted(Path(__file__).with_name("cards").glob("*.cmnd"))}
"""The bundled cards, by process name."""
MAX_CARD_BYTES = 1_000_000
GEV_PER_TEV = 1000
SimulatedRole = Literal["background", "signal"]


@dataclass(frozen=True)
class Process:
    """A Pythia card, the conditions that it runs under, and the name of the dataset that is generated from it."""

    name: str
    card: str
    conditions: Conditions = field(default_factory=Conditions)

    @property
    def settings(self) -> list[str]:
        """The card's commands as `key=value` in lower case, without whitespace or comments."""
        text = re.sub(r"(?ms)^\s*/\*.*?^\s*\*/", "", self.card)
        lines = [line.strip() for line in text.lower().splitlines()]
        commands = [re.split("[!#]", line)[0].strip() for line in lines if line[:1].isalnum()]
        return [re.sub(r"\s*=\s*|\s+", "=", command) for command in commands]

    @property
    def digest(self) -> str:
        """A hash that is equal for cards that differ only in comments and whitespace."""
        return hashlib.sha256("\n".join(self.settings).encode()).hexdigest()[:16]

    @property
    def role(self) -> SimulatedRole:
        """`background` if the card enables a `HardQCD` process, otherwise `signal`."""
        return "background" if self._has_setting(r"hardqcd:\w+=(on|true|yes|ok|1)$") else "signal"

    @property
    def reads_lhe(self) -> bool:
        """Whether the hard events come from a Les Houches file, and are therefore independent of the seed."""
        return self._has_setting("beams:lhef=")

    @property
    def own_energy(self) -> float | None:
        """The collision energy in TeV, if the card sets one."""
        matches = (re.fullmatch(r"beams:ecm=(\d+\.?\d*(e\+?\d+)?)", line) for line in reversed(self.settings))
        return next((float(match[1]) / GEV_PER_TEV for match in matches if match), None)

    def _has_setting(self, pattern: str) -> bool:
        return any(re.match(pattern, line) for line in self.settings)


def read_process(source: str | Path) -> Process:
    """Return a bundled process by its name, or read a Pythia card from its path.

    Raises:
        ConfigError: if `source` is neither, cannot be read, or has subruns.
    """
    if "://" in str(source):  # the message omits the URL, which may contain a credential
        raise ConfigError("A process is a URL. Download the card and give its path; see docs/simulation.md.")
    path = BUNDLED_PROCESSES.get(str(source), Path(source))
    if not path.is_file():
        raise ConfigError(
            f"{source} is neither a file nor a bundled process. "
            f"Give a Pythia card or one of {', '.join(BUNDLED_PROCESSES)}."
        )
    [name] = make_safe_names([path.stem])
    process = Process(name, read_card_text(path, "Pythia"))
    if any(line.startswith("main:subrun=") for line in process.settings):
        raise ConfigError(f"{source} has subruns, which DelphesPythia8 ignores. Write one card for each subrun.")
    return process


def read_card_text(path: Path, program: str) -> str:
    """Return the text of a card for `program`. Raises `ConfigError` unless it is a small, readable text file."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CARD_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check its path and permissions.") from error
    if len(content) > MAX_CARD_BYTES or b"\0" in content:
        raise ConfigError(f"{path} is not a {program} card, which is text of under 1 MB. See docs/simulation.md.")
    return content.decode("utf-8-sig", errors="replace")
