"""Tables in, tables out: run a replicate's interventions, and check a few of them against the reference."""

import warnings
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from bindlib.engine.arithmetic import exact_arithmetic
from bindlib.engine.cache_pass import can_step
from bindlib.engine.failures import FAILURES, NotFinite, cause_of, explaining
from bindlib.engine.fast import Plan, run_fast
from bindlib.engine.forms import together, with_forms
from bindlib.engine.guard import compare
from bindlib.engine.limits import Inexact, is_separable, largest_exact_batch, require_fixed_frequencies
from bindlib.engine.memory import halving
from bindlib.engine.model import Model
from bindlib.engine.parsing import parse, with_standing
from bindlib.engine.products import fast_products
from bindlib.engine.reference import run_reference
from bindlib.engine.rows import NONE, Readings, Record, Rows
from bindlib.engine.sharing import joined
from bindlib.engine.submodules import find_submodules
from bindlib.engine.witness import require_landed
from bindlib.store.schemas import Replicate, build_table, with_columns
from bindlib.store.specs import Forms

_DIAGNOSED_ROWS = 16  # per replicate, beside the clean runs


@dataclass(frozen=True)
class Prepared:
    replicate: Replicate
    tokens: np.ndarray
    rows: Rows  # its interventions, then its originals' clean runs
    plan: Plan | None  # if the job has found its path and its batch size


def default_batch(model: Model) -> int:
    return 1024 if model.device.type == "cpu" else 16384


