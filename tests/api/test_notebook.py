"""What a notebook does with a model of its own, a run and a fit."""

from copy import deepcopy
from dataclasses import replace
from textwrap import dedent

import nbformat
import numpy as np
import polars as pl
import pytest
import torch
from nbclient import NotebookClient
from polars.testing import assert_frame_equal
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

import bindlib
from bindlib import BindlibError
from bindlib.analysis import effects, mixture_scores
from bindlib.api.runs import Run
from bindlib.experiments.grid.positions import effects_by_position
from bindlib.store.specs import Design, FitSettings
from tests.docs import examples
from tests.mechanisms import L, P, answering
from tests.planted import Planted
from tests.scripted import one_hot, result, scripted_run, verdict
from tests.studies import ROOT

GRID = {"n_groups": 5, "layer": 2, "replicates": 3}


@pytest.fixture(scope="module")
def model(tiny_folder):
    return bindlib.load_model(tiny_folder, prompt="completion")


@pytest.fixture(scope="module")
def run(model):
    return bindlib.patch_grid(model, **GRID)


def public(stored):
    return Run(stored.spec, stored.sources)


def test_a_loaded_model_gives_the_same_run_and_is_left_as_it_was_even_after_an_error(tiny_folder, run):
    own = {"attn_implementation": "sdpa", "attention_dropout": 0.5, "output_hidden_states": True}
    network, tokenizer = (
        AutoModelForCausalLM.from_pretrained(tiny_folder, **own),
        AutoTokenizer.from_pretrained(tiny_folder),
    )
    network.train().lm_head.eval()

    def state():
        modules = [
            (m.training, len(m._forward_hooks), len(m._forward_pre_hooks), [*vars(m)]) for m in network.modules()
        ]
        return modules, deepcopy(vars(network.config)), tokenizer.backend_tokenizer.to_str()

    before, model = state(), bindlib.load_model(network, "completion", tokenizer=tokenizer)
    assert_frame_equal(bindlib.patch_grid(model, **GRID).patches, run.patches, abs_tol=1e-5)
    with pytest.raises(BindlibError):
        bindlib.patch_grid(model, layer=9)
    assert state() == before
    network(torch.arange(4)[None]).logits.sum().backward()  # it can still be trained
    network.half()
    with pytest.raises(BindlibError, match="changed its device or dtype"):
        bindlib.patch_grid(model, **GRID)


def test_an_object_of_the_wrong_type_is_named(tiny_folder, model, run):
    network, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_folder), AutoTokenizer.from_pretrained(tiny_folder)
    calls = {
        "tokenizer is None": lambda: bindlib.load_model(network),
        "source is a Linear": lambda: bindlib.load_model(network.lm_head),
        "no language head": lambda: bindlib.load_model(AutoModel.from_pretrained(tiny_folder), tokenizer=tokenizer),
        "`dtype` cannot be set": lambda: bindlib.load_model(network, tokenizer=tokenizer, dtype="float16"),
        "model is a \\w+ForCausalLM": lambda: bindlib.localize(network),
        "task is a dict": lambda: bindlib.patch_grid(model, {}, layer=1),
        "n_groups is 4.5": lambda: bindlib.patch_grid(model, n_groups=4.5, layer=1),
        "second is a DataFrame": lambda: bindlib.compare(run, run.patches),
        "Pass a run": lambda: bindlib.fit_mixture(model),
        "results is a Run": lambda: bindlib.load_run(run),
        "does not fit the rows": lambda: run.effects(by="position"),
        "where is a str": lambda: run.effects(where="i_p > 2"),
        "distinct=False": lambda: run.effects(where=pl.col("i_l") == pl.col("i_r")),
        "row numbers": lambda: bindlib.generate(model, run, [10**6]),
    }
    for message, call in calls.items():
        with pytest.raises(BindlibError, match=message):
            call()


def test_a_runs_effects_and_plot_are_those_of_the_workflows_figure(run):
    drawn = replace(result("grid", run, effects.tabulate(run)), verdict=verdict(layer=2))
    chart, ours = effects_by_position([drawn]), run.effects()
    assert ours.columns == ["i_p", "effect", "value", "low", "high", "rows"]
    assert_frame_equal(ours, chart.data.select(ours.columns), check_row_order=False)
    assert [trace.y for trace in run.plot().data] == [trace.y for trace in chart.views[0].plot.data]


def test_effects_are_grouped_and_filtered_but_never_pooled_over_layers():
    choice = pl.when(pl.col("layer") == 5).then(pl.when(L < 2).then(L).otherwise(P)).otherwise(P)
    run = public(scripted_run(Design("crossed", 5, 2, shifts=(0, 1)), answering(choice, 5)))
    lexical = run.effects("i_l").filter(effect="lexical")
    assert lexical.filter(value=1).select("layer", "i_l").rows() == [(5, 0), (5, 1)] and lexical["value"].sum() == 2
    assert run.effects(None, {"layer": 5, "i_l": 3}).filter(value=1)["effect"].to_list() == ["positional"]
    assert run.effects(None, P == L, distinct=False)["rows"].to_list()[0] == 4 * 25
    assert len(list(run.plot().select_annotations({"name": "title"}))) == 2


def test_effects_keep_each_set_of_patched_tokens_apart():
    run = public(scripted_run(Design("crossed", 5, 2, offsets=((-2,), (-1, -2))), answering(P, 5)))
    assert set(run.effects(None)["condition"]) == {"plain", "offsets -2", "offsets -1, -2"}


