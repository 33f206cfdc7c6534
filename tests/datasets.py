"""Datasets with the tiny model's tokenizer. Like the engine's tests, this needs no library of analysis."""

from functools import cache

from bindlib.designs import KINDS
from bindlib.designs.builder import Dataset
from bindlib.running.random_model import train_tokenizer
from bindlib.store.specs import Prompting
from bindlib.tasks import files
from bindlib.tasks.tokens import Tokenization

N_LAYERS, N_HEADS, LAYER = 8, 4, 5
load_task = cache(files.load_task)


@cache
def tokenization():
    chat = ["<s><|user|>\n", "<|end|>\n<|assistant|>\n"]
    return Tokenization(train_tokenizer().to_str(), [0], [0, 1, 2, 3], chat, None)


def dataset(design, task="boxes", style="completion", seed=0, n_layers=N_LAYERS, layer=LAYER):
    prompting = Prompting(style)
    return Dataset(
        load_task(task), KINDS[design.kind], design, prompting, tokenization(), n_layers, N_HEADS, layer, seed
    )
