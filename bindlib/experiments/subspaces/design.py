"""Prompts to train on and to test on, which have no word in common."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from bindlib.designs.builder import Builder
from bindlib.designs.kind import Kind

TRAINING, NEW, SEEN = "training", "new words", "seen words"
SPLITS = (TRAINING, NEW, TRAINING, SEEN)  # of the replicates, in turn


def design(builder: Builder) -> pa.Table:
    """Some contexts that bind the same words differently, each asked every question. Tests add absent answers.

    Any two prompts of the first kind form a pair, so the rows are chosen later. The one row here only names a prompt.
    """
    n, rng, is_new = builder.n, builder.rng, split_of(builder.replicate) == NEW
    (*keys, _), (*targets, absent) = builder.draw(n + 1, half=int(is_new))

    def shuffled(items: Sequence[Any]) -> list[Any]:
        return [items[at] for at in rng.permutation(n)]

    for _ in range(builder.contexts):
        context = builder.context(shuffled(keys), shuffled(targets))
        for group in range(n):
            builder.ask(context, group)
    for _ in range(builder.contexts * is_new):
        shown = shuffled([*targets[1:], absent])
        builder.ask(builder.context(shuffled(keys), shown), shown.index(absent))
    return builder.rows([0])


def split_of(replicate: int) -> str:
    return SPLITS[replicate % len(SPLITS)]


# A version that is text has the replicates known by what is drawn, as a plugin's are.
KINDS = [Kind("subspaces", design, lambda size: size.cost(prompts=1, rows=1), version="drawn")]