class Executor:
    """One job's use of a model. It remembers the batch size that fits and the longest prompt checked."""

    def __init__(
        self, model: Model, batch_tokens: int | None = None, forms: Forms = (), standing: pa.Table | None = None
    ) -> None:
        """`standing` lists edits that the model makes in every pass."""
        self.model, self.forms, self.standing = model, forms, standing
        self.batch_tokens = batch_tokens or default_batch(model)
        self.checked_length = 0
        self.largest_error = 0.0

    def prepare(self, *replicates: Replicate) -> Prepared:
        """The host's share of the work, which another thread may do meanwhile. The replicates share their passes."""
        prompts, patches = replicate = joined(replicates)
        originals = pc.unique(patches["original_id"])
        clean = build_table(patches.schema, len(originals), original_id=originals, record="logits")
        diagnose = np.arange(len(patches) + len(clean)) >= len(patches)
        start = 0
        for size in (len(one.patches) for one in replicates):
            diagnose[start + np.random.default_rng(0).permutation(size)[:_DIAGNOSED_ROWS]] = True
            start += size
        both = pa.concat_tables([patches, clean])
        tokens, rows = parse(prompts, both, diagnose, len(self.model.blocks), self.model.basis)
        rows = with_forms(rows, self.forms) if self.forms else rows
        rows = with_standing(rows, self.standing) if self.standing else rows
        is_known = self.checked_length and self._is_fast(rows)
        return Prepared(
            replicate, tokens, rows, Plan(self.model, tokens, rows, self.batch_tokens) if is_known else None
        )

    @torch.inference_mode()
    def run(self, given: Replicate | Prepared) -> Replicate:
        """The same tables, with the interventions' results and each original's clean run."""
        prepared = given if isinstance(given, Prepared) else self.prepare(given)
        (prompts, patches), rows = prepared.replicate, prepared.rows
        with exact_arithmetic(self.model.device):
            for site, layers in rows.submodules.items():
                find_submodules(self.model, rows.module(site), layers)
            readings, originals = self._read(prepared), pc.unique(patches["original_id"])
        self._require_finite(rows, readings)
        n = rows.candidates.shape[1]
        if tokens_each := max(map(len, self.forms), default=0):
            readings = replace(readings, logits=together(readings.logits.reshape(len(rows), -1, tokens_each)))
            n //= tokens_each

        results = _columns(readings, n)
        of_prompt = results[len(patches) :].take(pc.index_in(prompts["prompt_id"], originals))
        best = pa.array(np.nanargmax(readings.logits[len(patches) :, :n], axis=1))
        prompts = with_columns(
            prompts,
            correct=pc.equal(best.take(pc.index_in(prompts["prompt_id"], originals)), prompts["query_group"]),
            **{f"clean_{name}": of_prompt[name] for name in ("logits", "mass", "top_token")},
        )
        return Replicate(
            prompts,
            with_columns(patches, **{name: results[name][: len(patches)] for name in results.column_names}),
        )

    def _is_fast(self, rows: Rows) -> bool:
        return self.model.spec.engine == "fast" and (is_separable(self.model) or bool(can_step(rows).all()))

    def _read(self, prepared: Prepared) -> Readings:
        """Where a model's own code fails, say which model, and whether the other engine would do."""
        model, tokens, rows = self.model, prepared.tokens, prepared.rows
        is_fast = self._is_fast(rows)
        if model.spec.engine == "fast" and not is_fast:
            warnings.warn(
                f"{model.spec.source} needs whole passes to patch or read inside a block, which is far slower.",
                stacklevel=1,
            )
        try:
            return self._run_checked(prepared) if is_fast else run_reference(model, tokens, rows)
        except FAILURES as error:
            with explaining(model.spec, f"cannot run a prompt of {tokens.shape[1]} tokens"):
                model.forward(model.send(tokens[(tokens != NONE).all(axis=1)][0]).long())
                if not is_fast:
                    raise
            where = "on packed prompts" if is_separable(model) else "on transformers' cache"
            raise Inexact(model, f"its blocks fail {where} ({cause_of(error)})") from error

    def _run_checked(self, prepared: Prepared) -> Readings:
        tokens, rows, interventions = prepared.tokens, prepared.rows, len(prepared.replicate.patches)
        require_fixed_frequencies(self.model, tokens.shape[1])
        readings = self._run_fitting(tokens, rows, prepared.plan)
        if tokens.shape[1] > self.checked_length:
            self._require_finite(rows, readings)
            self.largest_error = max(self.largest_error, compare(self.model, tokens, rows, readings, interventions))
            if self.model.spec.dtype != "float32":
                require_landed(self.model, tokens, rows, partial(self._run_fitting, tokens))
            self.checked_length = tokens.shape[1]
        return readings

    def _run_fitting(self, tokens: np.ndarray, rows: Rows, plan: Plan | None = None) -> Readings:
        model, planned = self.model, [plan] if plan else []

        def run(batch_tokens: int) -> Readings:
            with fast_products(model.device):
                if is_separable(model):
                    batch_tokens = largest_exact_batch(model, batch_tokens, tokens.shape[1])
                self.batch_tokens = batch_tokens
                if planned and planned[0].batch_tokens == batch_tokens:
                    return planned.pop().run()  # a plan runs only once, even if that fails
                return run_fast(model, tokens, rows, batch_tokens)

        return halving(model.spec, self.batch_tokens, run)

    def _require_finite(self, rows: Rows, readings: Readings) -> None:
        """A NaN would otherwise count as a win for the first group."""
        scored = (rows.record == Record.LOGITS)[:, None] & (rows.scored != NONE)
        whole = readings.mass[rows.diagnose & (rows.record == Record.LOGITS)]  # which every token's logit enters
        recorded = [readings.logits[scored], whole, *(values for values in readings.values if values is not None)]
        if not all(np.isfinite(values).all() for values in recorded):
            raise NotFinite(self.model.spec)


def _columns(readings: Readings, n: int) -> pa.Table:
    def lists(flat: np.ndarray, lengths: np.ndarray) -> pa.Array:
        return pa.ListArray.from_arrays(np.r_[0, np.cumsum(lengths)], flat, mask=pa.array(lengths == 0))

    def logits(part: np.ndarray) -> pa.Array:
        return lists(part[~np.isnan(part)], (~np.isnan(part)).sum(axis=1))

    candidates, extra = np.hsplit(readings.logits, [n])
    values = [item.ravel() for item in readings.values if item is not None]
    sizes = np.array([0 if item is None else item.size for item in readings.values])
    return pa.table(
        {
            "logits": logits(candidates),
            "extra_logits": logits(extra),
            "values": lists(np.concatenate([np.empty(0, np.float32), *values]), sizes),
            "mass": pa.array(readings.mass, mask=readings.top_token == NONE),
            "top_token": pa.array(readings.top_token, mask=readings.top_token == NONE),
        }
    )
