"""A study: a validated config with its tasks read and its models identified, and all that it asks for."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise, product
from pathlib import Path
from typing import Any

from bindlib.designs.kind import Kind
from bindlib.errors import BindlibError, within
from bindlib.store.files import is_safe_name
from bindlib.store.specs import Design, parse_design
from bindlib.store.text import read_text
from bindlib.study.catalogue import Catalogue, own_kinds
from bindlib.study.config import Config, ModelConfig, choose_from, validate
from bindlib.study.designed import Designed
from bindlib.study.entries import entries_of, with_typed_entries
from bindlib.study.experiment import STEPS, Analysis, Experiment, Settings, Step, kind_of
from bindlib.study.folders import Folders
from bindlib.study.jobs import DIGESTS, Condition, Planned, Request, Shard, StudyModel, Table, model_spec
from bindlib.study.neighbours import Neighbours, neighbours_of
from bindlib.study.origins import origin_of
from bindlib.study.received import as_sent, require_same_weights, with_files_as_sent
from bindlib.study.scans import Scan
from bindlib.study.series import expanded, with_checkpoints
from bindlib.tasks.files import builtin_tasks, load_task
from bindlib.tasks.pairs import Pair, read_pairs
from bindlib.tasks.task import Task

Needs = list[tuple[Request, list[Table]]]


@dataclass(frozen=True)
class Asked:
    """A run that an experiment asked for when the build began."""

    model: str
    task: str  # its name
    design: dict[str, Any]  # as a spec stores it
    replicates: int


@dataclass(frozen=True)
class Inputs:
    """All that a study reads from outside its results, so that a job which is given this sees the same study."""

    config: Config
    tasks: dict[str, Task]
    origins: dict[str, str]  # of each model that is used
    flags: list[str]  # what selects this study on Snakemake's command line
    plugins: dict[str, str] = field(default_factory=dict)  # each file's source
    pairs: dict[str, list[Pair]] = field(default_factory=dict)  # of each scan
    neighbours: dict[str, Neighbours] = field(default_factory=dict)  # of each plugin
    is_received: bool = False  # whether it was unpacked
    asked: dict[str, list[Asked]] = field(default_factory=dict)  # by experiment


class Study:
    def __init__(self, inputs: Inputs, catalogue: Catalogue | None = None) -> None:
        self.inputs, self.config, self.tasks, self.flags = inputs, inputs.config, inputs.tasks, inputs.flags
        self.catalogue = catalogue = catalogue or Catalogue(inputs.plugins, inputs.neighbours)
        config, localized_on = self.config, self.tasks[self.config.localization.task]
        self.folders = Folders(config.name)
        self.models = {
            name: StudyModel(name, model_spec(config.models[name], origin), config, localized_on)
            for name, origin in inputs.origins.items()
        }
        self.scans = {
            name: Scan(name, self.models[scan.model], scan.question, inputs.pairs[name])
            for name, scan in config.scans.items()
        }
        for scan in self.scans.values():
            catalogue.require_free(scan.name, "`scans`")
            catalogue.add_figure(scan.figure, {scan.name: [scan.table.analysis]})
        self.figures = catalogue.figures
        self._conditions: dict[tuple[str, str, int, int], Condition] = {}
        self._runs: dict[tuple[Condition, Design], Designed] = {}
        self.requests = {name: scan.requests[-1:] for name, scan in self.scans.items()}  # each brings its `earlier`
        self.faults: dict[str, str] = {}  # an experiment that cannot run stops only the figures that need it
        for name, experiment in catalogue.experiments.items():
            try:
                self.requests[name] = self._expand(experiment)
            except BindlibError as error:
                self.requests[name], self.faults[name] = [], f"In `experiments.{name}`: {error}"
        for name in sorted(inputs.asked.keys() & catalogue.unimportable):
            self.requests[name] = [self._as_asked(name, asked) for asked in inputs.asked[name]]

    def needs(self, figure: str) -> Needs:
        return self._tables(self.catalogue.needs[figure])

    def beside(self, figure: str) -> Needs:
        return self._tables(self.figures[figure].beside)

    def _tables(self, wanted: Mapping[str, Any]) -> Needs:
        return [
            (request, [request.table(analysis) for analysis in analyses])
            for experiment, analyses in wanted.items()
            for request in self.requests.get(experiment, ())
        ]

    @cached_property
    def steps(self) -> dict[str, Sequence[Step]]:
        """Each figure's, or none if they cannot be planned. That may read files, which a model's job has no need of."""
        steps: dict[str, Sequence[Step]] = dict.fromkeys(self.figures, ())
        for name, figure in self.figures.items():
            with suppress(BindlibError):
                steps[name] = figure.steps(self.config)
        return steps

    @property
    def analyses(self) -> list[Analysis]:
        return [analysis for needs in self.catalogue.needs.values() for some in needs.values() for analysis in some]

    def figures_of(self, target: str) -> list[str]:
        if target == "everything":
            sound = (name for name in self.figures if name not in self.failed_plugins)
            return [name for name in sound if self.figures[name].in_everything(self.config)]
        return [name for name, figure in self.figures.items() if target == name or (target == "all" and figure.default)]

    def figures_for(self, targets: Iterable[str]) -> list[str]:
        """A target may also be the path of one of a figure's files, or of the report."""
        names = ["all" if self.folders.report in Path(name).parents else Path(name).stem for name in targets]
        return list(dict.fromkeys(figure for name in names for figure in self.figures_of(name)))

    @cached_property
    def failed_plugins(self) -> dict[str, str]:
        """Why each of the plugins' targets cannot be built, of those that cannot."""
        needs = (
            (name, experiment)
            for name in sorted(self.catalogue.of_plugins)
            for experiment in self.catalogue.needs[name]
        )
        return self.catalogue.broken | {name: self.faults[one] for name, one in needs if one in self.faults}

    def no_such_target(self, target: str) -> BindlibError:
        known = ["all", "everything", "fetch", *self.figures, *self.catalogue.broken]
        if "/" in target and (stem := Path(target).stem) in self.figures:
            files = f"{self.folders.figures / stem}.svg, or .pdf, .png, .tex, .md, .html or .csv"
            return BindlibError(f"There is no target {target!r}. Did you mean {files}?")
        return BindlibError(f"There is no target {target!r}. {choose_from(Path(target).stem, known)}")

    def require_runnable(self, figure: str) -> None:
        if figure in self.catalogue.broken:
            raise BindlibError(self.catalogue.broken[figure])
        if not self.steps[figure]:
            self.figures[figure].steps(self.config)  # It raises the reason, if it should have some.
        for experiment in self.catalogue.needs[figure]:
            if experiment in self.faults:
                raise BindlibError(self.faults[experiment])

    @cached_property
    def shards(self) -> dict[Planned, list[Shard]]:
        """Sized by work. They also break wherever a request ends, so that no two share a replicate."""
        ends = defaultdict(set)
        for request in (request for requests in self.requests.values() for request in requests):
            for one in (*request.run.earlier, request):
                ends[one.run].add(one.replicates)
        shards = {}
        for run, counts in ends.items():
            size = max(1, int(run.model.job_tokens / run.tokens)) * run.model.copies
            breaks = sorted({*range(0, max(counts), size), *counts})
            shards[run] = [Shard(run, range(start, stop)) for start, stop in pairwise(breaks)]
        return shards

    def replicates_of(self, run: Planned) -> int:
        """The most that any experiment asks for."""
        return self.shards[run][-1].replicates.stop

    def shards_of(self, table: Table) -> list[Shard]:
        """With those of the runs that it follows from, which come first."""
        earlier = [shard for request in table.run.earlier for shard in self.shards[request.run]]
        return earlier + [shard for shard in self.shards[table.run] if shard.replicates.start < table.replicates]

    @property
    def designed(self) -> list[Designed]:
        return [run for run in self.shards if isinstance(run, Designed)]

    @cached_property
    def jobs(self) -> dict[Path, Any]:
        """Each unit of work, by the file that it makes."""
        jobs: dict[Path, Any] = {}
        for model in self.models.values():
            jobs |= {model.fetched: model, model.localized: model}
        for run, shards in self.shards.items():
            jobs |= {condition.verdict: condition for condition in run.conditions} | {run.dataset: run}
            jobs |= {shard.path: shard for shard in shards}
        for figure in self.figures:
            jobs |= {table.manifest: table for _, tables in self.needs(figure) for table in tables}
        return jobs

    def job(self, output: Path) -> Any:
        jobs = _by_manifest(*self.steps.values()) if output.is_relative_to(STEPS) else self.jobs
        if output not in jobs:
            raise BindlibError(f"What {output} is made from has changed since the build began. Run it again.")
        return jobs[output]

    def _expand(self, experiment: Experiment) -> list[Request]:
        most: dict[tuple[Planned, str], int] = {}
        is_plugin = experiment.figures[0].name in self.catalogue.of_plugins
        for entry in entries_of(self.config, experiment):
            tasks = [self.tasks[key] for key in _task_keys(entry["tasks"])]
            for model, task in product(expanded(self.config, entry["models"]), tasks):
                for design in _designs(experiment, entry, task):
                    run = self._run(model, task, design, experiment.kinds)
                    asked = run, experiment.passed_on(entry) if is_plugin else design.settings
                    most[asked] = max(most.get(asked, 0), entry["replicates"])
        return [Request(experiment.name, run, count, own) for (run, own), count in most.items() if run.tokens]

    def _as_asked(self, experiment: str, asked: Asked) -> Request:
        """So a model's job in a queue outlasts an edit that leaves a plot unable to be imported."""
        task, design = next(one for one in self.tasks.values() if one.name == asked.task), parse_design(asked.design)
        run = self._run(asked.model, task, design, own_kinds(experiment))
        return Request(experiment, run, asked.replicates, design.settings)

    def _run(self, model: str, task: Task, design: Design, kinds: Sequence[Kind]) -> Designed:
        condition = self._condition(model, task, design)
        return self._runs.setdefault((condition, design), Designed(condition, design, kind_of(design, kinds)))

    def _condition(self, model: str, task: Task, design: Design) -> Condition:
        """A model that can do the study's n may fail a larger one, so that gets a verdict of its own.

        Clean runs are the exception, since errors are what they measure.
        """
        n = max(self.config.study.n_groups, 0 if design.kind == "clean" else design.n_groups)
        condition = Condition(self.models[model], task, design.t_entity, n)
        return self._conditions.setdefault((model, task.name, design.t_entity, n), condition)


