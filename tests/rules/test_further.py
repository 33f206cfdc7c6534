"""The experiments that ask for runs as they go, on the tiny model: their runs are stored, shared and kept."""

import shutil
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import bindlib
from bindlib.circuits import mechanisms
from bindlib.circuits.cells import MLP, Cell
from bindlib.commands.plan import patching_left, plan
from bindlib.commands.prune import recorded_studies, unreached
from bindlib.designs.builder import Builder
from bindlib.engine.executor import Executor
from bindlib.engine.lifts import LiftEstimator
from bindlib.errors import NotApplicable
from bindlib.experiments.binding_circuits import tables as of_circuits
from bindlib.experiments.binding_circuits.ablation import ablating, means_of
from bindlib.experiments.repair import tables as of_repair
from bindlib.rules.analyse import analyse, with_model
from bindlib.store.results import further_runs, note_further, read_tables
from bindlib.store.specs import Design
from tests.datasets import dataset, load_task
from tests.rules.built import build, study_of

SIZES = {"search_pairs": 5, "size": 2, "controls": 1, "contexts": 2, "replicates": 1}
# The tiny model has no circuits, so these stand in for what its search would find.
CIRCUITS = {
    "positional": [Cell("heads", 2, 1, "ending"), Cell("heads", 1, 0, "key")],
    "lexical": [Cell(MLP, 0, None, "question")],
    "reflexive": [],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("further")


@pytest.fixture
def tables(folder, monkeypatch):
    monkeypatch.chdir(folder)
    for module in (of_circuits, of_repair):
        monkeypatch.setattr(module, "search", lambda *given: replace(mechanisms.search(*given), circuits=CIRCUITS))
    monkeypatch.setattr(of_repair, "PASSAGES", ["The pen is on the table.", "Ann is here."])
    repair = SIZES | {"n_mended": 6, "gains": [0.0], "other_task": "people"}
    study = study_of(experiments={"binding_circuits": [SIZES], "repair": [repair]})
    found = {name: build(study, name).needs(name)[0][1][0] for name in ("binding_circuits", "repair")}
    for table in (table for table in found.values() if not table.manifest.exists()):
        analyse(study, table)
    return study, found


def further_of(table):
    return with_model(table, table.run.opened(1), Path()).further


pytestmark = pytest.mark.xdist_group("further")


def test_both_share_one_search_and_a_second_analysis_runs_no_model(tables, monkeypatch):
    study, found = tables
    assert [len(list(Path("results/runs").glob(f"*/*/circuit-{name}-*"))) for name in ("ranking", "choice")] == [1, 1]
    for engine in (Executor, LiftEstimator):
        monkeypatch.setattr(engine, "run", lambda *_: pytest.fail("The model ran."))
    for table in found.values():
        before = read_tables(table.manifest)[0]
        analyse(study, table)
        assert all(one.equals(before[name]) for name, one in read_tables(table.manifest)[0].items())


def test_pruning_keeps_the_further_runs_even_of_an_analysis_that_is_to_be_made_again(tables):
    manifest = tables[1]["binding_circuits"].manifest
    assert not unreached(recorded_studies())
    manifest.unlink()
    assert not unreached(recorded_studies())
    earlier = manifest.with_name(f"{manifest.stem[:-12]}{'0' * 12}")  # as an upgrade leaves it
    note_further(earlier, set(further_runs(manifest)))
    shutil.rmtree(manifest.with_suffix(""))
    assert not unreached(recorded_studies())
    shutil.rmtree(earlier)
    assert any(found.path.name.startswith("circuit-test") for found in unreached(recorded_studies()))


def test_the_edit_is_loaded_and_gives_intervene_the_logits_that_the_experiment_measured(tables):
    edit, model = bindlib.load_edit("results", "predicted"), bindlib.load_model("random:tiny")
    run = further_of(tables[1]["repair"]).again(1, edit)
    prompt = run.prompts.row(0, named=True)
    pair = {"original": prompt["text"], "answers": [f" {group[1]}" for group in prompt["groups"]]}
    done = bindlib.intervene(model, [pair], {"repair": edit})
    np.testing.assert_allclose(done.rows["logits"][0], run.patches["logits"][0], atol=1e-4)
    assert np.abs(done.rows["logits"][0].to_numpy() - done.pairs["original_logits"][0].to_numpy()).max() > 1e-3
    assert len(bindlib.generate(model, done, [0], tokens=2)["continuation"][0])


def test_a_texts_loss_is_that_of_a_stock_pass(tables):
    further, text = further_of(tables[1]["repair"]), "The pen is on the table."
    ids = torch.tensor(further.dataset.tokenization.encode([text]))
    examined = further.runner.load()
    with torch.no_grad():
        expected = examined.network(ids.to(examined.device), labels=ids.to(examined.device)).loss.item()
    assert -further.read([text]).patches["logits"].explode().mean() == pytest.approx(expected, abs=1e-4)


def test_an_entitys_ablation_is_one_vector_at_that_entity_of_every_group(tables):
    further = further_of(tables[1]["binding_circuits"])
    cells = [Cell("heads", 1, 0, "key"), Cell("heads", 1, 0, "target"), Cell(MLP, 1, None, "question")]
    key, target, question = ablating(cells, means_of(further, cells), 4)
    prompt = further.again(1, []).prompts.row(0, named=True)

    def words(edit):
        return [further.dataset.tokenization.text([prompt["token_ids"][at]]).strip() for at in edit.site.positions]

    assert list(map(list, zip(words(key), words(target), strict=True))) == prompt["groups"]
    assert words(question) == [prompt["groups"][prompt["query_group"]][0], "is", "in"]
    assert [len(edit.source) for edit in (key, target, question)] == [1, 1, 3]


def test_the_search_and_the_tests_share_no_word_and_each_pairs_indices_follow_from_its_text(tables):
    def stored(*names):
        files = [file for name in names for file in Path("results/runs").glob(f"*/boxes/{name}-t2-*/*.parquet")]
        return [pl.read_parquet(file).with_columns(file=pl.lit(str(file))) for file in files]

    def words(*names):
        return {word for rows in stored(*names) for word in rows["groups"].explode().explode().drop_nulls()}

    chosen = words("circuit-ranking", "circuit-choice", "circuit-paths", "circuit-means", "repair-search")
    tested = words("circuit-test", "binding_circuits", "repair-test", "repair")
    assert chosen and tested and not chosen & tested
    (rows,) = stored("circuit-choice")
    prompts = {one["prompt_id"]: one for one in rows.filter(table="prompts").iter_rows(named=True)}
    for row in rows.filter(table="patches").iter_rows(named=True):
        original, other = prompts[row["original_id"]], prompts[row["counterfactual_id"]]
        (keys, targets), (key, answer) = zip(*original["groups"], strict=True), other["groups"][other["query_group"]]
        i_r = targets.index(answer) if answer in targets else None
        assert (row["i_p"], row["i_l"], row["i_r"]) == (other["query_group"], keys.index(key), i_r)
        assert len({row["i_p"], row["i_l"], i_r, original["query_group"]}) == 4


def test_a_words_half_does_not_depend_on_which_others_are_dropped():
    plain = dataset(Design("clean", 5, 2))
    fewer = replace(plain, task=plain.task)
    fewer.__dict__["lexicon"] = replace(plain.lexicon, pools=tuple(pool[1:] for pool in plain.lexicon.pools))

    def words(data, half):
        draws = (Builder(data, replicate).draw_half(half) for replicate in range(20))
        return {word for keys, targets in draws for word in (*chain(*keys), *targets)}

    assert not words(plain, 0) & words(fewer, 1) and words(plain, 0) & words(fewer, 0)


def test_each_role_of_a_key_has_its_own_mean(tables):
    further = further_of(tables[1]["binding_circuits"])
    further = replace(further, dataset=replace(further.dataset, task=load_task("music")))
    cells = [Cell(MLP, 0, None, "key")]
    (edit,) = ablating(cells, means_of(further, cells), 4)
    by_group = edit.source.reshape(5, 2, -1)
    assert (by_group == by_group[0]).all() and np.abs(by_group[0, 0] - by_group[0, 1]).max() > 1e-3


def test_a_model_without_mlps_is_left_out_with_a_note(tables, monkeypatch):
    monkeypatch.setattr(mechanisms, "MLP", "module:feed_forward")
    with pytest.raises(NotApplicable, match="in every block"):
        mechanisms.search(further_of(tables[1]["binding_circuits"]), 5, 2)


def test_a_search_is_priced_as_left_until_it_has_ended(tables):
    study, found = tables
    *_, done = plan(study, ["repair"])
    found["repair"].manifest.unlink()
    *_, left = plan(study, ["repair"])
    assert (done.left.tokens, left.left.rows) == (0, 0)
    assert (
        left.left.tokens == pytest.approx(done.done.tokens - left.done.tokens) and left.left.tokens > left.done.tokens
    )
    assert left.left.flops > 0 == patching_left(study, ["repair"])
