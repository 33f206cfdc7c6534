"""A model for the Python calls: loaded by its name, or borrowed from the caller."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from os import PathLike
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from bindlib.api.arguments import require
from bindlib.designs.edits import orthonormal
from bindlib.designs.subject import Fetched
from bindlib.engine.arithmetic import exact_arithmetic
from bindlib.engine.borrowing import borrowed
from bindlib.engine.failures import explaining
from bindlib.engine.loading import outline, require_decoder
from bindlib.engine.model import Model, examine
from bindlib.errors import BindlibError
from bindlib.running import models
from bindlib.running.runner import Runner
from bindlib.store.specs import ModelSpec, Style
from bindlib.study.config import ComputeConfig, ModelConfig, validate
from bindlib.study.jobs import model_spec
from bindlib.study.origins import origin_of
from bindlib.tasks.task import Task

_LOCKS: WeakKeyDictionary[Any, AbstractContextManager[Any]] = WeakKeyDictionary()


@dataclass
class _Loan:
    """What the caller has lent, and how it was at the last call, since they may change it."""

    network: Any
    tokenizer: Any
    fetched: Fetched
    sample: torch.Tensor  # its logits after a few tokens


@dataclass(repr=False, eq=False)
class LoadedModel:
    """What `load_model` returns. Pass it on to `scan`, `intervene`, `localize`, `patch_grid` and `generate`."""

    _runner: Runner
    _settings: ModelConfig
    _loan: _Loan | None = None
    _style: list[Style] = field(default_factory=list)  # once chosen, it holds for every task and target
    _offsets: dict[tuple[Task, int, int], tuple[int, ...]] = field(default_factory=dict)  # by task, target and n

    def __repr__(self) -> str:
        settings, fetched = self._settings, self._runner.fetched
        sizes = f"{fetched.n_layers} layers, {fetched.n_heads} heads"
        return f"LoadedModel({settings.source!r}, {sizes}, {settings.dtype} on {self._runner.load().device})"


def load_model(
    source: Any,
    prompt: str = "auto",
    *,
    tokenizer: Any = None,
    device: str | None = None,
    batch_tokens: int | None = None,
    **settings: Any,
) -> LoadedModel:
    """A decoder by its hub name or folder, or one that transformers has loaded, with its `tokenizer`.

    `settings` are a model's keys in the config, such as `revision`, `dtype`, `engine`, `options` and `stream`.
    `device` is "cuda" if there is one, else "cpu"; "auto" spreads the model over all GPUs.
    A model that is already loaded is used where it is, and every call leaves it as it was.
    """
    source = getattr(source, "_orig_mod", source)  # the model inside torch.compile's wrapper
    require(source, str | PathLike | PreTrainedModel, "source", _SOURCES)
    validate({"batch_tokens": batch_tokens}, ComputeConfig)
    loan = None
    if isinstance(source, PreTrainedModel):
        config, spec = _settings_of(source, tokenizer, device, {"prompt": prompt, **settings})
        with _lock_of(source), borrowed(source):
            fetched, model, sample = _examine(source, tokenizer, spec, config)
        loan = _Loan(source, tokenizer, fetched, sample)
    else:
        if tokenizer is not None:
            raise BindlibError(
                "`tokenizer` goes with a model that is already loaded. Leave it out, or pass that model."
            )
        config = validate({"source": str(source), "prompt": prompt, **settings}, ModelConfig)
        spec = model_spec(config, origin_of(config.source, options=config.options))
        fetched = models.describe(spec, config)
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        model = models.load(spec, fetched.commit, device, config.stream)
    if prompt == "auto" and (fault := fetched.tokenization.chat_fault):
        warnings.warn(f"{config.source} gets no chat style, since {fault}", stacklevel=2)
    runner = Runner(config.source, model.spec, fetched, lambda: model)
    return LoadedModel(replace(runner, batch_tokens=batch_tokens, beyond_context=config.beyond_context), config, loan)


_SOURCES = "a hub name, a folder or a model of transformers; of a PEFT model, its merge_and_unload()"


def _settings_of(network: Any, tokenizer: Any, device: Any, settings: dict[str, Any]) -> tuple[ModelConfig, ModelSpec]:
    require(tokenizer, PreTrainedTokenizerBase, "tokenizer", "the model's own, as in load_model(model, tokenizer=…)")
    if fixed := ["device"] if device else sorted(settings.keys() & {"dtype", "revision", "options", "stream"}):
        raise BindlibError(f"`{fixed[0]}` cannot be set for a model that is already loaded. Change the model itself.")
    name, dtype = network.name_or_path or type(network).__name__, str(network.dtype).removeprefix("torch.")
    config: ModelConfig = validate({**settings, "source": name, "dtype": dtype}, ModelConfig)
    spec = ModelSpec(name, f"loaded:{name}", None, config.dtype, config.engine, trust_remote_code=True)
    if not network.can_generate():
        raise BindlibError(f"A {type(network).__name__} has no language head. Load it with AutoModelForCausalLM.")
    return config, spec


def _examine(network: Any, tokenizer: Any, spec: ModelSpec, config: ModelConfig) -> tuple[Fetched, Model, torch.Tensor]:
    require_decoder(spec, network.config)
    fetched = models.described(spec, outline(network.config, tokenizer), config)
    with explaining(spec, "cannot be run"):
        model = examine(network, spec)
        with torch.inference_mode(), exact_arithmetic(model.device):
            return fetched, model, model.forward(torch.arange(8, device=model.device))[-1].float().cpu()


@contextmanager
def running(model: LoadedModel) -> Iterator[Runner]:
    """All use of a model's weights takes place within this."""
    require(model, LoadedModel, "model", "what bindlib.load_model returns")
    with _lock_of(model._runner.load().network), borrowed(model._loan.network) if model._loan else nullcontext():
        if model._loan:
            _refresh(model, model._loan)
        yield model._runner


