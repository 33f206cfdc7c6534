"""Queries, keys, values, patterns, paths and divergences, against stock passes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from bindlib.engine import executor, path_pass
from bindlib.engine.lens import predictions
from bindlib.engine.limits import Inexact
from bindlib.errors import BindlibError, NotApplicable
from bindlib.store.schemas import PATCHES, PROMPTS, Replicate, build_table, matrix
from tests.engine import stock
from tests.engine.families import EXACT, HALF, N_LAYERS, execute, logits, model

LENGTH, ANSWERS, ALL = 16, [7, 9, 8], list(range(16))
IDS = [[5, 6, *np.random.default_rng(seed).integers(4, 2000, LENGTH - 2).tolist()] for seed in range(2)]
IDS.append([*IDS[0], 11, 12, 13])  # a longer one, so that the others are padded


def edit(site, layer, heads=None, positions=ALL, **more):
    return {"site": site, "layer": layer, "heads": heads, "positions": list(positions), **more}


def row(edits, to=None, **more):
    edits = [one if "vectors" in one else one | {"source_positions": one["positions"]} for one in edits]
    if to == "logits":
        edits.append({"site": "to:logits", "positions": [-1]})
    elif to:
        edits += [one | {"site": f"to:{one['site']}"} for one in to]
    return {"original_id": 0, "counterfactual_id": 1, "edits": edits, "record": "logits"} | more


def table(rows):
    prompts = build_table(PROMPTS, 3, prompt_id=np.arange(3), token_ids=IDS, candidate_ids=tuple(ANSWERS))
    return Replicate(prompts, pa.Table.from_pylist(rows, PATCHES))


def assert_equals_stock(examined, cases, batch_tokens=None):
    """Returns how far each case moves the logits."""
    expected = np.array([stock.patched(examined, *IDS[:2], *case)[ANSWERS].cpu() for case in [([],), *cases]])
    found = logits(execute(examined, table([row(*case) for case in cases]), batch_tokens))
    np.testing.assert_allclose(found, expected[1:], atol=1e-4, rtol=1e-5)
    return np.abs(expected[1:] - expected[0]).max(axis=1)


INSIDE = [([edit(site, 1, [2], [4, 9, 15])],) for site in stock.SITES]
PATHS = [
    ([edit("heads", 1, [2])], "logits"),
    ([edit("module:mlp", 0)], "logits"),
    ([edit("heads", 0, [1])], [edit("value", 2, [0]), edit("key", 3, [1, 2])]),
    ([edit("heads", 1, [3], [9, 15])], [edit("query", 2, [1]), edit("module:mlp", 2), edit("value", 3)]),
]


@pytest.mark.parametrize("family", EXACT)
def test_sites_inside_attention_and_paths_equal_stock_passes(family):
    assert assert_equals_stock(model(family), INSIDE + PATHS).min() > 5e-4


@pytest.mark.parametrize("seed", range(6))
def test_any_edits_inside_attention_and_any_paths_equal_stock_passes_at_any_batch_size(seed):
    rng = np.random.default_rng(seed)

    def some(sites, **more):
        for site in rng.choice(sites, rng.integers(1, 4)).tolist():
            heads = rng.permutation(4)[: rng.integers(3)].tolist() if site in stock.SITES else None
            positions = rng.permutation(LENGTH)[: rng.integers(1, LENGTH + 1)].tolist()
            yield edit(
                site, int(rng.integers(N_LAYERS)), heads or None, positions, **more if rng.random() < 0.3 else {}
            )

    outside = ["residual", "module:mlp"]
    cases = [(list(some([*outside, *stock.SITES], vectors=[])),) for _ in range(6)]
    cases += [(list(some([*outside, "heads"], vectors=[])), "logits") for _ in range(4)]
    cases += [(list(some([*outside, "heads"])), list(some([*outside, "query", "key", "value"]))) for _ in range(8)]
    examined = model(["llama", "gemma2", "phi"][seed % 3], ["fast", "fast", "reference"][seed // 2])
    assert (assert_equals_stock(examined, cases, [5, 1024][seed % 2]) > 1e-3).sum() > 9


@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.parametrize("site", ["key", "value"])
def test_one_heads_keys_or_values_change_that_head_alone_and_not_its_group(engine, site):
    read = {"record": "heads", "read_layer": 1, "read_positions": [15]}
    done = execute(model("llama", engine), table([row([], **read), row([edit(site, 1, [2])], **read)]))
    clean, patched = matrix(done.patches["values"]).reshape(2, 4, -1)
    assert (np.abs(patched - clean).max(axis=1) > 1e-4).tolist() == [False, False, True, False]


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_every_site_is_read_as_a_stock_pass_has_it_also_under_an_edit(engine):
    examined, edits = model("gpt_oss", engine), [edit("value", 0, [1]), edit("pattern", 2, [3])]
    with torch.no_grad():
        seen = stock.run(examined, IDS[0], stock.writing(edits, stock.run(examined, IDS[1])[1]))[1]
    rows = [row(edits, record=site, read_layer=2, read_positions=[15, 3]) for site in stock.SITES]
    for site, values in zip(stock.SITES, execute(examined, table(rows), 7).patches["values"].to_pylist(), strict=True):
        np.testing.assert_allclose(values, seen[site, 2][[15, 3]].flatten().cpu(), atol=1e-4)


@pytest.mark.parametrize(("family", "engine"), [("gemma2", "fast"), ("gemma2", "reference"), ("lfm2", "fast")])
def test_divergences_are_over_the_whole_vocabulary(family, engine):
    examined, cases = model(family, engine), [([],), ([edit("residual", 2, None, [15])],)]
    cases += PATHS[:1] if family != "lfm2" else []
    with torch.no_grad():
        clean = [stock.run(examined, ids)[0].log_softmax(0) for ids in IDS[:2]]
    runs = [stock.patched(examined, *IDS[:2], *case).log_softmax(0) for case in cases]
    expected = [[float((one.exp() * (one - run)).sum()) for one in clean] for run in runs]
    done = execute(examined, table([row(*case, record="divergences") for case in cases]))
    np.testing.assert_allclose(matrix(done.patches["values"]), expected, atol=1e-5)
    assert min(expected[1]) > 1e-3


@pytest.mark.parametrize(("family", "engine"), [("gemma2", "fast"), ("opt", "reference"), ("lfm2", "fast")])
def test_the_lens_on_the_last_blocks_output_is_the_models_own_prediction(family, engine):
    examined = model(family, engine)
    done = execute(examined, table([row([], record="states", read_layer=N_LAYERS, read_positions=[-1])]))
    found = predictions(examined, matrix(done.patches["values"]), np.array([ANSWERS]), 3)
    expected = stock.patched(examined, *IDS[:2], []).cpu()
    np.testing.assert_allclose(found.logits[0], expected[ANSWERS], atol=1e-4)
    np.testing.assert_allclose(found.top_probabilities[0], expected.softmax(0).topk(3).values, atol=1e-5)
    assert found.ranks[0].tolist() == [expected.argsort(descending=True).tolist().index(at) + 1 for at in ANSWERS]


@pytest.mark.filterwarnings("ignore:.*needs whole passes")
def test_a_hybrid_has_these_sites_and_paths_only_where_it_has_attention():
    examined = model("lfm2")
    assert_equals_stock(examined, [*INSIDE, PATHS[0], ([edit("heads", 1, [1])], [edit("value", 3, [0])])])
    with pytest.raises(NotApplicable, match="Block 2 of lfm2 has no attention"):
        execute(examined, table([row([edit("key", 2, [0])])]))


def test_a_path_runs_an_attention_module_again_only_if_it_has_a_gate():
    plain, gated = model("llama"), model("qwen3_5_text", layer_types=["full_attention"] * N_LAYERS)
    for examined, is_skipped in ((plain, True), (gated, False)):
        assert_equals_stock(examined, PATHS)
        assert {module is not None for module in examined.findings.attentions.values()} == {is_skipped}


@pytest.mark.parametrize("dtype", ["float32", *HALF])
@pytest.mark.parametrize("site", stock.SITES[1:])
def test_the_guard_stops_a_job_that_edits_the_wrong_head(monkeypatch, dtype, site):
    def astray(examined, tokens, rows, size):
        operations = tuple(replace(one, heads=(3,)) for one in rows.operations)
        return run_fast(examined, tokens, replace(rows, operations=operations), size)

    run_fast, examined = executor.run_fast, model("llama", dtype=dtype)
    replicate = table([row([edit(site, layer, [2])]) for layer in range(N_LAYERS)])
    execute(examined, replicate)
    monkeypatch.setattr(executor, "run_fast", astray)
    with pytest.raises(Inexact, match="whole pass"):
        execute(examined, replicate)


def test_the_guard_stops_a_job_whose_paths_lose_their_sender(monkeypatch):
    monkeypatch.setattr(path_pass, "writes_of", lambda *_: {})
    for case in PATHS:
        with pytest.raises(Inexact, match="whole pass"):
            execute(model("llama"), table([row(*case)]))


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (row([edit("key", 0)], "logits"), "begins inside attention"),
        (row([edit("heads", 0)], [edit("heads", 1)]), "ends at heads' outputs"),
        (row([edit("heads", 0), {"site": "to:logits", "positions": [3], "vectors": None}]), "also ends elsewhere"),
        (row([edit("pattern", 0, None, [4], vectors=None, source_positions=[5])]), "from another position"),
    ],
)
def test_a_row_that_could_only_seem_to_have_no_effect_is_refused(faulty, message):
    with pytest.raises(BindlibError, match=message):
        execute(model("llama"), table([faulty]))
