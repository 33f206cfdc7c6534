from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

from bindlib.analysis import effects, mixture_scores
from bindlib.analysis.checks import Check
from bindlib.analysis.claims import CLAIMS, judge
from bindlib.analysis.deciding import own_size
from bindlib.analysis.intervals import student
from bindlib.experiments.probes import classifiers as probes
from bindlib.store.specs import Design, FitSettings, ProbeSettings
from bindlib.store.verdicts import Rise
from tests.datasets import LAYER
from tests.scripted import one_hot, result, scripted_run
from tests.studies import FIGURES

N = 6


def follows(positional=0.0, lexical=0.0, reflexive=0.0, ends=0.0, near=0.0):
    """A model that answers by each mechanism this often. `near` is a neighbour of i_P; the rest it guesses.

    At the ends, a further share `ends` of its answers is positional.
    """

    def script(patches, rng):
        i_p, i_l, i_r = (patches[index].to_numpy() for index in ("i_p", "i_l", "i_r"))
        n, rows = i_p.max() + 1, len(patches)
        neighbour = np.where(i_p == n - 1, i_p - 1, i_p + 1)
        options = np.array([i_p, i_l, i_r, neighbour, rng.integers(n, size=rows)])
        chosen = np.searchsorted(np.cumsum([positional, lexical, reflexive, near]), rng.random(rows))
        chosen[np.isin(i_p, [0, n - 1]) & (rng.random(rows) < ends)] = 0
        return np.eye(n)[options[chosen, np.arange(rows)]]

    return script


def counted(script, n=N, t_entity=2, replicates=4, kind="crossed", seed=0, task="boxes", **design):
    run = scripted_run(Design(kind, n, t_entity, **design), script, replicates, task, seed)
    return result("grid", run, effects.tabulate(run))


def pointer(copied_at, present=1.0, t_entity=2):
    """Answers reflexively where it can, and with an absent answer at the layers `copied_at`."""

    def script(patches, rng):
        reflexive = one_hot(patches["i_r"], N) * (rng.random((len(patches), 1)) < present)
        rows = patches.select("i_r", "layer").iter_rows()
        absent = [None if i_r is not None else [9.0 if layer in copied_at else -9.0] for i_r, layer in rows]
        return {"logits": one_hot(patches["i_p"], N) + 2 * reflexive, "extra_logits": absent}

    return [counted(script, t_entity=t_entity, replicates=8, kind="absent", absent=("none", "target"), shifts=(0, 1))]


@cache
def fitted(t_entity, bell=0, spike=0, lexical=0, reflexive=0):
    def script(patches, rng):
        i_p, i_l, i_r = (one_hot(patches[index], N) for index in ("i_p", "i_l", "i_r"))
        wide = np.exp(-((np.arange(N) - patches["i_p"].to_numpy()[:, None]) ** 2) / 4)
        return bell * wide + spike * i_p + lexical * i_l + reflexive * i_r + rng.normal(0, 0.1, wide.shape)

    run = scripted_run(Design("crossed", N, t_entity), script, replicates=3)
    return [result("grid", run, mixture_scores.tabulate(run, FitSettings(0.2, max_epochs=120)))]


def probed(legible, contexts=6):
    """States that tell the positions `legible` apart from all others, and hold noise elsewhere."""

    def script(patches, rng):
        signal = one_hot(patches["i_p"], N) * np.isin(np.arange(N), legible)
        return {"values": 9 * signal + rng.normal(size=signal.shape)}

    run = scripted_run(Design("states", N, 2, contexts=contexts), script, replicates=10)
    return [result("probes", run, probes.tabulate(run, ProbeSettings()))]


def two_runs(first, second, design, other):
    return [counted(first, replicates=8, **design), counted(second, replicates=8, seed=1, **other)]


def with_filler(tokens, plain, padded):
    """The same results, said to be of so many filler tokens."""
    return [plain, replace(padded, design=replace(padded.design, filler_tokens=tokens))]


FEW, PADDED, MANY = {"n": 5}, {"n": 5, "pad_to": 8}, {"n": 8}
FILLED, PARAPHRASED = {"filler_tokens": 12}, {"paraphrase": True}
MIXTURE = follows(0.3, 0.4, 0.2)

