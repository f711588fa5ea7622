"""Progress and warnings: a bar in a terminal, or an occasional line in a log."""

import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from tnad_coffea.errors import TnadWarning

LOG_INTERVAL_SECONDS = 15


class ProgressDisplay:
    """Shows one task at a time. Its methods are the callbacks that the functions of `api` take."""

    def __init__(self) -> None:
        self._console = Console()
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        self._bar = Progress(*columns, console=self._console, transient=True)
        self._task = self._bar.add_task("")
        self._last_line_time = time.monotonic()
        self._last_epoch_line = ""

    def report_reading(self, unit: str, completed: int, total: int) -> None:
        """Show how many files are open, or what fraction of the events is read. An event count could unblind a skim."""
        if unit == "files resumed":
            print(f"Resuming: {completed:,} of {total:,} files were already read, in whole or in part.", flush=True)
            return
        amount = f"{completed:,} of {total:,}" if unit == "files" else f"{completed / max(total, 1):.0%} of the"
        if completed < total:
            self._update_task(f"Read {amount} {unit}", completed, total)
        else:
            self.finish_task()

    def report_epoch(self, stage: str, epoch: int, max_epochs: int, loss: float) -> None:
        """Show a stage of training. Its first and last epochs stay in the log."""
        if epoch == 1:
            self.finish_task()
            self._last_line_time = -float("inf")
        line = f"{stage}: epoch {epoch} of at most {max_epochs}, best validation loss {loss:.4f}"
        is_printed = self._update_task(line, epoch, max_epochs)
        self._last_epoch_line = "" if is_printed else line

    def report_step(self, description: str, completed: int = 0, total: int | None = None) -> None:
        """Show any other step; one without a `total` has no known length."""
        self._update_task(description, completed, total)

    def finish_task(self) -> None:
        """Remove the bar."""
        self._bar.live.stop()
        self._bar.reset(self._task)
        if self._last_epoch_line:
            print(self._last_epoch_line, flush=True)
        self._last_epoch_line = ""

    def _update_task(self, description: str, completed: int, total: int | None) -> bool:
        """Return whether a line was printed."""
        if self._console.is_terminal:
            self._bar.tasks[0].total = total
            self._bar.update(self._task, description=description, completed=completed)
            self._bar.start()
            return False
        if time.monotonic() < self._last_line_time + LOG_INTERVAL_SECONDS:
            return False
        print(description, flush=True)
        self._last_line_time = time.monotonic()
        return True


@contextmanager
def show_progress() -> Iterator[ProgressDisplay]:
    """Yield a display, and afterwards print the `TnadWarning`s that the block raised."""
    display = ProgressDisplay()
    with warnings.catch_warnings(record=True, action="always", category=TnadWarning) as records:
        try:
            yield display
        finally:
            display.finish_task()
    print_warnings(dict.fromkeys(str(record.message) for record in records))


def print_warnings(messages: Iterable[str]) -> None:
    """Print each message to standard error, as text and never as markup."""
    for message in messages:
        Console(stderr=True).print(Text.assemble(("warning: ", "bold yellow"), message), soft_wrap=True)
