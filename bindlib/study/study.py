"""A study: a validated config with its tasks read and its models identified, and all that it asks for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise, product
from pathlib import Path
from typing import Any

from bindlib.errors import BindlibError, within
from bindlib.store.files import is_safe_name
from bindlib.store.specs import Design
from bindlib.study.authors import AuthorsData, origin_of_data
from bindlib.study.catalogue import AUTHORS, FIGURES
from bindlib.study.config import Config, choose_from, validate
from bindlib.study.cost import replicate_cost
from bindlib.study.experiments import EXPERIMENTS, Settings, designs_of, entries_of
from bindlib.study.jobs import DIGESTS, Condition, Planned, Request, Shard, StudyModel, Table, model_spec
from bindlib.study.origins import origin_of
from bindlib.tasks.files import builtin_tasks, load_task
from bindlib.tasks.task import Task

Needs = list[tuple[Request, list[Table]]]


class Study:
    """Everything follows from the arguments, so a job that is given them sees the same study."""

    def __init__(
        self,
        config: Config,
        tasks: dict[str, Task],
        origins: dict[str, str],
        flags: list[str],
        authors_origin: str | None,
    ) -> None:
        self.config, self.tasks, self.origins = config, tasks, origins
        self.flags = flags  # what selects this study on Snakemake's command line
        self.authors = AuthorsData(config, authors_origin)
        self.models = {
            name: StudyModel(name, model_spec(config.models[name], origin), config, tasks[config.localization.task])
            for name, origin in origins.items()
        }
        self._conditions: dict[tuple[str, str, int, int], Condition] = {}
        self._runs: dict[tuple[Condition, Design], Planned] = {}
        self.requests: dict[str, list[Request]] = {}
        self.faults: dict[str, str] = {}  # an experiment that cannot run stops only the figures that need it
        for name in EXPERIMENTS:
            try:
                self.requests[name] = self._expand(name)
            except BindlibError as error:
                self.requests[name], self.faults[name] = [], f"In `experiments.{name}`: {error}"

    def needs(self, figure: str) -> Needs:
        return self._tables(FIGURES[figure].needs)

    def beside(self, figure: str) -> Needs:
        return self._tables(FIGURES[figure].beside)

    def _tables(self, wanted: dict[str, tuple[str, ...]]) -> Needs:
        return [
            (request, [request.table(analysis) for analysis in analyses])
            for experiment, analyses in wanted.items()
            for request in self.requests[experiment]
        ]

    def figures_of(self, target: str) -> list[str]:
        """`everything` works offline, so it takes the authors' data only if the config says where they are."""
        if target == "everything":
            return [name for name in FIGURES if name != AUTHORS or self.config.authors_data]
        return [name for name, figure in FIGURES.items() if target == name or (target == "all" and figure.default)]

    def require_runnable(self, figure: str) -> None:
        if figure == AUTHORS and self.authors.origin is None:
            raise self.authors.absence()
        for experiment in FIGURES[figure].needs:
            if experiment in self.faults:
                raise BindlibError(self.faults[experiment])

    @cached_property
    def shards(self) -> dict[Planned, list[Shard]]:
        """Sized by work. They also break wherever a request ends, so that no two share a replicate."""
        ends = defaultdict(set)
        for requests in self.requests.values():
            for request in requests:
                ends[request.run].add(request.replicates)
        shards = {}
        for run, counts in ends.items():
            tokens = replicate_cost(run.design, run.condition.task).tokens
            size = max(1, int(self.config.compute.shard_tokens / tokens)) * run.condition.model.copies
            breaks = sorted({*range(0, max(counts), size), *counts})
            shards[run] = [Shard(run, range(start, stop)) for start, stop in pairwise(breaks)]
        return shards

    def shards_of(self, table: Table) -> list[Shard]:
        return [shard for shard in self.shards[table.run] if shard.replicates.start < table.replicates]

    @cached_property
    def jobs(self) -> dict[Path, Any]:
        """Each unit of work, by the file that it makes."""
        jobs: dict[Path, Any] = {}
        for model in self.models.values():
            jobs |= {model.fetched: model, model.localized: model}
        for run, shards in self.shards.items():
            jobs |= {run.condition.verdict: run.condition, run.dataset: run}
            jobs |= {shard.marker: shard for shard in shards}
        for figure in FIGURES:
            jobs |= {table.manifest: table for _, tables in self.needs(figure) for table in tables}
        return jobs

    def job(self, output: Path) -> Any:
        if output not in self.jobs:
            raise BindlibError(f"The code behind {output} has changed since the build began. Run it again.")
        return self.jobs[output]

    def _expand(self, name: str) -> list[Request]:
        most: dict[Planned, int] = {}
        for entry in entries_of(self.config, name):
            for model, task in product(entry["models"], (self.tasks[key] for key in _task_keys(entry["tasks"]))):
                for design in _designs(name, entry, task):
                    condition = self._condition(model, task, design)
                    run = self._runs.setdefault((condition, design), Planned(condition, design))
                    most[run] = max(most.get(run, 0), entry["replicates"])
        return [Request(name, run, replicates) for run, replicates in most.items()]

    def _condition(self, model: str, task: Task, design: Design) -> Condition:
        """A model that can do the study's n may fail a larger one, so that gets a verdict of its own.

        Clean runs are the exception, since errors are what they measure.
        """
        n = max(self.config.study.n_groups, 0 if design.kind == "clean" else design.n_groups)
        condition = Condition(self.models[model], task, design.t_entity, n)
        return self._conditions.setdefault((model, task.name, design.t_entity, n), condition)


def read_study(given: Mapping[str, Any], flags: list[str] | None = None) -> Study:
    """From a merged config. Whatever is wrong with it is found here, before any job."""
    config: Config = validate(given)
    if unknown := [name for name in config.experiments if name not in EXPERIMENTS]:
        raise BindlibError(f"There is no setting `experiments.{unknown[0]}`. {choose_from(unknown[0], EXPERIMENTS)}")
    sections = [("study", config.study.model_dump())]
    sections += [(f"experiments.{name}", entry) for name in EXPERIMENTS for entry in entries_of(config, name)]
    tasks, origins = _load_tasks(config, sections), {}
    for where, section in sections:
        for name in (name for name in section["models"] if name not in origins):
            _check_model(config, name, where)
            origins[name] = origin_of(config.models[name].source, DIGESTS)

    asked: list[tuple[str, str, list[Any]]]
    asked = [("study", key, config.study.t_entity) for key in _task_keys(config.study.tasks)]
    for where, key, targets in [*asked, ("localization.task", config.localization.task, ["last"])]:
        for t_entity in _targets(targets, tasks[key]):
            with within(f"In `{where}`"):
                tasks[key].require_fit(Design("crossed", config.study.n_groups, t_entity))
    return Study(config, tasks, origins, flags or [], origin_of_data(config))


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


def _designs(name: str, entry: Settings, task: Task) -> Iterator[Design]:
    for t_entity, n_groups in product(_targets(entry["t_entity"], task), sorted(entry["n_groups"])):
        if name == "entity_swaps" and 1 < t_entity < len(task.roles):
            continue  # Table 2's swaps ask for the first entity or the last
        designs = designs_of(name, entry, n_groups, t_entity)
        if all(map(task.supports, designs)):
            for design in designs:
                task.require_fit(design)
                yield design
