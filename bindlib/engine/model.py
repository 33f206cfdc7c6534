"""A decoder as the engine sees it, whatever its family: blocks, and whatever comes before and after them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn

from bindlib.engine.arithmetic import exact_arithmetic, require_whole_float32
from bindlib.engine.borrowing import configs_of, plain_outputs
from bindlib.engine.interface import masks_as_rules
from bindlib.engine.products import half_products
from bindlib.engine.streaming import Deferred
from bindlib.errors import BindlibError
from bindlib.store.specs import ModelSpec


class StopForward(Exception):
    """Ends a forward pass that has given all that is needed of it."""


@dataclass(frozen=True)
class Call:
    """The arguments that a model gives one of its blocks."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def hidden(self) -> Tensor:
        return self.args[0] if self.args else self.kwargs["hidden_states"]

    def given(self, hidden: Tensor | None) -> "Call":
        if self.args:
            return Call((hidden, *self.args[1:]), self.kwargs)
        return Call((), self.kwargs | {"hidden_states": hidden})


@dataclass
class Findings:
    """What the engine has found by trying a model, so that it tries each thing once."""

    is_separable: bool | None = None  # whether its blocks can run on packed tokens
    alike: dict[int, int] = field(default_factory=dict)  # a batch's size → how many of its places are alike
    submodules: dict[tuple[str, int], Any] = field(default_factory=dict)  # by name and block
    skippable: dict[int, bool] = field(default_factory=dict)  # a layer → whether a patch there spares the blocks below
    attentions: dict[int, nn.Module | None] = field(default_factory=dict)  # by block, if its heads fix its output


