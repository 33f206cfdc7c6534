"""What the Snakefile asks of a study: each job's command and inputs."""

import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.io import ancient

from bindlib.errors import BindlibError
from bindlib.store.files import write_atomically
from bindlib.study.catalogue import ANALYSES, FIGURES
from bindlib.study.jobs import Condition, Planned, Shard, Subject, Table
from bindlib.study.progress import FIGURE_FOLDER, REPORT_FOLDER, Progress
from bindlib.study.records import frozen_path, record, thaw
from bindlib.study.study import read_study

_FROZEN = "BINDLIB_STUDY"  # tells a cluster's job, which parses the Snakefile anew, which study it is of


class Build:
    def __init__(self, workflow: Any) -> None:
        self.workflow = workflow
        with _plain_errors():
            if workflow.remote_exec and _FROZEN in os.environ:
                self.study = thaw(Path(os.environ[_FROZEN]))
            else:
                self.study = read_study(workflow.config, _flags(workflow))
            self.progress = Progress(self.study)
            self.reported = self.progress.reported
        self.frozen = frozen_path(self.study)

    def start(self) -> None:
        with _plain_errors():
            record(self.study)
        os.environ[_FROZEN] = str(self.frozen)

    def command(self, script: str) -> str:
        scripts = Path(self.workflow.main_snakefile).parent.parent / "scripts"
        return shlex.join([sys.executable, str(scripts / f"{script}.py"), str(self.frozen)])

    def subject(self, wildcards: Any) -> Subject:
        return self.study.subjects[wildcards.model]

    def analyses(self, heavy: bool) -> str:
        """A wildcard's constraint."""
        return "|".join(name for name, analysis in ANALYSES.items() if analysis.heavy == heavy)

    def inputs(self, pattern: str) -> Callable[[Any], list[Any]]:
        """The input function of the rule whose output is `pattern`."""

        def of(wildcards: Any) -> list[Any]:
            with _plain_errors():
                return self._inputs_of(Path(pattern.format(**wildcards)))

        return of

    def figure_inputs(self, name: str) -> list[Any]:
        with _plain_errors():
            if faults := [self.study.faults[key] for key in FIGURES[name].needs if key in self.study.faults]:
                raise BindlibError(faults[0])
            page = FIGURE_FOLDER / f"{name}.json"
            return self._wire(self.progress.inputs(name), page, self.progress.is_current(name))

    def report_inputs(self, figures: list[str]) -> list[Any]:
        progress, index = self.progress, REPORT_FOLDER / "index.html"
        with _plain_errors():
            current = progress.report_stamp(figures).exists() and all(map(progress.is_current, figures))
            return self._wire([progress.stamps[name] for name in figures], index, current)

    def _inputs_of(self, output: Path) -> list[Any]:
        match self.study.jobs.get(output):
            case Subject() as subject:
                return self._wire([subject.fetched], output)
            case Planned() as run:
                return self._wire([run.condition.subject.fetched], output)
            case Condition(subject=subject):
                return self._wire([subject.fetched, subject.localized], output)
            case Shard(run=run):  # asked for only if it has work, so a marker left by a killed build is void
                return self._wire([run.condition.subject.fetched, run.condition.verdict, run.dataset], output, False)
            case Table() as table:
                markers = [shard.marker for shard in self.progress.pending_shards(table)]
                return self._wire(markers, output, self.progress.is_whole(table))
        raise BindlibError(f"{output} is not part of this study. Name a figure, `all` or `everything`.")

    def _wire(self, inputs: list[Path], output: Path, current: bool = True) -> list[Any]:
        """Paths hold the hash of their specs, so age says nothing, and a finished job's inputs are `ancient`.

        Only a finished job's, and not under --force: Snakemake skips a job whose ancient input is remade,
        even if its output is missing. An output that is there but stale gets a newer input instead.
        """
        paths, forcing = list(map(str, inputs)), self.workflow.dag_settings
        if not output.exists():
            return paths
        if not current:
            return [*paths, self._now]
        return paths if forcing.forcerun or forcing.forceall else list(map(ancient, paths))

    @cached_property
    def _now(self) -> str:
        path = Path(".snakemake", "bindlib-now")
        write_atomically(path, str(time.time_ns()).encode())  # Snakemake compares contents too
        return str(path)


def _flags(workflow: Any) -> list[str]:
    settings = workflow.config_settings
    files = [os.path.relpath(path) for path in settings.configfiles]
    values = [f"{key}={value}" for key, value in sorted(settings.config.items())]
    return [*(["--configfile", *files] if files else []), *(["--config", *values] if values else [])]


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Snakemake would wrap an exception in a traceback."""
    try:
        yield
    except BindlibError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
