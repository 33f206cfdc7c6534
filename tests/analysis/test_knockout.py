import polars as pl

from bindlib.experiments.attention_paths import experiment as knockout
from bindlib.experiments.attention_paths.experiment import attention_paths
from bindlib.store.specs import Design
from tests.scripted import one_hot, result, scripted_run

N = 4
NEEDED = (pl.col("condition") == "last → query") & (pl.col("cut_from") <= 2) & (pl.col("cut_to") >= 6)


def failing(where, replicates=4):
    answer = pl.when(where).then((pl.col("i_query") + 1) % N).otherwise("i_query")
    design = Design("knockout", N, 2, contexts=4, layer_step=2)
    run = scripted_run(design, lambda patches, _: one_hot(patches.select(answer).to_series(), N), replicates)
    return result("attention_paths", run, knockout.tabulate(run))


def findings(found):
    return {row[0]: row[3] for row in attention_paths([found]).views[0].text.rows}


def test_the_planted_window_is_found_and_harmless_paths_have_none():
    found = failing(NEEDED)
    said = findings(found)
    assert said.pop("last → query") == "layers 2 to 5"
    assert set(said.values()) == {"none found"}
    assert found.tables["knockout_smallest"].select("value", "rows").rows() == [(1, 8)]
    assert found.tables["knockout_clean"].select("value", "rows").unique().rows() == [(1, 16)]
    assert len(found.tables["knockout_accuracy"].filter(value=0)) == 4


def test_a_window_that_harms_only_the_contexts_that_chose_it_does_not_work():
    choosing = (pl.col("replicate") + pl.col("original_id")) % 2 == 0
    assert findings(failing(NEEDED & choosing))["last → query"] == "none: layers 2 to 5 did not hold up"


def test_a_window_is_untested_without_an_interval():
    assert "untested" in findings(failing(NEEDED, replicates=1))["last → query"]
