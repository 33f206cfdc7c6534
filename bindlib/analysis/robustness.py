"""Does a verdict survive the analyst's choices? What a table of checks under each combination of them says."""

from collections import Counter
from functools import partial

import polars as pl

from bindlib.analysis import criteria
from bindlib.analysis.checks import Outcome, combine

VARIED: dict[str, criteria.OfCounts] = {
    "u_shape": criteria.u_shape,
    "reflexive_leads": partial(criteria.leads, "reflexive", "lexical"),
    "lexical_leads": partial(criteria.leads, "lexical", "reflexive"),
}
AND = " and "  # between the choices of one combination


def outcomes(table: pl.DataFrame, claim: str) -> dict[str, Outcome]:
    """A claim's outcome by its `choices`."""
    grouped = table.filter(claim=claim).group_by("choices", maintain_order=True).agg("outcome")
    return {choices: combine(found) for choices, found in grouped.rows()}


def tally(table: pl.DataFrame, claim: str) -> str:
    counted = Counter(outcomes(table, claim).values()).most_common()
    return ", ".join(f"{outcome} in {count}" for outcome, count in counted)


def flips(table: pl.DataFrame, claim: str, verdict: Outcome) -> list[str]:
    """The choices that change a verdict. A combination is named only if no part of it suffices.

    The usual choices are a part of every combination, so what a smaller sample alone changes is blamed on no choice.
    """
    found = [
        (name, set(name.split(AND)) - {""}, outcome)
        for name, outcome in outcomes(table, claim).items()
        if outcome not in (verdict, "not run")
    ]
    return [
        f"{name} ({outcome})" if "undecided" in (verdict, outcome) else name
        for name, choices, outcome in found
        if name and not any(part < choices and outcome in (other, "undecided") for _, part, other in found)
    ]
