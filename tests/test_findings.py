"""The tables and main verdicts of the docs' findings are those of results/published/."""

import re
from functools import cache

import polars as pl
import pytest

from bindlib.analysis.claims import CLAIMS
from bindlib.running.endings import FEW, MARGIN
from tests.studies import ROOT

PUBLISHED = ROOT / "results/published"
PAGES = ("findings.md", "extensions.md", "subspaces.md", "mechanisms.md")
TEXT = "\n".join((ROOT / "docs" / page).read_text() for page in PAGES) + "\n"
MODELS = {"3B": "smollm3-3b", "360M": "smollm2-360m", "1.7B": "smollm2-1.7b"}


def jss(variant):
    return "mixture_scores", {"variant": variant, "metric": "jss", "field": "value"}, 2


def interchange(method):
    return "subspaces", {"method": method, "rank": 32, "panel": pl.col("mechanism")}, 2


def patched(nodes, answer="its answer"):
    return "binding_circuits", {"patched": nodes, "answer": answer, "panel": pl.col("mechanism") + ": patched"}, 2


def ablated(measure, part):
    return "binding_circuits", {"ablated": "the circuit", "against": "nothing", "measure": measure, "part": part}, 2


def edited(against):
    measure = pl.when(test="ordinary text").then(pl.lit("loss")).otherwise(pl.lit("accuracy in the middle"))
    return "repair", {"edit": "predicted", "against": against, "measure": measure}, 2


# A column's heading → its table, its row there, and its decimals. `field` names a number that has no interval.
COLUMNS = {
    "Accuracy": ("task_table", {"field": "accuracy"}, 2),
    "P first": ("effects_by_position", {"effect": "positional", "i_p": 0, "field": "value"}, 2),
    "P middle": ("scorecard", {"claim": "u_shape", "field": "second"}, 2),
    "P last": ("effects_by_position", {"effect": "positional", "i_p": pl.col("n") - 1, "field": "value"}, 2),
    "R − L, first target": ("scorecard", {"claim": "reflexive_leads"}, 2),
    "L − R, last target": ("scorecard", {"claim": "lexical_leads"}, 2),
    "JSS": jss("full"),
    "Uniform": jss("uniform"),
    "Prevailing": jss("prevailing_view"),
    "Without P": jss("no_positional"),
    "Without L": jss("no_lexical"),
    "Without R": jss("no_reflexive"),
    "Ceiling": ("noise_ceiling", {"curve": "ceiling", "replicates": 6, "field": "value"}, 2),
    "Whole state": interchange("whole state"),
    "Learned": interchange("learned"),
    "Class means": interchange("class means"),
    "All but the learned": interchange("all but the learned"),
    "Shuffled labels": interchange("shuffled labels"),
    "Gap to the ceiling": ("noise_ceiling", {"curve": "gap", "rows": pl.col("rows").max().over("n")}, 3),
    "Share closed": ("better_mixture", {"quantity": "closed"}, 2),
    "Overlap, R with P": ("within_prompt", {"active": "reflexive", "other": "positional"}, 2),
    "Overlap, L with P": ("within_prompt", {"active": "lexical", "other": "positional"}, 2),
    "Gain on errors": ("natural_errors", {"source": "mixture − ignoring position", "answers": "wrong"}, 3),
    "Positional": ("attention_heads", {"mechanism": "positional", "heads": "top − random"}, 2),
    "Lexical": ("attention_heads", {"mechanism": "lexical", "heads": "top − random"}, 2),
    "Reflexive": ("attention_heads", {"mechanism": "reflexive", "heads": "top − random"}, 2),
    "State at ℓ": patched("the state at ℓ"),
    "Circuit": patched("the circuit"),
    "Random heads": patched("random heads"),
    "Absent answer": patched("the circuit", "an absent answer"),
    "P at the ends": ablated("positional", "ends"),
    "L in the middle": ablated("lexical", "middle"),
    "R in the middle": ablated("reflexive", "middle"),
    "Clean accuracy": ablated("accuracy", "all"),
    "Unedited": (
        "repair",
        {
            "edit": "no edit",
            "panel": pl.when(test="ordinary text").then(pl.lit("loss")).otherwise(pl.lit("accuracy in the middle")),
        },
        2,
    ),
    "Change": edited("no edit"),
    "Beyond random heads": edited("predicted, on random heads"),
}
FURTHER_KEYS = {"Mechanism", "Test"}
STUDIES = ["smollm3", "smollm3-music", "smollm2"]


@cache
def published(study, name):
    return pl.read_csv(PUBLISHED / study / f"{name}.csv", infer_schema_length=None)


def study_of(name, model, task):
    if name in ("binding_circuits", "repair"):
        return ""
    return "smollm2" if model != "3B" else "smollm3" if task == "boxes" else "smollm3-music"


def cell(heading, model, task, t_entity, n, **further):
    name, chosen, decimals = COLUMNS[heading]
    if model != "gemma":
        rows = published(study_of(name, model, task), name).filter(model=MODELS[model], task=task)
    elif name == "mixture_scores":
        rows = published("smollm3", "authors_data")
    else:
        return ""
    fields = [chosen["field"]] if "field" in chosen else ["value", "low", "high"]
    chosen = chosen | {"t_entity": int(t_entity), "n": int(n)} | further
    rows = rows.filter(**{key: value for key, value in chosen.items() if key != "field"})
    if (found := rows.select(fields).drop_nulls(fields[0]).unique()).is_empty():
        return ""
    ((value, *interval),) = [[f"{number:.{decimals}f}".replace("-", "−") for number in row] for row in found.rows()]
    return value + (f" [{', '.join(interval)}]" if interval else "")


