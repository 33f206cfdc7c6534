from pathlib import Path

import pytest

from bindlib.errors import BindlibError
from bindlib.study.config import validate
from bindlib.study.overlays import merge_config

MODEL = "models: {m: {source: org/m, %s}}"


@pytest.fixture
def read(tmp_path):
    def read(text, *values, encoding="utf-8", name="mine.yaml"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return validate(merge_config([Path(tmp_path, name)], values))

    return read


@pytest.mark.parametrize("revision", ["1.10", "0123456", "12e4567", "2024-01-01", "no", "1_000", "12:30"])
def test_a_revision_keeps_its_spelling_in_a_file_and_on_the_command_line(read, revision):
    assert read(MODEL % f"revision: {revision}").models["m"].revision == revision
    assert read("", f"models={{m: {{source: org/m, revision: {revision}}}}}").models["m"].revision == revision


def test_null_false_and_numbers_mean_the_same_on_the_command_line(read):
    settings = "revision: null, trust_remote_code: no, options: {a: false, b: 1e-5, c: [1, '1', 0.10], d: null}"
    for model in (read(MODEL % settings), read(MODEL % "revision: x", (MODEL % settings).replace(": ", "=", 1))):
        assert model.models["m"].revision is None and not model.models["m"].trust_remote_code
        assert model.models["m"].options == {"a": False, "b": 1e-5, "c": [1, "1", 0.1], "d": None}


@pytest.mark.parametrize(
    "text", ["", "# nothing\n", "study:\n#  n_groups: 6\n", "\ufeff---\r\nmodels:\r\n  smollm2-360m:\r\n"]
)
def test_an_empty_overlay_or_section_changes_nothing(read, text):
    assert read(text) == validate(merge_config([]))


def test_an_overlay_of_one_model_leaves_its_alias_alone(read):
    models = read("models: {a: &a {source: org/a}, b: *a, c: {<<: *a, layer: 010}}", "models={a: {layer: 3}}").models
    assert [models[name].layer for name in "abc"] == [3, "auto", 10]


def test_json_may_be_indented_with_tabs(read):
    assert read('{\n\t"seed": 3\n}', name="mine.json").seed == 3


def bomb(levels):
    text = "&a0 [x, x, x, x]"
    for level in range(1, levels):
        text = f"&a{level} [{text}" + f", *a{level - 1}" * 8 + "]"
    return text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("study: {n_groups: 6}\nseed: 0\nstudy: {replicates: 4}", "line 3, the key 'study' is given twice"),
        (MODEL % "layer: off", "`models.m.layer` is 'off'"),
        (MODEL % "layer: false", "`models.m.layer` is 'false'"),
        ("seed: true", "`seed` is 'true'"),
        (MODEL % "instruction: “Be brief.”", "curly quotes"),
        (f"seed: {bomb(30)}", "aliases expand past the limit"),
        ("seed: &a [*a]", "without end"),
        ("seed: " + "[" * 5000, "without end"),
        ("seed: !!python/object/apply:os.getcwd []", "line 1"),
        ("- seed", "not a YAML mapping"),
        ("seed: 1\n---\nseed: 2", "line 2"),
    ],
    ids=lambda text: text[:30],
)
def test_what_yaml_would_misread_is_refused(read, text, message):
    with pytest.raises(BindlibError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_refused(read, encoding):
    with pytest.raises(BindlibError, match=r"mine\.yaml.*Save it as UTF-8"):
        read("# café\nseed: 1", encoding=encoding)


def test_a_dotted_key_is_shown_the_form_that_works(read):
    with pytest.raises(BindlibError, match=r"--config 'study=\{n_groups: 6\}'"):
        read("", "study.n_groups=6")
    assert read("", "study={n_groups: 6}").study.n_groups == 6


def test_a_value_without_a_type_is_a_number_or_truth_value_only_if_it_looks_like_one(read):
    given = read(MODEL % "template_arguments: {a: no, b: 'no', c: 2024-01-01, d: [null, -1.5e3], e: 1.2.3e4, on: .5}")
    expected = {"a": False, "b": "no", "c": "2024-01-01", "d": [None, -1500.0], "e": "1.2.3e4", "on": 0.5}
    assert given.models["m"].template_arguments == expected
