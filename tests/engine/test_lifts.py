"""The estimate of each head's lift of each answer, against finite differences of stock passes."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from bindlib.engine.lifts import LiftEstimator
from bindlib.errors import BindlibError
from bindlib.store.schemas import PATCHES, PROMPTS, Replicate, build_table
from tests.engine import stock
from tests.engine.families import model
from tests.engine.test_inside_attention import LENGTH, edit, row

IDS = np.random.default_rng(0).integers(4, 2000, (3, LENGTH)).tolist()
CANDIDATES, EXTRA, NEUTRAL = (7, 9, 8, 11, 12, 13), 20, [9, 12]
LABELS = {"original_id": 0, "i_p": 2, "i_l": 0, "i_r": 5, "i_query": 3, "extra_ids": [EXTRA], "record": "logits"}


def replicate(rows):
    prompts = build_table(PROMPTS, 3, prompt_id=np.arange(3), token_ids=IDS, candidate_ids=CANDIDATES)
    return Replicate(prompts, pa.Table.from_pylist([row(one.pop("edits")) | LABELS | one for one in rows], PATCHES))


@torch.no_grad()
def difference(examined, one, source, step=2e-3):
    taken = stock.run(examined, IDS[source])[1]
    up, down = (stock.run(examined, IDS[0], stock.writing([one], taken, share=share))[0] for share in (step, -step))
    change = (up.double() - down.double()).cpu() / (2 * step)
    return (change[[8, 7, 13, EXTRA]] - change[NEUTRAL].mean()).numpy()


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_each_heads_part_equals_a_finite_difference_of_its_own_patch_from_either_counterfactual(engine):
    examined, positions = model("llama", engine), [9, 15]
    wholes = [(source, site) for source in (1, 2) for site in ("heads", "module:mlp")]
    rows = [{"counterfactual_id": source, "edits": [edit(site, 1, None, positions)]} for source, site in wholes]
    found = np.reshape(LiftEstimator(examined).run(replicate(rows)).patches["values"].to_pylist(), (len(rows), 4, -1))
    for (source, site), values in zip(wholes, found, strict=True):
        parts = [[head] for head in range(4)] if site == "heads" else [None]
        expected = np.transpose([difference(examined, edit(site, 1, part, positions), source) for part in parts])
        np.testing.assert_allclose(values[:, : len(parts)], expected, atol=2e-3, rtol=5e-3)
        assert np.abs(expected).max() > 0.02 and not values[:, len(parts) :].any()


def test_a_row_that_names_no_answers_is_refused():
    with pytest.raises(BindlibError, match="i_p, i_l, i_r"):
        LiftEstimator(model("llama")).run(
            replicate([{"counterfactual_id": 1, "edits": [edit("heads", 1)], "i_l": None}])
        )
