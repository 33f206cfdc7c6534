"""`intervene`, with its sites, edits and marks."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import polars as pl
import pytest
import torch
import transformers

import bindlib
from bindlib import BindlibError, Edit, Site
from bindlib.running.random_model import random_network, random_tokenizer
from bindlib.tasks.marks import located, read_marks
from tests.datasets import tokenization

pytestmark = pytest.mark.filterwarnings("ignore:The counterfactual raises")  # as it does in a random model

tokenizer = cache(random_tokenizer)
VECTOR = np.random.default_rng(0).normal(size=32)


def pair(template, first, second):
    marks = {"thing": [first, second], "verb": "is"}
    return {
        "original": template.format(first),
        "counterfactual": template.format(second),
        "answers": [" A", " B"],
        "marks": marks,
    }


SHORT = [pair("The {} is in Box", *words) for words in (("cup", "key"), ("pen", "map"), ("hat", "cup"))]
LONG = [pair("Now, as ever, the {} is there in Box", *words) for words in (("key", "pen"), ("map", "hat"))]


@cache
def loaded(seed=0):
    return bindlib.load_model(network(seed), tokenizer=tokenizer())


@cache
def network(seed=0):
    return random_network("tiny", seed=seed).eval()


@torch.no_grad()
def passed(text, module=None, change=None):
    """The whole vocabulary's logits and the input of a module, which `change` may alter in place."""
    seen = []

    def hook(_, args):
        seen.append(args[0][0].clone())
        (change or id)(args[0][0])

    with (module or network().lm_head).register_forward_pre_hook(hook):
        return network()(torch.tensor([tokenizer()(text)["input_ids"]])).logits[0, -1], seen[0]


def token(word):
    return tokenizer()(word, add_special_tokens=False)["input_ids"][0]


def place(text, word):
    return tokenizer()(text)["input_ids"].index(token(f" {word}"))


def assert_gives(done, number, whole):
    np.testing.assert_allclose(done.rows["logits"][number], whole[[token(" A"), token(" B")]], atol=1e-4)


def test_one_site_gives_what_a_scan_gives():
    scanned = bindlib.scan(loaded(), SHORT, "heads", "last", [2])
    done = bindlib.intervene(loaded(), SHORT, {f"head {at}": [Site("heads", 2, at, "last")] for at in range(4)})
    np.testing.assert_allclose(done.rows["logits"].to_list(), scanned.rows["logits"].to_list(), atol=1e-5)
    for ours, theirs in ((done.pairs, scanned.pairs), (done.summary(), scanned.summary())):
        shared = [name for name in ("gap", "layout", "mass", "value", "low", "high", "pairs") if name in ours.columns]
        np.testing.assert_allclose(ours.select(shared).to_numpy(), theirs.select(shared).to_numpy(), atol=1e-4)
    assert list(done.plot().data[0].y) == pytest.approx(done.summary()["value"].to_list())


def test_a_mark_names_one_word_across_templates_and_lengths():
    uneven = SHORT[0] | {"counterfactual": "But then the key is in Box"}
    pairs, block = [*SHORT, *LONG, uneven], network().model.layers[1]
    done = bindlib.intervene(loaded(), pairs, {"thing": Site("residual", 1, positions="thing")})
    assert done.pairs["layout"].to_list() == [0, 0, 0, 1, 1, 2]
    for number, one in enumerate(pairs):
        at, source = map(place, (one["original"], one["counterfactual"]), one["marks"]["thing"])
        taken = passed(one["counterfactual"], block)[1][source]
        assert_gives(done, number, passed(one["original"], block, lambda states, a=at, t=taken: states[a].copy_(t))[0])


def test_a_mean_is_over_the_counterfactuals_of_one_layout_in_all_chunks():
    pairs, joining = [*SHORT * 5, *LONG, SHORT[0]], network().model.layers[2].self_attn.o_proj
    done = bindlib.intervene(loaded(), pairs, {"without": [Edit(Site("heads", 2, head=[1, 2]), source="mean")]})
    for number, alike in ((17, [*SHORT * 5, SHORT[0]]), (15, LONG)):
        mean = torch.stack([passed(one["counterfactual"], joining)[1] for one in alike]).mean(0)
        whole, _ = passed(pairs[number]["original"], joining, lambda states, m=mean: states[:, 8:24].copy_(m[:, 8:24]))
        assert_gives(done, number, whole)


