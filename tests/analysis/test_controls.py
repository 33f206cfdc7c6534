"""Changes on shared prompts, and against a control that is drawn at random, by simulation."""

import numpy as np
import polars as pl
import pytest

from bindlib.analysis.controls import Measure

TRIALS, REPLICATES, ROWS = 1000, 6, 24
HITS = Measure("hits", ["trial"])


def table(luck, threshold, draw=0):
    labels = dict(zip(("trial", "replicate"), np.indices((TRIALS, REPLICATES)).reshape(2, -1), strict=True))
    return pl.DataFrame({**labels, "draw": draw, "hits": (luck < threshold).sum(axis=2).ravel(), "rows": ROWS})


@pytest.mark.parametrize(("share", "gain"), [(0.5, 0.1), (0.9, 0.05), (0.0, 0.05)])
def test_a_paired_change_covers_the_true_one(share, gain):
    luck = np.random.default_rng(0).random((TRIALS, REPLICATES, ROWS))
    found = HITS.change(table(luck, share + gain), pl.concat(table(luck, share, draw) for draw in range(3)))
    assert found["value"].mean() == pytest.approx(gain, abs=0.003) and set(found["rows"]) == {REPLICATES * ROWS}
    assert ((found["low"] <= gain) & (gain <= found["high"])).mean() > 0.92
    assert (found["high"] - found["low"]).median() < 0.15


@pytest.mark.parametrize("spread", [0.0, 0.05, 0.1])
def test_one_more_random_draw_seldom_lies_beyond_the_control_but_a_real_effect_does(spread):
    rng = np.random.default_rng(0)
    luck, levels = rng.random((TRIALS, REPLICATES, ROWS)), 0.3 + spread * rng.normal(size=(4, TRIALS, 1, 1))
    control = pl.concat(table(luck, levels[draw], draw) for draw in range(3))
    found = HITS.beyond(table(luck, levels[3]), control)
    assert ((found["low"] > 0) | (found["high"] < 0)).mean() < 0.06
    assert (HITS.beyond(table(luck, 1), control)["low"] > 0).mean() > 0.8


def test_draws_count_their_prompts_once_and_a_single_one_gives_no_interval():
    luck = np.ones((TRIALS, REPLICATES, ROWS))
    once = table(luck, 0)
    assert HITS.level(pl.concat(table(luck, 0, draw) for draw in range(3))).equals(HITS.level(once))
    assert HITS.beyond(once, once)["low"].is_null().all()


def test_two_shares_never_differ_by_more_than_one():
    luck = np.random.default_rng(0).random((TRIALS, REPLICATES, ROWS))
    control = pl.concat(table(luck, share, draw) for draw, share in enumerate([1, 0.9]))
    assert set(HITS.beyond(table(luck, 0), control)["low"]) == {-1}
