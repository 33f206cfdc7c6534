import gc
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import torch
from transformers import AutoModelForCausalLM

import bindlib
from bindlib.running.evaluator import Evaluator
from bindlib.store.specs import Design, Prompting
from bindlib.study.config import GateConfig
from tests.datasets import load_task


@pytest.fixture(scope="module")
def model(tiny_folder):
    return bindlib.load_model(tiny_folder, prompt="completion")


def test_the_calls_chain_from_a_folder_to_a_fit(model):
    run = bindlib.patch_grid(model, "boxes", n_groups=5, t_entity=2, layer=2, replicates=2, seed=0)
    assert len(run.patches) == 2 * 5**3 and run.prompts["prompt_id"].is_unique().all()
    means = run.mean_probabilities()
    cell = np.array(run.patches.filter(i_p=1, i_l=2, i_r=4)["logits"].to_list())
    np.testing.assert_allclose(means[1, 2, 4], torch.tensor(cell).softmax(1).mean(0), atol=1e-6)
    assert 0 < bindlib.fit_mixture(means, max_epochs=20).jss <= 1
    originals = run.prompts.filter(pl.col("prompt_id").is_in(run.patches["original_id"].implode()))
    assert (originals["correct"] == (originals["clean_logits"].list.arg_max() == originals["query_group"])).all()


@torch.no_grad()
def test_several_offsets_are_patched_together(tiny_folder):
    model = bindlib.load_model(tiny_folder, prompt="paper", offsets=[-1, -4, -6])
    run, network = (
        bindlib.patch_grid(model, n_groups=4, layer=1, replicates=1),
        AutoModelForCausalLM.from_pretrained(tiny_folder),
    )
    row, at = run.patches.row(30, named=True), [-1, -4, -6]
    original, other = (run.prompts.row(row[name], named=True) for name in ("original_id", "counterfactual_id"))
    states = network(torch.tensor([other["token_ids"]]), output_hidden_states=True).hidden_states[1]
    with network.model.layers[1].register_forward_pre_hook(lambda _, args: args[0].__setitem__((0, at), states[0, at])):
        logits = network(torch.tensor([original["token_ids"]])).logits[0, -1]
    np.testing.assert_allclose(row["logits"], logits[original["candidate_ids"]], atol=1e-4)


def test_a_random_model_has_no_binding_layer_and_says_so(model):
    found = bindlib.localize(model, "boxes", n_groups=6, t_entity=2, seed=0)
    assert found.layer is None and "binding layer" in found.failure


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layer": 4}, "layers 0 to 3"),
        ({"layer": -1}, "layers 0 to 3"),
        ({"layer": None}, "layer is None"),
        ({"n_groups": 27}, "has 26"),
        ({"t_entity": 0}, "t_entity is 0"),
        ({"replicates": 0}, "`replicates` is 0"),
        ({"design": "swaps"}, "'crossed' or 'paired'"),
        ({"task": "bxs"}, "no task 'bxs'"),
    ],
)
def test_a_bad_argument_is_named(model, arguments, message):
    with pytest.raises(bindlib.BindlibError, match=message):
        bindlib.patch_grid(model, **{"layer": 1, "n_groups": 4} | arguments)


@pytest.mark.parametrize(("form", "written"), [("spaced", " {}"), ("bare", "{}")])
def test_the_scored_form_is_the_one_that_the_model_writes(tiny_folder, form, written):
    model, boxes = bindlib.load_model(tiny_folder, prompt="paper"), load_task("boxes")
    runner = model._runner
    tokens = [ids[0] for ids in runner.fetched.tokenization.pieces([written.format(box) for box in boxes.pools[1]])]
    head = runner.load().network.lm_head
    head.bias = torch.nn.Parameter(torch.zeros(head.out_features).index_fill(0, torch.tensor(tokens), 30))
    evaluator = Evaluator(runner, model._settings, GateConfig(replicates=1), 20)
    found = evaluator.clean(boxes, 2, "paper")
    assert found.dataset.prompting.form == form and found.mass > 0.5
    other = model._settings.model_copy(update={"form": "bare" if form == "spaced" else "spaced"})
    assert replace(evaluator, settings=other).clean(boxes, 2, "paper").mass < 1e-6


