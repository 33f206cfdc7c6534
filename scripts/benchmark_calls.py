"""Whole calls of `patch_grid` on a model that has just been loaded, beside a hook loop in the same run.

A call also chooses the scored form, tests what the engine assumes of the model, and checks its rows.
"""

from functools import partial

from benchmark import sample_pairs, timed
from benchmark_baselines import hook_loop, twin

import bindlib
from bindlib.engine.products import fast_products

PAIRS = 16  # for the hook loop

for n in (10, 20):
    model = bindlib.load_model("HuggingFaceTB/SmolLM2-360M-Instruct", "completion", device="cpu")
    seconds, run = timed(partial(bindlib.patch_grid, model, layer=24, n_groups=n))
    runner, (pairs, _) = model._runner, sample_pairs(run.sources[0], PAIRS)
    loop = hook_loop(twin(runner.load()), runner.fetched.tokenization, 24)
    with fast_products(runner.load().device):
        loop(pairs[:1])
        ours, theirs = len(run.patches) / seconds, len(pairs) / timed(partial(loop, pairs))[0]
    print(
        f"n = {n}: {ours:.0f} rows/s in {seconds:.0f} s; the hook loop {theirs:.2f}; {ours / theirs:.0f}×", flush=True
    )
