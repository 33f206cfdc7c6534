"""The entries that a config needs in order to make further runs, such as those that would decide a claim."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf

import yaml

from bindlib.analysis.checks import Wanted
from bindlib.store.specs import Design
from bindlib.study.config import Entry
from bindlib.study.entries import entries_of
from bindlib.study.overlays import command_for
from bindlib.study.study import Study


def only(study: Study, runs: Sequence[Wanted]) -> Study:
    """The study that asks for nothing but these runs, which are of one experiment."""
    experiments: dict[str, list[Entry]] = {name: [] for name in study.catalogue.experiments}
    experiments[runs[0].like.experiment] = _entries(study, runs)
    config = study.config.model_copy(update={"experiments": experiments, "scans": {}})
    return Study(replace(study.inputs, config=config), study.catalogue)


def config_for(study: Study, wanted: Mapping[str, Sequence[Wanted]], figures: Sequence[str]) -> str:
    """An overlay, with comments: each key of `wanted` beside its entries, and the command that builds the figures.

    An overlay replaces lists, so it repeats the entries that the study has.
    """
    lists: dict[str, list[str]] = {}
    for comment, runs in wanted.items():
        like = runs[0].like
        lines = lists.setdefault(like.experiment, list(map(_line, _given(study, like.experiment))))
        added = [f"{_line(entry)}  # {comment}" for entry in _entries(study, runs)]
        # Of a condition's runs at several widths, the scorecard judges the first.
        place = 0 if runs[0].design.width != like.design.width else len(lines)
        lines[place:place] = added
    body = [line for name, lines in lists.items() for line in (f"  {name}:", *lines)]
    return "\n".join(["experiments:", *body, f"# Then: {command_for(study.flags, 'all', *dict.fromkeys(figures))}"])


def _line(entry: Entry) -> str:
    given = entry.model_dump(mode="json", exclude_none=True)
    return f"    - {yaml.safe_dump(given, default_flow_style=True, sort_keys=False, width=inf).strip()}"


def _given(study: Study, experiment: str) -> list[Entry]:
    return study.config.experiments.get(experiment, [Entry()])


def _entries(study: Study, runs: Sequence[Wanted]) -> list[Entry]:
    """The entry of a padded or paraphrased run makes the plain one too, which then needs none of its own."""
    entries: list[Entry] = []
    for run in sorted(runs, key=lambda run: (run.design.filler_tokens, run.design.pad_to or 0), reverse=True):
        if not any(run.design in _designs(study, run, entry) for entry in entries):
            entries.append(_entry(study, run))
    return entries


def _entry(study: Study, run: Wanted) -> Entry:
    """The entry behind the run that was made, narrowed to its condition and then changed."""
    like, design = run.like, run.design
    source = next(entry for entry in _given(study, like.experiment) if like.design in _designs(study, run, entry))
    narrowed = {
        "models": [like.model],
        "tasks": [_task_key(study, run)],
        "t_entity": [design.t_entity],
        "n_groups": [design.n_groups, design.pad_to] if design.pad_to else [design.n_groups],
        "replicates": run.replicates,
    }
    if "filler_tokens" in study.catalogue.experiments[like.experiment].settings:
        narrowed["filler_tokens"] = [design.filler_tokens]
    if design.width != like.design.width:
        narrowed["width"] = design.width
    return Entry.model_validate(source.model_dump(exclude_none=True) | narrowed)


def _designs(study: Study, run: Wanted, entry: Entry) -> list[Design]:
    """Those that an entry would give for the run's task and target."""
    experiment, task = study.catalogue.experiments[run.like.experiment], study.tasks[_task_key(study, run)]
    (settings,) = entries_of(study.config.model_copy(update={"experiments": {experiment.name: [entry]}}), experiment)
    return [one for n in settings["n_groups"] for one in experiment.designs(settings, task, n, run.design.t_entity)]


def _task_key(study: Study, run: Wanted) -> str:
    """A built-in task's name, or the path of a user's file."""
    return next(key for key, task in study.tasks.items() if task.name == run.like.task)