def test_a_prompt_longer_than_the_context_is_refused_with_both_lengths_unless_allowed(tiny_folder):
    short = {"prompt": "completion", "options": {"max_position_embeddings": 30}}
    with pytest.raises(bindlib.BindlibError, match=r"has 43 tokens, but the context of .* is 30"):
        bindlib.patch_grid(bindlib.load_model(tiny_folder, **short), n_groups=5, layer=1)
    allowed = bindlib.load_model(tiny_folder, beyond_context=True, **short)
    assert len(bindlib.patch_grid(allowed, n_groups=5, layer=1, replicates=1).patches) == 125


def test_a_job_holds_no_more_tables_or_tensors_after_ten_times_the_replicates(model, tmp_path, monkeypatch):
    tables, tensors, runner = [], [], replace(model._runner, results=tmp_path)

    def measure(numbers, *_, **__):
        for done, number in enumerate(numbers, 1):
            yield number
            tables.append(pa.total_allocated_bytes() - before)
            if done in (3, 30):
                tensors.append(sum(type(item) is torch.Tensor for item in gc.get_objects()))

    monkeypatch.setattr("bindlib.running.runner.counted", measure)
    gc.collect()
    before = pa.total_allocated_bytes()
    runner.run(runner.dataset(load_task("boxes"), Design("crossed", 8, 2), Prompting("completion"), 2), range(30))
    assert tensors[1] <= tensors[0] and 0 < min(tables[-5:]) < 3 * max(tables[:3])


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, bindlib; assert not {'torch', 'polars'} & set(sys.modules)"
    code += "; import bindlib.study.study; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_numpy_integers_serve_as_arguments(model):
    four, two, one = np.array([4, 2, 1])
    run = bindlib.patch_grid(model, n_groups=four, t_entity=two, layer=one, replicates=one, seed=one)
    assert run.patches.equals(bindlib.patch_grid(model, n_groups=4, t_entity=2, layer=1, replicates=1, seed=1).patches)


def test_memory_limits_reach_transformers_with_their_gpus_numbers(tiny_folder, monkeypatch):
    load, given = AutoModelForCausalLM.from_pretrained, []
    monkeypatch.setattr(
        AutoModelForCausalLM, "from_pretrained", lambda *a, max_memory, **k: given.append(max_memory) or load(*a, **k)
    )
    bindlib.load_model(tiny_folder, options={"max_memory": {0: "1GiB", "cpu": "2GiB"}})
    assert given == [{0: "1GiB", "cpu": "2GiB"}]
    with pytest.raises(bindlib.BindlibError, match="give mappings"):
        bindlib.load_model(tiny_folder, options={"quantization_config": object()})


def test_a_grid_and_a_scan_patch_within_a_basis():
    model, sizes = bindlib.load_model("random:tiny", "completion"), {"layer": 2, "n_groups": 4, "replicates": 1}
    width = model._runner.fetched.width
    skewed = np.random.default_rng(0).normal(size=(width, width))  # it spans everything, and is not orthonormal
    whole, spanning, part = (bindlib.patch_grid(model, **sizes, basis=basis) for basis in (None, skewed, skewed[:, :3]))
    logits = [np.array(run.patches["logits"].to_list()) for run in (whole, spanning, part)]
    assert np.abs(logits[0] - logits[1]).max() < 1e-4 < np.abs(logits[0] - logits[2]).max()
    assert len(bindlib.generate(model, part, [5], tokens=1)) == 1  # which compares its logits with the run's

    pairs = [{"original": "The pen is in Box A", "counterfactual": "The key is in Box B", "answers": [" A", " B"]}]
    scans = [bindlib.scan(model, pairs, basis=basis).rows["logits"].to_list() for basis in (None, skewed, skewed[:, 0])]
    assert np.abs(np.subtract(*scans[:2])).max() < 1e-4 < np.abs(np.subtract(*scans[1:])).max()
    for basis, cause in ((skewed[:3], "has the shape"), (skewed[:, [0, 0]], "not independent"), ("x", "is a str")):
        with pytest.raises(bindlib.BindlibError, match=cause):
            bindlib.scan(model, pairs, basis=basis)
    with pytest.raises(bindlib.BindlibError, match="residual stream"):
        bindlib.scan(model, pairs, "heads", basis=skewed)
