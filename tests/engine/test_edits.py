"""Any number of edits at once, against plain hooks that share no code with the engine."""

from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pytest
import torch

from bindlib.engine import executor
from bindlib.engine.limits import Inexact
from bindlib.errors import BindlibError
from bindlib.store.schemas import PATCHES, PROMPTS, Replicate, build_table
from tests.engine.families import EXACT, HALF, N_LAYERS, STEPPED, execute, logits, model

LENGTH, WIDTH, HEADS, ANSWERS = 16, 32, 4, [7, 9, 8]
JOINING = ("o_proj", "out_proj", "attn.c_proj", "attention.dense", "self_attn.dense")  # the heads' outputs enter these


def joining(block):
    return next(name for name, _ in block.named_modules() if name.endswith(JOINING) and "mamba" not in name)


@torch.no_grad()
def hooked(examined, ids, edits, counterfactual=None):
    """The logits of a stock pass under the edits, and each edit's site as that pass left it."""
    taken = hooked(examined, counterfactual, [edit | {"reads": True} for edit in edits])[1] if counterfactual else None
    seen = {}

    def changed(at, edit, states):
        seen[at] = states = states.clone()
        if edit.get("reads"):
            return states
        chosen = [head * WIDTH // HEADS + one for head in edit.get("heads") or [] for one in range(WIDTH // HEADS)]
        columns = chosen or list(range(states.shape[-1]))
        for item, position in enumerate(edit["positions"]):
            old = states[0, position, columns]
            if (vectors := edit.get("vectors")) is None:
                new = taken[at][0, edit["source_positions"][item], columns]
            else:
                new = old.new_tensor(vectors[item % len(vectors)]) if vectors else 0 * old
            change = new if edit.get("adds") else new - old
            if edit.get("basis"):
                change = sum(one * (one @ change) for one in old.new_tensor(edit["basis"]))
            states[0, position, columns] = old + change
        return states

    def cut(edit, kwargs):
        mask = kwargs["attention_mask"].clone()
        for query in [] if edit.get("reads") else edit["positions"]:
            mask[:, :, query, edit["cut_keys"]] = -torch.inf
        return kwargs | {"attention_mask": mask}

    with ExitStack() as hooks:
        for at, edit in enumerate(edits):
            block, site = examined.blocks[edit["layer"]], edit["site"]
            if site == "cut":
                hook = block.self_attn.register_forward_pre_hook(
                    lambda _, a, k, e=edit: (a, cut(e, k)), with_kwargs=True
                )
            elif site.startswith("module:"):
                module = block.get_submodule(site.removeprefix("module:"))
                hook = module.register_forward_hook(lambda _, __, out, at=at, e=edit: changed(at, e, out))
            else:
                module = block if site == "residual" else block.get_submodule(joining(block))
                hook = module.register_forward_pre_hook(lambda _, a, at=at, e=edit: (changed(at, e, a[0]), *a[1:]))
            hooks.enter_context(hook)
        output = examined.network(torch.tensor([ids], device=examined.device), use_cache=False)
    return output.logits[0, -1, ANSWERS].float().cpu().numpy(), seen


def random_edit(rng, sites):
    site, positions = rng.choice(sites), rng.choice(np.arange(2, LENGTH), rng.integers(1, 4), replace=False)
    positions = np.array([LENGTH - 1]) if rng.random() < 0.4 else positions
    edit = {"site": str(site), "layer": int(rng.integers(N_LAYERS)), "positions": positions.tolist()}
    if site == "cut":
        return edit | {"cut_keys": [0, int(positions.min()) - 1]}
    edit["heads"] = (
        rng.permutation(HEADS)[: rng.integers(1, 3)].tolist() if site == "heads" and rng.random() < 0.8 else None
    )
    width = WIDTH // HEADS * len(edit["heads"]) if edit["heads"] else WIDTH
    if rng.random() < 0.5:
        edit["source_positions"] = rng.integers(LENGTH, size=len(positions)).tolist()
    else:
        edit["vectors"] = rng.normal(size=(rng.choice([0, 1, len(positions)]), width)).tolist()
    if rng.random() < 0.3:
        edit["basis"] = np.linalg.qr(rng.normal(size=(width, 3)))[0].T.tolist()
    return edit | {"adds": bool(rng.random() < 0.3)}


def replicate_of(rows, rng):
    """Prompts that begin alike, and rows between any two of them."""
    ids = [[5, 6, *rng.integers(4, 2000, LENGTH - 2).tolist()] for _ in range(3)]
    prompts = build_table(
        PROMPTS, 3, prompt_id=np.arange(3), token_ids=ids, candidate_ids=tuple(ANSWERS), query_group=0
    )
    ends = [dict(zip(("original_id", "counterfactual_id"), rng.permutation(3).tolist(), strict=False)) for _ in rows]
    listed = [end | {"edits": edits, "record": "logits"} for end, edits in zip(ends, rows, strict=True)]
    return Replicate(prompts, pa.Table.from_pylist(listed, PATCHES))


def assert_equals_hooks(examined, rows, rng, batch_tokens=None):
    replicate = replicate_of(rows, rng)
    ids, ends = replicate.prompts["token_ids"].to_pylist(), replicate.patches.to_pylist()
    expected = [
        hooked(examined, ids[end["original_id"]], edits, ids[end["counterfactual_id"]])[0]
        for end, edits in zip(ends, rows, strict=True)
    ]
    np.testing.assert_allclose(logits(execute(examined, replicate, batch_tokens)), expected, atol=1e-4, rtol=1e-5)
    return np.array(expected)


def four_kinds(rng, module, layers=(0, 1, 2, 3)):
    return [
        {
            "site": "residual",
            "layer": layers[0],
            "positions": [4, 9],
            "vectors": [rng.normal(size=WIDTH).tolist()],
            "adds": True,
        },
        {"site": "heads", "layer": layers[1], "heads": [2], "positions": [8, 15], "source_positions": [7, 15]},
        {"site": f"module:{module}", "layer": layers[2], "positions": [12, 15], "vectors": []},
        {
            "site": "residual",
            "layer": layers[3],
            "positions": [15],
            "source_positions": [15],
            "basis": np.eye(WIDTH)[:9].tolist(),
        },
    ]


@pytest.mark.parametrize("family", [*EXACT, "lfm2", "falcon_h1"])
def test_four_edits_of_different_kinds_at_once_equal_plain_hooks_and_each_one_counts(family):
    examined, rng = model(family), np.random.default_rng(0)
    edits = four_kinds(rng, joining(examined.blocks[3]), (0, 1, 3, 3) if family == "lfm2" else (0, 1, 2, 3))
    assert_equals_hooks(examined, [edits], rng)
    ids = replicate_of([], rng).prompts["token_ids"].to_pylist()
    whole, *without = (hooked(examined, ids[0], edits[:at] + edits[at + 1 :], ids[1])[0] for at in (4, 0, 1, 2, 3))
    assert np.abs(whole - np.array(without)).max(axis=1).min() > 1e-3


@pytest.mark.parametrize("seed", range(6))
def test_any_set_of_edits_equals_plain_hooks_at_any_batch_size(seed):
    rng, examined = (
        np.random.default_rng(seed),
        model(["llama", "gemma2", "phi"][seed % 3], ["fast", "fast", "reference"][seed // 2]),
    )
    sites = ["residual", "heads", "cut", "module:mlp", f"module:{joining(examined.blocks[0])}"]
    rows = [[random_edit(rng, sites) for _ in range(rng.integers(7))] for _ in range(16)]
    assert_equals_hooks(examined, rows, rng, [5, 1024][seed % 2])


@pytest.mark.parametrize("family", STEPPED)
def test_a_hybrid_takes_any_edits_of_the_residual_stream_on_its_cache(family, monkeypatch):
    monkeypatch.setattr(executor, "run_reference", None)
    rng = np.random.default_rng(1)
    rows = [[random_edit(rng, ["residual"]) for _ in range(rng.integers(1, 4))] for _ in range(10)]
    assert_equals_hooks(model(family), rows, rng)


@pytest.mark.parametrize("dtype", ["float32", *HALF])
@pytest.mark.parametrize("lost", range(4))
def test_the_guard_stops_a_job_that_loses_one_of_several_edits(monkeypatch, dtype, lost):
    def losing(examined, tokens, rows, size):
        return run_fast(examined, tokens, rows.without(rows.edits & (np.arange(rows.layer.shape[1]) == lost)), size)

    rng, run_fast, examined = np.random.default_rng(0), executor.run_fast, model("llama", dtype=dtype)
    replicate = replicate_of([four_kinds(rng, "mlp")] * 6, rng)
    execute(examined, replicate)
    monkeypatch.setattr(executor, "run_fast", losing)
    with pytest.raises(Inexact, match="whole pass"):
        execute(examined, replicate)


@pytest.mark.parametrize("dtype", HALF)
def test_edits_that_take_nothing_from_a_counterfactual_run_in_half_precision(dtype):
    rows = [four_kinds(np.random.default_rng(0), "mlp")[::2]]
    exact, half = (
        logits(execute(model("llama", dtype=one), replicate_of(rows, np.random.default_rng(0))))
        for one in ("float32", dtype)
    )
    np.testing.assert_allclose(half, exact, atol=0.2)


@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.parametrize(("family", "keys"), [("llama", [range(8), range(8, 16)]), ("mistral", [range(4, 16)])])
def test_cuts_that_leave_a_token_no_key_together_or_within_its_window_are_refused(engine, family, keys):
    cuts = [{"site": "cut", "layer": 1, "positions": [15], "cut_keys": list(some)} for some in keys]
    with pytest.raises(BindlibError, match="nothing to attend to in layer 1"):
        execute(model(family, engine), replicate_of([cuts], np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"site": "heds", "vectors": []}, "edits no site that is known"),
        ({"vectors": [[0.0] * WIDTH] * 3}, "neither one vector nor one for each position"),
        ({"vectors": [[0.0] * 5]}, "vector has 5 numbers for a token, but its site has 32"),
        ({"source_positions": [1]}, "does not pair"),
    ],
)
def test_an_edit_that_does_not_fit_its_site_is_an_error(edit, message):
    rows = [[], [{"site": "residual", "layer": 1, "positions": [3, 4]} | edit]]
    with pytest.raises(BindlibError, match=message):
        execute(model("llama"), replicate_of(rows, np.random.default_rng(0)))
