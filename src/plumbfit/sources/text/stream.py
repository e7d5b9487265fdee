"""A file of text as pieces of UTF-8, whatever its compression and encoding."""

import codecs
import io
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, cast

import numpy as np
import polars as pl
from zlib_ng import gzip_ng, zlib_ng

from plumbfit.errors import InputError
from plumbfit.sources.options import option_hint

_READ = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_REFUSED = ("cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "gb18030", "cp949")
_LETTERS = re.compile(rb"[A-Za-z\x80-\xff]+")
_OTHER_SCRIPT = re.compile(rb"[\xa1-\xff]{4}")  # no Western word has so many accents in a row
_WESTERN_PRIOR = 3  # on a word or two, chardet's odds can be off by nearly this much
_UTF8_LETTER = re.compile(rb"\xc3[\x81-\xbf]")
_SAMPLE_BYTES = 1 << 16
_LONGEST_LINE = 1 << 22  # that a piece is extended to end


@dataclass(frozen=True)
class Stream:
    source: Path | bytes
    name: str
    encoding: str | None  # the user's word

    def pieces(self, size: int) -> Generator[bytes, None, None]:
        """Each has about this many bytes, and as a rule ends a line."""
        with self._named_errors(), self._open() as file:
            decoder = self.encoding and codecs.getincrementaldecoder(self.encoding)()
            encoding, mark = self.encoding and codecs.lookup(self.encoding).name, codecs.BOM_UTF8
            while piece := file.read(size) + file.readline(_LONGEST_LINE):
                if not decoder and (not piece.isascii() or (mark and b"\0" in piece[:1000])):
                    encoding = self._found_encoding(piece)
                    decoder = codecs.getincrementaldecoder(encoding)()
                if decoder and not _is_utf8_already(piece, encoding, decoder):
                    if not self.encoding and encoding == "cp1252" and _UTF8_LETTER.search(piece):
                        raise UnicodeError("it mixes UTF-8 with Windows-1252")
                    text = decoder.decode(piece)
                    piece = piece if encoding == "utf-8" else text.encode()
                yield piece.removeprefix(mark) if mark else piece
                mark = b""
            if decoder:
                decoder.decode(b"", final=True)

    def _open(self) -> IO[bytes]:
        if isinstance(self.source, bytes):
            return io.BytesIO(self.source)
        with self.source.open("rb") as file:
            is_gzip = file.read(2) == b"\x1f\x8b"
        return cast(IO[bytes], gzip_ng.open(self.source)) if is_gzip else self.source.open("rb")

    def _found_encoding(self, piece: bytes) -> str:
        """Judged on the first words that are not ASCII, as digits would drown them.

        chardet's own best guess will not do: on a word or two, such as café, it often names
        another code page.
        """
        import chardet

        candidates: tuple[str, ...]
        if b"\0" in piece[:1000] or piece.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            sample, candidates = piece[:_SAMPLE_BYTES], _READ
        else:
            start = max(int((np.frombuffer(piece, np.uint8) > 127).argmax()) - 40, 0)
            runs = [
                run
                for run in _LETTERS.findall(piece, start, start + _SAMPLE_BYTES)
                if not run.isascii()
            ]
            runs = runs[:-1] or runs  # the last may be cut
            words = [run for run in runs if len(run) > 2]  # a sign such as £ shows no language
            sample, candidates = b" ".join(words or runs), _READ + _REFUSED if words else _READ
        guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=candidates)
        odds = {
            codecs.lookup(g["encoding"]).name: g["confidence"] for g in guesses if g["encoding"]
        }
        if not odds:
            raise InputError(
                f"{self.name} is not a table of text, nor Parquet, Arrow or a workbook. Save it as "
                "one of those."
            )
        best, reads = max(odds, key=odds.__getitem__), partial(sample.decode, errors="replace")
        if best.startswith("utf"):
            return best
        is_likely = _WESTERN_PRIOR * odds.get("cp1252", 0) >= odds[best]
        if (is_likely or reads(best) == reads("cp1252")) and not _OTHER_SCRIPT.search(sample):
            return "cp1252"
        guess = max(odds.keys() - {"cp1252"}, key=odds.__getitem__, default="cp1250")
        hint = option_hint("encoding", f'"{guess}"', "--encoding")
        raise InputError(
            f"{self.name} is neither UTF-8 nor, it seems, Windows-1252. Its encoding may be "
            f"{guess}, in which it reads {reads(guess)[:30]!r}. Name the right one: {hint}."
        )

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        name = self.name
        try:
            yield
        except UnicodeError as error:
            hint = option_hint("encoding", '"cp1250"', "--encoding")
            raise InputError(
                f"{name} is not text in one encoding ({error}). Save it as UTF-8, or name its "
                f"encoding: {hint}."
            ) from error
        except (EOFError, zlib_ng.error, gzip_ng.BadGzipFile) as error:
            raise InputError(
                f"{name} is damaged or cut short ({error}). Fetch it again."
            ) from error
        except OSError as error:
            raise InputError(f"Cannot read {name}: {error.strerror or error}.") from error


def _is_utf8_already(
    piece: bytes, encoding: str | None, decoder: codecs.IncrementalDecoder
) -> bool:
    if encoding != "utf-8" or decoder.getstate()[0]:
        return encoding == "cp1252" and piece.isascii()
    try:
        pl.Series([piece]).cast(pl.String)  # several times as fast as decoding
    except pl.exceptions.ComputeError:
        return False
    return True
