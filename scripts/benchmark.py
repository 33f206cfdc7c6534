"""Rows a second, from a task to stored logits, beside a hook loop and nnsight in the same run.

It needs only torch, transformers, accelerate, pyarrow, PyYAML and Rich, so a bare GPU image can run it:
    PYTHONPATH=. python scripts/benchmark.py --model random:gemma-2-2b --dtype bfloat16 --task music --n 20
"""

import argparse
import resource
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from benchmark_baselines import Pair, Patcher, hook_loop, nnsight_batches, twin
from rich import box
from rich.console import Console
from rich.table import Table

from bindlib.designs.builder import Dataset
from bindlib.engine.arithmetic import exact_arithmetic
from bindlib.engine.executor import Executor
from bindlib.engine.guard import TOLERANCES
from bindlib.engine.model import Model
from bindlib.engine.products import fast_products
from bindlib.running import models
from bindlib.running.runner import Runner
from bindlib.store.parquet import open_table, read_replicate
from bindlib.store.schemas import PROMPTS_PER_REPLICATE, Replicate, matrix
from bindlib.store.specs import Design, ModelSpec, Prompting
from bindlib.tasks.files import load_task


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="a hub name, a folder, or random:SHAPE")
    add("--dtype", default="float32", choices=list(TOLERANCES))
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--task", default="boxes")
    add("--n", type=int, default=10)
    add("--width", type=int, default=1, help="time this width too, on one replicate a repeat")
    add("--layer", type=int, help="by default three quarters of the depth")
    add("--replicates", type=int, default=3, help="per repeat, as one job with its check")
    add("--pairs", type=int, default=16, help="per repeat, for each baseline")
    add("--repeats", type=int, default=3)
    add("--batch-tokens", type=int)
    return parser.parse_args()


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """All work here ends with its results on the host, so a GPU has finished when the clock stops."""
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def matrix_rate(model: Model) -> float:
    """The best FLOP/s of a block's largest product, over several heights."""
    largest = max((part for part in model.blocks[0].parameters() if part.ndim == 2), key=torch.numel)
    weight = largest.detach().to(torch.float32 if model.device.type == "cpu" else largest.dtype, copy=True)

    def rate(height: int) -> float:
        inputs = torch.randn(height, weight.shape[1]).to(weight)
        times = max(1, int((1e13 if weight.is_cuda else 2e10) / (height * weight.numel())))
        seconds, _ = timed(lambda: float(sum(torch.nn.functional.linear(inputs, weight)[0, 0] for _ in range(times))))
        return 2 * height * weight.numel() * times / seconds

    return max(map(rate, (4096, 16384, 16384) if weight.is_cuda else (512, 1024, 2048)))


@contextmanager
def counting_flops(model: Model) -> Iterator[list[int]]:
    """Those of the blocks' linear layers."""
    flops = []

    def count(layer: Any, _: Any, output: torch.Tensor) -> None:
        flops.append(2 * output.numel() * layer.in_features)

    with ExitStack() as hooks:
        for part in (part for block in model.blocks for part in block.modules() if isinstance(part, torch.nn.Linear)):
            hooks.enter_context(part.register_forward_hook(count))
        yield flops


def warm_up(runner: Runner, dataset: Dataset) -> tuple[Replicate, float]:
    """One replicate, and its FLOPs. The check is left out of the count."""
    executor, drawn = Executor(runner.load(), runner.batch_tokens), runner.draw(dataset, 0)
    executor.run(Replicate(drawn.prompts, drawn.patches[:1]))
    with counting_flops(runner.load()) as flops:
        return executor.run(drawn), sum(flops)


def sample_pairs(done: Replicate, size: int) -> tuple[list[Pair], np.ndarray]:
    rows = done.patches.take(np.random.default_rng(0).permutation(len(done.patches))[:size])
    prompts = done.prompts.select(["text", "candidate_ids"]).to_pylist()
    ids = (rows[name].to_numpy() % PROMPTS_PER_REPLICATE for name in ("original_id", "counterfactual_id"))
    pairs = [
        Pair(prompts[a]["text"], prompts[b]["text"], prompts[a]["candidate_ids"]) for a, b in zip(*ids, strict=True)
    ]
    return pairs, matrix(rows["logits"])


def baselines(runner: Runner, layer: int, pairs: list[Pair]) -> dict[str, Patcher]:
    found = {"hook loop": hook_loop(twin(runner.load()), runner.fetched.tokenization, layer)}
    found["hook loop"](pairs[:1])
    if find_spec("nnsight") and runner.load().findings.is_separable:  # padding would enter a recurrence
        at_size = nnsight_batches(twin(runner.load()), runner.fetched.tokenization, layer)
        at_size(1)(pairs[:1])
        sizes = [size for size in (4, 8, 16, 64, 256) if size <= len(pairs)] or [len(pairs)]
        best = min(sizes, key=lambda size: timed(partial(at_size(size), pairs[:size]))[0] / size)
        found[f"nnsight, batches of {best}"] = at_size(best)
    return found