def conditions_of(needs: Needs) -> list[Condition]:
    return list(dict.fromkeys(condition for request, _ in needs for condition in request.run.conditions))


def read_study(given: Mapping[str, Any], flags: list[str] | None = None) -> Study:
    """From a merged config. Whatever is wrong with it is found here, before any job."""
    config = _with_scanned_models(with_checkpoints(validate(given)))
    sent = as_sent(config.name)
    with within("In `plugins`"):
        plugins = {path: read_text(Path(path).expanduser()) for path in config.plugins}
        neighbours = {path: neighbours_of(Path(path).expanduser(), source) for path, source in plugins.items()}
        if sent:
            neighbours = {path: with_files_as_sent(sent, plugins[path], here) for path, here in neighbours.items()}
    catalogue = Catalogue(plugins, neighbours)
    catalogue.note_absent(config.experiments)
    config = with_typed_entries(config, catalogue.experiments)
    sections = [("study", config.study.model_dump())]
    for name, experiment in catalogue.experiments.items():
        sections += [(f"experiments.{name}", entry) for entry in entries_of(config, experiment)]
    sections += [(f"scans.{name}", {"models": [scan.model], "tasks": []}) for name, scan in config.scans.items()]
    tasks, origins = _load_tasks(config, sections), {}
    for where, section in sections:
        for name in (name for name in expanded(config, section["models"]) if name not in origins):
            _check_model(config, name, where)
            origins[name] = origin_of(config.models[name].source, DIGESTS, config.models[name].options)
    if sent:
        require_same_weights(sent, origins)

    asked: list[tuple[str, str, list[Any]]]
    asked = [("study", key, config.study.t_entity) for key in _task_keys(config.study.tasks)]
    for where, key, targets in [*asked, ("localization.task", config.localization.task, ["last"])]:
        for t_entity in _targets(targets, tasks[key]):
            with within(f"In `{where}`"):
                tasks[key].require_fit(Design("crossed", config.study.n_groups, t_entity))
    pairs = {}
    for name, scan in config.scans.items():
        with within(f"In `scans.{name}`"):
            form = scan.question.form
        pairs[name] = read_pairs(scan.pairs, form=form)
    inputs = Inputs(config, tasks, origins, flags or [], plugins, pairs, neighbours, bool(sent))
    return Study(inputs, catalogue)


