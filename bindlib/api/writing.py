"""`generate`: what a model writes under some edits."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from bindlib.api.answers import InterventionResult, ScanResult
from bindlib.api.arguments import require, whole
from bindlib.api.models import LoadedModel, running, within
from bindlib.circuits import trials
from bindlib.circuits.means import means_of
from bindlib.circuits.questions import Pairs, texts_in
from bindlib.engine.executor import Executor
from bindlib.engine.forms import together, tokens_of
from bindlib.engine.guard import TOLERANCES
from bindlib.engine.reference import continuations
from bindlib.engine.rows import NONE
from bindlib.errors import BindlibError
from bindlib.running.runner import Runner
from bindlib.store.runs import Run
from bindlib.store.schemas import PATCHES, PROMPTS, Replicate, with_columns
from bindlib.store.specs import Forms

MAX_ROWS = 1000
MAX_TOKENS = 200

OfPairs = ScanResult | InterventionResult

_KEYS: dict[type, list[str]] = {
    Run: ["original_id", "counterfactual_id", "condition", "layer", "i_p", "i_l", "i_r", "i_query"],
    ScanResult: ["pair", "layer", "position", "head"],
    InterventionResult: ["pair", "intervention"],
}


def generate(model: LoadedModel, result: Run | OfPairs, rows: Any, *, tokens: int = 5, top: int = 5) -> pl.DataFrame:
    """For some of a run's `patches` or another result's `rows`: the likeliest next tokens, and a greedy continuation.

    `rows` is a part of that frame, or a list of row numbers. The edits stay where they are while the model writes on.
    """
    require(result, Run | OfPairs, "result", "a run, or what bindlib.scan or bindlib.intervene returns")
    steps, count = whole(tokens, "tokens", 1), whole(top, "top", 1)
    table = result.patches if isinstance(result, Run) else result.rows
    chosen = _chosen(table, rows)
    keys = _KEYS[Run if isinstance(result, Run) else type(result)]
    if not 1 <= len(chosen) <= MAX_ROWS or steps > MAX_TOKENS:
        raise BindlibError(
            f"Asked for {steps} tokens in {len(chosen):,} rows. Take up to {MAX_TOKENS} in 1 to {MAX_ROWS}."
        )
    if len(chosen.join(table, on=keys, how="anti", nulls_equal=True)):
        raise BindlibError("Some of these rows are of another result. Choose among this one's.")
    written: list[tuple[list[str], list[float], str]] = []
    with running(within(model, getattr(result, "_basis", None))) as runner:
        tokenization, examined = runner.fetched.tokenization, runner.load()
        trying = iter(()) if isinstance(result, Run) else _of_pairs(runner, result, chosen)
        for row in chosen.iter_slices(1):
            one = _of_run(result, row) if isinstance(result, Run) else next(trying)
            _require_fitting(runner, one, steps)
            logits, greedy = continuations(examined, one, steps)
            if isinstance(result, Run):
                _require_same(_candidates(logits.numpy(), one, result.spec.forms), row, examined.spec.dtype)
            shares, ids = logits.softmax(0).topk(min(count, len(logits)))
            written.append((tokenization.names(ids.tolist()), shares.tolist(), tokenization.text(greedy)))
    columns = pl.DataFrame(written, ["top_tokens", "top_probabilities", "continuation"], orient="row")
    return chosen.select(keys).hstack(columns)


def _chosen(table: pl.DataFrame, rows: Any) -> pl.DataFrame:
    try:
        return rows.select(table.columns) if isinstance(rows, pl.DataFrame) else table[np.atleast_1d(rows)]
    except (pl.exceptions.PolarsError, IndexError, TypeError, ValueError):
        raise BindlibError(
            f"rows must be a part of the result's {len(table):,} rows with all their columns, or a list of row numbers."
        ) from None


def _of_run(run: Run, row: pl.DataFrame) -> Replicate:
    if row["record"][0] != "logits":
        raise BindlibError(f"This row records {row['record'][0]}, and has no answer. Choose one that records logits.")
    ids = dict.fromkeys(row.select("original_id", "counterfactual_id").row(0))
    prompts = [prompt for one in ids if one is not None for prompt in run.prompts.filter(prompt_id=one).to_dicts()]
    return Replicate(pa.Table.from_pylist(prompts, PROMPTS), pa.Table.from_pylist(row.to_dicts(), PATCHES))


def _of_pairs(runner: Runner, result: OfPairs, rows: pl.DataFrame) -> Iterator[Replicate]:
    """An answer's score may take several passes, so only the first row is compared with its result."""
    if "texts" not in result._tables:
        raise BindlibError("This scan's pairs are no longer on record. Build it again.")
    pairs, again = Pairs(texts_in(result._tables["texts"]), runner), list(map(result._again, rows.to_dicts()))
    averaged = list(dict.fromkeys(site for measure, _ in again for site in measure.averaged(pairs)))
    means = means_of(runner, pairs, rows["pair"], averaged)
    for at, (number, (measure, place)) in enumerate(zip(rows["pair"], again, strict=True)):
        edits = measure.listed(pairs, number, means.get(pairs.layout[number])).edits[place : place + 1]
        tried = [trials.Trial(pairs.tokenized(number), edits)]
        prompts, patches = whole_trial = trials.tables(tried, measure.metric)
        if not at and tried[0].pair.answers:
            _require_fitting(runner, whole_trial, 1)
            done = Executor(runner.load(), runner.batch_tokens).run(whole_trial)
            (found,) = trials.results(tried, measure.metric, done)
            _require_same(found["logits"][1].values.to_numpy(), rows[0], runner.spec.dtype)
        # This row follows the two clean runs, and has no answer begun.
        yield Replicate(prompts[:2], with_columns(patches[2:3], record="logits"))


def _require_fitting(runner: Runner, one: Replicate, steps: int) -> None:
    tokenization, prompts = runner.fetched.tokenization, one.prompts["token_ids"].to_pylist()
    if max(map(max, prompts)) >= tokenization.backend.get_vocab_size():
        raise BindlibError("This model lacks some of the run's tokens. Give the model that made it.")
    limit = None if runner.beyond_context else tokenization.context_length
    if limit and len(prompts[0]) + steps - 1 > limit:
        raise BindlibError(
            f"tokens is {steps}, but the prompt has {len(prompts[0]):,} of the context's {limit:,}. Lower it."
        )


def _candidates(logits: np.ndarray, one: Replicate, forms: Forms) -> np.ndarray:
    """Their logits as the run scores them, from those of the whole vocabulary."""
    candidates, extra = one.prompts["candidate_ids"][0].as_py(), one.patches["extra_ids"][0].as_py() or []
    tokens = tokens_of(np.array([candidates + extra]), forms)
    return together(np.where(tokens == NONE, np.nan, logits[tokens]))[0, : len(candidates)]


def _require_same(logits: np.ndarray, row: pl.DataFrame, dtype: str) -> None:
    stored = row["logits"][0].to_numpy()
    if (error := np.abs(logits - stored).max()) > max(1e-2, TOLERANCES[dtype]) * max(1, np.abs(stored).max()):
        raise BindlibError(f"This model's logits are {error:.2g} off the run's. Give the model and dtype that made it.")
