import re

import numpy as np
import pyarrow as pa
import pytest
import torch

from bindlib.engine import forest
from bindlib.engine.parsing import parse
from bindlib.errors import BindlibError
from bindlib.store.schemas import PATCHES, PROMPTS, Replicate, build_table, matrix, with_columns
from bindlib.store.specs import Design
from tests.engine.families import N_LAYERS, draw, execute, logits, model

GRID = Design("crossed", 4, 2)
DESIGNS = {
    "clean": Design("clean", 4, 2, contexts=2),
    "paired": Design("paired", 4, 1, pairs=6),
    "fillers": Design("crossed", 4, 2, contexts=2, filler_tokens=180),
    "cut_target": Design("crossed", 5, 2, contexts=1, shifts=(0, 1)).changed(cut_target=True),
    "absent": Design("absent", 4, 2, contexts=1, absent=("none", "query", "target", "both")),
    "position and lexical swaps": Design("swaps", 3, 2, contexts=1, layer_step=1),
    "reflexive swaps": Design("swaps", 3, 1, contexts=1, layer_step=1),
    "knockout": Design("knockout", 4, 2, contexts=1, layer_step=2),
    "states": Design("states", 3, 2, contexts=1, layer_step=1),
    "heads": Design("heads", 4, 2, contexts=1, shifts=(-1, 1)),
}


def assert_same(ours, theirs):
    for table, names in {0: ["clean_logits"], 1: ["logits", "extra_logits", "values"]}.items():
        for name in names:
            np.testing.assert_allclose(matrix(ours[table][name]), matrix(theirs[table][name]), atol=1e-4, rtol=1e-5)
    np.testing.assert_allclose(ours.patches["mass"], theirs.patches["mass"], atol=1e-5)
    assert ours.patches["top_token"] == theirs.patches["top_token"]


def clean_logits(done):
    return matrix(done.prompts["clean_logits"])[done.patches["original_id"].to_numpy()]


def changed(replicate, **columns):
    return Replicate(replicate.prompts, with_columns(replicate.patches, **columns))


@pytest.mark.parametrize("family", ["llama", "gemma2"])
@pytest.mark.parametrize("name", DESIGNS)
def test_every_design_equals_the_reference(name, family):
    replicate = draw(DESIGNS[name])
    assert_same(execute(model(family), replicate, 64), execute(model(family, "reference"), replicate))


def random_tables(rng):
    """Prompts that share, repeat and contain each other, with any mix of writes, cuts and reads."""
    ids = [rng.integers(4, 6, rng.integers(4, 20)).tolist() for _ in range(6)]
    ids += [ids[0], ids[1][:-1]]
    prompts = build_table(PROMPTS, 8, prompt_id=np.arange(8), token_ids=ids, candidate_ids=(7, 9, 8), query_group=0)

    def some(prompt, count):
        length = len(ids[prompt])
        return (rng.choice(length, count, replace=False) - length * rng.integers(2, size=count)).tolist()

    rows = []
    for _ in range(40):
        original, counterfactual, count = *rng.integers(8, size=2), rng.integers(1, 3)
        row = {
            "original_id": original,
            "record": str(rng.choice(["logits", "logits", "states", "attention"])),
        }
        row |= {"read_layer": rng.integers(N_LAYERS), "read_positions": some(original, 2)}
        if rng.random() < 0.7:
            row |= {"counterfactual_id": counterfactual, "layer": rng.integers(N_LAYERS)}
            row |= {"positions": some(original, count), "source_positions": some(counterfactual, count)}
            row |= {"heads": rng.permutation(4)[:2].tolist() if rng.random() < 0.4 else None}
        if rng.random() < 0.4:
            start, last = rng.integers(N_LAYERS), len(ids[original]) - 1
            row |= {"cut_queries": [last - 1, last], "cut_keys": [rng.integers(last - 1)]}
            row |= {"cut_from": start, "cut_to": rng.integers(start, N_LAYERS + 1)}
        rows.append(row)
    return Replicate(prompts, pa.Table.from_pylist(rows, PATCHES))


@pytest.mark.parametrize("seed", range(8))
def test_any_table_equals_the_reference_at_any_batch_size(seed):
    replicate, family = random_tables(np.random.default_rng(seed)), ["gpt2", "gemma2"][seed % 2]
    expected = execute(model(family, "reference"), replicate)
    for batch_tokens in (3, 1024):
        assert_same(execute(model(family), replicate, batch_tokens), expected)