def _by_manifest(*steps: Sequence[Step]) -> dict[Path, Step]:
    """These steps, and all that they come after."""
    found: dict[Path, Step] = {}
    for step in chain(*steps):
        found |= {step.manifest: step} | _by_manifest(step.after)
    return found


def _with_scanned_models(config: Config) -> Config:
    """A scan's model may be a hub name or a folder, unless that is so like a name under `models` as to be a typo."""
    models, scans = dict(config.models), dict(config.scans)
    for name, scan in config.scans.items():
        if (own := expanded(config, [scan.model])) != [scan.model]:
            raise BindlibError(f"`scans.{name}.model` is a series. Name one of its checkpoints, such as {own[0]}.")
        if "/" in scan.model or not difflib.get_close_matches(scan.model, config.models, cutoff=0.8):
            safe = re.sub(r"[^\w.+-]+", "-", scan.model)[-80:].lstrip("-.+")
            if models.setdefault(safe, ModelConfig(source=scan.model)).source != scan.model:
                raise BindlibError(f"`scans.{name}.model` is {scan.model!r}. Give it a name of its own under `models`.")
            scans[name] = scan.model_copy(update={"model": safe})
    return config.model_copy(update={"models": models, "scans": scans})


def _load_tasks(config: Config, sections: list[tuple[str, Settings]]) -> dict[str, Task]:
    named = [("localization.task", config.localization.task)]
    named += [(f"{where}.tasks", key) for where, section in sections for key in _task_keys(section["tasks"])]
    tasks: dict[str, Task] = {}
    for where, key in named:
        with within(f"In `{where}`"):
            task = tasks[key] = tasks.get(key) or load_task(key)
            if twins := [other for other in tasks if tasks[other].name == task.name and tasks[other] != task]:
                raise BindlibError(f"{key} and {twins[0]} are both named {task.name}. Rename a file.")
    return tasks


