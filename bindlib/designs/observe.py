"""The design that changes nothing: every question, answered with no patch."""

import pyarrow as pa

from bindlib.designs.builder import Builder
from bindlib.designs.kind import Cost, Kind, Size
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


def clean_cost(size: Size) -> Cost:
    prompts, tokens = size.contexts * size.n, size.contexts * (size.context + size.n * size.question)
    return Cost(prompts, prompts, tokens, size.length, passes=1, floats=4 * size.n)


CLEAN = Kind("clean", clean, clean_cost, uses_offsets=False)
