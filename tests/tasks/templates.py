"""Chat templates in the manners of real ones, by how they begin an answer."""

from functools import cache

from bindlib.running.random_model import random_tokenizer
from bindlib.tasks.tokens import describe_tokenizer

_tokenizer = cache(random_tokenizer)


def template(generating, finished=""):
    """What follows `(assistant)` when the model is to write, and when its answer is given."""
    before = f"{{% if turn.role == 'assistant' %}}{{{{ {finished!r} }}}}{{% endif %}}"
    turns = f"{{% for turn in messages %}}({{{{ turn.role }}}}){before}{{{{ turn.content }}}}(end){{% endfor %}}"
    return f"{turns}{{% if add_generation_prompt %}}(assistant){{{{ {generating!r} }}}}{{% endif %}}"


# What the prompt must end in → the template.
TEMPLATES = {
    "(assistant)": template(""),
    "<think>\n\n</think>\n\n": template("<think>\n"),
    "<thought>\n\n</thought>\n\n": template("<thought>\n", "<thought>\n"),
    "[THINK]\n[/THINK]\n\n": template("[THINK]"),
    "<seed:think>\n</seed:think>\n\n": template("<seed:think>"),
    "<think></think>": template("<think></think>"),
    "(assistant)</think>": template("</think>"),
    "<|channel>thought\n<channel|>": template("<|channel>thought\n<channel|>"),
    "<|START_THINKING|><|END_THINKING|>": template("<|START_THINKING|><|END_THINKING|>"),
    "<|channel|>final<|message|>": template("", "<|channel|>final<|message|>"),
    "<reasoning></reasoning>\n": template("<reasoning>", "<reasoning></reasoning>\n"),
    "<answer>": template("<answer>"),
    "<start_of_turn>model\n": template("<start_of_turn>model\n", "<start_of_turn>model\n"),
}


def frame_of(text, system=None, **arguments):
    _tokenizer().chat_template = text
    return describe_tokenizer(_tokenizer(), None, system, arguments)
