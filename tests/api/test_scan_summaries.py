"""What a scan scores, what it pools, and how it labels both."""

import json
import string
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import bindlib
from bindlib import BindlibError
from bindlib.circuits import trials
from bindlib.circuits.plots import maps as heat_map
from bindlib.circuits.summary import effects
from bindlib.tasks.pairs import read_pairs
from bindlib.tasks.tokens import describe_tokenizer
from tests.api.test_scan import PAIRS, hooked, ids, loaded, tokenizer
from tests.engine.families import N_LAYERS, network

pytestmark = pytest.mark.filterwarnings("ignore:The counterfactual raises")


def pair(template, first="cup", second="key", answers=(" A", " B")):
    return {"original": template.format(first), "counterfactual": template.format(second), "answers": list(answers)}


EARLY = [pair("The {} is in Box", word) for word in ("cup", "pen")]
LATE = [pair("The map is {} Box", word) for word in ("cup", "pen", "hat")]  # as long, but they part later


def said_by(call, *arguments, **settings):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        return call(*arguments, **settings), [str(one.message) for one in said]


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_a_single_answer_is_scored_and_labelled_by_its_log_probability(engine):
    single = PAIRS[1] | {"answers": [" D"]}
    found = bindlib.scan(loaded(engine=engine), [single], positions=[3, -1])
    for row in found.rows.to_dicts():
        logits = hooked(loaded(), single, "residual", row["layer"], [row["position"]])[-1]
        np.testing.assert_allclose(row["logits"], logits.log_softmax(0)[ids(" D")], atol=1e-4)
    assert found.plot().layout.coloraxis.colorbar.title.text.replace("<br>", " ") == (
        "share of the log-probability restored"
    )


def test_a_scan_that_mixes_two_measures_says_so():
    found, said = said_by(bindlib.scan, loaded(), [PAIRS[1], PAIRS[1] | {"answers": [" D"]}], positions="last")
    assert sum("mix two measures" in text for text in said) == 1
    assert "logit difference or log-probability" in found.plot().layout.yaxis.title.text.replace("<br>", " ")


def test_each_layout_has_the_summary_of_a_scan_of_its_pairs_alone():
    found = bindlib.scan(loaded(), [EARLY[0], *LATE, EARLY[1]])
    assert found.pairs["layout"].to_list() == [0, 1, 1, 1, 0] and "layouts=2" in repr(found)
    for layout, pairs in enumerate([EARLY, LATE]):
        own, alone = found.summary().filter(layout=layout), bindlib.scan(loaded(), pairs).summary()
        assert own.select("layer", "position", "pairs").equals(alone.select("layer", "position", "pairs"))
        np.testing.assert_allclose(own["value"], alone["value"], atol=1e-3)
    assert len(found.summary()) == 2 * len(alone)


def test_each_layout_is_drawn_under_its_own_tokens():
    found = bindlib.scan(loaded(), EARLY + LATE)
    both, early = found.plot().layout, found.plot(layout=0).layout
    assert [note.text[:17] for note in both.annotations] == ["layout 1: 3 pairs", "layout 0: 2 pairs"]
    assert "map (3)" in both.xaxis.ticktext[3].replace("<br>", " ") and "cup" in both.xaxis2.ticktext[3]
    assert "cup" in early.xaxis.ticktext[3]
    with pytest.raises(BindlibError, match=r"layout is 2\. Choose one from 0 to 1"):
        found.plot(layout=2)


def test_positions_from_the_end_are_pooled_and_labelled_only_by_tokens_that_all_pairs_share():
    found = bindlib.scan(loaded(), EARLY + LATE, positions=[-1, -2, 3])
    rows = found.summary().filter(layer=1).select("layout", "position", "pairs").rows()
    assert rows == [(None, -2, 5), (None, -1, 5), (0, 3, 2), (1, 3, 3)]
    assert found.plot().layout.xaxis.ticktext == ("(-2)", "Box (-1)")
    assert bindlib.scan(loaded(), EARLY + LATE, positions="all").summary()["pairs"].to_list() == [5] * N_LAYERS