# For each claim, results for which it must hold, and results for which it must fail.
CASES = {
    "u_shape": (lambda: [counted(follows(0.2, 0.8, ends=0.9))], lambda: [counted(follows(1), replicates=8)]),
    "mixed": (lambda: [counted(follows(0.3, near=0.6))], lambda: [counted(follows(), n=10, replicates=10)]),
    "reflexive_leads": (
        lambda: [counted(follows(0.2, 0.1, 0.7), t_entity=1)],
        lambda: [counted(follows(0.2, 0.7, 0.1), t_entity=1)],
    ),
    "lexical_leads": (lambda: [counted(follows(0.2, 0.7, 0.1))], lambda: [counted(follows(0.2, 0.1, 0.7))]),
    "pointer": (lambda: pointer(copied_at=[LAYER + 1]), lambda: pointer(copied_at=[LAYER, LAYER + 1])),
    "prevailing_view": (lambda: fitted(2, bell=4, lexical=3), lambda: fitted(2, spike=12)),
    "one_hot": (lambda: fitted(2, bell=4, lexical=3), lambda: fitted(2, spike=3, reflexive=3)),
    "reflexive_term": (lambda: fitted(1, bell=3, reflexive=3), lambda: fitted(1, bell=3, lexical=3)),
    "lexical_term": (lambda: fitted(2, bell=4, lexical=3), lambda: fitted(2, spike=3, reflexive=3)),
    "agreement": (
        lambda: [counted(follows(0.45, 0.45), n=8)],
        lambda: [counted(follows(0.1, 0.1, 0.8), n=8)],
    ),
    "group_count": (
        lambda: two_runs(follows(0.9), follows(0.2), FEW, MANY),
        lambda: two_runs(follows(1), follows(1), FEW, MANY),
    ),
    "length": (
        lambda: [counted(follows(0.9), **FEW), *two_runs(follows(0.9), follows(0.2), PADDED, MANY)],
        lambda: [counted(follows(0.9), **FEW), *two_runs(follows(0, 1), follows(0, 1), PADDED, MANY)],
    ),
    "fillers": (
        lambda: two_runs(follows(0.3, 0.7), follows(0.8, 0.2), {}, FILLED),
        lambda: with_filler(500, *two_runs(follows(0.6, 0.4), follows(0.3, 0.7), {}, FILLED)),
    ),
    "probes": (lambda: probed([0, N - 1]), lambda: probed(range(1, N - 1))),
    "phrasing": (
        lambda: two_runs(MIXTURE, MIXTURE, MANY, MANY | PARAPHRASED),
        lambda: two_runs(MIXTURE, follows(0.9), {}, PARAPHRASED),
    ),
}


def judged(name, results):
    return judge(CLAIMS[name], "scripted", {CLAIMS[name].figures[0]: results})


@pytest.mark.parametrize("name", CLAIMS)
def test_a_claim_holds_for_a_model_that_obeys_it_and_fails_for_one_that_does_not(name):
    assert [judged(name, results()).outcome for results in CASES[name]] == ["holds", "fails"]


def keeps_its_answer(patches, rng):
    return one_hot(patches["i_query"], N)


def idle_pointer():
    def script(patches, rng):
        absent = [[-9.0] if i_r is None else None for i_r in patches["i_r"]]
        return {"logits": keeps_its_answer(patches, rng), "extra_logits": absent}

    return [counted(script, t_entity=1, replicates=8, kind="absent", absent=("none", "target"), shifts=(0, 1))]


LEXICAL = follows(0, 1)

# Runs whose intervals lie wholly outside what the claim needs, though they could not have shown it.
HINDERED = [
    ("u_shape", "no effect", lambda: [counted(keeps_its_answer, replicates=8)]),
    ("u_shape", "at chance", lambda: [counted(follows(), n=10, replicates=20)]),
    ("u_shape", "three groups", lambda: [counted(follows(1), n=3, replicates=60)]),
    ("reflexive_leads", "neither could lead", lambda: [counted(follows(1), t_entity=1, replicates=8)]),
    ("lexical_leads", "neither could lead", lambda: [counted(follows(1), replicates=8)]),
    ("pointer", "no effect", idle_pointer),
    ("one_hot", "No positional term", lambda: fitted(1, reflexive=3)),
    ("reflexive_term", "Neither term", lambda: fitted(1, bell=3)),
    ("lexical_term", "Neither term", lambda: fitted(2, spike=12)),
    ("agreement", "no effect", lambda: [counted(keeps_its_answer)]),
    ("group_count", "at chance already", lambda: two_runs(LEXICAL, LEXICAL, FEW, MANY)),
    ("group_count", "less than half", lambda: two_runs(follows(1), follows(1), {"n": 7}, MANY)),
    ("length", "Without padding", lambda: [counted(LEXICAL, **FEW), *two_runs(LEXICAL, LEXICAL, PADDED, MANY)]),
    (
        "length",
        "Without padding",
        lambda: [counted(follows(1), **FEW), *two_runs(follows(1), follows(1), PADDED, MANY)],
    ),
    ("fillers", "500 tokens", lambda: two_runs(LEXICAL, LEXICAL, {}, FILLED)),
    ("fillers", "at chance", lambda: with_filler(500, *two_runs(follows(1), follows(1), {}, FILLED))),
    ("probes", "nearly always right", lambda: probed(range(N))),
    ("probes", "at chance", lambda: probed([], contexts=150)),
]


