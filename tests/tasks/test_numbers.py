"""The tests' tokenizer, like most, gives a space and each digit a token of its own."""

from dataclasses import replace

import pytest

from bindlib.designs import draw_replicate
from bindlib.errors import BindlibError
from bindlib.store.specs import Design, Prompting
from bindlib.tasks.task import Target, Task
from tests.datasets import dataset, tokenization


def numeric(values, stem="assert {name} == ", style="completion", form="spaced"):
    pools = tuple("pqrstuvwxyz"), tuple(map(str, values))
    task = Task("sums", ("name", "value"), pools, (None, Target("{name}?", stem)), "{name} = {value}", "; ", "; ", ";")
    return replace(dataset(Design("crossed", 4, 2)), task=task, prompting=Prompting(style, form))


@pytest.mark.parametrize(
    "stem", ["assert {name} == ", "assert {name} ==", "print({name})\n", "{name}:\n\n", "{name} ==  "]
)
@pytest.mark.parametrize("values", [range(10), range(10, 100), range(20, 30), range(1900, 1910), "ABCDEF"])
@pytest.mark.parametrize("style", ["completion", "prefill"])
def test_a_prompt_and_its_scored_token_begin_the_text_that_holds_the_answer(values, stem, style):
    data = numeric(values, stem, style, "bare" if stem.endswith("\n") else "spaced")
    for prompt in draw_replicate(data, 0).prompts.to_pylist()[::5]:
        asked = stem.format(name=prompt["groups"][prompt["query_group"]][0])
        before = prompt["text"].rpartition(asked.rstrip(" "))[0] + asked + " " * asked.endswith("=")
        assert len(set(prompt["candidate_ids"])) == 4
        for (_, value), token in zip(prompt["groups"], prompt["candidate_ids"], strict=True):
            (whole,) = tokenization().encode([before + value])
            assert whole[: len(prompt["token_ids"]) + 1] == [*prompt["token_ids"], token]


def test_too_few_first_digits_are_refused_with_the_reason():
    with pytest.raises(BindlibError, match=r"can use 3: for instance '39' shares its first token with '30'"):
        draw_replicate(numeric(range(10, 40)), 0)


def test_a_run_whose_prompts_gain_a_token_has_another_spec():
    assert numeric(range(10), "{name} ==").frame and not numeric("ABCDEF", "{name} ==").frame
