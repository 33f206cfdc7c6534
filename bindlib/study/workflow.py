"""What the Snakefile asks of a study: each job's command, inputs and resources."""

import json
import os
import re
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from snakemake.io import ancient, directory, report
from snakemake.settings.types import DeploymentMethod

from bindlib.errors import BindlibError, plain_errors
from bindlib.store.files import read_record, write_atomically
from bindlib.store.links import write_link
from bindlib.store.specs import digest
from bindlib.store.stamps import is_stamped
from bindlib.study.batches import Batch, read_batch
from bindlib.study.code import PACKAGE
from bindlib.study.experiment import STEPS, Step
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
_CLOCK_SKEW = 3600  # seconds


class Build:
    def __init__(self, workflow: Any) -> None:
        self.workflow = workflow
        self.is_queued = workflow.remote_exec and _FROZEN in os.environ
        self.uses_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
        with plain_errors():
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
        with plain_errors():
            return self.progress.reported

    def start(self) -> None:
        self._record()
        for batch in self.pending.batches.values():
            batch.write()
        for run, link in self.progress.relinked.items():
            write_link(run.link, link)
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
        with plain_errors():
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

    def reads(self, pattern: str, inputs: Callable[[Any], list[Path]] = lambda _: []) -> Callable[[Any], list[Any]]:
        """The input function of the rule whose output is `pattern`. `inputs` gets the unit of work of that name."""

        def of(wildcards: Any) -> list[Any]:
            if self.is_queued:  # the build that queued it has seen to them
                return []
            with plain_errors():
                job = self._job(output := Path(pattern.format(**wildcards)))
                return self._wire(inputs(job), [output], self._is_current(job, output))

        return of

    def figure_inputs(self, name: str) -> list[Any]:
        progress = self.progress
        if name in {*self.study.catalogue.of_plugins, *self.study.failed_plugins} and self._has_others(name):
            if settings := self.workflow.execution_settings:
                settings.keep_going = True  # a plugin that fails stops only its own targets
            if name in self.study.failed_plugins:
                return [str(self.folders.refusal(name))]
        with plain_errors():
            self.study.require_runnable(name)
            needs = self.study.needs(name)
            gates = self.pending.gates(conditions_of(needs))
            tables = self.pending.tables([table for _, some in (*needs, *progress.beside(name)) for table in some])
            outputs = [
                progress.stamps[name],
                *(self.folders.figures / f"{name}.{kind}" for kind in ("html", "csv", "json")),
            ]
            return self._wire([*gates, *tables, *progress.outside(name)], outputs, progress.is_current(name))

    def _has_others(self, figure: str) -> bool:
        """Whether the build is asked for another figure that can be made."""
        return bool(set(self.study.figures_for(self._targets())) - {figure, *self.study.failed_plugins})

    def export_inputs(self, wildcards: Any) -> list[Any]:
        progress, name = self.progress, wildcards.figure
        file = self.folders.figures / f"{name}.{wildcards.suffix}"
        with plain_errors():
            stamp, shows = self.folders.export_stamp(file), progress.exported(name)
            current = progress.is_current(name) and is_stamped(self.folders.figures, stamp, shows)
            return self._wire([progress.stamps[name]], [file], current)

    def report_inputs(self, _: Any) -> list[Any]:
        progress = self.progress
        with plain_errors():
            figures = progress.reported
            stamp, shows = progress.report_stamp, progress.made_from(figures, "site")
            current = all(map(progress.is_current, figures)) and is_stamped(self.folders.report, stamp, shows)
            outputs = [stamp, self.folders.report / "index.html"]
            return self._wire([progress.stamps[name] for name in figures], outputs, current)

    @cached_property
    def pending(self) -> Pending:
        forcing, upstream = (
            self.workflow.dag_settings,
            ("fetch_model", "localize", "gate", "patch", "tabulate", "models", "runs"),
        )
        is_forced = forcing.forceall or any(part in upstream for name in forcing.forcerun for part in Path(name).parts)
        return Pending(self.progress, self.study.figures_for(self._targets()), is_forced)

    def _job(self, output: Path) -> Any:
        if output.suffix == ".done":
            return (not self.is_queued and self.pending.batches.get(output)) or read_batch(self.study, output)
        if output not in self.study.jobs and not output.is_relative_to(STEPS):
            raise BindlibError(f"{output} is not part of this study. Name a figure, `all` or `everything`.")
        return self.study.job(output)

    def _is_current(self, job: Any, output: Path) -> bool:
        match job:
            case Batch():  # asked for only if it has work, so a marker left by a killed build is void
                return False
            case StudyModel() if output == job.fetched:
                return "fetch" not in self._targets() or _is_downloaded(job)
            case Table():
                return self.progress.is_whole(job)
            case Step():
                return has_tables(output)
        return True

    def _wire(self, inputs: list[Path], outputs: list[Path], current: bool = True) -> list[Any]:
        """Paths hold the hash of their specs, so age says nothing, and a finished job's inputs are `ancient`.

        Only a finished job's, and not under --force: Snakemake skips a job whose ancient input is remade,
        even if its output is missing. An output that is there but stale gets a newer input instead.
        """
        paths, forcing = list(map(str, inputs)), self.workflow.dag_settings
        is_there = any(output.exists() for output in outputs)
        if not (is_there and current):
            for path in (*inputs, *outputs):  # a copy or another clock may have dated it in the future
                with suppress(OSError):
                    if path.stat().st_mtime > (earlier := time.time() - _CLOCK_SKEW):
                        os.utime(path, (earlier, earlier))
            return [*paths, self._now] if is_there else paths
        if self.workflow.execution_settings and not self.workflow.dryrun and not self.is_queued:
            self._record()  # a build with nothing to do never reaches `start`, yet is the last study built
        return paths if forcing.forcerun or forcing.forceall else list(map(ancient, paths))

    def _targets(self) -> list[str]:
        settings = self.workflow.dag_settings
        return list(settings.targets or ["all"]) if settings else []

    def _record(self) -> None:
        if not self._is_recorded:
            with plain_errors():
                record(self.study)
            self._is_recorded = True

    @cached_property
    def _now(self) -> str:
        path = Path(".snakemake", "bindlib-now")
        write_atomically(path, str(time.time_ns()).encode())  # Snakemake compares contents too
        return str(path)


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