@pytest.mark.parametrize(("name", "reason", "results"), HINDERED)
def test_a_claim_that_the_run_could_not_have_shown_is_undecided_and_says_why(name, reason, results):
    (evidence,) = judged(name, results()).evidence
    spared = [check for check in evidence.checks if replace(check, obstacle="").outcome == "fails"]
    assert evidence.outcome == "undecided" and spared and all(reason in check.reason for check in spared)
    (way,) = evidence.ways
    assert way in [check.way for check in spared] and not any(map(own_size, spared))


def test_a_model_that_uses_another_mechanism_at_the_ends_is_not_u_shaped():
    assert judged("u_shape", [counted(LEXICAL, replicates=8)]).outcome == "fails"


def test_a_claim_does_not_hold_while_one_of_its_checks_has_no_rows():
    whole = counted(follows(0.2, 0.8, ends=0.9))
    partial = replace(whole, tables={"effects_by_position": whole.tables["effects_by_position"].filter(i_p=0)})
    judgement = judged("u_shape", [partial])
    assert (judgement.outcome, judgement.evidence[0].reason) == ("not run", "No row is left to count.")


def unjudged(found):
    return replace(found, verdict=replace(found.verdict, unjudged="Too few move."))


@pytest.mark.parametrize("name", CLAIMS)
def test_only_the_probes_are_judged_where_the_gate_found_no_tokens_that_carry_the_signal(name):
    results = CASES[name][0]() if name == "probes" else [counted(MIXTURE, t_entity=t_entity) for t_entity in (1, 2)]
    judgement = judged(name, list(map(unjudged, results)))
    expected = ("holds", "") if name == "probes" else ("not run", "Too few move.")
    assert {(evidence.outcome, evidence.reason) for evidence in judgement.evidence} == {expected}


def test_a_comparison_across_n_leaves_out_an_n_that_is_not_judged():
    few, many = two_runs(follows(0.9), follows(0.2), FEW, MANY)
    assert judged("group_count", [few, unjudged(many)]).evidence[0].reason == "It needs two values of n. Too few move."


def test_every_claim_names_figures_that_exist():
    assert {figure for claim in CLAIMS.values() for figure in claim.figures} <= FIGURES.keys()


@pytest.mark.parametrize(
    ("value", "error", "outcome"),
    [(0, 0.01, "holds"), (0.09, 0.01, "undecided"), (0, 0.5, "undecided"), (0, np.nan, "undecided"),
     (0.2, 0.01, "fails"), (-0.2, 0.01, "fails"), (0.2, np.nan, "undecided")],
)  # fmt: skip
def test_only_an_interval_wholly_on_one_side_decides_a_check(value, error, outcome):
    assert Check("", student(*np.array([value, error, 9])), above=-0.1, below=0.1).outcome == outcome


def test_two_replicates_decide_nothing():
    assert judged("lexical_leads", [counted(follows(0, 1), replicates=2)]).outcome == "undecided"


def test_one_failing_condition_fails_the_claim_and_gives_the_number_shown():
    judgement = judged("lexical_leads", [counted(follows(0, 1)), counted(follows(0, 0, 1), n=5)])
    assert (judgement.outcome, judgement.outcomes) == ("fails", ["holds", "fails"])
    assert (judgement.weakest.estimate.value, judgement.weakest.sides) == (-1, (0, 1))


def test_a_condition_that_failed_the_gate_counts_neither_way():
    passed = counted(follows(0, 1))
    failed = replace(passed, task="other", failure="It guesses.", tables={})
    assert judged("lexical_leads", [failed]).outcome == "not run"
    judgement = judged("lexical_leads", [passed, failed])
    assert (judgement.outcome, judgement.evidence[1].reason) == ("holds", "It guesses.")


def test_evidence_comes_only_from_the_model_the_targets_and_the_figures_of_the_claim():
    claim, last = CLAIMS["lexical_leads"], counted(follows(0, 1))
    others = [replace(last, model="other"), counted(follows(0, 1), task="music")]  # 2 of 3 is not the last
    assert not judge(claim, "scripted", {"effects_by_position": others, "agreement": [last]}).evidence
    judgement = judge(claim, "scripted", {"across_tasks": [last], "effects_by_position": [last]})
    assert [evidence.figure for evidence in judgement.evidence] == ["effects_by_position"]


