"""Attention knockout (§C): cut one path in all heads, over each window of layers."""

from itertools import combinations

import pyarrow as pa

from bindlib.designs.builder import Builder
from bindlib.designs.kind import Cost, Kind, Size
from bindlib.store.schemas import with_columns

Edges = tuple[list[int], list[int]]  # none of these tokens attends to any of those


def knockout(builder: Builder) -> pa.Table:
    """One question per context. Windows start and end at multiples of `layer_step`, or at the model's end."""
    prompts, names, queries, keys = [], [], [], []
    for _ in range(builder.contexts):
        prompt = builder.ask(builder.context(*builder.draw(builder.n)), int(builder.rng.integers(builder.n)))
        for name, (from_tokens, to_tokens) in _paths(builder, prompt).items():
            if from_tokens and to_tokens:
                prompts.append(prompt)
                names.append(name)
                queries.append(from_tokens)
                keys.append(to_tokens)
    rows = builder.rows(prompts, condition=names, cut_queries=queries, cut_keys=keys)
    windows = combinations([*builder.dataset.layers, builder.dataset.n_layers], 2)
    return pa.concat_tables(with_columns(rows, cut_from=start, cut_to=stop) for start, stop in windows)


def _paths(builder: Builder, prompt: int) -> dict[str, Edges]:
    """The query is the question's entities, the match is those in the context, and next is what follows."""
    group, roles = builder.prompts[prompt].query_group, range(len(builder.dataset.task.roles))
    last = builder.length(prompt) - 1

    def following(tokens: list[int]) -> list[int]:
        return [token + 1 for token in tokens if token + 1 not in tokens and token + 1 < last]

    query, answer = builder.query_tokens(prompt), builder.target_tokens(prompt, group)
    in_group = [token for role in roles for token in builder.entity_tokens(prompt, group, role)]
    match = [token for token in in_group if token not in answer]
    entities = [t for other in range(builder.n) for role in roles for t in builder.entity_tokens(prompt, other, role)]
    return {
        "last → query": ([last], query),
        "last → query + next": ([last], query + following(query)),
        "last → next": ([last], following(query)),
        "last + next → query": ([*following(query), last], query),
        "query → match + next": (query, match + following(match)),
        "query → answer": (query, answer),
        "query → all entities": (query, entities),
    }


def _cost(size: Size) -> Cost:
    """A prompt may lack one of the seven paths."""
    rows = size.contexts * 7 * size.layers * (size.layers + 1) // 2
    tokens = size.contexts * size.length + rows * size.question * 0.4
    return Cost(size.contexts, rows, tokens, size.length, is_exact=False, passes=1)


KINDS = [Kind("knockout", knockout, _cost, uses_offsets=False)]
