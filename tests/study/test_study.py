import json

import pytest

from bindlib.errors import BindlibError
from bindlib.study.config import Config
from bindlib.study.records import frozen_path, record, thaw
from tests.studies import BUILT_IN, FIGURES, PRESETS, ROOT, study


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(**settings):
    return {"models": {"smollm2-360m": settings}}


@pytest.mark.parametrize(
    ("overlay", "message"),
    [
        ({"sede": 1}, "no setting `sede`. Did you mean 'seed'"),
        ({"study": {"replicate": 3}}, "no setting `study.replicate`. Did you mean 'replicates'"),
        ({"fit": {"learnig_rate": 1}}, "no setting `fit.learnig_rate`. Did you mean 'learning_rate'"),
        ({"fit": {"learning_rate": -1}}, "learning_rate is -1.0, but must be a number above 0"),
        ({"fit": {"positional": "bumb"}}, "`fit.positional` is 'bumb'. It should be 'density' or 'bump'"),
        (model(promt="paper"), "no setting `models.smollm2-360m.promt`"),
        (model(layer="first"), "`models.smollm2-360m.layer` is 'first'. It should be a valid integer.*'auto'"),
        (model(offsets=[0]), "offsets.0` is 0"),
        (model(source="./nowhere/at/all"), "./nowhere/at/all does not exist"),
        (model(gpus=3, gpus_per_copy=2), "gpus` is 3. Make it a multiple"),
        ({"models": {"mine": {}}}, "`models.mine.source` is missing"),
        ({"study": {"models": ["smollm"]}}, "`study.models` names 'smollm'.*Choose from"),
        ({"study": {"tasks": ["box"]}}, "`study.tasks`: There is no task 'box'.*boxes"),
        ({"study": {"t_entity": [3]}}, r"t_entity is 3, but boxes has only 1 \(object\), 2 \(box\)"),
        ({"study": {"n_groups": 27}}, "n_groups is 27.*'box' of boxes has 26. Lower n_groups"),
        ({"study": {"n_groups": 2}}, "`study.n_groups` is 2. It should be greater than or equal to 3"),
        ({"study": {"replicates": 10**6}}, "`study.replicates` is 1000000.*10000"),
        ({"experiments": {"groupcount": []}}, "no setting `experiments.groupcount`. Did you mean 'group_count'"),
        ({"experiments": {"grid": [{"n_group": 3}]}}, "no setting `experiments.grid.n_group`. Did you mean"),
        ({"experiments": {"grid": {"n_group": 3}}}, "no setting `experiments.grid.n_group`. Did you mean"),
        ({"experiments": {"grid": [{"radius": 3}]}}, "no setting `experiments.grid.radius`"),
        ({"experiments": {"grid": [{"pairs": 3}]}}, "needs `design: paired`"),
        ({"experiments": {"probes": [{"models": ["x"]}]}}, "`experiments.probes.models` names 'x'"),
    ],
)
def test_a_bad_setting_is_named_with_its_value_and_a_remedy(overlay, message):
    with pytest.raises(BindlibError, match=message):
        study(overlay)


def test_a_token_in_the_config_is_refused_and_not_repeated():
    with pytest.raises(BindlibError, match="HF_TOKEN") as caught:
        study(model(options={"token": "hf_secret"}))
    assert "hf_secret" not in str(caught.value)


def test_an_experiment_too_large_for_a_pool_spoils_only_itself():
    planned = study({"experiments": {"group_count": [{"n_groups": [5, 30]}]}})
    assert list(planned.faults) == ["group_count"] and planned.requests["grid"]


@pytest.mark.parametrize("preset", sorted(PRESETS.glob("*.yaml")), ids=lambda path: path.stem)
def test_each_preset_gives_every_figure_something_to_draw(preset):
    planned = study(preset)
    assert not planned.faults and all(planned.needs(name) or planned.beside(name) for name in FIGURES)


def test_a_file_in_the_experiments_folder_is_all_that_makes_an_experiment():
    files = ROOT.glob("bindlib/experiments/[a-z]*")
    assert {path.stem for path in files} == BUILT_IN.experiments.keys()


def test_figures_that_need_the_same_run_share_it_and_shards_never_overlap():
    planned = study({"experiments": {"group_count": [{"n_groups": [5, 10], "replicates": 4}]}})
    (grid,) = planned.requests["grid"]
    for name in ("group_count", "across_tasks", "across_models", "agreement", "design_control", "paraphrases"):
        assert grid.run in [request.run for request in planned.requests[name]]
    assert [shard.replicates for shard in planned.shards[grid.run]] == [range(4), range(4, 6), range(6, 20)]


def test_another_task_cannot_move_the_layer():
    before, after = (study(overlay).models["smollm2-360m"] for overlay in ({}, {"study": {"tasks": ["music"]}}))
    assert before.localized == after.localized


def test_a_job_sees_the_study_as_it_was_when_the_build_began():
    record(planned := study(PRESETS / "test.yaml"))
    assert list(thaw(frozen_path(planned)).jobs) == list(planned.jobs)


def test_the_json_schema_is_the_one_that_the_code_generates():
    assert json.loads((ROOT / "workflow/schemas/config.schema.json").read_text()) == Config.model_json_schema()
