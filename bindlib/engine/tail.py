"""The last token of some prompts, through the blocks from a layer on, over their frozen keys and values.

That is all that a patch of the last token changes, and a gradient flows through it. So a state can be trained at the
cost of one token a row.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from bindlib.engine.arithmetic import exact_arithmetic
from bindlib.engine.attention import attend
from bindlib.engine.executor import default_batch
from bindlib.engine.failures import NotFinite
from bindlib.engine.forest_pass import ForestPass
from bindlib.engine.forms import tokens_of
from bindlib.engine.guard import TOLERANCES
from bindlib.engine.interface import MaskRule, attending
from bindlib.engine.limits import Inexact, is_separable, largest_exact_batch, require_fixed_frequencies, scoring_of
from bindlib.engine.memory import halving, retrying
from bindlib.engine.model import Model
from bindlib.engine.parsing import parse
from bindlib.engine.products import fast_products
from bindlib.engine.reference import run_reference
from bindlib.engine.rows import NONE, Record
from bindlib.engine.writes import Bank
from bindlib.errors import BindlibError, NotApplicable
from bindlib.store.schemas import PATCHES, build_table
from bindlib.store.specs import Forms

_ROWS_AT_ONCE = 256


class _Keys(NamedTuple):
    """What some rows attend to: those earlier tokens that any of them sees, and then the rows themselves."""

    nodes: Tensor
    position: Tensor
    sees: Tensor  # [row, key]


class _KeepingPass(ForestPass):
    """Keeps the keys and values of the blocks that are named in `kept`."""

    kept: dict[int, list[Tensor]]

    def _attend(self, *args: Any, **kwargs: Any) -> tuple[Tensor, None]:
        try:
            return super()._attend(*args, **kwargs)
        finally:
            if self.layer in self.kept:
                self.kept[self.layer] = self.keys_and_values


class _WithGradient(torch.autograd.Function):
    """The caller's `backward` then has the engine's arithmetic too, and reaches the states but no weight."""

    @staticmethod
    def forward(context: Any, states: Tensor, model: Model, run: Callable[[Tensor], Tensor]) -> Tensor:
        with torch.enable_grad():
            logits = run(states := states.detach().requires_grad_())
        context.model = model
        context.save_for_backward(states, logits)
        return logits.detach()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        states, logits = context.saved_tensors
        with exact_arithmetic(context.model.device):
            gradient = partial(torch.autograd.grad, logits, states, slope, retain_graph=True)
            return retrying(context.model.spec, gradient)[0], None, None


class Tail:
    """Prompts are known by their row in the table."""

    def __init__(
        self, model: Model, prompts: pa.Table, layers: Sequence[int], batch_tokens: int | None = None, forms: Forms = ()
    ) -> None:
        self._forms = forms
        if outside := [layer for layer in layers if not 0 <= layer < len(model.blocks)]:
            raise BindlibError(
                f"{model.spec.source} has the layers 0 to {len(model.blocks) - 1}, and not {outside[0]}."
            )
        with torch.inference_mode(), exact_arithmetic(model.device):
            if model.spec.engine != "fast" or not is_separable(model):
                raise NotApplicable(
                    f"Training a state takes the fast engine and tokens that meet only in attention, which "
                    f"{model.spec.source} lacks."
                )
        self._model, self._prompts, ids = model, prompts, prompts["prompt_id"]
        read = partial(build_table, PATCHES, len(ids), original_id=ids)
        reads = [read(record="states", read_layer=layer, read_positions=(-1,)) for layer in set(layers)]
        table = pa.concat_tables([read(record="logits"), *reads])
        tokens, rows = parse(prompts, table, np.zeros(len(table), bool), len(model.blocks))
        require_fixed_frequencies(model, tokens.shape[1])

        def keep(size: int) -> _KeepingPass:
            whole = _KeepingPass(model, tokens, rows, largest_exact_batch(model, size, tokens.shape[1]))
            whole.kept = {layer: [] for layer in range(min(layers), len(model.blocks))}
            whole.run(Bank())
            return whole

        with torch.no_grad(), exact_arithmetic(model.device), fast_products(model.device):
            whole = halving(model.spec, batch_tokens or default_batch(model), keep)
        self._kept, self._states = whole.kept, {}
        for layer in layers:
            (found,) = whole.reads[Record.STATES, layer]
            self._states[layer] = found.vectors[model.send(np.argsort(found.row))].float().cpu().numpy()
        forest, own = whole.forest, np.arange(len(ids))
        self._last = rows.last[own]
        self._token = tokens[rows.prompt[own], self._last]
        self._position, self._sees = forest.position, np.zeros((len(ids), len(forest)), bool)  # [prompt, node]
        for prompt, last in enumerate(self._last):
            self._sees[prompt, forest.paths[forest.path_of[prompt], :last]] = True

    def states(self, layer: int) -> np.ndarray:
        """[prompt, hidden]: the last token's input of that block."""
        return self._states[layer]

    def logits(self, layer: int, states: Any, prompts: np.ndarray, tokens: np.ndarray) -> Tensor:
        """[row, item] of `tokens`, with each row's state in its prompt's last token. It is on the CPU, in float32.

        Where the run scores a word by all its forms, so does this.
        """
        forms = tokens_of(np.asarray(tokens), self._forms)
        logits = self._logits(layer, states, prompts, forms.clip(0).reshape(len(forms), -1)).view(forms.shape)
        return logits.masked_fill(torch.from_numpy(forms == NONE), -torch.inf).logsumexp(2)

    def _logits(self, layer: int, states: Any, prompts: np.ndarray, tokens: np.ndarray) -> Tensor:
        model, states = self._model, torch.as_tensor(states)
        parts = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(prompts), _ROWS_AT_ONCE)]

        def run(states: Tensor) -> Tensor:
            with exact_arithmetic(model.device), fast_products(model.device):
                runs = (partial(self._run, layer, states[part], prompts[part], tokens[part]) for part in parts)
                return torch.cat([retrying(model.spec, one) for one in runs])

        if states.requires_grad and getattr(model.network, "use_kernels", False):
            raise NotApplicable(
                f"Training a state takes a gradient, which some hub kernels lack. Remove `use_kernels` from the "
                f"options of {model.spec.source}."
            )
        with torch.set_grad_enabled(states.requires_grad):
            return _WithGradient.apply(states, model, run) if states.requires_grad else run(states)

    def check(self) -> None:
        """Against whole passes: at each layer, the first prompt with the last one's state."""
        model, ids = self._model, self._prompts["prompt_id"]
        for layer, states in self._states.items():
            places = {"positions": (-1,), "source_positions": (-1,), "layer": layer, "record": "logits"}
            row = build_table(PATCHES, 1, original_id=ids[:1], counterfactual_id=ids[-1:], **places)
            tokens, rows = parse(self._prompts, row, np.zeros(1, bool), len(model.blocks))
            scored = rows.candidates[:, rows.candidates[0] != NONE]
            with torch.inference_mode():
                expected = run_reference(model, tokens, rows).logits[:, : scored.shape[1]]
            error = np.abs(self._logits(layer, states[-1:], np.zeros(1, np.int64), scored).numpy() - expected).max()
            if not error <= TOLERANCES[model.spec.dtype] * max(1, np.abs(expected).max()):
                raise Inexact(model, f"its last token, run alone from layer {layer}, is {error:.2g} off a whole pass")

    def _run(self, layer: int, states: Tensor, prompts: np.ndarray, tokens: np.ndarray) -> Tensor:
        model, position = self._model, self._model.send(self._last[prompts])
        with torch.no_grad():
            embedded, calls = model.calls(model.send(self._token[prompts]).long(), position)
        hidden = states.to(embedded)
        nodes = np.flatnonzero(self._sees[prompts].any(axis=0))
        sees = np.c_[self._sees[prompts][:, nodes], np.eye(len(prompts), dtype=bool)]
        keys = _Keys(*map(model.send, (nodes, np.r_[self._position[nodes], self._last[prompts]], sees)))
        for block in range(layer, len(model.blocks)):
            with attending(model.configs, partial(self._attend, block, keys)):
                hidden = model.run_block(block, calls[block], hidden).to(model.device)
        vocabulary, places = np.unique(tokens, return_inverse=True)
        logits = model.read_out(hidden, model.send(vocabulary)).gather(1, model.send(places.reshape(tokens.shape)))
        if not logits.isfinite().all():
            raise NotFinite(model.spec)
        return logits.cpu()

    def _attend(self, block: int, seen: _Keys, _: Any, *parts: Any, **arguments: Any) -> tuple[Tensor, None]:
        """Each row sees its prompt's earlier tokens, and itself."""
        rule: MaskRule = parts[3] if len(parts) > 3 else arguments.pop("attention_mask")
        scoring, device = scoring_of(self._model, parts[0], rule, arguments), parts[0].device
        query, *own = (part.transpose(1, 2) for part in parts[:3])  # [1, token, head, width]
        kept = (part.index_select(0, seen.nodes.to(device))[None] for part in self._kept[block])
        keys, values = (torch.cat(both, 1) for both in zip(kept, own, strict=True))
        mask = seen.sees & rule.allows(seen.position[len(seen.nodes) :, None], seen.position[None])
        return attend(query, keys, values, mask[None].to(device), scoring), None
