"""The ways in which patching tools give a plausible wrong number, or leave a model broken."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from bindlib.engine import executor, forest_pass
from bindlib.engine.interface import MaskRule
from bindlib.engine.limits import Inexact
from bindlib.engine.loading import load_weights
from bindlib.engine.sources import locate
from bindlib.errors import BindlibError
from bindlib.store.specs import Design, ModelSpec
from tests.engine.families import draw, execute, hook_loop, logits, model

GRID = Design("crossed", 4, 2)


def test_running_a_then_b_then_a_gives_the_same_a():
    runner, first, other = executor.Executor(model("gemma2")), draw(GRID), draw(GRID, "music")
    before, _, after = (logits(runner.run(replicate)) for replicate in (first, other, first))
    assert np.array_equal(before, after)


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_a_logit_that_is_not_finite_fails(engine):
    examined = model("llama", engine)
    examined.network.model.norm.weight.data[0] = torch.inf
    with pytest.raises(BindlibError, match="not finite"):
        execute(examined, draw(Design("paired", 4, 2, pairs=2)))


@pytest.mark.parametrize("family", ["qwen2", "gemma2"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_half_precision_stays_near_float32_and_has_no_ties(family, dtype, engine):
    half, replicate = model(family, engine), draw(GRID)
    half.network.to(getattr(torch, dtype))
    ours = logits(execute(replace(half, spec=replace(half.spec, dtype=dtype)), replicate))
    assert 0 < np.abs(ours - logits(execute(model(family), replicate))).mean() < 0.1
    assert all(len(set(row)) == len(row) for row in ours)


@pytest.mark.parametrize("family", ["qwen2", "gemma2"])
def test_scores_beyond_the_range_of_float16_are_safe(family):
    examined, replicate = model(family, dtype="float16"), draw(GRID)
    attention = examined.blocks[0].self_attn
    for projection in (attention.q_proj, attention.k_proj):
        projection.register_forward_hook(lambda _, __, output: torch.full_like(output, 200))
    if family == "qwen2":  # Gemma's cap hides the overflow from stock attention
        assert not np.isfinite(hook_loop(examined, replicate, [0])).all()
    assert np.isfinite(logits(execute(examined, replicate))).all()


@pytest.mark.parametrize("forgotten", [{"softcap": None}, {"scaling": 1.0}])
def test_the_check_in_every_job_stops_a_fast_path_that_is_broken(monkeypatch, forgotten):
    read = forest_pass.scoring_of
    monkeypatch.setattr(forest_pass, "scoring_of", lambda *given: replace(read(*given), **forgotten))
    with pytest.raises(Inexact, match="off a whole pass"):
        execute(model("gemma2"), draw(GRID))


def test_an_unknown_argument_of_attention_is_left_to_the_models_own_code():
    examined = model("llama")
    examined.blocks[1].self_attn.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"indices": torch.zeros(1)}), with_kwargs=True
    )
    ours = logits(execute(examined, replicate := draw(GRID)))
    assert (
        not examined.findings.is_separable and np.abs(ours[:3] - hook_loop(examined, replicate, [0, 1, 2])).max() < 1e-4
    )


def test_a_model_is_clean_after_a_failure(monkeypatch):
    examined, replicate = model("llama"), draw(GRID)
    before = hook_loop(examined, replicate, [0])
    monkeypatch.setattr(forest_pass, "attend", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        execute(examined, replicate)
    assert np.array_equal(hook_loop(examined, replicate, [0]), before)
    assert not any("forward" in vars(part) or part._forward_pre_hooks for part in examined.network.modules())


def test_out_of_memory_halves_the_batch_and_goes_on():
    examined, replicate = model("llama"), draw(GRID)
    expected, limit = logits(execute(examined, replicate)), [50]

    def allocate(_, args):
        if args[0].shape[1] > limit[0]:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    examined.blocks[1].mlp.register_forward_pre_hook(allocate)
    runner = executor.Executor(examined, 256)
    np.testing.assert_allclose(logits(runner.run(replicate)), expected, atol=1e-4)
    assert runner.batch_tokens in (32, 64)
    limit[0] = 4
    with pytest.raises(BindlibError, match="runs out of memory"):
        runner.run(replicate)


def test_a_model_with_blocks_and_head_on_disk_gives_the_same_logits_twice(tmp_path):
    examined, replicate = model("llama"), draw(GRID)
    examined.network.save_pretrained(tmp_path / "model")
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.norm", "model.layers.0"], "cpu")
    places |= dict.fromkeys(["model.layers.1", "model.layers.2", "model.layers.3", "lm_head"], "disk")
    files = locate(str(tmp_path / "model"))
    spread = load_weights(ModelSpec("", ""), files, device_map=places, offload_folder=tmp_path / "offload")
    assert spread.network.lm_head.weight.is_meta
    for _ in range(2):
        np.testing.assert_allclose(logits(execute(spread, replicate)), logits(execute(examined, replicate)), atol=1e-5)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


def test_memory_grows_in_step_with_a_prompts_length_check_included():
    examined, sizes = model("gemma2", num_hidden_layers=3, max_position_embeddings=8192), []
    for gap in (300, 1200):
        with LargestTensor() as watch:
            execute(examined, draw(Design("paired", 3, 2, pairs=1, filler_tokens=gap)), 256)
        sizes.append(watch.size)
    assert sizes[1] < 5 * sizes[0]  # the square would give 16


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_gpu_gives_the_logits_of_the_cpu(family):
    examined, replicate = model(family), draw(Design("crossed", 5, 2).changed(cut_target=True))
    expected = logits(execute(examined, replicate))
    on_cpu = replace(examined, network=examined.network.cpu(), device=torch.device("cpu"))
    np.testing.assert_allclose(logits(execute(on_cpu, replicate)), expected, atol=1e-4)


def test_a_replicate_that_was_planned_ahead_gives_the_same_logits_even_if_the_batch_has_shrunk_since():
    runner, other = executor.Executor(model("gemma2"), 256), draw(GRID, "music")
    expected = logits(runner.run(other))
    ahead, outdated = runner.prepare(other), runner.prepare(other)
    assert ahead.plan and np.array_equal(logits(runner.run(ahead)), expected)
    runner.batch_tokens = 64
    np.testing.assert_allclose(logits(runner.run(outdated)), expected, atol=1e-4)
    assert outdated.plan.originals  # it was not used


def test_masks_are_built_as_often_however_many_blocks_there_are_and_tiles_have_few_shapes(monkeypatch):
    allows, attend, built, shapes = MaskRule.allows, forest_pass.attend, [], set()
    monkeypatch.setattr(MaskRule, "allows", lambda *given: built.append(1) or allows(*given))
    monkeypatch.setattr(forest_pass, "attend", lambda *given: shapes.add(given[3].shape[1:]) or attend(*given))
    counts = []
    for depth in (8, 16):
        execute(model("gemma2", num_hidden_layers=depth), draw(Design("crossed", 8, 2), layer=3))
        counts.append(len(built) - sum(counts))
    assert counts[0] == counts[1] and {height for height, _ in shapes} == {64} and len(shapes) <= 6
