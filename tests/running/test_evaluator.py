from types import SimpleNamespace

import polars as pl

from bindlib.running.evaluator import Evaluator
from bindlib.store.specs import Design
from bindlib.study.config import GateConfig, ModelConfig
from tests.datasets import dataset, load_task
from tests.scripted import one_hot, scripted_run


def test_an_accuracy_exactly_at_a_threshold_is_not_under_it(monkeypatch):
    design = Design("clean", 10, 2, contexts=1)
    prompts = scripted_run(design, lambda rows, _: one_hot(rows["i_query"], 10), replicates=3).prompts
    right = pl.col("query_group") < pl.col("replicate").replace_strict([0, 1, 2], [7, 8, 9])  # 24 of 30
    answered = prompts.with_columns(correct=right, clean_mass=1.0, clean_top_token=5)
    monkeypatch.setattr(Evaluator, "run", lambda *_: SimpleNamespace(prompts=answered))
    runner = SimpleNamespace(dataset=lambda *_: dataset(design))
    evaluator = Evaluator(runner, ModelConfig(source="scripted", form="spaced"), GateConfig(), 10)
    assert evaluator.clean(load_task("boxes"), 2, "completion").accuracy == 0.8
