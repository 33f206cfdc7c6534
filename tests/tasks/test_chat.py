import pytest

from bindlib.errors import BindlibError
from tests.tasks.templates import TEMPLATES, frame_of, template

PLAIN = template("")


@pytest.mark.parametrize("ending", TEMPLATES)
def test_the_next_token_is_the_answers(ending):
    assert frame_of(TEMPLATES[ending]).chat[1].endswith(ending)


@pytest.mark.parametrize(
    "opening",
    [
        "<ponder>\n",
        "<|begin_of_thought|>",
        "<|channel|>analysis<|message|>",
        "Here are my reasoning steps:\n",
        "<think>Okay,",
    ],
)
def test_reasoning_that_cannot_be_closed_is_refused_by_its_opening(opening):
    tokens = frame_of(template(opening))
    assert tokens.styles == ("completion",) and "block of reasoning" in tokens.chat_fault


def test_a_system_turn_and_arguments_reach_the_template():
    strict = "{% if messages[0].role != 'system' %}{{ raise_exception('Begin with a system turn') }}{% endif %}"
    assert "Begin with a system turn" in frame_of(strict + PLAIN).chat_fault
    framed = frame_of("{{ effort }}" + strict + PLAIN, "Be {brief}.", effort="low")
    assert framed.chat == ["low(system)Be {brief}.(end)(user)", "(end)(assistant)"]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (None, {"system": "Be brief."}, "no chat template"),
        (PLAIN, {"efort": "low"}, "takes no argument 'efort'"),
        ("{{ messages[-1].content }}", {"system": "Be brief."}, "leaves out the system turn"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(text, settings, message):
    with pytest.raises(BindlibError, match=message):
        frame_of(text, **settings)
