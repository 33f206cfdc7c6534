"""What the Snakefile asks of a study: each job's command, inputs and resources."""

import json
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

from snakemake.io import ancient, directory, report
from snakemake.settings.types import DeploymentMethod

from bindlib.errors import BindlibError, plain_errors
from bindlib.store.files import Caches, only_looking, read_record, write_cache
from bindlib.store.links import write_link
from bindlib.store.specs import digest
from bindlib.store.stamps import is_stamped
from bindlib.study.batches import read_batch
from bindlib.study.code import PACKAGE
from bindlib.study.experiment import STEPS
from bindlib.study.folders import EXPORTS
from bindlib.study.jobs import RESULTS, StudyModel, Table
from bindlib.study.overlays import flags_of, merge_config
from bindlib.study.pending import Pending
from bindlib.study.progress import Progress, has_tables
from bindlib.study.records import frozen_path, record, thaw
from bindlib.study.study import Study, conditions_of, read_study

_FROZEN = "BINDLIB_STUDY"  # tells a cluster's job, which parses the Snakefile anew, which study it is of
# Holds only a link to the package: its own parent may be a site-packages, which a conda environment must not see.
_IMPORTS = Path(".snakemake", f"bindlib-{digest(str(PACKAGE))}")
# To force one of these rules, or a file in one of these folders, is to force all verdicts, runs and counts.
_UPSTREAM = {"fetch_model", "localize", "gate", "patch", "tabulate", "models", "runs"}

Inputs = Callable[[Pending], list[Path]]


