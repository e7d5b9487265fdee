"""From paths, globs and folders to the files that they mean: all of those, and each once."""

import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from plumbfit.errors import InputError, warn
from plumbfit.output import scratch_copy, without_passwords
from plumbfit.sources.names import listing
from plumbfit.sources.options import Files, PathName

PARQUET = (".parquet", ".pq", ".parq")
ARROW = (".arrow", ".ipc", ".feather")
WORKBOOK = (".xlsx", ".xlsm", ".xlsb", ".xltx", ".xltm", ".xls", ".ods")
ARROW_STREAM = (".arrows",)
JSON_LINES = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
LABELLED = (".dta", ".sav", ".zsav", ".sas7bdat", ".xpt")

_USUAL = (*PARQUET, *ARROW, *WORKBOOK, ".csv", ".tsv", ".tab", ".csv.gz", ".tsv.gz", ".tab.gz")
_RARER = (*ARROW_STREAM, *JSON_LINES, *LABELLED)  # which often lie beside an export of themselves
DATA_SUFFIXES = (*_USUAL, *_RARER)

_HIDDEN = (".", "_", "~$")
_UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".crdownload", ".crc", ".inprogress", "~")
_MAY_BE_DATA = re.compile(
    r"(?!readme|licen[cs]e|notes|changelog).*\.(txt|dat|psv|gz|bz2|xz|zst|zip)|part-[^.]*"
)
_TABLE_FORMATS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


@dataclass(frozen=True)
class Location:
    path: Path
    name: str
    options: Files
    keys: tuple[tuple[str, str | None], ...] = ()  # from folders named key=value
    is_spool: bool = False  # a copy of a pipe, which lasts as long as `options`


def locate(files: Files) -> list[Location]:
    """Globs and folders are sorted by name."""
    found = [place for path in _flattened(files.paths) for place in _expand(path, files)]
    if not found:
        raise InputError("The list of files is empty.")
    return found


def listed_files(paths: Iterable[PathName]) -> list[Path]:
    """The files among the paths, without reading standard input or a pipe."""
    kept = [name for name in _flattened(list(paths)) if not _is_pipe(name)]
    return [place.path for place in locate(Files(kept))] if kept else []


def _flattened(paths: object) -> Iterator[str]:
    if isinstance(paths, str | os.PathLike):
        yield os.fspath(paths)
    elif isinstance(paths, list | tuple):
        for path in paths:
            yield from _flattened(path)
    else:
        raise InputError(f"A path must be text, not {type(paths).__name__}.")


def _is_pipe(name: str) -> bool:
    path = os.path.expanduser(name)
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or name == "-"


def _expand(name: str, files: Files) -> list[Location]:
    if not name:  # which would mean the whole of the current folder
        raise InputError('A path is empty. Name a file or a folder, or "." for the current one.')
    path = Path(os.path.expanduser(name))
    if _is_pipe(name) or name in files.spools:
        return [_spooled(name, files)]
    if os.path.isfile(path):
        return [Location(path, name, files)]
    if os.path.isdir(path):
        top, found = path, _in_folder(path)
        if not found:
            raise InputError(f"The folder {name} holds no Parquet, Arrow, CSV or other data files.")
    elif "://" in name:
        raise InputError(
            f"{without_passwords(name)} is a URL, not a file. Download it or, for a database, use "
            "plumbfit.Query(sql, url), or --query and --database on the command line."
        )
    else:
        top = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
        if not (found := _matching(path, top)):
            problem = "No file matches" if glob.has_magic(name) else "There is no file"
            raise InputError(
                f"{problem} {name:.500}. Check the path; it is read from {Path.cwd()}."
            )
    for folder in {top, *top.resolve().parents, *(up for file in found for up in file.parents)}:
        _refuse_table_format(folder)
    once: dict[str, Path] = {}
    for file in sorted(found):
        once.setdefault(os.path.realpath(file), file)  # a link may lead to a file already found
    return [Location(file, str(file), files, _keys(file, top)) for file in once.values()]


def _in_folder(top: Path) -> list[Path]:
    found, others, seen = list[Path](), list[Path](), set[str]()
    for folder, below, names in os.walk(top, onerror=_refuse_unreadable, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            below.clear()
            continue
        seen.add(real)
        below[:] = sorted(name for name in below if not name.startswith(_HIDDEN))
        for name in (name for name in names if not name.startswith(_HIDDEN)):
            if name.lower().endswith(_USUAL):
                found.append(Path(folder, name))
            elif name.lower().endswith(_RARER) or _MAY_BE_DATA.fullmatch(name.lower()):
                others.append(Path(folder, name))
    found = found or [file for file in others if file.name.lower().endswith(_RARER)]
    stems = {file.with_suffix("") for file in found}  # another form of one of these is no loss
    if found and (skipped := {file.name for file in others if file.with_suffix("") not in stems}):
        warn(
            f"Left out {listing(sorted(skipped), 3)} in {top}: a folder gives its Parquet, Arrow, "
            "CSV and Excel files, or else its JSON Lines, Stata, SPSS and SAS files. To read "
            "others, name them or use a glob."
        )
    return found


def _refuse_unreadable(error: OSError) -> None:
    raise InputError(f"Cannot read the folder {error.filename}: {error.strerror}.")


def _matching(pattern: Path, top: Path) -> list[Path]:
    """Hidden and unfinished files count only where the pattern spells them out."""
    asked = pattern.relative_to(top).parts
    hidden = tuple(start for start in _HIDDEN if not any(part.startswith(start) for part in asked))
    unfinished = tuple(end for end in _UNFINISHED if not pattern.name.endswith(end))
    found: list[Path] = []
    for match in map(Path, glob.glob(str(pattern), recursive=True)):
        if any(part.startswith(hidden) for part in match.relative_to(top).parts):
            continue
        if not match.is_dir():
            found += [] if match.name.lower().endswith(unfinished) else [match]
        elif "**" not in asked:  # which reaches the files in it anyway
            found += _in_folder(match)
    return found


def _refuse_table_format(folder: Path) -> None:
    for sign, kind in _TABLE_FORMATS.items():
        if glob.glob(sign, root_dir=folder, include_hidden=True):
            raise InputError(
                f"{folder} is a {kind} table, whose folder also keeps rows that were replaced or "
                f"deleted. Open it with a {kind} reader, such as Polars', and pass that table."
            )


def _keys(file: Path, top: Path) -> tuple[tuple[str, str | None], ...]:
    folders = (top.name, *file.relative_to(top).parent.parts)
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
    keys = {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}
    return tuple(keys.items())


def _spooled(name: str, files: Files) -> Location:
    """A pipe cannot be read twice, so it is copied."""
    if name == "-" and name not in files.spools:
        files.spools[name] = scratch_copy(sys.stdin.buffer, files)
    elif name not in files.spools:
        with open(os.path.expanduser(name), "rb") as pipe:
            files.spools[name] = scratch_copy(pipe, files)
    shown = "standard input" if name == "-" else name
    return Location(files.spools[name], shown, files, is_spool=True)
