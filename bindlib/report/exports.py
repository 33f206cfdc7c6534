"""A figure's files for a paper: an image of each view, with its notes in a file beside it, or its tables."""

import re
from pathlib import Path

import polars as pl

from bindlib.figures.chart import Text
from bindlib.figures.labels import AXES
from bindlib.report import typeset
from bindlib.report.figure_page import StoredView, read_views
from bindlib.report.images import render
from bindlib.store.files import write_atomically

_NO_VIEW = StoredView(
    selectors={},
    plot=None,
    text=None,
    notes=["This figure applies to no condition."],
    settings=[],
    labels={},
    models=[],
)
_WORKINGS = ("error", "freedom", "count", "rows", "checkpoint", "commit", "settings")  # the CSV keeps these
_HEADINGS = AXES | {"t_entity": "target", "layer": "layer"}


def files_of(file: str) -> list[str]:
    """The patterns of all that is written for one target."""
    return [file, f"{file}.txt", f"{file}-views/*{Path(file).suffix}"]


def write_export(figures: Path, destination: Path, inches: float, points: float, rows: int | None = None) -> None:
    """An image is of the first view that shows anything. Several views or parts all go in `<destination>-views`."""
    suffix, views = destination.suffix, read_views(figures, destination.stem) or [_NO_VIEW]
    if suffix in typeset.FORMATS:
        tables = [(_words(view), Text(**view["text"])) for view in views if view["text"]]
        tables = tables or [_numbers(figures / f"{destination.stem}.csv", views, rows)]
        tables = [_cut(notes, text, rows) for notes, text in tables]
        write_atomically(destination, typeset.tables(tables, suffix).encode())
        return
    images, folder = render(views, suffix[1:], inches, points), f"{destination.name}-views"
    first = next((at for at, view in enumerate(views) if view["plot"] or view["text"]), 0)
    files = {destination.name: (first, 0)}  # each one's view and part
    if sum(map(len, images)) > 1:
        for at, (view, parts) in enumerate(zip(views, images, strict=True)):
            safe = re.sub(r"[^A-Za-z0-9_.+-]+", "-", "_".join(map("-".join, view["selectors"].items())))[:200]
            for part in range(len(parts)):
                number = f"_part-{part + 1}" if len(parts) > 1 else ""
                files[f"{folder}/{at + 1:03}_{safe}{number}{suffix}"] = at, part
    notes = []
    for file, (at, part) in files.items():
        write_atomically(destination.parent / file, images[at][part])
        lines = [file, *_words(views[at])]
        if (count := len(images[at])) > 1:
            lines.insert(1, f"Part {part + 1} of {count}, since the whole is taller than a page. All are in {folder}.")
        notes.append("\n".join(lines))
    write_atomically(destination.with_name(f"{destination.name}.txt"), ("\n\n".join(notes) + "\n").encode())


def _words(view: StoredView) -> list[str]:
    chosen = ", ".join(map(" ".join, view["selectors"].items()))
    return [*filter(None, [chosen]), *view["notes"], *view["settings"]]


def _numbers(csv: Path, views: list[StoredView], most: int | None) -> tuple[list[str], Text]:
    """For a figure without a table of its own. A column with one value goes into the notes.

    If it will be cut to `most` rows, the largest values come first.
    """
    notes = list(dict.fromkeys(line for view in views for line in (*view["notes"], *view["settings"])))
    data = pl.read_csv(csv, infer_schema=False, raise_if_empty=False).drop(_WORKINGS, strict=False)
    estimate = [name for name in ("value", "low", "high") if name in data.columns]
    alike = [name for name in data.columns if name not in estimate and len(data) > 1 and data[name].n_unique() == 1]
    notes[:0] = filter(None, [", ".join(f"{name} {data[name][0]}" for name in alike if data[name][0])])
    if most and most < len(data) and "value" in estimate:
        data = data.sort(pl.col("value").cast(pl.Float64).abs(), descending=True, nulls_last=True, maintain_order=True)
    names = [name for name in data.columns if name not in (*alike, *estimate)]
    rows = [
        [*(row[name] or "" for name in names), *([_estimate(*map(row.get, estimate))] if estimate else [])]
        for row in data.iter_rows(named=True)
    ]
    headings = [_HEADINGS.get(name, name.replace("_", " ")) for name in names]
    return notes, Text([*headings, "value [95% interval]"] if estimate else headings, rows)


def _cut(notes: list[str], text: Text, most: int | None) -> tuple[list[str], Text]:
    if not most or len(text.rows) <= most:
        return notes, text
    return [*notes, f"Only the top {most:,} rows are given."], Text(text.header, text.rows[:most])


def _estimate(value: str | None, *ends: str | None) -> str:
    return typeset.estimate(*(float(part or "nan") for part in (value, *ends)), digits=3)
