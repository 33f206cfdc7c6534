"""`scan` against plain hooks, which share no code with the engine."""

import json
from functools import cache

import numpy as np
import polars as pl
import pytest
import torch

import bindlib
from bindlib import BindlibError
from bindlib.circuits import trials
from bindlib.engine import writes
from bindlib.engine.limits import Inexact
from bindlib.running.random_model import random_tokenizer
from bindlib.tasks.pairs import read_pairs
from tests.engine.families import EXACT, N_LAYERS, network

pytestmark = pytest.mark.filterwarnings("ignore:The counterfactual raises")

LONG = "The pen is in Box A, the key is in Box B, and the {} is in Box C. The {} is in Box"
PAIRS = [
    {"original": LONG.format("cup", "pen"), "counterfactual": LONG.format("map", "key"), "answers": [" B", " A", " C"]},
    {"original": "The cup is in Box", "counterfactual": "The key is in Box", "answers": [" D", " E"]},
]
tokenizer = cache(random_tokenizer)


@cache
def loaded(family="llama", engine="fast"):
    return bindlib.load_model(network(family), tokenizer=tokenizer(), engine=engine)


def child(block, *names):
    return next((name for name in names if name in dict(block.named_modules())), None)


def target(model, site, layer):
    """The module to hook, and whether its input is patched."""
    block = model._runner.load().blocks[layer]
    if site.startswith("module:"):
        return block.get_submodule(site[7:]), False
    ends = ["self_attn.o_proj", "self_attn.out_proj", "self_attn.dense", "attn.c_proj", "attn.out_proj"]
    ends += ["attention.dense", "self_attention.dense"]
    return block if site == "residual" else block.get_submodule(child(block, *ends)), True


