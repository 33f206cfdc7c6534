"""Move a study between results folders as one zip file. Paths hold the hashes of their specs, so they merge."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile
from zlib import error as BadCompression

from bindlib.commands.prune import reached_by, recorded_studies
from bindlib.errors import BindlibError
from bindlib.store.files import (
    FORMAT_VERSION,
    is_whole,
    read_record,
    replacing,
    require_known_format,
    whole_files,
    write_atomically,
    write_record,
)
from bindlib.store.links import read_link
from bindlib.study.config import validate
from bindlib.study.folders import STUDIES, Folders
from bindlib.study.jobs import RESULTS
from bindlib.study.progress import Progress
from bindlib.study.records import frozen_path, parse_inputs, record_path
from bindlib.study.restoring import write_config
from bindlib.study.study import Study

_MANIFEST = "study.json"
_MEMBER = re.compile(r"(models|datasets|runs|tables)(/\w[\w.+-]*){2,4}\.(json|parquet)|jobs/study-\w+\.json")
_DECISIVE = ("layer", "form", "all_forms", "offsets", "unjudged", "style", "folder")  # of a verdict or a link


@dataclass(frozen=True)
class Unpacked:
    name: str
    added: int
    kept: int  # files that were here already
    differing: list[Path]  # of those, verdicts that decide otherwise than the pack's
    config: Path
    figures: list[str]  # which the sender had built
    plugins: list[str]


def pack(study: Study, file: Path) -> int:
    """Write all that the study reaches, and count the files."""
    recorded = next((one for one in recorded_studies() if one.name == record_path(study).stem), None)
    if not recorded or frozen_path(study) not in recorded.reaches:
        raise BindlibError("This study has not been built as it is now. Build it, and pack it with the same flags.")
    reached = {found for path in reached_by(recorded, held=False) for found in _files_at(path)}
    # Scans of the same settings share a folder, which may therefore hold the rows of another study's prompts.
    links = filter(None, (read_link(stage.link) for scan in study.scans.values() for stage in scan.stages))
    own = {path for link in links for path in link.paths(RESULTS, len(link.files or ()))}
    files = sorted(path for path in reached if path in own or not path.match("runs/*/scans/scan-*/*.parquet"))
    progress = Progress(study)
    manifest = read_record(record_path(study)) | {"figures": list(filter(progress.is_current, study.figures))}
    with replacing(file) as partial, ZipFile(partial, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest | {"format_version": FORMAT_VERSION}))
        for path in files:
            archive.write(path, path.relative_to(RESULTS))
    return len(files)


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        return [path / name for name in whole_files(path, [file.name for file in path.glob("*.parquet")])]
    return [path] if path.is_file() else []


def unpack(file: Path, name: str | None) -> Unpacked:
    """No file that is here is replaced, and nothing is written before the whole pack has been checked."""
    with _opened(file) as archive:
        manifest = json.loads(archive.read(_MANIFEST))
        require_known_format(file, manifest.pop("format_version"))
        members = {RESULTS / member: member for member in archive.namelist() if member != _MANIFEST}
        (frozen,) = (path for path in members if path.parts[1] == "jobs")
        inputs = parse_inputs(json.loads(archive.read(members[frozen])))
        name = name or manifest["name"] or file.stem
        validate(inputs.config.model_dump(include={"models", "study"}) | {"name": name})
        _require_unused(name, str(frozen.relative_to(RESULTS)))
        _require_sound(archive, file, members)
        new = [path for path in members if not _is_here(path)]
        differing = [path for path in members.keys() - new if _decides_otherwise(path, archive, members[path])]
        for path in sorted(new, key=lambda path: path.suffix == ".json"):  # no record before what it names
            write_atomically(path, archive.read(members[path]))
    config, figures = write_config(inputs, name, Folders(name).home), manifest.pop("figures")
    own = {"name": name, "flags": ["--configfile", str(config)], "holds": []}
    write_record(STUDIES / f"{name}.json", manifest | own | {"unpacked": str(frozen.relative_to(RESULTS))})
    return Unpacked(name, len(new), len(members) - len(new), sorted(differing), config, figures, list(inputs.plugins))


@contextmanager
def _opened(file: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(file) as archive:
            yield archive
    except OSError as error:
        raise BindlibError(f"Cannot read {file}: {error.strerror}.") from None
    except (BadZipFile, BadCompression, KeyError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise BindlibError(f"{file} is damaged, or is not from `bindlib pack` ({cause}). Ask for it again.") from None


def _require_unused(name: str, frozen: str) -> None:
    """The same study may come again, with more of it done."""
    if (path := STUDIES / f"{name}.json").exists() and read_record(path).get("unpacked") != frozen:
        raise BindlibError(f"There is another study named {name!r} here. Give this one its own with --name.")


def _require_sound(archive: ZipFile, file: Path, members: dict[Path, str]) -> None:
    if (size := sum(info.file_size for info in archive.infolist())) > (free := _free_bytes()):
        raise BindlibError(f"{file} unpacks to {size:,} bytes, and only {free:,} are free. Make room first.")
    for path, member in members.items():
        if not _MEMBER.fullmatch(member):
            raise ValueError(f"it holds {member!r}")
        content = archive.read(member)
        if path.suffix == ".parquet" and not is_whole(path, content):
            raise ValueError(f"{member} is not whole")
        if path.parts[1] == "models" and path.exists():
            ours, theirs = read_record(path)["commit"], json.loads(content)["commit"]
            if ours != theirs:
                raise BindlibError(
                    f"{path.parts[2]} is at commit {ours} here and at {theirs} in {file}, and results of two commits "
                    "are never mixed. Unpack it in another folder."
                )


def _free_bytes() -> int:
    return shutil.disk_usage(RESULTS if RESULTS.exists() else ".").free


def _is_here(path: Path) -> bool:
    return bool(whole_files(path.parent, [path.name])) if path.suffix == ".parquet" else path.exists()


def _decides_otherwise(path: Path, archive: ZipFile, member: str) -> bool:
    def decision(record: dict[str, Any]) -> list[Any]:
        return [*map(record.get, _DECISIVE), bool(record.get("failure"))]

    is_verdict = path.parts[1] == "runs" and path.suffix == ".json"
    return is_verdict and decision(read_record(path)) != decision(json.loads(archive.read(member)))
