"""An oracle for sites inside attention, paths and gradients: stock passes, with the family's attention wrapped."""

import sys
from contextlib import ExitStack
from unittest.mock import patch

import torch

SITES = ("heads", "query", "key", "value", "pattern")


def run(examined, ids, change=lambda site, layer, states: states):
    """The last token's logits, and all sites as [token, …] by (site, layer). `change` may return other states."""
    seen, running = {}, [0]

    def touch(site, states):
        seen[site, running[0]] = change(site, running[0], states.clone())
        return seen[site, running[0]].clone()

    def enter(block, args, kwargs):
        running[0] = list(examined.blocks).index(block)
        if args:
            return (touch("residual", args[0][0])[None], *args[1:]), kwargs
        return args, kwargs | {"hidden_states": touch("residual", kwargs["hidden_states"][0])[None]}

    def leave(_, __, output):
        first = output[0] if isinstance(output, tuple) else output
        first = touch("module:mlp", first.reshape(len(ids), -1)).reshape(first.shape)
        return (first, *output[1:]) if isinstance(output, tuple) else first

    def attention(module, query, key, value, attention_mask, **more):
        heads, group = query.shape[1], query.shape[1] // key.shape[1]
        parts = query, key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
        query, key, value = (touch(site, part[0].transpose(0, 1)) for site, part in zip(SITES[1:], parts, strict=False))
        with patch.object(module, "num_key_value_groups", 1, create=True):
            given = (part.transpose(0, 1)[None] for part in (query, key, value))
            weights = eager(module, *given, attention_mask, **more)[1][0]
        pattern = touch("pattern", weights.transpose(0, 1))
        output = torch.stack([pattern[:, head] @ value[:, head] for head in range(heads)], dim=1)
        return touch("heads", output)[None], None

    family = sys.modules[type(examined.blocks[0]).__module__]
    eager = family.eager_attention_forward
    with patch.object(family, "eager_attention_forward", attention), ExitStack() as hooks:
        for block in examined.blocks:
            hooks.enter_context(block.register_forward_pre_hook(enter, with_kwargs=True))
            mlp = next(getattr(block, name) for name in ("mlp", "feed_forward", "fc2") if hasattr(block, name))
            hooks.enter_context(mlp.register_forward_hook(leave))
        logits = examined.network(torch.as_tensor(ids, device=examined.device)[None], use_cache=False).logits
    return logits[0, -1].float(), seen


def writing(edits, source, held=None, share=1.0):
    """A `change` that moves some sites towards another run's. With a `held` run, all heads first become its."""

    def change(site, layer, states):
        if held and site == "heads":
            states = held[site, layer].clone()
        for edit in (edit for edit in edits if (edit["site"], edit["layer"]) == (site, layer)):
            for position in edit["positions"]:
                at = (position, edit["heads"]) if edit.get("heads") else position
                new = 0 * states[at] if edit.get("vectors") == [] else source[site, layer][at]
                states[at] = states[at] + share * (new - states[at])
        return states

    return change


@torch.no_grad()
def patched(examined, original, counterfactual, edits, to=None):
    """The logits under some edits; along a path, if `to` is "logits" or a list of receivers."""
    source = run(examined, counterfactual)[1]
    if to is None:
        return run(examined, original, writing(edits, source))[0]
    logits, along = run(examined, original, writing(edits, source, run(examined, original)[1]))
    return logits if to == "logits" else run(examined, original, writing(to, along))[0]
