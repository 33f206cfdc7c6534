"""Whether the effects hold across tasks, models, numbers of groups and phrasings (§A, §D.4)."""

from collections.abc import Sequence

from bindlib.figures.chart import Chart, Panel, chart, named
from bindlib.figures.stacks import Runs, Site, accuracy, by_position, by_run, middle_share, overall_difference
from bindlib.figures.subplots import Subplot, arranged
from bindlib.store.results import Result


def across_tasks(results: Sequence[Result]) -> Chart:
    return chart(results, lambda group: arranged(_each(named(group, "{task}"))), ("model", "t_entity", "n"))


def across_models(results: Sequence[Result]) -> Chart:
    return chart(results, lambda group: arranged(_each(named(group, "{model}"))), ("task", "t_entity", "n"))


def group_count(results: Sequence[Result]) -> Chart:
    def render(group: Sequence[Result]) -> Panel:
        group = sorted(group, key=lambda result: result.design.n_groups)
        runs = named(group, "{n}")
        summary = [by_run("all i_P", runs, "groups n"), middle_share(runs, "groups n"), accuracy(runs, "groups n")]
        return arranged([*summary, *_each(named(group, "n = {n}"))])

    return chart(results, render, ("model", "task", "t_entity"))


def paraphrases(results: Sequence[Result]) -> Chart:
    def render(group: Sequence[Result]) -> Panel:
        fixed = [result for result in group if not result.design.paraphrase]
        varied = [result for result in group if result.design.paraphrase]
        runs = named(fixed, "one phrasing") + named(varied, "paraphrased")
        subplots = [*_each(runs), accuracy(runs, "contexts")]
        if not (fixed and varied):
            return arranged(subplots, 2, ["A comparison needs a run with paraphrases and one without."])
        return arranged([*subplots, overall_difference("paraphrased − one phrasing", varied[0], fixed[0])], 2)

    return chart(results, render)


def _each(runs: Runs) -> list[Subplot]:
    return [by_position(name, Site(result)) for name, result in runs]
