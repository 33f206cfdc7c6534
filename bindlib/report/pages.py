"""Write pages and CSVs, in which users' words stay text."""

import re
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from bindlib.figures.labels import with_subscripts
from bindlib.report import typeset
from bindlib.store.files import write_atomically

_TEMPLATES = Environment(
    loader=PackageLoader("bindlib.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
# Keys keep their order, which is that of a page's selectors.
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
_TEMPLATES.globals |= {"number": typeset.number, "interval": typeset.interval}


def _prose(text: str) -> Markup:
    """With the paper's subscripts, and `code` as code."""
    return Markup(with_subscripts(re.sub("`(.+?)`", r"<code>\1</code>", str(escape(text)))))


_TEMPLATES.filters["prose"] = _prose


def write_page(path: Path, template: str, **values: Any) -> None:
    write_atomically(path, _TEMPLATES.get_template(template).render(**values).encode())


def write_plotly(folder: Path) -> None:
    """One copy serves all the pages of a folder."""
    write_atomically(folder / "plotly.min.js", get_plotlyjs().encode())


def write_csv(path: Path, data: pl.DataFrame) -> None:
    """Words that a spreadsheet would run as a formula get a leading apostrophe."""
    words = pl.selectors.by_dtype(pl.String) | pl.selectors.categorical() | pl.selectors.enum()
    header = pl.select(_defused(pl.lit(pl.Series(data.columns, dtype=pl.String)))).to_series()
    defused = data.with_columns(
        _defused(pl.col(name).cast(pl.String)).alias(name) for name in data.select(words).columns
    )
    write_atomically(path, defused.rename(dict(zip(data.columns, header, strict=True))).write_csv().encode())


def _defused(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(r"^\s*[=+\-@]") & ~text.str.contains(r"^[+-]\d+(\.\d+)?$")
    return pl.when(is_formula).then("'" + text).otherwise(text)
