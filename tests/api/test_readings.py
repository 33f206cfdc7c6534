"""`record` and `lens`, against stock passes."""

import numpy as np
import polars as pl
import pytest
import torch

import bindlib
from bindlib import Edit, Site
from tests.api.pairs import (
    ANSWERS,
    LONG,
    MANY,
    SHORT,
    examined,
    states,
    tokens,
    written,
)
from tests.api.test_scan import loaded, tokenizer
from tests.engine import stock
from tests.engine.families import N_LAYERS

pytestmark = pytest.mark.filterwarnings("ignore:The counterfactual raises", "ignore:The candidates", "ignore:An estim")


def test_states_and_patterns_are_recorded_as_a_stock_pass_has_them_also_under_edits():
    edits, zeroed = (
        [Edit(Site("heads", 0, 1), "zero")],
        [{"site": "heads", "layer": 0, "heads": [1], "positions": range(7), "vectors": []}],
    )
    with torch.no_grad():
        seen = [stock.run(examined(), tokens(one)[0], stock.writing(zeroed, {}))[1] for one in SHORT]
    prompts = [one["original"] for one in SHORT]
    pattern = bindlib.record(loaded(), prompts, Site("pattern", 2, [3, 0]), edits)
    np.testing.assert_allclose(pattern, [one["pattern", 2][:, [3, 0]].cpu() for one in seen], atol=1e-5)
    assert len(pattern.plot().data) == 2
    several = bindlib.record(loaded(), prompts, [Site("key", layer, [2, 1], [-1, 3]) for layer in (1, 3)], edits)
    expected = np.array([[one["key", layer][[-1, 3]][:, [2, 1]].flatten(1).cpu() for layer in (1, 3)] for one in seen])
    np.testing.assert_allclose(several.values, expected, atol=1e-4)
    np.testing.assert_allclose(several.mean(), expected.mean(axis=(0, 2)), atol=1e-4)
    assert several.rows["token"][0] == " Box" and several.plot().data


def test_a_recorded_difference_steers_one_prompt_to_the_others_prediction():
    site, (first, second) = Site("residual", 3), (SHORT[0][side] for side in ("original", "counterfactual"))
    vector = bindlib.record(loaded(), second, site).values[0] - bindlib.record(loaded(), first, site).values[0]
    steered, other = (
        bindlib.lens(loaded(), text, edits=edits).rows
        for text, edits in ((first, Edit(site, add=vector)), (second, None))
    )
    assert [
        ours == theirs
        for ours, theirs in zip(steered["top_tokens"].to_list(), other["top_tokens"].to_list(), strict=True)
    ] == [True, False, False, True, True]  # the last tokens' embeddings are the same


@torch.no_grad()
def test_the_lens_reads_each_layer_through_the_models_norm_and_head():
    found, network = bindlib.lens(loaded(), SHORT + LONG, ["verb", "last"], top=2), examined().network
    for row in found.rows.filter(pl.col("layer") < N_LAYERS).gather_every(3).to_dicts():
        state = states((SHORT + LONG)[row["prompt"]], 0)["residual", row["layer"]][row["position"]]
        expected = network.lm_head(network.model.norm(state)).cpu()
        np.testing.assert_allclose(row["logits"], expected[ANSWERS], atol=1e-4)
        assert row["top_tokens"] == [tokenizer().decode(token) for token in expected.topk(2).indices]
    last = np.mean([float(written(one, [], {}).softmax(0)[ANSWERS[0]]) for one in SHORT + LONG])
    assert found.summary()["value"][-1] == pytest.approx(last, rel=1e-3) and found.plot().data


def test_the_lens_does_not_call_its_layers_patched():
    assert bindlib.lens(loaded(), MANY[:3]).plot().layout.xaxis.title.text == "layer"
