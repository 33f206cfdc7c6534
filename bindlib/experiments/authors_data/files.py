"""Get the authors' files from a folder or a URL, and check them."""

import hashlib
import json
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import HTTPException
from itertools import product
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import polars as pl

from bindlib.errors import BindlibError
from bindlib.store.results import Tables
from bindlib.store.specs import digest

SITE = "https://raw.githubusercontent.com/yoavgur/yoavgur.github.io/8cc5d4ce25d2a8a063dfdb7bbc3f1ec260333e8a/data"
TARGETS = (1, 2, 3)
FILES = {f"probs_n{n}_t{t_entity - 1}.json": (n, t_entity) for n in range(3, 21) for t_entity in TARGETS}
MAX_BYTES = 20_000_000  # of one file; five times the largest
_TIMEOUT = 60  # seconds of silence
_TOLERANCE = 5e-3  # of a cell's sum


@dataclass(frozen=True)
class Source:
    place: str = field(compare=False)  # A folder may move, so it is not hashed.
    origin: str  # the URL, or a digest of the folder's files


def source_at(place: str) -> Source:
    return Source(place, place.rstrip("/") if _is_url(place) else _digest_of(_read_folder(place)))


def fetch_cells(source: Source) -> Tables:
    """A table for each file. Any of them may be missing, but not all."""
    if _is_url(source.place):
        contents = {name: content for name in FILES if (content := _download(f"{source.origin}/{name}")) is not None}
        _require_some(contents, source.place)
    elif _digest_of(contents := _read_folder(source.place)) != source.origin:
        raise BindlibError(f"The files in {source.place} have changed since the build began. Run it again.")
    return {
        Path(name).stem: _parse(content, FILES[name][0], f"{source.place}/{name}") for name, content in contents.items()
    }


def _require_some(contents: dict[str, bytes], place: str) -> None:
    if not contents:
        raise BindlibError(
            f"`authors_data` is {place}, which has none of the authors' files, such as probs_n20_t0.json. "
            "Name the folder that holds them, or its URL."
        )


def _is_url(place: str) -> bool:
    return place.lower().startswith(("http://", "https://"))


def _read_folder(place: str) -> dict[str, bytes]:
    """One byte more than the limit at most, so that a larger file can be refused without reading it all."""
    contents, folder = {}, Path(place).expanduser()
    for name in FILES:
        try:
            with (folder / name).open("rb") as file:
                contents[name] = file.read(MAX_BYTES + 1)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise BindlibError(
                f"Cannot read {folder / name}: {error.strerror}. Mend that, or `authors_data`."
            ) from None
    _require_some(contents, place)
    return contents


def _digest_of(contents: dict[str, bytes]) -> str:
    return digest({name: hashlib.sha256(content).hexdigest() for name, content in contents.items()})


def _download(url: str) -> bytes | None:
    try:
        with urlopen(url, timeout=_TIMEOUT) as response:
            return response.read(MAX_BYTES + 1)
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError) and error.code == HTTPStatus.NOT_FOUND:
            return None
        remedy = "Try again, or download the files elsewhere and set `authors_data` to their folder."
        raise BindlibError(f"Cannot download {url} ({error}). {remedy}") from None


def _parse(content: bytes, n: int, where: str) -> pl.DataFrame:
    """The grid [i_p, i_l, i_r, answer], flattened. The file counts groups from 1."""
    if len(content) > MAX_BYTES:
        raise BindlibError(f"{where} has more than {MAX_BYTES:,} bytes, so it is none of the authors' files.")
    keys = [f"iP={i_p}|iL={i_l}|iR={i_r}" for i_p, i_l, i_r in product(range(1, n + 1), repeat=3)]
    try:
        cells = json.loads(content)["data"]
        grid = np.array([cells[key] for key in keys], float).reshape((n,) * 4)
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
    else:
        is_distribution = (grid >= 0).all(axis=-1) & np.isclose(grid.sum(axis=-1), 1, rtol=0, atol=_TOLERANCE)
        if is_distribution.all():
            return pl.DataFrame({"probability": grid.ravel()})
        cause = f"{keys[is_distribution.argmin()]} is not a distribution"
    raise BindlibError(f"{where} is not JSON with {n} probabilities for each cell ({cause}). Get the file anew.")
