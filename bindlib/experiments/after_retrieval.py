"""TargetRebind at the two layers after ℓ."""

from collections.abc import Sequence

from bindlib.figures.chart import Chart, Panel, chart, condition_of, named
from bindlib.figures.labels import joined
from bindlib.figures.stacks import Site, by_position
from bindlib.figures.subplots import arranged
from bindlib.store.results import Result
from bindlib.study.analyses import EFFECTS
from bindlib.study.experiment import Experiment, captioned, with_changes


@captioned("After retrieval", [EFFECTS], also={"grid": [EFFECTS]}, paper="Figure 12", category="Set-up", rank=40)
def after_retrieval(results: Sequence[Result]) -> Chart:
    """The patch of the main grid is repeated at the layers after ℓ, and its effects are shown by the positional index
    i_P. Each panel's title gives its layer, as “ℓ+1” does. If the study has the grid's own result for this condition,
    the panel “ℓ” shows it.

    Once the model has retrieved its answer, the patch carries that answer over, and it is counted as reflexive. An
    orange band that fills the panels after ℓ, but not the one at ℓ, therefore means that ℓ is the last layer before
    retrieval.
    """
    # The grid gives ℓ for comparison, in the conditions that were also patched later.
    later = [result for result in results if result.experiment != "grid"]
    conditions = [condition_of(result) for result in later]
    grids = [result for result in results if result.experiment == "grid" and condition_of(result) in conditions]

    def render(group: Sequence[Result]) -> Panel:
        runs = [
            run
            for at_layer in (True, False)
            for run in named([result for result in group if (result.experiment == "grid") == at_layer])
        ]
        sites = [(name, Site(result, shift=shift)) for name, result in runs for shift in result.design.shifts]
        return arranged([by_position(joined(site.layer_name, name), site) for name, site in sites])

    return chart([*grids, *later], render)


EXPERIMENT = Experiment("after_retrieval", variants=with_changes(shifts=(1, 2)), figures=[after_retrieval])
