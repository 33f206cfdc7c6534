from dataclasses import replace

import numpy as np
import pytest

from bindlib.analysis.checks import Check
from bindlib.analysis.claims import Evidence, Judgement
from bindlib.analysis.deciding import own_size, ways_to_decide
from bindlib.analysis.intervals import student
from bindlib.store.results import Result
from bindlib.store.specs import Design
from tests.analysis.test_claims import FILLED, LEXICAL, PARAPHRASED, N, counted, follows, judged, probed, two_runs
from tests.mechanisms import wavering
from tests.scripted import verdict

RUN = Result("grid", "scripted", "boxes", Design("crossed", 10, 2), 6, verdict(), None, {})


def seen(value, **more):
    return Check("", student(*np.array([value, 0.01, 5])), 0.05, **{"runs": (RUN,)} | more)


def changes(way):
    return [run.change for run in way.runs]


def test_a_scripted_model_is_decided_at_the_size_that_its_smaller_run_states():
    script = wavering(N)
    (evidence,) = judged("lexical_leads", [counted(script, replicates=3)]).evidence
    ((run,),) = (way.runs for way in evidence.ways)
    assert (evidence.outcome, evidence.ways[0].outcome) == ("undecided", "holds")
    assert judged("lexical_leads", [counted(script, replicates=run.replicates)]).outcome == "holds"


def test_one_check_that_would_fail_decides_a_condition_however_near_its_bound_another_is():
    (way,) = ways_to_decide([seen(0.0501), seen(0.045), failing := seen(0.03)])
    assert (way.outcome, way.runs[0].replicates) == ("fails", own_size(failing).replicates)


def test_a_condition_that_would_hold_needs_the_size_of_its_hardest_check():
    (way,) = ways_to_decide([seen(0.5), seen(0.07), hardest := seen(0.055)])
    assert (way.outcome, way.runs[0].replicates) == ("holds", own_size(hardest).replicates)
    (way,) = ways_to_decide([seen(0.07), seen(0.0501)])
    assert not way.runs and "too near its bound" in way.text


def test_a_check_that_cannot_fail_is_sized_only_towards_holding():
    assert own_size(seen(0.06, obstacle="Too easy.")) == own_size(seen(0.06)) is not None
    assert own_size(seen(0.04, obstacle="Too easy.")) is None


def test_width_is_offered_only_for_a_fit_to_a_crossed_grid_and_only_for_fewer_prompts():
    by_replicates, by_width = ways_to_decide([seen(0.056, is_of_a_fit=True)])
    (wider,), (longer,) = by_width.runs, by_replicates.runs
    assert wider.design.width * wider.replicates < longer.replicates - RUN.replicates
    assert wider.design.width**2 * wider.replicates == pytest.approx(longer.replicates, rel=0.4)
    paired = replace(RUN, design=Design("paired", 10, 2))
    for check in (seen(0.056), seen(0.07, is_of_a_fit=True), seen(0.056, is_of_a_fit=True, runs=(paired,))):
        assert len(ways_to_decide([check])) == 1


def test_a_comparison_enlarges_those_of_its_two_runs_that_are_too_small():
    script = wavering(N)
    plain, varied = counted(script, replicates=3), counted(script, replicates=3, seed=1, **PARAPHRASED)
    (way,) = judged("phrasing", [plain, varied]).evidence[0].ways
    assert {run.design for run in way.runs} == {plain.design, varied.design}
    large = replace(RUN, replicates=100)
    (way,) = ways_to_decide([seen(0.07, runs=(large, RUN), parts=(student(*np.array([0.5, 0.007, 5])),) * 2)])
    assert [run.like.replicates for run in way.runs] == [RUN.replicates]


@pytest.mark.parametrize(
    ("name", "results", "change"),
    [
        ("fillers", lambda: two_runs(LEXICAL, LEXICAL, {}, FILLED), "filler_tokens: 500"),
        ("group_count", lambda: two_runs(follows(1), follows(1), {"n": 7}, {"n": 8}), "n_groups: 11"),
        ("probes", lambda: probed(range(N)), "n_groups: 20"),
        ("lexical_leads", lambda: [counted(LEXICAL, replicates=1)], "replicates: 3"),
    ],
)
def test_a_run_that_could_not_refute_a_claim_is_told_the_setting_that_could(name, results, change):
    (way,) = judged(name, results()).evidence[0].ways
    assert (changes(way), way.outcome) == ([change], "undecided")


def test_a_claim_needs_its_easiest_failing_condition_or_else_every_open_one():
    def to_decide(*values):
        judgement = Judgement([Evidence("", {"value": value}, [seen(value)]) for value in values])
        return [evidence.condition["value"] for evidence in judgement.to_decide]

    assert to_decide(0.07, 0.045, 0.035, 0.5) == [0.035]
    assert to_decide(0.07, 0.5, 0.0501, 0.06) == [0.0501, 0.06, 0.07]
    assert to_decide(0.07, -0.5) == to_decide(0.5) == []
