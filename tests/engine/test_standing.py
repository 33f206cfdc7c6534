"""Edits that scale, and edits that stand in every pass, against plain hooks that share no code with the engine."""

from contextlib import ExitStack, nullcontext

import numpy as np
import pytest

from bindlib.designs.edits import Edit, Edits, Site
from bindlib.designs.placing import Prompts, standing
from bindlib.engine import forest_pass
from bindlib.engine.executor import Executor
from bindlib.engine.limits import Inexact
from bindlib.errors import BindlibError
from tests.engine.families import execute, logits, model
from tests.engine.test_edits import HEADS, LENGTH, WIDTH, hooked, joining, random_edit, replicate_of

VECTORS = np.random.default_rng(1).normal(size=(2, WIDTH)).astype(np.float32)
EDITS = [
    Edit(Site("heads", 1, [0, 2]), scale=2.5),
    Edit(Site("module:mlp", 1, positions=[9, 3]), source=VECTORS),
    Edit(Site("residual", 2, positions=[1, 15]), scale=0.5),
]


def the_same_by_hooks(examined):
    def heads(_, given):
        by_head = given[0].clone().unflatten(-1, (HEADS, -1))
        by_head[:, :, [0, 2]] *= 2.5
        return (by_head.flatten(-2), *given[1:])

    def mlp(_, __, output):
        output[0, [9, 3]] = output.new_tensor(VECTORS)

    def residual(_, given):
        states = given[0].clone()
        states[0, [1, 15]] *= 0.5
        return (states, *given[1:])

    hooks, block = ExitStack(), examined.blocks[1]
    hooks.enter_context(block.get_submodule(joining(block)).register_forward_pre_hook(heads))
    hooks.enter_context(block.mlp.register_forward_hook(mlp))
    hooks.enter_context(examined.blocks[2].register_forward_pre_hook(residual))
    return hooks


def expected_of(examined, replicate, rows):
    ids, ends = replicate.prompts["token_ids"].to_pylist(), replicate.patches.to_pylist()
    pairs = ((ids[end["original_id"]], ids[end["counterfactual_id"]]) for end in ends)
    return np.array([hooked(examined, one, edits, other)[0] for (one, other), edits in zip(pairs, rows, strict=True)])


@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_standing_edit_changes_the_counterfactual_too_and_comes_before_a_rows_own(family, engine):
    examined, rng = model(family, engine), np.random.default_rng(0)
    rows = [[random_edit(rng, ["residual", "heads", "module:mlp"]) for _ in range(count % 3)] for count in range(24)]
    replicate = replicate_of(rows, rng)
    found = logits(Executor(examined, 40, standing=standing(EDITS)).run(replicate))
    with the_same_by_hooks(examined):
        np.testing.assert_allclose(found, expected_of(examined, replicate, rows), atol=1e-4, rtol=1e-5)
    assert np.abs(found - expected_of(examined, replicate, rows)).max(axis=1).min() > 1e-3


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_rows_own_edits_scale_as_standing_ones_do(family):
    examined, placed = model(family), [Prompts(None, [0] * LENGTH, None).placed(edit) for edit in EDITS]
    replicate = replicate_of([placed] * 3, np.random.default_rng(0))
    found = logits(execute(examined, replicate))
    with the_same_by_hooks(examined):
        np.testing.assert_allclose(found, expected_of(examined, replicate, [[]] * 3), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_standing_edits_equal_each_clean_rows_own_on_any_path(family):
    examined, edit = model(family), Edit(Site("residual", 1), scale=1.5)
    own = replicate_of([[Prompts(None, [0] * LENGTH, None).placed(edit)]] * 3, np.random.default_rng(0))
    with pytest.warns(UserWarning, match="whole passes") if family == "lfm2" else nullcontext():
        found = Executor(examined, standing=standing([edit])).run(replicate_of([[]] * 3, np.random.default_rng(0)))
    np.testing.assert_allclose(logits(found), logits(execute(examined, own)), atol=1e-4)


def test_the_guard_stops_a_fast_pass_that_drops_its_standing_edits(monkeypatch):
    monkeypatch.setattr(forest_pass, "standing_writes", lambda *_: {})
    with pytest.raises(Inexact):
        Executor(model("llama"), standing=standing(EDITS)).run(replicate_of([[]] * 2, np.random.default_rng(0)))


@pytest.mark.parametrize(
    "edit",
    [
        Edit(Site("heads", 1)),
        Edit(Site("heads", 1), source="mean"),
        Edit(Site("heads", 1, positions="last"), source="zero"),
        Edit(Site("heads", 1, positions="key"), scale=2),
        Edit(Site("attention", 1, positions=3), cut=1),
    ],
)
def test_an_edit_that_depends_on_the_prompt_cannot_stand(edit):
    with pytest.raises(BindlibError, match="depends on the prompt"):
        standing([edit])


@pytest.mark.parametrize(
    "given", [{"scale": "2"}, {"scale": np.nan}, {"scale": [1, 2]}, {"scale": 2, "source": "zero"}]
)
def test_a_scale_is_one_number_and_stands_alone(given):
    with pytest.raises(BindlibError, match="scale"):
        Edit(Site("heads", 1), **given)


def test_an_edit_that_scales_nothing_has_the_fingerprint_that_its_results_are_stored_under():
    assert Edits.of(Edit(Site("heads", 1, 2), source="zero")).fingerprint.startswith("24d8a538baddcb99")
    assert len({Edits.of(Edit(Site("heads", 1), scale=scale)).fingerprint for scale in (None, 0, 2)}) == 3
