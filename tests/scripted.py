"""Runs of the real designs, answered by a script instead of a model, so that the right result is known."""

from dataclasses import replace

import numpy as np
import polars as pl

from bindlib.designs import draw_replicate
from bindlib.store.results import Result
from bindlib.store.runs import Run
from bindlib.store.schemas import Replicate, with_columns
from bindlib.store.specs import ModelSpec, RunSpec
from bindlib.store.verdicts import Localized, Verdict
from tests.datasets import LAYER, N_LAYERS, dataset, load_task


def one_hot(index, n):
    """[row, n] from a column of indices; a null index gives zeros."""
    return (index.fill_null(-1).to_numpy()[:, None] == np.arange(n)).astype(float)


def scripted_run(design, script, replicates=4, task="boxes", seed=0):
    """`script(patches, rng)` gives the logits as [row, n], or a dict of result columns. Clean runs are right."""
    data, sources = dataset(design, task, seed=seed), []
    for replicate in range(replicates):
        prompts, patches = draw_replicate(data, replicate)
        answers = script(pl.DataFrame(patches), np.random.default_rng([seed, replicate]))
        patches = with_columns(patches, **(answers if isinstance(answers, dict) else {"logits": answers}))
        is_original = np.isin(prompts["prompt_id"], patches["original_id"])
        logits = 8 * one_hot(pl.Series(prompts["query_group"]), design.n_groups)
        prompts = with_columns(
            prompts,
            clean_logits=[row.tolist() if ran else None for row, ran in zip(logits, is_original, strict=True)],
            correct=[True if ran else None for ran in is_original],
        )
        sources.append(Replicate(prompts, patches))
    layer = LAYER if design.needs_layer else None
    model = ModelSpec("scripted", "scripted")
    return Run(RunSpec(model, None, task, "", design, data.prompting, layer, seed, (1, 1)), sources)


def verdict(task="boxes", **changes):
    found = load_task(task)
    passed = Verdict(
        localized=Localized(None, N_LAYERS, "completion", {"completion": 0.9}, LAYER, False, None),
        failure=None,
        form="spaced",
        n_groups=10,
        accuracy=0.9,
        accuracy_interval=[0.85, 0.95],
        mass=0.95,
        top_tokens=[" A", " B"],
        copied=0.0,
        warnings=[],
        pools={role: list(pool) for role, pool in zip(found.roles, found.pools, strict=True)},
        dropped={},
        example="The pen is in Box A, and the key is in Box B. The pen is in Box",
        example_answer="A",
        layer=LAYER,
        layer_failure=None,
        rises=[],
    )
    return replace(passed, **changes)


def result(experiment, run, tables, model="scripted", failure=None):
    """What a figure is given for a run."""
    task, tables = run.spec.task, {} if failure else tables
    judged = verdict(task, failure=failure)
    return Result(experiment, model, task, run.spec.design, len(run.sources), judged, failure, tables)
