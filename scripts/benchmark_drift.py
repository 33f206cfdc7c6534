"""How far bfloat16 and float16 drift from float32 on a real model, and how much the batch size adds."""

import argparse

import numpy as np
import torch

from bindlib.engine.executor import Executor
from bindlib.running import models
from bindlib.running.runner import Runner
from bindlib.store.schemas import Replicate, matrix
from bindlib.store.specs import Design, Dtype, ModelSpec, Prompting
from bindlib.tasks.files import load_task

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
parser.add_argument("--layer", type=int, default=24)
parser.add_argument("--contexts", type=int, default=4)
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
options = parser.parse_args()
fetched = models.describe(ModelSpec(options.model, options.model))


def patch(dtype: Dtype, batch_tokens: int) -> Replicate:
    spec = ModelSpec(options.model, options.model, dtype=dtype)
    runner = Runner("drift", spec, fetched, lambda: models.load(spec, fetched.commit, options.device))
    design = Design("crossed", 10, 2, contexts=options.contexts)
    drawn = runner.draw(runner.dataset(load_task("boxes"), design, Prompting("completion"), options.layer), 0)
    executor = Executor(runner.load(), batch_tokens)
    done = executor.run(drawn)
    print(f"{dtype}, {batch_tokens} tokens a batch: {executor.largest_error:.2g} off the reference in its check")
    return done


def effects(done: Replicate) -> np.ndarray:
    """0 to 3 for the index that the prediction equals, and 4 for mixed."""
    indices = np.array([done.patches[name] for name in ("i_p", "i_l", "i_r", "i_query")])
    matches = indices == matrix(done.patches["logits"]).argmax(axis=1)
    return np.where(matches.any(axis=0), matches.argmax(axis=0), 4)


def compare(label: str, first: Replicate, second: Replicate) -> None:
    error = np.abs(matrix(first.patches["logits"]) - matrix(second.patches["logits"]))
    changed = effects(first) != effects(second)
    print(f"{label}: logit error {error.mean():.2g} on average and {error.max():.2g} at most; ", end="")
    print(f"the effect changes in {changed.sum()} of {len(changed)} rows ({changed.mean():.1%})", flush=True)


exact = patch("float32", 1024)
compare("bfloat16 against float32", brain := patch("bfloat16", 1024), exact)
compare("bfloat16 against itself in smaller batches", patch("bfloat16", 100), brain)
compare("float16 against float32", patch("float16", 1024), exact)
