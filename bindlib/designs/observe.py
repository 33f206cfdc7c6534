"""Designs that change nothing: clean answers for the gate and natural errors, and states for the probes."""

import pyarrow as pa

from bindlib.designs.draft import Draft
from bindlib.store.schemas import with_columns
from bindlib.store.specs import FORMS
from bindlib.tasks.lexicon import answer_tokens


def clean(draft: Draft) -> pa.Table:
    """Every question on every context. `extra_ids` is [form, group]: the targets' first token in each form."""
    answers = [answer_tokens(draft.dataset.writer, form) for form in FORMS]
    scored = draft.dataset.lexicon.token
    prompts, extra_ids = [], []
    for _ in range(draft.contexts):
        keys, targets = draft.draw(draft.n)
        context = draft.context(keys, targets)
        prompts += [draft.ask(context, group) for group in range(draft.n)]
        extra_ids += [[(tokens[word] or [scored[word]])[0] for tokens in answers for word in targets]] * draft.n
    return draft.rows(prompts, condition="clean", extra_ids=extra_ids)


def states(draft: Draft) -> pa.Table:
    """Block inputs (§B), labelled by position in `i_p`.

    Condition "entity" reads the last token of a group's last entity; "last" reads the last token of a
    prompt that asks about the group. A context's n prompts have consecutive ids.
    """
    prompts, entity_ends = [], []
    for _ in range(draft.contexts):
        context = draft.context(*draft.draw(draft.n))
        asked = [draft.ask(context, group) for group in range(draft.n)]
        prompts += asked
        entity_ends += [draft.entity_tokens(asked[0], group, role=-1)[-1:] for group in range(draft.n)]
    groups = list(range(draft.n)) * draft.contexts
    sites = [
        draft.rows(prompts, condition=site, record="states", read_positions=positions, i_p=groups)
        for site, positions in (("entity", entity_ends), ("last", (-1,)))
    ]
    return pa.concat_tables(with_columns(rows, read_layer=layer) for layer in draft.dataset.layers for rows in sites)
