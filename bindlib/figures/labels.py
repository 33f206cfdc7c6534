"""The words on axes and over panels."""

import re

from bindlib.store.results import Result

SYMBOL = re.compile(r"\b(i(?=_[PLR]\b)|w(?=_(?:pos|lex|ref)\b))_(\w+)")  # a letter and its subscript
AXES = {
    "i_p": "positional index i_P",
    "i_l": "lexical index i_L",
    "i_r": "reflexive index i_R",
    "i_query": "the original's query",
    "layer": "patched layer",
    "prediction": "predicted group",
    "candidate": "candidate's group",
}


def joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def symbol(index: str) -> str:
    """A mechanism's column as the paper writes it: i_P for `i_p`."""
    return f"i_{index[-1].upper()}"


def with_subscripts(markup: str) -> str:
    return SYMBOL.sub(r"\1<sub>\2</sub>", markup)


def target_word(t_entity: int, n_roles: int) -> str:
    return "first" if t_entity == 1 else "last" if t_entity == n_roles else "middle" if n_roles == 3 else "inner"


def target_phrase(t_entity: int, n_roles: int) -> str:
    return f"{target_word(t_entity, n_roles)} target (t_entity {t_entity})"


def target_name(result: Result) -> str:
    return target_phrase(result.design.t_entity, result.n_roles)