def tables(first_heading):
    for block in re.findall(rf"^\| {first_heading} .*?\|\n\n", TEXT, re.DOTALL | re.MULTILINE):
        header, _, *rows = ([text.strip() for text in line[1:-1].split("|")] for line in block.strip().splitlines())
        yield header, rows


def test_each_number_in_a_table_is_the_published_one():
    assert {heading for header, _ in tables("Model") for heading in header[4:]} == {*COLUMNS, *FURTHER_KEYS}
    for header, rows in tables("Model"):
        keys = 4 + (header[4] in FURTHER_KEYS)
        for row in rows:
            further = dict(zip(map(str.lower, header[4:keys]), row[4:keys], strict=True))
            assert row[keys:] == [cell(heading, *row[:4], **further) for heading in header[keys:]]


@pytest.mark.parametrize(("heading", "studies"), [("Accuracy", STUDIES), ("Gap to the ceiling", ["smollm2"])])
def test_every_condition_that_passed_the_gate_is_shown(heading, studies):
    judged = [published(study, "task_table").filter("passed") for study in studies]
    passed = [row for one in judged for row in one.select("model", "task", "t_entity", "n").cast(pl.String).rows()]
    shown = [row for header, rows in tables("Model") if heading in header for row in rows]
    assert sorted((MODELS[row[0]], *row[1:4]) for row in shown) == sorted(passed)


def test_every_claim_has_the_outcome_that_the_3b_model_got():
    def outcomes(name):
        for study in STUDIES[:2]:
            found = set(published(study, "scorecard").filter(claim=name)["outcome"])
            yield next((worst for worst in ("fails", "undecided", "holds") if worst in found), "")

    ((_, rows),) = tables("Claim")
    assert {row[0]: row[1:3] for row in rows} == {claim.statement: [*outcomes(name)] for name, claim in CLAIMS.items()}


@pytest.mark.parametrize(
    ("model", "mechanism", "words"), [("360M", "positional", "seven heads"), ("3B", "lexical", "eight lexical heads")]
)
def test_the_heads_that_are_named_are_those_of_the_circuit(model, mechanism, words):
    nodes = published("", "binding_circuits").filter(panel="The circuit", site="heads")
    nodes = nodes.filter(model=MODELS[model], mechanism=mechanism)
    heads = {f"{layer}.{head}" for layer, head in nodes.select("layer", "head").rows()}
    assert set(re.findall(r"\d+\.\d+", re.search(rf"The {words} are (.*?)\.\s", TEXT, re.DOTALL)[1])) == heads


def test_no_gain_was_found():
    assert set(published("", "repair").filter(panel="gains")["gain"]) == {1}


def test_every_published_row_has_its_settings_spelled_out():
    keys = set(published("", "settings")["key"].cast(pl.String))
    for path in set(PUBLISHED.rglob("*.csv")) - {PUBLISHED / "settings.csv"}:
        table = pl.read_csv(path, infer_schema=False)
        assert "settings" not in table.columns or set(table["settings"]) <= keys


@pytest.mark.parametrize("claim", ["u_shape", "mixed", "reflexive_leads", "prevailing_view", "one_hot", "probes"])
def test_what_is_said_to_replicate_on_the_small_models_holds_wherever_it_was_judged(claim):
    assert set(published("smollm2", "scorecard").filter(claim=claim)["outcome"]) - {"not run"} == {"holds"}


@pytest.mark.parametrize(
    ("claim", "counts"),
    [
        ("lexical_leads", {"fails": 4, "undecided": 1}),
        ("lexical_term", {"fails": 3, "undecided": 2}),
        ("reflexive_term", {"undecided": 2}),
        ("group_count", {"undecided": 2}),
        ("agreement", {"holds": 1, "fails": 2, "undecided": 2}),
    ],
)
def test_the_small_models_conditions_are_counted_rightly(claim, counts):
    outcomes = published("smollm2", "scorecard").filter(pl.col("outcome") != "not run", claim=claim)["outcome"]
    assert dict(outcomes.value_counts().rows()) == counts


@pytest.mark.parametrize("study", STUDIES)
def test_no_patch_is_judged_where_too_many_have_no_effect(study):
    condition = ["model", "task", "t_entity", "n"]
    unmoved = published(study, "effects_by_position").filter(effect="no effect")
    shares = unmoved.group_by(condition).agg(share=pl.sum("count") / pl.sum("rows"))
    idle = shares.filter(pl.col("share") > pl.max_horizontal(FEW, 1 / pl.col("n")) + MARGIN)
    assert all(f"{share:.2f}" in TEXT for share in idle["share"])
    for name in (name for name in ("scorecard", "robustness") if (PUBLISHED / study / f"{name}.csv").exists()):
        rows = published(study, name).join(idle, on=condition, how="semi")
        assert set(rows["outcome"]) <= {"not run"} and not rows["reason"].has_nulls()


def test_lexical_leads_in_a_small_model_under_only_one_other_choice():
    leads = published("smollm2", "robustness").filter(claim="lexical_leads", outcome="holds")
    assert leads.select("model", "task").rows() == [("smollm2-1.7b", "boxes")]


def test_the_published_folder_is_under_five_megabytes():
    assert sum(path.stat().st_size for path in PUBLISHED.rglob("*")) < 5e6
