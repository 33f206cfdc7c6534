"""Figure 5: how well each causal model predicts the grid, and what the mixture learned."""

from bindlib.analysis.intervals import MIN_REPLICATES
from bindlib.analysis.mixture_scores import VARIANTS
from bindlib.experiments.grid import explorer
from bindlib.figures.chart import Panel, Text, labelled
from bindlib.figures.mixture import METRICS, scores_plot, weights_plot, with_labels
from bindlib.figures.traces import hover
from bindlib.figures.views import view_per_run
from bindlib.store.results import Result
from bindlib.study.analyses import MIXTURE
from bindlib.study.experiment import captioned


@captioned(
    "Mixture scores",
    [MIXTURE, explorer.tabulate],
    paper="Figure 5 left, Tables 3–6",
    category="Mixture",
    rank=160,
    default=True,
)
@view_per_run
def mixture_scores(result: Result) -> Panel:
    """Each causal model predicts the mean distribution over the n candidates in every cell (i_P, i_L, i_R) of the grid.
    M is Equation 2, with a positional (P), a lexical (L) and a reflexive (R) term. M and each of its variants are
    fitted afresh on 70% of the cells, stopped on 15% and scored on the other 15%. M with P one-hot has a weight for
    each i_P in place of the bell. The oracle puts the mean logits of each i_P in place of P; it is no bound, and can
    score below M when rows vary much.

    When the measured distributions are flat, even uniform has a high “JSS”, so “Uniform's JSD removed” gives the share
    of uniform's divergence that each model removes; bars below −0.25 are cut and labelled. The two panels “KL” give the
    Kullback–Leibler divergence in each direction. That of a hard one-hot depends on the floor under its probabilities,
    the setting fit.kl_floor. Whiskers are 95% jackknife intervals over replicates. Noise in the cells' means lowers
    every JSS, so compare runs with equally many replicates.
    """
    table = with_labels(result.tables["mixture_scores"])
    if table.is_empty():
        return Panel(labelled(result, table), notes=_notes(result))
    columns = [hover(table.filter(metric=metric), count=None) for metric in METRICS]
    header = ["Causal model", *(title for title, _ in METRICS.values())]
    text = Text(header, list(zip(VARIANTS.values(), *columns, strict=True)))
    return Panel(labelled(result, table), scores_plot(table), text, _notes(result))


@captioned("Mixture weights", [MIXTURE], paper="Figure 5 right", category="Mixture", rank=170, default=True)
@view_per_run
def mixture_weights(result: Result) -> Panel:
    """The parameters of Equation 2, fitted on 70% of the grid's cells. The “Lexical and reflexive weights” w_lex and
    w_ref are added to the logit of the candidate at i_L and at i_R. The positional term is a bell around i_P, scaled by
    the “Positional weight” w_pos. Its “Positional width” σ is a quadratic in i_P. By default the bell is the normal
    density, so a narrower one is also taller.

    Bands and whiskers are 95% jackknife intervals over replicates, from refits. They do not include a bias: with few
    replicates and sharp rows, a fit by JSD makes the weights somewhat too large. Where w_pos is near zero, σ means
    nothing.
    """
    table = result.tables["mixture_weights"]
    return Panel(labelled(result, table), weights_plot(table) if len(table) else None, notes=_notes(result))


def _notes(result: Result) -> list[str]:
    if notes := result.tables["mixture_notes"]["note"].to_list():
        return notes
    cells, whole = result.tables["mixture_cells"], result.design.n_groups**3
    tested = len(cells.filter(split="test"))
    notes.append(f"{len(cells):,} of the grid's {whole:,} cells hold data; {tested:,} of them are test cells.")
    if result.replicates < MIN_REPLICATES:
        notes.append(f"Intervals need {MIN_REPLICATES} replicates; this run has {result.replicates}.")
    return notes
