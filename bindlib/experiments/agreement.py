"""The cells in which two mechanisms predict one group."""

from collections.abc import Sequence

from bindlib.analysis.effects import BANDS, MECHANISMS
from bindlib.figures.chart import CONDITION, Panel, named
from bindlib.figures.labels import joined, symbol
from bindlib.figures.stacks import Site, stack
from bindlib.figures.subplots import Subplot, arranged
from bindlib.figures.views import view_per
from bindlib.store.results import Result
from bindlib.study.analyses import EFFECTS
from bindlib.study.experiment import Experiment, captioned


@captioned("Mechanisms that agree", [EFFECTS], paper="Figure 18", category="Effects", rank=110)
@view_per(*CONDITION)
def agreement(group: Sequence[Result]) -> Panel:
    """Patches at ℓ in which two mechanisms point at the same group, while the third and the original's question point
    at others. The two that agree cannot be told apart, and form one band. A panel's title names the two: “i_P = i_L”,
    “i_P = i_R” or “i_L = i_R”.

    The paper shows i_P = i_R at the first target and i_P = i_L at the last. If mechanisms add up, the joint band is
    larger than either mechanism's band in the effects by position.
    """

    def subplot(name: str, site: Site, band: str) -> Subplot:
        table = site.shares(["agreeing", "i_p"], site.counts("effects_agreement").filter(agreeing=band), band)
        indices = " = ".join(symbol(MECHANISMS[mechanism]) for mechanism in BANDS[band])
        return stack(joined(indices, name), table, "i_p")

    sampled = any(result.design.contexts or result.design.pairs for result in group)
    notes = ["A sample of the grid leaves out the cells that agree: unset contexts and pairs."] if sampled else []
    return arranged([subplot(name, Site(result), b) for name, result in named(group) for b in BANDS], notes=notes)


EXPERIMENT = Experiment(
    "agreement", settings={"design": None, "width": None, "t_entity": ["first", "last"]}, figures=[agreement]
)