def time_for_equal_error(grids: list[Replicate], crossed: float, paired: float) -> dict[str, str]:
    """Seconds for a standard error of 0.01, given each design's rows a second.

    `paired` rows are independent, and are taken to vary as much as single `crossed` rows do.
    """
    shares, variance = defaultdict(list), defaultdict(list)
    for _, rows in grids:
        logits, indices = matrix(rows["logits"]), np.array([rows[name] for name in ("i_p", "i_l", "i_r")])
        distinct = (np.diff(np.sort(indices, axis=0), axis=0) > 0).all(axis=0)
        for name, index in zip("PLR", indices, strict=True):
            wins = (logits.argmax(axis=1) == index)[distinct]
            shares[name].append(wins.mean())
            variance[name].append(np.mean([wins[indices[0][distinct] == at].var() for at in set(indices[0])]))
    cells = len(grids[0].patches)
    needed = cell_variance(grids) / 0.01**2 * cells  # rows, in either design
    ours = max(np.var(values, ddof=1) for values in shares.values()) / 0.01**2 * cells
    theirs = max(map(np.mean, variance.values())) / 0.01**2
    return {
        "every cell's mean to ±0.01": f"crossed {needed / crossed:,.0f} s, paired {needed / paired:,.0f} s",
        "the overall shares to ±0.01": f"crossed {ours / crossed:,.0f} s, paired {theirs / paired:,.0f} s",
    }


def cell_variance(grids: list[Replicate]) -> float:
    """Between replicates, of a cell's mean probability at i_P."""
    means = []
    for _, rows in grids:
        logits, indices = matrix(rows["logits"]), np.array([rows[name] for name in ("i_p", "i_l", "i_r")])
        on_i_p = torch.tensor(logits).softmax(1).numpy()[np.arange(len(logits)), indices[0]]
        means.append(on_i_p[np.lexsort(indices)].reshape(logits.shape[1] ** 3, -1).mean(axis=1))
    return np.var(means, axis=0, ddof=1).mean()


def main(options: argparse.Namespace, scratch: Path) -> dict[str, str]:
    spec = ModelSpec(options.model, options.model, dtype=options.dtype)
    fetched = models.describe(spec)
    model, task = models.load(spec, fetched.commit, options.device, stream=False), load_task(options.task)
    runner = Runner("benchmark", spec, fetched, lambda: model, results=scratch, batch_tokens=options.batch_tokens)
    layer = fetched.n_layers * 3 // 4 if options.layer is None else options.layer
    design = Design("crossed", options.n, len(task.roles))
    grid, by_pairs, wide = (
        runner.dataset(task, replace(design, **changes), Prompting("completion"), layer)
        for changes in ({}, {"kind": "paired", "pairs": options.pairs}, {"width": options.width})
    )
    wide_grids = []

    done, flops = warm_up(runner, grid)
    memory = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB on the host"
    memory += f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB on the GPU" if model.device.type == "cuda" else ""
    pairs, expected = sample_pairs(done, options.pairs)
    others, rates, errors, grids, numbers = baselines(runner, layer, pairs), defaultdict(list), {}, [done], count(1)
    for _ in range(options.repeats):
        replicates = [next(numbers) for _ in range(options.replicates)]
        seconds, files = timed(partial(runner.run, grid, replicates))
        rates["crossed"].append(len(files) * options.n**3 / seconds)
        grids += [read_replicate(open_table(file)) for file in files[:10]]
        if options.width > 1:
            seconds, files = timed(partial(runner.run, wide, replicates[:1]))
            rates["wide"].append(options.width**2 * options.n**3 / seconds)
            wide_grids.append(read_replicate(open_table(files[0])))
        rates["stock"].append(matrix_rate(model))
        with fast_products(model.device):  # the baselines get the same kernels as the engine
            rates["matrix"].append(matrix_rate(model))
            for name, patcher in others.items():
                seconds, logits = timed(partial(patcher, pairs))
                rates[name].append(len(pairs) / seconds)
                errors[name] = np.abs(logits.numpy() - expected).max()
        rates["paired"].append(options.pairs / timed(partial(runner.run, by_pairs, replicates[:1]))[0])

    rate = {name: median(values) for name, values in rates.items()}
    ours, achieved = rate["crossed"], rate["crossed"] * flops / options.n**3
    lines = {
        "work": f"{options.model}, {options.dtype}, {task.name}, n = {options.n}, layer {layer}",
        "device": f"{model.hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}",
        "bindlib": f"{ours:,.1f} rows/s; {options.n**3 / ours:.3g} s and {flops / 1e12:.3g} TFLOP a replicate",
    }
    for name in others:
        speed = f"{ours / rate[name]:.0f}×"
        lines[name] = f"{rate[name]:,.2f} rows/s; bindlib is {speed}; logits within {errors[name]:.1e}"
    if wide_grids:
        speed = f"{rate['wide'] / rate['hook loop']:.0f}× the hook loop"
        lines[f"bindlib, width {options.width}"] = f"{rate['wide']:,.1f} rows/s; {speed}"
    if len(wide_grids) > 1:
        gain = cell_variance(grids) / ours / (cell_variance(wide_grids) * options.width**2 / rate["wide"])
        lines["the same error in the cells' means"] = f"{gain:.1f}× as soon as at width 1"
    lines["the paper's 150 rows a cell"] = (
        f"{150 * options.n**3 / max(ours, rate.get('wide', 0)):,.0f} s at the best rate"
    )
    lines["arithmetic"] = f"{achieved / 1e9:,.0f} GFLOP/s, {achieved / rate['matrix']:.0%} of the matrix-product rate"
    lines["matrix-product rate"] = f"{rate['matrix'] / 1e9:,.0f} GFLOP/s; torch's own {rate['stock'] / 1e9:,.0f}"
    lines["peak memory"] = memory
    lines["bindlib, paired design"] = f"{rate['paired']:,.2f} rows/s"
    return lines | time_for_equal_error(grids, ours, rate["paired"])


if __name__ == "__main__":
    table = Table("Measure", "Result", box=box.MARKDOWN)
    given = arguments()
    with tempfile.TemporaryDirectory() as folder, exact_arithmetic(torch.device(given.device)):  # the baselines too
        for line in main(given, Path(folder)).items():
            table.add_row(*line)
    Console(markup=False, width=120).print(table)
