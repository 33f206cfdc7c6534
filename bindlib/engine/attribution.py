"""Estimate the effects of any number of rows from one backward pass: the gradient, times what each edit changes.

With several steps the gradient is the mean of those at evenly spaced points between the embeddings of an original and
of its counterfactual (integrated gradients, as in EAP-IG). No weight gets a gradient.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bindlib.engine.arithmetic import exact_arithmetic
from bindlib.engine.dense_pass import Pass, packed_passes, whole_passes
from bindlib.engine.executor import default_batch
from bindlib.engine.failures import NotFinite, explaining
from bindlib.engine.guard import TOLERANCES
from bindlib.engine.limits import Inexact, is_separable, largest_exact_batch, require_fixed_frequencies
from bindlib.engine.memory import halving, retrying
from bindlib.engine.model import Model
from bindlib.engine.parsing import parse
from bindlib.engine.reference import divergence
from bindlib.engine.rows import NONE, Record, Rows
from bindlib.engine.submodules import find_submodules
from bindlib.engine.writes import Bank, Place, address, writes_of
from bindlib.errors import BindlibError, NotApplicable
from bindlib.store.schemas import Replicate

_BATCH_SHARE = 4  # a gradient keeps every block's activations, so its batch is this many times smaller
_EMBEDDING = Record.STATES, 0


@dataclass(frozen=True)
class Objective:
    """One score, of the originals of some rows. Those rows have one counterfactual, and no others have their originals.

    `slopes` is given what the originals read, [original, candidate], in the order of their first rows, and returns the
    score's derivative by each, or those of several scores on a further first axis. Without it the score is
    KL(counterfactual ‖ the first original).
    """

    rows: range
    slopes: Callable[[np.ndarray], np.ndarray] | None


class Estimator:
    """One job's use of a model for gradients. It remembers the batch size that fits and the longest prompt checked."""

    def __init__(self, model: Model, batch_tokens: int | None = None, steps: int = 1) -> None:
        if getattr(model.network, "use_kernels", False):
            raise NotApplicable(
                f"Attribution takes a gradient, which some hub kernels lack. Remove `use_kernels` from the options of "
                f"{model.spec.source}."
            )
        self.model, self.steps, self.checked_length = model, steps, 0
        self.batch_tokens = (batch_tokens or default_batch(model)) // _BATCH_SHARE or 1

    def run(self, replicate: Replicate, objectives: Sequence[Objective]) -> np.ndarray:
        """How far each row's edits would change its objective, to first order."""
        return self.by_head(replicate, objectives, 1).sum(axis=(1, 2))

    def by_head(self, replicate: Replicate, objectives: Sequence[Objective], scores: int) -> np.ndarray:
        """The same as [row, score, head]. What an edit does at a site without heads counts as the first one's."""
        model, changes = self.model, np.zeros((len(replicate.patches), scores, _heads(self.model)))
        tokens, rows = parse(*replicate, np.zeros(len(changes), bool), len(model.blocks), model.basis)
        if rows.cuts.any() or rows.receivers.any() or (rows.record != Record.LOGITS).any():
            raise BindlibError("A gradient estimates only how edits change logits, and neither cuts nor paths.")
        if not (objectives := [one for one in objectives if rows.edits[one.rows].any()]):
            return changes
        with torch.inference_mode(False), torch.no_grad(), exact_arithmetic(model.device):
            for site, layers in rows.submodules.items():
                find_submodules(model, rows.module(site), layers)
            with explaining(model.spec, "gives no gradient"):
                found = self._estimate(tokens, rows, objectives, scores)
        if not np.isfinite(found).all():
            raise NotFinite(model.spec)
        changes[np.concatenate([one.rows for one in objectives])] = found
        return changes

    def _estimate(self, tokens: np.ndarray, rows: Rows, objectives: Sequence[Objective], scores: int) -> np.ndarray:
        model, length = self.model, tokens.shape[1]

        def changes(some: Sequence[Objective], run: Pass) -> np.ndarray:
            return _Batch(model, tokens, rows, some, run).changes(self.steps, scores)

        def plainly(one: Objective) -> np.ndarray:
            return retrying(model.spec, lambda: changes([one], whole_passes))

        def in_batches(size: int) -> np.ndarray:
            self.batch_tokens, run = size, partial(packed_passes, largest_exact_batch(model, max(size, length), length))
            together = max(1, size // (length * max(len(set(rows.prompt[one.rows])) for one in objectives)))
            parts = (objectives[start : start + together] for start in range(0, len(objectives), together))
            return np.concatenate([changes(part, run) for part in parts])

        if model.spec.engine != "fast" or not is_separable(model):
            return np.concatenate(list(map(plainly, objectives)))
        require_fixed_frequencies(model, length)
        found = halving(model.spec, self.batch_tokens, in_batches)
        if length > self.checked_length:
            longest = max(range(len(objectives)), key=lambda at: rows.last[objectives[at].rows].max())
            ours = np.split(found, np.cumsum([len(one.rows) for one in objectives]))[longest]
            error = np.abs(ours - (theirs := plainly(objectives[longest]))).max()
            if error > TOLERANCES[model.spec.dtype] * max(1, np.abs(theirs).max()):
                raise Inexact(model, f"its estimates by gradient are {error:.2g} off those of whole passes")
            self.checked_length = length
        return found


def _heads(model: Model) -> int:
    return getattr(model.network.config.get_text_config(), "num_attention_heads", None) or 1


class _Trace:
    """The states of one pass at some places. For a gradient by them, a zero is added to each."""

    def __init__(self, shift: Tensor | None = None) -> None:
        self.shift = shift  # of the embeddings
        self.states: dict[Place, list[Tensor]] = defaultdict(list)
        self.probes: dict[tuple[Place, int], Tensor] = {}

    def touch(self, place: Place, start: int, states: Tensor) -> None:
        if place == _EMBEDDING and self.shift is not None:
            states += self.shift[start : start + len(states)].to(states.device)
        if (place, start) not in self.probes:  # a block whose weights are not resident runs again for its gradient
            self.states[place].append(states.detach().clone())
            self.probes[place, start] = states.new_zeros(()).expand(states.shape).requires_grad_()
        states += self.probes[place, start]

    def at(self, place: Place) -> Tensor:
        return torch.cat(self.states[place])

    def gradients(self, scores: Tensor, places: Sequence[Place]) -> list[Tensor]:
        """For each place, [score, node, …]."""
        probes = {key: probe for key, probe in self.probes.items() if key[0] in places}
        each = [torch.autograd.grad(score, list(probes.values()), retain_graph=True) for score in scores]
        found = list(zip(probes, map(torch.stack, zip(*each, strict=True)), strict=True))
        return [torch.cat([part for (at, _), part in found if at == place], dim=1).float() for place in places]


class _Batch:
    """Some objectives. Their prompts are padded to one length, and a node is prompt * length + position."""

    def __init__(
        self, model: Model, tokens: np.ndarray, rows: Rows, objectives: Sequence[Objective], run: Pass
    ) -> None:
        self.model, self.objectives, self.run = model, objectives, run
        self.rows = rows[np.concatenate([one.rows for one in objectives])]
        firsts = [
            np.sort(np.unique(rows.prompt[one.rows], return_index=True)[1]) + one.rows.start for one in objectives
        ]
        self.originals, self.counts = rows[np.concatenate(firsts)], list(map(len, firsts))
        self.counterfactuals = np.unique(self.rows.source[self.rows.source != NONE])
        self.ends = (tokens != NONE).sum(axis=1) - 1
        self.length = int(self.ends[np.r_[self.originals.prompt, self.counterfactuals]].max()) + 1
        self.tokens = tokens[:, : self.length].clip(0)
        start = np.zeros(len(tokens), np.int64)
        start[self.originals.prompt] = np.arange(len(self.originals)) * self.length
        self.writes = writes_of(self.rows, lambda row, position: start[self.rows.prompt[row]] + position)

    def changes(self, steps: int, scores: int) -> np.ndarray:
        """[row, score, head]"""
        model, places, positions = self.model, list(self.writes), np.arange(self.length)
        taken, before, targets, bank = _Trace(), _Trace(), None, Bank()
        if len(self.counterfactuals):
            targets = self._outputs(self.counterfactuals, taken)
            addresses = address(self.counterfactuals[:, None], positions).ravel()
            bank = bank.plus((place, addresses, torch.cat(taken.states.pop(place))) for place in list(taken.states))
        if steps == 1:
            gradients = self._gradients(before, targets)
        else:
            self._outputs(self.originals.prompt, before)
            source = self.originals.source[:, None]
            shift = bank.take(_EMBEDDING, address(source, positions).ravel()) - before.at(_EMBEDDING)
            shift[(positions > self.ends[source]).ravel()] = 0  # an answer that has begun stays as it is
            states = map(before.at, places)
            gradients = [one.new_zeros(scores, *one.shape, dtype=torch.float32) for one in states]
            for share in (np.arange(steps) + 0.5) / steps:
                for total, part in zip(gradients, self._gradients(_Trace(shift * share), targets), strict=True):
                    total += part / steps

        changes = np.zeros((len(self.rows), scores, _heads(model)))
        for place, gradient in zip(places, gradients, strict=True):
            held = before.at(place).float()
            for write in self.writes[place]:
                old, operation = held[write.nodes], write.operation
                new, given = old.clone(), bank.take(place, write.sources) if operation.vectors is None else None
                operation.apply(new, model.send(np.arange(len(new))), write.item, given)
                parts = ((new - old) * gradient[:, write.nodes]).sum(-1).reshape(scores, len(new), -1)
                np.add.at(changes[:, :, : parts.shape[2]], write.row, parts.transpose(0, 1).cpu().numpy())
        return changes

    def _outputs(self, prompts: np.ndarray, trace: _Trace) -> Tensor:
        """The last block's, at each prompt's last token."""
        places = {*self.writes, _EMBEDDING}
        hidden = self.run(self.model, self.tokens[prompts], places, self.rows.modules, trace.touch)
        return hidden[self.model.send(np.arange(len(prompts)) * self.length + self.ends[prompts])]

    @torch.enable_grad()
    def _gradients(self, trace: _Trace, targets: Tensor | None) -> list[Tensor]:
        model, originals, score = self.model, self.originals, torch.zeros(1, device=self.model.device)
        hidden = self._outputs(originals.prompt, trace)
        vocabulary, which = np.unique(originals.scored.clip(0), return_inverse=True)
        scored, items = model.send(vocabulary).long(), model.send(which.reshape(len(hidden), -1))
        if originals.normalized.any() or any(one.slopes is None for one in self.objectives):
            with model.unrounded(scored):
                logits = model.read_out(hidden)
            read = logits[:, scored].gather(1, items)
            read = read - logits.logsumexp(1, keepdim=True) * model.send(originals.normalized[:, None])
        else:
            read = model.read_out(hidden, scored).gather(1, items)
        for one, stop, count in zip(self.objectives, np.cumsum(self.counts), self.counts, strict=True):
            own = read[(first := stop - count) : stop]
            if one.slopes is not None:
                score = score + (own * model.send(one.slopes(own.detach().cpu().numpy()))).sum((-2, -1))
            elif targets is not None:
                with torch.no_grad(), model.unrounded(scored):
                    target = model.read_out(targets[np.searchsorted(self.counterfactuals, originals.source[[first]])])
                score = score + divergence(target[0], logits[first])
        return trace.gradients(score, list(self.writes))