def test_steering_needs_no_counterfactual_and_holds_while_the_model_writes():
    pairs = [{key: one[key] for key in ("original", "answers")} | {"marks": {"verb": "is"}} for one in SHORT]
    edits = {
        "steered": [Edit(Site("residual", 1, positions=["verb", "last"]), add=torch.tensor(5 * VECTOR))],
        "nothing": [],
    }
    done, text, block = bindlib.intervene(loaded(), pairs, edits), pairs[0]["original"], network().model.layers[1]

    def steered(text):
        places, added = torch.tensor([place(text, "is"), place(text, "Box")]), torch.tensor([5 * VECTOR] * 2).float()
        return passed(text, block, lambda states: states.index_add_(0, places, added))[0]

    assert_gives(done, 0, steered(text))
    assert done.pairs["counterfactual_logits"].null_count() == 3
    scores = done.rows["logits"].list.first() - done.rows["logits"].list.last()
    summary = done.summary()
    assert summary.select("intervention", "value", "pairs").rows() == [("steered", None, 0), ("nothing", None, 0)]
    assert summary["change"].to_list() == pytest.approx([(scores[::2] - scores[1::2]).mean(), 0], abs=1e-5)
    assert list(done.plot().data[0].y) == pytest.approx(summary["change"].to_list())
    first = tokenizer().decode(steered(text).argmax())
    written = bindlib.generate(loaded(), done, [0, 1], tokens=2)["continuation"]
    assert written[0] == first + tokenizer().decode(steered(text + first).argmax()) != written[1]


def test_an_answer_of_several_tokens_is_scored_under_edits_of_the_prompt_alone():
    one, block = SHORT[0] | {"answers": [" A and"]}, network().model.layers[2]
    done, length = bindlib.intervene(loaded(), [one], {"x": Edit(Site("residual", 2), add=VECTOR)}), 7
    steps = (("", " A"), (" A", " and"))
    wholes = (
        passed(one["original"] + begun, block, lambda states: states[:length].add_(torch.tensor(VECTOR)))[0]
        for begun, _ in steps
    )
    expected = sum(whole.log_softmax(0)[token(word)] for whole, (_, word) in zip(wholes, steps, strict=True))
    assert done.rows["logits"][0].to_list() == pytest.approx([float(expected)], abs=1e-4)


def test_a_word_that_no_later_token_attends_to_has_no_effect():
    later = [Edit(Site("attention", layer, positions=["verb", -2, -1]), cut="thing") for layer in range(4)]
    done = bindlib.intervene(loaded(), SHORT, {"all": later, "some": later[:2]})
    logits = np.array(done.rows["logits"].to_list())
    assert np.ptp(logits[::2], axis=0).max() < 1e-5 and np.ptp(logits[1::2], axis=0).max() > 1e-2


@pytest.mark.parametrize("kind", ["csv", "frame"])
def test_marks_come_from_a_file_or_a_frame(tmp_path, kind):
    pairs = [SHORT[0], LONG[0] | {"marks": {"thing": ["key", "pen"]}}]
    with (path := tmp_path / "pairs.csv").open("w", newline="", encoding="utf-8-sig") as file:
        cells = [[value if isinstance(value, str) else json.dumps(value) for value in one.values()] for one in pairs]
        csv.writer(file).writerows([pairs[0], *cells])
    given, edits = path if kind == "csv" else pl.DataFrame(pairs), {"x": Site("residual", 1, positions="thing")}
    assert bindlib.intervene(loaded(), given, edits).rows.equals(bindlib.intervene(loaded(), pairs, edits).rows)


