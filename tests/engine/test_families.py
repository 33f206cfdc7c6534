import numpy as np
import pytest

from bindlib.engine.limits import Inexact
from bindlib.errors import BindlibError
from bindlib.store.specs import Design
from tests.engine.families import EXACT, WINDOW, draw, execute, hook_loop, logits, model

SWEEP = Design("crossed", 5, 2, contexts=2, layer_step=1)


@pytest.mark.parametrize("family", EXACT)
def test_the_fast_engine_equals_a_hook_loop_at_every_layer(family):
    examined, replicate = model(family), draw(SWEEP)
    rows = np.arange(0, len(replicate.patches), 3)
    ours = logits(execute(examined, replicate, batch_tokens=100))[rows]
    assert np.abs(ours - hook_loop(examined, replicate, rows)).max() < 1e-4
    assert ours.std(axis=0).min() > 0.01  # or the comparison would be empty


@pytest.mark.parametrize(
    "change", [{"attn_logit_softcapping": None}, {"final_logit_softcapping": None}, {"sliding_window": 4096}]
)
def test_gemmas_caps_and_window_bite_in_these_tests(change):
    replicate = draw(SWEEP)
    assert min(map(len, replicate.prompts["token_ids"].to_pylist())) > 2 * WINDOW
    with_it, without = (logits(execute(model("gemma2", **changes), replicate)) for changes in ({}, change))
    assert np.abs(with_it - without).max() > 0.01


@pytest.mark.parametrize(("limit", "exact"), [(16, False), (512, True)])
def test_rotary_frequencies_that_follow_the_length_are_refused_past_their_limit(limit, exact):
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    examined, replicate = model("llama", rope_parameters=rope, max_position_embeddings=limit), draw(SWEEP)
    if exact:
        assert np.abs(logits(execute(examined, replicate))[[0]] - hook_loop(examined, replicate, [0])).max() < 1e-4
    else:
        with pytest.raises(Inexact, match="past 16 tokens"):
            execute(examined, replicate)


def test_a_model_with_several_residual_streams_is_refused_on_both_paths():
    sizes = {"vocab_size_per_layer_input": 2700, "hidden_size_per_layer_input": 8, "laurel_rank": 4}
    sizes |= {"num_kv_shared_layers": 0, "activation_sparsity_pattern": [0.0] * 4, "head_dim": 8}
    for engine in ("fast", "reference"):
        with pytest.raises(BindlibError, match="no single residual stream"):
            model("gemma3n_text", engine, **sizes)
