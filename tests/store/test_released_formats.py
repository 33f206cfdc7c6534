"""Results that a release has stored must always open. The folders beside this file are never rewritten."""

from pathlib import Path

import pytest

import bindlib


def test_a_run_of_format_1_opens_whole():
    run = bindlib.load_run(Path(__file__).with_name("format-1"), "grid", model="tiny")
    assert (len(run.prompts), len(run.patches), run.spec.layer) == (18, 27, 1)
    assert run.patches["logits"][0].to_list() == pytest.approx([-0.4406, -0.7208, 1.2982], abs=1e-4)
    assert run.mean_probabilities().sum() == pytest.approx(27)
