"""Find a model's files, in a folder or on the Hugging Face hub, and pin the commit."""

import json
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants, errors, snapshot_download

from bindlib.errors import BindlibError

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py"]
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


def locate(source: str, revision: str | None = None, commit: str | None = None) -> Files:
    """Download what is missing. With the `commit` of an earlier call, cached files need no network."""
    own, _, of_base = (commit or "").partition("+")
    folder, own_commit = _folder(source, revision, own or None)
    if not (adapter := folder / "adapter_config.json").exists():
        if not (folder / "config.json").exists():
            raise BindlibError(f"{source} has no config.json. Name a model saved with `save_pretrained`.")
        return Files(folder, None, own_commit)
    about = json.loads(adapter.read_bytes())
    base, base_commit = _folder(about["base_model_name_or_path"], about.get("revision"), of_base or None)
    return Files(base, folder, f"{own_commit or ''}+{base_commit or ''}")


def _folder(source: str, revision: str | None, commit: str | None) -> tuple[Path, str | None]:
    if (path := Path(source).expanduser()).is_dir():
        return path, None
    try:
        folder = _download(source, revision, commit)
    except errors.HFValidationError as error:
        raise BindlibError(f"The model folder {source} does not exist: correct the model's source.") from error
    except errors.GatedRepoError as error:
        remedy = f"accept its terms at huggingface.co/{source}, then set HF_TOKEN or run `hf auth login`"
        raise BindlibError(f"The model {source} is gated: {remedy}.") from error
    except errors.RevisionNotFoundError as error:
        raise BindlibError(f"The model {source} has no revision {revision!r}: correct `revision`.") from error
    except errors.HfHubHTTPError as error:
        raise BindlibError(
            f"The model {source} is not a folder here, and the hub answers {error.response.status_code} for "
            "it: correct the model's source, or set HF_TOKEN if it is private."
        ) from error
    except errors.LocalEntryNotFoundError as error:
        raise BindlibError(
            f"The model {source} is neither a folder nor in the cache, and the hub cannot be reached: "
            "run the target `fetch` on a host with a network."
        ) from error
    return folder, folder.name


def _download(source: str, revision: str | None, commit: str | None) -> Path:
    def snapshot(patterns: list[str], at: str | None) -> Path:
        return Path(snapshot_download(source, revision=at, allow_patterns=patterns, ignore_patterns=_UNUSED_FILES))

    cached = Path(constants.HF_HUB_CACHE, f"models--{source.replace('/', '--')}", "snapshots", commit or "-")
    if _has_weights(cached):
        return cached
    try:
        folder = snapshot([*_SMALL_FILES, "*.safetensors"], commit or revision)
    except errors.LocalEntryNotFoundError as error:  # also raised for a refusal, which is then its cause
        raise (error.__cause__ if isinstance(error.__cause__, errors.HfHubHTTPError) else error) from None
    return folder if _has_weights(folder) else snapshot(["*.bin"], folder.name)


def _has_weights(folder: Path) -> bool:
    if (index := folder / "model.safetensors.index.json").exists():
        return all((folder / name).exists() for name in json.loads(index.read_bytes())["weight_map"].values())
    return any(folder.glob("*.safetensors")) or any(folder.glob("*model*.bin"))
