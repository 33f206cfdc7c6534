"""The search on scripted models, in which the right subspaces are known."""

import json
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import pytest
import torch

from bindlib import BindlibError
from bindlib.designs import draw_replicate
from bindlib.designs.kind import Size
from bindlib.store.runs import Run
from bindlib.store.specs import Design, ModelSpec, RunSpec
from bindlib.study.training import Tails
from tests.datasets import LAYER, dataset, load_task
from tests.scripted import result
from tests.studies import BUILT_IN, study

N, HIDDEN, RANK = 10, 48, 5
MECHANISMS = ("positional", "lexical", "reflexive")
PLANTED = np.linalg.qr(np.random.default_rng(0).normal(size=(HIDDEN, HIDDEN)))[0].astype(np.float32)
FIGURE, DEFAULTS = BUILT_IN.figures["subspaces"], BUILT_IN.experiments["subspaces"].settings


def planted(mechanism):
    return PLANTED[:, mechanism * RANK : (mechanism + 1) * RANK]


def code(name):
    vector = np.random.default_rng(zlib.crc32(str(name).encode())).normal(size=RANK)
    return vector / np.linalg.norm(vector)


class Scripted:
    """From `LAYER` on, the state holds all three signals beside noise. The answer reads them with these weights."""

    def __init__(self, prompts, weights):
        self.weights = torch.tensor(weights, dtype=torch.float32)
        groups, asked = prompts["groups"].to_list(), prompts["query_group"].to_list()
        codes = [[[code(at), code(key), code(target)] for at, (key, target) in enumerate(some)] for some in groups]
        self.codes = torch.tensor(np.array(codes), dtype=torch.float32)  # [prompt, group, mechanism, RANK]
        self.own = self.codes[np.arange(len(asked)), asked]
        noise = np.random.default_rng(prompts["replicate"][0]).normal(0, 0.5, (len(asked), HIDDEN - 3 * RANK))
        self.noise, self.signal = (
            noise @ PLANTED[:, 3 * RANK :].T,
            self.own.flatten(1).numpy() @ PLANTED[:, : 3 * RANK].T,
        )

    def states(self, layer):
        return (self.noise + self.signal * (layer >= LAYER)).astype(np.float32)

    def logits(self, layer, states, prompts, tokens):
        states = torch.as_tensor(states)
        read = (states @ torch.from_numpy(PLANTED[:, : 3 * RANK])).unflatten(1, (3, RANK))
        signals = read if layer >= LAYER else read + self.own[prompts]  # the later blocks add the prompt's own
        votes = torch.einsum("rmk,rgmk,m->rg", signals, self.codes[prompts], self.weights)
        return torch.cat([votes, torch.full((len(votes), 1), -9.0)], 1)


@cache
def run():
    design = Design("subspaces", N, 2, DEFAULTS["contexts"], settings=json.dumps(DEFAULTS | {"ranks": [2, RANK]}))
    data = dataset(design)
    spec = RunSpec(ModelSpec("scripted", "scripted"), None, "boxes", "", design, data.prompting, LAYER, 0, (1, 1))
    return Run(spec, [draw_replicate(data, replicate) for replicate in range(DEFAULTS["replicates"])])


@cache
def found(*weights):
    with TemporaryDirectory() as folder:
        tails = Tails(lambda _: [Scripted(prompts, weights) for prompts, _ in run().replicates()], Path(folder))
        tables = FIGURE.tables[0].tabulate(run(), tails)
    return tables, FIGURE.plot([result("subspaces", run(), tables)]).data


def accuracy(data, mechanism):
    rows = data.filter(panel=MECHANISMS[mechanism], rank=RANK)
    return dict(rows.select("method", "value").rows())


def overlap(tables, mechanism, method):
    basis = tables["bases"].filter(mechanism=MECHANISMS[mechanism], method=method)["basis"][0].to_list()
    return np.square(np.array(basis) @ planted(mechanism)).sum() / RANK


@pytest.mark.parametrize("used", range(3))
def test_the_planted_subspace_is_found_and_none_for_a_signal_that_the_model_ignores(used):
    tables, data = found(*(8 * (np.arange(3) == used)).tolist())
    own = accuracy(data, used)
    assert own["whole state"] == 1 and own["learned"] > 0.9 and own["all but the learned"] < 0.05
    assert max(own[control] for control in ("random", "shuffled labels", "learned at ℓ/2")) < own["learned"] - 0.4
    assert overlap(tables, used, "learned") > 0.8
    assert all(accuracy(data, other)["learned"] < 1 / (N - 1) for other in range(3) if other != used)


