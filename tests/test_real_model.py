"""The default model, downloaded from the hub."""

import json

import numpy as np
import polars as pl
import pytest

import bindlib
from bindlib.store.schemas import Replicate, matrix
from tests.engine.families import hook_loop
from tests.workflow.project import Project

pytestmark = pytest.mark.xdist_group("real")


def test_the_engine_equals_a_hook_loop_on_the_real_model():
    model = bindlib.load_model("HuggingFaceTB/SmolLM2-360M-Instruct", prompt="completion", device="cpu")
    done: Replicate = bindlib.patch_grid(model, "boxes", n_groups=5, t_entity=2, layer=24, replicates=1).sources[0]
    rows = np.arange(3, 125, 20)
    assert np.abs(matrix(done.patches["logits"])[rows] - hook_loop(model._runner.load(), done, rows)).max() < 1e-4


def test_a_small_study_finds_a_late_layer_at_which_the_first_position_is_retrieved_by_position(tmp_path):
    small = {"study": {"n_groups": 6, "replicates": 3}, "gate": {"replicates": 3, "contexts": 1}}
    project = Project(tmp_path, small | {"localization": {"replicates": 2, "contexts": 3}}, preset=None)
    project.build("effects_by_position")
    found = json.loads(next(project.results.glob("runs/smollm2-360m/boxes/localize-*.json")).read_text())
    assert 20 <= found["layer"] <= 26 and len(found["commit"]) == 40

    # The plotted share, counted again from the stored logits.
    rows = bindlib.load_run(project.results, "grid").patches
    rows = rows.filter(pl.concat_list("i_p", "i_l", "i_r", "i_query").list.n_unique() == 4, i_p=0)
    share = (rows["logits"].list.arg_max() == 0).mean()
    plotted = project.numbers("effects_by_position").filter(i_p=0, effect="positional")["value"].item()
    assert plotted == pytest.approx(share) and share > 0.5
