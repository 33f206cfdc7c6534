"""One display for a whole build, in place of Snakemake's output, which goes to a log."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from math import isnan, nan
from pathlib import Path
from threading import Event, Thread
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from bindlib.errors import BindlibError

_JOBS_DONE = re.compile(r"(\d+) of (\d+) steps")
_JOBS_PLANNED = re.compile(r"total\s+(\d+)$")
_RULE = re.compile(r"(?:local)?rule (\w+):$")
_WARNING = re.compile(r"(?:Warning: |Left undone: |Out of memory).*")
_FAILED_LOG = re.compile(r"^Error in rule (\w+):\n(?:    .*\n)*?    log: (.+?)(?:, .*| \(check log.*)$", re.MULTILINE)
_STAGES = {
    "fetch_model": "fetching a model",
    "dataset": "trying the prompts",
    "pairs": "trying the prompts",
    "localize": "finding ℓ",
    "gate": "judging the conditions",
    "patch": "patching",
    "fit": "fitting",
    "_train": "training",
    "tabulate": "counting",
    "summarize": "counting",
    "fetch_authors": "reading the authors' data",
    "fit_authors": "fitting",
}
_TICK, _FIRST_PAUSE, _PAUSE_GROWTH = 0.25, 10, 1.15  # seconds; a log's lines come ever more rarely
_ESTIMATING = 0.02  # the share of the time that may go to planning anew
_SHOWN_LINES = 25  # of a failed job's log


class Display:
    """`model_seconds` estimates the model's work that is left, or gives NaN."""

    def __init__(self, log: Path, model_seconds: Callable[[], float]) -> None:
        self.log, self.model_seconds = log, model_seconds
        self.done, self.total, self.stage = 0, 0, "planning"
        self._said: set[str] = set()
        self._started = self._next_estimate = self._estimated_at = time.monotonic()
        self._estimate = nan
        self._next_line, self._pause = self._started + _FIRST_PAUSE, float(_FIRST_PAUSE)
        self._after_models: tuple[float, int] | None = None  # when the model's work ran out, and the jobs done then

    @contextmanager
    def showing(self) -> Iterator[None]:
        """Within it, all that this process and its jobs print goes to the log."""
        ended = Event()
        with _redirected(self.log) as terminal, self.log.open(errors="replace") as output:
            thread = Thread(target=self._follow, args=(output, terminal, ended), daemon=True)
            thread.start()
            try:
                yield
            finally:
                sys.stdout.flush()
                ended.set()
                thread.join()

    def causes(self) -> Iterator[str]:
        """The end of each failed job's log, or else of Snakemake's own output."""
        text = self.log.read_text(errors="replace")
        logs = {rule: Path(path) for rule, path in _FAILED_LOG.findall(text) if Path(path).is_file()}
        tails = {_tail(path.read_text(errors="replace")): (rule, path) for rule, path in logs.items()}
        for tail, (rule, path) in tails.items():
            yield f"A job of the rule {rule} failed. Its log is {path}.\n{tail}"
        if not tails or not all(tails):
            yield _tail(text.rpartition("Building DAG of jobs...")[2])

    def _follow(self, output: TextIO, terminal: TextIO, ended: Event) -> None:
        console, unread = Console(file=terminal, markup=False, highlight=False, emoji=False, soft_wrap=True), ""
        columns = TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}", markup=False)
        bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
        task = bar.add_task("", total=None)
        with ExitStack() as stack:
            if is_live := console.is_interactive:
                stack.enter_context(bar)
            is_last = False
            while not is_last:
                is_last = ended.wait(_TICK)
                *lines, unread = (unread + output.read()).split("\n")
                for warning in filter(None, map(self._read, lines)):
                    console.print(warning)
                if self.total and not is_last:
                    bar.update(task, description=(state := self._state()), completed=self.done, total=self.total)
                    if not is_live and self._is_time_for_a_line():
                        console.print(f"{_duration(time.monotonic() - self._started)}: {state}")

    def _read(self, line: str) -> str | None:
        """Take in a line of Snakemake's, and give it back if it is a new warning."""
        if found := _JOBS_DONE.match(line):
            self.done, self.total = map(int, found.groups())
        elif found := _JOBS_PLANNED.match(line):
            self.total = int(found[1])
        elif found := _RULE.match(line):
            self.stage = _STAGES.get(found[1], "drawing")
        elif (found := _WARNING.search(line)) and found[0] not in self._said:
            self._said.add(found[0])
            return found[0]
        return None

    def _state(self) -> str:
        seconds = self._seconds_left()
        left = "time left not yet known" if isnan(seconds) else f"about {_duration(seconds)} left"
        return f"{self.done} of {self.total} jobs done, {self.stage}; {left}"

    def _seconds_left(self) -> float:
        """The model's work by its measured rate, and the other jobs by how long theirs have taken since it ended."""
        now = time.monotonic()
        if now >= self._next_estimate and self._estimate != 0:
            with suppress(BindlibError, OSError):  # a job may be replacing a file just now
                if (estimate := self.model_seconds()) != self._estimate:
                    self._estimate, self._estimated_at = estimate, now
            self._next_estimate = now + max(5, (time.monotonic() - now) / _ESTIMATING)
        if self._estimate != 0:
            return max(self._estimate - (now - self._estimated_at), self._estimate / 2) + self.total - self.done
        since, done = self._after_models = self._after_models or (now, self.done)
        return (self.total - self.done) * (now - since + 1) / (self.done - done + 1)

    def _is_time_for_a_line(self) -> bool:
        if (now := time.monotonic()) < self._next_line:
            return False
        self._pause *= _PAUSE_GROWTH
        self._next_line = now + self._pause
        return True


@contextmanager
def _redirected(log: Path) -> Iterator[TextIO]:
    """By descriptor, so that the jobs' output follows. It gives the stream that was standard error."""
    with (
        log.open("ab") as file,
        os.fdopen(os.dup(1), "wb") as out,
        os.fdopen(os.dup(2), "w", errors="replace") as error,
    ):
        try:
            for descriptor in (1, 2):
                os.dup2(file.fileno(), descriptor)
            yield error
        finally:
            os.dup2(out.fileno(), 1)
            os.dup2(error.fileno(), 2)


def _tail(text: str) -> str:
    lines = [line for line in text.strip().splitlines() if not re.search(r": \d+ of \d+ \w+ in \d+ s", line)]
    return "\n".join(lines[-_SHOWN_LINES:])


def _duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 90
        else f"{seconds / 60:.0f} min"
        if seconds < 5400
        else f"{seconds / 3600:.1f} h"
    )
