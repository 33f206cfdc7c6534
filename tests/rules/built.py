"""Small studies of the tiny model, built in this process and in the current folder by the workflow's own stages."""

from functools import partial

from bindlib.rules.analyse import analyse, tabulate
from bindlib.rules.fetch import fetch
from bindlib.rules.gate import gate
from bindlib.rules.localize import localize
from bindlib.rules.patch import patch
from bindlib.store.links import write_link
from bindlib.study.pending import Pending
from bindlib.study.progress import Progress
from bindlib.study.records import record
from bindlib.study.study import read_study

TINY = {"source": "random:tiny", "prompt": "completion", "form": "spaced", "layer": 1}
GATE = {"min_accuracy": 0, "replicates": 1, "contexts": 1}
SIZES = {"models": "tiny", "tasks": "boxes", "t_entity": 2, "n_groups": 4, "replicates": 2, "design": "crossed"}


def study_of(flags=(), **changes):
    return read_study({"models": {"tiny": TINY}, "study": SIZES, "gate": GATE} | changes, list(flags))


def build(study, figure="effects_by_position"):
    record(study)
    needs = study.needs(figure)
    for run in (request.run for request, _ in needs):
        model = run.model
        if not model.fetched.exists():
            fetch(model)
        if run.conditions and not model.localized.exists():
            localize(model)
        if not run.dataset.exists():
            run.try_dataset()
    progress = Progress(study, is_planning=True)
    batches = Pending(progress, [figure], False).batches.values()
    for run, link in progress.relinked.items():
        write_link(run.link, link)
    for batch in sorted(batches, key=lambda batch: batch.rule):
        {"gate": gate, "patch": partial(patch, study), "tabulate": partial(tabulate, study)}[batch.rule](batch)
    for table in (table for _, tables in needs for table in tables if table.analysis.heavy):
        analyse(study, table)
    record(study, has_succeeded=True)
    return study