def test_heads_are_drawn_at_one_position_of_each_layout_that_has_it():
    found = bindlib.scan(loaded(), PAIRS, "heads", layers=[1])
    assert len(found.plot(position=4).data) == 2 and len(found.plot(position=20).data) == 1
    with pytest.raises(BindlibError, match=r"position is None\. Choose one of: 0, 1, 2"):
        found.plot()


def test_of_many_layouts_those_with_the_most_pairs_are_drawn_and_all_are_tabulated(monkeypatch):
    monkeypatch.setattr(heat_map, "MAX_LAYOUTS", 3)
    pairs = [pair("The {} is" + " in" * length) for length in (1, 2, 3, 4, 5, 6, 7, 8, 8)]
    found = bindlib.scan(loaded(), pairs, layers=[1])
    figure, said = said_by(found.plot)
    assert len(figure.data) == 6 and "Of 8 layouts, only those" in said[0]
    chart = heat_map.chart(found._tables)
    assert [view.selectors for view in chart.views] == [{"layout": layout} for layout in "701"]
    assert chart.data["layout"].n_unique() == 8 and any("Of 8 layouts" in note for note in chart.views[0].notes)


def test_a_small_layout_does_not_stretch_the_colours_of_the_others_and_says_that_it_passes_them():
    found = bindlib.scan(loaded(), EARLY + LATE)
    summary = found._tables["summary"].with_columns(value=pl.when(layout=0).then(-40.0).otherwise(0.5))
    drawn = replace(found, _tables=found._tables | {"summary": summary}).plot().layout
    assert drawn.coloraxis.cmax == 1 and ["±40" in note.text for note in drawn.annotations] == [False, True]


def test_a_layout_whose_prompts_are_the_same_is_drawn_without_values():
    pairs = [*EARLY, pair("The {} is", "key")]
    for positions in ("each", [1]):
        found = bindlib.scan(loaded(), pairs, positions=positions)
        assert found.summary().filter(layout=1)["value"].is_null().all() and found.plot().data


def test_gaps_that_cancel_give_no_share():
    rows = pl.DataFrame({"pair": [0, 1], "layer": 0, "moved": 1.0, "change": 1.0, "gap": [2.0, -2.0]})
    assert effects(rows, ["layer"]).select("value", "change").row(0) == (None, 1)


def test_answers_that_the_model_does_not_consider_are_named_once_wherever_their_pairs_lie():
    net = network("phi")
    net.lm_head.bias.data[ids(" B")] = 40
    pairs = [PAIRS[1] | {"answers": [" B B", " A"]}] * 40
    pairs[21] = pairs[37] = PAIRS[1]
    model = bindlib.load_model(net, tokenizer=tokenizer())
    found, said = said_by(bindlib.scan, model, pairs, positions="last", layers=[1])
    (warning,) = (text for text in said if "candidates hold only" in text)
    assert "in 2 of the 40 pairs" in warning and found.pairs.filter(pl.col("mass") < 0.5)["pair"].to_list() == [21, 37]


def test_a_summary_by_a_further_key_has_that_of_each_values_pairs_alone():
    pairs = [one | {"template": name} for name, some in (("early", EARLY), ("late", LATE)) for one in some]
    found = bindlib.scan(loaded(), [*pairs, EARLY[0] | {"id": 3}], positions="last")
    assert found.pairs["template"].to_list() == ["early"] * 2 + ["late"] * 3 + [None]
    own, alone = found.summary(by="template").filter(template="late"), bindlib.scan(loaded(), LATE, positions="last")
    columns = ["layer", "pairs", "value", "low", "change"]
    np.testing.assert_allclose(own.select(columns), alone.summary().select(columns), atol=1e-3)
    with pytest.raises(BindlibError, match=r"by is 'templates'.* Choose from: template, id"):
        found.summary(by="templates")


