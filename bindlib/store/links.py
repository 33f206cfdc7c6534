"""A link: the files that hold a configured run, once its gate has settled what it is."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from bindlib.store.files import read_record, write_record
from bindlib.store.layout import missing_files, replicate_file
from bindlib.store.specs import digest


@dataclass(frozen=True)
class Link:
    folder: str | None  # relative to the results folder
    failure: str | None  # why the run is not made
    verdict: str | None = None  # the checksum of the one that it follows from
    files: list[str] | None = None  # of a plugin's replicates, whose names hold the digests of their draws
    settings: str | None = None  # a plugin's, as configured
    patches_offsets: bool = False  # whether a plugin's design patches the verdict's tokens

    def paths(self, results: Path, replicates: int) -> list[Path]:
        if self.folder is None:
            return []
        if self.files is None:
            return [replicate_file(results / self.folder, at) for at in range(replicates)]
        return [results / self.folder / name for name in self.files[:replicates]]

    def missing(self, results: Path, replicates: int) -> set[int]:
        paths = self.paths(results, replicates)
        absent, unlisted = set(missing_files(paths)), range(len(paths), replicates if self.folder else 0)
        return {*(at for at, path in enumerate(paths) if path in absent), *unlisted}

    def identity(self, replicates: int) -> str | None:
        """What the tables of the first so many replicates were made from."""
        return self.folder if self.files is None else f"{self.folder}/{digest(self.files[:replicates])}"

    def covers(self, other: "Link") -> bool:
        """Whether it says the same, for as many replicates or more."""
        return replace(self, files=self.files and self.files[: len(other.files or ())]) == other


def read_link(path: Path) -> Link | None:
    return Link(**read_record(path)) if path.exists() else None


def write_link(path: Path, link: Link) -> None:
    """Another study may have linked more replicates of the same run, and keeps them."""
    if not ((stored := read_link(path)) and stored.covers(link)):
        write_record(path, asdict(link))
