"""The tables and main verdicts of docs/findings.md are those of results/published/."""

import re
from functools import cache

import polars as pl
import pytest

from tests.studies import ROOT

PAGE, PUBLISHED = ROOT / "docs/findings.md", ROOT / "results/published/smollm2"

# A column's heading → its table, its row there, and its decimals. `field` names a number that has no interval.
COLUMNS = {
    "Accuracy": ("task_table", {"field": "accuracy"}, 2),
    "P first": ("effects_by_position", {"effect": "positional", "i_p": 0, "field": "value"}, 2),
    "P middle": ("scorecard", {"claim": "u_shape", "field": "second"}, 2),
    "P last": ("effects_by_position", {"effect": "positional", "i_p": pl.col("n") - 1, "field": "value"}, 2),
    "R − L, first target": ("scorecard", {"claim": "reflexive_leads"}, 2),
    "L − R, last target": ("scorecard", {"claim": "lexical_leads"}, 2),
    "JSS": ("mixture_scores", {"variant": "full", "metric": "jss", "field": "value"}, 2),
    "Uniform": ("mixture_scores", {"variant": "uniform", "metric": "jss", "field": "value"}, 2),
    "Prevailing": ("mixture_scores", {"variant": "prevailing_view", "metric": "jss", "field": "value"}, 2),
    "Gap to the ceiling": ("noise_ceiling", {"curve": "gap", "rows": pl.col("rows").max().over("n")}, 3),
    "Share closed": ("better_mixture", {"quantity": "closed"}, 2),
    "Overlap, R with P": ("within_prompt", {"active": "reflexive", "other": "positional"}, 2),
    "Overlap, L with P": ("within_prompt", {"active": "lexical", "other": "positional"}, 2),
    "Gain on errors": ("natural_errors", {"source": "mixture − ignoring position", "answers": "wrong"}, 3),
    "Positional": ("attention_heads", {"mechanism": "positional", "heads": "top − random"}, 2),
    "Lexical": ("attention_heads", {"mechanism": "lexical", "heads": "top − random"}, 2),
    "Reflexive": ("attention_heads", {"mechanism": "reflexive", "heads": "top − random"}, 2),
}


@cache
def published(name):
    return pl.read_csv(PUBLISHED / f"{name}.csv", infer_schema_length=None)


def cell(heading, model, task, t_entity, n):
    name, chosen, decimals = COLUMNS[heading]
    fields = [chosen["field"]] if "field" in chosen else ["value", "low", "high"]
    rows = published(name).filter(**{key: value for key, value in chosen.items() if key != "field"})
    rows = rows.filter(model=f"smollm2-{model.lower()}", task=task, t_entity=int(t_entity), n=int(n))
    if (found := rows.select(fields).unique()).is_empty():
        return ""
    ((value, *interval),) = [[f"{number:.{decimals}f}".replace("-", "−") for number in row] for row in found.rows()]
    return value + (f" [{', '.join(interval)}]" if interval else "")


def tables():
    for block in re.findall(r"^\| Model .*?\|\n\n", PAGE.read_text() + "\n", re.DOTALL | re.MULTILINE):
        header, _, *rows = ([text.strip() for text in line[1:-1].split("|")] for line in block.strip().splitlines())
        yield header, rows


def test_each_number_in_a_table_is_the_published_one():
    assert {heading for header, _ in tables() for heading in header[4:]} == set(COLUMNS)
    for header, rows in tables():
        for row in rows:
            assert row[4:] == [cell(heading, *row[:4]) for heading in header[4:]]


def test_every_condition_that_passed_the_gate_is_shown():
    passed = published("task_table").filter("passed").select("model", "task", "t_entity", "n").cast(pl.String)
    for _, rows in list(tables())[:2]:
        assert sorted((f"smollm2-{row[0].lower()}", *row[1:4]) for row in rows) == sorted(passed.rows())


@pytest.mark.parametrize("claim", ["u_shape", "mixed", "reflexive_leads", "prevailing_view", "probes"])
def test_what_is_said_to_replicate_holds_wherever_it_was_judged(claim):
    assert set(published("scorecard").filter(claim=claim)["outcome"]) - {"not run"} == {"holds"}


@pytest.mark.parametrize("claim", ["lexical_leads", "lexical_term", "group_count"])
def test_what_is_said_not_to_replicate_holds_nowhere(claim):
    outcomes = set(published("scorecard").filter(claim=claim)["outcome"])
    assert "fails" in outcomes and "holds" not in outcomes


def test_the_published_folder_is_under_five_megabytes():
    assert sum(path.stat().st_size for path in PUBLISHED.iterdir()) < 5e6
