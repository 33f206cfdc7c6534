"""The words that a page explains if it uses them."""

import re

_WORDS = {
    "ℓ": ("ℓ", "The layer whose input is patched: by default the last before the model has retrieved its answer."),
    "i_P, i_L, i_R": (
        r"\bi(_|<sub>)[PLR]",
        "The groups at which the positional, the lexical and the reflexive mechanism point, counted from 0.",
    ),
    "target, t_entity": (
        "t_entity",
        "The entity of a group that is asked for, counted from 1. In “the pen is in Box A”, the first target "
        "(t_entity 1) is the pen and the last (t_entity 2) is the box.",
    ),
    "the middle": (
        r'(?<!anchor": ")\bmiddle\b(?! (target|group|one))',
        "The groups that remain when a third is taken off each end of the list.",
    ),
    "white whiskers": (
        '"95% interval"',
        "The 95% interval of a bar's lowest band, even where that band has no height. Hover gives the others'.",
    ),
    "replicate": (
        "replicate",
        "One independent draw of words and prompts. Its patches share those prompts, so intervals come from the "
        "spread between replicates.",
    ),
    "M, P, L, R": (
        r"\bM (with|\()|\bP one-hot",
        "M is the mixture, and P, L and R are its positional, lexical and reflexive terms. A one-hot term raises only "
        "the group that it points at.",
    ),
    "beyond chance": (
        "beyond chance",
        "A share p is corrected for guessing as (p − 1/n) / (1 − 1/n), so that a guess scores 0 at any n.",
    ),
    "JSS": (
        "JS[SD]",
        "Jensen–Shannon similarity: 1 minus the Jensen–Shannon divergence (JSD) between two distributions of answers. "
        "It is 1 if they are equal and 0 if they never overlap.",
    ),
}


def explained(text: str) -> dict[str, str]:
    return {word: meaning for word, (pattern, meaning) in _WORDS.items() if re.search(pattern, text)}
