import polars as pl

from bindlib.experiments.entity_swaps import experiment as swaps
from bindlib.experiments.entity_swaps.experiment import entity_swaps
from bindlib.store.specs import Design
from tests.scripted import one_hot, result, scripted_run

N = 4


def swapped(t_entity):
    """PosSwap works at layer 2 for index 0, LexSwap at layer 4, and RefSwap at layer 6."""
    layer = pl.col("layer")
    answer = pl.coalesce(
        pl.when(layer == 2, i_p=0).then("i_p"),
        pl.when(layer == 4).then("i_l"),
        pl.when(layer == 6).then("i_r"),
        "i_query",
    )
    design = Design("swaps", N, t_entity, contexts=2, layer_step=2)
    run = scripted_run(design, lambda patches, _: one_hot(patches.select(answer).to_series(), N), 3)
    return result("entity_swaps", run, swaps.tabulate(run))


def test_each_swap_succeeds_only_where_it_was_scripted_to():
    data = entity_swaps([swapped(1), swapped(2)]).data
    succeeded = data.filter(pl.col("value") > 0).select("swap", "layer", "index", "value").rows()
    assert set(succeeded) == {
        ("PosSwap", 2, 0, 1),
        ("PosSwap", 2, None, 1 / N),
        *(("LexSwap", 4, index, 1) for index in (*range(N), None)),
        *(("RefSwap", 6, index, 1) for index in (*range(N), None)),
    }
    assert data["unpatched"].max() == 0


def test_a_missing_swap_is_named():
    (view,) = entity_swaps([swapped(2)]).views
    assert view.notes[-1] == "RefSwap is not shown: it needs a run at the first target."
    (view,) = entity_swaps([swapped(1)]).views
    assert view.notes[-1] == "LexSwap is not shown: it needs a run at the last target."
