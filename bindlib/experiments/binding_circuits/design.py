"""A sample of the grid on the words that no search has seen, which is run again under each ablation."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from bindlib.designs.builder import Builder
from bindlib.designs.kind import Cost, Kind, Size
from bindlib.designs.rebind import cross, cross_cost

PATCHED, UNPATCHED = "plain", "clean"


def design(builder: Builder) -> pa.Table:
    """The counterfactuals' contexts are asked every question, so they give the accuracy by position."""
    pairs = cross(builder, half=1)
    asked = np.unique(pairs.counterfactual)
    return pa.concat_tables(
        [builder.patch(**pairs._asdict(), condition=PATCHED), builder.rows(asked, condition=UNPATCHED)]
    )


def _cost(size: Size) -> Cost:
    pairs, asked = cross_cost(size), size.contexts * size.n
    tokens = pairs.tokens + (pairs.rows + size.contexts * size.context + asked * size.question) * size.above
    return replace(pairs, rows=pairs.rows + asked, tokens=tokens)


# An ablation names its tokens by their numbers, so all prompts must have one layout.
KINDS = [Kind("binding_circuits", design, _cost, version="drawn", aligned=True)]