def test_a_comparison_across_n_names_the_layers_if_they_differ():
    few, many = two_runs(follows(0.9), follows(0.2), FEW, MANY)
    tables = {name: table.with_columns(layer=LAYER - 1) for name, table in many.tables.items()}
    early = replace(many, tables=tables, verdict=replace(many.verdict, layer=LAYER - 1))
    assert f"layers, {LAYER} and {LAYER - 1}" in judged("group_count", [few, early]).weakest.what


def test_a_comparison_across_n_names_the_tokens_if_they_differ():
    few, many = two_runs(follows(0.9), follows(0.2), FEW, MANY)
    longer = replace(many, verdict=replace(many.verdict, offsets=[-1, -2, -3]))
    assert "the last token and the last 3 tokens" in judged("group_count", [few, longer]).weakest.what


def test_a_model_that_guesses_does_not_seem_to_weaken_with_n():
    judgement = judged("group_count", [counted(follows(), n=n, replicates=20, seed=n) for n in (4, 9)])
    assert judgement.outcome != "holds"
    assert judgement.weakest.sides == pytest.approx((0, 0), abs=0.08)


def test_an_answer_that_is_never_copied_does_not_show_a_pointer():
    assert judged("pointer", pointer(copied_at=[])).outcome == "fails"


@pytest.mark.parametrize(("t_entity", "outcome"), [(1, "fails"), (2, "not run")])
def test_a_layer_before_retrieval_does_not_pass_for_a_pointer_where_the_paper_expects_one(t_entity, outcome):
    assert judged("pointer", pointer(copied_at=[LAYER + 1], present=0, t_entity=t_entity)).outcome == outcome


@pytest.mark.parametrize(("wins_later", "outcome"), [(0.9, "not run"), (0.0, "fails")])
def test_a_control_at_which_retrieval_is_only_beginning_does_not_count_against_the_pointer(wins_later, outcome):
    (early,) = pointer(copied_at=[])
    rises = [Rise(at, 3.0 * (at > LAYER), None, None, 1, N, wins_later * (at > LAYER + 1)) for at in range(LAYER + 3)]
    assert judged("pointer", [replace(early, verdict=replace(early.verdict, rises=rises))]).outcome == outcome


def test_a_spike_whose_height_varies_with_its_position_is_still_a_one_hot():
    def script(patches, rng):
        height = np.where(patches["i_p"].is_in([0, N - 1]), 8, 1)[:, None]
        return height * one_hot(patches["i_p"], N) + 2 * one_hot(patches["i_l"], N) + rng.normal(0, 0.1, (N**3, N))

    run = scripted_run(Design("crossed", N, 2), script, replicates=3)
    judgement = judged("one_hot", [result("grid", run, mixture_scores.tabulate(run, FitSettings(0.2, max_epochs=200)))])
    assert judgement.outcome == "fails" and judgement.weakest.sides[1] > 0.999


@pytest.mark.parametrize("name", ["mixed", "lexical_leads", "group_count", "length", "fillers", "phrasing"])
def test_a_claim_that_one_run_of_three_groups_cannot_test_says_why(name):
    (evidence,) = judged(name, [counted(MIXTURE, n=3)]).evidence
    assert evidence.outcome == "not run"
    assert evidence.reason.startswith("It needs")


def test_a_grid_too_sparse_to_fit_is_not_judged():
    run = scripted_run(Design("crossed", N, 2, contexts=1), lambda rows, _: one_hot(rows["i_p"], N), 1)
    sparse = result("grid", run, mixture_scores.tabulate(run, FitSettings()))
    assert "too few" in judged("one_hot", [sparse]).evidence[0].reason


def test_the_chance_of_a_neighbour_is_lower_at_the_ends():
    """Mixed answers spread exactly evenly over the other groups are exactly at chance."""
    cells = [(r, "plain", LAYER, p, a, 1) for r in range(3) for p in range(N) for a in range(N)]
    columns = ["replicate", "condition", "layer", "i_p", "prediction", "count"]
    even = replace(counted(MIXTURE), tables={"effects_confusion": pl.DataFrame(cells, columns, orient="row")})
    assert judged("mixed", [even]).weakest.estimate.value == pytest.approx(0)


@pytest.mark.parametrize(("name", "change"), [("fillers", FILLED), ("phrasing", PARAPHRASED)])
def test_a_change_of_design_does_not_pass_for_an_effect(name, change):
    crossed = two_runs(follows(1), follows(1), {}, change)
    paired = counted(follows(0, 1), kind="paired", pairs=12)
    for results in ([*crossed, paired], [paired, *crossed]):
        assert judged(name, results).weakest.estimate.value == 0
