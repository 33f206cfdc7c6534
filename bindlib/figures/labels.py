"""The words on axes and over panels."""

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
