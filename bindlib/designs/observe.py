"""Designs that change nothing: clean answers for the gate and natural errors, and states for the probes."""

import pyarrow as pa

from bindlib.designs.builder import Builder
from bindlib.designs.kind import Cost, Kind, Size
from bindlib.store.schemas import with_columns
from bindlib.store.specs import FORMS
from bindlib.tasks.lexicon import answer_tokens


def clean(builder: Builder) -> pa.Table:
    """Every question on every context. `extra_ids` is [form, group]: the targets' first token in each form."""
    answers = [answer_tokens(builder.dataset.writer, form) for form in FORMS]
    scored = builder.dataset.lexicon.token
    prompts, extra_ids = [], []
    for _ in range(builder.contexts):
        keys, targets = builder.draw(builder.n)
        context = builder.context(keys, targets)
        prompts += [builder.ask(context, group) for group in range(builder.n)]
        extra_ids += [[(tokens[word] or [scored[word]])[0] for tokens in answers for word in targets]] * builder.n
    return builder.rows(prompts, condition="clean", extra_ids=extra_ids)


def states(builder: Builder) -> pa.Table:
    """Block inputs (§B), labelled by position in `i_p`.

    Condition "entity" reads the last token of a group's last entity; "last" reads the last token of a
    prompt that asks about the group. A context's n prompts have consecutive ids.
    """
    prompts, entity_ends = [], []
    for _ in range(builder.contexts):
        context = builder.context(*builder.draw(builder.n))
        asked = [builder.ask(context, group) for group in range(builder.n)]
        prompts += asked
        entity_ends += [builder.entity_tokens(asked[0], group, role=-1)[-1:] for group in range(builder.n)]
    groups = list(range(builder.n)) * builder.contexts
    sites = [
        builder.rows(prompts, condition=site, record="states", read_positions=positions, i_p=groups)
        for site, positions in (("entity", entity_ends), ("last", (-1,)))
    ]
    return pa.concat_tables(with_columns(rows, read_layer=layer) for layer in builder.dataset.layers for rows in sites)


def _cost(size: Size, rows_per_prompt: int, floats: int) -> Cost:
    prompts, tokens = size.contexts * size.n, size.contexts * (size.context + size.n * size.question)
    return Cost(prompts, prompts * rows_per_prompt, tokens, size.length, passes=1, floats=floats)


CLEAN = Kind("clean", clean, lambda size: _cost(size, 1, 4 * size.n), uses_offsets=False)
STATES = Kind("states", states, lambda size: _cost(size, 2 * size.layers, size.hidden), uses_offsets=False)