@dataclass(frozen=True, repr=False)
class Model:
    network: Any
    spec: ModelSpec
    blocks: Sequence[nn.Module]
    device: torch.device  # where its inputs go
    extra_outputs: int | None  # how many values a block returns after the states; None for a bare tensor
    findings: Findings = field(default_factory=Findings, init=False)
    basis: np.ndarray | None = None  # [hidden, rank], orthonormal: patches of a block's input then write only within it

    def within(self, basis: np.ndarray) -> "Model":
        model = replace(self, basis=basis)
        vars(model)["findings"] = self.findings
        return model

    @cached_property
    def configs(self) -> list[Any]:
        return configs_of(self.network)

    @cached_property
    def is_streamed(self) -> bool:
        return any(isinstance(weight, Deferred) for block in self.blocks[:1] for weight in block.parameters())

    @property
    def hardware(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type

    def lean_masks(self) -> AbstractContextManager[None]:
        """As rules, unless the model may need its masks as tensors."""
        return masks_as_rules(self.configs) if self.findings.is_separable else nullcontext()

    def products(self) -> AbstractContextManager[Any]:
        return half_products(self.device, self.spec.dtype, self.is_streamed)

    def send(self, array: Any) -> Tensor:
        """An array on the model's device, without waiting for the work that is queued there."""
        return torch.as_tensor(array).to(self.device, non_blocking=self.device.type == "cuda")

    def forward(self, ids: Tensor, **inputs: Any) -> Tensor:
        """The model's own logits, for ids of [token] or [prompt, token]."""
        batch = torch.atleast_2d(ids)
        with self.products():
            # Given a mask, transformers does not take repeated positions for several packed sequences.
            logits = self.network(
                input_ids=batch, attention_mask=torch.ones_like(batch), use_cache=False, **inputs
            ).logits
        return logits if ids.ndim == 2 else logits[0]

    def calls(self, ids: Tensor, positions: Tensor) -> tuple[Tensor, list[Call]]:
        """The embeddings of some tokens, and each block's other arguments for them. No block runs."""
        calls: list[Call] = []

        def record(*args: Any, **kwargs: Any) -> Any:
            calls.append(Call(args, kwargs))
            if len(calls) == len(self.blocks):
                raise StopForward
            return self.as_output(calls[-1].hidden)

        with masks_as_rules(self.configs), replacing_forward(self.blocks, record), suppress(StopForward):
            self.forward(ids, position_ids=positions[None])
        return calls[0].hidden[0], [call.given(None) for call in calls]

    def run_block(self, layer: int, call: Call, hidden: Tensor) -> Tensor:
        call = call.given(hidden[None])
        with self.products():
            output = self.blocks[layer](*call.args, **call.kwargs)
        return (output if self.extra_outputs is None else output[0])[0]

    def read_out(self, hidden: Tensor, tokens: Tensor | None = None) -> Tensor:
        """Logits from the last block's output, of `tokens` or of the whole vocabulary.

        The model's own forward does it, since some families scale or cap the logits after the head.
        """
        skipped = replacing_forward(self.blocks, lambda *_, **__: self.as_output(hidden[None]))
        with self.lean_masks(), skipped, ExitStack() as stack:
            head = self.network.get_output_embeddings()
            if sliced := tokens is not None and type(head) is nn.Linear:
                stack.enter_context(replacing_forward([head], _rows_of(head, tokens)))
            zeros = torch.zeros(len(hidden), dtype=torch.long, device=self.device)
            logits = self.forward(zeros, position_ids=zeros[None]).to(self.device, torch.float32)
        return logits if sliced or tokens is None else logits[:, tokens]

    @contextmanager
    def unrounded(self, tokens: Tensor) -> Iterator[None]:
        """Whole passes in half precision give these tokens' logits in float32, as `read_out` does."""
        head = self.network.get_output_embeddings()
        if type(head) is not nn.Linear or self.spec.dtype == "float32":
            yield
            return
        rows = _rows_of(head, tokens)

        def exact(_: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
            return logits.float().index_copy(-1, tokens.to(logits.device), rows(inputs[0]).to(logits.device))

        with head.register_forward_hook(exact):
            yield

    def as_output(self, hidden: Tensor) -> Any:
        return hidden if self.extra_outputs is None else (hidden, *[None] * self.extra_outputs)


def _rows_of(head: nn.Linear, tokens: Any) -> Callable[[Tensor], Tensor]:
    """In float32: logits rounded to half precision would often tie, and the first group would win."""
    with align_module_device(head):  # an offloaded head has no values until it is brought in
        weight = head.weight[tokens.to(head.weight.device)].float()
        bias = None if head.bias is None else head.bias[tokens.to(head.bias.device)].float()
    return lambda hidden: nn.functional.linear(hidden.to(weight), weight, bias)


@contextmanager
def replacing_forward(modules: Sequence[nn.Module], forward: Callable[..., Any]) -> Iterator[None]:
    """Under a device map a module already has a `forward` of its own, accelerate's, which must come back."""
    own = [vars(module).get("forward") for module in modules]
    try:
        for module in modules:
            vars(module)["forward"] = forward
        yield
    finally:
        for module, previous in zip(modules, own, strict=True):
            vars(module).pop("forward", None)
            if previous is not None:
                vars(module)["forward"] = previous


def blocks_of(network: Any) -> list[nn.Module]:
    count = network.config.get_text_config().num_hidden_layers
    lists = (module for module in network.get_decoder().modules() if isinstance(module, nn.ModuleList))
    return list(next((module for module in lists if len(module) == count), []))


@torch.inference_mode()
def examine(network: Any, spec: ModelSpec) -> Model:
    """Find the blocks, and see from one short pass what they take and return."""
    for config in (network.config, network.config.get_text_config()):
        plain_outputs(config)
    count, blocks = network.config.get_text_config().num_hidden_layers, blocks_of(network)
    embedding = network.get_input_embeddings()
    with align_module_device(embedding):
        device = embedding.weight.device

    seen: list[tuple[Any, Any]] = []

    def watch(_: nn.Module, args: tuple, kwargs: dict, output: Any) -> None:
        seen.append((args[0] if args else kwargs.get("hidden_states"), output))

    with exact_arithmetic(device), ExitStack() as hooks:
        if spec.dtype == "float32":
            require_whole_float32(device)
        for block in blocks:
            hooks.enter_context(block.register_forward_hook(watch, with_kwargs=True))
        Model(network.eval(), spec, blocks, device, None).forward(torch.arange(3, device=device))
    shapes = {tuple(getattr(hidden, "shape", ()))[:-1] for hidden, _ in seen}
    if len(seen) != count or shapes != {(1, 3)}:
        raise BindlibError(
            f"The model {spec.source} does not pass one [batch, token, hidden] tensor once through each of "
            "its blocks, so it has no single residual stream to patch: choose another model."
        )
    output = seen[0][1]
    return Model(network, spec, blocks, device, None if isinstance(output, Tensor) else len(output) - 1)
