"""Effects at ℓ by position: where each mechanism wins, and where the rest lands."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bindlib.analysis.effects import OTHER_INDICES
from bindlib.figures.chart import CONDITION, Panel, named
from bindlib.figures.labels import AXES, joined, target_name
from bindlib.figures.stacks import Site, by_position, confusion, stack
from bindlib.figures.subplots import Subplot, arranged
from bindlib.figures.views import view_per
from bindlib.store.results import Result
from bindlib.study.analyses import EFFECTS
from bindlib.study.experiment import captioned


@captioned("Effects by position", [EFFECTS], paper="Figure 2 right", category="Effects", rank=60, default=True)
@view_per("model", "task", "n")
def effects_by_position(group: Sequence[Result]) -> Panel:
    """At layer ℓ the state of the last token, or of the tokens that `offsets` lists in the settings, is patched in from
    a counterfactual. That is built so that the three mechanisms and the original's question each point at a different
    group. A patch is positional, lexical or reflexive if the candidate with the highest logit is that mechanism's, has
    no effect if it is the original's answer, and is mixed otherwise.

    Each bar divides the patches with one positional index i_P, counted from 0, and each panel is one target. Compare
    the dark blue band at the ends with the middle, and green with orange between targets. White bars are 95% intervals
    of the positional share; hover gives the others.
    """
    return arranged(_by_target(group, by_position))


@captioned("Positional confusion", [EFFECTS], paper="Figures 3 left, 31", category="Effects", rank=80, default=True)
@view_per("model", "task", "n")
def positional_confusion(group: Sequence[Result]) -> Panel:
    """Where the answers land that neither the lexical nor the reflexive mechanism explains. Only positional and mixed
    patches at ℓ are counted, and each map is one target. A row is one patched position i_P and sums to 1; its cells are
    the shares of those patches that gave each group's target.

    The diagonal is the positional effect. Weight beside it means that the positional signal is blurred, and weight
    spread along a row means that the answers are unrelated to i_P. A blank row had no such patch. Hover gives intervals
    and counts.
    """
    n = group[0].design.n_groups
    notes = [f"At n = {n} mixed is impossible, so only the diagonal can be filled."] if n <= 4 else []
    return arranged(_by_target(group, confusion), notes=notes)


def _by_target(group: Sequence[Result], subplot: Callable[[str, Site], Subplot]) -> list[Subplot]:
    runs = named(sorted(group, key=lambda result: result.design.t_entity), "t_entity {t_entity}")
    return [
        replace(
            subplot(name, Site(result)), heading=name.replace(f"t_entity {result.design.t_entity}", target_name(result))
        )
        for name, result in runs
    ]


@captioned("Effects by the other indices", [EFFECTS], paper="Figure 20", category="Effects", rank=70, default=True)
@view_per(*CONDITION)
def effects_by_other_indices(group: Sequence[Result]) -> Panel:
    """The patches at ℓ, divided by effect, against the three indices other than i_P: “the original's query”, which is
    the group that it asks about, the “lexical index i_L” and the “reflexive index i_R”.

    The four indices of a row all differ. So when one of these stands at an end of the list, i_P cannot, and the
    positional share can dip there for that reason alone.
    """

    def subplot(name: str, site: Site, index: str) -> Subplot:
        counts = site.counts("effects_by_other_index").filter(index=index)
        table = site.shares(["index", "position"], counts)
        return stack(joined(f"by {AXES[index]}", name), table, "position", AXES[index])

    return arranged([subplot(name, Site(result), i) for name, result in named(group) for i in OTHER_INDICES])