def test_a_prompt_patched_into_itself_is_unchanged_and_a_real_patch_is_not():
    replicate = draw(GRID)
    itself = execute(model("llama"), changed(replicate, counterfactual_id=replicate.patches["original_id"]))
    assert np.abs(logits(itself) - clean_logits(itself)).max() < 1e-5
    real = execute(model("llama"), replicate)
    assert np.median(np.abs(logits(real) - clean_logits(real)).max(axis=1)) > 0.1


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"layer": N_LAYERS}, "layer outside 0 to 3"),
        ({"layer": None}, "layer outside 0 to 3"),
        ({"positions": (), "source_positions": ()}, "does not pair"),
        ({"positions": (-500,)}, "outside a prompt"),
        ({"counterfactual_id": 777}, "not in the table"),
    ],
)
def test_a_patch_that_could_not_fire_is_an_error(columns, message):
    with pytest.raises(BindlibError, match=message):
        execute(model("llama"), changed(draw(GRID), **columns))


def test_a_cut_of_future_tokens_or_of_nothing_equals_the_clean_run():
    replicate = draw(DESIGNS["knockout"])
    for keys in ((), (-1,)):
        done = execute(model("llama"), changed(replicate, cut_queries=(3,), cut_keys=keys))
        assert np.abs(logits(done) - clean_logits(done)).max() < 1e-5
    done = execute(model("llama"), replicate)
    assert np.abs(logits(done) - clean_logits(done)).max() > 0.01


@pytest.mark.parametrize("name", ["position and lexical swaps", "reflexive swaps"])
def test_swaps_do_nothing_at_layer_0_of_a_rotary_model(name):
    done = execute(model("llama"), draw(DESIGNS[name]))
    moved, layer = np.abs(logits(done) - clean_logits(done)).max(axis=1), done.patches["layer"].to_numpy()
    assert moved[layer == 0].max() < 1e-5 < 1e-3 < moved[layer == 1].min()


@torch.no_grad()
def test_patching_all_heads_equals_patching_the_attention_output():
    examined, replicate = model("llama"), changed(draw(GRID), heads=(0, 1, 2, 3))
    row, prompts, taken = replicate.patches.to_pylist()[5], replicate.prompts.to_pylist(), []
    projection, original = examined.blocks[2].self_attn.o_proj, prompts[row["original_id"]]
    with projection.register_forward_hook(lambda _, __, output: taken.append(output[0, -1])):
        examined.network(torch.tensor([prompts[row["counterfactual_id"]]["token_ids"]], device=examined.device))
    with projection.register_forward_hook(lambda _, __, output: torch.cat([output[:, :-1], taken[0][None, None]], 1)):
        expected = examined.network(torch.tensor([original["token_ids"]], device=examined.device)).logits.cpu()
    expected = expected[0, -1, original["candidate_ids"]]
    np.testing.assert_allclose(logits(execute(examined, replicate))[5], expected, atol=1e-4)


@torch.no_grad()
def test_states_are_block_inputs_at_every_layer():
    examined = model("llama")
    done = execute(examined, draw(DESIGNS["states"]))
    for row in done.patches.to_pylist():
        ids = torch.tensor([done.prompts["token_ids"][row["original_id"]].as_py()], device=examined.device)
        inputs = examined.network(ids, output_hidden_states=True).hidden_states[:N_LAYERS]
        np.testing.assert_allclose(
            row["values"], inputs[row["read_layer"]][0, row["read_positions"][0]].cpu(), atol=1e-4
        )


def test_the_drawn_example_of_a_forest_is_what_grows():
    prompts = build_table(PROMPTS, 2, prompt_id=[0, 1], token_ids=[[1, 2, 3], [1, 2, 4]], candidate_ids=(0,))
    sites = {"positions": [[2], [1]], "source_positions": [[2], [1]], "layer": [2, 1], "record": "logits"}
    patches = build_table(PATCHES, 2, original_id=[0, 1], counterfactual_id=[1, 0], **sites)
    grown = forest.grow(*parse(prompts, patches, np.zeros(2, bool), 4), 4)
    for name in ("twin", "anchor", "root", "birth", "depth"):
        drawn = re.search(rf"^ +{name} +([\d ]+)", forest.__doc__, re.MULTILINE)[1]
        assert getattr(grown, name).tolist() == list(map(int, drawn.split())), name
