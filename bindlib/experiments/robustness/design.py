"""The usual patches, with the pairs whose indices agree, and each counterfactual's own answer."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from bindlib.designs.builder import Builder
from bindlib.designs.kind import Cost, Size
from bindlib.designs.rebind import Pairs, patches, patches_cost, rebinding


def _with_counterfactuals(builder: Builder, pairs: Pairs) -> pa.Table:
    """They are run unpatched too, to know which are answered correctly."""
    return pa.concat_tables([patches(builder, pairs), builder.rows(np.unique(pairs.counterfactual), condition="clean")])


def _cost(size: Size, pairs: Cost) -> Cost:
    patched, contexts = patches_cost(size, pairs), min(size.contexts, size.n) * size.design.width
    return replace(patched, rows=patched.rows + (pairs.rows if size.design.kind == "paired" else contexts * size.n))


# The prompts are those of the grid, so that the usual choices give the numbers of the other figures.
KINDS = rebinding(_with_counterfactuals, _cost, keep_ties=True, own_settings_seed=False)