def test_an_effect_that_no_row_could_have_is_given_no_share():
    def listed(table):
        return {condition: set(effects) for condition, effects in table.group_by("condition").agg("effect").rows()}

    run = public(scripted_run(Design("absent", 6, 2, absent=("none", "query", "target")), answering(P, 6)))
    always = {"positional", "mixed", "no effect"}
    expected = {
        "none": always | {"lexical", "reflexive"},
        "query": always | {"reflexive"},
        "target": always | {"lexical", "absent answer"},
    }
    assert listed(run.effects()) == listed(bindlib.compare(run, run)) == expected
    drawn = [trace.name for trace in run.plot().data if trace.type == "bar"]
    assert drawn.count("lexical") == drawn.count("reflexive") == 2
    lacking = public(scripted_run(Design("absent", 6, 2, absent=("query",)), answering(P, 6)))
    whole = public(scripted_run(Design("crossed", 6, 2), answering(P, 6)))
    assert set(bindlib.compare(whole, lacking)["effect"]) == expected["query"]
    tied = whole.effects(None, P == L, distinct=False)
    assert not {"positional", "lexical"} & set(tied["effect"]) and tied["value"].sum() == pytest.approx(1)
    swaps = public(scripted_run(Design("swaps", 6, 2, 1), answering(pl.coalesce(P, L), 6)))
    assert listed(swaps.effects(None)) == {"PosSwap": always, "LexSwap": {"lexical", "mixed", "no effect"}}


def test_a_comparison_is_paired_where_the_prompts_are_shared_and_its_intervals_cover():
    def run_of(seed, gain):
        def script(patches, rng):
            is_positional = rng.random(len(patches)) < rng.uniform(0.1, 0.8) + gain  # replicates differ widely
            return np.where(is_positional[:, None], one_hot(patches["i_p"], 6), one_hot(patches["i_l"], 6))

        return public(scripted_run(Design("crossed", 6, 2), script, replicates=8, seed=seed))

    def gap(first, second):
        return bindlib.compare(first, second, by=None).filter(effect="positional").row(0, named=True)

    paired = [gap(run_of(seed, 0.1), run_of(seed, 0)) for seed in range(10)]
    apart = gap(run_of(0, 0.1), run_of(1, 0))
    assert all(row["paired"] for row in paired) and not apart["paired"]
    assert sum(row["low"] < 0.1 < row["high"] for row in paired) >= 8 and min(row["low"] for row in paired) > 0
    assert apart["low"] < 0 and apart["value"] == pytest.approx(apart["first"] - apart["second"])


def test_a_fit_to_a_run_has_the_workflows_numbers_and_one_to_an_array_has_no_intervals():
    run = Planted(5).run(3)
    fit, tables = bindlib.fit_mixture(run, max_epochs=30), mixture_scores.tabulate(run, FitSettings(max_epochs=30))
    assert_frame_equal(fit.ablations(), tables["mixture_scores"].drop("error", "freedom"))
    assert fit.jss == pytest.approx(fit.ablations().filter(variant="full", metric="jss")["value"].item())
    assert fit.intervals()["low"].is_not_null().all() and len(fit.plot().data) and len(fit.plot("weights").data)
    bare = bindlib.fit_mixture(run.mean_probabilities(), max_epochs=30)
    assert bare.jss == pytest.approx(fit.jss, abs=1e-5) and bare.intervals()["low"].is_null().all()
    assert "oracle" not in bare.ablations()["variant"] and len(bare.plot().data)


def test_the_top_token_under_a_patch_is_the_stored_one_and_another_model_is_refused(model, run, tmp_path):
    rows = run.patches.drop_nulls("top_token").head(3)
    written = bindlib.generate(model, run, rows, tokens=2)
    assert written["top_tokens"].list.first().to_list() == model._runner.fetched.tokenization.names(rows["top_token"])
    from tests.conftest import save_tiny_model

    with pytest.raises(BindlibError, match="off the run's"):
        bindlib.generate(bindlib.load_model(save_tiny_model(tmp_path, seed=1)), run, [0])


def test_the_package_lists_its_calls_and_its_objects_describe_themselves(model, run):
    assert {"scan", "compare", "generate", "load_model"} <= set(dir(bindlib))
    assert all(getattr(bindlib, name) for name in dir(bindlib))
    assert "4 layers" in repr(model) and "n_groups=5, t_entity=2, layer=2, replicates=3" in repr(run)


def test_the_tour_runs_on_its_real_model():
    notebook = NotebookClient(nbformat.read(ROOT / "docs/tour.ipynb", 4), timeout=900).execute()
    shown = [kind for cell in notebook.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())]
    assert shown.count("application/vnd.plotly.v1+json") == 2 and "top_tokens" in str(notebook.cells[-1].outputs)


def test_the_circuits_notebook_is_its_page_and_finds_a_faithful_circuit_in_gpt2():
    notebook = nbformat.read(ROOT / "docs/circuits.ipynb", 4)
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code").splitlines()
    assert set("".join(examples("circuits.md", "python")).splitlines()) <= set(code)
    checks = """
        largest = dict(circuit.curve.filter(size=64).select("circuit", "value").iter_rows())
        assert largest["found"] > 0.6 > 0.2 > largest["random"], largest
        assert {"8.6 at last", "10.7 at last", "5.5 at giver again"} <= set(circuit.nodes["node"][:20])
    """  # three of the heads that Wang et al. (2022) name
    notebook.cells.append(nbformat.v4.new_code_cell(dedent(checks)))
    cells = NotebookClient(notebook, timeout=900).execute().cells
    shown = [kind for cell in cells for output in cell.get("outputs", ()) for kind in output.get("data", ())]
    assert shown.count("application/vnd.plotly.v1+json") == 2
