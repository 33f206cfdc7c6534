"""Find ℓ, the last layer before retrieval (§D.2), and measure whether an answer is already copied there."""

from dataclasses import dataclass

import polars as pl

from bindlib.analysis.effects import ABSENT, NO_EFFECT, possible_effects, share, shares, tabulate
from bindlib.analysis.intervals import Estimate
from bindlib.store.runs import Run

MAJORITY = 0.5


@dataclass(frozen=True)
class Localization:
    layer: int | None
    failure: str | None  # why there is no layer, with the evidence
    shares: pl.DataFrame  # by layer and effect, over all i_P


def find_layer(run: Run, n_layers: int) -> Localization:
    """From a sweep: the layer before the first at which most patches give the counterfactual's answer."""
    n = run.spec.design.n_groups
    table = shares(tabulate(run)["effects_by_position"], possible_effects(n), ["layer"])

    def by_layer(effect: str) -> dict[int, float]:
        return dict(table.filter(effect=effect).select("layer", "value").iter_rows())

    def failed(evidence: str) -> Localization:
        return Localization(None, f"No binding layer was found: {evidence}.", table)

    copied, unchanged = by_layer("reflexive"), by_layer(NO_EFFECT)
    if not copied:
        return failed(f"with {n} groups, no patch told the counterfactual's answer from the lexical one")
    retrieval = min((layer for layer, value in copied.items() if value > MAJORITY), default=None)
    if retrieval is None:
        peak = max(copied, key=copied.__getitem__)
        return failed(
            f"the counterfactual's answer is not the majority outcome at any of the {n_layers} layers "
            f"(at most {copied[peak]:.0%}, at layer {peak})"
        )
    layer, takeover = retrieval - 1, f"the counterfactual's answer wins {copied[retrieval]:.0%} of patches"
    if retrieval == 0:
        return failed(f"{takeover} at layer 0 already")
    if layer not in unchanged:
        return failed(f"{takeover} at layer {retrieval}, but the sweep skips layer {layer}")
    if unchanged[layer] > MAJORITY:
        return failed(f"{takeover} at layer {retrieval}, but at layer {layer} {unchanged[layer]:.0%} have no effect")
    return Localization(layer, None, table)


def copy_rate(run: Run) -> Estimate:
    """From an `absent` run: how often an answer that is not in the original beats every candidate at ℓ."""
    counts = tabulate(run)["effects_by_position"].filter(condition="target", layer=run.spec.layer)
    return share(counts, pl.col("effect") == ABSENT)
