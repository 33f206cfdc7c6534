"""Datasets with the tiny model's tokenizer. Like the engine's tests, this needs no library of analysis."""

from functools import cache
from importlib import import_module

from bindlib.designs import KINDS
from bindlib.designs.builder import Dataset
from bindlib.running.random_model import train_tokenizer
from bindlib.store.specs import Prompting
from bindlib.tasks import files
from bindlib.tasks.tokens import Tokenization

N_LAYERS, N_HEADS, LAYER = 8, 4, 5
# The experiment that draws a design, by the design's kind or by its first own setting.
OWNERS = {
    "heads": "attention_heads",
    "knockout": "attention_paths",
    "swaps": "entity_swaps",
    "states": "probes",
    "subspaces": "subspaces",
    "cut_target": "target_knockout",
    "keep_ties": "robustness",
}
load_task = cache(files.load_task)


@cache
def tokenization():
    chat = ["<s><|user|>\n", "<|end|>\n<|assistant|>\n"]
    return Tokenization(train_tokenizer().to_str(), [0], [0, 1, 2, 3], chat, None)


def own_kinds(experiment):
    return import_module(f"bindlib.experiments.{experiment}.design").KINDS


def kind_for(design):
    owner = OWNERS.get(design.own[0][0] if design.own else design.kind)
    return next(kind for kind in own_kinds(owner) if kind.name == design.kind) if owner else KINDS[design.kind]


def dataset(design, task="boxes", style="completion", seed=0, n_layers=N_LAYERS, layer=LAYER):
    prompting = Prompting(style)
    return Dataset(load_task(task), kind_for(design), design, prompting, tokenization(), n_layers, N_HEADS, layer, seed)
