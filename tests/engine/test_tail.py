"""Training a last token's state, and patching within a subspace."""

import numpy as np
import pyarrow.compute as pc
import pytest
import torch

from bindlib.engine.limits import Inexact
from bindlib.engine.tail import Tail
from bindlib.errors import NotApplicable
from bindlib.store.schemas import matrix
from bindlib.store.specs import Design
from tests.engine.families import EXACT, HALF, draw, execute, hook_loop, logits, model

GRID, LAYER, ROWS = Design("crossed", 5, 2, contexts=2), 2, np.arange(0, 8)
BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(32, 12)))[0].astype(np.float32)


def sides(replicate):
    ids = replicate.prompts["prompt_id"]
    return (
        pc.index_in(replicate.patches[f"{side}_id"], ids).to_numpy()[ROWS] for side in ("original", "counterfactual")
    )


def through(tail, replicate, states):
    original, _ = sides(replicate)
    return tail.logits(LAYER, states, original, matrix(replicate.prompts["candidate_ids"])[original])


@pytest.mark.parametrize("family", EXACT)
def test_the_tail_equals_a_hook_loop_and_so_does_its_gradient(family):
    examined, replicate = model(family), draw(GRID)
    tail, (original, counterfactual) = Tail(examined, replicate.prompts, [1, LAYER], 100), sides(replicate)
    states = torch.tensor(tail.states(LAYER)[counterfactual], requires_grad=True)
    ours = through(tail, replicate, states)
    assert np.abs(ours.detach().numpy() - hook_loop(examined, replicate, ROWS)).max() < 1e-4

    prompt, state = replicate.prompts.to_pylist()[original[0]], states[0].detach().requires_grad_()

    def write(_, args):
        return torch.cat([args[0][:, :-1], state[None, None].to(examined.device)], 1), *args[1:]

    with examined.blocks[LAYER].register_forward_pre_hook(write):
        whole = examined.network(torch.tensor([prompt["token_ids"]], device=examined.device)).logits[0, -1]
    (expected,), (found,) = (
        torch.autograd.grad(whole[prompt["candidate_ids"][0]], state),
        torch.autograd.grad(ours[0, 0], states),
    )
    assert (found[0] - expected).abs().max() < 1e-3 * expected.abs().max() and not found[1:].any()


@pytest.mark.parametrize("dtype", ["float32", *HALF])
def test_the_tails_check_passes_and_notices_keys_of_the_wrong_block(dtype):
    tail = Tail(model("llama", dtype=dtype), draw(GRID).prompts, [1])
    tail.check()
    tail._kept[1], tail._kept[2] = tail._kept[2], tail._kept[1]
    with pytest.raises(Inexact, match="run alone from layer 1"):
        tail.check()


def test_a_model_whose_tokens_meet_outside_attention_has_no_tail():
    with pytest.raises(NotApplicable, match="meet only in attention"):
        Tail(model("lfm2"), draw(GRID).prompts, [LAYER])


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_a_patch_within_a_basis_writes_only_that_part(engine):
    replicate = draw(GRID)
    tail, (original, counterfactual) = Tail(model("gemma2"), replicate.prompts, [LAYER]), sides(replicate)
    states = tail.states(LAYER)
    expected = through(
        tail, replicate, states[original] + (states[counterfactual] - states[original]) @ BASIS @ BASIS.T
    )
    examined = model("gemma2", engine)
    assert np.abs(logits(execute(examined.within(BASIS), replicate))[ROWS] - expected.numpy()).max() < 1e-4
    assert np.abs(logits(execute(examined, replicate))[ROWS] - expected.numpy()).max() > 0.01


def test_a_hybrid_runs_its_lower_blocks_for_a_patch_within_a_basis():
    fast, plain = (logits(execute(model("lfm2", engine).within(BASIS), draw(GRID))) for engine in ("fast", "reference"))
    assert np.abs(fast - plain).max() < 1e-4
