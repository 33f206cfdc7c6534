"""Grids of models whose blocks are streamed: their rate, their own memory, and the share of a job that checks take.

Each measurement has a process of its own. Its memory is the peak of what it holds itself, without mapped files.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
import torch
from benchmark import counting_flops, matrix_rate, timed
from safetensors.torch import save_file

from bindlib.designs.builder import Dataset
from bindlib.engine import executor
from bindlib.engine.loading import skeleton_of
from bindlib.running import models
from bindlib.running.random_model import random_config, random_tokenizer
from bindlib.running.runner import Runner
from bindlib.store.schemas import matrix
from bindlib.store.specs import Design, Dtype, ModelSpec, Prompting
from bindlib.tasks.files import load_task

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CHECKS = ("compare", "require_landed", "is_separable", "largest_exact_batch")


def opened(source: str, dtype: Dtype, stream: bool) -> tuple[Runner, Dataset]:
    spec = ModelSpec(source, source, dtype=dtype)
    fetched = models.describe(spec)
    model = models.load(spec, fetched.commit, DEVICE, stream)
    runner, layer = Runner("benchmark", spec, fetched, lambda: model), fetched.n_layers * 3 // 4
    return runner, runner.dataset(load_task("boxes"), Design("crossed", 10, 2), Prompting("completion"), layer)


def against_resident(source: str) -> str:
    sides = {stream: opened(source, "float32", stream) for stream in (False, True)}
    seconds: dict[bool, list[float]] = {stream: [] for stream in sides}
    logits = {}
    for stream in [False, True] * 3:
        runner, dataset = sides[stream]
        taken, (done,) = timed(lambda: runner.run(dataset, [0]))  # noqa: B023
        seconds[stream].append(taken)
        logits[stream] = matrix(done.patches["logits"])
    rate, error = median(seconds[False]) / median(seconds[True]), np.abs(logits[True] - logits[False]).max()
    return f"{rate:.2f} of the resident rate; logits within {error:.0e}"


def job(source: str, dtype: Dtype, stream: bool, replicates: int) -> str:
    spent: list[float] = []

    def clocked(check: Callable[..., Any]) -> Callable[..., Any]:
        def run(*given: Any) -> Any:
            before = len(flops)
            seconds, result = timed(lambda: check(*given))
            spent.append(seconds)
            del flops[before:]  # a check's time counts, and its arithmetic does not
            return result

        return run

    vars(executor).update({name: clocked(getattr(executor, name)) for name in CHECKS})
    runner, dataset = opened(source, dtype, stream)
    with counting_flops(runner.load()) as flops:
        seconds, _ = timed(lambda: runner.run(dataset, range(replicates)))
    share = sum(flops) / seconds / matrix_rate(runner.load())
    return f"{seconds:.0f} s, {sum(spent) / seconds:.0%} of it checks; {share:.0%} of the matrix-product rate"


def save_random(shape: str, folder: Path) -> None:
    """In bfloat16, with a file for each weight, so that the model is never in memory."""
    skeleton, files = skeleton_of(config := random_config(shape)), {}
    for at, (name, weight) in enumerate(skeleton.named_parameters()):
        values = torch.ones(weight.shape) if weight.ndim == 1 else torch.randn(weight.shape) * 0.02
        files[name] = f"model-{at}.safetensors"
        save_file({name: values.bfloat16()}, folder / files[name])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    config.save_pretrained(folder)
    random_tokenizer().save_pretrained(folder)


def quietly(work: Callable[..., str], *arguments: Any) -> str:
    with redirect_stderr(StringIO()):
        return work(*arguments)


def show(label: str, work: Callable[..., str], *arguments: Any) -> None:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result, peak = pool.submit(quietly, work, *arguments), 0
        while not result.done():
            used = [child.memory_info() for child in psutil.Process().children()]
            peak = max(peak, *(one.rss - one.shared for one in used))
            time.sleep(0.05)
    print(f"{label}: {result.result()}; {peak / 1e9:.1f} GB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["360m", "3b", "3b-half", "8b"], help="by default all: %(default)s")
    parts = parser.parse_args().parts
    if "360m" in parts:
        show("SmolLM2-360M, both ways", against_resident, "HuggingFaceTB/SmolLM2-360M-Instruct")
    if "3b" in parts:
        show("SmolLM3-3B, float32, one replicate", job, "HuggingFaceTB/SmolLM3-3B", "float32", True, 1)
    if "3b-half" in parts:
        show("SmolLM3-3B, bfloat16, resident, three replicates", job, "HuggingFaceTB/SmolLM3-3B", "bfloat16", False, 3)
    if "8b" in parts:
        with tempfile.TemporaryDirectory() as name:  # 16 GB of disk
            save_random("llama-3.1-8b", Path(name))
            show("Llama-3.1-8B's shape, float32, one replicate", job, name, "float32", True, 1)