@torch.no_grad()
def hooked(model, pair, site, layer, positions, head=None, more=()):
    """[token, vocabulary] of the original and `more`, under one patch."""
    (module, is_input), taken, net = target(model, site, layer), [], model._runner.load().network
    original, counterfactual = (tokenizer()(pair[name])["input_ids"] for name in ("original", "counterfactual"))

    def edit(tensor):
        flat = tensor.clone().view(-1, tensor.shape[-1])
        part = slice(None) if head is None else slice(head * flat.shape[1] // 4, (head + 1) * flat.shape[1] // 4)
        taken.append(flat[[at % len(counterfactual) for at in positions], part] if not taken else None)
        if len(taken) == 2:
            flat[[at % len(original) for at in positions], part] = taken[0]
        return flat.view_as(tensor)

    def after(_, __, output):
        return (edit(output[0]), *output[1:]) if isinstance(output, tuple) else edit(output)

    before = lambda _, args: (edit(args[0]), *args[1:])  # noqa: E731
    with module.register_forward_pre_hook(before) if is_input else module.register_forward_hook(after):
        net(torch.tensor([counterfactual], device=net.device), use_cache=False)
        return net(torch.tensor([[*original, *more]], device=net.device), use_cache=False).logits[0].cpu()


def ids(text):
    return tokenizer()(text, add_special_tokens=False)["input_ids"]


def assert_equals_hooks(model, site, positions, every=7, pairs=PAIRS):
    rows, expected = bindlib.scan(model, pairs, site, positions).rows.gather_every(every), []
    for row in rows.to_dicts():
        pair = pairs[row["pair"]]
        where = range(len(tokenizer()(pair["original"])["input_ids"])) if positions == "all" else [row["position"]]
        logits = hooked(model, pair, site, row["layer"], where, row["head"])
        expected += logits[-1, [token for answer in pair["answers"] for token in ids(answer)]].tolist()
    np.testing.assert_allclose(np.concatenate(rows["logits"].to_list()), expected, atol=1e-4)
    assert rows["logits"].list.first().round(3).n_unique() > 2  # some patch has an effect


@pytest.mark.parametrize("family", EXACT)
def test_every_site_equals_plain_hooks(family):
    model = loaded(family)
    assert_equals_hooks(model, "residual", "each")
    assert_equals_hooks(model, f"module:{child(model._runner.load().blocks[0], 'mlp', 'feed_forward', 'fc2')}", "each")
    assert_equals_hooks(model, "heads", "all", every=5)
    assert_equals_hooks(model, "attention", [-1, -4], every=3)


@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.parametrize("name", ["self_attn.k_proj", "self_attn", "input_layernorm", "mlp.act_fn"])
def test_a_submodule_before_or_around_attention_equals_plain_hooks(name, engine):
    assert_equals_hooks(loaded(engine=engine), f"module:{name}", [-1, -4, 1], every=1)


def test_a_submodule_whose_tokens_lie_on_another_axis_is_patched_at_the_right_token():
    model = loaded("gemma3_text")  # its query norm is given [batch, head, token, width]
    norm, projection = (bindlib.scan(model, PAIRS, f"module:self_attn.{name}").rows for name in ("q_norm", "q_proj"))
    np.testing.assert_allclose(*(np.concatenate(rows["logits"].to_list()) for rows in (norm, projection)), atol=1e-4)


def test_a_routers_weights_and_choices_are_patched_together():
    rows = bindlib.scan(loaded("mixtral"), PAIRS[:1], "module:mlp.gate", "last").rows
    assert rows["logits"].list.first().round(4).n_unique() > 2


def test_a_submodule_patch_that_is_skipped_stops_the_scan(monkeypatch):
    monkeypatch.setattr(writes.Write, "apply", lambda *_: None)
    with pytest.raises(Inexact):
        bindlib.scan(loaded(), PAIRS, "module:mlp", layers=[2])


def test_an_answer_of_several_tokens_has_the_sum_of_their_log_probabilities():
    pair = PAIRS[0] | {"answers": [" B and the pen", " B and a", " C"]}
    for row in bindlib.scan(loaded(), [pair], positions=[-1, -4, 2]).rows.to_dicts():
        expected = []
        for answer in map(ids, pair["answers"]):
            logits = hooked(loaded(), pair, "residual", row["layer"], [row["position"]], more=answer)
            expected.append(logits[-len(answer) - 1 : -1].log_softmax(1)[range(len(answer)), answer].sum())
        np.testing.assert_allclose(row["logits"], expected, atol=2e-4)


def test_prompts_of_different_lengths_are_patched_from_their_ends_and_refused_from_their_starts():
    uneven = [PAIRS[1], PAIRS[0] | {"counterfactual": "The pen is in the Box"}]
    assert_equals_hooks(loaded(), "residual", [-1, -2], every=1, pairs=uneven)
    with pytest.raises(BindlibError, match=r"Pair 1 .* \d\d tokens and its counterfactual 8. They part at token 6"):
        bindlib.scan(loaded(), uneven)


def test_every_row_is_there_though_those_in_the_common_prefix_cost_nothing(monkeypatch):
    sent, tables = [], trials.tables
    monkeypatch.setattr(trials, "tables", lambda *given: sent.append(tables(*given)) or sent[-1])
    found = bindlib.scan(loaded(), PAIRS[1:])
    assert found.rows.columns == ["pair", "layer", "position", "head", "logits"] and len(found.rows) == 7 * N_LAYERS
    assert min(min(edits[0]["positions"]) for edits in sent[0].patches["edits"].to_pylist() if edits) == 3
    assert found.summary().filter(pl.col("position") < 3)["value"].to_list() == [0] * 3 * N_LAYERS


def test_the_summary_is_the_ratio_of_the_means_over_any_number_of_chunks():
    words = ["cup", "key", "pen", "map", "hat"]
    pairs = [PAIRS[1] | {"original": f"The {a} is {b} in", "counterfactual": f"The {b} is {a} in"}
             for a in words for b in words if a != b]  # fmt: skip
    pairs = [pair | {"answers": [f" {'ABCDE'[at % 5]}", " F"]} for at, pair in enumerate(pairs)]
    found = bindlib.scan(loaded(), pairs, positions="last")

    def difference(lists):
        return np.mean([first - second for first, second in lists])

    low, high = (difference(found.pairs[f"{name}_logits"]) for name in ("original", "counterfactual"))
    expected = [(difference(found.rows.filter(layer=layer)["logits"]) - low) / (high - low) for layer in range(4)]
    assert found.summary()["value"].to_list() == pytest.approx(expected, abs=1e-4)
    alone = bindlib.scan(loaded(), pairs[-1:], positions="last").rows["logits"].to_list()
    np.testing.assert_allclose(found.rows.filter(pair=19)["logits"].to_list(), alone, atol=1e-4)
    whole = bindlib.scan(loaded(), pairs, positions="all").summary()
    assert whole["value"].to_list() == pytest.approx([1] * N_LAYERS, abs=1e-3) and whole["low"].is_not_null().all()


@pytest.mark.parametrize(
    ("site", "positions", "kind"),
    [("residual", "each", "heatmap"), ("heads", "all", "heatmap"), ("attention", "last", "scatter")],
)
def test_a_scan_plots_itself(site, positions, kind):
    found = bindlib.scan(loaded(), PAIRS, site, positions)
    assert found.plot().data[0].type == kind and f"site='{site}', pairs=2" in repr(found)


def test_what_the_model_writes_under_a_scans_patch_is_what_plain_hooks_give():
    found = bindlib.scan(loaded(), PAIRS, positions=[-4])
    (row,) = bindlib.generate(loaded(), found, found.rows.filter(pair=0, layer=1), tokens=3, top=2).to_dicts()
    written = []
    for _ in range(3):
        written.append(int(hooked(loaded(), PAIRS[0], "residual", 1, [-4], more=written)[-1].argmax()))
    assert row["continuation"] == tokenizer().decode(written) and row["top_tokens"][0] == tokenizer().decode(written[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"site": "module:ffn"}, "no site 'ffn'.*module:mlp, "),
        ({"site": "head"}, "Choose residual, heads, attention, query, key, value, pattern, module:self_attn"),
        ({"site": "module:"}, "`site` is 'module:'"),
        ({"positions": "every"}, "the mark 'every', but it has no `marks`.* correct `positions`"),
        ({"positions": [9]}, "Pair 1 .* position 9 lies outside"),
        ({"layers": range(5)}, "layers 0 to 3"),
        ({"pairs": PAIRS[0]}, "pairs is a dict"),
        ({"pairs": []}, "There are 0 pairs"),
        ({"pairs": [PAIRS[0] | {"answers": " A"}]}, "Pair 0 .* list of texts"),
        ({"model": "gpt2"}, "model is a str. Give what bindlib.load_model returns"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(BindlibError, match=message):
        bindlib.scan(**{"model": loaded(), "pairs": PAIRS} | arguments)


def test_the_limit_on_rows_is_enforced(monkeypatch):
    monkeypatch.setattr(trials, "MAX_ROWS", 100)
    with pytest.raises(BindlibError, match="over the limit of 100"):
        bindlib.scan(loaded(), PAIRS, "heads")


def test_log_probabilities_in_half_precision_never_exceed_zero():
    net = network("phi", "bfloat16")
    net.lm_head.bias.data[ids(" B")] = 40
    pair = PAIRS[1] | {"answers": [" B B", " A"]}
    certain = bindlib.scan(bindlib.load_model(net, tokenizer=tokenizer()), [pair]).rows["logits"].list.first()
    assert certain.abs().max() < 1e-4


def test_a_block_with_more_heads_than_the_config_says_is_refused():
    net = network("llama")
    net.config.num_attention_heads = 2
    for engine in ("fast", "reference"):
        with pytest.raises(BindlibError, match="has 4 heads, and not its config's 2"):
            bindlib.scan(bindlib.load_model(net, tokenizer=tokenizer(), engine=engine), PAIRS, "attention")


def test_rows_of_another_scan_are_not_generated_from():
    residual, heads = (bindlib.scan(loaded(), PAIRS, site, "last") for site in ("residual", "heads"))
    with pytest.raises(BindlibError, match="of another result"):
        bindlib.generate(loaded(), residual, heads.rows.head(1))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("original,counterfactual,answer_type,answer_2,answer_1,answer_3\ra,b,name,x,y,", ("y", "x")),
        ("original,counterfactual,answers\na,b,\"[' ', 'x']\"", (" ", "x")),
        ("original,counterfactual,answer_1,answer_2\na,b,,y", "list of texts"),
        ('original,counterfactual,answers\na,b,[" x" " y"]', "list of texts"),
        ('original,counterfactual,answer\n"Hi," said Ann,b,x', "line 2 cannot be read"),
    ],
)
def test_a_csv_is_read_as_it_was_meant_or_refused(tmp_path, text, expected):
    (path := tmp_path / "pairs.csv").write_bytes(text.encode())
    if isinstance(expected, tuple):
        assert read_pairs(path)[0].answers == expected
    else:
        with pytest.raises(BindlibError, match=expected):
            read_pairs(path)


def test_pairs_may_be_a_frame_or_a_file_as_people_save_it(tmp_path):
    frame = pl.DataFrame(PAIRS)
    as_json = frame.with_columns(answers=pl.Series([json.dumps(pair["answers"]) for pair in PAIRS]))
    spread = frame.with_columns(pl.col("answers").list.to_struct(fields=[f"answer_{k}" for k in (1, 2, 3)]))
    files = {
        "a.jsonl": frame.write_ndjson() + "\n",
        "b.csv": as_json.write_csv(),
        "c.csv": "\ufeff\r\n\r\n" + as_json.write_csv(line_terminator="\r\n") + ",,\r\n",
        "d.tsv": spread.unnest("answers").write_csv(separator="\t"),
    }
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
        assert read_pairs(tmp_path / name) == read_pairs(frame) == read_pairs(PAIRS)