@pytest.mark.parametrize(
    ("mark", "text", "named"),
    [
        ("Ann", "Anna met Ann", " Ann"),
        ("the key", "the cup, the key, a key", " key"),
        (-2, "a cup is", " cup"),
        ("猫", "小猫在", "猫"),
    ],
)
def test_a_mark_is_the_last_token_of_whole_words(mark, text, named):
    ((at, _),) = located(read_marks({"it": mark}), (text, text), tokenization()).values()
    assert tokenization().text(tokenization().encode([text])[0][: at + 1]).endswith(named)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"marks": {}}, "an edit is at the mark 'thing', but it has no `marks`"),
        ({"marks": {"thing": "cup"}}, "'cup', which is no word or words in its counterfactual"),
        ({"original": "The cup, a cup, is in Box"}, "'cup', which stands 2 times in its original"),
        ({"marks": {"thing": 40}}, "is 40, but its original has 7 tokens"),
        ({"marks": {"thing": ["cup"]}}, "a list of one for each prompt"),
        ({"marks": {"last": 1}}, "a mark named 'last'"),
        ({"counterfactual": None, "marks": {"thing": "cup"}}, "it has no `counterfactual`, but an edit reads one"),
    ],
)
def test_a_mark_that_is_missing_or_ambiguous_is_an_error_that_names_its_pair(change, message):
    with pytest.raises(BindlibError, match=rf"Pair 3 \(counted from 0\).*{message}"):
        bindlib.intervene(loaded(), [*SHORT, SHORT[0] | change], {"x": Site("residual", 1, positions="thing")})


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        (lambda: Site("residual", 4), "layers 0 to 3"),
        (lambda: Site("heads", 1, head=4), "heads 0 to 3"),
        (lambda: Site("residual", 1, head=0), "only with the kinds heads, query"),
        (lambda: Site("mlpp", 1), "module:mlp"),
        (lambda: Site("residual", 1, positions=1.5), "positions is 1.5"),
        (lambda: Site("residual", 1, positions=9), "position 9 lies outside"),
        (lambda: Edit(Site("residual", 1), "zero", add=VECTOR), "one of `source`, `add`, `scale` and `cut`"),
        (lambda: Edit(Site("residual", 1), "zeros"), "source is 'zeros'"),
        (lambda: Edit(Site("residual", 1), add=VECTOR * np.nan), "finite numbers"),
        (lambda: Edit(Site("residual", 1), add=[VECTOR] * 2), "2 vectors for 7 of its tokens"),
        (lambda: Edit(Site("heads", 1, 0), add=VECTOR), "has 32 numbers for a token, but its site has 8"),
        (lambda: Edit(Site("attention", 1), cut=0), "leaves its token 0 nothing to attend to"),
        (lambda: ["residual"], "neither a Site nor an Edit"),
    ],
)
def test_an_edit_that_cannot_be_made_is_refused_with_its_cause(edits, message):
    with pytest.raises(BindlibError, match=message):
        bindlib.intervene(loaded(), SHORT, {"x": edits()})


def test_threads_do_not_disturb_each_other_or_a_model_that_is_not_ours():
    ids, outside = torch.arange(4, 12)[None], random_network("tiny", seed=2).eval()

    def work(at):
        if at == 2:
            return outside(ids).logits.detach().numpy()
        return np.array(bindlib.scan(loaded(at), SHORT, "heads", "last").rows["logits"].to_list())

    alone = list(map(work, range(3)))
    with ThreadPoolExecutor(3) as threads:
        for at, found in enumerate(threads.map(work, [0, 1, 2] * 4)):
            np.testing.assert_allclose(found, alone[at % 3], atol=1e-5)
    seen = []
    with (
        network().model.layers[1].mlp.register_forward_hook(lambda *_: seen.append(outside(ids).logits.numpy())),
        torch.no_grad(),
    ):
        work(0)
    np.testing.assert_allclose(seen, [alone[2]] * len(seen), atol=1e-5)


def test_loading_leaves_the_logging_of_transformers_as_it_was(tiny_folder):
    transformers.logging.set_verbosity_warning()
    bindlib.load_model(tiny_folder)
    assert transformers.logging.get_verbosity() == transformers.logging.WARNING
