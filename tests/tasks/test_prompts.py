from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from bindlib.errors import BindlibError
from bindlib.running.random_model import CHAT_TEMPLATE, random_tokenizer
from bindlib.store.specs import Prompting
from bindlib.tasks.lexicon import build_lexicon
from bindlib.tasks.prompts import Writer
from bindlib.tasks.tokens import Tokenization, describe_tokenizer
from tests.datasets import load_task, tokenization

GROUPS = [("pen", "A"), ("key", "B"), ("hat", "C")]
CONTEXT = "The pen is in Box A, the key is in Box B, and the hat is in Box C."


@pytest.fixture(scope="module")
def tokenizer():
    return random_tokenizer()


def prompt(tokens, style, groups=GROUPS):
    writer = Writer(load_task("boxes"), 2, Prompting(style, instruction="One word."), tokens)
    return writer.ask(writer.context(groups), 1).text


def with_template(tokenizer, template):
    tokenizer.chat_template = template
    return describe_tokenizer(tokenizer, None)


def test_the_three_styles(tokenizer):
    tokens = with_template(tokenizer, CHAT_TEMPLATE)
    turn = f"<s><|user|>\n{CONTEXT} One word. Which box is the key in?"
    assert prompt(tokens, "paper") == f"{turn} Answer:<|end|>\n<|assistant|>\n"
    assert prompt(tokens, "prefill") == f"{turn}<|end|>\n<|assistant|>\nThe key is in Box"
    assert prompt(tokens, "completion") == f"{CONTEXT} The key is in Box"


def test_an_entity_that_looks_like_code_stays_text():
    groups = [("{box}", "<b>"), ("{0}", "$(x)"), (r"\1", "=1+1")]
    expected = r"The {box} is in Box <b>, the {0} is in Box $(x), and the \1 is in Box =1+1. The {0} is in Box"
    assert prompt(tokenization(), "completion", groups) == expected


@pytest.mark.parametrize("template", [CHAT_TEMPLATE, CHAT_TEMPLATE.replace("{{ bos_token }}", "")])
@pytest.mark.parametrize("style", ["paper", "completion"])
def test_a_prompt_has_exactly_one_bos(tokenizer, template, style):
    tokens = with_template(tokenizer, template)
    (ids,) = tokens.encode([text := prompt(tokens, style)])
    assert ids[0] == tokenizer.bos_token_id and ids.count(ids[0]) == 1
    assert len(tokens.spans(text)) == len(ids)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_tokenizers_padding_and_truncation_change_nothing(side):
    padded, texts = random_tokenizer(), ["The pen", CONTEXT]
    padded.backend_tokenizer.enable_padding(direction=side, length=64)
    padded.backend_tokenizer.enable_truncation(5)
    tokens = replace(tokenization(), definition=padded.backend_tokenizer.to_str())
    assert tokens.encode(texts) == tokenization().encode(texts)


def test_a_template_that_prints_the_date_gives_the_same_prompt_on_any_day(tokenizer):
    text = prompt(with_template(tokenizer, "{{ strftime_now('%Y-%m-%d') }}" + CHAT_TEMPLATE), "paper")
    assert text.startswith("2024-07-26") and date.today().isoformat() not in text


@pytest.mark.parametrize(
    ("opening", "ending"),
    [
        ("<think>\n", "<think>\n\n</think>\n\n"),
        ("{% if enable_thinking is false %}<think></think>{% endif %}", "<think></think>"),
    ],
)
def test_a_thinking_block_is_closed_before_the_scored_position(tokenizer, opening, ending):
    template = CHAT_TEMPLATE.replace("<|assistant|>\n{% endif %}", f"<|assistant|>\n{opening}{{% endif %}}")
    assert prompt(with_template(tokenizer, template), "paper").endswith(f"<|assistant|>\n{ending}")


def test_a_chat_style_without_a_chat_template_is_refused(tokenizer):
    tokens = with_template(tokenizer, None)
    assert tokens.styles == ("completion",)
    with pytest.raises(BindlibError, match="no chat template"):
        prompt(tokens, "paper")


def test_no_two_targets_share_a_first_token_and_what_was_dropped_is_said():
    boxes = load_task("boxes")
    task = replace(boxes, pools=(("penqq", "pen", "<|end|>", "key", "龍"), boxes.pools[1]))
    lexicon = build_lexicon(Writer(task, 1, Prompting("completion"), tokenization()))
    assert lexicon.pools[0] == ("pen", "key") and len(set(lexicon.token.values())) == 2
    assert lexicon.dropped["penqq"] == "shares its first token with 'pen'"
    assert lexicon.dropped.keys() == {"penqq", "<|end|>", "龍"}


def test_the_space_before_an_answer_comes_before_a_stem_but_does_not_end_a_prompt(tokenizer):
    template = (
        "{% for t in messages %}{{ '[I] ' + t.content + ' [/I]' if t.role == 'user' else ' ' + t.content }}{% endfor %}"
    )
    tokens = with_template(tokenizer, template)
    assert prompt(tokens, "prefill").endswith("[/I] The key is in Box") and prompt(tokens, "paper").endswith("[/I]")


def test_a_template_that_wants_a_turn_in_parts_gets_the_task_in_the_users_turn(tokenizer):
    in_parts = CHAT_TEMPLATE.replace("{{ turn.content }}", "{% for part in turn.content %}{{ part.text }}{% endfor %}")
    expected = prompt(with_template(tokenizer, CHAT_TEMPLATE), "paper")
    assert prompt(with_template(tokenizer, in_parts), "paper") == expected


@pytest.mark.parametrize("template", ["Hello", "{{ raise_exception('needs a system turn') }}"])
def test_a_template_that_does_not_show_the_turn_offers_no_chat_style(tokenizer, template):
    tokens = with_template(tokenizer, template)
    assert tokens.styles == ("completion",)
    with pytest.raises(BindlibError, match=r"its chat template (fails \(needs a system turn|does not show)"):
        prompt(tokens, "paper")


@pytest.mark.parametrize("kind", ["bytes", "no pre-tokenizer", "unigram"])
def test_prompts_that_begin_alike_get_the_tokens_that_each_would_get_alone(kind):
    rng = np.random.default_rng(0)

    def text(length):
        return "".join(rng.choice(list("aab  c.é"), length))

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel() if kind == "bytes" else pre_tokenizers.Metaspace(split=False)
    if kind == "unigram":  # its trainer takes no seed. "aaa" has two best splits, between which rounding decides.
        backend.model = models.Unigram([(piece, -rng.uniform(2, 3)) for piece in [*"abc.é▁", "aa", "▁▁"]])
    else:
        trainer = trainers.BpeTrainer(vocab_size=200, show_progress=False)
        backend.train_from_iterator([text(60) for _ in range(200)], trainer)
    tokens = Tokenization(backend.to_str(), [0], [], None, None)
    for _ in range(200):
        beginning = text(rng.integers(80, 200))
        prompts = [beginning + text(rng.integers(12)) for _ in range(4)]
        assert tokens.encode_alike(prompts) == tokens.encode(prompts)
