"""Hybrid and recurrent models, on transformers' own cache."""

from copy import copy

import numpy as np
import pytest

from bindlib.engine import cache_pass, executor
from bindlib.engine.limits import Inexact
from bindlib.errors import NotApplicable
from bindlib.store.schemas import matrix
from bindlib.store.specs import Design
from tests.engine.families import HALF, STEPPED, draw, execute, hook_loop, logits, model

GRID = Design("crossed", 4, 2)
SWEEP = Design("crossed", 5, 2, contexts=2, layer_step=1, offsets=((-1, -3),), paraphrase=True)  # of several lengths


@pytest.fixture
def _no_row_by_row(monkeypatch):
    monkeypatch.setattr(executor, "run_reference", None)


@pytest.mark.usefixtures("_no_row_by_row")
@pytest.mark.parametrize("family", STEPPED)
@pytest.mark.parametrize(("design", "batch_tokens"), [(GRID, None), (SWEEP, 200)], ids=["grid", "sweep"])
def test_stepping_is_chosen_by_itself_and_equals_a_hook_loop(family, design, batch_tokens):
    examined, replicate = model(family), draw(design, layer=3)
    rows = np.arange(0, len(replicate.patches), 7)
    ours = logits(execute(examined, replicate, batch_tokens))[rows]
    assert np.abs(ours - hook_loop(examined, replicate, rows)).max() < 2e-4 and ours.std(axis=0).min() > 0.01
    assert examined.findings.is_separable is False


@pytest.mark.parametrize("design", [Design("states", 4, 2, 1, layer_step=2), Design("swaps", 4, 2, 1, layer_step=2)])
def test_states_are_read_and_written_anywhere_in_a_prompt(design):
    ours, theirs = (execute(model("falcon_h1", engine), draw(design)).patches for engine in ("fast", "reference"))
    for name in ("logits", "values"):
        np.testing.assert_allclose(matrix(ours[name], 0), matrix(theirs[name], 0), atol=1e-4)


def test_the_blocks_below_a_patch_are_skipped_unless_they_share_their_keys():
    found = {family: model(family) for family in ("lfm2", "gemma4_text")}
    for examined in found.values():
        execute(examined, draw(GRID, layer=3))
    assert [examined.findings.skippable for examined in found.values()] == [{3: True}, {3: False}]


@pytest.mark.parametrize("family", STEPPED)
@pytest.mark.parametrize("dtype", HALF)
def test_an_honest_run_in_half_precision_passes(family, dtype):
    assert np.isfinite(logits(execute(model(family, dtype=dtype), draw(GRID)))).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("fault", ["another row's cache", "a cache that is not copied", "no patch"])
def test_the_check_in_every_job_stops_a_step_that_is_broken(monkeypatch, fault, dtype):
    reordered = cache_pass._reordered
    if fault == "another row's cache":
        monkeypatch.setattr(
            cache_pass, "_reordered", lambda caches, order, more: reordered(caches, order.flip(0), more)
        )
    elif fault == "no patch":
        monkeypatch.setattr(cache_pass.CachePass, "__init__", _without_writes(cache_pass.CachePass.__init__))
    else:
        monkeypatch.setattr(cache_pass, "deepcopy", copy)
    with pytest.raises(Inexact, match="engine: reference"):
        execute(model("falcon_h1", dtype=dtype), draw(GRID))


def _without_writes(initialize):
    def broken(own, *given):
        initialize(own, *given)
        own.writes, own.is_spare = {}, own.is_spare & False

    return broken


def test_heads_are_patched_by_whole_passes_where_there_is_attention():
    replicate = draw(Design("heads", 4, 2, contexts=1), layer=1)
    ours, theirs = (execute(model("lfm2", engine), replicate).patches for engine in ("fast", "reference"))
    assert ours.equals(theirs)


@pytest.mark.parametrize("family", ["lfm2", "mamba", "bloom"])
def test_cutting_attention_in_a_block_without_any_says_so(family):
    with pytest.raises(NotApplicable, match=r"Block 0 .* has no attention that can be cut"):
        execute(model(family), draw(Design("knockout", 4, 2, contexts=1, layer_step=4)))
