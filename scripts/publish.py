"""Copy a study's CSVs and pictures into results/published: publish.py FOLDER FILE...

An exported CSV repeats its settings in every row. Here a row has their digest, which settings.csv spells out.
"""

import shutil
import sys
from pathlib import Path

import polars as pl

from bindlib.store.specs import digest

PUBLISHED = Path("results", "published")
LEGEND = PUBLISHED / "settings.csv"
SETTINGS = ["checkpoint", "commit", "dtype", "settings"]


def read(path: Path) -> pl.DataFrame:
    """As text, so that no digit changes."""
    return pl.read_csv(path, infer_schema=False)


def publish(folder: Path, files: list[Path]) -> None:
    legends = [read(LEGEND)] if LEGEND.exists() else []
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        if file.suffix == ".csv" and set(SETTINGS) <= set((table := read(file)).columns):
            keys = pl.Series("key", [digest(row) for row in table.select(SETTINGS).rows()], pl.String)
            legends.append(table.select(keys, *SETTINGS))
            table.drop(SETTINGS).with_columns(settings=keys).write_csv(folder / file.name)
        else:
            shutil.copyfile(file, folder / file.name)
    tables = (read(path) for path in PUBLISHED.rglob("*.csv") if path != LEGEND)
    used = [key for table in tables if "settings" in table.columns for key in table["settings"].unique()]
    pl.concat(legends).unique("key").filter(pl.col("key").is_in(used)).sort("key").write_csv(LEGEND)


if __name__ == "__main__":
    publish(Path(sys.argv[1]), list(map(Path, sys.argv[2:])))
