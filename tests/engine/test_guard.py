"""The check in every job can fail, in half precision too."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from bindlib.engine import executor, reference
from bindlib.engine.limits import Inexact
from bindlib.engine.rows import NONE
from bindlib.store.specs import Design
from tests.engine.families import EXACT, HALF, N_LAYERS, draw, execute, hook_loop, logits, model

GRID, SWEEP = Design("crossed", 5, 2), Design("crossed", 5, 2, contexts=2, layer_step=1)
HEADS = Design("heads", 5, 2, contexts=2, shifts=(0, 1))


def skipped(rows):
    return rows.unedited


def wrong_layer(rows):
    return replace(rows, layer=np.where(rows.edits, (rows.layer + 1) % N_LAYERS, rows.layer))


def wrong_head(rows):
    shifted = (replace(one, heads=tuple((head + 1) % 4 for head in one.heads)) for one in rows.operations)
    return replace(rows, operations=tuple(shifted))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize(
    ("fault", "design"),
    [
        (skipped, GRID),
        (skipped, SWEEP),
        (skipped, HEADS),
        (wrong_layer, GRID),
        (wrong_layer, SWEEP),
        (wrong_head, HEADS),
    ],
)
def test_a_patch_that_goes_astray_stops_the_job_however_large_the_logits(monkeypatch, dtype, fault, design):
    examined, run_fast = model("phi", dtype=dtype), executor.run_fast
    examined.network.lm_head.bias.data += 100  # as large logits do, this blunts a tolerance on the values alone
    execute(examined, draw(design))
    monkeypatch.setattr(executor, "run_fast", lambda m, tokens, rows, size: run_fast(m, tokens, fault(rows), size))
    with pytest.raises(Inexact, match="whole pass"):
        execute(examined, draw(design))


@pytest.mark.parametrize("shift", [-1, 1])
@pytest.mark.parametrize("design", [GRID, HEADS])
def test_a_wrong_layer_stops_the_job_even_if_no_logit_shows_it(monkeypatch, design, shift):
    def shifted(examined, tokens, rows, size):
        return run_fast(examined, tokens, replace(rows, layer=np.where(rows.edits, rows.layer + shift, NONE)), size)

    run_fast = executor.run_fast
    monkeypatch.setattr(executor, "run_fast", shifted)
    monkeypatch.setattr(executor, "compare", lambda *_: 0)
    with pytest.raises(Inexact, match="does not land"):
        execute(model("llama", dtype="bfloat16"), draw(design, layer=1))


def test_the_effects_show_a_fault_that_only_a_full_batch_has(monkeypatch):
    def in_a_full_batch(examined, tokens, rows, size):
        return run_fast(examined, tokens, skipped(rows) if len(rows) > 100 else rows, size)

    examined, run_fast = model("phi", dtype="bfloat16"), executor.run_fast
    examined.network.lm_head.bias.data += 100
    monkeypatch.setattr(executor, "run_fast", in_a_full_batch)
    with pytest.raises(Inexact, match="its patches' effects"):
        execute(examined, draw(GRID))


@pytest.fixture
def passes(monkeypatch):
    """For each of the reference's passes, how many blocks it ran."""
    run_hooked, depths = reference.run_hooked, []

    def counted(examined, prompts, modules):
        finished = []
        with ExitStack() as hooks:
            for block in examined.blocks:
                hooks.enter_context(block.register_forward_hook(lambda *_: finished.append(1)))
            found = run_hooked(examined, prompts, modules)
        depths.extend([len(finished)] * len(prompts))
        return found

    monkeypatch.setattr(reference, "run_hooked", counted)
    return depths


@pytest.mark.parametrize(("design", "depth"), [(GRID, 1), (Design("heads", 5, 2, contexts=2), 2)])
def test_a_counterfactual_runs_only_as_far_as_it_is_read(passes, design, depth):
    execute(model("llama"), draw(design, layer=1))
    assert set(passes) == {depth, N_LAYERS}


def test_four_rows_settle_an_honest_run_and_no_row_is_run_twice(passes):
    execute(model("llama", dtype="bfloat16"), draw(GRID))
    assert passes.count(2) == 4 and passes.count(N_LAYERS) <= 8


def test_three_right_rows_do_not_excuse_the_rest(monkeypatch):
    def but_for_three(examined, tokens, rows, size):
        right, wrong = (run_fast(examined, tokens, given, size) for given in (rows, skipped(rows)))
        if len(rows) > 100:
            others = np.argsort(-(right.logits - wrong.logits).std(axis=1))[3:]
            right.logits[others] = (wrong.logits + (right.logits - wrong.logits) / 4)[others]
        return right

    examined, run_fast = model("phi", dtype="bfloat16"), executor.run_fast
    examined.network.lm_head.bias.data += 100
    monkeypatch.setattr(executor, "run_fast", but_for_three)
    with pytest.raises(Inexact, match="its patches' effects"):
        execute(examined, draw(GRID))


@pytest.mark.parametrize("family", EXACT)
@pytest.mark.parametrize("dtype", HALF)
def test_an_honest_run_in_half_precision_passes(family, dtype):
    assert np.isfinite(logits(execute(model(family, dtype=dtype), draw(SWEEP)))).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_batch_ends_before_the_place_from_which_queries_are_scaled(dtype):
    examined, replicate = model("llama4_text", dtype=dtype, floor_scale=100), draw(GRID)
    runner = executor.Executor(examined, 1024)
    ours, rows = logits(runner.run(replicate)), np.arange(0, 125, 6)
    assert runner.batch_tokens == 99
    assert dtype != "float32" or np.abs(ours[rows] - hook_loop(examined, replicate, rows)).max() < 1e-4
    with pytest.raises(Inexact, match="past 19 tokens its attention depends on a token's place"):
        execute(model("llama4_text", dtype=dtype, floor_scale=20), replicate, 16)
