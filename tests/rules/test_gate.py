from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

import bindlib
from bindlib.engine.executor import Executor
from bindlib.experiments.grid.positions import effects_by_position
from bindlib.experiments.grid.tasks import task_table
from bindlib.experiments.layer_sweep import layer_sweep
from bindlib.rules.fetch import fetch
from bindlib.rules.pages import results_for
from bindlib.running.random_model import SHAPES
from bindlib.store.files import read_record, write_record
from bindlib.store.runs import as_matrix
from bindlib.store.schemas import Replicate, with_columns
from tests.docs import examples
from tests.mechanisms import retrieving
from tests.rules.built import GATE, TINY, build, study_of
from tests.rules.built import SIZES as SMALL

SIZES = {"grid": [{"n_groups": [3, 4, 6]}], "natural_errors": [{"n_groups": [6]}]}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_run_with_more_groups_than_the_study_is_judged_at_its_own_n():
    study = build(study_of(experiments=SIZES))
    verdicts = [result.verdict for result in results_for(study, "effects_by_position")]
    assert [verdict.n_groups for verdict in verdicts] == [4, 4, 6]
    assert [verdict.example.count(" is in Box ") for verdict in verdicts] == [4, 4, 6]
    assert task_table(results_for(study, "task_table")).data["n"].to_list() == [4, 6]


def test_a_failure_at_a_larger_n_stops_only_the_patches_at_that_n():
    study = build(study_of(experiments=SIZES))
    path = study.requests["grid"][-1].run.condition.verdict
    write_record(path, read_record(path) | {"failure": "It guesses."})
    results = results_for(build(study, "natural_errors"), "natural_errors")
    failures = {(result.experiment, result.design.n_groups): result.failure for result in results}
    assert failures == {("natural_errors", 6): None, ("grid", 3): None, ("grid", 4): None, ("grid", 6): "It guesses."}


@pytest.fixture
def rises(monkeypatch):
    """The tiny model's patches, answered by a script: n groups → the rise at each of its four layers."""
    planted, run = {}, Executor.run

    def scripted(executor, replicate):
        prompts, patches = run(executor, replicate)
        if not patches["layer"].null_count and (n := len(patches["logits"][0])) in planted:
            script = retrieving(n, planted[n], bound_from=1)
            patches = with_columns(patches, **script(pl.DataFrame(patches), np.random.default_rng(0)))
        return Replicate(prompts, patches)

    monkeypatch.setattr(Executor, "run", scripted)
    return planted


def judged(layer="auto", **changes):
    """The grid's results at n = 4, where the model's layer is found, and at n = 6."""
    models, sizes = {"tiny": TINY | {"layer": layer}}, {"grid": [{"n_groups": [4, 6]}]}
    return results_for(build(study_of(models=models, experiments=sizes, **changes)), "effects_by_position")


def test_a_condition_that_retrieves_earlier_is_patched_at_its_own_layer_and_its_figures_say_so(rises):
    rises |= {4: [0, 0, 0, 9], 6: [0, 0, 3.5, 9]}
    usual, early = results = judged()
    assert [bindlib.load_run("results", n_groups=n).spec.layer for n in (4, 6)] == [2, 1]
    assert early.verdict.localized.layer == 2
    chart = effects_by_position(results)
    assert chart.data.select("n", "layer").unique().sort("n").rows() == [(4, 2), (6, 1)]
    assert ["ℓ is 1 here, and not the model's 2" in " ".join(view.notes) for view in chart.views] == [False, True]
    assert task_table(results).data["layer"].to_list() == [2, 1]
    assert not any("retriev" in warning for warning in usual.verdict.warnings)


def test_a_condition_that_retrieves_later_keeps_the_models_layer(rises):
    rises |= {4: [0, 0, 9, 9], 6: [0, 0, 0, 9]}
    assert [result.verdict.layer for result in judged()] == [1, 1]


def test_a_condition_that_retrieves_before_any_patch_has_an_effect_is_not_judged(rises):
    rises |= {4: [0, 0, 0, 9], 6: [0, 9, 9, 9]}
    usual, early = (result.verdict for result in judged())
    assert usual.unjudged is None and "At n = 6, 100% of the last token's patches" in early.unjudged
    assert early.layer == 0 and "no claim about patches is judged" in " ".join(early.warnings)


@pytest.mark.parametrize(
    ("layer", "planted", "warning"),
    [
        (0, [0, 0, 0, 9], "at ℓ have no effect"),
        (2, [0, 3.5, 0, 9], "falls back"),
        (2, [0, 0, 0, 0], "never stays"),
    ],
)
def test_a_layer_that_is_not_shown_to_lie_between_binding_and_retrieval_has_a_warning(rises, layer, planted, warning):
    rises |= {4: [0, 0, 0, 9], 6: planted}
    assert warning in " ".join(judged(layer)[1].verdict.warnings)


