"""Do the mechanisms mix inside one prompt, or does each prompt pick one?

A lexical or reflexive candidate's *lead* is its logit less that of its mirror: the neutral group as far from
i_P on the other side. A positional bump of any width therefore adds nothing to it.

The plain test takes the lead where another mechanism won. But a noisy model that picks passes it too, because
a picked candidate sometimes loses. So the deciding test selects no rows. It weights every row by one
mechanism's lead, which is 0 on average where that mechanism is idle, and asks how much of another mechanism's
lift over neutral groups is left: none if they take turns, and all of it if both act in every row.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bindlib.analysis.candidates import apart, candidates_of
from bindlib.analysis.effects import MECHANISMS
from bindlib.analysis.intervals import UNKNOWN, Estimate, jackknife, ratio
from bindlib.experiments.grid.variance import variance_shares
from bindlib.figures.chart import Panel, labelled
from bindlib.figures.subplots import Subplot, arranged, grouped_bars, laid_out, with_levels
from bindlib.figures.theme import COLOURS
from bindlib.figures.views import view_per_run
from bindlib.store.results import Result, Tables
from bindlib.store.runs import Run, as_matrix
from bindlib.study.experiment import captioned

MIN_GROUPS = 6  # three candidates, the original's answer, a mirror and one more neutral group
NAMES = list(MECHANISMS)
PAIRS = [(active, other) for active in NAMES[1:] for other in NAMES if other != active]

_COLOURS = {name: COLOURS[name] for name in MECHANISMS}


@dataclass(frozen=True)
class _Mirrored:
    """The rows in which one mechanism's candidate has a mirror."""

    logits: np.ndarray  # [row, group], less the row's mean
    lead: np.ndarray  # [row]
    groups: dict[str, np.ndarray]  # mechanism → [row]
    neutral: np.ndarray  # [row, group], without the mirror


def tabulate(run: Run) -> Tables:
    """Below `MIN_GROUPS` there is only the table of variance."""
    n, sums, losers = run.spec.design.n_groups, [], []
    for replicate, (_, patches) in enumerate(run.replicates() if n >= MIN_GROUPS else ()):
        if (rows := apart(patches)).is_empty():
            continue
        mirrored = {name: _mirror(rows, name, n) for name in NAMES[1:]}
        sums.append([_sums(mirrored[active], other) for active, other in PAIRS])
        losers += [_losses(mirrored[loser], loser, winner) | {"replicate": replicate} for loser, winner in PAIRS]
    tables = {"within_prompt_variance": variance_shares(run)}
    if sums:
        tables["within_prompt_overlap"] = _overlaps(np.array(sums))
        tables["within_prompt_losers"] = ratio(pl.DataFrame(losers), ["loser", "winner"], "total", "rows").drop("total")
    return tables


def _mirror(rows: pl.DataFrame, name: str, n: int) -> _Mirrored:
    logits, candidates = as_matrix(rows["logits"]).astype(np.float64), candidates_of(rows, n)
    groups = dict(zip(NAMES, candidates.groups.T, strict=True))
    is_mirror = candidates.neutral & ((2 * groups["positional"] - groups[name])[:, None] == np.arange(n))
    kept = is_mirror.any(axis=1)
    return _Mirrored(
        logits=(logits - logits.mean(axis=1, keepdims=True))[kept],
        lead=logits[kept, groups[name][kept]] - logits[is_mirror],
        groups={mechanism: group[kept] for mechanism, group in groups.items()},
        neutral=(candidates.neutral & ~is_mirror)[kept],
    )


def _losses(rows: _Mirrored, loser: str, winner: str) -> dict[str, object]:
    lost = rows.logits.argmax(axis=1) == rows.groups[winner]
    return {"loser": loser, "winner": winner, "total": rows.lead[lost].sum(), "rows": lost.sum()}


def _sums(rows: _Mirrored, other: str) -> np.ndarray:
    """[weighted by the lead or not, of logits or of weights, as the other's candidate or neutral, group]"""
    weights = np.stack([rows.lead, np.ones_like(rows.lead)])
    roles = np.stack([rows.groups[other][:, None] == np.arange(rows.logits.shape[1]), rows.neutral])
    return np.einsum("wr,sarg->wsag", weights, np.stack([roles * rows.logits, roles]))


