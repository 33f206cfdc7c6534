"""What the benchmark measures bindlib against: the ways in which activations are usually patched.

Each baseline tokenizes its prompts, uses fused attention, and computes the head for the last token only.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bindlib.engine.model import Model, examine
from bindlib.tasks.tokens import Tokenization


@dataclass(frozen=True)
class Pair:
    original: str
    counterfactual: str
    candidates: list[int]


Patcher = Callable[[list[Pair]], Tensor]  # → [pair, candidate] logits


def twin(model: Model) -> Model:
    """The same weights in modules of their own, so that one method's hooks cannot slow another."""
    shared = {id(tensor): tensor for tensor in (*model.network.parameters(), *model.network.buffers())}
    network = copy.deepcopy(model.network, shared)
    if not getattr(network.config, "attn_logit_softcapping", None):  # fused attention would drop the cap
        network.set_attn_implementation("sdpa")
    return examine(network, model.spec)


def hook_loop(model: Model, tokenization: Tokenization, layer: int) -> Patcher:
    """Two whole forward passes per pair."""
    block = model.blocks[layer]

    def forward(text: str, hook: Callable[..., Any]) -> Tensor:
        with block.register_forward_pre_hook(hook):
            ids = model.send(tokenization.encode([text]))
            return model.network(ids, use_cache=False, logits_to_keep=1).logits[0, -1]

    @torch.inference_mode()
    def patch(pair: Pair) -> Tensor:
        taken: list[Tensor] = []

        def write(_: Any, args: tuple[Tensor, ...]) -> None:
            args[0][0, -1] = taken[0]

        forward(pair.counterfactual, lambda _, args: taken.append(args[0][0, -1]))
        return forward(pair.original, write)[pair.candidates]

    return lambda pairs: torch.stack([patch(pair) for pair in pairs]).float().cpu()


def nnsight_batches(model: Model, tokenization: Tokenization, layer: int) -> Callable[[int], Patcher]:
    """For a batch size: nnsight, with the counterfactuals stopped at the layer."""
    from nnsight import NNsight

    wrapped = block = NNsight(model.network)
    for name in next(name for name, part in model.network.named_modules() if part is model.blocks[layer]).split("."):
        block = block[int(name)] if name.isdigit() else getattr(block, name)

    def inputs(texts: list[str]) -> dict[str, Any]:
        rows = [torch.tensor(ids) for ids in tokenization.encode(texts)]
        ids = model.send(torch.nn.utils.rnn.pad_sequence(rows, True, -1, "left"))
        mask = (ids >= 0).long()
        padded = {"input_ids": ids * mask, "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1) * mask}
        return padded | {"use_cache": False, "logits_to_keep": 1}

    @torch.no_grad()
    def patch(pairs: list[Pair]) -> Tensor:
        with wrapped.trace(**inputs([pair.counterfactual for pair in pairs])) as tracer:
            states = block.input[:, -1].save()
            tracer.stop()
        with wrapped.trace(**inputs([pair.original for pair in pairs])):
            block.input[:, -1] = states
            logits = wrapped.output.logits[:, -1].save()
        return logits.gather(1, model.send([pair.candidates for pair in pairs])).float().cpu()

    return lambda size: lambda pairs: torch.cat([patch(pairs[at : at + size]) for at in range(0, len(pairs), size)])
