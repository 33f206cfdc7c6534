"""`fit_mixture`: Equation 2 on a run or on an array, with its ablations, intervals and plots."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from bindlib.analysis import mixture
from bindlib.analysis.cell_means import fold_sums, jackknife_means
from bindlib.analysis.mixture_scores import tabulate_means
from bindlib.api.arguments import whole
from bindlib.errors import BindlibError
from bindlib.figures.finishing import on_its_own
from bindlib.figures.mixture import scores_plot, weights_plot
from bindlib.store.results import Tables
from bindlib.store.runs import Run

if TYPE_CHECKING:
    import plotly.graph_objects as go


class MixtureFit(mixture.MixtureFit):
    """Equation 2's scores on the test cells, in bits, and its parameters. The other fits are made when first needed."""

    def __init__(self, tabulate: Callable[[], Tables] = dict, **values: Any) -> None:
        super().__init__(**values)
        self._tabulate = tabulate

    @cached_property
    def _tables(self) -> Tables:
        return self._tabulate()

    def __repr__(self) -> str:
        return f"MixtureFit(n_groups={len(self.sigma)}, jss={self.jss:.3f}, removed={self.removed:.3f})"

    def ablations(self) -> pl.DataFrame:
        """Figure 5: each variant's scores. Only a run gives intervals, and the oracle."""
        return self._tables["mixture_scores"].drop("error", "freedom")

    def intervals(self) -> pl.DataFrame:
        """Each parameter, with its 95% interval over the replicates of a run."""
        return self._tables["mixture_weights"].drop("error", "freedom")

    def plot(self, what: str = "scores") -> "go.Figure":
        """The figure of `mixture_scores`, or with "weights" that of `mixture_weights`."""
        if what not in ("scores", "weights"):
            raise BindlibError(f"what is {what!r}. Choose 'scores' or 'weights'.")
        return on_its_own(scores_plot(self.ablations()) if what == "scores" else weights_plot(self.intervals()))


def fit_mixture(probabilities: Run | ArrayLike, *, seed: int | None = None, **settings: Any) -> MixtureFit:
    """Fit Equation 2 to a run, or to an array [i_p, i_l, i_r, answer] in which cells that are NaN are skipped.

    `seed` draws the split of cells and the batches: by default the run's, or 0. `settings` are the config's `fit`.
    """
    chosen, is_run = mixture.checked_settings(settings), isinstance(probabilities, Run)
    if isinstance(probabilities, Run):
        probabilities.require_grid()
        means, default = jackknife_means(fold_sums(probabilities)), probabilities.spec.seed
    else:
        means, default = mixture.checked_means(probabilities), 0
    drawn = default if seed is None else whole(seed, "seed", 0)
    found = mixture.fit_means(means, chosen, drawn)
    if not np.isfinite([found.jss, found.w_pos, *found.w_lex, *found.w_ref, *found.sigma]).all():
        raise BindlibError(
            f"The fit gives values that are not finite at learning_rate {chosen.learning_rate}. Lower it."
        )
    return MixtureFit(partial(tabulate_means, means, chosen, drawn, has_logits=is_run), **asdict(found))