def test_a_layer_that_was_set_is_kept_with_a_warning(rises):
    rises |= {4: [0, 0, 0, 9], 6: [0, 0, 3.5, 9]}
    verdicts = [result.verdict for result in judged(layer=2)]
    assert [verdict.layer for verdict in verdicts] == [2, 2]
    assert ["the config sets ℓ = 2" in " ".join(verdict.warnings) for verdict in verdicts] == [False, True]


def test_a_pool_with_no_word_to_spare_is_swept_with_a_group_fewer(rises, tmp_path):
    task = yaml.safe_load(examples("tasks.md", "yaml")[0])
    task["roles"]["room"] = list("BDFH")
    (tmp_path / "pets.yaml").write_text(yaml.safe_dump(task, sort_keys=False))
    rises[3] = [0, 0, 0, 9]
    own = {"study": SMALL | {"tasks": "pets.yaml"}, "localization": {"task": "pets.yaml"}}
    study = build(study_of(models={"tiny": TINY | {"layer": "auto"}}, **own))
    assert results_for(study, "effects_by_position")[0].verdict.layer == 2


def test_the_layer_sweep_draws_the_evidence(rises):
    rises[4] = [0, 0, 1, 9]
    study = build(study_of(models={"tiny": TINY | {"layer": "auto"}}), "layer_sweep")
    drawn = layer_sweep(results_for(study, "layer_sweep")).data.filter(series="an absent answer")
    assert drawn["value"].to_list() == pytest.approx(rises[4], abs=0.7)


def test_every_layer_and_set_of_offsets_of_robustness_runs_in_one_job_and_equals_a_model_declared_so():
    study = build(study_of(), "robustness")
    (request,) = study.requests["robustness"]
    varied = bindlib.load_run("results", "robustness")
    assert len(study.shards[request.run]) == 1
    build(study_of(models={"tiny": TINY | {"layer": 2, "offsets": [-4, -3, -2, -1]}}))
    rows, declared = varied.patches.filter(condition="offsets", layer=2), bindlib.load_run("results").patches
    assert as_matrix(rows["logits"]) == pytest.approx(as_matrix(declared["logits"]), abs=1e-4)
    asked = varied.prompts.filter(pl.col("prompt_id").is_in(rows["counterfactual_id"].implode()))
    assert (asked["clean_logits"].list.arg_max() == asked["query_group"]).to_list() == asked["correct"].to_list()


@pytest.mark.parametrize(("block", "message"), [({"layers": [4]}, "layers 0 to 3"), ({"offsets": [-500]}, "-500")])
def test_a_layer_or_token_that_does_not_exist_is_refused_before_the_model_is_loaded(block, message):
    study = study_of(experiments={"robustness": [block]})
    fetch(study.models["tiny"])
    with pytest.raises(bindlib.BindlibError, match=message):
        study.requests["robustness"][0].run.try_dataset()


def test_candidates_that_hold_almost_no_probability_fail_the_gate_and_warn_in_python():
    (result,) = results_for(build(study_of(gate=GATE | {"min_accuracy": 1e-9, "replicates": 6})), "effects_by_position")
    assert result.verdict.accuracy > 0 and "the candidates hold only 0.00" in result.failure
    with pytest.warns(UserWarning, match="The candidates hold only 0.00"):
        bindlib.patch_grid(bindlib.load_model("random:tiny", "completion"), layer=1, n_groups=3, replicates=1)


@pytest.mark.parametrize("start", [3, 6, 7, 8, 13])
def test_a_coarse_sweep_finds_the_layer_that_a_full_one_would(rises, monkeypatch, start):
    monkeypatch.setitem(SHAPES, "tiny", SHAPES["tiny"] | {"num_hidden_layers": 16})
    rises[4] = [0] * start + [9] * (16 - start)
    (result,) = results_for(build(study_of(models={"tiny": TINY | {"layer": "auto"}}), "layer_sweep"), "layer_sweep")
    assert result.verdict.layer == start - 1 and len(result.verdict.rises) == (16 if start < 8 else 12)
    assert set(range(max(0, start - 5), 16)) <= set(result.tables["effects_by_position"]["layer"])


def test_a_coarse_sweep_has_a_full_ones_rows_near_the_layer_and_gives_way_to_one_that_is_stored(monkeypatch):
    monkeypatch.setitem(SHAPES, "tiny", SHAPES["tiny"] | {"num_hidden_layers": 16})

    def swept(**entry):
        build(study_of(models={"tiny": TINY | {"layer": 12}}, experiments={"layer_sweep": [entry]}), "layer_sweep")
        return bindlib.load_run("results", "layer_sweep")

    coarse, full = swept(), swept(layer_step=1)
    assert coarse.patches["layer"].unique().to_list() == [0, 4, *range(8, 16)]
    assert coarse.effects(where={"layer": 12}).equals(full.effects(where={"layer": 12}))
    for link in Path("results").glob("runs/tiny/boxes/crossed-*.json"):
        link.unlink()
    assert swept().sources == full.sources