class Build:
    def __init__(self, workflow: Any) -> None:
        self.workflow = workflow
        self.is_queued = workflow.remote_exec and _FROZEN in os.environ
        self.uses_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
        self._caches: Caches = {}
        with self._planning():
            if self.is_queued:
                os.environ.pop("HF_TOKEN", None)  # only `fetch` needs it, and --verbose logs a job's environment
                self.frozen = Path(os.environ[_FROZEN])
                self.study = thaw(self.frozen)
            else:
                self.study = _read(workflow.config_settings)
                self.frozen = frozen_path(self.study)
                for fault in dict.fromkeys(self.study.failed_plugins.values()):
                    print(f"Warning: an experiment is left out. {fault}", file=sys.stderr)
        self.progress, self.folders = Progress(self.study, self._targets, not self.is_queued), self.study.folders
        self._is_recorded = False

    def reported(self, _: Any) -> list[str]:
        with self._planning():
            return self.progress.reported

    def start(self) -> None:
        self._record()
        for batch in self.pending.batches.values():
            batch.write()
        for run, link in self.progress.relinked.items():
            write_link(run.link, link)
        for job in self.workflow.dag.needrun_jobs():
            for path in map(Path, job.input):
                _touch_if_dated_ahead(path)
        os.environ[_FROZEN] = str(self.frozen)
        if self.uses_conda:
            _IMPORTS.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                (_IMPORTS / PACKAGE.name).symlink_to(PACKAGE)

    def succeed(self) -> None:
        with plain_errors():
            record(self.study, has_succeeded=True)

    def command(self, script: str) -> str:
        python = shlex.quote(sys.executable)
        if self.uses_conda:
            python = f'PYTHONPATH={_IMPORTS} PYTHONNOUSERSITE=1 "$CONDA_PREFIX/bin/python"'
        scripts = Path(self.workflow.main_snakefile).parent.parent / "scripts"
        return f"{python} {shlex.join([str(scripts / f'{script}.py'), str(self.frozen)])}"

    @property
    def model_resources(self) -> dict[str, Any]:
        """What a job that loads a model asks of a cluster. A job holds no more copies than it has replicates."""

        def model(wildcards: Any) -> StudyModel:
            return self.study.models[wildcards.model]

        def copies(wildcards: Any) -> int:
            if not (name := wildcards.get("batch")):
                return 1
            size = self._job(RESULTS / "jobs" / wildcards.model / f"{name}.done").size
            return max(1, min(model(wildcards).copies, size))

        def memory(wildcards: Any, attempt: int) -> int:
            return model(wildcards).settings.memory_gb * 1000 * copies(wildcards) * attempt

        return {
            "gpu": lambda wildcards: model(wildcards).gpus_per_copy * copies(wildcards),
            "mem_mb": memory,
            "runtime": lambda wildcards, attempt: model(wildcards).settings.minutes * attempt,
            "cpus_per_task": self.study.config.compute.threads,  # `threads` may be cut to the login node's cores
            "nodes": 1,  # or SLURM may find the GPUs on several
        }

    def packed(self, figure: str) -> Any:
        """A folder of links to a page and what it loads. `--report` packs it, and fails on any that is absent."""
        folder = self.folders.packed(figure)
        with self._planning():
            if not (folder.exists() and self.folders.caption(figure).exists() and self.progress.is_current(figure)):
                return directory(str(folder))
        return report(
            directory(str(folder)),
            htmlindex=f"{figure}.html",
            caption=str(self.folders.caption(figure).absolute()),
            category=self.study.figures[figure].category,
            labels={"figure": self.study.figures[figure].title},
        )

    def analyses_of(self, rule: str) -> str:
        """A wildcard's constraint."""
        return "|".join(sorted({analysis.name for analysis in self.study.analyses if analysis.rule == rule})) or "(?!)"

    @property
    def mistyped(self) -> str:
        """A wildcard's constraint: a bare name that is no rule's, or a file that is no figure's."""
        figures = f"{re.escape(str(self.folders.figures))}/({'|'.join(self.study.figures)})"
        return rf"[^/]+|(?!{figures}\.(html|csv|json|{'|'.join(EXPORTS)})$)results/(studies/[^/]+/)?figures/[^/]+"

    def refuse(self, wildcards: Any) -> NoReturn:
        with plain_errors():
            raise self.study.no_such_target(wildcards.target)

    def reads(self, pattern: str, inputs: Callable[[Any, Pending], list[Path]] = lambda *_: []) -> Callable[[Any], Any]:
        """The input function of the rule whose output is `pattern`. `inputs` gets the unit of work of that name."""

        def of(wildcards: Any) -> list[str]:
            if self.is_queued:  # the build that queued it has seen to them
                return []
            with self._planning():
                job = self._job(output := Path(pattern.format(**wildcards)))
                return self._wire(partial(inputs, job), [output], self._is_done(output))

        return of

    def figure_inputs(self, name: str) -> list[Any]:
        progress = self.progress
        if name in {*self.study.catalogue.of_plugins, *self.study.failed_plugins} and self._has_others(name):
            self._keep_going()
            if name in self.study.failed_plugins:
                return [str(self.folders.refusal(name))]

        def inputs(jobs: Pending) -> list[Path]:
            needs = self.study.needs(name)
            tables = [table for _, some in (*needs, *progress.beside(name)) for table in some]
            return [*jobs.gates(conditions_of(needs)), *jobs.tables(tables), *progress.outside(name)]

        with self._planning():
            self.study.require_runnable(name)
            files = [self.folders.figures / f"{name}.{suffix}" for suffix in ("html", "csv", "json")]
            return self._wire(inputs, [progress.stamps[name], *files], progress.is_current(name))

    def _keep_going(self) -> None:
        """A plugin or an image that fails stops only its own targets. Any other failure should end a build early."""
        if settings := self.workflow.execution_settings:
            settings.keep_going = True

    def _has_others(self, figure: str) -> bool:
        """Whether the build is asked for another figure that can be made."""
        return bool(set(self.study.figures_for(self._targets())) - {figure, *self.study.failed_plugins})

    def export_inputs(self, wildcards: Any) -> list[str]:
        progress, name = self.progress, wildcards.figure
        file = self.folders.figures / f"{name}.{wildcards.suffix}"
        if len(self._targets()) > 1:
            self._keep_going()
        with self._planning():
            stamp, shows = self.folders.export_stamp(file), progress.exported(name)
            is_done = progress.is_current(name) and is_stamped(self.folders.figures, stamp, shows)
            return self._wire(lambda _: [progress.stamps[name]], [file], is_done)

    def report_inputs(self, _: Any) -> list[str]:
        progress = self.progress
        with self._planning():
            figures = progress.reported
            stamp, shows = progress.report_stamp, progress.made_from(figures, "site")
            is_done = all(map(progress.is_current, figures)) and is_stamped(self.folders.report, stamp, shows)
            outputs = [stamp, self.folders.page("all")]
            return self._wire(lambda _: [progress.stamps[name] for name in figures], outputs, is_done)

    def _wire(self, inputs: Inputs, outputs: list[Path], is_done: bool) -> list[str]:
        """A job's inputs, such that its files' contents decide whether it runs, and their times do not.

        Snakemake's rerun triggers cannot do that: they rest on .snakemake/, which a copy of the results lacks, and
        they do not see an output that was damaged or edited. So a stale job is forced, as by --forcerun.
        """
        if not is_done:
            self.workflow.dag.forcefiles.update(str(output) for output in outputs if output.exists())
            return list(map(str, inputs(self.pending)))
        if self._is_real:
            self._record()  # a build with nothing to do never reaches `start`, yet is the last study built
        # Snakemake skips all jobs beyond an ancient input that is made again, so such an input must not be one.
        if (settings := self.workflow.dag_settings).forcerun or settings.forceall:
            return list(map(str, inputs(self.pending)))
        return [ancient(str(path)) for path in inputs(self._finished) if self._is_done(path)]

    @cached_property
    def pending(self) -> Pending:
        settings = self.workflow.dag_settings
        is_forced = settings.forceall or any(_UPSTREAM.intersection(Path(name).parts) for name in settings.forcerun)
        return Pending(self.progress, self.study.figures_for(self._targets()), is_forced)

    @cached_property
    def _finished(self) -> Pending:
        """The jobs behind what is done. They have left no marker, so only --dag and --rulegraph are told of them."""
        if self.workflow.execution_settings or not self.workflow.dag_settings.print_dag_as:
            return self.pending
        return Pending(self.progress, list(filter(self.progress.is_current, self.pending.figures)), is_forced=True)

    def _job(self, output: Path) -> Any:
        if output.suffix == ".done":
            planned = {} if self.is_queued else self._finished.batches | self.pending.batches
            return planned.get(output) or read_batch(self.study, output)
        if output not in self.study.jobs and not output.is_relative_to(STEPS):
            raise BindlibError(f"{output} is not part of this study. Name a figure, `all` or `everything`.")
        return self.study.job(output)

    def _is_done(self, output: Path) -> bool:
        if output.suffix == ".done":
            return output not in self.pending.batches
        if output.is_relative_to(STEPS):
            return has_tables(output)
        match job := self.study.jobs.get(output):
            case Table():
                return self.progress.is_whole(job)
            case StudyModel() if output == job.fetched and "fetch" in self._targets():
                return output.exists() and _is_downloaded(job)
        return output.exists()

    @property
    def _is_real(self) -> bool:
        """Whether jobs are to be run from here. Snakemake says so only once it has read the rules."""
        return bool(self.workflow.execution_settings) and not self.workflow.dryrun and not self.is_queued

    @contextmanager
    def _planning(self) -> Iterator[None]:
        """What is learnt of the stored files is written down only by a real build."""
        with plain_errors(), only_looking(self._caches):
            yield
        while self._is_real and self._caches:
            write_cache(*self._caches.popitem())

    def _targets(self) -> list[str]:
        settings = self.workflow.dag_settings
        return list(settings.targets or ["all"]) if settings else []

    def _record(self) -> None:
        if not self._is_recorded:
            with plain_errors():
                record(self.study)
            self._is_recorded = True


def _touch_if_dated_ahead(path: Path) -> None:
    """Snakemake fails a job whose output is older than an input, even an ancient one, and has no setting against it.

    A copy, or another machine's clock, can date a file in the future.
    """
    with suppress(OSError):
        if path.stat().st_mtime > time.time():
            os.utime(path)


def _is_downloaded(model: StudyModel) -> bool:
    """Scratch disks are purged."""
    from huggingface_hub.constants import HF_HUB_CACHE

    cache = Path(model.config.compute.cache or HF_HUB_CACHE).expanduser()
    return model.pin.exists() and all((cache / file).exists() for file in read_record(model.pin).get("downloads", ()))


def _read(settings: Any) -> Study:
    """From the files and the command line themselves, since Snakemake's own reading of them is lax."""
    # Snakemake's Python API gives its values as Python prints them.
    printed = {f"{key}={value!r}": f"{key}={json.dumps(value, default=str)}" for key, value in settings.config.items()}
    values = [printed.get(text, text) for text in settings.config_args]
    files = [Path(os.path.relpath(path)) for path in settings.configfiles]
    return read_study(merge_config(files, values), flags_of(settings.configfiles, values))
