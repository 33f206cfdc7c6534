"""A streamed model gives the numbers of a resident one, and holds no more than two blocks."""

import json
import weakref

import numpy as np
import pytest
import torch

from bindlib.designs import draw_replicate
from bindlib.engine import products, room, streaming
from bindlib.engine.loading import load_weights
from bindlib.engine.sources import Files
from bindlib.engine.tail import Tail
from bindlib.errors import BindlibError
from bindlib.running.runner import Runner
from bindlib.store.schemas import digest_of_draw
from bindlib.store.specs import Design, ModelSpec
from tests.datasets import dataset
from tests.engine.families import DEVICE, EXACT, N_LAYERS, STEPPED, draw, execute, logits, network


def saved(folder, family="llama", dtype="bfloat16", **changes):
    network(family, dtype, **changes).save_pretrained(folder, max_shard_size="100KB")
    return Files(folder, None, None)


def load(files, stream, dtype="float32", **options):
    return load_weights(ModelSpec("mine", "mine", dtype=dtype, options=json.dumps(options)), files, DEVICE, stream)


@pytest.fixture
def fetched(monkeypatch):
    """For each group of weights that is fetched: its number, and how many earlier ones are still in memory."""
    fetch, alive, log = streaming.Stream._fetch, [], []

    def watched(stream, group):
        log.append((group, sum(one() is not None for one in alive)))
        alive.append(weakref.ref((weights := fetch(stream, group))[0]))
        return weights

    monkeypatch.setattr(streaming.Stream, "_fetch", watched)
    return log


@pytest.mark.parametrize("family", [*EXACT, *STEPPED])
def test_a_narrow_checkpoint_streamed_in_float32_gives_the_logits_of_a_resident_one(tmp_path, family):
    files, replicate = saved(tmp_path, family), draw(Design("crossed", 3, 2))
    resident, streamed = load(files, False), load(files, True)
    assert streamed.is_streamed and not resident.is_streamed
    assert np.abs(logits(execute(streamed, replicate)) - logits(execute(resident, replicate))).max() < 1e-5
    assert streamed.network.generation_config.eos_token_id == resident.network.generation_config.eos_token_id


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_loading_reads_no_matrix_and_a_pass_holds_two_blocks_at_most(tmp_path, fetched, monkeypatch, family):
    files, read, deferred = saved(tmp_path, family), [], streaming.deferred
    monkeypatch.setattr(
        "bindlib.engine.loading.stream_to", lambda *given: read.append("end") or streaming.stream_to(*given)
    )

    def watched(stored):
        tensor = deferred(stored)
        tensor.fetch = lambda: read.append(stored) or stored
        return tensor

    monkeypatch.setattr("bindlib.engine.checkpoints.deferred", watched)
    execute(load(files, True), draw(Design("crossed", 3, 2)), batch_tokens=32)
    assert read[0] == "end" and {group for group, _ in fetched} > set(range(N_LAYERS))
    assert max(held for _, held in fetched) <= 1


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU widens whole blocks")
@pytest.mark.parametrize("family", ["llama", "gpt2", "mixtral", "mamba"])
def test_large_matrices_are_widened_in_pieces_and_give_the_same_logits(tmp_path, fetched, monkeypatch, family):
    for module in (streaming, products):
        monkeypatch.setattr(module, "WIDENED_AT_ONCE", 200)
    files, replicate = saved(tmp_path, family), draw(Design("crossed", 3, 2))
    resident, streamed = (logits(execute(load(files, stream), replicate)) for stream in (False, True))
    assert np.abs(streamed - resident).max() < 1e-4
    assert bool(fetched) == (family in ("mixtral", "mamba"))  # experts and convolutions are not linear layers


