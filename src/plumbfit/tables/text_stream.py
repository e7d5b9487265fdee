"""A text file's bytes, decoded and split into cells. Slow, but it reads all that people save."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import chardet

from plumbfit.errors import InputError
from plumbfit.tables.options import option_hint

HEAD_BYTES = 1 << 18

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
SEPARATORS = [",", ";", "\t", "|", " "]
_SAMPLE_LINES = 30


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_bytes(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path) if is_gzip(path) else path.open("rb"))


@contextmanager
def named_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        hint = option_hint("encoding", '"cp1250"', "--encoding")
        raise InputError(
            f"{name} is not text in the encoding found ({error}). Name it: {hint}."
        ) from error
    except LookupError as error:
        raise InputError(f"Cannot read {name}: {error}.") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name} is damaged or cut short ({error}). Fetch it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from error


def stretches(path: Path) -> Iterator[bytes]:
    with open_bytes(path) as file:
        while stretch := file.read(HEAD_BYTES) + file.readline(HEAD_BYTES):
            yield stretch


def encoding_of(samples: Iterable[bytes]) -> str:
    """Judged on the first sample that is not plain ASCII, which is what shows an encoding."""
    telling = next((sample for sample in samples if not sample.isascii() or b"\0" in sample), b"")
    found = chardet.detect(telling, include_encodings=_ENCODINGS, max_bytes=len(telling) + 1)
    return (found["encoding"] or "utf-8").lower()


def separator_of(text: str, candidates: list[str]) -> str:
    """One of the candidates, judged on the last lines of the text, which lie below any title."""
    if len(candidates) == 1:
        return candidates[0]
    from clevercsv import Detector

    lines = [line[:2000].replace("\0", "") for line in text.splitlines() if line.strip()][
        -_SAMPLE_LINES:
    ]
    dialect = Detector().detect("\n".join(lines), delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter in candidates else candidates[0]


def split_rows(text: Iterable[str], separator: str, padded: bool) -> Any:
    source = io.StringIO(text, newline="") if isinstance(text, str) else text
    return csv.reader(source, delimiter=separator, skipinitialspace=padded)
