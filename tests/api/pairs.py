"""Small pairs with marks, and what stock passes give for them."""

import torch

from tests.api.test_scan import ids, loaded, tokenizer
from tests.engine import stock

WORDS = ["cup", "key", "pen", "map", "hat"]


def pair(template, first, second):
    prompts = {"original": template.format(first), "counterfactual": template.format(second), "answers": [" A", " B"]}
    return prompts | {"marks": {"thing": [first, second], "verb": "is"}, "template": template[:3]}


SHORT = [pair("The {} is in Box", *WORDS[at : at + 2]) for at in range(3)]
LONG = [pair("Now, as ever, the {} is there in Box", *WORDS[at : at + 2]) for at in range(2)]
MANY = [
    pair(template, first, second)
    for template in ("The {} is in Box", "Now the {} is there in Box")
    for first in WORDS
    for second in WORDS[:2]
    if first != second
]
ANSWERS = ids(" A") + ids(" B")


def examined(family="llama"):
    return loaded(family)._runner.load()


def tokens(one):
    return [tokenizer()(one[side])["input_ids"] for side in ("original", "counterfactual")]


def places(one, position):
    original = tokens(one)[0]
    if position in ("thing", "verb"):
        return [original.index(ids(" is")[0]) - (position == "thing")]
    return (
        list(range(len(original)))
        if position is None
        else [int(-1 if position == "last" else position) % len(original)]
    )


def edit_of(one, site, row):
    heads = None if row["head"] is None else [row["head"]]
    return {"site": site, "layer": row["layer"], "heads": heads, "positions": places(one, row["position"])}


def difference(logits):
    return float(logits[ANSWERS[0]] - logits[ANSWERS[1]])


@torch.no_grad()
def states(one, side=1):
    return stock.run(examined(), tokens(one)[side])[1]


def mean_of(alike):
    seen = list(map(states, alike))
    return {key: torch.stack([one[key] for one in seen]).mean(0) for key in seen[0]}


@torch.no_grad()
def written(one, edits, source, share=1.0):
    return stock.run(examined(), tokens(one)[0], stock.writing(edits, source, share=share))[0]