def _lift(sums: np.ndarray) -> np.ndarray:
    """Each group is compared with itself as a neutral one, so that a liking for some positions cancels."""
    (as_candidate, as_neutral), (weight, neutral_weight) = sums
    seen = neutral_weight != 0
    expected = weight[seen] * as_neutral[seen] / neutral_weight[seen]
    return (as_candidate[seen] - expected).sum() / weight[seen].sum()


def _overlaps(sums: np.ndarray) -> pl.DataFrame:
    """An overlap is a ratio of the two mechanisms' effects, so it is null unless both have one."""
    tables = []
    for pair, (active, other) in enumerate(PAIRS):
        lead = jackknife(sums[:, pair, :, 1, 0].sum(axis=-1), lambda total: total[0] / total[1])
        lift = jackknife(sums[:, pair, 1], _lift)
        overlap = jackknife(sums[:, pair], lambda total: _lift(total[0]) / _lift(total[1]))
        if not (_is_positive(lead) and _is_positive(lift)):
            overlap = UNKNOWN
        rows = int(sums[:, pair, 1, 1, 0].sum())
        known = {"active": active, "other": other, "lead": float(lead.value), "lift": float(lift.value)}
        tables.append(pl.DataFrame(known | {"rows": rows} | overlap.columns()).fill_nan(None))
    return pl.concat(tables)


def _is_positive(estimate: Estimate) -> bool:
    return bool((estimate.value if np.isnan(estimate.error) else estimate.low) > 0)


@captioned("Mixing within a prompt", [tabulate], category="Beyond the paper", rank=300)
@view_per_run
def within_prompt(result: Result) -> Panel:
    """A mixture of mean distributions may come from prompts that each blend the mechanisms, or from prompts that each
    pick one. A lexical or reflexive candidate's lead is its logit less that of its mirror, the neutral group at the
    same distance on the other side of the positional index. If n is 6 or more, “do two act in one row?” gives the
    overlap. It weights every row by the lead of the mechanism on the axis, and gives the share that remains of the lift
    over neutral groups of the mechanism in the bar's colour: 0 if they never act in the same row, 1 if their strengths
    are unrelated, and more if they rise together. Noise does not move it.

    If n is 6 or more, “do losers stand out?” gives the lead of a candidate in rows that another mechanism won. Noise
    alone can raise it a little above zero, so judge by the overlap. The panel “what a logit varies with” splits the
    variance of each candidate's logit among the cell (the three indices), the candidate's own word, the original
    prompt, the counterfactual prompt and the rest. These shares are estimated without bias, so they and their intervals
    can pass 0 or 1. Only rows with four different indices count, and bars have 95% intervals over replicates.
    """

    def bars(name: str, title: str, x: str, series: str, axes: tuple[str, str]) -> Subplot:
        table = labelled(result, result.tables[f"within_prompt_{name}"].drop_nulls("value"))
        return grouped_bars(title, table, x, series, _COLOURS, axes)

    subplots = [bars("variance", "what a logit varies with", "source", "mechanism", ("source", "share of variance"))]
    if "within_prompt_overlap" in result.tables:
        overlap = bars("overlap", "do two act in one row?", "active", "other", ("where this acts", "overlap"))
        losers = bars("losers", "do losers stand out?", "winner", "loser", ("where this wins", "lead (logits)"))
        subplots = [with_levels(overlap, {0: "picks", 1: "blends"}), losers, *subplots]
    return laid_out(
        arranged(subplots, notes=[*_no_overlap(result), *_no_variance(result)]), barmode="group", bargap=0.25
    )


def _no_overlap(result: Result) -> list[str]:
    if (overlap := result.tables.get("within_prompt_overlap")) is None:
        return [f"Overlaps and leads need neutral groups, and so n of at least {MIN_GROUPS}."]
    return [
        f"No overlap of {other} with {active}: the two are not both shown to have an effect."
        for active, other in overlap.filter(pl.col("value").is_null()).select("active", "other").rows()
    ]


def _no_variance(result: Result) -> list[str]:
    missing = result.tables["within_prompt_variance"].filter(pl.col("value").is_null())["source"]
    note = (
        f"No share of variance for: {', '.join(missing.unique(maintain_order=True))}. That takes rows with "
        "four different indices, cells that repeat across three replicates, and prompts that several rows share."
    )
    return [note] if len(missing) else []
