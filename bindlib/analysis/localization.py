"""Find ℓ, the last layer before retrieval (§D.2).

A pointer is of no use in a prompt that lacks what it points at, but a retrieved answer is. So retrieval has begun
where the patch raises the logit of an answer that the original lacks, even if that answer seldom wins yet.
"""

from dataclasses import dataclass, field
from itertools import takewhile

import polars as pl

from bindlib.analysis.effects import ABSENT, NO_EFFECT, label, possible_effects, shares, tabulate
from bindlib.analysis.intervals import ratio
from bindlib.store.runs import Run
from bindlib.store.verdicts import Rise

RETRIEVAL_RISE = 2  # in logits; docs/method.md gives the evidence for it
MAJORITY = 0.5


@dataclass(frozen=True)
class Localization:
    layer: int | None
    failure: str | None  # why there is no layer, with the evidence
    shares: pl.DataFrame  # by layer and effect, over all i_P, of the patches whose answer the original has
    rises: list[Rise]  # by layer
    offsets: list[int] = field(default_factory=lambda: [-1])  # the tokens to patch there


def find_layer(run: Run) -> Localization:
    """From an `absent` run over the layers, with the conditions none and target."""
    counts, n = tabulate(run)["effects_by_position"], run.spec.design.n_groups
    table = shares(counts.filter(condition="none"), possible_effects(n), ["layer"])
    rises = rises_of(run)
    if (start := retrieval_start(rises)) is None:
        failure = (
            f"No binding layer was found: even at the last of {rises[-1].layer + 1} layers the patch raises an absent "
            f"answer's logit by only {rises[-1].value:.2f}, where retrieval takes {RETRIEVAL_RISE}."
        )
        return Localization(None, failure, table, rises)
    return Localization(start - 1, None, table, rises)


def retrieval_start(rises: list[Rise]) -> int | None:
    """The layer from which on the rise stays high. A retrieved answer is never lost again, so a bump is none."""
    high = list(takewhile(lambda rise: rise.value > RETRIEVAL_RISE, reversed(rises)))
    return high[-1].layer if high else None


def is_settled(rises: list[Rise]) -> bool:
    """Whether the layers that a sweep left out cannot matter.

    They can if one lies just before retrieval, or if a lower level there might lift a close rise over the threshold.
    """
    skipped = set(range(rises[-1].layer)) - {rise.layer for rise in rises}
    start = retrieval_start(rises)
    before = [rise for rise in rises if start is None or rise.layer < start]
    if not skipped or (start is not None and max(skipped) >= start - 2):
        return not skipped
    lowest = max(rise.layer for rise in before if rise.value <= 0)
    return lowest > max(skipped) + 1 or before[-1].value < RETRIEVAL_RISE / 2


def without_effect(by_layer: pl.DataFrame, layer: int) -> float:
    return float(by_layer.filter(effect=NO_EFFECT, layer=layer)["value"].sum())


def without_effect_by_ending(run: Run) -> dict[int, float]:
    """The share of patches with no effect, by the number of tokens that they write, from the fewest on."""
    rows = label(run.patches).filter("distinct").group_by(length=pl.col("positions").list.len())
    return dict(rows.agg((pl.col("effect") == NO_EFFECT).mean()).sort("length").rows())


def rises_of(run: Run) -> list[Rise]:
    """Each layer's rise is from the lowest level up to it, since the level can dip before retrieval."""
    wins = shares(tabulate(run)["effects_by_position"].filter(condition="target"), [ABSENT], ["layer"])
    above_candidates = pl.col("extra_logits").list.first().cast(pl.Float64) - pl.col("logits").list.mean()
    sums = pl.concat(
        patches.filter(condition="target")
        .group_by("replicate", "layer")
        .agg(total=above_candidates.sum(), rows=pl.len())
        for _, patches in run.replicates()
    )
    layers, levels = ratio(sums, ["layer"], "total", "rows").select("layer", "value")
    lowest = pl.col("layer").replace_strict(
        {one: layers[levels[: at + 1].arg_min() or 0] for at, one in enumerate(layers)}
    )
    baselines = sums.select("replicate", lowest="layer", baseline="total")
    paired = sums.with_columns(lowest=lowest.cast(pl.Int32)).join(baselines, on=["replicate", "lowest"])
    table = ratio(paired.with_columns(pl.col("total") - pl.col("baseline")), ["layer"], "total", "rows")
    table = table.join(wins.select("layer", copied="value"), on="layer", how="left", maintain_order="left")
    return [Rise(**row, n=run.spec.design.n_groups) for row in table.drop("total", "error", "freedom").to_dicts()]
