"""A model that capitalizes some answers and not others is scored by all forms."""

import numpy as np
import polars as pl
import pytest
import torch

import bindlib
from bindlib.engine.forms import tokens_of
from bindlib.engine.model import examine
from bindlib.engine.tail import Tail
from bindlib.rules.pages import results_for
from bindlib.running.random_model import random_network, random_tokenizer
from bindlib.store.schemas import PROMPTS
from tests.datasets import load_task
from tests.rules.built import SIZES, build, study_of

WORDS = ["kite", "lamp", "mug", "nail", "oar", "pipe"]
TASK = f"""
roles: {{object: {WORDS}, box: [A, B, C, D, E, F]}}
clause: "the {{object}} is in Box {{box}}"
separator: ", "
end: "."
targets: {{object: {{question: "What is in Box {{box}}?", stem: "Box {{box}} holds the"}}}}
"""


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "things.yaml").write_text(TASK)


def first_tokens(word):
    forms = (space + text for space in (" ", "") for text in (word, word.capitalize()))
    return {random_tokenizer()(form, add_special_tokens=False)["input_ids"][0] for form in forms}


def favouring(tokens):
    """The tiny model, whose head gives nearly all the probability to these tokens."""
    network = random_network("tiny").eval()
    head = torch.nn.Linear(32, network.config.vocab_size)
    head.weight, head.bias = (
        torch.nn.Parameter(network.lm_head.weight / 4),
        torch.nn.Parameter(torch.zeros(len(head.bias))),
    )
    head.bias.data[list(tokens)] = 15
    network.lm_head = head
    return network


def spelled(*texts):
    return [ids[0] for ids in random_tokenizer()(list(texts), add_special_tokens=False)["input_ids"]]


@pytest.fixture(scope="module")
def mixed():
    return favouring(
        spelled(*(word if at % 2 else word.capitalize() for at, word in enumerate(WORDS)), " kite", " lamp")
    )


def grid(network, **settings):
    model = bindlib.load_model(network, "paper", tokenizer=random_tokenizer(), **settings)
    return model, bindlib.patch_grid(model, "things.yaml", layer=2, n_groups=6, replicates=1)


def test_a_token_that_two_words_of_a_row_share_counts_for_neither():
    forms = ((1, 10, 20), (2, 10, 21), (3, 11))
    assert tokens_of(np.array([[1, 2, -1], [1, 3, 99]]), forms).tolist() == [
        [[1, 20, -1], [2, 21, -1], [-1, -1, -1]],
        [[1, 10, 20], [3, 11, -1], [99, -1, -1]],
    ]


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_a_candidates_logit_is_that_of_all_its_forms_together(mixed, engine):
    model, run = grid(mixed, engine=engine)
    prompt, firsts = run.prompts.drop_nulls("correct").row(0, named=True), {word: first_tokens(word) for word in WORDS}
    shared = {token for word in WORDS for other in set(WORDS) - {word} for token in firsts[word] & firsts[other]}
    with torch.no_grad():
        logits = mixed(input_ids=torch.tensor([prompt["token_ids"]])).logits[0, -1]
    expected = [logits[list(firsts[word] - shared)].logsumexp(0).item() for word, _ in prompt["groups"]]
    assert prompt["clean_logits"] == pytest.approx(expected, abs=1e-4) and prompt["clean_mass"] > 0.99
    assert prompt["correct"] == (np.argmax(expected) == prompt["query_group"])
    assert len(bindlib.generate(model, run, [0], tokens=1)) == 1  # it compares its logits with the run's


def test_a_tail_scores_as_its_run_does(mixed):
    _, run = grid(mixed)
    prompts = run.prompts.drop_nulls("correct").head(2)
    tail = Tail(examine(mixed, run.spec.model), prompts.to_arrow().cast(PROMPTS), [2], forms=run.spec.forms)
    logits = tail.logits(2, tail.states(2), np.arange(2), np.array(prompts["candidate_ids"].to_list()))
    np.testing.assert_allclose(logits, prompts["clean_logits"].to_list(), atol=1e-4)


def test_one_form_is_scored_where_it_holds_most_or_the_others_add_nothing_or_it_is_set(mixed):
    plain = favouring(spelled(*WORDS, "Kite"))
    elsewhere = favouring(spelled(*WORDS, *"0123456789"))
    runs = [grid(plain)[1], grid(elsewhere)[1], grid(mixed, form="bare")[1]]
    assert [(run.spec.prompting.form, run.spec.forms) for run in runs] == [("bare", ())] * 3


def test_a_study_scores_all_forms_in_its_stored_runs_and_says_so(mixed, monkeypatch):
    monkeypatch.setattr("bindlib.running.models.random_network", lambda *_: mixed)
    sizes = SIZES | {"tasks": "things.yaml", "t_entity": 1, "n_groups": 5}
    study = build(study_of(models={"tiny": {"source": "random:tiny", "prompt": "paper", "layer": 1}}, study=sizes))
    verdict, run = results_for(study, "effects_by_position")[0].verdict, bindlib.load_run("results")
    assert verdict.all_forms and "all of its forms" in " ".join(verdict.warnings)
    assert len(run.spec.forms) == len(load_task("things.yaml").pools[0])
    assert run.prompts.select(pl.mean("clean_mass")).item() > 0.6
