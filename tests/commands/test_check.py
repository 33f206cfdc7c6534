from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bindlib.cli import app
from bindlib.commands.check import check
from bindlib.commands.project import merged_config
from bindlib.engine import executor
from bindlib.study.config import validate


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(*arguments):
    return CliRunner().invoke(app, ["check", *arguments], catch_exceptions=False)


def test_a_random_model_is_exact_but_not_worth_a_study():
    checked = check(validate(merged_config()), "random:tiny", n_groups=8)
    assert 0 < checked.error < 1e-4
    assert list(checked.by_style) == ["paper", "prefill", "completion"]
    assert checked.advice.startswith("Not worth starting")
    assert not list(Path().iterdir())

    def advice(accuracy, interval, mass=0.9):
        better = replace(checked.by_style["prefill"], accuracy=accuracy, interval=interval, mass=mass)
        return replace(checked, by_style=checked.by_style | {"prefill": better}).advice

    assert advice(0.9, [0.8, 1]) == "Worth starting: its best accuracy is 0.90, with `prompt: prefill`."
    assert advice(0.9, [0.8, 1], mass=0.0002).startswith("Not worth starting")
    assert "with a warning" in advice(0.6, [0.4, 0.8]) and "leave it open" in advice(0.6, [0.4, 0.8])


def test_a_name_in_the_config_brings_its_settings_and_options_replace_them():
    Path("config.yaml").write_text("models: {mine: {source: 'random:tiny', form: bare, dtype: float16}}")
    result = invoke("mine", "--task", "music", "--t-entity", "1", "--n-groups", "3", "--engine", "reference")
    assert "music, t_entity 1, n 3" in result.stdout and "not tried" in result.stdout
    assert result.stdout.count(" bare ") == 3 and "shares its first token" in result.stdout


def test_a_fast_path_that_errs_only_on_patched_rows_is_found(monkeypatch):
    def spoiled(model, tokens, rows, batch_tokens):
        readings = run_fast(model, tokens, rows, batch_tokens)
        readings.logits[rows.edits.any(axis=1)] += 0.1
        return readings

    run_fast = executor.run_fast
    monkeypatch.setattr(executor, "run_fast", spoiled)
    output = invoke("random:tiny", "--n-groups", "4").stdout
    assert "Fast path: refused" in output and "0.1 off" in output and "engine: reference" in output


@pytest.mark.parametrize(
    ("arguments", "named"),
    [(["--dtype", "int4"], "dtype"), (["--t-entity", "0"], "t_entity"), (["--n-groups", "0"], "n_groups")],
)
def test_a_bad_option_is_named(arguments, named):
    result = invoke("random:tiny", *arguments)
    assert result.exit_code == 1 and named in result.stderr
