"""The rules of `authors_data`: get and check the authors' files, and fit one target's."""

import json
from http import HTTPStatus
from http.client import HTTPException
from itertools import product
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import polars as pl

from bindlib.analysis.mixture import SUM_TOLERANCE
from bindlib.errors import BindlibError
from bindlib.experiments.authors_data import fits as authors
from bindlib.store.results import read_tables, write_tables
from bindlib.study.authors import FILES, MAX_BYTES, AuthorsData, digest_of, is_url, read_folder

_TIMEOUT = 60  # seconds of silence


def fetch_cells(data: AuthorsData) -> None:
    """Any of the files may be missing, but not all."""
    if is_url(data.source):
        contents = {name: content for name in FILES if (content := _download(f"{data.origin}/{name}")) is not None}
    elif digest_of(contents := read_folder(data.source)) != data.origin:
        raise BindlibError(f"The files in {data.source} have changed since the build began. Run it again.")
    if not contents:
        raise data.absence()
    tables = {name: _parse(content, FILES[name][0], f"{data.source}/{name}") for name, content in contents.items()}
    write_tables(data.cells, {Path(name).stem: table for name, table in tables.items()}, None)


def fit_cells(data: AuthorsData, manifest: Path) -> None:
    stored, t_entity = read_tables(data.cells)[0], data.fits[manifest]
    grids = [
        stored[Path(name).stem]["probability"].to_numpy().reshape((n,) * 4)
        for name, (n, target) in FILES.items()
        if target == t_entity and Path(name).stem in stored
    ]
    tables = {"authors_data": authors.tabulate(grids, t_entity, data.config.fit, data.config.seed)} if grids else {}
    write_tables(manifest, tables, None)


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
        is_distribution = (grid >= 0).all(axis=-1) & np.isclose(grid.sum(axis=-1), 1, rtol=0, atol=SUM_TOLERANCE)
        if is_distribution.all():
            return pl.DataFrame({"probability": grid.ravel()})
        cause = f"{keys[is_distribution.argmin()]} is not a distribution"
    raise BindlibError(f"{where} is not JSON with {n} probabilities for each cell ({cause}). Get the file anew.")
