"""Find a model's files, in a folder or on the Hugging Face hub, and pin the commit."""

import glob
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from huggingface_hub import constants, errors, model_info, snapshot_download

from bindlib.errors import BindlibError
from bindlib.store.adapters import base_of, is_whole_and_adapted

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py"]
_WEIGHTS = ["*model*.safetensors", "*model*.bin"]  # the second only if there is none of the first
_INDEXES = ["model.safetensors.index.json", "pytorch_model.bin.index.json"]
_UNUSED_FILES = ["*/*", "consolidated*"]  # exports for other runtimes


@dataclass(frozen=True)
class Files:
    weights: Path
    adapter: Path | None  # a PEFT adapter, to be merged into the weights
    commit: str | None  # of the hub's repository; for an adapter, "<adapter's>+<base's>"

    @property
    def tokenizer(self) -> Path:
        own = self.adapter and (self.adapter / "tokenizer_config.json").exists()
        return self.adapter if self.adapter and own else self.weights

    @property
    def downloads(self) -> list[str]:
        """Those of its files that lie in the hub's cache, by their paths in it."""
        cache, folders = Path(constants.HF_HUB_CACHE).resolve(), filter(None, (self.weights, self.adapter))
        paths = (path for folder in folders for path in folder.resolve().iterdir())
        return sorted(str(path.relative_to(cache)) for path in paths if path.is_relative_to(cache) and path.is_file())


def locate(source: str, revision: str | None = None, commit: str | None = None) -> Files:
    """Download what is missing. With the `commit` of an earlier call, cached files need no network."""
    own, _, of_base = (commit or "").partition("+")
    folder, own_commit = _folder(source, revision, own or None)
    if own_commit is None and is_whole_and_adapted(folder):
        return Files(folder, folder, None)
    if not (named := base_of(folder)):
        return Files(folder, None, own_commit)
    base, base_commit = _folder(*named, of_base or None)
    if base_of(base):
        raise BindlibError(f"The base of the adapter {source} is an adapter too: merge that one into its base first.")
    return Files(base, folder, f"{own_commit or ''}+{base_commit or ''}")


def _folder(source: str, revision: str | None, commit: str | None) -> tuple[Path, str | None]:
    local = Path(source).expanduser()
    try:
        folder = local if local.is_dir() else _download(source, commit or revision, pinned=bool(commit))
    except Exception as error:  # the hub's library lets the errors of its transports through
        # Neither its text nor its traceback is kept, since they may quote a token.
        raise BindlibError(f"The model {source} {_explain(error, source, commit or revision)}.") from None
    if not (folder / "config.json").exists() and not base_of(folder):
        raise BindlibError(f"The model {source} has no config.json: name one saved with `save_pretrained`.")
    if not _has_weights(folder):
        remedy = "name a whole checkpoint in safetensors or PyTorch's format, or finish its download"
        raise BindlibError(f"The model {source} lacks files of weights: {remedy}.")
    return folder, None if folder == local else folder.name


def _download(source: str, revision: str | None, pinned: bool) -> Path:
    if pinned:
        with suppress(errors.LocalEntryNotFoundError):  # the library knows an unfinished snapshot by its listing
            if _has_weights(folder := _snapshot(source, revision, offline=True)):
                return folder
    return _snapshot(source, revision, offline=not _hub_answers(source))


def _snapshot(source: str, revision: str | None, offline: bool) -> Path:
    download = partial(snapshot_download, ignore_patterns=_UNUSED_FILES, local_files_only=offline)
    for weights in _WEIGHTS:
        folder = Path(download(source, revision=revision, allow_patterns=[*_SMALL_FILES, weights]))
        revision = folder.name
        if shards := next((names for names in _shards(folder) if names[0].endswith(Path(weights).suffix)), None):
            download(source, revision=revision, allow_patterns=list(map(glob.escape, shards)))
        if _has_weights(folder):
            break
    return folder


def _hub_answers(source: str) -> bool:
    """A download sets no time limit, so behind a firewall that drops packets it would hang."""
    try:
        model_info(source, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:
        return isinstance(error, errors.HfHubHTTPError | UnicodeError)  # the download then says what is wrong
    return True


def _has_weights(folder: Path) -> bool:
    """One file of them, or every shard that an index names."""
    if any(all((folder / name).exists() for name in names) for names in _shards(folder)):
        return True
    return any("-of-" not in file.name for weights in _WEIGHTS for file in folder.glob(weights))


def _shards(folder: Path) -> Iterator[list[str]]:
    """The files of each index that transformers reads."""
    for index in _INDEXES:
        with suppress(OSError, ValueError, KeyError):
            if names := sorted(set(json.loads((folder / index).read_bytes())["weight_map"].values())):
                yield names


def _explain(error: BaseException, source: str, revision: str | None) -> str:
    match error.__cause__ if isinstance(error.__cause__, errors.HfHubHTTPError) else error:
        case errors.HFValidationError():
            return "is a folder that does not exist: correct the model's source"
        case errors.GatedRepoError():
            return f"is gated: accept its terms at huggingface.co/{source}, then set HF_TOKEN or run `hf auth login`"
        case errors.RevisionNotFoundError():
            return f"has no revision {revision!r}: correct `revision`"
        case errors.HfHubHTTPError(response=response) if response.status_code == 403:
            return (
                "is closed to this token: if it is gated, accept its terms, and give the token access to gated "
                "repositories in its settings on the hub"
            )
        case errors.HfHubHTTPError(response=response) if response.status_code in (401, 404):
            return (
                "is neither a folder here nor on the hub: correct the model's source, or set HF_TOKEN if it is private"
            )
        case errors.HfHubHTTPError(response=response):
            return f"cannot be downloaded, for the hub answers {response.status_code}: try again later"
        case UnicodeError():
            return "cannot be downloaded with a token of such characters: correct HF_TOKEN, or run `hf auth login`"
        case errors.LocalEntryNotFoundError():
            return (
                "is neither a folder here nor whole in the cache, and the hub cannot be reached: correct the "
                "model's source, or run the target `fetch` on a host with a network"
            )
        case cause:
            reason = getattr(cause, "strerror", None) or type(cause).__name__
            return f"was not downloaded whole ({reason}): check the network and the cache's disk, then run again"
