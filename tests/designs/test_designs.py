"""Each design's predictions, recomputed from its prompts' text and tokens alone."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from bindlib.designs import draw_replicate
from bindlib.store.specs import Design
from bindlib.tasks.files import builtin_tasks
from tests.datasets import LAYER, N_HEADS, N_LAYERS, dataset, load_task, tokenization


class Reading:
    """A prompt as a reader who knows only the pools would parse it."""

    def __init__(self, prompt, task, design):
        self.prompt, self.t = prompt, design.t_entity - 1
        pools = load_task(task).pools
        known = {word for pool in pools for word in pool}
        words = [word for word in re.findall(r"\w+", prompt["text"].removeprefix("<s>")) if word in known]
        m, count = len(pools), len(pools) * design.n_groups
        self.groups = [words[at : at + m] for at in range(0, count, m)]
        assert all(word in pool for group in self.groups for word, pool in zip(group, pools, strict=True))
        assert len(set(words[:count])) == count
        self.key = set(words[count:])
        self.query = self.group_with(self.key)
        self.answer = self.groups[self.query][self.t]
        assert len(self.key) == m - 1 and self.answer not in self.key

    def group_with(self, words):
        return next((index for index, group in enumerate(self.groups) if words <= set(group)), None)

    def words_at(self, positions):
        return tokenization().backend.decode([self.prompt["token_ids"][at] for at in positions]).split()


def read(design, task="boxes", style="completion"):
    prompts, patches = draw_replicate(dataset(design, task, style), 3)
    readings = {prompt["prompt_id"]: Reading(prompt, task, design) for prompt in prompts.to_pylist()}
    for reading in readings.values():
        assert (reading.groups, reading.query) == (reading.prompt["groups"], reading.prompt["query_group"])
        scored = tokenization().backend.decode(reading.prompt["candidate_ids"]).split()
        assert scored == [group[reading.t] for group in reading.groups]
    rows = [(row, readings[row["original_id"]], readings.get(row["counterfactual_id"])) for row in patches.to_pylist()]
    assert rows and all(row["i_query"] == original.query for row, original, _ in rows)
    return rows


def assert_rebinds(rows):
    for row, original, counterfactual in rows:
        assert row["i_p"] == counterfactual.query
        assert row["i_l"] == original.group_with(counterfactual.key)
        assert row["i_r"] == original.group_with({counterfactual.answer})


@pytest.mark.parametrize("style", ["paper", "prefill", "completion"])
@pytest.mark.parametrize("task", builtin_tasks())
def test_every_task_rebinds_at_every_target_in_every_style(task, style):
    for t_entity in range(1, len(load_task(task).roles) + 1):
        assert_rebinds(read(Design("crossed", 5, t_entity, contexts=2), task, style))


@pytest.mark.parametrize("kind", ["crossed", "paired"])
@pytest.mark.parametrize("n", [3, 4, 7])
def test_a_replicate_has_every_cell_once_and_asks_about_another_group(kind, n):
    rows = read(Design(kind, n, 2), "music")
    assert_rebinds(rows)
    cells = [(row["i_p"], row["i_l"], row["i_r"]) for row, *_ in rows]
    assert len(cells) == len(set(cells)) == n**3
    assert all(row["i_query"] not in cell or len(set(cell)) == n for (row, *_), cell in zip(rows, cells, strict=True))


def test_a_paired_counterfactual_differs_from_its_original_in_three_groups():
    rows = read(Design("paired", 8, 2, pairs=40))
    assert_rebinds(rows)
    assert set(Counter(row["i_p"] for row, *_ in rows).values()) == {5}
    for row, original, counterfactual in rows:
        changed = {at for at in range(8) if original.groups[at] != counterfactual.groups[at]}
        assert changed == {row["i_p"], row["i_l"], row["i_r"]} and len(changed) == 3


@pytest.mark.parametrize("changes", [{"filler_tokens": 40}, {"pad_to": 12}, {"paraphrase": True}])
@pytest.mark.parametrize("task", ["boxes", "music"])
def test_fillers_and_phrasings_leave_the_predictions_true(task, changes):
    assert_rebinds(read(Design("crossed", 5, 2, contexts=3, **changes), task))


def length(design):
    return np.mean([len(original.prompt["token_ids"]) for _, original, _ in read(design)])


def test_fillers_fill_their_budget_and_padding_matches_the_longest_context():
    plain = Design("crossed", 5, 2, contexts=3)
    assert -8 < length(replace(plain, filler_tokens=500)) - length(plain) - 4 * 500 <= 0
    assert -8 < length(replace(plain, pad_to=20)) - length(replace(plain, n_groups=20)) <= 0


def test_paraphrases_use_all_twelve_phrasings():
    texts = " ".join(original.prompt["text"] for _, original, _ in read(Design("crossed", 10, 2, paraphrase=True)))
    middles = [re.search(r"\}(.*)\{", phrasing)[1] for phrasing in load_task("boxes").phrasings]
    assert len(set(middles)) == 12 and all(middle in texts for middle in middles)


def test_the_cut_hides_the_target_at_i_r_from_the_patched_block_up():
    rows = read(Design("crossed", 5, 1, contexts=2, shifts=(0, 1)).changed(cut_target=True))
    assert_rebinds(rows)
    cut = [(row, original, other) for row, original, other in rows if row["condition"] == "cut"]
    assert len(cut) == len(rows) / 2 and {row["layer"] for row, *_ in cut} == {LAYER, LAYER + 1}
    for row, original, counterfactual in cut:
        assert original.words_at(row["cut_keys"]) == [counterfactual.answer]
        assert (row["cut_queries"], row["cut_from"], row["cut_to"]) == ([-1], row["layer"], N_LAYERS)


@pytest.mark.parametrize(("task", "t_entity"), [("boxes", 1), ("music", 2)])
def test_absent_entities_are_absent_and_an_absent_answer_is_scored(task, t_entity):
    rows = read(Design("absent", 5, t_entity, contexts=2, absent=("none", "query", "target", "both")), task)
    assert_rebinds(rows)
    for row, original, counterfactual in rows:
        shown = {word for group in original.groups for word in group}
        assert shown.isdisjoint(counterfactual.key) == (row["condition"] in ("query", "both"))
        assert (counterfactual.answer not in shown) == (row["condition"] in ("target", "both"))
        extra = tokenization().backend.decode(row["extra_ids"] or []).split()
        assert extra == ([] if counterfactual.answer in shown else [counterfactual.answer])


@pytest.mark.parametrize(("task", "t_entity"), [("boxes", 1), ("boxes", 2), ("music", 1), ("music", 3)])
def test_a_swap_patches_the_same_entities_and_its_mechanism_predicts_the_other_group(task, t_entity):
    rows = read(Design("swaps", 4, t_entity, contexts=2, layer_step=4), task)
    assert {row["condition"] for row, *_ in rows} == ({"RefSwap"} if t_entity == 1 else {"PosSwap", "LexSwap"})
    for row, original, counterfactual in rows:
        other = row[{"PosSwap": "i_p", "LexSwap": "i_l", "RefSwap": "i_r"}[row["condition"]]]
        last = [original.groups[group][-1] for group in (original.query, other)]
        assert original.words_at(row["positions"]) == counterfactual.words_at(row["source_positions"]) == last
        assert len(original.prompt["token_ids"]) == len(counterfactual.prompt["token_ids"])
        # What the two patched tokens were bound to in the counterfactual:
        homes = [counterfactual.group_with({entity}) for entity in last]
        if row["condition"] == "PosSwap":
            assert homes == [other, original.query]
            assert sorted(original.groups) == sorted(counterfactual.groups)
        elif row["condition"] == "LexSwap":
            assert homes == [original.query, other] and counterfactual.group_with(original.key) == other
        else:
            assert counterfactual.groups[homes[0]][0] == original.groups[other][0]


@pytest.mark.parametrize(("task", "style"), [("music", "paper"), ("people", "completion")])
def test_knockout_paths_run_between_the_tokens_that_they_name(task, style):
    rows = read(Design("knockout", 4, 2, contexts=2, layer_step=4), task, style)
    assert {(row["cut_from"], row["cut_to"]) for row, *_ in rows} == {(0, 4), (0, 8), (4, 8)}
    assert len({row["condition"] for row, *_ in rows}) == 7
    for row, prompt, _ in rows:
        start, end = row["condition"].split(" → ")
        last, queries, keys = len(prompt.prompt["token_ids"]) - 1, row["cut_queries"], row["cut_keys"]
        entities = {word for group in prompt.groups for word in group}
        expected = {"answer": {prompt.answer}, "all entities": entities, "next": set()}.get(end, prompt.key)
        assert {word for at in keys for word in prompt.words_at([at])} & entities == expected
        if start == "query":
            assert set(prompt.words_at(queries)) == prompt.key and max(keys) < min(queries)
        else:
            assert queries[-1] == last and (len(queries) > 1) == (start == "last + next")
            assert min(keys) > last - 20


def test_a_query_that_only_the_last_token_follows_has_no_next_token():
    rows = read(Design("knockout", 4, 2, contexts=1, layer_step=8), "music")
    cuts = {row["condition"]: (row["cut_queries"], row["cut_keys"]) for row, *_ in rows}
    assert "last → next" not in cuts
    assert cuts["last → query"] == cuts["last → query + next"] == cuts["last + next → query"]


def test_states_are_labelled_with_the_position_of_their_entity_or_query():
    for row, prompt, _ in read(Design("states", 4, 1, contexts=2, layer_step=4), "music"):
        if row["condition"] == "entity":
            assert prompt.words_at(row["read_positions"]) == [prompt.groups[row["i_p"]][-1]]
        else:
            assert (row["read_positions"], row["i_p"]) == ([-1], prompt.query)


def test_heads_are_patched_one_by_one_and_attention_is_read_at_the_targets():
    rows = read(Design("heads", 5, 2, contexts=2, shifts=(-1, 0, 1)))
    assert_rebinds(rows)
    patched = {(row["layer"], *row["heads"]) for row, *_ in rows if row["condition"] == "head"}
    assert patched == {(LAYER + shift, head) for shift in (-1, 0, 1) for head in range(N_HEADS)}
    for row, original, _ in (item for item in rows if item[0]["condition"] == "attention"):
        assert original.words_at(row["read_positions"]) == [group[1] for group in original.groups]
        assert row["layer"] == min(row["read_layer"], LAYER)


def test_a_clean_run_asks_every_question():
    assert [row["i_query"] for row, *_ in read(Design("clean", 4, 2, contexts=2))] == [0, 1, 2, 3] * 2


def test_prompts_depend_on_the_seed_and_the_replicate_but_not_on_the_layer():
    def texts(replicate=0, design=Design("crossed", 4, 2), **options):  # noqa: B008
        return draw_replicate(dataset(design, **options), replicate).prompts["text"]

    assert texts() == texts(layer=1) == texts(design=Design("crossed", 4, 2, shifts=(1, 2)))
    assert texts() != texts(1) and texts() != texts(seed=1)


@pytest.mark.parametrize("width", [2, 3])
def test_a_wide_cross_meets_each_cell_width_squared_times_and_its_indices_follow_from_its_prompts(width):
    prompts, patches = map(pl.DataFrame, draw_replicate(dataset(Design("crossed", 5, 2, width=width)), 0))
    assert patches.group_by("i_p", "i_l", "i_r").len()["len"].to_list() == [width**2] * 125
    assert (
        len(prompts) == width * 5 * (4 + 5)
        and not patches.select("original_id", "counterfactual_id").is_duplicated().any()
    )
    for row in patches.to_dicts():
        original, other = (prompts.row(row[name], named=True) for name in ("original_id", "counterfactual_id"))
        (keys, targets), (key, target) = zip(*original["groups"], strict=True), other["groups"][other["query_group"]]
        assert (row["i_p"], row["i_l"], row["i_r"]) == (other["query_group"], keys.index(key), targets.index(target))
        assert row["i_query"] not in (row["i_p"], row["i_l"], row["i_r"])


def test_a_design_is_never_drawn_as_one_of_another_kind():
    with pytest.raises(ValueError, match="paired design would be drawn as a crossed one"):
        replace(dataset(Design("crossed", 4, 2)), design=Design("paired", 4, 2, pairs=3))
