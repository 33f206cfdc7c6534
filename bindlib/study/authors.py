"""The work behind `authors_data`, which needs no model: get the authors' files, then fit each target's."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from bindlib.errors import BindlibError
from bindlib.store.specs import digest
from bindlib.study.code import code_of
from bindlib.study.config import Config
from bindlib.study.jobs import RESULTS

SITE = "https://raw.githubusercontent.com/yoavgur/yoavgur.github.io/8cc5d4ce25d2a8a063dfdb7bbc3f1ec260333e8a/data"
TARGETS = (1, 2, 3)
FILES = {f"probs_n{n}_t{t_entity - 1}.json": (n, t_entity) for n in range(3, 21) for t_entity in TARGETS}
MAX_BYTES = 20_000_000  # of one file; five times the largest


@dataclass(frozen=True)
class AuthorsData:
    config: Config
    origin: str | None  # the URL, or a digest of the folder's files; None if it has none

    @property
    def source(self) -> str:
        return self.config.authors_data or SITE

    @property
    def cells(self) -> Path:
        return RESULTS / "authors" / f"cells-{digest(self.origin)}.json"

    @property
    def fits(self) -> dict[Path, int]:
        """Each target's tables."""
        key = digest(
            self.origin, self.config.fit, self.config.seed, code_of("bindlib.experiments.authors_data.fits:tabulate")
        )
        return {RESULTS / "authors" / f"fits-t{t_entity}-{key}.json": t_entity for t_entity in TARGETS}

    def absence(self) -> BindlibError:
        return BindlibError(
            f"`authors_data` is {self.source}, which has none of the authors' files, such as probs_n20_t0.json. "
            "Name the folder that holds them, or its URL."
        )


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def read_folder(source: str) -> dict[str, bytes]:
    """One byte more than the limit at most, so that a larger file can be refused without reading it all."""
    contents, folder = {}, Path(source).expanduser()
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
    return contents


def digest_of(contents: dict[str, bytes]) -> str | None:
    return (
        digest({name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}) if contents else None
    )


def origin_of_data(config: Config) -> str | None:
    source = config.authors_data or SITE
    return source.rstrip("/") if is_url(source) else digest_of(read_folder(source))