@pytest.mark.parametrize("at_once", [200, streaming.WIDENED_AT_ONCE])
def test_a_gradient_is_that_of_a_resident_model_and_its_graph_holds_no_weight(tmp_path, fetched, monkeypatch, at_once):
    monkeypatch.setattr(streaming, "WIDENED_AT_ONCE", at_once)
    files, prompts, slopes = saved(tmp_path), draw(Design("crossed", 3, 2)).prompts, []
    for stream in (False, True):
        tail = Tail(load(files, stream), prompts, [0])
        states = torch.tensor(tail.states(0)[:4], requires_grad=True)
        tail.logits(0, states, np.arange(4), np.full((4, 1), 7)).sum().backward()
        slopes.append(states.grad)
    assert slopes[0].abs().max() > 0.01 and torch.allclose(*slopes, atol=1e-5)
    assert all(held <= 1 for _, held in fetched) and bool(fetched) == (at_once > 200 or DEVICE != "cpu")


def test_replicates_that_share_a_pass_have_their_own_results_and_fetch_each_block_once(tmp_path, fetched):
    files, drawn = saved(tmp_path), dataset(Design("crossed", 3, 2), n_layers=N_LAYERS, layer=2)
    drawn = [draw_replicate(drawn, at) for at in (0, 1, 1)]  # a scan's chunks have the same ids, too

    def computed(model, count):
        fetched.clear()
        runner = Runner("mine", model.spec, None, lambda: model)
        return [done for _, done in runner.compute(drawn.__getitem__, range(count), "", "")], len(fetched)

    (alone, _), (_, for_one) = computed(load(files, False), 3), computed(load(files, True), 1)
    shared, for_three = computed(load(files, True), 3)
    assert for_three <= for_one + 2  # a block that is fetched ahead may or may not be called off in time
    for ours, theirs in zip(shared, alone, strict=True):
        assert np.abs(logits(ours) - logits(theirs)).max() < 1e-4 and digest_of_draw(ours) == digest_of_draw(theirs)
        assert ours.patches["top_token"] == theirs.patches["top_token"]
        assert ours.prompts["correct"] == theirs.prompts["correct"]


def test_weights_of_several_dtypes_and_a_tied_head_are_widened_exactly(tmp_path):
    mixed = network("llama", "bfloat16", tie_word_embeddings=True)
    mixed.model.layers[1].mlp.float().up_proj.weight.data += 1e-4
    torch.save(mixed.state_dict(), tmp_path / "pytorch_model.bin")
    mixed.config.save_pretrained(tmp_path)
    resident, streamed = (load(Files(tmp_path, None, None), stream).network for stream in (False, True))
    assert all(torch.equal(streamed.get_parameter(name), weight) for name, weight in resident.named_parameters())
    assert streamed.lm_head.weight is streamed.model.embed_tokens.weight


@pytest.mark.parametrize(("left", "streams"), [(1e12, False), (1e9, True)])
def test_auto_streams_what_would_not_fit_and_says_so(tmp_path, monkeypatch, capsys, left, streams):
    monkeypatch.setattr(room, "room_on", lambda _: left)
    assert load(saved(tmp_path), "auto").is_streamed == streams == ("are streamed" in capsys.readouterr().err)


def test_what_can_be_neither_mapped_nor_held_is_refused_before_it_is_loaded(tmp_path, monkeypatch):
    files = saved(tmp_path)
    assert load(files, True, use_safetensors=True).is_streamed  # from the host's memory
    monkeypatch.setattr(room, "room_on", lambda _: 1000)
    with pytest.raises(BindlibError, match="Only a plain checkpoint"):
        load(files, "auto", use_safetensors=True)


def test_a_weight_that_is_missing_or_is_changed_in_place_is_refused(tmp_path):
    with pytest.raises(BindlibError, match="lacks 9 weights"):
        load(saved(tmp_path), True, num_hidden_layers=N_LAYERS + 1)
    with pytest.raises(BindlibError, match="changes its own weights"):
        load(saved(tmp_path), True).blocks[0].mlp.up_proj.weight.mul_(2)


def test_the_room_on_the_host_heeds_the_limit_of_the_process(monkeypatch):
    if not room.psutil.LINUX:
        pytest.skip("only Linux enforces it")
    used = room.psutil.Process().memory_info().data
    limits = {room.psutil.RLIMIT_DATA: used + 10**8}
    monkeypatch.setattr(room.psutil.Process, "rlimit", lambda _, kind: (limits.get(kind, room.psutil.RLIM_INFINITY),))
    assert room.room_on("cpu") == pytest.approx(10**8, rel=0.2)