def test_three_planted_subspaces_are_found_apart():
    tables, data = found(4, 4, 4)
    assert min(overlap(tables, mechanism, "class means") for mechanism in range(3)) > 0.6
    assert data.filter(panel="an answer that the original lacks")["value"].max() == 0


def test_no_test_on_new_words_shares_a_word_with_training():
    def words(*remainders):
        prompts = run().prompts.filter((pl.col("replicate") % 4).is_in(remainders))
        return {word for groups in prompts["groups"].to_list() for group in groups for word in group}

    assert not words(1) & words(0, 2, 3) and words(3) & words(0, 2)


def test_two_subspaces_at_once_are_compared_with_the_cell_in_which_the_third_keeps_the_originals_group():
    tables, _ = found(8, 0, 0)
    cells = pl.DataFrame(np.indices((N, N, N)).reshape(3, -1).T, ["i_p", "i_l", "i_r"], orient="row")
    cells = cells.with_columns(pl.Series("predicted", np.eye(N)[cells["i_p"]].tolist()))  # purely positional
    grid = replace(result("grid", run(), {"mixture_cells": cells}), design=Design("crossed", N, 2))
    data = FIGURE.plot([result("subspaces", run(), tables), grid]).data.filter(pl.col("group of") == "positional")
    assert data.filter(source="mixture")["value"].to_list() == [1, 1, 1]
    assert data.filter(pl.col("panel").str.starts_with("positional +"), source="measured")["value"].min() > 0.6


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"n_groups": 3}, "`n_groups` must be 4 or more, not 3"),
        ({"replicates": 3}, "`replicates` must be 4 or more, not 3"),
        ({"contexts": 1}, "`contexts` must be 2 or more, not 1"),
        ({"steps": 0}, "`steps` must be 1 or more, not 0"),
        ({"ranks": []}, "`ranks`"),
        ({"ranks": [0, 4]}, "`ranks` must list numbers from 1 to 480"),
        ({"ranks": [41], "replicates": 4, "contexts": 2}, "`ranks` must list numbers from 1 to 40"),
    ],
)
def test_a_size_that_cannot_work_is_refused_while_planning_and_stops_no_other_target(entry, cause):
    planned = study({"experiments": {"subspaces": [entry]}})
    planned.require_runnable("mixture_scores")
    with pytest.raises(BindlibError, match=cause):
        planned.require_runnable("subspaces")


def test_the_smallest_sizes_are_planned():
    entry = {"n_groups": 4, "replicates": 4, "contexts": 2, "steps": 1, "ranks": [16]}
    assert len(study({"experiments": {"subspaces": [entry]}}).requests["subspaces"]) == 1


def test_the_figure_says_that_it_patches_the_last_token_alone_where_its_condition_has_more():
    drawn = result("subspaces", run(), found(4, 4, 4)[0])

    def notes(offsets):
        chart = FIGURE.plot([replace(drawn, verdict=replace(drawn.verdict, offsets=offsets))])
        return " ".join(chart.views[0].notes)

    assert "the last token alone" in notes([-1, -2, -3]) and "token" not in notes([-1])


def test_the_plan_counts_about_as_many_tokens_as_the_search_runs(tmp_path):
    size, spent = Size(run().spec.design, load_task("boxes")), []

    class Counted(Scripted):
        def logits(self, layer, states, prompts, tokens):
            passes = 2 if torch.as_tensor(states).requires_grad else 1
            spent.append(passes * len(prompts) * (1 - size.below * (1 if layer == LAYER else 0.5)))
            return super().logits(layer, states, prompts, tokens)

    tails = [Counted(prompts, (8, 0, 0)) for prompts, _ in run().replicates()]
    FIGURE.tables[0].tabulate(run(), Tails(lambda _: tails, tmp_path))
    contexts = sum(prompts["groups"].n_unique() for prompts, _ in run().replicates())
    read = contexts * size.context + len(run().prompts) * size.question
    assert FIGURE.tables[0].further_tokens(size, len(tails)) == pytest.approx(sum(spent) + read, rel=0.02)
