from dataclasses import replace

from bindlib.report.summary import summarize
from tests.report.study import grid


def test_a_condition_that_passed_the_gate_but_has_no_layer_is_listed_as_not_run():
    judged = replace(grid(4)[1], tables={})
    left_out = replace(judged, failure="No binding layer was found.")
    (model,) = summarize({"task_table": [judged], "effects_by_position": [left_out]})
    assert [condition.failure for condition in model.conditions] == [left_out.failure]
