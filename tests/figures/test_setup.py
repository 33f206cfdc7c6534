from dataclasses import replace

import pytest

from bindlib.experiments.grid import examples
from bindlib.experiments.grid.examples import mechanisms
from bindlib.experiments.grid.tasks import task_table
from bindlib.store.specs import Design
from tests.scripted import one_hot, result, scripted_run


def following(index, n=6):
    return scripted_run(Design("crossed", n, 2), lambda patches, _: 9 * one_hot(patches[index], n), 1)


def test_the_example_does_not_depend_on_what_the_model_did():
    lexical, reflexive = (examples.tabulate(following(index))["example_pair"] for index in ("i_l", "i_r"))
    assert lexical.drop("prediction", "effect").equals(reflexive.drop("prediction", "effect"))
    assert (lexical["effect"].item(), reflexive["effect"].item()) == ("lexical", "reflexive")
    assert len(set(lexical.select("i_p", "i_l", "i_r", "i_query").row(0))) == 4


@pytest.mark.parametrize(("n", "band"), [(6, "lexical"), (3, "lexical or reflexive")])
def test_the_example_shows_the_answer_moving_to_the_box_of_the_counterfactuals_query(n, band):
    run = following("i_l", n)
    figure = mechanisms([result("grid", run, examples.tabulate(run))])
    assert figure.data.sort("before")["role"][-1] == "no effect"
    assert figure.data.sort("after")["role"][-1] == band
    said = dict(figure.views[0].text.rows)
    question = said["Counterfactual"].rsplit(". ", 1)[1]
    assert f"{question} {said['Lexical predicts'].split()[0]}".lower() in said["Original"].lower()


def test_the_task_table_has_one_row_per_condition_and_keeps_those_that_failed():
    grid = result("grid", following("i_p"), {})
    failed = result("across_tasks", following("i_p"), {}, failure="Its accuracy is 0.2.")
    failed = replace(failed, design=replace(failed.design, t_entity=1))
    figure = task_table([grid, replace(grid, experiment="across_tasks"), failed])
    (view,) = figure.views
    assert [row[-1] for row in view.text.rows] == ["passed", "failed: Its accuracy is 0.2."]
    assert figure.data.select("t_entity", "n", "passed").rows() == [(2, 10, True), (1, 10, False)]


def test_a_second_run_of_a_condition_is_not_dropped():
    runs = [following(index) for index in ("i_l", "i_r")]
    views = mechanisms([result("grid", run, examples.tabulate(run)) for run in runs]).views
    assert [view.text.rows[-1][1].split()[-1] for view in views] == ["lexical", "reflexive"]
