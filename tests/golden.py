"""Fingerprints of what each part computes. After raising a version, or changing a table: python -m tests.golden"""

import json
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from bindlib.designs import draw_replicate
from bindlib.designs.builder import Dataset
from bindlib.engine.executor import Executor
from bindlib.experiments.authors_data import fits
from bindlib.store.runs import Run
from bindlib.store.schemas import matrix
from bindlib.store.specs import (
    ENGINE_VERSION,
    FRAME_VERSION,
    Design,
    FitSettings,
    ProbeSettings,
    Prompting,
    RunSpec,
    digest,
)
from bindlib.tasks.task import Target, Task
from bindlib.tasks.tokens import Tokenization
from tests.datasets import kind_for
from tests.engine import families
from tests.studies import BUILT_IN
from tests.tasks.templates import TEMPLATES, frame_of

FILE = Path(__file__).with_suffix(".json")

# A task and a tokenizer of their own, so that editing a built-in task moves nothing here.
POOLS = tuple(tuple(f"{role}{index}" for index in range(9)) for role in "ab")
TARGETS = (Target("", "at {b} is"), Target("", "{a} is at"))
TASK = Task(
    "golden",
    ("a", "b"),
    POOLS,
    TARGETS,
    "{a} at {b}",
    " , ",
    " and ",
    " .",
    phrasings=("{a} is {b}", "{a} at {b}"),
    fillers=("so", "so it is"),
)
DESIGNS = {
    "clean": [Design("clean", 6, 2, 2)],
    "crossed": [
        Design("crossed", 6, 2),
        Design("crossed", 4, 1, 2, filler_tokens=6, paraphrase=True).changed(cut_target=True),
        Design("crossed", 4, 1, 2, pad_to=6),
    ],
    "choices": [
        Design("crossed", 6, 2, 3, shifts=(0, 1), offsets=((-1, -2),)).changed(
            keep_ties=True, score_counterfactuals=True
        )
    ],
    "paired": [Design("paired", 6, 2, pairs=6)],
    "absent": [Design("absent", 6, 2, 2, absent=("none", "query", "target", "both"))],
    "swaps": [Design("swaps", 6, target, 1, layer_step=2) for target in (2, 1)],
    "knockout": [Design("knockout", 6, 2, 2, layer_step=2)],
    "states": [Design("states", 6, 2, 2, layer_step=3)],
    "heads": [Design("heads", 6, 2, 2, shifts=(0, 1))],
}
KIND_OF = {
    "classifiers": "states",
    "pca": "states",
    "natural_errors": "clean",
    "robustness": "choices",
    "entity_swaps": "swaps",
    "attention_paths": "knockout",
    "attention_heads": "heads",
}
SETTINGS = {None: (), "fit": (FitSettings(max_epochs=15),), "probes": (ProbeSettings(),)}
BUILT_IN_KINDS = [kind for kind in DESIGNS if kind != "choices"]
VERSIONS = {"engine": ENGINE_VERSION, "frame": FRAME_VERSION}
VERSIONS |= {f"design {kind}": kind_for(DESIGNS[kind][0]).version for kind in BUILT_IN_KINDS}
ANALYSES = {one.name: one for needs in BUILT_IN.needs.values() for some in needs.values() for one in some}
ANALYSES = {
    name: one for name, one in ANALYSES.items() if not one.uses_model
}  # those have scripted models of their own
TABLES = ["authors", *(f"analysis {name}" for name in ANALYSES)]  # they have no version, since their code is hashed


def draw(design, replicate=0):
    words = [*POOLS[0], *POOLS[1], "at", "is", "so", "it", "and", ",", ".", "?"]
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "?"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokens = Tokenization(backend.to_str(), [], [len(words) - 1], None, None)
    return draw_replicate(
        Dataset(TASK, kind_for(design), design, Prompting("completion"), tokens, 4, 4, 2, 0), replicate
    )


@cache
def run(kind):
    model, rng, design = families.model("llama"), np.random.default_rng(0), DESIGNS[kind][0]
    for _, weights in sorted(model.network.named_parameters()):  # not by transformers' own initialization
        weights.data = torch.tensor(rng.normal(weights.ndim == 1, 0.2, weights.shape), dtype=torch.float32)
    executor, spec = (
        Executor(model),
        RunSpec(model.spec, None, "golden", "", design, Prompting("completion"), 2, 0, (1, 1)),
    )
    return Run(spec, [executor.run(draw(design, replicate)) for replicate in range(6)])


def fingerprint(part):
    what, _, name = part.partition(" ")
    if what == "design":
        drawn = [draw(design) for design in DESIGNS[name]]
        assert all(patches["edits"].null_count == len(patches) for _, patches in drawn)
        return digest([[prompts.to_pylist(), patches.drop_columns("edits").to_pylist()] for prompts, patches in drawn])
    if what == "frame":
        return digest([frame_of(template).chat for template in TEMPLATES.values()])
    if what == "engine":
        columns = (run(kind).sources[0].patches[name] for kind in BUILT_IN_KINDS for name in ("logits", "values"))
        return [weighted_mean(matrix(column, 0).ravel()) for column in columns]
    if what == "authors":
        tables = {what: fits.tabulate([run("crossed").mean_probabilities()], 1, *SETTINGS["fit"], 0)}
    else:
        tables = ANALYSES[name].tabulate(run(KIND_OF.get(name, "crossed")), *SETTINGS[ANALYSES[name].settings])
    return [value for _, table in sorted(tables.items()) for value in projections(table)]


def projections(table):
    """Each column of numbers, weighed by its name and its rows' labels, so that a value under another label shows."""
    numbers = table.select(pl.selectors.float())
    labels = [repr(row) for row in table.select(~pl.selectors.float() & ~pl.selectors.nested(), _=pl.lit(0)).rows()]
    for column in [*numbers, pl.Series("rows", np.ones(len(table)))]:
        values = np.nan_to_num(np.abs(column.cast(pl.Float64).to_numpy()), posinf=0)  # a component's sign is arbitrary
        weights = np.array([zlib.crc32(f"{column.name}{label}".encode()) / 2**31 - 1 for label in labels])
        yield round(float(weights @ values / max(1, np.linalg.norm(values))), 6) if len(table) else 0.0


def weighted_mean(values):
    return round(float(np.average(values, weights=np.linspace(1, 2, len(values)))), 6) if len(values) else 0.0


def agree(first, second):
    if isinstance(first, str):
        return first == second
    return len(first) == len(second) and np.allclose(first, second, rtol=2e-3, atol=1e-4)


if __name__ == "__main__":
    golden = json.loads(FILE.read_text()) if FILE.exists() else {}
    for part, version in VERSIONS.items():
        if golden.get(part, [None])[0] != version:  # a fingerprint is never replaced under its own version
            golden[part] = [version, fingerprint(part)]
    golden |= {part: fingerprint(part) for part in TABLES}
    lines = (f'"{part}": {json.dumps(golden[part])}' for part in (*VERSIONS, *TABLES))
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
