"""From paths, globs and folders to the parts that read them."""

import glob
import os
import shutil
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import polars as pl

from plumbfit.errors import InputError
from plumbfit.output import scratch_file
from plumbfit.tables.options import Files
from plumbfit.tables.parts import LazyPart, Part

_PARQUET, _ARROW, _WORKBOOK = (
    (".parquet", ".pq"),
    (".arrow", ".ipc", ".feather"),
    (".xlsx", ".xls", ".ods"),
)
_TEXT = (".csv", ".tsv", ".tab", ".csv.gz", ".tsv.gz")


DATA_SUFFIXES = _PARQUET + _ARROW + _WORKBOOK + _TEXT


@dataclass(frozen=True)
class Location:
    path: Path
    name: str
    keys: tuple[tuple[str, Any], ...] = ()  # from folders named key=value
    spool: Any = None  # the temporary file at `path`, which lasts as long as this does


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def locate(paths: Any, spools: dict[str, Any]) -> list[Location]:
    """Each file that the paths mean, with globs and folders sorted by name."""
    found = [
        place for path in ([paths] if is_path(paths) else paths) for place in _expand(path, spools)
    ]
    if not found:
        raise InputError("The list of files is empty.")
    if isinstance(paths, list) and isinstance(paths[0], Location):  # found before, by a client
        return found
    # A key is a number only if it is one in every folder.
    pairs = [pair for place in found for pair in place.keys if isinstance(pair[1], str)]
    texts = {key for key, value in pairs if not value.removeprefix("-").isdecimal()}
    return [
        replace(
            place, keys=tuple((k, v if v is None or k in texts else int(v)) for k, v in place.keys)
        )
        for place in found
    ]


def listed_files(paths: Iterable[Any]) -> list[Path]:
    """The files among the paths, without reading standard input or a pipe."""
    kept = [
        path for path in map(Path, paths) if path.is_file() or path.is_dir() or not path.exists()
    ]
    return [place.path for path in kept if str(path) != "-" for place in _expand(path, {})]


def _expand(given: Any, spools: dict[str, Any]) -> list[Location]:
    if isinstance(given, Location):
        return [given]
    if not is_path(given):
        raise InputError(f"A path must be text, not {type(given).__name__}.")
    name = os.fspath(given)
    path = Path(os.path.expanduser(name))
    if name in spools:
        return [spools[name]]
    if name == "-":
        return [spools.setdefault(name, _spooled(sys.stdin.buffer, "standard input"))]
    if path.is_dir():
        files = [
            file
            for file in sorted(path.rglob("*"))
            if _is_data(file.relative_to(path)) and file.is_file()
        ]
        if not files:
            raise InputError(f"The folder {name} holds no Parquet, Arrow, CSV or Excel files.")
        return [Location(file, str(file), _keys(file)) for file in files]
    if path.is_file():
        return [Location(path, name)]
    if path.exists():  # a pipe, which cannot be read twice
        with path.open("rb") as pipe:
            return [spools.setdefault(name, _spooled(pipe, name))]
    matches = sorted(Path(match) for match in glob.glob(str(path), recursive=True))
    if not any(match.is_file() for match in matches):
        problem = f"No file matches {name}" if glob.has_magic(name) else f"There is no file {name}"
        raise InputError(f"{problem}. Check the path; it is read from {Path.cwd()}.")
    return [Location(match, str(match), _keys(match)) for match in matches if match.is_file()]


def _is_data(path: Path) -> bool:
    hidden = any(part.startswith((".", "_", "~$")) for part in path.parts)
    return not hidden and path.name.lower().endswith(DATA_SUFFIXES)


def _keys(path: Path) -> tuple[tuple[str, str | None], ...]:
    pairs = (unquote(folder).split("=", 1) for folder in path.parent.parts if "=" in folder)
    return tuple(
        (key, None if value == "__HIVE_DEFAULT_PARTITION__" else value) for key, value in pairs
    )


class _Spool:
    """A temporary file."""

    def __init__(self) -> None:
        self.file = scratch_file(self)
        self.path = Path(self.file.name)


def _spooled(stream: IO[bytes], name: str) -> Location:
    spool = _Spool()
    shutil.copyfileobj(stream, spool.file)
    spool.file.flush()
    return Location(spool.path, name, spool=spool)


def open_file(
    place: Location, options: Files, na: tuple[str, ...] | None, wanted: Collection[str]
) -> Part:
    """The format is told by the first bytes, or by the suffix, so that damage is reported."""
    try:
        with place.path.open("rb") as file:
            start = file.read(6)
    except OSError as error:
        raise InputError(f"Cannot read {place.name}: {error.strerror}.") from error
    suffix = place.path.suffix.lower()
    if start.startswith(b"PAR1\x15") or suffix in _PARQUET:
        query = pl.scan_parquet(place.path, glob=False, hive_partitioning=False)
    elif start == b"ARROW1" or suffix in _ARROW:
        query = pl.scan_ipc(place.path, glob=False, hive_partitioning=False)
    else:
        is_workbook = start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or suffix in _WORKBOOK
        return _open_cells(place, options, na, wanted, is_workbook)
    part = LazyPart(query, na, place.name)
    keys = [pl.lit(value).alias(key) for key, value in place.keys if key not in part.columns]
    return LazyPart(query.with_columns(keys), na, place.name) if keys else part


def _open_cells(
    place: Location,
    options: Files,
    na: tuple[str, ...] | None,
    wanted: Collection[str],
    is_workbook: bool,
) -> Part:
    from plumbfit.tables.text_file import TextFile
    from plumbfit.tables.text_head import Head

    if not is_workbook:
        wanted = set(wanted) - set(dict(place.keys))
        return TextFile(Head(place.path, place.name, options, wanted), na, wanted, place.keys)
    from plumbfit.tables.workbook import write_sheet

    sheet = _Spool()
    write_sheet(place.path, place.name, options.sheet, wanted, sheet.path)
    options = replace(options, paths=sheet, separator=",", encoding="utf-8")  # keeps the file alive
    part = TextFile(Head(sheet.path, place.name, options, wanted), na, wanted)
    part.is_text_file = False
    return part
