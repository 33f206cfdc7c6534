"""Pairs are read as they were meant, or refused for the real cause."""

import json

import polars as pl
import pytest

from bindlib import BindlibError
from bindlib.tasks.pairs import Form, Pair, read_pairs

PROMPTS = {"original": "Box A", "counterfactual": "Box B"}
ROW = PROMPTS | {"answers": ["2020-01-01", " 7"]}
LINE = json.dumps(ROW)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.json", json.dumps([ROW, ROW], indent=2)),
        ("indented.jsonl", json.dumps(ROW, indent=2) + "\n" + json.dumps(ROW, indent=2)),
        ("windows.jsonl", f"\ufeff{LINE}\r\n\r\n{LINE}\r\n"),
        ("lines.json", f"{LINE}\n{LINE}"),
        (
            "spaced.csv",
            "\ufeff,,\r\noriginal,counterfactual,answer_1,answer_2,,\n" + "Box A,Box B,2020-01-01, 7,,\n" * 2,
        ),
    ],
)
def test_a_file_gives_its_texts_exactly(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_pairs(tmp_path / name, pytest.fail) == [Pair("Box A", "Box B", ("2020-01-01", " 7"))] * 2


def test_parquet_is_read(tmp_path):
    pl.DataFrame([ROW]).write_parquet(tmp_path / "pairs.parquet")
    assert read_pairs(tmp_path / "pairs.parquet") == read_pairs([ROW])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", json.dumps({"prompts": [ROW]}, indent=2), "it has `prompts`, but a pair needs `original`"),
        ("a.jsonl", f"{LINE}\n# second draft\n{LINE}", "what begins in line 2 is not JSON"),
        ("a.jsonl", f"{LINE}\n{LINE[:-1]}\n{LINE}", "what begins in line 2 is not JSON"),
        ("a.jsonl", LINE[:-1] + ', "answers": ["x"]}', "`answers` twice"),
        ("a.jsonl", json.dumps(ROW | {"original": 3}), "its `original` is 3"),
        ("a.jsonl", json.dumps(ROW | {"answers": [1, 2]}), r"its answers are \[1, 2\]"),
        ("a.jsonl", "", "There are 0 pairs"),
        ("a.csv", "this,that,answer\na,b,c", "it has `this`, `that`, `answer`, but a pair needs"),
        ("a.csv", "My pairs,,\noriginal,counterfactual,answer\na,b,c", "one column, 'My pairs'.* no title above"),
        ("a.csv", "Pairs, draft\noriginal,counterfactual,answer\na,b,c", "header, 'pairs,draft'.* no title above"),
        ("a.csv", "original;counterfactual;answer\na, b;c;d", "one column, 'original;c.* commas between"),
        ("a.csv", '"original";"counterfactual";"answer"\n"a";"b";"c"', "line 1 cannot be read.* commas between"),
        ("a.tsv", "original,counterfactual,answer\na,b,c", "one column, 'original,c.* tabs between"),
        ("a.csv", "original,counterfactual,answer\n\nHi, Ann,b,c", "line 3 cannot be read.* in quotes"),
        ("a.csv", "", "There are 0 pairs"),
        ("a.parquet", LINE, "cannot be read as Parquet"),
        ("a.xlsx", "PK\xff", "Save it as .csv, .tsv, .json, .jsonl or .parquet"),
    ],
)
def test_a_file_is_refused_for_its_real_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content.encode("latin-1"))
    with pytest.raises(BindlibError, match=cause):
        read_pairs(tmp_path / name)


@pytest.mark.parametrize(
    ("columns", "dropped"),
    [
        ({"answers": ["x"], "wrong_answers": ["y"], "wrong_answer": "z"}, "wrong_answer"),
        ({"answer": "x", "Incorrect Answer": "y"}, "Incorrect Answer"),
        ({"answer": "x", "answer_b": "y"}, "answer_b"),
        ({"answer": "x", "answer_2": "y"}, "answer"),
        ({"answers": ["x"], "answer_1": "y"}, "answer_1"),
        ({"answer_1": "x", "answer1": "y"}, "answer_1"),
    ],
)
def test_answers_that_would_not_be_scored_are_refused_in_any_pair(columns, dropped):
    with pytest.raises(BindlibError, match=f"Pair 1 .*: `{dropped}` would not be scored"):
        read_pairs([ROW, PROMPTS | columns])


def test_each_row_of_a_frame_may_fill_another_column_of_answers():
    frame = pl.DataFrame([ROW, PROMPTS | {"answer": "x"}, PROMPTS | {"answer_1": "y"}])
    assert [pair.answers[0] for pair in read_pairs(frame, pytest.fail)] == ["2020-01-01", "x", "y"]


def test_further_columns_are_kept_and_a_pair_reads_back_from_its_row(tmp_path):
    (path := tmp_path / "pairs.csv").write_text("original,counterfactual,answer,,wrong_answer,n_answers\na,b,x,y,z,1")
    (pair,) = read_pairs(path, pytest.fail)
    assert (pair, pair.further) == (Pair("a", "b", ("x",), {}, ("z",)), {"column 4": "y", "n_answers": "1"})
    assert repr(read_pairs([json.loads(json.dumps(pair.row))])) == repr([pair])


@pytest.mark.parametrize(("clean", "prompts"), [("counterfactual", ("b", "a")), ("original", ("a", "b"))])
def test_the_usual_names_are_taken_as_the_question_needs_them_and_a_build_says_so_once(capsys, clean, prompts):
    row = {"clean": "a", "corrupted": "b", "answer": "x", "marks": {"letter": ["a", "b"]}}
    for _ in range(2):
        (pair,) = read_pairs([row], form=Form(clean=clean))
        assert pair.prompts == tuple(pair.marks["letter"]) == prompts
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Warning: ") and f"`clean` as `{clean}`" in line


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"clean": "a", "counterfactual": "b", "answer": "x"}, "name one prompt twice"),
        (ROW | {"wrong_answers": " 8"}, "its wrong answers are ' 8'"),
        (ROW | {"wrong_answers": [" 7"]}, "an answer twice"),
    ],
)
def test_a_pair_that_could_be_read_in_two_ways_is_refused(row, message):
    with pytest.raises(BindlibError, match=message):
        read_pairs([row])
