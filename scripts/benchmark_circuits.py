"""Paths, attribution and a whole circuit on gpt2, beside hooks and TransformerLens in the same run.

Each baseline takes all pairs in one batch, keeps both prompts' heads, and computes the head for the last token alone.
"""

import random
import warnings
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
from benchmark import timed
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import bindlib
from bindlib.engine.products import fast_products

NAME, WIDTH = "gpt2", 64
RECEIVERS = [(7, 3), (7, 9), (8, 6), (8, 10)]
SENTENCE = "<|endoftext|>After {} and {} had finished their lunch, {} handed the bill to"
NAMES = ["Anna", "Paul", "Kate", "Mark", "Lucy", "Peter", "Emma", "John", "Sarah", "David", "Laura", "James"]

Hooks = list[tuple[str, int, Callable[[Tensor], None]]]  # "heads" or "values", a layer, and what to do there in place
Forward = Callable[[Tensor, Hooks], Tensor]  # gives [pair, vocabulary]


def pair(rng: random.Random) -> dict[str, Any]:
    receiver, giver, *others = rng.sample(NAMES, 5)
    first, second = rng.sample([receiver, giver], 2)
    prompts = {"original": SENTENCE.format(first, second, giver), "counterfactual": SENTENCE.format(*others)}
    marks = {"after giver": 3 if first == giver else 5, "giver again": 10}
    return prompts | {"answers": [f" {receiver}", f" {giver}"], "marks": marks}


MANY = list(map(pair, [random.Random(0)] * 100))
PAIRS = MANY[:16]
tokenizer = AutoTokenizer.from_pretrained(NAME)
originals, counterfactuals = (
    torch.tensor(tokenizer([one[side] for one in PAIRS])["input_ids"]) for side in ("original", "counterfactual")
)
answers = torch.tensor([tokenizer("".join(one["answers"]))["input_ids"] for one in PAIRS])


def hooks() -> Forward:
    network = AutoModelForCausalLM.from_pretrained(NAME)

    def forward(ids: Tensor, given: Hooks) -> Tensor:
        with ExitStack() as stack:
            for site, layer, touch in given:
                attention = network.transformer.h[layer].attn
                if site == "heads":
                    handle = attention.c_proj.register_forward_pre_hook(lambda _, args, touch=touch: touch(args[0]))
                else:
                    handle = attention.c_attn.register_forward_hook(
                        lambda *seen, touch=touch: touch(seen[2][..., -768:])
                    )
                stack.enter_context(handle)
            return network(ids, use_cache=False, logits_to_keep=1).logits[:, -1]

    return forward


def transformer_lens() -> Forward:
    from transformer_lens.model_bridge import TransformerBridge

    model = TransformerBridge.boot_transformers(NAME, device="cpu")

    def touched(touch: Callable[[Tensor], None], states: Tensor, hook: Any) -> Tensor:
        touch(flat := states.flatten(2).clone())
        return flat.view_as(states)

    def forward(ids: Tensor, given: Hooks) -> Tensor:
        names = {"heads": "hook_z", "values": "hook_v"}
        listed = [(f"blocks.{layer}.attn.{names[site]}", partial(touched, touch)) for site, layer, touch in given]
        return model.run_with_hooks(ids, fwd_hooks=listed, logits_to_keep=1)[:, -1]

    return forward


def copy(source: Tensor, head: int | None, states: Tensor) -> None:
    part = np.s_[...] if head is None else np.s_[..., WIDTH * head : WIDTH * (head + 1)]
    states[part] = source[part]


def paths(forward: Forward, to_logits: bool) -> Iterator[Tensor]:
    """As in Wang et al. (2022): one pass for each sender, and for receivers a second."""
    own: list[Tensor] = []
    other: list[Tensor] = []
    for ids, kept in ((originals, own), (counterfactuals, other)):
        forward(ids, [("heads", layer, kept.append) for layer in range(12)])
    frozen: Hooks = [("heads", layer, partial(copy, own[layer], None)) for layer in range(12)]
    for layer, head in product(range(12 if to_logits else 8), range(12)):
        taken: list[Tensor] = []
        reading: Hooks = [] if to_logits else [("values", at, taken.append) for at, _ in RECEIVERS]
        logits = forward(originals, [*frozen, ("heads", layer, partial(copy, other[layer], head)), *reading])
        if not to_logits:
            received = zip(RECEIVERS, taken, strict=True)
            logits = forward(originals, [("values", at, partial(copy, one, head)) for (at, head), one in received])
        yield logits.gather(1, answers)


def theirs(forward: Forward, to_logits: bool) -> np.ndarray:
    with torch.no_grad(), fast_products(torch.device("cpu")):  # the same kernels as the engine
        return torch.stack(list(paths(forward, to_logits)), dim=1).flatten(0, 1).numpy()


def ours(call: Callable[..., Any], *given: Any, **named: Any) -> tuple[float, Any]:
    with redirect_stderr(StringIO()), warnings.catch_warnings(action="ignore"):
        return timed(partial(call, model, *given, **named))


model = bindlib.load_model(NAME, device="cpu")
baselines = {make.__name__: make() for make in (hooks, transformer_lens) if make is hooks or find_spec(make.__name__)}
ours(bindlib.scan, PAIRS[:1], positions="last")  # so that the engine's self-tests are behind it
to_values: dict[str, Any] = {
    "layers": range(8),
    "to": [bindlib.Site("value", layer, head) for layer, head in RECEIVERS],
}
to_logits: dict[str, Any] = {"to": "logits"}
for label, asked in {"Paths to the logits": to_logits, "Paths to four heads' values": to_values}.items():
    seconds, found = ours(bindlib.scan, PAIRS, "heads", "all", **asked)
    print(f"{label}: {len(found.rows):,} rows; bindlib takes {seconds:.2f} s", flush=True)
    for name, forward in baselines.items():
        taken, logits = timed(partial(theirs, forward, asked is to_logits))
        error = np.abs(logits - np.array(found.rows["logits"].to_list())).max()
        print(f"  {name}: {taken:.1f} s; bindlib is {taken / seconds:.1f}×; logits within {error:.0e}", flush=True)
with torch.no_grad(), fast_products(torch.device("cpu")):
    one_pass = median(timed(partial(baselines["hooks"], originals, []))[0] for _ in range(5))
seconds, _ = ours(bindlib.scan, PAIRS, "heads", "each", method="attribution")
print(f"Attribution of every head at every position, with ten checks: {seconds:.2f} s, {seconds / one_pass:.1f} passes")
print(f"find_circuit on {len(MANY)} pairs: {ours(bindlib.find_circuit, MANY)[0]:.0f} s")
