"""How much work a replicate is, estimated from its design and the task's words alone."""

from dataclasses import dataclass

from bindlib.store.specs import Design
from bindlib.tasks.task import Task

_TOKENS_PER_WORD = 1.2
_LAYER = 0.75  # ℓ, as a share of a model's depth
_KNOCKOUT_PATHS = 7
_FILE_BYTES, _ROW_BYTES, _TOKEN_BYTES, _FLOAT_BYTES = 18_000, 16, 0.4, 4  # in compressed Parquet


@dataclass(frozen=True)
class Cost:
    prompts: int
    rows: int
    tokens: float  # in whole passes: a token through half of the blocks counts as a half
    length: float  # of a prompt, in tokens
    is_exact: bool = True  # whether `rows` is, for the given model; else it is the expected number


def replicate_cost(design: Design, task: Task, n_layers: int = 32, n_heads: int = 32) -> Cost:
    n, contexts = design.n_groups, design.contexts or design.n_groups
    clause, question = (
        len(text.split()) * _TOKENS_PER_WORD for text in (task.clause, task.target(design.t_entity).stem)
    )
    context = (design.pad_to or n) * clause + design.filler_tokens * (n - 1)
    layers = -(-n_layers // design.layer_step) if design.layer_step else len(design.shifts) + len(design.layers)
    length = context + question
    below = 1.0 if design.layer_step else _LAYER
    above = 0.5 if design.layer_step else 1 - _LAYER

    match design.kind:
        case "clean" | "states":
            rows = contexts * n * (2 * layers if design.kind == "states" else 1)
            return Cost(contexts * n, rows, contexts * (context + n * question), length)
        case "swaps":
            pairs = contexts * n * (1 if design.t_entity == 1 else 2)
            return Cost(2 * pairs, pairs * layers, pairs * length * (2 + layers * above * 0.7), length)
        case "knockout":
            rows = contexts * _KNOCKOUT_PATHS * layers * (layers + 1) // 2
            tokens = contexts * length + rows * question * 0.4
            return Cost(contexts, rows, tokens, length, is_exact=False)  # a prompt may lack a path
        case "paired":
            pairs = design.pairs or n**3
            prompts, prefill = 2 * pairs, pairs * length * (1 + below)
        case "absent":
            asked, pairs = n * len(design.absent), contexts * n * len(design.absent)
            prompts = 4 * contexts + asked
            prefill = contexts * (context + 4 * question) + asked * (context / 2 + question) * below
        case _:
            count = min(contexts, n)
            told_apart = (n - 1) * max(n - 2, 1) / n**2 if design.contexts and not design.keep_ties else 1
            prompts, pairs = count * (min(4, n) + n), round(count**2 * n * told_apart)
            prefill = count * (context + 4 * question + (context + n * question) * below)
    spans = [-min(offsets) for offsets in {(-1,), *design.offsets}]  # the tokens that a patch makes run again
    rows = pairs * layers * (n_heads + 1 if design.kind == "heads" else 1 + design.cut_target)
    tokens, rows = prefill + rows * sum(spans) * above, rows * len(spans)
    if design.score_counterfactuals:
        rows += pairs if design.kind == "paired" else min(contexts, n) * n
    is_sampled = design.kind in ("crossed", "heads") and design.contexts is not None
    return Cost(prompts, rows, tokens, length, is_exact=not (is_sampled or design.offsets or design.layers))


def reference_tokens(design: Design, cost: Cost) -> float:
    """The reference engine makes a whole pass for each row, and another for its counterfactual."""
    return cost.rows * cost.length * (1 if design.kind in ("clean", "states", "knockout") else 2)


def replicate_bytes(design: Design, cost: Cost, width: int = 4096) -> float:
    floats = {"states": width, "clean": design.n_groups * 4, "heads": design.n_groups * 2}
    row = _ROW_BYTES + _FLOAT_BYTES * floats.get(design.kind, design.n_groups)
    return _FILE_BYTES + cost.prompts * cost.length * _TOKEN_BYTES + cost.rows * row
