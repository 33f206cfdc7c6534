"""Which tokens the gate patches, on a scripted model whose signal lies where the test puts it."""

import numpy as np
import polars as pl
import pytest

import bindlib
from bindlib.engine.executor import Executor
from bindlib.rules.pages import results_for
from bindlib.store.schemas import Replicate, with_columns
from bindlib.store.specs import Design
from tests.datasets import dataset
from tests.mechanisms import COPY, QUERY, L, P, R, answering
from tests.rules.built import SIZES, TINY, build, study_of

N, LAYER = 6, 2
WRITTEN = pl.col("positions").list.len()
AFTER_QUESTION = 7  # "? Answer:" and the tiny model's closing tokens


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def plant(monkeypatch):
    """At ℓ a patch gives this answer. Before ℓ it has no effect, and after it the answer is copied."""
    run = Executor.run

    def planting(answer):
        def scripted(executor, replicate):
            prompts, patches = run(executor, replicate)
            if patches["layer"].null_count == 0:
                layer, n = pl.col("layer"), len(patches["logits"][0])
                staged = pl.when(layer > LAYER).then(COPY).when(layer == LAYER).then(answer).otherwise(QUERY)
                patches = with_columns(patches, **answering(staged, n)(pl.DataFrame(patches), np.random.default_rng(0)))
            return Replicate(prompts, patches)

        monkeypatch.setattr(Executor, "run", scripted)

    return planting


def from_length(length, answer=P):
    return pl.when(WRITTEN.ge(length)).then(answer).otherwise(QUERY)


def judged(figure="effects_by_position", **settings):
    model = TINY | {"prompt": "paper", "layer": "auto"} | settings
    study = build(study_of(models={"tiny": model}, study=SIZES | {"n_groups": N}), figure)
    return results_for(study, figure)[0]


def patched():
    return bindlib.load_run("results").patches["positions"].unique().to_list()


def test_the_last_token_is_kept_where_it_carries_the_signal_and_nothing_more_is_tried(plant):
    plant(P)
    result = judged()
    assert (result.offsets, result.verdict.unjudged, patched()) == ((-1,), None, [[-1]])
    assert not [run for run in result.verdict.runs if "crossed" in run]


@pytest.mark.parametrize("mechanism", [P, L, pl.coalesce(R, QUERY)], ids=["positional", "lexical", "reflexive"])
def test_the_shortest_ending_that_has_an_effect_is_patched_whichever_mechanism_wins(plant, mechanism):
    plant(from_length(4, mechanism))
    result = judged()
    assert (result.offsets, result.verdict.unjudged, patched()) == ((-1, -2, -3, -4), None, [[-1, -2, -3, -4]])
    assert "the last 4 tokens are patched" in " ".join(result.verdict.warnings)
    assert bindlib.load_run("results").effects(None).filter(effect="no effect")["value"].item() == 0


def test_a_third_of_patches_without_effect_is_too_many(plant):
    plant(pl.when((WRITTEN >= 3) | (P % 3 > 0)).then(P).otherwise(QUERY))
    assert judged().offsets == (-1, -2, -3)


@pytest.mark.parametrize(
    ("answer", "settings", "reason"),
    [
        (from_length(AFTER_QUESTION + 1), {}, f"at least 100% of those of up to {AFTER_QUESTION} tokens"),
        (from_length(2), {"prompt": "completion"}, "would reach the question's words"),
        (from_length(3, COPY), {}, "carry the answer itself"),
        (from_length(3), {"offsets": [-1]}, "with the `offsets` that are set"),
    ],
)
def test_where_no_ending_will_do_the_last_token_is_patched_and_the_reason_is_kept(plant, answer, settings, reason):
    plant(answer)
    result = judged(**settings)
    assert (result.failure, result.verdict.layer, patched()) == (None, LAYER, [[-1]])
    assert reason in result.verdict.unjudged and reason in " ".join(result.verdict.warnings)


def test_every_patched_token_is_cut_off_from_the_target(plant):
    plant(from_length(2))
    judged("target_knockout")
    cut = bindlib.load_run("results", "target_knockout").patches.filter(condition="cut")
    assert cut["cut_queries"].unique().to_list() == [[-1, -2]]


def test_a_design_that_ignores_the_tokens_names_none(plant):
    plant(from_length(2))
    assert judged("position_probes").offsets is None


@pytest.mark.parametrize("task", ["boxes", "music", "dictionary"])
@pytest.mark.parametrize("style", ["paper", "prefill", "completion"])
def test_the_longest_ending_begins_just_after_the_last_word_of_the_question(task, style):
    data = dataset(Design("clean", 4, 1), task, style=style)
    prompt = data.writer.ask(data.writer.context([tuple(pool[3] for pool in data.lexicon.pools)]), 0).text
    (ids,), count = data.encode([prompt]), data.tokens_after_question
    before, ending = (data.tokenization.backend.decode(part, False) for part in np.split(ids, [len(ids) - count]))
    assert any(letter.isalnum() for letter in data.tokenization.names(ids[-count - 1 :])[0])
    if style == "paper":
        assert ending.endswith(data.task.cue + data.tokenization.chat[1]) and "?" in before[-3:] + ending[:3]
    else:
        assert not any(letter.isalnum() for letter in ending)


def test_patch_grid_takes_the_tokens_that_localize_found_for_its_condition(plant):
    plant(from_length(3))
    model = bindlib.load_model("random:tiny", "paper", form="spaced")

    def tokens(**changes):
        run = bindlib.patch_grid(model, **{"layer": LAYER, "n_groups": N, "replicates": 1} | changes)
        return run.patches["positions"][0].to_list()

    assert tokens() == [-1]
    with pytest.warns(UserWarning, match="the last 3 tokens"):
        found = bindlib.localize(model, n_groups=N, replicates=2)
    assert (found.layer, found.offsets) == (LAYER, [-1, -2, -3])
    assert [tokens(), tokens(t_entity=1), tokens(n_groups=5), tokens(offsets=[-2])] == [[-1, -2, -3], [-1], [-1], [-2]]
    with pytest.raises(bindlib.BindlibError, match="offsets"):
        tokens(offsets=[0])
