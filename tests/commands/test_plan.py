from math import isnan

import numpy as np
import pytest

from bindlib.commands.plan import plan
from bindlib.designs import draw_replicate
from bindlib.designs.kind import Size
from bindlib.errors import BindlibError
from bindlib.rules.fetch import fetch
from bindlib.store.files import read_record, write_record
from bindlib.store.specs import Design
from bindlib.study.jobs import RESULTS
from tests.datasets import N_HEADS, N_LAYERS, dataset, kind_for, load_task
from tests.rules.built import GATE, SIZES, TINY, build, study_of

EXACT = [
    Design("crossed", 3, 2),
    Design("crossed", 5, 1, shifts=(0, 1)).changed(cut_target=True),
    Design("crossed", 4, 2, layer_step=3),
    Design("paired", 4, 2),
    Design("paired", 5, 2, pairs=7, shifts=(1, 2)),
    Design("clean", 5, 2, contexts=3),
    Design("states", 5, 2, contexts=2, layer_step=3),
    Design("swaps", 4, 1, contexts=1, layer_step=2),
    Design("swaps", 4, 2, contexts=2, layer_step=1),
    Design("absent", 3, 2, contexts=2, shifts=(0, 1), absent=("none", "target")),
    Design("heads", 4, 2, shifts=(-1, 0)),
]
ESTIMATED = [
    Design("crossed", 6, 2, contexts=4),
    Design("heads", 6, 2, contexts=3),
    Design("crossed", 6, 2, 3, shifts=(0, 1), layers=(0,), offsets=((-1, -2),)).changed(
        keep_ties=True, score_counterfactuals=True
    ),
    Design("knockout", 4, 1, contexts=2, layer_step=3),
]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(study, *targets):
    return {line.experiment: line for line in plan(study, targets)}


def real_rows(design, replicates):
    drawn = dataset(design)
    return np.mean([len(draw_replicate(drawn, replicate).patches) for replicate in range(replicates)])


@pytest.mark.parametrize("design", EXACT)
def test_rows_called_exact_are_the_designs_own(design):
    cost = kind_for(design).cost(Size(design, load_task("boxes"), N_LAYERS, N_HEADS))
    assert cost.is_exact and cost.rows == real_rows(design, 1)


@pytest.mark.parametrize("design", ESTIMATED)
def test_other_rows_are_called_estimates_and_are_near(design):
    cost = kind_for(design).cost(Size(design, load_task("boxes"), N_LAYERS, N_HEADS))
    assert not cost.is_exact and cost.rows == pytest.approx(real_rows(design, 12), rel=0.2)


def test_a_run_that_experiments_share_is_counted_once():
    found = lines(study_of(experiments={"across_tasks": [{"replicates": 5}], "design_control": []}), "everything")
    assert [found[name].left.rows for name in ("grid", "across_tasks", "across_models")] == [2 * 64, 3 * 64, 0]
    assert [found[name].shared for name in ("grid", "across_tasks")] == [0, 1]


def test_a_figure_is_planned_with_only_what_it_needs():
    assert list(lines(study_of(), "position_pca")) == ["localize and gate", "probes"]
    assert list(lines(study_of(), "task_table")) == ["localize and gate"]
    with pytest.raises(BindlibError, match="Did you mean 'interplay'"):
        lines(study_of(), "interpaly")


def test_the_models_size_is_unknown_until_it_is_fetched():
    study = study_of()
    before = lines(study, "position_pca")["probes"].left
    assert isnan(before.flops) and before.guessed_rows and not RESULTS.exists()
    fetch(study.models["tiny"])
    after = lines(study, "position_pca")["probes"].left
    assert after.rows == 2 * 6 * 4 * 2 * 2 and not after.guessed_rows  # replicates, contexts, n, sites, layers
    block = 2 * 32 * 32 + 2 * 32 * 16 + 3 * 32 * 64 + 2 * 32
    assert after.flops == pytest.approx(2 * (4 * block + 32) * after.tokens)


def test_stored_replicates_are_done_and_a_damaged_one_is_left():
    study = study_of(study=SIZES | {"n_groups": 8})
    planned = lines(study)["grid"].left
    grid = lines(build(study))["grid"]
    assert (grid.done.rows, grid.left.rows) == (planned.rows, 0)
    files = list((RESULTS / read_record(study.requests["grid"][0].run.link)["folder"]).glob("*.parquet"))
    assert planned.disk == pytest.approx(sum(file.stat().st_size for file in files), rel=0.5)
    files[0].write_bytes(b"cut short")
    grid = lines(study_of(study=SIZES | {"n_groups": 8, "replicates": 3}))["grid"]
    assert (grid.done.rows, grid.left.rows) == (512, 2 * 512)


def test_a_condition_that_failed_the_gate_has_nothing_left():
    grid = lines(build(study_of(gate=GATE | {"min_accuracy": 1})))["grid"]
    assert (grid.done.rows, grid.left.rows, grid.stopped) == (0, 0, 1)


def test_a_layer_past_the_models_end_has_no_rows():
    study = build(study_of(models={"tiny": TINY | {"layer": 2}}))
    left = lines(study, "after_retrieval")["after_retrieval"].left
    assert (left.rows, left.guessed_rows) == (2 * 64, 0)


@pytest.mark.parametrize(("figure", "rows"), [("effects_by_position", 2 * 64), ("reflexive_pointer", 2 * 128)])
def test_each_further_token_that_the_gate_chose_is_priced_in_every_row(figure, rows):
    def tokens():
        return plan(study, [figure])[-1].left.tokens

    study = build(study_of(), "task_table")
    last_only, path = tokens(), study.requests["grid"][0].run.condition.verdict
    write_record(path, read_record(path) | {"offsets": [-1, -2, -3]})
    assert tokens() - last_only == pytest.approx(rows * 2 * 0.25)  # two more tokens, through a quarter of the blocks
    set_by_hand = study_of(models={"tiny": TINY | {"offsets": [-1, -2, -3]}})
    assert plan(set_by_hand, [figure])[-1].left.tokens == pytest.approx(tokens())
