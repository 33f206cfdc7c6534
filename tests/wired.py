"""A scripted model whose nodes carry the three signals, for the experiments that ask for runs as they go."""

import json
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bindlib.analysis.criteria import middle_groups
from bindlib.designs.subject import Fetched, Subject
from bindlib.running.further import Further
from bindlib.store.schemas import Replicate, with_columns
from bindlib.store.specs import Design, ModelSpec, Prompting
from bindlib.study.catalogue import Catalogue
from bindlib.study.training import Tails
from tests.datasets import LAYER, N_HEADS, N_LAYERS, load_task, tokenization
from tests.scripted import result

N = 6
# A node is (layer, head or None for the MLP, place), with the logits that its patch adds to the signal's group.
PLANTED = {
    "i_p": {(3, 1, "ending"): 3.0, (2, 0, "question"): 2.0},
    "i_l": {(3, 2, "ending"): 3.0, (1, None, "question"): 2.0},
    "i_r": {(4, 3, "ending"): 5.0},
}
COPIER = (6, 0, "ending")  # it writes the counterfactual's answer, whether or not the original has it


@dataclass(frozen=True)
class Wired(Subject):
    """With `blur`, the positional signal points at a neighbour in the middle of a list."""

    nodes: dict = None
    blur: bool = False
    folders: set = field(default_factory=set)

    def run(self, dataset, replicates):
        return [self.answered(dataset, self.draw(dataset, replicate)) for replicate in replicates]

    def answered(self, dataset, drawn):
        prompts, rows = {one["prompt_id"]: one for one in drawn.prompts.to_pylist()}, drawn.patches.to_pylist()
        if rows[0]["read_layer"] is not None:
            values = [[0.0] * 2 * N_HEADS * len(row["read_positions"]) for row in rows]
            return Replicate(drawn.prompts, with_columns(drawn.patches, values=values))
        if rows[0]["record"] == "log_probabilities":
            loss = 3 + 0.01 * len(dataset.standing.listed)
            return Replicate(drawn.prompts, with_columns(drawn.patches, logits=(-loss,)))
        if dataset.is_estimated:
            values = [self.estimate(row, len(prompts[row["original_id"]]["token_ids"])) for row in rows]
            return Replicate(drawn.prompts, with_columns(drawn.patches, values=np.array(values)))
        logits = np.array([self.logits(dataset, row, prompts[row["original_id"]]) for row in rows])
        return Replicate(drawn.prompts, with_columns(drawn.patches, logits=logits[:, :-1], extra_logits=logits[:, -1:]))

    def estimate(self, row, length):
        values = noise(row, (4, N_HEADS), 0.02)
        for node in nodes_of(row["edits"], length):
            values[:3, node[1] or 0] += [self.nodes[index].get(node, 0) for index in PLANTED]
            values[2 + (row["i_r"] is None), node[1] or 0] += 6 * (node == COPIER)
        return values.ravel()

    def logits(self, dataset, row, prompt):
        n, query, length = dataset.design.n_groups, row["i_query"], len(prompt["token_ids"])
        logits = noise(prompt["text"], n + 1, 0.7) + noise(row["edits"], n + 1, 0.005)
        strengths = {index: self.strength(index, dataset.standing.listed, length) for index in PLANTED}
        if row["layer"] is not None or any(edit["site"] == "residual" for edit in row["edits"] or ()):
            for (index, strength), luck in zip(strengths.items(), noise(row, 3, 1), strict=True):
                logits[n if row[index] is None else row[index]] += (row[index] is not None) * strength * (3 + luck)
            return logits
        is_blurred = self.blur and query in middle_groups(n)
        logits[query + is_blurred] += 2 * strengths["i_p"]
        logits[query] += strengths["i_l"] + strengths["i_r"]
        for node in nodes_of(row["edits"] or (), length):
            for index in (index for index in PLANTED if row[index] is not None):
                logits[row[index]] += 1.5 * self.nodes[index].get(node, 0)
            logits[n if row["i_r"] is None else row["i_r"]] += 9 * (node == COPIER)
        return logits

    def strength(self, index, edits, length):
        """1 if no standing edit touches the signal's nodes."""
        gains = dict.fromkeys(self.nodes[index], 1.0)
        for edit, (layer, head, place) in ((edit, node) for edit in edits for node in gains):
            site = edit.site
            is_there = site.positions == "all" or place_of(site.positions, length) == place
            if site.layer == layer and head in (site.heads or [None]) and is_there:
                gains[layer, head, place] *= edit.scale or 0
        return np.average(list(gains.values()), weights=list(self.nodes[index].values())) if gains else 1.0


def noise(seed, shape, size):
    return size * np.random.default_rng(zlib.crc32(repr(seed).encode())).normal(size=shape)


def place_of(positions, length):
    return "ending" if length - 1 in positions else "question" if length - 2 in positions else "an entity"


def nodes_of(edits, length):
    """Those that a row patches. Of its paths, only one to the logits has an effect."""
    if any(edit["site"].startswith("to:") and edit["site"] != "to:logits" for edit in edits):
        return
    for edit in (edit for edit in edits if edit["site"] in ("heads", "module:mlp")):
        for head in (edit["heads"] or range(N_HEADS)) if edit["site"] == "heads" else [None]:
            yield edit["layer"], head, place_of(edit["positions"], length)


def built(name, nodes=PLANTED, blur=False, **changes):
    """An experiment's tables and chart."""
    experiment, task = Catalogue().experiments[name], load_task("boxes")
    entry = experiment.defaults | {"search_pairs": 10, "size": 4, "controls": 2} | changes
    (design,) = experiment.variants(Design(name, N, 2, entry.pop("contexts"), settings=json.dumps(entry)), entry, task)
    fetched = Fetched(None, N_LAYERS, N_HEADS, tokenization())
    model = Wired("scripted", ModelSpec("scripted", "scripted"), fetched, nodes, blur)
    dataset = model.dataset(task, design, Prompting("completion"), LAYER, experiment.kinds[0])
    tails = Tails(None, Path())
    tails.further = Further(model, replace(dataset, design=design), lambda *_: Prompting("completion"))
    run, (figure,) = tails.further.again(6, []), experiment.figures
    tables = figure.tables[0].tabulate(run, tails)
    return tables, figure.plot([result(name, run, tables)])
