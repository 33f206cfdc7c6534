"""One display for a whole build, in place of Snakemake's output, which goes to a log."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from math import isnan, nan
from pathlib import Path
from threading import Event, Thread
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from bindlib.commands.jobs import Jobs
from bindlib.errors import BindlibError

_WARNING = re.compile(r"(?:Warning: |Note: |Left undone: |Out of memory).*")  # as bindlib's own jobs print them
_STAGES = {
    "fetch_model": "fetching a model",
    "dataset": "trying the prompts",
    "localize": "finding ℓ",
    "gate": "judging the conditions",
    "patch": "patching",
    "fit": "fitting",
    "_train": "searching or training",
    "tabulate": "counting",
    "_step": "preparing data",
    "_heavy_step": "fitting",
}
_TICK, _FIRST_PAUSE, _PAUSE_GROWTH = 0.25, 10, 1.15  # seconds; a log's lines come ever more rarely
_MEASURING = 0.02  # the share of the time that may go to measuring the work that is left
_LEAST_SHOWN = 90  # seconds left; less than this could be outlasted by loading one more model
_SHOWN_LINES = 25  # of a failed job's log


class Countdown:
    """The time that some work will still take, at the speed at which it has been seen to shrink.

    The clock starts when the work first shrinks, so waiting in a queue and loading a model do not count.
    """

    def __init__(self) -> None:
        self._changes: list[tuple[float, float]] = []  # when each new amount of work was first seen

    def note(self, now: float, work: float) -> None:
        if isnan(work) or (self._changes and work > self._changes[-1][1]):
            self._changes.clear()
        elif not self._changes or work < self._changes[-1][1]:
            self._changes.append((now, work))

    def seconds(self, now: float) -> float:
        if len(self._changes) < 3:
            return nan
        (began, at_first), (_, left) = self._changes[1], self._changes[-1]
        return left * (now - began) / (at_first - left)


class Display:
    """`work_left` gives the arithmetic of all replicates that are missing, or NaN."""

    def __init__(self, log: Path, work_left: Callable[[], float]) -> None:
        self.log, self.work_left, self.jobs = log, work_left, Jobs()
        self._said: set[str] = set()
        self._started = self._next_measurement = time.monotonic()
        self._next_line, self._pause = self._started + _FIRST_PAUSE, float(_FIRST_PAUSE)
        self._countdown = Countdown()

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

    def causes(self) -> list[str]:
        """The end of one failed job's log for each rule, or else the error that stopped Snakemake or the planning."""
        causes = {}
        for rule, job in {job.rule_name: job for job in self.jobs.failed.values()}.items():
            tail = f"{_tail(Path(job.log[0]))}\n{job.rule_msg or ''}".strip()  # SLURM says there why it ended a job
            causes[tail] = f"A job of the rule {rule} failed. Its log is {job.log[0]}.\n{tail}"
        if causes and all(causes):
            return list(causes.values())
        return [*causes.values(), *(self.jobs.errors or [_last_error(self.log)])]

    def _follow(self, output: TextIO, terminal: TextIO, ended: Event) -> None:
        console, unread = Console(file=terminal, markup=False, highlight=False, emoji=False, soft_wrap=True), ""
        columns = TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}", markup=False)
        bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
        task, jobs, is_last = bar.add_task("", total=None), self.jobs, False
        with bar if console.is_interactive else nullcontext():
            while not is_last:
                is_last = ended.wait(_TICK)
                lines, _, unread = (unread + output.read()).rpartition("\n")
                for warning in _WARNING.findall(lines):
                    if warning not in self._said:
                        self._said.add(warning)
                        console.print(warning)
                if not is_last and (state := self._state()):
                    bar.update(task, description=state, completed=jobs.done, total=jobs.total)
                    if not console.is_interactive and self._is_time_for_a_line():
                        console.print(f"{_duration(time.monotonic() - self._started)}: {state}")

    def _state(self) -> str | None:
        if not (rules := list(self.jobs.running.values())):
            return None
        state = f"{self.jobs.done} of {self.jobs.total} jobs done, {_STAGES.get(rules[-1], 'drawing')}"
        if "gate" in rules:  # a verdict changes the work that is left without doing it
            self._countdown = Countdown()
        elif "patch" in rules and (seconds := self._seconds_left()) >= _LEAST_SHOWN:
            return f"{state}; about {_duration(seconds)} of patching left"
        return state

    def _seconds_left(self) -> float:
        if (now := time.monotonic()) >= self._next_measurement:
            with suppress(BindlibError, OSError):  # a job may be replacing a file just now
                self._countdown.note(now, self.work_left())
            self._next_measurement = now + max(5, (time.monotonic() - now) / _MEASURING)
        return self._countdown.seconds(now)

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


def _tail(log: Path) -> str:
    """Without the lines that count replicates."""
    lines = log.read_text(errors="replace").strip().splitlines() if log.is_file() else []
    return "\n".join([line for line in lines if not re.search(r": \d+ of \d+ \w+ in \d+ s", line)][-_SHOWN_LINES:])


def _last_error(log: Path) -> str:
    """What bindlib printed as it refused to plan the build."""
    _, found, message = log.read_text(errors="replace").rpartition("\nError: ")
    return f"Error: {message.strip()}" if found else _tail(log)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
