"""All that is not a model's arithmetic, at n = 20: a patch job's host work, analysis, and Figure 5's fits.

Each measurement runs in a process of its own, so that its peak memory is its own.
"""

import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from dataclasses import replace
from functools import partial
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from timeit import timeit
from typing import Any

import numpy as np

from bindlib.store.layout import replicate_file
from bindlib.store.parquet import header_of, open_table, read_replicate, write_replicate
from bindlib.store.schemas import Replicate, with_columns
from bindlib.store.specs import Design, FitSettings, ModelSpec, Prompting

N = 20
LAUNCH = 20e-6  # seconds of each call to torch that count as the host's


def arithmetic_in(work: Callable[[], Any]) -> float:
    """The seconds that it spends inside torch's kernels, which a GPU would take over."""
    from torch.overrides import TorchFunctionMode

    seconds = []

    class Timing(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            started = time.perf_counter()
            result = func(*args, **kwargs or {})
            seconds.append(max(0, time.perf_counter() - started - LAUNCH))
            return result

    with Timing():
        work()
    return sum(seconds)


def patch(results: Path, replicates: int) -> float:
    """Seconds a replicate with a stub of gemma-2-2b's depth, in a GPU's batches: two numbers a token, no attention."""
    from transformers import AutoConfig, AutoModelForCausalLM

    from bindlib.engine import executor, forest_pass
    from bindlib.engine.model import examine
    from bindlib.running import models
    from bindlib.running.runner import Runner
    from bindlib.tasks.files import load_task

    vars(forest_pass)["attend"], vars(executor)["compare"] = lambda queries, *_: queries, lambda *_: 0
    sizes = {"num_hidden_layers": 26, "hidden_size": 2, "intermediate_size": 1, "num_attention_heads": 1}
    network = AutoModelForCausalLM.from_config(
        AutoConfig.for_model("llama", vocab_size=4096, **sizes), attn_implementation="eager"
    )
    spec = ModelSpec("random:tiny", "random:tiny")
    model, fetched = examine(network, spec), replace(models.describe(spec), n_layers=26)
    runner = Runner("stub", spec, fetched, lambda: model, results=results, batch_tokens=16384)
    dataset = runner.dataset(load_task("music"), Design("crossed", N, 3), Prompting("paper"), 18)
    first = runner.draw(dataset, 0)
    planner = executor.Executor(model, 16384)
    done, prepared = planner.run(first), planner.prepare(first)
    steps = {
        "draw": lambda: runner.draw(dataset, 1),
        "plan": lambda: planner.prepare(first),
        "launch, with the stub's arithmetic": lambda: planner.run(prepared),
        "write": lambda: write_replicate(results / "trial", done, {}),
    }
    print(", ".join(f"{name} {timeit(step, number=1):.3f} s" for name, step in steps.items()))
    print(f"the stub's arithmetic alone {arithmetic_in(partial(planner.run, planner.prepare(first))):.3f} s")
    started = time.perf_counter()
    with redirect_stderr(StringIO()):
        runner.run(dataset, range(replicates))
    return (time.perf_counter() - started) / replicates


def plant(source: Path, folder: Path, replicates: int) -> None:
    """Copies of a stored replicate, with a mixture and fresh noise for logits."""
    file, rng = open_table(source), np.random.default_rng(0)
    prompts, patches = read_replicate(file)
    i_p, i_l, i_r = (patches[name].to_numpy()[:, None] - np.arange(N) for name in ("i_p", "i_l", "i_r"))
    mixture = 4 * np.exp(-(i_p**2) / 8) + 2 * (i_l == 0) + 3 * (i_r == 0)
    for replicate in range(replicates):
        rows = with_columns(patches, replicate=replicate, logits=mixture + rng.normal(size=mixture.shape))
        copy = Replicate(with_columns(prompts, replicate=replicate), rows)
        write_replicate(replicate_file(folder, replicate), copy, header_of(file))


def analyse(folder: Path, replicates: int, fits: bool) -> float:
    from bindlib.analysis import effects, logits, mixture_scores
    from bindlib.store.runs import open_run

    run, started = open_run(folder, replicates), time.perf_counter()
    if fits:
        mixture_scores.tabulate(run, FitSettings())
    else:
        effects.tabulate(run)
        logits.tabulate(run)
    return time.perf_counter() - started


def with_peak(work: Callable[..., float], *arguments: Any) -> tuple[float, float]:
    return work(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def show(label: str, work: Callable[..., float], *arguments: Any) -> None:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        seconds, peak = process.submit(with_peak, work, *arguments).result()
    print(f"{label}: {seconds:.3g} s, {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        scratch, planted = Path(name), Path(name, "planted")
        for count in (15, 150):
            show(f"a patch job of {count} replicates, per replicate", patch, scratch / str(count), count)
        plant(next(scratch.rglob("0000.parquet")), planted, 1500)
        for count in (150, 1500):
            show(f"effects and mean logits of {count * N**3:,} rows", analyse, planted, count, False)
        show("Figure 5's fits and their intervals, 150 replicates", analyse, planted, 150, True)
