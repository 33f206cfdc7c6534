import unicodedata

import pytest

from bindlib.errors import BindlibError
from bindlib.store.specs import Design
from bindlib.store.text import MAX_FILE_BYTES
from bindlib.tasks.files import builtin_tasks, load_task

TASK = """\
roles:
  pet: [no, on, 007, "<b>", "{0}", "$(x)", "=1+1", null]
  town: towns.txt
clause: "{pet} lives in {town}"
separator: "; "
end: "."
targets:
  pet: {question: "Who lives in {town}?", stem: "In {town} lives"}
  town: {question: "Where does {pet} live?", stem: "{pet} lives in"}
"""
TOWNS = "Zürich\nSão Paulo\nOslo\n"


def write(folder, task=TASK, towns=TOWNS, encoding="utf-8"):
    (folder / "towns.txt").write_bytes(towns.encode(encoding))
    (folder / "pets.yaml").write_bytes(task.encode(encoding))
    return folder / "pets.yaml"


def test_a_list_may_lie_in_the_home_folder_or_have_a_name_that_begins_with_a_tilde(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    (home / "far.txt").write_text("Lima\nQuito\n")
    (tmp_path / "~old.txt").write_text("It rains.\n")
    task = load_task(write(tmp_path, TASK.replace("towns.txt", "~/far.txt") + "fillers: ~old.txt\n"))
    assert task.pools[1] == ("Lima", "Quito") and task.fillers == ("It rains.",)


def test_words_that_yaml_would_convert_stay_words(tmp_path):
    pets, towns = load_task(write(tmp_path)).pools
    assert pets == ("no", "on", "007", "<b>", "{0}", "$(x)", "=1+1", "null")
    assert towns == ("Zürich", "São Paulo", "Oslo")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "  \n\n"),
        lambda text: text.replace("Oslo", " \tOslo\u00a0").replace("São P", "São  P"),
        lambda text: unicodedata.normalize("NFD", text),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_task(tmp_path, save):
    assert load_task(write(tmp_path, save(TASK), save(TOWNS))) == load_task(write(tmp_path))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Oslo", "Oslo\noslo", r"\(towns.txt\) has 'oslo' twice"),
        ("Oslo", "On", "'On' is in the pools 'pet' and 'town'"),
        ("Oslo", "Oslo\t5", "several columns"),
        ("Who lives in {town}?", "Who lives there?", "omits {town}"),
        ("Who lives in {town}?", "Does {pet} live in {town}?", "names its own answer"),
        ("Where does {pet} live?", "Does {pet} live in Oslo?", "names a possible answer, 'Oslo'"),
        ("In {town} lives", "In {town} {city} lives", "{city}, not a role"),
        ('"{pet} lives in {town}"', '"{pet} lives"', "must name each role once"),
        ("separator:", "seperator:", "unknown key 'seperator'"),
        ('end: "."', 'end: "."\nend: "!"', "'end' is given twice"),
        ("towns.txt", "cities.txt", "cities.txt, which is not there"),
        ('"{0}"', "{0}", "Put it in quotes"),
        ("  town: towns.txt\n", "", "2 to 8 roles"),
        ("roles:", "roles: [", "line"),
        ('"; "', "“; ”", "curly quotes"),
        ('end: "."', "end: null", "`end` is null"),
        ('end: "."', 'end: "."\nspace:', "`space` has no value"),
        ("Oslo", "Oslo,", "ends in ','"),
        ("Oslo", '"Oslo"', "with its quotes"),
        (TOWNS, "Zürich;1\nLima;2\nOslo;3", "several columns"),
        ("Zürich", "Town\nZürich", "'Town' at its top"),
        ("Zürich", "My list\ntowns\nZürich", "'towns' at its top"),
        ("Zürich", "# places\nZürich", "looks like a header"),
        ("Zürich", "places\nZürich\nLima", "looks like a header"),
    ],
)
def test_a_fault_is_reported_with_its_file_and_entry(tmp_path, old, new, message):
    with pytest.raises(BindlibError, match=message) as caught:
        load_task(write(tmp_path, TASK.replace(old, new), TOWNS.replace(old, new)))
    assert "pets.yaml" in str(caught.value)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_and_not_misread(tmp_path, encoding):
    with pytest.raises(BindlibError, match="Save it as UTF-8"):
        load_task(write(tmp_path, encoding=encoding))


def test_a_file_over_the_limit_is_refused(tmp_path):
    with pytest.raises(BindlibError, match="over the limit"):
        load_task(write(tmp_path, towns="x" * (MAX_FILE_BYTES + 1)))


def test_fillers_that_name_an_entity_are_left_out(tmp_path):
    task = load_task(write(tmp_path, TASK + "fillers: [it is cold in oslo, that is known, so on]"))
    assert task.fillers == ("that is known",)


def test_there_are_ten_tasks_and_each_keeps_a_thousand_distinct_fillers():
    assert len(builtin_tasks()) == 10
    assert all(len(set(load_task(name).fillers)) == 1000 for name in builtin_tasks())


def test_editing_fillers_changes_only_the_runs_that_use_them(tmp_path):
    before, after = (load_task(write(tmp_path, TASK + f"fillers: [{filler}]")) for filler in ("well", "so"))
    assert before.words(Design("crossed", 3, 1)) == after.words(Design("crossed", 3, 1))
    assert before.words(Design("crossed", 3, 1, filler_tokens=5)) != after.words(
        Design("crossed", 3, 1, filler_tokens=5)
    )


@pytest.mark.parametrize("line", ["introduction: null", "introduction: ~", "last_separator:", "fillers: null", "cue:"])
def test_an_optional_key_without_a_value_is_not_given(tmp_path, line):
    assert load_task(write(tmp_path, TASK + line)) == load_task(write(tmp_path))


def test_quoted_text_is_exact_and_draws_the_same_entities(tmp_path):
    plain, design = load_task(write(tmp_path)), Design("crossed", 3, 2)
    spaced = load_task(write(tmp_path, TASK.replace('"{pet} lives in"', '"{pet} lives in:\\n "') + 'cue: "null"'))
    assert spaced.target(2).stem == "{pet} lives in:\n " and spaced.cue == "null"
    spaced = load_task(write(tmp_path, TASK.replace('"{pet} lives in"', '"{pet} lives in "')))
    assert spaced.words(design) == plain.words(design) and spaced.wording(design) != plain.wording(design)


def test_a_task_need_give_only_the_targets_that_are_asked(tmp_path):
    task = load_task(write(tmp_path, TASK.partition("  town: {question")[0]))
    assert task.asked == [1]
    task.require_fit(Design("crossed", 3, 1))
    with pytest.raises(BindlibError, match=r"has only 1 \(pet\) in `targets`"):
        task.require_fit(Design("crossed", 3, 2))