@pytest.mark.parametrize(("positions", "most"), [("each", 3), ([-1, -2], 1)])
def test_a_scan_past_the_limit_of_rows_is_refused_as_soon_as_that_is_known(monkeypatch, positions, most):
    seen, tokenized = [], trials.tokenized
    monkeypatch.setattr("bindlib.circuits.questions.tokenized", lambda *given: seen.append(1) or tokenized(*given))
    monkeypatch.setattr("bindlib.circuits.trials.MAX_ROWS", 115 * N_LAYERS)
    with pytest.raises(BindlibError, match="over the limit"):
        bindlib.scan(loaded(), [PAIRS[1]] * 100, positions=positions)
    assert len(seen) == most


def test_a_token_that_is_not_finite_is_refused_though_it_is_no_answer():
    net = network("phi")
    model = bindlib.load_model(net, tokenizer=tokenizer())
    bindlib.scan(model, PAIRS[1:], positions="last")
    net.lm_head.bias.data[ids(" Z")] = torch.nan
    with pytest.raises(BindlibError, match="not finite"):
        bindlib.scan(model, PAIRS[1:], positions="last")


def test_generate_refuses_values_that_stop_being_finite_after_its_first_token():
    net = network("phi")
    net.lm_head.bias.data[ids(" B")] = 40
    model = bindlib.load_model(net, tokenizer=tokenizer())
    found = bindlib.scan(model, PAIRS[1:], positions="last")
    net.get_input_embeddings().weight.data[ids(" B")] = torch.nan
    assert bindlib.generate(model, found, [1], tokens=1)["continuation"][0] == " B"
    with pytest.raises(BindlibError, match="not finite"):
        bindlib.generate(model, found, [1], tokens=2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_fit_that_diverges_is_refused():
    grid = np.random.default_rng(0).dirichlet(np.ones(4), (4, 4, 4))
    with pytest.raises(BindlibError, match="not finite at learning_rate"):
        bindlib.fit_mixture(grid, learning_rate=1e300, max_epochs=10)


@cache
def sentencepiece(kind):
    """The three ways in which transformers converts a tokenizer that puts a space before each text."""
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(special_tokens=["<unk>", "<s>"], initial_alphabet=list(string.printable))
    backend.train_from_iterator(["The cup key is in Box A B ( (A (B"] * 3, trainer)
    if kind == "normalizer":
        backend = Tokenizer.from_str(json.dumps(json.loads(backend.to_str()) | {"pre_tokenizer": None}))
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        backend.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1)])
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=kind)
        backend.decoder = decoders.Metaspace(prepend_scheme=kind)
    return PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>", bos_token="<s>")


@pytest.mark.parametrize("kind", ["first", "always", "normalizer"])
@pytest.mark.parametrize(
    ("ending", "answer", "token"),
    [(" (", "A", "A"), (" ", "A", "A"), ("<s>", "A", "A"), ("<s>", " A", "▁A"), ("", " A", "▁A")],
)
def test_an_answer_has_the_spaces_that_it_was_given(kind, ending, answer, token):
    words = sentencepiece(kind)
    (given,) = read_pairs([pair("The {} is in Box" + ending, answers=[answer])])
    tokenized = trials.tokenized(given, describe_tokenizer(words, None), False)
    assert words.convert_ids_to_tokens(tokenized.answers[0]) == [token]


@pytest.mark.parametrize("kind", ["first", "normalizer"])
def test_what_the_model_writes_keeps_its_spaces(kind):
    words, net = sentencepiece(kind), network("phi")
    net.lm_head.bias.data[words.convert_tokens_to_ids(["▁B", "B", "▁"])] = torch.tensor([60.0, 40.0, 20.0])
    model = bindlib.load_model(net, tokenizer=words)
    found = bindlib.scan(model, EARLY[:1], positions="last")
    (row,) = bindlib.generate(model, found, [0], tokens=2, top=3).to_dicts()
    assert row["top_tokens"] == [" B", "B", " "] and row["continuation"] == " B B"