def _lock_of(network: Any) -> AbstractContextManager[Any]:
    """A call hooks into the network, so threads take turns with one. Those with two models do not wait."""
    return _LOCKS.setdefault(network, RLock())


def _refresh(model: LoadedModel, loan: _Loan) -> None:
    """No list could name all the ways to change a network, so nothing that was found in an earlier call is trusted."""
    runner, before = model._runner, model._runner.load()
    device = loan.network.get_input_embeddings().weight.device
    if loan.network.dtype != getattr(torch, before.spec.dtype) or device not in (before.device, torch.device("meta")):
        raise BindlibError("The model has changed its device or dtype. Give it to bindlib.load_model again.")
    fetched, examined, sample = _examine(loan.network, loan.tokenizer, before.spec, model._settings)
    if fetched != loan.fetched or not _is_near(sample, loan.sample):
        loan.fetched, loan.sample = fetched, sample
        model._style.clear()
        model._offsets.clear()
    examined = replace(examined, basis=before.basis)
    model._runner = replace(runner, fetched=loan.fetched, load=lambda: examined)


def _is_near(logits: torch.Tensor, before: torch.Tensor) -> bool:
    """A GPU may round the same pass otherwise."""
    return logits.shape == before.shape and torch.allclose(logits, before, rtol=1e-4, atol=1e-4)


def within(model: LoadedModel, basis: Any) -> LoadedModel:
    """The same model, whose patches write only the part of a state that lies in the span of the basis's columns."""
    require(model, LoadedModel, "model", "what bindlib.load_model returns")
    if basis is None:
        return model
    columns, width = orthonormal(basis), model._runner.fetched.width
    if len(columns) != width:
        raise BindlibError(f"basis has the shape {columns.shape}. Give finite numbers in the shape ({width}, rank).")
    narrowed = model._runner.load().within(columns)
    return replace(model, _runner=replace(model._runner, load=lambda: narrowed))
