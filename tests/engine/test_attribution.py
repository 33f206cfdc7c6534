"""Estimates by gradient, against finite differences of stock passes."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from accelerate import cpu_offload

from bindlib.engine import dense_pass
from bindlib.engine.attribution import Estimator, Objective
from bindlib.engine.borrowing import borrowed
from bindlib.engine.limits import Inexact
from bindlib.engine.model import examine
from bindlib.store.schemas import PROMPTS, Replicate, build_table
from tests.engine import stock
from tests.engine.families import DEVICE, EXACT, HALF, model
from tests.engine.test_inside_attention import ANSWERS, IDS, edit, row, table

EDITS = [edit(site, 1, [2], [4, 9, 15]) for site in stock.SITES]
EDITS += [edit("residual", 2, None, [12, 15]), edit("module:mlp", 0, None, [15], vectors=[])]


def first_minus_second(logits):
    return np.array([[1.0, -1, 0]])


def estimates(examined, edits=EDITS, steps=1, slopes=first_minus_second, **more):
    replicate = table([row([one], **more) for one in edits])
    return Estimator(examined, steps=steps).run(replicate, [Objective(range(len(edits)), slopes)])


@torch.no_grad()
def differences(examined, score=lambda logits, _: logits[ANSWERS[0]] - logits[ANSWERS[1]], step=2e-3):
    target, source = stock.run(examined, IDS[1])
    moved = (
        [stock.run(examined, IDS[0], stock.writing([one], source, share=share))[0] for share in (step, -step)]
        for one in EDITS
    )
    return np.array(
        [float(score(up.double(), target) - score(down.double(), target)) / (2 * step) for up, down in moved]
    )


@pytest.mark.parametrize("family", [*EXACT, "lfm2"])
def test_an_estimate_equals_a_finite_difference_of_the_exact_patch(family):
    examined = model(family)
    expected = differences(examined)
    np.testing.assert_allclose(estimates(examined), expected, atol=2e-3, rtol=5e-3)
    assert np.median(np.abs(expected)) > 5e-3


def test_log_probabilities_and_the_divergence_have_gradients_too():
    def divergence(logits, target):
        return (target.softmax(0) * (target.log_softmax(0) - logits.log_softmax(0))).sum()

    examined = model("llama")
    found = estimates(examined, slopes=lambda _: np.array([[1.0, 0, 0]]), record="log_probabilities")
    np.testing.assert_allclose(found, differences(examined, lambda one, _: one.log_softmax(0)[ANSWERS[0]]), atol=2e-3)
    np.testing.assert_allclose(estimates(examined, slopes=None), differences(examined, divergence), atol=2e-3)


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_integrated_over_the_embeddings_the_estimate_is_the_whole_gap(engine):
    examined, whole = model("gpt2", engine), [edit("residual", 0)]
    before, after = (stock.patched(examined, *IDS[:2], edits)[ANSWERS[:2]].cpu() for edits in ([], whole))
    gap = float((after - before) @ torch.tensor([1.0, -1]))
    assert estimates(examined, whole, steps=48)[0] == pytest.approx(gap, abs=0.01)
    assert abs(estimates(examined, whole)[0] - gap) > 0.1


@pytest.mark.parametrize("batch_tokens", [4, 1024])
def test_a_pairs_estimates_do_not_depend_on_its_batch(batch_tokens):
    examined = model("llama")
    rows = [row([one], original_id=original) for original in (2, 0) for one in EDITS]
    objectives = [Objective(range(start, start + len(EDITS)), first_minus_second) for start in (0, len(EDITS))]
    found = Estimator(examined, batch_tokens).run(table(rows), objectives)
    np.testing.assert_allclose(found[len(EDITS) :], estimates(examined), atol=1e-5)


@pytest.mark.parametrize("surroundings", [nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("state", ["training", "frozen", "offloaded"])
def test_estimates_do_not_depend_on_the_callers_state_and_leave_it_as_it_was(surroundings, state):
    examined = model("gpt2")
    expected, network = estimates(examined), examined.network
    network.train(state == "training").requires_grad_(state != "frozen")
    if state == "offloaded":
        cpu_offload(network, torch.device(DEVICE))
    with surroundings(), borrowed(network):
        np.testing.assert_allclose(estimates(examine(network, examined.spec)), expected, atol=1e-5)
    assert network.training == (state == "training")
    for weight in network.parameters():
        assert (weight.grad, weight.requires_grad, weight.is_meta) == (None, state != "frozen", state == "offloaded")


@pytest.mark.parametrize("dtype", ["float32", *HALF])
def test_a_gradient_that_differs_from_that_of_whole_passes_stops_the_job(monkeypatch, dtype):
    examined, attend = model("llama", dtype=dtype), dense_pass.attend
    estimates(examined)
    monkeypatch.setattr(dense_pass, "attend", lambda *given: attend(*given).detach() + 0 * attend(*given))
    with pytest.raises(Inexact, match="by gradient"):
        estimates(examined)


def test_a_backward_pass_holds_one_batch_however_many_pairs_there_are(monkeypatch):
    held, gradient = [], torch.autograd.grad

    def counted(score, probes, **more):
        held.append(sum(map(len, probes)))
        return gradient(score, probes, **more)

    monkeypatch.setattr(torch.autograd, "grad", counted)
    prompts = build_table(
        PROMPTS, 41, prompt_id=np.arange(41), token_ids=[IDS[1], *[IDS[0]] * 40], candidate_ids=tuple(ANSWERS)
    )
    patches = table([row(EDITS[:1], original_id=at, counterfactual_id=0) for at in range(1, 41)]).patches
    objectives = [Objective(range(at, at + 1), first_minus_second) for at in range(40)]
    found = Estimator(model("llama"), 256).run(Replicate(prompts, patches), objectives)
    assert max(held) == 64 and np.ptp(found) < 1e-5 < abs(found[0])