def _check_model(config: Config, name: str, where: str) -> None:
    if name not in config.models:
        remedy = f"{choose_from(name, config.models)} Or add it there, with its `source`."
        raise BindlibError(f"`{where}.models` names {name!r}, which is not under `models`. {remedy}")
    if not is_safe_name(name):
        raise BindlibError(f"`models` has the name {name!r}. Use only letters, digits and . _ + - in a name.")
    model = config.models[name]
    if (gpus := config.compute.gpus if model.gpus is None else model.gpus) % model.gpus_per_copy:
        raise BindlibError(
            f"`models.{name}.gpus` is {gpus}. Make it a multiple of gpus_per_copy, {model.gpus_per_copy}."
        )


def _task_keys(given: list[str]) -> list[str]:
    return [key for name in given for key in (builtin_tasks() if name == "all" else [name])]


def _targets(given: list[Any], task: Task) -> list[int]:
    named = {"first": task.asked[:1], "last": task.asked[-1:], "all": task.asked}
    return sorted({t_entity for item in given for t_entity in named.get(item, [item])})


def _designs(experiment: Experiment, entry: Settings, task: Task) -> Iterator[Design]:
    for t_entity, n_groups in product(_targets(entry["t_entity"], task), sorted(entry["n_groups"])):
        designs = experiment.designs(entry, task, n_groups, t_entity)
        if all(map(task.supports, designs)):
            for design in designs:
                task.require_fit(design)
                yield design
