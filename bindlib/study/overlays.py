"""Lay config files and `--config` values over the defaults."""

import os
import re
import shlex
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from bindlib.errors import BindlibError, within
from bindlib.store.text import parse_yaml, read_text
from bindlib.study.code import PACKAGE

# What holds workflow/, scripts/ and the default config: a folder of the wheel, or the checkout.
HOME = (PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parent).resolve()
CONFIG = Path("config.yaml")
DEFAULTS = HOME / CONFIG
_UNPACKED = "results/studies/*/config.yaml"


def merge_config(files: Sequence[Path], values: Sequence[str] = ()) -> dict[str, Any]:
    """Mappings merge and lists replace. A section with nothing in it changes nothing.

    An unpacked study's config is whole, so of the files before it only the resources count.
    """
    merged: dict[str, Any] = {}
    for path in (DEFAULTS, *files):
        below = {"compute": merged.get("compute") or {}} if path.absolute().match(_UNPACKED) else merged
        merged = _overlaid(below, read_overlay(path))
    return reduce(_overlaid, map(_read_value, values), merged)


def read_overlay(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise BindlibError(f"The config file {path} does not exist. Correct it; targets go before --configfile.")
    with within(f"The config file {path}"):
        text = read_text(path)
        # JSON may be indented with tabs, and YAML may not.
        overlay = parse_yaml(text.replace("\t", " ") if path.suffix == ".json" else text)
        if not isinstance(overlay, dict | None):
            raise BindlibError("it is not a YAML mapping. Write `key: value` lines, as config.yaml does.")
    return overlay or {}


def _read_value(entry: str) -> dict[str, Any]:
    key, is_pair, value = entry.partition("=")
    with within(f"--config {entry}"):
        if not is_pair or not re.fullmatch(r"[\w.-]+", key):
            raise BindlibError("write it as KEY=VALUE, such as seed=1.")
        if "." in key:
            top, *inner = key.split(".")
            nested = reduce(lambda text, name: f"{{{name}: {text}}}", reversed(inner), value)
            raise BindlibError(f"Snakemake takes no dots in a key. Write --config '{top}={nested}'.")
        return {key: parse_yaml(value)}


def _overlaid(below: Any, above: Any) -> Any:
    if not isinstance(below, dict) or not isinstance(above, dict | None):
        return above
    return below | {key: _overlaid(below.get(key), item) for key, item in (above or {}).items()}


def flags_of(files: Sequence[Path], values: Sequence[str]) -> list[str]:
    """One spelling of the flags that select a study."""
    named = [] if list(files) == [DEFAULTS] else [os.path.relpath(path) for path in files]
    ordered = sorted(values, key=lambda text: text.partition("=")[0])
    return (["--configfile", *named] if named else []) + (["--config", *ordered] if ordered else [])


def command_for(flags: Sequence[str], *targets: str) -> str:
    """The command that builds some targets of the study with these flags, from the current folder."""
    if Path.cwd() == HOME:
        return shlex.join(["snakemake", *targets, *flags])
    if list(flags[:2]) == ["--configfile", str(CONFIG)]:  # `bindlib run` adds that file itself
        rest = list(flags[2:])
        flags = ["--configfile", *rest] if rest and rest[0] != "--config" else rest
    return shlex.join(["bindlib", "run", *targets, *flags])
