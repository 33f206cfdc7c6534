"""What the Snakefile asks of a study: each job's command, inputs and resources."""

import json
import os
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from snakemake.io import ancient, directory, report
from snakemake.settings.types import DeploymentMethod

from bindlib.errors import BindlibError, plain_errors
from bindlib.store.files import read_record, write_atomically
from bindlib.store.specs import digest
from bindlib.store.stamps import is_stamped
from bindlib.study.catalogue import ANALYSES, CATEGORY_OF, FIGURES
from bindlib.study.code import PACKAGE
from bindlib.study.jobs import RESULTS, Condition, Planned, Shard, StudyModel, Table
from bindlib.study.overlays import DEFAULTS, merge_config
from bindlib.study.progress import FIGURE_FOLDER, REPORT_FOLDER, Progress, has_tables, image_stamp
from bindlib.study.records import frozen_path, record, thaw
from bindlib.study.study import Study, read_study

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
        self.progress = Progress(self.study, self._targets)
        self._is_recorded = False

    @property
    def reported(self) -> list[str]:
        with plain_errors():
            return self.progress.reported

    @property
    def everything(self) -> list[str]:
        with plain_errors():
            return self.progress.everything

    def start(self) -> None:
        self._record()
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
        """What a job that loads a model asks of a cluster. A shard holds no more copies than it has replicates."""

        def model(wildcards: Any) -> StudyModel:
            return self.study.models[wildcards.model]

        def copies(wildcards: Any) -> int:
            first, last = map(int, wildcards.get("replicates", "0-0").split("-"))
            return min(model(wildcards).copies, last - first + 1)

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
        folder = RESULTS / "jobs" / "packed" / figure
        with plain_errors():
            if not (folder.exists() and self.progress.is_current(figure)):
                return directory(str(folder))
        return report(
            directory(str(folder)),
            htmlindex=f"{figure}.html",
            caption=str(PACKAGE / "figures" / "captions" / f"{figure}.rst"),
            category=CATEGORY_OF[figure],
            labels={"figure": FIGURES[figure].title},
        )

    def analyses(self, heavy: bool) -> str:
        """A wildcard's constraint."""
        return "|".join(name for name, analysis in ANALYSES.items() if analysis.heavy == heavy)

    def inputs(self, pattern: str) -> Callable[[Any], list[Any]]:
        """The input function of the rule whose output is `pattern`."""

        def of(wildcards: Any) -> list[Any]:
            with plain_errors():
                return self._inputs_of(Path(pattern.format(**wildcards)))

        return of

    def figure_inputs(self, name: str) -> list[Any]:
        progress = self.progress
        with plain_errors():
            self.study.require_runnable(name)
            outputs = [progress.stamps[name], *(FIGURE_FOLDER / f"{name}.{kind}" for kind in ("html", "csv", "json"))]
            return self._wire(
                [*progress.inputs(name), *progress.shown_beside(name)], outputs, progress.is_current(name)
            )

    def image_inputs(self, wildcards: Any) -> list[Any]:
        progress, name = self.progress, wildcards.figure
        image = FIGURE_FOLDER / f"{name}.{wildcards.suffix}"
        with plain_errors():
            shows = progress.made_from([name], "images")
            current = progress.is_current(name) and is_stamped(FIGURE_FOLDER, image_stamp(image), shows)
            return self._wire([progress.stamps[name]], [image], current)

    def report_inputs(self, figures: list[str]) -> list[Any]:
        progress = self.progress
        with plain_errors():
            stamp, shows = progress.report_stamp(figures), progress.made_from(figures, "site")
            current = all(map(progress.is_current, figures)) and is_stamped(REPORT_FOLDER, stamp, shows)
            outputs = [stamp, REPORT_FOLDER / "index.html"]
            return self._wire([progress.stamps[name] for name in figures], outputs, current)

    def _inputs_of(self, output: Path) -> list[Any]:
        authors, progress, wire = self.study.authors, self.progress, partial(self._wire, outputs=[output])
        if output == authors.cells or output in authors.fits:
            return wire([] if output == authors.cells else [authors.cells], current=has_tables(output))
        match self.study.jobs.get(output):
            case StudyModel() as model if output == model.fetched:
                return wire([], current="fetch" not in self._targets() or _is_downloaded(model))
            case StudyModel() as model:
                return wire([model.fetched])
            case Planned() as run:
                return wire([run.condition.model.fetched])
            case Condition(model=model) as condition:
                return wire([model.fetched, model.localized], current=progress.is_judged(condition))
            case Shard(run=run):  # asked for only if it has work, so a marker left by a killed build is void
                return wire([run.condition.model.fetched, run.condition.verdict, run.dataset], current=False)
            case Table() as table:
                shards = self.study.shards_of(table) if self._forces_verdicts() else progress.pending_shards(table)
                return wire([shard.marker for shard in shards], current=progress.is_whole(table))
        raise BindlibError(f"{output} is not part of this study. Name a figure, `all` or `everything`.")

    def _forces_verdicts(self) -> bool:
        """A new verdict may name another layer, so each run must then be resolved anew."""
        forcing, upstream = self.workflow.dag_settings, ("fetch_model", "localize", "gate", "models", "runs")
        return forcing.forceall or any(part in upstream for name in forcing.forcerun for part in Path(name).parts)

    def _wire(self, inputs: list[Path], outputs: list[Path], current: bool = True) -> list[Any]:
        """Paths hold the hash of their specs, so age says nothing, and a finished job's inputs are `ancient`.

        Only a finished job's, and not under --force: Snakemake skips a job whose ancient input is remade,
        even if its output is missing. An output that is there but stale gets a newer input instead.
        """
        paths, forcing = list(map(str, inputs)), self.workflow.dag_settings
        if not (existing := [output for output in outputs if output.exists()]):
            return paths
        if not current:
            for output in (output for output in existing if output.stat().st_mtime > time.time() - _CLOCK_SKEW):
                with suppress(OSError):  # a copy or another clock may have dated it in the future
                    os.utime(output, (time.time() - _CLOCK_SKEW,) * 2)
            return [*paths, self._now]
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
    values = sorted((printed.get(text, text) for text in settings.config_args), key=lambda text: text.partition("=")[0])
    files = [os.path.relpath(path) for path in settings.configfiles]
    config = merge_config(list(map(Path, files)), values)
    files = [] if list(settings.configfiles) == [DEFAULTS] else files
    flags = [*(["--configfile", *files] if files else []), *(["--config", *values] if values else [])]
    return read_study(config, flags)
