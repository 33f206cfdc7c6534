"""Absent entities (§3.4, §D.3): the counterfactual's query, its answer, or both are not in the original."""

import numpy as np
import pyarrow as pa

from bindlib.designs.builder import Builder
from bindlib.designs.kind import Cost, Kind, Size
from bindlib.designs.rebind import choose_question


def absent(builder: Builder) -> pa.Table:
    """Each condition has n counterfactuals, one per i_P, and each is patched into every original.

    The index of a missing entity is null. Where the answer is missing, `extra_ids` scores it.
    """
    n, rng = builder.n, builder.rng
    (*keys, new_key), (*targets, new_target) = builder.draw(n + 1)

    key_at = np.array([rng.permutation(n) for _ in range(builder.contexts)])  # [original, position]
    target_at = np.array([rng.permutation(n) for _ in range(builder.contexts)])
    asked = np.array([rng.permutation(n)[:4] for _ in range(builder.contexts)])
    originals = []
    for ks, ts, groups in zip(key_at, target_at, asked, strict=True):
        context = builder.context([keys[k] for k in ks], [targets[t] for t in ts])
        originals.append([builder.ask(context, group) for group in groups])

    # The counterfactuals keep the order of `keys` and `targets`, so question p names key p and target p.
    a, p = np.indices((builder.contexts, n)).reshape(2, -1)
    i_l, i_r = key_at.argsort()[a, p], target_at.argsort()[a, p]
    original = np.array(originals)[a, choose_question(asked[a], [p, i_l, i_r], rng)]

    tables = []
    for condition in builder.design.absent:
        no_query, no_target = condition in ("query", "both"), condition in ("target", "both")
        counterfactuals = []
        for position in range(n):
            shown_keys = [new_key if no_query and at == position else keys[at] for at in range(n)]
            shown_targets = [new_target if no_target and at == position else targets[at] for at in range(n)]
            counterfactuals.append(builder.ask(builder.context(shown_keys, shown_targets), position))
        rows = builder.patch(
            original,
            np.array(counterfactuals)[p],
            condition=condition,
            extra_ids=(builder.token(new_target),) if no_target else None,
            i_p=p,
            i_l=None if no_query else i_l,
            i_r=None if no_target else i_r,
        )
        tables.append(rows)
    return pa.concat_tables(tables)


def _cost(size: Size) -> Cost:
    asked = size.n * len(size.design.absent)
    rows, originals = size.contexts * asked * size.layers, size.contexts * (size.context + 4 * size.question)
    tokens = originals + asked * (size.context / 2 + size.question) * size.below + rows * size.ending * size.above
    return Cost(4 * size.contexts + asked, rows, tokens, size.length)


ABSENT = Kind("absent", absent, _cost)
