"""Effects with fillers between the groups: free-form text (§5), and length apart from n (§G)."""

from collections.abc import Sequence

from bindlib.figures.chart import Chart, Panel, chart, named
from bindlib.figures.stacks import Site, accuracy, by_run, confusion, middle_share
from bindlib.figures.subplots import arranged
from bindlib.store.results import Result

_FILLER = "filler tokens per gap"


def filler_padding(results: Sequence[Result]) -> Chart:
    def render(group: Sequence[Result]) -> Panel:
        group = sorted(group, key=lambda result: result.design.filler_tokens)
        runs = named(group, "{design.filler_tokens}")
        maps = [confusion(f"{name} {_FILLER}", Site(result)) for name, result in runs]
        return arranged([by_run("all i_P", runs, _FILLER), accuracy(runs, _FILLER), *maps])

    return chart(results, render)


def length_control(results: Sequence[Result]) -> Chart:
    def render(group: Sequence[Result]) -> Panel:
        group = sorted(group, key=lambda result: result.design.n_groups)
        lengths = sorted({result.design.pad_to for result in group if result.design.pad_to})
        series = {"plain": [result for result in group if not result.design.pad_to]}
        for length in lengths:  # the plain run at that n has the length already, and ends the series
            same = [result for result in group if (result.design.pad_to or result.design.n_groups) == length]
            series[f"padded to the length of n = {length}"] = same
        subplots = []
        for title, some in series.items():
            if runs := named(some, "{n}"):
                subplots += [
                    by_run(title, runs, "groups n"),
                    middle_share(runs, "groups n", f"the middle, {title}"),
                    accuracy(runs, "groups n", f"clean accuracy, {title}"),
                ]
        return arranged(subplots, 3, [] if lengths else ["No padded run: the control needs two values of n."])

    return chart(results, render, ("model", "task", "t_entity"))
