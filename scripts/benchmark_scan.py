"""Two scans of gpt2, beside a batched hook loop, TransformerLens and nnsight in the same run.

Every baseline takes all pairs in one batch, makes one pass for each patch, and computes the head for the last token.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, redirect_stderr
from functools import partial
from importlib.util import find_spec
from io import StringIO
from itertools import product
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import bindlib
from bindlib.engine.products import fast_products

NAME = "gpt2"
SCANS = {"residual": "each", "heads": "all"}  # each site's positions
SENTENCE = "<|endoftext|>After {} and {} walked to the {}, {} passed the {} to"
CASTS = [("Anna", "Paul", "lake", "rope"), ("Mark", "Kate", "farm", "cake")]
CASTS += [("Lucy", "Ben", "bank", "coin"), ("Peter", "Emma", "river", "map")]
PAIRS = [
    {
        "original": SENTENCE.format(first, second, place, receiver, thing),
        "counterfactual": SENTENCE.format(first, second, place, giver, thing),
        "answers": [f" {receiver}", f" {giver}"],
    }
    for first, second, place, thing in CASTS
    for giver, receiver in ((first, second), (second, first))
]

tokenizer = AutoTokenizer.from_pretrained(NAME)
originals, counterfactuals = (
    torch.tensor(tokenizer([pair[side] for pair in PAIRS])["input_ids"]) for side in ("original", "counterfactual")
)
answers = torch.tensor([tokenizer("".join(pair["answers"]))["input_ids"] for pair in PAIRS])

Scanner = Callable[[str], Iterator[Tensor]]  # a site → each patch's [pair, vocabulary] logits


def patches(site: str) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Each layer, with the part of a [pair, token, width] tensor that is replaced."""
    heads = [np.s_[:, :, 64 * head : 64 * (head + 1)] for head in range(12)]
    return product(range(12), heads if site == "heads" else [np.s_[:, at] for at in range(originals.shape[1])])


def hook_loop() -> Scanner:
    network = AutoModelForCausalLM.from_pretrained(NAME)

    def scan(site: str) -> Iterator[Tensor]:
        modules, kept = [block.attn.c_proj if site == "heads" else block for block in network.transformer.h], []
        with ExitStack() as hooks:
            for module in modules:
                hooks.enter_context(module.register_forward_pre_hook(lambda _, args: kept.append(args[0])))
            network(counterfactuals, use_cache=False, logits_to_keep=1)
        for layer, part in patches(site):
            with modules[layer].register_forward_pre_hook(partial(write, part, kept[layer])):
                yield network(originals, use_cache=False, logits_to_keep=1).logits[:, -1]

    def write(part: Any, source: Tensor, _: Any, args: tuple[Tensor, ...]) -> None:
        args[0][part] = source[part]

    return scan


def nnsight() -> Scanner:
    from nnsight import NNsight

    model, options = NNsight(AutoModelForCausalLM.from_pretrained(NAME)), {"use_cache": False, "logits_to_keep": 1}

    def scan(site: str) -> Iterator[Tensor]:
        modules, kept = [block.attn.c_proj if site == "heads" else block for block in model.transformer.h], []
        with model.trace(counterfactuals, **options):
            for module in modules:
                kept.append(module.input.save())
        for layer, part in patches(site):
            with model.trace(originals, **options):
                modules[layer].input[part] = kept[layer][part]
                logits = model.output.logits[:, -1].save()
            yield logits

    return scan


def transformer_lens() -> Scanner:
    from transformer_lens.model_bridge import TransformerBridge

    model = TransformerBridge.boot_transformers(NAME, device="cpu")

    def scan(site: str) -> Iterator[Tensor]:
        names = [f"blocks.{layer}.{'attn.hook_z' if site == 'heads' else 'hook_in'}" for layer in range(12)]
        _, kept = model.run_with_cache(counterfactuals, names_filter=names, logits_to_keep=1)
        for layer, part in patches(site):
            hooks = [(names[layer], partial(write, part, kept[names[layer]]))]
            yield model.run_with_hooks(originals, fwd_hooks=hooks, logits_to_keep=1)[:, -1]

    def write(part: Any, source: Tensor, states: Tensor, hook: Any) -> Tensor:
        flat = states.flatten(2)
        flat[part] = source.flatten(2)[part]
        return flat.view_as(states)

    return scan


def theirs(scanner: Scanner, site: str) -> np.ndarray:
    with torch.no_grad(), fast_products(torch.device("cpu")):  # the same kernels as the engine
        return torch.stack([logits.gather(1, answers) for logits in scanner(site)], dim=1).flatten(0, 1).numpy()


def ours(model: Any, site: str) -> np.ndarray:
    """With the check against whole passes that every scan makes."""
    with redirect_stderr(StringIO()):
        found = bindlib.scan(model, PAIRS, site, SCANS[site])
    return np.array(found.rows["logits"].to_list())


methods = {"bindlib": partial(ours, bindlib.load_model(NAME, device="cpu"))}
methods["hook loop"] = partial(theirs, hook_loop())
methods |= {make.__name__: partial(theirs, make()) for make in (transformer_lens, nnsight) if find_spec(make.__name__)}
started = time.perf_counter()
methods["bindlib"]("residual")
first = time.perf_counter() - started
for site in SCANS:
    seconds: dict[str, list[float]] = {name: [] for name in methods}
    results = {}
    for name in (name for other in list(methods)[1:] for name in ("bindlib", other)):
        started = time.perf_counter()
        results[name] = methods[name](site)
        seconds[name].append(time.perf_counter() - started)
    own = median(seconds.pop("bindlib"))
    print(f"{site}: {len(results['bindlib']):,} rows; bindlib takes {own:.2f} s", flush=True)
    if site == "residual":
        ratio = median(seconds["hook loop"]) / first
        print(f"  as a model's first scan, with the engine's self-tests: {first:.2f} s, {ratio:.1f}× the hook loop")
    for name, times in seconds.items():
        error = np.abs(results[name] - results["bindlib"]).max()
        print(f"  {name}: {median(times):.1f} s; bindlib is {median(times) / own:.1f}×; logits within {error:.0e}")
